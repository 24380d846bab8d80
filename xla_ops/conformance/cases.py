"""Lists the cases of a check, and builds the experiment of each.

A `Case` is plain data: an op, a dtype and a context, such as `jit`, a gradient or a matmul mode.
`select` turns a user's ops, dtypes and depth into cases, and a worker calls `experiment_of` to run
one. Elementwise ops, matrix products, reductions and structural ops each have their own cases and
experiment, which `_kind` chooses.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from xla_ops import catalog, precision
from xla_ops.catalog.record import Op
from xla_ops.conformance import forms, reductions, rounded
from xla_ops.conformance.config import ROUNDED
from xla_ops.conformance.selectors import GRADIENTS
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.inputs.matrices import Matrices
from xla_ops.engine.measure import prepare
from xla_ops.engine.metrics.forward_bound import ForwardBound
from xla_ops.engine.references.derivative import Derivative
from xla_ops.engine.targets import accuracy
from xla_ops.engine.targets.devices import Device, device_count, jax_lacks, max_inputs
from xla_ops.engine.targets.elementwise import CONTEXTS
from xla_ops.engine.targets.foreign import Foreign
from xla_ops.engine.targets.target import ArrayFunction
from xla_ops.errors import UsageError, unknown
from xla_ops.numbers import formats
from xla_ops.numbers.formats import BFLOAT16, FLOAT32, FLOAT64, DType
from xla_ops.precision._setting import MODES
from xla_ops.records import coverage
from xla_ops.rounded._floats import DTYPES as ROUNDED_DTYPES

DEPTHS = ("quick", "full")
# A float64 reference cannot judge float64.
_REDUCTION_DTYPES = (*(d for d in formats.FLOATS if d != FLOAT64), np.dtype(np.int32))
Function = Callable[..., Any]
# In a quick check these stand for all ops in a rare dtype.
_REPRESENTATIVE = ("add", "mul", "less", "exp")
# A quick check also tries these conversions, by source dtype, since quantised kernels use them.
_QUANTISING = {
    BFLOAT16: ("saturate_to_float8_e4m3fn", "saturate_to_float4_e2m1fn", "saturate_to_int8"),
    np.dtype(np.int32): ("convert_to_bfloat16", "saturate_to_int8"),
    formats.dtype_named("float4_e2m1fn"): ("convert_to_bfloat16", "convert_to_int8"),
    formats.INT4S[0]: ("convert_to_bfloat16",),
}


@dataclass(frozen=True)
class Case:
    op: str
    dtype: DType
    depth: str
    context: str = "jit"
    gradient: int | None = None
    """The operand whose derivative is judged, in place of the op."""
    mode: str | None = None
    """The matmul mode, or what is asked of an elementwise op with `accuracy=`."""
    rounded: str | None = None
    """Which of `rounded.FORMS` runs in the place of the op."""
    left_out: tuple[tuple[str, ...], ...] = ()
    """The attributes of each kind of form that is not to be tried."""

    @property
    def variant(self) -> str:
        """The name that configs and reports use as the context of this case."""
        if self.rounded:
            return self.rounded if self.context == "jit" else f"{self.rounded}_{self.context}"
        if self.mode:
            return self.mode
        return self.context if self.gradient is None else GRADIENTS[self.gradient]

    @property
    def id(self) -> str:
        return f"{self.op}/{self.dtype}/{self.variant}"


def is_central(op: Op, dtype: DType) -> bool:
    """Whether a case gets every context and the large samples.

    A case in a rare dtype does not. Among conversions, only plain ones between common floats do.
    """
    if op.target is None:
        return dtype not in formats.RARE
    return not op.listed_as and {dtype, op.target} <= formats.COMMON_FLOATS


def is_quick(op: Op, dtype: DType) -> bool:
    """Whether a quick check tries this op in this dtype, when no dtype is asked for."""
    if op.has_forms:
        return forms.is_quick(op, dtype)
    if is_central(op, dtype):
        return True
    if op.target is None:
        return op.name in _REPRESENTATIVE
    if op.target == FLOAT32:
        return dtype == FLOAT64 or not op.listed_as
    return dtype == FLOAT32 or op.name in _QUANTISING.get(dtype, ())


def absence(case: Case, device: Device | None = None) -> str | None:
    """Why a case cannot reach the device's compiler, or None. Such a case is skipped, not refused."""
    op = catalog.ALL[case.op]
    if not (op.installed or case.rounded):
        return f"the installed jax has no {op.path}"
    for dtype in formats.RARE & {case.dtype, op.result(case.dtype)}:
        if jax_lacks(dtype, device):
            return f"the installed jax has no {dtype}"
    if op.is_collective and device_count(device) < 2:
        return "a collective needs several devices"
    if case.context == "eager" and isinstance(device, Foreign):
        return f"{device.name} takes whole programs, so it has no eager context"
    return accuracy.absence(op.name) if case.mode in accuracy.MODES else None


