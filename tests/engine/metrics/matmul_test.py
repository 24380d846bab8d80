import itertools
from dataclasses import replace
from fractions import Fraction
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import xla_ops
from tests.helpers import assert_identical, check, on_cpu, replace_op, run_cli, thorough
from xla_ops import ops, precision
from xla_ops.conformance.cases import Case, experiment_of
from xla_ops.engine.metrics.forward_bound import ForwardBound, forward_bound
from xla_ops.numbers import formats, products
from xla_ops.precision._rounding import round_significand


class MatmulTest(parameterized.TestCase):
    @parameterized.product(
        shapes=[
            ((3,), (3,)),
            ((2, 3), (3,)),
            ((3,), (4, 3, 2)),
            ((5, 1, 2, 3), (4, 3, 2)),
            ((2, 0), (0, 3)),
            ((0, 2), (2, 3)),
        ],
        dtype=[np.float16, np.complex128],
    )
    def test_shapes(self, shapes, dtype):
        rng = np.random.default_rng(0)
        a, b = (formats.join(rng.integers(-5, 5, (2, *shape)), np.dtype(dtype)) for shape in shapes)
        with jax.enable_x64(True):
            np.testing.assert_array_equal(np.asarray(ops.matmul(a, b)), a @ b, strict=True)
        np.testing.assert_array_equal(xla_ops.reference(ops.matmul, a, b), a @ b, strict=True)

    @parameterized.parameters((((2, 3), (2, 3)),), (((), (2,)),), (((2, 2, 2), (3, 2, 2)),))
    def test_refuses_shapes(self, shapes):
        with self.assertRaisesRegex(ValueError, "matmul: shapes"):
            ops.matmul(*(np.ones(shape, np.float32) for shape in shapes))

    @parameterized.parameters(
        ("f64", [1e300, 1e-300, -1e300], [1, 1, 1], 1e-300),
        ("f64", [1, 2.0**-53, 2.0**-200], [1, 1, 1], 1 + 2.0**-52),
        ("f32", [1, 2.0**-24, 2.0**-100], [1, 1, 1], 1 + 2.0**-23),
        ("f64", [1e300, 1], [-1e300, 1], -np.inf),
        ("f32", [np.inf, 1], [0, 1], np.nan),
        ("f32", [np.inf, 3e38], [1, -3e38], np.inf),
    )
    def test_the_reference_rounds_once(self, dtype, a, b, want):
        a, b, want = (
            formats.rounded(values, formats.dtype_named(dtype)) for values in (a, b, want)
        )
        assert_identical(xla_ops.reference("matmul", a, b), want)

    def test_the_distance_is_exact_far_below_a_float64_ulp(self):
        a, b = np.random.default_rng(0).normal(size=(2, 1, 512))
        exact = sum(Fraction(x) * Fraction(y) for x, y in zip(a[0], b[0], strict=True))
        got = a @ b.T
        self.assertAlmostEqual(
            products.distance(a, b.T, got).item(), abs(Fraction(got.item()) - exact), delta=1e-18
        )


