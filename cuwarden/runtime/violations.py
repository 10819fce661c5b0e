"""What a kernel hardened in `detect` mode recorded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from cuwarden.runtime.device import Plan


@dataclass(frozen=True, slots=True)
class Violation:
    """The first failed check. The JSON report has these fields."""

    count: int
    site: int
    target: int
    thread: int


def read_violations(plan: Plan, variables: Mapping[str, bytes]) -> tuple[Violation, ...]:
    """`variables` are the device's globals after the run. Only a hardened image has a record among them."""
    return ()