def inputs_of(case: Case, device: Device | None = None) -> str | int:
    """How many inputs a case gets, in the form of `measure`'s argument `inputs`."""
    op = catalog.ALL[case.op]
    if case.rounded and case.depth == "full" and case.context == "jit" and not max_inputs(device):
        return "all" if op.arity * formats.width(case.dtype) <= 32 else 1 << 24
    if case.depth == "quick" or case.variant != "jit" or not is_central(op, case.dtype):
        return "auto"
    if max_inputs(device):
        return "auto"
    if op.sample:
        return 8 * op.sample
    if op.arity == 1 and case.dtype == FLOAT32 and not op.path:
        return "all"
    return 1 << 16 if formats.needs_x64(case.dtype) or case.dtype.kind == "c" else 1 << 20


def _elementwise_cases(op: Op, case: Case) -> Iterator[Case]:
    yield case
    if not is_central(op, case.dtype):
        return
    # Each context takes many compilations, so only an op's most common dtypes get them.
    full = case.depth == "full"
    if full:
        central = [dtype for dtype in op.dtypes if is_central(op, dtype)]
        common = [d for d in (FLOAT32, np.dtype(np.int32)) if d in central] or central[-1:]
    else:
        common = [FLOAT32] if op.contexts_when_quick else []
    # A function of JAX's library has a `path`. It is made of ops, which stand for it in contexts.
    if case.dtype in common and not op.path:
        yield from (replace(case, context=context) for context in CONTEXTS[1:])
    if case.dtype == FLOAT32 and op.name in accuracy.OPS and not op.path:
        yield from (replace(case, mode=mode) for mode in accuracy.MODES)
    if full and case.dtype in ((FLOAT32,) if op.path else (FLOAT32, FLOAT64)):
        yield from (replace(case, gradient=i) for i, slope in enumerate(op.gradients) if slope)


def _elementwise(case: Case, fn: Function, device: Device, seed: int) -> Experiment:
    like: Any = case.op
    if case.gradient is not None:
        fn, like = Derivative(fn, case.gradient), Derivative(like, case.gradient)
    if case.mode:
        fn = accuracy.in_mode(case.op, case.mode)
    inputs = inputs_of(case, device)
    experiment = prepare(
        fn,
        like=like,
        inputs=inputs,
        dtype=case.dtype,
        context=case.context,
        seed=seed,
        device=device,
    )
    wanted = catalog.ALL[case.op].result(case.dtype) if case.gradient is None else case.dtype
    if (returned := experiment.target.result_dtype) != wanted:
        raise UsageError(f"{case.op} returned dtype {returned} for {case.dtype}, and not {wanted}")
    if case.rounded:
        experiment = rounded.with_hard_cases(experiment, case.op, seed)
    # A search follows the outputs, and two runs of a check must try the same inputs.
    return replace(experiment, search=None, also=None)


def _product_cases(_: Op, case: Case) -> Iterator[Case]:
    return (replace(case, mode=mode) for mode in MODES)


def _product(case: Case, fn: Function, device: Device, seed: int) -> Experiment:
    @precision.scope(case.variant)
    def product(a: jax.Array, b: jax.Array) -> jax.Array:
        return (jax.vmap(fn) if a.ndim == 3 else fn)(a, b)

    return Experiment(
        target=ArrayFunction(
            function=product,
            name=case.op,
            dtypes=[case.dtype],
            result_dtype=case.dtype,
            device=device,
        ),
        inputs=Matrices(case.dtype, seed, max_inputs(device)),
        note=reductions.fewer(device),
        metric=ForwardBound(device.platform, case.variant),
    )


def _reduction_cases(_: Op, case: Case) -> Iterator[Case]:
    if case.dtype in _REDUCTION_DTYPES:
        yield case


def _reduction(case: Case, fn: Function, device: Device, seed: int) -> Experiment:
    op, full = catalog.ALL[case.op], case.depth == "full"
    return reductions.experiment(op, fn, case.dtype, full=full, device=device, seed=seed)


def _structural_cases(op: Op, case: Case) -> Iterator[Case]:
    has_contexts = case.dtype == forms.usual_dtype(op) or (
        case.depth == "full" and case.dtype == BFLOAT16
    )
    return (
        replace(case, context=context) for context in op.contexts[: None if has_contexts else 1]
    )


