"""Whether a fault is the kernel's or the guess's.

A fault is an error only if no *comparable* launch is free of it: one that runs the same instructions in as many
warps, blocks and trips of a loop, up to two of each. Otherwise it shows a precondition of the kernel.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from cuwarden.analysis.uses import union
from cuwarden.emulator.lanes import lowest
from cuwarden.emulator.memory import LANES, PARAMETERS, Space
from cuwarden.emulator.threads import padded
from cuwarden.ir.ops import THREAD_AXES, Op
from cuwarden.launch.launch_file import Shape
from cuwarden.sanitizer.constants import Constant
from cuwarden.sanitizer.faults import Fault, Problem, Span
from cuwarden.sanitizer.guess import Fill, Guess, Guesser
from cuwarden.sanitizer.roles import Role, Target
from cuwarden.sanitizer.trial import Trial

_BETWEEN_THREADS = (Problem.RACE, Problem.IN_FLIGHT)
_OF_ONE_ACCESS = (Problem.OUT_OF_BOUNDS, Problem.UNINITIALISED, Problem.MISALIGNED)


@dataclass(frozen=True, eq=False)
class Attempt:
    """An unrolled race gives hundreds of faults, and each is held against every attempt, so summaries are kept."""

    guess: Guess
    trial: Trial
    faults: tuple[Fault, ...]
    """Those of the trial that the kernel may have to answer for."""
    odd: bool
    needs_one_row: bool = False
    """Its rows use the same shared memory. That is a precondition, and may hide other faults."""

    @functools.cached_property
    def kinds(self) -> set[tuple[object, ...]]:
        return set(map(_kind, self.faults))

    @functools.cached_property
    def grossness(self) -> int:
        return max(map(_grossness, self.faults), default=0)

    @functools.cached_property
    def blocks_collide(self) -> bool:
        return any(each.is_collision and each.span is Span.GRID for each in self.faults)

    @functools.cached_property
    def sites_by_fault(self) -> set[frozenset[int]]:
        return {each.sites for each in self.faults}

    @functools.cached_property
    def suspect_sites(self) -> set[int]:
        """Of all the trial's faults, preconditions too."""
        return {site for each in self.trial.faults for site in each.sites}

    @property
    def is_tiny(self) -> bool:
        """Few kernels are written for less than a warp."""
        return math.prod(self.guess.block) < LANES

    @property
    def clean(self) -> bool:
        return self.trial.finished and not (self.faults or self.needs_one_row)


