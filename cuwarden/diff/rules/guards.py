"""The rule on bounds checks and other guards."""

from __future__ import annotations

from collections.abc import Iterator

from cuwarden.diff import phrases
from cuwarden.diff.change import CodeChange
from cuwarden.diff.results import Severity
from cuwarden.diff.rules.catalogue import Hit, RuleSet
from cuwarden.diff.traits import Key, memory_of
from cuwarden.diff.values.graph import COMPARISONS
from cuwarden.diff.values.model import Event, Role

rules = RuleSet[CodeChange]()

Loss = tuple[int, Event, Event]
"""A test of the base, an access that it guards there, and that access in the head."""


def _matters(key: Key) -> bool:
    """ptxas itself hoists loads that cannot fault."""
    role, memory, _ = key
    return memory == "global" or (memory == "shared" and role is not Role.LOAD)


def _on_both_arms(change: CodeChange, events: list[Event]) -> set[int]:
    """Tests that only choose which of two accesses to one address happens. A select does the same."""
    seen: set[tuple[int, int, bool]] = set()
    for event in events:
        place = change.base.exact[event.address] if event.address is not None else 0
        seen.update((place, node, holds) for node, holds in change.guards[0].direct(event))
    both = {node for place, node, holds in seen if (place, node, not holds) in seen}
    return {test for node in both for test in change.guards[0].nodes(change.guards[0].parts(node))}


def _lost_by_kind(change: CodeChange, ours: list[Event], theirs: list[Event]) -> Iterator[Loss]:
    """A test that guards every access of a kind, where the head has such an access that nothing like it guards.

    Tests count by what they depend on, which unrolling and if-conversion leave alone.
    """
    (before, after), base = change.guards, change.base
    excused = _on_both_arms(change, ours)
    masks = dict.fromkeys(before.of_event(event) for event in ours)
    tests = [
        {base.origins[node]: node for node in before.nodes(mask) if node not in excused} for mask in masks
    ]
    # In the remainder of an unrolled loop, a test also depends on the trip count.
    candidates = {origins: node for found in reversed(tests) for origins, node in found.items() if origins}
    always = {
        origins: node
        for origins, node in candidates.items()
        if all(any(each & origins == origins for each in found) for found in tests)
    }
    known = {before.influences[node] for mask in masks for node in before.nodes(mask)} | {
        each for found in tests for each in found
    }
    depth = max(base.loop_depth(event.site) for event in ours)
    for event in {after.of_event(event): event for event in theirs}.values() if always else ():
        now = {
            (after.influences[node], change.head.graph.kinds[node])
            for node in after.nodes(after.of_event(event))
        }
        covered = 0
        for each, _ in now:
            covered |= each
        for origins, node in always.items():
            missing = origins & ~covered
            # A test against another bound is a changed guard, and an index clamped to the bound needs none.
            alike = (each for each, kind in now if kind == base.graph.kinds[node] or kind not in COMPARISONS)
            replaced = any(each & origins for each in alike if each not in known)
            clamped = event.address is not None and _clamps(change, event.address, missing)
            # An access that left its loop is free of the loop's tests and of the test for an empty loop.
            uniform = all(
                isinstance(each, tuple) for each in base.sources.named(origins)
            ) and base.looping_test(origins)
            hoisted = (uniform or change.head.loop_depth(event.site) < depth) and change.head.looping_test(
                missing
            )
            if missing and not (replaced or clamped or hoisted):
                yield node, next(each for each in ours if node in before.nodes(before.of_event(each))), event


def _clamps(change: CodeChange, address: int, bound: int) -> bool:
    head, pending, seen = change.head, [address], {address}
    while pending:
        node = pending.pop()
        limits = head.graph.kinds[node] in ("min", "max", "select", "rem", "phi", "VIADDMNMX", "VIMNMX")
        picked = (
            change.guards[1].influences[node] & ~head.origins[node]
            if head.graph.kinds[node] == "phi"
            else change.guards[1].influences[node]
        )
        if limits and picked & bound and not (head.graph.kinds[node] == "phi" and head.looping[node]):
            return True
        fresh = set(head.value_inputs(node)) - seen
        seen |= fresh
        pending += fresh
    return False


