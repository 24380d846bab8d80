"""A user's own tests and commands in reports, as another project would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree as xml

import jax
import jax.numpy as jnp
from absl.testing import absltest, parameterized
from msgspec import structs

import xla_ops
from tests.helpers import ROOT, check, run_cli, scratch, stored, thorough
from xla_ops import testing
from xla_ops.conformance.workers import machine
from xla_ops.engine import recording
from xla_ops.records import reports, storage

KERNELS = """
import jax
import jax.numpy as jnp

SCALE = {scale}

def silu(x):
    return x * jax.nn.sigmoid(x) * SCALE

def norm(x):
    return x * jax.lax.rsqrt(jnp.mean(x * x) + 1e-6)

def cosine(x):
    return 1 - jnp.cos(x)
"""
TESTS = """
import jax.numpy as jnp
import kernels
from absl.testing import absltest, parameterized
from xla_ops import testing

class KernelsTest(parameterized.TestCase):
    @parameterized.parameters(0, 1)
    def test_silu(self, seed):
        testing.assert_accurate(kernels.silu, like="silu", domain=(-8, 8), max_ulp=16, seed=seed, inputs=999)

    def test_norm(self):
        testing.assert_matches(kernels.norm, jnp.arange(8.0), inputs="given")

    def test_cosine(self):
        testing.assert_accurate(kernels.cosine, like=kernels.cosine, dtype="f16", max_ulp=1)

if __name__ == "__main__":
    absltest.main()
"""
OTHERS = """
import xla_ops
from absl.testing import absltest

class T(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        xla_ops.measure("neg", inputs=9)

    def test_early(self):
        raise KeyError("before any assertion")

    def test_an_expected_error(self):
        self.assertRaises(ValueError, xla_ops.measure, "neg", dtype="nope")

if __name__ == "__main__":
    absltest.main()
"""
ENDINGS = """
import os
import xla_ops
from absl.testing import absltest
from xla_ops import testing

class T(absltest.TestCase):
    def test_fine(self):
        xla_ops.measure("neg", inputs=9)

    def test_interrupted(self):
        xla_ops.measure("neg", inputs=9)
        raise KeyboardInterrupt

    def test_killed(self):
        os.kill(os.getpid(), 9)

if __name__ == "__main__":
    absltest.main()
"""


def in_shell(command, folder, **settings):
    """Without the settings of this process."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    kept = {k: v for k, v in os.environ.items() if not re.match("XLA|JAX|PYTEST|TEST_|XML", k)}
    environment = kept | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"} | settings
    return subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )


def recorded(action):
    with recording.into(recording.Recording(lambda: ("a_test", None))) as kept:
        action()
    return machine.report_of(kept)