def _spans(trial: Trial, sites: Iterable[int]) -> set[Span]:
    """How far apart two threads are that execute these sites."""
    lanes, found, blocks = 0, {Span.THREAD}, 0
    for site in sites:
        lanes |= trial.executed.get(site, 0)
    while lanes:
        own, lanes = lanes & (1 << trial.width) - 1, lanes >> trial.width
        blocks += bool(own)
        if own & own - 1:
            found.add(Span.WARP)
        if own and own >> (lowest(own) // LANES + 1) * LANES:
            found.add(Span.BLOCK)
    return found | {Span.GRID} if blocks > 1 else found


def _kind(fault: Fault) -> tuple[object, ...]:
    return fault.problem, fault.is_overlap, fault.space


def _grossness(fault: Fault) -> int:
    """How likely a wrong block is to give it. A launch is examined no further once it shows a gross one."""
    if fault.problem in (Problem.OUT_OF_BOUNDS, Problem.MISALIGNED):
        return 4
    if fault.is_overlap and fault.space is Space.SHARED:
        return 3
    return 1 if fault.problem in (*_BETWEEN_THREADS, Problem.BEFORE_GRID_WAIT) else 2


def _is_constant(fill: Fill | None) -> bool:
    return fill is not None and fill.fill != "arange" and fill.high - fill.low <= 1


class Judge:
    def __init__(self, guesser: Guesser, constants: Iterable[Constant]) -> None:
        self._subject, self._roles, self._sites = guesser.subject, guesser.roles, guesser.subject.sites
        self._floats = [name for name, each in self._roles.targets.items() if "float" in each.dtype]
        self._constants = union(each.bits for each in constants)
        self._copies: dict[int, list[int]] = {}
        self._lacking: dict[Attempt, bool] = {}
        self._has_barrier = self._sites.has(Op.BARRIER)
        self._work_alone = not self._sites.has(Op.BARRIER, Op.WARP, Op.TENSOR)
        self._fits_any_block = self._work_alone and not self._subject.bound
        """Its threads do not work together, so its block may be as small as a tile of 5x5."""
        stated = max(self._subject.bound or 0, math.prod(self._sites.tiling.tiles.values()))
        self._needs_warps = stated >= LANES or self._sites.has(Op.WARP, Op.TENSOR)

    def rests_on_constants(self, fault: Fault) -> bool:
        """Whether guessed sizes in constant memory may be what led to it."""
        if not self._constants or not self.is_gross(fault):
            return False
        sites = self._sites
        addresses = union(sites.address_inputs(each) for each in fault.sites if each in sites.events)
        return bool(self._constants & (addresses | union(map(sites.guard_inputs, sites.guards))))

    def rests_on_table(self, fault: Fault) -> bool:
        """Whether it reads past an array among the parameters at an index from memory, as by an atom's type.

        The host fills both, and no guess knows how many entries it uses.
        """
        if fault.problem is not Problem.OUT_OF_BOUNDS or fault.region != PARAMETERS:
            return False
        varying = self._address(fault) & self._sites.dependence.varying
        return bool(varying) and not varying & ~self._sites.dependence.loaded

    def wants_one_block(self, fault: Fault) -> bool:
        """Whether each block stores its result in one place that nothing reads, as a reduction's last pass would."""
        target, dependence = (
            self._roles.targets.get(fault.region.removeprefix("buffer ")),
            self._sites.dependence,
        )
        if not (fault.is_collision and fault.span is Span.GRID and target):
            return False
        return not target.loaded and not self._address(fault) & dependence.varying

    def wants_one_row(self, fault: Fault, block: Shape, trial: Trial) -> bool:
        """Whether threads that never work together share a slot of shared memory only because they share a column."""
        if fault.problem is not Problem.RACE or fault.space is not Space.SHARED or not self._work_alone:
            return False
        # A thread that reads a slot which it never writes is waiting for another row.
        if not all(
            trial.executed.get(site, 0) >> each.lane & 1 for site in fault.sites for each in fault.parties
        ):
            return False
        columns = {each.lane % padded(block) % block[0] for each in fault.parties}
        across, dependence = self._address(fault), self._sites.dependence
        return len(columns) == 1 and across & dependence.threads == dependence.bits[THREAD_AXES[0]]

    def rests_on_layout(self, fault: Fault) -> bool:
        """Whether it is a race at an address that data decide, or a stride and other arguments.

        No guess can be sure to keep such rows or indices apart, so this is always a precondition.
        """
        if self.rests_on_constants(fault) or self.rests_on_table(fault):
            return True
        if fault.problem is not Problem.RACE:
            return False
        value = self._address(fault)
        fields, sources = self._roles.integers(value), self._integer_sources(value)
        if fault.space is not Space.BUFFER:  # as with the rows of a sparse matrix, which must be sorted
            own = (self._integer_sources(self._sites.address_inputs(site)) for site in fault.sites)
            return fault.is_overlap and all(any(each.indexes_global for each in some) for some in own)
        # A histogram's bins are too few to keep apart, whatever the host does.
        binned = sources and all(each.dtype in ("uint8", "int8") for each in sources)
        if value & self._sites.dependence.loaded and not binned:
            return True
        if any(each.role is Role.DIVIDER and each.bits & value for each in self._roles.fields):
            return True
        return len(fields) > 2 or (len(fields) > 1 and any(each.role is not Role.EXTENT for each in fields))

    def _address(self, fault: Fault) -> int:
        value = 0
        for site in fault.sites:
            value |= self._sites.address_inputs(site)
        return value

    def _integer_sources(self, value: int) -> list[Target]:
        return [each for each in self._roles.targets.values() if each.loaded & value and "int" in each.dtype]

    def is_gross(self, fault: Fault) -> bool:
        return (
            fault.problem in _OF_ONE_ACCESS
            or fault.is_overlap
            or (fault.problem is Problem.RACE and fault.space is Space.BUFFER)
        )

    def is_handover(self, fault: Fault) -> bool:
        """Whether one warp reads shared memory that another writes, as where a barrier is missing."""
        return fault.is_between_warps and not (fault.is_overlap or self._sites.is_lock_free)

    def _is_guessed(self, fault: Fault) -> bool:
        """Whether guessed indices in memory decide where it happens."""
        return fault.space is not None and bool(self._integer_sources(self._address(fault)))

    def _lacks_barrier(self, faulty: Attempt) -> bool:
        """Whether its only faults are races of two instructions in two warps, although its indices are in order.

        A wrong block or wrong indices also make threads meet at one instruction, or within a warp.
        """
        if faulty in self._lacking:
            return self._lacking[faulty]
        fills = faulty.guess.fills
        indices = (
            name for name, each in self._roles.targets.items() if each.indexes_global and name in fills
        )
        self._lacking[faulty] = (
            self._has_barrier
            and self._subject.bound in (None, math.prod(faulty.guess.block))
            and all(fills[name].fill == "arange" for name in indices)
            and all(
                each.is_between_warps and not (each.is_overlap and self._sites.are_unrolled(each.sites))
                for each in faulty.faults
            )
        )
        return self._lacking[faulty]

    def _alike(self, site: int, trial: Trial) -> list[int]:
        """The copies of an access that a launch ran. An unrolled loop has many, and short launches skip some."""
        subject = self._subject
        if site not in self._copies:
            line = subject.source(site)
            self._copies[site] = [each for each in self._sites.alike(site) if subject.source(each) == line]
        return [each for each in self._copies[site] if trial.executed.get(each)]

    def _is_emptier(self, fault: Fault, faulty: Attempt, other: Attempt) -> bool:
        """Whether a launch lacks the second trip, the data or the neighbour that a read and a write need to race."""
        trial, blocks = other.trial, (faulty.guess.block, other.guess.block)
        if fault.sites & faulty.trial.repeated - trial.repeated:
            return True
        if any(faulty.guess.fills.get(name) != other.guess.fills.get(name) for name in self._floats):
            return True  # no host can promise the signs or sizes of its data
        if any(
            _is_constant(other.guess.fills.get(name)) > _is_constant(faulty.guess.fills.get(name))
            for name in self._roles.targets
        ):
            return True  # with one value everywhere, rows are empty and writes change nothing
        order = [each.site for each in fault.parties]
        if faulty.trial.follows(*order) and not trial.follows(*order):
            return True
        if fault.span is Span.GRID:
            return False
        if blocks[0] != blocks[1]:
            return any(now == 1 < before for before, now in zip(*blocks, strict=True))
        ran = ((trial.executed[each.site], each.lane) for each in fault.parties)
        return not all((lanes >> lane | lanes >> lane % trial.width) & 1 for lanes, lane in ran)

    def comparable(self, fault: Fault, faulty: Attempt, other: Attempt) -> bool:
        trial = other.trial
        if fault.is_collision and fault.space is Space.BUFFER and self._fits_any_block:
            apart = Span.GRID if fault.span is Span.GRID else Span.WARP
            return math.prod(other.guess.block) >= LANES // 2 and apart in _spans(trial, fault.sites)
        needs_warps = self._needs_warps or fault.space not in (Space.SHARED, Space.BUFFER)
        if math.prod(other.guess.block) < min(LANES, math.prod(faulty.guess.block)) and needs_warps:
            return False
        sites = [each for each in fault.sites if trial.executed.get(each)]
        if self._lacks_barrier(faulty) and (  # no host can promise the lengths of its rows
            len(sites) < len(fault.sites)
            or other.guess.fills != faulty.guess.fills
            or (other.guess.block == faulty.guess.block and self._is_emptier(fault, faulty, other))
        ):
            return False
        if len(sites) < len(fault.sites):
            other_data = other.guess.fills != faulty.guess.fills and self._is_guessed(fault)
            if (
                not (fault.problem in _OF_ONE_ACCESS or fault.is_overlap or other_data)
                or not self._sites.kernel.has_loops
                or not (sites := self._alike(min(fault.sites), trial))
            ):
                return False
        elif (
            fault.problem in _BETWEEN_THREADS
            and not fault.is_overlap
            and self._is_emptier(fault, faulty, other)
        ):
            return False
        spans = _spans(trial, sites)
        if fault.problem not in _BETWEEN_THREADS:
            needed = _spans(faulty.trial, fault.sites)
            return Span.WARP in spans or (Span.WARP not in needed and needed & {Span.GRID} <= spans)
        if fault.span is Span.BLOCK and Span.BLOCK not in spans:
            # A kernel with no barrier, whose warps write over each other, may be written for a single warp.
            single = not self._has_barrier and (self._subject.bound or 0) <= LANES
            return single and fault.is_overlap and LANES // 2 < math.prod(other.guess.block) <= LANES
        return fault.span in spans

    def badness(self, attempt: Attempt) -> tuple[int, ...]:
        bound = self._subject.bound
        unstated = bool(attempt.faults) and bound is not None and bound != math.prod(attempt.guess.block)
        # Rows that run into each other are likelier to come from a guessed size than a missing barrier is.
        return bool(attempt.faults), unstated, attempt.grossness, len(attempt.kinds), attempt.blocks_collide

    def excuses(self, other: Attempt, fault: Fault, faulty: Attempt) -> bool:
        # One that was cut short has got past a fatal fault only if it made the trips that led to it.
        got_past = fault.is_fatal and not fault.sites & faulty.trial.repeated - other.trial.repeated
        passed = other.trial.finished or (got_past and other.trial.was_cut_short)
        if not passed or self.badness(other) >= self.badness(faulty):
            return False
        if other.needs_one_row and not faulty.needs_one_row:
            return False
        if _kind(fault) in other.kinds or (other.faults and other.is_tiny and not faulty.is_tiny):
            return False
        rows = all(each.guess.block[0] >= LANES for each in (other, faulty))
        resized = not fault.is_overlap and not other.guess.numbers.keys() <= faulty.guess.numbers.keys()
        alike = other.guess.block == faulty.guess.block or (fault.span is Span.WARP and rows)
        lucky = (
            (alike or resized or self.is_handover(fault))
            and fault.sites in other.trial.conflicts
            and not (self._is_guessed(fault) and (fault.is_overlap or fault.problem is not Problem.RACE))
        )
        if self._lacks_barrier(faulty):  # the accesses are still unordered, or race in another way
            lucky |= not faulty.sites_by_fault.isdisjoint(other.trial.conflicts)
            lucky |= not fault.sites.isdisjoint(other.suspect_sites)
        return not lucky and self.comparable(fault, faulty, other)
