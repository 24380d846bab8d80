"""Writes a report, or the difference between two, as one self-contained page, for `--html`.

This module turns the cases into JSON data and fills the template in `page/`. The scripts there
build the table and draw the plots in the browser. A *side* is one run of a case: a report's cases
have one, and a diff's have the old and the new.
"""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import resources
from typing import Any, get_args

import jinja2
import numpy as np
from msgspec import structs

from xla_ops.numbers import formats
from xla_ops.numbers.notation import one_line, printable
from xla_ops.records import drift, plots
from xla_ops.records.error_grid import Axis, FaultKind
from xla_ops.records.reports import Report, differences
from xla_ops.records.results import (
    AnyResult,
    ComparisonResult,
    MeasurementResult,
    Result,
    UserResult,
    user_test,
)
from xla_ops.reporting import diff, text

_Json = dict[str, Any]
_WORST_FIRST = ("error", "fail", "known", "skipped", "measured", "pass")
_COMMON_FIRST = sorted(formats.DTYPES, key=lambda d: (d in formats.RARE, d in formats.FLOAT8S))


def render(report: Report) -> bytes:
    cases = [_case(result, result.verdict, [_side(result)]) for result in report.results]
    return _page(text.totals(report), report.ok, {"": report}, _WORST_FIRST, cases)


def render_diff(old: Report, new: Report, changes: Sequence[diff.Change]) -> bytes:
    cases = []
    for change in changes:
        sides = [_side(result) if result else None for result in (change.old, change.new)]
        reasons = [*change.reasons, "The inputs differ."] if change.other_inputs else change.reasons
        case = _case(change.result, change.status, sides)
        cases.append(case | {"reasons": printable("\n".join(reasons))})
    counts = Counter(change.status for change in changes)
    headline = ", ".join(f"{counts[s]} {s}" for s in diff.STATUSES if counts[s] or s == "worse")
    changed = differences(old.environment, new.environment) or "The environments are the same."
    reports = {"old": old, "new": new}
    return _page(headline, not counts["worse"], reports, diff.STATUSES, cases, changed)


def _page(
    headline: str,
    ok: bool,
    reports: dict[str, Report],
    statuses: Sequence[str],
    cases: list[_Json],
    changed: str = "",
) -> bytes:
    folder = resources.files("xla_ops.reporting") / "page"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    counts = Counter(case["status"] for case in cases)
    runs = [
        {
            "title": title,
            "line": printable(text.setting(report) + (f"\n{text.totals(report)}" if title else "")),
            "coverage": text.ops_by_status(report),
            "coverage_totals": text.coverage_totals(report),
            "environment": {
                k: v for k, v in structs.asdict(report.environment).items() if v not in ("", None)
            },
        }
        for title, report in reports.items()
    ]
    data = {
        "cases": sorted(cases, key=lambda case: statuses.index(case["status"])),
        "statuses": statuses,
        "dtypes": {dtype.name: formats.names_of(dtype) for dtype in _COMMON_FIRST},
        "faults": [*zip(get_args(FaultKind), plots.FAULT_COLOURS, strict=True)],
    }
    return (
        environment.get_template("page.html.j2")
        .render(
            headline=headline,
            ok=ok,
            runs=runs,
            changed=printable(changed),
            counts={status: counts[status] for status in statuses if counts[status]},
            faults=text.FAULTS,
            data=data,
        )
        .encode()
    )


def _case(result: AnyResult, status: str, sides: Sequence[_Json | None]) -> _Json:
    names = {"op": result.op, "label": text.label(result), "dtype": result.dtype}
    names |= {"context": result.context, "test": user_test(result) or ""}
    case: _Json = {key: one_line(name) for key, name in names.items()}
    return case | {"id": result.id, "status": status, "sides": sides}


def _side(result: AnyResult) -> _Json:
    side: _Json = {
        "verdict": result.verdict,
        "count": result.count,
        "coverage": text.coverage(result),
        "error": text.error(result),
        "bound": text.bound(result),
        "summary": printable(str(result)),
        "notes": [[part and printable(part) for part in note] for note in _notes(result)],
        "file": f"{text.module_name(result)}.mlir",
        "faults": [],
        "scores": [],
        "drift": [],
        "plot": None,
    }
    if isinstance(result, ComparisonResult):
        scores = [(printable(family), score) for family, score in result.scores.items()]
        side["drift"] = [(*drift.cells(row), row.depth, row.share) for row in result.drift]
        return side | {"size": result.score, "limit": result.limit, "scores": scores}
    size, limit = (result.max_ulp, result.bound) if result.margin is None else (result.margin, 1)
    return side | {"size": size, "limit": limit, "faults": [*result.faults], "plot": _plot(result)}


def _notes(result: AnyResult) -> Iterator[tuple[str | None, ...]]:
    """Yields the paragraphs below a case's summary, and any command or module that each has."""
    if isinstance(result, Result):
        for finding in result.findings:
            bare = structs.replace(finding, command=None, module=None)
            yield text.describe(bare), finding.command, finding.module
        if isinstance(result, MeasurementResult) and result.failure and not result.findings:
            yield result.failure, None
        yield from ((note, None) for note in result.stale)
    if isinstance(result, UserResult):
        if result.explanation:
            yield result.explanation, None
        if result.command:
            yield "", result.command


def _plot(result: Result) -> _Json | None:
    if (profile := result.profile) is None or not (result.worst or result.faults):
        return None
    return {
        "axes": [*map(_axis, profile.axes)],
        "errors": base64.b64encode(profile.errors).decode(),
        "faults": base64.b64encode(profile.faults.rstrip(b"\0")).decode(),
        "quantity": "error in ULPs" if result.margin is None else "share of the allowance",
    }


@cache
def _axis(axis: Axis) -> _Json:
    places, labels = plots.ticks(axis)
    ticks = [*zip(np.round(places, 3).tolist(), labels, strict=True)]
    return {"name": printable(axis.name), "cells": axis.cells, "ticks": ticks}
