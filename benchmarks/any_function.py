"""Counts how much of JAX `compare` takes: JAX's own test harnesses, and its public functions.

Each function is held against its own equations, on the harness's inputs or on small made-up ones.
"""

import argparse
import importlib
import itertools
import statistics
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import jax
import numpy as np

import xla_ops
from xla_ops.errors import UsageError

MODULES = (
    *("numpy", "numpy.linalg", "numpy.fft", "nn", "scipy.linalg", "scipy.fft", "scipy.signal"),
    *("scipy.special", "scipy.ndimage", "scipy.integrate"),
)
# These read or write files, or change JAX's settings.
NOT_OF_ARRAYS = ("load", "save", "savez", "fromfile", "printoptions", "set_printoptions")
OUTCOMES = ("pass", "fail", "refused")


def outcome(
    function: Callable[..., Any], args: tuple[Any, ...], inputs: str, *, means_casts: bool = False
) -> tuple[str, str]:
    """One of `OUTCOMES`, and the first line of the reason. An error of ours counts as a failure."""
    # A narrow cast counts as error, unless a formula has it too.
    like = partial(function) if means_casts else None
    try:
        found = xla_ops.compare(function, *args, like=like, inputs=inputs)
    except (UsageError, TypeError) as error:
        return "refused", str(error).splitlines()[0]
    except Exception as error:
        return "fail", repr(error).splitlines()[0]
    return "pass" if found else "fail", " ".join(str(found).split()[:60])


def runs(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    """Whether JAX itself runs it here, and gives anything to judge."""
    try:
        return any(np.asarray(x).size for x in jax.tree.leaves(jax.jit(function)(*args)))
    except Exception:
        return False


def harnesses(options: argparse.Namespace) -> None:
    # The harnesses in 64-bit dtypes are made only if x64 is on at the import.
    jax.config.update("jax_enable_x64", True)
    from jax._src.internal_test_util import test_harnesses

    groups = defaultdict(list)
    for harness in test_harnesses.all_harnesses:
        if harness.filter("cpu") and fnmatchcase(harness.group_name, options.only):
            groups[harness.group_name].append(harness)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for group, members in sorted(groups.items()):
        order = np.random.default_rng(options.seed).permutation(len(members))
        for harness in (members[index] for index in order[: options.per_group]):
            args = tuple(harness.dyn_args_maker(np.random.RandomState(options.seed)))
            means_casts = group == "reduce_precision"
            found, why = outcome(harness.dyn_fun, args, options.inputs, means_casts=means_casts)
            if found != "pass" and not runs(harness.dyn_fun, args):
                continue
            counts[group][found] += 1
            if found != "pass":
                print(f"  {found}: {harness.fullname[:90]}: {why[:260]}")
        print(f"{group:<32}", *(f"{counts[group][x]:>5} {x}" for x in OUTCOMES), flush=True)
        jax.clear_caches()
    total = sum(counts.values(), Counter())
    mean = statistics.mean(each["pass"] / each.total() for each in counts.values() if each)
    print(f"{'all':<32}", *(f"{total[x]:>5} {x}" for x in OUTCOMES))
    print(
        f"{total['pass'] / total.total():.1%} pass, and {mean:.1%} averaged over groups (target: 97%)"
    )


def likely_arguments() -> Iterator[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    square = rng.uniform(0.1, 0.4, (4, 4))
    matrix = np.float32(square @ square.T + np.eye(4) / 2)
    vector, counts = np.float32(rng.uniform(0.1, 0.9, 4)), np.int32([2, 0, 3, 1])
    for length in (1, 2, 3, 4):
        yield from ((x,) * length for x in (matrix, vector, counts))
        if length == 2:
            yield from itertools.permutations((matrix, vector, counts), 2)
    yield (np.float32(rng.uniform(0.1, 0.9, 512)),)


def functions(options: argparse.Namespace) -> None:
    counts: Counter[str] = Counter()
    for module in (importlib.import_module(f"jax.{name}") for name in MODULES):
        for name in dir(module):
            function, path = getattr(module, name), f"{module.__name__}.{name}"
            is_function = callable(function) and not isinstance(function, type)
            if (
                name.startswith("_")
                or name in NOT_OF_ARRAYS
                or not is_function
                or not fnmatchcase(path, options.only)
            ):
                continue
            if (args := next((x for x in likely_arguments() if traces(function, x)), None)) is None:
                counts["not tried"] += 1
                continue
            found, why = outcome(function, args, options.inputs)
            if "no value here" in why:
                counts["not tried"] += 1
                continue
            counts[found] += 1
            if found != "pass":
                print(f"  {found}: {path}: {why[:260]}", flush=True)
    print(*(f"{counts[x]} {x}," for x in OUTCOMES), "(target: at most 10 refused)")
    print(f"{counts['not tried']} more need other arguments than a few small arrays")


def traces(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    try:
        return bool(jax.tree.leaves(jax.eval_shape(function, *args)))
    except Exception:
        return False


def main() -> None:
    parts = {"harnesses": harnesses, "functions": functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--per-group", type=int, help="try only so many of each group, at random")
    parser.add_argument("--only", default="*", help="a pattern for the groups or the functions")
    parser.add_argument("--inputs", default="given", choices=("given", "hard"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        parts[options.part](options)


if __name__ == "__main__":
    main()
