"""Holds the special functions with parameters against mpmath."""

from math import inf, nan

import jax
import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized

from tests.helpers import assert_identical, thorough
from xla_ops import catalog, derivative
from xla_ops.engine.inputs.choices import Sample, within
from xla_ops.engine.inputs.spaces import Space
from xla_ops.engine.references.answers import answer
from xla_ops.numbers import formats


@mp.workprec(64)
def tail_bits(a, x):
    """About how many ones the incomplete gamma function starts with."""
    return max(0, int((x + mp.loggamma(a) - a * mp.log(x)) / mp.ln2)) if x > a else 0


def gammainc(a, x):
    if tail_bits(a, x) > 1200:
        return mp.mpf(1)
    return x**a * mp.exp(-x) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def gammaincc(a, x):
    with mp.extraprec(min(tail_bits(a, x), 1200)):
        return 1 - gammainc(a, x)


def betainc(a, b, x):
    if x > (a + 1) / (a + b + 2):
        return 1 - betainc(b, a, 1 - x)
    front = x**a * (1 - x) ** b / (a * mp.beta(a, b))
    return front * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)


def polygamma(n, x):
    if x > 0 or n == 0:
        return mp.psi(n, x)
    # The sum has period 1 but for a far tail, and mpmath would take a step for each unit.
    near = x - mp.floor(x)
    return mp.psi(n, near) + (-1) ** int(n) * (mp.psi(n, 1 - x) - mp.psi(n, 1 - near))


def expn(n, x):
    if n < 40:
        return mp.expint(n, x)
    with mp.workprec(80):
        scale = 1 / (x + n)
        area = mp.quad(lambda t: mp.exp(-x * t * scale) * (1 + t * scale) ** -n, [0, 8, 128])
    return mp.exp(-x) * scale * area


MPMATH = {
    "beta": mp.beta,
    "betaln": lambda a, b: mp.log(abs(mp.beta(a, b))),
    "betainc": betainc,
    "gammainc": gammainc,
    "gammaincc": gammaincc,
    "polygamma": polygamma,
    "expn": expn,
    "hyp1f1": lambda *operands: mp.hyp1f1(*operands, zeroprec=2000),
    "hyp2f1": lambda *operands: mp.hyp2f1(*operands, zeroprec=2000),
}


def spaces(op, dtype):
    # That of expn says only where JAX hangs.
    domains = [(0, 8192), (0, inf)] if op.name == "expn" else op.domains(dtype)
    return [Space(*pair) for pair in zip(op.operands(dtype), domains, strict=True)]


def hard_and_random(op, dtype):
    rng, each = np.random.default_rng(0), spaces(op, dtype)
    columns = [
        np.concatenate([values.astype(space.dtype), space.draw(24, rng)])
        for space, values in zip(each, op.hard(formats.FORMATS[dtype], rng), strict=True)
    ]
    return within(each, columns)


def bits_for(point):
    """Enough for terms that cancel because an operand is very large or very small."""
    return 130 + max(abs(int(np.frexp(value)[1])) for value in point)


def operands_of(name, dtype, point):
    return [np.array([v], d) for v, d in zip(point, catalog.ALL[name].operands(dtype), strict=True)]


def right(like, operands):
    found = answer(like, [operand.dtype for operand in operands])
    return found.reference.decided(operands, found.dtype)


