"""Runs the cases of a check on the workers of a Dask scheduler, for `check --scheduler`.

`Cluster` is a `Pool` like those in `pools`. Each thread of a Dask worker runs its cases in a child
process, so that a crash or a hang does not kill that Dask worker. A report describes one machine,
so a worker that differs from the first one is an error.
"""

import multiprocessing
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from xla_ops.conformance.verdicts import Job
from xla_ops.conformance.workers import machine, pinning
from xla_ops.conformance.workers.pools import Lost, Worker
from xla_ops.engine.targets.foreign import name_of
from xla_ops.errors import UsageError
from xla_ops.records.reports import Machine, differences
from xla_ops.records.results import Result

_CONNECT_SECONDS = 10
_NO_WORKER_SECONDS = 60
_POLL_SECONDS = 0.1
_local = threading.local()


def _worker(platform: str | None) -> Worker:
    """The child process of this thread. A new one is started when the platform changes."""
    if getattr(_local, "platform", ()) != platform:
        if hasattr(_local, "worker"):
            _local.worker.close()
        # Dask starts its workers as daemons, and those may not have children.
        multiprocessing.current_process().daemon = False
        _local.worker, _local.machines = Worker(pinning.inherited_settings(platform)), {}
        _local.platform = platform
    return _local.worker


def _describe(platform: str | None, backend: object) -> Machine:
    worker, name = _worker(platform), name_of(backend)
    if name not in _local.machines:
        try:
            _local.machines[name] = worker.call(machine.describe, platform, backend)[0]
        except Lost as lost:
            raise UsageError(f"a Dask worker cannot start JAX: {lost}") from None
    return _local.machines[name]


def _run(job: Job, timeout: float, expected: Machine) -> Result:
    if differing := differences(expected, _describe(job.platform, job.backend)):
        raise UsageError(f"the Dask workers are not alike: {differing}")
    return _worker(job.platform).run(job, timeout)


class Cluster:
    def __init__(self, address: str):
        try:
            import distributed
        except ImportError:
            raise UsageError(
                'a scheduler needs the extra `cluster`: pip install ".[cluster]"'
            ) from None
        self._dask: Any = distributed
        try:
            self._client = self._dask.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def describe(self, platform: str | None, backend: object) -> Machine:
        (future,) = self._finished([self._client.submit(_describe, platform, backend, pure=False)])
        self._machine: Machine = future.result()
        return self._machine

    def run(self, jobs: Sequence[Job], timeout: float) -> Iterator[Result]:
        # Dask runs a case again if its worker dies.
        futures = {
            self._client.submit(_run, job, timeout, self._machine, pure=False): job for job in jobs
        }
        for future in self._finished(list(futures)):
            try:
                yield future.result()
            except self._dask.KilledWorker:
                yield futures[future].result("error", reason="several Dask workers died on it")

    def _finished(self, futures: list[Any]) -> Iterator[Any]:
        """Yields the futures as they finish. It raises if the cluster stays without workers."""
        last_seen = time.monotonic()
        while futures:
            if self._client.status != "running":
                raise UsageError("the Dask scheduler has gone")
            if self._client.nthreads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > _NO_WORKER_SECONDS:
                raise UsageError(f"the Dask scheduler has had no worker for {_NO_WORKER_SECONDS} s")
            done = {future for future in futures if future.done()}
            futures = [future for future in futures if future not in done]
            yield from done
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        self._client.close()
