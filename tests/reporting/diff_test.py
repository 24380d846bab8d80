"""What `diff` calls worse and better, for functions that are wrong on purpose."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from msgspec import structs

import xla_ops
from tests.helpers import check, replace_op, run_cli, stored, thorough
from tests.reporting.recording_test import recorded
from xla_ops import ops
from xla_ops.records.results import MeasurementResult
from xla_ops.reporting import diff, text

NAN, INF = np.nan, np.inf


def spoiled(function, *faults):
    """Each fault is the ends of an interval of the first operand, and the result there."""

    def kernel(*operands):
        x, result = operands[0], function(*operands)
        for low, high, value in faults:
            result = jnp.where((low <= x) & (x <= high), value, result)
        return result

    return kernel


def measured(name, *faults, **options):
    kernel = spoiled(getattr(ops, name), *faults)
    return recorded(lambda: xla_ops.measure(kernel, like=name, **options))


def compared(function):
    x = jax.ShapeDtypeStruct((4, 32), "float32")
    return recorded(lambda: xla_ops.compare(lambda x: function(x), x, like=jax.nn.softmax))


def edited(report, **fields):
    results = tuple(structs.replace(result, **fields) for result in report.results)
    return structs.replace(report, results=results)


def as_first_stored(report):
    """Without the fields that the first reports of format 2 lack."""
    regions = tuple(structs.replace(each, reach=None) for each in report.results[0].regions)
    return edited(report, fixed_inputs=None, regions=regions)


class CrashTest(absltest.TestCase):
    def test_a_crash_is_paired_with_the_case_that_it_kept_from_running(self):
        works = measured("neg", dtype="f16")
        case = works.results[0]
        error = MeasurementResult(
            id="crash", test=case.test, op=case.op, dtype="", verdict="error", reason="it raised"
        )
        crash = structs.replace(works, results=(error,))
        self.assertEqual([change.status for change in diff.compare(works, crash)], ["worse"])
        self.assertEqual([change.status for change in diff.compare(crash, works)], ["better"])
        elsewhere = diff.compare(works, edited(crash, test="another"))
        self.assertEqual([change.status for change in elsewhere], ["worse", "gone"])


class StillFailingTest(parameterized.TestCase):
    def report(self, verdict, error=None, *, strict=False, bound=1):
        """A test's case with this largest error, or one that measured nothing."""
        case = MeasurementResult(id="t", test="t", op="f", dtype="float16", verdict=verdict)
        if error is not None:
            digests = {"inputs_digest": "same", "outputs_digest": str(error)}
            case = structs.replace(case, count=9, max_ulp=error, bound=bound, **digests)
        return structs.replace(self.base, results=(case,), strict=strict)

    @classmethod
    def setUpClass(cls):
        cls.base = measured("neg", dtype="f16")

    @parameterized.parameters(
        (("error",), ("fail", 9), False, "1 worse; 1 still failing"),
        (("fail",), ("fail", 9), False, "1 worse; 1 still failing"),
        (("error",), ("pass", 1), False, "1 better"),
        (("error",), ("skipped",), False, "1 same"),
        (("fail", 99), ("fail", 9), False, "1 failing by less; 1 still failing"),
        (("fail", 9), ("fail", 9), False, "1 same; 1 still failing"),
        (("fail", 9), ("known", 9), False, "1 better"),
        (("fail", 9), ("known", 9), True, "1 failing by less; 1 still failing"),
        (("skipped",), ("known", 9), True, "1 worse; 1 newly failing"),
    )
    def test_it_is_never_good_news(self, old, new, strict, totals):
        reports = self.report(*old), self.report(*new, strict=strict)
        changes = diff.compare(*reports)
        self.assertEqual(diff.totals(changes, always=()), totals)
        described = diff.describe(*reports, changes)
        self.assertEqual("BETTER" in described, totals == "1 better")
        self.assertEqual(described.endswith(" failing"), totals.endswith(" failing"))
        self.assertEqual("t: f float16" in described, totals != "1 same")

    def test_a_looser_bound_is_no_gain(self):
        (change,) = diff.compare(self.report("fail", 9), self.report("pass", 9, bound=10))
        self.assertEqual(change.status, "same")
        self.assertIn("under another bound", change.reasons[0])


