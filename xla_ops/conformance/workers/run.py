"""One run of `check`, from the user's options to the report.

`start` selects the cases, loads the config, starts a pool of workers and makes a `Job` for each
case. `Run.execute` then runs those that have no result yet, which is how an interrupted run is
resumed. The command line uses these two directly, and `xla_ops.check` wraps them.
"""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from msgspec import structs

from xla_ops import catalog
from xla_ops.conformance import config as configs
from xla_ops.conformance.cases import Case, select
from xla_ops.conformance.verdicts import Job
from xla_ops.conformance.workers import machine
from xla_ops.conformance.workers.cluster import Cluster
from xla_ops.conformance.workers.journal import Journal
from xla_ops.conformance.workers.pools import InProcess, Pool, Processes
from xla_ops.engine.targets.devices import require_no_device
from xla_ops.engine.targets.foreign import XLA, is_xla
from xla_ops.errors import UsageError
from xla_ops.records.reports import Environment, Report, Shard
from xla_ops.records.results import Result

TIMEOUT_SECONDS = 1800.0


@dataclass(frozen=True, kw_only=True)
class Options:
    ops: object = None
    dtypes: object = None
    depth: str = "quick"
    config: str | os.PathLike[str] | None = None
    platform: str | None = None
    strict: bool = False
    seed: int = 0
    workers: int | None = None
    timeout: float = TIMEOUT_SECONDS
    shard: tuple[int, int] | None = None
    scheduler: str | None = None
    drafting: bool = False
    backend: object = XLA
    rounded: bool = False


@dataclass(kw_only=True)
class Run:
    jobs: list[Job]
    pool: Pool
    timeout: float
    blank: Report
    """The final report, so far without results."""
    finished: dict[str, Result] = field(default_factory=dict)

    def execute(
        self, on_result: Callable[[Result], None] = lambda _: None, journal: Journal | None = None
    ) -> Report:
        """Runs the unfinished jobs. `on_result` gets every result, in the catalogue's order."""
        unreported = deque(job.case.id for job in self.jobs)

        def report_in_order() -> None:
            while unreported and unreported[0] in self.finished:
                on_result(self.finished[unreported.popleft()])

        if journal:
            journal.start(self.blank.environment, self.finished.values())
        report_in_order()
        unfinished = [job for job in self.jobs if job.case.id not in self.finished]
        for result in self.pool.run(unfinished, self.timeout):
            self.finished[result.id] = result
            if journal:
                journal.add(result)
            report_in_order()
        return structs.replace(
            self.blank, results=tuple(self.finished[job.case.id] for job in self.jobs)
        )


@contextmanager
def start(options: Options) -> Iterator[Run]:
    """Checks every option and finds the device, so that a mistake shows before any case runs."""
    _check_numbers(options)
    cases = select(options.ops, options.dtypes, options.depth, options.rounded)
    if options.rounded and (options.config is not None or options.drafting):
        raise UsageError("the rounded ops are allowed no deviation, so no config goes with them")
    source = "standard" if options.rounded else options.config
    config = None if source is None else configs.load(source)
    default_platform = machine.default_platform() if is_xla(options.backend) else "cpu"
    platform = options.platform or default_platform
    require_no_device(platform, options.backend)
    with closing(_pool(options)) as pool:
        described = pool.describe(platform, options.backend)
        config = config or configs.for_platform(described.platform, described.backend)
        note = config.caveat(described.system)
        config = config.on(
            described.jax, described.device_kind, described.backend, described.system, described.isa
        )
        # A budget is built only to find a missing bound before any case runs.
        for case in cases:
            config.budget(catalog.ALL[case.op], case.dtype, case.variant)
        environment = Environment(
            **structs.asdict(described),
            config=config.name,
            config_digest=config.digest,
            depth=options.depth,
            seed=options.seed,
            config_note=note,
        )
        index, count = options.shard or (0, 1)
        shard = (
            Shard(index=index, count=count, selection=_selection_digest(cases))
            if options.shard
            else None
        )
        jobs = [
            Job(
                case,
                config.of(case.op),
                platform,
                catalog.ALL[case.op].implementation,
                options.seed,
                options.drafting,
                options.backend,
            )
            for case in cases[index::count]
        ]
        yield Run(
            jobs=jobs,
            pool=pool,
            timeout=options.timeout,
            blank=Report(
                date=machine.now(),
                environment=environment,
                strict=options.strict,
                shard=shard,
                results=(),
            ),
        )


def _check_numbers(options: Options) -> None:
    if options.shard and not 0 <= options.shard[0] < options.shard[1]:
        raise UsageError(f"shard I/N needs 0 <= I < N, got {options.shard[0]}/{options.shard[1]}")
    if not 0 < options.timeout < 1e7:
        raise UsageError(
            f"timeout must be a positive number of seconds below 1e7, got {options.timeout}"
        )
    if (options.workers or 0) < 0 or options.seed < 0:
        raise UsageError("workers and seed cannot be negative")


def _pool(options: Options) -> Pool:
    if options.scheduler:
        return Cluster(options.scheduler)
    return InProcess() if options.workers == 0 else Processes(options.workers)


def _selection_digest(cases: list[Case]) -> str:
    return hashlib.blake2b(" ".join(case.id for case in cases).encode(), digest_size=8).hexdigest()


def check(
    ops: object = None,
    dtypes: object = None,
    depth: str = "quick",
    config: str | os.PathLike[str] | None = None,
    *,
    platform: str | None = None,
    strict: bool = False,
    workers: int | None = None,
    timeout: float = TIMEOUT_SECONDS,
    backend: object = XLA,
    rounded: bool = False,
) -> Report:
    """Holds the catalogue's ops against a config. See `report.ok` and `report.results`.

    Args:
      ops: Ops or their names. Default: all.
      dtypes: Dtypes or their names. Default: all that each op takes.
      depth: "quick", or "full" for every input of each unary float32 op, gradients and contexts.
      config: A TOML file or the name of a built-in config. Default: the platform's.
      platform: Such as "cpu" or "gpu". Default: JAX's default. An absent one is an error.
      strict: Whether a known deviation makes `report.ok` false.
      workers: How many processes run cases. Default: one per core, or per accelerator. With 0 they
        run in this process, where a crash is fatal and `timeout` does not apply.
      timeout: After how many seconds a case is ended as an `error`.
      backend: "xla", "stablehlo", "iree", "module:object" or a `Backend`, which workers get pickled.
      rounded: Whether to check `xla_ops.rounded` instead, at 0.5 ULP and with no deviation.
    """
    options = Options(
        ops=ops,
        dtypes=dtypes,
        depth=depth,
        config=config,
        platform=platform,
        strict=strict,
        workers=workers,
        timeout=timeout,
        backend=backend,
        rounded=rounded,
    )
    with start(options) as run:
        return run.execute()
