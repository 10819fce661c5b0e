"""Dominator trees, by the iteration of Cooper, Harvey and Kennedy.

networkx has the same algorithm, and the tests use it as the oracle. Importing it and building its graphs
would cost more than all the rest of a small `diff`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from cuwarden.cfg.walks import reverse_postorder

Successors = Sequence[Sequence[int]]


def _immediate(successors: Successors, root: int) -> dict[int, int]:
    order = reverse_postorder(successors, root)
    rank = {node: index for index, node in enumerate(order)}
    predecessors: list[list[int]] = [[] for _ in order]
    for node in reversed(order):
        for successor in successors[node]:
            predecessors[rank[successor]].append(rank[node])
    parent = [0] + [-1] * (len(order) - 1)
    changed = True
    while changed:
        changed = False
        for index in range(1, len(order)):
            # Deepest first, so that a join of thousands of branches climbs the tree only once.
            common = -1
            for other in predecessors[index]:
                if parent[other] < 0:
                    continue
                common = other if common < 0 else common
                while other != common:
                    other, common = (parent[other], common) if other > common else (other, parent[common])
            changed |= parent[index] != common
            parent[index] = common
    return {node: order[parent[index]] for index, node in enumerate(order) if index}


class DominatorTree:
    """Over block ids. A block that the root cannot reach is not in the tree."""

    def __init__(self, successors: Successors, roots: Sequence[int]) -> None:
        top = len(successors)  # an imagined block before all the roots
        parents = _immediate([*successors, roots], top)
        self._parents = {node: None if parent == top else parent for node, parent in parents.items()}

    @cached_property
    def _ranges(self) -> dict[int, range]:
        """The tree is numbered in preorder: a block dominates those whose numbers fall in its range."""
        parents = self._parents
        sizes: dict[int | None, int] = dict.fromkeys([None, *parents], 1)
        for node in reversed(parents):
            sizes[parents[node]] += sizes[node]
        free: dict[int | None, int] = {None: 1}
        ranges = {}
        for node, parent in parents.items():
            ranges[node] = range(free[parent], free[parent] + sizes[node])
            free[node] = free[parent] + 1
            free[parent] += sizes[node]
        return ranges

    def __contains__(self, block: int) -> bool:
        return block in self._parents

    def immediate(self, block: int) -> int | None:
        """The nearest other block that dominates this one, if there is any."""
        return self._parents.get(block)

    def dominates(self, above: int, below: int) -> bool:
        """Every block in the tree dominates itself."""
        return above in self and below in self and self._ranges[below].start in self._ranges[above]
