"""What each primitive means over the reals, in NumPy. Floats are float64, or wider if they come so."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special

from xla_ops import catalog
from xla_ops.catalog.primitives import movement, windows
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array
from xla_ops.precision._rounding import round_p
from xla_ops.program.program import Equation, is_float, on_host

# How a step rounds in floating point.
Kind = Literal["exact", "cast", "addition", "arithmetic", "function", "sum", "product"]


class Rule(NamedTuple):
    kind: Kind
    function: Callable[..., Any]
    """Of the step and its operands."""
    terms: Callable[[Equation], int] = lambda _: 1
    """How many go into each result of a sum or a product."""


def _each(kind: Kind, **functions: Callable[..., Any]) -> dict[str, Rule]:
    return {name: Rule(kind, lambda _, *args, f=f: f(*args)) for name, f in functions.items()}


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *args: function(
        *(np.array(arg, np.float64) for arg in np.broadcast_arrays(*args))
    )


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return x / y
    with np.errstate(all="ignore"):
        return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _remainder(x: Array, y: Array) -> Array:
    return np.fmod(x, y) if x.dtype.kind == "f" else x - y * _divide(x, y)


def _picking(pick: np.ufunc, sign: int) -> Callable[..., Array]:
    """NumPy leaves open which of two zeros is the larger."""

    def rule(x: Array, y: Array) -> Array:
        if x.dtype.kind != "f" or not (tied := x == y).any():
            return pick(x, y)
        return np.where(tied & (np.signbit(x) == (sign < 0)), x, np.where(tied, y, pick(x, y)))

    return rule


def _sinpi(x: Array) -> Array:
    """Whole turns come off exactly, before pi is rounded in."""
    whole = np.rint(x)
    return np.where(x == whole, 0 * x, np.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2)))


def _cospi(x: Array) -> Array:
    whole = np.rint(x)
    return np.sin(np.pi * (0.5 - abs(x - whole))) * (1 - 2 * (whole % 2)) + 0.0


def _precedes(x: Array, y: Array) -> Array:
    """In the order of a sort, where -0 comes before 0, and NaN last."""
    by_sign = (x == y) & np.signbit(x) & ~np.signbit(y)
    return (x < y) | by_sign | (np.isnan(y) & ~np.isnan(x))


def _cast(step: Equation, x: Array) -> Array:
    dtype = step.result.dtype
    if is_float(dtype) or dtype.kind == "b" or x.dtype.kind != "f":
        return x
    info = jnp.iinfo(dtype)
    x = np.clip(np.nan_to_num(x), info.min, None)
    over = x >= info.max + 1.0
    whole = np.where(over, 0, x).astype(np.int64 if info.min else np.uint64)
    return np.where(over, info.max, whole)


def _promoting(function: Callable[..., Array]) -> Callable[..., Array]:
    """For a product, whose integer operands may be narrower than its result."""

    def rule(step: Equation, a: Array, b: Array, *rest: Array) -> Array:
        if a.dtype.kind != "f" and b.dtype.kind != "f":
            wide = np.float64 if is_float(step.result.dtype) else np.int64
            a, b = a.astype(wide), b.astype(wide)
        return function(step, a, b, *rest)

    return rule


def _bitcast(step: Equation, x: Array) -> Array:
    stored = np.ascontiguousarray(x.astype(step.eqn.invars[0].aval.dtype))
    return stored.view(step.result.dtype).reshape(step.result.shape)


def _round(step: Equation, x: Array) -> Array:
    to_even = step.eqn.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    whole = np.trunc(x)
    return np.rint(x) if to_even else np.where(abs(np.modf(x)[0]) < 0.5, whole, whole + np.sign(x))


def _whole_power(step: Equation, x: Array) -> Array:
    # NumPy's own power is fifty times slower.
    power = step.eqn.params["y"]
    result = reduce(np.multiply, [x] * abs(power)) if 0 < abs(power) < 9 else x ** abs(power)
    return 1 / result if power < 0 else result


def _polynomial(_: Equation, x: Array, *coefficients: Array) -> Array:
    x, *rising = np.broadcast_arrays(x, *coefficients)
    return reduce(lambda total, coefficient: total * x + coefficient, rising[::-1])


def _logical_shift(x: Array, y: Array) -> Array:
    return formats.bits(x) >> formats.bits(y)


def _arithmetic_shift(x: Array, y: Array) -> Array:
    return x.astype(f"i{x.itemsize}") >> y.astype(f"i{y.itemsize}")


def _contract(a: Array, b: Array, summed: Any, batch: Any) -> Array:
    def stack(x: Array, side: int) -> Array:
        free = [axis for axis in range(x.ndim) if axis not in (*batch[side], *summed[side])]
        groups = batch[side], free, summed[side]
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return x.transpose([axis for group in groups for axis in group]).reshape(sizes)

    return stack(a, 0) @ stack(b, 1).mT


def _dot(step: Equation, a: Array, b: Array) -> Array:
    return _contract(a, b, *step.eqn.params["dimension_numbers"]).reshape(step.result.shape)


def _ragged_dot(step: Equation, a: Array, b: Array, sizes: Array) -> Array:
    numbers = step.eqn.params["ragged_dot_dimension_numbers"]
    summed, batch = numbers.dot_dimension_numbers
    (axis,), grouped = numbers.lhs_ragged_dimensions, numbers.rhs_group_dimensions
    groups = np.searchsorted(np.cumsum(sizes), np.arange(a.shape[axis]), "right")
    result = np.zeros(step.result.shape, np.result_type(a, b))
    for group in range(len(sizes)):
        rows = np.flatnonzero(groups == group)
        if grouped:
            part = _contract(a.take(rows, axis), b.take([group], *grouped), summed, batch)
            place = axis - sum(k < axis for k in summed[0])
            shape = (*result.shape[:place], len(rows), *result.shape[place + 1 :])
            result.swapaxes(0, place)[rows] = part.reshape(shape).swapaxes(0, place)
        else:
            same = summed[1][summed[0].index(axis)]
            part = _contract(a.take(rows, axis), b.take(rows, same), summed, batch)
            result[group] = part.reshape(result.shape[1:])
    return result


def _along(key: str) -> Callable[[Equation], int]:
    def terms(step: Equation) -> int:
        axes = step.eqn.params[key]
        axes = axes[0][0] if key == "dimension_numbers" else np.atleast_1d(axes)
        return math.prod(step.eqn.invars[0].aval.shape[axis] for axis in axes)

    return terms


def _reduction(kind: Kind, ufunc: np.ufunc, from_end: int = 0) -> Rule:
    def function(step: Equation, x: Array) -> Array:
        start = {"initial": windows.extreme(x, from_end)} if from_end else {}
        return ufunc.reduce(x, tuple(step.eqn.params["axes"]), **start)

    return Rule(kind, function, _along("axes"))


def _cumulative(kind: Kind, ufunc: np.ufunc) -> Rule:
    def function(step: Equation, x: Array) -> Array:
        axis = step.eqn.params["axis"]
        flipped = (axis,) * step.eqn.params["reverse"]
        return np.flip(ufunc.accumulate(np.flip(x, flipped), axis), flipped)

    return Rule(kind, function, _along("axis"))


def _ragged_terms(step: Equation) -> int:
    summed, _ = step.eqn.params["ragged_dot_dimension_numbers"].dot_dimension_numbers
    return math.prod(step.eqn.invars[0].aval.shape[axis] for axis in summed[0])


def _window(step: Equation) -> int:
    return math.prod(step.eqn.params["window_dimensions"])


def _updates(step: Equation) -> int:
    """At most, since each index of a batch may be the same."""
    if step.eqn.params["unique_indices"]:
        return 1
    batch = step.eqn.params["dimension_numbers"].scatter_indices_batching_dims
    shape = step.eqn.invars[1].aval.shape[:-1]
    return math.prod(length for axis, length in enumerate(shape) if axis not in batch)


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
    "igamma": _in_float64(special.gammainc),
    "igammac": _in_float64(special.gammaincc),
    "regularized_incomplete_beta": _in_float64(special.betainc),
    "sinpi": _sinpi,
    "cospi": _cospi,
    "tanpi": lambda x: _sinpi(x) / _cospi(x),
    **{
        f"{name}pi": lambda *args, name=name: getattr(np, name)(*args) / np.pi
        for name in ("asin", "acos", "atan", "atan2")
    },
    "exp2m1": lambda x: np.where(abs(x) < 1, np.expm1(x * math.log(2)), np.exp2(x) - 1),
    "log2p1": lambda x: np.log1p(x) / math.log(2),
}
_RULES: dict[str, Rule] = {
    **{name: Rule("exact", rule) for name, rule in (movement.RULES | windows.RULES).items()},
    **_each("addition", add=np.add, add_any=np.add, sub=np.subtract),
    **_each("arithmetic", div=_divide, rem=_remainder, sqrt=np.sqrt, square=np.square),
    **_each("arithmetic", one_minus_square=lambda x: (1 - x) * (1 + x)),
    **_each("arithmetic", fma=lambda a, b, c: a * b + c),
    # These round more than once, so what cancels in them counts.
    "fmuladd": Rule("sum", lambda _, a, b, c: a * b + c, lambda _: 2),
    "polynomial": Rule("sum", _polynomial, lambda step: 2 * len(step.eqn.invars)),
    **_each("function", **_FUNCTIONS),
    **_each("exact", abs=np.abs, neg=np.negative, floor=np.floor, ceil=np.ceil),
    **_each("exact", sign=lambda x: np.where(x == 0, x, np.sign(x))),
    **_each("exact", lt_to=_precedes, le_to=lambda x, y: ~_precedes(y, x)),
    **_each("exact", eq_to=lambda x, y: ~(_precedes(x, y) | _precedes(y, x))),
    **_each(
        "exact", max=_picking(np.maximum, 1), min=_picking(np.minimum, -1), is_finite=np.isfinite
    ),
    **_each("exact", clamp=lambda low, x, high: np.minimum(np.maximum(x, low), high)),
    **_each("exact", eq=np.equal, ne=np.not_equal, lt=np.less, le=np.less_equal),
    **_each("exact", gt=np.greater, ge=np.greater_equal, xor=np.bitwise_xor),
    **_each("exact", **{"and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert}),
    **_each("exact", shift_left=np.left_shift, shift_right_logical=_logical_shift),
    **_each("exact", shift_right_arithmetic=_arithmetic_shift),
    **_each("cast", reduce_precision=lambda x: x, **{round_p.name: lambda x: x}),
    "mul": Rule("arithmetic", _promoting(lambda _, a, b: a * b)),
    "convert_element_type": Rule("cast", _cast),
    "bitcast_convert_type": Rule("exact", _bitcast),
    "round": Rule("exact", _round),
    "integer_pow": Rule("arithmetic", _whole_power),
    "argmax": Rule("exact", lambda step, x: x.argmax(*step.eqn.params["axes"])),
    "argmin": Rule("exact", lambda step, x: x.argmin(*step.eqn.params["axes"])),
    "reduce_sum": _reduction("sum", np.add),
    "reduce_mean": Rule(
        "sum", lambda step, x: x.sum(step.eqn.params["axes"]) / _along("axes")(step), _along("axes")
    ),
    "twice": Rule("exact", lambda _, x: [x, x]),
    "reduce_prod": _reduction("product", np.multiply),
    "reduce_max": _reduction("exact", np.maximum, -1),
    "reduce_min": _reduction("exact", np.minimum, +1),
    "reduce_and": _reduction("exact", np.bitwise_and),
    "reduce_or": _reduction("exact", np.bitwise_or),
    "reduce_xor": _reduction("exact", np.bitwise_xor),
    "cumsum": _cumulative("sum", np.add),
    "cumprod": _cumulative("product", np.multiply),
    "cummax": _cumulative("exact", np.maximum),
    "cummin": _cumulative("exact", np.minimum),
    "cumlogsumexp": _cumulative("function", np.logaddexp),
    "dot_general": Rule("sum", _promoting(_dot), _along("dimension_numbers")),
    "conv_general_dilated": Rule(
        "sum", _promoting(windows.RULES["conv_general_dilated"]), windows.convolution_terms
    ),
    "ragged_dot_general": Rule("sum", _promoting(_ragged_dot), _ragged_terms),
    "reduce_window_sum": Rule("sum", windows.RULES["reduce_window_sum"], _window),
    "select_and_scatter_add": Rule("arithmetic", windows.RULES["select_and_scatter_add"]),
    "scatter-add": Rule("sum", movement.scatter(np.add), _updates),
    "scatter-sub": Rule("sum", movement.scatter(np.subtract), _updates),
    "scatter-mul": Rule("product", movement.scatter(np.multiply), _updates),
    "scatter-max": Rule("exact", movement.scatter(np.maximum)),
    "scatter-min": Rule("exact", movement.scatter(np.minimum)),
}

_KERNEL = "A kernel is the function to test. Give the textbook formula as `like`"
_ADVICE = {
    **dict.fromkeys(
        ("core_map", "run_scoped", "ffi_call", "pure_callback", "call_exported"), _KERNEL
    ),
    **dict.fromkeys(("reduce", "reduce_window"), "Use a sum, a maximum or a minimum, or a `scan`"),
    **dict.fromkeys(
        ("get", "swap", "freeze", "new_ref", "empty_ref", "run_state"),
        "Write `x.at[i].set(y)` in place of a mutable reference, and leave `jax_scan3` off",
    ),
    "scatter": "In place of `x.at[i].apply(f)`, write `x.at[i].set(f(x[i]))`",
    "ragged_dot_general": "With batch axes, give as `like` an `einsum` with each row's matrix, `w[group_of_row]`",
    "approx_top_k": "Use `lax.top_k`",
    "shard_map": "Give the formula for the whole, unsharded arrays as `like`",
    "custom_linear_solve": "Compare the residual, such as `a @ solve(a, b)` with `b`",
}
# On integers and keys these are left to JAX.
_OF_BITS = ("random_", "raw_bits", "threefry", "philox", "iota_2x32_shape", "platform_index")
_OF_WORDS = ("clz", "population_count", "mulhi")


def rule_of(step: Equation) -> Rule:
    """Refuses a step that has no meaning here."""
    if "rule" not in step.memo:
        step.memo["rule"] = _find(step)
    return step.memo["rule"]


def _find(step: Equation) -> Rule:
    if step.is_whole:
        return Rule("exact", on_device)
    name = step.name
    dtypes: list[Any] = [
        getattr(v.aval, "dtype", None) for v in (*step.eqn.invars, *step.eqn.outvars)
    ]
    dtypes = [np.dtype(float) if dtype is None else dtype for dtype in dtypes]
    if any(jnp.issubdtype(dtype, np.complexfloating) for dtype in dtypes):
        raise step.refusal("Pass their parts", " of complex numbers")
    by_width = name.startswith(("bitcast", "shift_right", *_OF_WORDS))
    if by_width and any(map(_is_packed, dtypes)):
        raise step.refusal(
            "Unpack them from bytes with shifts and masks", " of values under 8 bits"
        )
    on_keys = any(jnp.issubdtype(dtype, jax.dtypes.prng_key) for dtype in dtypes)
    if name in _RULES and not _is_unusual(step):
        return Rule("exact", on_device) if on_keys else _RULES[name]
    op = catalog.ALL.get(name)
    if op and op.in_formulas and op.real and is_float(dtypes[0]):
        return _each("function", f=_in_float64(op.reference([formats.FLOAT64]).fast))["f"]
    if name.startswith((*_OF_BITS, *_OF_WORDS)) and not any(map(is_float, dtypes)):
        return Rule("exact", on_device)
    usual = "Give as `like` a formula of arithmetic, reductions, dots, indexing and loops"
    raise step.refusal(_ADVICE.get(name, usual))


def _is_unusual(step: Equation) -> bool:
    """Whether its parameters go beyond the rule of its name."""
    params = step.eqn.params
    if step.name == "ragged_dot_general":
        _, (batch, _) = params["ragged_dot_dimension_numbers"].dot_dimension_numbers
        return bool(batch) or step.eqn.invars[2].aval.ndim > 1 or params["group_offset"] is not None
    return step.name == "scatter" and params["update_jaxpr"] is not None


def _is_packed(dtype: Any) -> bool:
    return jax.dtypes.itemsize_bits(dtype) < 8 and jnp.issubdtype(dtype, np.number)


def on_device(step: Equation, *args: Any) -> Any:
    wide = any(str(v.aval.dtype).endswith("64") for v in (*step.eqn.invars, *step.eqn.outvars))
    with jax.enable_x64(wide):
        pairs = zip(args, step.eqn.invars, strict=True)
        operands = (np.asarray(x, v.aval.dtype) if is_float(x.dtype) else x for x, v in pairs)
        results = step.eqn.primitive.bind(*map(jnp.asarray, operands), **step.eqn.params)
    return [*results] if step.eqn.primitive.multiple_results else results


def widened(value: Any, wide: Any = np.float64) -> Any:
    """A value as the rules take it."""
    value = on_host(value)
    return value.astype(wide) if is_float(value.dtype) else value


def exactly(step: Equation, args: list[Any]) -> list[Any]:
    """The results of a step. Integers wrap as their dtype does."""
    # NumPy has few operations on integers of under 8 bits, whose kind is "V".
    args = [x.astype(np.int8) if _is_small_integer(x) else x for x in args]
    results = rule_of(step).function(step, *args)
    if "dtypes" not in step.memo:
        step.memo["dtypes"] = [
            None if is_float(v.aval.dtype) else v.aval.dtype for v in step.eqn.outvars
        ]
    pairs = zip(
        results if isinstance(results, list) else [results], step.memo["dtypes"], strict=True
    )
    return [_conformed(result, dtype) for result, dtype in pairs]


def _is_small_integer(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "V" and jnp.issubdtype(x.dtype, np.integer)


def _conformed(result: Any, dtype: Any) -> Any:
    if dtype is not None:
        return (
            np.asarray(result).astype(dtype, copy=False) if isinstance(dtype, np.dtype) else result
        )
    result = np.asanyarray(result)
    return (
        result if result.dtype.kind == "f" and result.itemsize >= 8 else result.astype(np.float64)
    )
