"""How to trace a function, and how jaxprs nest, in each supported version of JAX.

A "hijax" primitive holds Python code in place of a jaxpr, and becomes ordinary primitives only when
it is lowered. `lax.custom_root` is one in newer versions, and so are `checkpoint`, `scan` and
`custom_vjp` under the flags `jax_remat3`, `jax_scan3` and `jax_custom_vjp3`.
"""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
from jax.extend import core
from jax.extend.core import primitives

# In newer versions it is another name for `Jaxpr`, which type checkers do not see.
_ClosedJaxpr: Any = vars(core)["ClosedJaxpr"]
# The primitives of `xla_ops.rounded` are named with this, and then after what they compute.
ROUNDED = "xla_ops_rounded_"
# Likewise the products that `precision.emulate` sends through a matrix unit.
ON_UNIT = "xla_ops_on_unit_"
# A closed or an open jaxpr. The two are separate classes only in older versions.
Jaxpr: TypeAlias = Any
_HIJAX = "call_hi_primitive"
_CUSTOM = ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "linear_call")
# Each of these applies its one jaxpr to its operands, and does nothing else.
_CALLS = {
    *("jit", "call", "closed_call", "eval_jaxpr", "remat2", "remat_opt", "composite"),
    *_CUSTOM,
    *("compute_on", "fused_call", "xla_metadata_call", _HIJAX),
}
_KERNELS = {"pallas_call", "core_map", "mpmd_map"}
# Each of these only arranges when and where its jaxprs run.
_CONTROL = {
    *("cond", "scan", "while", "custom_linear_solve", "shard_map", "run_state", *_KERNELS),
    *("run_scoped", "jaxpr_call", "custom_fusion", "emit_pipeline", "pipeline_body"),
    "parallel_loop",
}


def trace(fn: Callable[..., Any], *args: Any) -> tuple[Jaxpr, Any]:
    """The closed jaxpr of `fn(*args)` with hijax primitives expanded, and the result's shapes.

    Expansion drops their derivative rules, so differentiate `fn`, not this.
    """
    # A new function each time, since JAX would keep the trace of one whose globals have changed.
    closed, shapes = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*args)
    closed = _map_value(closed, _expanded)
    if closed.jaxpr.is_high:
        # JAX's own expansion comes last, since it drops what looks dead, such as a `jax_scan3` loop
        # that has only a carry. Constants go in as arguments, since `jit` hides tracers.
        run = jax.jit(functools.partial(evaluate, closed.jaxpr))
        low = run.trace(closed.consts, closed.in_avals).lojax.jaxpr
        closed = jax.make_jaxpr(functools.partial(core.jaxpr_as_fun(low), *closed.consts))(
            *closed.in_avals
        )
    return closed, shapes


def _expanded(jaxpr: Jaxpr) -> Jaxpr:
    """Expands all but what needs a context: hijax types, and the inside of a mesh or a kernel."""

    def has_high_type(variables: Sequence[Any]) -> bool:
        return any(variable.aval.is_high for variable in variables)

    def stays(eqn: Any) -> bool:
        in_context = is_kernel(eqn) or eqn.primitive.name == "shard_map"
        return in_context or has_high_type([*eqn.invars, *eqn.outvars])

    if not jaxpr.is_high:
        return jaxpr
    eqns = [eqn if stays(eqn) else map_inner(eqn, _expanded) for eqn in jaxpr.eqns]
    is_high = has_high_type([*jaxpr.constvars, *jaxpr.invars]) or any(
        eqn.primitive.is_high(*(v.aval for v in eqn.invars), **eqn.params) for eqn in eqns
    )
    return jaxpr.replace(eqns=eqns, is_high=is_high)


def meaning(eqn: core.JaxprEqn) -> str:
    """The name of an equation's primitive. One of ours goes by its counterpart in `lax`."""
    return eqn.primitive.name.removeprefix(ROUNDED).removeprefix(ON_UNIT)


