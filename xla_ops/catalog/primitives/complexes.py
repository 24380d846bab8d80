"""Records of the FFT, and of the primitives of complex numbers that do not come apart into real ones.

They take and give *pairs*: real arrays with the two parts along their last axis. `domains.complex_parts`
puts a program in that form.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import lax

from xla_ops.catalog.primitives import linalg
from xla_ops.numbers import fourier
from xla_ops.numbers.complex_quad import from_parts
from xla_ops.numbers.formats import Array
from xla_ops.numbers.fourier import paired
from xla_ops.numbers.functions import complex_arrays
from xla_ops.program.primitives import Disturb, Primitive, Rounding
from xla_ops.program.program import Equation, Variable

# Among the parameters of an equation on pairs, the key of the complex equation that it stands for.
WHOLE = "as complex"
# The identity, but for an error in each part that is one rounding of the modulus.
ROUNDING = "complex rounding"
# The identity, but a part that is -0 may be taken for 0. No compiler is held to the sign of a zero, so
# such an operand may lie on either side of a branch cut.
EITHER_ZERO = "complex zero"
# A library function may be off by two ULPs.
_FUNCTION_ROUNDINGS = 4


def is_complex(x: Variable) -> bool:
    return isinstance(x.dtype, np.dtype) and x.dtype.kind == "c"


def name_on_pairs(name: str) -> str:
    return name if name == "fft" else f"complex {name}"


def name_of_primitive(equation: Equation) -> str:
    """That of the primitive that it stands for, even if it has been rewritten for pairs."""
    return equation.params.get(WHOLE, equation).name


def modulus(z: Array) -> Array:
    return np.hypot(z[..., :1], z[..., 1:])


def _rounded(_: Equation, disturb: Disturb, z: Array) -> list[Array]:
    return [disturb(z, modulus(z))]


def _either_zero(_: Equation, disturb: Disturb, z: Array) -> list[Array]:
    is_open = (z == 0) & np.signbit(z)
    return [np.where(is_open & (disturb(np.zeros(z.shape), 1) > 0), abs(z), z)]


def _elementwise(name: str, equation: Equation, *operands: Array) -> Array:
    # An exponent may be an integer.
    dtype, variables = operands[0].dtype, equation.params[WHOLE].operands
    pairs = [
        x if is_complex(variable) else paired(x).astype(dtype)
        for x, variable in zip(operands, variables, strict=True)
    ]
    return complex_arrays.evaluate(name, *np.broadcast_arrays(*pairs))


def _noisy_elementwise(
    name: str, equation: Equation, disturb: Disturb, *operands: Array
) -> list[Array]:
    def moved(z: Array) -> Array:
        # It stays on its side of each axis, where the branch cuts are.
        return np.where(z == 0, z, np.copysign(disturb(z, modulus(z)), z))

    given = zip(operands, equation.params[WHOLE].operands, strict=True)
    result = _elementwise(name, equation, *(moved(x) if is_complex(v) else x for x, v in given))
    return [disturb(result, _FUNCTION_ROUNDINGS * modulus(result))]


def _fft(equation: Equation, x: Array) -> Array:
    """How far a NaN or an infinity spreads is up to the algorithm, so it leaves no value defined."""
    if not (x.size and equation.result.size):
        return np.zeros(equation.result.shape, x.dtype)
    result = _transformed(x, equation.params["fft_type"], equation.params["fft_lengths"])
    return np.where(np.isfinite(result).all(_fft_axes(equation), keepdims=True), result, np.nan)


def _fft_axes(equation: Equation) -> tuple[int, ...]:
    """The axes of the result that one transform fills, that of the parts among them."""
    count = len(equation.params["fft_lengths"]) + int(is_complex(equation.params[WHOLE].result))
    return tuple(range(-count, 0))


def _transformed(x: Array, kind: lax.FftType, lengths: tuple[int, ...]) -> Array:
    n, inverse = lengths[-1], kind in (lax.FftType.IFFT, lax.FftType.IRFFT)
    if kind == lax.FftType.RFFT:
        x = np.stack([x, np.zeros_like(x)], -1)
    for axis in range(-len(lengths), -1):
        x = fourier.transform(x, axis, inverse=inverse)
    if kind == lax.FftType.IRFFT:
        x = np.concatenate([x, fourier.conjugate(x[..., (n - 1) // 2 : 0 : -1, :])], -2)
        # A real signal has no imaginary part at the frequencies 0 and n/2, so those are ignored.
        x[..., [0] if n % 2 else [0, n // 2], 1] = 0
        return fourier.transform(x, -1, inverse=True)[..., 0]
    x = fourier.transform(x, -1, inverse=inverse)
    return x[..., : n // 2 + 1, :] if kind == lax.FftType.RFFT else x


def _fft_terms(equation: Equation) -> int:
    return math.prod(equation.params["fft_lengths"])


def _noisy_fft(equation: Equation, disturb: Disturb, x: Array) -> list[Array]:
    """Each of the log2(n) stages rounds once at the usual size of the transform, and those errors add at
    random. A peak, such as the sum of a signal with an offset, is rounded at its own size. So are the halves
    that make it up, and their errors land in whichever elements they cancel in."""
    result = _fft(equation, x)
    if not result.size:
        return [result]
    axes = _fft_axes(equation)
    size = modulus(result) if is_complex(equation.params[WHOLE].result) else abs(result)
    largest = size.max(axes, keepdims=True)
    shares = np.asarray(size / np.where(largest == 0, 1, largest), float)
    usual = np.sqrt(np.mean(shares**2, axes, keepdims=True))
    stages = math.log2(2 * _fft_terms(equation))
    return [disturb(result, largest * np.sqrt(stages * (usual**2 + shares**2) + 1))]


def _for_pairs(record: Primitive) -> Primitive:
    """The record for pairs, from one that takes complex arrays."""

    def on_pairs(function: Callable[..., Any], equation: Equation, *operands: Array) -> list[Array]:
        whole = equation.params[WHOLE]
        given = zip(operands, whole.operands, strict=True)
        values = function(
            whole, *(from_parts(x[..., 0], x[..., 1]) if is_complex(v) else x for x, v in given)
        )
        results = zip(values if isinstance(values, list) else [values], whole.results, strict=True)
        return [paired(x) if is_complex(variable) else x for x, variable in results]

    def with_noise(equation: Equation, disturb: Disturb, *operands: Array) -> list[Array]:
        def noisy(whole: Equation, *values: Array) -> list[Array]:
            assert record.with_noise
            return record.with_noise(whole, disturb, *values)

        return on_pairs(noisy, equation, *operands)

    return replace(
        record,
        name=name_on_pairs(record.name),
        evaluate=record.evaluate and partial(on_pairs, record.evaluate),
        terms=lambda equation: record.terms(equation.params[WHOLE]),
        supports=lambda equation: record.supports(equation.params[WHOLE]),
        with_noise=with_noise if record.with_noise else None,
    )


RECORDS = (
    Primitive("fft", Rounding.NORMWISE, _fft, _fft_terms, with_noise=_noisy_fft),
    Primitive(ROUNDING, Rounding.NORMWISE, lambda _, z: z, with_noise=_rounded),
    Primitive(EITHER_ZERO, Rounding.NORMWISE, lambda _, z: z, with_noise=_either_zero),
    Primitive(name_on_pairs("abs"), Rounding.FUNCTION, lambda _, z: np.hypot(z[..., 0], z[..., 1])),
    *(
        Primitive(
            name_on_pairs(name),
            Rounding.NORMWISE,
            partial(_elementwise, name),
            with_noise=partial(_noisy_elementwise, name),
            is_conditioning=False,
        )
        for name in complex_arrays.NAMES
    ),
    *map(_for_pairs, linalg.RECORDS),
)
