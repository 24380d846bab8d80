"""What each primitive means over the reals, in NumPy. Floats are float64, or wider if they come so."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import lax
from scipy import special

from xla_ops import catalog, formats
from xla_ops.errors import UsageError
from xla_ops.formats import Array
from xla_ops.oracle import integers
from xla_ops.precision._rounding import round_p
from xla_ops.references.arrays import moves, windows
from xla_ops.references.arrays.program import Step, is_float, on_host

# How a step rounds in floating point.
Kind = Literal["exact", "cast", "addition", "arithmetic", "function", "sum", "product"]


class Rule(NamedTuple):
    kind: Kind
    function: Callable[..., Any]
    """Of the step and its operands."""
    terms: Callable[[Step], int] = lambda _: 1
    """How many go into each result of a sum or a product."""


def _each(kind: Kind, **functions: Callable[..., Any]) -> dict[str, Rule]:
    return {name: Rule(kind, lambda _, *args, f=f: f(*args)) for name, f in functions.items()}


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *args: function(
        *(np.array(arg, np.float64) for arg in np.broadcast_arrays(*args))
    )


def _or_whole(real: Callable[..., Array], whole: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, y: real(x, y) if x.dtype.kind == "f" else whole(x, y)


def _cast(step: Step, x: Array) -> Array:
    dtype = step.result.dtype
    if is_float(dtype) or dtype.kind == "b" or x.dtype.kind != "f":
        return x
    info = jax.numpy.iinfo(dtype)
    return np.clip(np.nan_to_num(x), info.min, np.nextafter(info.max + 1.0, 0)).astype(dtype)


def _bitcast(step: Step, x: Array) -> Array:
    stored = np.ascontiguousarray(x.astype(step.eqn.invars[0].aval.dtype))
    return stored.view(step.result.dtype).reshape(step.result.shape)


def _round(step: Step, x: Array) -> Array:
    to_even = step.eqn.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    return np.rint(x) if to_even else np.trunc(x + np.copysign(np.nextafter(0.5, 0), x))


def _whole_power(step: Step, x: Array) -> Array:
    # NumPy's own power is fifty times slower.
    power = step.eqn.params["y"]
    result = reduce(np.multiply, [x] * abs(power)) if 0 < abs(power) < 9 else x ** abs(power)
    return 1 / result if power < 0 else result


def _logical_shift(x: Array, y: Array) -> Array:
    return formats.bits(x) >> formats.bits(y)


def _dot(step: Step, a: Array, b: Array) -> Array:
    summed, batch = step.eqn.params["dimension_numbers"]
    if a.dtype.kind != "f" and b.dtype.kind != "f":
        a, b = (x.astype(step.result.dtype) for x in (a, b))

    def stack(x: Array, side: int) -> Array:
        free = [axis for axis in range(x.ndim) if axis not in (*batch[side], *summed[side])]
        groups = batch[side], free, summed[side]
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return x.transpose([axis for group in groups for axis in group]).reshape(sizes)

    return (stack(a, 0) @ stack(b, 1).mT).reshape(step.result.shape)


def _along(key: str) -> Callable[[Step], int]:
    def terms(step: Step) -> int:
        axes = step.eqn.params[key]
        axes = axes[0][0] if key == "dimension_numbers" else np.atleast_1d(axes)
        return math.prod(step.eqn.invars[0].aval.shape[axis] for axis in axes)

    return terms


def _reduction(kind: Kind, ufunc: np.ufunc, **options: Any) -> Rule:
    def function(step: Step, x: Array) -> Array:
        start = options if x.dtype.kind == "f" else {}
        return ufunc.reduce(x, tuple(step.eqn.params["axes"]), **start)

    return Rule(kind, function, _along("axes"))


def _cumulative(kind: Kind, ufunc: np.ufunc) -> Rule:
    def function(step: Step, x: Array) -> Array:
        axis = step.eqn.params["axis"]
        flipped = (axis,) * step.eqn.params["reverse"]
        return np.flip(ufunc.accumulate(np.flip(x, flipped), axis), flipped)

    return Rule(kind, function, _along("axis"))


def _window(step: Step) -> int:
    return math.prod(step.eqn.params["window_dimensions"])


def _updates(step: Step) -> int:
    """At most, since each index may be the same."""
    return math.prod(step.eqn.invars[1].aval.shape[:-1])


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in "exp exp2 expm1 log log1p log2 log10 cbrt pow".split()},  # noqa: SIM905
    **{
        f"{a}{f}{h}": getattr(np, f"{a}{f}{h}")
        for f in ("sin", "cos", "tan")
        for a in ("", "a")
        for h in ("", "h")
    },
    "atan2": np.atan2,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": special.expit,
    "erf": _in_float64(special.erf),
    "erfc": _in_float64(special.erfc),
    "bessel_i0e": _in_float64(special.i0e),
    "bessel_i1e": _in_float64(special.i1e),
    "polygamma": _in_float64(lambda n, x: special.polygamma(n.astype(int), x)),
    "zeta": _in_float64(special.zeta),
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
}
_RULES: dict[str, Rule] = {
    **{name: Rule("exact", rule) for name, rule in (moves.RULES | windows.RULES).items()},
    **_each("addition", add=np.add, add_any=np.add, sub=np.subtract),
    **_each("arithmetic", mul=np.multiply, div=_or_whole(np.divide, integers.truncate_div)),
    **_each(
        "arithmetic", sqrt=np.sqrt, square=np.square, rem=_or_whole(np.fmod, integers.remainder)
    ),
    **_each("arithmetic", one_minus_square=lambda x: (1 - x) * (1 + x)),
    **_each("arithmetic", **dict.fromkeys(("fma", "fmuladd"), lambda a, b, c: a * b + c)),
    **_each("arithmetic", polynomial=lambda x, *c: reduce(lambda s, k: s * x + k, c[::-1]) + 0 * x),
    **_each("function", **_FUNCTIONS),
    **_each("exact", abs=np.abs, neg=np.negative, sign=np.sign, floor=np.floor, ceil=np.ceil),
    **_each("exact", max=np.maximum, min=np.minimum, is_finite=np.isfinite),
    **_each("exact", clamp=lambda low, x, high: np.minimum(np.maximum(x, low), high)),
    **_each("exact", eq=np.equal, ne=np.not_equal, lt=np.less, le=np.less_equal),
    **_each("exact", gt=np.greater, ge=np.greater_equal, xor=np.bitwise_xor),
    **_each("exact", **{"and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert}),
    **_each("exact", shift_left=np.left_shift, shift_right_logical=_logical_shift),
    **_each("cast", reduce_precision=lambda x: x, **{round_p.name: lambda x: x}),
    "convert_element_type": Rule("cast", _cast),
    "bitcast_convert_type": Rule("exact", _bitcast),
    "round": Rule("exact", _round),
    "integer_pow": Rule("arithmetic", _whole_power),
    "argmax": Rule("exact", lambda step, x: x.argmax(*step.eqn.params["axes"])),
    "argmin": Rule("exact", lambda step, x: x.argmin(*step.eqn.params["axes"])),
    "reduce_sum": _reduction("sum", np.add),
    "reduce_prod": _reduction("product", np.multiply),
    "reduce_max": _reduction("exact", np.maximum, initial=-np.inf),
    "reduce_min": _reduction("exact", np.minimum, initial=np.inf),
    "reduce_and": _reduction("exact", np.bitwise_and),
    "reduce_or": _reduction("exact", np.bitwise_or),
    "cumsum": _cumulative("sum", np.add),
    "cumprod": _cumulative("product", np.multiply),
    "cummax": _cumulative("exact", np.maximum),
    "cummin": _cumulative("exact", np.minimum),
    "cumlogsumexp": _cumulative("function", np.logaddexp),
    "dot_general": Rule("sum", _dot, _along("dimension_numbers")),
    "conv_general_dilated": Rule(
        "sum", windows.RULES["conv_general_dilated"], windows.convolution_terms
    ),
    "reduce_window_sum": Rule("sum", windows.RULES["reduce_window_sum"], _window),
    "select_and_scatter_add": Rule("arithmetic", windows.RULES["select_and_scatter_add"]),
    "scatter-add": Rule("sum", moves.scatter(np.add), _updates),
    "scatter-sub": Rule("sum", moves.scatter(np.subtract), _updates),
    "scatter-mul": Rule("product", moves.scatter(np.multiply), _updates),
    "scatter-max": Rule("exact", moves.scatter(np.maximum)),
    "scatter-min": Rule("exact", moves.scatter(np.minimum)),
}

_KERNEL = "A kernel is the function to test. Give the textbook formula as `like`"
_ADVICE = {
    **dict.fromkeys(
        ("pallas_call", "core_map", "ffi_call", "pure_callback", "call_exported"), _KERNEL
    ),
    **dict.fromkeys(("reduce", "reduce_window"), "Use a sum, a maximum or a minimum, or a `scan`"),
    "shard_map": "Give the formula for the whole, unsharded arrays as `like`",
    "custom_linear_solve": "Compare the residual, such as `a @ solve(a, b)` with `b`",
}


def rule_of(step: Step) -> Rule:
    """Refuses a step that has no meaning here."""
    if "rule" not in step.memo:
        step.memo["rule"] = _find(step)
    return step.memo["rule"]


def _find(step: Step) -> Rule:
    dtypes = [
        getattr(v.aval, "dtype", np.dtype(float)) for v in (*step.eqn.invars, *step.eqn.outvars)
    ]
    name, where = (
        step.name,
        f", at {line}" if (line := step.origin.user or step.origin.library) else "",
    )
    if any(jax.numpy.issubdtype(dtype, np.complexfloating) for dtype in dtypes):
        raise UsageError(
            f"a formula of arrays cannot use complex numbers (`{name}`{where}). Pass their parts"
        )
    on_keys = any(jax.numpy.issubdtype(dtype, jax.dtypes.prng_key) for dtype in dtypes)
    if name in _RULES and not on_keys:
        return _RULES[name]
    op = catalog.ALL.get(name)
    if op and op.in_formulas and op.real and is_float(dtypes[0]):
        return _each("function", f=_in_float64(op.reference([formats.FLOAT64]).fast))["f"]
    if name not in _ADVICE and not any(map(is_float, dtypes)):
        # Random bits, and rare work on indices.
        return Rule("exact", lambda step, *args: step.eqn.primitive.bind(*args, **step.eqn.params))
    advice = _ADVICE.get(
        name, "Give as `like` a formula of arithmetic, reductions, dots, indexing and loops"
    )
    raise UsageError(f"a formula cannot use `{name}`{where}. {advice}")


def widened(value: Any, wide: Any = np.float64) -> Any:
    """A value as the rules take it."""
    value = on_host(value)
    return value.astype(wide) if is_float(value.dtype) else value


def exactly(step: Step, args: list[Any]) -> list[Any]:
    """The results of a step. Integers wrap as their dtype does."""
    results = rule_of(step).function(step, *args)
    if "dtypes" not in step.memo:
        step.memo["dtypes"] = [
            None if is_float(v.aval.dtype) else v.aval.dtype for v in step.eqn.outvars
        ]
    pairs = zip(
        results if isinstance(results, list) else [results], step.memo["dtypes"], strict=True
    )
    return [_conformed(result, dtype) for result, dtype in pairs]


def _conformed(result: Any, dtype: Any) -> Any:
    if dtype is not None:
        return (
            np.asarray(result).astype(dtype, copy=False) if isinstance(dtype, np.dtype) else result
        )
    result = np.asanyarray(result)
    return (
        result if result.dtype.kind == "f" and result.itemsize >= 8 else result.astype(np.float64)
    )
