"""Times `compare`: beside plain NumPy, on failing kernels beside sound ones, and beside the release."""

import resource
import statistics
from importlib import import_module
from typing import Any
from unittest import mock

import jax
import loky
import numpy as np
from baselines import timed
from release import CHECKOUT, RELEASE, released, result_of
from targets import verdict

import xla_ops
from xla_ops.engine.metrics.noise import Noise

_ATTENTION = (4, 1024, 64)
# Sizes at which the formula, and not the compiler, takes most of the time.
_LARGER = {
    "attention": [(1024, 64)] * 3,
    "softmax": [(2000, 1024)],
    "matmul": [(512, 1024), (1024, 512)],
}


def _plain_attention(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    scores = np.where(np.tri(q.shape[1], dtype=bool), q @ k.mT / q.shape[-1] ** 0.5, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def _attention(package: str) -> tuple[float, int, int, float]:
    """The seconds, how many families ran, how many of those have a score, and the peak memory in MB."""
    common, found = import_module(f"{package}.common"), []
    fn, like = jax.vmap(common.flash), jax.vmap(common.attention)
    args = [jax.ShapeDtypeStruct(_ATTENTION, "bfloat16")] * 3
    with mock.patch.object(Noise, "tally", autospec=True, side_effect=Noise.tally) as judged:
        seconds = timed(lambda: found.append(xla_ops.compare(fn, *args, like=like)))
    assert found[0].verdict == "pass"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return seconds, judged.call_count, len(found[0].scores), peak


def attention(package: str) -> None:
    with loky.ProcessPoolExecutor(1) as fresh:
        seconds, ran, scored, peak = fresh.submit(_attention, package).result()
    operands = np.random.default_rng(0).normal(size=(3, *_ATTENTION))
    plain = statistics.median(timed(lambda: _plain_attention(*operands)) for _ in range(9))
    print(f"{seconds:.1f} s and {peak:.0f} MB. Plain NumPy takes {plain:.3f} s")
    # The far scales have no score, and only find the range of inputs that holds.
    for count, which in ((ran, "that ran"), (scored, "with a score")):
        each = seconds / count / plain
        print(
            f"{each:.1f} evaluations for each of the {count} families {which}  {verdict('4', each <= 4)}"
        )


def _failing_over_passing(seconds: dict[str, float], kernels: list[Any]) -> None:
    ratios = {}
    for kernel in (each for each in kernels if not each.sound):
        sound = (seconds[k.name] for k in kernels if k.sound and k.family is kernel.family)
        ratios[kernel.name] = seconds[kernel.name] / statistics.mean(sound)
    worst = max(ratios, key=ratios.__getitem__)
    print(
        f"failing over passing: median {statistics.median(ratios.values()):.1f}, at most "
        f"{ratios[worst]:.1f} ({worst})  {verdict('2', ratios[worst] <= 2)}"
    )


def large_kernels(package: str) -> None:
    kernels, families = import_module(package), import_module(f"{package}.common").FAMILIES
    resized = {}
    for name, shapes in _LARGER.items():
        family = families[name]
        args = [jax.ShapeDtypeStruct(s, x.dtype) for s, x in zip(shapes, family.args, strict=True)]
        resized[id(family)] = family._replace(args=args)
    members = [
        kernel._replace(family=resized[id(kernel.family)])
        for kernel in kernels.of(import_module(f"{package}.common"))
        if id(kernel.family) in resized
    ]
    seconds = {kernel.name: timed(kernel.compare) for kernel in members}
    print(", ".join(f"{k.name} {seconds[k.name]:.1f} s" for k in members if k.sound))
    _failing_over_passing(seconds, members)


def small_kernels(package: str) -> None:
    with released() as folder:
        # They take turns, so that a busy machine slows both alike.
        runs = [result_of(each, "small_kernels", package) for each in (folder, CHECKOUT) * 2]

    def best(of_one_version: list[Any], column: int) -> dict[str, float]:
        return {name: min(run[name][column] for run in of_one_version) for name in runs[0]}

    ours = best(runs[1::2], 0)
    before, now, alone = (
        statistics.median(each.values()) for each in (best(runs[::2], 0), ours, best(runs, 1))
    )
    print(
        f"median {now:.2f} s, {now / before:.2f} of the {before:.2f} s of {RELEASE}  "
        f"{verdict('half', now <= before / 2)}"
    )
    print(
        f"compiling and calling the kernel once takes {alone:.2f} s, {alone / before:.2f} of that"
    )
    _failing_over_passing(ours, import_module(package).of(import_module(f"{package}.common")))
