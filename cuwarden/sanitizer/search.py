"""Looks for launches that run as much of a kernel as they can, and that are clean if any is."""

from __future__ import annotations

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from cuwarden.emulator.memory import LANES, Cause
from cuwarden.emulator.trace import Trace
from cuwarden.launch.values import Array, BadValueError, storage
from cuwarden.sanitizer.assumption import NOTHING, Assumption
from cuwarden.sanitizer.constants import unset_constants
from cuwarden.sanitizer.faults import Fault, Problem, Span
from cuwarden.sanitizer.guess import LARGEST_BUFFER, Guess, Guesser
from cuwarden.sanitizer.judging import Attempt, Judge
from cuwarden.sanitizer.moves import Moves
from cuwarden.sanitizer.roles import Roles, roles_of
from cuwarden.sanitizer.subject import Subject
from cuwarden.sanitizer.trial import Examiner, Run


@dataclass(frozen=True, slots=True)
class Effort:
    """In emulated steps, so that the answer is the same on every machine."""

    coverage: int
    """For reaching more code; and as much again for each 500 instructions."""
    launch: int
    """For one launch, beside two for each instruction."""
    least_gain: float
    """The share of the code for which another launch is worth trying."""
    acquittal: int
    """For finding a clean launch, before a fault is called an error."""


EFFORTS = {
    "low": Effort(600, 2_000, 0.1, 60_000),
    "default": Effort(1_500, 4_000, 0.02, 150_000),
    "high": Effort(50_000, 50_000, 0, 1_500_000),
}
_MOST_REPAIRS, _MOST_TRIES_AT_SITE, _MOST_SHRINKS = 16, 24, 16
_MOST_REPEATS, _MANY_SHAPES = 3, 3
_LONGER = 8
"""A launch that takes so many times as long is not like another."""
_ZEAL = 16
"""How many times the usual effort goes into a kernel of which nothing has been reached."""


def _cause(attempt: Attempt) -> Cause | None:
    return attempt.trial.stop.cause if attempt.trial.stop else None


