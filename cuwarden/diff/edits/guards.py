"""The tests that have a say in whether each event happens, as sets that two builds can compare."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property

from cuwarden.analysis.control import Choices
from cuwarden.analysis.provenance import bits_of
from cuwarden.cfg.dataflow import solve
from cuwarden.cfg.flow import TransferKind
from cuwarden.diff.edits.side import Side
from cuwarden.ir.ops import COMPARISONS, MERGES, Op
from cuwarden.ir.types import PREDICATE
from cuwarden.ssa.kernel import Event

_CONNECTIVES = MERGES | {Op.NOT, Op.AND, Op.XOR, Op.SELECT}
_NO_TESTS = (Op.CONSTANT, Op.UNDEFINED)


def _by_block(side: Side, choices: Choices, parts: Callable[[int], int]) -> list[int]:
    """For each block, the masks that `parts` gives for all the conditions that have a say in whether it runs."""
    kernel = side.kernel
    needs: dict[int, list[tuple[int, int]]] = {
        block: [(chooser, parts(kernel.conditions[chooser][0])) for chooser, _ in own]
        for block, own in choices.items()
    }
    for event in side.events_of(Op.CALL):
        transfer = kernel.places[event.block].block.transfer
        for callee in (transfer.callees or ()) if transfer and transfer.kind is TransferKind.CALL else ():
            if callee in kernel.first_block:
                needs.setdefault(kernel.first_block[callee], []).append((event.block, parts(event.guard)))
    for block in kernel.region_of if len(kernel.first_block) > 1 else ():
        if inner := kernel.places[block].block.id:
            needs.setdefault(block, []).append((block - inner, 0))
    users: dict[int, list[int]] = {}
    for block, sources in needs.items():
        for source, _ in sources:
            users.setdefault(source, []).append(block)
    masks = [0] * len(kernel.places)

    def update(block: int) -> list[int]:
        old = masks[block]
        for source, own in needs[block]:
            others = masks[block] | masks[source] if masks[block] else masks[source]
            masks[block] = others | own if others else own  # shared, since a mask can be kilobytes long
        return users.get(block, []) if masks[block] != old else []

    solve([block for block in kernel.region_of if block in needs], update)
    return masks


class Tested:
    """What the tests of events depend on, as `Facts.origins`. It is much cheaper than `Guards`, and says less."""

    def __init__(self, side: Side) -> None:
        self._side = side

    @cached_property
    def _by_block(self) -> list[int]:
        side = self._side  # the negation on a branch's condition is no live value, so it has no origins
        return _by_block(
            side,
            side.control.choices,
            lambda condition: side.origins[side.shape.plain_condition(condition)[0]],
        )

    def always(self, events: Iterable[Event]) -> int:
        """The sources that are tested before each of them."""
        blocks, origins = self._by_block, self._side.origins
        return functools.reduce(operator.and_, {blocks[each.block] | origins[each.guard] for each in events})


class Guards:
    def __init__(self, side: Side, numbers: dict[int, int]) -> None:
        """Sets of tests are masks. Both sides share `numbers`, so that a test computed alike has one bit."""
        self._side, self._kernel, self._graph, self._numbers = side, side.kernel, side.graph, numbers
        self._tests: dict[int, int] = {}
        self._parts: dict[int, int] = {}
        self._samples: dict[int, tuple[int, ...]] = {}

    def parts(self, condition: int) -> int:
        """The comparisons that a condition is made of."""
        if condition not in self._parts:
            graph, inputs, mask = self._graph, self._side.inputs, 0
            pending, seen = [condition], {condition}
            while pending:
                node = pending.pop()
                if node in self._parts:
                    mask |= self._parts[node]
                elif graph.ops[node] in _CONNECTIVES and graph.types[node] is PREDICATE:
                    fresh = set(inputs.get(node, graph.operands[node])) - seen
                    seen |= fresh
                    pending += sorted(fresh)
                elif node in inputs and graph.ops[node] not in _NO_TESTS:
                    number = self._numbers.setdefault(self._side.exact[node], len(self._numbers))
                    self._tests.setdefault(number, node)
                    mask |= 1 << number
            self._parts[condition] = mask
        return self._parts[condition]

    @cached_property
    def _by_block(self) -> list[int]:
        return _by_block(self._side, self._side.control.choices, self.parts)

    @cached_property
    def _by_block_without_traps(self) -> list[int]:
        return _by_block(self._side, self._side.control.choices_without_traps, self.parts)

    @cached_property
    def everything(self) -> int:
        """The tests of all events and branches."""
        conditions = {event.guard for event in self._kernel.events}
        conditions.update(node for node, _ in self._kernel.conditions.values())
        return functools.reduce(operator.or_, map(self.parts, sorted(conditions)), 0)

    @cached_property
    def _kinds(self) -> list[int]:
        found: dict[Hashable, int] = {}
        for number in bits_of(self.everything):
            node = self._tests[number]
            key = self._graph.ops[node], self._side.origins[node], self._side.influences[node]
            found[key] = found.get(key, 0) | 1 << number
        return list(found.values())

    def samples(self, mask: int) -> tuple[int, ...]:
        """One test of each kind and source. A long kernel has thousands of tests, but few kinds."""
        if not mask:
            return ()
        if mask not in self._samples:
            lowest = (both & -both for each in self._kinds if (both := each & mask))
            self._samples[mask] = tuple(self._tests[bit.bit_length() - 1] for bit in lowest)
        return self._samples[mask]

    def of_event(self, event: Event) -> int:
        """All the tests that have a say in whether it happens."""
        before, own = self._by_block[event.block], self.parts(event.guard)
        return before | own if own else before

    def skipping(self, event: Event) -> int:
        """The tests by which a thread may go on without it. One that fails an assertion goes nowhere."""
        return self.of_event(event) and self._by_block_without_traps[event.block] | self.parts(event.guard)

    def arm_balance(self) -> dict[int, tuple[int, int]]:
        """By its fingerprint, each branch's test, and how many more instructions run where it holds than where not."""
        side, found = self._side, dict[int, tuple[int, int]]()
        for block, choices in side.control.choices.items():
            for chooser, taken in choices:
                for node, holds in side.control.literals(side.kernel.conditions[chooser][0], taken):
                    if node in side.inputs and self._graph.ops[node] in COMPARISONS:
                        key, size = side.exact[node], len(side.kernel.places[block].block.offsets)
                        found[key] = node, found.get(key, (0, 0))[1] + (size if holds else -size)
        return found

    def nodes(self, mask: int) -> list[int]:
        return [self._tests[number] for number in bits_of(mask)]
