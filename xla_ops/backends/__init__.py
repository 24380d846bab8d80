"""Compilers of StableHLO other than the installed XLA.

The engine lowers the function under test to StableHLO text, and hands it to a `Backend`. This
folder has two built-in backends, and users may pass their own.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from xla_ops.numbers.formats import Array


class Backend(Protocol):
    """Compiles StableHLO into a function of NumPy arrays.

    A backend may also have a `version`, which reports show, and a `max_inputs`, if it is too slow
    for the usual number of samples.
    """

    def compile(self, module: str) -> Callable[..., Sequence[Array]]:
        """Compiles the text of a module as JAX writes it, with static shapes and perhaps CHLO ops.

        The callable takes an array for each argument of `@main`, and gives a sequence with one for
        each result. To refuse a module, raise an error that says why.
        """
