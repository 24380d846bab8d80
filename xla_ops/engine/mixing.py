"""Turns away a function in which an element of the result depends on its neighbours."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from xla_ops.engine.hosts import Host
from xla_ops.engine.targets.target import Target
from xla_ops.errors import USE_COMPARE, UsageError
from xla_ops.numbers import formats
from xla_ops.program import jaxprs
from xla_ops.records.measurements import Measurement

_MIXING = ("reduce_", "cum", "arg", "sort", "top_k", "dot_", "conv_", "scan")


def unless_it_mixes(measurement: Measurement, target: Target) -> Measurement:
    """Only a gross error is looked into, so that a sound function gets no shape that it was not promised."""
    if measurement.max_ulp > 16 or {"nan", "inf"} & set(measurement.faults):
        require_elementwise(target.function, target.name, target.dtypes, target.shape)
    return measurement


def require_elementwise(
    function: Callable[..., Any], name: str, dtypes: Sequence[Any], shape: Any = None
) -> None:
    """It must both have a step that mixes, and be seen to mix. So a polynomial written as a dot
    is let through, and a kernel that reads the wrong block is measured as the fault that it is."""
    mixes = False
    if isinstance(function, Host):
        return
    for tried in [(64,), (8, 8)] if shape is None else [shape]:
        # What the function or an argument has wrong is reported later, with its cause.
        with suppress(Exception):
            mixes = _mixes(function, len(dtypes), dtypes[0], tried)
            break
    if mixes:
        raise UsageError(
            f"{name} is not elementwise: an element of its result depends on others. {USE_COMPARE}"
        )


def _mixes(function: Callable[..., Any], arity: int, dtype: Any, shape: Any) -> bool:
    spec = jax.ShapeDtypeStruct(tuple(np.atleast_1d(shape).tolist()), dtype)
    if dtype not in formats.FLOATS or dtype == formats.FLOAT64 or spec.size > 1 << 24:
        return False
    closed, result = jaxprs.trace(function, *[spec] * arity)
    names = {jaxprs.meaning(eqn) for eqn, _ in jaxprs.walk(closed)} - {"reduce_precision"}
    if not any(name.startswith(_MIXING) for name in names):
        return False
    if result.shape != spec.shape:
        return True
    rng = np.random.default_rng(0)
    x, kept = rng.uniform(0.5, 1, spec.shape), rng.random(spec.shape) < 0.25
    run = jax.jit(lambda operand: function(*[operand] * arity))
    before, after = (
        np.asarray(run(operand.astype(dtype)), float)[kept] for operand in (x, x + 3 * ~kept)
    )
    return bool(np.mean(abs(after - before) > abs(before) / 8) > 0.25)
