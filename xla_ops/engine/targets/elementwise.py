"""Runs an elementwise function in one context: a way to compile and call it.

XLA's results depend on the context, for instance on whether an operand is a constant, or on the
array's length. `measure` builds an `Elementwise` target, whose caller pads each chunk of inputs to
the length that the context needs. Every result is handed on: if an input gave different results in
different places, the further ones come back as outcomes that are marked as repeats.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops.engine.targets.devices import array_device, jit_on, max_inputs
from xla_ops.engine.targets.foreign import Foreign, Refused
from xla_ops.engine.targets.outcome import Outcome, other_results
from xla_ops.engine.targets.target import Caller, Target
from xla_ops.errors import USE_COMPARE, UsageError, UsageTypeError, unknown
from xla_ops.numbers import formats
from xla_ops.numbers.formats import Array, DType

CONTEXTS = ("jit", "eager", "constant", "literal", "broadcast", "vmap", "sizes")
# In these the last operand is one scalar for an entire call.
SCALAR_CONTEXTS = ("literal", "broadcast")
# The length of the other operands' arrays in those contexts.
_LENGTH_BESIDE_SCALAR = 1 << 10
# The lengths of the "sizes" context: a scalar (0), both sides of the vector widths, and then both
# sides of the lengths at which XLA turns to libraries or to threads.
_SMALL_SIZES = (0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
SIZES = (*_SMALL_SIZES, 4095, 4096, 4097, 32767, 32768, 32769)
# Short arrays need a call for every few inputs, so they get only so many of a chunk.
MAX_AT_SMALL_SIZES = 1 << 11
_MAX_EMBEDDED_BYTES = 1024
_INPUTS_IN_TAIL = 48
_SCALARS_PER_PROGRAM = 32


def context_named(name: str) -> str:
    if str(name).strip().lower() not in CONTEXTS:
        raise unknown("context", name, CONTEXTS)
    return name.strip().lower()


@dataclass(frozen=True, kw_only=True)
class Elementwise(Target):
    peers: Sequence[jax.Device] = ()
    """Other devices of the same kind, which a sweep may use too."""

    @property
    def fixed_length(self) -> int | None:
        return None if self.shape is None else math.prod(self.shape)

    def covers(self, count: int) -> bool:
        return self.context != "sizes" or (count <= MAX_AT_SMALL_SIZES and self.sizes == SIZES)

    @property
    def sizes(self) -> tuple[int, ...]:
        most = max_inputs(self.device) or math.inf
        return tuple(size for size in SIZES if size <= most + 1)

    def caller(self, length: int) -> Caller:
        return _Runner(self, length).run

    def call(self, *operands: Any) -> Any:
        """Calls the function on flat arrays or scalars, and checks its result's shape and dtype."""
        flat_shape = operands[0].shape
        if self.shape is not None:
            operands = tuple(
                operand.reshape(self.shape) if operand.ndim else operand for operand in operands
            )
        shape = operands[0].shape
        signature = ", ".join(f"{operand.dtype}{list(operand.shape)}" for operand in operands)
        try:
            result = self._apply(operands)
        except Exception as error:
            raise UsageError(
                f"{self.name}({signature}) raised {type(error).__name__}: {error}\n"
                f"It must be elementwise; `shape` sets the shape that it gets. {USE_COMPARE}"
            ) from error
        if not isinstance(result, jax.Array | np.ndarray):
            raise UsageTypeError(
                f"{self.name} must return one array, but returned a {type(result).__name__}"
            )
        if result.shape != shape:
            raise UsageError(
                f"{self.name} must be elementwise, but for {signature} it returned shape {result.shape}. {USE_COMPARE}"
            )
        if result.dtype != self.result_dtype:
            raise UsageTypeError(
                f"{self.name} returned dtype {result.dtype} for {signature}, but {self.result_dtype} was expected"
            )
        return result.reshape(flat_shape)

    # JAX casts constants that a narrow format cannot hold. What comes of that is what is measured.
    @np.errstate(over="ignore")
    def _apply(self, operands: Sequence[Array | jax.Array]) -> Any:
        return self.function(*operands)

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        return jit_on(self.device, self.call)

    def seen_result(self, length: int) -> DType | None:
        """Returns the dtype of the function's result, or None if tracing it fails."""
        arrays = [() if self.context == "vmap" else self.shape or (length,)] * len(self.dtypes)
        shapes = [*arrays[:-1], ()] if self.context in SCALAR_CONTEXTS else arrays
        # What is wrong with the function is reported when it runs, with its cause.
        with suppress(Exception), self.scope(), np.errstate(over="ignore"):
            return formats.dtype_named(
                self._abstract_result(map(jax.ShapeDtypeStruct, shapes, self.dtypes)).dtype
            )
        return None

    def _abstract_result(self, operands: Iterable[jax.ShapeDtypeStruct]) -> Any:
        return jax.eval_shape(lambda *operands: self.function(*operands), *operands)


