"""The targets for sweeps and searches, each a ratio within one run. With `everything`, each takes all its rows."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import baselines
import jax
import jax.numpy as jnp
import numpy as np
import textbook
from baselines import Work, timed

import xla_ops
from xla_ops import catalog, testing
from xla_ops.numbers import formats

HEADLINE = ("exp", "log", "tanh", "erf")
_SOME_FORMULAS = ("silu", "silu'", "mish", "softplus", "log_sigmoid")

# The function, if it is not the formula itself; the formula; and the target, in sweeps of `add`.
_PAIRS = {
    "silu(x) * y": (lambda x, y: jax.nn.silu(x) * y, lambda x, y: x / (1 + jnp.exp(-x)) * y, 4),
    "log(exp(x) + exp(y))": (jnp.logaddexp, lambda x, y: jnp.log(jnp.exp(x) + jnp.exp(y)), 10),
    "x / sqrt(x*x + y*y)": (None, lambda x, y: x / jnp.sqrt(x * x + y * y), 10),
}


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else 'MISSED'}"


def _sweep(fn: Any, like: Any, dtype: Any = "float32") -> tuple[float, int]:
    """Its seconds, and how many inputs it left undecided."""
    found = []
    seconds = timed(lambda: found.append(xla_ops.measure(fn, like=like, dtype=dtype, inputs="all")))
    return seconds, found[0].undecided


def _formulas(everything: bool) -> dict[str, tuple[Any, Any]]:
    """A prime marks a derivative."""
    found = {}
    for name, pair in textbook.FORMULAS.items():
        found |= {name: pair, f"{name}'": tuple(map(xla_ops.derivative, pair))}
    return {name: found[name] for name in (found if everything else _SOME_FORMULAS)}


def formulas(everything: bool) -> None:
    unit, ratios = _sweep("exp", "exp")[0], []
    print(f"{'':<18}{'sweep s':>8}{'floor s':>8}{'/ exp':>7}{'/ floor':>8}\n{'exp':<18}{unit:8.1f}")
    for name, (fn, like) in _formulas(everything).items():
        seconds, undecided = _sweep(fn, like)
        floor = baselines.floor(Work(fn, like, None, [formats.FLOAT32], formats.FLOAT32))
        ratios.append(seconds / unit)
        quick = verdict("6 exp or 2 floors", seconds <= max(6 * unit, 2 * floor))
        figures = f"{seconds:8.1f}{floor:8.1f}{ratios[-1]:7.2f}{seconds / floor:8.2f}"
        print(f"{name:<18}{figures}  {quick}, {verdict('all decided', not undecided)}")
    mean = statistics.geometric_mean(ratios)
    print(f"{'geometric mean':<34}{mean:7.2f}{'':8}  {verdict('2 exp', mean <= 2)}")


def _beside_baselines(name: str, target: Callable[[float], str]) -> tuple[float, float]:
    """How many floors a sweep takes, and how many sweeps the plain loop."""
    op = catalog.find(name)
    function, reference = op.implementation or op.function, baselines.reference_for(op.family)
    work = Work(function, name, reference, [formats.FLOAT32], op.result(formats.FLOAT32))
    seconds, plain, floor = _sweep(name, name)[0], baselines.plain(work), baselines.floor(work)
    figures = f"{seconds:8.1f}{floor:8.1f}{plain:8.1f}{seconds / floor:8.2f}{plain / seconds:7.1f}"
    print(f"{name:<22}{figures}  {target(seconds / floor)}")
    return seconds / floor, plain / seconds


def ops(everything: bool) -> None:
    print(f"{'':<22}{'sweep s':>8}{'floor s':>8}{'plain s':>8}{'/ floor':>8}{'gain':>7}")
    rows = [_beside_baselines(name, lambda _: "") for name in HEADLINE]
    floors, gain = map(statistics.geometric_mean, zip(*rows, strict=True))
    targets = verdict("1.7 floors", floors <= 1.7), verdict("10 times the plain loop", gain >= 10)
    print(f"{'geometric mean':<46}{floors:8.2f}{gain:7.1f}  {', '.join(targets)}")
    for name in ("sqrt", "convert_to_float64", "convert_to_bfloat16", "convert_to_float16")[
        : None if everything else 2
    ]:
        _beside_baselines(name, lambda floors: verdict("2.5 floors", floors <= 2.5))


def _in_float32(formula: Any) -> Any:
    return lambda x, y: formula(x.astype("float32"), y.astype("float32")).astype(x.dtype)


def pairs(everything: bool) -> None:
    for dtype in ("float16", "bfloat16")[: None if everything else 1]:
        unit = _sweep("add", "add", dtype)[0]
        print(f"{f'add, {dtype}':<34}{unit:7.1f} s")
        for name, (fn, like, limit) in _PAIRS.items():
            seconds, undecided = _sweep(_in_float32(fn or like), like, dtype)
            targets = (
                verdict(f"{limit} times", seconds <= limit * unit),
                verdict("all decided", not undecided),
            )
            print(
                f"{name:<34}{seconds:7.1f} s, {seconds / unit:4.1f} times add  {', '.join(targets)}"
            )


def correctly_rounded(_: bool) -> None:
    def exp(x: Any) -> Any:
        with jax.enable_x64(True):
            return jnp.exp(x.astype(np.float64)).astype(np.float32)

    start = time.process_time()
    # Through float64 it is rounded twice, and yet no float32 input of exp shows that.
    testing.assert_accurate(exp, like="exp", inputs="all", max_ulp=0.5)
    seconds = time.process_time() - start
    print(f"exp at max_ulp=0.5 {seconds:7.0f} CPU s  {verdict('100 CPU s', seconds < 100)}")


def searches(everything: bool) -> None:
    seconds = {
        name: timed(lambda fn=fn, like=like: xla_ops.measure(fn, like=like))
        for name, (fn, like) in _formulas(everything).items()
    }
    slowest = max(seconds, key=seconds.__getitem__)
    print(
        f"median {statistics.median(seconds.values()):.1f} s, at most {seconds[slowest]:.1f} s "
        f"({slowest})  {verdict('3 s', seconds[slowest] < 3)}"
    )


SECTIONS = {f.__name__: f for f in (formulas, ops, pairs, correctly_rounded, searches)}
