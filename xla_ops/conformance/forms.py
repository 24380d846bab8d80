"""Builds the forms of one case of a structural op, and their experiments. `form_plans` chooses them."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from xla_ops.catalog.forms.form import Attribute, Builder, Choices, Form, Unfit
from xla_ops.catalog.forms.neighbours import with_neighbours
from xla_ops.catalog.layouts import Layout, Shape
from xla_ops.catalog.record import Op
from xla_ops.conformance import trail
from xla_ops.conformance.form_plans import Numbered, plans, random_shape
from xla_ops.conformance.reductions import fewer
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.inputs.choices import Inputs, Operands
from xla_ops.engine.metrics.specified import Specified, true_results
from xla_ops.engine.targets.devices import Device, array_device, jit_on, max_inputs
from xla_ops.engine.targets.foreign import Refused
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.engine.targets.target import ArrayFunction, Caller
from xla_ops.errors import UsageError, unknown
from xla_ops.numbers.formats import Array, DType

_USUAL_DTYPES = tuple(map(np.dtype, ("float32", "int32", "uint32")))
_OTHER_QUICK_DTYPES = tuple(map(np.dtype, ("bfloat16", "complex64", "int8")))
# A compiler whose integers have no sign may compare unsigned ones as signed.
_COMPARING_OPS = ("sort", "top_k", "clamp")
# How often another shape is drawn for attributes that the first does not fit.
_ATTEMPTS = 12


def usual_dtype(op: Op) -> DType:
    """The dtype in which even a quick check tries every attribute of an op."""
    return next(dtype for dtype in _USUAL_DTYPES if dtype in op.dtypes)


def is_quick(op: Op, dtype: DType) -> bool:
    if dtype == np.uint8 and op.name in _COMPARING_OPS:
        return True
    # Integers have kernels of their own, so an op that takes no int8 is tried in int32.
    stands_in = dtype == np.int32 and np.dtype(np.int8) not in op.dtypes
    return dtype == usual_dtype(op) or dtype in _OTHER_QUICK_DTYPES or stands_in


@dataclass(frozen=True)
class Trial:
    """A form, with the choices that gave it."""

    numbered: Numbered
    function: Callable[..., Any]
    """It holds the operands that the case makes constants, and takes the others."""
    arguments: Sequence[Array]
    metric: Specified

    @property
    def layout(self) -> Layout:
        return self.metric.layout


@dataclass(frozen=True)
class _OneCall(Inputs):
    trial: Trial
    count = 0

    def chunks(self) -> Iterator[Operands]:
        trail.leave(str(self.trial.layout))
        yield self.trial.arguments


@dataclass(frozen=True, kw_only=True)
class _OneForm(ArrayFunction):
    """Runs a form. If `refusals` is a list, a refused form gives no results and its error goes there."""

    is_collective: bool
    refusals: list[Exception] | None

    def compiled(self) -> Any:
        # An operand that is placed on one device could not go into a `shard_map`.
        return jit_on(self.device, self.function) if self.is_collective else super().compiled()

    def caller(self, length: int) -> Caller:
        call = super().caller(length)

        def attempt(operands: Sequence[Array]) -> list[Outcome]:
            try:
                return call(operands)
            except (Refused, jax.errors.JaxRuntimeError) as error:
                if self.refusals is None:
                    raise
                self.refusals.append(error)
                return []

        return attempt


@dataclass(frozen=True, kw_only=True)
class Forms:
    """The forms of one case."""

    op: Op
    build: Builder
    dtype: DType
    context: str
    is_full: bool
    device: Device
    seed: int
    left_out: Sequence[Sequence[str]] = ()
    """The attributes of each kind of form that the config lists as unsupported."""
    refusals: list[Exception] | None = None
    """If the device may refuse some forms, where their errors are collected."""
    asked: dict[str, Attribute] = field(default_factory=dict)
    """The op's attributes, once a form has been built."""

    def experiment(self) -> Experiment:
        trials = self.trials()
        if (first := next(trials, None)) is None:
            raise UsageError("the config lists each form as unsupported. Leave out `attributes`")
        notes = [fewer(self.device)]
        if self.left_out:
            kinds = ", nor with ".join(" and ".join(kind) for kind in self.left_out)
            notes.append(f"the config says that it is not supported with {kinds}")
        return replace(
            self.experiment_of(first),
            at_other_shapes=lambda: map(
                self.experiment_of, itertools.islice(self.trials(), 1, None)
            ),
            at_witness=lambda layout: self.experiment_of(self.named(layout)),
            note="; ".join(filter(None, notes)) or None,
        )

    def experiment_of(self, trial: Trial) -> Experiment:
        target = _OneForm(
            function=trial.function,
            name=self.op.name,
            dtypes=[self.dtype],
            result_dtype=self.dtype,
            device=self.device,
            context=self.context,
            is_collective=self.op.is_collective,
            refusals=self.refusals,
        )
        return Experiment(target=target, inputs=_OneCall(trial), metric=trial.metric)

    def trials(self) -> Iterator[Trial]:
        """The same on every machine, for a seed."""
        rng = np.random.default_rng([self.seed, zlib.crc32(f"{self.dtype}{self.context}".encode())])
        self._drawn("small", {}, rng)
        seen, is_usual = set(), self.dtype == usual_dtype(self.op)
        for size, numbered in [*plans(self.asked, self.context, is_usual, self.is_full, rng)]:
            is_too_slow = size == "large" and max_inputs(self.device)
            trial = self._drawn("small" if is_too_slow else size, numbered, rng)
            if size == "large" and self.context == "constant":
                # Folding large constants takes a compiler seconds. A small default form stands in.
                trial = self._drawn("small", {}, np.random.default_rng(self.seed))
            elif size == "large" and numbered and self.op.compiles_slowly and not self.is_full:
                continue
            if trial and str(trial.layout) not in seen:
                seen.add(str(trial.layout))
                if not self.is_left_out(trial):
                    yield trial

    def is_left_out(self, trial: Trial) -> bool:
        return any(map(trial.layout.has, self.left_out))

    def at(self, shape: Shape, numbered: Numbered) -> Trial | None:
        """The trial at this shape, unless the op does not take these choices."""
        try:
            return self._trial(Choices(self.dtype, self.seed, lambda _: shape, numbered=numbered))
        except Unfit:
            return None

    def named(self, layout: Layout) -> Trial:
        choices = Choices(self.dtype, self.seed, lambda _: layout.shapes[0], given=layout.options)
        try:
            trial = self._trial(choices)
        except Unfit:
            raise UsageError(f"{self.op.name} has no form {layout}") from None
        for name in layout.options.keys() - self.asked:
            raise unknown(f"attribute of {self.op.name}", name, self.asked)
        return trial

    def _drawn(self, size: str, numbered: Numbered, rng: np.random.Generator) -> Trial | None:
        """A trial at a random shape, and if one can be found, at one where no choice is the default."""
        found = None
        for _ in range(_ATTEMPTS):
            try:
                draw = partial(random_shape, size, rng)
                found = self._trial(Choices(self.dtype, self.seed, draw, numbered=numbered))
            except Unfit:
                continue
            if len(numbered) > 2 or found.layout.options.keys() >= numbered.keys():
                break
        return found

    def _trial(self, choices: Choices) -> Trial:
        is_fused = self.context == "fused"
        with jax.default_device(array_device(self.device)):
            form: Form = with_neighbours(self.build, choices) if is_fused else self.build(choices)
        self.asked.update(choices.asked)
        arrays = [*map(np.asarray, (*form.operands, *form.settings))]
        passed = {"constant": 0, "literal": len(form.operands)}.get(self.context, len(arrays))
        meaning = form.want or partial(true_results, form.function)

        def function(*arguments: jax.Array) -> Any:
            return form.function(*arguments, *map(jax.numpy.asarray, arrays[passed:]))

        return Trial(
            choices.numbered,
            function,
            arrays[:passed],
            Specified(choices.layout(form), meaning, arrays),
        )
