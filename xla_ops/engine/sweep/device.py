"""The device's side of a sweep: it makes the inputs, runs the function and screens the results.

The function under test is compiled alone, so that XLA cannot fuse it with the programs here. A
screen compares results with values that the host supplies and returns only a summary, which spares
the host from reading every result. The filters (`smooth.py`, `bitwise.py` and `rows.py`) call the
screens, each on the buffers of its own `Lane`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.engine.sweep.blocks import CENTRE
from xla_ops.engine.sweep.chunks import BATCH, BLOCK, PATTERNS_16_BIT, Chunk, operands_at
from xla_ops.engine.targets.devices import array_device
from xla_ops.engine.targets.digests import checksums
from xla_ops.engine.targets.elementwise import Elementwise, OnHost
from xla_ops.engine.targets.foreign import Foreign
from xla_ops.engine.targets.outcome import Outcome, other_results
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType
from xla_ops.numbers.reference import UNSURE

# XLA's CPU row maximum is slow, so slices are first folded with an elementwise one.
_FOLDS = 16
# The classes of a 16-bit result.
HARMLESS, UNCLEAR, NAN, INF = range(4)
# Maps a chunk's operands, and a buffer that it may overwrite, to the chunk's results.
ChunkProgram = Callable[[Sequence[jax.Array], jax.Array], jax.Array]


# Donated `spares` lend their memory to the result. Fresh buffers would fault in page by page.
@partial(jax.jit, donate_argnums=1, keep_unused=True)
def make_inputs(limits: Array, spares: Sequence[jax.Array]) -> list[jax.Array]:
    """Makes a chunk's operands. `limits` holds its `start`, `first` and `last`."""
    patterns = jnp.clip(limits[0] + lax.iota(np.uint32, spares[0].size), limits[1], limits[2])
    parts = [patterns]
    if len(spares) == 2:
        parts = [half.astype(np.uint16) for half in (patterns, patterns >> 16)]
    return [
        lax.bitcast_convert_type(part, spare.dtype)
        for part, spare in zip(parts, spares, strict=True)
    ]


def compile_alone(target: Elementwise, length: int) -> ChunkProgram:
    """Compiles ahead of time, so that the caller's thread-local JAX settings hold in any thread."""
    if isinstance(target, OnHost) or isinstance(target.device, Foreign):
        run_on_host = partial(_on_host, target)
        if isinstance(target.device, Foreign):
            # The first call compiles.
            run_on_host(*_buffers(target, length))
        return run_on_host

    def run_chunk(operands: Sequence[jax.Array], _spare: jax.Array) -> jax.Array:
        if target.fixed_length is None:
            return target.call(*operands)
        pieces = [operand.reshape(-1, target.fixed_length) for operand in operands]
        return lax.map(lambda piece: target.call(*piece), pieces).ravel()

    run = jax.jit(run_chunk, donate_argnums=1, keep_unused=True)
    inputs, spare = _buffers(target, length)
    if formats.width(target.result_dtype) >= 8:
        return run.lower(inputs, spare).compile()
    # XLA packs a smaller dtype in one way as an argument, and in another as a result.
    compiled = run.lower(inputs, None).compile()
    return lambda operands, _: compiled(operands, None)


def _on_host(target: Elementwise, operands: Sequence[jax.Array], _spare: jax.Array) -> jax.Array:
    """Runs a function that XLA does not compile. XLA's CPU only makes inputs and screens."""
    pieces = [np.array(x).reshape(-1, target.fixed_length or x.size) for x in operands]
    results = [target.compiled(*piece) for piece in zip(*pieces, strict=True)]
    return jax.device_put(
        np.concatenate(results) if len(results) > 1 else results[0], array_device(target.device)
    )


def _buffers(target: Elementwise, length: int) -> tuple[list[jax.Array], jax.Array]:
    *inputs, results = (
        jax.device_put(np.zeros(length, dtype), array_device(target.device))
        for dtype in (*target.dtypes, target.result_dtype)
    )
    return inputs, results


