"""Traces a function of arrays and its formula, and reads their programs, backward passes included."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from xla_ops.catalog.primitives import linalg
from xla_ops.engine import factors
from xla_ops.engine.arguments import Arguments, whole_spec
from xla_ops.engine.hosts import Host
from xla_ops.engine.references import array_formula as formulas
from xla_ops.engine.references import host_formula
from xla_ops.engine.references.array_formula import ArrayFormula
from xla_ops.engine.sharding import Placement, spans_devices
from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.numbers import formats
from xla_ops.numbers.formats import DType
from xla_ops.program import reader
from xla_ops.program.expansions import expanded
from xla_ops.program.jaxprs import Jaxpr
from xla_ops.program.program import UnsupportedEquation, is_float

Function = Callable[..., Any]
_NEEDS_HOST = (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError)


class Mismatch(Exception):
    """The function's results differ from the formula's in their tree, a shape or a dtype."""


@dataclass(frozen=True, kw_only=True)
class Programs:
    function: Function
    """From the flat arguments and then the cotangents to a list: the results and then the gradients."""
    on_all_devices: Function | None
    """The same as it runs, if it spans several devices."""
    own_jaxpr: Jaxpr
    own: ArrayFormula | None
    unreadable: str
    """What keeps the function's own equations from being evaluated."""
    formula: ArrayFormula
    gradient: ArrayFormula | None
    cotangents: Sequence[jax.ShapeDtypeStruct]
    result_dtypes: Sequence[DType]
    names: list[str]
    """Of each of the function's outputs."""


def traced_programs(
    fn: Function,
    like: Function | None,
    arguments: Arguments,
    mesh: Mesh | None,
    on_device: Container[str],
    *,
    grad: bool,
    reads_own: bool,
) -> Programs:
    """`mesh` is the one that was in context. The primitives `on_device` are not looked into."""
    specs, name, flat = arguments.specs, name_of(fn), arguments.flat(fn)
    placement = Placement(mesh, arguments.shardings)
    own, gives, plain = _on_one_device(flat, specs, name, placement)
    names = _output_names(gives, name)
    closed, wants, textbook = own, gives, plain
    if like not in (None, fn):
        closed, wants, textbook = _formula(like, arguments, own, gives, placement, grad)
    _require_alike(gives, wants, names)
    # A host function cannot be looked into, so then the function tells which results are factors.
    judged, as_given = factors.invariants(own if isinstance(like, Host) else closed), flat
    if judged:
        flat, textbook = _then(judged, flat), _then(judged, textbook)
    if grad:
        flat, textbook = (
            factors.moving_in_domains(each, arguments.slots, closed) for each in (flat, textbook)
        )
    if flat is not as_given:
        own, gives, plain = _on_one_device(flat, specs, name, placement)
        closed, names = (
            formulas.traced(textbook, specs, name)[0],
            sorted(gives) if judged else names,
        )
    formula = ArrayFormula.of(expanded(formulas.with_finer_literals(textbook, closed)), on_device)
    if isinstance(like, Host):
        # Whatever it calls, the function may approximate that.
        formula.functions.add(host_formula.NAME)
    function: Function = lambda *arrays: jax.tree.leaves(flat(*arrays))  # noqa: E731
    gradient, cotangents = None, []
    if grad:
        leaves = jax.tree.leaves(gives)
        cotangents = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves if is_float(x.dtype)]
        moving = [n for n, x in zip(arguments.names, specs, strict=True) if is_float(x.dtype)]
        if not cotangents or not moving:
            raise UsageError("a gradient needs a float argument and a float result")
        function = formulas.with_backward_pass(function, len(specs))
        names += [f"the gradient of {each}" for each in moving]
    on_all_devices = None
    if plain is not flat:
        function, on_all_devices = (
            placement.on_one_device(function),
            placement.on_all_devices(function),
        )
    if grad:
        own = formulas.traced(function, [*specs, *cotangents], f"the gradient of {name}")[0]
        gradient = ArrayFormula.of(
            formulas.true_backward_pass(formula.as_traced, cotangents), on_device
        )
    own_equations, unreadable = _own_equations(own, on_device) if reads_own else (None, "")
    return Programs(
        function=function,
        on_all_devices=on_all_devices,
        own_jaxpr=own,
        own=own_equations,
        unreadable=unreadable,
        formula=formula,
        gradient=gradient,
        cotangents=cotangents,
        result_dtypes=[leaf.dtype for leaf in jax.tree.leaves(gives)],
        names=names,
    )


def _then(judged: Function, function: Function) -> Function:
    return lambda *arrays: judged(jax.tree.leaves(function(*arrays)))


def _on_one_device(
    function: Function, specs: formulas.Specs, name: str, placement: Placement
) -> tuple[Jaxpr, Any, Function]:
    """The jaxpr and the result's shapes, and the function that they are of."""
    with placement.tracing():
        closed, shapes = formulas.traced(function, placement.typed(specs), name)
    if not (placement.mesh or any(placement.shardings) or spans_devices(closed)):
        return closed, shapes, function
    function = placement.on_one_device(function)
    return *formulas.traced(function, specs, name), function


@np.errstate(over="ignore")
def _formula(
    like: Function, arguments: Arguments, own: Jaxpr, gives: Any, placement: Placement, grad: bool
) -> tuple[Jaxpr, Any, Function]:
    name, function = name_of(like), arguments.flat(like)
    if isinstance(like, Host):
        if grad or like.numbers != "numpy":
            raise UsageError(
                f"{name} runs on the host, so as a formula of arrays it takes NumPy's numbers and has no gradient"
            )
        in_norm = bool(linalg.equations_in(reader.read(own)))
        function = host_formula.as_formula(function, name, gives, in_norm=in_norm)
        return *formulas.traced(function, arguments.specs, name), function
    try:
        return _on_one_device(function, arguments.specs, name, placement)
    except UsageError as error:
        if not isinstance(error.__cause__, _NEEDS_HOST):
            raise
        raise UsageError(
            f"{name} needs its arguments' values, so JAX cannot trace it. If it is written in NumPy or "
            f"SciPy, give it as like=xla_ops.host({name})"
        ) from error


def _own_equations(closed: Jaxpr, on_device: Container[str]) -> tuple[ArrayFormula | None, str]:
    """The function's own program, or else what keeps it from being evaluated."""
    try:
        return ArrayFormula.of(expanded(closed), on_device), ""
    except UsageError as error:
        return None, error.what if isinstance(error, UnsupportedEquation) else "its size"


def name_of(function: Function) -> str:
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
    for name, *specs in zip(names, jax.tree.leaves(gives), jax.tree.leaves(wants), strict=True):
        a, b = (whole_spec(name, spec) for spec in specs)
        if a.shape != b.shape:
            raise Mismatch(name, "shape", a.shape, b.shape)
        if a.dtype != b.dtype:
            raise Mismatch(name, "dtype", a.dtype, b.dtype)
