"""The registers that an instruction may still read or write although no scoreboard says so.

ptxas sets no scoreboard on a store whose registers nothing overwrites soon, so no wait makes them free. They are
settled once the code itself overwrites them, and at a call through a pointer, whose callee may overwrite any.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from cuwarden.cfg.blocks import ExitKind
from cuwarden.cfg.calls import CallGraph
from cuwarden.cfg.dataflow import solve
from cuwarden.guard.rewrite import encoding
from cuwarden.isa.effects import Action

_PROMPT = (Action.PURE, Action.CONTROL, Action.NOP)
_Node = tuple[str, int | None]
"""A function's block, or with None its way back to its callers."""


class Lingering:
    """Of a kernel whose graphs are complete."""

    def __init__(self, graph: CallGraph) -> None:
        self.graph = graph

    def _through(
        self, function: str, block: int, entering: frozenset[str], stop: int | None
    ) -> frozenset[str]:
        cfg, found = self.graph.functions[function], set(entering)
        transfer = cfg.blocks[block].transfer
        for instruction in cfg.instructions(block):
            is_call = transfer and transfer.callees != () and instruction.offset == cfg.blocks[block].last
            if transfer and is_call and transfer.dynamic:
                return frozenset()
            if instruction.offset == stop:
                break
            effects = cfg.code.effects(instruction)
            found -= frozenset() if instruction.guard else effects.defs
            unwatched = effects.action not in _PROMPT and not encoding.scoreboards_set(instruction.word or 0)
            if unwatched or effects.action is Action.ASYNC:
                found.update(each for each in effects.uses | effects.defs if each[0] == "R")
        return frozenset(found)

    def _edges(self) -> dict[_Node, list[_Node]]:
        edges: dict[_Node, list[_Node]] = defaultdict(list)
        functions = self.graph.functions
        for name, cfg in functions.items():
            for block in cfg.blocks:
                onward: list[_Node] = [(name, each) for each in block.successors]
                onward += [(name, None)] * (block.exit in (ExitKind.RETURN, ExitKind.TAIL_CALL))
                named = block.transfer.callees if block.transfer else ()
                callees = [each for each in named or () if each in functions]
                for callee in callees:
                    edges[callee, None] += onward
                edges[name, block.id] += [(each, 0) for each in callees]
                if not (block.transfer and callees) or block.transfer.conditional:
                    edges[name, block.id] += onward
        return edges

    @cached_property
    def _entering(self) -> dict[_Node, frozenset[str]]:
        edges, entering = self._edges(), defaultdict[_Node, frozenset[str]](frozenset)

        def update(node: _Node) -> list[_Node]:
            name, block = node
            leaving = entering[node] if block is None else self._through(name, block, entering[node], None)
            grown = [each for each in edges[node] if not leaving <= entering[each]]
            for each in grown:
                entering[each] |= leaving
            return grown

        solve(list(edges), update)
        return entering

    def before(self, function: str, offset: int) -> frozenset[str]:
        block = self.graph.functions[function].block_at(offset).id
        return self._through(function, block, self._entering[function, block], offset)
