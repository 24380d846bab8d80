"""The check of ops on whole arrays."""

import re
import shlex

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

from tests.helpers import check, on_cpu, replace_op, run_cli, scratch, thorough
from xla_ops import catalog, ops
from xla_ops.conformance import config
from xla_ops.conformance.cases import Case, experiment_of, select
from xla_ops.numbers import formats

REDUCTIONS = [op for op in catalog.ALL.values() if op.formula]
INT32 = np.dtype(np.int32)


def at_most_4096(x, axis):
    return ops.sum(lax.slice_in_dim(x, 0, min(x.shape[axis], 4096), axis=axis), axis)


def in_order(x, axis):
    terms = jnp.moveaxis(x, axis, 0)
    return lax.scan(lambda total, term: (total + term, None), terms[0], terms[1:])[0]


class SpoiledTest(parameterized.TestCase):
    @parameterized.named_parameters(
        (f"_{op.name}_{dtype}", op, dtype)
        for op in REDUCTIONS
        for dtype in (formats.FLOAT32, INT32)
        if dtype in op.dtypes
    )
    @thorough(except_for=["argmax_int32", "segment_sum_float32", "sum_float32"])
    def test_one_element_that_is_a_little_off_is_caught(self, op, dtype):
        def wrong(*operands, **options):
            result = op.function(*operands, **options)
            if result.dtype == INT32:
                return result.at[(-1,) * result.ndim].add(1)
            exact = not config.for_platform("cpu").bound(op, dtype)
            return result.at[(-1,) * result.ndim].multiply(1 + 2.0 ** (-23 if exact else -14))

        budget = config.for_device(device := jax.devices()[0]).budget(op, dtype)
        for function, fails in ((op.function, False), (wrong, True)):
            experiment = experiment_of(Case(op.name, dtype, "quick"), function, device, 0)
            findings = budget.hold(experiment.at(op.layouts[:1]))[1]
            self.assertEqual(any(not finding.cause for finding in findings), fails)

    @parameterized.parameters(
        ("argmax", lambda x, axis: x.shape[axis] - 1 - ops.argmax(jnp.flip(x, axis), axis)),
        ("reduce_max", lambda x, axis: jnp.nanmax(x, axis)),
        ("reduce_max", lambda x, axis: jnp.max(x, axis, initial=0)),
        ("softmax", lambda x, axis: jnp.exp(x) / jnp.exp(x).sum(axis, keepdims=True)),
        ("segment_sum", lambda x, i, num_segments: ops.segment_sum(x, abs(i), num_segments)),
    )
    @thorough
    def test_a_typical_mistake_is_caught(self, name, wrong):
        replace_op(self, name, wrong)
        self.assertEqual(check(name, "f32").results[0].verdict, "fail")

    @thorough
    def test_another_order_of_a_float32_sum_is_no_mistake(self):
        replace_op(self, "sum", in_order)
        self.assertEqual(check("sum", "f32").results[0].verdict, "pass")


class CasesTest(absltest.TestCase):
    def test_one_for_each_dtype_that_can_be_judged(self):
        dtypes = [str(case.dtype) for case in select("sum", None, "full")]
        self.assertCountEqual(dtypes, ["float16", "bfloat16", "float32", "int32"])
        self.assertIn("is checked in", run_cli("check", "--op", "sum", "--dtype", "f64")[2])

    def test_max_selects_both_and_its_function_one(self):
        for spec, names in (("Max", ["maximum", "reduce_max"]), (ops.max, ["reduce_max"])):
            self.assertEqual([case.op for case in select(spec, "i32", "quick")], names)

    @thorough
    def test_a_failure_names_its_layout_and_comes_again(self):
        folder = scratch(self)
        words = "check", "--op", "sum", "--dtype", "i32", "--seed", 3, "--report"
        self.assertEqual(run_cli(*words, folder / "good.json")[0], 0)
        replace_op(self, "sum", at_most_4096)
        status, out, _ = run_cli(*words, folder / "bad.json", "--html", folder / "bad.html")
        self.assertEqual(status, 1)
        witness = re.search(r"element \[\d\], on \w+ inputs of \[4097,3\] axis=0\n.*\n.*", out)[0]
        command = next(line for line in out.splitlines() if "xla-ops check" in line)
        self.assertIn(witness, run_cli(*shlex.split(command)[1:])[1])
        self.assertIn(witness, run_cli("show", folder / "bad.json")[1])
        self.assertIn("[4097,3] axis=0", (folder / "bad.html").read_text())
        changes = run_cli("diff", folder / "good.json", folder / "bad.json")[1]
        self.assertIn("WORSE (1)\n  sum int32\n", changes)


