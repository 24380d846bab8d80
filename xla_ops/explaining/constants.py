"""Guesses the real number that a rounded literal stands for.

A port may multiply by 1/sqrt(96) where the reference divides by sqrt(96). Tracing rounds each of the
two, and from there on no value of the programs would agree. `compare` only allows for such a literal.
To find a small fault behind it, the literal has to be put right.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.explaining.traces import Run
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.program.program import Constant

# With those of GELU's tanh form. Their reciprocals are tried too.
_WELL_KNOWN = (
    math.sqrt(2),
    math.pi,
    math.log(2),
    math.log(10),
    math.sqrt(2 / math.pi),
    math.sqrt(2 * math.pi),
    0.044715,
)

# One number moves a value in proportion. The effects of several in one run may cancel.
_MOST_RUNS, MARGIN_FOR_ONE, _MARGIN_FOR_SEVERAL = 3, 1.25, 8.0


def refined(formula: ArrayFormula, operands: Sequence[Array], others: Sequence[Run] = ()) -> Run:
    """A run of a program in which literals have finer values, as far as those can be told."""
    literals, uncertain = dict(formula.literals), []
    programs = [formula.program, *(other.program for other in others)]
    lengths = {
        n for each in programs for e in each.all_equations() for x in e.results for n in x.shape
    }
    known = {
        float(other.literals.get(x, x.array).flat[0])
        for other in others
        for equation in other.program.all_equations()
        for x in equation.operands
        if isinstance(x, Constant) and x.is_float and x.size == 1
    }
    tiers = [*_candidates(np.array([*known]), np.array([*lengths], float))]
    for constant in formula.uncertain_literals:
        # A guess is a float64 itself.
        can_be_finer = constant.size == 1 and constant.dtype != formats.FLOAT64
        if can_be_finer and (value := _meant(constant, tiers)) is not None:
            literals[constant] = np.full(constant.shape, value)
        else:
            uncertain.append(constant)
    guessed = [x for x in formula.uncertain_literals if x in literals]
    return Run(formula.program, operands, literals, uncertain, guessed)


def _candidates(known: Array, lengths: Array) -> Iterator[Array]:
    """Sets of numbers, the likeliest first. A narrow literal could match a far-fetched one by chance."""
    for numbers in (
        known,
        np.outer(known, (2, 0.5)).ravel(),
        _WELL_KNOWN,
        lengths,
        np.sqrt(lengths),
        np.sqrt(abs(known)),
    ):
        sizes = np.abs(numbers)[np.isfinite(numbers) & (np.abs(numbers) > 1e-300)]
        yield np.concatenate([sizes, 1 / sizes])


def _meant(constant: Constant, tiers: Sequence[Array]) -> float | None:
    value = constant.array.astype(float).reshape(1)
    # A float32 candidate has been rounded itself.
    reach = formats.FORMATS[constant.dtype].ulp(value) / 2 + abs(value) * 2.0**-24
    for tier in tiers:
        if (near := np.unique(tier[abs(tier - abs(value)) <= reach])).size:
            return math.copysign(near[0], value[0]) if np.ptp(near) <= near[0] * 2.0**-50 else None
    return None


def moved(run: Run) -> Iterator[tuple[Run, float]]:
    """Runs with uncertain literals off by half a ULP, each with a margin. What the rounding of all of
    them can do to a value is the sum of the changes in these runs, times their margins."""
    # Equal literals were rounded alike, so they move together.
    distinct = [*dict.fromkeys(x.array.tobytes() for x in run.uncertain_literals)]
    for group in range(min(len(distinct), _MOST_RUNS)):
        changed, members = dict(run.literals), distinct[group::_MOST_RUNS]
        margin = MARGIN_FOR_ONE
        for constant in run.uncertain_literals:
            if (key := constant.array.tobytes()) in members:
                value = constant.array.astype(float)
                signs = np.random.default_rng(members.index(key)).choice([-1, 1], value.shape)
                half = formats.FORMATS[constant.dtype].ulp(value) / 2
                changed[constant] = np.asarray(
                    value.astype(run.dtype) + signs * half * (value != 0)
                )
                if len(members) > 1 or value.size > 1:
                    margin = _MARGIN_FOR_SEVERAL
        yield replace(run, literals=changed), margin
