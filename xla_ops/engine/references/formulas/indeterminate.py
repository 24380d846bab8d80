"""What a formula tends to, where as written it is 0 * inf, inf / inf, 0 / 0 or inf - inf.

Arb evaluates it at a few points that are extremely near the input. If all round
alike, that is taken for the limit. It is evidence and no proof, so it only ever lets a result be
measured that would otherwise be a fault.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from flint import arb

from xla_ops.domains.symbolic import enclosure, exact
from xla_ops.domains.symbolic.expressions import Expression
from xla_ops.numbers import balls, formats, reals
from xla_ops.numbers.exact_values import ExactValues
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.reals import Real

# Distances as negative powers of two, tried in turn. Logarithms need the second pair to settle, which
# exp cannot take. Arb has bits enough at the third for a cancellation of high order.
_DISTANCES = ((1100, 2300), (1 << 80, 3 << 80), (160, 340))


def limits(root: Expression, operands: Sequence[Array], dtype: DType) -> ExactValues:
    """NaN where there is none."""
    fmt = formats.format_of(dtype)
    found = ExactValues.near(np.full((1, operands[0].size), np.nan), 0.0, fmt)
    pending = np.flatnonzero(_is_indeterminate(root, operands))
    for distances in _DISTANCES:
        if not pending.size:
            break
        evaluate = exact.evaluator(root)
        wide = [formats.widen(operand[pending]) for operand in operands]
        moves = [operand.dtype in formats.FORMATS for operand in operands]
        first, *others = (
            balls.settle(
                partial(_beside, evaluate, way, moves),
                wide,
                fmt,
                parts=1,
                bounds=(-math.inf, math.inf),
                thorough=False,
            )
            for way in _approaches(distances, len(operands))
        )
        agree = np.all([other.want[0] == first.want[0] for other in others], axis=0)
        # What is left of the distance is no part of the limit.
        whole = np.abs(first.residue[0]) < 2.0**-30
        first.put(whole, ExactValues.near(first.want[:, whole], 0.0, fmt))
        first.either_sign |= first.want == 0
        found.put(pending[agree], first.at(agree))
        pending = pending[~agree]
    return found


def _is_indeterminate(root: Expression, operands: Sequence[Array]) -> Array:
    """Where arithmetic, and no function outside its domain, may make NaN of operands that are not."""
    lows, highs = enclosure.ends(operands)
    steps, born = enclosure.enclose_each(root, lows, highs), np.zeros(lows[0].shape, bool)
    for step, value in steps.items():
        if step.op in ("add", "sub", "mul", "div", "real_div"):
            born |= (value.nan | value.unknown) & ~(
                steps[step.args[0]].nan | steps[step.args[1]].nan
            )
    return born & ~np.isnan(lows).any(axis=0)


def _approaches(distances: tuple[int, int], arity: int) -> list[list[tuple[int, int]]]:
    """For each operand a distance and a side. Each operand in turn is nearer than the others."""
    near, nearer = distances
    orders = [[nearer if i == j else near for i in range(arity)] for j in range(-1, arity)]
    return [[(d, side) for d in order] for order, side in itertools.product(orders, (1, -1))]


def _beside(
    evaluate: Callable[..., Any],
    way: Sequence[tuple[int, int]],
    moves: Sequence[bool],
    *point: Real,
) -> Real:
    """A zero is approached from the side of its sign. The other side serves where that is undefined."""

    def moved(x: Real, distance: int, side: int, flip: int) -> Real:
        step = arb((1, -distance))
        if isinstance(x, float):
            return math.copysign(1, x) * (flip * step if x == 0 else 1 / step)
        # So near a number, no precision could tell the point from it.
        return x + flip * side * abs(x) * arb((1, -min(distance, 2400) // 4))

    for flip in (1, -1):
        steps = zip(point, way, moves, strict=True)
        value = evaluate(*(moved(x, *each, flip) if may else x for x, each, may in steps))
        if not reals.is_nan(value):
            break
    return value
