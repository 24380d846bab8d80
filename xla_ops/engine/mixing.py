"""Rejects a function that is not elementwise: one that mixes the elements of its operands.

Measured as if it were elementwise, a softmax would only show huge errors, so `measure` points its
user to `compare` instead. The test runs the function twice, changing some elements, and looks
whether the results of the other elements move.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import jax
import numpy as np

from xla_ops.engine.hosts import Host
from xla_ops.engine.targets.target import Target
from xla_ops.errors import USE_COMPARE, UsageError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.program import jaxprs
from xla_ops.records.measurements import Measurement

_Shape = int | Sequence[int]
# The names of the primitives that can mix elements start with one of these.
_MIXING = ("reduce_", "cum", "arg", "sort", "top_k", "dot_", "conv_", "scan")


def checked_elementwise(measurement: Measurement, target: Target) -> Measurement:
    """Returns the measurement, unless its gross errors come from a function that mixes elements.

    Only gross errors are looked into, so that a sound function is never called with other shapes.
    """
    if measurement.max_ulp > 16 or {"nan", "inf"} & set(measurement.faults):
        require_elementwise(target.function, target.name, target.dtypes, target.shape)
    return measurement


def require_elementwise(
    function: Callable[..., object], name: str, dtypes: Sequence[DType], shape: _Shape | None = None
) -> None:
    """Raises if the function both has a primitive that can mix elements and is seen to mix them.

    Requiring both lets through a polynomial that is written as a dot product, and leaves a kernel
    that reads the wrong block to be measured as the fault that it is.
    """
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


def _mixes(function: Callable[..., object], arity: int, dtype: DType, shape: _Shape) -> bool:
    spec = jax.ShapeDtypeStruct(tuple(np.atleast_1d(shape).tolist()), dtype)
    if dtype not in formats.FLOATS or dtype == formats.FLOAT64 or spec.size > 1 << 24:
        return False
    closed, result = jaxprs.trace(function, *[spec] * arity)
    names = {jaxprs.meaning(eqn) for eqn in jaxprs.walk(closed)} - {"reduce_precision"}
    if not any(name.startswith(_MIXING) for name in names):
        return False
    if result.shape != spec.shape:
        return True
    rng = np.random.default_rng(0)
    x, unchanged = rng.uniform(0.5, 1, spec.shape), rng.random(spec.shape) < 0.25
    run = jax.jit(lambda operand: function(*[operand] * arity))
    before, after = (
        np.asarray(run(operand.astype(dtype)), float)[unchanged]
        for operand in (x, x + 3 * ~unchanged)
    )
    # Over a quarter of the unchanged elements must move by over an eighth (calibrated).
    return bool(np.mean(abs(after - before) > abs(before) / 8) > 0.25)
