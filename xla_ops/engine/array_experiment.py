"""From a function of arrays and its formula to an experiment.

This traces both, reads their programs, and sets up their judge and their inputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from xla_ops.engine import memory
from xla_ops.engine.arguments import Arguments
from xla_ops.engine.experiment import Experiment
from xla_ops.engine.granted import Granted, asks_for_less, float_dtype
from xla_ops.engine.inputs.families import GIVEN, Families, Slot
from xla_ops.engine.metrics.array_scores import ScoredOutput
from xla_ops.engine.metrics.metric import Focus, Section
from xla_ops.engine.metrics.noise import Noise, Scored
from xla_ops.engine.metrics.regions import EVERYWHERE
from xla_ops.engine.metrics.scorer import Scorer
from xla_ops.engine.references import array_formula as formulas
from xla_ops.engine.references import array_literals
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.engine.targets.devices import find_device, flushes, x64_for
from xla_ops.engine.targets.foreign import Refused
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.engine.targets.target import ArrayFunction, Caller
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.program import UnsupportedEquation, is_float

Function = Callable[..., Any]


class Mismatch(Exception):
    """The function's results differ from the formula's in their tree, a shape or a dtype."""


class _UsersFunction(ArrayFunction):
    """What it raises when it runs is the caller's mistake, and no fault of ours."""

    def places(self, size: int) -> Array:
        """Its outputs are judged in their shapes, so nothing needs an index for each element."""
        return np.arange(0)

    def caller(self, length: int) -> Caller:
        call = super().caller(length)

        def guarded(operands: Sequence[Any]) -> list[Outcome]:
            try:
                return call(operands)
            except Refused:
                raise
            except Exception as error:
                raise UsageError(
                    f"{self.name} did not run: {type(error).__name__}: {error}"
                ) from error

        return guarded


@dataclass(frozen=True, kw_only=True)
class Setup:
    fn: Function
    like: Function | None = None
    device: Any
    grad: bool = False
    hard: bool = True
    seed: int = 0
    inside: DType | None = None
    accumulator: DType | None = None
    on_device: frozenset[str] = frozenset()
    """Primitives of the formula that are left to the device. No verdict may rest on those."""
    is_of_op: bool = False
    """Whether `fn` is an op in a check. Only its results are judged then, on the basic families."""

    @property
    def name(self) -> str:
        return _name(self.fn)

    def experiment(self, arguments: Arguments, label: str = "") -> tuple[Experiment, list[str]]:
        """The experiment, and a name for each of its outputs."""
        specs, slots, fn = arguments.specs, [*arguments.slots], arguments.flat(self.fn)
        with self.scope(arguments):
            own, gives = formulas.traced(fn, specs, self.name)
            names = _output_names(gives, self.name)
            like = self.like or self.fn
            with np.errstate(over="ignore"):
                closed, wants = (
                    (own, gives)
                    if like is self.fn
                    else formulas.traced(arguments.flat(like), specs, _name(like))
                )
            _require_alike(gives, wants, names)
            closed = formulas.with_finer_literals(arguments.flat(like), closed)
            formula, gradient = ArrayFormula.of(closed, self.on_device), None
            function: Function = lambda *arrays: jax.tree.leaves(fn(*arrays))  # noqa: E731
            if self.grad:
                floats = [leaf for leaf in jax.tree.leaves(gives) if is_float(leaf.dtype)]
                moving = [
                    n
                    for n, slot in zip(arguments.names, slots, strict=True)
                    if is_float(slot.dtype)
                ]
                if not floats or not moving:
                    raise UsageError("a gradient needs a float argument and a float result")
                cotangents = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in floats]
                function = formulas.with_backward_pass(function, len(slots))
                own = formulas.traced(
                    function, [*specs, *cotangents], f"the gradient of {self.name}"
                )[0]
                gradient = ArrayFormula.of(
                    formulas.true_backward_pass(formula.as_traced, cotangents), self.on_device
                )
                slots += [
                    Slot(shape=c.shape, dtype=c.dtype, group="", fixed=True, is_cotangent=True)
                    for c in cotangents
                ]
                names += [f"the gradient of {name}" for name in moving]
            own_equations, unreadable = self._own_equations(own)
        true = [formula, gradient] if gradient else [formula]
        if own_equations:
            array_literals.reconcile(own_equations, true)
        dtypes = [slot.dtype for slot in slots if isinstance(slot.dtype, np.dtype)]
        results = [leaf.dtype for leaf in jax.tree.leaves(gives)]
        takes = [spec.dtype for spec in specs]
        granted = Granted(
            inside=self.inside,
            accumulator=self.accumulator,
            has_formula=like is not self.fn,
            platform=self.device.platform,
        )
        cut = cache(partial(granted.cut, asks_for_less(own)))
        plan = memory.plan(formula, gradient, own_equations, slots, hard=self.hard)
        memory.require(plan.needed, f"judging {self.name}")
        scorer = Scorer(
            plan=plan,
            formula=formula,
            gradient=gradient,
            own=own_equations,
            unreadable=unreadable,
            is_own_formula=like is self.fn,
            is_of_op=self.is_of_op,
            own_arithmetic=granted.of_function(takes, results),
            arithmetic=cache(partial(granted.of_formula, takes, results, cut)),
            flushes=partial(flushes, self.device),
        )
        inputs = Families(slots, self.seed, scorer.usable, self.hard, label)
        if not self.is_of_op:
            thresholds = array_literals.thresholds(
                [formula, own_equations] if own_equations else [formula]
            )
            inputs = replace(
                inputs,
                thresholds=thresholds,
                works_ahead=scorer.works_ahead,
                climbs=lambda: not (scorer.has_failed or label),
            )
        return Experiment(
            target=_UsersFunction(
                function=function,
                name=self.name,
                dtypes=dtypes,
                result_dtype=results[0],
                device=self.device,
            ),
            inputs=inputs,
            metric=Noise(scorer),
        ), names

    def _own_equations(self, closed: Jaxpr) -> tuple[ArrayFormula | None, str]:
        """The function's own program, or else what keeps it from being evaluated."""
        if self.is_of_op:
            return None, ""
        try:
            return ArrayFormula.of(closed, self.on_device), ""
        except UsageError as error:
            return None, error.what if isinstance(error, UnsupportedEquation) else "its size"

    def scope(self, arguments: Arguments) -> Any:
        return x64_for(
            *(slot.dtype for slot in arguments.slots if isinstance(slot.dtype, np.dtype))
        )


