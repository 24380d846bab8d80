"""A reference judges results of any dtype, and leaves out those that the dtype cannot hold."""

import math

import mpmath
import numpy as np
from absl.testing import absltest, parameterized

from tests.helpers import assert_identical, stepped
from tests.numbers import slow_rounding
from xla_ops import catalog
from xla_ops.engine.metrics.judge import judge
from xla_ops.engine.references.answers import answer
from xla_ops.numbers import balls, formats

F4, E8M0, FNUZ = map(formats.dtype_named, ("f4e2m1fn", "f8e8m0fnu", "f8e4m3fnuz"))
X = formats.rounded(
    [*np.linspace(-9, 13, 89), -0.0, 1e-30, -1e-30, 88, 89, -88, -95, -2000, math.inf, math.nan],
    formats.BFLOAT16,
)


def reference(name, dtype=formats.BFLOAT16):
    return catalog.ALL[name].reference([dtype] * catalog.ALL[name].arity)


def both_forms(*args):
    return [judge(*args, exact=exact) for exact in (False, True)]


class FloatResultTest(parameterized.TestCase):
    @parameterized.product(dtype=formats.FLOAT8S, like=["exp", "sinh", lambda x: x * x * x])
    def test_right_results_pass_and_their_neighbours_do_not(self, dtype, like):
        true = {"exp": mpmath.exp, "sinh": mpmath.sinh}.get(like, like)
        values = [
            math.copysign(max(abs(float(y)), 1e-300), y or x) if (y := true(mpmath.mpf(x))) else x
            for x in formats.widen(X).tolist()
        ]
        want = [slow_rounding.to_float(value, dtype) for value in values]
        left_open = np.array([w is None for w in want])
        right = np.array([1 if w is None else w for w in want], float).astype(dtype)
        meaning = answer(like, [X.dtype]).reference
        for judged in both_forms(meaning, [X], right):
            assert_identical(judged.unspecified, left_open)
            self.assertEmpty(judged.faults)
            self.assertFalse(judged.undecided.any())
            self.assertLessEqual(judged.error.max(), 0.5)
        for step in (-1, 1):
            wrong = stepped(right, step)
            for judged in both_forms(meaning, [X], wrong):
                caught = np.any([judged.error > 0.5, *judged.faults.values()], axis=0)
                assert_identical(caught, ~left_open & ~formats.identical(wrong, right))

    @parameterized.parameters(
        ("exp", 9, F4, 4, 1), ("exp", math.inf, F4, 3, 1.5), ("neg", 100, F4, 6, 6),
        ("exp", -2000, E8M0, 2.0**-126, 1), ("neg", 0, FNUZ, 0, 0),
    )  # fmt: skip
    def test_a_clamped_value_is_the_one_to_meet(self, name, x, dtype, got, error):
        operands = [np.array([x], formats.BFLOAT16)]
        for judged in both_forms(reference(name), operands, formats.rounded([got], dtype)):
            self.assertEqual(judged.error.tolist(), [error])

    def test_an_equation_without_a_result_leaves_the_formula_unspecified(self):
        for name, dtype, x, y in (("floor_div", F4, 0, 0), ("squared_difference", E8M0, 1, 2)):
            operands = [np.array([value], dtype) for value in (x, y)]
            for judged in both_forms(reference(name, dtype), operands, operands[0]):
                self.assertTrue(judged.unspecified.all())

    def test_a_predicate_as_a_float(self):
        operands, got = [np.float32([1, 2, 1]), np.float32([2, 1, 2])], np.float32([1, 0, 0])
        for judged in both_forms(reference("less", formats.FLOAT32), operands, got):
            self.assertEqual((judged.error > 0).tolist(), [False, False, True])

    def test_integer_operands_keep_every_bit(self):
        x, y = np.int64([2**60 + 2**36, -3, 2**40]), np.int64([1, 3, 2**40])
        for name, want in (("add", [2**60 + 2**37, 0, 2**41]), ("pow", [2**60, -27, math.inf])):
            meaning = reference(name, x.dtype)
            for form in (meaning.rounded, meaning.rounded_exactly):
                assert_identical(form([x, y], formats.FLOAT32), np.float32(want))
        lifted = balls.evaluate(lambda v: v, [np.uint64([2**64 - 1])], lambda v, _: v.unique_fmpz())
        self.assertEqual(lifted, [2**64 - 1])


class IntegerResultTest(parameterized.TestCase):
    @parameterized.parameters(*formats.ALL_INTEGERS)
    def test_a_real_value_loses_its_fraction(self, dtype):
        x = np.append(X, np.array([-1e-3, 30, 43.5, 44.25, 44.5], X.dtype))
        _, high = formats.integer_range(dtype)
        with mpmath.workprec(300):
            integers = [
                int(mpmath.exp(v)) if v < 50 else high + 1 for v in formats.widen(x).tolist()
            ]
        left_open = np.array([number > high for number in integers])
        right = np.array([min(number, high) for number in integers], np.uint64).astype(dtype)
        for judged in both_forms(reference("exp"), [x], right):
            assert_identical(judged.unspecified, left_open)
            self.assertEmpty(judged.faults)
        wrong = (formats.widen(right) ^ 1).astype(dtype)
        for judged in both_forms(reference("exp"), [x], wrong):
            assert_identical(judged.faults["wrong"], ~left_open)

    def test_an_op_in_steps_rounds_in_its_operands_dtype(self):
        meaning = reference("floor_div", formats.FLOAT32)
        for judged in both_forms(meaning, [np.float32([1]), np.float32([0.1])], np.int32([10])):
            self.assertEmpty(judged.faults)


if __name__ == "__main__":
    absltest.main()
