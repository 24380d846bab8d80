"""Measures how well `explain` finds the faults of a port of a whole model, and at what cost.

Run it from the root of the repository, as `python -m benchmarks.ports PART...`. The parts are:

  faults    faults in one layer of bfloat16 distilgpt2, to be located to their line and layer
  rewrites  harmless rewrites of it, none of which may be blamed
  recorded  faults to be narrowed to their module, from values that were recorded in PyTorch
  llama     the faults and rewrites of a second architecture, SmolLM2-135M-Instruct
  costs     times and peak memory, each in a fresh process (Linux only)
  tables    that each fault changes a small model's result in float64, and that no rewrite does

examples/record_gpt2_in_torch.py writes the recorded values, of either model.
"""

import argparse
import multiprocessing
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import xla_ops
from benchmarks.porting.cases import GPT2, LLAMA, Model
from benchmarks.porting.planting import LAYOUTS, Planted, in_float64
from xla_ops.errors import UsageError

PARTS = ("faults", "rewrites", "recorded", "llama", "costs", "tables")
DIFFERENT = "different mathematics"
# Two float64 results that are nearer than this, beside the largest logit, differ only by rounding.
SAME = 1e-10

# Whether a case came out right, and what was seen.
Finding = tuple[bool, str]


def place(cause) -> str:
    return f"line {cause.line}, scope {cause.scope!r}, iteration {cause.iteration}"


def located(model: Model, name: str, planted: Planted, args: tuple) -> Finding:
    causes = xla_ops.explain(planted.function, *args, like=model.reference).causes
    wanted = f"planted at line {planted.line} in layer {planted.layer}"
    if not causes:
        return False, f"no cause; {wanted}"
    cause = causes[0]
    if (
        cause.kind == DIFFERENT
        and planted.is_faulty_line(cause.file, cause.line)
        and planted.is_faulty_layer(cause.scope, cause.iteration)
    ):
        return True, place(cause)
    return False, f"{cause.kind} at {place(cause)}; {wanted}"


def unblamed(model: Model, name: str, planted: Planted, args: tuple) -> Finding:
    causes = xla_ops.explain(planted.function, *args, like=model.reference).causes
    blamed = any(cause.kind == DIFFERENT for cause in causes)
    return not blamed, "; ".join(f"{cause.kind} at {place(cause)}" for cause in causes)


def narrowed(path: str, model: Model, name: str, planted: Planted, args: tuple) -> Finding:
    """The first value missed must be the faulty module's or inside it, and the line be listed."""
    found = xla_ops.explain(planted.function, *args, recorded=path).recorded
    module = f"{model.torch_layers}.{planted.layer}.{model.torch_modules[name]}"
    in_module = f"{found.first_missed}.".startswith(f"{module}.")
    has_line = any(planted.is_faulty_line(file, line) for file, line in found.lines)
    seen = f"{found.last_reproduced} to {found.first_missed}, {len(found.lines)} lines"
    if not in_module:
        seen += f"; planted in {module}"
    if not has_line:
        seen += f"; line {planted.line} is not among them"
    return in_module and has_line, seen


def as_listed(model: Model, name: str, planted: Planted, args: tuple) -> Finding:
    """A fault must change the result in float64, and a rewrite must not. xla_ops has no part here."""
    got = jax.jit(in_float64(planted.function))(*args)
    want = float64_reference(model.reference)(*args)
    change = float(abs(got - want).max() / abs(want).max())
    right = change > SAME if name in model.faults else change <= SAME
    return right, f"changes the logits by {change:.1e}"


@cache
def float64_reference(reference: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    return jax.jit(in_float64(reference))


def is_chosen(name: str, options: argparse.Namespace) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in options.cases)


def count(
    title: str,
    target: str,
    judge: Callable[[Model, str, Planted, tuple], Finding],
    model: Model,
    names: Iterable[str],
    options: argparse.Namespace,
    dtype: str = "bfloat16",
) -> None:
    """Prints a row for each chosen case in each layout, and each layout's total."""
    chosen = [name for name in names if is_chosen(name, options)]
    if not chosen:
        return
    args = model.arguments(options.small, dtype)
    for layout in options.layouts:
        total = 0
        for name in chosen:
            planted = model.planted(name, layout, options.small)
            start = time.perf_counter()
            try:
                right, seen = judge(model, name, planted, args)
            except UsageError as error:
                right, seen = False, f"refused: {error}"
            seconds = time.perf_counter() - start
            total += right
            mark = "ok" if right else "MISS"
            print(f"{mark:<4} {name:<32} {layout} {seconds:6.1f} s  {seen}", flush=True)
        print(f"{title}, as a {layout}: {total} of {len(chosen)} (target: {target})\n")


class Job(NamedTuple):
    """One call on the scan of distilgpt2, whose layers are repeated to reach `layers`."""

    call: str
    tokens: int = 32
    layers: int = 6
    fault: str | None = None
    target: str = ""


class Cost(NamedTuple):
    seconds: float
    peak: float
    """The most that the process held during the call, in GB."""
    added: float
    """How much of that it did not hold before, when it had JAX and the weights."""
    answer: str


