"""One build of a changed kernel: its facts, and fingerprints of its values that mean the same in the other build."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property

from cuwarden.analysis.facts import Facts
from cuwarden.analysis.provenance import Sources, Spread, own_sources
from cuwarden.analysis.solver import solve
from cuwarden.cfg.components import cycles
from cuwarden.cfg.walks import reachable
from cuwarden.findings.finding import Evidence
from cuwarden.ir.ops import COMMUTATIVE, EVENTS, MERGES, Op
from cuwarden.ssa.kernel import Event, Site
from cuwarden.ssa.shape import Shape

_SHOWN = 8
_LARGE = 50_000
"""Nodes. Above this, fingerprints are kept as bytes, which take less memory than tuples and more time."""
_UNORDERED = COMMUTATIVE | MERGES
_LOAD, _PRIVATE, _REGION = Op.LOAD, Op.PRIVATE, Op.REGION

Tables = dict[str, dict[Hashable, int]]
"""For each kind of fingerprint, the numbers that one side gave out. The other side takes them, and they are freed."""


class Side(Facts):
    def __init__(self, shape: Shape, sources: Sources, tables: Tables) -> None:
        """Both sides share `sources` and `tables`."""
        super().__init__(shape, sources)
        self._tables = tables
        self.inputs, self.events, self.events_of = self.flow.inputs, self.flow.events, self.flow.events_of

    @cached_property
    def looping(self) -> bytearray:
        """Whether a value depends on what comes round a loop."""
        found, ops, operands = bytearray(len(self.graph)), self.graph.ops, self.graph.operands
        recurrences = self.flow.recurrences
        for node, inputs in self.inputs.items() if recurrences else ():
            for each in inputs:
                if found[each]:
                    found[node] = True
                    break
            else:
                found[node] = node in recurrences or (ops[node] in EVENTS and found[operands[node][1]])
        return found

    def _fingerprints(self, kind: str, label: Callable[[int], Hashable]) -> Sequence[int]:
        """A merge that leads back to itself counts first as any such merge, and then as what it starts from."""
        graph, inputs, recurrences = self.graph, self.inputs, self.flow.recurrences
        numbers = self._tables.pop(kind) if kind in self._tables else self._tables.setdefault(kind, {})
        ops, operands, looping, is_large = graph.ops, graph.operands, self.looping, len(graph) > _LARGE
        found, number = (array("i", [-1]) if is_large else [-1]) * len(graph), numbers.setdefault

        def sweep(nodes: Iterable[int]) -> None:
            for node in nodes:
                op, parts = ops[node], []
                for each in inputs[node]:
                    parts.append(found[each])  # with two operands, a comprehension takes twice as long
                if op in _UNORDERED:
                    parts.sort()
                elif op in EVENTS:
                    parts.append(found[operands[node][1]])
                if is_large:
                    parts.append(number(label(node), len(numbers)))
                    found[node] = number(array("i", parts).tobytes(), len(numbers))
                else:
                    found[node] = number((label(node), *parts), len(numbers))

        sweep(itertools.filterfalse(looping.__getitem__, self.flow.live))
        for node in recurrences:
            starts = sorted(found[each] for each in inputs[node] if not looping[each])
            found[node] = number(("recurrence", label(node), *starts), len(numbers))
        sweep([node for node in self.flow.live if looping[node] and node not in recurrences])
        return found

    @cached_property
    def exact(self) -> Sequence[int]:
        """Equal for values computed alike, except for what comes round a loop. Good for pairing, not for proof."""
        ops, types, details = self.graph.ops, self.graph.types, self.graph.details

        def label(node: int) -> tuple[Hashable, ...]:
            op, detail = ops[node], details[node]
            if op is _LOAD:  # the read-only path gives the same value
                return detail.family, detail.width
            if op is _PRIVATE or op is _REGION:
                return op, detail[:2] if op is _PRIVATE else None
            return op, types[node], detail

        return self._fingerprints("exact", label)

    @cached_property
    def outline(self) -> Sequence[int]:
        """As `exact`, with only the operations."""
        return self._fingerprints("outline", self.graph.ops.__getitem__)

    @cached_property
    def influences(self) -> list[int]:
        """As `Facts.origins`, and also what picks among values, be it a select or a branch."""
        conditions, control = self.kernel.conditions, self.control
        if not self.flow.merges and not self.flow.by_op[Op.SELECT]:
            return self.origins
        takes_from = {}
        for merge in self.flow.merges:
            blocks = [block for block, _ in self.kernel.sources[merge]]
            blocks += [chooser for block in blocks for chooser, _ in control.choices.get(block, ())]
            tests = (control.literals(conditions[block][0], True) for block in blocks if block in conditions)
            takes_from[merge] = (*self.inputs[merge], *(node for each in tests for node, _ in each))
        return solve(Spread(self.flow, own_sources(self.flow, self.sources), takes_from, self.value_inputs))

    @cached_property
    def cycles(self) -> list[set[int]]:
        """The sets of values that come round a loop together."""
        looping, inputs = self.looping, self.value_inputs
        feeding = reachable(self.flow.recurrences, lambda node: filter(looping.__getitem__, inputs[node]))
        return list(cycles(sorted(feeding), inputs.__getitem__))

    @cached_property
    def loaded_from(self) -> frozenset[int | None]:
        return frozenset(event.address for event in self.events_of(Op.LOAD))

    def loop_depth(self, place: Site | Event) -> int:
        return self.kernel.loop_depth(place.block)

    def looping_test(self, origins: int) -> bool:
        """Whether some test in a loop depends on all of these. A struct's 64-bit field counts as its low word."""
        for node in self.flow.by_op[Op.PARAMETER]:
            low = self.graph.details[node]
            if self.graph.bits(node) == 64 and (
                high := low._replace(offset=low.offset + 4)
            ) in self.sources.named(origins):
                origins = origins & ~self.sources.bit(high) | self.sources.bit(low)
        tests = (node for node, site in self.kernel.conditions.values() if self.loop_depth(site))
        return any(self.origins[self.shape.plain_condition(node)[0]] & origins == origins for node in tests)

    def sites(self, nodes: Iterable[int]) -> list[Site]:
        return [site for node in nodes if (site := self.kernel.site(node))]

    def evidence(self, places: Iterable[Site | Event]) -> Evidence:
        """Of the function that the first lies in."""
        known = list(places)
        if not known:
            return Evidence()
        cfg = self.kernel.places[known[0].block].cfg
        own = {
            each.instruction.offset: each.instruction
            for each in known
            if self.kernel.places[each.block].cfg is cfg
        }
        shown = list(own.values())[:_SHOWN]
        offsets, texts = tuple(each.offset for each in shown), tuple(map(str, shown))
        return Evidence(cfg.name, offsets, texts, shown[0].source, self.loop_depth(known[0]))
