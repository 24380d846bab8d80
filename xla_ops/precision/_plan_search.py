"""Ranks the steps of a function by their effect, and chooses those to keep."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from xla_ops.precision._plan_rewrite import Low, Switched, perturbed
from xla_ops.precision._plan_steps import Place, Steps

Kept = frozenset[Place]
# Effects span many orders of magnitude, and this many random cotangents give each within a factor
# of about two.
_PROBES = 8


def effects(steps: Steps, low: Low, args: list[Any], want: list[Any]) -> dict[Place, float]:
    """The squared relative error that each step alone causes in the results, to first order.

    The derivative of <cotangent, results> by a step's switch is the product of the cotangent with
    that step's error in the results. So one backward pass gives it for all steps, and for a normal
    cotangent its mean square is the squared norm of that error. An overflow has an infinite effect.
    """
    run, off = Switched(steps, low, perturbed), np.zeros(len(steps.primitives), np.float32)
    rng, cotangents = np.random.default_rng(0), {}
    for index, result in enumerate(want):
        if result.dtype == np.float32:
            norm = float(np.linalg.norm(result[np.isfinite(result)].astype(np.float64)))
            noise = rng.standard_normal((_PROBES, *result.shape), np.float32)
            cotangents[index] = noise / (max(norm, 1e-30) if norm else 1.0)

    @jax.jit
    def derivatives(off: jax.Array, consts: list[Any], args: list[Any], cotangents: Any) -> Any:
        def floats(switches: jax.Array) -> dict[int, jax.Array]:
            results = run(switches, consts, args)
            return {index: results[index] for index in cotangents}

        return jax.lax.map(jax.vjp(floats, off)[1], cotangents)[0]

    try:
        found = np.asarray(derivatives(off, list(steps.closed.consts), args, cotangents), float)
    except (ValueError, NotImplementedError):
        # A `while_loop` or a callback has no backward pass, and integers have no cotangent. The
        # search is then slower, but as sound, since it measures every choice.
        return dict.fromkeys(steps.primitives, 1.0)
    squares = np.nan_to_num(np.mean(found**2, axis=0), nan=np.inf)
    return dict(zip(steps.primitives, squares.tolist(), strict=True))


@dataclass
class Search:
    """Keeps as little of the products' work as it can, and after that as few other steps."""

    error: Callable[[Kept], float]
    effects: Mapping[Place, float]
    work: Mapping[Place, int]

    def ranked(self, products: bool) -> list[Place]:
        """The products or the other steps, with the most effect for their cost first."""
        places = [place for place in self.effects if (place.kind == "product") == products]
        return sorted(places, key=lambda p: -self.effects[p] / max(self.work.get(p, 1), 1))

    def within(self, budget: float) -> Kept:
        """A small set to keep. Keeping all steps must meet the budget."""
        products, others = self.ranked(products=True), self.ranked(products=False)
        kept = self._fewest(frozenset(others), products, budget)
        # The ranking does not know the metric. That matters most for the largest product.
        if largest := max(
            (p for p in products if p in kept), key=self.work.__getitem__, default=None
        ):
            rest = [place for place in products if place != largest]
            if self.error(frozenset(others + rest)) <= budget:
                without = self._fewest(frozenset(others), rest, budget)
                kept = min(kept, without, key=lambda kept: sum(self.work.get(p, 0) for p in kept))
        return self._fewest(kept.difference(others), others, budget)

    def extended(self, kept: Kept, ranking: Sequence[Place], budget: float) -> Kept:
        """Adds the shortest start of a ranking that meets the budget, or else all of it."""
        if self.error(kept) <= budget:
            return kept
        count = bisect.bisect_left(
            range(len(ranking)), True, key=lambda n: self.error(kept.union(ranking[:n])) <= budget
        )
        return kept.union(ranking[:count])

    def _fewest(self, fixed: Kept, ranking: Sequence[Place], budget: float) -> Kept:
        """Adds steps by rank, and then drops those that prove needless, the most costly first.

        They are dropped in batches that double after a success and halve after a failure, so that
        a poor ranking costs few runs.
        """
        kept = self.extended(fixed, ranking, budget)
        doubtful = [place for place in reversed(ranking) if place in kept]
        doubtful.sort(key=lambda place: -self.work.get(place, 0))
        size = 1
        while doubtful:
            batch = doubtful[:size]
            if self.error(kept.difference(batch)) <= budget:
                kept, doubtful, size = kept.difference(batch), doubtful[size:], 2 * size
            elif len(batch) > 1:
                size = len(batch) // 2
            else:
                doubtful = doubtful[1:]
        return kept
