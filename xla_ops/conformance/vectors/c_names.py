"""Maps the names of C's mathematical functions, such as `cacoshf`, to our ops and dtypes.

The test files of C libraries name their functions in this way. `files` parses each name into a
`CName`, and `resolve` gives the op and dtype that its rows are replayed with, or the reason why
they must be left out.
"""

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
# These C functions do not mean the op of the same name, for the reason given.
_OTHER_MEANINGS = {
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
        return op if op and op.elementwise and self.base not in _OTHER_MEANINGS else None

    @property
    def is_known(self) -> bool:
        return bool(self.op) or self.base in _OTHER_MEANINGS or self.base in _RENAMED

    @property
    def part_dtype(self) -> DType | None:
        return _SUFFIXES[self.suffix]


@dataclass(frozen=True, eq=False)
class TestedFunction:
    """The op and dtype that some rows of a file test."""

    op: Op | None
    dtype: DType | None
    skip_reason: str
    """Why such rows cannot be replayed, or "". It continues a phrase such as "3 rows"."""


def parse(word: str) -> CName:
    """Tries the entire word first, so that `erf`, `ceil` and `cos` keep their f, l and c."""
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


def resolve(name: CName, part: DType | None) -> TestedFunction:
    """`part` is the dtype of the operands, or of their real and imaginary parts."""
    op, dtype = name.op, dtype_of(name, part)
    if op is None:
        reason = _OTHER_MEANINGS.get(name.base, "no op has its meaning")
        skip_reason = f"of {name.base}: {reason}"
    elif dtype is None:
        skip_reason = "in long double, or another type that is wider than float64"
    elif dtype not in op.dtypes or (name.is_complex and dtype.kind != "c"):
        kind = "complex " if name.is_complex and dtype.kind != "c" else ""
        skip_reason = f"of {name.base}: the op does not take {kind}{dtype}"
    elif not op.installed:
        skip_reason = f"of {name.base}: the installed jax lacks it"
    elif not (formats.is_inexact(dtype) and formats.is_inexact(op.result(dtype))):
        skip_reason = (
            f"of {name.base}: such a file holds floats, and the op does not take and give them"
        )
    else:
        skip_reason = ""
    return TestedFunction(op, dtype, skip_reason)
