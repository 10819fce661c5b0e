"""A progress bar on standard error, for work that lasts and only on a terminal."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE = 1.0  # seconds


class ProgressLine:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._bar: Progress | None = None

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def __call__(self, doing: str, done: int, total: int) -> None:
        if done == total:
            self.__exit__()
        elif self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done, refresh=True)
        elif sys.stderr.isatty() and time.monotonic() - self._started > _PATIENCE:
            from rich.console import Console
            from rich.progress import Progress

            # No refresh thread: worker processes are forked while the bar shows.
            self._bar = Progress(
                console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._bar.add_task(doing, total=total, completed=done)
            self._bar.start()
