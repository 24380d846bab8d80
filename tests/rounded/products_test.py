"""`rounded.matmul` against Python's fractions, and which elements it has to sum exactly."""

import importlib.util
from fractions import Fraction
from functools import partial

import jax
import numpy as np
from absl.testing import absltest, parameterized

from tests.helpers import assert_identical, on_cpu, thorough
from xla_ops import rounded
from xla_ops.engine.targets.devices import find_device
from xla_ops.numbers import formats
from xla_ops.numbers.formats import FLOAT32
from xla_ops.rounded import _enclosures, _products
from xla_ops.rounded._elementwise import pattern_of
from xla_ops.rounded._floats import DTYPES

F32 = np.float32
ROWS, TERMS = 20, 12
IN_INTEGERS = partial(_products.contracted, numbers=(((1,), (0,)), ((), ())), fast=False)


def nearest(exact, fmt):
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    if size < Fraction(2) ** exponent:
        exponent -= 1
    ulp = Fraction(2) ** (max(exponent, fmt.emin) - fmt.precision + 1)
    value = float(round(size / ulp) * ulp)
    value = value if value <= fmt.max else np.inf
    return -value if exact < 0 else value


def exact_product(a, b):
    fmt = formats.format_of(a.dtype)
    left, right = (np.frompyfunc(Fraction, 1, 1)(formats.widen(x)) for x in (a, b))
    return fmt.round(np.array([[nearest(each, fmt) for each in row] for row in left @ right]))


def hard_operands(fmt, rng):
    lowest, shape = fmt.emin - fmt.precision + 1, (2, ROWS, TERMS)

    def sized(low, high):
        return np.ldexp(rng.uniform(-1, 1, shape), rng.integers(low, high, shape))

    yield rng.normal(size=shape)
    yield rng.integers(-2, 3, shape) * 1.0
    yield rng.integers(-2, 3, (ROWS, TERMS)) * 1.0, sized(-3, 3)[0]
    yield sized(lowest, fmt.emax)
    yield sized(lowest, fmt.emin + 3)[0], sized(-4, 4)[0]
    yield sized(lowest // 2 - 4, lowest // 2 + 4)
    yield sized(fmt.emax // 2 - 1, fmt.emax // 2 + 3)
    yield rng.choice([-fmt.max, fmt.max, fmt.smallest, -0.0], shape)
    basis = np.resize(np.linalg.qr(rng.normal(size=(TERMS, TERMS)))[0], shape[1:])
    yield basis, basis
    for reach in (4, fmt.emax // 4, fmt.emax):
        powers = rng.integers(-reach, reach, TERMS)
        yield np.ldexp(sized(0, 1), np.stack([powers, -powers])[:, None])
        # All but the last two terms cancel.
        a, b = sized(-reach, reach)
        a[:, 5:10], b[:, 5:10] = a[:, :5], -b[:, :5]
        yield a, b
        # Then a tie is left, which one tiny product breaks, or nothing does.
        a[:, 9], a[:, 4] = 1 + rng.integers(2, size=ROWS) * 2.0 ** (1 - fmt.precision), 0
        a[:, 10], b[:, 9:11] = 2.0**-fmt.precision, 2.0 ** rng.integers(-reach, reach, (ROWS, 1))
        a[:, 11], b[:, 11] = sized(lowest - 9, 0)[:, :, 0]
        yield a, b


class ExactnessTest(parameterized.TestCase):
    @parameterized.product(dtype=DTYPES, function=[rounded.matmul, IN_INTEGERS])
    @thorough
    def test_it_is_the_exact_product_rounded_once(self, dtype, function):
        fmt, function = formats.format_of(dtype), jax.jit(function)
        for left, right in hard_operands(fmt, np.random.default_rng(0)):
            a, b = fmt.round(left), fmt.round(right.T)
            assert_identical(function(a, b), exact_product(a, b))

    @thorough
    def test_fast_math_changes_no_bit(self):
        if not on_cpu():
            self.skipTest("the flag is the CPU's")
        fast = jax.jit(rounded.matmul, compiler_options={"xla_cpu_enable_fast_math": True})
        for left, right in hard_operands(formats.format_of(FLOAT32), np.random.default_rng(1)):
            a, b = F32(left), F32(right.T)
            assert_identical(fast(a, b), exact_product(a, b))

    @parameterized.parameters("stablehlo", "iree")
    @thorough
    def test_on_other_backends(self, backend):
        if backend == "iree" and not importlib.util.find_spec("iree"):
            self.skipTest("IREE is not installed")
        *_, (left, right) = hard_operands(formats.format_of(FLOAT32), np.random.default_rng(2))
        a, b = F32(left), F32(right[:8].T)
        assert_identical(find_device(None, backend).jit(rounded.matmul)(a, b), exact_product(a, b))

    @thorough
    def test_special_values_and_the_edges_of_the_range(self):
        top, tiny = np.finfo(F32).max, 2.0**-149
        cases = [
            ([1e12, 1, 0], [1e-12, 1, 0], 2),
            ([top, 2.0**103, tiny], [1, 1, -tiny], top),
            ([top, 2.0**103, 0], [1, 1, 1], np.inf),
            ([top, top, tiny], [top, -top, -tiny], -0.0),
            ([tiny, tiny, 0], [0.5, tiny, 0], tiny),
            ([-0.0, -0.0, -0.0], [1, 1, 1], 0),
            ([np.inf, top, 1], [tiny, -top, 1], np.inf),
            ([np.inf, 1, 1], [0, 1, 1], np.nan),
            ([np.inf, 1, 1], [1, -np.inf, 1], np.nan),
        ]
        a, b, want = map(F32, zip(*cases, strict=True))
        assert_identical(jax.vmap(rounded.matmul)(a, b), want)

    @thorough
    def test_a_gradient_is_an_exact_product(self):
        a, weights = F32([[1e12], [1]]), F32([[1e-12], [1]])
        pull_back = jax.vjp(partial(rounded.matmul, a), F32([[3]]))[1]
        assert_identical(pull_back(weights)[0], F32([[2]]))

    def test_a_gradient_with_too_many_terms_is_refused(self):
        slope = jax.grad(lambda b, a: rounded.sum(rounded.matmul(a, b)))
        shapes = (jax.ShapeDtypeStruct(shape, F32) for shape in [(1, 1), (1 << 28, 1)])
        self.assertRaisesRegex(ValueError, "at most", jax.eval_shape, slope, *shapes)


class CostTest(parameterized.TestCase):
    @parameterized.parameters(_enclosures.in_float64, _enclosures.in_digits)
    @thorough(except_for=["0"])
    def test_ordinary_matrices_leave_few_elements_in_doubt(self, enclose):
        @jax.jit
        def share_in_doubt(a, b):
            return enclose(pattern_of(a)[None], pattern_of(b)[None], a.dtype).in_doubt.mean()

        a, b = np.random.default_rng(0).normal(size=(2, 128, 128))
        pairs = {
            "normal": (a, b),
            "softmax": (np.exp(8 * a) / np.exp(8 * a).sum(1, keepdims=True), b),
            "triangular": (np.triu(a), np.triu(b)),
            "signs": (np.sign(a), np.sign(b)),
            "adjacency": (a > 2, b),
        }
        with jax.enable_x64(True):
            for name, pair in pairs.items():
                self.assertLess(share_in_doubt(*map(F32, pair)), 1 / 128, name)


if __name__ == "__main__":
    absltest.main()