def evaluate(jaxpr: Jaxpr, consts: Sequence[Any], args: Sequence[Any]) -> list[Any]:
    """Runs or traces a jaxpr, with these values for its constants."""
    return list(core.jaxpr_as_fun(_ClosedJaxpr(jaxpr, list(consts)))(*args))


def body(eqn: core.JaxprEqn) -> Jaxpr | None:
    """The closed jaxpr that a plain call applies to its operands. None for any other equation."""
    if eqn.primitive.name not in _CALLS:
        return None
    if eqn.primitive.name == _HIJAX:
        expand: Callable[..., Any] = functools.partial(eqn.primitive.to_lojax, **eqn.params)
        if _is_custom_root(eqn.params.get("_prim")):
            expand = _as_custom_root(expand, functools.partial(eqn.primitive.bind, **eqn.params))
        with eqn.ctx.manager:
            return trace(expand, *(operand.aval for operand in eqn.invars))[0]
    (jaxpr,) = filter(_is_jaxpr, eqn.params.values())
    return as_closed(jaxpr)


def _is_custom_root(primitive: Any) -> bool:
    """In jax 0.11, `vmap` wraps it in another hijax primitive."""
    name = type(primitive).__name__
    return _is_custom_root(primitive.prim) if name == "VmapOf" else name == "CustomRoot"


def _as_custom_root(expand: Callable[..., Any], bind: Callable[..., Any]) -> Callable[..., Any]:
    """An expansion that keeps its implicit derivative, as `custom_root` does in older versions."""

    @jax.custom_jvp
    def _custom_root(*operands: Any) -> Any:
        return expand(*operands)

    _custom_root.defjvp(lambda primals, tangents: jax.jvp(bind, primals, tangents))
    return _custom_root


def is_root(eqn: core.JaxprEqn, closed: Jaxpr) -> bool:
    """Whether a call, of which `closed` is the body, is one of `lax.custom_root`."""
    is_custom = eqn.primitive.name == "custom_jvp_call"
    return is_custom and closed.jaxpr.debug_info.func_name == "_custom_root"


def solve_operands(eqn: core.JaxprEqn) -> list[int]:
    """The positions of the operands of a `custom_linear_solve` that its solver takes."""
    lengths = eqn.params["const_lengths"]
    first = lengths.matvec + lengths.vecmat
    return [*range(first, first + lengths.solve), *range(sum(lengths), len(eqn.invars))]


def as_closed(jaxpr: Jaxpr) -> Jaxpr:
    """A jaxpr as a closed one. An open jaxpr must have no constants."""
    return jaxpr if isinstance(jaxpr, _ClosedJaxpr) else _ClosedJaxpr(jaxpr, ())


def has_own_backward_pass(jaxpr: Jaxpr) -> bool:
    """Whether a jaxpr may call a `custom_vjp` function. Its hijax primitives must be unexpanded."""
    return any(eqn.primitive.name in ("custom_vjp_call", _HIJAX) for eqn in walk(jaxpr))


