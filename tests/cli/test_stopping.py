"""Progress on a terminal, and what is left after an interruption."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import nvidia, samples

PATIENCE = 120  # seconds; only a failing test waits that long
# Every pair is a task of its own, so that two small kernels keep two workers busy.
PROGRAM = (
    "from cuwarden.diff import judging as j; j._SMALLEST_TASK = 1; {}from cuwarden.cli import main; main()"
)
IN_WORKERS = "j._MOST_AT_ONCE = 0; "  # as with a large change: each worker starts its own disassembler


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def stuck(tmp_path):
    """Starts a diff, and returns once each of its jobs waits for a disassembler that never answers."""
    tool, scratch, started = tmp_path / "nvdisasm", tmp_path / "scratch", []
    tool.write_text(f"#!/bin/sh\ntouch {tmp_path}/started.$$\nexec sleep {2 * PATIENCE}\n")
    tool.chmod(0o755)
    scratch.mkdir()

    def start(jobs, stderr, in_workers=True):
        pair = samples.fatbin(), samples.fatbin(samples.OTHER_SCALE)
        program = PROGRAM.format(IN_WORKERS * in_workers)
        process = subprocess.Popen(
            [sys.executable, "-c", program, "diff", *pair, "--isa=sass", "--no-cache", f"--jobs={jobs}"],
            cwd=nvidia.ROOT,
            env={**os.environ, "CUWARDEN_NVDISASM": str(tool), "TMPDIR": str(scratch), "TERM": "xterm"},
            stdout=subprocess.PIPE,
            stderr=stderr,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )
        started.append(process)
        eventually(lambda: len(list(tmp_path.glob("started.*"))) == (jobs if in_workers else 1))
        return process

    yield start
    for process in started:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)


def is_running(pid):
    with contextlib.suppress(OSError):
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()  # a container may reap no orphans
    return False


@pytest.mark.parametrize(
    ("jobs", "in_workers", "send", "number", "code"),
    [
        (1, True, os.killpg, signal.SIGINT, 130),
        (2, True, os.killpg, signal.SIGINT, 130),
        (2, True, os.kill, signal.SIGINT, 130),
        (2, True, os.kill, signal.SIGKILL, -signal.SIGKILL),
        (2, False, os.kill, signal.SIGINT, 130),
    ],
    ids=["ctrl-c-alone", "ctrl-c", "parent-interrupted", "parent-killed", "before-the-workers"],
)
def test_nothing_is_left_behind(jobs, in_workers, send, number, code, stuck, tmp_path):
    process = stuck(jobs, subprocess.PIPE, in_workers)
    send(process.pid, number)
    out, err = process.communicate(timeout=PATIENCE)  # workers hold the pipes, so this waits for them too
    assert (process.returncode, out, err.strip()) == (code, b"", b"")
    assert not list((tmp_path / "scratch").iterdir())
    eventually(lambda: not any(is_running(int(each.suffix[1:])) for each in tmp_path.glob("started.*")))


@pytest.mark.parametrize("jobs", [1, 2])
def test_one_long_step_shows_progress_on_a_terminal(stuck, jobs):
    ours, theirs = pty.openpty()
    process, seen = stuck(jobs, theirs, in_workers=False), bytearray()
    os.set_blocking(ours, False)

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            seen.extend(os.read(ours, 1 << 16))
        return text in seen

    eventually(lambda: shows(b"Comparing kernels ["))
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=PATIENCE)
    eventually(lambda: shows(b" s\r\x1b[K\r\n"))
    os.close(ours)
    os.close(theirs)
