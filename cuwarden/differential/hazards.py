"""Which of the head's faults are new, and which kinds of harm the runs have ruled out."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from cuwarden.analysis.uses import union
from cuwarden.cfg.walks import reachable
from cuwarden.differential.build import Build, left_by, observed
from cuwarden.differential.duel import Bout, Duel
from cuwarden.differential.variations import is_data
from cuwarden.emulator.memory import LANES, Space
from cuwarden.ir.ops import ACCESSES, Op
from cuwarden.isa.model import Immediate
from cuwarden.isa.sass_groups import (
    BARRIERS,
    GLOBAL_STORES,
    JUMPS,
    SHARED_ACCESSES,
    SHARED_STORES,
    access_bytes,
)
from cuwarden.sanitizer.faults import Fault, Problem
from cuwarden.sanitizer.guess import ZEROS, Fill
from cuwarden.sanitizer.judging import Attempt
from cuwarden.ssa.kernel import Event

_VECTOR = 16
_OF_ORDERING = (Problem.RACE, Problem.IN_FLIGHT, Problem.SPLIT_BARRIER)


def _places(build: Build, attempts: Sequence[Attempt], like: Fault) -> set[object]:
    """Where faults of one kind lie in the source. With no lines, they count as one."""
    faults = (
        each
        for attempt in attempts
        for each in attempt.trial.faults
        if each.problem is like.problem and each.space is like.space
    )
    return {frozenset(map(build.subject.own_line, each.sites)) for each in faults}


def _is_excused(duel: Duel, fault: Fault, attempt: Attempt) -> bool:
    """Whether the base has it too. The same launch decides, since two searches seldom try the same ones."""
    if observed(attempt).divides_by_zero:  # then it is the launch's fault
        return True
    base, guess = duel.base, duel.for_base(duel.base.adopted(attempt.guess, duel.head))
    if any(each.restates_launch for each in duel.added.values()):
        rightly = duel.head.search.attempt(duel.as_launched(attempt.guess))
        if rightly.trial.finished and all(each.problem is not fault.problem for each in rightly.faults):
            return True
    twin = base.search.attempt(guess) if base.subject.allows(guess.block) else None
    if (
        twin
        and twin.trial.finished
        and twin.trial.stored
        and not twin.trial.faults
        and not duel.matching.added
    ):
        return False
    count = len(_places(duel.head, [attempt], fault))
    if twin and (places := _places(base, [twin], fault)):
        return len(places) >= count
    base.search.explore()
    storing = [each for each in base.search.attempts if each.trial.finished and each.trial.stored]
    if fault.is_overlap and storing and all(len(_places(base, [each], fault)) >= count for each in storing):
        return True  # no launch was found that keeps the base's threads apart either
    return any(
        each.problem is fault.problem and each.space is fault.space for each, _ in base.search.errors()
    )


def _lost_its_fallback(duel: Duel, bout: Bout) -> bool:
    """The base has as many such wide accesses, and keeps this launch from them. A new one only has a precondition."""
    if not (bout.head and bout.head.faults and bout.head.faults[0].problem is Problem.MISALIGNED):
        return False
    wide = duel.head.wiring.statement(bout.head.faults[0].parties[0].site)
    old, new = (
        sum(
            access_bytes(each.statement(site)) == access_bytes(wide) > 4
            for site in each.sites_of([wide.opcode])
        )
        for each in (duel.base.wiring, duel.head.wiring)
    )
    return 0 < new <= old


def new_errors(duel: Duel, bouts: Sequence[Bout]) -> list[tuple[Fault, Attempt]]:
    """What the sanitizer finds in the head alone, and races on launches where the base does the same work with none."""
    found = [
        (fault, attempt)
        for fault, attempt in duel.head.search.errors()
        if not _is_excused(duel, fault, attempt)
    ]
    for bout in () if found else bouts:
        head = bout.head
        if not head or head.odd or bout.base.trial.faults or bout.reshaped or observed(head).divides_by_zero:
            continue
        if _lost_its_fallback(duel, bout):
            return [(head.faults[0], head)]
        same_work = head.trial.finished and all(each.in_both.all() for each in bout.mismatches)
        # Writes that meet in shared memory may only mean that the head is for a smaller block.
        races = [
            (each, head)
            for each in head.trial.faults
            if each.problem in _OF_ORDERING
            and not each.in_lockstep
            and not (each.is_overlap and each.space is Space.SHARED)
        ]
        if same_work and races:
            return races
    return found


class Overread(NamedTuple):
    buffer: str | None
    """None for dynamic shared memory."""
    old: int
    """The last byte that the base touches."""
    new: int
    site: int


def _may_reach(base: Build, attempt: Attempt, name: str, end: int) -> bool:
    """Whether the base touches a buffer so far, if need be with other data: a mask may skip the last elements."""
    if left_by(attempt).furthest.get(name, (0, 0))[0] >= end:
        return True
    data = [each.name for each in base.roles.targets.values() if each.loaded and is_data(each)]
    fills = (dict.fromkeys(data, each) for each in (ZEROS, Fill("whole", 1, 2)))
    others = (base.attempt(attempt.guess.with_fills(each), 2 * attempt.trial.sweeps) for each in fills)
    return any(each.clean and left_by(each).furthest.get(name, (0, 0))[0] >= end for each in others)


def overread(duel: Duel, bout: Bout) -> Overread | None:
    """A read of the head past all that the base touches, of a buffer or of dynamic shared memory."""
    assert bout.head is not None
    ours, theirs, subject = left_by(bout.base), left_by(bout.head), duel.head.subject
    (start, site), end = theirs.shared_read, subject.static_end + bout.base.trial.dynamic_shared
    if bout.base.trial.dynamic_shared and start >= max(end, theirs.shared_written):
        return Overread(None, end - 1 - subject.static_end, start - subject.static_end, site)
    # How far a table is read depends on the indices that were guessed.
    if any(each.indexes_global for each in duel.base.roles.targets.values()):
        return None
    for name, (end, _) in ours.furthest.items():
        reached, site = theirs.furthest.get(name, (0, 0))
        is_further = name in duel.base.roles.targets and reached > end + -end % _VECTOR
        if is_further and not _may_reach(duel.base, bout.base, name, reached):
            return Overread(name, end - 1, reached - 1, site)
    return None


def _reads_more(duel: Duel, bout: Bout) -> bool:
    """Whether the head touches any buffer further than the base does, or one that the base leaves alone."""
    assert bout.head is not None
    theirs = left_by(bout.head).furthest.items()
    return not all(_may_reach(duel.base, bout.base, name, end) for name, (end, _) in theirs)


def _is_implied(build: Build, test: int) -> bool:
    """Whether a test that no launch could turn may be taken to follow from earlier ones.

    Not if data, a pointer or a large constant decides it, since launches reach little of their range.
    """
    sites = build.subject.sites
    inputs = union(
        sites.dependence.of[each] for node in sites.comparisons(test) for each in sites.graph.operands[node]
    )
    inexact = union(each.bits for each in build.roles.fields if not each.is_integer)
    constants = (each.value for each in build.wiring.statement(test).operands if isinstance(each, Immediate))
    return (
        bool(inputs)
        and not inputs & (sites.dependence.loaded | inexact)
        and all(0 <= each <= LANES for each in constants)
    )


def unexercised(
    base: Build, bouts: Sequence[Bout], one_sided: Collection[int], aimed: Collection[int]
) -> list[int]:
    """What never ran, and the tests that might have come out the other way and did not."""
    passed = {site for each in bouts for site, lanes in each.base.trial.executed.items() if lanes}
    return [
        site
        for site in base.wiring.operations
        if site not in passed or (site in one_sided and not (site in aimed and _is_implied(base, site)))
    ]


def _barriers_tested(duel: Duel, bouts: Sequence[Bout]) -> bool:
    """Every barrier of the base was passed by several warps, twice if in a loop, and every shared access was made."""
    base, head = duel.base.wiring, duel.head.wiring
    wide = [
        each
        for each in bouts
        if each.head and (math.prod(each.base.guess.block) > LANES or len(duel.head.guesser.blocks) == 1)
    ]
    passed = {site for each in wide for site, lanes in each.base.trial.executed.items() if lanes}
    repeated = {site for each in wide for site in each.base.trial.repeated}
    made = {site for each in wide if each.head for site, lanes in each.head.trial.executed.items() if lanes}
    loops = [
        range(each.targets[0], site)
        for site, each in base.operations.items()
        if each.targets and base.opcode(site) in JUMPS
    ]
    return (
        bool(wide)
        and made.issuperset(head.sites_of(SHARED_ACCESSES))
        and all(
            site in (repeated if any(site in loop for loop in loops) else passed)
            for site in base.sites_of(BARRIERS)
        )
    )


def _stores_tested(duel: Duel, bouts: Sequence[Bout]) -> bool:
    """Every store of the head was made in a launch of several blocks, if it has any use for them."""
    several = (
        each.head
        for each in bouts
        if each.head and (math.prod(each.head.guess.grid) > 1 or not any(duel.head.roles.block_axes))
    )
    made = {site for each in several for site, lanes in each.trial.executed.items() if lanes}
    return made.issuperset(duel.head.wiring.sites_of(GLOBAL_STORES | SHARED_STORES))


def _data_decide_who_meets(build: Build) -> bool:
    """Whether an address in memory that the kernel writes depends on loaded indices, which no guess covers."""
    sites, bases = build.subject.sites, build.roles.bases
    accesses = {site: each for site, each in sites.events.items() if each.op in ACCESSES}
    written = union(bases.get(each.node, 0) for each in accesses.values() if each.op is not Op.LOAD)
    shared = (
        site
        for site, each in accesses.items()
        if each.op is not Op.LOAD or not bases.get(each.node) or bases[each.node] & written
    )
    indices = (
        each.loaded for each in build.roles.targets.values() if each.indexes_global or each.indexes_shared
    )
    return bool(union(map(sites.address_inputs, shared)) & union(indices))


def _keeps_updates(duel: Duel) -> bool:
    """Whether the head's stores to the buffers of the base's atomics each build on the element that they replace.

    Then only threads that meet can lose an update.
    """
    old, new, flow = duel.base.roles, duel.head.roles, duel.head.subject.sites.facts.flow
    updated = [
        old.bases.get(each.node, 0) for each in duel.base.subject.sites.facts.flow.events_of(Op.ATOMIC)
    ]
    names = {each.name for each in old.fields if each.bits & union(updated)}
    buffers = union(each.bits for each in new.fields if each.name in names)
    stores = [each for each in flow.events_of(Op.STORE) if new.bases.get(each.node, 0) & buffers]

    def builds_on_element(store: Event) -> bool:
        parts = set(reachable([store.node], lambda node: flow.inputs.get(node, ())))
        return any(each.address == store.address and each.node in parts for each in flow.events_of(Op.LOAD))

    return all(updated) and bool(stores) and all(map(builds_on_element, stores))


def harmless(duel: Duel, bouts: Sequence[Bout], agreed: bool) -> Iterator[str]:
    """`bouts` are those that the base ran cleanly. `agreed` says that no launch told the builds apart."""
    heads = [each.head for each in bouts if each.head]
    quiet = all(not each.trial.faults and each.trial.finished for each in heads)
    unordered = any(
        each.head and each.head.trial.conflicts and not each.base.trial.conflicts for each in bouts
    )
    if not heads or not quiet:
        return
    indexed = _data_decide_who_meets(duel.head)
    further = (overread(duel, each) or _reads_more(duel, each) for each in bouts if each.head)
    if agreed and not any(further) and not any(each.reshaped for each in bouts):
        yield "guard-removed"
    if agreed and not unordered and not indexed and _barriers_tested(duel, bouts):
        yield "barrier-removed"
        # The emulator counts a thread that has exited as arrived, and code that relies on that has hung on GPUs.
        if all(
            observed(each.base).leaves_early
            for each in bouts
            if each.head and observed(each.head).leaves_early
        ):
            yield "barrier-moved"
    own_slots = any(not each.by_base.all() for bout in bouts for each in bout.mismatches)
    if (
        (agreed or own_slots or _keeps_updates(duel))
        and not unordered
        and not indexed
        and _stores_tested(duel, bouts)
    ):
        yield "atomic-lost"