class CheckTest(parameterized.TestCase):
    def verdicts(self, matmul):
        replace_op(self, "matmul", matmul)
        return [result.verdict for result in check("matmul", "f32").results]

    @absltest.skipUnless(on_cpu(), "other platforms document less")
    @thorough
    def test_a_cpu_is_held_to_float32_in_every_mode(self):
        self.assertEqual(self.verdicts(precision.emulate(ops.matmul)), ["fail", "fail", "pass"])

    @parameterized.parameters(
        ("gpu", "default", 11),
        ("gpu", "tensorfloat32", 11),
        ("tpu", "default", 8),
        ("tpu", "tensorfloat32", 15),
        ("tpu", "highest", 24),
        ("other", "default", 24),
    )
    def test_a_platform_may_cut_what_it_documents(self, platform, mode, bits):
        def error(kept):
            def matmul(*operands):
                a, b = (round_significand(x, bits=kept, rounding="toward_zero") for x in operands)
                return jnp.matmul(a, b, precision="highest")

            case = Case("matmul", formats.FLOAT32, "quick", mode=mode)
            experiment = experiment_of(case, matmul, jax.devices()[0], 0)
            return replace(experiment, metric=ForwardBound(platform, mode)).measure().max_ulp

        self.enter_context(
            mock.patch("xla_ops.engine.inputs.matrices._SHAPES", [((64, 64), (64, 64))])
        )
        self.assertLessEqual(error(min(bits, 23)), 1)
        self.assertGreater(error(min(bits - 1, 20)), 1)

    @thorough
    def test_highest_must_be_float32_in_long_sums_too(self):
        def matmul(a, b):
            return jnp.matmul(lax.reduce_precision(a, 8, 17) if len(a) == 512 else a, b)

        replace_op(self, "matmul", matmul)
        status, out, _ = run_cli("check", "--op", "matmul", "--dtype", "f32")
        self.assertEqual(status, 1)
        self.assertRegex(
            out, r"FAIL matmul highest float32\n.*times the forward bound.*\n.*of \(512, 512\) @"
        )

    @thorough
    def test_one_nan_fails(self):
        self.assertEqual(self.verdicts(lambda a, b: (a @ b).at[1].set(np.nan)), ["fail"] * 3)


def truncated(x, bits):
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.trunc(np.ldexp(fraction, bits)), exponent - bits)


def in_passes(a, b, passes, split, accumulate):
    """a @ b from products of bfloat16 parts, in one accumulator that takes the largest first."""

    def parts(x):
        first = split(x)
        second = split(x - first)
        return first, second, split(x - first - second)

    left, right, total = parts(formats.widen(a)), parts(formats.widen(b)), 0.0
    for i, j in [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0)][:passes]:
        for column, row in zip(left[i].T, right[j], strict=True):
            total = accumulate(total + np.outer(column, row))
    return total.astype(a.dtype)


class TpuPassesTest(parameterized.TestCase):
    def worst(self, dtype, mode, passes):
        """The largest fraction of the bound, over both ways to split and both ways to add."""
        rng, ulp = np.random.default_rng(0), float(np.finfo(dtype).eps)
        splits = (lambda x: truncated(x, 8)), (lambda x: x.astype(jnp.bfloat16).astype(float))
        sums = (lambda x: truncated(x, 24)), (lambda x: x.astype(np.float32).astype(float))
        errors = []
        for terms in (1, 2, 32):
            # The later parts are largest just below a bfloat16 that is a little above 1.
            shape = (2, 128, terms)
            steps = rng.integers(1, 9, shape) * 2.0**-7 - rng.integers(1, 8, shape) * ulp
            steps -= rng.integers(8, size=shape) * 2.0**-15
            a, b = (1 + steps).astype(dtype)
            bound = forward_bound(a, b.T, mode, "tpu")
            for split, accumulate in itertools.product(splits, sums):
                got = in_passes(a, b.T, passes, split, accumulate)
                errors.append((products.distance(a, b.T, got) / bound).max())
        return max(errors)

    @parameterized.product(
        [
            {"mode": "default", "passes": 1},
            {"mode": "tensorfloat32", "passes": 3},
            {"mode": "highest", "passes": 6},
        ],
        dtype=[np.float32, np.float16],
    )
    @thorough(except_for=["0", "1"])
    def test_the_bound_holds_and_is_not_slack(self, dtype, mode, passes):
        self.assertBetween(self.worst(dtype, mode, passes), 0.4, 1)

    @parameterized.parameters(("tensorfloat32", 2), ("highest", 5))
    def test_a_missing_pass_fails(self, mode, passes):
        self.assertGreater(self.worst(np.float32, mode, passes), 1)


if __name__ == "__main__":
    absltest.main()
