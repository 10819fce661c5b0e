"""A record of one launch: who touched which memory, and what ordered them. The sanitizer reads it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from cuwarden.emulator.memory import Region
from cuwarden.launch.values import Array


class Touch(IntEnum):
    READ = 0
    WRITE = 1
    ATOMIC = 2
    SWAP = 3
    """A compare-and-swap."""
    WRITE_BEGUN = 4
    """An asynchronous copy has been issued. A `WRITE` from the same site follows when it is waited for."""
    READ_BEGUN = 5
    READ_ENDED = 6


class Access(NamedTuple):
    """One instruction's accesses to one region. Its position in `Trace.accesses` is its time."""

    site: int
    """The instruction's address."""
    touch: Touch
    strong: bool
    """Volatile, or with a scope."""
    region: Region
    size: int
    places: Array
    """Indices into the region's bytes."""
    lanes: Array
    first_lane: int
    """Among the lanes of the whole launch, the number of lane 0."""
    values: list[Array]
    """An array for each word that is read or written."""
    before: list[Array]
    """What a write replaced."""
    block_epochs: Array
    """By lane: how many barriers its whole block has passed."""
    warp_epochs: Array


class Order(Enum):
    BLOCK = auto()
    """In each block, the lanes meet."""
    WARP = auto()
    FENCE_BLOCK = auto()
    FENCE_DEVICE = auto()
    RELEASE = auto()
    """The lanes arrive at `channel`, a named barrier or an mbarrier."""
    ACQUIRE = auto()


class Sync(NamedTuple):
    time: int
    """How many accesses came before."""
    order: Order
    lanes: int
    first_lane: int
    channel: Hashable = None


class Split(NamedTuple):
    """A block's barrier that opened although its threads were not all at one instruction."""

    time: int
    number: int
    waiting: dict[int, int]
    """The lanes at each site."""
    exited: int
    first_lane: int


@dataclass(slots=True)
class Trace:
    shared_slack: int = 0
    """Bytes of shared memory beyond the launch's, so that a run goes on after a small overrun."""
    garbage: Callable[[Region], None] | None = None
    """Fills shared or local memory before its first use."""
    disturb: dict[int, Callable[[Access], list[Array]]] = field(default_factory=dict)
    """By site: gives a load other values than memory has, to learn whether they matter."""
    disturb_shuffles: bool = False
    """Gives other values to lanes that read from a lane which takes no part."""
    diverged: bool = False
    """Tells code that asks that its warp has diverged, as hardware may. `ptxas` has other code for that case."""

    accesses: list[Access] = field(default_factory=list)
    lookups: list[Access] = field(default_factory=list)
    """The reads of constant memory at an index that each thread has for itself."""
    volume: int = 0
    """The words in both."""
    syncs: list[Sync] = field(default_factory=list)
    splits: list[Split] = field(default_factory=list)
    executed: dict[int, int] = field(default_factory=dict)
    """By site, the lanes that executed it: none where its guard let none through."""
    repeated: set[int] = field(default_factory=set)
    """The sites that some lane executed twice."""
    compared: dict[int, tuple[float, float]] = field(default_factory=dict)
    """By site, the operands of a comparison, in the first lane that made it."""
    absent_sources: dict[int, tuple[int, int]] = field(default_factory=dict)
    """By site, a lane that shuffled from one which took no part, and that lane."""
    arrivals: set[int] = field(default_factory=set)
    """The atomics that arrive at an mbarrier of sm_80. They release, and do not acquire."""
    grid_waits: dict[int, int] = field(default_factory=dict)
    """By site, the time of the first wait for the previous grid."""
