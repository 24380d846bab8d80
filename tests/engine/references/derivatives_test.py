from dataclasses import replace
from unittest import mock

import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import nn

import xla_ops
from tests.helpers import thorough
from xla_ops import catalog, derivative, ops
from xla_ops.engine.references.answers import answer
from xla_ops.numbers import formats

NONE = np.nan


def huber(x):
    return jnp.where(abs(x) <= 1, x * x / 2, abs(x) - 0.5)


def smoothstep(x):
    t = jnp.clip(x, 0, 1)
    return t * t * (3 - 2 * t)


def sinc(x):
    return jnp.where(x == 0, 1, jnp.sin(x) / x)


class Float64Test(parameterized.TestCase):
    @parameterized.parameters("jit", "eager", "vmap")
    def test_a_flushed_slope_is_measured_with_x64_off(self, context):
        slope = derivative(lambda x: jnp.where(x < 0, 0, x))
        inputs = (np.array([-1.0, -5e-324, 5e-324, 1.0]),)
        found = xla_ops.measure(slope, like=slope, inputs=inputs, context=context)
        self.assertEqual((found.dtype, found.count, found.max_ulp), ("float64", 4, 0))
        self.assertContainsSubset(found.faults, ["flushed"])


class BothSidesTest(parameterized.TestCase):
    def assert_slope(self, like, point, want):
        for dtype in (np.float32, np.float64):
            got = xla_ops.reference(like, *np.array(point, dtype, ndmin=1))
            np.testing.assert_array_equal(got, dtype(want))

    @parameterized.parameters(
        (lambda x: jnp.sign(x) * jnp.log1p(abs(x)), 0, 1),
        (lambda x: jnp.where(x == 0, 1, jnp.expm1(x) / x), 0, 0.5),
        (lambda x: jnp.where(x == 0, 2, jnp.expm1(x) / x), 0, NONE),
        (lambda x: jnp.expm1(x) / x, 0, NONE),
        (lambda x: jnp.where(x == 1, 1, jnp.log(x) / (x - 1)), 1, -0.5),
        (lambda x: jnp.where(x == 0, 0, 1 / jnp.tanh(x) - 1 / x), 0, 1 / 3),
        (lambda x: jnp.where(x == 0, 1, ops.erf_inv(ops.erf(x)) / x) + x, 0, 1),
        (jnp.sinc, 0, 0),
        (jnp.sinc, 2, 0.5),
        (lambda x: x * abs(x), -0.0, 0),
        (lambda x: jnp.cbrt(x) ** 3, 0, 1),
        (lambda x: jnp.sqrt(x**4), 0, 0),
        (lambda x: jnp.sqrt(x**2), 0, NONE),
        (lambda x: jnp.cos(jnp.sqrt(abs(x))), 0, NONE),
        (lambda x: abs(x) ** 1.5, 0, 0),
        (lambda x: abs(x) ** np.sqrt(2), 0, 0),
        (lambda x: x**1.5, 0, NONE),
        (lambda x: jnp.where(x > 0, x + 1, x), 0, NONE),
        (lambda x: jnp.where(x > 0, x + 1e-300, x), 0, NONE),
        (lambda x: jnp.where(x > 1, jnp.exp(x), np.e * x), 1, np.e),
        (lambda x: jnp.where(x > 0, x * x * jnp.log(x), 0), 0, 0),
        (lambda x: jnp.where(x > 0, x * jnp.log(x), 0), 0, NONE),
        (lambda x: jnp.where(x > 0, jnp.exp(-1 / x), 0), 0, 0),
        (lambda x: jnp.exp(-1 / x**2), 0, 0),
        (lambda x: jnp.where(x == 0, 0, x * x * jnp.sin(1 / x)), 0, 0),
        (lambda x: jnp.where(x * x > 0, x, 0), 0, 1),
        (lambda x: 1 / (1 / x), 0, 1),
        (lambda x: jnp.arctan(1 / x), 0, NONE),
        (lambda x: jnp.arccos(jnp.cos(x)) ** 2, 0, 0),
        (lambda x: abs(x) ** x, 0, NONE),
        (lambda x: (-1.0) ** (x * x), 0, NONE),
        (jnp.floor, 3, NONE),
        (jnp.round, 2.5, NONE),
        (jnp.round, 3, 0),
        (jnp.trunc, 0, 0),
        (lambda x: jnp.floor(x * x), 0, 0),
        (lambda x: jnp.floor(x) + jnp.floor(-x), 1, NONE),
        (lambda x: jnp.floor(x) + jnp.remainder(x, 1), 2, 1),
        (lambda x: jnp.floor(x) * (x - 2) ** 2, 2, 0),
        (lambda x: jnp.maximum(x, abs(x)), 2, 1),
        (lambda x: nn.relu(x) - nn.relu(-x), 0, 1),
        (lambda x: jnp.minimum(x, np.inf), 1, 1),
        (nn.elu, 0, 1),
        (nn.selu, 0, NONE),
        (nn.softplus, 0, 0.5),
        (nn.mish, 0, 0.6),
        (nn.soft_sign, 0, 1),
        (nn.hard_swish, -3, NONE),
        (nn.hard_swish, 0, 0.5),
        (huber, -1, -1),
        (smoothstep, 0, 0),
        (smoothstep, 1, 0),
    )
    @thorough(except_for=["0", "12", "16"])
    def test_one_operand(self, formula, x, want):
        self.assert_slope(derivative(formula), x, want)

    @parameterized.parameters(
        (sinc, 0, -1 / 3),
        (lambda x: x * abs(x), 0, NONE),
        (lambda x: x * abs(x), -1, -2),
        (lambda x: abs(x) ** 3, 0, 0),
        (lambda x: jnp.maximum(x * x, 0), 0, 2),
        (lambda x: jnp.where(x > 0, x + 1, x), 0, NONE),
        (nn.softplus, 0, 0.25),
        (nn.elu, 0, NONE),
        (huber, 1, NONE),
    )
    def test_second_derivatives(self, formula, x, want):
        self.assert_slope(derivative(derivative(formula)), x, want)

    @parameterized.parameters(
        ("pow", (0, 0), (0, NONE)),
        ("pow", (0, 1), (1, 0)),
        ("pow", (0, 2), (0, 0)),
        ("pow", (0, 2.5), (NONE, 0)),
        ("pow", (0, -1), (NONE, NONE)),
        ("pow", (1, 0), (0, 0)),
        ("pow", (-2, 0), (0, NONE)),
        ("pow", (-2, 3), (12, NONE)),
        ("hypot", (0, 0), (NONE, NONE)),
        ("atan2", (0, -1), (NONE, 0)),
        ("atan2", (0, 2), (0.5, 0)),
        ("atan2", (0, 0), (NONE, NONE)),
        ("maximum", (1, 1), (NONE, NONE)),
        ("remainder", (6, 3), (NONE, NONE)),
        ("remainder", (0, 3), (1, 0)),
        ("floor_mod", (0, 3), (NONE, 0)),
        ("floor_div", (6, 3), (NONE, NONE)),
        ("truncate_div", (0, 3), (0, 0)),
        (lambda x, y: x * ops.hypot(x, y), (0, 0), (0, 0)),
        (lambda x, y: jnp.where(y == 0, x, jnp.sin(x * y) / y), (2, 0), (1, 0)),
        (lambda x, y: jnp.nan_to_num(x / y), (0, 0), (NONE, 0)),
        (jnp.logaddexp, (3, 3), (0.5, 0.5)),
        (lambda x, a, b: jnp.clip(x, a, b), (1, 1, 1), (0, 0, NONE)),
    )
    def test_several_operands(self, formula, point, wants):
        for argnum, want in enumerate(wants):
            self.assert_slope(derivative(formula, argnum), point, want)

    def test_what_cannot_be_told_is_undecided(self):
        slope = derivative(lambda x: jnp.where(x == 0, 0, x * jnp.sin(1 / x)))
        self.assertRaisesRegex(ValueError, "undecided", xla_ops.reference, slope, np.float32(0))


