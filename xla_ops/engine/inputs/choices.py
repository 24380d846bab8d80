"""The inputs of an elementwise function: all of them, a seeded sample, or the caller's own.

Each kind of `Inputs` yields its operands in chunks, which `Experiment.run` passes to the target.
`choose` picks the kind for `measure`'s `inputs` argument. Hard inputs are those that an op's record
in the catalogue lists as likely to go wrong, such as multiples of pi for sin.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xla_ops.catalog.record import HardInputs
from xla_ops.engine.inputs.spaces import Space
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array

CHUNK = 1 << 16
MAX_INPUTS = 1 << 36
# Float64 results are judged by Arb one at a time, so their samples are smaller.
_SAMPLE_64_BIT = 1 << 14
# The array length for a function that is too expensive to pad to `CHUNK`.
EXPENSIVE_LENGTH = 1 << 10

Operands = Sequence[Array]


class Inputs(ABC):
    exhaustive = False

    @property
    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def chunks(self) -> Iterator[Operands]:
        """Yields an array per operand: flat with at most `CHUNK` inputs, or shaped for one call."""

    @property
    def length(self) -> int:
        """The array length to run at. XLA's results can depend on it, so ours is always the same."""
        return CHUNK


@dataclass(frozen=True)
class Everything(Inputs):
    spaces: Sequence[Space]
    exhaustive = True

    @property
    def count(self) -> int:
        return math.prod(space.size for space in self.spaces)

    def chunks(self) -> Iterator[Operands]:
        for start in range(0, self.count, CHUNK):
            index = np.arange(start, min(start + CHUNK, self.count), dtype=np.uint64)
            # The last operand changes slowest, so that a chunk has few values of it.
            operands = []
            for space in self.spaces[:-1]:
                index, place = np.divmod(index, np.uint64(space.size))
                operands.append(space.at(place))
            yield [*operands, self.spaces[-1].at(index)]