class ProjectTest(absltest.TestCase):
    def setUp(self):
        self.folder = scratch(self)
        (self.folder / "kernels.py").write_text(KERNELS.format(scale=1))
        (self.folder / "kernels_test.py").write_text(TESTS)

    @thorough
    def test_under_pytest_and_absltest(self):
        folder, old, new = self.folder, self.folder / "old.json", self.folder / "new.json"
        ran = in_shell("pytest -n 2 --xla-ops-report old.json", folder)
        self.assertIn("1 failed, 3 passed", ran.stdout)
        (folder / "kernels.py").write_text(KERNELS.format(scale=1 + 2**-21))
        ran = in_shell("python kernels_test.py --xla-ops-report new.json", folder)
        self.assertIn("failures=1", ran.stderr)

        status, out, _ = run_cli("diff", old, new)
        self.assertEqual(status, 1)
        self.assertIn("kernels_test.py::KernelsTest::test_silu1: silu", out)
        self.assertIn("2 worse, 0 better, 0 changed in bits, 0 new, 0 gone, 2 same", out)
        for path in (old, new):
            (failed,) = (r for r in storage.read_report(path).results if r.verdict == "fail")
            self.assertIn("cancellation", failed.explanation)
            again = in_shell(failed.command, folder)
            self.assertRegex(again.stdout + again.stderr, r"1 failed in|Ran 1 test.*\s+FAILED")

    @thorough
    def test_what_fails_outside_an_assertion_is_not_lost(self):
        (self.folder / "other_test.py").write_text(OTHERS)
        runs = {"pytest other_test.py": "1.json", "python other_test.py": "2.json"}
        for runner, name in runs.items():
            in_shell(f"{runner} --xla-ops-report {name}", self.folder)
            self.assertEqual(
                [(r.test, r.verdict) for r in storage.read_report(self.folder / name).results],
                [
                    ("other_test.py::T.setUpClass", "measured"),
                    ("other_test.py::T::test_early", "error"),
                ],
            )
        (self.folder / "other_test.py").write_text("import absent")
        in_shell("pytest other_test.py --xla-ops-report 2.json", self.folder)
        status, out, _ = run_cli("diff", self.folder / "1.json", self.folder / "2.json")
        self.assertEqual(status, 1)
        self.assertIn("absent", out)

    @thorough
    def test_a_forgotten_name_replaces_no_test(self):
        for runner in ("pytest", "pytest -n 1", "python kernels_test.py"):
            ran = in_shell(f"{runner} --xla-ops-report kernels.py kernels_test.py", self.folder)
            self.assertNotEqual(ran.returncode, 0)
            self.assertIn("it exists and is not a report", ran.stderr)
            self.assertEqual((self.folder / "kernels.py").read_text(), KERNELS.format(scale=1))

    @thorough
    def test_the_old_report_outlasts_any_number_of_failed_runs(self):
        (self.folder / "ends_test.py").write_text(ENDINGS)
        (self.folder / "broken.py").write_text("from xla_ops import testing\nimport absent")
        (self.folder / "aborts").mkdir()
        (self.folder / "aborts/conftest.py").write_text("import os\nos._exit(9)")
        report, old = (
            self.folder / "r.json",
            stored(self, recorded(lambda: xla_ops.measure("neg", inputs=9))),
        )
        for command in (
            "pytest ends_tset.py",
            "pytest ends_test.py -k nothing",
            "pytest --mistyped",
            "pytest aborts",
            "pytest ends_test.py -k killed",
            "pytest ends_test.py -k 'killed or fine' -n 1",
            "pytest ends_test.py -k interrupted",
            "python ends_test.py T.test_absent",
            "python ends_test.py T.test_interrupted",
            "python broken.py",
        ):
            with self.subTest(command):
                # What an interrupted run wrote stays, for the next run to meet.
                if not report.exists():
                    storage.aside(report).unlink(missing_ok=True)
                    report.write_bytes(old.read_bytes())
                in_shell(f"{command} --xla-ops-report r.json", self.folder)
                self.assertEqual(storage.aside(report).read_bytes(), old.read_bytes())
                status, _, err = run_cli("diff", old, report)
                self.assertNotEqual(status, 0)
                self.assertIn(f"kept as {storage.aside(report)}", err)
        in_shell("pytest ends_test.py -k fine --xla-ops-report r.json", self.folder)
        in_shell("pytest --help --xla-ops-report r.json", self.folder)
        self.assertEqual([*self.folder.glob("*r.json*")], [report])

    def test_the_plugin_imports_no_jax_unless_it_is_used(self):
        (self.folder / "plain_test.py").write_text(
            "import sys\ndef test():\n    assert 'pytest_xla_ops' in sys.modules and 'jax' not in sys.modules"
        )
        self.assertEqual(in_shell("pytest plain_test.py", self.folder).returncode, 0)

    @thorough
    def test_an_unwritable_report_stops_the_run_at_once(self):
        for runner in ("pytest", "python kernels_test.py"):
            ran = in_shell(f"{runner} --xla-ops-report absent/r.json", self.folder)
            self.assertIn("cannot write", ran.stderr)
            self.assertNotRegex(ran.stdout + ran.stderr, "passed|Ran ")

    @thorough
    def test_each_printed_command_fails_again(self):
        (self.folder / "my config.toml").write_text(
            "[bounds]\nmatmul = 1e-9\nsum = 1e-9\ntanh = 0.5"
        )
        words = "--op matmul --op sum --op tanh --dtype f32 --seed 3 --config 'my config.toml'"
        flags = "--xla_cpu_enable_fast_math=false --xla_cpu_enable_fast_min_max=false"
        ran = in_shell(f"xla-ops check {words} --workers 0", self.folder, XLA_FLAGS=flags)
        commands = {
            c.split("xla-ops")[1].split()[1 + ("--op" in c)]: c
            for c in re.findall(r"(?m)^ +(.*xla-ops .*)", ran.stdout)
        }
        self.assertCountEqual(commands, ["matmul", "sum", "tanh"])
        for command in commands.values():
            self.assertStartsWith(command, f"XLA_FLAGS='{flags}' xla-ops")
            self.assertEqual(in_shell(command, self.folder).returncode, 1, command)


