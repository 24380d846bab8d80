"""Spellings: functions of JAX and of `rounded` that need no record, such as `jnp.arcsin` for `asin`.

`measure` looks a function up here when it is given no `like`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from xla_ops.catalog.library import resolved

# Each is `NAME`, or `NAME=OP` if the op has another name.
_OF_OPS = {
    "jnp": """abs absolute=abs fabs=abs negative=neg sign floor ceil round=round_nearest_even
        around=round_nearest_even rint=round_nearest_even fix=trunc add subtract=sub multiply=mul
        divide=div true_divide=div maximum minimum nextafter sqrt cbrt hypot exp exp2 expm1 log
        log1p log2 log10 sin cos tan sinh cosh tanh arcsin=asin arccos=acos arctan=atan
        arctan2=atan2 arcsinh=asinh arccosh=acosh arctanh=atanh asin acos atan atan2 asinh acosh
        atanh isfinite=is_finite isnan=is_nan isinf=is_inf equal not_equal greater greater_equal
        less less_equal isclose bitwise_and bitwise_or bitwise_xor bitwise_not invert=bitwise_not
        bitwise_invert=bitwise_not left_shift right_shift real imag conj conjugate=conj i0
        pow=jnp.power mod=jnp.remainder float_power=pow""",
    "lax": """abs neg sign floor ceil round add sub mul div rem=remainder max=maximum min=minimum
        nextafter sqrt rsqrt cbrt exp exp2 expm1 log log2 log1p logistic pow sin cos tan asin acos
        atan atan2 sinh cosh tanh asinh acosh atanh erf erfc erf_inv lgamma digamma zeta is_finite
        eq=equal ne=not_equal gt=greater ge=greater_equal lt=less le=less_equal bitwise_and
        bitwise_or bitwise_xor bitwise_not shift_left=left_shift complex real imag conj square
        reciprocal bessel_i0e=i0e bessel_i1e=i1e igamma=gammainc igammac=gammaincc betainc""",
    "xla_ops.rounded": """add sub mul div fma sqrt rsqrt exp exp2 expm1 log log2 log1p logistic tanh
        erf sin cos pow""",
    "jax.nn": "sigmoid=logistic tanh",
    "jax.scipy.special": "erf erfc erfinv=erf_inv expit=logistic gammaln=lgamma digamma zeta",
}
# JAX's code for these is their definition, so each is its own formula.
_AS_WRITTEN = {
    "jnp": """positive deg2rad rad2deg radians degrees heaviside fmax fmin fmod isposinf isneginf
        logical_and logical_or logical_xor logical_not lcm angle bitwise_count nan_to_num""",
    "lax": """clamp polygamma shift_right_logical shift_right_arithmetic population_count clz""",
    "jax.scipy.special": "factorial",
}


@cache
def _table() -> dict[int, tuple[Callable[..., Any], str | None]]:
    pairs: list[tuple[str, str | None]] = [
        (f"{module}.{word.partition('=')[0]}", word.rpartition("=")[2])
        for module, words in _OF_OPS.items()
        for word in words.split()
    ]
    pairs += [(f"{m}.{word}", None) for m, words in _AS_WRITTEN.items() for word in words.split()]
    return {id(function): (function, op) for path, op in pairs if (function := resolved(path))}


def meaning_of(function: object) -> str | Callable[..., Any] | None:
    """The name of the op that a spelling means, or the function itself if it is its own formula."""
    known, name = _table().get(id(function), (None, None))
    return name or known
