"""The public function `mma`: a matrix product with the bits of a device's matrix unit."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from xla_ops.errors import UsageError, UsageTypeError
from xla_ops.numbers import formats
from xla_ops.precision._adders import Adder, Bits, Truncating, flushed
from xla_ops.precision._rounding import round_significand
from xla_ops.precision._units import Unit, unit_named

# For each number of passes, which parts of the two operands are multiplied. The smallest come first.
PASSES = {
    1: ((0, 0),),
    3: ((1, 0), (0, 1), (0, 0)),
    6: ((1, 1), (2, 0), (0, 2), (1, 0), (0, 1), (0, 0)),
    9: ((2, 2), (2, 1), (1, 2), (1, 1), (2, 0), (0, 2), (1, 0), (0, 1), (0, 0)),
}


@contextmanager
def usual_promotion() -> Iterator[None]:
    """The caller's strict promotion rules are for the caller's code."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def mma(a: ArrayLike, b: ArrayLike, c: ArrayLike, *, device: str, passes: int = 1) -> jax.Array:
    """`a @ b + c` with the bits of a device's matrix unit, which takes k in order.

    It works under `jit` and `vmap`, and gives the same bits on every backend. It has no derivative,
    and `compare` does not read it as a product: for those, use `emulate`.

    Args:
      a: [..., m, k], in float16, bfloat16 or float8. Float32 is cut toward zero to TF32, and on a
        TPU it is rounded to bfloat16.
      b: [..., k, n], in the same dtype. The two float8 types may be mixed.
      c: [..., m, n], in the result's dtype: float32, or float16 for float16 and float8 operands.
      device: "V100", "A100", "A2", "Ada", "L40S", "H100", "H200" or "B200". The models of "MI200",
        "MI300" and "TPU" have not been held against hardware.
      passes: With 3, 6 or 9, float32 operands are split into bfloat16 parts, and so many pairs of
        parts are multiplied.
    """
    unit = unit_named(device)
    # JAX would narrow a float64 array without a word.
    dtypes = [str(getattr(x, "dtype", type(x).__name__)) for x in (a, b, c)]
    is_split = passes != 1 or (unit.platform == "tpu" and dtypes[:2] == ["float32"] * 2)
    if passes not in PASSES or (is_split and dtypes[:2] != ["float32"] * 2):
        raise UsageError(
            f"passes must be 1, or for float32 operands 3, 6 or 9; got {passes!r} for {dtypes[0]}"
        )
    adder = unit.adder("bfloat16", "bfloat16") if is_split else unit.adder(*dtypes[:2])
    _require_accumulator(unit, adder, dtypes[0], dtypes[2])
    a, b, c = map(jnp.asarray, (a, b, c))
    c = _broadcast(a, b, c)

    @jax.custom_jvp
    def product(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
        if is_split:
            return in_passes(adder, formats.BFLOAT16, passes, "nearest_even", a, b, c)
        return accumulate(adder, a, b, c)

    product.defjvp(_refuse_derivative)
    return product(a, b, c)


def _refuse_derivative(*_: object) -> NoReturn:
    """JAX would find that arithmetic on bit patterns has a derivative of zero."""
    raise UsageTypeError("mma has no derivative. For gradients, use precision.emulate(fn, device)")


def _require_accumulator(unit: Unit, adder: Adder, operand: str, accumulator: str) -> None:
    has_half = isinstance(adder, Truncating) and operand not in ("bfloat16", "float32")
    if accumulator not in (taken := ["float32", "float16"] if has_half else ["float32"]):
        raise UsageTypeError(
            f"for {operand} operands on the {unit}, c must be an array of {' or '.join(taken)}; got {accumulator}"
        )


def _broadcast(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    """c in the shape of the result."""
    given = f"got {a.shape}, {b.shape} and {c.shape}"
    error = UsageError(f"mma takes the shapes [..., m, k], [..., k, n] and [..., m, n]; {given}")
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
        raise error
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2], c.shape[:-2])
        return jnp.broadcast_to(c, (*batch, a.shape[-2], b.shape[-1]))
    except ValueError:
        raise error from None


