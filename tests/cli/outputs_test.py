"""Runs whose outputs are in use, cut short or unwritable."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

from absl.testing import absltest, parameterized

from tests.helpers import ROOT, replace_op, run_cli, scratch, thorough
from xla_ops import ops
from xla_ops.conformance.workers.journal import Journal
from xla_ops.records import storage

SAMPLE = ROOT / "tests/data/report-v1.json"
CHECK = ("check", "--op", "neg", "--op", "abs", "--dtype", "i8")


class JournalTest(parameterized.TestCase):
    def setUp(self):
        self.folder = scratch(self)
        self.report = self.folder / "r.json"

    def run_and_keep_the_journal(self):
        with mock.patch.object(Journal, "discard"):
            run_cli(*CHECK, "--report", self.report)
        return self.folder / "r.json.partial"

    def test_an_output_in_use_is_refused_under_any_name(self):
        (link := self.folder / "link").symlink_to(self.report)
        with storage.claim(self.report):
            for words in (
                [*CHECK, "--report", self.report],
                [*CHECK, "--report", self.folder / "other", "--html", link],
                ["show", SAMPLE, "--junit", self.report],
                ["merge", SAMPLE, "--report", self.report],
            ):
                status, _, err = run_cli(*words)
                self.assertEqual(status, 2)
                self.assertIn("another run is writing it", err)
        self.assertEqual(run_cli(*CHECK, "--report", self.report)[0], 0)
        self.assertCountEqual(os.listdir(self.folder), ["link", "r.json"])

    def test_an_output_cannot_be_the_journal(self):
        status, _, err = run_cli(
            *CHECK, "--report", self.report, "--html", f"{self.report}.partial"
        )
        self.assertEqual(status, 2)
        self.assertIn("the journal of another output", err)

    @parameterized.parameters(True, False)
    def test_resume_retries_an_error(self, from_journal):
        replace_op(self, "neg", lambda x: 1 / 0)
        journal = self.run_and_keep_the_journal()
        (self.report if from_journal else journal).unlink()
        replace_op(self, "neg", ops.neg)
        status, _, err = run_cli(*CHECK, "--report", self.report, "--resume")
        self.assertEqual((status, err), (0, "resuming with 1 finished case(s)\n"))

    @parameterized.parameters(
        (lambda text: text + text.splitlines(True)[-1], 2, "more than once"),
        (lambda text: text.replace('"pass"', '"known"'), 2, "its findings say pass"),
        (lambda text: text.replace('"op":"neg"', '"op":"sign"'), 0, "with 1 finished"),
    )
    def test_an_edited_journal_is_not_believed(self, edit, wanted, message):
        journal = self.run_and_keep_the_journal()
        journal.write_text(edit(journal.read_text()))
        status, _, err = run_cli(*CHECK, "--report", self.report, "--resume")
        self.assertEqual(status, wanted)
        self.assertIn(message, err)

    def test_a_journal_that_cannot_be_written(self):
        with mock.patch.object(Journal, "start", lambda journal, *_: journal.path.mkdir()):
            status, _, err = run_cli(*CHECK, "--report", self.report)
        self.assertEqual(status, 2)
        self.assertRegex(err, "cannot write .*r.json.partial")


@thorough
class StreamTest(parameterized.TestCase):
    def run_into(self, file, *words):
        command = [sys.executable, "-m", "xla_ops", *words]
        return subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True)

    @parameterized.parameters(("show", SAMPLE), ("diff", SAMPLE, SAMPLE))
    def test_a_closed_pipe(self, *words):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        ended = self.run_into(writer, *words)
        self.assertEqual((ended.returncode, ended.stderr), (141, ""))

    @parameterized.parameters(("show", SAMPLE), ("diff", SAMPLE, SAMPLE))
    @absltest.skipUnless(Path("/dev/full").exists(), "needs /dev/full")
    def test_a_full_disk(self, *words):
        ended = self.run_into(self.enterContext(Path("/dev/full").open("w")), *words)
        self.assertEqual((ended.returncode, ended.stderr.count("\n")), (2, 1))
        self.assertIn("No space left", ended.stderr)


if __name__ == "__main__":
    absltest.main()