class FaultsTest(parameterized.TestCase):
    def assert_status(self, old, new, *statuses):
        (change,) = diff.compare(old, new)
        self.assertIn(change.status, statuses, change.reasons)

    @parameterized.product(
        [
            {"old": [(80, INF, NAN)], "new": [(0, INF, NAN)]},
            {"old": [(8, INF, NAN)], "new": [(7.5, INF, NAN)]},
            {"old": [(2, 9, NAN)], "new": [(1, 1, NAN)]},
            {"old": [(2, 9, NAN)], "new": [(2, 3, NAN), (-3, -2.5, NAN)]},
            {"old": [(2, 9, NAN)], "new": [(2, 3, INF)]},
            {"old": [(2, 9, -1e4)], "new": [(-3, -2.5, 0.5)]},
        ],
        [{"dtype": "f16", "seed": 0}, {"dtype": "f32", "seed": 0}, {"dtype": "f32", "seed": 1}],
    )
    @thorough(except_for=["0", "1"])
    def test_a_fault_at_new_inputs_is_worse(self, old, new, dtype, seed):
        before = measured("atan", *old, dtype=dtype)
        after = measured("atan", *new, dtype=dtype, seed=seed)
        self.assert_status(before, after, "worse")
        if old[0][0] != 8:
            self.assert_status(as_first_stored(before), after, "worse")

    @parameterized.product(
        [
            {"name": "exp", "old": [(0, INF, NAN)], "new": []},
            {"name": "exp", "old": [(0, INF, NAN)], "new": [(8, INF, NAN)]},
            {"name": "exp", "old": [(-INF, 0, NAN)], "new": []},
            {"name": "atan", "old": [(2, 9, 0.5)], "new": [(3, 4, 0.5)]},
            {"name": "atan2", "old": [(2, 90, NAN)], "new": [(3, 4, NAN)]},
        ],
        [{"dtype": "f16", "seed": 0}, {"dtype": "f32", "seed": 0}, {"dtype": "f32", "seed": 1}],
    )
    @thorough(except_for=["0", "1"])
    def test_a_repair_is_better(self, name, old, new, dtype, seed):
        before = measured(name, *old, dtype=dtype)
        after = measured(name, *new, dtype=dtype, seed=seed)
        self.assert_status(before, after, "better")
        self.assert_status(after, before, "worse")

    @parameterized.parameters(
        ("exp", (80, INF, NAN)), ("tanh", (50, 200, 0.5)), ("pow", (2, 3, NAN)), ("tan", (1, 1, 0))
    )
    @thorough(except_for=["0"])
    def test_another_seed_changes_nothing(self, name, fault):
        first, second = (measured(name, fault, seed=seed) for seed in (0, 1))
        self.assert_status(first, second, "changed in bits")
        self.assert_status(as_first_stored(first), as_first_stored(second), "changed in bits")

    @thorough
    def test_a_sweep_sees_a_region_move_by_one_input(self):
        options = {"inputs": "all", "domain": (1, 1.02)}
        old = measured("exp", (1.001, 1.01, NAN), **options)
        beyond = np.nextafter(np.float32(1.01), np.float32(2))
        self.assert_status(old, measured("exp", (1.005, beyond, NAN), **options), "worse")
        self.assert_status(old, measured("exp", (1.005, 1.01, NAN), **options), "better")

    def test_another_seed_moves_only_the_ragged_edge_of_a_cancellation(self):
        def softplus(x):
            return jnp.log(1 + jnp.exp(x))

        def run(seed):
            return recorded(lambda: xla_ops.measure(softplus, like="softplus", seed=seed))

        self.assert_status(run(0), run(1), "changed in bits")

    @parameterized.parameters(
        ("neg", "f16", [(1, 1.02, NAN)], [(1.03, 1.03, NAN)]),
        ("neg", "f16", [(1, 1.02, 9)], [(1.03, 1.03, 9)]),
        ("neg", "i8", [(1, 9, 0)], [(20, 20, 0)]),
        ("add", "f32", [(10, 20, NAN)], [(19, 20.5, NAN)]),
    )
    def test_a_check_that_fails_at_fewer_but_other_inputs(self, name, dtype, old, new):
        reports = []
        for faults in (old, new):
            replace_op(self, name, spoiled(getattr(ops, name), *faults))
            reports.append(check(name, dtype))
        self.assert_status(*reports, "worse")


