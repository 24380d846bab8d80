"""The ways in which a function can be compiled and called. XLA's results depend on them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.accuracy.outcome import Outcome, other_results
from xla_ops.accuracy.subject import Subject
from xla_ops.errors import unknown
from xla_ops.formats import Array

CONTEXTS = ("jit", "eager", "constant", "literal", "broadcast", "vmap", "sizes")
# In these the last operand is one scalar for a whole call.
SCALAR_CONTEXTS = ("literal", "broadcast")
GROUP = 1 << 10
# A scalar and both sides of vector widths; then of where XLA turns to libraries or to threads.
_SMALL_SIZES = (0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
SIZES = (*_SMALL_SIZES, 4095, 4096, 4097, 32767, 32768, 32769)
# Short arrays need a call for every few inputs, so they get only so many of a chunk.
MAX_AT_SMALL_SIZES = 1 << 11
_MAX_EMBEDDED_BYTES = 1024
_IN_THE_TAIL = 48
_SCALARS_PER_PROGRAM = 32


def context_named(name: str) -> str:
    if str(name).strip().lower() not in CONTEXTS:
        raise unknown("context", name, CONTEXTS)
    return name.strip().lower()


class _Calls(NamedTuple):
    """The results of some calls on arrays of one size."""

    inputs: Array
    """The number of each result's input."""
    got: Array
    places: Array
    size: int


class Runner:
    """Runs a subject in one context. Use it inside the subject's scope."""

    def __init__(self, subject: Subject, context: str, length: int):
        self._subject, self._context = subject, context
        self._length = subject.fixed_length or length
        # A new function object each time, so that a changed closure is never served from a cache.
        self._jitted = jax.jit(lambda *operands: subject.call(*operands))

        def constant(*operands: Array) -> Any:
            return jax.jit(lambda: subject.call(*map(_embedded, operands)))()

        ways: dict[str, Callable[..., Any]] = {
            "eager": subject.call,
            "constant": constant,
            "vmap": jax.jit(jax.vmap(lambda *operands: subject.call(*operands))),
        }
        self._whole = ways.get(context, self._jitted)

    def run(self, operands: Sequence[Array]) -> list[Outcome]:
        """Each input's first result, and then every other result that it has in any place."""
        with jax.default_device(self._subject.device):
            runs = list(self._calls(operands))
        inputs, got, places = (np.concatenate([run[i] for run in runs]) for i in range(3))
        sizes = np.repeat(
            np.array([run.size for run in runs], np.int32), [run.got.size for run in runs]
        )
        first = np.full(operands[0].size, got.size)
        np.minimum.at(first, inputs, np.arange(got.size))

        def outcome(which: Array, repeat: bool) -> Outcome:
            size = int(sizes[which[0]])
            shape = self._subject.shape or ((size,) if size else ())
            chosen = [operand[inputs[which]] for operand in operands]
            return Outcome(chosen, got[which], places[which], shape, repeat)

        others = other_results(inputs, got, got[first][inputs])
        by_size = (others[sizes[others] == size] for size in np.unique(sizes[others]))
        return [outcome(first, False), *(outcome(some, True) for some in by_size)]

    def _calls(self, operands: Sequence[Array]) -> Iterator[_Calls]:
        count = operands[0].size
        everything = np.arange(count)
        if self._context == "sizes":
            yield self._filled(self._jitted, operands, everything, SIZES[-1])
            for size in SIZES:
                yield self._filled(self._jitted, operands, _arrangement(count, size), size)
        elif self._context in SCALAR_CONTEXTS and len(operands) > 1:
            yield from self._by_last_operand(operands)
        elif self._context == "broadcast":
            yield self._filled(self._jitted, operands, everything, 0)
        elif self._context == "literal":
            yield _Calls(everything, self._literals(operands[0]), everything, 0)
        elif self._context == "constant" and count == 1:
            pairs = [*map(_with_neighbour, operands)]
            for order in ([0, 1], [1, 0]):
                calls = self._filled(self._whole, pairs, np.array(order), self._length)
                own = np.flatnonzero(calls.inputs == 0)
                yield _Calls(calls.inputs[own], calls.got[own], own, self._length)
        else:
            yield self._filled(self._whole, operands, everything, self._length)

    def _filled(
        self, function: Callable[..., Any], operands: Sequence[Array], inputs: Array, size: int
    ) -> _Calls:
        """Calls on arrays of `size`, or on scalars. The last is filled up with repeats."""
        calls = -(-inputs.size // max(size, 1))
        # In any regular order, a kernel that reads the wrong block could find the same values there.
        repeats = np.random.default_rng(0).integers(inputs.size, size=-inputs.size % max(size, 1))
        inputs = np.concatenate([inputs, inputs[repeats]])
        pieces = [operand[inputs].reshape((calls, size) if size else calls) for operand in operands]
        put = jnp.asarray if self._context == "eager" else np.asarray
        results = [function(*map(put, piece)) for piece in zip(*pieces, strict=True)]
        got = np.concatenate([np.asarray(result).ravel() for result in results])
        return _Calls(inputs, got, np.arange(got.size, dtype=np.int32), size)

    def _literals(self, values: Array) -> Array:
        scalars, inverse = distinct(values)
        results = []
        for some in np.array_split(scalars, -(-scalars.size // _SCALARS_PER_PROGRAM)):
            results += jax.jit(
                lambda some=some: [self._subject.call(jnp.asarray(value)) for value in some]
            )()
        return np.array([*map(np.asarray, results)])[inverse]

    def _by_last_operand(self, operands: Sequence[Array]) -> Iterator[_Calls]:
        length = self._subject.fixed_length or min(self._length, GROUP)
        scalars, inverse = distinct(operands[-1])
        groups = np.split(np.argsort(inverse, kind="stable"), np.cumsum(np.bincount(inverse))[:-1])
        for scalar, members in zip(scalars, groups, strict=True):

            def literal(*arrays: Any, scalar: Any = scalar) -> Any:
                return self._subject.call(*arrays, jnp.asarray(scalar))

            def broadcast(*arrays: Any, scalar: Any = scalar) -> Any:
                return self._jitted(*arrays, scalar)

            function = jax.jit(literal) if self._context == "literal" else broadcast
            yield self._filled(function, operands[:-1], members, length)


def distinct(values: Array) -> tuple[Array, Array]:
    """The values that differ in their bits, and which of those each of `values` is."""
    _, first, inverse = np.unique(
        values.view(f"V{values.itemsize}"), return_index=True, return_inverse=True
    )
    return values[first], inverse


def _embedded(values: Array) -> jax.Array:
    """A constant that XLA sees. Newer JAX passes a large one as a hidden argument instead."""
    return lax.concatenate(np.array_split(values, -(-values.nbytes // _MAX_EMBEDDED_BYTES)), 0)


def _with_neighbour(value: Array) -> Array:
    """XLA folds an array of one repeated value as a scalar, which can give another result."""
    pair = np.repeat(value, 2)
    pair[1:].view(np.uint8)[0] ^= 1
    return pair


def _arrangement(count: int, size: int) -> Array:
    """Indices that fill arrays of `size`. The first inputs, the special ones, each end an array."""
    if size not in _SMALL_SIZES or count <= MAX_AT_SMALL_SIZES:
        body = np.arange(count)
    else:
        half = MAX_AT_SMALL_SIZES // 2
        body = np.concatenate([np.arange(half), np.linspace(half, count - 1, half).astype(int)])
    if size <= 1:
        return body
    tails = np.resize(body, (min(count, _IN_THE_TAIL), size))
    tails[:, -1] = np.arange(len(tails))
    return np.concatenate([tails.ravel(), body])
