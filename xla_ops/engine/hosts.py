"""Marks functions that run on the host, as the function under test or as its reference.

`xla_ops.host` wraps a NumPy or mpmath function in a `Host`. `measure` and the references see the
wrapper, and call the function directly where they would otherwise trace it with JAX.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xla_ops.errors import UsageTypeError, unknown

_NUMBERS = ("numpy", "mpmath")


@dataclass(frozen=True)
class Host:
    function: Callable[..., Any]
    numbers: str

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __call__(self, *operands: object) -> Any:
        return self.function(*operands)


def host(function: Callable[..., Any], numbers: str = "numpy") -> Callable[..., Any]:
    """Marks a function that runs on the host, and not through JAX.

    As `fn` it takes NumPy arrays of the operands' dtypes, and gives an array. As `like` it takes
    float64 or complex128 arrays, or with `numbers="mpmath"` one mpmath number per operand. Such a
    reference is trusted as it is, and the measurement says so. For `measure` it must be elementwise.
    As the `like` of `compare` and `explain` it takes and gives whole arrays.
    """
    if not callable(function):
        raise UsageTypeError(f"host takes a function, got {function!r}")
    if str(numbers).strip().lower() not in _NUMBERS:
        raise unknown("kind of numbers", numbers, _NUMBERS)
    return Host(function, numbers.strip().lower())
