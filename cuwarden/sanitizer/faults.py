"""What went wrong in one launch. Whether that is the kernel's fault or the launch's is decided later."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cached_property

from cuwarden.emulator.memory import Space
from cuwarden.emulator.trace import Touch


class Problem(Enum):
    RACE = auto()
    OUT_OF_BOUNDS = auto()
    UNINITIALISED = auto()
    MISALIGNED = auto()
    IN_FLIGHT = auto()
    """Memory was used while an asynchronous copy or multiply had it."""
    BEFORE_GRID_WAIT = auto()
    SPLIT_BARRIER = auto()
    SKIPPED_BARRIER = auto()
    ABSENT_LANE = auto()
    OUTSIDE_MASK = auto()
    DEADLOCK = auto()


class Span(IntEnum):
    """How far apart the threads of a fault are."""

    THREAD = 0
    WARP = 1
    BLOCK = 2
    GRID = 3


@dataclass(frozen=True, slots=True)
class Party:
    """A thread at an instruction."""

    site: int
    lane: int
    """Among the lanes of the whole launch."""
    touch: Touch | None = None


@dataclass(frozen=True)
class Fault:
    problem: Problem
    parties: tuple[Party, ...]
    span: Span = Span.THREAD
    space: Space | None = None
    region: str = ""
    offset: int = 0
    """In bytes: within a buffer or section, within a block's shared memory, or within a thread's stack."""
    size: int = 0
    limit: int = 0
    """The bytes that there are."""
    in_lockstep: bool = False
    """A race that cannot happen while a warp stays converged, where a lane overwrites what the warp has just read."""

    @cached_property
    def sites(self) -> frozenset[int]:
        return frozenset(each.site for each in self.parties)

    @property
    def key(self) -> tuple[Problem, frozenset[int]]:
        return self.problem, self.sites

    @property
    def is_fatal(self) -> bool:
        """It stops a launch at once, so one that gets further does not have it."""
        is_before = not 0 <= self.offset < 1 << 31  # a shared address wraps
        return self.problem is Problem.MISALIGNED or (self.problem is Problem.OUT_OF_BOUNDS and is_before)

    @cached_property
    def is_overlap(self) -> bool:
        """Two threads write to one place."""
        return self.problem is Problem.RACE and all(
            each.touch in (Touch.WRITE, Touch.WRITE_BEGUN) for each in self.parties
        )

    @property
    def is_between_warps(self) -> bool:
        """Two instructions of different warps race in shared memory."""
        kind = self.problem, self.space, self.span
        return kind == (Problem.RACE, Space.SHARED, Span.BLOCK) and not self.is_collision

    @property
    def is_collision(self) -> bool:
        """Two threads write to one place at one instruction, as when a block is larger than its kernel expects."""
        return self.problem is Problem.RACE and len(self.sites) == 1
