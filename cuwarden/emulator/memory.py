"""The emulator's address spaces. Every access is checked for bounds and alignment."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, StrEnum, auto
from typing import TypeAlias

import numpy as np

from cuwarden.launch.values import Array

LANES = 32
SHARED_WINDOW = 0x7E00 << 32
LOCAL_WINDOW = 0x7D00 << 32
"""Where shared and local memory appear among generic addresses."""
STACK_TOP = 0xFFFC00
PARAMETERS = "the kernel's parameters"
"""The name of their region."""

# Allocations lie further apart than a scaled 32-bit index reaches. Each straddles a multiple of 2**32, so
# that code which drops the carry into an address's high word goes wrong.
_SPACING_BITS = 37
_WITHIN_SLOT = (1 << 36) - 0x100
_ELEMENTS = {1: np.uint8, 2: np.uint16, 4: np.uint32}


class Space(StrEnum):
    BUFFER = "buffer"
    """Global memory that the host allocated."""
    DEVICE = "device"
    """`__device__` variables."""
    CONSTANT = "constant"
    SHARED = "shared"
    LOCAL = "local"


class Cause(Enum):
    OUT_OF_BOUNDS = auto()
    MISALIGNED = auto()
    NO_ALLOCATION = auto()
    DEADLOCK = auto()
    OUTSIDE_MASK = auto()
    STEP_LIMIT = auto()
    TRAP = auto()
    OTHER = auto()


class FaultError(Exception):
    """The kernel did what hardware would not let it. `lane` is None where any active lane is to blame."""

    def __init__(
        self,
        reason: str,
        lane: int | None = None,
        cause: Cause = Cause.OTHER,
        region: Region | None = None,
        offset: int = 0,
        size: int = 0,
    ) -> None:
        super().__init__(reason)
        self.reason, self.lane, self.cause = reason, lane, cause
        self.region, self.offset, self.size = region, offset, size


class TrapError(FaultError):
    """The kernel stopped itself."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, cause=Cause.TRAP)


class UnknownFormError(Exception):
    """The emulator would have to guess."""


class Region:
    """`size` bytes from address `base`. With `owners`, each lane uses the copy that has its owner's number."""

    def __init__(self, name: str, space: Space, base: int, size: int, owners: Array | None = None) -> None:
        self.name, self.space, self.base, self.size = name, space, base, size
        self.writable = space is not Space.CONSTANT
        self.stride = size + -size % 16
        self.extend: Callable[[int], Array | None] | None = None
        """For a buffer of unknown size: gives at least so many bytes of initial contents, or refuses."""
        self.reached = 0
        """The end of the furthest access."""
        copies = 1 if owners is None else int(owners[-1]) + 1
        self._origins = None if owners is None or copies == 1 else owners * self.stride
        self._hold(np.zeros(self.stride * copies, np.uint8))

    def _hold(self, data: Array) -> None:
        self.data = data
        self.views = {width: data.view(kind) for width, kind in _ELEMENTS.items()}

    def read(self) -> bytes:
        return self.data[: self.size].tobytes()

    def write(self, data: bytes, offset: int = 0) -> None:
        self.data[: self.size][offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    def locate(self, addresses: Array, lanes: Array, size: int, writing: bool) -> Array:
        """Indices into `data`."""
        offsets = addresses - np.uint64(self.base) if self.base else addresses
        end = offsets.item(offsets.argmax()) + size
        if (end > self.size and not self._grown(end)) or int(np.bitwise_or.reduce(offsets)) % size:
            raise self._fault(addresses, lanes, size, writing)
        if writing and not self.writable:
            raise FaultError(f"write to {self.name}, which is read-only", int(lanes[0]))
        if end > self.reached:
            self.reached = end
        places = offsets.view(np.int64)
        if self._origins is not None:
            places = places + (self._origins if len(lanes) == len(self._origins) else self._origins[lanes])
        return places

    def _grown(self, end: int) -> bool:
        contents = self.extend(end) if self.extend else None
        if contents is None:
            return False
        data = np.zeros(len(contents) + -len(contents) % 16, np.uint8)
        data[: len(contents)] = contents
        data[: self.size] = self.data[: self.size]
        self.size, self.stride = len(contents), len(data)
        self._hold(data)
        return True

    def _fault(self, addresses: Array, lanes: Array, size: int, writing: bool) -> FaultError:
        offset, lane = next(
            (offset, lane)
            for offset, lane in zip([each - self.base for each in addresses.tolist()], lanes, strict=True)
            if offset % size
            or not (0 <= offset <= self.size - size or (offset > 0 and self._grown(offset + size)))
        )
        inside = 0 <= offset <= self.size - size or (self.extend is not None and offset % size != 0)
        access = f"{'misaligned' if inside else 'out-of-bounds'} {size}-byte {'write' if writing else 'read'}"
        reason = f"{access} at byte {offset:,} of {self.name}, which has {self.size:,}"
        cause = Cause.MISALIGNED if inside else Cause.OUT_OF_BOUNDS
        return FaultError(reason, int(lane), cause, self, offset, size)


Part: TypeAlias = tuple[Region, Array, Array]
"""A region, the addresses in it, and the lanes that have them."""


class GlobalMemory:
    def __init__(self) -> None:
        self._slots: dict[int, Region] = {}

    def allocate(self, name: str, size: int, space: Space = Space.BUFFER) -> Region:
        slot = len(self._slots) + 1
        self._slots[slot] = Region(name, space, (slot << _SPACING_BITS) + _WITHIN_SLOT, size)
        return self._slots[slot]

    @property
    def allocations(self) -> int:
        return len(self._slots)

    def free_from(self, allocation: int) -> None:
        while len(self._slots) > allocation:
            self._slots.popitem()

    def split(self, addresses: Array, lanes: Array) -> list[Part]:
        lowest = addresses.item(addresses.argmin()) >> _SPACING_BITS
        if lowest == addresses.item(addresses.argmax()) >> _SPACING_BITS and lowest in self._slots:
            return [(self._slots[lowest], addresses, lanes)]
        slots, parts = addresses >> np.uint64(_SPACING_BITS), []
        for slot in dict.fromkeys(slots.tolist()):
            chosen = slots == np.uint64(slot)
            if slot not in self._slots:
                address, lane = int(addresses[chosen][0]), int(lanes[chosen][0])
                reason = f"out-of-bounds access to address {address:#x}, in no allocation"
                raise FaultError(reason, lane, Cause.NO_ALLOCATION, offset=address)
            parts.append((self._slots[slot], addresses[chosen], lanes[chosen]))
        return parts