def scored_outputs(experiment: Experiment) -> list[ScoredOutput]:
    """Runs an experiment of one call, and gives each of its outputs with every element's score."""
    outputs: list[ScoredOutput] = []

    def keep(scored: Scored, inside: Array) -> Array:
        outputs.append(ScoredOutput(GIVEN, scored.outcome, scored.scores))
        return inside

    experiment.run(Focus([Section(EVERYWHERE, keep)]))
    return outputs


def setup_of(
    fn: Function,
    like: Function | None = None,
    grad: bool = False,
    inside: Any = None,
    accumulator: Any = None,
    seed: int = 0,
    device: Any = None,
    backend: Any = None,
) -> Setup:
    """Checks the caller's options."""
    for name, function in (("fn", fn), ("like", fn if like is None else like)):
        if not callable(function):
            raise UsageTypeError(f"{name} must be a function, got {function!r}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UsageError(f"seed must be an integer from 0 up, got {seed!r}")
    return Setup(
        fn=fn,
        like=like,
        device=find_device(device, backend),
        grad=bool(grad),
        seed=seed,
        inside=float_dtype("inside", inside),
        accumulator=float_dtype("accumulator", accumulator),
    )


def _name(function: Function) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _output_names(shapes: Any, function: str) -> list[str]:
    pairs = jax.tree.flatten_with_path(shapes)[0]
    if not pairs:
        raise UsageTypeError(
            f"{function} must return an array or a pytree of them, but returned {shapes}"
        )
    names = [f"output{jax.tree_util.keystr(path)}" for path, _ in pairs]
    for name, (_, leaf) in zip(names, pairs, strict=True):
        formulas.require_judgeable(leaf.dtype, f"{function}'s {name}")
        if (fmt := formats.FORMATS.get(leaf.dtype)) and not fmt.signed:
            raise UsageError(
                f"{function}'s {name} is {leaf.dtype}, which cannot hold every result. Compare "
                "the values before the cast, and `measure` the cast"
            )
    return names


def _require_alike(gives: Any, wants: Any, names: Sequence[str]) -> None:
    got, want = map(str, map(jax.tree.structure, (gives, wants)))
    if got != want:
        raise Mismatch("output", "tree", got, want)
    for name, a, b in zip(names, jax.tree.leaves(gives), jax.tree.leaves(wants), strict=True):
        if a.shape != b.shape:
            raise Mismatch(name, "shape", a.shape, b.shape)
        if a.dtype != b.dtype:
            raise Mismatch(name, "dtype", a.dtype, b.dtype)
