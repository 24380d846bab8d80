"""Finds which steps of a float32 function must stay in float32."""

import functools
import linecache
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from xla_ops.errors import UsageError, UsageTypeError, unknown
from xla_ops.precision._plan_record import Plan, Step
from xla_ops.precision._plan_rewrite import FORMATS, Low, Switched, chosen, rewritten
from xla_ops.precision._plan_search import Kept, Search, effects
from xla_ops.precision._plan_steps import Place, Steps, require_float32, steps_of
from xla_ops.precision._tracing import is_array, of_arrays
from xla_ops.precision._units import unit_named
from xla_ops.precision._unseen import accepted_names
from xla_ops.program import jaxprs

Metric = Callable[[Any, Any], Any]
# XLA may order sums in `plan.fn` otherwise than in the search's program, which moves the error a
# little. If that breaks the budget, steps are added for these fractions of it in turn.
_MARGINS = (0.9, 0.7, 0.3)


def plan(
    fn: Callable[..., Any],
    *args: object,
    low: str = "bfloat16",
    metric: Metric | None = None,
    budget: float | None = None,
    device: str | None = None,
    accept: Iterable[str] | str = (),
) -> Plan:
    """Finds a small set of steps to keep in float32, so that the rest can run in a low format.

    Args:
      fn: A float32 function that can be jitted. Arguments that are not arrays are static.
      *args: Typical arguments. The plan is measured on these alone.
      low: "bfloat16", "float16", or "tensorfloat32", which affects only products.
      metric: A function of `(got, want)`, each shaped as `fn`'s result with NumPy arrays, that gives
        a number, smaller for better. The default is the relative RMS error of the worst array.
      budget: The most that the metric may be. The default is a third of its value with all low.
      device: A device that `mma` takes, such as "H100". Low products go through its matrix unit.
      accept: Names of primitives, custom-call targets or kernels that may run as they are.

    Returns:
      The plan. Its `fn` is the rewritten function, and its `met` says whether the budget holds.
    """
    lowering, accepted = _low_named(low, device), accepted_names(accept)
    _check(fn, metric, budget)
    if any(isinstance(x, jax.ShapeDtypeStruct | jax.core.Tracer) for x in jax.tree.leaves(args)):
        raise UsageTypeError("plan runs the function, so it needs real arrays, outside of `jit`")
    args = jax.tree.map(lambda leaf: jax.device_put(leaf) if is_array(leaf) else leaf, args)
    flat, arrays = of_arrays(fn, args, {})
    closed, shapes = jaxprs.trace(flat, *arrays)
    for result in jax.tree.leaves(shapes):
        require_float32(result.dtype, "a result")
    if not jax.tree.leaves(shapes):
        raise UsageError("the function returns no array, so there is no error to measure")
    steps = steps_of(closed, lowering.only_products, accepted)
    everything = frozenset(steps.primitives)

    @functools.cache
    def planned(kept: Kept) -> Callable[..., Any]:
        return rewritten(fn, lowering, everything - kept, accepted)

    want = jax.device_get(planned(everything)(*args))
    score = functools.partial(_score, metric or _relative_rms, want)
    if score(want) == math.inf:
        raise UsageError("the metric is NaN or infinite for the float32 result against itself")
    measured = functools.cache(lambda kept: score(planned(kept)(*args)))
    all_low_error = measured(frozenset())
    if budget is None and all_low_error == math.inf:
        raise UsageError(f"the error with all steps in {low} is not finite, so give a budget")
    budget = all_low_error / 3 if budget is None else float(budget)

    run, consts = jax.jit(Switched(steps, lowering, chosen)), jax.device_put(list(closed.consts))

    @functools.cache
    def estimated(kept: Kept) -> float:
        # The result of a product that is kept is not rounded either.
        is_low = [kept.isdisjoint({p, p._replace(kind="product")}) for p in steps.primitives]
        results = run(np.array(is_low, np.float32), consts, arrays)
        return score(jax.tree.unflatten(jax.tree.structure(shapes), results))

    kept: Kept = frozenset()
    if all_low_error > budget:
        ranks = effects(steps, lowering, arrays, jax.tree.leaves(want))
        kept = _verified(Search(estimated, ranks, steps.work), measured, budget)
    in_order = [place for place in steps.primitives if place in kept]
    described = [_step(steps, place, estimated(kept - {place})) for place in in_order]
    return Plan(
        fn=planned(kept),
        low=lowering.format,
        device=lowering.device,
        budget=budget,
        error=measured(kept),
        all_low_error=all_low_error,
        kept=tuple(sorted(described, key=lambda step: -step.error_if_low)),
        steps=len(everything),
        products=len(steps.work),
    )


