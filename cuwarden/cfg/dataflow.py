"""The one worklist solver."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def solve(order: Sequence[Node], update: Callable[[Node], Iterable[Node]]) -> None:
    """Updates every node, then those that each update names as affected, until none is left.

    It sweeps through `order` again and again, so a good order needs about one sweep per level of loops.
    """
    rank = {node: index for index, node in enumerate(order)}
    sweep, waiting = list(range(len(order))), set(range(len(order)))
    while sweep:
        later: list[int] = []
        while sweep:
            current = heapq.heappop(sweep)
            waiting.remove(current)
            for affected in update(order[current]):
                index = rank.get(affected)
                if index is not None and index not in waiting:
                    waiting.add(index)
                    heapq.heappush(sweep if index > current else later, index)
        sweep = later
