"""Follows registers through blocks, loops and calls, making merges only where a value is asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cuwarden.diff.values.model import Values


@dataclass(slots=True)
class Node:
    """What the walk needs to know of a block."""

    forward: Sequence[int] = ()
    """Predecessors that are evaluated before it."""
    incoming: Sequence[int] = ()
    varying: frozenset[str] | None = frozenset()
    """For the target of a back edge, the registers that may come round changed; None for all."""
    is_entry: bool = False
    callers: list[int] = field(default_factory=list)
    """For an entry, the blocks that call it with their own registers."""
    from_outside: bool = False
    """For an entry: it may also start with what `initial` gives."""
    clobbers: frozenset[str] = frozenset()
    """For a call, the registers that come back from `returns`."""
    returns: Sequence[int] = ()
    guard: int | None = None
    written: dict[str, int] = field(default_factory=dict)
    entering: dict[str, int] = field(default_factory=dict)
    after_call: dict[str, int] = field(default_factory=dict)


class Ssa:
    def __init__(self, values: Values, nodes: list[Node], initial: Callable[[int, str], int]) -> None:
        self._values, self._graph, self._initial = values, values.graph, initial
        self.nodes = nodes
        self._open: list[tuple[int, int, str]] = []

    def current(self, block: int, register: str) -> int:
        """The value so far in a block: at its end, once it is evaluated, but before any callee runs."""
        node = self.nodes[block]
        found = node.written.get(register)
        if found is None and (found := node.entering.get(register)) is None:
            found = self._enter(block, register)
        return found

    def _leaving(self, block: int, register: str) -> int | None:
        node = self.nodes[block]
        if register in node.clobbers:
            if register not in node.after_call:
                node.after_call[register] = self._merge_later("returned", block, register)
            return node.after_call[register]
        found = node.written.get(register)
        return node.entering.get(register) if found is None else found

    def _anchor(self, block: int) -> int:
        return self._values.regions[self._values.region_of[block]].node

    def _merge_later(self, kind: str, block: int, register: str) -> int:
        merge = self._graph.fresh(kind, None, ())
        self._open.append((merge, block, register))
        return merge

    def _enter(self, start: int, register: str) -> int:
        nodes, stack = self.nodes, [start]
        while stack:
            block = stack[-1]
            node = nodes[block]
            if register in node.entering:
                stack.pop()
            elif node.callers or node.varying is None or register in node.varying:
                node.entering[register] = self._merge_later("phi", block, register)
            elif node.is_entry:
                node.entering[register] = self._initial(block, register)
            else:
                found = [self._leaving(each, register) for each in node.forward]
                known = [each for each in found if each is not None]
                if len(known) < len(found):
                    stack += (each for each, value in zip(node.forward, found, strict=True) if value is None)
                elif len(set(known)) == 1:
                    node.entering[register] = known[0]
                else:
                    merge = node.entering[register] = self._graph.fresh(
                        "phi", None, (self._anchor(block), *known)
                    )
                    self._values.sources[merge] = [(each, block) for each in node.forward]
        return nodes[start].entering[register]

    def _passed_on(self, block: int, register: str) -> int:
        found = self._leaving(block, register)
        return self._enter(block, register) if found is None else found

    def close(self) -> None:
        """Once every block is evaluated, gives the open merges their operands."""
        while self._open:
            merge, block, register = self._open.pop()
            node, fixed = self.nodes[block], [self._anchor(block)]
            self._graph.site = self._graph.sites[merge]
            sources: list[tuple[int, int | None]]
            if self._graph.kinds[merge] == "returned":
                if node.guard is not None:
                    fixed += [node.guard, self.current(block, register)]
                sources = [(each, None) for each in node.returns]
            else:
                fixed += [self._initial(block, register)] if node.from_outside else []
                sources = [
                    *((each, None) for each in node.callers),
                    *((each, block) for each in node.incoming),
                ]
            arriving = (
                self.current(each, register) if target is None else self._passed_on(each, register)
                for each, target in sources
            )
            self._graph.operands[merge] = (*fixed, *arriving)
            self._values.sources[merge] = sources
