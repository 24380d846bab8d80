"""Tests an experiment's function for properties: monotonic, odd, even, exact, or the same eagerly.

`measure` calls `with_properties` once the errors are measured. For each property, the experiment
runs again with a metric from `metrics/properties.py`, on inputs that are adapted where need be.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import get_args

import numpy as np
from msgspec import structs

from xla_ops.engine.experiment import Experiment
from xla_ops.engine.inputs.choices import CHUNK, Given, Inputs, Operands
from xla_ops.engine.inputs.spaces import Space
from xla_ops.engine.metrics.flushing import Flushing
from xla_ops.engine.metrics.judge import Rerun
from xla_ops.engine.metrics.metric import Focus, Metric
from xla_ops.engine.metrics.properties import Exactness, SameBits, Steps, Symmetry
from xla_ops.engine.metrics.tally import Tally
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.targets.elementwise import SCALAR_CONTEXTS, OnHost, distinct
from xla_ops.errors import UsageError, UsageTypeError, unknown
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.records.measurements import Measurement, Property, PropertyName

# A sample is put in order this many chunks at a time.
_CHUNKS_AT_ONCE = 256


def properties_named(names: Iterable[str] | str, experiment: Experiment) -> list[str]:
    """Validates the names that a caller gave, and that the function can have those properties."""
    if not isinstance(names, Iterable):
        raise UsageTypeError(f"properties must be a name or several, got {names!r}")
    asked = [str(name).strip().lower() for name in ([names] if isinstance(names, str) else names)]
    dtypes, result = experiment.target.dtypes, experiment.target.result_dtype
    for name in asked:
        if name not in get_args(PropertyName):
            raise unknown("property", name, get_args(PropertyName))
        if name == "eager" and isinstance(experiment.target, OnHost):
            raise UsageError("a host function is never compiled, so `eager` does not apply to it")
        if name == "monotonic" and (len(dtypes) > 1 or "c" in (dtypes[0].kind, result.kind)):
            raise UsageError("only a real function of one real operand can be monotonic")
        if name in ("odd", "even"):
            for dtype in (dtypes[0], result) if name == "odd" else dtypes[:1]:
                if not _signed(dtype):
                    raise UsageError(f"a function cannot be {name} in {dtype}, which has no sign")
    return list(dict.fromkeys(asked))


def with_properties(
    measurement: Measurement,
    experiment: Experiment,
    names: Sequence[str],
    *,
    any_flushing: bool = False,
) -> Measurement:
    """Returns the measurement with the named properties tested.

    `any_flushing` says that the caller allows `flushed`, even where the device does not flush.
    """
    tried = {name: _test_property(name, experiment, any_flushing) for name in names}
    return structs.replace(measurement, properties=tried)


def _test_property(name: str, experiment: Experiment, any_flushing: bool) -> Property:
    ulps, inputs = experiment.metric, experiment.inputs
    assert isinstance(ulps, Ulps)
    if name == "monotonic":
        steps = _counted(experiment, _ascending(inputs, ulps.grid.spaces[0]), Steps)
        none = Property(count=0, tried=0)
        # The steps in the rarer direction are the violations.
        return min(
            steps.get("down", none), steps.get("up", none), key=lambda direction: direction.count
        )
    if name == "exact":
        is_sample = not (inputs.exhaustive or isinstance(inputs, Given))
        grows = is_sample and experiment.target.context not in SCALAR_CONTEXTS
        runs = _with_round_numbers(inputs, ulps.grid.spaces) if grows else [inputs]
        flushing = None if any_flushing else Flushing.of(experiment.target)
        return _counted(experiment, runs, lambda: Exactness(ulps, flushing))[name]
    if name == "eager":
        jitted = replace(experiment, target=replace(experiment.target, context="jit"))
        return _counted(jitted, [inputs], lambda: SameBits(name, _rerun(experiment, "eager")))[name]
    mirror = _rerun(experiment, experiment.target.context)
    return _counted(experiment, [inputs], lambda: Symmetry(name, mirror))[name]


def _counted(
    experiment: Experiment, runs: Iterable[Inputs], metric: Callable[[], Metric]
) -> dict[str, Property]:
    total = Tally()
    for inputs in runs:
        total += replace(experiment, inputs=inputs, metric=metric(), search=None).run(Focus())
    return dict(total.properties)


def _rerun(experiment: Experiment, context: str) -> Rerun:
    call = replace(experiment.target, context=context).caller(experiment.inputs.length)
    return lambda operands: call(operands)[0].got


def _signed(dtype: DType) -> bool:
    with np.errstate(all="ignore"):
        return bool(formats.widen(np.array([-1]).astype(dtype))[0] == -1)


def _batches(inputs: Inputs) -> Iterator[Operands]:
    chunks = inputs.chunks()
    while batch := list(islice(chunks, _CHUNKS_AT_ONCE)):
        yield [np.concatenate(column) for column in zip(*batch, strict=True)]


def _ascending(inputs: Inputs, space: Space) -> Iterator[Inputs]:
    """Yields the inputs in ascending order, each together with the next value of its format."""
    if inputs.exhaustive:
        yield inputs
        return
    fmt = formats.FORMATS.get(space.dtype)
    for (x,) in _batches(inputs):
        ranks = fmt.rank(x) if fmt else x.astype(np.uint64 if x.dtype == np.uint64 else np.int64)
        ranks = np.union1d(ranks, ranks[ranks < space.ranks[1]] + 1)
        yield Given([fmt.unrank(ranks) if fmt else ranks.astype(x.dtype)], inputs.length)


def _with_round_numbers(inputs: Inputs, spaces: Sequence[Space]) -> Iterator[Inputs]:
    """Adds round numbers to a sample, since a random input almost never has an exact result."""
    rng, values = np.random.default_rng(0), [*map(_round_numbers, spaces)]
    if len(values) > 1:
        # The simplest come first, and must meet most often.
        values = [v[(v.size ** rng.random(CHUNK // 4)).astype(int) - 1] for v in values]
    for operands in _batches(inputs):
        columns = [np.concatenate(pair) for pair in zip(values, operands, strict=True)]
        rows = np.hstack([column.view(np.uint8).reshape(column.size, -1) for column in columns])
        firsts = np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_index=True)[1]
        yield Given([column[np.sort(firsts)] for column in columns], inputs.length)
        values = [column[:0] for column in values]


@np.errstate(all="ignore")
def _round_numbers(space: Space) -> Array:
    """Small integers, powers of two and of ten, squares and cubes, with either sign."""
    integers, powers = np.arange(1025.0), np.arange(1075.0)
    twos = np.stack([2**powers, 2**-powers], axis=1).ravel()
    tens = [float(10**power) for power in range(23)]
    sizes = np.concatenate(
        [integers[:33], twos[:64], tens, integers, integers**2, integers**3, twos]
    )
    wide = np.stack([sizes, -sizes], axis=1).ravel()
    values = wide.astype(space.dtype)
    values = values[(formats.widen(values) == wide) & np.isfinite(wide) & space.contains(values)]
    values = np.concatenate([values, space.specials(), space.at(np.zeros(1, np.uint64))])
    return values[np.sort(np.unique(distinct(values)[1], return_index=True)[1])]
