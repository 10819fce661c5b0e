"""The device global in which `detect` records the first failed check, and `--count` counts all checks."""

from __future__ import annotations

import struct
from typing import NamedTuple

SYMBOL = "__cuwarden_record"
SIZE = 56
SITE, TARGET, SECTION, THREAD, CHECKS = 4, 8, 16, 20, 48
"""Offsets. The count is at 0, and the block's index follows the thread's."""
_LAYOUT = struct.Struct("<IIQI3I3I4xQ")


class Record(NamedTuple):
    violations: int
    site: int
    target: int
    section: int
    thread: tuple[int, int, int]
    block: tuple[int, int, int]
    checks: int


def read_record(data: bytes) -> Record:
    violations, site, target, section, tx, ty, tz, bx, by, bz, checks = _LAYOUT.unpack(data)
    return Record(violations, site, target, section, (tx, ty, tz), (bx, by, bz), checks)
