"""Ops that combine the elements along an axis: reductions, scans, softmax and segment sums.

Axes and flags are static, so each combination of them gets a jitted function of its own.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.numbers.formats import FLOATS, INTEGERS, DType
from xla_ops.ops._operands import DTYPES, Kernel, Operand, checked, compiled

Axes: TypeAlias = int | Sequence[int] | None
_NUMBERS = (*FLOATS, *INTEGERS)


def _reduction(dtypes: tuple[DType, ...], name: str = "") -> Callable[[Kernel], Kernel]:
    """Makes an op of a function of one array, whose other parameters are static."""

    def decorate(kernel: Kernel) -> Kernel:
        @functools.cache
        def jitted(*args: object, **options: object) -> Callable[..., jax.Array]:
            return compiled(name or kernel.__name__, lambda x: kernel(x, *args, **options))

        @functools.wraps(kernel)
        def call(x: Operand, /, *args: object, **options: object) -> jax.Array:
            static_options = {
                key: _static(kernel.__name__, value) for key, value in options.items()
            }
            function = jitted(
                *(_static(kernel.__name__, value) for value in args), **static_options
            )
            return function(*checked(kernel.__name__, [x], dtypes))

        DTYPES[call] = dtypes
        return cast(Kernel, call)

    return decorate


def _static(name: str, value: Any) -> object:
    if isinstance(value, list | tuple):
        return tuple(_static(name, item) for item in value)
    try:
        return value if value is None else operator.index(value)
    except TypeError:
        raise TypeError(
            f"{name} takes one array, and then axes or flags that are static; got {value!r}"
        ) from None


@_reduction(_NUMBERS)
def sum(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """The sum over `axis`, or over all axes. Integers wrap."""
    return jnp.sum(x, axis, keepdims=bool(keepdims), promote_integers=False)


@_reduction(_NUMBERS)
def prod(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """The product over `axis`, or over all axes. Integers wrap."""
    return jnp.prod(x, axis, keepdims=bool(keepdims), promote_integers=False)


@_reduction(FLOATS)
def mean(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """The sum over `axis`, or over all axes, divided by the number of its terms."""
    return jnp.mean(x, axis, keepdims=bool(keepdims))


# In a jaxpr, `max` and `min` are the binary ones.
@_reduction(_NUMBERS, "reduce_max")
def max(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """`ops.max`: the largest element over `axis`, or over all axes; NaN if any is NaN."""
    return jnp.max(x, axis, keepdims=bool(keepdims))


@_reduction(_NUMBERS, "reduce_min")
def min(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """`ops.min`: the smallest element over `axis`, or over all axes; NaN if any is NaN."""
    return jnp.min(x, axis, keepdims=bool(keepdims))


@_reduction(_NUMBERS)
def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> jax.Array:
    """The int32 index of the first NaN, or else of the first largest element, along `axis` or in
    the flattened array."""
    return jnp.argmax(x, axis, keepdims=bool(keepdims)).astype(np.int32)


@_reduction(_NUMBERS)
def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> jax.Array:
    """The int32 index of the first NaN, or else of the first smallest element, along `axis` or in
    the flattened array."""
    return jnp.argmin(x, axis, keepdims=bool(keepdims)).astype(np.int32)


@_reduction(_NUMBERS)
def cumsum(x: Operand, /, axis: int | None = None) -> jax.Array:
    """The sum up to and with each element, along `axis` or in the flattened array. Integers wrap."""
    return jnp.cumsum(x, axis)


@_reduction(_NUMBERS)
def cummax(x: Operand, /, axis: int | None = None) -> jax.Array:
    """The largest element up to and with each one, along `axis` or in the flattened array; NaN from
    the first NaN on."""
    if axis is None:
        return lax.cummax(x.ravel())
    return lax.cummax(x, np.lib.array_utils.normalize_axis_index(axis, x.ndim))


@_reduction(FLOATS)
def logsumexp(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> jax.Array:
    """log(sum(exp(x))) over `axis`, or over all axes, without overflow on the way."""
    return jax.nn.logsumexp(x, axis, keepdims=bool(keepdims))


@_reduction(FLOATS)
def softmax(x: Operand, /, axis: Axes = -1) -> jax.Array:
    """exp(x) / sum(exp(x)) over `axis`, by default the last, without overflow on the way."""
    return jax.nn.softmax(x, axis)


@_reduction(FLOATS)
def log_softmax(x: Operand, /, axis: Axes = -1) -> jax.Array:
    """x - logsumexp(x) over `axis`, by default the last."""
    return jax.nn.log_softmax(x, axis)


def segment_sum(x: Operand, segment_ids: Operand, /, num_segments: int) -> jax.Array:
    """Row i is the sum of the rows of x whose id is i, for i below `num_segments`. Rows with any
    other id are dropped. Integers wrap."""
    (x,) = checked("segment_sum", [x], _NUMBERS)
    (ids,) = checked("segment_sum's segment_ids", [segment_ids], INTEGERS)
    if ids.ndim != 1 or ids.shape != x.shape[:1]:
        raise ValueError(
            f"segment_sum: give one id for each row, got shapes {x.shape} and {ids.shape}"
        )
    return _segment_adder(operator.index(num_segments))(x, ids)


DTYPES[segment_sum] = _NUMBERS


@functools.cache
def _segment_adder(count: int) -> Callable[..., jax.Array]:
    return compiled("segment_sum", lambda x, ids: jax.ops.segment_sum(x, ids, count))
