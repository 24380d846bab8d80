"""`Reference`, which says what the right result of an op is.

Each op's record in the catalogue has one, and the metrics ask it for exact or correctly rounded
values. Its *fast form* is NumPy code in float64 with a bound on its error, and decides nearly all
inputs. Its *exact form* computes in Arb, and settles the rest. Several optional fields only speed
up a *sweep*, which is a run over all 2^32 inputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from xla_ops.errors import UsageError
from xla_ops.numbers import balls, formats
from xla_ops.numbers.exact_values import ExactValues
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.truncation import Truncated

# What NumPy's and SciPy's float64 functions are trusted to: about 1,000 of their ULPs.
FAST_ERROR = 2.0**-42
# `Reference.in_rows` takes aligned groups of this many consecutive bit patterns.
ROWS_AT_ONCE = 32
# The NaN by which `Reference.in_rows` says that it does not know a value.
UNSURE = np.int32(-1).view(np.float32)


def library_error(value: Array, *_operands: Array) -> Array:
    """Bounds the absolute error of a value that NumPy or SciPy computed in float64."""
    return np.where(np.isfinite(value), np.abs(value) * FAST_ERROR, 0.0)


def cancelling_error(value: Array, *_operands: Array) -> Array:
    """Bounds the error of a function whose zeros come from terms, up to about 30, that cancel."""
    return library_error(value) + np.where(np.isfinite(value), 2.0**-46, 0.0)


def beside(value: Array, anchor: float, side: Array | float) -> Array:
    """Moves a value that float64 cannot tell from a power of two to the side where it belongs.

    The ULP halves below a power of two. Without this, the billion float32 inputs whose exp is
    1.0 in float64 would each need Arb to say which ULP applies.
    """
    gap = 1.25 * FAST_ERROR * abs(anchor)
    return np.where(np.abs(value - anchor) < gap, anchor + side * gap, value)


def short_of(value: Array, limit: float, x: Array) -> Array:
    """Keeps the value at a finite x short of a `limit` that the function reaches only at infinity."""
    return beside(value, limit, np.isfinite(x) * -np.sign(limit))


@dataclass(frozen=True, kw_only=True)
class Reference:
    """The meaning of a function of floats or complex numbers. Operands are flat, and equally long."""

    fast: Callable[..., Array]
    """The fast form, which takes float64 or complex128 arrays."""
    exact: Callable[..., Any]
    """The exact form, which takes a `Real` for each operand, or a pair for a complex one."""
    error: Callable[..., Array] | None = library_error
    """A bound on `fast`'s absolute error, from its value and operands. None if rounding `fast`
    to a narrower format always gives the correct rounding and the right binade."""
    lossless: bool = False
    """Whether `fast` has no error at all, even for float64."""
    range: tuple[float, float] = (-inf, inf)
    """Bounds on all results. `exact` must give a result that equals a bound exactly."""
    smooth: Callable[[Array, Array], Array] | None = None
    """For a unary function, on which intervals (low, high) inside one float32 binade it has no
    pole, jump, kink or oscillation that seven samples could miss."""
    partial: bool = False
    """Whether NaN means that there is no right answer, and a zero has no sign: a derivative."""
    native: Callable[..., Array] | None = None
    """NumPy's correctly rounded result for float32 operands, where that is quick to get."""
    monotonic: bool = False
    """Whether `native` moves one way only over the patterns of one sign and exponent. It is then
    constant between any two of them at which it has the same value."""
    in_strides: Callable[[Array, float, int], tuple[Array, Any]] | None = None
    """A quicker `approximate` for the inputs `first + k * stride`, with k below a count. It takes an
    array of first inputs, the stride and the count, and gives a row for each first input."""
    in_rows: Callable[[Array], Array] | None = None
    """For two 16-bit operands, from bit patterns of y: a row for each, with the value at every x in
    float32. Each is within 2^-23 of the exact one before it underflows, or else is `UNSURE`."""
    unspecified: Callable[..., Array] | None = None
    """Which inputs have no right result, since JAX leaves it to the device. It gets them widened."""
    limit: Callable[[Sequence[Array], DType], ExactValues] | None = None
    """Gives the function's limit at inputs where its value is NaN, or NaN if there is no limit."""
    may_signal: bool = False
    """Whether some quiet NaNs give a number, as in pow(NaN, 0). At a signalling NaN,
    IEEE 754 asks for NaN, and C leaves it open, so both are right."""

    @np.errstate(all="ignore")
    def signalled(self, operands: Sequence[Array], results: Array) -> Array:
        """Marks the results that are NaN and are right because an operand is a signalling NaN."""
        if not self.may_signal or results.dtype.kind == "c":
            return np.zeros(results.size, bool)
        return np.any([*map(formats.is_signalling, operands)], axis=0) & (results != results)

    def approximate(self, *operands: Array) -> tuple[Array, Any]:
        """Evaluates the fast form, and returns its values with a bound on their absolute error."""
        value = self.fast(*operands)
        if self.lossless or self.error is None:
            return value, 0.0
        return value, self.error(
            formats.split(value) if value.dtype.kind == "c" else value, *operands
        )

    def for_blocks(self, starts: Array) -> "Reference":
        """Returns a reference prepared to sweep the float32 blocks that begin at these patterns."""
        return self

    def for_pairs(self, dtypes: Sequence[DType]) -> "Reference":
        """Returns a reference prepared to sweep all pairs of 16-bit floats of these dtypes."""
        return self

    @np.errstate(all="ignore")
    def estimate(self, operands: Sequence[Array], dtype: DType) -> ExactValues:
        """Gives values in a float or complex `dtype`, by the fast form if it has bits to spare."""
        fmt = formats.format_of(dtype)
        if fmt.precision == 53 and not self.lossless:
            return self.settle(operands, dtype, thorough=False)
        value, error = self.approximate(*map(formats.widen, operands))
        return ExactValues.near(formats.split(value).astype(np.float64, copy=False), error, fmt)

    def settle(
        self, operands: Sequence[Array], dtype: DType, *, thorough: bool = True
    ) -> ExactValues:
        """Gives values in a float or complex `dtype`, by the exact form."""
        return balls.settle(
            self.exact,
            [formats.widen(operand) for operand in operands],
            formats.format_of(dtype),
            parts=2 if dtype.kind == "c" else 1,
            bounds=self.range,
            thorough=thorough,
        )

    @np.errstate(all="ignore")
    def truncates(self, operands: Sequence[Array], dtype: DType) -> bool:
        """Tests whether the values are real numbers, of which `dtype` keeps the integer part."""
        firsts = (formats.widen(operand[:1]) for operand in operands)
        return formats.is_integer(dtype) and self.fast(*firsts).dtype.kind == "f"

    @np.errstate(all="ignore")
    def truncated(
        self, operands: Sequence[Array], dtype: DType, *, exact: bool = False
    ) -> Truncated:
        """Gives the integer parts, by the fast form where it can tell, or if `exact` by Arb alone."""
        if exact:
            return Truncated.exactly(self.settle(operands, formats.FLOAT64), dtype)
        value, error = self.approximate(*map(formats.widen, operands))
        if self.error is None and not self.lossless:
            error = library_error(value)
        result = Truncated.near(value, error, dtype)
        undecided = np.flatnonzero(result.undecided)
        result.put(undecided, self.truncated([x[undecided] for x in operands], dtype, exact=True))
        return result

    @np.errstate(all="ignore")
    def rounded(self, operands: Sequence[Array], dtype: DType) -> Array:
        """Gives the correctly rounded results in any `dtype`, and NaN or 0 where none is known."""
        if formats.is_inexact(dtype):
            return formats.join(self.certain(operands, dtype).want, dtype)
        if self.truncates(operands, dtype):
            return self.truncated(operands, dtype).want
        return self.fast(*map(formats.widen, operands)).astype(dtype, copy=False)

    def decided(self, operands: Sequence[Array], dtype: DType) -> Array:
        """Does as `rounded`, but raises `UsageError` if an input has no known right result."""
        undecided: Any = np.zeros(operands[0].size, bool)
        outside = undecided
        if formats.is_inexact(dtype):
            exact_values, fmt = self.certain(operands, dtype), formats.format_of(dtype)
            want = formats.join(exact_values.want, dtype)
            undecided = np.isinf(exact_values.margin).any(axis=0)
            outside = exact_values.lacking(fmt) & (not fmt.has_nan)
        elif self.truncates(operands, dtype):
            integers = self.truncated(operands, dtype)
            want, undecided, outside = integers.want, integers.undecided, integers.outside
        else:
            want = self.rounded(operands, dtype)
        left_open = self.unspecified(*map(formats.widen, operands)) if self.unspecified else outside
        for mask, problem in (
            (undecided, "the exact value is undecided"),
            (outside, f"{dtype} cannot hold the result, and JAX promises none,"),
            (left_open, "JAX promises no result"),
        ):
            if mask.any():
                place = ", ".join(str(operand[mask.argmax()]) for operand in operands)
                raise UsageError(f"{problem} at {mask.sum():,} input(s), the first being {place}")
        return want

    def certain(self, operands: Sequence[Array], dtype: DType) -> ExactValues:
        """Gives the values of `estimate`, settled exactly wherever their rounding is in doubt."""
        exact_values = self.estimate(operands, dtype)
        doubt = np.flatnonzero(exact_values.rounding_in_doubt())
        exact_values.put(doubt, self.settle([operand[doubt] for operand in operands], dtype))
        return exact_values

    def rounded_exactly(self, operands: Sequence[Array], dtype: DType) -> Array:
        """Does as `rounded`, by the exact form alone."""
        if formats.is_inexact(dtype):
            return formats.join(self.settle(operands, dtype).want, dtype)
        if self.truncates(operands, dtype):
            return self.truncated(operands, dtype, exact=True).want
        wide = [formats.widen(operand) for operand in operands]
        return np.array(balls.evaluate(self.exact, wide, lambda value, _: value), dtype)

    def flushed(self, operands: Sequence[Array], dtype: DType) -> list[tuple[Array, Array]]:
        """Lists (indices, results) that are also right on a device that flushes subnormals."""
        zeroed = [flush(operand) for operand in operands]
        changed = np.flatnonzero(
            np.any([subnormal(operand).any(axis=0) for operand in operands], axis=0)
        )
        if len(operands) > 1 or operands[0].dtype not in formats.FORMATS:
            return [(changed, self.rounded([operand[changed] for operand in zeroed], dtype))]
        # A sweep has millions of these, and they all become one of two zeros.
        zeros = zeroed[0][changed]
        _, firsts, which = np.unique(formats.bits(zeros), return_index=True, return_inverse=True)
        return [(changed, self.rounded([zeros[firsts]], dtype)[which])]


class Paired(Reference):
    """A binary reference whose fast form is quick enough to give every row of a sweep."""

    @np.errstate(all="ignore")
    def for_pairs(self, dtypes: Sequence[DType]) -> Reference:
        xs, ys = (formats.widen(np.arange(1 << 16, dtype=np.uint16).view(d)) for d in dtypes)

        @np.errstate(all="ignore")
        def in_rows(patterns: Array) -> Array:
            return np.array([self.fast(xs, y) for y in ys[patterns]], np.float32)

        return replace(self, in_rows=in_rows)


def subnormal(values: Array) -> Array:
    """Marks the parts of `values` that are subnormal."""
    if not formats.is_inexact(values.dtype):
        return np.zeros((1, values.size), bool)
    magnitude = np.abs(formats.split(values))
    return (magnitude > 0) & (magnitude < formats.format_of(values.dtype).tiny)


def flush(values: Array) -> Array:
    """Replaces each subnormal part by a zero of the same sign."""
    if not formats.is_inexact(values.dtype):
        return values
    parts = formats.split(values)
    return formats.join(np.where(subnormal(values), np.copysign(0.0, parts), parts), values.dtype)
