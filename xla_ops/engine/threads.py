"""Spreads work on large arrays over threads, since NumPy does most of it without Python's lock.

Results come in order, and only a few are made ahead of their use, so that memory stays flat.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_order(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Iterator[_Result]:
    """Maps `work` over items. `Executor.map` would submit them all at once."""
    running: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def together(*tasks: Callable[[], object]) -> None:
    with ThreadPoolExecutor(len(tasks)) as pool:
        for running in [*map(pool.submit, tasks)]:
            running.result()


def one_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """The same items, each made on another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def half_of_blas() -> AbstractContextManager[object]:
    """A scope for two threads of ours. Without it, BLAS's threads spin on the cores that ours need."""
    return _libraries().limit(limits=max((os.cpu_count() or 1) // 2, 1), user_api="blas")


_libraries = cache(ThreadpoolController)