def scan_layout(params: Mapping[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many after those are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carry, _ = params["ft_in"].unpack()
    return len(constants), len(carry)


def is_kernel(eqn: core.JaxprEqn) -> bool:
    """Whether an equation's jaxprs go to a kernel compiler, and not to XLA."""
    return eqn.primitive.name in _KERNELS


def kernel_names(eqn: core.JaxprEqn) -> tuple[str, ...]:
    """The name that a kernel was given, its function's and its primitive's. Others have none."""
    if not is_kernel(eqn):
        return ()
    functions = [jaxpr.debug_info.func_name for jaxpr in inner(eqn)]
    return tuple(filter(None, [eqn.params.get("name"), *functions, eqn.primitive.name]))


def parameters(eqn: core.JaxprEqn, jaxpr: Jaxpr) -> list[Any]:
    """The variables of one of `inner(eqn)` that it is passed. Some scopes pass only constants."""
    closes_over = eqn.primitive.name in ("run_scoped", "core_map")
    return [*jaxpr.constvars, *jaxpr.invars] if closes_over else [*jaxpr.invars]


def only_nests(eqn: core.JaxprEqn) -> bool:
    """Whether an equation is known to compute nothing beyond its inner jaxprs."""
    return eqn.primitive.name in _CALLS or eqn.primitive.name in _CONTROL


def inner(eqn: core.JaxprEqn) -> list[Jaxpr]:
    """The jaxprs that may run when an equation does. Those of its derivatives are left out."""
    if eqn.primitive.name == _HIJAX:
        return [opened(body(eqn))]
    found: list[Jaxpr] = []

    def note(jaxpr: Jaxpr) -> Jaxpr:
        found.append(jaxpr)
        return jaxpr

    _map_params(eqn, note)
    return found


def bodies(eqn: core.JaxprEqn) -> list[Jaxpr]:
    """`inner(eqn)` in the order in which the interpreter takes them, with their constants."""
    name, params = eqn.primitive.name, eqn.params
    if name == "while":
        return [params["cond_jaxpr"], params["body_jaxpr"]]
    if name == "cond":
        return [*params["branches"]]
    if name == "scan":
        return [params["jaxpr"]]
    if name == "custom_linear_solve":
        return [params["jaxprs"].solve]
    if name == "custom_jvp_call":
        return [body(eqn)]
    if name == "pallas_call":
        blocks = params["grid_mapping"].block_mappings
        return [params["jaxpr"], *(block.index_map_jaxpr for block in blocks)]
    return inner(eqn)


def map_inner(eqn: core.JaxprEqn, rewrite: Callable[[Jaxpr], Jaxpr]) -> core.JaxprEqn:
    """The equation with each of `inner(eqn)` rewritten to a jaxpr of the same type."""
    if eqn.primitive.name != _HIJAX:
        return eqn.replace(params=_map_params(eqn, rewrite))
    call, params = primitives.closed_call_p, {"call_jaxpr": _map_value(body(eqn), rewrite)}
    # A hijax loop does not declare what it writes, and without that the call would look dead.
    _, effects = call.abstract_eval(*(operand.aval for operand in eqn.invars), **params)
    return core.new_jaxpr_eqn(
        eqn.invars, eqn.outvars, call, params, effects, eqn.source_info, eqn.ctx
    )


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | _ClosedJaxpr)


def opened(jaxpr: Jaxpr) -> Jaxpr:
    return jaxpr if isinstance(jaxpr, core.Jaxpr) else jaxpr.jaxpr


def _map_params(eqn: core.JaxprEqn, rewrite: Callable[[Jaxpr], Jaxpr]) -> dict[str, Any]:
    if eqn.primitive.name == "custom_linear_solve":
        parts = eqn.params["jaxprs"]
        return {**eqn.params, "jaxprs": parts._replace(solve=_map_value(parts.solve, rewrite))}
    return {name: _map_value(value, rewrite) for name, value in eqn.params.items()}


def _map_value(value: Any, rewrite: Callable[[Jaxpr], Jaxpr]) -> Any:
    if isinstance(value, core.Jaxpr):
        return rewrite(value)
    if isinstance(value, _ClosedJaxpr):
        return value.replace(jaxpr=rewrite(value.jaxpr))
    if isinstance(value, tuple | list) and any(map(_is_jaxpr, value)):
        return getattr(value, "_make", type(value))(_map_value(item, rewrite) for item in value)
    return value


def walk(jaxpr: Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every equation of an open or closed jaxpr, at any depth, each before those inside it."""
    for eqn in opened(jaxpr).eqns:
        yield eqn
        for nested in inner(eqn):
            yield from walk(nested)


def is_jaxs_own(closed: Jaxpr) -> bool:
    return bool(re.search(r"\bjax[/\\]_src\b", closed.jaxpr.debug_info.func_src_info or ""))


def traced_from(closed: Jaxpr) -> str | None:
    """The name of JAX's own function of which this is the whole trace, if it is one."""
    source = re.match(r"(\w+) at .*\bjax[/\\]_src\b", closed.jaxpr.debug_info.func_src_info or "")
    return source[1] if source else None
