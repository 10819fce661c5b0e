"""Finds the pairs that differ from an earlier one only in constants that the change left alone.

Instances of `template <int N>` often do. Their builds line up alike, so if one has no edit to name, none has.
The rules on guards, barriers and costs weigh a constant's value, and do not use this.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING

from cuwarden.ir.ops import Op

if TYPE_CHECKING:
    from cuwarden.diff.change import CodeChange

_REMEMBERED = 8
_LARGEST = 50_000  # nodes


class _Pattern:
    """A pair's graph, with a mark in place of each number that both builds have."""

    def __init__(self, change: CodeChange, explained: frozenset[str]) -> None:
        self._graph, shapes = change.base.graph, [side.shape for side in change.sides]
        self._numbers = [side.flow.nodes_of(Op.CONSTANT, Op.SCALE) for side in change.sides]
        self._outline = (
            len(self._graph),
            explained,
            change.same_toolchain,
            change.same_work,
            [(each.live, each.arms, each.conditions, each.kernel.parameter_sizes) for each in shapes],
        )

    @cached_property
    def _details(self) -> list[Hashable]:
        graph, details, marks = self._graph, list(self._graph.details), dict[Hashable, Hashable]()
        old, new = ({graph.details[each] for each in nodes} for nodes in self._numbers)
        for node in (each for nodes in self._numbers for each in nodes):
            if (value := graph.details[node]) in old and value in new:
                details[node] = marks.setdefault(value, ("kept", node))
        return details

    def matches(self, other: _Pattern) -> bool:
        ours, theirs = self._graph, other._graph
        return (
            self._outline == other._outline
            and (ours.ops, ours.types, ours.operands) == (theirs.ops, theirs.types, theirs.operands)
            and self._details == other._details
        )


class Twins:
    """The last few pairs in which a whole search found no edit to name."""

    def __init__(self) -> None:
        self._patterns = deque[_Pattern](maxlen=_REMEMBERED)

    def has(self, change: CodeChange, explained: frozenset[str]) -> bool:
        """`explained` is as for `Causes`."""
        comparable = self._patterns and change.base.kernel.data == change.head.kernel.data
        return bool(comparable) and any(map(_Pattern(change, explained).matches, self._patterns))

    def add(self, change: CodeChange, explained: frozenset[str]) -> None:
        if len(change.base.graph) <= _LARGEST and not change.gave_up:
            self._patterns.appendleft(_Pattern(change, explained))
