"""The ways in which a function can be compiled and called. XLA's results depend on them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops import formats
from xla_ops.accuracy.subject import Subject
from xla_ops.errors import UsageError, unknown
from xla_ops.formats import Array

CONTEXTS = ("jit", "eager", "constant", "literal", "broadcast", "vmap", "sizes")
# In these the last operand is one scalar for a whole call.
SCALAR_CONTEXTS = ("literal", "broadcast")
GROUP = 1 << 10
MAX_LITERALS = 1 << 10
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


@dataclass(frozen=True)
class Outcome:
    operands: Sequence[Array]
    got: Array
    size: int
    """The length of the arrays that gave it; 0 for scalars."""
    repeat: bool = False
    """Whether these inputs have had another result already."""


class Runner:
    """Runs a subject in one context. Use it inside the subject's scope."""

    def __init__(self, subject: Subject, context: str, length: int):
        self._subject, self._context = subject, context
        self._length = subject.fixed_length or length
        self._literals = 0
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
        with jax.default_device(self._subject.device):
            if self._context == "sizes":
                return list(self._at_sizes(operands))
            if self._context not in SCALAR_CONTEXTS:
                if operands[0].size == 1:
                    return list(self._in_every_place(operands))
                got = self._in_pieces(self._whole, operands, self._length)
                return [Outcome(operands, got, self._length)]
            if len(operands) == 1:
                return [Outcome(operands, self._scalars(operands[0]), 0)]
            length = self._subject.fixed_length or min(self._length, GROUP)
            return [Outcome(operands, self._by_last_operand(operands, length), length)]

    def _in_pieces(
        self, function: Callable[..., Any], operands: Sequence[Array], size: int
    ) -> Array:
        """The results of calls on arrays of `size`. The last is filled up by repetition."""
        count, shape = operands[0].size, (size,) if size else ()
        pieces = [np.resize(operand, (-(-count // max(size, 1)), *shape)) for operand in operands]
        put = jnp.asarray if self._context == "eager" else np.asarray
        results = [function(*map(put, piece)) for piece in zip(*pieces, strict=True)]
        return np.concatenate([np.asarray(result).ravel() for result in results])[:count]

    def _in_every_place(self, operands: Sequence[Array]) -> Iterator[Outcome]:
        """Each result of a lone input. They can differ by place, so a reproducer needs them all."""
        pattern = [*map(_with_neighbour, operands)] if self._context == "constant" else operands
        filled = [np.resize(values, self._length) for values in pattern]
        got = self._in_pieces(self._whole, filled, self._length)[:: pattern[0].size]
        yield Outcome(operands, got[:1], self._length)
        others = got[~_same(got, np.resize(got[:1], got.size))]
        if others.size:
            others = np.unique(others.view(f"V{got.itemsize}")).view(got.dtype)
            again = [np.resize(operand, others.size) for operand in operands]
            yield Outcome(again, others, self._length, repeat=True)

    def _distinct(self, values: Array) -> tuple[Array, Array]:
        _, first, inverse = np.unique(
            values.view(f"V{values.itemsize}"), return_index=True, return_inverse=True
        )
        self._literals += first.size * (self._context == "literal")
        if self._literals > MAX_LITERALS:
            raise UsageError(
                f"the literal context compiles once for each value of the last operand, "
                f"and takes at most {MAX_LITERALS:,}. Narrow its domain, or use inputs 'auto'"
            )
        return values[first], inverse

    def _scalars(self, values: Array) -> Array:
        if self._context == "broadcast":
            return self._in_pieces(self._jitted, [values], 0)
        distinct, inverse = self._distinct(values)
        results = []
        for some in np.array_split(distinct, -(-distinct.size // _SCALARS_PER_PROGRAM)):
            results += jax.jit(
                lambda some=some: [self._subject.call(jnp.asarray(value)) for value in some]
            )()
        return np.array([*map(np.asarray, results)])[inverse]

    def _by_last_operand(self, operands: Sequence[Array], length: int) -> Array:
        got = np.empty(operands[0].size, self._subject.result_dtype)
        distinct, inverse = self._distinct(operands[-1])
        groups = np.split(np.argsort(inverse, kind="stable"), np.cumsum(np.bincount(inverse))[:-1])
        for scalar, members in zip(distinct, groups, strict=True):

            def literal(*arrays: Any, scalar: Any = scalar) -> Any:
                return self._subject.call(*arrays, jnp.asarray(scalar))

            def broadcast(*arrays: Any, scalar: Any = scalar) -> Any:
                return self._jitted(*arrays, scalar)

            function = jax.jit(literal) if self._context == "literal" else broadcast
            got[members] = self._in_pieces(
                function, [operand[members] for operand in operands[:-1]], length
            )
        return got

    def _at_sizes(self, operands: Sequence[Array]) -> Iterator[Outcome]:
        """Each input's result at the largest size, and every other result that any size gives."""
        count = operands[0].size
        first = self._in_pieces(self._jitted, operands, SIZES[-1])
        yield Outcome(operands, first, SIZES[-1])
        seen: set[tuple[int, bytes]] = set()
        for size in SIZES:
            order = _arrangement(count, size)
            got = self._in_pieces(self._jitted, [operand[order] for operand in operands], size)
            differs = np.flatnonzero(~_same(got, first[order]))
            fresh = []
            for place in differs.tolist():
                if (key := (int(order[place]), got[place].tobytes())) not in seen:
                    seen.add(key)
                    fresh.append(place)
            if fresh:
                yield Outcome(
                    [operand[order[fresh]] for operand in operands], got[fresh], size, repeat=True
                )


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
    return np.concatenate([tails.ravel(), np.resize(body, -(-body.size // size) * size)])


def _same(a: Array, b: Array) -> Array:
    if a.dtype.kind != "c":
        return formats.identical(a, b)
    return np.asarray(formats.identical(formats.split(a), formats.split(b)).all(axis=0))