class Lane:
    """The compiled function and the buffers that one thread uses on one device.

    With `summed`, it also keeps checksums of all results, for the run's digest.
    """

    def __init__(self, target: Elementwise, compiled: ChunkProgram, length: int, *, summed: bool):
        self.dtypes, self.on_cpu = target.dtypes, target.device.platform == "cpu"
        self.shape = target.shape or (length,)
        self._compiled, self._summed = compiled, summed
        self._repeats: list[Outcome] = []
        self._checksums: list[jax.Array] = []
        with target.scope():
            self._inputs, self._results = _buffers(target, length)

    def run(self, chunk: Chunk) -> jax.Array:
        """Returns a chunk's results. The next call reuses their memory, so drop any NumPy view."""
        limits = np.array([chunk.start, chunk.first, chunk.last], np.uint32)
        self._inputs = make_inputs(limits, self._inputs)
        self._results = self._compiled(self._inputs, self._results)
        if self._summed:
            self._checksums.append(checksums(self._results))
        if chunk.last - chunk.first + 1 < chunk.length:
            self._repeats.append(self._padding(chunk, np.asarray(self._results)))
        return self._results

    def outcome(self, patterns: Array, got: Array) -> Outcome:
        return Outcome(operands_at(patterns, self.dtypes), got, patterns, self.shape)

    def _padding(self, chunk: Chunk, got: Array) -> Outcome:
        """Returns the results in a chunk's padding that differ from the first of their input.

        Where a domain ends inside a chunk, the rest of the chunk repeats the input at that end.
        """
        inputs = np.clip(
            np.arange(chunk.length), chunk.first - chunk.start, chunk.last - chunk.start
        )
        places = other_results(inputs, got, got[inputs])
        outcome = self.outcome((chunk.start + inputs[places]).astype(np.uint32), got[places])
        return replace(outcome, places=places, repeat=True)

    def take_repeats(self) -> list[Outcome]:
        """Returns and forgets the differing results that were found in padding."""
        taken, self._repeats = self._repeats, []
        return taken

    def take_checksums(self) -> list[Array]:
        """Returns and forgets the checksums of the calls so far."""
        taken, self._checksums = self._checksums, []
        return [np.asarray(sums) for sums in taken]


def _distances(patterns: jax.Array, table: Array, offset: int) -> jax.Array:
    """Returns each result's distance in ULPs from its block's cubic, or inf outside the window.

    `patterns` holds the blocks' columns from `offset` on. `Blocks.table` describes the table.
    """
    mask, lowest, span, integer_part, *rest = (table[:, column, np.newaxis] for column in range(8))
    c0, c1, c2, c3 = (lax.bitcast_convert_type(column, np.float32) for column in rest)
    t = (lax.iota(np.int32, patterns.shape[1])[np.newaxis] + (offset - CENTRE)).astype(np.float32)
    place = (lax.bitcast_convert_type(patterns, np.uint32) & mask) - lowest
    steps = lax.bitcast_convert_type(place - integer_part, np.int32).astype(np.float32)
    distance = abs(steps - (c0 + t * (c1 + t * (c2 + t * c3))))
    return jnp.where(place > span, np.float32(np.inf), distance)


@jax.jit
def screen(results: jax.Array, table: Array) -> jax.Array:
    """Returns the largest distance of a result from the cubic, for each block."""
    width, rows = BLOCK // _FOLDS, results.reshape(-1, BLOCK)
    worst = jnp.zeros((len(table), width), np.int32)
    for offset in range(0, BLOCK, width):
        error = _distances(rows[:, offset : offset + width], table, offset)
        worst = jnp.maximum(worst, lax.bitcast_convert_type(error, np.int32))
    return lax.bitcast_convert_type(worst.max(axis=1), np.float32)


@jax.jit
def further_than(results: jax.Array, table: Array, limits: Array) -> jax.Array:
    """Marks the results whose distance from the cubic is over their block's limit."""
    return _distances(results.reshape(-1, BLOCK), table, 0) > limits[:, np.newaxis]


def _as_16_bit_pattern(wanted: Array, dtype: DType) -> tuple[jax.Array, jax.Array]:
    """Turns the magnitudes of float32 patterns into fixed-point patterns of a 16-bit format.

    It returns those patterns, and how many bits of each lie below the format's last place.
    """
    info, size = jnp.finfo(dtype), wanted & 0x7FFFFFFF
    lowest_normal = info.minexp + 127
    # Below the lowest normal binade the hidden bit is spelt out, and more bits are dropped.
    binade = jnp.clip(size >> 23, 1, lowest_normal)
    dropped = 23 - info.nmant + lowest_normal - binade
    # An int32 has room for 30 of them, so any more are shifted out.
    return (size - ((binade - 1) << 23)) >> jnp.clip(dropped - 30, 0, 31), jnp.minimum(dropped, 30)


def _patterns(results: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, int]:
    """Returns the bit patterns of 16-bit results as int32, and the pattern of their infinity."""
    got = lax.bitcast_convert_type(results, np.uint16).astype(np.int32).reshape(shape)
    return got, (1 << 15) - (1 << jnp.finfo(results.dtype).nmant)


