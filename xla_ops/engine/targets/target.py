"""The `Target`: the function under test, compiled alone for one device.

`Experiment.run` asks a target for a caller, and passes it each chunk of inputs. The caller returns
`Outcome`s for the metric. `ArrayFunction` is the plain kind; `elementwise.py` has the other.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from xla_ops.engine.targets.devices import Device, array_device, jit_on, placed, x64_for
from xla_ops.engine.targets.outcome import Outcome
from xla_ops.numbers.formats import Array, DType

Caller = Callable[[Sequence[Array]], list[Outcome]]


@dataclass(frozen=True, kw_only=True)
class Target(ABC):
    function: Callable[..., Any]
    name: str
    dtypes: Sequence[DType]
    result_dtype: DType
    device: Device
    context: str = "jit"
    shape: tuple[int, ...] | None = None
    """The one shape that the function takes, if it needs one."""

    def scope(self) -> AbstractContextManager[object]:
        return x64_for(*self.dtypes, self.result_dtype)

    def covers(self, count: int) -> bool:
        """Whether each of `count` inputs is run in every way that the context has."""
        return True

    @abstractmethod
    def caller(self, length: int) -> Caller:
        """Returns the function that runs a chunk inside `scope`. It pads flat chunks to `length`."""


class ArrayFunction(Target):
    """A function that gets its operands in the shapes that they come in."""

    def places(self, size: int) -> Array:
        return np.arange(size)

    def compiled(self) -> Callable[..., Any]:
        """The function from arrays on the host to its results."""
        function = self.function if self.context == "eager" else jit_on(self.device, self.function)

        def on_the_device(*operands: Array) -> Any:
            # The default device decides where a function of no arguments runs.
            with jax.default_device(array_device(self.device)):
                return function(*placed(operands, self.device))

        return on_the_device

    def caller(self, length: int) -> Caller:
        function = self.compiled()

        def call(operands: Sequence[Array]) -> list[Outcome]:
            results = jax.tree.leaves(function(*operands))
            return [
                Outcome(operands, got.ravel(), self.places(got.size), got.shape, output=number)
                for number, got in enumerate(map(np.asarray, results))
            ]

        return call