def _patterns(x: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))


@functools.partial(jax.jit, static_argnums=(0, 4))
@usual_promotion()
def accumulate(
    adder: Adder, a: jax.Array, b: jax.Array, c: jax.Array, interval: int | None = None
) -> jax.Array:
    """`a @ b + c`. With an `interval`, the unit adds so many terms at a time, and c gets each sum."""
    length, fmts = a.shape[-1], [formats.FORMATS[x.dtype] for x in (a, b, c)]
    if not (length and c.size):
        return c
    # Inside a `shard_map`, this varies over the devices as both operands do.
    zeros = jnp.zeros_like(_patterns(a[..., :1]), np.int32) | jnp.zeros_like(
        _patterns(b[..., :1, :]), np.int32
    )

    def add_block(number: jax.Array, total: jax.Array) -> jax.Array:
        places = number * adder.block + jnp.arange(adder.block, dtype=np.int32)
        # The barrier keeps the compiler from copying each operand as integers before the loop.
        *tied, places = lax.optimization_barrier((a, b, places))
        # Zeros fill the last block.
        left, right = (
            _patterns(x).take(places, axis, mode="fill", fill_value=0).astype(np.int32)
            for x, axis in zip(tied, (-1, -2), strict=True)
        )
        operands = left.mT[..., None], right[..., None, :], total
        return adder(*map(Bits, operands, fmts))

    def add_blocks(first: ArrayLike, count: int, total: jax.Array) -> jax.Array:
        start = _patterns(total).astype(np.int32) | zeros
        end = lax.fori_loop(
            np.int32(0), np.int32(count), lambda i, x: add_block(first + i, x), start
        )
        return lax.bitcast_convert_type(end.astype(f"i{c.dtype.itemsize}"), c.dtype)

    if not interval or length <= interval:
        return add_blocks(0, -(-length // adder.block), c)
    blocks = interval // adder.block

    def add_interval(number: jax.Array, total: jax.Array) -> jax.Array:
        return total + add_blocks(number * blocks, blocks, jnp.zeros_like(c))

    return lax.fori_loop(
        np.int32(0), np.int32(-(-length // interval)), add_interval, c + zeros.astype(c.dtype)
    )


def narrowed(x: jax.Array, dtype: formats.DType, rounding: str) -> jax.Array:
    """Float32 values in bfloat16, or for float32 in TF32, whether or not the backend flushes."""
    x = round_significand(x, bits=11 if dtype == formats.FLOAT32 else 8, rounding=rounding)
    # A NaN whose payload is in its last bits alone would become an infinity.
    x = jnp.where(jnp.isnan(x), np.float32(np.nan), x)
    return (
        x
        if dtype == formats.FLOAT32
        else lax.bitcast_convert_type((_patterns(x) >> 16).astype(np.int16), dtype)
    )


def in_passes(
    adder: Adder,
    dtype: formats.DType,
    passes: int,
    rounding: str,
    a: jax.Array,
    b: jax.Array,
    c: jax.Array,
) -> jax.Array:
    """`a @ b + c` for float32 operands, which are rounded to `dtype`, or split into parts of it.

    The split is XLA's on GPUs, which cuts each part toward zero.
    """
    if passes == 1:
        return accumulate(adder, narrowed(a, dtype, rounding), narrowed(b, dtype, rounding), c)

    def parts(x: jax.Array) -> list[jax.Array]:
        # Only the last pass sees an infinity, which times the other's zero part would be NaN.
        rest, found = jnp.where(jnp.isfinite(x), flushed(x), 0), []
        for _ in range(3):
            found.append(narrowed(rest, dtype, "toward_zero"))
            rest = flushed(rest - found[-1].astype(np.float32))
        return found

    left, right = parts(a), parts(b)
    for i, j in PASSES[passes][:-1]:
        c = accumulate(adder, left[i], right[j], c)
    return accumulate(
        adder, narrowed(a, dtype, "toward_zero"), narrowed(b, dtype, "toward_zero"), c
    )
