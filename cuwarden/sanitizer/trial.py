"""Runs one launch under a trace, and says what went wrong in it."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cuwarden.emulator.lanes import lowest
from cuwarden.emulator.machine import MAX_STEPS, Emulator
from cuwarden.emulator.memory import Cause, Region, Space
from cuwarden.emulator.program import NotModelledError
from cuwarden.emulator.threads import padded
from cuwarden.emulator.trace import Access, Touch, Trace
from cuwarden.launch.device import Plan, packed, set_up
from cuwarden.launch.values import Array
from cuwarden.sanitizer import detectors
from cuwarden.sanitizer.detectors import Unwritten
from cuwarden.sanitizer.faults import Fault, Party, Problem, Span
from cuwarden.sanitizer.masks import OUTSIDE_MASK
from cuwarden.sanitizer.races import Conflict, Reading, find_conflicts
from cuwarden.sanitizer.subject import Subject

Extender = Callable[[str, int], Array | None]
"""Gives a buffer's initial contents as bytes, at least so many."""

_MOST_DYNAMIC, _OVERRUN = 227 << 10, 8 << 10
_SET_UP_COST, _CONFLICT_COST, _WORDS_PER_STEP, _LANES_PER_STEP = 60, 20, 200, 1024
"""Effort is counted in steps of a small array. These are what else costs as much as one."""
_PROBLEMS = {
    Cause.OUT_OF_BOUNDS: Problem.OUT_OF_BOUNDS,
    Cause.MISALIGNED: Problem.MISALIGNED,
    Cause.DEADLOCK: Problem.DEADLOCK,
    Cause.OUTSIDE_MASK: Problem.OUTSIDE_MASK,
}
_MOST_BLAMED = 8
_COMPILERS_TABLES = ".nv.constant2"


@dataclass(slots=True)
class Run:
    """A launch as it ran, with all that it left behind."""

    emulator: Emulator
    trace: Trace
    unknown: str | None
    """Why the emulator could not go on."""
    left: tuple[object, ...]
    """Global memory and printed text, to hold against another run's."""


@dataclass(frozen=True, slots=True)
class Halt:
    """Why a launch did not end."""

    cause: Cause
    reason: str
    site: int
    buffer: str | None
    offset: int


@dataclass(slots=True)
class Trial:
    """What is kept of a run."""

    faults: list[Fault]
    conflicts: set[frozenset[int]]
    """The sites of all unordered accesses, also where they did no harm."""
    width: int
    executed: dict[int, int]
    repeated: set[int]
    compared: dict[int, tuple[float, float]]
    stop: Halt | None
    unknown: str | None
    stored: bool
    reached: dict[str, int]
    """By buffer, in bytes."""
    dynamic_shared: int
    sweeps: int
    pointer_reads: list[tuple[int, str, list[int]]]
    """Where a launch that stopped loaded pointers: the site, the buffer and the offsets."""
    phases: dict[int, dict[int, tuple[int, int]]]
    """By site of a shared access, and by the barriers passed before it: the times of its first and last execution."""
    observed: object = None

    def follows(self, first: int, second: int) -> bool:
        """Whether one shared access came after another with no barrier of the block between them."""
        later = self.phases.get(second, {})
        return any(
            phase in later and later[phase][1] > start
            for phase, (start, _) in self.phases.get(first, {}).items()
        )

    @property
    def finished(self) -> bool:
        return self.stop is None and self.unknown is None

    @property
    def was_cut_short(self) -> bool:
        """By the emulator's limits, and not by anything that the kernel did wrong."""
        return self.unknown is not None or (self.stop is not None and self.stop.cause is Cause.STEP_LIMIT)

    @property
    def clean(self) -> bool:
        return self.finished and not self.faults


def _buffer(region: Region | None) -> str | None:
    return region.name.removeprefix("buffer ") if region and region.space is Space.BUFFER else None


def _phases(trace: Trace) -> dict[int, dict[int, tuple[int, int]]]:
    found: dict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
    for time, access in enumerate(trace.accesses):
        if access.region.space is Space.SHARED:
            own, phase = found[access.site], access.block_epochs.item(access.lanes.item(0))
            own[phase] = own.get(phase, (time,))[0], time
    return found


def _garbage(places: Array) -> Array:
    """Bytes that make large, finite numbers of either sign, as floats of every size."""
    words: Array = (places >> 2).astype(np.uint32) * np.uint32(0x9E3779B1)
    words = (words ^ words >> 15) & np.uint32(0x81FF81FF) | np.uint32(0x4A004A01)
    chosen: Array = (words >> 8 * (places & 3)).astype(np.uint8)
    return chosen


def _garbled_from(start: int, access: Access) -> list[Array]:
    garbage = _garbage(np.arange(4)).view(np.uint32) & np.uint32((1 << 8 * min(access.size, 4)) - 1)
    return [np.where(access.places >= start, garbage, each) for each in access.values]