@dataclass(frozen=True, kw_only=True)
class OnHost(Elementwise):
    """A function from NumPy arrays to a NumPy array. It is never called on two threads at once."""

    lock: threading.Lock = field(default_factory=threading.Lock)

    def _apply(self, operands: Sequence[Array | jax.Array]) -> Any:
        with self.lock, np.errstate(all="ignore"):
            result = self.function(*map(np.asarray, operands))
            # A copy, since the function may give the same buffer each time.
            return result if isinstance(result, tuple) else np.array(result)

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        return self.call

    def _abstract_result(self, operands: Iterable[jax.ShapeDtypeStruct]) -> Any:
        return self._apply([np.ones(operand.shape, operand.dtype) for operand in operands])


class _Calls(NamedTuple):
    """The results of some calls on arrays of one size."""

    inputs: Array
    """The index of each result's input."""
    got: Array
    places: Array
    size: int


class _Runner:
    """Makes the calls that a target's context needs for one chunk of inputs."""

    def __init__(self, target: Elementwise, length: int):
        self._target, self._context = target, target.context
        if self._context == "eager" and isinstance(target.device, Foreign):
            raise Refused(f"{target.device.name} takes whole programs, so it has no eager context")
        self._length = target.fixed_length or min(length, max_inputs(target.device) or length)
        self._jitted, self._jit = target.compiled, partial(jit_on, target.device)

        def constant(*operands: Array) -> object:
            return self._jit(lambda: target.call(*map(_embedded, operands)))()

        by_context: dict[str, Callable[..., object]] = {
            "eager": target.call,
            "constant": constant,
            "vmap": self._jit(jax.vmap(lambda *operands: target.call(*operands))),
        }
        self._in_context = by_context.get(target.context, self._jitted)

    def run(self, operands: Sequence[Array]) -> list[Outcome]:
        """Returns each input's first result, and then every different result that it gave."""
        target = self._target
        # The judge calls again after a run has ended, and 64-bit operands must not be narrowed then.
        with (
            target.scope(),
            jax.default_device(array_device(target.device)),
            np.errstate(over="ignore"),
        ):
            runs = list(self._calls(operands))
        inputs, got, places = (np.concatenate([run[i] for run in runs]) for i in range(3))
        sizes = np.repeat(
            np.array([run.size for run in runs], np.int32), [run.got.size for run in runs]
        )
        first = np.full(operands[0].size, got.size)
        np.minimum.at(first, inputs, np.arange(got.size))

        def outcome(which: Array, repeat: bool) -> Outcome:
            size = int(sizes[which[0]])
            shape = self._target.shape or ((size,) if size else ())
            chosen = [operand[inputs[which]] for operand in operands]
            return Outcome(chosen, got[which], places[which], shape, repeat, self._context)

        others = other_results(inputs, got, got[first][inputs])
        by_size = (others[sizes[others] == size] for size in np.unique(sizes[others]))
        return [outcome(first, False), *(outcome(repeats, True) for repeats in by_size)]

    def _calls(self, operands: Sequence[Array]) -> Iterator[_Calls]:
        count = operands[0].size
        everything = np.arange(count)
        if self._context == "sizes":
            yield self._padded_calls(self._jitted, operands, everything, self._target.sizes[-1])
            for size in self._target.sizes:
                yield self._padded_calls(self._jitted, operands, _arrangement(count, size), size)
        elif self._context in SCALAR_CONTEXTS and len(operands) > 1:
            yield from self._by_last_operand(operands)
        elif self._context == "broadcast":
            yield self._padded_calls(self._jitted, operands, everything, 0)
        elif self._context == "literal":
            yield _Calls(everything, self._literals(operands[0]), everything, 0)
        elif self._context == "constant" and count == 1:
            pairs = [*map(_with_neighbour, operands)]
            for order in ([0, 1], [1, 0]):
                calls = self._padded_calls(self._in_context, pairs, np.array(order), self._length)
                places = np.flatnonzero(calls.inputs == 0)
                yield _Calls(calls.inputs[places], calls.got[places], places, self._length)
        else:
            yield self._padded_calls(self._in_context, operands, everything, self._length)

    def _padded_calls(
        self, function: Callable[..., object], operands: Sequence[Array], inputs: Array, size: int
    ) -> _Calls:
        """Calls on arrays of `size`, or on scalars for 0. The last array is padded with repeats."""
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
        for group in np.array_split(scalars, -(-scalars.size // _SCALARS_PER_PROGRAM)):
            results += self._jit(
                lambda group=group: [self._target.call(jnp.asarray(value)) for value in group]
            )()
        return np.array([*map(np.asarray, results)])[inverse]

    def _by_last_operand(self, operands: Sequence[Array]) -> Iterator[_Calls]:
        length = self._target.fixed_length or min(self._length, _LENGTH_BESIDE_SCALAR)
        scalars, inverse = distinct(operands[-1])
        groups = np.split(np.argsort(inverse, kind="stable"), np.cumsum(np.bincount(inverse))[:-1])
        for scalar, members in zip(scalars, groups, strict=True):

            def literal(*arrays: Array, scalar: Array = scalar) -> object:
                return self._target.call(*arrays, jnp.asarray(scalar))

            def broadcast(*arrays: Array, scalar: Array = scalar) -> object:
                return self._jitted(*arrays, scalar)

            function = self._jit(literal) if self._context == "literal" else broadcast
            yield self._padded_calls(function, operands[:-1], members, length)


def distinct(values: Array) -> tuple[Array, Array]:
    """Returns the values that differ in their bits, and the index among them of each of `values`."""
    _, first, inverse = np.unique(
        values.view(f"V{values.itemsize}"), return_index=True, return_inverse=True
    )
    return values[first], inverse


def _embedded(values: Array) -> jax.Array:
    """Makes a constant that XLA can see. Newer JAX would pass a large one as a hidden argument."""
    return lax.concatenate(np.array_split(values, -(-values.nbytes // _MAX_EMBEDDED_BYTES)), 0)


def _with_neighbour(value: Array) -> Array:
    """Pairs a value with a neighbour. XLA folds a uniform array as a scalar, which can differ."""
    pair = np.repeat(value, 2)
    pair[1:].view(np.uint8)[0] ^= 1
    return pair


def _arrangement(count: int, size: int) -> Array:
    """Returns indices of inputs that fill arrays of `size`.

    Each of the first inputs, which are the special values, also ends an array, since a vectorised
    loop handles its last elements with other code.
    """
    if size not in _SMALL_SIZES or count <= MAX_AT_SMALL_SIZES:
        body = np.arange(count)
    else:
        half = MAX_AT_SMALL_SIZES // 2
        body = np.concatenate([np.arange(half), np.linspace(half, count - 1, half).astype(int)])
    if size <= 1:
        return body
    tails = np.resize(body, (min(count, _INPUTS_IN_TAIL), size))
    tails[:, -1] = np.arange(len(tails))
    return np.concatenate([tails.ravel(), body])
