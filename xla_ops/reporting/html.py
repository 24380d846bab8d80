"""Writes a report, or the difference between two, as one self-contained page, for `--html`.

This module turns the cases into JSON data and fills the template in `page/`. The scripts there
build the table and draw the plots in the browser. A *side* is one run of a case: a report's cases
have one, and a diff's have the old and the new.
"""

import base64
import sys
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
from xla_ops.records.comparisons import score_text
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
from xla_ops.reporting import diff, glossary, text

_Json = dict[str, Any]
_WORST_FIRST = ("error", "fail", "known", "skipped", "measured", "pass")
_COMMON_FIRST = sorted(formats.DTYPES, key=lambda d: (d in formats.RARE, d in formats.FLOAT8S))
_CHANGES = (diff.NEWLY_FAILING, "worse", diff.STILL_FAILING, *diff.STATUSES[1:])
_HEADLINE_COLOURS = {diff.NEWLY_FAILING: "fail", "worse": "fail", diff.STILL_FAILING: "known"}
_FAULT_NAMES = [plots.fault_name(kind) for kind in get_args(FaultKind)]
# A fault of these kinds ranks with an error of so many times the bound, and is drawn darkest.
_GROSS_FAULTS, _GROSS = {"nan", "inf", "wrong"}, 1e6
# The ticks of an axis that are closer than this share of it never both have room.
_TICK_GAP = 0.02


def render(report: Report) -> bytes:
    results = sorted(report.results, key=_severity, reverse=True)
    cases = [_case(result, [result.verdict], [_side(result, report)]) for result in results]
    colour = "pass" if report.ok else "fail"
    return _page(text.totals(report), colour, {"": report}, _WORST_FIRST, cases)


def render_diff(old: Report, new: Report, changes: Sequence[diff.Change]) -> bytes:
    cases = []
    for change in sorted(changes, key=lambda c: -_severity(c.result) if c.failing else 0):
        runs = (change.old, old, change.new), (change.new, new, change.old)
        sides = [_side(own, report, beside) if own else None for own, report, beside in runs]
        reasons = [*change.reasons, "The inputs differ."] if change.other_inputs else change.reasons
        # A crash does not know its dtype, but the run before it does.
        named = change.result if change.result.dtype else change.old or change.result
        tags = [tag for tag in _CHANGES if tag in (change.status, change.failing)]
        cases.append(_case(named, tags, sides) | {"reasons": printable("\n".join(reasons))})
    gravest = min((case["status"] for case in cases), key=_CHANGES.index, default="same")
    changed = differences(old.environment, new.environment) or "The environments are the same."
    headline, colour = diff.totals(changes, ["worse"]), _HEADLINE_COLOURS.get(gravest, "pass")
    return _page(headline, colour, {"old": old, "new": new}, _CHANGES, cases, changed)


def _size_and_limit(result: AnyResult) -> tuple[float, float | None]:
    if isinstance(result, ComparisonResult):
        return result.score, result.limit
    return (result.max_ulp, result.bound) if result.margin is None else (result.margin, 1)


def _severity(result: AnyResult) -> float:
    """The largest error as a multiple of its bound, which orders the cases and shades their cells."""
    size, limit = _size_and_limit(result)
    findings = result.findings if isinstance(result, Result) else ()
    is_gross = any(finding.kind in _GROSS_FAULTS for finding in findings)
    is_unmeasured = result.verdict in ("fail", "error") and not result.count
    severity = min(size / (limit or 1), sys.float_info.max)
    return max(severity, _GROSS) if is_gross or is_unmeasured else severity


def _page(
    headline: str,
    colour: str,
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
    counts = Counter(tag for case in cases for tag in case["tags"])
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
        "gross": _GROSS,
        "dtypes": {dtype.name: formats.names_of(dtype) for dtype in _COMMON_FIRST},
        "faults": [*zip(_FAULT_NAMES, plots.FAULT_COLOURS, strict=True)],
    }
    return (
        environment.get_template("page.html.j2")
        .render(
            headline=headline,
            colour=colour,
            runs=runs,
            changed=printable(changed),
            counts={status: counts[status] for status in statuses if counts[status]},
            glossary={k: v for k, v in glossary.GROUPS.items() if changed or k != "change"},
            data=data,
        )
        .encode()
    )


def _case(result: AnyResult, tags: Sequence[str], sides: Sequence[_Json | None]) -> _Json:
    names = {"op": result.op, "label": text.label(result), "dtype": result.dtype}
    names |= {"context": result.context, "test": user_test(result) or ""}
    case: _Json = {key: one_line(name) for key, name in names.items()}
    # A case's summary has these after its op and dtype, so the filter must know them.
    gives = result.result_dtype if isinstance(result, Result) else None
    case["phrases"] = [f"on {result.backend}", *([f"to {gives}"] if gives else [])]
    return case | {"id": result.id, "status": tags[0], "tags": tags, "sides": sides}


