"""Times `xla_ops.rounded` beside XLA's own ops, and prints each target with its figure."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_ops import catalog
from xla_ops.conformance import rounded

LENGTH, SIDE = 1 << 22, 1024
MEDIAN_TARGET = 2 if jax.__version_info__ >= (0, 12) else 3
FUNCTIONS = "exp exp2 expm1 log log2 log1p logistic tanh erf sin cos pow rsqrt".split()  # noqa: SIM905
OTHERS = "add mul fma div sqrt sum softmax matmul".split()  # noqa: SIM905
_PLAIN = {"fma": lambda x, y, z: x * y + z, "matmul": partial(jnp.matmul, precision="highest")}
_PLAIN |= {"sum": partial(jnp.sum, axis=-1), "softmax": jax.nn.softmax, "log2": jnp.log2}


def operands_of(name: str, dtype: str) -> list[jax.Array]:
    shape = {"matmul": (SIDE, SIDE), "softmax": (LENGTH // SIDE, SIDE)}.get(name, (LENGTH,))
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.uniform(0.01, 4, shape), dtype) for _ in range(catalog.ALL[name].arity)]


def compiled(function: Callable[..., Any], operands: Sequence[jax.Array]) -> tuple[Any, float]:
    start = time.perf_counter()
    program = jax.jit(lambda *args: function(*args)).lower(*operands).compile()
    return program, time.perf_counter() - start


def seconds(programs: Sequence[Any], operands: Sequence[jax.Array]) -> list[float]:
    """They take turns, so that a busy machine slows all alike."""

    def once(program: Any) -> float:
        start = time.perf_counter()
        program(*operands).block_until_ready()
        return time.perf_counter() - start

    rounds = [[*map(once, programs)] for _ in range(11)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def row(name: str, dtype: str) -> tuple[list[float], float]:
    """The multiple of XLA's time for each form, and the longest compilation."""
    op, operands = catalog.ALL[name], operands_of(name, dtype)
    forms = rounded.forms(op, np.dtype(dtype)) if dtype == "float32" else rounded.FORMS[:1]
    plain = compiled(_PLAIN.get(name) or getattr(lax, name), operands)[0]
    programs, waits = zip(
        *(compiled(rounded.function(op, form), operands) for form in forms), strict=True
    )
    own, *others = seconds([plain, *programs], operands)
    ratios = [each / own for each in others]
    cells = "".join(
        f"{ratio:8.1f} {wait:5.2f} s" for ratio, wait in zip(ratios, waits, strict=True)
    )
    print(f"{name:<9}{dtype:<9}{own * 1e3:7.2f} ms{cells}", flush=True)
    return ratios, max(waits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="only these, in float32 and without the targets")
    names = parser.parse_args().ops
    print(f"{'':<18}{'XLA':>10}{'as called':>16}{'in integers':>16}   (multiples, and compilation)")
    single = {name: row(name, "float32") for name in names or FUNCTIONS + OTHERS}
    if names:
        return
    halves = [
        row(name, dtype) for name in FUNCTIONS if name != "pow" for dtype in ("bfloat16", "float16")
    ]
    called, integers = ([single[name][0][form] for name in FUNCTIONS] for form in (0, -1))
    targets = [
        (f"float32 median, jax {jax.__version__}", statistics.median(called), MEDIAN_TARGET),
        ("float32 functions, worst", max(called), 5),
        ("in integers, median", statistics.median(integers), 10),
        ("in integers, worst", max(integers), 25),
        ("16-bit unary functions, worst", max(ratios[0] for ratios, _ in halves), 2),
        *(
            (name, single[name][0][0], limit)
            for name, limit in (("pow", 5), ("div", 3), ("sqrt", 3), ("sum", 10), ("matmul", 8))
        ),
        ("longest compilation, seconds", max(wait for _, wait in [*single.values(), *halves]), 1),
    ]
    for what, figure, limit in targets:
        print(
            f"{what:<32}{figure:6.1f}  against {limit:<4}{'met' if figure <= limit else 'MISSED'}"
        )


if __name__ == "__main__":
    main()
