"""A report as one self-contained page."""

from collections import Counter
from importlib import resources
from typing import Any, get_args

import jinja2
import numpy as np
from msgspec import structs

from xla_ops import notation, plots
from xla_ops.error_grid import FaultKind
from xla_ops.notation import printable
from xla_ops.records import Report, Result, Verdict, coverage
from xla_ops.reporting import text

_WORST_FIRST = ("error", "fail", "known", "skipped", "pass")


def render(report: Report) -> bytes:
    source = resources.files("xla_ops.reporting").joinpath("report.html.j2").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    counts = Counter(result.verdict for result in report.results)
    results = sorted(report.results, key=lambda result: _WORST_FIRST.index(result.verdict))
    return (
        environment.from_string(source)
        .render(
            report=report,
            totals=text.totals(report),
            counts={verdict: counts[verdict] for verdict in get_args(Verdict) if counts[verdict]},
            environment=structs.asdict(report.environment),
            rows=[*map(_row, results)],
            faults=dict(zip(get_args(FaultKind), plots.FAULT_COLOURS, strict=True)),
        )
        .encode()
    )


def _row(result: Result) -> dict[str, Any]:
    return {
        "result": result,
        "rank": _WORST_FIRST.index(result.verdict),
        "coverage": coverage(result) if result.count else "",
        "error": text.figure(result, notation.ulps(result.max_ulp)) if result.worst else "",
        "bound": text.figure(result, f"{result.bound:g}") if result.bound else "exact",
        "details": printable(
            "\n\n".join(
                filter(None, [str(result), *map(text.describe, result.findings), *result.stale])
            )
        ),
        "plot": _plot(result),
    }


def _plot(result: Result) -> dict[str, Any] | None:
    if result.profile is None or not (result.worst or result.faults):
        return None
    errors, faults = result.profile.grids()
    ticks = [
        dict(zip(labels, np.round(places, 3).tolist(), strict=True))
        for places, labels in map(plots.ticks, result.profile.axes)
    ]
    return {
        "axes": [
            {"name": axis.name, "cells": axis.cells, "ticks": marks}
            for axis, marks in zip(result.profile.axes, ticks, strict=True)
        ],
        "errors": [
            -1 if np.isnan(error) else float(f"{min(error, plots.TOP):.3g}") or 0
            for error in errors.ravel()
        ],
        "faults": {int(cell): int(faults.flat[cell]) for cell in np.flatnonzero(faults)},
        "bound": result.bound,
    }
