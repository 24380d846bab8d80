"""How jaxprs nest, and where an equation came from, in each supported version of JAX.

A "hijax" primitive holds Python code in place of a jaxpr, and becomes ordinary primitives only when
it is lowered. `lax.custom_root` is one in newer versions, and so are `checkpoint`, `scan` and
`custom_vjp` under the flags `jax_remat3`, `jax_scan3` and `jax_custom_vjp3`.
"""

import functools
import itertools
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core, source_info_util
from jax.extend.core import primitives

from xla_ops import errors
from xla_ops.errors import UsageError
from xla_ops.numbers import notation

# In newer versions it is another name for `Jaxpr`, which type checkers do not see.
_ClosedJaxpr: Any = vars(core)["ClosedJaxpr"]
# The primitives of `xla_ops.rounded` are named with this, and then after what they compute.
ROUNDED = "xla_ops_rounded_"
_HIJAX = "call_hi_primitive"
_CUSTOM = ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "linear_call")
# Each gives what its one jaxpr gives for the same operands.
_CALLS = {
    *("jit", "call", "closed_call", "eval_jaxpr", "remat2", "remat_opt", "composite"),
    *_CUSTOM,
    *("compute_on", "fused_call", "xla_metadata_call", _HIJAX),
}
_KERNELS = {"pallas_call", "core_map", "mpmd_map"}
# Each only arranges when and where its jaxprs run.
_CONTROL = {
    *("cond", "scan", "while", "custom_linear_solve", "shard_map", "run_state", *_KERNELS),
    *("run_scoped", "jaxpr_call", "custom_fusion", "emit_pipeline", "pipeline_body"),
    "parallel_loop",
}