JOBS = {
    "compare_right": Job("compare", target="20 s"),
    "compare_wrong": Job("compare", fault="no_scale", target="20 s"),
    "compare_slightly_wrong": Job("compare", fault="exact_gelu", target="20 s"),
    "explain_right": Job("explain", target="20 s"),
    "explain_wrong": Job("explain", fault="no_scale", target="20 s"),
    "explain_slightly_wrong": Job("explain", fault="exact_gelu", target="20 s"),
    "compare_512_tokens": Job("compare", tokens=512, target="less than at 1,024"),
    "compare_1024_tokens": Job("compare", tokens=1024, target="3 GB"),
    "compare_60_layers": Job("compare", layers=60),
    "explain_60_layers": Job("explain", layers=60),
}


def gigabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024 / 1e9


def cost_of(job: Job) -> Cost:
    weights, tokens = GPT2.arguments(small=False)
    tokens = np.resize(tokens, job.tokens)
    weights["layers"] = jax.tree.map(
        lambda stack: stack[jnp.arange(job.layers) % len(stack)], weights["layers"]
    )
    jax.block_until_ready(weights)
    port = GPT2.planted(job.fault, "scan").function
    # This resets the peak, so that loading the checkpoint does not hide what the call needs.
    Path("/proc/self/clear_refs").write_text("5")
    before, start = gigabytes("VmRSS"), time.perf_counter()
    if job.call == "compare":
        result = xla_ops.compare(port, weights, tokens, like=GPT2.reference, inputs="given")
        answer = result.verdict
    else:
        causes = xla_ops.explain(port, weights, tokens, like=GPT2.reference).causes
        answer = causes[0].kind if causes else "no cause"
    seconds, peak = time.perf_counter() - start, gigabytes("VmHWM")
    return Cost(seconds, peak, peak - before, answer)


def costs(options: argparse.Namespace) -> None:
    found = {}
    for name, job in JOBS.items():
        if not is_chosen(name, options):
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                cost = found[name] = process.submit(cost_of, job).result()
            except UsageError as error:
                print(f"{name:<24} refused: {error}", flush=True)
                continue
        target = f" (target: {job.target})" if job.target else ""
        print(
            f"{name:<24} {cost.seconds:6.1f} s, peak {cost.peak:.2f} GB, of which the call adds "
            f"{cost.added:.2f}: {cost.answer}{target}",
            flush=True,
        )
    for call in ("compare", "explain"):
        shallow, deep = found.get(f"{call}_right"), found.get(f"{call}_60_layers")
        if shallow and deep:
            print(
                f"{call}, 60 layers against 6: {deep.seconds / shallow.seconds:.1f} times as long "
                f"(target: 10), {deep.added / shallow.added:.2f} times the added memory (target: 1)"
            )


def parsed_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all that can run")
    parser.add_argument("--cases", nargs="+", default=["*"], help="names, or patterns with *")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--small", action="store_true", help="use small random models")
    parser.add_argument("--recorded", help="PyTorch's values of distilgpt2")
    parser.add_argument("--recorded-llama", help="PyTorch's values of SmolLM2, for the part llama")
    options = parser.parse_args()

    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    if options.small and (options.recorded or options.recorded_llama or "costs" in options.parts):
        parser.error("recorded values and costs are of the pretrained models, so drop --small")
    if "recorded" in options.parts and not options.recorded:
        parser.error("the part recorded needs --recorded PATH")
    names = [*JOBS, *GPT2.faults, *GPT2.rewrites, *LLAMA.faults, *LLAMA.rewrites]
    for pattern in options.cases:
        if not any(fnmatchcase(name, pattern) for name in names):
            parser.error(f"no case matches {pattern!r}; choose from {', '.join(names)}")
    if not options.parts:
        options.parts = ["faults", "rewrites", "llama"]
        if options.recorded:
            options.parts.append("recorded")
        if not options.small:
            options.parts.append("costs")
    return options


def main() -> None:
    options = parsed_options()
    if "faults" in options.parts:
        count("GPT-2 faults located", "19 in 20", located, GPT2, GPT2.faults, options)
    if "rewrites" in options.parts:
        count("GPT-2 rewrites not blamed", "all", unblamed, GPT2, GPT2.rewrites, options)
    if "recorded" in options.parts:
        judge = partial(narrowed, options.recorded)
        count("GPT-2 faults narrowed", "8 in 10", judge, GPT2, GPT2.torch_modules, options)
    if "llama" in options.parts:
        count("Llama faults located", "19 in 20", located, LLAMA, LLAMA.faults, options)
        count("Llama rewrites not blamed", "all", unblamed, LLAMA, LLAMA.rewrites, options)
        if options.recorded_llama:
            judge = partial(narrowed, options.recorded_llama)
            count("Llama faults narrowed", "8 in 10", judge, LLAMA, LLAMA.torch_modules, options)
    if "costs" in options.parts:
        costs(options)
    if "tables" in options.parts:
        options.small = True
        with jax.enable_x64():
            for title, model in (("GPT-2", GPT2), ("Llama", LLAMA)):
                names = [*model.faults, *model.rewrites]
                count(
                    f"{title} cases as listed", "all", as_listed, model, names, options, "float64"
                )


if __name__ == "__main__":
    main()