class MpmathTest(parameterized.TestCase):
    def assert_nearest(self, want, exact, fmt, point):
        if np.isinf(best := float(want)):
            self.assertGreater(exact * np.sign(best), fmt.max, point)
            return
        others = fmt.unrank(fmt.rank(np.array([want])) + np.array([-1, 1]))
        nearest = min(abs(exact - float(other)) for other in others)
        self.assertLessEqual(abs(exact - best), nearest * (1 + mp.mpf(2) ** -20), point)

    @parameterized.product(name=list(MPMATH), dtype=[d.name for d in formats.FLOATS])
    @np.errstate(all="ignore")
    @thorough(except_for=["0", "1", "10"])
    def test_values(self, name, dtype):
        op, dtype = catalog.ALL[name], formats.dtype_named(dtype)
        operands = hard_and_random(op, dtype)
        table = np.array([*map(formats.widen, operands)], np.float64).T
        floats = table[:, len(op.counts) :]
        ordinary = (np.isfinite(floats) & (floats != 0)).all(axis=1)
        compared = 0
        for point, want in zip(table[ordinary], right(name, operands)[ordinary], strict=True):
            at_pole = name in ("beta", "betaln", "polygamma") and any(
                value <= 0 and value % 1 == 0 for value in point[len(op.counts) :]
            )
            if np.isnan(float(want)) or (at_pole and np.isinf(float(want))):
                continue
            with mp.workprec(bits_for(point)):
                exact = MPMATH[name](*map(mp.mpf, point))
                self.assert_nearest(want, exact, formats.FORMATS[dtype], point.tolist())
            compared += 1
        self.assertGreater(compared, 40)

    @parameterized.parameters(
        ("beta", [(2.5, 0.75), (-2.25, 7), (-1.5, 0.5), (-2.25, -0.75), (1e4, 0.25)]),
        ("betaln", [(2.5, 0.75), (-2.25, 7), (1e4, 0.25)]),
        ("betainc", [(2.5, 0.75, 0.25), (40, 1, 0.875)]),
        ("gammainc", [(0.25, 3), (40, 30)]),
        ("gammaincc", [(0.25, 3), (40, 30)]),
        ("polygamma", [(0, 0.25), (3, -2.75), (20, 9)]),
        ("expn", [(0, 0.25), (1, 3), (7, 0.5)]),
        ("hyp1f1", [(1.5, 2.25, -30), (-2, -3, 0.5), (-1, -1, 2), (0, 2, 1)]),
        ("hyp2f1", [(1.5, 0.25, 3, -7), (-2, 1.5, -3, 4), (-1, 3, -1, 0.5), (-2, 1, 3, 1)]),
    )
    def test_slopes(self, name, points):
        for index in np.flatnonzero(catalog.ALL[name].gradients).tolist():
            for point in points:
                want = right(derivative(name, index), operands_of(name, formats.FLOAT64, point))
                orders = [i == index for i in range(len(point))]
                with mp.workprec(130):
                    exact = mp.diff(MPMATH[name], [*map(mp.mpf, point)], [*map(int, orders)])
                    self.assert_nearest(want[0], exact, formats.FORMATS[formats.FLOAT64], point)

    @parameterized.parameters(
        ("beta", (-1000000.25, 3.5)), ("betaln", (-1e15 - 0.5, 1e15 + 2)), ("gammainc", (1e6, 1001000)),
        ("betainc", (0.5, 1e20, 1e-20)), ("polygamma", (1000, 368)), ("polygamma", (200, -80.5)),
        ("expn", (2**31 - 1, 3)), ("expn", (3, 1e-30)), ("hyp1f1", (1, 2, -50)),
        ("hyp1f1", (-20.5, -7.25, -1e6)), ("hyp1f1", (1e20, 3, 1e-20)), ("hyp2f1", (1, 2, 3, -1e9)),
        ("hyp2f1", (0.5, 0.25, 2, 1)), ("hyp2f1", (50, -30.5, -7.5, 0.999)), ("hyp2f1", (2, 3, 3, 2)),
    )  # fmt: skip
    def test_outside_the_domain(self, name, point):
        want = right(name, operands_of(name, formats.FLOAT64, point))[0]
        with mp.workprec(100 + bits_for(point)):
            exact = MPMATH[name](*map(mp.mpf, point))
            self.assert_nearest(want, exact, formats.FORMATS[formats.FLOAT64], point)


