"""Times the harness, and prints each figure beside its target."""

import argparse
import resource
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import baselines
import checks
import comparisons
import jax
import jax.numpy as jnp
import loky
import targets
from baselines import Work, reference_for, timed
from targets import HEADLINE, verdict

import xla_ops
from xla_ops import catalog
from xla_ops.conformance import config
from xla_ops.conformance.workers import machine
from xla_ops.engine.measure import prepare
from xla_ops.numbers import formats

CIRCULAR = ("sin", "cos", "tan")
COLUMNS = f"{'':<24}{'ours s':>7}{'(a) s':>7}{'(b) s':>7}{'(c) s':>7}{'a/ours':>7}{'b/ours':>7}{'ours/c':>7}"


@dataclass(frozen=True)
class Ratios:
    a: float
    b: float
    c: float


def median(repeats: int, seconds: Callable[[], float]) -> float:
    return statistics.median(seconds() for _ in range(repeats))


def compare(
    name: str,
    repeats: int,
    target: Callable[[Ratios], str],
    dtype: Any = formats.FLOAT32,
    function: Any = None,
) -> Ratios:
    """Sweeps an op, held against its budget, or another `function` in its place."""
    op, device = catalog.find(name), jax.devices()[0]
    work = Work(
        function or op.implementation or op.function,
        name,
        reference_for(op.family),
        [dtype] * op.arity,
        op.result(dtype),
    )
    budget, findings = config.for_device(device).budget(op, dtype), []

    def sweep() -> None:
        findings[:] = budget.hold(prepare(work.function, like=name, dtype=dtype, inputs="all"))[1]

    ours = median(repeats, lambda: timed(sweep))
    a, b, c = (
        median(repeats, lambda run=run: run(work))
        for run in (baselines.plain, baselines.tuned, baselines.floor)
    )
    ratios = Ratios(a / ours, b / ours, ours / c)
    figures = "".join(f"{value:7.1f}" for value in (ours, a, b, c, ratios.a, ratios.b, ratios.c))
    print(f"{name:<24}{figures}  {target(ratios)}")
    for finding in findings if function is None else ():
        if finding.cause is None:
            print(
                f"  over its budget: {finding.kind} {finding.witness} ({finding.witness.ulp} ULP)"
            )
    return ratios


def unary(repeats: int) -> None:
    print(COLUMNS)
    for op in catalog.elementwise():
        if (
            op.arity == 1
            and formats.FLOAT32 in op.dtypes
            and op.name not in HEADLINE + CIRCULAR
            and not op.path
        ):
            compare(
                op.name,
                repeats,
                lambda r: verdict("1 (b), and 5 (a) or 2 (c)", r.b >= 1 and (r.a >= 5 or r.c <= 2)),
            )


def circular(repeats: int) -> None:
    print(COLUMNS)
    for name in CIRCULAR:
        compare(name, repeats, lambda r: verdict("3 (a)", r.a >= 3))


def op_pairs(repeats: int) -> None:
    print(COLUMNS)
    for name in ("add", "mul", "div", "less"):
        compare(name, repeats, lambda r: verdict("5 (a)", r.a >= 5), formats.FLOAT16)


def wrong(repeats: int) -> None:
    print(f"tanh in the place of each op\n{COLUMNS}")
    for name in ("exp", "log"):
        compare(name, repeats, lambda r: verdict("1 (a)", r.a >= 1), function=jnp.tanh)


def _peak_megabytes(fn: str, like: str, domain: Any) -> float:
    xla_ops.measure(getattr(jnp, fn), like=like, inputs="all", domain=domain)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def memory(_repeats: int) -> None:
    runs = {
        "exp, 2^28 inputs": ("exp", "exp", (2.0**-16, 2.0**16)),
        "exp, 2^32 inputs": ("exp", "exp", None),
        "tanh for exp, 2^32": ("tanh", "exp", None),
    }
    peaks = []
    for label, arguments in runs.items():
        with loky.ProcessPoolExecutor(1) as fresh:
            peaks.append(fresh.submit(_peak_megabytes, *arguments).result())
        growth = peaks[-1] / peaks[0]
        verdicts = verdict("1 GB", peaks[-1] < 1000), verdict("flat, within 1.25", growth <= 1.25)
        print(
            f"{label:<24}{peaks[-1]:7.0f} MB, {growth:.2f} times the first  {', '.join(verdicts)}"
        )