def _lost_one_by_one(change: CodeChange) -> Iterator[Loss]:
    """Where the code is otherwise the same: an access whose tests are some, but not all, of what they were."""
    (before, after), base, head = change.guards, change.base, change.head
    done: set[tuple[int, int]] = set()
    for old, new in change.alignment.events:
        if (
            old.address is None
            or new.address is None
            or old.role not in (Role.LOAD, Role.STORE, Role.ATOMIC, Role.COPY)
        ):
            continue
        masks = before.of_event(old), after.of_event(new)
        if masks in done or not _matters((old.role, memory_of(old), 0)):
            continue
        had = {base.exact[node]: node for node in before.nodes(masks[0])}
        has = {head.exact[node] for node in after.nodes(masks[1])}
        if not has < had.keys():
            done.add(masks)
        elif base.origins[old.address] == head.origins[new.address] and base.loop_depth(
            old.site
        ) == head.loop_depth(new.site):
            lost = (
                node for key, node in had.items() if key not in has and base.graph.kinds[node] in COMPARISONS
            )
            direct = {test for node, _ in before.direct(old) for test in before.nodes(before.parts(node))}
            yield from (
                (node, old, new)
                for node in lost
                if base.origins[node]
                and (node in direct or base.exact[node] not in map(head.exact.__getitem__, after.tests))
            )


def _compilers_choice(change: CodeChange, test: int, old: Event, new: Event) -> bool:
    """ptxas may have one lane do an atomic for its whole warp, or sink a safe load past a branch to its users."""
    (before, after), origins = change.guards, change.base.origins[test]
    if old.role is Role.ATOMIC and origins & change.base.sources.bit("laneid"):
        return True
    if old.role is not Role.LOAD or (test in before.nodes(before.parts(old.guard)) and change.same_toolchain):
        return False
    stores = change.head.of_role(Role.STORE, Role.ATOMIC)
    remains = any(
        after.influences[node] & origins == origins
        for mask in set(map(after.of_event, stores))
        for node in after.nodes(mask)
    )
    still_guarded = any(after.influences[node] & origins for node in after.nodes(after.of_event(new)))
    return remains and (still_guarded or not change.same_toolchain)


def _holds(change: CodeChange, test: int, event: Event) -> bool:
    """Which way a test goes for an access to happen."""
    graph, controls, conditions = change.base.graph, change.guards[0].controls, change.base.values.conditions
    pending, blocks = [(event.guard, True)], [event.site.block]
    seen = set(blocks)
    for block in blocks:
        for chooser, taken in controls.get(block, ()):
            pending.append((conditions[chooser][0], taken))
            blocks += [chooser] * (chooser not in seen)
            seen.add(chooser)
    visited = set()
    for node, holds in pending:
        if node == test:
            return holds
        if graph.kinds[node] in ("not", "and") and node not in visited:
            visited.add(node)
            pending += [(each, holds != (graph.kinds[node] == "not")) for each in graph.operands[node]]
    return True


@rules.rule("guard-removed", Severity.ERROR)
def guard_removed(change: CodeChange) -> Iterator[Hit]:
    """A memory access no longer depends on a test that guarded it, such as a bounds check. Threads that the test
    kept out now read or write. It looks like an improvement: fewer instructions, fewer branches."""
    if not change.same_parameters:
        return
    base, head = change.sides
    losses = [
        loss
        for key, events in base.accesses.items()
        if key in head.accesses and _matters(key)
        for loss in _lost_by_kind(change, events, head.accesses[key])
    ]
    if not losses and change.even and change.same_toolchain:
        losses = list(_lost_one_by_one(change))
    by_text: dict[str, list[Loss]] = {}
    for loss in (each for each in losses if not _compilers_choice(change, *each)):
        by_text.setdefault(phrases.condition(base, loss[0], _holds(change, loss[0], loss[1])), []).append(
            loss
        )
    if not by_text:
        return
    # One dropped `if` can take several tests with it, and frees every access inside.
    found = sorted(
        (loss for group in by_text.values() for loss in group), key=lambda loss: loss[1].role is Role.LOAD
    )
    targets = list(dict.fromkeys(phrases.target(base, base.key(old)) for _, old, _ in found))
    more = f" and {len(targets) - 1} more" * (len(targets) > 1)
    yield Hit(
        f"{targets[0]}{more} no longer guarded by {' or by '.join(list(by_text)[:2])}",
        base.evidence([base.graph.sites[found[0][0]], *(old.site for _, old, _ in found)]),
        head.of_events(new for _, _, new in found),
    )
