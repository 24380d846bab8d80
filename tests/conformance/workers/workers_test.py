"""Real processes: crashes, hangs, kills, a Dask cluster and several devices."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import psutil
from absl.testing import absltest, parameterized

from tests.helpers import run_cli, scratch, thorough, timeless

SELECTION = ["check", "--op", "neg", "--op", "abs", "--op", "exp"]
PATIENCE = 300

MISBEHAVING = """
import ctypes, dataclasses, json, psutil
import xla_ops
from xla_ops import catalog

def loops(x):
    while True:
        pass

for name, function in (("abs", lambda x: ctypes.string_at(0)), ("neg", loops)):
    catalog.ALL[name] = dataclasses.replace(catalog.ALL[name], implementation=function)
report = xla_ops.check(["abs", "neg", "sign", "add"], "i8", workers=2, timeout=15)
print(json.dumps([(result.verdict, result.reason) for result in report.results]))

import jax
jax.config.update("jax_num_cpu_devices", 3)  # This raises once a backend has started.
"""

SEVERAL_DEVICES = """
import jax
jax.config.update("jax_num_cpu_devices", 3)
from xla_ops.engine.sweep import device
from xla_ops.engine.measure import prepare
from dataclasses import replace

used, run = set(), device.Lane.run

def watched(lane, chunk):
    results = run(lane, chunk)
    used.update(results.devices())
    return results

device.Lane.run = watched
found = [
    replace(prepare("tanh", inputs="all", domain=(1e-3, 100), device=device), digests=True).measure()
    for device in (jax.devices("cpu")[0], "cpu")
]
assert len(used) == 3, used
assert len({(m.count, m.max_ulp, m.worst, m.outputs_digest) for m in found}) == 1, found
"""


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class ProcessTestCase(parameterized.TestCase):
    def setUp(self):
        self.folder = scratch(self)
        # A shell's background job ignores Ctrl-C, and so would its children.
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, inherited)

    def start(self, *words):
        """Python, as the leader of a session, which is how its descendants are found."""
        log = self.enterContext((self.folder / "log").open("a"))
        process = subprocess.Popen(
            [sys.executable, *map(str, words)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        self.addCleanup(self.end, process)
        return process

    def end(self, process):
        for member in self.session_of(process):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.communicate()

    def session_of(self, process):
        members = []
        for member in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getsid(member.pid) == process.pid and member.status() != psutil.STATUS_ZOMBIE:
                    members.append(member)
        return members

    def finish(self, process):
        out, _ = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, 0, (self.folder / "log").read_text())
        wait_until(lambda: not self.session_of(process))
        return out

    def start_check(self, *words):
        """Returns once a few cases have finished."""
        process = self.start("-m", "xla_ops", *SELECTION, "--report", "r.json", *words)
        journal = self.folder / "r.json.partial"
        wait_until(
            lambda: (
                process.poll() is not None
                or (journal.exists() and journal.read_text().count("\n") > 2)
            )
        )
        self.assertIsNone(process.poll(), (self.folder / "log").read_text())
        return process

    def assert_is_the_plain_run(self):
        run_cli(*SELECTION, "--report", self.folder / "plain.json")
        self.assertEqual(timeless(self.folder / "r.json"), timeless(self.folder / "plain.json"))
        self.assertEmpty(list(self.folder.glob("*r.json.*")))


@thorough
class WorkersTest(ProcessTestCase):
    def test_a_crash_and_a_hang_cost_only_their_cases_in_a_plain_script(self):
        (self.folder / "script.py").write_text(MISBEHAVING)
        crashed, hung, *others = json.loads(self.finish(self.start("script.py")))
        self.assertEqual(
            [crashed[0], hung[0], *others], ["error", "error", ["pass", None], ["pass", None]]
        )
        self.assertIn("SIGSEGV", crashed[1])
        self.assertIn("no result after 15 s", hung[1])

    @parameterized.named_parameters(
        ("_kill", lambda process: process.kill(), -signal.SIGKILL),
        ("_ctrl_c", lambda process: os.killpg(process.pid, signal.SIGINT), 130),
    )
    def test_resume_after(self, interrupt, status):
        process = self.start_check("--workers", 2)
        self.assertIn("another run", run_cli(*SELECTION, "--report", self.folder / "r.json")[2])
        interrupt(process)
        self.assertEqual(process.wait(PATIENCE), status)
        wait_until(lambda: not self.session_of(process))
        with (self.folder / "r.json.partial").open("a") as journal:
            journal.write('{"op": "torn')

        resume = [*SELECTION, "--report", self.folder / "r.json", "--resume"]
        status, _, err = run_cli(*resume, "--seed", 1)
        self.assertEqual(status, 2)
        self.assertIn("the environment differs: seed 0 -> 1", err)
        status, _, err = run_cli(*resume)
        self.assertEqual(status, 0)
        self.assertRegex(err, r"resuming with ([2-9]|\d\d) finished")
        self.assert_is_the_plain_run()

    def test_one_sweep_uses_all_devices_and_finds_the_same(self):
        self.finish(self.start("-c", SEVERAL_DEVICES))


@thorough
class ClusterTest(ProcessTestCase):
    def test_two_workers_of_which_one_is_killed(self):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        contact = self.folder / "scheduler.json"
        self.start("-m", "dask", "scheduler", *local, "--port", 0, "--scheduler-file", contact)
        wait_until(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        workers = [
            self.start(
                "-m",
                "dask",
                "worker",
                address,
                *local,
                "--nthreads",
                1,
                "--local-directory",
                self.folder,
            )
            for _ in range(2)
        ]
        wait_until(lambda: (self.folder / "log").read_text().count("Registered to") == 2)
        process = self.start_check("--scheduler", address)
        os.killpg(workers[0].pid, signal.SIGKILL)
        self.finish(process)
        self.assert_is_the_plain_run()


if __name__ == "__main__":
    absltest.main()
