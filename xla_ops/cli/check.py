"""Hold the catalogue's ops against their bounds on this device.

This is `xla-ops check`. It runs the cases through `conformance.workers.run`, keeps a journal beside
the first output for `--resume`, and writes the outputs. With `--lower-for` it only lowers each case
for another platform, and runs nothing.
"""

import argparse
import os
import re
import sys
from functools import partial
from pathlib import Path

from xla_ops.cli import outputs
from xla_ops.cli.options import BACKEND, CONFIG, MODULES, PLATFORM, VERBOSE, option
from xla_ops.conformance import config, cross_lowering, drafts
from xla_ops.conformance.cases import DEPTHS, select
from xla_ops.conformance.workers.journal import Journal
from xla_ops.conformance.workers.run import TIMEOUT_SECONDS, Options, start
from xla_ops.errors import UsageError
from xla_ops.numbers.notation import printable
from xla_ops.records import storage
from xla_ops.records.file_kinds import FileKind, has_content, is_stream
from xla_ops.records.reports import Report
from xla_ops.reporting import terminal

# Users complete a draft by hand, so not even an earlier draft may be replaced.
_DRAFT = FileKind("empty, as the file for --suggest-config must be", lambda _: False)
_PASSED_ON = (
    *("depth", "config", "platform", "backend", "rounded"),
    *("strict", "seed", "workers", "timeout", "scheduler"),
)
_ONLY_IN_A_RUN = (
    *("report", "junit", "html", "suggest-config", "resume", "shard", "scheduler"),
    *("platform", "backend", "config", "strict", "modules"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = partial(option, parser)
    add("--op NAME", "an op, ours or StableHLO's; may be repeated (default: all)", action="append")
    add("--dtype D", "a dtype to check; may be repeated (default: all)", action="append")
    add(
        "--depth quick|full",
        "full adds all float32 inputs, gradients and contexts",
        choices=DEPTHS,
        type=str.lower,
        default="quick",
    )
    add("--rounded", "check xla_ops.rounded instead, at 0.5 ULP and with no deviation")
    add(*CONFIG)
    add(*PLATFORM)
    add(*BACKEND)
    add(
        "--lower-for gpu|tpu",
        "only lower each program for that platform, which need not be there; may be repeated",
        choices=cross_lowering.PLATFORMS,
        type=str.lower,
        action="append",
    )
    add("--strict", "fail on known deviations too, and list them")
    add("--seed N", "of the samples (default: 0)", type=int, default=0)
    add(*VERBOSE)
    outputs.add_arguments(parser, runs=True)
    add(*MODULES, type=Path)
    add("--suggest-config FILE", "draft deviations from the failures, in a new file", type=Path)
    add("--resume", "keep the finished cases of an interrupted run with the same outputs")
    add(
        "--shard I/N",
        "run one of N shares of the cases, with I from 0 (default: Bazel's variables)",
    )
    add(
        "--workers N",
        "processes to use, or 0 for this one (default: one per core or accelerator)",
        type=int,
    )
    add(
        "--timeout SECONDS",
        "for each case (default: %(default)g)",
        type=float,
        default=TIMEOUT_SECONDS,
    )
    add("--scheduler ADDRESS", "run the cases on this Dask scheduler's workers")


def run(args: argparse.Namespace) -> int:
    can_resume = args.resume and args.report and has_content(args.report)
    earlier = storage.read_report(args.report) if can_resume else None
    with outputs.claimed(args, inputs=[Path(args.config)] if args.config else []) as paths:
        return _lower(args) if args.lower_for else _run(args, paths, earlier)


def _run(args: argparse.Namespace, paths: list[Path], earlier: Report | None) -> int:
    journal = next((Journal(path) for path in paths if not is_stream(path)), None)
    if journal and journal.path.resolve() in map(Path.resolve, paths):
        raise UsageError(f"cannot write {journal.path}: it is the journal of another output")
    if args.resume and not journal:
        raise UsageError(
            "--resume needs the --report, --junit or --html file of the interrupted run"
        )
    if args.suggest_config:
        storage.require_writable(args.suggest_config, _DRAFT)
    given = {name: getattr(args, name) for name in _PASSED_ON}
    given["drafting"] = bool(args.suggest_config)
    options = Options(ops=args.op, dtypes=args.dtype, shard=_shard(args.shard), **given)
    with start(options) as started:
        if journal and args.resume:
            cases = [job.case for job in started.jobs]
            recovered = journal.recover(started.blank.environment, cases, earlier)
            # A failing case must run again if a draft is wanted and it has none.
            started.finished = {
                key: result
                for key, result in recovered.items()
                if result.drafts or result.verdict != "fail" or not options.drafting
            }
            print(f"resuming with {len(started.finished)} finished case(s)", file=sys.stderr)
        view = terminal.View(len(started.jobs), verbose=args.verbose)
        view.header(started.blank)
        try:
            with view.progress() as advance:
                report = started.execute(advance, journal)
        except KeyboardInterrupt:
            if journal:
                print(
                    f"\ninterrupted; add --resume to keep {len(started.finished)} finished case(s)",
                    file=sys.stderr,
                )
            raise
    outputs.write(args, report)
    if journal:
        journal.discard()
    if args.suggest_config:
        _suggest(report, args.suggest_config)
    view.footer(report)
    return 0 if report.ok else 1


def _lower(args: argparse.Namespace) -> int:
    for name in _ONLY_IN_A_RUN:
        if any(word.partition("=")[0] == f"--{name}" for word in args.words):
            raise UsageError(f"--lower-for runs nothing, so it takes no --{name}")
    platforms = [*dict.fromkeys(args.lower_for)]
    cases = select(args.op, args.dtype, args.depth, args.rounded)
    lowerings = list(cross_lowering.cross_lower(cases, platforms))
    for lowering in lowerings:
        if lowering.error or args.verbose:
            what = f"ERROR {lowering.error}" if lowering.error else lowering.skipped or "lowered"
            print(printable(f"{lowering.name}: {what}"))
    failed = sum(1 for lowering in lowerings if lowering.error)
    skipped = sum(1 for lowering in lowerings if lowering.skipped)
    print(
        f"{'FAILED' if failed else 'OK'}: {sum(f.programs for f in lowerings):,} programs lowered for "
        f"{' and '.join(platforms)}, {failed} failed, {skipped} skipped. None was compiled or run."
    )
    return int(failed > 0)


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None and "TEST_TOTAL_SHARDS" in os.environ:
        text = f"{os.environ.get('TEST_SHARD_INDEX', '')}/{os.environ['TEST_TOTAL_SHARDS']}"
        if status := os.environ.get("TEST_SHARD_STATUS_FILE"):
            # This tells Bazel that sharding is understood.
            Path(status).touch()
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)):
        raise UsageError(f"a shard is I/N, such as 0/4; got {text!r}")
    return int(match[1]), int(match[2])


def _suggest(report: Report, path: Path) -> None:
    used = report.environment.config
    extends = used if used in config.BUILT_IN else os.path.relpath(used, path.parent)
    storage.write(path, drafts.config(report, extends).encode(), _DRAFT)