def _verified(search: Search, measured: Callable[[Kept], float], budget: float) -> Kept:
    """The search's choice if the real function meets the budget with it, or else the best tried."""
    ranking = search.ranked(products=False) + search.ranked(products=True)
    everything = frozenset(ranking)
    # Two programs need not agree to the last bit even with nothing low.
    floor = search.error(everything)
    tried = [frozenset(), search.within(max(budget, floor))]
    for margin in _MARGINS:
        if measured(tried[-1]) > budget:
            tried.append(search.extended(tried[-1], ranking, max(margin * budget, floor)))
    return min([*tried, everything], key=lambda kept: max(measured(kept), budget))


def _low_named(low: str, device: str | None) -> Low:
    name = getattr(low, "__name__", str(low)).strip().lower()
    if name not in FORMATS:
        raise unknown("low format", low, FORMATS)
    if device is None:
        return Low(name, None)
    unit = unit_named(device)
    if name.replace("tensorfloat32", "float32") not in unit.adders:
        raise UsageError(f"the matrix unit of the {unit} takes no {name}")
    return Low(name, str(device).strip())


def _check(fn: object, metric: object, budget: object) -> None:
    if not callable(fn):
        raise UsageTypeError(f"plan takes a function, got {type(fn).__name__}")
    if metric is not None and not callable(metric):
        raise UsageTypeError(f"metric takes a function of (got, want), got {metric!r}")
    if budget is not None and not _number(budget, "budget must be") >= 0:
        raise UsageError(f"budget must be zero or more, got {budget!r}")


def _number(value: Any, demand: str) -> float:
    plain = value.item() if is_array(value) and value.size == 1 else value
    if isinstance(plain, bool) or not isinstance(plain, numbers.Real):
        got = f"{value.dtype}{list(value.shape)}" if is_array(value) else repr(value)
        raise UsageTypeError(f"{demand} one real number, got {got}")
    return float(plain)


def _score(metric: Metric, want: Any, got: Any) -> float:
    """The metric, with NaN as the worst. It gets copies, which it may write to."""
    with np.errstate(all="ignore"):
        error = _number(metric(*jax.tree.map(np.array, (got, want))), "the metric must give")
    return math.inf if math.isnan(error) else error


def _relative_rms(got: Any, want: Any) -> float:
    errors = [0.0]
    for ours, right in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        wide = right.astype(np.result_type(right, np.float64))
        same = (ours == right) | (np.isnan(ours) & np.isnan(right))
        if not same.all():
            size = np.linalg.norm(wide[np.isfinite(wide)])
            errors.append(float(np.linalg.norm((ours - wide)[~same]) / size))
    return float(np.max(errors))


def _step(steps: Steps, place: Place, error_if_low: float) -> Step:
    line = place.user or place.library
    return Step(
        kind=place.kind,
        primitives=tuple(dict.fromkeys(steps.primitives[place])),
        number=place.number,
        source=str(line or "unknown"),
        code=linecache.getline(*line).strip() if line else "",
        library=str(place.library) if place.user and place.library else "",
        scope=place.scope,
        cost=steps.work[place] / max(steps.work.total(), 1),
        error_if_low=error_if_low,
    )
