"""Looks for the worst inputs where there are too many to try them all.

Before a run, `landmarks` finds where a formula changes its behaviour, since a formula has no list
of hard inputs. After the sample has run, `Search` tries a few rounds of inputs near those with the
largest errors so far. `measure` uses both for `inputs="auto"`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from xla_ops.engine.inputs.choices import Operands, within
from xla_ops.engine.inputs.spaces import Space
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.reference import Reference

_ROUNDS = 6
_PER_ROUND = 1024
_MAX_BRACKETS = 96


def landmarks(
    reference: Reference, spaces: Sequence[Space], dtype: DType, rng: np.random.Generator
) -> list[Array]:
    """Returns inputs around a formula's zeros, poles, overflows and underflows.

    Along lines on which one float operand varies, each change in the kind of result is bisected.
    """
    points = [[np.empty(0, space.dtype) for space in spaces]]
    for axis, space in enumerate(spaces):
        if not (fmt := formats.FORMATS.get(space.dtype)):
            continue
        lines, length = (1, 2048) if len(spaces) == 1 else (4, 256)
        operands = [np.repeat(other.draw(2 * lines, rng)[:lines], length) for other in spaces]
        ranks = np.sort(fmt.rank(space.draw(lines * length, rng)).reshape(lines, length)).ravel()

        def kinds(
            places: Array, ranks: Array, axis: int = axis, operands: list[Array] = operands
        ) -> Array:
            point = [operand[places] for operand in operands]
            point[axis] = formats.FORMATS[spaces[axis].dtype].unrank(ranks)
            return _class_of(reference.rounded(point, dtype))

        seen = kinds(np.arange(ranks.size), ranks)
        places = np.flatnonzero((seen[:-1] != seen[1:]) & (ranks[:-1] < ranks[1:]))
        places = rng.permutation(places)[:_MAX_BRACKETS]
        low, high = ranks[places], ranks[places + 1]
        while (low + 1 < high).any():
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            same = kinds(places, middle) == seen[places]
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        steps = np.array([0, *(side * 4**power for side in (-1, 1) for power in range(8))])
        point = [np.repeat(operand[places], steps.size) for operand in operands]
        point[axis] = fmt.unrank((low[:, np.newaxis] + steps).ravel())
        points.append(point)
    return [np.concatenate(column) for column in zip(*points, strict=True)]


def _class_of(results: Array) -> Array:
    """Numbers the classes of results: NaN, and zero, subnormal, normal or infinite of each sign."""
    wide = formats.split(results)[0].astype(np.float64)
    tiny = formats.FORMATS[results.dtype].tiny if results.dtype in formats.FORMATS else 1
    size = np.abs(wide)
    return np.where(
        np.isnan(wide), 0, np.copysign(1 + (size > 0) + (size >= tiny) + np.isinf(size), wide)
    )


@dataclass(frozen=True)
class Search:
    spaces: Sequence[Space]
    seed: int

    def rounds(self) -> list[Callable[[Operands], Operands]]:
        """Returns a function per round, which draws inputs from one ULP to a binade off the
        leaders.
        """
        rng = np.random.default_rng([self.seed, 2])

        def around(leaders: Operands) -> Operands:
            picks = rng.integers(leaders[0].size, size=_PER_ROUND)
            return within(self.spaces, [_perturbed(operand[picks], rng) for operand in leaders])

        return [around] * _ROUNDS


def _perturbed(values: Array, rng: np.random.Generator) -> Array:
    if not formats.is_inexact(values.dtype):
        return values
    fmt = formats.format_of(values.dtype)
    ranks = fmt.rank(fmt.round(formats.split(values)))
    # Most of the gain lies far out, among inputs that round differently.
    reach = 2.0 ** (fmt.precision * np.sqrt(rng.random(ranks.shape)) - 1)
    return formats.join(
        fmt.unrank(ranks + np.rint(rng.uniform(-1, 1, ranks.shape) * reach).astype(np.int64)),
        values.dtype,
    )
