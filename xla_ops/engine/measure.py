"""`measure` and `reference`: from the caller's arguments to an experiment."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from xla_ops import catalog
from xla_ops.engine import recording
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.hosts import Host
from xla_ops.engine.inputs import search
from xla_ops.engine.inputs.choices import (
    CHUNK,
    DEAR_LENGTH,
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
from xla_ops.engine.mixing import require_elementwise, unless_it_mixes
from xla_ops.engine.operands import checked_shape, given_inputs, operand_domains, operand_dtypes
from xla_ops.engine.properties import properties_named, with_properties
from xla_ops.engine.references.answers import answer, arity_of, base_of, own_meaning, record_of
from xla_ops.engine.references.derivative import Derivative
from xla_ops.engine.targets.devices import backend_of, find_device, lack, max_inputs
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
_ON_HOST = ("jit", "sizes", "broadcast")
_SCALARS = {"literal": 32, "broadcast": 128}


def reference(like: Function, *arrays: Any) -> Any:
    """The correctly rounded result of an op or a formula, computed on the host without XLA.

    Operands broadcast, a Python scalar takes the arrays' dtype, and 64-bit arrays need no x64. For
    `convert`, the second argument is the dtype.
    """
    arrays = tuple(np.asarray(a) if isinstance(a, jax.Array) else a for a in arrays)
    records = catalog.members(like := catalog.named(like))
    if records and records[0].whole and len(arrays) == records[0].arity:
        return records[0].whole(*arrays)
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
    dtype: Any = None,
    inputs: Any = "auto",
    domain: Any = None,
    context: str = "jit",
    shape: int | Sequence[int] | None = None,
    seed: int = 0,
    device: Any = None,
    max_ulp: float | None = None,
    atol: float = 0.0,
    rtol: float = 0.0,
    properties: Iterable[str] = (),
    backend: Any = XLA,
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
        measurement = unless_it_mixes(experiment.measure(allowance), experiment.target)
        measurement = with_properties(measurement, experiment, asked)
        entry.measured(measurement, experiment.target.device)
    return measurement


def prepare(
    fn: Function,
    *,
    like: Function | None = None,
    dtype: Any = None,
    inputs: Any = "auto",
    domain: Any = None,
    context: str = "jit",
    shape: int | Sequence[int] | None = None,
    seed: int = 0,
    device: Any = None,
    backend: Any = XLA,
) -> Experiment:
    """Checks `measure`'s arguments. The function does not run yet."""
    fn, like = catalog.named(fn), catalog.named(like)
    own = catalog.lookup(fn)
    function = (own.implementation or own.function) if own else fn
    if not callable(function):
        raise UsageTypeError(f"fn must be an op, its name or a function, got {fn!r}")
    name = own.name if own else getattr(function, "__name__", type(function).__name__)
    if (like := _usual_like(fn, dtype, inputs) if like is None else like) is None:
        require_elementwise(function, name, [formats.FLOAT32] * (arity_of(fn) or 1))
        raise UsageError(
            f"{name} is not an op or a well-known function, so say what it should compute with `like`"
        )
    context = context_named(context)
    if isinstance(function, Host) and (context not in _ON_HOST or function.numbers != "numpy"):
        raise UsageError(
            f"a host function to test takes NumPy arrays, and the contexts {', '.join(_ON_HOST)}"
        )
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UsageError(f"seed must be a whole number from 0 up, got {seed!r}")
    if isinstance(function, Host) and not is_xla(backend):
        raise UsageError("a host function is never compiled, so it takes no backend")
    found = find_device("cpu" if isinstance(function, Host) else device, backend)

    if isinstance(inputs, tuple | list | np.ndarray | jax.Array):
        inputs = given_inputs(inputs)
    dtypes = operand_dtypes(fn, like, dtype, inputs)
    arity, known = len(dtypes), record_of(like, len(dtypes))
    if own and not own.path:
        own.require(dtypes)
    also = None
    if known and known.output is not None and not isinstance(function, Derivative):
        if (second := catalog.members(known.function)[-1]) is not known:
            options = {"context": context, "shape": shape, "device": found, "dtype": dtypes}
            also = prepare(function, like=second.name, **options)
        function = _one_result(function, known.output)
    is_own = known is not None and base_of(function) in (known.function, known.implementation)
    # One operand is limited only where JAX hangs, and several also where Arb does.
    limited = known if known and (is_own or arity > 1) and not isinstance(inputs, Given) else None
    narrowed = limited.domains(dtypes[-1]) if limited and domain is None else ()
    domains = operand_domains(narrowed or domain, arity)
    spaces = [Space(*pair) for pair in zip(dtypes, domains, strict=True)]
    target = (OnHost if isinstance(function, Host) else Elementwise)(
        function=replace(function, probing=True) if isinstance(function, Derivative) else function,
        name=name,
        dtypes=dtypes,
        result_dtype=dtypes[0] if known is None or known.target is None else known.target,
        device=found,
        context=context,
        peers=() if isinstance(device, jax.Device) or backend_of(found) != XLA else _peers(found),
        shape=checked_shape(shape, context, arity),
    )
    try:
        length = inputs.length if isinstance(inputs, Given) else CHUNK
        right = answer(like, dtypes, target.seen_result(length))
    except UsageError:
        require_elementwise(function, name, dtypes, shape)
        raise
    target = replace(target, result_dtype=right.dtype)
    _require_support(target)
    chosen = choose(inputs, spaces, right.hard, seed, right.sample)
    is_dear, fewer = bool(is_own and known and known.sample), None
    if isinstance(chosen, Sample) and is_dear:
        chosen = replace(chosen, run_at=DEAR_LENGTH)
    if inputs == "auto" and (most := max_inputs(found)):
        # A dear function loops, each time over the whole array.
        most = max(most // 64, 32) if is_dear else most
        if chosen.count > most:
            chosen = Sample(spaces, most, right.hard, seed, run_at=most)
            fewer = f"{found.name} is slow, so it takes at most {most:,} inputs"
    searches = isinstance(chosen, Sample) and chosen.grows and context not in SCALAR_CONTEXTS
    all_floats = all(dtype in formats.FORMATS for dtype in dtypes) and right.dtype.kind != "c"
    if isinstance(chosen, Sample) and searches and right.is_formula and all_floats:
        rng = np.random.default_rng([seed, 4])
        chosen = replace(
            chosen, landmarks=search.landmarks(right.reference, spaces, right.dtype, rng)
        )
    if context in SCALAR_CONTEXTS and not isinstance(inputs, Given) and inputs != "all":
        chosen = _by_scalar(chosen, Sample(spaces, chosen.count, right.hard, seed), context)
    if context == "literal":
        _limit_literals(chosen, spaces[-1])
    again = target.caller(chosen.length if isinstance(chosen, Sample) else CHUNK)
    return Experiment(
        target=target,
        inputs=chosen,
        metric=Ulps(right.reference, Grid(spaces), lambda operands: again(operands)[0].got),
        search=search.Search(spaces, seed) if searches else None,
        also=also if also and formats.is_integer(also.target.result_dtype) else None,
        note="; ".join(filter(None, [_domain_note(domains) if narrowed else right.note, fewer])),
    )


def _require_support(target: Elementwise) -> None:
    """A backend's own errors for a rare dtype that it lacks do not say so."""
    for dtype in formats.RARE.intersection([*target.dtypes, target.result_dtype]):
        if not isinstance(target, OnHost) and (reason := lack(target.device, dtype)):
            raise UsageError(reason)


def _usual_like(fn: Any, dtype: Any, inputs: Any) -> Any:
    """A function of JAX's that is given its parameters as operands is its own formula."""
    count = max(len(each) if isinstance(each, tuple | list) else 0 for each in (dtype, inputs))
    op = record_of(fn)
    return fn if op and op.path and count > op.arity else own_meaning(fn)


def _one_result(function: Callable[..., Any], output: int) -> Callable[..., Any]:
    def one(*operands: Any) -> Any:
        results = function(*operands)
        return results[output] if isinstance(results, tuple | list) else results

    return replace(function, function=one) if isinstance(function, Host) else one


def _domain_note(domains: Sequence[Range | None]) -> str:
    each = (
        " to ".join(f"{e:{'g' * isinstance(e, float)}}" for e in ends or ()) or "any"
        for ends in domains
    )
    return f"only operands of {', '.join(each)} were tried; `domain` chooses others"


def _peers(device: Any) -> list[Any]:
    others = [other for other in jax.local_devices(backend=device.client) if other != device]
    return [other for other in others if other.device_kind == device.device_kind]


def _by_scalar(chosen: Inputs, sample: Sample, context: str) -> Inputs:
    """Inputs that need few compilations or calls, where each value of the last operand takes one."""
    scalars = _SCALARS[context] * (16 if len(sample.spaces) == 1 else 1)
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
