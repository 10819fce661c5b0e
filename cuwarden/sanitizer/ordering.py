"""Happens-before: whether what one thread did is ordered before what another does later."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Collection, Hashable

import numpy as np

from cuwarden.emulator.lanes import as_mask, lowest, whole_warps
from cuwarden.emulator.memory import LANES, Space
from cuwarden.emulator.trace import Access, Order, Sync, Touch, Trace

_LONGEST_UPDATE = 8
_ATOMICS = (Touch.ATOMIC, Touch.SWAP)


def _lane_set(lanes: Collection[int]) -> int:
    return sum(1 << lane for lane in set(lanes))


class Ordering:
    """Follows the knowledge of one access forward through barriers, and through flags that are set after a fence.

    A flag is a location that is written atomically or as volatile. `polls` are the loads that spin on shared memory,
    where SASS does not say `volatile`.
    """

    def __init__(self, trace: Trace, width: int, polls: Collection[int]) -> None:
        self._trace, self._width, self._polls = trace, width, polls
        self._times = [each.time for each in trace.syncs]
        self.has_fences = any(each.order in (Order.FENCE_BLOCK, Order.FENCE_DEVICE) for each in trace.syncs)

    @functools.cached_property
    def _signals(self) -> list[int]:
        """The times of the accesses that may set or read a flag."""
        accesses = self._trace.accesses if self.has_fences else []
        flagged = {id(each.region) for each in accesses if each.strong or each.site in self._polls}
        return [
            time
            for time, each in enumerate(accesses)
            if each.strong or (each.region.space is Space.SHARED and id(each.region) in flagged)
        ]

    def between_barriers(self, start: int, end: int) -> bool:
        """Whether two accesses close together have a block's barrier as the last meeting before and the first after."""
        syncs, before, after = (
            self._trace.syncs,
            bisect.bisect_right(self._times, start),
            bisect.bisect_right(self._times, end),
        )
        around = syncs[max(before - 1, 0) : after + 1]
        return (
            before > 0
            and end - start <= _LONGEST_UPDATE
            and all(each.order is Order.BLOCK for each in around)
        )

    def _after_sync(self, sync: Sync, known: int) -> int:
        inside = known >> sync.first_lane & sync.lanes
        if sync.order is Order.WARP:
            count = inside.bit_length() + -inside.bit_length() % LANES
            return known | (whole_warps(inside, count) & sync.lanes) << sync.first_lane
        while inside:
            block = (1 << self._width) - 1 << lowest(inside) // self._width * self._width
            known |= (block & sync.lanes) << sync.first_lane
            inside &= ~block
        return known

    def _among(self, access: Access, lanes: int) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
        count = len(access.block_epochs)
        return as_mask(lanes >> access.first_lane & (1 << count) - 1, count)[access.lanes]

    def ordered(self, start: int, first: int, end: int, second: int) -> bool:
        """Of the access at time `start` in lane `first`, and that at `end` in lane `second`."""
        trace, known, fenced = self._trace, 1 << first, 0
        across_blocks = first // self._width != second // self._width
        channels: set[Hashable] = set()
        flags: dict[int, set[int]] = {}
        own = trace.accesses[start]
        if own.touch is Touch.ATOMIC and self.has_fences:  # whoever draws a later ticket knows of this one
            words, lanes = own.places >> 2, own.lanes + own.first_lane
            word = words[lanes == first][0]
            flags[id(own.region)] = {int(word)}
            known |= _lane_set(lanes[(words == word) & (lanes > first)].tolist())
            if known >> second & 1:
                return True
        syncs = trace.syncs[bisect.bisect_right(self._times, start) : bisect.bisect_right(self._times, end)]
        signals = self._signals[
            bisect.bisect_right(self._signals, start) : bisect.bisect_right(self._signals, end)
        ]
        events: list[tuple[int, Sync | None]] = [(each.time, each) for each in syncs]
        if signals:
            events = sorted([*events, *((time, None) for time in signals)], key=lambda event: event[0])
        for time, sync in events:
            if sync is None:
                if fenced or flags:
                    known |= self._signal(trace.accesses[time], fenced, flags)
            elif sync.order is Order.ACQUIRE:
                known |= sync.lanes << sync.first_lane if (sync.first_lane, sync.channel) in channels else 0
            elif not known >> sync.first_lane & sync.lanes:
                continue
            elif sync.order is Order.RELEASE:
                channels.add((sync.first_lane, sync.channel))
            elif sync.order in (Order.BLOCK, Order.WARP):
                known = self._after_sync(sync, known)
            elif sync.order is Order.FENCE_DEVICE or not across_blocks:
                fenced |= known & sync.lanes << sync.first_lane
            if known >> second & 1:
                return True
        return False

    def _signal(self, access: Access, fenced: int, flags: dict[int, set[int]]) -> int:
        """Returns the lanes that learn of it. `flags` has the words that carry it, by region."""
        words, raised = access.places >> 2, flags.setdefault(id(access.region), set())
        if access.touch is Touch.WRITE or access.touch in _ATOMICS:
            for word in range(len(access.values)):
                raised.update((words[self._among(access, fenced)] + word).tolist())
        acquires = access.touch in (Touch.READ, *_ATOMICS) and access.site not in self._trace.arrivals
        if not (raised and acquires):
            return 0
        return _lane_set(access.lanes[np.isin(words, list(raised))].tolist()) << access.first_lane
