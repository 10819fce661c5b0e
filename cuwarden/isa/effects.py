"""What an instruction reads, writes and does, in terms that fit both instruction sets."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Action(StrEnum):
    """What an instruction does beyond writing registers, which decides what it may be reordered with."""

    PURE = "pure"
    """Its results depend only on its operands, and on state that is fixed for the thread (`%tid.x`)."""
    LOAD = "load"
    STORE = "store"
    ATOMIC = "atomic"
    BARRIER = "barrier"
    """Waits for, or signals, other threads: block, cluster and memory barriers, and warp syncs."""
    FENCE = "fence"
    WARP = "warp"
    """Its results depend on other lanes and on which are active: shuffles, votes, synchronous MMA."""
    ASYNC = "async"
    """Starts, commits or waits for work that ends later: `cp.async`, TMA, `wgmma`, `tcgen05`."""
    CONTROL = "control"
    """Transfers control, or steers reconvergence."""
    VOLATILE = "volatile"
    """Any other effect or changing input: clocks, sleeps, cache control, register reallocation."""
    NOP = "nop"
    UNKNOWN = "unknown"
    """Not in the tables: it may read and write anything."""


class Space(StrEnum):
    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"
    CONSTANT = "constant"
    PARAMETER = "parameter"
    TEXTURE = "texture"
    GENERIC = "generic"


class Category(StrEnum):
    """The classes of the instruction mix."""

    INTEGER = "integer"
    FP16 = "fp16"
    FP32 = "fp32"
    FP64 = "fp64"
    TENSOR = "tensor"
    CONVERT = "convert"
    MOVE = "move"
    MEMORY = "memory"
    SYNC = "sync"
    CONTROL = "control"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Effects:
    """Registers are named one by one (`R4`, `R5` for a pair). `RZ`, `PT` and special registers are left out."""

    action: Action
    reads: tuple[tuple[str, ...], ...]
    """For each operand, the registers read through it, lowest first. The guard is in `hidden_reads`."""
    writes: tuple[tuple[str, ...], ...]
    """For each operand, the registers written through it."""
    outputs: frozenset[int] = frozenset()
    """The positions of destination operands, those that discard their result (`RZ`, `PT`, `_`) included."""
    hidden_reads: tuple[str, ...] = ()
    """The guard, then registers that no operand names. A partly written register is also read."""
    hidden_writes: tuple[str, ...] = ()
    space: Space | None = None
    width: int | None = None
    """Bytes that one thread moves, for a memory access."""

    @property
    def uses(self) -> frozenset[str]:
        return frozenset(self.hidden_reads).union(*self.reads)

    @property
    def defs(self) -> frozenset[str]:
        return frozenset(self.hidden_writes).union(*self.writes)
