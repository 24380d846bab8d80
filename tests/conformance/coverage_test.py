"""Which ops of StableHLO a check reaches, and how a report shows that."""

import collections
import dataclasses
import json
import re

import jax
import numpy as np
from absl.testing import absltest, parameterized
from jaxlib.mlir.dialects import _stablehlo_ops_gen as dialect
from msgspec import structs

from tests.helpers import ROOT, check, run_cli, scratch, stored, thorough
from xla_ops import catalog
from xla_ops.conformance import cross_lowering
from xla_ops.conformance.cases import absence, select
from xla_ops.engine.targets import modules
from xla_ops.engine.targets.foreign import Foreign
from xla_ops.errors import UsageError
from xla_ops.records import coverage, storage


@dataclasses.dataclass(frozen=True, eq=False)
class Recording(Foreign):
    """Notes the ops of each module that a backend would get, and runs none."""

    seen: set = dataclasses.field(default_factory=set)

    def compiled(self, function, arrays):
        jitted = jax.jit(lambda *operands: function(*operands))
        traced = jitted.trace(*arrays)
        try:
            module = modules.portable(jitted, traced, arrays)
        except NotImplementedError:
            module = traced.lower().as_text()
        self.seen.update(re.findall(r"(?<![#!])stablehlo\.(\w+)", module))
        return lambda _: jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), traced.out_info)


def ops_in_a_quick_check(name):
    """Of the cases in the first of some common dtypes that the op takes."""
    op = catalog.ALL["convert_to_int32" if name == "convert" else name]
    cases = [case for case in select(op.name, None, "quick") if case.op == op.name]
    dtypes = {str(case.dtype) for case in cases}
    first = next(d for d in ("float32", "int32", "uint32", "bool", "complex64") if d in dtypes)
    wanted = {first, "uint32"} if name == "right_shift" else {first}
    device = Recording("recording", None, max_inputs=64 if op.has_forms else None)
    for case in cases:
        if str(case.dtype) in wanted and case.context in ("jit", "constant") and not absence(case):
            cross_lowering._lower(device, case)
    return device.seen


class TableTest(parameterized.TestCase):
    def test_it_has_each_op_of_the_dialect_once(self):
        kinds = (kind for kind in vars(dialect).values() if hasattr(kind, "OPERATION_NAME"))
        names = {kind.OPERATION_NAME.removeprefix("stablehlo.") for kind in kinds}
        self.assertGreater(len(names), 110)
        self.assertContainsSubset(names, coverage.OPS)
        self.assertLen(set(coverage.OPS), len(coverage.OPS))
        later = {"collective_reduce", "exp2", "fma", "log2"}
        self.assertContainsSubset(set(coverage.OPS) - names, later)

    @thorough
    def test_a_backend_sees_the_ops_that_the_table_says(self):
        names = {name for names in coverage.CHECKED_BY.values() for name in names}
        collectives = {op.name for op in catalog.ALL.values() if op.is_collective}
        seen = {name: ops_in_a_quick_check(name) for name in sorted(names - collectives)}
        unreached = coverage.unreached("recording", "cpu", jax.__version__)
        untrue = [
            (op, name)
            for op in coverage.CHECKED_BY.keys() - unreached.keys() - collectives
            for name in coverage.CHECKED_BY[op]
            if op not in seen[name]
        ]
        self.assertEmpty(untrue)
        reached = set().union(*seen.values())
        print(f"a backend sees {len(reached)} ops of StableHLO")
        self.assertNoCommonElements(reached, unreached)
        self.assertGreaterEqual(len(reached), 75)

    def test_the_manual_names_each_op_that_is_not_reached(self):
        page = (ROOT / "docs/ops.md").read_text()
        for name, reason in coverage.UNREACHED.items():
            self.assertRegex(page, f"`{name}`.*{re.escape(reason)}")