class RecordingTest(parameterized.TestCase):
    def test_every_call_is_kept_once_under_a_name_of_its_own(self):
        def calls():
            xla_ops.measure("exp", dtype="f16")
            xla_ops.measure("exp", dtype="f16", domain=(0, 1))
            testing.assert_matches(jnp.cumsum, jnp.ones(4), inputs="given")
            self.assertRaises(ValueError, xla_ops.measure, jnp.cumsum, like="exp", shape=-1)

        report = storage.read_report(stored(self, recorded(calls)))
        self.assertEqual(
            [(r.id.removeprefix("a_test::"), r.verdict) for r in report.results],
            [
                ("exp/float16/jit", "measured"),
                ("exp/float16/jit#2", "measured"),
                ("cumsum/float32/jit", "pass"),
                ("cumsum/jit", "error"),
            ],
        )

    def test_a_change_that_a_tail_hides_from_the_largest_error(self):
        def run(scale):
            def tanh(x):
                return jnp.where(abs(x) < 1e-3, 0, jnp.tanh(x.astype("f") * scale)).astype(x.dtype)

            return stored(
                self,
                recorded(
                    lambda: testing.assert_accurate(tanh, like="tanh", dtype="bf16", atol=0.01)
                ),
            )

        status, out, _ = run_cli("diff", run(1), run(1.004))
        self.assertEqual(status, 1)
        self.assertIn("margin", out)

    def test_a_comparison_is_worse_for_a_bias_but_not_for_another_order(self):
        def run(fn):
            x, like = jax.ShapeDtypeStruct((64, 100), "float32"), lambda x: x.sum(-1)
            return stored(
                self, recorded(lambda: testing.assert_matches(lambda x: fn(x), x, like=like))
            )

        old = run(lambda x: x.sum(-1))
        self.assertEqual(run_cli("diff", old, run(lambda x: x[:, ::-1].sum(-1)))[0], 0)
        # In a callback, as in a device, a bias this small is no other mathematics, and passes.
        biased = run(
            lambda x: jax.pure_callback(
                lambda total: total * (1 + 2**-22),
                jax.ShapeDtypeStruct((64,), "float32"),
                x.sum(-1),
            )
        )
        self.assertEqual(run_cli("diff", old, biased)[0], 1)

    def test_one_changed_bit_of_a_comparison(self):
        def run(fn):
            return stored(
                self,
                recorded(lambda: xla_ops.compare(lambda x: fn(x), jnp.arange(4.0), inputs="given")),
            )

        old, new = run(lambda x: x * 0.0), run(lambda x: x * -0.0)
        self.assertEqual(run_cli("diff", old, old, "--same-bits")[0], 0)
        self.assertEqual(
            [run_cli("diff", old, new, *more)[0] for more in ([], ["--same-bits"])], [0, 1]
        )

    def test_commands_write_reports_that_merge_with_a_check(self):
        folder = scratch(self)
        one, two, both, page, junit = (folder / name for name in ("1", "2", "3", "4.html", "5.xml"))
        with mock.patch.dict(os.environ, XML_OUTPUT_FILE=str(junit)):
            words = "exp", "--dtype", "f16", "--domain", 0, 1, "--max-ulp", 0.1
            self.assertEqual(run_cli("measure", *words, f"--report={one}", "--html", page)[0], 1)
        case = xml.parse(junit).find(".//testcase")
        self.assertGreater(float(case.get("time")), 0)
        self.assertEndsWith(case.find("failure").text, "--domain 0 1 --max-ulp 0.1")
        run_cli("compare", "jax.nn:softmax", "--arg", "f32[8]", "--report", two)
        status, out, _ = run_cli(
            "merge", one, stored(self, check("neg", "f16")), two, "--report", both
        )
        self.assertEqual(status, 1)
        self.assertIn("FAILED: 3 cases, 2 pass, 1 fail", out)
        self.assertEqual(run_cli("diff", both, both, "--same-bits")[0], 0)

    def test_a_verdict_that_its_case_contradicts_is_refused(self):
        report = recorded(lambda: testing.assert_accurate("exp", dtype="f16", max_ulp=1))
        forged = structs.replace(report.results[0], failure="too large")
        status, _, err = run_cli("show", stored(self, structs.replace(report, results=(forged,))))
        self.assertEqual(status, 2)
        self.assertIn("says otherwise", err)

    @parameterized.parameters(1, 2, "2-comparisons", 3)
    def test_a_stored_report_diffs_against_a_new_one(self, version):
        path = ROOT / f"tests/data/report-v{version}.json"
        new = stored(self, storage.read_report(path))
        self.assertIn(f'"format_version": {reports.FORMAT_VERSION}', new.read_text())
        self.assertIn("0 worse, 0 better", run_cli("diff", path, new)[1])


class TerminalTest(absltest.TestCase):
    @thorough
    def test_a_long_report_fits_a_screen_but_for_its_failures(self):
        report = storage.read_report(ROOT / "tests/data/report-v1.json")
        failed, *_ = (r for r in report.results if r.verdict == "fail")
        others = [r for r in report.results if r.verdict in ("pass", "known", "skipped")] * 200
        results = [structs.replace(r, id=str(i), op=f"op{i}") for i, r in enumerate(others)]
        clean = stored(self, structs.replace(report, results=tuple(results)))
        self.assertLessEqual(len(run_cli("show", clean)[1].splitlines()), 24)
        self.assertGreater(len(run_cli("show", clean, "--verbose")[1].splitlines()), len(results))
        failing = stored(self, structs.replace(report, results=(*results, failed)))
        self.assertIn(failed.findings[0].command, run_cli("show", failing)[1])

    def test_the_list(self):
        lines = run_cli("list")[1].splitlines()
        self.assertLessEqual(max(map(len, lines)), 100)
        self.assertLen([line for line in lines if re.match(r"(exp|convert|mish) ", line)], 3)
        self.assertRegex(run_cli("list", "Sigmoid")[1], r"^logistic\n(?s:.*)bound: ")
        self.assertIn("did you mean", run_cli("list", "logg")[2])


if __name__ == "__main__":
    absltest.main()
