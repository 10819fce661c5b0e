"""Rules on barriers and waits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from cuwarden.analysis.facts import memory_of
from cuwarden.analysis.provenance import bits_of
from cuwarden.cfg.dataflow import solve
from cuwarden.diff.change import CodeChange
from cuwarden.diff.edits import sketches
from cuwarden.diff.edits.side import Side
from cuwarden.diff.edits.waits import missing, moved_above
from cuwarden.findings import observations as seen
from cuwarden.findings.finding import Severity
from cuwarden.findings.observations import Synchronisation, Wait
from cuwarden.findings.registry import Hit, RuleSet
from cuwarden.findings.wording import hit
from cuwarden.ir.ops import ACCESSES, THREAD_AXES, Op, Purpose
from cuwarden.isa.effects import Space
from cuwarden.ssa.kernel import Event

rules = RuleSet[CodeChange]()

_ENOUGH = 1_000  # races to choose one from

Signature = tuple[Op, Space, int, Hashable]


def _unseparated(side: Side, fine: bool, numbers: dict[Signature, int]) -> dict[int, tuple[Event, int]]:
    """For each kind of access, one of them, and as a mask the kinds that can come before it with no barrier."""
    kernel, first = side.kernel, dict[int, Event]()
    steps: dict[int, list[int | None]] = {head: [] for head in kernel.regions}
    for head, region in kernel.regions.items():
        for event in region.events:
            if event.op is Op.BARRIER and event.guard == side.graph.true:
                steps[head].append(None)
            elif event.op in ACCESSES and event.address is not None and memory_of(event) != Space.LOCAL:
                signature = (*side.kind_of(event), side.exact[event.address] if fine else None)
                number = numbers.setdefault(signature, len(numbers))
                first.setdefault(number, event)
                steps[head].append(number)
    arriving, earlier = dict.fromkeys(kernel.regions, 0), dict.fromkeys(first, 0)
    callees_wait = any(
        kernel.places[each.block].cfg.name != kernel.calls.root for each in side.events_of(Op.BARRIER)
    )

    def update(head: int) -> list[int]:
        pending, region, grown = arriving[head], kernel.regions[head], []
        for step in steps[head]:
            if step is not None:
                earlier[step] |= pending
            pending = 0 if step is None else pending | 1 << step
        # Returns are not followed, so nothing is taken to pass a call that might hold a barrier.
        for arm in (region.callees or region.arms) if callees_wait else (*region.callees, *region.arms):
            if arm >= 0 and pending & ~arriving[arm]:
                arriving[arm] |= pending
                grown.append(arm)
        return grown

    solve(list(kernel.regions), update)
    return {number: (event, earlier[number]) for number, event in first.items()}


def _new_race(change: CodeChange, fine: bool) -> tuple[Event, Event] | None:
    """Two accesses of the head that the base always kept apart with a barrier, one of them a write.

    Accesses count by their address if `fine`, else only by their memory and pointer, which no compiler changes.
    """
    numbers: dict[Signature, int] = {}
    before, after = (_unseparated(side, fine, numbers) for side in change.sides)
    signatures, common, found = list(numbers), sum(1 << each for each in before), []
    for later, (event, preceding) in after.items():
        for earlier in bits_of(preceding & common & ~before[later][1] if later in before else 0):
            one, other = signatures[earlier], signatures[later]
            conflict = one[1:3] == other[1:3] and (one[0] != other[0] or (fine and one[0] is Op.STORE))
            # A thread's own element needs no barrier, nor do two addresses that had none the other way round.
            if conflict and not (fine and (one[3] == other[3] or before[earlier][1] >> later & 1)):
                found.append((after[earlier][0], event))
        if len(found) > _ENOUGH:
            break
    return min(
        found, key=lambda pair: (memory_of(pair[0]) != Space.SHARED, pair[0].op == pair[1].op), default=None
    )


def _unseparated_pair(side: Side, race: tuple[Event, Event]) -> seen.Unseparated:
    return seen.Unseparated(race[0].op, sketches.access(side, side.kind_of(race[1])))


def _barriers_dropped(change: CodeChange) -> tuple[bool, tuple[Event, Event] | None]:
    old, new = (len(side.events_of(Op.BARRIER)) for side in change.sides)
    stores = [
        side.traffic[Op.STORE, Space.SHARED] + side.traffic[Op.COPY, Space.GLOBAL] for side in change.sides
    ]
    # With a barrier gone, a compiler may unroll the loop, and leave more of them than there were.
    looping = any(change.base.loop_depth(event) for event in change.base.events_of(Op.BARRIER))
    sparser = looping and new > old and new * stores[0] < old * stores[1]
    if not old or not (new < old or sparser) or not change.same_parameters:
        return bool(old and not new), None
    comparable = stores[0] == stores[1] and change.same_toolchain and new < old
    race = _new_race(change, fine=False) or (_new_race(change, fine=True) if comparable else None)
    same_shape = change.even and len(change.base.kernel.conditions) == len(change.head.kernel.conditions)
    shares = any(memory == Space.SHARED for _, memory in change.head.traffic) or not stores[0]
    return bool(race) or (not new and shares) or (same_shape and new < old and _on_every_path(change)), race


def _on_every_path(change: CodeChange) -> bool:
    """Whether some barrier is gone under the conditions that it had, and not merged with its twin on another arm."""
    old, new = (
        Counter(
            frozenset(side.influences[node] for node in guards.samples(guards.of_event(event)))
            for event in side.events_of(Op.BARRIER)
        )
        for side, guards in zip(change.sides, change.guards, strict=True)
    )
    return not new - old


@rules.rule("barrier-removed", Severity.ERROR)
def barrier_removed(change: CodeChange) -> Iterator[Hit]:
    """A `__syncthreads()` is gone, or a wait for an asynchronous copy or for the previous grid, or an access now comes
    before such a wait. Threads can read data before it is written, or overwrite it before it is read.
    Such a race passes most tests, and the kernel gets faster."""
    base, head = change.sides
    dropped, race = _barriers_dropped(change)
    if dropped:
        ours, theirs = (side.events_of(Op.BARRIER) for side in change.sides)
        yield hit(
            seen.SynchronisationLost(
                Synchronisation.BARRIERS, len(ours), len(theirs), race and _unseparated_pair(head, race)
            ),
            base.evidence(missing(change, ours, theirs)),
            head.evidence(race or ()),
        )
    for label, op, chosen, in_use in _OTHER_WAITS:
        ours, theirs = ([event for event in side.events_of(op) if chosen(event)] for side in change.sides)
        fewer = (
            change.even
            and change.same_toolchain
            and len(theirs) < len(ours)
            and label is not Synchronisation.TENSOR_WAITS
        )
        more_barriers = len(head.events_of(Op.BARRIER)) > len(base.events_of(Op.BARRIER))
        replaced = more_barriers and label is not Synchronisation.GRID_WAITS
        if ours and (fewer or not theirs) and not replaced and any(map(in_use, head.events)):
            yield hit(
                seen.SynchronisationLost(label, len(ours), len(theirs)),
                base.evidence(missing(change, ours, theirs)),
            )
    yield from moved_above(change, Wait.GRID, _waits_for_grid, (Space.GLOBAL,))
    yield from moved_above(change, Wait.COPY, _waits_for_copy, (Space.SHARED,))


def _on_tensors(event: Event) -> bool:
    return event.effect.purpose in (Purpose.WARPGROUP, Purpose.TENSOR_MEMORY)


def _waits_for_grid(event: Event) -> bool:
    return event.effect.purpose is Purpose.GRID_WAIT


def _waits_for_copy(event: Event) -> bool:
    return event.op is Op.WAIT and not _on_tensors(event) and not _waits_for_grid(event)


def _is_copy(event: Event) -> bool:
    return event.op is Op.COPY


_OTHER_WAITS: list[tuple[Synchronisation, Op, Callable[[Event], bool], Callable[[Event], bool]]] = [
    (Synchronisation.COPY_WAITS, Op.WAIT, _waits_for_copy, _is_copy),
    (Synchronisation.GRID_WAITS, Op.WAIT, _waits_for_grid, lambda event: event.op in ACCESSES),
    (
        Synchronisation.COPY_COMMITS,
        Op.OTHER,
        lambda event: event.effect.purpose is Purpose.COPY_COMMIT,
        _is_copy,
    ),
    (
        Synchronisation.TENSOR_WAITS,
        Op.WAIT,
        _on_tensors,
        lambda event: event.op is Op.TENSOR and _on_tensors(event),
    ),
    (
        Synchronisation.WARP_BARRIERS,
        Op.OTHER,
        lambda event: event.effect.purpose is Purpose.WARP_BARRIER,
        lambda event: event.op is Op.STORE,
    ),
]
"""Each with its operation, which events of that are one, and which show that the kernel still needs it."""


@rules.rule("barrier-moved", Severity.WARNING)
def barrier_moved(change: CodeChange) -> Iterator[Hit]:
    """The barriers are all there, but an access crossed one, or one now depends on a condition."""
    ours, theirs = (side.events_of(Op.BARRIER) for side in change.sides)
    if not ours or len(ours) != len(theirs) or not change.same_parameters:
        return
    if change.base.traffic[Op.STORE, Space.SHARED] != change.head.traffic[Op.STORE, Space.SHARED]:
        return
    fine = change.same_toolchain or change.reordered
    race = (_new_race(change, fine=True) if fine else None) or _new_race(change, fine=False)
    if race and (change.reordered or race[0].op != race[1].op):
        yield hit(
            _unseparated_pair(change.head, race),
            change.base.evidence(missing(change, ours, theirs)),
            change.head.evidence(race),
        )
        return
    by_thread = change.base.sources.bit(THREAD_AXES[0]) | change.base.sources.bit(THREAD_AXES[1])
    old, new = (
        [
            event
            for event in events
            if any(side.influences[node] & by_thread for node in guards.samples(guards.skipping(event)))
        ]
        for events, side, guards in zip((ours, theirs), change.sides, change.guards, strict=True)
    )
    if len(new) > len(old) and change.same_toolchain:
        yield hit(
            seen.BarrierDiverges(),
            change.base.evidence(ours),
            change.head.evidence(new),
        )
