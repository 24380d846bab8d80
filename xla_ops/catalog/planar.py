"""What ops mean in the complex plane, and the ops that exist only there."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xla_ops import formats, ops
from xla_ops.catalog.record import Op, exponent_limits, lossless, real_part, spread
from xla_ops.formats import Array, FloatFormat
from xla_ops.oracle import complexes, reals
from xla_ops.oracle.reference import Reference, library_error


def _complex(real: Any, imag: Any) -> Array:
    return formats.join(np.array(np.broadcast_arrays(real, imag)), formats.COMPLEXES[1])


def _ordinary(
    fast: Callable[..., Array], exact: Callable[..., Any], absolute_error: float = 0
) -> Reference:
    """NumPy does not follow Annex G, so special operands and results go to the exact form."""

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


ABS = _ordinary(np.abs, lambda z: reals.hypot(*z))
NEG = lossless(np.negative, lambda z: (-z[0], -z[1]))
MUL = _ordinary(np.multiply, complexes.mul)
DIV = _ordinary(_div, complexes.div)
EXP = _ordinary(lambda z: np.exp(_complex(np.clip(z.real, -400, 400), z.imag)), complexes.exp)
LOG = _ordinary(np.log, complexes.log, absolute_error=2.0**-50)
SQRT = _ordinary(np.sqrt, complexes.sqrt)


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
