"""Rewrites the section of accuracy.md that sets backends side by side, from their quick checks."""

import argparse
import re
import runpy
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from xla_ops import catalog
from xla_ops.records import storage
from xla_ops.records.reports import Report
from xla_ops.records.results import Result

page = runpy.run_path(str(Path(__file__).with_name("accuracy.py")))
SECTION = re.compile(rf"{page['BACKENDS']}\n.*?(?=^## )", re.DOTALL | re.MULTILINE)
VERDICTS = ("pass", "known", "fail", "error", "skipped")


def cell(result: Result | None) -> str:
    if result is None or result.verdict in ("error", "skipped"):
        return result.verdict if result else ""
    return page["cell"](result)


def section(reports: Sequence[Report]) -> str:
    settings = [report.environment for report in reports]
    names = [f"{each.backend} {each.backend_version or each.jaxlib}" for each in settings]
    shared = set.intersection(
        *({result.id for result in report.measurements} for report in reports)
    )
    runs = [{r.id: r for r in report.measurements if r.id in shared} for report in reports]
    counts = [Counter(result.verdict for result in run.values()) for run in runs]
    rows = [
        [op.name, *(cell(result) for result in results)]
        for op in catalog.elementwise()
        for results in [[run.get(f"{op.name}/float32/jit") for run in runs]]
        if not op.path
        and op.target is None
        and any(r and (r.max_ulp > 0.5 or r.findings or r.reason) for r in results)
    ]
    parts = [
        page["BACKENDS"],
        page["paragraph"](
            f"""From `xla-ops check --backend NAME` with jax {settings[0].jax} on {settings[0].cpu_model},
            for the {len(shared):,} cases of all these runs. A backend's faults are `known` where its config describes
            them, and [Other backends](backends.md) lists their kinds."""
        ),
        page["table"](["cases", *names], [[v, *(f"{c[v]:,}" for c in counts)] for v in VERDICTS]),
        page["paragraph"](
            """The largest error in float32, in ULPs, of each op that one of them does not round
            correctly. These are lower bounds, and the interpreter's come from far fewer inputs.
            Bold and words are as above."""
        ),
        page["table"](["op", *names], rows),
    ]
    return "\n\n".join(parts) + "\n\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("reports", type=Path, nargs="+", help="one for each backend")
    args = parser.parse_args()
    new = section([*map(storage.read_report, args.reports)])
    args.page.write_text(SECTION.sub(lambda _: new, args.page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