@dataclass(frozen=True)
class Sample(Inputs):
    """Special values and hard inputs, which take up to half of it, and then random ones."""

    spaces: Sequence[Space]
    size: int
    hard: HardInputs | None
    seed: int
    grows: bool = False
    """Whether it gets larger than `size` rather than leave out a hard input."""
    landmarks: Operands | None = None
    """Inputs around a formula's zeros and poles, from `search.landmarks`."""
    run_at: int = CHUNK
    """The array length, which is shorter if the function is expensive."""

    @property
    def length(self) -> int:
        return self.run_at

    @property
    def count(self) -> int:
        if self.grows:
            return max(self.size, self._deliberate[0].size + 3 * self.size // 4)
        return self.size

    def chunks(self) -> Iterator[Operands]:
        rng = np.random.default_rng([self.seed, 1])
        for start in range(0, self.count, CHUNK):
            count = min(CHUNK, self.count - start)
            deliberate_parts = [operand[start : start + count] for operand in self._deliberate]
            yield [
                np.concatenate([head, space.draw(count - head.size, rng)])
                for head, space in zip(deliberate_parts, self.spaces, strict=True)
            ]

    @cached_property
    def _deliberate(self) -> Operands:
        """The inputs that are not random: special values, landmarks and hard inputs."""
        rng = np.random.default_rng([self.seed, 0])
        specials = [space.specials() for space in self.spaces]
        groups = [self._combinations(specials, rng)]
        special_count = within(self.spaces, groups[0])[0].size
        if len(self.spaces) > 1:
            for index, special in enumerate(specials):
                mixed = [space.draw(8 * special.size, rng) for space in self.spaces]
                mixed[index] = np.tile(special, 8)
                groups.append(mixed)
        if self.landmarks:
            groups.append(list(self.landmarks))
        if self.hard:
            groups += self._hard_with_neighbours(self.hard, rng)
        chosen = within(
            self.spaces, [np.concatenate(column) for column in zip(*groups, strict=True)]
        )
        room = (self.size + 1) // 2
        if self.grows or chosen[0].size <= room:
            return chosen
        # Special values go first, the basic ones ahead, but leave a quarter to the others.
        priority = rng.random(chosen[0].size)
        basic = np.all([_is_basic(operand[:special_count]) for operand in chosen], axis=0)
        priority[np.argsort(priority[:special_count] - basic)[: room - room // 4]] = -1
        kept = np.sort(np.argsort(priority, kind="stable")[:room])
        return [operand[kept] for operand in chosen]

    def _combinations(self, specials: Operands, rng: np.random.Generator) -> list[Array]:
        """Returns all combinations of special values, or a draw if they would swamp the sample."""
        if len(specials) > 2 and math.prod(values.size for values in specials) > self.size:
            drawn = [rng.choice(values, (self.size + 1) // 2) for values in specials]
            basic = [values[_is_basic(values)] for values in specials]
            if math.prod(values.size for values in basic) <= drawn[0].size:
                for column, fixed in zip(drawn, _grid(basic), strict=True):
                    column[: fixed.size] = fixed
            return drawn
        return _grid(specials)

    @np.errstate(all="ignore")
    def _hard_with_neighbours(
        self, hard: HardInputs, rng: np.random.Generator
    ) -> list[list[Array]]:
        dtypes = [space.dtype for space in self.spaces]
        first = formats.format_of(next(filter(formats.is_inexact, dtypes), formats.FLOAT64))
        # Hard inputs are worked out for formats with a sign and a few bits of precision.
        first = formats.FORMATS[formats.FLOAT16] if first.rare else first
        centres = [
            formats.rounded(values, dtype)
            if formats.is_inexact(dtype)
            else np.nan_to_num(values).astype(np.int64).astype(dtype)
            for values, dtype in zip(hard(first, rng), dtypes, strict=True)
        ]
        groups = [centres]
        for index, centre in enumerate(centres):
            if fmt := formats.FORMATS.get(centre.dtype):
                for step in (-1, 1) if len(centres) > 1 else (-2, -1, 1, 2):
                    beside = fmt.unrank(fmt.rank(centre) + step)
                    groups.append([*centres[:index], beside, *centres[index + 1 :]])
            elif len(centres) == 1 and formats.is_integer(centre.dtype):
                wide = centre.astype(np.int64)
                groups += [[(wide + step).astype(centre.dtype)] for step in (-1, 1)]
        return groups


@dataclass(frozen=True)
class ByScalar(Inputs):
    """A sample with few values of the last operand, for contexts where each costs a call."""

    sample: Sample
    scalars: int

    @cached_property
    def _operands(self) -> Operands:
        *others, last = next(self.sample.chunks())
        space, rng = self.sample.spaces[-1], np.random.default_rng([self.sample.seed, 3])
        specials = space.specials()
        # Compilers treat a few values in special ways, and those come first among the specials.
        values = np.concatenate(
            [specials[: self.scalars // 2], specials[-4:], space.draw(self.scalars, rng)[::2]]
        )[: self.scalars]
        if not others:
            return [values]
        per_scalar = max(self.sample.size // values.size, 1)
        scalars = np.repeat(values, per_scalar)
        columns = []
        for space, operand in zip(self.sample.spaces, others, strict=False):
            column = operand[rng.integers(last.size, size=(values.size, per_scalar))]
            special = space.specials()[: per_scalar // 4]
            column[:, : special.size] = special
            if operand.dtype == values.dtype:
                column[:, -1] = np.where(space.contains(values), values, column[:, -1])
            columns.append(column.ravel())
        return [*columns, scalars]

    @property
    def count(self) -> int:
        return self._operands[0].size

    def chunks(self) -> Iterator[Operands]:
        return Given(self._operands).chunks()


@dataclass(frozen=True)
class Given(Inputs):
    """The caller's own inputs, as flat arrays. `repeat_to` sets the array length to run at."""

    operands: Operands
    repeat_to: int | None = None

    @property
    def count(self) -> int:
        return self.operands[0].size

    @property
    def length(self) -> int:
        return self.repeat_to or min(self.count, CHUNK)

    def chunks(self) -> Iterator[Operands]:
        for start in range(0, self.count, self.length):
            yield [operand[start : start + self.length] for operand in self.operands]


def _grid(values: Operands) -> list[Array]:
    return [grid.ravel() for grid in np.meshgrid(*values, indexing="ij")]


def _is_basic(values: Array) -> Array:
    """Marks the zeros, ones, infinities and NaNs."""
    sizes = np.abs(formats.split(values))
    return np.asarray((np.isin(sizes, (0, 1)) | ~np.isfinite(sizes)).all(axis=0))


def within(spaces: Sequence[Space], operands: Operands) -> Operands:
    """Keeps the inputs whose operands all lie in their spaces."""
    inside = np.all(
        [s.contains(operand) for s, operand in zip(spaces, operands, strict=True)], axis=0
    )
    return [operand[inside] for operand in operands]


def choose(
    inputs: Given | str | int,
    spaces: Sequence[Space],
    hard: HardInputs | None,
    seed: int,
    sample: int | None = None,
) -> Inputs:
    """Returns the inputs for `measure`'s `inputs` argument. Arrays must already be a `Given`."""
    if isinstance(inputs, Given):
        given = Given(within(spaces, inputs.operands), inputs.repeat_to)
        if not given.count:
            where = " inside the domain" if inputs.count else ""
            raise UsageError(f"there is nothing to judge: the given arrays hold no input{where}")
        return given
    everything = Everything(spaces)
    if inputs == "auto":
        wide = any(formats.is_inexact(s.dtype) and formats.needs_x64(s.dtype) for s in spaces)
        size = min(sample or CHUNK, _SAMPLE_64_BIT if wide else CHUNK)
        if everything.count <= CHUNK:
            return everything
        return Sample(spaces, size, hard, seed, grows=True)
    if inputs != "all" and (
        isinstance(inputs, bool) or not isinstance(inputs, int | np.integer) or inputs < 1
    ):
        raise UsageError(
            f"inputs must be 'auto', 'all', a positive number or a tuple of arrays; got {inputs!r}"
        )
    count = everything.count if inputs == "all" else int(inputs)
    if count > MAX_INPUTS:
        raise UsageError(
            f"that is {count:,} inputs, and the limit is 2^36 ({MAX_INPUTS:,}). Narrow the "
            "domain, use a smaller dtype, or take a sample with inputs 'auto' or a smaller number"
        )
    return everything if count >= everything.count else Sample(spaces, count, hard, seed)
