"""Computes each elementwise rounded op in plain JAX code, for the lowerings in `_primitives`.

An op's *integer form* defines it: it reads the operands as float32 bit patterns, computes in fixed
point and rounds once. On a CPU, the unary ops and `div` take a fast path that gives the same bits:
a table of all results for a 16-bit unary op, and otherwise float64. So does `pow` in float32.
"""

from collections.abc import Callable, Sequence
from functools import cache

import jax
import numpy as np
from jax import lax

from xla_ops.numbers.formats import FLOAT32, Array, DType
from xla_ops.rounded import (
    _arithmetic,
    _exponential,
    _logarithm,
    _power,
    _roots,
    _saturating,
    _trigonometric,
)
from xla_ops.rounded import _float64 as float64
from xla_ops.rounded import _tables as tables
from xla_ops.rounded._floats import narrowed, widened
from xla_ops.rounded._words import Word, entry, unsigned

UNARY = {
    "sqrt": _roots.SQRT,
    "rsqrt": _roots.RSQRT,
    "exp": _exponential.EXP,
    "exp2": _exponential.EXP2,
    "expm1": _exponential.EXPM1,
    "logistic": _exponential.LOGISTIC,
    "log": _logarithm.LOG,
    "log2": _logarithm.LOG2,
    "log1p": _logarithm.LOG1P,
    "tanh": _saturating.TANH,
    "erf": _saturating.ERF,
    "sin": _trigonometric.SIN,
    "cos": _trigonometric.COS,
}
IN_INTEGERS: dict[str, Callable[..., Word]] = {
    "add": _arithmetic.add,
    "sub": _arithmetic.sub,
    "mul": _arithmetic.mul,
    "div": _roots.div,
    "fma": _arithmetic.fma,
    "pow": _power.pow,
    "convert": _arithmetic.convert,
    **{name: function.in_integers for name, function in UNARY.items()},
}


def has_fast_path(name: str, dtype: DType) -> bool:
    return name in UNARY or name == "div" or (name == "pow" and dtype == FLOAT32)


def bits_of(x: jax.Array) -> Word:
    return lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}")


def pattern_of(x: jax.Array) -> Word:
    """Returns the bit pattern of x as a float32, without a cast that could flush it."""
    return widened(unsigned(bits_of(x)), x.dtype)


def float_of(pattern: Word, dtype: DType) -> jax.Array:
    bits = narrowed(pattern, dtype).astype(f"uint{8 * dtype.itemsize}")
    return lax.bitcast_convert_type(bits, dtype)


@cache
def _all_results(name: str, dtype: DType) -> Array:
    all_patterns = widened(np.arange(1 << 16, dtype=np.uint32), dtype)
    return narrowed(IN_INTEGERS[name](all_patterns, dtype), dtype).astype(np.uint16)


# Constant words wrap around, as arrays do.
@np.errstate(over="ignore")
def computed(name: str, operands: Sequence[jax.Array], dtype: DType, *, fast: bool) -> jax.Array:
    """Applies the op `name` to equally shaped operands, by its fast path if `fast` and it has one."""
    if fast and name in UNARY and dtype != FLOAT32:
        result_bits = entry(_all_results(name, dtype), bits_of(*operands))
        return lax.bitcast_convert_type(result_bits, dtype)
    patterns = [*map(pattern_of, operands)]
    if not (fast and has_fast_path(name, dtype)):
        return float_of(IN_INTEGERS[name](*patterns, dtype), dtype)
    with jax.enable_x64(True):
        if name not in UNARY:
            fast_form = _roots.fast_div if name == "div" else _power.fast_pow
            return float_of(fast_form(*patterns), dtype)
        (x,), function = patterns, UNARY[name]
        in_hex = tables.stored(tables.HARD_INPUTS)[name]["masks"]
        masks = [np.uint32(int(mask, 16)) for mask in in_hex]
        return float_of(function.in_float64(x, float64.nudge_of(function, x, masks)), dtype)
