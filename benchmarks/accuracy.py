"""Writes accuracy.md and its plots from the report of a full check."""

import argparse
import math
import sys
import textwrap
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from xla_ops import catalog
from xla_ops.conformance.cases import is_central
from xla_ops.errors import UsageError
from xla_ops.numbers import formats
from xla_ops.records import storage
from xla_ops.records.reports import Report
from xla_ops.records.results import Result

PUBLISHED = Path(__file__).with_name("published.toml")
FAULTS = "## Known faults, the worst first"
BACKENDS = "## Three backends"
PLOTTED = {"tanh": "float32", "atan2": "float32"}
SHORT_NAMES = {"float8_e4m3fn": "e4m3fn", "float8_e5m2": "e5m2"}

Results = dict[tuple[str, str], Result]


def table(head: Sequence[str], rows: Iterable[Sequence[str]], align: str = "--:") -> str:
    lines = [head, ["---", *[align] * (len(head) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def paragraph(text: str) -> str:
    return textwrap.fill(
        " ".join(text.split()), 100, break_long_words=False, break_on_hyphens=False
    )


def rounded_up(error: float) -> str:
    """Upwards, so that 0.50 is never shown for a result that is not correctly rounded."""
    return f"{math.ceil(100 * error) / 100:.2f}" if error < 100 else f"{error:.3g}"


def cell(result: Result | None) -> str:
    if result is None:
        return ""
    figure = rounded_up(result.max_ulp)
    over = result.bound is not None and result.max_ulp > result.bound
    found = sorted({finding.kind for finding in result.findings} - {"ulp"})
    return " ".join([f"**{figure}**" if over else figure, *found])


def figures(results: Results) -> str:
    """A row for each op, apart from those that are always right, which get one line."""
    ops = list(dict.fromkeys(op for op, _ in results))
    right = [
        op
        for op in ops
        if all(r.max_ulp <= 0.5 and not r.findings for r in results.values() if r.op == op)
    ]
    present = {dtype for op, dtype in results if op not in right}
    dtypes = [
        name for name in (*map(str, formats.FORMATS), "complex64", "complex128") if name in present
    ]
    rows = [[op, *(cell(results.get((op, d))) for d in dtypes)] for op in ops if op not in right]
    return "\n\n".join(
        [
            table(["op", *(SHORT_NAMES.get(name, name) for name in dtypes)], rows),
            paragraph(f"Exact or correctly rounded in each of these cases: {', '.join(right)}."),
        ]
    )


def agrees(ours: float, theirs: float | list[float]) -> bool:
    low, high = theirs if isinstance(theirs, list) else (theirs, theirs)
    return low <= math.ceil(2 * ours) / 2 <= high


def comparison(results: Results, published: dict[str, Any]) -> str:
    theirs = {
        (op, dtype): figure
        for op, row in published["figures"].items()
        for dtype, figure in zip(published["dtypes"], row, strict=True)
    }
    differing = [key for key, figure in theirs.items() if not agrees(results[key].max_ulp, figure)]
    causes = published.get("cause", [])
    number = {
        (op, dtype): index
        for index, cause in enumerate(causes)
        for op, dtypes in cause["cases"].items()
        for dtype in dtypes
    }
    if untraced := [key for key in differing if key not in number]:
        lines = [
            f"{' '.join(key)}: {results[key].max_ulp:.4g}, not {theirs[key]}" for key in untraced
        ]
        raise UsageError("\n  ".join([f"{PUBLISHED.name} gives no cause for", *lines]))
    used = sorted({number[key] for key in differing})

    def both(key: tuple[str, str]) -> str:
        figure = theirs[key]
        text = " to ".join(
            f"{value:g}" for value in (figure if isinstance(figure, list) else [figure])
        )
        if key not in differing:
            return f"= {text}"
        return f"{rounded_up(results[key].max_ulp)} / {text} [{used.index(number[key]) + 1}]"

    rows = [[op, *(both((op, d)) for d in published["dtypes"])] for op in published["figures"]]
    notes = [
        textwrap.indent(paragraph(causes[index]["text"]), "   ").replace("   ", f"{place}. ", 1)
        for place, index in enumerate(used, 1)
    ]
    return "\n\n".join(
        [
            paragraph(
                f"""JAX publishes its own maxima, rounded up to a half, in {published["source"]}.
                Rounded in that way, {len(theirs) - len(differing)} of our {len(theirs)} figures agree
                with its CPU column, and are marked `=`. The others read ours / theirs [cause]."""
            ),
            table(["op", *published["dtypes"]], rows),
            "\n".join(notes),
        ]
    )


def floating_point_results(report: Report) -> Results:
    if report.environment.depth != "full" or report.shard:
        raise UsageError("the page needs the whole report of `xla-ops check --depth full`")
    central = [
        result
        for result in report.measurements
        for op in [catalog.ALL[result.op]]
        if not (op.path or op.has_forms) and is_central(op, formats.dtype_named(result.dtype))
    ]
    if unjudged := [r.id for r in central if r.verdict in ("error", "skipped")]:
        raise UsageError(f"these cases were not judged: {', '.join(unjudged)}")
    return {
        (result.op, result.dtype): result
        for result in central
        if result.context == "jit"
        and result.unit == "ulp"
        and formats.is_inexact(formats.dtype_named(result.dtype))
    }


def page(report: Report, published: dict[str, Any]) -> str:
    results, on = floating_point_results(report), report.environment
    sampled = {key: result for key, result in results.items() if not result.exhaustive}
    counts = [result.count for result in sampled.values()]
    parts = [
        "<!-- Written by `make accuracy`. Edit its scripts in benchmarks/. -->\n# Accuracy",
        # faults.py fills this in.
        FAULTS,
        "## XLA's ops",
        paragraph(
            f"""The largest error of each op under `jit`, in ULPs and rounded up, from `xla-ops check --depth full`
            with jax {on.jax} on {on.platform} ({on.cpu_model}). [Method](method.md) defines the
            error and the faults. A figure in bold is over the [standard bound](ops.md), and a word
            beside it names a fault. `configs/{on.config}.toml` says where each lies, and why. The
            flushing of subnormals that it states for whole dtypes is not shown."""
        ),
        "### Every input",
        "These figures are the maxima, to within 0.01 ULP or 0.1%.",
        figures({key: result for key, result in results.items() if result.exhaustive}),
        "![The error of tanh against its input](images/tanh.png)",
        "### Samples",
        paragraph(
            f"""These figures are lower bounds, from {min(counts):,} to {max(counts):,} inputs each.
            Special values and known hard inputs are among them."""
        ),
        figures(sampled),
        "![The error of atan2 against its two operands](images/atan2.png)",
        # backends.py fills this in.
        BACKENDS,
        "## Beside JAX's figures",
        comparison(results, published),
    ]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("docs", type=Path, help="the folder to write into")
    args = parser.parse_args()
    try:
        report = storage.read_report(args.report)
        text = page(report, tomllib.loads(PUBLISHED.read_text("utf-8")))
    except UsageError as error:
        sys.exit(f"error: {error}")
    (args.docs / "images").mkdir(parents=True, exist_ok=True)
    for op, dtype in PLOTTED.items():
        floating_point_results(report)[op, dtype].plot(args.docs / "images" / f"{op}.png")
    (args.docs / "accuracy.md").write_text(text, "utf-8")


if __name__ == "__main__":
    main()
