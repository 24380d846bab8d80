"""The cases of XLA's half_test.cc, and then every float16 input or a dense sample of pairs."""

import numpy as np
from absl.testing import absltest, parameterized

from tests.helpers import check, thorough
from xla_ops import ops

UNARY_INPUTS = np.float16([1.4, -2.3, 3.2, -4.1, 9, 42, -9, -100])
Y = np.float16([0.4, -0.3, 0.2, 0.1])


def named(**expected):
    return parameterized.named_parameters((f"_{name}", name, f) for name, f in expected.items())


class HalfTestCase(parameterized.TestCase):
    def assert_near(self, name, expected, *operands):
        got = np.asarray(getattr(ops, name)(*operands))
        with np.errstate(all="ignore"):
            want = expected(*(operand.astype(np.float64) for operand in operands))
            want = want if want.dtype == bool else want.astype(np.float16)
        self.assertEqual(got.dtype, want.dtype)
        got, want = got.astype(np.float64), want.astype(np.float64)
        near = np.isclose(got, want, 0, 1e-3, equal_nan=True) | np.isclose(got, want, 1e-3, 0)
        self.assertTrue(near.all(), f"{got} is not {want}")

    def assert_conforms(self, name, *, exhaustive):
        (result,) = check(name, "float16").results
        self.assertEqual(result.verdict, "pass", result)
        self.assertEqual((result.count, result.exhaustive), (65536, exhaustive))


class UnaryTest(HalfTestCase):
    @named(
        abs=np.abs,
        round=lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
        ceil=np.ceil,
        cos=np.cos,
        exp=np.exp,
        floor=np.floor,
        log=np.log,
        neg=np.negative,
        sign=np.sign,
        sin=np.sin,
        tanh=np.tanh,
    )
    @thorough(except_for=["abs", "ceil"])
    def test(self, name, expected):
        self.assert_near(name, expected, UNARY_INPUTS)
        self.assert_conforms(name, exhaustive=True)


class UnaryPredicateTest(HalfTestCase):
    @named(is_finite=np.isfinite)
    def test(self, name, expected):
        self.assert_near(name, expected, UNARY_INPUTS[:4])
        self.assert_conforms(name, exhaustive=True)


class BinaryTest(HalfTestCase):
    @named(
        add=np.add,
        atan2=np.arctan2,
        div=np.divide,
        maximum=np.maximum,
        minimum=np.minimum,
        mul=np.multiply,
        pow=np.power,
        sub=np.subtract,
    )
    @thorough(except_for=["add", "atan2"])
    def test(self, name, expected):
        self.assert_near(name, expected, np.float16([1, 2, 3, -4]), Y)
        self.assert_conforms(name, exhaustive=False)


class BinaryPredicateTest(HalfTestCase):
    @named(
        equal=np.equal,
        not_equal=np.not_equal,
        greater_equal=np.greater_equal,
        greater=np.greater,
        less_equal=np.less_equal,
        less=np.less,
    )
    @thorough(except_for=["equal", "greater"])
    def test(self, name, expected):
        self.assert_near(name, expected, np.float16([1, 2, 0.2, -4]), Y)
        self.assert_conforms(name, exhaustive=False)


if __name__ == "__main__":
    absltest.main()