@absltest.skipUnless(on_cpu(), "the faults are the CPU's")
class KnownFaultsTest(parameterized.TestCase):
    """Each result is right, or else the check finds that the op is not."""

    def assert_right_or_found(self, got, want, name, dtype):
        (result,) = check(name, dtype, config="standard").results
        is_right = np.array_equal(float(got), want, equal_nan=True)
        self.assertEqual(result.verdict, "pass" if is_right else "fail", got)
        return is_right

    @parameterized.parameters(0, -1)
    def test_the_max_of_4096_with_a_nan_is_nan(self, place):
        x = np.ones(4096, np.float32)
        x[place] = np.nan
        is_right = self.assert_right_or_found(jnp.max(x), np.nan, "reduce_max", "f32")
        self.assertTrue(is_right or jax.__version_info__ < (0, 12, 2))

    @thorough
    def test_256_and_eight_ones_add_up_to_264(self):
        x = np.array([256, *[1] * 8], jnp.bfloat16)
        self.assertEqual(float(ops.sum(x)), 264)
        self.assert_right_or_found(jnp.cumsum(x)[-1], 264, "cumsum", "bf16")


class ArrayDraftTest(parameterized.TestCase):
    @parameterized.parameters(
        ("bf16", in_order, 'model = "in_order"'),
        ("f32", lambda x, axis: ops.sum(x, axis) * (1 + 1e-5), r"max_ulp = \d"),
        (
            "i32",
            lambda x, axis: ops.sum(x, axis) * (x.ndim == 2),
            r'4096, 4096.*\nvalues = \["0"\]',
        ),
    )
    @thorough(except_for=["0"])
    def test_from_a_failure_to_a_known_deviation_to_a_stale_one(self, dtype, wrong, keys):
        replace_op(self, "sum", wrong)
        path = scratch(self) / "mine.toml"
        run_cli("check", "--op", "sum", "--dtype", dtype, "--suggest-config", path)
        self.assertRegex(path.read_text(), keys)
        path.write_text(path.read_text().replace('cause = ""', 'cause = "planted"'))
        for function, verdict in (
            (wrong, "known"),
            (lambda x, axis: wrong(x, axis) + 3, "fail"),
            (ops.sum, "pass"),
        ):
            replace_op(self, "sum", function)
            (result,) = check("sum", dtype, config=path).results
            self.assertEqual((result.verdict, bool(result.stale)), (verdict, verdict == "pass"))


class ArrayConfigTest(parameterized.TestCase):
    @parameterized.parameters(
        ('["sum", "neg"]', "max_ulp = 9", "ops: .*entries of their own"),
        ('["sum"]', "max_ulp = 9\nregion = { x = [0, 1] }", "region: there is no quantity x"),
        ('["neg"]', "max_ulp = 9\nregion = { axis = [0, 1] }", "region: there is no quantity axis"),
        ('["sum"]', 'model = "inorder"', "model: .*did you mean in_order"),
        ('["mean"]', 'model = "in_order"', "model: in_order is a model of sum"),
        ('["sum"]', "max_abs = 1", "ops: .*takes `model` and `values`"),
        ('["sum"]', "max_ulp = 9", r"witness: .*such as \"\[5,33\] axis=1"),
    )
    def test_a_mistake_is_named(self, names, keys, message):
        (path := scratch(self) / "mine.toml").write_text(
            f'[[deviation]]\nops = {names}\ndtypes = ["f32"]\nwitness = ["3"]\ncause = "-"\n{keys}'
        )
        status, _, err = run_cli("check", "--config", path)
        self.assertEqual(status, 2)
        self.assertRegex(err, rf"deviation\[0\]\.{message}")


if __name__ == "__main__":
    absltest.main()
