"""Chooses the launches on which two builds are compared, and runs them until one tells them apart."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from cuwarden.analysis.dividers import DIVISOR
from cuwarden.analysis.uses import union
from cuwarden.differential import settings, variations
from cuwarden.differential.aims import aimed
from cuwarden.differential.build import left_by, observed
from cuwarden.differential.changes import changes_between
from cuwarden.differential.duel import Bout, Duel, Ending, Setting
from cuwarden.differential.geometry import Geometry
from cuwarden.differential.seeding import enlivened, seed_of, usefulness
from cuwarden.differential.sizes import crowded
from cuwarden.differential.wandering import Wanderer
from cuwarden.differential.wiring import Wiring
from cuwarden.emulator.memory import Cause
from cuwarden.isa.sass_groups import GLOBAL_LOADS, GLOBAL_STORES, access_bytes
from cuwarden.sanitizer.guess import Guess
from cuwarden.sanitizer.roles import Role
from cuwarden.sanitizer.trial import Trial


@dataclass(frozen=True, slots=True)
class Budget:
    """In emulated steps."""

    launches: int
    """For launches beyond the searches' own; and as much again for each 500 instructions, up to a few times."""
    least_launches: int
    settings: int
    """For finding values of added arguments."""
    matchings: int
    longest: int
    """For one launch, beside twice the steps of the one that it is varied from."""


BUDGETS = {
    "low": Budget(2_000, 4, 10_000, 6, 1_000),
    "default": Budget(10_000, 8, 40_000, 24, 3_000),
    "high": Budget(300_000, 24, 600_000, 48, 50_000),
}
_MOST_SHARES, _ROUNDS, _PER_ROUND, _PARENTS = 3, 32, 8, 6
_MOST_LEADS, _MOST_PURSUED, _SCATTERED = 3, 16, 8
_MOST_SHRINKS, _MOST_PROBES, _LONGER = 24, 4, 16


def _widest(wiring: Wiring) -> int:
    sites = wiring.sites_of(GLOBAL_LOADS | GLOBAL_STORES)
    return max((access_bytes(wiring.statement(site)) for site in sites), default=0)


