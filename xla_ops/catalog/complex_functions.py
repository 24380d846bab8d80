"""References and hard inputs for complex operands, which the records of other files use.

The ops that exist only for complex numbers have their records here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from xla_ops import ops
from xla_ops.catalog.record import HardInputs, Op, exponent_limits, lossless, real_part, spread
from xla_ops.numbers import formats, reals
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.numbers.functions import complex_trigonometry, complexes
from xla_ops.numbers.reference import Reference, library_error


def _complex(real: npt.ArrayLike, imag: npt.ArrayLike) -> Array:
    return formats.join(np.array(np.broadcast_arrays(real, imag)), formats.COMPLEXES[1])


def _numpy_if_finite(
    fast: Callable[..., Array], exact: Callable[..., Any], absolute_error: float = 0
) -> Reference:
    """NumPy does not follow C99's Annex G, so Arb decides at infinities, NaN and tiny results."""

    def error(value: Array, *operands: Array) -> Array:
        ordinary = np.isfinite(operands).all(axis=0) & np.isfinite(value) & (np.abs(value) > 1e-290)
        return np.where(ordinary, library_error(value) + absolute_error, np.inf)

    return Reference(fast=fast, exact=exact, error=error)


def by_parts(real: Reference) -> Reference:
    return Reference(
        fast=lambda z, w: _complex(real.fast(z.real, w.real), real.fast(z.imag, w.imag)),
        exact=lambda z, w: tuple(map(real.exact, z, w)),
        error=None,
    )


def _div(z: Array, w: Array) -> Array:
    # Products of complex64 parts are exact here, so cancellation costs nothing.
    product, norm = z * w.conj(), w.real**2 + w.imag**2
    return _complex(product.real / norm, product.imag / norm)


def _clamped(reach: float, function: Callable[[Array], Array], part: str) -> Callable[..., Array]:
    """`function`, with one part held within `reach`, so that float64 does not overflow or underflow.

    Beyond it, no complex64 result changes.
    """

    def fast(z: Array) -> Array:
        held = z.copy()
        setattr(held, part, np.clip(getattr(z, part), -reach, reach))
        return function(held)

    return fast


ABS = _numpy_if_finite(np.abs, lambda z: reals.hypot(*z))
NEG = lossless(np.negative, lambda z: (-z[0], -z[1]))
MUL = _numpy_if_finite(np.multiply, complexes.mul)
DIV = _numpy_if_finite(_div, complexes.div)
EXP = _numpy_if_finite(_clamped(400, np.exp, "real"), complexes.exp)
LOG = _numpy_if_finite(np.log, complexes.log, absolute_error=2.0**-50)
SQRT = _numpy_if_finite(np.sqrt, complexes.sqrt)
SIN = _numpy_if_finite(_clamped(400, np.sin, "imag"), complex_trigonometry.sin)
COS = _numpy_if_finite(_clamped(400, np.cos, "imag"), complex_trigonometry.cos)
TAN = _numpy_if_finite(_clamped(200, np.tan, "imag"), complex_trigonometry.tan)
SINH = _numpy_if_finite(_clamped(400, np.sinh, "real"), complex_trigonometry.sinh)
COSH = _numpy_if_finite(_clamped(400, np.cosh, "real"), complex_trigonometry.cosh)
TANH = _numpy_if_finite(_clamped(200, np.tanh, "real"), complex_trigonometry.tanh)
ASIN = _numpy_if_finite(np.arcsin, complex_trigonometry.asin)
ACOS = _numpy_if_finite(np.arccos, complex_trigonometry.acos)
ATAN = _numpy_if_finite(np.arctan, complex_trigonometry.atan)
ASINH = _numpy_if_finite(np.arcsinh, complex_trigonometry.asinh)
ACOSH = _numpy_if_finite(np.arccosh, complex_trigonometry.acosh)
ATANH = _numpy_if_finite(np.arctanh, complex_trigonometry.atanh)


