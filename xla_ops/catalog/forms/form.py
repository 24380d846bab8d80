"""A `Form` is one call of a structural op: a choice of shapes, attributes and operands.

A structural op, such as `pad` or `gather`, goes wrong by its attributes rather than by its values.
Its record is a function that builds a form by asking `Choices` for each attribute. The first option
of an attribute is its default. A form is fully described by its shape and the attributes that
differ from their defaults, so it can be named in a config, built again, and shrunk.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from xla_ops.catalog.layouts import Layout, Shape
from xla_ops.catalog.record import Op
from xla_ops.numbers import formats
from xla_ops.numbers.formats import BOOL, COMPLEXES, FLOATS, INTEGERS, Array, DType

ORDERED = (*FLOATS, *INTEGERS, BOOL)
NUMBERS = (*FLOATS, *COMPLEXES, *INTEGERS)
ANY_DTYPE = (*NUMBERS, BOOL)

_Option = TypeVar("_Option")


@dataclass(frozen=True)
class Form:
    function: Callable[..., Any]
    """Takes the operands and then the settings. Unless there is a `want`, it is also the formula."""
    operands: Sequence[Array]
    settings: Sequence[Array] = ()
    """The operands that programs often hold as constants: indices, padding values and weights."""
    terms: int = 0
    """How many terms go into a result that may be rounded. With 0, every bit of it is specified."""
    want: Callable[..., Sequence[Array]] | None = None
    """The right results in NumPy, for an op that has no meaning over the reals."""
    neutral: Any = 0
    """The padding that changes no result, which a compiler may fold into the op."""


class Unfit(Exception):
    """The choices break a constraint of the op."""


@dataclass(frozen=True)
class Attribute:
    options: int
    crossed: bool
    """Whether even a quick check tries it together with each other crossed attribute."""


@dataclass
class Choices:
    """Answers a builder's questions, and makes its operands."""

    dtype: DType
    seed: int
    shape_of_rank: Callable[[range], Shape]
    given: Mapping[str, Any] = field(default_factory=dict)
    """The values of some attributes."""
    numbered: Mapping[str, int] = field(default_factory=dict)
    """For others, which of their options to take."""
    has_neighbours: bool = False
    """Whether other ops will be put around the form. See `neighbours`."""

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.seed)
        self.asked: dict[str, Attribute] = {}
        self.defaults: dict[str, Any] = {}
        self.chosen: dict[str, Any] = {}
        self._shape: Shape = ()

    def layout(self, form: Form) -> Layout:
        varied = {name: x for name, x in self.chosen.items() if x != self.defaults[name]}
        return Layout((self._shape,), varied, axis=0, length=form.terms)

    def shape(self, lowest_rank: int = 1, highest_rank: int = 4) -> Shape:
        ranks = range(lowest_rank, highest_rank + 1)
        self._shape = self.shape_of_rank(ranks)
        self.require(len(self._shape) in ranks)
        return self._shape

    def one_of(self, name: str, *options: _Option, crossed: bool = False) -> _Option:
        self.asked[name], self.defaults[name] = Attribute(len(options), crossed), options[0]
        value = self.given.get(name, options[self.numbered.get(name, 0)])
        # A number may be any that the op takes, but a word must be one that the builder knows.
        self.require(value in options or not isinstance(options[0], str))
        self.chosen[name] = value
        return value

    def flag(self, name: str) -> bool:
        return self.one_of(name, False, True)

    def axis(self, name: str, rank: int) -> int:
        return self.one_of(name, rank - 1, 0, rank // 2)

    def per_axis(
        self, name: str, rank: int, default: _Option, *others: _Option, crossed: bool = False
    ) -> tuple[_Option, ...]:
        """A value for each axis: each of `others` on the last, one on the first, or some on all."""
        rest = (default,) * (rank - 1)
        on_last = [(*rest, other) for other in others]
        on_first, on_all = (others[0], *rest), (others[::-1] * rank)[:rank]
        return self.one_of(name, (default,) * rank, *on_last, on_first, on_all, crossed=crossed)

    def order(self, name: str, rank: int) -> Shape:
        """An order of the axes. A rotation is not its own inverse, as the reversal is."""
        axes = tuple(range(rank))
        return self.one_of(name, axes, axes[::-1], axes[1:] + axes[:1])

    def require(self, constraint: object) -> None:
        if not constraint:
            raise Unfit

    def values(self, shape: Shape, dtype: DType | None = None) -> Array:
        """Values that use all their bits, with a few infinities, NaNs and zeros of both signs."""
        dtype = dtype or self.dtype
        if dtype.kind == "c":
            return formats.join(self.values((2, *shape), formats.format_of(dtype).dtype), dtype)
        if dtype not in formats.FORMATS:
            low, high = (0, 1) if dtype == BOOL else formats.integer_range(dtype)
            return np.asarray(self.rng.integers(low, high, shape, dtype, endpoint=True))
        # No subnormals: whether those survive is a matter of the elementwise ops.
        values = self.rng.uniform(0.25, 64, shape) * self.rng.choice([-1, 1], shape)
        specials = self.rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
        return np.where(self.rng.random(shape) < 0.03, specials, values).astype(dtype)

    def small_integers(self, shape: Shape, terms: int = 1) -> Array:
        """Values whose sums of `terms` products are exact in any order, and with TF32's operands."""
        if self.dtype.kind == "c":
            return formats.join(self.rng.integers(-5, 6, (2, *shape)).astype(float), self.dtype)
        if self.dtype in FLOATS and self.dtype.itemsize == 2:
            # Bfloat16 holds the integers up to 256, which such a sum passes at 16 standard deviations.
            is_kept = self.rng.random(shape) * terms < 64
            return np.asarray(self.rng.choice([-2, -1, 1, 2], shape) * is_kept).astype(self.dtype)
        low, high = (0, 2) if self.dtype == BOOL else (-9, 10)
        return np.asarray(self.rng.integers(low, high, shape)).astype(self.dtype)

    def distinct(self, shape: Shape) -> Array:
        """Integers in a random order, which repeat only where the dtype has too few."""
        return self.rng.permutation(math.prod(shape)).reshape(shape).astype(self.dtype)


Builder = Callable[[Choices], Form]


@dataclass(frozen=True, kw_only=True)
class Structural(Op):
    """The record of a structural op. Its `function` is the builder of its forms."""

    unit = "noise"
    has_forms = True
    arity: int = 1
    takes: tuple[DType, ...] = ANY_DTYPE
    in_formulas: bool = False
    contexts: tuple[str, ...] = ("jit", "constant")
    """Also "literal" if its forms have settings, and "fused" if it takes any values as operands."""
    is_collective: bool = False
    compiles_slowly: bool = False
    """If so, a quick check tries its attributes on small arrays only."""

    @property
    def family(self) -> str:
        return self.function.__name__.removesuffix("_")


WITH_SETTINGS = ("jit", "literal", "constant")
