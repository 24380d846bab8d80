"""The record that says everything the harness knows about one op."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from xla_ops.errors import UsageTypeError
from xla_ops.formats import FORMATS, Array, DType, FloatFormat
from xla_ops.ops._operands import DTYPES
from xla_ops.oracle.meaning import Meaning

# Float64 inputs, one array per operand, where implementations tend to go wrong. The sampler rounds
# them to the format and adds their neighbours.
HardInputs = Callable[[FloatFormat, np.random.Generator], Sequence[npt.ArrayLike]]


@dataclass(frozen=True)
class Op:
    function: Callable[..., Any]
    real: Meaning
    aliases: tuple[str, ...] = ()
    """Its TensorFlow and XLA names, where they differ by more than case and underscores."""
    result: Callable[[DType], DType] = lambda dtype: dtype
    hard: HardInputs | None = None
    implementation: Callable[..., Any] | None = None
    """Runs in place of `function`, for tests that break an op on purpose."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def family(self) -> str:
        """The name of its function in `ops`."""
        return self.name

    @property
    def arity(self) -> int:
        return len(inspect.signature(self.function).parameters)

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return DTYPES[self.function]

    def meaning(self, dtypes: Sequence[DType]) -> Meaning:
        """What the op means for operands of these dtypes."""
        if len(set(dtypes)) > 1 or dtypes[0] not in self.dtypes:
            raise UsageTypeError(
                f"{self.name} takes operands of one dtype among {', '.join(map(str, self.dtypes))}; "
                f"got {' and '.join(map(str, dict.fromkeys(dtypes)))}"
            )
        return self.real

    def hard_inputs(self, dtype: DType) -> HardInputs | None:
        return self.hard if dtype in FORMATS else None


def everywhere(low: Array, _high: Array) -> Array:
    """For `Meaning.smooth`: at most a domain's edge lies in a block, and the block's ends show it."""
    return np.ones(low.shape, bool)


def both_signs(*values: npt.ArrayLike) -> list[Array]:
    """Hard inputs of a unary op: these values and their negatives."""
    flat = np.concatenate([np.ravel(value) for value in values]).astype(np.float64)
    return [np.concatenate([flat, -flat])]


def spread(fmt: FloatFormat, rng: np.random.Generator, count: int = 256) -> Array:
    """Values of `fmt`, of both signs and from all of its normal binades, in float64."""
    size = np.ldexp(rng.uniform(1, 1.7, count), rng.integers(fmt.emin, fmt.emax + 1, count))
    return fmt.round(size * rng.choice([-1, 1], count)).astype(np.float64)


def exponent_limits(fmt: FloatFormat) -> Array:
    """The base-2 logarithms of where a result overflows, turns subnormal or rounds to zero."""
    lowest = fmt.emin - fmt.precision
    return np.array([lowest, lowest + 1, fmt.emin, fmt.emax, np.log2(fmt.max), fmt.emax + 2.0])
