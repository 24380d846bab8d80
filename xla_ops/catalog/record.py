"""The record that says everything the harness knows about one op."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from xla_ops import ops
from xla_ops.catalog import lists
from xla_ops.catalog.layouts import Layout
from xla_ops.errors import UsageTypeError
from xla_ops.numbers.enclosures import Enclosure, at_points
from xla_ops.numbers.formats import BOOL, FORMATS, Array, DType, FloatFormat, format_of, is_integer
from xla_ops.numbers.integers import wrapping
from xla_ops.numbers.reference import Reference
from xla_ops.ops._operands import DTYPES
from xla_ops.program.primitives import Rounding
from xla_ops.records.measurements import Unit

# Float64 inputs, one array per operand, where implementations tend to go wrong. The sampler rounds
# them to the format and adds their neighbours.
HardInputs = Callable[[FloatFormat, np.random.Generator], Sequence[npt.ArrayLike]]
Domains = tuple[tuple[float, float] | None, ...]


@dataclass(frozen=True)
class Op:
    function: Callable[..., Any]
    real: Reference | Callable[[FloatFormat], Reference] | None = None
    """What it means for float operands; a function of their format if that matters."""
    aliases: tuple[str, ...] = ()
    """Its TensorFlow, XLA and NumPy names, where they differ by more than case and underscores."""
    integer: Callable[..., Array] | None = None
    """What it means for integer and bool operands, before wrapping."""
    complex: Reference | None = None
    result: Callable[[DType], DType] = lambda dtype: dtype
    hard: HardInputs | None = None
    hard_complex: HardInputs | None = None
    slopes: tuple[Callable[..., Any] | None, ...] = ()
    """A formula for its derivative in each operand. Without them, it must be `flat` or `picks`."""
    flat: bool = False
    """Whether its derivative is zero everywhere but at its `breaks`."""
    breaks: tuple[Callable[..., Any], ...] = ()
    """For each operand, a formula that is true wherever the op is not analytic in it: at a kink, a
    jump, a pole or the edge of its domain."""
    jumps: tuple[int, ...] = ()
    """The operands in which it is discontinuous at every break where no operand is zero."""
    poles: bool = False
    """Whether it can be infinite for finite operands."""
    enclose: Enclosure = at_points
    """What it can be over intervals, for a formula. A unary op with `slopes` must say."""
    primitives: tuple[str, ...] = ()
    """JAX's primitives that mean the same in a formula, besides one of its own name."""
    on_arrays: Callable[..., Array] | None = None
    """Its plain meaning on NumPy arrays. It is needed only where `real.fast` clamps or nudges
    values for the sake of judging, which would be wrong in the middle of a formula."""
    rounding: Rounding | None = None
    """How its primitive rounds, if that does not follow from `real`."""
    is_approximated: bool = False
    """Whether JAX's code for it is an approximation even over the reals. A formula of arrays then
    needs its definition too, as a formula of scalars does for every function."""
    in_formulas: bool = True
    """False if it means nothing over the reals."""
    picks: bool = False
    """Whether it picks the larger or smaller of two values, and so has a kink."""
    contexts_when_quick: bool = False
    """Whether XLA is known to compile it in several ways, so that a quick check tries them."""
    listed: Callable[[DType], lists.Pair] = lists.default
    """The values that a binary op's suite of shapes is filled with."""
    target: DType | None = None
    """For `convert`, which has a record for each dtype that it gives."""
    implementation: Callable[..., Any] | None = None
    """Runs in place of `function`."""
    arity: int = 0
    """Default: as many operands as `function` has positional-only parameters."""
    whole: Callable[..., Array] | None = None
    """If it is not elementwise: its correctly rounded result, from whole arrays."""
    formula: Callable[..., Any] | None = None
    """Or else its textbook formula, of the operands and a layout's options."""
    layouts: tuple[Layout, ...] = ()
    unit: Unit = "ulp"
    listed_as: str = ""
    """Its name here, if that is not its function's."""
    path: str = ""
    """For a function of JAX's own, its dotted name. `library` makes such records."""
    meaning: str = ""
    installed: bool = True
    """False if this jax lacks it. It still has its reference, and a check skips it."""
    takes: tuple[DType, ...] = ()
    definition: Callable[..., Any] | None = None
    """What it means for floats, as a formula in other records. It then needs no `slopes`,
    `breaks` or `enclose`, and `real` only makes it quicker alone."""
    ends: tuple[float, float] | None = None
    """Its limits at -inf and inf, if its `definition` is NaN at one of them."""
    open_integers: Callable[..., Any] | None = None
    """A formula that is true for the integers whose result JAX leaves to the device."""
    counts: tuple[int, ...] = ()
    """The operands that are int32, whatever the dtype of the others."""
    domain: Domains | Callable[[FloatFormat], Domains] = ()
    """For each operand, where it is tried unless the caller says. Only for a function that JAX or
    Arb cannot evaluate everywhere in a useful time."""
    integer_domain: Callable[[DType], Domains] | None = None
    sample: int | None = None
    """How many inputs a search takes, if the function or its reference is dear."""
    output: int | None = None
    """Which of the function's results it is, if there are several."""

    def __post_init__(self) -> None:
        if not self.arity:
            kinds = [p.kind for p in inspect.signature(self.function).parameters.values()]
            object.__setattr__(self, "arity", kinds.count(inspect.Parameter.POSITIONAL_ONLY))
        if not self.arity:
            raise ValueError(f"{self.name} needs an `arity`, or positional-only operands")
        if self.arity == 1 and self.slopes and self.enclose is at_points and not self.definition:
            raise ValueError(f"{self.name} needs a `Curve` to `enclose` it, or formulas are slow")

    @property
    def name(self) -> str:
        if self.listed_as:
            return self.listed_as
        return self.family if self.target is None else f"{self.family}_to_{self.target}"

    @property
    def family(self) -> str:
        """The name of its function in `ops`, or in JAX."""
        return self.path or self.function.__name__

    @property
    def elementwise(self) -> bool:
        return self.whole is None and self.formula is None

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return self.takes or DTYPES[self.function]

    @property
    def gradients(self) -> list[bool]:
        """For each operand, whether it has a derivative that is not zero throughout."""
        moves = self.picks or (self.definition is not None and not self.flat)
        each = [slope is not None for slope in self.slopes] or [moves] * self.arity
        return [has and index not in self.counts for index, has in enumerate(each)]

    def operands(self, dtype: DType) -> list[DType]:
        """The dtype of each operand, in a case of `dtype`."""
        return [np.dtype(np.int32) if i in self.counts else dtype for i in range(self.arity)]

    def dtype_among(self, dtypes: Sequence[DType]) -> DType | None:
        """The one dtype of these operands, `counts` aside, if it is among the op's."""
        counted = dict(enumerate(dtypes)) if len(dtypes) == self.arity else {}
        counts = [i for i in self.counts if i in counted and is_integer(counted[i])]
        first, *rest = (dtype for i, dtype in enumerate(dtypes) if i not in counts)
        return first if first in self.dtypes and set(rest) <= {first} else None

    def require(self, dtypes: Sequence[DType]) -> DType:
        if (dtype := self.dtype_among(dtypes)) is None:
            raise UsageTypeError(
                f"{self.name} takes operands of one dtype among {', '.join(map(str, self.dtypes))}; "
                f"got {' and '.join(map(str, dict.fromkeys(dtypes)))}"
            )
        return dtype

    def reference(self, dtypes: Sequence[DType]) -> Reference:
        """What the op means for operands of these dtypes."""
        if (dtype := self.require(dtypes)) in FORMATS:
            reference = self.real(FORMATS[dtype]) if callable(self.real) else self.real
        elif dtype.kind == "c":
            reference = self.complex
        else:
            reference = self.integer and replace(
                wrapping(self.integer), unspecified=self.open_integers
            )
        assert isinstance(reference, Reference), f"{self.name} has no meaning for {dtype}"
        return reference

    def domains(self, dtype: DType) -> Domains:
        """Its `domain`, which may depend on the format."""
        if dtype not in FORMATS:
            return self.integer_domain(dtype) if self.integer_domain and is_integer(dtype) else ()
        return self.domain(format_of(dtype)) if callable(self.domain) else self.domain

    def hard_inputs(self, dtype: DType) -> HardInputs | None:
        if dtype.kind == "c":
            return self.hard_complex
        return self.hard if dtype in FORMATS or self.target is not None else None


