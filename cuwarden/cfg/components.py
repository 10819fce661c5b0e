"""Strongly connected components, for loops of blocks and for values that feed themselves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence


def cycles(nodes: Sequence[int], successors: Callable[[int], Sequence[int]]) -> Iterator[set[int]]:
    """The components that hold a cycle, by Kosaraju's two passes. Edges that leave `nodes` do not count."""
    predecessors: dict[int, list[int]] = {node: [] for node in nodes}
    for node in nodes:
        for successor in successors(node):
            if successor in predecessors:
                predecessors[successor].append(node)
    unseen, finished = set(nodes), []
    for root in nodes:
        stack = [(root, iter(successors(root)))] if root in unseen else []
        unseen.discard(root)
        while stack:
            following = next((each for each in stack[-1][1] if each in unseen), None)
            if following is None:
                finished.append(stack.pop()[0])
            else:
                unseen.remove(following)
                stack.append((following, iter(successors(following))))
    unseen = set(nodes)
    for root in reversed(finished):
        if root not in unseen:
            continue
        unseen.remove(root)
        component = [root]
        for node in component:
            joined = unseen.intersection(predecessors[node])
            unseen -= joined
            component += joined
        if len(component) > 1 or root in predecessors[root]:
            yield set(component)
