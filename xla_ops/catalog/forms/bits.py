"""The forms of the ops on bit patterns, and of those that draw random bits."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.catalog.forms.form import Choices, Form, Structural
from xla_ops.numbers import formats
from xla_ops.numbers.formats import FLOAT32, FLOATS, INTEGERS, Array

_UINT32 = np.dtype(np.uint32)


def _of_any_length(c: Choices) -> Array:
    """Integers whose highest set bit is anywhere, with 0 and all ones among them."""
    x = formats.bits(c.values(c.shape(0, 2)))
    x = np.array(x >> c.rng.integers(formats.width(c.dtype), size=x.shape, dtype=x.dtype))
    x.flat[1:3] = 0, np.iinfo(x.dtype).max
    return x.view(c.dtype)


def popcnt(c: Choices) -> Form:
    """Counts the bits that are set."""
    return Form(lax.population_count, [_of_any_length(c)])


def count_leading_zeros(c: Choices) -> Form:
    """Counts the zeros above the highest bit that is set."""
    return Form(lax.clz, [_of_any_length(c)])


def bitcast_convert(c: Choices) -> Form:
    """Reads the same bits as another dtype. A narrower one gets a new last axis."""
    shape = c.shape(0, 3)
    other = np.dtype(c.one_of("other", f"uint{formats.width(c.dtype)}", "int8", "uint16", "int32"))
    x = c.values(
        (*shape, other.itemsize // c.dtype.itemsize) if other.itemsize > c.dtype.itemsize else shape
    )
    return Form(
        partial(lax.bitcast_convert_type, new_dtype=other), [x], want=lambda x: [_viewed(x, other)]
    )


def _viewed(x: Array, dtype: formats.DType) -> Array:
    words = x.ravel().view(dtype)
    if dtype.itemsize == x.itemsize:
        return words.reshape(x.shape)
    return words.reshape(
        x.shape[:-1] if dtype.itemsize > x.itemsize else (*x.shape, x.itemsize // dtype.itemsize)
    )


def reduce_precision(c: Choices) -> Form:
    """Rounds to fewer bits, to nearest even, in a format that has infinities and no subnormals."""
    shape, fmt = c.shape(1, 2), formats.format_of(c.dtype)
    exponent_bits = c.one_of("exponent_bits", 4, 2, 5, 8, crossed=True)
    mantissa_bits = c.one_of("mantissa_bits", 3, 1, 7, 10, 23, crossed=True)
    # With one bit more than is kept, half of the values are ties.
    near_ties = np.ldexp(c.rng.integers(2, 4 << mantissa_bits, shape), -mantissa_bits)
    scaled = np.ldexp(near_ties, c.rng.integers(-9, 9, shape)) * c.rng.choice([-1, 1], shape)
    x = np.where(
        c.rng.random(shape) < 0.5,
        fmt.round(np.where(abs(scaled) < 2**-13, 1, scaled)),
        c.values(shape),
    )
    function = partial(
        lax.reduce_precision, exponent_bits=exponent_bits, mantissa_bits=mantissa_bits
    )
    return Form(
        function,
        [x],
        want=lambda x: [fmt.round(formats.reduced(formats.widen(x), exponent_bits, mantissa_bits))],
    )


def _is_even(is_set: jax.Array) -> jax.Array:
    """Whether half of the flags along the first axis are set, within seven standard deviations."""
    count = len(is_set)
    return (abs(is_set.sum(0) - count / 2) <= 3.5 * count**0.5).all()


def _all_true(count: int) -> list[Array]:
    return [np.array(True)] * count


def rng_bit_generator(c: Choices) -> Form:
    """Draws bits from a state. The bits are open, but must be even, and depend on the state alone."""
    algorithm = lax.RandomAlgorithm[
        "RNG_" + c.one_of("algorithm", "default", "three_fry", "philox").upper()
    ]
    draw = partial(lax.rng_bit_generator, shape=(256,), dtype=c.dtype, algorithm=algorithm)

    def function(state: jax.Array, same: jax.Array, other: jax.Array) -> list[jax.Array]:
        advanced, bits = draw(state)
        places = jnp.arange(formats.width(c.dtype), dtype=c.dtype)
        again, later, unrelated = (bits ^ draw(each)[1] for each in (same, advanced, other))
        evenness = [_is_even(x[:, None] >> places & 1) for x in (bits, later, unrelated)]
        return [(again == 0).all(), *evenness]

    state, other = c.values((2, 4), _UINT32)
    return Form(function, [state, state.copy(), other], want=lambda *_: _all_true(4))


def rng(c: Choices) -> Form:
    """Draws uniform values from an interval. They are open, but must fill it evenly."""
    low = c.one_of("low", 0, 3, -8)

    def function(low: jax.Array, high: jax.Array) -> list[jax.Array]:
        x = lax.rng_uniform(low, high, (256,))
        return [
            ((low <= x) & (x < high)).all(),
            _is_even(x < low + 2),
            _is_even((low + 1 <= x) & (x < low + 3)),
        ]

    ends = [np.array(end, c.dtype) for end in (low, low + 4)]
    return Form(function, ends, want=lambda *_: _all_true(3))


OPS = (
    Structural(popcnt, aliases=("population_count",), takes=INTEGERS),
    Structural(count_leading_zeros, aliases=("clz",), takes=INTEGERS),
    Structural(bitcast_convert, aliases=("bitcast_convert_type",), takes=(*FLOATS, *INTEGERS)),
    Structural(reduce_precision, takes=FLOATS),
    Structural(rng_bit_generator, takes=(_UINT32, np.dtype(np.uint8)), contexts=("jit",)),
    Structural(
        rng, aliases=("rng_uniform",), takes=(FLOAT32, np.dtype(np.int32)), contexts=("jit",)
    ),
)
