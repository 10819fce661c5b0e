"""Makes an edit of each difference that the alignment found, and says whether the kernel's totals confirm it."""

from __future__ import annotations

from typing import NamedTuple

from cuwarden.analysis.operations import Name, float_width, operation
from cuwarden.diff.change import CodeChange
from cuwarden.diff.edits import sketches
from cuwarden.diff.edits.census import UNTYPED, Census
from cuwarden.diff.edits.differences import Difference, Step
from cuwarden.diff.edits.side import Side
from cuwarden.diff.edits.totals import Totals
from cuwarden.findings import edits
from cuwarden.findings.edits import Change, Edit, Replaced, Use
from cuwarden.findings.expressions import Element, Expression, Named, Number, Vague
from cuwarden.ir.ops import ACCESSES, COMPARISONS, DRIVER_SLOT, EVENTS, Op, Operation, Variable

_USES = {
    Op.FLOAT_MULTIPLY: Use.FACTOR,
    Op.FLOAT_ADD: Use.ADDEND,
    Op.STORE: Use.STORED,
    Op.PHI: Use.START,
    **dict.fromkeys(COMPARISONS, Use.BOUND),
}


class Candidate(NamedTuple):
    change: Change
    edit: Edit | None
    """None for one that the totals contradict, or that another rule reports."""
    sure: bool = False
    """It does not rest on integer arithmetic, which a compiler rearranges freely."""


def _is_string(value: Expression) -> bool:
    return isinstance(value, Named) and isinstance(value.source, Variable) and value.source.is_string


