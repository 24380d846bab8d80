"""Records of the beta, incomplete gamma and incomplete beta functions, polygamma and expn."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import lax
from scipy import special

from xla_ops import ops
from xla_ops.catalog.library import named_call, special_function
from xla_ops.catalog.record import Domains, Formula, at_gamma_poles, at_integers, exponent_limits
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.numbers.functions import beta, incomplete
from xla_ops.numbers.reference import FAST_ERROR, Reference

# JAX takes the exponential of terms as large as a log(a), which cancel. Beyond these shapes no bit
# of a float32 result need be right, and its loops grow long or stop short.
_GAMMA_SHAPE, _BETA_SHAPE = 2.0**14, 2.0**12

_beta, _betaln, _expn = map(named_call, ("beta", "betaln", "expn"))
# Arb is slow on these functions, so a search takes few inputs.
sampled = partial(special_function, arity=2, sample=2048)


def joined(*groups: tuple[npt.ArrayLike, ...]) -> list[Array]:
    """Hard inputs from groups, each with an array per operand. A group's arrays are broadcast."""
    flat = [[np.ravel(operand) for operand in np.broadcast_arrays(*group)] for group in groups]
    return [np.concatenate(column).astype(np.float64) for column in zip(*flat, strict=True)]


def nudges(fmt: FloatFormat, rng: np.random.Generator, count: int) -> Array:
    """Offsets of both signs, from a quarter down to the format's resolution."""
    return rng.choice([-1, 1], count) * 2.0 ** -rng.uniform(2, fmt.precision, count)


def _scipy_error(value: Array, where: Array, terms: Array | float = 0.0) -> Array:
    """A bound on the error of a SciPy function that takes the exponential of `terms`.

    It is infinite outside `where` and near the ends of float64's range, so that Arb decides there.
    """
    size = np.abs(value)
    sound = where & (terms < 2.0**20) & (size > 1e-280) & (size < 1e280)
    return np.where(sound, size * FAST_ERROR * (1 + terms / 64), inf)


def _within(low: float, high: float, *operands: Array) -> Array:
    return np.all([(low <= operand) & (operand <= high) for operand in operands], axis=0)


def _log_gammas(a: Array, b: Array) -> Array:
    return np.array([special.gammaln(a), special.gammaln(b), -special.gammaln(a + b)])


def _log_gamma_sizes(a: Array, b: Array) -> Array:
    return np.abs(_log_gammas(a, b)).sum(axis=0)


def _fast_beta(a: Array, b: Array) -> Array:
    sign = special.gammasgn(a) * special.gammasgn(b) * special.gammasgn(a + b)
    return sign * np.exp(_log_gammas(a, b).sum(axis=0))


def _betaln_error(_value: Array, a: Array, b: Array) -> Array:
    error = FAST_ERROR * (1 + _log_gamma_sizes(a, b) / 64)
    return np.where(_within(1e-300, 1e300, a, b), error, inf)


def _betaln_slope(a: jax.Array, b: jax.Array) -> jax.Array:
    # Where the poles of gamma(a) and gamma(a + b) cancel, so do those of digamma.
    reflected = ops.digamma(1 - a) - ops.digamma(1 - a - b)
    return jnp.where(at_gamma_poles(a), reflected, ops.digamma(a) - ops.digamma(a + b))


def _beta_slope(a: jax.Array, b: jax.Array) -> jax.Array:
    # 1 / gamma(s) has the slope (-1)^s gamma(1 - s) at its zeros.
    s = a + b
    at_zero = _beta(a, 1 - s) * np.pi / ops.sin(np.pi * b) * ops.pow(-1.0, s)
    return jnp.where(
        at_gamma_poles(s) & ~at_gamma_poles(a), at_zero, _beta(a, b) * _betaln_slope(a, b)
    )


def _symmetric(rule: Formula) -> tuple[Formula, ...]:
    return rule, lambda a, b: rule(b, a)