class VerdictTest(absltest.TestCase):
    @thorough
    def test_it_decides_and_leads(self):
        sound = stored(self, compared(jax.nn.softmax))
        naive = stored(self, compared(lambda x: jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True)))
        status, out, _ = run_cli("diff", sound, naive)
        self.assertEqual(status, 1)
        self.assertRegex(out, r"(?s)WORSE \(1\)\n[^\n]*\n +verdict pass -> fail\n.*got .*want ")
        status, out, _ = run_cli("diff", naive, sound)
        self.assertEqual(status, 0)
        self.assertRegex(out, r"BETTER \(1\)\n.*\n +verdict fail -> pass\n")

    def test_a_fault_beside_the_worst_element_is_named_and_has_no_false_witness(self):
        def run(fn):
            x = jax.ShapeDtypeStruct((2, 8), "float32")
            return recorded(lambda: xla_ops.compare(lambda x: fn(x), x, like=lambda x: 2 * x))

        old, new = run(lambda x: 2 * x), run(lambda x: jnp.where(x > 50, NAN, 3 * x))
        (change,) = diff.compare(old, new)
        self.assertTrue(np.isfinite(change.new.worst.got))
        self.assertEqual(text.faults(change.new), ["nan or inf"])
        (witnessed,) = (reason for reason in change.reasons[1:] if "got" in reason)
        self.assertStartsWith(witnessed, f"score on {change.new.worst.family} inputs")

    def test_newly_failing_cases_come_first(self):
        report = measured("atan", dtype="f16")
        (result,) = edited(report, verdict="pass").results
        replace = structs.replace
        old = result, replace(result, id="b", verdict="skipped", count=0)
        new = (
            replace(result, max_ulp=1e6, outputs_digest="other"),
            replace(result, id="b", verdict="fail", failure="too large"),
        )
        changes = diff.compare(replace(report, results=old), replace(report, results=new))
        self.assertEqual(
            [(change.status, change.result.verdict) for change in changes],
            [("worse", "fail"), ("worse", "pass")],
        )

    def test_a_gain_is_not_listed_among_the_losses(self):
        old, new = (measured("atan", (1, 1, value), dtype="f16") for value in (NAN, INF))
        ((reason,),) = (change.reasons for change in diff.compare(old, new))
        self.assertStartsWith(reason, "inf faults 0 -> 1\n  at 1.0: got inf")

    def test_no_name_starts_a_line(self):
        name, report = "k\nFORGED\rFORGED\u2028FORGED", measured("atan", dtype="f16")
        old = edited(report, op=name, test=name, note=name)
        new = edited(old, verdict="fail", failure=name)
        new = structs.replace(new, environment=structs.replace(new.environment, xla_flags=name))
        paths = stored(self, old), stored(self, new)
        outputs = run_cli("diff", *paths)[1], run_cli("show", paths[1])[1], str(new.results[0])
        for out in outputs:
            self.assertIn(r"k\nFORGED\rFORGED", out)
            self.assertEmpty([line for line in out.splitlines() if line.startswith("FORGED")])
        self.assertNotIn("\nFORGED", run_cli("show", name)[2])


if __name__ == "__main__":
    absltest.main()
