"""Walks two kernels' dataflow side by side, from their effects back to where they first differ.

What follows from a difference is on the way there, and is not reported: only the cause is.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence

from cuwarden.analysis.operations import DECLARED, operation
from cuwarden.diff.edits import sketches
from cuwarden.diff.edits.condition_alignment import ConditionAlignment
from cuwarden.diff.edits.differences import Difference, Step
from cuwarden.diff.edits.guards import Guards
from cuwarden.diff.edits.likeness import ALIKE, SOMEWHAT_ALIKE, Likeness
from cuwarden.diff.edits.products import factors
from cuwarden.diff.edits.side import Side
from cuwarden.diff.edits.sketches import CONSTANTS
from cuwarden.findings.edits import Change, Edit, Replaced, StepChanged, TermChanged, Use
from cuwarden.findings.expressions import Number
from cuwarden.ir import sums
from cuwarden.ir.ops import ACCESSES, COMMUTATIVE, COMPARISONS, MERGES, Op, Operation
from cuwarden.ssa.kernel import Site

_NAMED = frozenset({Op.PARAMETER, Op.PARAMETER_ADDRESS, Op.SPECIAL, Op.ADDRESS, Op.PRIVATE, Op.ARGUMENT})
_LEAVES = frozenset({*_NAMED, *CONSTANTS})
_PLUMBING = MERGES | {
    *(
        Op.EXTRACT,
        Op.PACK,
        Op.RESULT,
        Op.AWAITED,
        Op.EXTEND,
        Op.CARRY,
        Op.AFTER,
        Op.NOT,
        Op.FILLED,
        Op.FIELD,
        Op.WINDOW,
        Op.GROUP,
    )
}
_SUMS = (Op.ADD, Op.SCALE)
_TESTS = COMPARISONS | {Op.NOT}
MOST_DIFFERENCES = 2_000
_MOST_PARTNERS = 3
_SEARCHED = 48
_CLEARLY = 0.4
_UNLIKE = 0.3
_FLOAT_DIGITS = 7


class Alignment:
    def __init__(self, base: Side, head: Side, likeness: Likeness, guards: tuple[Guards, Guards]) -> None:
        self._base, self._head, self._graph, self._ops = base, head, base.graph, base.graph.ops
        self._likeness, self._score, self._match = likeness, likeness.score, likeness.match
        self.differences: list[Difference] = []
        self._pending: list[Step] = []
        self._partners: dict[int, tuple[int, ...]] = {}
        self._conditions = ConditionAlignment((base, head), likeness, self.differences, self._pending)
        for old, new in likeness.events:
            self._pending.append(Step(old.node, new.node, old.node, new.node))
            self._conditions.pair_guards(old, new)
            self._drain()
        self._conditions.pair_other_choices(guards)
        self._drain()
        self._partners.clear()

    def _drain(self) -> None:
        while self._pending and len(self.differences) < MOST_DIFFERENCES:
            step = self._pending.pop()
            if self._likeness.same(step.old, step.new):
                continue
            partners = self._partners.get(step.old, ())
            if self._ops[step.old] in _LEAVES or (
                step.new not in partners and len(partners) < _MOST_PARTNERS
            ):
                self._partners[step.old] = (*partners[: _MOST_PARTNERS - 1], step.new)
                self._align(step)

    @property
    def gave_up(self) -> bool:
        return len(self.differences) >= MOST_DIFFERENCES

    def sites(self, difference: Difference) -> tuple[list[Site], list[Site]]:
        """Constants and parameters belong to no instruction, so their users stand for them."""
        at, change = difference.at, difference.change
        old = at.old_user if change is Change.ADDED or self._ops[at.old] in _LEAVES else at.old
        new = at.new_user if change is Change.REMOVED or self._ops[at.new] in _LEAVES else at.new
        return self._base.sites([old]), self._head.sites([new])

    def _found(self, change: Change, step: Step, edit: Edit | None = None, swapped: bool = False) -> None:
        self.differences.append(Difference(change, step, edit, swapped))

    def _descend(self, step: Step, ours: Sequence[int], theirs: Sequence[int]) -> None:
        self._pending += (
            Step(one, other, step.old, step.new) for one, other in zip(ours, theirs, strict=False)
        )

    def _align(self, step: Step) -> None:
        old, new = step.old, step.new
        op, other = self._ops[old], self._ops[new]
        if op in _TESTS and other in _TESTS:
            literals = [
                (node, not inverted) for node, inverted in map(self._base.shape.plain_condition, (old, new))
            ]
            self._conditions.compare(literals[0], literals[1], step)
        elif Op.FLOAT_MULTIPLY in (op, other) and self._products(step):
            pass
        elif op in _SUMS or other in _SUMS:
            self._sums(step)
        elif op in CONSTANTS and other in CONSTANTS:
            self._found(Change.CONSTANT, step)
        elif op is not other or (
            op in DECLARED and operation(self._graph, old) != operation(self._graph, new)
        ):
            self._unlike(step)
        elif op in _NAMED or (
            op is Op.LOOKUP and self._base.kernel.reads.get(old) != self._head.kernel.reads.get(new)
        ):
            self._found(Change.OPERAND, step)
        else:
            self._alike(step, op)

    def _manner(self, node: int) -> Hashable:
        """All that a node says beyond its operation. Fusing a product with its sum is the compiler's choice."""
        op, detail = self._ops[node], self._graph.details[node]
        if op in (Op.FLOAT_ADD, Op.FLOAT_MULTIPLY):
            detail = detail.rounding or "rn", detail.options
        return self._graph.types[node], detail

    def _alike(self, step: Step, op: Op) -> None:
        ours, theirs = self._base.inputs[step.old], self._head.inputs[step.new]
        same_manner = self._manner(step.old) == self._manner(step.new)
        if not same_manner:
            is_place = op in (Op.EXTRACT, Op.LOOKUP)
            self._found(
                Change.OPERAND if is_place else Change.UNCLEAR if op in _PLUMBING else Change.OPERATION, step
            )
        if op is Op.SELECT:
            straight, crossed = (
                sum(map(self._score, ours[1:], order)) for order in (theirs[1:], theirs[:0:-1])
            )
            same_way = crossed <= straight + _CLEARLY
            self._conditions.compare((ours[0], True), (theirs[0], same_way), step)
            self._descend(step, ours[1:], theirs[1:] if same_way else theirs[:0:-1])
        elif op in COMMUTATIVE or op in MERGES:
            self._free_operands(step, op, ours, theirs)
        else:
            exact = [self._base.exact[each] for each in ours], [self._head.exact[each] for each in theirs]
            if exact[0] != exact[1] and sorted(exact[0]) == sorted(exact[1]):
                self._found(Change.OPERAND, step, swapped=True)
            elif same_manner:
                self._descend(step, ours, theirs)
            else:  # the constants of another operation mean something else
                self._descend(
                    step,
                    *([each for each in side if self._ops[each] not in CONSTANTS] for side in (ours, theirs)),
                )

    def _free_operands(self, step: Step, op: Op, ours: Sequence[int], theirs: Sequence[int]) -> None:
        if op is Op.FLOAT_ADD:
            signs = [
                {
                    (side.exact[side.inputs[each][0]], -1)
                    if self._ops[each] is Op.FLOAT_NEGATE
                    else (side.exact[each], 1)
                    for each in terms
                }
                for side, terms in ((self._base, ours), (self._head, theirs))
            ]
            if signs[0] != signs[1] and {core for core, _ in signs[0]} == {core for core, _ in signs[1]}:
                swapped = not signs[0] & signs[1] and sum(sign for _, sign in signs[0]) == 0
                self._found(Change.OPERAND if swapped else Change.OPERATION, step, swapped=swapped)
                return
        pairs = self._match(ours, theirs)
        self._descend(step, [ours[one] for one, _ in pairs], [theirs[other] for _, other in pairs])
        if len(ours) != len(theirs):
            self._found(Change.UNCLEAR, step)

    def _products(self, step: Step) -> bool:
        """Whether the two are products of like factors that differ in how many constants they have."""
        ours, theirs = factors(self._graph, step.old), factors(self._graph, step.new)
        if len(ours.others) != len(theirs.others) or len(ours.scalings) == len(theirs.scalings):
            return False
        pairs = [
            (ours.others[one], theirs.others[other]) for one, other in self._match(ours.others, theirs.others)
        ]
        if (
            any(self._score(*pair) < SOMEWHAT_ALIKE for pair in pairs)
            or not ours.constant
            or not theirs.constant
        ):
            return False
        is_added = len(theirs.scalings) > len(ours.scalings)
        ratio = theirs.constant / ours.constant if is_added else ours.constant / theirs.constant
        if not math.isclose(ratio, 1, rel_tol=1e-6):
            at = (
                step._replace(new=theirs.nearest(ratio))
                if is_added
                else step._replace(old=ours.nearest(ratio))
            )
            scaling = StepChanged(is_added, (Operation.MULTIPLY,), Number(ratio, _FLOAT_DIGITS))
            self.differences.append(
                Difference(Change.ADDED if is_added else Change.REMOVED, at, scaling, in_product=True)
            )
            if is_added and ours.scalings:
                factor = Replaced(
                    Number(ours.constant, _FLOAT_DIGITS), Number(theirs.constant, _FLOAT_DIGITS), Use.FACTOR
                )
                self.differences.append(Difference(Change.CONSTANT, at, factor, in_product=True))
        self._descend(step, [one for one, _ in pairs], [other for _, other in pairs])
        return True

    def _sums(self, step: Step) -> None:
        """Either side may be a lone term, or a constant."""
        graph, bits = self._graph, self._graph.bits(step.old)
        if bits != graph.bits(step.new):
            self._unlike(step)
            return
        ours, theirs = sums.as_sum(graph, step.old), sums.as_sum(graph, step.new)
        terms = [[term for term, _ in side.terms] for side in (ours, theirs)]
        pairs = self._match(*terms)
        least = min((self._score(terms[0][one], terms[1][other]) for one, other in pairs), default=1)
        if least < _UNLIKE and not (self._ops[step.old] in _SUMS and self._ops[step.new] in _SUMS):
            self._unlike(step)
            return
        paired_factors = [(ours.terms[one][1], theirs.terms[other][1]) for one, other in pairs]
        changed = [pair for pair in paired_factors if pair[0] != pair[1]]
        if changed and least < ALIKE:
            self._found(Change.UNCLEAR, step)
            return

        def replaced(use: Use, *values: int) -> None:
            old, new = (sketches.from_bits(each, bits, False) for each in values)
            self._found(Change.CONSTANT, step, Replaced(old, new, use, in_sum=True))

        flipped = [pair for pair in changed if not sum(pair) % (1 << bits)]
        if len(terms[0]) != len(terms[1]):
            is_added = len(terms[1]) > len(terms[0])
            paired = {pair[is_added] for pair in pairs}
            odd = next(each for at, each in enumerate(terms[is_added]) if at not in paired)
            term = sketches.expression(self._head if is_added else self._base, odd)
            self._found(Change.ADDED if is_added else Change.REMOVED, step, TermChanged(is_added, term))
        elif flipped and flipped == changed:
            swapped = len(flipped) == len(paired_factors) == 2 and flipped[0] == flipped[1][::-1]
            self._found(Change.OPERAND if swapped else Change.OPERATION, step, swapped=swapped)
        elif changed:
            replaced(Use.FACTOR, *changed[0])
        elif ours.constant != theirs.constant:
            is_address = self._ops[step.old_user] in ACCESSES and self._base.inputs[step.old_user][:1] == (
                step.old,
            )
            replaced(Use.ADDRESS_OFFSET if is_address else Use.ADDEND, ours.constant, theirs.constant)
        self._descend(step, [terms[0][one] for one, _ in pairs], [terms[1][other] for _, other in pairs])

    def _weight(self, node: int) -> int:
        """How much an operation says of the steps around it: a function most, and plumbing nothing."""
        name = operation(self._graph, node)
        return (
            0
            if self._ops[node] in _PLUMBING
            else 3
            if name in sketches.FUNCTIONS
            else 1 + (name == Operation.MULTIPLY)
        )

    def _below(self, side: Side, top: int) -> Iterator[tuple[int, int]]:
        """Nodes that `top` is computed from, nearest first, each with the weightiest operation on the way."""
        queue, seen = [(top, top)], {top}
        for node, chief in itertools.islice(queue, _SEARCHED):
            chief = max(chief, node, key=self._weight)
            for operand in side.value_inputs[node]:
                if operand not in seen and self._ops[operand] not in CONSTANTS:
                    seen.add(operand)
                    queue.append((operand, chief))
                    yield operand, chief

    def _unlike(self, step: Step) -> None:
        """One operation took another's place, or one side has steps that the other lacks."""
        ours, theirs = self._base.value_inputs[step.old], self._head.value_inputs[step.new]
        best: tuple[float, Change, Step, list[tuple[int, int]]] = 0, Change.UNCLEAR, step, []
        if ours and theirs:
            pairs = [(ours[one], theirs[other]) for one, other in self._match(ours, theirs)]
            score = sum(self._score(*pair) for pair in pairs) / max(len(ours), len(theirs))
            best = score + 0.01, Change.OPERATION, step, pairs
        for distance, (node, chief) in enumerate(self._below(self._base, step.old)):
            if (score := self._score(node, step.new) - 0.002 * distance) > best[0]:
                best = score, Change.REMOVED, step._replace(old=chief), [(node, step.new)]
        for distance, (node, chief) in enumerate(self._below(self._head, step.new)):
            if (score := self._score(step.old, node) - 0.002 * distance) > best[0]:
                best = score, Change.ADDED, step._replace(new=chief), [(step.old, node)]
        score, change, at, pairs = best
        if score < SOMEWHAT_ALIKE:
            simple = {self._ops[step.old], self._ops[step.new]} <= _LEAVES | {Op.LOAD, Op.LOOKUP}
            self._found(Change.OPERAND if simple else Change.UNCLEAR, step)
            return
        involved = [at.old] * (change is not Change.ADDED) + [at.new] * (change is not Change.REMOVED)
        if _PLUMBING.isdisjoint(self._ops[each] for each in involved):
            self._found(change, at)
        self._pending += (Step(one, other, step.old_user, step.new_user) for one, other in pairs)
