"""The public functions `measure` and `reference`, for elementwise functions.

`prepare` validates `measure`'s arguments and builds an `Experiment` from them: the target that
runs, the reference, the inputs and the `Ulps` metric. `measure` runs that experiment. `check` and
the command line call `prepare` directly.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from xla_ops import catalog
from xla_ops.engine import recording
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.hosts import Host
from xla_ops.engine.inputs import search
from xla_ops.engine.inputs.choices import (
    CHUNK,
    EXPENSIVE_LENGTH,
    ByScalar,
    Given,
    Inputs,
    Sample,
    choose,
)
from xla_ops.engine.inputs.spaces import Range, Space
from xla_ops.engine.metrics.allowance import Allowance
from xla_ops.engine.metrics.grid import Grid
from xla_ops.engine.metrics.ulps import Ulps
from xla_ops.engine.mixing import checked_elementwise, require_elementwise
from xla_ops.engine.operands import checked_shape, given_inputs, operand_domains, operand_dtypes
from xla_ops.engine.properties import properties_named, with_properties
from xla_ops.engine.references.answers import answer, arity_of, base_of, own_meaning, record_of
from xla_ops.engine.references.derivative import Derivative
from xla_ops.engine.targets.devices import (
    Device,
    backend_of,
    find_device,
    max_inputs,
    why_unsupported,
)
from xla_ops.engine.targets.elementwise import (
    SCALAR_CONTEXTS,
    Elementwise,
    OnHost,
    context_named,
    distinct,
)
from xla_ops.engine.targets.foreign import XLA, is_xla
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.numbers import formats
from xla_ops.ops import _operands
from xla_ops.records.measurements import Measurement

Function = str | Callable[..., Any]


MAX_LITERALS = 1 << 10
MAX_SAMPLE_BY_SCALAR = 1 << 24
_HOST_CONTEXTS = ("jit", "sizes", "broadcast")
_SCALARS_PER_SAMPLE = {"literal": 32, "broadcast": 128}


def reference(like: Function, *arrays: Any) -> Any:
    """The correctly rounded result of an op or a formula, computed on the host without XLA.

    Operands broadcast, a Python scalar takes the arrays' dtype, and 64-bit arrays need no x64. For
    `convert`, the second argument is the dtype.
    """
    arrays = tuple(np.asarray(a) if isinstance(a, jax.Array) else a for a in arrays)
    records = catalog.members(like := catalog.named(like))
    if records and records[0].rounded_product and len(arrays) == records[0].arity:
        return records[0].rounded_product(*arrays)
    if records and records[0].formula:
        raise UsageError(
            f"{records[0].name} has no correctly rounded reference. To judge it on these arrays, use "
            f'`xla_ops.compare(ops.{records[0].family}, *arrays, inputs="given")`'
        )
    if len(records) > 1 and records[0].output is not None:
        return tuple(reference(op.name, *arrays) for op in records)
    if len(records) > 1 and len(arrays) == 2:
        verb = records[0].name.partition("_to_")[0]
        like, arrays = f"{verb}_to_{formats.dtype_named(arrays[1])}", arrays[:1]
    op = record_of(like, len(arrays))
    like = op.name if op and not isinstance(like, Derivative) else like
    name = op.name if op else "reference"
    if not arrays or len(arrays) != (op.arity if op else len(arrays)):
        raise UsageTypeError(
            f"{name} takes {op.arity if op else 'at least one'} operand(s), got {len(arrays)}"
        )
    strict = op.dtypes if op and not op.path and not isinstance(like, Derivative) else None
    if strict or not all(isinstance(array, np.ndarray | np.generic) for array in arrays):
        counts = op.counts if op else ()
        values = [array for i, array in enumerate(arrays) if i not in counts]
        weak = all(isinstance(value, int | float) for value in values) and not (op and op.integer)
        dtype = _operands.common_dtype(
            name, values, strict or (formats.FLOATS if weak else formats.DTYPES)
        )
        arrays = tuple(
            np.asarray(array) if i in counts else _operands.in_dtype(name, array, dtype)
            for i, array in enumerate(arrays)
        )
    _operands.require_broadcast(name, arrays)
    operands = np.broadcast_arrays(*arrays)
    right = answer(like, [formats.dtype_named(operand.dtype) for operand in operands])
    flat = right.reference.decided([operand.ravel() for operand in operands], right.dtype)
    return flat.reshape(operands[0].shape)


def measure(
    fn: Function,
    *,
    like: Function | None = None,
    dtype: DTypeLike | Sequence[DTypeLike] | None = None,
    inputs: Any = "auto",
    domain: Any = None,
    context: str = "jit",
    shape: int | Sequence[int] | None = None,
    seed: int = 0,
    device: Device | str | None = None,
    max_ulp: float | None = None,
    atol: float = 0.0,
    rtol: float = 0.0,
    properties: Iterable[str] = (),
    backend: object = XLA,
) -> Measurement:
    """Measures how far an elementwise function is from the exact result.

    Args:
      fn: An op, its name, any elementwise JAX function, such as a Pallas kernel, or a `host`
        function. It is judged in the dtype that it returns.
      like: The right answer: an op, its name, or a JAX formula, which is read over the real
        numbers. Or a `host` function. Required unless `fn` is an op, a well-known function of
        JAX's, or the derivative of one.
      dtype: Of the operands, or a sequence with one each. Default: that of `inputs`, else float32.
      inputs: "all"; a number of samples; a tuple with one array per operand; or "auto", which is
        every input if there are at most 2^16, and otherwise a search for the worst.
      domain: `(low, high)`, inclusive and without NaN, or a sequence with one such pair each.
      context: How `fn` is compiled: "jit", "eager", "constant", "literal", "broadcast", "vmap" or
        "sizes".
      shape: The length or the shape of the arrays that `fn` gets. Default: long and flat.
      seed: Of the sample and the search.
      device: A JAX device or the name of a platform. Default: JAX's default platform. A sweep
        uses all of a platform's local devices.
      max_ulp: A bound, to which the regions, the margin and the plot refer. It fails nothing.
      atol: With `rtol`, a tolerance of `atol + rtol * |exact|`, which does the same.
      rtol: See `atol`.
      properties: What else to try it for: "monotonic", "odd", "even", "exact" or "eager".
      backend: What compiles and runs `fn`: "xla", "stablehlo", "iree", "module:object" or a
        `Backend`.
    """
    allowance = Allowance.checked(max_ulp, atol, rtol)
    with recording.entry(fn) as entry:
        experiment = prepare(
            fn,
            like=like,
            dtype=dtype,
            inputs=inputs,
            domain=domain,
            context=context,
            shape=shape,
            seed=seed,
            device=device,
            backend=backend,
        )
        experiment = replace(experiment, digests=entry.wanted)
        asked = properties_named(properties, experiment)
        measurement = checked_elementwise(experiment.measure(allowance), experiment.target)
        measurement = with_properties(measurement, experiment, asked)
        entry.measured(measurement, experiment.target.device)
    return measurement


def prepare(
    fn: Function,
    *,
    like: Function | None = None,
    dtype: DTypeLike | Sequence[DTypeLike] | None = None,
    inputs: Any = "auto",
    domain: Any = None,
    context: str = "jit",
    shape: int | Sequence[int] | None = None,
    seed: int = 0,
    device: Device | str | None = None,
    backend: object = XLA,
) -> Experiment:
    """Checks `measure`'s arguments. The function does not run yet."""
    fn, like = catalog.named(fn), catalog.named(like)
    fn_record = catalog.lookup(fn)
    function = (fn_record.implementation or fn_record.function) if fn_record else fn
    if not callable(function):
        raise UsageTypeError(f"fn must be an op, its name or a function, got {fn!r}")
    name = fn_record.name if fn_record else getattr(function, "__name__", type(function).__name__)
    if (like := _default_like(fn, dtype, inputs) if like is None else like) is None:
        require_elementwise(function, name, [formats.FLOAT32] * (arity_of(fn) or 1))
        raise UsageError(
            f"{name} is not an op or a well-known function, so say what it should compute with `like`"
        )
    context = context_named(context)
    if isinstance(function, Host) and (
        context not in _HOST_CONTEXTS or function.numbers != "numpy"
    ):
        raise UsageError(
            f"a host function to test takes NumPy arrays, and the contexts {', '.join(_HOST_CONTEXTS)}"
        )
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UsageError(f"seed must be an integer from 0 up, got {seed!r}")
    if isinstance(function, Host) and not is_xla(backend):
        raise UsageError("a host function is never compiled, so it takes no backend")
    run_on = find_device("cpu" if isinstance(function, Host) else device, backend)

    if isinstance(inputs, tuple | list | np.ndarray | jax.Array):
        inputs = given_inputs(inputs)
    dtypes = operand_dtypes(fn, like, dtype, inputs)
    arity, like_record = len(dtypes), record_of(like, len(dtypes))
    if fn_record and not fn_record.path:
        fn_record.require(dtypes)
    also = None
    if like_record and like_record.output is not None and not isinstance(function, Derivative):
        if (second := catalog.members(like_record.function)[-1]) is not like_record:
            options = {"context": context, "shape": shape, "device": run_on, "dtype": dtypes}
            also = prepare(function, like=second.name, **options)
        function = _one_result(function, like_record.output)
    is_catalogued = like_record is not None and base_of(function) in (
        like_record.function,
        like_record.implementation,
    )
    # A record narrows the domain to where JAX does not hang and, with several operands, Arb too.
    limited = (
        like_record
        if like_record and (is_catalogued or arity > 1) and not isinstance(inputs, Given)
        else None
    )
    narrowed = limited.domains(dtypes[-1]) if limited and domain is None else ()
    domains = operand_domains(narrowed or domain, arity)
    spaces = [Space(*pair) for pair in zip(dtypes, domains, strict=True)]
    target = (OnHost if isinstance(function, Host) else Elementwise)(
        function=replace(function, probing=True) if isinstance(function, Derivative) else function,
        name=name,
        dtypes=dtypes,
        result_dtype=dtypes[0]
        if like_record is None or like_record.target is None
        else like_record.target,
        device=run_on,
        context=context,
        peers=() if isinstance(device, jax.Device) or backend_of(run_on) != XLA else _peers(run_on),
        shape=checked_shape(shape, context, arity),
    )
    try:
        length = inputs.length if isinstance(inputs, Given) else CHUNK
        expected = answer(like, dtypes, target.seen_result(length))
    except UsageError:
        require_elementwise(function, name, dtypes, shape)
        raise
    target = replace(target, result_dtype=expected.dtype)
    _require_support(target)
    chosen = choose(inputs, spaces, expected.hard, seed, expected.sample)
    is_expensive, slow_note = bool(is_catalogued and like_record and like_record.sample), None
    if isinstance(chosen, Sample) and is_expensive:
        chosen = replace(chosen, run_at=EXPENSIVE_LENGTH)
    if inputs == "auto" and (most := max_inputs(run_on)):
        # An expensive function loops, each time over the entire array.
        most = max(most // 64, 32) if is_expensive else most
        if chosen.count > most:
            chosen = Sample(spaces, most, expected.hard, seed, run_at=most)
            slow_note = f"{run_on.name} is slow, so it takes at most {most:,} inputs"
    searches = isinstance(chosen, Sample) and chosen.grows and context not in SCALAR_CONTEXTS
    all_floats = all(dtype in formats.FORMATS for dtype in dtypes) and expected.dtype.kind != "c"
    if isinstance(chosen, Sample) and searches and expected.is_formula and all_floats:
        rng = np.random.default_rng([seed, 4])
        chosen = replace(
            chosen, landmarks=search.landmarks(expected.reference, spaces, expected.dtype, rng)
        )
    if context in SCALAR_CONTEXTS and not isinstance(inputs, Given) and inputs != "all":
        chosen = _by_scalar(chosen, Sample(spaces, chosen.count, expected.hard, seed), context)
    if context == "literal":
        _limit_literals(chosen, spaces[-1])
    rerun = target.caller(chosen.length if isinstance(chosen, Sample) else CHUNK)
    return Experiment(
        target=target,
        inputs=chosen,
        metric=Ulps(expected.reference, Grid(spaces), lambda operands: rerun(operands)[0].got),
        search=search.Search(spaces, seed) if searches else None,
        also=also if also and formats.is_integer(also.target.result_dtype) else None,
        note="; ".join(
            filter(None, [_domain_note(domains) if narrowed else expected.note, slow_note])
        ),
    )


def _require_support(target: Elementwise) -> None:
    """Rejects a rare dtype that the device lacks, since the backend's own error is obscure."""
    for dtype in formats.RARE.intersection([*target.dtypes, target.result_dtype]):
        if not isinstance(target, OnHost) and (reason := why_unsupported(target.device, dtype)):
            raise UsageError(reason)


def _default_like(fn: Function, dtype: object, inputs: object) -> Function | None:
    """Returns the reference for a call without `like`, or None if `fn` has no known meaning.

    A JAX function that gets its parameters as further operands is its own formula.
    """
    count = max(
        len(argument) if isinstance(argument, tuple | list) else 0 for argument in (dtype, inputs)
    )
    op = record_of(fn)
    return fn if op and op.path and count > op.arity else own_meaning(fn)


def _one_result(function: Callable[..., Any], output: int) -> Callable[..., Any]:
    def one(*operands: object) -> object:
        results = function(*operands)
        return results[output] if isinstance(results, tuple | list) else results

    return replace(function, function=one) if isinstance(function, Host) else one


def _domain_note(domains: Sequence[Range | None]) -> str:
    def text(end: float) -> str:
        return f"{end:g}" if isinstance(end, float) else str(end)

    ranges = (" to ".join(map(text, ends)) if ends else "any" for ends in domains)
    return f"only operands of {', '.join(ranges)} were tried; `domain` chooses others"


def _peers(device: jax.Device) -> list[jax.Device]:
    others = [other for other in jax.local_devices(backend=device.client) if other != device]
    return [other for other in others if other.device_kind == device.device_kind]


def _by_scalar(chosen: Inputs, sample: Sample, context: str) -> Inputs:
    """Limits the values of the last operand, each of which costs a compilation or a call."""
    scalars = _SCALARS_PER_SAMPLE[context] * (16 if len(sample.spaces) == 1 else 1)
    if chosen.exhaustive and sample.spaces[-1].size <= scalars:
        return chosen
    if chosen.count > MAX_SAMPLE_BY_SCALAR:
        raise UsageError(
            f"the {context} context takes a sample of at most 2^24 ({MAX_SAMPLE_BY_SCALAR:,}) inputs"
        )
    return ByScalar(sample, min(scalars, chosen.count))


def _limit_literals(chosen: Inputs, last: Space) -> None:
    given = distinct(chosen.operands[-1])[0].size if isinstance(chosen, Given) else 0
    if (count := last.size if chosen.exhaustive else given) > MAX_LITERALS:
        raise UsageError(
            f"the literal context compiles once for each value of the last operand, and takes at "
            f"most {MAX_LITERALS:,}, not {count:,}. Narrow its domain, or use inputs 'auto'"
        )
