"""Runs cases in worker processes, so that a crash or a hang costs only its own case.

A `Pool` takes the jobs of a check from `run` and returns their results. `Processes` is the usual
one, `InProcess` starts no workers, and `cluster.Cluster` uses Dask. A `Worker` that crashes or
times out is killed, its case becomes an `error`, and a new process is started for the next case.
"""

import concurrent.futures
import contextlib
import os
import pickle
import queue
import signal
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import loky
import psutil

from xla_ops.conformance import trail
from xla_ops.conformance.verdicts import Job
from xla_ops.conformance.workers import machine, pinning
from xla_ops.conformance.workers.cache import Cache
from xla_ops.errors import UsageError
from xla_ops.records.reports import Machine
from xla_ops.records.results import Result

_T = TypeVar("_T")
_START_SECONDS = 300


class Pool(Protocol):
    def describe(self, platform: str | None, backend: object) -> Machine:
        """Describes the machine that the cases will run on. Call this before `run`."""

    def run(self, jobs: Sequence[Job], timeout: float) -> Iterator[Result]:
        """Yields a result for each job, in the order in which they finish."""

    def close(self) -> None: ...


class InProcess:
    """Runs cases in this process, for a debugger or if it holds the only TPU. A crash is fatal."""

    def describe(self, platform: str | None, backend: object) -> Machine:
        return machine.describe(platform, backend)[0]

    def run(self, jobs: Sequence[Job], timeout: float) -> Iterator[Result]:
        return (job.run() for job in jobs)

    def close(self) -> None:
        pass


class Lost(Exception):
    """A worker crashed or hung, and has been ended."""


def _start_worker(parent: int) -> None:
    # Ctrl-C reaches the whole process group, and must not pass for a crash of the case.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pinning.apply_device_flags()
    # JAX compiles anew where it cannot use the cache, so that is no news for the user.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")

    def exit_with_parent() -> None:
        # On Windows getppid never changes, and in a virtual environment it is a launcher's.
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


class Worker:
    """One process, which is started when it is first needed.

    Each has its own executor, because one crash breaks all processes of an executor.
    loky does not import the caller's `__main__` again, so a plain script or a notebook can use it.
    """

    def __init__(self, environment: Mapping[str, str]):
        self._folder = tempfile.TemporaryDirectory(prefix="xla_ops-")
        self._trail = Path(self._folder.name, "trail")
        self._environment = {**environment, trail.VARIABLE: str(self._trail)}
        self._executor: Any = None
        self._lock = threading.Lock()
        self._closed = False
        # loky replaces a worker that has grown by 300 MB. That is wanted: XLA keeps what it compiles.
        warnings.filterwarnings("ignore", "A worker (was restarted|stopped while)", module="loky")

    def call(
        self, function: Callable[..., _T], *args: object, timeout: float = _START_SECONDS
    ) -> _T:
        try:
            with self._lock:
                if self._closed:
                    raise Lost("the run has ended")
                is_new = self._executor is None
                executor = self._executor = self._executor or loky.ProcessPoolExecutor(
                    1, initializer=_start_worker, initargs=(os.getpid(),), env=self._environment
                )
            if is_new:
                # Starting Python and JAX does not count against a case's time.
                executor.submit(os.getpid).result(_START_SECONDS)
            return executor.submit(function, *args).result(timeout)
        except concurrent.futures.TimeoutError:
            self._stop()
            raise Lost(f"no result after {timeout:g} s, so the worker was killed") from None
        except loky.BrokenProcessPool as error:
            self._stop()
            after_label = str(error).partition("The exit codes of the workers are ")[2]
            codes = after_label.partition("\n")[0].strip("{}")
            raise Lost(f"the worker crashed: {codes or error}") from None

    def run(self, job: Job, timeout: float) -> Result:
        self._trail.write_text("")
        try:
            result = self.call(job.run, timeout=timeout)
        except Lost as lost:
            where = "" if self._closed else self._trail.read_text()
            return job.result("error", reason=f"{lost}, for {where}" if where else str(lost))
        if result.verdict == "error" and not result.count:
            # After some errors a device fails every later call of the process.
            self._stop()
        return result

    def _stop(self) -> None:
        with self._lock:
            executor, self._executor = self._executor, None
        if executor:
            executor.shutdown(kill_workers=True)

    def close(self) -> None:
        self._closed = True
        self._stop()
        self._folder.cleanup()


class Processes:
    """One worker per core on a CPU, and one per accelerator. This process holds no device."""

    def __init__(self, limit: int | None):
        self._limit = limit
        self._workers: list[Worker] = []
        self._cache = Cache()
        self._for_all_devices: dict[str, str] | None = None
        """The environment of a worker that runs the collectives, if the others see one device each."""

    def describe(self, platform: str | None, backend: object) -> Machine:
        # This worker goes on to run cases only on a CPU.
        self._workers.append(
            Worker(pinning.inherited_settings(platform) | self._cache.worker_settings("cpu"))
        )
        try:
            described, devices = self._workers[0].call(machine.describe, platform, backend)
        except Lost as lost:
            raise UsageError(
                f"cannot start JAX on {platform or 'its default platform'}: {lost}"
            ) from None
        except pickle.PicklingError as error:
            raise UsageError(
                "the backend cannot be pickled for the workers. Give its class or its name, or workers=0"
            ) from error
        usual_count = loky.cpu_count() if described.platform == "cpu" else devices
        settings = pinning.worker_settings(described, devices, self._limit or usual_count)
        if described.platform != "cpu":
            # The first worker has seen, and may hold, all of the accelerators.
            self._workers.pop().close()
            self._for_all_devices = pinning.inherited_settings(platform) if devices > 1 else None
        self._cache.unpack(described)
        cached = self._cache.worker_settings(described.platform)
        self._workers += [Worker(each | cached) for each in settings[len(self._workers) :]]
        return described

    def run(self, jobs: Sequence[Job], timeout: float) -> Iterator[Result]:
        if self._for_all_devices is None:
            yield from self._run(jobs, timeout)
            return
        yield from self._run([job for job in jobs if not job.is_collective], timeout)
        if collectives := [job for job in jobs if job.is_collective]:
            self._close_workers()
            self._workers = [Worker(self._for_all_devices)]
            yield from self._run(collectives, timeout)

    def _run(self, jobs: Sequence[Job], timeout: float) -> Iterator[Result]:
        idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in reversed(self._workers):
            idle.put(worker)

        def run(job: Job) -> Result:
            worker = idle.get()
            try:
                return worker.run(job, timeout)
            finally:
                idle.put(worker)

        threads = concurrent.futures.ThreadPoolExecutor(len(self._workers))
        try:
            futures = [threads.submit(run, job) for job in jobs]
            for future in concurrent.futures.as_completed(futures):
                yield future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _close_workers(self) -> None:
        for worker in self._workers:
            worker.close()

    def close(self) -> None:
        self._close_workers()
        self._cache.close()
