"""Draws the operands of each call of an array function, in the shapes of the caller's arguments.

`Families` applies the `recipes` to the arguments, together or each in turn, and keeps the values in
their domains. It yields the mildest first, and then climbs toward the ends of the format's range.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from xla_ops.engine import threads
from xla_ops.engine.inputs import hard_matrices, recipes
from xla_ops.engine.inputs.choices import Inputs
from xla_ops.engine.inputs.constraints import MATRIX_DOMAINS, Constraint, inside
from xla_ops.engine.inputs.scales import ScaleRange, climb
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, FloatFormat
from xla_ops.program.program import Equation

GIVEN = "given"
# Where a formula overflows even float64, large values are tried at these fractions of their size.
_STRENGTHS = (1, 1 / 8, 1 / 64)
# The powers of two that scale the cotangents: with float32's range throughout, and with less.
_COTANGENTS = {"large cotangents": 17, "small cotangents": -27}
_NARROW_COTANGENTS = {"large cotangents": 5}
# Normal samples are kept for the next family if all arguments together have at most so many elements.
_MOST_KEPT = 1 << 23


class Drawn(list[Any]):
    """The operands of one call."""

    family: str = GIVEN
    masks: bool = False
    """Whether some values are -inf, which only some formulas are meant to take."""
    has_ties: bool = False
    """Whether many values are equal, zero or round, and so likely to sit on a kink."""
    exponent: int = 0
    """The power of two that they were scaled by, if they only probe the function's range."""
    limit: str = ""
    """How the function broke on such operands. The metric fills this in."""


@dataclass(frozen=True, kw_only=True)
class Slot:
    """One array among the arguments."""

    shape: tuple[int, ...]
    dtype: Any
    group: str
    """The name of what is made large along with it."""
    given: Any = None
    fixed: bool = False
    domain: Constraint | None = None
    is_cotangent: bool = False
    is_complex: bool = False
    """Whether its last axis holds real and imaginary parts."""

    @property
    def given_sizes(self) -> Array | None:
        """An array in `given_shape` that is zero where the given one is."""
        return abs(self.given).max(-1) if self.is_complex and self.given is not None else self.given

    @property
    def given_shape(self) -> tuple[int, ...]:
        return self.shape[:-1] if self.is_complex else self.shape

    @property
    def given_dtype(self) -> Any:
        return np.result_type(self.dtype, np.complex64) if self.is_complex else self.dtype

    def __post_init__(self) -> None:
        is_square = len(self.given_shape) >= 2 and self.given_shape[-1] == self.given_shape[-2]
        if self.domain in MATRIX_DOMAINS and not (is_square and self.dtype in formats.FORMATS):
            raise UsageError(
                f'the domain "{self.domain}" is for square matrices, and {self.group} is '
                f"{self.given_dtype}{list(self.given_shape)}"
            )


def _stored(values: Array, slot: Slot) -> Array:
    fmt = formats.FORMATS[slot.dtype]
    low, high = -fmt.max, fmt.max
    if slot.domain in MATRIX_DOMAINS and slot.is_complex:
        values = hard_matrices.with_phases(inside(values[..., 0], slot.domain), values[..., 1])
    elif slot.domain is not None:
        values = inside(values, slot.domain)
    if isinstance(slot.domain, tuple):
        # The ends, rounded inward.
        ends = np.clip(slot.domain, low, high)
        rounded = fmt.round(ends)
        outside = np.array([1, -1]) * (ends - formats.widen(rounded)) > 0
        low, high = formats.widen(fmt.unrank(fmt.rank(rounded) + outside * np.array([1, -1])))
    if values.size and low <= values.min() and values.max() <= high:
        return fmt.round(values)
    return fmt.round(np.where(np.isinf(values), values, np.clip(values, low, high)))


def _is_bounded(slot: Slot) -> bool:
    return isinstance(slot.domain, tuple) and bool(np.isfinite(slot.domain).all())


def _is_drawn_integer(slot: Slot) -> bool:
    """Integers and bools keep their given values, unless they have a domain to be drawn from."""
    return slot.dtype not in formats.FORMATS and isinstance(slot.domain, tuple) and not slot.fixed


def _at_small_end(slot: Slot, normal: Array, _: FloatFormat, __: float) -> Array:
    """What `inside` maps to a few times the end of the domain that is nearest to zero."""
    assert isinstance(slot.domain, tuple)
    near, far = sorted(slot.domain, key=abs)
    return normal * near / far