def trace(fn: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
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


def _expanded(jaxpr: Any) -> Any:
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
    """The name of its primitive, or of the one that computes the same over the reals."""
    return eqn.primitive.name.removeprefix(ROUNDED)


def evaluate(jaxpr: Any, consts: Sequence[Any], args: Sequence[Any]) -> list[Any]:
    """Runs or traces a jaxpr, with these values for its constants."""
    return list(core.jaxpr_as_fun(_ClosedJaxpr(jaxpr, list(consts)))(*args))


def body(eqn: core.JaxprEqn) -> Any | None:
    """The closed jaxpr that a plain call applies to its operands. None for any other equation."""
    if eqn.primitive.name not in _CALLS:
        return None
    if eqn.primitive.name == _HIJAX:
        expand = functools.partial(eqn.primitive.to_lojax, **eqn.params)
        with eqn.ctx.manager:
            return trace(expand, *(operand.aval for operand in eqn.invars))[0]
    (jaxpr,) = filter(_is_jaxpr, eqn.params.values())
    return as_closed(jaxpr)


def as_closed(jaxpr: Any) -> Any:
    """It must be closed already, or have no constants."""
    return jaxpr if isinstance(jaxpr, _ClosedJaxpr) else _ClosedJaxpr(jaxpr, ())


def has_own_backward_pass(jaxpr: Any) -> bool:
    """Whether it may call a `custom_vjp` function. Its hijax primitives must not be expanded."""
    return any(eqn.primitive.name in ("custom_vjp_call", _HIJAX) for eqn, _ in walk(jaxpr))


def control_bodies(eqn: core.JaxprEqn) -> list[Any]:
    """The closed jaxprs of a call, a `scan`, a `cond`, or a `while` loop's test and body."""
    name, params = eqn.primitive.name, eqn.params
    if name == "while":
        return [params["cond_jaxpr"], params["body_jaxpr"]]
    if name == "cond":
        return [*params["branches"]]
    closed = params["jaxpr"] if name == "scan" else body(eqn)
    return [] if closed is None else [closed]


def scan_layout(eqn: core.JaxprEqn) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many after those are carried."""
    if "num_consts" in eqn.params:
        return eqn.params["num_consts"], eqn.params["num_carry"]
    constants, carry, _ = eqn.params["ft_in"].unpack()
    return len(constants), len(carry)


def without_custom_rules(jaxpr: Any, identities: Sequence[str] = ()) -> Any:
    """Its derivative is that of its primitives. `stop_gradient` and `identities` do nothing."""

    def plain(eqn: core.JaxprEqn) -> core.JaxprEqn:
        if eqn.primitive.name in ("stop_gradient", *identities):
            return eqn.replace(primitive=primitives.copy_p, params={})
        if eqn.primitive.name in _CUSTOM:
            eqn = eqn.replace(primitive=primitives.closed_call_p, params={"call_jaxpr": body(eqn)})
        return map_inner(eqn, lambda nested: without_custom_rules(nested, identities))

    if _rebuilds_floats(jaxpr):
        raise UsageError(
            "the formula takes floats apart and rebuilds them with `bitcast_convert_type`, as `frexp` and "
            "`ldexp` do, and such steps have no derivative. Give a formula of arithmetic as `like`"
        )
    return jaxpr.replace(eqns=[*map(plain, jaxpr.eqns)])


def _rebuilds_floats(jaxpr: Any) -> bool:
    """Whether a float is made from the bits of another. Its leading bits alone do not count, since
    they are constant but for jumps."""
    bits: set[Any] = set()
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        literals = [atom.val for atom in eqn.invars if isinstance(atom, core.Literal)]
        from_bits = any(atom in bits for atom in eqn.invars if not isinstance(atom, core.Literal))
        if name == "bitcast_convert_type":
            if from_bits and jnp.issubdtype(eqn.params["new_dtype"], jnp.floating):
                return True
            from_bits |= jnp.issubdtype(eqn.invars[0].aval.dtype, jnp.floating)
        if from_bits and not (name == "and" and any(np.all(mask % 2 == 0) for mask in literals)):
            bits.update(v for v in eqn.outvars if jnp.issubdtype(v.aval.dtype, jnp.integer))
    return False


def is_kernel(eqn: core.JaxprEqn) -> bool:
    """Whether its jaxprs go to a kernel compiler, and not to XLA."""
    return eqn.primitive.name in _KERNELS


def kernel_names(eqn: core.JaxprEqn) -> tuple[str, ...]:
    """The name that a kernel was given, its function's and its primitive's. Others have none."""
    if not is_kernel(eqn):
        return ()
    functions = [jaxpr.debug_info.func_name for jaxpr in inner(eqn)]
    return tuple(filter(None, [eqn.params.get("name"), *functions, eqn.primitive.name]))


def parameters(eqn: core.JaxprEqn, jaxpr: Any) -> list[Any]:
    """The variables of one of `inner(eqn)` that it is passed. Some scopes pass only constants."""
    closes_over = eqn.primitive.name in ("run_scoped", "core_map")
    return [*jaxpr.constvars, *jaxpr.invars] if closes_over else [*jaxpr.invars]


def only_nests(eqn: core.JaxprEqn) -> bool:
    """Whether an equation is known to compute nothing beyond its inner jaxprs."""
    return eqn.primitive.name in _CALLS or eqn.primitive.name in _CONTROL


def inner(eqn: core.JaxprEqn) -> list[Any]:
    """The jaxprs that may run when an equation does. Those of its derivatives are left out."""
    if eqn.primitive.name == _HIJAX:
        return [_opened(body(eqn))]
    found: list[Any] = []

    def note(jaxpr: Any) -> Any:
        found.append(jaxpr)
        return jaxpr

    _map_params(eqn, note)
    return found


def map_inner(eqn: core.JaxprEqn, rewrite: Callable[[Any], Any]) -> core.JaxprEqn:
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


def _opened(jaxpr: Any) -> Any:
    return jaxpr if isinstance(jaxpr, core.Jaxpr) else jaxpr.jaxpr


def _map_params(eqn: core.JaxprEqn, rewrite: Callable[[Any], Any]) -> dict[str, Any]:
    if eqn.primitive.name == "custom_linear_solve":
        parts = eqn.params["jaxprs"]
        return {**eqn.params, "jaxprs": parts._replace(solve=_map_value(parts.solve, rewrite))}
    return {name: _map_value(value, rewrite) for name, value in eqn.params.items()}


def _map_value(value: Any, rewrite: Callable[[Any], Any]) -> Any:
    if isinstance(value, core.Jaxpr):
        return rewrite(value)
    if isinstance(value, _ClosedJaxpr):
        return value.replace(jaxpr=rewrite(value.jaxpr))
    if isinstance(value, tuple | list) and any(map(_is_jaxpr, value)):
        return getattr(value, "_make", type(value))(_map_value(item, rewrite) for item in value)
    return value


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{notation.path(self.file)}:{self.number}"


class Origin(NamedTuple):
    """Where an equation came from. Frames of JAX, of Python and of this package never count."""

    user: Line | None
    """The innermost line outside installed packages."""
    library: Line | None
    """The innermost line of an installed package, such as Flax, if it was reached through one."""


def walk(jaxpr: Any) -> Iterator[tuple[core.JaxprEqn, Origin]]:
    """Every equation of an open or closed jaxpr, at any depth, each before those inside it."""
    return _walk(_opened(jaxpr), here())


def here() -> Origin:
    """That of the running call, which stands in where an equation has no frame of the user's."""
    return _origin(source_info_util.current(), Origin(None, None))


def origin(eqn: core.JaxprEqn, outer: Origin) -> Origin:
    """From that of the equation that holds it."""
    return _origin(eqn.source_info, outer)


def callers(eqn: core.JaxprEqn) -> list[Line]:
    """The user's lines that led to an equation, the innermost first, as far as the nearest trace."""
    frames = _frames(eqn.source_info)
    own = itertools.takewhile(lambda f: not f.function_name.startswith("trace_to_jaxpr"), frames)
    return [Line(f.file_name, f.line_num) for f in own if _owner(f.file_name) == "user"]


def in_jax(eqn: core.JaxprEqn) -> Line | None:
    """The line in `jax.nn` or `jax.scipy` that made an equation, if one did."""
    frames = _frames(eqn.source_info)
    folders = tuple(str(Path(jax.__file__).parent / "_src" / name) for name in ("nn", "scipy"))
    return next(
        (Line(f.file_name, f.line_num) for f in frames if f.file_name.startswith(folders)), None
    )


def functions_of_jax(jaxpr: Any) -> set[str]:
    """The names of JAX's own functions that were running when its equations were made."""
    package = str(Path(jax.__file__).parent)
    frames = (frame for eqn, _ in walk(jaxpr) for frame in _frames(eqn.source_info))
    return {frame.function_name for frame in frames if frame.file_name.startswith(package)}


def traced_from(closed: Any) -> str | None:
    """The name of JAX's own function of which this is the whole trace, if it is one."""
    source = re.match(r"(\w+) at .*\bjax[/\\]_src\b", closed.jaxpr.debug_info.func_src_info or "")
    return source[1] if source else None


def _frames(source_info: Any) -> Sequence[Any]:
    return source_info.traceback.frames if source_info.traceback else ()


def _walk(jaxpr: Any, outer: Origin) -> Iterator[tuple[core.JaxprEqn, Origin]]:
    for eqn in jaxpr.eqns:
        yield eqn, (own := origin(eqn, outer))
        for nested in inner(eqn):
            yield from _walk(nested, own)


def _origin(source_info: Any, outer: Origin) -> Origin:
    library = None
    for frame in _frames(source_info):
        owner = _owner(frame.file_name)
        if owner == "user":
            return Origin(Line(frame.file_name, frame.line_num), library)
        if owner == "library":
            library = library or Line(frame.file_name, frame.line_num)
        elif outer.user and frame.function_name.startswith("trace_to_jaxpr"):
            # Traces are cached, so the frames beyond are those of whoever called first.
            break
    return Origin(outer.user, library or outer.library)


@functools.cache
def _owner(file: str) -> str:
    path = Path(file)
    if any(path.is_relative_to(Path(module).parent) for module in (jax.__file__, errors.__file__)):
        return "system"
    if {"site-packages", "dist-packages"} & set(path.parts):
        return "library"
    if file.startswith("<frozen") or any(
        path.is_relative_to(sysconfig.get_path(name)) for name in ("stdlib", "scripts")
    ):
        return "system"
    # `pip install --target` puts packages in a folder of any name.
    roots = (Path(root) for root in sys.path if root and path.parent.is_relative_to(root))
    installed = any(root != path.parent and any(root.glob("*.dist-info")) for root in roots)
    return "library" if installed else "user"