@jax.jit
def misrounded_rows(results: jax.Array, wanted: Array) -> jax.Array:
    """Marks each row in which a 16-bit result is not the float32 pattern in `wanted`, rounded.

    The rounding takes only integer ops, so that the device's own conversion is not trusted.
    """
    got, infinity = _patterns(results, wanted.shape)
    rebased, dropped = _as_16_bit_pattern(wanted, results.dtype)
    rounded = (rebased + (1 << (dropped - 1)) - 1 + ((rebased >> dropped) & 1)) >> dropped
    want = jnp.minimum(rounded, infinity) | ((wanted >> 16) & 0x8000)
    is_nan = wanted & 0x7FFFFFFF > 0x7F800000
    return jnp.where(is_nan, (got & 0x7FFF) <= infinity, got != want).any(axis=1)


@jax.jit
def classify(results: jax.Array, wanted: Array, limits: Array, special: Array) -> jax.Array:
    """Gives each 16-bit result a class: `UNCLEAR` if it may be a fault or is too far from `wanted`.

    `wanted` holds float32 patterns, and `limits` the ULPs allowed for each of their exponent
    fields. `special` tells for each row and then each column whether its operand is subnormal or
    NaN. There any wrong result is unclear, while elsewhere the plainest faults are `NAN` or `INF`.

    Patterns count ULPs. A step in the binade above the exact value's is worth two, and a result
    that is further up is marked. A value at the very bottom of its binade could truly lie in the
    one below, so its distance is doubled.
    """
    got, infinity = _patterns(results, wanted.shape)
    rebased, dropped = _as_16_bit_pattern(wanted, results.dtype)
    bits, size, wide = jnp.finfo(results.dtype).nmant, got & 0x7FFF, wanted & 0x7FFFFFFF
    integer_part = rebased >> dropped
    unit = lax.bitcast_convert_type((127 - dropped) << 23, np.float32)
    fraction = (rebased - (integer_part << dropped)).astype(np.float32) * unit
    next_binade = (jnp.maximum(integer_part >> bits, 1) + 1) << bits
    above = jnp.maximum(size - next_binade, 0)
    distance = abs((size - integer_part + above).astype(np.float32) - fraction)
    distance = jnp.where(wide & 0x7FFFFF < 4, 2 * distance, distance)
    limit = jnp.asarray(limits).at[wide >> 23].get(mode="promise_in_bounds")
    over = (distance > limit) | (above >> bits > 0) | (size >= infinity)
    is_special = special[: len(got), np.newaxis] | special[len(got) :]
    over |= ((size == 0) | is_special) & (distance > 0.49)
    # Just above the largest float, a value may round to infinity, which is then what counts.
    over |= integer_part == infinity - 1
    over = jnp.where(integer_part >= infinity, size != infinity, over)
    over |= got >> 15 != (wanted >> 31 & 1)
    over = jnp.where(wide > 0x7F800000, size <= infinity, over) | (wanted == UNSURE.view(np.int32))
    # In the top binade, an infinity has a distance.
    is_plain = ~is_special & (integer_part < infinity - (1 << bits) - 1) & (size >= infinity)
    return jnp.where(is_plain, jnp.where(size > infinity, NAN, INF), over).astype(np.uint8)


def programs() -> Iterator[tuple[str, Callable[..., object], list[object]]]:
    """Yields the name, function and argument shapes of each program here, for cross-lowering."""
    array: Callable[..., jax.ShapeDtypeStruct] = jax.ShapeDtypeStruct
    rows = BATCH // PATTERNS_16_BIT
    limits, singles = array((3,), np.uint32), array((BATCH,), np.float32)
    table, wanted = array((BATCH // BLOCK, 8), np.uint32), array((rows, PATTERNS_16_BIT), np.int32)
    yield "make_inputs/float32", make_inputs, [limits, [singles]]
    yield "screen", screen, [singles, table]
    yield "further_than", further_than, [singles, table, array((BATCH // BLOCK,), np.float32)]
    for dtype in (formats.FLOAT16, formats.BFLOAT16):
        halves, by_exponent = array((BATCH,), dtype), array((256,), np.float32)
        yield f"make_inputs/{dtype}", make_inputs, [limits, [halves, halves]]
        yield f"misrounded_rows/{dtype}", misrounded_rows, [halves, wanted]
        special = array((rows + PATTERNS_16_BIT,), bool)
        yield f"classify/{dtype}", classify, [halves, wanted, by_exponent, special]
    for dtype in formats.DTYPES:
        if dtype.kind != "c" and not formats.needs_x64(dtype) and dtype not in formats.RARE:
            yield f"checksums/{dtype}", checksums, [array((BATCH,), dtype)]
