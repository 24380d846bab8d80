"""What becomes of a file that is already there under an output's name."""

import io
import os
import subprocess
import sys
from unittest import mock

import jax.numpy as jnp
import matplotlib
from absl.testing import absltest, parameterized
from matplotlib.figure import Figure

import xla_ops
from tests.helpers import ROOT, replace_op, run_cli, scratch, thorough
from xla_ops.errors import UsageError
from xla_ops.records import plots, storage

SAMPLE = ROOT / "tests/data/report-v1.json"
CHECK = ("check", "--op", "neg", "--dtype", "i8")
MEASURE = ("measure", "neg", "--dtype", "f16", "--inputs", 9)
COMPARE = ("compare", "jax.nn:softmax", "--arg", "f32[8]")
FOREIGN = (
    b"def kernel(x): ...\n",
    b'{"name": "package", "format_version": 1}',
    b'<?xml version="1.0"?>\n<testsuites name="pytest tests"></testsuites>',
    b"<!doctype html><html><head><title>xla_ops: my notes</title></head></html>",
    b"\xff\xfe\x00binary",
    SAMPLE.read_bytes()[:-99],
    (ROOT / "docs/images/page.png").read_bytes(),
)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


class KindTest(parameterized.TestCase):
    def setUp(self):
        self.folder = scratch(self)
        self.path = self.folder / "out.png"

    @parameterized.parameters(
        *(
            (*command, flag)
            for command in (CHECK, MEASURE, COMPARE, ("show", SAMPLE), ("merge", SAMPLE))
            for flag in ("--report", "--junit", "--html")
        ),
        (*CHECK, "--suggest-config"),
        (*MEASURE, "--plot"),
        (*COMPARE, "--plot"),
        ("diff", SAMPLE, SAMPLE, "--html"),
    )
    @thorough(except_for=["0", "1", "10"])
    def test_a_foreign_file_is_refused_before_the_work(self, *words):
        (link := self.folder / "link.png").symlink_to(self.path)
        for data in FOREIGN:
            self.path.write_bytes(data)
            for name in (self.path, link):
                status, out, err = run_cli(*words, name)
                self.assertEqual((status, out), (2, ""))
                self.assertIn(f"{name}: it exists and is not", err)
            self.assertEqual(contents(self.folder), {"out.png": data, "link.png": data})

    @parameterized.parameters("--report", "--junit", "--html", "--plot")
    def test_an_output_replaces_an_empty_file_and_its_own_kind_only(self, flag):
        self.path.touch()
        self.assertEqual([run_cli(*MEASURE, flag, self.path)[0] for _ in range(2)], [0, 0])
        before = contents(self.folder)
        for other in {"--report", "--junit", "--html", "--plot"} - {flag}:
            self.assertEqual(run_cli(*MEASURE, other, self.path)[0], 2)
        self.assertEqual(contents(self.folder), before)

    @parameterized.parameters("r.json.partial", "r.json.set-aside", ".r.json.lock", "status")
    def test_a_foreign_file_beside_the_report_stays(self, name):
        (self.folder / "r.json").write_bytes(SAMPLE.read_bytes())
        (self.folder / name).write_text("mine")
        bazel = {"TEST_SHARD_INDEX": "0", "TEST_TOTAL_SHARDS": "1"}
        with mock.patch.dict(os.environ, bazel, TEST_SHARD_STATUS_FILE=str(self.folder / "status")):
            run_cli(*CHECK, "--report", self.folder / "r.json")
        self.assertEqual((self.folder / name).read_text(), "mine")

    @thorough
    def test_stdout_that_goes_to_a_file_is_added_to(self):
        self.path.write_text("log\n")
        with self.path.open("a") as log:
            command = [sys.executable, "-m", "xla_ops", "show", SAMPLE, "--junit", "/dev/stdout"]
            subprocess.run(command, stdout=log, check=False)
        self.assertStartsWith(self.path.read_text(), "log\n<?xml")

    @parameterized.parameters(".png", ".svg", ".pdf", ".eps", ".jpg", "")
    @thorough
    def test_a_plot_from_python_replaces_only_a_plot_of_ours(self, suffix):
        measured, name = xla_ops.measure("neg", dtype="f16", inputs=9), self.folder / f"p{suffix}"
        with matplotlib.rc_context({"savefig.bbox": "tight"}):
            measured.plot(name)
            measured.plot(name)
        Figure().savefig(name)
        before = contents(self.folder)
        with self.assertRaisesRegex(UsageError, "is not a plot from xla_ops"):
            measured.plot(name)
        self.assertEqual(contents(self.folder), before)

    def test_each_shape_of_plot_is_known(self):
        for name in ("tanh.png", "atan2.png"):
            self.assertTrue(plots.PLOT.recognises((ROOT / "docs/images" / name).read_bytes()))
        xla_ops.compare(lambda x: x + 1, jnp.ones(4), inputs="given").plot(saved := io.BytesIO())
        self.assertTrue(plots.PLOT.recognises(saved.getvalue()))


class FailedRunTest(parameterized.TestCase):
    def setUp(self):
        self.folder = scratch(self)
        self.report = self.folder / "r.json"
        self.report.write_bytes(SAMPLE.read_bytes())

    def assert_is_set_aside(self):
        self.assertEqual(storage.aside(self.report).read_bytes(), SAMPLE.read_bytes())
        for words in (("diff", SAMPLE, self.report), ("merge", self.report)):
            status, _, err = run_cli(*words)
            self.assertEqual(status, 2)
            self.assertIn(f"kept as {storage.aside(self.report)}", err)

    @parameterized.parameters(
        ("check", "--op", "mistyped"),
        ("check", "--mistyped"),
        ("check", "--lower-for", "gpu"),
        (*CHECK, "--html", SAMPLE),
        ("measure", "absent.py:f"),
        ("compare", "jax.nn:softmax"),
        ("merge", "absent.json"),
    )
    def test_refused_twice_and_then_run(self, *words):
        for _ in range(2):
            self.assertEqual(run_cli(*words, "--report", self.report)[0], 2)
            self.assert_is_set_aside()
        self.assertEqual(run_cli(*CHECK, "--report", self.report)[0], 0)
        self.assertEqual(os.listdir(self.folder), ["r.json"])

    @thorough
    def test_killed_while_writing_through_a_link(self):
        (link := self.folder / "link").symlink_to(self.report)
        (kernel := self.folder / "k.py").write_text("import os\nos.kill(os.getpid(), 9)")
        command = [sys.executable, "-m", "xla_ops", "measure", f"{kernel}:k", "--report", link]
        self.assertEqual(subprocess.run(command, check=False).returncode, -9)
        self.assert_is_set_aside()
        run_cli(*CHECK, "--report", link)
        self.assertTrue(link.is_symlink())
        self.assertCountEqual(self.folder.glob("*r.json*"), [self.report])

    def test_a_run_of_nothing_but_errors_neither_displaces_nor_resumes_the_old_report(self):
        run_cli(*CHECK, "--report", self.report)
        old = self.report.read_bytes()
        replace_op(self, "neg", lambda x: 1 / 0)
        for more in ([], ["--resume"], []):
            self.assertEqual(run_cli(*CHECK, "--report", self.report, *more)[0], 1)
            self.assertEqual(storage.aside(self.report).read_bytes(), old)

    def test_a_report_that_was_put_back_by_hand_is_the_one_kept(self):
        run_cli(*CHECK, "--report", storage.aside(self.report))
        run_cli("check", "--op", "mistyped", "--report", self.report)
        self.assert_is_set_aside()


if __name__ == "__main__":
    absltest.main()