class Contest:
    def __init__(self, duel: Duel, budget: Budget) -> None:
        self.duel, self._budget, self.geometry = duel, budget, Geometry(duel)
        base, head = duel.base, duel.head
        self.changes = changes_between(base.wiring, head.wiring, base.roles.fields, head.roles.fields)
        self.watch()
        self.bouts: list[Bout] = []
        self.refusals: list[Bout] = []
        """Launches on which the head faults, and agrees once it has another block."""
        self.aimed: tuple[set[int], set[int]] = set(), set()
        """For each build, the comparisons that launches were made to turn."""
        self._seed: Guess | None = None
        self._probes: list[Guess] = []
        self._seen: set[tuple[object, ...]] = set()

    def watch(self) -> None:
        for build in (self.duel.base, self.duel.head):
            build.watch()

    @property
    def _share(self) -> float:
        return self._budget.launches * (1 + min(len(self.duel.head.subject.code) / 500, _MOST_SHARES))

    def seed(self) -> Guess:
        return seed_of(self.duel.base, self.changes[0], self._share)

    @property
    def accusation(self) -> Bout | None:
        """A launch that the head refuses does not end the search, or a new assertion would hide a wrong result."""
        return next((each for each in self.bouts if each.accuses and not each.is_refused), None)

    @property
    def refused(self) -> Bout | None:
        return next((each for each in self.bouts if each.is_refused), None)

    @property
    def counted(self) -> list[Bout]:
        return [each for each in self.bouts if each.agrees or each.accuses]

    @property
    def coverage(self) -> float:
        ran = sum(len(each.sites & self.executed(side)) for side, each in enumerate(self.changes))
        return ran / max(sum(len(each.sites) for each in self.changes), 1)

    def _judged(self, guess: Guess) -> Bout:
        bout = self.duel.bout(guess, patient=True)
        if bout.accuses and (other := self.geometry.reconciled(bout)).agrees:
            self.refusals += [bout] * (bout.ending is Ending.FAULTED)
            return other
        return bout

    def settles(self, probe: Guess, budget: int) -> bool:
        """Whether the added arguments have values with which the builds agree on this launch, as on earlier probes."""
        duel = self.duel
        self._probes.append(probe)
        if duel.matching.added and settings.settle(
            duel, duel.matching.added, self._probes, self.changes[0].constants(), budget
        ):
            return True
        return all(self._judged(each).agrees for each in self._probes)

    def pin_removed_arguments(self, probe: Guess) -> None:
        """An argument that became a template's has that value in every launch, and so has one that became a divider."""
        duel, numbers = self.duel, self.duel.head.template_numbers
        fields = [each for each in duel.matching.removed if each.is_integer]
        options = list(itertools.islice(itertools.permutations(numbers, len(fields)), self._budget.matchings))
        if any(each.fixed is not None for each in duel.matching.added):
            options.insert(0, (DIVISOR,) * len(fields))
        for chosen in options if fields else ():
            duel.removed = {each.name: Setting(number) for each, number in zip(fields, chosen, strict=True)}
            if self._judged(probe).agrees:
                return
        duel.removed = {}

    def unless(self, probe: Guess) -> bool:
        """Looks for values of the removed arguments with which the builds agree, and leaves them in the duel."""
        duel = self.duel
        return bool(duel.matching.removed) and settings.settle(
            duel, duel.matching.removed, [probe], self.changes[1].constants(), self._budget.settings // 4
        )

    def _play(self, guesses: Iterable[Guess], end: float, least: int = 0) -> None:
        duel = self.duel
        for guess in guesses:
            if self.accusation or (duel.cost > end and least <= 0):
                return
            if (key := duel.base.guesser.key(guess)) in self._seen or not duel.base.subject.allows(
                guess.block
            ):
                continue
            self._seen.add(key)
            bout, least = self._judged(guess), least - 1
            if self._seed and (stop := bout.base.trial.stop) and stop.cause is Cause.MISALIGNED:
                bout = self._judged(guess := variations.aligned(duel.base, guess, self._seed))
            doubtful = bout.ending is Ending.DIFFERENT or bout.reshaped
            if doubtful and duel.matching.added and len(self._probes) < _MOST_PROBES:
                before, refusals = dict(duel.added), self.refusals
                self.refusals = []
                if self.settles(guess, self._budget.settings // 2) and duel.added != before:
                    self.bouts = [self._judged(each.base.guess) for each in self.counted]
                    bout = self._judged(guess)
                else:
                    duel.added, self.refusals = before, refusals
            self.bouts.append(bout)

    def executed(self, side: int) -> set[int]:
        """In the launches that count. One that stores only zeros shows little, unless all do.

        Once a moot launch has told the builds apart in vain, others like it may agree only by luck.
        """
        counted = self.counted
        if any(each.differs_in_vain for each in self.bouts):
            counted = [each for each in counted if each.accuses or not each.is_moot]
        blank = [each for each in counted if each.agrees and left_by(each.base).is_blank]
        attempts = (
            (each.base, each.head)[side]
            for each in counted
            if len(blank) == len(counted) or not any(each is other for other in blank)
        )
        return {site for each in attempts if each for site, lanes in each.trial.executed.items() if lanes}

    def one_sided(self, side: int) -> set[int]:
        """The comparisons that were made and always came out the same way, unless `__launch_bounds__` sees to that."""
        build = (self.duel.base, self.duel.head)[side]
        attempts = [
            attempt for each in self.bouts if each.agrees and (attempt := (each.base, each.head)[side])
        ]
        outcomes = {outcome for each in attempts for outcome in observed(each).outcomes}
        found = {site for site, held in outcomes if (site, not held) not in outcomes}
        # In `t < 512 && t + 512 < blockDim.x` the first test follows from the second, which the largest block shows.
        largest = max(map(math.prod, build.guesser.blocks))
        full = {
            site
            for each in attempts
            if math.prod(each.guess.block) == largest
            for site in each.trial.executed
        }
        found -= {site for site in found & full if build.tests_only_its_block(site)}
        return set(itertools.filterfalse(build.follows_from_bounds, found))

    def _found_by(self, side: int) -> Iterator[Guess]:
        """The launches of a build's own search that reach changed code which no compared launch has."""
        duel, changes = self.duel, self.changes[side]
        build, fresh = (duel.base, duel.head)[side], changes.sites - self.executed(side)
        for attempt in sorted(
            build.search.attempts, key=lambda each: usefulness(each, changes), reverse=True
        ):
            if any(attempt.trial.executed.get(site) for site in fresh) and (attempt.trial.finished or side):
                missed = changes.missed(changes.sites - fresh)
                guess = duel.base.adopted(
                    enlivened(build, attempt) if attempt.clean else attempt.guess, build
                )
                yield guess
                if (left := changes.sites - self.executed(side)) != fresh and changes.missed(
                    changes.sites - left
                ) != missed:
                    yield from variations.briefly(duel.base, guess)
                fresh = left

    def _richest_first(self) -> list[Bout]:
        """The launches on which the builds agree as they are, by how much of the change and of the base they run."""
        base, agreeing = self.duel.base, (each for each in self.bouts if each.agrees and not each.reshaped)

        def richness(bout: Bout) -> tuple[int, ...]:
            ran = [
                {site for site, lanes in each.trial.executed.items() if lanes}
                for each in (bout.base, bout.head or bout.base)
            ]
            changed = sum(len(own & each.sites) for own, each in zip(ran, self.changes, strict=True))
            is_plain = not (bout.base.odd or observed(bout.base).divides_by_zero)
            offsets = (each for each in base.roles.fields if each.role is Role.OFFSET)
            shifted = all(base.guesser.number(each, bout.base.guess) for each in offsets)
            return is_plain, changed, len(ran[0]), shifted

        return sorted(agreeing, key=richness, reverse=True)

    def _across(self, side: int, tests: Collection[int]) -> Iterator[Guess]:
        """Launches in which each of some comparisons is a tie, holds, and does not hold."""
        duel = self.duel
        build = (duel.base, duel.head)[side]
        for bout in self._richest_first():
            attempt = (bout.base, bout.head)[side]
            for test in attempt.trial.executed if attempt else ():
                if (
                    attempt
                    and test in tests
                    and attempt.trial.executed[test]
                    and test not in self.aimed[side]
                ):
                    yield from (
                        duel.base.adopted(each, build) for each in build.search.moves.across(attempt, test)
                    )
                    self.aimed[side].add(test)

    def _wandering(self) -> Iterator[Guess]:
        """From the richest launches, and from the latest in which some comparison came out a new way."""
        wanderer = Wanderer(self.duel.base)
        for turn in range(_ROUNDS):
            # An edit that is seen to round differently has its effect, and among many launches some round far apart.
            if turn >= _ROUNDS // 4 and any(each.ending is Ending.ROUNDED for each in self.bouts):
                return
            seen, novel = set[tuple[int, bool]](), []
            for bout in (each for each in self.bouts if each.agrees and not (each.is_moot or each.reshaped)):
                novel += [bout] * (not observed(bout.base).outcomes <= seen)
                seen |= observed(bout.base).outcomes
            parents = [*self._richest_first()[:_PARENTS], *novel[-_PARENTS // 2 :]]
            for bout in wanderer.random.choices(parents, k=_PER_ROUND) if parents else ():
                yield wanderer.moved(bout.base.guess)

    def _near(self, disputed: Bout) -> Iterator[Guess]:
        """Launches that may keep a difference, and lose what made it void."""
        build, attempt = self.duel.base, disputed.base
        guess, moves, wanderer = attempt.guess, build.search.moves, Wanderer(build)
        yield from moves.smaller(guess)
        for fault in attempt.trial.faults[:1]:
            yield from variations.resized(build, guess)
            yield from itertools.islice(moves.without(attempt, fault), _MOST_PURSUED)
        yield from (wanderer.moved(guess) for _ in range(_MOST_PURSUED))

    def _pursue(self) -> None:
        """A launch on which the builds differ in vain is the best lead to one that counts."""
        followed = set[int]()
        for _ in range(_MOST_LEADS):
            leads = [each for each in self.bouts if each.is_lead and id(each) not in followed]
            leads = [each for each in leads if not each.head_refuses] if self.refused else leads
            if not leads:
                return
            lead = min(leads, key=lambda each: (len(each.base.trial.faults), each.base.trial.sweeps))
            followed.add(id(lead))
            with self._no_longer_than(lead.base.trial):
                self._play(self._near(lead), self.duel.cost + self._share / 2, 2)

    @contextlib.contextmanager
    def _no_longer_than(self, trial: Trial) -> Iterator[None]:
        """Keeps the base to launches that are about as long as one that it has run."""
        size, duel = len(self.duel.base.subject.code), self.duel
        longest = min(_LONGER * trial.sweeps + size, 2 * trial.sweeps + self._budget.longest)
        duel.longest = longest if trial.finished else None
        yield
        duel.longest = None

    def _reach_changes(self, least: int) -> None:
        duel, share = self.duel, self._share
        self._play(self._found_by(1), duel.cost + share, least)
        for side, build in ((1, duel.head), (0, duel.base)):
            if not self.accusation and (missed := self.changes[side].missed(self.executed(side))):
                build.search.explore(missed)
                self._play(self._found_by(side), duel.cost + share, least)

    def _waits_for_block(self) -> bool:
        """Whether the size of the block decides a changed test, or a changed guard that let no thread through."""
        for side, changes in enumerate(self.changes):
            sites = changes.wiring.subject.sites
            tested = map(sites.test_inputs, changes.tests)
            guarding = map(sites.guard_inputs, changes.missed(self.executed(side)))
            if union((*tested, *guarding)) & sites.dependence.block_sizes:
                return True
        return False

    def _look_closer(self, seed: Guess, trial: Trial, doubted: bool) -> None:
        """At the bounds of comparisons, and around the launches that ran the most."""
        duel, base, share, least = self.duel, self.duel.base, self._share, self._budget.least_launches
        for side, changes in enumerate(self.changes):
            self._play(self._across(side, changes.tests), duel.cost + share / 4, 3)
        self._play(self._across(0, self.one_sided(0)), duel.cost + (share if doubted else share / 4), 2)
        for richest in (each.base for each in self._richest_first()[:1]):
            if len(richest.trial.executed) > len(trial.executed):
                nearby = variations.briefly(base, richest.guess), variations.each_changed(base, richest.guess)
                self._play(itertools.chain(*nearby), duel.cost + share / 2, least // 2)
        self._play(variations.with_negative_offsets(base, seed), duel.cost + share / 4, 2)
        for guesses in aimed(base, duel.head, self.changes, seed):
            self._play(guesses, duel.cost + share / 2, 3)
        for bout in [each for each in self.bouts if each.differs_by_zero][:2]:
            self._play(variations.resized(base, bout.base.guess), duel.cost + share / 2, least)
        if self._waits_for_block():
            blocks = (replace(seed, block=each) for each in variations.usual_blocks(base))
            self._play(blocks, duel.cost + share / 2, 2)
        # Few people change an instruction or two for no effect.
        for bout in self._richest_first()[: self.changes[0].is_patch]:
            with self._no_longer_than(bout.base.trial):
                self._play(self._wandering(), duel.cost + 3 * share)

    def run(self, seed: Guess, doubted: bool, brief: bool) -> None:
        """`doubted` says that a guard of the base is thought to be gone.

        A `brief` run stops at the usual variations, if they have run all of the change and nothing is in doubt.
        """
        duel, share, least = self.duel, self._share, self._budget.least_launches
        base, head, self._seed = duel.base, duel.head, seed
        self._play([*self._probes, seed], 0, len(self._probes) + 1)
        head.search.explore()
        if self.refused:  # most variations of this launch would be refused too
            taken = base.adopted(seed_of(head, self.changes[1], share), head)
            self._play([taken], 0, 1)
            self._seed = seed = taken if self._judged(taken).agrees else seed
        trial = base.search.attempt(duel.for_base(seed)).trial
        brief = brief and not doubted and not any(each.has_own_constants for each in self.changes)
        with self._no_longer_than(trial):
            for varied in (variations.usual, variations.with_nulls) if trial.finished else ():
                self._play(varied(base, seed), duel.cost + share, least)
            scattered = itertools.islice(variations.scattered(base, seed), 0 if brief else 4 * least)
            self._play(scattered, duel.cost + share / 2, least // 2)
        self._reach_changes(0 if brief else least)
        if not brief or any(each.doubt for each in self.bouts):
            self._look_closer(seed, trial, doubted)
        if not brief:
            self._pursue()
        old, new = ((each.subject.static_end, each.subject.bound) for each in (base, head))
        wider = _widest(head.wiring) > _widest(base.wiring)
        self._play(variations.at_limits(base, seed, wider=wider, shared=old != new or doubted), 0, 2)

    def crowd(self, seed: Guess) -> Iterator[Bout]:
        """Launches in which threads are likelier to meet. A run that finds a difference ends before them."""
        base = self.duel.base
        tight = (*crowded(base, seed), *itertools.islice(variations.scattered(base, seed), _SCATTERED))
        return (each for each in map(self.duel.bout, tight) if each.head and not each.base.trial.faults)

    def _with_negatives(self, seed: Guess) -> Iterator[tuple[str, Guess]]:
        """Each signed argument that a changed test of a patch reads, with a launch in which it is negative.

        Likewise each that is only computed with.
        """
        base, changes = self.duel.base, self.changes[0]
        sites, tests = base.subject.sites, changes.tests if changes.is_patch else ()
        read = union(map(sites.test_inputs, tests))
        fields = (*base.roles.integers(read), *(each for each in base.roles.fields if each.is_operand))
        for field in itertools.islice((each for each in fields if each.is_signed), _MOST_PROBES):
            yield field.name, replace(seed, margins={}).with_numbers({field.name: -1})

    def try_negatives(self, seed: Guess) -> None:
        """An edit that changes nothing but comparisons is there for their outcome, so negative sizes count."""
        if all(each.sites <= each.tests for each in self.changes) and not self.accusation:
            self.duel.takes_negatives = True
            self._play((guess for _, guess in self._with_negatives(seed)), 0, _MOST_PROBES)

    def only_if_negative(self, seed: Guess) -> str | None:
        """An argument with which the builds differ once it is negative."""
        for name, guess in self._with_negatives(seed):
            bout = self.duel.bout(guess)
            if (bout.mismatches or (bout.head and bout.head.trial.stop)) and not bout.base.trial.faults:
                return name
        return None

    def smallest(self, bout: Bout) -> Bout:
        """A launch with fewer blocks and smaller sizes that shows the same kind of difference."""
        duel, moves, steps = self.duel, self.duel.base.search.moves, [bout]
        guesses, end = moves.smaller(bout.base.guess), duel.cost + 2 * self._share
        for _ in range(_MOST_SHRINKS if bout.head and bout.head.trial.finished else 1):
            if duel.cost > end or (guess := next(guesses, None)) is None:
                break
            other, last = duel.bout(guess), steps[-1]
            alike = (other.ending, other.in_values) == (last.ending, last.in_values)
            if (
                alike
                and left_by(other.base).size
                and len(other.base.trial.faults) <= len(last.base.trial.faults)
            ):
                steps.append(other)
                guesses = moves.smaller(guess)
        # With too few blocks for its sizes, a launch may show a difference that another grid mends.
        return next(
            each
            for each in reversed(steps)
            if each is bout or each.in_values or not self.geometry.reconciled(each).agrees
        )