def explanations(package: str) -> None:
    runs = []
    for fn, args in import_module(f"{package}.planted").PLANTED.values():
        # As in a new process, since each step is compiled alone.
        jax.clear_caches()
        runs.append(_explained(package, fn, *args))
    seconds, found = max(run[0] for run in runs), sum(run[1] for run in runs)
    verdicts = verdict("10 s", seconds < 10), verdict("19 of 20", found >= 19)
    print(
        f"{'a planted fault':<24}{seconds:7.1f} s at most, {found} of {len(runs)} named  {', '.join(verdicts)}"
    )
    with loky.ProcessPoolExecutor(1) as fresh:
        seconds, found, peak = fresh.submit(_transformer, package).result()
    verdicts = (
        verdict("120 s", seconds < 120),
        verdict("4 GB", peak < 4000),
        verdict("named", found),
    )
    print(f"{'a transformer':<24}{seconds:7.1f} s, {peak:.0f} MB  {', '.join(verdicts)}")


def _explained(package: str, fn: Any, *args: Any) -> tuple[float, bool]:
    kernels = import_module(package)
    found = []
    return timed(lambda: found.append(xla_ops.explain(fn, *args))), kernels.is_marked(*found)


def _transformer(package: str) -> tuple[float, bool, float]:
    transformer = import_module(f"{package}.transformer")
    args = transformer.arguments(layers=4, width=128, length=64)
    seconds, found = _explained(package, jax.value_and_grad(transformer.loss), *args, 2)
    return seconds, found, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def accelerator(repeats: int) -> None:
    if jax.default_backend() != "gpu":
        print("no GPU here, so not run")
        return
    seconds = median(repeats, lambda: timed(lambda: xla_ops.measure("exp", inputs="all")))
    print(f"{'exp':<24}{seconds:7.2f} s  {verdict('1 s on an H100', seconds < 1)}")


def full_check(repeats: int) -> None:
    command = [sys.executable, "-m", "xla_ops", "check", "--depth", "full"]
    seconds = median(repeats, lambda: timed(lambda: subprocess.run(command, capture_output=True)))
    print(f"{'check --depth full':<24}{seconds:7.0f} s")


MORE: dict[str, Callable[[int], None]] = {
    f.__name__: f
    for f in (
        memory,
        unary,
        circular,
        op_pairs,
        wrong,
        accelerator,
        full_check,
    )
}
ON_KERNELS = {
    f.__name__: f
    for f in (
        comparisons.attention,
        comparisons.large_kernels,
        comparisons.small_kernels,
        explanations,
    )
}
WITH_ROWS = targets.SECTIONS | {"check": checks.check, "scaling": checks.scaling}
DEFAULT = ["attention", "large_kernels", "small_kernels", *WITH_ROWS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        help=f"default: {', '.join(DEFAULT)}. On request: {', '.join(MORE)}, explanations",
    )
    parser.add_argument("--all-rows", action="store_true", help="not only the headline ones")
    parser.add_argument("--repeats", type=int, default=1, help="for medians, in those on request")
    parser.add_argument("--kernels", help="a package of array kernels, such as tests.kernels")
    args = parser.parse_args()
    sections = args.sections or DEFAULT
    if ON_KERNELS.keys() & sections and not args.kernels:
        parser.error(f"{', '.join(ON_KERNELS)} need --kernels")
    if unknown := set(args.sections) - {*WITH_ROWS, *MORE, *ON_KERNELS}:
        parser.error(f"no such section: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    found = machine.describe(None)[0]
    print(f"jax {found.jax} on {found.device_kind}; {baselines.CORES} cores of {found.cpu_model}")
    print("Times count compilation. A sweep tries every input. The baselines are scaled:")
    print(f"(a), the plain loop, and (b), the tuned one, from 1 chunk in {baselines.HOST_STRIDE};")
    print(f"(c), the floor, from 1 in {baselines.FLOOR_STRIDE}.")
    for name in sections:
        print(f"\n== {name}")
        if name in MORE:
            MORE[name](args.repeats)
        elif name in ON_KERNELS:
            ON_KERNELS[name](args.kernels)
        else:
            WITH_ROWS[name](args.all_rows)


if __name__ == "__main__":
    main()
