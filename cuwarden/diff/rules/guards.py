"""The rule on bounds checks and other guards."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Iterator

from cuwarden.analysis.facts import AccessKind
from cuwarden.analysis.provenance import DATA_BIT
from cuwarden.cfg.walks import reachable
from cuwarden.diff.change import CodeChange
from cuwarden.diff.edits import sketches
from cuwarden.diff.edits.guards import Tested
from cuwarden.diff.edits.side import Side
from cuwarden.diff.rules.harmless_guards import conditions_of, is_harmless, is_uniform
from cuwarden.findings import observations as seen
from cuwarden.findings.expressions import Condition
from cuwarden.findings.finding import Severity
from cuwarden.findings.registry import Hit, RuleSet
from cuwarden.findings.wording import hit
from cuwarden.ir.graph import Graph
from cuwarden.ir.ops import ACCESSES, COMPARISONS, Op
from cuwarden.isa.effects import Space
from cuwarden.ssa.kernel import Event

rules = RuleSet[CodeChange]()

_DESCRIBED = 32
_LIMITS = (Op.MIN, Op.MAX, Op.SELECT, Op.REMAINDER, Op.PHI)

Loss = tuple[int, Event, Event]
"""A test of the base, an access that it guards there, and that access in the head."""


def _matters(kind: AccessKind) -> bool:
    """ptxas itself hoists loads that cannot fault."""
    op, memory, _ = kind
    return memory == Space.GLOBAL or (memory == Space.SHARED and op is not Op.LOAD)


def _on_both_arms(change: CodeChange, events: list[Event]) -> int:
    """Tests that only choose which of two accesses to one address happens. A select does the same."""
    by_place: dict[int | None, list[Event]] = {}
    for event in events:
        by_place.setdefault(event.address and change.base.exact[event.address], []).append(event)
    both = set[int]()
    for group in (each for each in by_place.values() if len(each) > 1):
        control = change.base.control
        literals = {each for event in group for each in (*control.direct(event), *control.required(event))}
        both.update(
            node for node, holds in literals if literals.issuperset(control.literals(node, not holds))
        )
    return functools.reduce(operator.or_, map(change.guards[0].parts, both), 0)


def _counterparts(change: CodeChange, kind: AccessKind) -> list[Event]:
    """All of shared memory has one kind of access, so there a store to a new place is another store."""
    base, head = change.sides
    if kind.memory != Space.SHARED or not change.same_toolchain:
        return head.accesses[kind]
    ours = [each.address for each in base.accesses[kind] if each.address is not None]
    places, looping = {base.exact[each] for each in ours}, any(base.looping[each] for each in ours)
    return [
        each
        for each in head.accesses[kind]
        if each.address is None or looping or head.looping[each.address] or head.exact[each.address] in places
    ]


def _distinct(events: list[Event]) -> list[Event]:
    """The first of those that have one block and one guard, and so the same tests."""
    return [*{(each.block, each.guard): each for each in reversed(events)}.values()][::-1]


def _may_be_alike(graph: Graph, one: int, other: int) -> bool:
    """Of two tests. One that is not lifted, as on halves, may be of any kind."""
    ops = {graph.ops[one], graph.ops[other]}
    return len(ops) == 1 or not ops <= COMPARISONS


def _is_on_remainder(side: Side, test: int) -> bool:
    """As `(trips & 3) == 0` is, which unrolling adds beside a loop's own bound."""
    return side.graph.ops[test] is Op.EQUAL and any(
        side.graph.ops[each] is Op.AND for each in side.inputs[test]
    )


def _lost_by_kind(change: CodeChange, ours: list[Event], theirs: list[Event]) -> Iterator[Loss]:
    """A test that guards every access of a kind, where the head has such an access that nothing like it guards.

    Tests count by what they depend on, which unrolling and if-conversion leave alone.
    """
    (before, after), (base, head) = change.guards, change.sides
    excused = _on_both_arms(change, ours)
    guarded = {
        before.samples(before.of_event(event) & ~excused): event for event in reversed(_distinct(ours))
    }
    tests = ((node, event) for nodes, event in guarded.items() for node in nodes)
    candidates = {  # the last of each wins
        base.origins[each[0]]: each
        for each in sorted(tests, key=lambda each: not _is_on_remainder(base, each[0]))
    }
    # In the remainder of an unrolled loop, a test also depends on the trip count.
    always = {
        origins: found
        for origins, found in candidates.items()
        if origins
        and all(any(base.origins[node] & origins == origins for node in nodes) for nodes in guarded)
    }
    known = {*candidates, *(base.influences[node] for nodes in guarded for node in nodes)}
    depth = max(base.loop_depth(event) for event in ours) if base.kernel.has_loops else 0
    sampled = {
        (after.samples(after.of_event(event)), head.loop_depth(event)): event for event in _distinct(theirs)
    }
    for (nodes, new_depth), event in sampled.items():
        covered = functools.reduce(operator.or_, (head.influences[node] for node in nodes), 0)
        for origins, (test, old) in always.items():
            if not (missing := origins & ~covered):
                continue
            # A test against another bound is a changed guard, and an index clamped to the bound needs none.
            fresh = {head.influences[each] for each in nodes if _may_be_alike(base.graph, test, each)} - known
            replaced = any(
                each & origins or (is_uniform(base, each) and is_uniform(base, origins)) for each in fresh
            )
            # An access that left its loop is free of the loop's tests and of the test for an empty loop.
            is_entry_test = is_uniform(base, origins) and base.looping_test(origins)
            polled = old.op is Op.LOAD and origins == DATA_BIT and base.looping_test(origins)
            hoisted = is_entry_test or (new_depth < depth and (polled or head.looping_test(missing)))
            if not (
                replaced or hoisted or (event.address is not None and _clamps(change, event.address, missing))
            ):
                yield test, old, event