class NamesTest(parameterized.TestCase):
    @parameterized.parameters(
        ("stablehlo.sine", "sin"),
        ("StableHLO.Shift_Right_Logical", "right_shift"),
        ("convolution", "conv conv_general_dilated"),
        ("compare", "equal not_equal greater greater_equal less less_equal"),
        ("stablehlo.pad", "pad"),
        ("dot", "matmul"),
        ("logistic", "logistic"),
    )
    def test_a_name_selects_every_op_that_checks_it(self, name, ops):
        self.assertCountEqual({case.op for case in select(name, None, "quick")}, ops.split())

    def test_each_op_that_is_reached_has_cases(self):
        for name in coverage.CHECKED_BY:
            self.assertNotEmpty(select(f"stablehlo.{name}", None, "quick"))

    @parameterized.parameters(
        ("if", "no check reaches stablehlo.if. JAX writes `case`"),
        ("stablehlo.dot", "JAX writes `dot_general`"),
        ("cross_replica_sum", "never writes"),
        ("stablehlo.sinus", "did you mean stablehlo.sine"),
        ("stablehlo.", "unknown op"),
    )
    def test_any_other_gets_its_reason(self, name, words):
        with self.assertRaisesRegex(UsageError, words):
            select(name, None, "quick")


def mixed_report():
    """One case is run. The others are made from it."""
    report = check("neg", "i8")
    (passing,) = report.results

    def unjudged(op, verdict, reason):
        return structs.replace(passing, id=op, op=op, verdict=verdict, reason=reason, count=0)

    results = (
        passing,
        unjudged("less", "error", "it crashed"),
        structs.replace(passing, id="equal", op="equal"),
        unjudged("fft", "skipped", "unsupported: no library"),
        unjudged("all_reduce", "skipped", "a collective needs several devices"),
        structs.replace(passing, id="gradient", op="sin", context="grad_x"),
        structs.replace(passing, id="rounded", op="exp", context="rounded"),
        structs.replace(passing, id="cast", op="convert_to_int16"),
        structs.replace(passing, id="exchange", op="all_to_all"),
        structs.replace(passing, id="cholesky", op="cholesky"),
    )
    return structs.replace(report, results=results)


class ReportTest(absltest.TestCase):
    def test_each_op_has_the_gravest_status_of_its_cases(self):
        report = mixed_report()
        ops = collections.defaultdict(list)
        for op, status in report.coverage.items():
            ops[status].append(op)
        self.assertEqual(ops["passed"], ["all_to_all", "convert", "negate"])
        self.assertEqual((ops["failed"], ops["unsupported"]), (["compare"], ["fft"]))
        self.assertContainsSubset(["all_reduce", "sine", "exponential"], ops["not run"])
        self.assertContainsSubset(["cholesky", "infeed"], ops["unreachable"])
        elsewhere = structs.replace(report.environment, backend="iree")
        self.assertEqual(
            structs.replace(report, environment=elsewhere).coverage["cholesky"], "passed"
        )

    def test_the_terminal_lists_each_op_on_request(self):
        out = run_cli("show", stored(self, mixed_report()), "--verbose")[1]
        self.assertIn("121 ops: 1 failed, 3 passed, 1 unsupported", out)
        self.assertContainsSubset(coverage.OPS, re.findall(r"[\w-]+", out))

    def test_it_is_stored_and_a_merge_derives_it_anew(self):
        sources = [stored(self, check(op, "i8")) for op in ("neg", "add")]
        self.assertEqual(json.loads(sources[0].read_text())["coverage"]["add"], "not run")
        run_cli("merge", *sources, "--report", merged := scratch(self) / "merged.json")
        found = json.loads(merged.read_text())["coverage"]
        self.assertEqual((found["add"], found["negate"], len(found)), ("passed", "passed", 121))

    def test_an_old_check_has_it_and_a_users_tests_do_not(self):
        old = storage.read_report(ROOT / "tests/data/report-v1.json")
        self.assertIn("passed", old.coverage.values())
        users = storage.read_report(ROOT / "tests/data/report-v2-comparisons.json")
        self.assertEmpty(users.coverage)


if __name__ == "__main__":
    absltest.main()
