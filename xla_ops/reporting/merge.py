"""Joins the reports of shards, or of runs with different selections, for `xla-ops merge`.

The shards of one check come out in the order of a single run. The reports of users' tests can be
merged with a check that ran on the same machine.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC
from itertools import zip_longest

from xla_ops.errors import UsageError
from xla_ops.records.reports import Report, Shard, differences


def merge(reports: Sequence[tuple[str, Report]]) -> Report:
    """Merges reports, each given with its file name. A missing shard or a mixed environment raises."""
    checks = [(name, report) for name, report in reports if report.environment.config]
    first_name, first = (checks or reports)[0]
    for name, report in reports:
        if differing := differences(first.environment, report.environment):
            raise UsageError(f"{first_name} and {name} are of different environments: {differing}")
        if report.environment.config and _sharding(report.shard) != _sharding(first.shard):
            raise UsageError(f"{first_name} and {name} are not shards of one selection of cases")
    if first.shard:
        by_index = {report.shard.index: report for _, report in reports if report.shard}
        if missing := first.shard.count - len(by_index):
            absent = [
                index
                for index in range(min(first.shard.count, len(by_index) + 20))
                if index not in by_index
            ]
            raise UsageError(
                f"{missing} shard(s) missing: {', '.join(f'{index}/{first.shard.count}' for index in absent)}"
            )
        shards = sorted(
            (report for _, report in checks),
            key=lambda report: report.shard.index if report.shard else 0,
        )
        # Shards were dealt in turn, and are gathered in turn.
        results = [
            result
            for turn in zip_longest(*(shard.results for shard in shards))
            for result in turn
            if result
        ]
        results += (r for _, report in reports if not report.shard for r in report.results)
    else:
        results = [result for _, report in reports for result in report.results]
    for key, count in Counter(result.id for result in results).most_common(1):
        if count > 1:
            raise UsageError(f"the case {key} is in more than one of the reports")
    return Report(
        date=min((r.date.astimezone(UTC) for _, r in reports if r.date), default=None),
        environment=first.environment,
        strict=any(report.strict for _, report in reports),
        results=tuple(results),
    )


def _sharding(shard: Shard | None) -> tuple[int, str] | None:
    return (shard.count, shard.selection) if shard else None