def _clamps(change: CodeChange, address: int, bound: int) -> bool:
    head = change.head
    for node in reachable([address], head.value_inputs.__getitem__):
        is_merge, picked = head.graph.ops[node] is Op.PHI, head.influences[node]
        picked &= ~head.origins[node] if is_merge else -1
        if head.graph.ops[node] in _LIMITS and picked & bound and not (is_merge and head.looping[node]):
            return True
    return False


def _lost_one_by_one(change: CodeChange) -> Iterator[Loss]:
    """Where the code is otherwise the same: an access whose tests are some, but not all, of what they were."""
    (before, after), (base, head) = change.guards, change.sides
    # Unrolled copies that share an address may pair crosswise, so the accesses under those tests must be fewer too.
    fewer = Counter((kind, before.of_event(each)) for kind, own in base.accesses.items() for each in own)
    fewer.subtract((kind, after.of_event(each)) for kind, own in head.accesses.items() for each in own)
    if not (fewer := +fewer):
        return
    counterparts = {
        id(each)
        for kind in base.accesses.keys() & head.accesses.keys()
        for each in _counterparts(change, kind)
    }
    for old, new in change.likeness.events:
        if (
            old.address is None
            or new.address is None
            or old.op not in ACCESSES
            or not _matters(base.kind_of(old))
            or (base.kind_of(old)[1] == Space.SHARED and id(new) not in counterparts)
        ):
            continue
        had, has = before.of_event(old), after.of_event(new)
        alike = base.origins[old.address] == head.origins[new.address] and base.loop_depth(
            old.site
        ) == head.loop_depth(new)
        if alike and had != has and not has & ~had and fewer[base.kind_of(old), had]:
            direct = functools.reduce(
                operator.or_, (before.parts(node) for node, _ in base.control.direct(old)), 0
            )
            lost = before.samples(had & ~has & (direct | ~after.everything))
            yield from (
                (node, old, new)
                for node in lost
                if base.origins[node] and base.graph.ops[node] in COMPARISONS
            )


def _holds(change: CodeChange, test: int, event: Event) -> bool:
    """Which way a test goes for an access to happen."""
    graph, pending, visited = change.base.graph, conditions_of(change.base, event), set()
    for node, holds in pending:
        if node == test:
            return holds
        if graph.ops[node] in (Op.NOT, Op.AND) and node not in visited:
            visited.add(node)
            pending += [(each, holds != (graph.ops[node] is Op.NOT)) for each in graph.operands[node]]
    return True


@rules.rule("guard-removed", Severity.ERROR)
def guard_removed(change: CodeChange) -> Iterator[Hit]:
    """A memory access no longer depends on a test that guarded it, such as a bounds check. Threads that the test
    kept out now read or write. It looks like an improvement: fewer instructions, fewer branches."""
    if not change.same_parameters:
        return
    base, head = change.sides
    losses, before, after = list[Loss](), Tested(base), Tested(head)
    for kind, ours in base.accesses.items():
        # Matching tests across the builds is costly, and most kinds show without it that they lost nothing.
        if (
            kind in head.accesses
            and _matters(kind)
            and before.always(ours) & ~after.always(head.accesses[kind])
        ):
            losses += _lost_by_kind(change, ours, _counterparts(change, kind))
    if not losses and change.even and change.same_toolchain:
        losses = list(_lost_one_by_one(change))
    by_condition: dict[Condition, list[Loss]] = {}
    harmful = (each for each in losses if not is_harmless(change, *each))
    for loss in itertools.islice(harmful, _DESCRIBED):
        by_condition.setdefault(
            sketches.condition(base, loss[0], _holds(change, loss[0], loss[1])), []
        ).append(loss)
    if not by_condition:
        return
    # One dropped `if` can take several tests with it, and frees every access inside.
    found = sorted(
        (loss for group in by_condition.values() for loss in group), key=lambda loss: loss[1].op is Op.LOAD
    )
    accesses = tuple(dict.fromkeys(sketches.access(base, base.kind_of(old)) for _, old, _ in found))
    yield hit(
        seen.GuardLost(accesses, tuple(by_condition)),
        base.evidence([*base.sites([found[0][0]]), *(old for _, old, _ in found)]),
        head.evidence(new for _, _, new in found),
    )
