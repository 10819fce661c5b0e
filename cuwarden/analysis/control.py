"""Which branches each block depends on, and which comparisons are decided wherever it runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cuwarden.analysis.provenance import bits_of
from cuwarden.cfg.blocks import ExitKind
from cuwarden.cfg.dataflow import solve
from cuwarden.cfg.dominators import DominatorTree
from cuwarden.cfg.walks import reachable
from cuwarden.ir.graph import Graph
from cuwarden.ir.ops import COMPARISONS, Op
from cuwarden.ir.types import PREDICATE

if TYPE_CHECKING:
    from cuwarden.analysis.flow import Flow
    from cuwarden.ssa.kernel import Event

Literal = tuple[int, bool]
"""A condition's node, and whether it holds."""
Choices = dict[int, list[tuple[int, bool]]]
"""For each block, the choices that it directly depends on: their blocks, and whether they are taken."""

_NOT, _AND = Op.NOT, Op.AND


def literals(graph: Graph, node: int, holds: bool) -> Iterator[Literal]:
    """A condition as the parts that must all hold."""
    pending = [(node, holds)]
    while pending:
        node, holds = pending.pop()
        if graph.ops[node] is _NOT:
            pending.append((graph.operands[node][0], not holds))
        elif graph.ops[node] is _AND and holds and graph.types[node] is PREDICATE:
            pending += ((each, True) for each in graph.operands[node])
        elif node != graph.true:
            yield node, holds


class Control:
    def __init__(self, flow: Flow) -> None:
        self._kernel, self._graph = flow.kernel, flow.graph
        self._numbers: dict[Literal, int] = {}
        self._numbered: list[Literal] = []

    @cached_property
    def choices(self) -> Choices:
        return self._choices(
            {name: cfg.post_dominators for name, cfg in self._kernel.calls.functions.items()}
        )

    @cached_property
    def choices_without_traps(self) -> Choices:
        """As if no thread trapped, so that what follows `if (bad) __trap()` does not depend on that test."""
        functions, exits = self._kernel.calls.functions, set(ExitKind) - {ExitKind.TRAP}
        return self._choices({name: cfg.post_dominators_towards(exits) for name, cfg in functions.items()})

    def _choices(self, post_dominators: Mapping[str, DominatorTree]) -> Choices:
        found: Choices = {}
        for number in self._kernel.conditions:
            cfg, block = self._kernel.places[number]
            tree, first = post_dominators[cfg.name], number - block.id
            meeting = tree.immediate(block.id)
            for successor in block.successors:
                taken = cfg.blocks[successor].first != block.offsets.stop
                walker: int | None = successor
                while walker is not None and walker != meeting:
                    found.setdefault(first + walker, []).append((number, taken))
                    walker = tree.immediate(walker)
        return found

    def literals(self, node: int, holds: bool) -> Iterator[Literal]:
        return literals(self._graph, node, holds)

    def direct(self, event: Event) -> list[Literal]:
        """Its guard, and the branches that it directly depends on."""
        conditions = self._kernel.conditions
        choices = [(conditions[chooser][0], taken) for chooser, taken in self.choices.get(event.block, ())]
        return [
            literal
            for node, holds in ((event.guard, True), *choices)
            for literal in self.literals(node, holds)
        ]

    def deciders(self, merge: int) -> Sequence[int]:
        """The conditions that can decide by which way a merge is reached, or after how many trips."""
        kernel, head = self._kernel, self._graph.details[self._graph.operands[merge][0]]
        cfg, block = kernel.places[head]
        above = cfg.dominators.immediate(block.id) or 0

        def choosers(number: int) -> Iterator[int]:
            for chooser, _ in self.choices.get(number, ()):
                place = kernel.places[chooser]
                if place.cfg is not cfg or cfg.dominators.dominates(above, place.block.id):
                    yield chooser

        blocks = reachable((source for source, _ in kernel.sources[merge]), choosers)
        conditions = (kernel.conditions[each][0] for each in blocks if each in kernel.conditions)
        return [node for each in conditions for node, _ in self.literals(each, True)]

    def on_edge(self, source: int, target: int) -> list[Literal]:
        """What holds when control goes from one block to the next."""
        condition, (_, block) = self._kernel.conditions.get(source), self._kernel.places[source]
        is_choice = block.transfer and block.transfer.conditional and not block.transfer.dynamic
        if not condition or not is_choice or len(block.successors) + bool(block.exit) != 2:
            return []
        return list(
            self.literals(condition[0], self._kernel.places[target].block.first != block.offsets.stop)
        )

    def _mask(self, literals: Sequence[Literal]) -> int:
        mask = 0
        for literal in literals:
            if self._graph.ops[literal[0]] in COMPARISONS:
                if literal not in self._numbers:
                    self._numbers[literal] = len(self._numbered)
                    self._numbered.append(literal)
                mask |= 1 << self._numbers[literal]
        return mask

    @cached_property
    def _decided(self) -> list[int]:
        """For each block, as a mask. A comparison that a loop makes anew drops out at the loop's header, since the
        way in from outside has not decided it."""
        kernel, masks = self._kernel, [-1] * len(self._kernel.places)

        def update(number: int) -> list[int]:
            block = kernel.places[number].block
            first, mask = number - block.id, -1 if block.id else 0
            for each in block.predecessors:
                mask &= masks[first + each] | self._mask(self.on_edge(first + each, number))
            changed, masks[number] = mask != masks[number], mask
            return [first + each for each in block.successors] if changed else []

        solve(list(kernel.region_of), update)
        return masks

    def decided_in(self, block: int) -> list[Literal]:
        """The comparisons that go one way on every path to a block."""
        return [self._numbered[bit] for bit in bits_of(max(self._decided[block], 0))]

    def required(self, event: Event) -> list[Literal]:
        """The comparisons that go one way whenever it happens."""
        guard = (each for each in self.literals(event.guard, True) if self._graph.ops[each[0]] in COMPARISONS)
        return list(dict.fromkeys([*self.decided_in(event.block), *guard]))
