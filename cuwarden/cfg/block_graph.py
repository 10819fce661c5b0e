"""One function's blocks and edges, with what follows from them alone."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from cuwarden.cfg.blocks import Block, Edge, EdgeKind, ExitKind
from cuwarden.cfg.dominators import DominatorTree
from cuwarden.cfg.loops import Loop, find_loops
from cuwarden.cfg.walks import reverse_postorder
from cuwarden.errors import BlockError, OffsetError
from cuwarden.isa.effects import Effects
from cuwarden.isa.model import Instruction

if TYPE_CHECKING:
    import networkx as nx


class Code(Protocol):
    """The text behind a flow. For a cubin, asking for it is what starts the disassembler."""

    @property
    def instructions(self) -> Mapping[int, Instruction]: ...

    @property
    def results(self) -> frozenset[str]:
        """The registers in which a PTX function declares that it returns values."""

    def effects(self, instruction: Instruction) -> Effects: ...

    def has_register(self, name: str) -> bool: ...


@dataclass(frozen=True, eq=False)
class BlockGraph:
    """Blocks are numbered from 0, the entry. Everything but the blocks and edges is computed on first use."""

    name: str
    blocks: tuple[Block, ...] = field(repr=False)
    edges: tuple[Edge, ...] = field(repr=False)
    code: Code = field(repr=False)

    @cached_property
    def complete(self) -> bool:
        """False if an edge is `unknown`. Dominators and loops are then those of the known edges."""
        return all(edge.kind is not EdgeKind.UNKNOWN for edge in self.edges)

    def instructions(self, block: Block | int | None = None) -> tuple[Instruction, ...]:
        """Those of one block, or of the whole function."""
        blocks = (
            self.blocks if block is None else [self._numbered(block) if isinstance(block, int) else block]
        )
        listed = self.code.instructions
        return tuple([listed[offset] for each in blocks for offset in each.offsets])

    def instruction_at(self, offset: int) -> Instruction:
        self.block_at(offset)
        return self.code.instructions[offset]

    def _numbered(self, block: int) -> Block:
        if not -len(self.blocks) <= block < len(self.blocks):
            raise BlockError(f"{self.name} has no block {block}; its blocks are 0 to {len(self.blocks) - 1}")
        return self.blocks[block]

    @cached_property
    def _by_offset(self) -> list[Block]:
        return sorted(self.blocks, key=lambda block: block.first)

    def block_at(self, offset: int) -> Block:
        """The block that holds an instruction. Raises `OffsetError` if this function has none there."""
        index = bisect_right(self._by_offset, offset, key=lambda block: block.first) - 1
        if index < 0 or offset not in self._by_offset[index].offsets:
            raise OffsetError(offset, self._no_instruction(offset))
        return self._by_offset[index]

    def _no_instruction(self, offset: int) -> str:
        spelt = hex if self.blocks and self.blocks[0].offsets.step > 1 and isinstance(offset, int) else repr
        nearest = min(
            (at for block in self.blocks for at in block.offsets), key=lambda at: abs(at - offset), default=0
        )
        return f"{self.name} has no instruction at offset {spelt(offset)}; the nearest is at {spelt(nearest)}"

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The blocks that the entry reaches, in reverse postorder."""
        return tuple(reverse_postorder([block.successors for block in self.blocks], 0)) if self.blocks else ()

    @cached_property
    def dominators(self) -> DominatorTree:
        return DominatorTree([block.successors for block in self.blocks], self.order[:1])

    @cached_property
    def post_dominators(self) -> DominatorTree:
        """Towards every way out of the function. A block that can never leave is not in the tree."""
        return self.post_dominators_towards(set(ExitKind))

    def post_dominators_towards(self, exits: Collection[ExitKind]) -> DominatorTree:
        """Towards some kinds of exit alone. An unknown edge may lead to any."""
        unknown = {edge.source for edge in self.edges if edge.kind is EdgeKind.UNKNOWN}
        ways_out = [block.id for block in self.blocks if block.exit in exits or block.id in unknown]
        return DominatorTree([block.predecessors for block in self.blocks], ways_out)

    @cached_property
    def loops(self) -> tuple[Loop, ...]:
        return find_loops(self.blocks, self.order)

    @cached_property
    def _depths(self) -> dict[int, int]:
        return {block: loop.depth for loop in self.loops for block in loop.blocks}

    def loop_depth(self, block: int) -> int:
        """How many loops a block is in."""
        return self._depths.get(block, 0)

    def to_networkx(self) -> nx.DiGraph[int | str]:
        """Nodes are block ids, with `first`, `last`, `size`, `exit` and `loop_depth`; edges have `kind`.

        Unresolved edges lead to the node `"unknown"`, which exists only if there are any.
        """
        import networkx as nx

        graph: nx.DiGraph[int | str] = nx.DiGraph(name=self.name, entry=0)
        for block in self.blocks:
            graph.add_node(
                block.id,
                first=block.first,
                last=block.last,
                size=len(block.offsets),
                exit=str(block.exit or ""),
                loop_depth=self.loop_depth(block.id),
            )
        for edge in self.edges:
            target = "unknown" if edge.target is None else edge.target
            if not graph.has_edge(edge.source, target):
                graph.add_edge(edge.source, target, kind=str(edge.kind))
        return graph
