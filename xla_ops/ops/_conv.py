"""The convolution of neural networks."""

import functools
import operator
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import lax

from xla_ops.numbers.formats import FLOATS
from xla_ops.ops._operands import DTYPES, Operand, common_dtype, compiled, require_x64


def conv(
    x: Operand, kernel: Operand, /, stride: int | Sequence[int] = 1, padding: str = "valid"
) -> jax.Array:
    """The cross-correlation of x, shaped (batch, in, space...), with a kernel shaped (out, in,
    window...), in the matmul mode in force. `padding` is "valid", or "same" for zeros."""
    require_x64("conv", common_dtype("conv", (x, kernel), FLOATS))
    left, right = np.shape(x), np.shape(kernel)
    if len(left) < 3 or len(left) != len(right) or left[1] != right[1]:
        raise ValueError(
            f"conv: shapes {left} and {right} are not (batch, in, space...) and (out, in, window...)"
        )
    given = stride if isinstance(stride, Sequence) else [stride] * (len(left) - 2)
    strides = tuple(map(operator.index, given))
    if len(strides) != len(left) - 2 or min(strides) < 1:
        raise ValueError(f"conv: give a stride from 1 up, or one per axis of space; got {stride}")
    if not isinstance(padding, str) or padding.lower() not in ("valid", "same"):
        raise ValueError(f'conv: padding is "valid" or "same", got {padding!r}')
    return _convolver(strides, padding.upper())(x, kernel)


DTYPES[conv] = FLOATS


@functools.cache
def _convolver(strides: tuple[int, ...], padding: str) -> Callable[..., jax.Array]:
    return compiled("conv", lambda x, kernel: lax.conv(x, kernel, strides, padding))