def _disturbance(readings: Sequence[Reading]) -> Callable[[Access], list[Array]]:
    def disturb(access: Access) -> list[Array]:
        values = list(access.values)
        for reading in readings:
            keys = reading.places << 24 | reading.lanes
            order = keys.argsort()
            for byte in range(0, access.size, reading.unit):
                wanted = access.places + byte << 24 | access.lanes + access.first_lane
                at = order[np.searchsorted(keys, wanted, sorter=order) % len(keys)]
                shift, old = 8 * (byte & 3), values[byte >> 2]
                new = old & ~np.uint32((1 << 8 * reading.unit) - 1 << shift) | reading.values[at] << shift
                values[byte >> 2] = np.where(keys[at] == wanted, new, old)
        return values

    return disturb


class Examiner:
    """Runs launches of one kernel. A read of doubtful data is a fault only if other data would change the results."""

    def __init__(self, subject: Subject, extend: Extender | None = None, knows_shared: bool = True) -> None:
        """With `extend`, buffers have no known end."""
        self.subject, self.extend, self._knows_shared = subject, extend, knows_shared
        self.cost = 0
        self.blames = extend is None
        """Whether to spend runs on finding which of many uninitialised reads is the one that matters."""
        self.pointer_sites: set[int] = set()
        self.prepare: Callable[[Emulator], object] | None = None
        """Is called before each run."""
        self.observe: Callable[[Run], object] | None = None
        """Gives what a trial is to keep of the memory that its launch left."""

    def run(self, plan: Plan, max_sweeps: int | None, trace: Trace | None = None) -> Run:
        """Traces the last of the plan's launches."""
        subject, trace, unknown = self.subject, trace or Trace(), None
        trace.shared_slack = _MOST_DYNAMIC if subject.may_use_dynamic and not self._knows_shared else _OVERRUN
        emulator = Emulator(plan, None, MAX_STEPS, subject.program)
        emulator.max_sweeps = max_sweeps
        if extend := self.extend:
            for name in plan.buffers:
                emulator.region(name).extend = functools.partial(extend, name)
        set_up(plan, emulator)
        if self.prepare:
            self.prepare(emulator)
        try:
            for number, step in enumerate(plan.steps, 1):
                emulator.trace = trace if number == len(plan.steps) else None
                if emulator.launch(step, [packed(each, emulator) for each in step.arguments]):
                    break
        except NotModelledError as error:
            unknown = error.reason
        lanes = emulator.threads.count if emulator.threads else 0
        self.cost += _SET_UP_COST + emulator.sweeps * (_LANES_PER_STEP + lanes) // _LANES_PER_STEP
        written = {
            each.region: None
            for each in trace.accesses
            if each.touch in (Touch.WRITE, Touch.ATOMIC, Touch.SWAP)
        }
        memory = {
            each.name: each.data[: each.reached].tobytes()
            for each in written
            if each.space in (Space.BUFFER, Space.DEVICE)
        }
        return Run(
            emulator, trace, unknown, (memory, emulator.printed, emulator.fault and emulator.fault.cause)
        )

    def examine(self, plan: Plan, max_sweeps: int | None = None, diverged: bool = False) -> Trial:
        run, step = self.run(plan, max_sweeps, Trace(diverged=diverged)), plan.steps[-1]
        emulator, trace, subject = run.emulator, run.trace, self.subject
        threads, width = emulator.threads, padded(step.block)
        assert threads is not None
        observed = self.observe(run) if self.observe else None
        self.cost += trace.volume // _WORDS_PER_STEP
        shared = max(
            (each.region.reached for each in trace.accesses if each.region.space is Space.SHARED), default=0
        )
        stop = emulator.fault

        def matters(other: Trace) -> bool:
            other.diverged = diverged
            return self.run(plan, max_sweeps, other).left != run.left

        faults, judged = (
            self._stop_faults(run),
            stop is None
            or stop.cause is Cause.DEADLOCK
            or (stop.cause is Cause.STEP_LIMIT and not self.extend),
        )
        conflicts = find_conflicts(trace, width, subject.sites.polls) if judged else []
        self.cost += _CONFLICT_COST * len(conflicts)
        loud = [each for each in conflicts if not each.silent]
        if judged and faults:  # what led to a deadlock says more than it does
            faults = [each.fault for each in loud if each.fault.problem is Problem.IN_FLIGHT] or faults
        elif judged:
            faults = self._traced_faults(
                trace, loud, threads.grid.shared_bytes if self._knows_shared else None, matters
            )
        overran = any(each.problem is Problem.OUT_OF_BOUNDS for each in faults)
        dynamic = shared - subject.static_end if subject.may_use_dynamic and not overran else 0
        return Trial(
            list({each.key: each for each in reversed(faults)}.values())[::-1],
            {each.fault.sites for each in conflicts},
            width,
            trace.executed,
            trace.repeated,
            trace.compared,
            Halt(stop.cause, stop.reason, threads.address, _buffer(stop.region), stop.offset)
            if stop
            else None,
            run.unknown,
            bool(run.left[0] or (run.left[1] and not subject.sites.stores)),
            {name: emulator.region(name).reached for name in plan.buffers},
            max(dynamic, 0),
            emulator.sweeps,
            [
                (each.site, name, np.unique(each.places).tolist())
                for each in trace.accesses
                if stop and each.site in self.pointer_sites and (name := _buffer(each.region))
            ],
            _phases(trace),
            observed,
        )

    def _stop_faults(self, run: Run) -> list[Fault]:
        stop, threads = run.emulator.fault, run.emulator.threads
        if stop is None or threads is None:
            return []
        region, party = stop.region, Party(threads.address, threads.first_lane + (stop.lane or 0))
        if stop.cause is Cause.NO_ALLOCATION and not self.extend:
            return [Fault(Problem.OUT_OF_BOUNDS, (party,), offset=stop.offset)]
        if stop.cause not in _PROBLEMS:
            return []
        if region is None:
            waiting = [
                Party(each.site, threads.first_lane + lowest(lanes))
                for each, lanes in threads.arrived.items()
            ]
            others = [each for each in waiting if each.site != party.site and stop.cause is Cause.DEADLOCK]
            return [Fault(_PROBLEMS[stop.cause], (party, *others[:1]), Span.WARP)]
        if region.extend and (stop.cause is Cause.OUT_OF_BOUNDS or not 0 <= stop.offset < region.size):
            return []
        if self.extend and region.name.startswith(_COMPILERS_TABLES):
            return []  # a guessed object has no valid table of virtual functions
        limit = threads.grid.shared_bytes if region.space is Space.SHARED else region.size
        return [
            Fault(
                _PROBLEMS[stop.cause],
                (party,),
                Span.THREAD,
                region.space,
                region.name,
                stop.offset,
                stop.size,
                limit,
            )
        ]

    def _traced_faults(
        self, trace: Trace, conflicts: list[Conflict], end: int | None, matters: Callable[[Trace], bool]
    ) -> list[Fault]:
        """Of several kinds, only the kind that the others are likely to follow from."""
        overruns = detectors.shared_overruns(trace, self.subject, end)
        if stores := [each for each in overruns if each.parties[0].touch is not Touch.READ]:
            return stores
        strays = list(detectors.variable_overruns(trace, self.subject))
        if stores := [each for each in strays if each.parties[0].touch is not Touch.READ]:
            return stores
        if barriers := [
            *detectors.divergent_barriers(trace, self.subject),
            *detectors.outside_masks(trace, self.subject.sites.signalling(OUTSIDE_MASK)),
        ]:
            return barriers
        if collisions := [
            each.fault for each in conflicts if each.fault.is_collision and each.fault.space is Space.SHARED
        ]:
            return sorted(collisions, key=lambda each: each.span)
        faults = list(detectors.early_reads(trace, self.subject))
        for spaces in ((Space.SHARED,), (Space.BUFFER, Space.DEVICE)):
            faults += _harmful([each for each in conflicts if each.fault.space in spaces], matters)
        if not any(each.space is Space.SHARED for each in faults):
            beyond = {each.parties[0].site: each for each in overruns}
            faults += [
                beyond.get(each.parties[0].site, each)
                for each in _used(detectors.unwritten_reads(trace), matters, self.blames)
            ]
        garbled = {each.parties[0].site: functools.partial(_garbled_from, each.limit) for each in strays}
        faults += strays if strays and matters(Trace(disturb={**garbled})) else []
        absent = detectors.absent_lanes(trace)
        return faults + (absent[:1] if absent and matters(Trace(disturb_shuffles=True)) else [])


