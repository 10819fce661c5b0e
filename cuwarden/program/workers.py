"""Spreads pure functions over processes, when there is enough work to pay for starting them."""

from __future__ import annotations

import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from cuwarden.errors import ToolError
from cuwarden.program.settings import Settings

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Item = TypeVar("Item")
Result = TypeVar("Result")


def batches(items: Iterable[Item], weight: Callable[[Item], int], limit: int) -> list[list[Item]]:
    """Consecutive items, closed off whenever their weights reach the limit."""
    found: list[list[Item]] = []
    load = limit
    for item in items:
        if load >= limit:
            found.append([])
            load = 0
        found[-1].append(item)
        load += weight(item)
    return found


def run_all(
    work: Callable[[Item], list[Result]], tasks: Sequence[Item], settings: Settings, doing: str
) -> list[Result]:
    """The results of all tasks, joined in the order of the tasks."""
    results: list[Result] = []
    for done, part in enumerate(_results(work, tasks, settings), 1):
        results += part
        if settings.progress:
            settings.progress(doing, done, len(tasks))
    return results


def _results(work: Callable[[Item], Result], tasks: Sequence[Item], settings: Settings) -> Iterator[Result]:
    if settings.executor:
        yield from settings.executor.map(work, tasks)
    elif settings.jobs == 1 or len(tasks) < 2:
        yield from map(work, tasks)
    else:
        yield from _in_processes(work, tasks, min(settings.jobs, len(tasks)))


def _in_processes(work: Callable[[Item], Result], tasks: Sequence[Item], jobs: int) -> Iterator[Result]:
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    # Ctrl-C reaches the whole process group; a worker should die of it without a traceback.
    pool = ProcessPoolExecutor(jobs, context, signal.signal, (signal.SIGINT, signal.SIG_DFL))
    try:
        yield from _windowed(pool, work, tasks, 8 * jobs)
    except BrokenProcessPool:
        raise ToolError("a worker process died, perhaps for lack of memory; try --jobs 1") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _windowed(
    pool: Executor, work: Callable[[Item], Result], tasks: Sequence[Item], ahead: int
) -> Iterator[Result]:
    running: deque[Future[Result]] = deque()
    for task in tasks:
        running.append(pool.submit(work, task))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
