"""Compilers of StableHLO other than the installed XLA."""

from collections.abc import Callable, Sequence
from typing import Protocol

from xla_ops.numbers.formats import Array


class Backend(Protocol):
    """StableHLO in, a callable on NumPy arrays out.

    It may also have a `version`, which reports name, and `max_inputs`, if it is too slow for the
    usual samples.
    """

    def compile(self, module: str) -> Callable[..., Sequence[Array]]:
        """From the text of a module as JAX writes it, with static shapes and maybe CHLO ops.

        The callable takes an array for each argument of `@main`, and gives a sequence with one for
        each result. To refuse a module, raise an error that says why.
        """
