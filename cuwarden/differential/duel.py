"""Runs one launch on both builds, and says whether they agree."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from cuwarden.differential.build import Build, left_by, observed
from cuwarden.differential.data import host_variables
from cuwarden.differential.footprint import Mismatch, contested
from cuwarden.differential.matching import Matching, Signature
from cuwarden.differential.rounding import beyond_rounding
from cuwarden.emulator.memory import LANES, Cause, Space
from cuwarden.emulator.threads import UNWRITTEN
from cuwarden.isa.sass_groups import FETCHING_ATOMICS
from cuwarden.launch.values import Array, storage
from cuwarden.sanitizer.assumption import Assumption
from cuwarden.sanitizer.faults import Problem
from cuwarden.sanitizer.guess import Fill, Guess
from cuwarden.sanitizer.judging import Attempt
from cuwarden.sanitizer.roles import Role
from cuwarden.sanitizer.search import Effort

_SLOWER, _HANGS, _LONGEST = 8, 256, 100_000
"""The head gets 8 times the base's steps at first. It hangs if 256 times are not enough."""
_LONGEST_TO_DECIDE = 500_000
"""Where that would be more than this, it gets `_LONGEST` to end in, and cannot be said to hang."""
_SIDES = {f"{name}Dim.{axis}": (name, at) for name in ("block", "grid") for at, axis in enumerate("xyz")}
_MOST_WAITS = 2
"""How often a slow head is waited for, with and without the steps to tell a hang.

Each wait may cost more than all the other launches."""


class Ending(Enum):
    EQUAL = auto()
    ROUNDED = auto()
    DIFFERENT = auto()
    FAULTED = auto()
    """The head faults, traps, hangs or is refused."""
    VOID = auto()
    """The launch shows nothing."""


@dataclass(frozen=True, slots=True)
class Bout:
    ending: Ending
    base: Attempt
    head: Attempt | None = None
    mismatches: Sequence[Mismatch] = ()
    doubt: str | None = None
    """Why a launch in which the builds did not agree is void."""
    is_moot: bool = False
    """A difference on it would not have counted, or not in full."""

    @property
    def agrees(self) -> bool:
        return self.ending in (Ending.EQUAL, Ending.ROUNDED)

    @property
    def accuses(self) -> bool:
        return self.ending in (Ending.DIFFERENT, Ending.FAULTED)

    @property
    def differs_in_vain(self) -> bool:
        return self.is_moot and self.ending is Ending.VOID and bool(self.mismatches)

    @property
    def is_lead(self) -> bool:
        """It counts for nothing, but the head did not do what the base did."""
        return self.ending is Ending.VOID and bool(self.head and (self.mismatches or self.head.trial.stop))

    @property
    def is_refused(self) -> bool:
        return self.ending is Ending.FAULTED and self.head_refuses

    @property
    def head_refuses(self) -> bool:
        """Whether it traps, or needs more alignment."""
        stop = self.head.trial.stop if self.head else None
        return stop is not None and stop.cause in (Cause.TRAP, Cause.MISALIGNED)

    @property
    def differs_by_zero(self) -> bool:
        """Whether only a division by zero in the base keeps its mismatches from counting."""
        return bool(self.doubt and self.mismatches) and observed(self.base).divides_by_zero

    @property
    def shows_unset_registers(self) -> bool:
        """Whether an element differs because a build stores a register that nothing has written."""

        def unset(values: Array) -> Array:
            found: Array = (values.view(np.uint32).reshape(len(values), -1) == UNWRITTEN).any(axis=1)
            return found

        return any(
            each.old.itemsize >= 4 and (unset(each.old) | unset(each.new)).any() for each in self.mismatches
        )

    @property
    def has_unordered_accesses(self) -> bool:
        """Whether the base has some, although they did no harm in its own order."""
        return self.ending is Ending.DIFFERENT and bool(self.base.trial.conflicts)

    @property
    def reshaped(self) -> bool:
        ours, theirs = self.base.guess, (self.head or self.base).guess
        return (ours.grid, ours.block) != (theirs.grid, theirs.block)

    @property
    def in_values(self) -> bool:
        """Whether some element that both builds write differs."""
        return any(each.in_both.any() for each in self.mismatches)


class Setting(NamedTuple):
    """For an argument that only one build has: a number times other arguments and sides of the launch."""

    number: float | None
    """None for a pointer that is not null."""
    factors: tuple[str, ...] = ()
    fill: Fill | None = None

    @property
    def restates_launch(self) -> bool:
        """Then any other value of the argument is a mistake of the host's."""
        return bool(self.factors) and all(each in _SIDES for each in self.factors)

    def __str__(self) -> str:
        if self.number is None:
            return "a buffer of its own"
        return " * ".join([f"{self.number:.9g}"] * (self.number != 1 or not self.factors) + [*self.factors])