class Search:
    def __init__(
        self, subject: Subject, effort: Effort, assumption: Assumption = NOTHING, roles: Roles | None = None
    ) -> None:
        self.subject, self._effort = subject, effort
        self.guesser = guesser = Guesser(subject, roles or roles_of(subject), assumption)
        # Given roles are for running two builds alike, whose variables may differ.
        constants = [] if roles else unset_constants(subject)
        guesser.variables = {each.symbol: each.table for each in constants}
        self.judge, self.moves = Judge(guesser, constants), Moves(guesser)
        self.examiner = Examiner(subject, self._extend, guesser.stated_shared is not None)
        self.examiner.pointer_sites = {each.site for each in guesser.roles.chained}
        self._may_have_one_block = not (roles or assumption.grid)
        """Between two builds, the base shows whether it needs that."""
        self.attempts: list[Attempt] = []
        self.executed: dict[int, int] = {}
        """By site, the lanes that executed it in any launch that ran to its end or to a fault."""
        self._examined: dict[int, int] = {}
        """The same, less the launches in which a gross fault may hide others."""
        self._repeated: set[int] = set()
        self._tried: dict[tuple[object, ...], Attempt] = {}
        self._guess: Guess | None = None
        self._acquitting = 0
        self._fruitless: Counter[Attempt] = Counter()
        """How often steering from each has given nothing new."""
        self._accused: list[Attempt] = []
        """Those for which no better launch was found."""

    def _extend(self, name: str, end: int) -> Array | None:
        assert self._guess is not None
        size = storage(self.guesser.roles.targets[name].dtype).itemsize
        with contextlib.suppress(BadValueError):  # a rising fill has outgrown its type
            if end <= LARGEST_BUFFER:
                return self.guesser.initial(name, self._guess, -(-end // size)).view(np.uint8)
        return None

    def run(self, guess: Guess, sweeps: int, trace: Trace | None = None) -> Run:
        """A launch that is not examined, and does not count as an attempt."""
        self._guess, trace = guess, trace or Trace()
        trace.diverged = guess.diverged
        return self.examiner.run(self.guesser.plan(guess), sweeps, trace)

    def _is_precondition(self, fault: Fault) -> bool:
        """Whatever other launches show."""
        one_block = self._may_have_one_block and self.judge.wants_one_block(fault)
        return fault.in_lockstep or one_block or self.judge.rests_on_layout(fault)

    def attempt(self, guess: Guess, sweeps: int | None = None) -> Attempt:
        key = self.guesser.key(guess)
        if key not in self._tried:
            self._guess = guess
            sweeps = sweeps or (self._effort.launch + 2 * len(self.subject.code)) * guess.patience
            trial = self.examiner.examine(self.guesser.plan(guess), sweeps, guess.diverged)
            others = [
                each
                for each in trial.faults
                if self.guesser.fixed_block or not self.judge.wants_one_row(each, guess.block, trial)
            ]
            faults = tuple(each for each in others if not self._is_precondition(each))
            one_row = len(others) < len(trial.faults)
            self._tried[key] = attempt = Attempt(guess, trial, faults, self.guesser.is_odd(guess), one_row)
            self.attempts.append(attempt)
            if trial.finished and attempt.grossness <= 1:
                self._repeated |= trial.repeated
                for site, lanes in trial.executed.items():
                    self._examined[site] = self._examined.get(site, 0) | lanes
            if trial.finished or faults:
                for site, lanes in trial.executed.items():
                    self.executed[site] = self.executed.get(site, 0) | lanes
        return self._tried[key]

    def _new(self, guesses: Iterable[Guess]) -> Iterator[Guess]:
        return (each for each in guesses if self.guesser.key(each) not in self._tried)

    def _repaired(self, guess: Guess, tries: int, sweeps: int | None = None) -> Attempt:
        """Changes a guess until its launch ends, or ends at a fault."""
        attempt = self.attempt(guess, sweeps)
        options = self._new(self.moves.past_stop(attempt))
        for _ in range(tries):
            if attempt.faults or attempt.trial.stop is None or (option := next(options, None)) is None:
                break
            other = self.attempt(option, sweeps)
            further = other.trial.stop is None or (
                len(other.trial.executed) > len(attempt.trial.executed) and not other.faults
            )
            further |= bool(other.faults) and other.faults[0].problem is not Problem.MISALIGNED
            further |= _cause(other) is Cause.STEP_LIMIT is not _cause(attempt)
            if further or option.margins != attempt.guess.margins or option.links != attempt.guess.links:
                attempt, options = other, self._new(self.moves.past_stop(other))
        return attempt

    def excuse(self, fault: Fault, faulty: Attempt) -> Attempt | None:
        excusing = (each for each in self.attempts if self.judge.excuses(each, fault, faulty))
        return min(excusing, key=self.judge.badness, default=None)

    def _acquitted(self, attempt: Attempt) -> Attempt:
        """The least faulty launch that could be found near this one."""
        start, excused = self.examiner.cost, True
        while excused and attempt.faults and not attempt.odd:
            fault = attempt.faults[0]
            better = next(filter(None, (self.excuse(each, attempt) for each in attempt.faults)), None)
            for guess in self._new(self.moves.without(attempt, fault)) if better is None else ():
                if self._acquitting + self.examiner.cost - start > self._effort.acquittal:
                    break
                other = self._repaired(
                    guess, 1, _LONGER * attempt.trial.sweeps if attempt.trial.finished else None
                )
                if any(self.judge.excuses(other, each, attempt) for each in attempt.faults):
                    better = other
                    break
            attempt, excused = better or attempt, better is not None
        self._acquitting += self.examiner.cost - start
        return attempt

    def settled(self, guess: Guess, tries: int, sweeps: int | None = None) -> Attempt:
        attempt = self._repaired(guess, tries, sweeps)
        if attempt.needs_one_row:
            row = replace(attempt.guess, block=(math.prod(attempt.guess.block), 1, 1))
            attempt = self._repaired(row, tries, sweeps) if self.subject.allows(row.block) else attempt
        seen = {fault.key for each in self._accused for fault in each.faults}
        if not all(each.key in seen for each in attempt.faults):
            attempt = self._acquitted(attempt)
            self._accused.append(attempt)
        return attempt

    @property
    def coverage(self) -> float:
        return sum(1 for site in self.subject.code if self.executed.get(site)) / len(self.subject.code)

    @property
    def _stored(self) -> bool:
        return any(each.trial.stored and (each.trial.finished or each.faults) for each in self.attempts)

    def _base(self, site: int) -> Attempt:
        """The launch to change, so that a site's guard comes out the other way."""
        reaching = (each for each in self.attempts if site in each.trial.executed)
        return min(
            reaching,
            key=lambda each: (
                not each.trial.finished,
                self.judge.badness(each),
                each.odd,
                -len(each.trial.executed),
            ),
        )

    def _steered(self, base: Attempt, aims: Collection[int], least: float) -> Iterator[Guess]:
        """A launch that has been tried costs no steps, so only a few may be proposed again."""
        while self._fruitless[base] < _MOST_REPEATS:
            guess = self.moves.steering.further(
                base, self._examined or self.executed, self._repeated, aims, least
            )
            if guess is None:
                self._fruitless[base] = _MOST_REPEATS
            elif self.guesser.key(guess) in self._tried:
                self._fruitless[base] += 1
            else:
                yield guess

    def explore(self, aims: Collection[int] = ()) -> None:
        """With `aims`, some sites, the search ends once it has run them all."""
        size, effort = len(self.subject.code), self._effort
        self._fruitless.clear()
        first = self.guesser.first()
        self.settled(first, _MOST_REPAIRS)
        endless = [each for each in self.attempts if _cause(each) is Cause.STEP_LIMIT]
        if endless and not self._stored:
            shortest = min(endless, key=lambda each: sum(each.guess.numbers.values()) or math.inf).guess
            self.settled(
                replace(shortest, grid=self.guesser.assumption.grid or (1, 1, 1), patience=_LONGER), 0
            )
        start = self.examiner.cost - self._acquitting
        options: dict[int, Iterator[Guess]] = {}
        tries: Counter[int] = Counter()
        while not aims or not all(self.executed.get(site) for site in aims):
            stored = self._stored
            missing = 1 - self.coverage if stored and not aims else 1
            if self.examiner.cost - self._acquitting - start > effort.coverage * (1 + size / 500) * (
                1 + _ZEAL * missing**2
            ):
                break
            worth = {
                site: gain / (1 + tries[site])
                for site, gain in self.moves.frontier(self._examined or self.executed, self._repeated)
                if tries[site] < _MOST_TRIES_AT_SITE
            }
            site = max(worth, key=worth.__getitem__, default=None)
            if site is None or (stored and not aims and worth[site] < effort.least_gain * size):
                break
            if site not in options:
                base, least = self._base(site), effort.least_gain * size * stored
                options[site] = self._new(
                    chain(self._steered(base, aims, least), self.moves.toward(base, site))
                )
            guess = next(options[site], None)
            tries[site] += 1 if guess else _MOST_TRIES_AT_SITE
            if guess:
                reached = len(self._examined)
                longest = max((each.trial.sweeps for each in self.attempts if each.trial.finished), default=0)
                limit = 2 * longest + 2 * size + effort.launch // 4
                self.settled(guess, 0 if self.guesser.is_odd(guess) else 3, limit if longest else None)
                if len(self._examined) > reached:  # the next change starts from the launch that got further
                    del options[site]

    def probe(self) -> None:
        """Only to learn preconditions, so a fault in these launches needs no search for an excuse."""
        clean = next((each for each in self.attempts if each.clean and each.trial.stored), None)
        if clean and clean.trial.sweeps * 4 < self._effort.coverage:
            for guess in self._new(self.moves.unfriendly(clean.guess)):
                self.attempts[-1] = replace(self.attempt(guess, _LONGER * clean.trial.sweeps), odd=True)

    def _follows_shape(self, attempt: Attempt) -> bool:
        """Whether its faults are gross ones that other blocks of unknown shape trade for others.

        Then none of the blocks that were tried may be the right one.
        """
        guesser, tiles = self.guesser, self.subject.sites.tiling.tiles
        if guesser.fixed_block or not any(guesser.roles.thread_axes[1:]) or {0, 1} <= tiles.keys():
            return False
        if not (guesser.roles.thread_axes[2] or all(map(self.judge.is_gross, attempt.faults))):
            return False
        sites = {site for each in attempt.faults for site in each.sites}
        others = (each for each in self.attempts if each.faults and each.guess.block != attempt.guess.block)
        return any(
            # A launch that hangs shows nothing of what would have followed.
            all(
                fault.problem is not Problem.DEADLOCK and sites.isdisjoint(fault.sites)
                for fault in each.faults
            )
            for each in others
        )

    def _lasting_handovers(self, faulty: Sequence[Attempt]) -> list[tuple[Fault, Attempt]]:
        """Races that a wrong block cannot explain, though it may explain a launch's other faults.

        They show with three shapes of block, or with one of the size that the kernel states.
        """
        showing: dict[object, list[tuple[Fault, Attempt]]] = defaultdict(list)
        for attempt in sorted(faulty, key=lambda each: (each.grossness, len(each.kinds))):
            for fault in filter(self.judge.is_handover, attempt.faults):
                showing[fault.key].append((fault, attempt))

        def lasts(shown: Sequence[tuple[Fault, Attempt]]) -> bool:
            (fault, least), blocks = shown[0], {attempt.guess.block for _, attempt in shown}
            stated = least.grossness == 1 and math.prod(least.guess.block) == self.subject.bound
            given = least.guess.numbers, least.guess.fills
            reshaped = (each for each in self.attempts if (each.guess.numbers, each.guess.fills) == given)
            mended = any(each.clean and not each.is_tiny for each in reshaped)
            return (stated or len(blocks) >= _MANY_SHAPES) and not (mended or self.excuse(fault, least))

        return [each[0] for each in showing.values() if lasts(each)]

    def errors(self) -> list[tuple[Fault, Attempt]]:
        """Each fault that nothing excuses, with the least faulty launch that shows it."""
        found: dict[object, tuple[Fault, Attempt]] = {}

        def plausibility(attempt: Attempt) -> tuple[object, ...]:
            """A block whose warps keep out of each other's way is the likelier to be right."""
            block, spans = attempt.guess.block, (each.span for each in attempt.faults)
            apart = block[1] > 1 and math.prod(block) > LANES and max(spans) is Span.WARP
            return attempt.is_tiny, self.judge.badness(attempt), not apart

        faulty = sorted((each for each in self.attempts if each.faults and not each.odd), key=plausibility)
        best = None
        for attempt in faulty:
            rank = self.judge.badness(attempt), attempt.guess.block
            excused = (self.excuse(each, attempt) for each in attempt.faults)
            if best in (None, rank) and not (any(excused) or self._follows_shape(attempt)):
                best = rank
                for fault in attempt.faults:
                    found.setdefault(fault.key, (fault, attempt))
        return list(found.values()) or self._lasting_handovers(faulty)

    def smallest(self, fault: Fault, attempt: Attempt) -> tuple[Fault, Attempt]:
        """These launches are no evidence: in a small one a fault may vanish by luck."""
        known, guesses = len(self.attempts), self.moves.smaller(attempt.guess)
        if fault.problem is Problem.UNINITIALISED:
            self.examiner.blames, self._tried = True, {}
            attempt = self.attempt(attempt.guess)
            fault = next((each for each in attempt.faults if each.problem is fault.problem), fault)
        for _ in range(_MOST_SHRINKS):
            if (guess := next(guesses, None)) is None:
                break
            other = self.attempt(guess)
            same = next((each for each in other.faults if each.key == fault.key), None)
            if same and self.judge.badness(other) <= self.judge.badness(attempt) and same.span == fault.span:
                fault, attempt, guesses = same, other, self.moves.smaller(guess)
        del self.attempts[known:]
        return fault, attempt
