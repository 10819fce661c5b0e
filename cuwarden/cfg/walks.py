"""Walks over any graph, given by each node's successors.

They run for every kernel, on graphs that exist only implicitly, so they build no networkx graph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reachable(roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The roots and all that they lead to, once each, breadth first."""
    order = list(dict.fromkeys(roots))
    seen = set(order)
    for node in order:
        for successor in successors(node):
            if successor not in seen:
                seen.add(successor)
                order.append(successor)
    return order


def reverse_postorder(successors: Sequence[Sequence[int]], root: int) -> list[int]:
    """The nodes that the root reaches, each before its successors except along the back edges of loops."""
    order, seen = [], {root}
    stack = [(root, iter(successors[root]))]
    while stack:
        node, rest = stack[-1]
        for following in rest:
            if following not in seen:
                seen.add(following)
                stack.append((following, iter(successors[following])))
                break
        else:
            order.append(node)
            stack.pop()
    return order[::-1]