@dataclass(frozen=True)
class Families(Inputs):
    slots: Sequence[Slot]
    seed: int
    usable: Callable[[Drawn], bool] = field(repr=False)
    """Whether the reference can judge them."""
    hard: bool = True
    label: str = ""
    first_operands: Sequence[tuple[str, Array]] = ()
    """Further values for the first operand, each with the name of its family. They come last."""
    thresholds: Sequence[float] | None = None
    """The constants of the function and its formula. With None, as for an op in a check, only the
    basic families are tried."""
    climbs: Callable[[], bool] = lambda: False
    """Whether to go on to the far scales, once the other families are done."""
    linear_algebra: Sequence[Equation] = ()
    """The factorisations and solves in the function and its formula."""
    works_ahead: bool = False
    """Whether the next family is made, and asked whether it is usable, while one is being judged."""
    scale_range: ScaleRange = field(default_factory=ScaleRange)
    """What the climb found."""
    _samples: dict[int, tuple[tuple[int, ...], Array]] = field(default_factory=dict, repr=False)
    count = 0

    def chunks(self) -> Iterator[Drawn]:
        others: list[Any] | None = None
        for drawn in self._usual():
            others = drawn[1:] if others is None else others
            yield drawn
        for family, first in self.first_operands:
            drawn = Drawn([first, *(others or ())])
            drawn.family = family
            if self.usable(drawn):
                yield drawn

    def _usual(self) -> Iterator[Drawn]:
        """The given arrays, and then the families, the mildest first."""
        free = [
            s for s in self.slots if not s.fixed and s.dtype in formats.FORMATS and all(s.shape)
        ]
        varied = free + [slot for slot in self.slots if _is_drawn_integer(slot)]
        if any(slot.given is not None for slot in varied) or not varied or not self.hard:
            yield self._drawn(GIVEN, 0, {}, given=True)
        if not self.hard or not varied:
            return
        ordinary = chain(self._all_together(free), self._large_and_special(free))
        yield from threads.one_ahead(ordinary) if self.works_ahead else ordinary
        yield from self._far_scales(free)
        yield from self._scaled_cotangents()

    def _all_together(self, free: Sequence[Slot]) -> Iterator[Drawn]:
        families = (
            recipes.TOGETHER
            if self.thresholds is None
            else recipes.TOGETHER | recipes.ALSO_TOGETHER
        )
        for number, (family, make) in enumerate(families.items()):
            further = recipes.IN_FLOAT64.get(family, make)
            by_slot = {id(s): further if s.dtype == formats.FLOAT64 else make for s in free}
            drawn = self._drawn(family, number, by_slot)
            if self.usable(drawn) or not number:
                yield drawn
            if not number:
                yield from self._hard_matrices(free)
        if self.thresholds:
            makers = {
                id(s): partial(
                    recipes.at_thresholds, thresholds=self.thresholds, fmt=formats.FORMATS[s.dtype]
                )
                for s in free
            }
            if self.usable(drawn := self._drawn("constants of the program", 0, makers)):
                yield drawn

    def _hard_matrices(self, free: Sequence[Slot]) -> Iterator[Drawn]:
        """Each matrix argument in turn is a hard one, since a hard right-hand side could hide it."""
        slots = [
            slot
            for slot in free
            if slot.domain in MATRIX_DOMAINS
            or (
                self.linear_algebra
                and slot.domain is None
                and min(slot.given_shape[-2:], default=0) > 1
                and len(slot.given_shape) > 1
            )
        ]
        groups = {slot.group: [s for s in slots if s.group == slot.group] for slot in slots}
        for group, members in groups.items():
            for family in hard_matrices.FAMILIES:
                drawn = self._drawn(family + (f" in {group}" if len(groups) > 1 else ""), 0, {})
                drawn.has_ties = family in hard_matrices.TIED
                for index, slot in enumerate(self.slots):
                    if any(slot is member for member in members):
                        drawn[index] = self._hard_matrix(family, index, slot)
                if self.usable(drawn):
                    yield drawn

    def _hard_matrix(self, family: str, index: int, slot: Slot) -> Array:
        fmt, normal = formats.FORMATS[slot.dtype], self._normal((self.seed, index, 0), slot)
        if not slot.is_complex:
            return fmt.round(hard_matrices.make(family, normal, fmt, self._domain(slot)))
        matrix = hard_matrices.make(family, normal[..., 0], fmt, self._domain(slot))
        return fmt.round(hard_matrices.with_phases(matrix, normal[..., 1]))

    def _domain(self, slot: Slot) -> Constraint | None:
        if slot.domain != "triangular":
            return slot.domain
        return hard_matrices.side_of_triangle(slot.given_sizes, self.linear_algebra)

    def _large_and_special(self, free: Sequence[Slot]) -> Iterator[Drawn]:
        groups = {slot.group: [s for s in free if s.group == slot.group] for slot in free}
        if bounded := [*filter(_is_bounded, free)]:
            yield from self._strongest(
                "the whole domain", 0, dict.fromkeys(map(id, bounded), recipes.spread)
            )
        if off_zero := [
            s for s in bounded if isinstance(s.domain, tuple) and s.domain[0] * s.domain[1] > 0
        ]:
            yield from self._strongest(
                "the small end of the domain",
                0,
                {id(s): partial(_at_small_end, s) for s in off_zero},
            )
        if len(groups) > 1:
            for sign, family in ((1, "opposed offsets"), (-1, "opposed offsets, reversed")):
                makers = {
                    id(s): partial(recipes.shifted, sign if s.group == free[0].group else -sign)
                    for s in free
                }
                yield from self._strongest(family, 0, makers)
        for number, (group, members) in enumerate(groups.items(), len(recipes.TOGETHER)):
            suffix = f" in {group}" if len(groups) > 1 else ""
            for family, large in recipes.LARGE.items():
                yield from self._strongest(
                    family + suffix, number, dict.fromkeys(map(id, members), large)
                )
            specials = (
                recipes.SPECIAL
                if self.thresholds is None
                else recipes.SPECIAL | recipes.ALSO_SPECIAL
            )
            # Each method of factorising spreads a NaN in its own way, and none takes a mask.
            for family, (axes, make) in () if self.linear_algebra else specials.items():
                # A mask needs an infinity, and a NaN needs no axis.
                able = [
                    slot
                    for slot in members
                    if slot.domain is None
                    and len(slot.shape) >= axes
                    and (not axes or formats.FORMATS[slot.dtype].has_inf)
                ]
                if able:
                    largest = max(able, key=lambda slot: math.prod(slot.shape))
                    drawn = self._drawn(family + suffix, number, {id(largest): make})
                    drawn.masks = bool(axes)
                    if self.usable(drawn):
                        yield drawn

    def _far_scales(self, free: Sequence[Slot]) -> Iterator[Drawn]:
        scaled = [
            s
            for s in free
            if s.dtype in formats.FLOATS and not (_is_bounded(s) or isinstance(s.domain, str))
        ]
        if not scaled:
            return
        fmt = min((formats.FORMATS[slot.dtype] for slot in scaled), key=lambda each: each.max)
        limits: dict[int, str | None] = {}
        for direction in (1, -1):
            held = 0
            for exponent in climb(fmt, direction, self.scale_range, limits.get):
                if not self.climbs():
                    return
                if self.linear_algebra and abs(exponent) > fmt.emax // 3:
                    # Only LAPACK's own scaling keeps the squares in a norm in range out there.
                    self.scale_range.exponents[direction] = held
                    break
                make = partial(np.multiply, 2.0**exponent)
                drawn = self._drawn(
                    f"scale {2.0**exponent:.0e}", 0, dict.fromkeys(map(id, scaled), make)
                )
                drawn.exponent = exponent
                if self.usable(drawn):
                    yield drawn
                    limits[exponent] = drawn.limit
                    held = held if drawn.limit else exponent

    def _scaled_cotangents(self) -> Iterator[Drawn]:
        """A backward pass is linear in its cotangents, which loss scaling and a mean move far from 1."""
        cotangents = [slot for slot in self.slots if slot.is_cotangent]
        fmts = [formats.FORMATS[s.dtype] for s in self.slots if s.dtype in formats.FORMATS]
        has_room = all(fmt.emax > 100 for fmt in fmts)
        for family, exponent in (_COTANGENTS if has_room else _NARROW_COTANGENTS).items():
            if cotangents and self.climbs():
                make = partial(np.multiply, 2.0**exponent)
                drawn = self._drawn(family, 0, dict.fromkeys(map(id, cotangents), make))
                drawn.exponent = exponent
                if self.usable(drawn):
                    yield drawn

    def _strongest(
        self, family: str, number: int, makers: Mapping[int, recipes.Large]
    ) -> Iterator[Drawn]:
        """The strongest form of a family that the reference can judge, if there is one."""
        for strength in _STRENGTHS:
            weakened = {
                id(s): lambda x, s=s, k=strength: makers[id(s)](x, formats.FORMATS[s.dtype], k)
                for s in self.slots
                if id(s) in makers
            }
            if self.usable(drawn := self._drawn(family, number, weakened)):
                yield drawn
                return

    def _drawn(
        self,
        family: str,
        number: int,
        makers: Mapping[int, Callable[..., Array]],
        given: bool = False,
    ) -> Drawn:
        drawn = Drawn()
        drawn.family, drawn.has_ties = family + self.label, family in recipes.TIED
        for index, slot in enumerate(self.slots):
            varies = (not slot.fixed and slot.dtype in formats.FORMATS) or _is_drawn_integer(slot)
            seed = (self.seed, index, number if varies else 0)
            if slot.given is not None and (given or not varies):
                drawn.append(slot.given)
            elif slot.dtype in formats.FORMATS:
                make = makers.get(id(slot), np.asarray)
                values = np.asarray(make(self._normal(seed, slot)))
                drawn.append(_stored(values, replace(slot, domain=self._domain(slot))))
            else:
                low, high = map(int, slot.domain) if isinstance(slot.domain, tuple) else (0, 1)
                integers = np.random.default_rng(seed).integers(
                    low, high, slot.shape, endpoint=True
                )
                drawn.append(np.asarray(integers, slot.dtype))
        return drawn

    def _normal(self, seed: tuple[int, ...], slot: Slot) -> Array:
        """Several families in a row start from the same sample, so a slot's last one is kept."""
        last_seed, sample = self._samples.get(id(slot), (None, None))
        if sample is None or last_seed != seed:
            sample = np.asarray(np.random.default_rng(seed).normal(size=slot.shape))
            if sum(math.prod(each.shape) for each in self.slots) <= _MOST_KEPT:
                self._samples[id(slot)] = seed, sample
        return sample