def forms_of(case: Case, build: Function, device: Device, seed: int) -> forms.Forms:
    return forms.Forms(
        op=catalog.ALL[case.op],
        build=build,
        dtype=case.dtype,
        context=case.context,
        is_full=case.depth == "full",
        device=device,
        seed=seed,
        left_out=case.left_out,
    )


def _structural(case: Case, build: Function, device: Device, seed: int) -> Experiment:
    return forms_of(case, build, device, seed).experiment()


def _kind(op: Op) -> tuple[Callable[[Op, Case], Iterator[Case]], Callable[..., Experiment]]:
    """What lists an op's cases in one dtype, and what builds the experiment of each."""
    if op.elementwise:
        return _elementwise_cases, _elementwise
    if op.has_forms:
        return _structural_cases, _structural
    return (_reduction_cases, _reduction) if op.formula else (_product_cases, _product)


def experiment_of(case: Case, fn: Function, device: Device, seed: int) -> Experiment:
    """The experiment of a case, with `fn` running in the place of the op."""
    op = catalog.ALL[case.op]
    if not case.rounded:
        _, build_experiment = _kind(op)
        return build_experiment(case, fn, device, seed)
    fn = rounded.function(op, case.rounded)
    if op.elementwise:
        return _elementwise(case, fn, device, seed)
    return rounded.on_arrays(op.name, fn, case.dtype, device, seed)


def _rounded_cases(op: Op, case: Case) -> Iterator[Case]:
    if op.name in rounded.OPS and case.dtype in ROUNDED_DTYPES:
        yield from (replace(case, rounded=form) for form in rounded.forms(op, case.dtype))
        if case.depth == "full" and op.elementwise:
            yield from (replace(case, rounded=ROUNDED, context=context) for context in CONTEXTS[1:])


def _own_ops(spec: object) -> list[Op]:
    return [*(catalog.members(spec) or [catalog.find(spec)]), *catalog.namesakes(spec)]


def ops_named(spec: object) -> list[Op]:
    """The ops that a name of ours means, and those that check StableHLO's op of that name."""
    word = catalog.key(spec) if isinstance(spec, str) else ""
    name = {catalog.key(op): op for op in coverage.OPS}.get(word.removeprefix("stablehlo."), "")
    checking = [op for each in coverage.CHECKED_BY.get(name, ()) for op in catalog.members(each)]
    try:
        own = _own_ops(spec)
    except UsageError:
        if name in coverage.UNREACHED:
            raise UsageError(
                f"no check reaches stablehlo.{name}. {coverage.UNREACHED[name]}"
            ) from None
        if not name and word.startswith("stablehlo."):
            raise unknown("op", spec, (f"stablehlo.{op}" for op in coverage.OPS)) from None
        if not name:
            raise
        own = []
    return [*{op.name: op for op in (*own, *checking)}.values()]


def select(ops: object, dtypes: object, depth: str, of_rounded: bool = False) -> list[Case]:
    """The cases for some ops and dtypes, or for all where that is None."""
    if depth not in DEPTHS:
        raise unknown("depth", depth, DEPTHS)
    if ops is None:
        chosen = [*catalog.ALL.values()]
    else:
        named_by = _own_ops if of_rounded else ops_named
        chosen = [op for spec in _as_iterable(ops) for op in named_by(spec)]
    if of_rounded:
        rounded.require(
            chosen if ops is not None else [], [] if dtypes is None else _as_iterable(dtypes)
        )
    wanted = formats.DTYPES if dtypes is None else [*map(formats.dtype_named, _as_iterable(dtypes))]
    every_dtype = dtypes is not None or depth == "full"
    cases: list[Case] = []
    for op in chosen:
        cases_of = _rounded_cases if of_rounded else _kind(op)[0]
        for dtype in op.dtypes:
            if dtype in wanted and (every_dtype or is_quick(op, dtype)):
                cases += cases_of(op, Case(op.name, dtype, depth))
    if not cases:
        named = [] if ops is None else chosen[:3]
        hints = "".join(map(_dtypes_hint, named))
        raise UsageError(f"the selection matches no case{hints}")
    return list(dict.fromkeys(cases))


def _dtypes_hint(op: Op) -> str:
    if op.formula:
        return f"; {op.name} is checked in {', '.join(str(d) for d in op.dtypes if d in _REDUCTION_DTYPES)}"
    return f"; {op.name} takes {', '.join(map(str, op.dtypes))}"


def _as_iterable(spec: object) -> Iterable[Any]:
    return spec if isinstance(spec, Iterable) and not isinstance(spec, str) else [spec]
