"""The records of each kind of case, and the migration of older reports and journals to them."""

import json
import re

import jax.numpy as jnp
from absl.testing import absltest, parameterized

import xla_ops
from tests.helpers import ROOT, check, run_cli, scratch, stored, thorough
from tests.reporting.recording_test import recorded
from xla_ops.errors import UsageError
from xla_ops.records import serialization, storage
from xla_ops.records.comparisons import INFINITE_SCORE

DATA = ROOT / "tests/data"
COMPARISONS = DATA / "report-v2-comparisons.json"
USERS_KEYS = {"test", "command", "failure", "explanation"}
NULLS_OF_FORMAT_2 = dict.fromkeys([*USERS_KEYS, "summary", "mean_score"]) | {"scores": {}}


def as_json(record):
    return json.loads(serialization.to_json(record))


def comparisons():
    """The calls of which report-v2-comparisons.json was recorded, by a release of format 2."""
    x = jnp.arange(1.0, 7.0).reshape(2, 3)
    for name, fn in {
        "sound": lambda x: -x,
        "biased: pass": lambda x: -x.at[1, 2].mul(2),
        "nan": lambda x: -x.at[0, 1].set(jnp.nan),
        "reshaped": lambda x: -x.ravel(),
    }.items():
        fn.__name__ = name
        xla_ops.compare(fn, x, like=lambda x: -x, inputs="given")


class RecordsTest(parameterized.TestCase):
    def test_a_checks_case_has_no_keys_of_a_users_test(self):
        (case,) = as_json(check("neg", "i8"))["results"]
        self.assertEqual(case["kind"], "check")
        self.assertNoCommonElements(case, NULLS_OF_FORMAT_2)

    def test_format_3_comes_back_as_it_was_stored(self):
        path = DATA / "report-v3.json"
        original = json.loads(path.read_text())
        self.assertEqual(as_json(storage.read_report(path)), original)
        cases = {case["kind"]: case for case in original["results"]}
        self.assertEqual(cases["measurement"].keys() - cases["check"].keys(), USERS_KEYS)
        self.assertNoCommonElements(cases["comparison"], ["max_ulp", "bound", "unit", "faults"])
        documented = re.findall(r"`(\w+)`", (ROOT / "docs/reports.md").read_text())
        self.assertContainsSubset(cases["comparison"], documented)

    @parameterized.parameters(
        ({"comparison_verdict": "wrong"}, "its comparison says wrong"),
        ({"score": 1e9}, "over its limit"),
        ({"scores": {"given": 1e9}}, "over its limit"),
        ({"undecided": 1}, "not all was judged"),
        ({"count": 0}, "not all was judged"),
        ({"kind": "check"}, "not a complete xla_ops report"),
    )
    def test_a_passing_comparison_that_contradicts_itself_is_refused(self, edit, message):
        report = as_json(storage.read_report(COMPARISONS))
        report["results"][0] |= edit
        with self.assertRaisesRegex(UsageError, message):
            serialization.report_from_json(json.dumps(report))

    def test_a_measurement_that_became_a_comparison_goes_by_its_verdict(self):
        old = recorded(lambda: xla_ops.measure(jnp.negative, like="neg", inputs=9))
        new = recorded(lambda: xla_ops.compare(jnp.negative, jnp.ones(2), inputs="given"))
        status, out, _ = run_cli("diff", stored(self, old), stored(self, new), "--same-cases")
        self.assertEqual(status, 0)
        self.assertIn("measured -> pass", out)


class MigrationTest(parameterized.TestCase):
    @parameterized.parameters("report-v2.json", COMPARISONS.name)
    def test_format_2_loses_nothing(self, name):
        originals = json.loads((DATA / name).read_text())["results"]
        migrated = as_json(storage.read_report(DATA / name))["results"]
        for old, new in zip(originals, migrated, strict=True):
            if new["kind"] == "comparison":
                new |= {"max_ulp": new["score"], "bound": new["limit"], "unit": "noise"}
                new["failure"] = new["summary"] if new["verdict"] == "fail" else None
                if worst := new["worst"]:
                    place = f"{worst['output']} {worst['index']}, on {worst['family']} inputs"
                    worst |= {"place": place, "ulp": new["score"]}
            self.assert_holds(new, old)

    def assert_holds(self, new, old):
        """Every value of `old` that is not empty must be in `new`."""
        if isinstance(old, dict):
            for key in filter(old.get, old):
                self.assert_holds(new[key], old[key])
        elif isinstance(old, list):
            for pair in zip(new, old, strict=True):
                self.assert_holds(*pair)
        else:
            self.assertEqual(new, old)

    @thorough
    def test_comparisons_of_format_2_can_be_held_against_new_ones(self):
        old, new = storage.read_report(COMPARISONS), recorded(comparisons)
        self.assertEqual(
            [r.comparison_verdict for r in old.results], ["pass", "wrong", "wrong", "wrong"]
        )
        self.assertEqual(old.results[1].worst.index, (1, 2))
        self.assertEqual(old.results[2].score, INFINITE_SCORE)
        for before, after in zip(old.results, new.results, strict=True):
            for name in ("id", "comparison_verdict", "limit"):
                self.assertEqual(getattr(before, name), getattr(after, name))
        status, out, _ = run_cli("diff", COMPARISONS, stored(self, new))
        self.assertEqual(status, 0, out)

    @parameterized.parameters(
        ({"verdict": "pass"}, "says otherwise"),
        ({"verdict": "pass", "failure": None}, "its comparison says wrong"),
        ({"summary": "?"}, "not a complete comparison"),
        ({"bound": None}, "not a complete comparison"),
    )
    def test_an_edited_comparison_of_format_2_is_refused(self, edit, message):
        report = json.loads(COMPARISONS.read_text())
        report["results"][1] |= edit
        with self.assertRaisesRegex(UsageError, message):
            serialization.report_from_json(json.dumps(report))

    def test_a_journal_of_format_2_resumes(self):
        header, folder = as_json(check("neg", "i8")), scratch(self)
        (case,) = header["results"]
        del case["kind"]
        lines = header | {"format_version": 2, "results": []}, case | NULLS_OF_FORMAT_2
        (folder / "r.json.partial").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        words = "check", "--op", "neg", "--dtype", "i8", "--report", folder / "r.json", "--resume"
        status, _, err = run_cli(*words)
        self.assertEqual(status, 0)
        self.assertIn("resuming with 1 finished", err)
        self.assertEqual(storage.read_report(folder / "r.json").results[0].seconds, case["seconds"])


if __name__ == "__main__":
    absltest.main()