class FastFormTest(parameterized.TestCase):
    @parameterized.parameters(
        (lambda x: nn.relu(x) ** 2, 0),
        (lambda x: jnp.sqrt(nn.relu(nn.relu(x))), 0),
        (lambda x: jnp.sqrt(x * (x > 0)), 0),
        (lambda x: jnp.minimum(x, -abs(x)), 1),
        (lambda x: jnp.where(x > 0, jnp.floor(x), 0), 0),
        (lambda x: jnp.nan_to_num(jnp.log(x)), 0),
        (lambda x: x - jnp.floor(x), NONE),
        (lambda x: (-2.0) ** x, NONE),
    )
    def test_decides_whole_ranges(self, formula, want):
        reference = answer(derivative(formula), [formats.FLOAT32]).reference
        exact_values = reference.estimate([np.float32([-1, -3, -40])], formats.FLOAT32)
        np.testing.assert_array_equal(exact_values.want[0], want)
        self.assertFalse(exact_values.rounding_in_doubt().any())

    @parameterized.parameters(
        (lambda x: jnp.where(x == 1.5, 0, x),),
        (lambda x: jnp.sqrt((x - 1.5) ** 2),),
        (lambda x: jnp.floor(2 * x),),
    )
    def test_a_block_with_a_break_is_not_smooth(self, formula):
        reference = answer(derivative(formula), [formats.FLOAT32]).reference
        x = np.float32([1.5, 1.2])
        smooth = reference.for_blocks(formats.bits(x) >> 12 << 12).smooth(formats.widen(x), None)
        self.assertEqual(smooth.tolist(), [False, True])


class RecordTest(absltest.TestCase):
    def test_an_op_without_slopes_is_not_taken_for_flat(self):
        with mock.patch.dict(catalog.ALL, exp=replace(catalog.ALL["exp"], slopes=())):
            self.assertRaisesRegex(
                ValueError, "exp .*not `flat`", xla_ops.reference, derivative("exp"), np.float32(1)
            )

    def test_each_real_op_says_one_thing_of_its_derivative(self):
        for op in catalog.elementwise():
            if op.real and op.in_formulas and not op.definition:
                self.assertEqual(bool(op.slopes) + op.flat + op.picks, 1, op.name)


if __name__ == "__main__":
    absltest.main()