def _with_settings(guess: Guess, settings: Mapping[str, Setting], known: Mapping[str, float]) -> Guess:
    sides = {name: getattr(guess, shape)[axis] for name, (shape, axis) in _SIDES.items()}
    numbers = {
        name: each.number * math.prod(known.get(factor, sides.get(factor, 1)) for factor in each.factors)
        for name, each in settings.items()
        if each.number is not None
    }
    return guess.with_numbers(numbers).with_fills(
        {name: each.fill for name, each in settings.items() if each.fill}
    )


def _uncontested(mismatch: Mismatch, shared: Array) -> Mismatch:
    places = (mismatch.indices * storage(mismatch.dtype).itemsize).clip(max=len(shared) - 1)
    return mismatch.where(mismatch.in_both & ~shared[places])


class Duel:
    def __init__(
        self, base: Signature, head: Signature, matching: Matching, effort: Effort, assumption: Assumption
    ) -> None:
        self.matching = matching
        self.head = Build(head.wiring, matching.head, effort, assumption)
        # A position is the head's, and the base may have that argument elsewhere.
        self.base = Build(
            base.wiring, matching.base, effort, replace(assumption, args=self.head.guesser.bounds)
        )
        self.base.guesser.variables = self.head.guesser.variables = host_variables(self.base, self.head)
        if self.base.is_for_one_warp and self.head.is_for_one_warp:
            self.base.guesser.blocks = self.head.guesser.blocks = [(LANES, 1, 1)]
        self.longest: int | None = None
        """The steps that the base may take."""
        self.takes_negatives = False
        self._waits = Counter[bool]()
        self._same_arithmetic = base.wiring.arithmetic == head.wiring.arithmetic
        self._rounds = base.wiring.rounds or head.wiring.rounds
        """With no arithmetic on floats, a buffer of them holds copies or integers, whose last bits count."""
        self.added: dict[str, Setting] = {}
        self.removed: dict[str, Setting] = {}

    @property
    def cost(self) -> int:
        return self.base.cost + self.head.cost

    def for_base(self, guess: Guess) -> Guess:
        return _with_settings(guess, self.removed, self.base.numbers(guess)) if self.removed else guess

    def for_head(self, guess: Guess) -> Guess:
        return _with_settings(self.head.adopted(guess, self.base), self.added, self.base.numbers(guess))

    def as_launched(self, guess: Guess) -> Guess:
        """A launch of the head, with the added arguments that restate its shape put right."""
        return _with_settings(
            guess, {name: each for name, each in self.added.items() if each.restates_launch}, {}
        )

    def fits(self, ours: Guess, theirs: Guess) -> bool:
        """Whether no argument is too large for its type in the head."""
        given = self.head.numbers(theirs)
        return all(
            not isinstance(old, int) or given.get(name, old) == old
            for name, old in self.base.numbers(ours).items()
        )

    def rests_on_undefined(self, bout: Bout) -> bool:
        sides = (self.base, bout.base), (self.head, bout.head)
        return bout.shows_unset_registers or any(
            each and build.misses_an_array(each) for build, each in sides
        )

    def _is_likely(self, base: Attempt) -> bool:
        """Whether a host may make it. Negative sizes and huge floats only add coverage.

        An offset or a shift may be negative if the base still stores, and with `takes_negatives` any number may.
        The base must then stay within buffers that start at its pointers.
        """
        build, guess = self.base, base.guess
        signed = (
            set(Role) if self.takes_negatives else {Role.OFFSET, Role.SHIFT} if base.trial.stored else set()
        )
        integers = (
            abs(number) if each.role in signed and not guess.margins else number
            for each in build.roles.fields
            if each.is_integer
            for number in [build.guesser.number(each, guess)]
            if not (each.is_operand and each.size == 8 and number > 0)
        )
        return all(0 <= each < 1 << 31 for each in integers) and not any(
            (fill.low < 0 and (target.indexes_global or target.indexes_shared) and "int" in target.dtype)
            or fill.is_extreme
            for name, target in build.roles.targets.items()
            for fill in [build.guesser.fill(name, guess)]
        )

    def _only_reordered(self, base: Attempt, head: Attempt, found: Sequence[Mismatch]) -> bool:
        """Threads that take their places from an atomic counter may take them in any order."""
        ours, theirs = left_by(base).written, left_by(head).written
        counts = any(base.trial.executed.get(site) for site in self.base.wiring.sites_of(FETCHING_ATOMICS))
        return counts and all(
            each.name in ours
            and each.name in theirs
            and np.array_equal(np.sort(ours[each.name].values), np.sort(theirs[each.name].values))
            for each in found
        )

    def _head_attempt(self, base: Attempt, guess: Guess, patient: bool) -> tuple[Attempt, bool]:
        """And whether it hangs."""
        steps = base.trial.sweeps + len(self.head.subject.code)
        head = self.head.search.attempt(guess, _SLOWER * steps)
        if not (patient and head.trial.stop and head.trial.stop.cause is Cause.STEP_LIMIT):
            return head, False
        enough = _HANGS * (base.trial.sweeps + min(len(self.head.subject.code), _HANGS))
        decides = enough <= _LONGEST_TO_DECIDE
        if self._waits[decides] >= _MOST_WAITS:
            return head, False
        self._waits[decides] += 1
        limit = enough if decides else _LONGEST
        head = self.head.search.attempt(replace(guess, patience=_HANGS), limit)
        return head, head.trial.sweeps >= enough

    def _compared(self, base: Attempt, guess: Guess, patient: bool) -> Bout:
        if not self.head.subject.allows(guess.block):
            return Bout(Ending.FAULTED, base)
        if not self.fits(base.guess, guess):
            return Bout(Ending.VOID, base)
        head, hangs = self._head_attempt(base, guess, patient)
        if head.trial.unknown:
            return Bout(Ending.VOID, base, head, doubt=head.trial.unknown)
        if (stop := head.trial.stop) and stop.cause is Cause.STEP_LIMIT and not hangs:
            return Bout(Ending.VOID, base, head, doubt="the head takes far more steps than the base")
        if stop:
            return Bout(Ending.FAULTED, base, head)
        found = self.base.mismatches(base.guess, left_by(base), left_by(head))
        beyond = (
            beyond_rounding(self.base, base, found, self._same_arithmetic)
            if found and self._rounds
            else found
        )
        if head.faults and not base.faults:
            return Bout(Ending.FAULTED, base, head, beyond)
        if beyond and self._only_reordered(base, head, beyond):
            return Bout(Ending.VOID, base, head, doubt="the order of its results depends on the schedule")
        if beyond or left_by(base).printed != left_by(head).printed:
            return Bout(Ending.DIFFERENT, base, head, beyond)
        return Bout(Ending.ROUNDED if found else Ending.EQUAL, base, head)

    def _despite_races(self, bout: Bout) -> Bout:
        """Where guessed strides make the base's rows overlap, an element that one thread writes still has one value."""
        base, head, left = bout.base, bout.head, list(bout.mismatches)
        if (
            not head
            or bout.ending is not Ending.DIFFERENT
            or base.faults
            or not all(each.is_overlap and each.space is Space.BUFFER for each in base.trial.faults)
        ):
            left = []
        # A head that writes other elements may be for another launch, which the races would keep from agreeing.
        if (
            not all(each.in_both.all() for each in left)
            or self.base.guesser.blocks[0] != self.head.guesser.blocks[0]
        ):
            left = []
        for build, attempt in ((self.base, base), (self.head, head)):
            if left and attempt:
                shared = contested(build.search.run(attempt.guess, 2 * attempt.trial.sweeps))
                kept = (_uncontested(each, shared[each.name]) for each in left if each.name in shared)
                left = [each for each in kept if len(each.indices)]
        if left:
            return replace(bout, mismatches=left)
        return replace(bout, ending=Ending.VOID, doubt="the builds differ only where the base itself races")

    def bout(self, guess: Guess, head_guess: Guess | None = None, *, patient: bool = False) -> Bout:
        """`guess` is the base's."""
        guess = replace(self.for_base(self.base.in_order(guess)), diverged=False)
        base = self.base.attempt(guess, self.longest)
        guess = replace(guess, links=base.guess.links)
        if not base.trial.finished or any(each.problem is not Problem.RACE for each in base.faults):
            return Bout(Ending.VOID, base)
        theirs = self.for_head(guess)
        bout = self._compared(
            base, replace(head_guess, links=theirs.links) if head_guess else theirs, patient
        )
        unlikely, by_zero = not self._is_likely(base), observed(base).divides_by_zero
        races = any(not each.in_lockstep for each in base.trial.faults)
        bout = replace(bout, is_moot=unlikely or by_zero or races)
        if bout.accuses and unlikely:
            return replace(bout, ending=Ending.VOID)
        if bout.accuses and by_zero and self.base.has_empty_size(guess):
            return Bout(Ending.VOID, base)  # unlike a quotient that happens to be zero, it is no lead
        if bout.accuses and by_zero:
            return replace(
                bout, ending=Ending.VOID, doubt="the builds differ, but only where the base divides by zero"
            )
        return self._despite_races(bout) if bout.accuses and races else bout
