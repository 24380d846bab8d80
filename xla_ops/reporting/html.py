"""A report, or the difference between two, as one self-contained page."""

import base64
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Any, get_args

import jinja2
import numpy as np
from msgspec import structs

from xla_ops.numbers import formats
from xla_ops.numbers.notation import one_line, printable
from xla_ops.records import plots
from xla_ops.records.error_grid import Axis, FaultKind
from xla_ops.records.measurements import Report, Result, coverage, differences, label
from xla_ops.reporting import diff, text

_WORST_FIRST = ("error", "fail", "known", "skipped", "measured", "pass")
_COMMON_FIRST = sorted(formats.DTYPES, key=lambda d: (d in formats.RARE, d in formats.FLOAT8S))


def render(report: Report) -> bytes:
    cases = [_case(result, result.verdict, [_side(result)]) for result in report.results]
    return _page(text.totals(report), report.ok, {"": report}, _WORST_FIRST, cases)


def render_diff(old: Report, new: Report, changes: Sequence[diff.Change]) -> bytes:
    cases = [
        _case(
            change.result,
            change.status,
            [_side(r) if r else None for r in (change.old, change.new)],
        )
        | {
            "reasons": printable(
                "\n".join([*change.reasons, *["The inputs differ."] * change.other_inputs])
            )
        }
        for change in changes
    ]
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
    cases: list[dict[str, Any]],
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
            "line": printable(text.setting(report) + f"\n{text.totals(report)}" * bool(title)),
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


def _case(result: Result, status: str, sides: Sequence[dict[str, Any] | None]) -> dict[str, Any]:
    names = {"op": result.op, "label": label(result), "dtype": result.dtype}
    names |= {"context": result.context, "test": result.test or ""}
    return {k: one_line(v) for k, v in names.items()} | {
        "id": result.id,
        "status": status,
        "sides": sides,
    }


def _side(result: Result) -> dict[str, Any]:
    """One run of a case."""
    size, limit = (result.max_ulp, result.bound) if result.margin is None else (result.margin, 1)
    shown = result.failure if result.failure != result.summary and not result.findings else None
    notes = [(text.describe(structs.replace(f, command=None)), f.command) for f in result.findings]
    notes += [(note, None) for note in filter(None, (shown, *result.stale, result.explanation))]
    notes += [("", result.command)] * bool(result.command)
    return {
        "verdict": result.verdict,
        "count": result.count,
        "coverage": coverage(result) if result.count else "",
        "size": size,
        "limit": limit,
        "error": text.error(result),
        "bound": text.bound(result),
        "faults": [*result.faults],
        "summary": printable(str(result)),
        "notes": [(printable(note), command and printable(command)) for note, command in notes],
        "scores": [(printable(family), score) for family, score in result.scores.items()],
        "plot": _plot(result),
    }


def _plot(result: Result) -> dict[str, Any] | None:
    if (profile := result.profile) is None or not (result.worst or result.faults):
        return None
    return {
        "axes": [*map(_axis, profile.axes)],
        "errors": base64.b64encode(profile.errors).decode(),
        "faults": base64.b64encode(profile.faults.rstrip(b"\0")).decode(),
        "quantity": "error in ULPs" if result.margin is None else "share of the allowance",
    }


@cache
def _axis(axis: Axis) -> dict[str, Any]:
    places, labels = plots.ticks(axis)
    ticks = [*zip(np.round(places, 3).tolist(), labels, strict=True)]
    return {"name": printable(axis.name), "cells": axis.cells, "ticks": ticks}
