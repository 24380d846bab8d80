"""Jitted XLA computations with stated meanings.

Each works called directly and under `jit`, `vmap` and `grad`. Operands broadcast and must have one
dtype, which a Python scalar takes from the array beside it. Nothing is promoted or narrowed.
"""

from xla_ops.ops._arithmetic import (
    abs,
    add,
    ceil,
    floor,
    maximum,
    minimum,
    mul,
    neg,
    nextafter,
    round,
    round_nearest_even,
    sign,
    squared_difference,
    sub,
)
from xla_ops.ops._bitwise import (
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    left_shift,
    logical_and,
    logical_not,
    logical_or,
    right_shift,
)
from xla_ops.ops._complex import complex, conj, imag, real
from xla_ops.ops._conv import conv
from xla_ops.ops._convert import convert
from xla_ops.ops._division import div, floor_div, floor_mod, real_div, remainder, truncate_div
from xla_ops.ops._elementary import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cbrt,
    cos,
    cosh,
    exp,
    exp2,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logistic,
    pow,
    rsqrt,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from xla_ops.ops._isclose import isclose
from xla_ops.ops._matmul import matmul
from xla_ops.ops._predicates import (
    equal,
    greater,
    greater_equal,
    is_finite,
    is_inf,
    is_nan,
    less,
    less_equal,
    not_equal,
)
from xla_ops.ops._reductions import (
    argmax,
    argmin,
    cummax,
    cumsum,
    log_softmax,
    logsumexp,
    max,
    mean,
    min,
    prod,
    segment_sum,
    softmax,
    sum,
)
from xla_ops.ops._special import digamma, erf, erf_inv, erfc, lgamma, zeta

__all__ = [
    "abs", "acos", "acosh", "add", "argmax", "argmin", "asin", "asinh", "atan", "atan2", "atanh",
    "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cbrt", "ceil", "complex", "conj",
    "conv", "convert", "cos", "cosh", "cummax", "cumsum", "digamma", "div", "equal", "erf",
    "erf_inv", "erfc", "exp", "exp2", "expm1", "floor", "floor_div", "floor_mod", "greater",
    "greater_equal", "hypot", "imag", "is_finite", "is_inf", "is_nan", "isclose", "left_shift",
    "less", "less_equal", "lgamma", "log", "log1p", "log2", "log10", "log_softmax", "logical_and",
    "logical_not", "logical_or", "logistic", "logsumexp", "matmul", "max", "maximum", "mean", "min",
    "minimum", "mul", "neg", "nextafter", "not_equal", "pow", "prod", "real", "real_div",
    "remainder", "right_shift", "round", "round_nearest_even", "rsqrt", "segment_sum", "sign",
    "sin", "sinh", "softmax", "sqrt", "squared_difference", "sub", "sum", "tan", "tanh",
    "truncate_div", "zeta",
]  # fmt: skip
