"""Stored reports, and their views: the terminal, JUnit, diff and merge."""

import functools
import json
import operator
import os
import subprocess
import sys
from unittest import mock
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from msgspec import structs

import xla_ops
from tests.helpers import (
    ROOT,
    check,
    planted,
    replace_op,
    run_cli,
    scratch,
    stepped,
    stored,
    thorough,
    timeless,
)
from xla_ops import ops
from xla_ops.records import serialization, storage

VERSION_1 = ROOT / "tests/data/report-v1.json"


def restricted(written, original):
    """`written` without the keys that are newer than `original`."""
    if isinstance(original, dict):
        return {key: restricted(written[key], value) for key, value in original.items()}
    if isinstance(original, list):
        return [restricted(*pair) for pair in zip(written, original, strict=True)]
    return written


def edited(test, path, value):
    """A copy of the sample report, with another value at a dotted path below its results."""
    report = json.loads(VERSION_1.read_text())
    *keys, last = (int(key) if key.isdecimal() else key for key in path.split("."))
    functools.reduce(operator.getitem, keys, report["results"])[last] = value
    (file := scratch(test) / "edited.json").write_text(json.dumps(report))
    return file


class StoredReportTest(parameterized.TestCase):
    def test_version_1_opens_whole(self):
        report = storage.read_report(VERSION_1)
        written, original = (
            json.loads(serialization.to_json(report)),
            json.loads(VERSION_1.read_text()),
        )
        self.assertEqual(restricted(written, original), original | {"format_version": 3})
        self.assertSameElements(
            [result.verdict for result in report.results],
            ["pass", "known", "fail", "error", "skipped"],
        )

    def test_version_1_shows_in_each_form(self):
        status, out, _ = run_cli("show", VERSION_1)
        self.assertEqual(status, 1)
        self.assertRegex(out, r"(?s)FAIL neg float16.*got +nan.*xla-ops measure neg")
        folder = scratch(self)
        run_cli("show", VERSION_1, "--junit", folder / "r.xml", "--html", folder / "r.html")
        self.assertIn("xla-ops measure neg", (folder / "r.xml").read_text())
        self.assertIn("xla-ops measure neg", (folder / "r.html").read_text())

    @thorough
    def test_text_that_the_terminal_cannot_encode_is_spelled_out(self):
        report = storage.read_report(VERSION_1)
        named = structs.replace(report.environment, config="caf\xe9.toml")
        path = stored(self, structs.replace(report, environment=named))
        shown = subprocess.run(
            [sys.executable, "-m", "xla_ops", "show", path],
            env=os.environ | {"PYTHONIOENCODING": "ascii"},
            capture_output=True,
            text=True,
        )
        self.assertRegex(shown.stdout, r"(?s)config caf\\xe9.toml.*FAILED")

    def test_records_the_environment(self):
        with mock.patch.dict(os.environ, XLA_FLAGS="--xla_cpu_enable_fast_math=false"):
            env = check("neg", "i8").environment
        self.assertEqual(
            (env.jax, env.platform, env.seed), (jax.__version__, jax.default_backend(), 0)
        )
        self.assertEqual(env.xla_flags, "--xla_cpu_enable_fast_math=false")
        self.assertTrue(env.jaxlib and env.cpu_model and env.device_kind)

    @parameterized.parameters(
        (lambda text: text[: len(text) // 2], "not a complete xla_ops report"),
        (lambda text: "", "not a complete xla_ops report"),
        (lambda text: "[" * 100_000, "not a complete xla_ops report"),
        (
            lambda text: text.replace('"format_version": 1', '"format_version": 4'),
            "format version 4",
        ),
        (
            lambda text: text.replace('"verdict": "pass"', '"verdict": "fine"'),
            r"results\[\d+\].verdict",
        ),
        (lambda text: text.replace('"bits": "0x', '"bits": "0xfffffffffffffffff', 1), "its bits"),
        (lambda text: " " * (storage.MAX_REPORT_BYTES + 1), "limit of 64 MiB"),
    )
    def test_a_bad_one_gets_one_line_and_exit_2(self, spoil, message):
        (path := scratch(self) / "bad.json").write_text(spoil(VERSION_1.read_text()))
        for words in (["show", path], ["diff", VERSION_1, path], ["merge", path]):
            status, out, err = run_cli(*words)
            self.assertEqual((status, out, err.count("\n")), (2, "", 1))
            self.assertRegex(err, f"bad.json: .*{message}")

    @parameterized.parameters(
        ("0.dtype", "float33", "unknown dtype 'float33'"),
        ("0.worst.got.dtype", "float33", "unknown dtype 'float33'"),
        ("0.worst.got.dtype", None, "needs its dtype and its bits"),
        ("0.worst.got", [], "needs its dtype and its bits"),
        ("0.worst.got.bits", "0x3f80", "as its bits"),
        ("0.worst.got.bits", "0x3f80,0x0000", "as its bits"),
        ("0.worst.got.bits", "0,0,0,0,0", "as its bits"),
        ("0.count", -1, ">= 0"),
        ("0.max_ulp", -1, ">= 0"),
        ("0.profile.axes.0.low", 1e300, "an axis cannot run"),
        ("1.findings.0.limit", None, "without its `limit`"),
        ("1.findings.0.witness.ulp", None, "witness's `ulp`"),
        ("1.id", "tanh/float32/jit", "more than once"),
        ("1.verdict", "pass", "its findings say fail"),
        ("1.verdict", "known", "its findings say fail"),
        ("1.verdict", "skipped", "it was measured"),
        ("2.verdict", "pass", "its findings say known"),
        ("6.verdict", "pass", "no input was judged"),
        ("0.undecided", 1, "undecided"),
        ("0.max_ulp", 5.5, "accounts for its error"),
    )
    @thorough(except_for=["0", "10", "12"])
    def test_an_edited_field_gets_one_line_and_exit_2(self, field, value, message):
        path, out = edited(self, field, value), scratch(self) / "out"
        for words in (
            ["show", path],
            ["show", path, "--html", out],
            ["merge", path, "--junit", out],
            ["diff", VERSION_1, path],
            ["check", "--op", "neg", "--report", path, "--resume"],
        ):
            status, _, err = run_cli(*words)
            self.assertEqual((status, err.count("\n"), out.exists()), (2, 1, False))
            self.assertRegex(err, f"edited.json: .*{message}")

    def test_a_name_wider_than_the_table(self):
        status, out, _ = run_cli("show", edited(self, "1.op", "n" * 200))
        self.assertEqual(status, 1)
        self.assertIn("FAILED: 8 cases", out)

    def test_a_write_that_fails_leaves_the_earlier_file(self):
        (path := scratch(self) / "r.json").write_text(earlier := VERSION_1.read_text())
        with mock.patch.object(os, "fsync", side_effect=OSError(28, "No space left")):
            status, _, err = run_cli("show", VERSION_1, "--report", path)
        self.assertEqual(
            (status, path.read_text(), os.listdir(path.parent)), (2, earlier, ["r.json"])
        )
        self.assertIn("No space left", err)


class DigestTest(absltest.TestCase):
    def digest(self, function):
        replace_op(self, "neg", function)
        return check("neg", "f16").results[0].outputs_digest

    def test_one_bit_changes_it_but_a_nan_of_another_kind_does_not(self):
        plain = self.digest(ops.neg)
        other_nan = np.uint16(0xFE55).view(np.float16)
        self.assertEqual(self.digest(planted(ops.neg, np.nan, other_nan)), plain)
        self.assertNotEqual(self.digest(planted(ops.neg, 3, stepped(np.float16(-3), 1))), plain)


class JUnitTest(absltest.TestCase):
    def test_counts_and_outcomes(self):
        run_cli("show", VERSION_1, "--junit", path := scratch(self) / "r.xml")
        suite = ElementTree.parse(path).find("testsuite")
        self.assertLen(suite.findall("testcase"), int(suite.get("tests")))
        for tag, total in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
            self.assertEqual((len(suite.findall(f"testcase/{tag}")), suite.get(total)), (1, "1"))

    def test_text_stays_text(self):
        def raises(x):
            raise ValueError("]]><b>\x1b[2J\x00 [red]")

        replace_op(self, "neg", raises)
        _, out, _ = run_cli(
            "check", "--op", "neg", "--dtype", "i8", "--junit", path := scratch(self) / "r.xml"
        )
        for shown in (out, ElementTree.parse(path).find(".//error").text):
            self.assertIn(r"]]><b>\x1b[2J\x00 [red]", shown)


class DiffTest(parameterized.TestCase):
    def report(self, function, *words):
        replace_op(self, "exp", function)
        path = scratch(self) / "r.json"
        run_cli("check", "--op", "exp", "--report", path, *(words or ["--dtype", "f16"]))
        return path

    def test_the_same(self):
        status, out, _ = run_cli("diff", self.report(ops.exp), self.report(ops.exp))
        self.assertEqual(status, 0)
        self.assertIn("0 worse, 0 better, 0 changed in bits, 0 new, 0 gone, 1 same", out)

    @parameterized.parameters(
        (3.0, r"max error .* -> 144\.\d+ ULP\n +at 1.0: got 3.0"), (np.nan, "nan faults 0 -> 1")
    )
    def test_worse_and_better(self, value, message):
        good, bad = self.report(ops.exp), self.report(planted(ops.exp, 1, value))
        status, out, _ = run_cli("diff", good, bad)
        self.assertEqual(status, 1)
        self.assertRegex(
            out, rf"WORSE \(1\)\n  exp float16\n +verdict pass -> fail\n.*\n +{message}"
        )
        status, out, _ = run_cli("diff", bad, good)
        self.assertEqual(status, 0)
        self.assertIn("BETTER (1)", out)

    def test_a_changed_bit_shows_where_the_maximum_stays(self):
        bad = planted(ops.exp, 1, 3.0)
        nudged = planted(bad, 2, stepped(xla_ops.reference("exp", np.float16(2)), 1))
        status, out, _ = run_cli("diff", self.report(bad), self.report(nudged))
        self.assertEqual(status, 0)
        self.assertIn("CHANGED IN BITS (1)", out)

    def test_a_case_that_now_raises_is_worse(self):
        status, out, _ = run_cli("diff", self.report(ops.exp), self.report(lambda x: jnp.exp(x, x)))
        self.assertEqual(status, 1)
        self.assertIn("-> error", out)

    @thorough
    def test_new_gone_and_other_inputs(self):
        old = self.report(ops.exp, "--dtype", "f32", "--dtype", "f16")
        new = self.report(ops.exp, "--dtype", "f32", "--dtype", "bf16", "--seed", 1)
        out = run_cli("diff", old, new)[1]
        self.assertRegex(
            out, r"(?s)seed 0 -> 1.*NEW \(1\)\n  exp bfloat16.*GONE \(1\)\n  exp float16"
        )
        self.assertIn("did not try the same inputs", out)


class StoredDiffTest(parameterized.TestCase):
    REPORT = storage.read_report(VERSION_1)

    def diff(self, old, new, *words):
        paths = (stored(self, structs.replace(self.REPORT, results=tuple(r))) for r in (old, new))
        return run_cli("diff", *paths, *words)[:2]

    def test_cases_in_one_report_only(self):
        every, one = self.REPORT.results, self.REPORT.results[:1]
        for pair, word in (((every, one), "gone"), ((one, every), "new")):
            status, out = self.diff(*pair)
            self.assertEqual(status, 0)
            self.assertStartsWith(out, f"7 of 8 cases are {word}")
            self.assertEqual(self.diff(*pair, "--same-cases"), (1, out))
        self.assertEqual(self.diff(every, every, "--same-cases")[0], 0)

    @parameterized.parameters(
        {"verdict": "skipped", "count": 0, "reason": "no such dtype"},
        {"verdict": "error", "undecided": 3, "reason": "undecided"},
        {"verdict": "fail", "findings": REPORT.results[1].findings},
    )
    def test_a_verdict_that_fell_is_worse_though_the_digests_stay(self, **changes):
        old = self.REPORT.results[0]
        status, out = self.diff([old], [structs.replace(old, **changes)])
        self.assertEqual(status, 1)
        self.assertIn(f"pass -> {changes['verdict']}", out)

    def test_missing_digests_do_not_make_results_the_same(self):
        old = structs.replace(self.REPORT.results[0], inputs_digest=None, outputs_digest=None)
        self.assertEqual(self.diff([old], [structs.replace(old, max_ulp=4.9)])[0], 1)

    @parameterized.parameters(("8e75db507cef73b9", "1 same"), ("other", "1 changed in bits"))
    def test_inputs_without_a_derivative_are_no_loss(self, digest, said):
        old = self.REPORT.results[0]
        new = structs.replace(old, count=old.count - 9, no_derivative=9, outputs_digest=digest)
        status, out = self.diff([old], [new], "--same-cases")
        self.assertEqual(status, 0)
        self.assertIn(said, out)


class MergeTest(parameterized.TestCase):
    SELECTION = (
        "check",
        "--op",
        "neg",
        "--dtype",
        "f16",
        "--dtype",
        "i8",
        "--dtype",
        "u8",
        "--dtype",
        "i16",
    )

    def shard(self, text, *words):
        path = scratch(self) / "shard.json"
        self.assertEqual(run_cli(*self.SELECTION, "--shard", text, "--report", path, *words)[0], 0)
        return path

    @parameterized.parameters(3, 5)
    def test_shards_join_into_the_plain_run(self, count):
        folder = scratch(self)
        run_cli(*self.SELECTION, "--report", folder / "plain.json")
        shards = [self.shard(f"{index}/{count}") for index in reversed(range(count))]
        self.assertEqual(run_cli("merge", *shards, "--report", folder / "merged.json")[0], 0)
        self.assertEqual(timeless(folder / "merged.json"), timeless(folder / "plain.json"))

    def test_bazels_variables(self):
        folder = scratch(self)
        variables = {
            "TEST_SHARD_INDEX": "1",
            "TEST_TOTAL_SHARDS": "3",
            "TEST_SHARD_STATUS_FILE": str(folder / "status"),
        }
        with mock.patch.dict(os.environ, variables):
            run_cli(*self.SELECTION, "--report", folder / "r.json")
        self.assertEqual(timeless(folder / "r.json"), timeless(self.shard("1/3")))
        self.assertTrue((folder / "status").exists())

    def test_names_what_does_not_fit(self):
        first, second = self.shard("0/2"), self.shard("1/2")
        elsewhere = storage.read_report(second)
        elsewhere = structs.replace(
            elsewhere, environment=structs.replace(elsewhere.environment, jax="9.9")
        )
        for others, message in (
            ([], "missing: 1/2"),
            ([first], "missing: 1/2"),
            ([second, second], "more than one"),
            ([self.shard("1/3")], "not shards of one selection"),
            ([stored(self, elsewhere)], "different environments: jax .* -> '9.9'"),
        ):
            status, _, err = run_cli("merge", first, *others)
            self.assertEqual(status, 2)
            self.assertRegex(err, message)

    @parameterized.parameters("2/2", "1", "-1/2", "0/0")
    def test_a_wrong_shard(self, text):
        self.assertEqual(run_cli(*self.SELECTION, "--shard", text)[0], 2)


if __name__ == "__main__":
    absltest.main()