class FormsTest(parameterized.TestCase):
    @parameterized.parameters(list(MPMATH))
    @np.errstate(all="ignore")
    def test_the_fast_form_is_within_its_error(self, name):
        op = catalog.ALL[name]
        reference = op.reference([formats.FLOAT32])
        operands = next(Sample(spaces(op, formats.FLOAT32), 1000, op.hard, 0).chunks())
        value, error = reference.approximate(*map(formats.widen, operands))
        claimed = np.isfinite(error)
        self.assertGreater(claimed.sum(), 150)
        exact = reference.settle([o[claimed] for o in operands], formats.FLOAT64, thorough=False)
        np.testing.assert_array_less(np.abs(value[claimed] - exact.want[0]), error[claimed] / 2)

    @parameterized.parameters(
        ("beta", (0, 2), inf), ("beta", (-3, 2), 1 / 6), ("beta", (3, -3), -1 / 3), ("beta", (-2, 3), inf),
        ("beta", (-1.5, 0.5), 0), ("beta", (inf, 2), 0), ("beta", (-0.5, inf), -inf),
        ("beta", (inf, inf), nan), ("beta", (nan, 0), nan), ("betaln", (1, 1), 0),
        ("betaln", (-1.5, 0.5), -inf), ("betaln", (-inf, 1), inf), ("gammainc", (0, 0), nan),
        ("gammainc", (0, 1), 1), ("gammainc", (inf, 1), 0), ("gammainc", (inf, inf), nan),
        ("gammainc", (-1, 1), nan), ("gammainc", (3e38, 1e38), 0), ("gammaincc", (2, 0), 1),
        ("gammaincc", (2, inf), 0), ("gammaincc", (2, -1), nan), ("betainc", (0, 0, 0.5), nan),
        ("betainc", (0, 1, 0), 0), ("betainc", (0, 1, 0.5), 1), ("betainc", (1, 0, 1), 1),
        ("betainc", (inf, 1, 0.5), 0), ("betainc", (1, 1, 2), nan), ("betainc", (3e38, 3e38, 0.5), 0.5),
        ("betainc", (3e38, 1e38, 0.875), 1), ("polygamma", (-1, 1), nan), ("polygamma", (1, -2), inf),
        ("polygamma", (2, 0), -inf), ("polygamma", (2, inf), -0.0), ("polygamma", (0, -2), nan),
        ("polygamma", (2**31 - 1, 2), inf), ("expn", (1, 0), inf), ("expn", (3, 0), 0.5),
        ("expn", (1, inf), 0), ("expn", (-1, 1), nan), ("expn", (2, -1), nan), ("hyp1f1", (1, -2, 1), inf),
        ("hyp1f1", (-2, -2, 0.5), 1.625), ("hyp1f1", (-1, 3, 3), 0), ("hyp1f1", (-0.5, 2, inf), -inf),
        ("hyp1f1", (1, 2, -inf), 0), ("hyp2f1", (1, 2, 3, 1), inf), ("hyp2f1", (1, 2, 4, 1), 3),
        ("hyp2f1", (1, 2, 4, 2), inf), ("hyp2f1", (1, 1, -2, 0.5), inf), ("hyp2f1", (1, 1, -2, 0), 1),
        ("hyp2f1", (-1, 1, 2, 4), -1), ("hyp2f1", (1, 2, 4, -inf), 0),
    )  # fmt: skip
    def test_conventions(self, name, point, want):
        for dtype in (formats.FLOAT32, formats.FLOAT64):
            got = right(name, operands_of(name, dtype, point))
            assert_identical(got, formats.rounded([want], dtype))

    @parameterized.parameters(("gammainc", (2, 0)), ("betainc", (2, 3, 1)), ("expn", (3, 0)))
    def test_no_derivative_at_the_edge_of_the_domain(self, name, point):
        slope = right(derivative(name, len(point) - 1), operands_of(name, formats.FLOAT32, point))
        self.assertTrue(np.isnan(slope).all())

    @parameterized.parameters(
        ("gammainc", jax.lax.igamma),
        ("gammaincc", jax.lax.igammac),
        ("betainc", jax.lax.betainc),
        ("polygamma", jax.lax.polygamma),
    )
    def test_a_primitive_in_a_formula(self, name, primitive):
        point = (3, 2.5, 0.25)[: catalog.ALL[name].arity]
        got = right(lambda *xs: -primitive(*xs), [np.float32([value]) for value in point])
        assert_identical(got, -right(name, operands_of(name, formats.FLOAT32, point)))


if __name__ == "__main__":
    absltest.main()
