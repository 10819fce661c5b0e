"""The IR's facts about a kernel, by the addresses at which the emulator runs its instructions."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cuwarden.analysis.dependence import Dependence
from cuwarden.analysis.facts import Facts
from cuwarden.analysis.tiling import tiling
from cuwarden.analysis.uses import is_global, union
from cuwarden.cfg.components import cycles
from cuwarden.cfg.flow import TransferKind
from cuwarden.cfg.walks import reachable
from cuwarden.ir import sums
from cuwarden.ir.ops import ACCESSES, COMPARISONS, Op
from cuwarden.isa import abi
from cuwarden.isa.effects import Space
from cuwarden.ssa.kernel import Event

_LONGEST_POLL = 9
"""In instructions."""
_WAITING = (Op.STEERING, Op.FENCE, Op.OTHER)


class Sites:
    """A *site* is an instruction's address. Sets of inputs are those of `dependence`."""

    def __init__(self, facts: Facts, dependence: Dependence, starts: Mapping[str, int]) -> None:
        """`starts` has the address of each function's section."""
        self.facts, self.dependence, self.kernel, self.graph = facts, dependence, facts.kernel, facts.graph
        self._starts = [starts[place.cfg.name] for place in self.kernel.places]
        self.tiling = tiling(facts.flow)
        self.events = {self.at(each.block, each.instruction.offset): each for each in self.kernel.events}
        self.guards: dict[int, int] = {}
        """By site, the node that decides whether it runs, or whether it branches."""
        self.blocks: dict[int, int] = {}
        """By site, for those with a guard."""
        for block, results in self.kernel.results.items():
            cfg, inner = self.kernel.places[block]
            for instruction, nodes in zip(cfg.instructions(inner), results, strict=True):
                if instruction.statement.guard:
                    site = self.at(block, instruction.offset)
                    self.guards[site], self.blocks[site] = nodes[-1], block
        self.branches: set[int] = set()
        for block, (node, last) in self.kernel.conditions.items():
            site = self.at(block, last.instruction.offset)
            self.guards[site], self.blocks[site] = node, block
            self.branches.add(site)
        self.everything = (1 << len(dependence.inputs)) - 1

    def at(self, block: int, offset: int) -> int:
        return self._starts[block] + offset

    def of_block(self, block: int) -> range:
        offsets = self.kernel.places[block].block.offsets
        return range(self.at(block, offsets.start), self.at(block, offsets.stop), offsets.step)

    def has(self, *ops: Op) -> bool:
        return bool(self.facts.flow.events_of(*ops))

    def op(self, site: int) -> Op | None:
        """None for an instruction that only computes."""
        return self.events[site].op if site in self.events else None

    def address_inputs(self, site: int) -> int:
        """All of them, for a site that is not known to be an access."""
        event = self.events.get(site)
        if event is None or event.address is None:
            return self._index_inputs(site) or self.everything
        parts = self.facts.flow.inputs.get(event.node, ()) if event.op is Op.COPY else (event.address,)
        return union(self.dependence.of[each] for each in parts)

    def _index_inputs(self, site: int) -> int:
        """Of a read of constant memory."""
        lookups = (each for each in self._results(site) if self.graph.ops[each] is Op.LOOKUP)
        return union(self.dependence.of[index] for each in lookups for index in self.graph.operands[each])

    def _results(self, site: int) -> Sequence[int]:
        for block, results in self.kernel.results.items():
            if site in (own := self.of_block(block)):
                return results[own.index(site)]
        return ()

    def inputs_to(self, *ops: Op) -> int:
        """Of all operations of some kinds."""
        return union(self.dependence.of[each] for each in self.facts.flow.nodes_of(*ops))

    def test_inputs(self, site: int) -> int:
        return union(self.dependence.of[each] for each in self.comparisons(site))

    def guard_inputs(self, site: int) -> int:
        return self._inputs(self.guards[site]) if site in self.guards else 0

    def _inputs(self, node: int) -> int:
        """A condition that nothing else uses has no facts of its own."""
        if node in self.facts.flow.inputs or self.graph.ops[node] not in (Op.NOT, Op.AND, *COMPARISONS):
            return self.dependence.of[node]
        return union(map(self._inputs, self.graph.operands[node]))

    def asks_of_warp(self, site: int) -> bool:
        """Whether it branches on whether its warp has diverged."""
        return site in self.branches and self.op(site) is Op.STEERING and not self.is_switch(site)

    def is_switch(self, site: int) -> bool:
        transfer = self.kernel.places[self.blocks[site]].block.transfer
        return bool(transfer and transfer.dynamic)

    def stops(self, block: int) -> bool:
        """Whether it ends in a trap or a failed assertion, which the graph lets return."""
        transfer = self.kernel.places[block].block.transfer
        if transfer is None or transfer.conditional:
            return False
        return transfer.kind is TransferKind.TRAP or transfer.callees == (abi.ASSERT,)

    def comparisons(self, site: int) -> list[int]:
        """Those that an instruction makes."""
        graph = self.graph
        parts = reachable(
            self._results(site),
            lambda node: graph.operands[node] if graph.ops[node] in (Op.NOT, Op.AND) else (),
        )
        return sorted((each for each in parts if graph.ops[each] in COMPARISONS), reverse=True)

    @property
    def stores(self) -> bool:
        """Whether it has an instruction that may write to global memory."""
        writes = self.facts.flow.events_of(Op.STORE, Op.ATOMIC, Op.COPY)
        given = self.dependence.parameters | self.dependence.loaded  # else a generic address is of the stack
        outside = (
            each
            for each in writes
            if each.effect.space is not Space.GENERIC or self.dependence.of[each.address or 0] & given
        )
        return any(map(is_global, outside)) or bool(self.kernel.unknown_opcodes)

    def _loops(self) -> Iterator[tuple[int, list[int]]]:
        """Each one's first block, and all its blocks."""
        for name, cfg in self.kernel.calls.functions.items() if self.kernel.has_loops else ():
            first = self.kernel.first_block[name]
            yield from ((first + loop.header, [first + each for each in loop.blocks]) for loop in cfg.loops)

    @functools.cached_property
    def _block_events(self) -> dict[int, list[Event]]:
        found: dict[int, list[Event]] = {}
        for event in self.kernel.events:
            found.setdefault(event.block, []).append(event)
        return found

    def _events_in(self, blocks: list[int]) -> list[Event]:
        return [each for block in blocks for each in self._block_events.get(block, ())]

    @functools.cached_property
    def sharing_loops(self) -> set[int]:
        """The first blocks of the loops that write to shared memory or wait: their trips can race with each other."""

        def shares(event: Event) -> bool:
            return event.op in (Op.BARRIER, Op.COPY) or (
                event.op is Op.STORE and event.effect.space is Space.SHARED
            )

        return {header for header, blocks in self._loops() if any(map(shares, self._events_in(blocks)))}

    @functools.cached_property
    def polls(self) -> set[int]:
        """Shared loads in a short loop that does nothing but wait."""
        flow, found = self.facts.flow, set[int]()
        for header, blocks in self._loops():
            events = [each for each in self._events_in(blocks) if each.op not in _WAITING]
            if sum(len(self.of_block(each)) for each in blocks) > _LONGEST_POLL or not all(
                each.op is Op.LOAD and each.effect.space is Space.SHARED for each in events
            ):
                continue
            addresses = reachable(
                (each.address or 0 for each in events), lambda node: flow.inputs.get(node, ())
            )
            if not any(each in flow.recurrences and flow.region_of(each) == header for each in addresses):
                found.update(self.at(each.block, each.instruction.offset) for each in events)
        return found

    @functools.cached_property
    def is_lock_free(self) -> bool:
        """Whether it follows shared links that atomics change, as union-find does. That races by design."""
        flow = self.facts.flow
        loads, atomics = (
            {each.node for each in flow.events_of(op) if each.effect.space is Space.SHARED}
            for op in (Op.LOAD, Op.ATOMIC)
        )
        return bool(atomics) and any(each & loads for each in cycles(flow.live, flow.inputs.__getitem__))

    def signalling(self, number: int) -> list[int]:
        """The sites of the instructions that take this number and nothing else, and access no memory."""
        return [
            site
            for site, event in self.events.items()
            if event.op is Op.OTHER
            and [*map(self.graph.value, self.graph.operands[event.node][2:])] == [number]
        ]

    def worth(self, site: int) -> int:
        """In instructions. A store that has not run may hide a race."""
        return 1 + len(self.events) // 16 * (self.op(site) in (Op.STORE, Op.COPY) and site in self.guards)

    def are_unrolled(self, sites: Iterable[int]) -> bool:
        """Whether accesses are in one run of straight code, and their addresses differ only by constants."""
        events = [self.events.get(each) for each in sites]
        keys = {each and (each.block, sums.split(self.graph, each.address or 0)[0]) for each in events}
        return len(keys) == 1 and None not in keys

    def alike(self, site: int) -> list[int]:
        """The accesses of the same kind."""
        own = self.events.get(site)
        if own is None or own.op not in ACCESSES:
            return [site]
        kind = own.op, own.effect.space
        return [other for other, each in self.events.items() if (each.op, each.effect.space) == kind]
