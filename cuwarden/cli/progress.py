"""A progress bar on standard error, for work that lasts and only on a terminal."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time

_PATIENCE = 1.0  # seconds
_TICK = 0.25
_WIDTH = 24
_ERASE = "\r\x1b[K"


class ProgressLine:
    """A timer redraws it, so that one long step shows too. A thread would not do: workers fork meanwhile."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._state: tuple[str, int, int] | None = None
        self._shown = False
        self._wanted = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(self, *_: object) -> None:
        if self._state:
            self._state = None
            self._set_timer(0)
        if self._shown:
            self._shown = False
            _write(_ERASE)

    def __call__(self, doing: str, done: int, total: int) -> None:
        if done >= total:
            self.__exit__()
        elif self._wanted:
            if not self._state:
                self._set_timer(_TICK)
            self._state = doing, done, total
            self._draw()

    def _set_timer(self, interval: float) -> None:
        if hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGALRM, self._draw)
            signal.setitimer(signal.ITIMER_REAL, interval, interval)

    def _draw(self, *_: object) -> None:
        elapsed = time.monotonic() - self._started
        if self._state and elapsed > _PATIENCE:
            doing, done, total = self._state
            bar = ("#" * (_WIDTH * done // total)).ljust(_WIDTH, ".")
            self._shown = True
            _write(f"{_ERASE}{doing} [{bar}] {done}/{total}, {elapsed:.0f} s")


def _write(text: str) -> None:
    """Past `sys.stderr`'s buffer, which a signal handler must not enter."""
    with contextlib.suppress(OSError):
        os.write(sys.stderr.fileno(), text.encode())