def extremes(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """The unit circle, both sides of the cut, and sizes whose squares overflow or underflow."""
    circle = np.exp(1j * rng.uniform(-np.pi, np.pi, 128))
    axis = np.tile(-np.abs(spread(fmt, rng, 32)), 4)
    cut = _complex(axis, np.repeat([0.0, -0.0, fmt.tiny, -fmt.tiny], 32))
    return [
        np.concatenate(
            [
                cut,
                *(
                    circle * size
                    for size in (1, fmt.max, fmt.max**0.5, fmt.tiny**0.5, 4 * fmt.tiny)
                ),
            ]
        )
    ]


def near_overflow(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Where exp of the real part overflows, but its product with a sine or cosine need not."""
    real = np.log(2) * rng.choice(exponent_limits(fmt), 512) + rng.uniform(-1, 3, 512)
    return [_complex(real, rng.choice([0, fmt.tiny, 1e-5, 1, np.pi / 2, np.pi], 512))]


def cancelling(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Pairs whose product or quotient is nearly real."""
    z = extremes(fmt, rng)[0]
    return [np.tile(z, 3), np.concatenate([z, z.conj(), z[::-1]])]


def _in_each_quadrant(*points: Array) -> list[Array]:
    z = np.concatenate([np.ravel(group) for group in points])
    return [np.concatenate([z, z.conj(), -z, -z.conj()])]


def _distances(fmt: FloatFormat) -> Array:
    """Distances from an axis: zero, subnormal, the least normal, and where a square is lost."""
    eps = 2.0 ** (1 - fmt.precision)
    return np.array([0, fmt.smallest, fmt.tiny / 2, fmt.tiny, fmt.tiny**0.5 / 2, eps, eps**0.5])


def periods(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Hard inputs of sinh, cosh and tanh: near zeros and poles, and where they level off or overflow."""
    quarters = np.pi / 2 * np.concatenate([np.arange(5), np.rint(2.0 ** rng.uniform(3, 20, 5))])
    around = 2.0 ** -rng.uniform(0, fmt.precision, 64) * np.exp(1j * rng.uniform(-1.6, 1.6, 64))
    # exp(x) overflows, then cosh(x), exp(x / 2), and cosh(x) times the least sine. tanh has exp(2x).
    top, bottom = np.log(fmt.max), -np.log(fmt.smallest)
    edges = [top, top + np.log(2), 2 * top, top + bottom, top / 2, bottom / 2]
    edges += [-np.log(fmt.tiny) / 2, fmt.precision * np.log(2) / 2]
    far = np.add.outer(edges, [-0.5, -1e-3, 0, 1e-3, 0.5]).reshape(-1, 1)
    return _in_each_quadrant(
        _complex(_distances(fmt)[:, np.newaxis], quarters),
        around + 1j * rng.choice(quarters[:5], 64),
        _complex(far, [0, fmt.smallest, fmt.tiny, 1e-5, np.pi / 4, np.pi / 2, np.pi]),
    )


def cuts(fmt: FloatFormat, rng: np.random.Generator) -> list[Array]:
    """Hard inputs of a function that branches at 1 and -1: both sides of the real axis, the branch
    points, the unit circle, and sizes whose squares overflow or underflow."""
    eps = 2.0 ** (1 - fmt.precision)
    axis = [0, 0.5, 1 - eps / 2, 1, 1 + eps, 1.5, 2, 1 / eps, fmt.max**0.5, fmt.max]
    along = np.concatenate([axis, 1 + 2.0 ** rng.uniform(-8, 8, 6), np.abs(spread(fmt, rng, 8))])
    arc = np.exp(1j * rng.uniform(0, np.pi / 2, 16))
    around = 2.0 ** -rng.uniform(0, fmt.precision, 64) * np.exp(1j * rng.uniform(0, np.pi, 64))
    return _in_each_quadrant(
        _complex(along[:, np.newaxis], _distances(fmt)),
        1 + around,
        _complex(1, 2.0 ** rng.uniform(fmt.emin, 0, 32)),
        np.outer([4 * fmt.tiny, fmt.tiny**0.5, 1, 1 / eps, eps**-2, fmt.max**0.5, fmt.max], arc),
    )


def rotated(hard: HardInputs) -> HardInputs:
    """The hard inputs of f(iz), from those of f(z), which lie in each quadrant alike."""
    return lambda fmt, rng: [_complex(np.imag(z), np.real(z)) for z in hard(fmt, rng)]


OPS = (
    Op(
        ops.complex,
        Reference(fast=_complex, exact=lambda x, y: (x, y), lossless=True),
        result=lambda dtype: np.result_type(dtype, np.complex64),
        in_formulas=False,
    ),
    Op(ops.real, complex=lossless(np.real, lambda z: z[0]), result=real_part),
    Op(ops.imag, complex=lossless(np.imag, lambda z: z[1]), result=real_part),
    Op(ops.conj, complex=lossless(np.conj, lambda z: (z[0], -z[1]))),
)