def _harmful(conflicts: Sequence[Conflict], matters: Callable[[Trace], bool]) -> list[Fault]:
    def matter(some: Sequence[Conflict]) -> bool:
        readings: dict[int, list[Reading]] = defaultdict(list)
        for each in some:
            if each.reading:
                readings[each.reading.site].append(each.reading)
        return bool(readings) and matters(
            Trace(disturb={site: _disturbance(own) for site, own in readings.items()})
        )

    conflicts = sorted(
        conflicts, key=lambda each: (each.fault.problem is Problem.RACE, each.fault.span != Span.BLOCK)
    )
    writes = [each.fault for each in conflicts if not each.reading]
    if any(each.is_collision for each in writes):  # whatever else races there, the launch may be to blame
        return [each for each in writes if each.is_collision]
    found = [each.fault for each in conflicts] if matter(conflicts) else writes
    return [each for each in found if each.problem is Problem.IN_FLIGHT] or found


def _used(reads: Sequence[Unwritten], matters: Callable[[Trace], bool], blames: bool) -> list[Fault]:
    def matter(some: Sequence[Unwritten]) -> bool:
        def fill(region: Region) -> None:
            own = [places for each in some if each.fault.space is region.space for places in each.places]
            places = np.concatenate(own) if own else np.zeros(0, np.int64)
            places = places[places < len(region.data)]
            region.data[places] = _garbage(places)

        return matters(Trace(garbage=fill))

    if not reads or not matter(reads):
        return []
    for _ in range(_MOST_BLAMED if blames or len(reads) <= 2 else 0):
        if len(reads) > 1:
            half = len(reads) // 2
            reads = reads[:half] if matter(reads[:half]) else reads[half:]
    return [reads[0].fault]
