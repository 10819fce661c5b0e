"""What a kernel's totals show by themselves, for where unrolling or a long expansion defeats the alignment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from cuwarden.analysis.operations import Name
from cuwarden.analysis.provenance import DATA_BIT, Source
from cuwarden.diff.change import CodeChange
from cuwarden.diff.edits import sketches
from cuwarden.diff.edits.census import ARITHMETIC, Census
from cuwarden.findings import edits
from cuwarden.findings.edits import Change, Edit
from cuwarden.findings.expressions import Named
from cuwarden.ir.ops import Op, Operation, Parameter
from cuwarden.isa.effects import Space
from cuwarden.ssa.kernel import Event, Site

_FEW = 5
_MOST_SUMMED_UP = 3
_WRITES_TRIED = 16  # from each end
_EXPANDED = 1.25
"""With this many times the operations, a function that is gone was expanded in line."""


class Sign(NamedTuple):
    change: Change
    edit: Edit
    old: Sequence[Site | Event]
    new: Sequence[Site | Event] = ()


class Totals:
    def __init__(self, change: CodeChange) -> None:
        self._change, self._base, self._head = change, change.base, change.head
        self.before, self.after = Census(change.base), Census(change.head)

    def summary(self) -> str:
        """The first few counts that differ."""
        old, new = self.before.tally, self.after.tally
        names = [name for name in {**old, **new} if old[name] != new[name]]
        last = [*old][-2:]  # operations and branches, which say least
        names.sort(key=last.__contains__)
        return ", ".join(f"{name} {old[name]:,} -> {new[name]:,}" for name in names[:_MOST_SUMMED_UP])

    @property
    def may_confirm_edits(self) -> bool:
        """Whether there is anything by which an edit can be sure, in a pair that differs in much else."""
        change, before, after = self._change, self.before, self.after
        strings = [side.kernel.data.keys() for side in change.sides]
        if change.same_toolchain and (
            before.operations or after.operations or change.even or self._base.events_of(Op.ATOMIC)
        ):
            return True
        compares_floats = change.even and before.count(Operation.COMPARISON) + before.count(Operation.ADD)
        return (
            bool(compares_floats)
            or before.constants.keys() != after.constants.keys()
            or strings[0] != strings[1]
        )

    def functions(self, said: Container[object]) -> tuple[list[Sign], bool]:
        """Those that one side lacks altogether, and whether there are any."""
        change, before, after = self._change, self.before, self.after
        gone, come = (
            [
                name
                for name in one.operations
                if name in sketches.FUNCTIONS and name not in other.operations and name not in said
            ]
            for one, other in ((before, after), (after, before))
        )
        if not (change.same_toolchain and not come and len(gone) == 1):
            gone = [name for name in gone if name not in (Operation.ABSOLUTE, Operation.MIN, Operation.MAX)]
        sizes = [sum(map(len, census.operations.values())) for census in (before, after)]
        if sizes[1] > sizes[0] * _EXPANDED and change.even:
            gone = []
        old = [self._base.sites(before.operations[name]) for name in gone]
        if len(gone) == len(come) == 1 and Operation.ABSOLUTE not in come:
            new = self._head.sites(after.operations[come[0]])
            return [
                Sign(Change.OPERATION, edits.OperationsChanged((gone[0],), (come[0],)), old[0], new)
            ], True
        signs = [
            Sign(Change.REMOVED, edits.StepChanged(False, (name,)), each)
            for name, each in zip(gone, old, strict=True)
        ]
        return [] if come else signs, bool(gone or come)

    def constant(self) -> Iterator[Sign]:
        """The only one that the head lacks."""
        base, before, after = self._base, self.before, self.after
        lost, found = (
            [each for each in one.constants if each not in other.constants]
            for one, other in ((before, after), (after, before))
        )
        if len(lost) != 1 or any(map(lost[0].stands_for, found)):
            return
        users = before.constants[lost[0]]
        if len(found) == 1:
            new = self._head.sites(after.constants[found[0]])
            yield Sign(Change.CONSTANT, edits.Replaced(lost[0], found[0]), base.sites(users), new)
        elif not found and base.graph.ops[users[0]] in (Op.FLOAT_MULTIPLY, Op.FLOAT_ADD):
            yield Sign(Change.REMOVED, sketches.step(base, users[0], False), base.sites(users))

    def stores(self) -> Iterator[Sign]:
        change, (base, head) = self._change, self._change.sides
        fewer, more = base.traffic - head.traffic, head.traffic - base.traffic
        for kind, events in base.accesses.items():
            if kind.op is not Op.STORE or kind.memory is Space.LOCAL or not fewer[kind.op, kind.memory]:
                continue
            widths = [{each.effect.width for each in side.events_of(Op.STORE)} for side in (base, head)]
            same_branches = len(base.kernel.conditions) == len(head.kernel.conditions)
            only_stores = change.same_toolchain and not more and widths[1] <= widths[0] and same_branches
            written = any(
                other.op is not Op.LOAD and other.pointers & kind.pointers for other in head.accesses
            )
            is_unwritten = kind.pointers and not written
            if not is_unwritten and (not only_stores or any(map(base.loop_depth, events))):
                continue
            paired = {old for old, _ in change.likeness.events}
            places = {
                head.exact[each.address] for each in head.accesses.get(kind, ()) if each.address is not None
            }
            missing = [
                each
                for each in events
                if each not in paired and (each.address is None or base.exact[each.address] not in places)
            ]
            if missing and (is_unwritten or len(missing) < len(events) / 2 + 1):
                yield Sign(Change.REMOVED, edits.StoreRemoved(sketches.access(base, kind)), missing)

    @cached_property
    def unused(self) -> tuple[list[Source], list[Source]]:
        """The inputs that only the base uses, and those that only the head does."""
        change, before, after = self._change, self.before.inputs, self.after.inputs
        if not change.same_parameters or change.head.kernel.unknown_opcodes:
            return [], []
        # A struct's fields move between releases, and another compiler may know a block's shape from its bounds.
        structs = {each.number for each in (*before, *after) if isinstance(each, Parameter) and each.offset}

        def is_used(source: Source, side: Census) -> bool:
            """Two neighbouring fields may be read as one."""
            is_second = isinstance(source, Parameter) and source.offset % 8 == 4
            first = (
                source._replace(offset=source.offset - 4)
                if isinstance(source, Parameter) and is_second
                else None
            )
            return source in side.inputs or any(
                self._base.graph.bits(each) == 64 for each in side.inputs.get(first or "", ())
            )

        gone, come = (
            [
                each
                for each in one
                if not is_used(each, other)
                and not (isinstance(each, Parameter) and each.number < 0)  # the new signature says so
                and (change.same_toolchain or (isinstance(each, Parameter) and each.number not in structs))
            ]
            for one, other in ((before, self.after), (after, self.before))
        )
        return gone, come

    def inputs(self) -> Iterator[Sign]:
        gone, come = self.unused
        if len(gone) == len(come) == 1:
            edit = edits.Replaced(Named(gone[0]), Named(come[0]))
            yield Sign(Change.OPERAND, edit, self.before.users(gone), self.after.users(come))
        elif gone and not come:
            yield Sign(Change.REMOVED, edits.InputsUnused(tuple(gone)), self.before.users(gone))

    def loop(self) -> Iterator[Sign]:
        """One whose length depends on a parameter or on memory cannot have been unrolled away."""
        change, (base, head) = self._change, self._change.sides
        if not change.same_toolchain or not change.same_parameters or head.flow.loops >= base.flow.loops:
            return
        remaining = 0
        for node, _, _ in self.after.loop_tests:
            remaining |= head.influences[node] | head.origins[node]
        for node, holds, site in self.before.loop_tests:
            if base.origins[node] & ~remaining & (base.sources.parameters | DATA_BIT):
                yield Sign(Change.REMOVED, edits.LoopRemoved(sketches.condition(base, node, holds)), [site])
                return

    def connective(self) -> Iterator[Sign]:
        """Two tests that a write needed both of, and now needs either of, or the reverse."""
        change = self._change
        if not change.same_toolchain:
            return
        writes = [pair for pair in change.likeness.events if pair[0].op in (Op.STORE, Op.ATOMIC)]
        for pair in writes[:_WRITES_TRIED] + writes[_WRITES_TRIED:][-_WRITES_TRIED:]:
            common = change.guards[0].of_event(pair[0]) & change.guards[1].of_event(pair[1])
            if common.bit_count() < 2:
                continue
            needed = [
                {guards.parts(node): (node, holds) for node, holds in side.control.required(event)}
                for side, guards, event in zip(change.sides, change.guards, pair, strict=True)
            ]
            for at, side in enumerate(change.sides):
                only = [
                    each for bit, each in needed[at].items() if bit & common and bit not in needed[1 - at]
                ]
                if len(only) > 1 and not any(side.looping[node] for node, _ in only):
                    one, other = (sketches.condition(side, *each) for each in only[:2])
                    yield Sign(
                        Change.COMPARISON, edits.ConnectiveChanged(one, other, at == 0), pair[:1], pair[1:]
                    )
                    return

    def inversion(self) -> Iterator[Sign]:
        """A branch on the same test whose long and short arms have changed places."""
        change = self._change
        old, new = (guards.arm_balance() for guards in change.guards) if change.same_work else ({}, {})
        for key, (node, balance) in old.items():
            other, now = new.get(key, (0, 0))
            if abs(balance) > _FEW and abs(balance + now) <= abs(balance) / 4:
                edit = edits.ConditionChanged(
                    *(sketches.condition(self._base, node, holds) for holds in (balance > 0, balance < 0))
                )
                yield Sign(Change.COMPARISON, edit, self._base.sites([node]), self._head.sites([other]))

    def standstill(self) -> Iterator[Sign]:
        """An address that moved with a loop, and stays put though the loop remains."""
        change, (base, head) = self._change, self._change.sides
        if (
            not change.same_toolchain
            or not change.same_parameters
            or not 0 < base.flow.loops <= head.flow.loops
        ):
            return
        for kind in base.accesses:
            groups = [side.accesses.get(kind, []) for side in change.sides]
            was, now = (
                [side.looping[each.address] for each in events if each.address is not None]
                for side, events in zip(change.sides, groups, strict=True)
            )
            if kind.pointers and now and any(was) and not any(now) and len(now) <= len(was):
                yield Sign(Change.REMOVED, edits.AddressFixed(sketches.access(base, kind)), *groups)

    def work(self) -> Iterator[Sign]:
        """Somewhat less of it in the same loops, as when an unrolled one lost a trip."""
        change, before, after = self._change, self.before, self.after
        if not change.same_toolchain or not change.same_parameters or not self._same_loops():
            return
        old, new = change.base.bytes_moved, change.head.bytes_moved
        for kind, events in change.base.accesses.items():
            if kind.memory is not Space.LOCAL and old[kind] / 2 < new[kind] < old[kind]:
                yield Sign(
                    Change.REMOVED,
                    edits.LessWork(sketches.access(change.base, kind), old[kind], new[kind]),
                    events,
                )
                return
        nothing_grew = all(after.count(each) <= before.count(each) for each in after.operations)
        for name in ARITHMETIC if nothing_grew else ():
            if before.count(name) / 2 < after.count(name) < before.count(name):
                edit = edits.LessWork(name, before.count(name), after.count(name))
                yield Sign(Change.REMOVED, edit, self._base.sites(before.operations[name]))
                return

    @cached_property
    def lost_steps(self) -> Counter[Name]:
        return self.before.step_counts - self.after.step_counts

    def steps(self) -> Iterator[Sign]:
        """A few operations on loaded data, where all else is as it was."""
        change = self._change
        if not (change.same_toolchain and change.even and self._same_loops()):
            return
        gone, come = self.lost_steps, self.after.step_counts - self.before.step_counts
        # A select may stand for a branch or a predicate.
        same_branches = len(self._base.kernel.conditions) == len(self._head.kernel.conditions)
        converted = Operation.SELECT in come or (Operation.SELECT in gone and not same_branches)
        if gone and len(gone + come) <= _FEW and not converted:
            old, new = (
                census.side.sites(node for name in names for node in census.steps[name])
                for census, names in ((self.before, gone), (self.after, come))
            )
            if come:
                yield Sign(
                    Change.OPERATION,
                    edits.OperationsChanged(tuple(sorted(gone)), tuple(sorted(come))),
                    old,
                    new,
                )
            else:
                yield Sign(Change.REMOVED, edits.StepChanged(False, tuple(sorted(gone))), old)

    def _same_loops(self) -> bool:
        def tests(census: Census) -> Counter[Hashable]:
            return Counter(census.side.exact[node] for node, _, _ in census.loop_tests)

        return self._base.flow.loops == self._head.flow.loops and tests(self.before) == tests(self.after)