def _beta_domain(fmt: FloatFormat) -> Domains:
    """Further left the log-gammas of jax 0.10.2 are so large that their rounding is the result."""
    return ((-(2.0 ** (fmt.precision // 2)), inf),) * 2


def _beta_hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    halves = np.arange(-7, 8) / 2
    left, right = rng.uniform(-12, 0, 24), 2.0 ** rng.uniform(-6, 6, 24)
    # Where the result is 1, and so its logarithm is zero.
    unit = np.array([[2, (np.sqrt(5) - 1) / 2], [4, (np.sqrt(5 + 4 * np.sqrt(7)) - 3) / 2]]).T
    return joined(
        (halves[:, np.newaxis], halves[::2] + 0.5),
        (halves[:, np.newaxis], [-2, 1, 8]),
        (-rng.integers(0, 12, 24) + nudges(fmt, rng, 24), right),
        (left, -rng.integers(0, 6, 24) - left + nudges(fmt, rng, 24)),
        (left, 8 + right / 8),
        (right, 8),
        (1 + nudges(fmt, rng, 16), 1 + nudges(fmt, rng, 16)),
        (unit[0], unit[1]),
        (right, 2.0 ** rng.uniform(6, fmt.emax, 24)),
        (-exponent_limits(fmt)[:3] / 2, -exponent_limits(fmt)[:3] / 2),
    )


def _gamma_reference(fast: Callable[..., Array], exact: Callable[..., Any]) -> Reference:
    def usable(a: Array) -> Array:
        return _within(1e-30, _GAMMA_SHAPE, a)

    def error(value: Array, a: Array, x: Array) -> Array:
        return _scipy_error(value, usable(a) & (x > 1e-300), a * np.abs(np.log(x)) + x + a * 16)

    return Reference(
        fast=lambda a, x: fast(np.where(usable(a), a, np.nan), x),
        exact=exact,
        error=error,
        range=(0, 1),
    )


def _gamma_density(a: jax.Array, x: jax.Array) -> jax.Array:
    return ops.exp((a - 1) * ops.log(x) - x - ops.lgamma(a))


def _gamma_hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    a = 2.0 ** rng.uniform(-8, np.log2(_GAMMA_SHAPE), 32)
    return joined(
        # JAX changes its method at x = 1 and at x = a.
        (a, 1),
        (a, a),
        (a, np.abs(a + np.sqrt(a) * rng.normal(0, 4, (3, a.size)))),
        (2.0 ** -rng.uniform(8, -fmt.emin, 32), rng.uniform(0, 3, 32)),
        (rng.uniform(0, 4, (4, 1)), -np.log(2) * exponent_limits(fmt)[:3]),
        (a[:8, np.newaxis], 2.0 ** (exponent_limits(fmt)[:3] / a[:8, np.newaxis])),
    )


def _betainc_error(value: Array, a: Array, b: Array, x: Array) -> Array:
    terms = _log_gamma_sizes(a, b) - a * np.log(x) - b * np.log1p(-x)
    usable = _within(1e-6, _BETA_SHAPE, a, b) & (x > 1e-300) & (x < 1)
    # SciPy's powers underflow long before its result does.
    return _scipy_error(value, usable & (value > 1e-100), terms)


def _fast_betainc(a: Array, b: Array, x: Array) -> Array:
    return special.betainc(a, b, np.where(_within(1e-6, _BETA_SHAPE, a, b), x, np.nan))


def _beta_density(a: jax.Array, b: jax.Array, x: jax.Array) -> jax.Array:
    density = ops.exp((a - 1) * ops.log(x) + (b - 1) * ops.log1p(-x) - _betaln(a, b))
    return jnp.where((a == 0) | (b == 0), 0.0, density)


def _betainc_hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    a, b = 2.0 ** rng.uniform(-6, np.log2(_BETA_SHAPE), (2, 32))
    mean = a / (a + b)
    spread = np.sqrt(mean * (1 - mean) / (a + b + 1))
    return joined(
        # JAX turns to the other tail here.
        (a, b, (a + 1) / (a + b + 2)),
        (a, b, np.clip(mean + spread * rng.normal(0, 3, (2, a.size)), 0, 1)),
        (a, b, 1 - np.abs(nudges(fmt, rng, a.size))),
        (a[:8], a[:8], 0.5),
        (a[:16], 2.0 ** -rng.uniform(8, -fmt.emin, 16), rng.random(16)),
        (fmt.tiny * np.array([1, 2, 4]), [[fmt.tiny], [2.0]], 0.25),
    )


def _fast_polygamma(n: Array, x: Array) -> Array:
    # SciPy adds up a term for each unit that x is below zero.
    return special.polygamma(np.where(_within(0, 170, n), n, np.nan), np.where(x > 0, x, np.nan))


def _polygamma_error(value: Array, n: Array, x: Array) -> Array:
    # Zeta, which it multiplies by n!, must not underflow. Digamma has a zero.
    usable = (n == np.rint(n)) & (np.abs(value) > 1e-280 * special.gamma(n + 1.0))
    return _scipy_error(value, usable) + (n == 0) * 2.0**-46


def _polygamma_hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    orders = np.arange(6)[:, np.newaxis]
    high = rng.integers(6, 180, 32)
    return joined(
        (orders, np.arange(-24, 4, 3) / 2),
        (orders, -rng.integers(0, 12, 8) + nudges(fmt, rng, 8)),
        (0, [1.4616321449683623, -0.5040830082644554]),
        # The factorial overflows, though the result is ordinary.
        ([[33], [34], [35], [170], [171]], [1, 12.5, 64]),
        (high, high / np.e * rng.uniform(0.8, 1.3, high.size)),
        (orders[1:], 2.0 ** (-exponent_limits(fmt) / (orders[1:] + 1))),
    )


def _expn_domain(fmt: FloatFormat) -> Domains:
    """Before 0.12.2 JAX counts up to n in the result's dtype, and hangs where that loses a step. It
    also runs a continued fraction of some 100 / x steps at every x > 0, which hangs near zero and
    need not end at all in 16 bits."""
    orders = (-2, min(2 ** (fmt.precision - 1), 8192))
    if jax.__version_info__ >= (0, 12, 2):
        return orders, None
    return orders, (2.0**-4, inf) if fmt.bits > 16 else (-inf, 0)


def _fast_expn(n: Array, x: Array) -> Array:
    return special.expn(np.where(_within(0, 50, n), n, -1).astype(np.int64), x)


def _expn_slope(n: jax.Array, x: jax.Array) -> jax.Array:
    return -jnp.where(n < 1, ops.exp(-x) * (1 + x) / (x * x), _expn(n - 1, x))


def _expn_hard(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    # JAX changes its method at x = 1 and at n = 5000.
    orders = np.array([0, 1, 2, 3, 10, 36, 50, 51, 120, 4999, 5000])[:, np.newaxis]
    return joined(
        (orders, [0, 0.125, 1, 2]),
        (orders, rng.uniform(0, 4, (orders.size, 6))),
        (orders[:5], -np.log(2) * exponent_limits(fmt)[:3] - rng.uniform(0, 7, (5, 3))),
        (orders[:5], np.log(fmt.max)),
    )


OPS = (
    sampled(
        "beta",
        "`gamma(x) gamma(y) / gamma(x + y)`.",
        real=Reference(
            fast=_fast_beta,
            exact=beta.beta,
            error=lambda value, a, b: _scipy_error(
                value, _within(1e-300, 1e300, a, b), _log_gamma_sizes(a, b)
            ),
        ),
        hard=_beta_hard,
        slopes=_symmetric(_beta_slope),
        breaks=_symmetric(lambda a, b: at_gamma_poles(b) | ops.is_inf(_beta(a, b))),
        jumps=(0, 1),
        poles=True,
        domain=_beta_domain,
    ),
    sampled(
        "betaln",
        "`log|beta(x, y)|`.",
        real=Reference(
            fast=lambda a, b: _log_gammas(a, b).sum(axis=0), exact=beta.betaln, error=_betaln_error
        ),
        hard=_beta_hard,
        slopes=_symmetric(_betaln_slope),
        breaks=_symmetric(lambda a, b: at_gamma_poles(b) | ops.is_inf(_betaln(a, b))),
        jumps=(0, 1),
        poles=True,
        domain=_beta_domain,
        is_approximated=True,
    ),
    sampled(
        "betainc",
        "The regularised incomplete beta function of shapes x and y, from 0 to z.",
        arity=3,
        real=Reference(
            fast=_fast_betainc, exact=incomplete.betainc, error=_betainc_error, range=(0, 1)
        ),
        hard=_betainc_hard,
        slopes=(None, None, _beta_density),
        breaks=(
            lambda a, b, x: a == 0,
            lambda a, b, x: b == 0,
            lambda a, b, x: (x == 0) | (x == 1),
        ),
        primitives=("regularized_incomplete_beta",),
        # The lower ends keep the sample from being mostly NaN.
        domain=((-1, _BETA_SHAPE), (-1, _BETA_SHAPE), (-0.0625, 1.0625)),
    ),
    sampled(
        "gammainc",
        "The regularised incomplete gamma function of shape x, from 0 to y.",
        real=_gamma_reference(special.gammainc, incomplete.gammainc),
        hard=_gamma_hard,
        slopes=(None, _gamma_density),
        breaks=(lambda a, x: a == 0, lambda a, x: x == 0),
        primitives=("igamma",),
        domain=((-1, _GAMMA_SHAPE), None),
    ),
    sampled(
        "gammaincc",
        "`1 - gammainc(x, y)`.",
        real=_gamma_reference(special.gammaincc, incomplete.gammaincc),
        hard=_gamma_hard,
        slopes=(None, lambda a, x: -_gamma_density(a, x)),
        breaks=(lambda a, x: a == 0, lambda a, x: x == 0),
        primitives=("igammac",),
        domain=((-1, _GAMMA_SHAPE), None),
    ),
    sampled(
        "polygamma",
        "The derivative of `digamma` of order x, an int32, at y.",
        real=Reference(fast=_fast_polygamma, exact=beta.polygamma, error=_polygamma_error),
        counts=(0,),
        hard=_polygamma_hard,
        slopes=(None, lambda n, x: lax.polygamma(n + 1, x)),
        breaks=(lambda n, x: n == n, lambda n, x: at_gamma_poles(x)),
        poles=True,
        # JAX multiplies by n!, which no format holds from 171 on.
        domain=((-2, 180), None),
        on_arrays=lambda n, x: special.polygamma(n.astype(int), x.astype(float)),
    ),
    sampled(
        "expn",
        "The exponential integral of order x, an int32, at y.",
        real=Reference(
            fast=_fast_expn,
            exact=incomplete.expn,
            error=lambda value, n, x: _scipy_error(value, x > 1e-300, x),
            range=(0, inf),
        ),
        counts=(0,),
        hard=_expn_hard,
        slopes=(None, _expn_slope),
        breaks=(lambda n, x: at_integers(n), lambda n, x: x == 0),
        poles=True,
        domain=_expn_domain,
        is_approximated=True,
    ),
)
