"""The names of C's mathematical functions, and the ops that mean the same."""

from dataclasses import dataclass

import numpy as np

from xla_ops import catalog
from xla_ops.catalog.record import Op
from xla_ops.numbers import formats
from xla_ops.numbers.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType

# None stands for a type that is wider than any dtype.
_SUFFIXES: dict[str, DType | None] = {
    "": FLOAT64,
    **{"f": FLOAT32, "f16": FLOAT16, "f32": FLOAT32, "f64": FLOAT64},
    **dict.fromkeys(("_bf16", "bf16"), BFLOAT16),
    **dict.fromkeys(("l", "q", "f64x", "f128")),
}
_RENAMED = {
    "fabs": "abs",
    "fmod": "remainder",
    "fmaximum": "maximum",
    "fminimum": "minimum",
    "logp1": "log1p",
    "pow10": "exp10",
    "tgamma": "gamma",
    **dict.fromkeys(("rint", "nearbyint", "roundeven"), "round_nearest_even"),
    **dict.fromkeys(("scalbn", "scalbln"), "ldexp"),
}
# These never stand for the op of the same name.
_NAMESAKES = {
    "remainder": "C's rounds the quotient to nearest, while the op `remainder` is C's fmod",
    "gamma": "in C it may mean lgamma or tgamma; give one of those as --op",
    "frexp": "it has two results",
}


@dataclass(frozen=True)
class CName:
    """`cacoshf` is the complex `acosh`, with the suffix `f`."""

    base: str
    is_complex: bool = False
    suffix: str = ""

    @property
    def op(self) -> Op | None:
        op = catalog.ALL.get(_RENAMED.get(self.base, self.base))
        return op if op and op.elementwise and self.base not in _NAMESAKES else None

    @property
    def is_known(self) -> bool:
        return bool(self.op) or self.base in _NAMESAKES or self.base in _RENAMED

    @property
    def part_dtype(self) -> DType | None:
        return _SUFFIXES[self.suffix]


@dataclass(frozen=True, eq=False)
class Function:
    """What some rows of a file are of."""

    op: Op | None
    dtype: DType | None
    lack: str
    """Why such rows cannot be replayed, if they cannot."""


def parse(word: str) -> CName:
    """The whole word is tried first: the f of `erf`, the l of `ceil` and the c of `cos` are their own."""
    word = word.strip().lower().removesuffix("_r")
    for suffix in filter(word.endswith, _SUFFIXES):
        base = word.removesuffix(suffix)
        for name in (CName(base, base == "conj", suffix), CName(base[1:], True, suffix)):
            if name.is_known and (name.base == base or base.startswith("c")):
                return name
    return CName(word)


def dtype_of(name: CName, part: DType | None) -> DType | None:
    if part is None or not name.is_complex:
        return part
    return np.result_type(part, np.complex64) if part in (FLOAT32, FLOAT64) else part


def function(name: CName, part: DType | None) -> Function:
    """`part` is the dtype of the operands, or of their parts."""
    op, dtype = name.op, dtype_of(name, part)
    if op is None:
        reason = _NAMESAKES.get(name.base, "no op has its meaning")
        lack = f"of {name.base}: {reason}"
    elif dtype is None:
        lack = "in long double, or another type that is wider than float64"
    elif dtype not in op.dtypes or (name.is_complex and dtype.kind != "c"):
        kind = "complex " * (name.is_complex and dtype.kind != "c")
        lack = f"of {name.base}: the op does not take {kind}{dtype}"
    elif not op.installed:
        lack = f"of {name.base}: the installed jax lacks it"
    elif not (formats.is_inexact(dtype) and formats.is_inexact(op.result(dtype))):
        lack = f"of {name.base}: such a file holds floats, and the op does not take and give them"
    else:
        lack = ""
    return Function(op, dtype, lack)
