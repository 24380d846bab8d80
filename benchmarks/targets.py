"""The targets for speed, each a ratio within one run. With `everything`, each takes all its rows."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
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
RELEASE = "248915c"
_ROOT = Path(__file__).parent.parent
_SOME_FORMULAS = ("silu", "silu'", "mish", "softplus", "log_sigmoid")
_SOME_OPS = ("add", "div", "exp", "log", "pow", "sin", "tanh", "erf", "less", "floor", "atan2")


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
    targets = verdict("1.4 floors", floors <= 1.4), verdict("10 times the plain loop", gain >= 10)
    print(f"{'geometric mean':<46}{floors:8.2f}{gain:7.1f}  {', '.join(targets)}")
    for name in ("sqrt", "convert_to_bfloat16", "convert_to_float16", "convert_to_float64")[
        : None if everything else 2
    ]:
        _beside_baselines(name, lambda floors: verdict("2.5 floors", floors <= 2.5))


def pairs(everything: bool) -> None:
    def gated(x: Any, y: Any) -> Any:
        return (jax.nn.silu(x.astype("float32")) * y.astype("float32")).astype(x.dtype)

    for dtype in ("float16", "bfloat16")[: None if everything else 1]:
        unit = _sweep("add", "add", dtype)[0]
        seconds = _sweep(gated, lambda x, y: x / (1 + jnp.exp(-x)) * y, dtype)[0]
        target = verdict("4 times", seconds <= 4 * unit)
        print(f"silu(x) * y, {dtype:<9}{seconds:7.1f} s, {seconds / unit:.1f} times add  {target}")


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


def check(everything: bool) -> None:
    """Against the release, which it takes from the repository, on that release's cases."""

    def run(folder: Path, report: Path, ops: set[str], dtypes: set[str]) -> tuple[float, list[Any]]:
        words = [f"--op={op}" for op in ops] + [f"--dtype={dtype}" for dtype in dtypes]
        command = [sys.executable, "-m", "xla_ops", "check", "--report", report, *words]
        seconds = timed(lambda: subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL))
        results = json.loads(report.read_text("utf-8"))["results"]
        return seconds / len(results), results

    with tempfile.TemporaryDirectory() as name:
        folder, report = Path(name), Path(name) / "report.json"
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=_ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        before, results = run(folder, report, set() if everything else set(_SOME_OPS), set())
        now, cases = run(_ROOT, report, *({r[key] for r in results} for key in ("op", "dtype")))
    print(
        f"{now:.3f} s for each of {len(cases)} cases, {now / before:.2f} times the {before:.3f} s of "
        f"{RELEASE} for each of {len(results)}  {verdict('half', now <= before / 2)}"
    )


SECTIONS = {f.__name__: f for f in (formulas, ops, pairs, correctly_rounded, searches, check)}
