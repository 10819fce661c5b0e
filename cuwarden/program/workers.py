"""Spreads pure functions over processes, when there is enough work to pay for starting them."""

from __future__ import annotations

import contextlib
import gc
import math
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from cuwarden.errors import ToolError
from cuwarden.program.settings import Settings

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Item = TypeVar("Item")
Result = TypeVar("Result")

_GRACE = 0.5  # seconds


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


def even_batches(
    items: Sequence[Item], weight: Callable[[Item], int], limit: int, settings: Settings
) -> list[list[Item]]:
    """As `batches`. If one is not enough, their number is a multiple of the jobs, so that none idles at the end."""
    total = sum(map(weight, items))
    rounds = math.ceil(total / (limit * settings.jobs))
    return batches(items, weight, math.ceil(total / (rounds * settings.jobs)) if total > limit else limit)


@contextlib.contextmanager
def collected_once() -> Iterator[None]:
    """For one task. Its open images are full of cycles, which last to its end and can hold hundreds of megabytes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.collect(0)
            gc.enable()


def forks(settings: Settings) -> bool:
    """Whether work goes to processes that start with all that this one has loaded."""
    return settings.jobs > 1 and not settings.executor and sys.platform == "linux"


def run_all(
    work: Callable[[Item], list[Result]], tasks: Sequence[Item], settings: Settings, doing: str
) -> list[Result]:
    """The results of all tasks, joined in the order of the tasks."""
    results: list[Result] = []
    report = settings.progress or (lambda *_: None)
    report(doing, 0, len(tasks))
    with contextlib.closing(_results(work, tasks, settings)) as parts:
        for done, part in enumerate(parts, 1):
            results += part
            report(doing, done, len(tasks))
    return results


def _results(
    work: Callable[[Item], Result], tasks: Sequence[Item], settings: Settings
) -> Generator[Result, None, None]:
    if settings.executor:
        yield from settings.executor.map(work, tasks)
    elif settings.jobs == 1 or len(tasks) < 2:
        yield from map(work, tasks)
    else:
        yield from _in_processes(work, tasks, min(settings.jobs, len(tasks)))


@dataclass(slots=True)
class _Worker:
    busy: bool = False
    stopped: bool = False


_this = _Worker()


def _stop(*_: object) -> None:
    """Unwinds a task, so that it ends its programs and removes its files.

    Between tasks it only takes note: a worker that died while it sent a result would hang the pool.
    """
    first, _this.stopped = not _this.stopped, True
    if first and _this.busy:
        raise KeyboardInterrupt


def _interruptible(work: Callable[[Item], Result], task: Item) -> Result:
    try:
        _this.busy = True
        if _this.stopped:
            raise KeyboardInterrupt
        return work(task)
    finally:
        _this.busy = False


def _end_with_parent(main_thread: int) -> None:
    """A pool's workers would wait forever for a parent that was killed."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(main_thread, signal.SIGINT)
            time.sleep(_GRACE)
        os._exit(1)


def _start_worker() -> None:
    gc.freeze()  # or the first collection would copy every page that it shares with its parent
    signal.signal(signal.SIGINT, _stop)
    threading.Thread(target=_end_with_parent, args=[threading.get_ident()], daemon=True).start()


def _in_processes(work: Callable[[Item], Result], tasks: Sequence[Item], jobs: int) -> Iterator[Result]:
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(jobs, context, _start_worker)
    try:
        yield from _windowed(pool, partial(_interruptible, work), tasks, 8 * jobs)
    except BrokenProcessPool:
        raise ToolError("a worker process died, perhaps for lack of memory; try --jobs 1") from None
    except BaseException:
        for pid in filter(None, (each.pid for each in set(multiprocessing.active_children()) - others)):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGINT)
        raise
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