def _side(result: AnyResult, report: Report, beside: AnyResult | None = None) -> _Json:
    size, limit = _size_and_limit(result)
    side: _Json = {
        "verdict": result.verdict,
        "fails": text.fails(result, strict=report.strict),
        "count": result.count,
        "coverage": text.coverage(result),
        "error": text.error(result),
        "bound": text.bound(result),
        "size": size,
        "limit": limit,
        "severity": _severity(result),
        "faults": [*text.faults(result), *_other_failures(result)],
        "notes": [{k: printable(v) for k, v in note.items()} for note in _notes(result)],
    }
    if isinstance(result, Result):
        return side | {"plot": _plot(result, beside)}
    return side | {
        "outcome": result.comparison_verdict,
        "scores": [
            (printable(family), score, score_text(score, result.limit))
            for family, score in result.scores.items()
        ],
        "drift": [(*drift.cells(row), row.depth, row.share) for row in result.drift],
    }


def _other_failures(result: AnyResult) -> Iterator[str]:
    """Yields what fails a case besides its error and its faults, so that its row tells why."""
    if isinstance(result, Result):
        yield from (f"{name} broken" for name, each in result.properties.items() if each.count)
    if result.undecided or getattr(result, "comparison_verdict", None) == "undecided":
        yield "undecided"


def _notes(result: AnyResult) -> Iterator[dict[str, str]]:
    """Yields a case's paragraphs, code and modules. Why it fails comes before its summary."""
    if isinstance(result, UserResult) and result.command:
        yield {"caption": "Shell: run the test again", "code": result.command}
    if isinstance(result, Result):
        for finding in result.findings:
            again = text.runnable(finding)
            bare = structs.replace(finding, command=None if again else finding.command, module=None)
            yield {"text": text.describe(bare, result)}
            if again:
                yield {"caption": again[0], "code": again[1]}
            if finding.module:
                yield {"module": finding.module, "file": f"{text.module_name(result)}.mlir"}
        if isinstance(result, MeasurementResult) and result.failure and not result.findings:
            yield {"text": result.failure}
        yield from ({"text": note} for note in result.stale)
    yield {"text": str(result)}
    if isinstance(result, UserResult) and result.explanation:
        yield {"text": result.explanation}


def _plot(result: Result, beside: AnyResult | None) -> _Json | None:
    if (profile := result.profile) is None or not (result.worst or result.faults):
        return None
    drawn = profile.axes
    if isinstance(beside, Result) and beside.profile and len(beside.profile.axes) == len(drawn):
        drawn = tuple(map(_spanning, drawn, beside.profile.axes))
    return {
        "axes": [*map(_axis, profile.axes, drawn)],
        "errors": base64.b64encode(profile.errors).decode(),
        "faults": base64.b64encode(profile.faults.rstrip(b"\0")).decode(),
        "quantity": "error in ULPs" if result.margin is None else "share of the allowance",
        "limit": "bound" if result.margin is None else "allowance",
        "worst": _worst(result, drawn),
    }


def _spanning(axis: Axis, other: Axis) -> Axis:
    """Returns an axis that covers the domains of both runs. It is logarithmic if either is."""
    low, high = min(axis.low, other.low), max(axis.high, other.high)
    return structs.replace(axis, low=low, high=high, exponents=axis.exponents or other.exponents)


def _worst(result: Result, axes: Sequence[Axis]) -> _Json | None:
    """Where on the plot the largest error lies, and that input in a few digits."""
    witness = result.worst if result.margin is None else result.worst_margin
    pairs = [*zip(axes, plots.coordinates(witness.inputs if witness else ()), strict=False)]
    if len(pairs) < len(axes) or not _size_and_limit(result)[0]:
        return None
    return {
        "place": [round(float(axis.position(part)[0]), 4) for axis, part in pairs],
        "text": ", ".join(f"{printable(axis.name)} = {part[0]:.4g}" for axis, part in pairs),
        "label": f"{pairs[0][1][0]:.3g}".replace("e+", "e"),
    }


@cache
def _axis(axis: Axis, drawn: Axis) -> _Json:
    """Describes the axis that is drawn, and where the grid's cells lie on it if it is another."""
    places, labels = plots.ticks(drawn, _TICK_GAP)
    ticks = [*zip(np.round(places, 3).tolist(), labels, strict=True)]
    described = {"title": printable(plots.axis_title(drawn)), "cells": axis.cells, "ticks": ticks}
    if drawn == axis:
        return described
    edges = np.array([axis.low, *map(axis.edge, range(1, axis.cells)), axis.high])
    return described | {"edges": np.round(drawn.position(edges), 4).tolist()}
