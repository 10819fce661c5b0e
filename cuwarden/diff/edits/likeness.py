"""Which value or event of one kernel is most like which of another."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from cuwarden.diff.edits.side import Side
from cuwarden.ir.ops import ACCESSES, Op
from cuwarden.ssa.kernel import Event

ALIKE = 0.7
"""From this likeness up, two values are taken to be one that was edited."""
SOMEWHAT_ALIKE = 0.55
_MOST_WEIGHED = 2_500  # candidate pairs; longer lists pair in order
_REMEMBERED = 20_000  # scores
_LOAD = Op.LOAD


class Likeness:
    def __init__(self, base: Side, head: Side) -> None:
        self._base, self._head, self._ops = base, head, base.graph.ops
        self._scores: dict[tuple[int, int, int], float] = {}

    def same(self, old: int, new: int) -> bool:
        return self._base.exact[old] == self._head.exact[new] and not self._base.looping[old]

    def score(self, old: int, new: int, depth: int = 3) -> float:
        """From 0 to 1."""
        base, head = self._base, self._head
        if base.exact[old] == head.exact[new]:
            return 1.0
        if (score := self._scores.get(key := (old, new, depth))) is not None:
            return score
        op, same_origins = self._ops[old], base.origins[old] == head.origins[new]
        if op is not self._ops[new]:
            return 0.2 * same_origins
        ours, theirs = base.inputs[old], head.inputs[new]
        same_outline, most = base.outline[old] == head.outline[new], max(len(ours), len(theirs))
        if not depth or not ours or not theirs or most > 4:
            score = 0.3 + 0.3 * same_outline + 0.2 * same_origins
        else:
            total, depth, exact = 0.0, depth - 1, [head.exact[each] for each in theirs]
            for one in ours:
                best = float(base.exact[one] in exact)
                for other in () if best else theirs:
                    if (found := self.score(one, other, depth)) > best:
                        best = found
                total += best
            score = 0.2 + 0.1 * same_origins + 0.1 * same_outline + 0.55 * total / most
        # Through one pointer it is the same load, whatever became of its index.
        if op is _LOAD and ours and theirs and 0 != base.pointers[ours[0]] == head.pointers[theirs[0]]:
            score = 0.5 + score / 2
        self._scores[key] = score
        return score

    def match(self, ours: Sequence[int], theirs: Sequence[int]) -> list[tuple[int, int]]:
        """Positions in the two lists, the likest first."""
        if len(self._scores) > _REMEMBERED:
            self._scores.clear()
        if len(ours) == len(theirs) == 1:
            return [(0, 0)]
        waiting: dict[int, list[int]] = defaultdict(list)
        for at in reversed(range(len(theirs))):
            waiting[self._head.exact[theirs[at]]].append(at)
        pairs, left = [], []
        for at, node in enumerate(ours):
            if places := waiting.get(self._base.exact[node]):
                pairs.append((at, places.pop()))
            else:
                left.append(at)
        if not left:
            return pairs
        right = sorted(itertools.chain.from_iterable(waiting.values()))
        if len(left) * len(right) > _MOST_WEIGHED or len(left) == len(right) == 1:
            return pairs + list(zip(left, right, strict=False))
        scored = sorted(
            (-self.score(ours[one], theirs[other]), abs(i - j), one, other)
            for (i, one), (j, other) in itertools.product(enumerate(left), enumerate(right))
        )
        used: tuple[set[int], set[int]] = set(), set()
        for _, _, one, other in scored:
            if one not in used[0] and other not in used[1]:
                used[0].add(one)
                used[1].add(other)
                pairs.append((one, other))
        return pairs

    @cached_property
    def events(self) -> list[tuple[Event, Event]]:
        return list(self._pair_events())

    def _pair_events(self) -> Iterator[tuple[Event, Event]]:
        """Accesses pair by their addresses: first those through the same pointers, then any that are left."""
        left: list[list[Event]] = [self._base.events, self._head.events]
        for by_pointer in (True, False):
            groups: dict[Hashable, tuple[list[Event], list[Event]]] = defaultdict(lambda: ([], []))
            for number, side in enumerate((self._base, self._head)):
                for event in left[number]:
                    key = (
                        side.kind_of(event)
                        if event.op in ACCESSES
                        else (event.op, event.instruction.opcode, event.callee)
                    )
                    groups[key if by_pointer else key[:2]][number].append(event)
            taken: set[Event] = set()
            for ours, theirs in groups.values():
                if not by_pointer and len(ours) != len(theirs):
                    continue
                anchors = (
                    [each.node if each.address is None else each.address for each in side]
                    for side in (ours, theirs)
                )
                for one, other in sorted(self.match(*anchors)):
                    taken.update((ours[one], theirs[other]))
                    yield ours[one], theirs[other]
            left = [[event for event in side if event not in taken] for side in left]
