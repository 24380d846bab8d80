"""The record of an op, and helpers for writing one.

An `Op` holds an op's meaning, and takes its other fields from three small records. Conversions,
functions of JAX's library, reductions, structural ops and `matmul` are subclasses, each beside its
records.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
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
# A JAX function that is traced and read over the reals, and never run by XLA.
Formula = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Calculus:
    """How an op varies with its operands. Formulas are differentiated and bounded with this."""

    slopes: tuple[Formula | None, ...] = ()
    """The derivative in each operand. An op without slopes must set `flat` or `picks`."""
    flat: bool = False
    """Whether the derivative is zero everywhere but at the `breaks`."""
    picks: bool = False
    """Whether the op picks the larger or smaller of two values, and so has a kink."""
    breaks: tuple[Formula, ...] = ()
    """For each operand, a condition that holds at each kink, jump, pole and edge of the domain."""
    jumps: tuple[int, ...] = ()
    """The operands in which the op is discontinuous at every break where no operand is zero."""
    poles: bool = False
    """Whether the result can be infinite for finite operands."""
    enclose: Enclosure = at_points
    """Bounds the result over intervals. A unary op with `slopes` must give this."""


@dataclass(frozen=True, kw_only=True)
class Trials:
    """What to try an op on, besides random and special values."""

    hard: HardInputs | None = None
    hard_complex: HardInputs | None = None
    listed: Callable[[DType], lists.Pair] = lists.default
    """The values with which a binary op's suite of shapes fills its operands."""
    contexts_when_quick: bool = False
    """Whether XLA is known to compile the op in several ways, so that a quick check tries them."""


@dataclass(frozen=True, kw_only=True)
class FormulaRole:
    """How an op is read when a formula uses it."""

    in_formulas: bool = True
    """False if the op means nothing over the reals."""
    primitives: tuple[str, ...] = ()
    """JAX's primitives that mean the same, besides one of the op's own name."""
    on_arrays: Callable[..., Array] | None = None
    """The plain NumPy function, if `real.fast` clamps or nudges values for the sake of judging."""
    rounding: Rounding | None = None
    """How the primitive rounds, if that does not follow from `real`."""


class _OtherKinds:
    """What a plain op answers when it is asked for a field of one of the subclasses of `Op`."""

    unit: ClassVar[Unit] = "ulp"
    has_forms: ClassVar[bool] = False
    contexts: tuple[str, ...] = ()
    is_collective: bool = False
    compiles_slowly: bool = False
    target: DType | None = None
    rounded_product: Callable[..., Array] | None = None
    formula: Formula | None = None
    layouts: tuple[Layout, ...] = ()
    path: str = ""
    installed: bool = True
    definition: Formula | None = None
    is_approximated: bool = False
    counts: tuple[int, ...] = ()
    domain: Domains | Callable[[FloatFormat], Domains] = ()
    sample: int | None = None
    output: int | None = None


@dataclass(frozen=True)
class Op(Calculus, Trials, FormulaRole, _OtherKinds):
    function: Callable[..., Any]
    real: Reference | Callable[[FloatFormat], Reference] | None = None
    """The meaning for float operands, as a function of their format if that matters."""
    aliases: tuple[str, ...] = ()
    """The TensorFlow, XLA and NumPy names that differ by more than case and underscores."""
    integer: Callable[..., Array] | None = None
    """The meaning for integer and bool operands, before wrapping."""
    complex: Reference | None = None
    result: Callable[[DType], DType] = lambda dtype: dtype
    takes: tuple[DType, ...] = ()
    """The operands' dtypes. Default: those that the function in `ops` declares."""
    arity: int = 0
    """Default: as many operands as `function` has positional-only parameters."""
    implementation: Callable[..., Any] | None = None
    """Runs in place of `function`."""
    listed_as: str = ""
    """The op's name, if it is not the function's."""
    meaning: str = ""
    """The description that `xla-ops list` prints. Default: the function's docstring."""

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
        usual = self.family if self.target is None else f"{self.family}_to_{self.target}"
        return self.listed_as or usual

    @property
    def family(self) -> str:
        """The name of the function in `ops`, or in JAX."""
        return self.path or self.function.__name__

    @property
    def elementwise(self) -> bool:
        return self.unit == "ulp"

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return self.takes or DTYPES[self.function]

    @property
    def gradients(self) -> list[bool]:
        """For each operand, whether the op has a derivative in it that is not zero throughout."""
        varies = self.picks or (self.definition is not None and not self.flat)
        has_slope = [slope is not None for slope in self.slopes] or [varies] * self.arity
        return [present and index not in self.counts for index, present in enumerate(has_slope)]

    def operands(self, dtype: DType) -> list[DType]:
        """The dtype of each operand, in a case of `dtype`."""
        return [np.dtype(np.int32) if i in self.counts else dtype for i in range(self.arity)]

    def dtype_among(self, dtypes: Sequence[DType]) -> DType | None:
        """The dtype that all the operands but the `counts` share, if the op takes it."""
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
            reference = self.integer and wrapping(self.integer)
        assert isinstance(reference, Reference), f"{self.name} has no meaning for {dtype}"
        return reference

    def domains(self, _dtype: DType, /) -> Domains:
        """For each operand, the range in which it is tried. Empty if there is no limit."""
        return ()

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


def at_zero(x: jax.Array) -> jax.Array:
    return x == 0


def at_unit_size(x: jax.Array) -> jax.Array:
    return abs(x) == 1


def at_integers(x: jax.Array) -> jax.Array:
    return ops.floor(x) == x


def at_gamma_poles(x: jax.Array) -> jax.Array:
    return (x <= 0) & at_integers(x)


def by_zero(_: jax.Array, y: jax.Array) -> jax.Array:
    return y == 0


def at_ties(x: jax.Array, y: jax.Array) -> jax.Array:
    return x == y


def everywhere(low: Array, _high: Array) -> Array:
    """A `Reference.smooth` that accepts every block. An edge of the domain shows at a block's ends."""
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