class Naming:
    def __init__(self, change: CodeChange, totals: Totals, is_explained: bool) -> None:
        """`is_explained` says whether another rule has fired already."""
        self._change, self._totals, self._is_explained = change, totals, is_explained
        self._base, self._head, self._graph = change.base, change.head, change.base.graph
        self._comparable = change.even and change.same_toolchain

    def name(self, difference: Difference) -> Candidate:
        kind, at = difference.change, difference.at
        if kind is Change.COMPARISON:
            return Candidate(
                kind, difference.edit, bool(float_width(self._graph, at.old)) and self._change.even
            )
        if difference.in_product:
            return Candidate(kind, difference.edit, self._constants_differ())
        if kind is Change.CONSTANT:
            return self._in_sum(difference) if difference.edit else self._constant(at)
        if kind in (Change.REMOVED, Change.ADDED):
            return Candidate(kind, difference.edit) if difference.edit else self._step(kind, at)
        if kind is Change.OPERATION:
            return self._operation(difference)
        if difference.swapped:
            swapped = edits.OperandsSwapped(operation(self._graph, at.old), *self._values(at))
            return Candidate(kind, swapped, self._comparable)
        found = self._operand(at) if kind is Change.OPERAND else None
        return found or Candidate(
            Change.UNCLEAR, difference.edit or edits.OtherValue(self._mnemonics(difference))
        )

    def _values(self, at: Step) -> tuple[Expression, Expression]:
        old, new = (
            sketches.expression(side, node, sketches.takes_floats(self._graph, user))
            for side, node, user in ((self._base, at.old, at.old_user), (self._head, at.new, at.new_user))
        )
        return old, new

    def _mnemonics(self, difference: Difference) -> tuple[str, ...]:
        old, new = self._change.alignment.sites(difference)
        return tuple(dict.fromkeys(site.instruction.statement.mnemonic for site in (*old, *new)))

    def _constants_differ(self) -> bool:
        """Constants that only moved from one product to another are the compiler's doing."""
        before, after = self._totals.before, self._totals.after
        old, new = (
            {number: len(users) for number, users in each.constants.items()} for each in (before, after)
        )
        doubled = before.count(Operation.ADD) != after.count(Operation.ADD)
        return (old != new or doubled) if self._comparable else old.keys() != new.keys()

    def _in_sum(self, difference: Difference) -> Candidate:
        """A compiler moves offsets between addresses and counters, but not into what becomes a float."""
        at = difference.at
        converted = self._graph.ops[at.old_user] is Op.CONVERT and not self._base.looping[at.old]
        if not converted or not self._change.same_toolchain:
            return Candidate(Change.CONSTANT, difference.edit)
        old, new = sketches.expression(self._base, at.old), sketches.expression(self._head, at.new)
        return Candidate(Change.CONSTANT, Replaced(old, new) if old != new else difference.edit, True)

    def _constant(self, at: Step) -> Candidate:
        graph, user, nodes = self._graph, self._graph.ops[at.old_user], (at.old, at.new)
        floats = [sketches.takes_floats(graph, each) for each in (at.old_user, at.new_user)]
        if user in (*UNTYPED, Op.STORE, Op.ATOMIC, Op.FILLED):
            floats = [
                any(sketches.looks_like_float(graph.value(each) or 0, graph.bits(each)) for each in nodes)
            ] * 2
        old, new = (
            sketches.number(graph, node, is_float) for node, is_float in zip(nodes, floats, strict=True)
        )
        if graph.bits(at.old) != graph.bits(at.new) and old.stands_for(new):
            return Candidate(Change.CONSTANT, None)
        lost, found = (
            [
                len(census.constants.get(each.magnitude, ()))
                for census in (self._totals.before, self._totals.after)
            ]
            for each in (old, new)
        )
        if self._comparable:
            confirmed = (
                lost[0] > lost[1]
                or found[1] > found[0]
                or (old.magnitude == new.magnitude and self._change.same_work)
            )
        else:
            confirmed = lost[0] > 0 == lost[1] or found[1] > 0 == found[0]
        use, arms = _USES.get(user), self._base.inputs[at.old_user][1 if user is Op.SELECT else 0 :]
        if user in (Op.SELECT, Op.PHI) and any(map(self._is_loaded, arms)):
            use = Use.FILL
        edit = Replaced(old, new, use, None if use else operation(graph, at.old_user))
        return Candidate(Change.CONSTANT, edit, floats[0] and confirmed)

    def _is_loaded(self, node: int) -> bool:
        while self._graph.ops[node] in (Op.EXTRACT, Op.RESULT, Op.EXTEND):
            node = self._graph.operands[node][0]
        return self._graph.ops[node] is Op.LOAD

    def _step(self, kind: Change, at: Step) -> Candidate:
        change, is_added, before, after = (
            self._change,
            kind is Change.ADDED,
            self._totals.before,
            self._totals.after,
        )
        side, node, more, fewer = (
            (self._head, at.new, after, before) if is_added else (self._base, at.old, before, after)
        )
        op, is_float, name = (
            self._graph.ops[node],
            bool(float_width(self._graph, node)),
            operation(self._graph, node),
        )
        if op in EVENTS and op is not Op.WARP:
            return Candidate(Change.UNCLEAR, Replaced(*self._values(at)))
        has_own_constant = _has_own_constant(side, node, fewer)
        confirmed = more.count(name) > fewer.count(name) and (
            change.even or not fewer.count(name) or has_own_constant
        )
        if not change.same_toolchain:  # it may clamp, negate or convert in another way
            confirmed &= has_own_constant and name in (Operation.MULTIPLY, Operation.ADD)
        if is_float and not confirmed and not (change.same_work and change.same_toolchain):
            return Candidate(Change.UNCLEAR, Replaced(*self._values(at)))
        if name == Operation.NEGATION:  # PTX spells out what SASS has as a sign on an operand
            return Candidate(Change.OPERATION, edits.NegationChanged(is_added), is_float)
        return Candidate(kind, sketches.step(side, node, is_added), is_float)

    def _operand(self, at: Step) -> Candidate | None:
        graph, change = self._graph, self._change
        ops, wholes = (
            (graph.ops[at.old], graph.ops[at.new]),
            [graph.operands[each][:1] for each in (at.old, at.new)],
        )
        if ops == (Op.EXTRACT, Op.EXTRACT) and graph.ops[wholes[0][0]] is Op.LOAD:
            is_same_load = self._base.exact[wholes[0][0]] == self._head.exact[wholes[1][0]]
            if is_same_load and graph.bits(at.old) == graph.bits(at.new):
                first, second = (graph.details[each] // graph.bits(each) for each in (at.old, at.new))
                element = edits.OtherElement(first, second, sketches.expression(self._base, at.old))
                return Candidate(Change.OPERAND, element, self._comparable)
        old, new = self._values(at)
        if old == new:
            return None
        if _is_string(old) and _is_string(new):
            return Candidate(Change.CONSTANT, Replaced(old, new, Use.STRING), True)
        if ops == (Op.PARAMETER, Op.PARAMETER) and not change.same_parameters:
            return Candidate(Change.OPERAND, None)
        if not change.same_work and not self._can_replace(old, new):
            return Candidate(Change.UNCLEAR, Replaced(old, new))
        is_slot = any(
            graph.ops[each] is Op.SPECIAL and graph.details[each].startswith(DRIVER_SLOT)
            for each in (at.old, at.new)
        )
        return Candidate(
            Change.OPERAND, Replaced(old, new), ops[0] is ops[1] and not is_slot and self._comparable
        )

    def _can_replace(self, old: Expression, new: Expression) -> bool:
        """Whether one operand can have become another, and was not merely paired with it."""
        base, head = self._change.sides
        pointers = {Named(each) for kind in base.accesses for each in base.sources.named(kind.pointers)}
        are_plain = all(isinstance(each, Named | Element | Number | Vague) for each in (old, new))
        return are_plain and not ({old, new} <= pointers and base.bytes_moved == head.bytes_moved)

    def _operation(self, difference: Difference) -> Candidate:
        graph, at, change = self._graph, difference.at, self._change
        before, after = self._totals.before, self._totals.after
        names: list[Name] = [operation(graph, at.old), operation(graph, at.new)]
        mnemonics = self._mnemonics(difference)
        respelled = edits.InstructionChanged(*mnemonics) if len(mnemonics) == 2 else None
        is_float = bool(float_width(graph, at.old) and float_width(graph, at.new))
        if graph.ops[at.old] in (*ACCESSES, Op.FENCE, Op.CALL):
            # Width, the read-only path and ordering have rules of their own.
            families = [getattr(graph.details[each], "family", None) for each in (at.old, at.new)]
            is_news = families[0] != families[1] and not self._is_explained
            return Candidate(
                Change.OPERATION,
                respelled if is_news else None,
                graph.ops[at.old] is Op.ATOMIC and change.same_toolchain,
            )
        if names[0] != names[1]:
            confirmed = before.count(names[0]) > after.count(names[0]) and after.count(
                names[1]
            ) > before.count(names[1])
            edit = edits.OperationsChanged((names[0],), (names[1],))
            return Candidate(Change.OPERATION, edit, is_float and confirmed and change.same_toolchain)
        is_same_sum = (graph.types[at.old], graph.details[at.old]) == (
            graph.types[at.new],
            graph.details[at.new],
        )
        if names[0] == Operation.ADD and is_same_sum:
            return Candidate(Change.OPERATION, edits.SignChanged(*self._values(at)), is_float and change.even)
        # Among integers that a compiler has regrouped, an unrelated instruction may be the first to give a value.
        opcodes = {site.instruction.opcode for side in change.alignment.sites(difference) for site in side}
        if not respelled or (len(opcodes) > 1 and not (is_float or change.same_work)):
            return Candidate(Change.UNCLEAR, edits.OtherValue(mnemonics))
        return Candidate(Change.OPERATION, respelled, is_float and self._comparable)


def _has_own_constant(side: Side, node: int, other: Census) -> bool:
    """Whether an operation has a constant that the other side uses nowhere."""
    graph = side.graph
    constants = (each for each in side.inputs[node] if graph.ops[each] in sketches.CONSTANTS)
    is_float = sketches.takes_floats(graph, node)
    return any(sketches.number(graph, each, is_float).magnitude not in other.constants for each in constants)
