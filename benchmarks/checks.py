"""Times `check` beside the release's, and shows how it and a sweep gain from more cores."""

import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from release import CHECKOUT, RELEASE, output_of, released, result_of
from targets import verdict

from xla_ops.conformance.cases import select


def _check(ids: list[str], cache: str, cores: int = 0) -> tuple[float, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        (listed := Path(folder, "ids.json")).write_text(json.dumps(ids))
        start = time.perf_counter()
        results = result_of(CHECKOUT, "some_cases", listed, cores=cores, XLA_OPS_CACHE=cache)
        return time.perf_counter() - start, results


def check(_: bool) -> None:
    with released() as folder:
        start = time.perf_counter()
        output_of(folder, "-m", "xla_ops", "check", "--report", report := folder / "report.json")
        before, theirs = time.perf_counter() - start, json.loads(report.read_text())["results"]
        print(f"{RELEASE:<12}{before:7.0f} s for {len(theirs)} cases")
        runs = []
        for label, limit in (("first run", 0.4), ("run again", 0.2)):
            seconds, results = _check([r["id"] for r in theirs], str(folder / "cache"))
            share = seconds / before
            print(
                f"{label:<12}{seconds:7.0f} s for {len(results)}, {share:.2f} of that  {verdict(str(limit), share <= limit)}"
            )
            runs.append({name: found[1:] for name, found in results.items()})
    print(verdict("the same verdicts and digests both times", runs[0] == runs[1]))


def scaling(everything: bool) -> None:
    if not hasattr(os, "sched_setaffinity"):
        print("this system cannot confine a process to some cores, so not run")
        return
    most = len(os.sched_getaffinity(0))
    ids = [case.id for case in select(None, None, "quick")][:: 1 if everything else 7]
    print(f"A sweep of exp, and a first check of {len(ids)} cases")
    print(
        f"{'cores':>5}{'sweep s':>9}{'gain':>6}{'serial s':>10}{'check s':>9}{'gain':>6}{'serial s':>10}{'longest s':>11}"
    )
    alone = None
    for cores in sorted({most, *(1 << power for power in range(most.bit_length()))}):
        sweep, in_main_thread = result_of(CHECKOUT, "one_sweep", cores=cores)
        seconds, results = _check(ids, "off", cores)
        cases = [found[0] for found in results.values()]
        alone = alone or (sweep, seconds)
        print(
            f"{cores:5}{sweep:9.1f}{alone[0] / sweep:6.1f}{in_main_thread:10.1f}"
            f"{seconds:9.1f}{alone[1] / seconds:6.1f}{seconds - sum(cases) / cores:10.1f}{max(cases):11.1f}"
        )