def lossless(
    fast: Callable[..., Array], exact: Callable[..., Any], *, monotonic: bool = False
) -> Reference:
    """The reference of an op that NumPy computes without error in any float dtype."""
    return Reference(fast=fast, exact=exact, lossless=True, native=fast, monotonic=monotonic)


def boolean(_: DType) -> DType:
    return BOOL


def real_part(dtype: DType) -> DType:
    return format_of(dtype).dtype if dtype.kind == "c" else dtype


def smooth(
    fast: Callable[..., Array],
    exact: Callable[..., Any],
    low: float = -np.inf,
    high: float = np.inf,
) -> Reference:
    """The reference of a unary op that is smooth `everywhere`, with results from `low` to `high`."""
    return Reference(fast=fast, exact=exact, range=(low, high), smooth=everywhere)


def at_zero(x: Any) -> Any:
    return x == 0


def at_unit_size(x: Any) -> Any:
    return abs(x) == 1


def at_integers(x: Any) -> Any:
    return ops.floor(x) == x


def at_ties(x: Any, y: Any) -> Any:
    return x == y


def everywhere(low: Array, _high: Array) -> Array:
    """For `Reference.smooth`: at most a domain's edge lies in a block, and the block's ends show it."""
    return np.ones(low.shape, bool)


def both_signs(*values: npt.ArrayLike) -> list[Array]:
    """Hard inputs of a unary op: these values and their negatives."""
    flat = np.concatenate([np.ravel(value) for value in values]).astype(np.float64)
    return [np.concatenate([flat, -flat])]


def spread(fmt: FloatFormat, rng: np.random.Generator, count: int = 256) -> Array:
    """Values of `fmt`, of both signs and from all of its normal binades, in float64."""
    size = np.ldexp(rng.uniform(1, 1.7, count), rng.integers(fmt.emin, fmt.emax + 1, count))
    return fmt.round(size * rng.choice([-1, 1], count)).astype(np.float64)


def exponent_limits(fmt: FloatFormat) -> Array:
    """The base-2 logarithms of where a result overflows, turns subnormal or rounds to zero."""
    lowest = fmt.emin - fmt.precision
    return np.array([lowest, lowest + 1, fmt.emin, fmt.emax, np.log2(fmt.max), fmt.emax + 2.0])
