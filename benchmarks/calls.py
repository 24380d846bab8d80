"""Shows that an op under jit compiles to the lax call's work, and times what a direct call adds."""

import re
import statistics
import timeit
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from xla_ops import ops


def instructions(function: Callable[..., jax.Array], *operands: jax.Array) -> list[str]:
    """The result type and the opcode of each instruction, once XLA has optimised."""
    return re.findall(r"= (\S+ [\w-]+)\(", jax.jit(function).lower(*operands).compile().as_text())


def microseconds(function: Callable[..., jax.Array], *operands: jax.Array) -> float:
    times = timeit.repeat(lambda: function(*operands).block_until_ready(), number=2000, repeat=7)
    return statistics.median(times) / 2000 * 1e6


def main() -> None:
    print("op   same HLO under jit  direct call us  jitted lax call us")
    for name, arity in (("exp", 1), ("add", 2)):
        ours, theirs, operands = getattr(ops, name), getattr(lax, name), [jnp.ones(8)] * arity
        same = instructions(ours, *operands) == instructions(theirs, *operands) != []
        print(
            f"{name:<4} {same!s:<19} {microseconds(ours, *operands):14.1f} {microseconds(jax.jit(theirs), *operands):19.1f}"
        )


if __name__ == "__main__":
    main()
