"""From the two builds of one kernel to the evidence on it."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

from cuwarden.diff.results import Agreement, Results
from cuwarden.differential import far, hazards, propagation, sightings, variations, wording
from cuwarden.differential.build import Build
from cuwarden.differential.contest import BUDGETS, Contest
from cuwarden.differential.data import retyped
from cuwarden.differential.duel import Duel, Ending
from cuwarden.differential.evidence import Evidence, Sighting
from cuwarden.differential.matching import Signature, matchings
from cuwarden.differential.rules.runs import PRECONDITION
from cuwarden.differential.wiring import Wiring
from cuwarden.isa.sass_groups import GLOBAL_STORES
from cuwarden.sanitizer.assumption import Assumption
from cuwarden.sanitizer.guess import Guess
from cuwarden.sanitizer.kernels import cannot_launch
from cuwarden.sanitizer.roles import Role, roles_of
from cuwarden.sanitizer.search import EFFORTS
from cuwarden.sanitizer.subject import Subject
from cuwarden.sanitizer.wording import place

_LEAST_COVERAGE = 0.5
"""Where there is no one edit to reach, as when the compiler changed, or where some code needs a new argument."""
_LEAST_WITHOUT_LINES = 0.8
"""With no lines, nothing tells the slow path of a division from a branch of the user's."""
_ON_BOUNDS = frozenset(("guard-removed", "comparison-changed"))
_MOST_SOLVED, _FEW_ARGUMENTS = 4, 2
_NARROWED = "index-narrowed"


@dataclass(frozen=True, slots=True)
class Terms:
    effort: str
    assumption: Assumption
    recompiled: bool
    """The compiler or its options changed."""
    suspicions: tuple[str, ...]
    """The rules that static analysis raised."""
    brief: bool = False
    """Another instance of the same edit is examined fully."""


def _renamed(guess: Guess, old: Build, new: Build) -> Guess:
    """For the same build under another matching's names."""
    places = {(each.parameter, each.offset): each.name for each in new.roles.fields}
    names = {each.name: places.get((each.parameter, each.offset), each.name) for each in old.roles.fields}
    numbers = {**guess.numbers, **old.numbers(guess)}
    return replace(
        guess,
        numbers={names.get(name, name): each for name, each in numbers.items()},
        fills={names.get(name, name): each for name, each in guess.fills.items()},
        margins={names.get(name, name): each for name, each in guess.margins.items()},
        links={(names.get(a, a), at): (names.get(b, b), to) for (a, at), (b, to) in guess.links.items()},
    )


def _probe(build: Build, seed: Guess) -> Guess:
    """A clean launch in which no argument can pass for another."""
    options = (
        variations.unequal(build, seed),
        variations.aligned(build, variations.unequal(build, seed), seed),
    )
    trials = ((each, build.search.attempt(each).trial) for each in options)
    return next((guess for guess, trial in trials if trial.clean and trial.stored), seed)


def _matched(base: Signature, head: Signature, terms: Terms) -> tuple[Contest, Guess, bool]:
    """The likeliest matching with which the builds agree, else the likeliest; a clean launch; and whether it holds."""
    budget = BUDGETS[terms.effort]
    duels = (
        Duel(base, head, each, EFFORTS[terms.effort], terms.assumption) for each in matchings(base, head)
    )
    first = Contest(next(duels), budget)
    seed, matching = first.seed(), first.duel.matching
    if matching.certain and not matching.removed:
        return first, seed, True
    probe = _probe(first.duel.base, seed)
    first.pin_removed_arguments(probe)
    if first.settles(probe, budget.settings) or matching.certain:
        return first, seed, True
    spent, tried = 0, [first]
    for duel in itertools.islice(
        duels, budget.matchings if first.duel.base.search.attempt(probe).clean else 0
    ):
        tried.append(contest := Contest(duel, budget))
        if contest.settles(_renamed(probe, first.duel.base, duel.base), budget.settings // 4):
            return contest, _renamed(seed, first.duel.base, duel.base), True
        if (spent := spent + duel.cost) > budget.settings // 2:
            break
    # If some value of the removed arguments makes the builds agree, those that stayed are matched rightly.
    for contest in () if matching.added else tried[:_MOST_SOLVED]:
        contest.watch()
        holds = contest.unless(_renamed(probe, first.duel.base, contest.duel.base))
        contest.duel.removed = {}
        if holds:
            return contest, _renamed(seed, first.duel.base, contest.duel.base), True
    first.watch()
    return first, seed, False


def _why_nothing_ran(contest: Contest) -> str:
    attempts = contest.duel.base.search.attempts
    unknown = next((each.trial.unknown for each in attempts if each.trial.unknown), None)
    if doubt := next((each.doubt for each in contest.bouts if each.doubt), unknown):
        return doubt
    if any(each.faults for each in attempts):
        return "the base has a fault on every launch that was tried and stores a result"
    return "no launch that was tried ran the base to its end and stored a result; narrow them with [[assume]]"


def _shortfall(contest: Contest, recompiled: bool) -> str | None:
    """Why launches that all agree do not show that the change is harmless."""
    stores = any(each.wiring.sites_of(GLOBAL_STORES) for each in contest.changes)
    agreeing = [each for each in contest.bouts if each.agrees and (each.base.trial.stored or not stores)]
    if not agreeing:
        return _why_nothing_ran(contest)
    doubt = next((each.doubt for each in contest.bouts if each.doubt), None)
    if doubt and all(each.base.trial.faults for each in agreeing):
        return doubt
    unended = [
        each.doubt
        for each in contest.bouts
        if each.doubt
        and each.head
        and not (each.head.trial.finished or (contest.refused and each.head_refuses))
    ]
    if len(unended) > len(agreeing):
        return unended[0]
    if not recompiled and (by_zero := next((each for each in contest.bouts if each.differs_by_zero), None)):
        return by_zero.doubt
    if any(each.differs_in_vain for each in contest.bouts):
        doubt = doubt or "the builds differ, but only with a negative argument or extreme floats"
    lenient = recompiled or bool(contest.duel.matching.added)
    for side, where in ((1, "at"), (0, "of the base at")):
        wiring, missed = contest.changes[side].wiring, contest.changes[side].missed(contest.executed(side))
        located = any(wiring.subject.source(site) or wiring.opcode(site) in GLOBAL_STORES for site in missed)
        enough = _LEAST_COVERAGE if lenient else math.inf if located else _LEAST_WITHOUT_LINES
        if missed and contest.coverage < enough:
            return doubt or f"no launch reached the changed code {where} {place(wiring.subject, missed[0])}"
        if not lenient and (tests := sorted(contest.one_sided(side) & contest.changes[side].deciding)):
            which = (
                "changed test" if tests[0] in contest.changes[side].thresholds else "test before the change"
            )
            return f"the {which} {where} {place(wiring.subject, tests[0])} always came out the same way"
    if not lenient and (masked := propagation.masked(contest)):
        side, site = masked
        where = f"{'at' if side else 'of the base at'} {place(contest.changes[side].wiring.subject, site)}"
        return f"the changed code {where} ran, but what it computes reached no result, as when it is 0 or NaN"
    return None


def _outcome(contest: Contest, terms: Terms, errors: list[Sighting]) -> tuple[Agreement, str, list[Sighting]]:
    """With its reason, and the findings beyond the errors."""
    duel, accusation = contest.duel, contest.accusation
    if accusation and accusation.ending is Ending.DIFFERENT and duel.matching.added and not errors:
        said = f"with {wording.settings(duel)}, {wording.difference(accusation)}"
        return (
            Agreement.UNTESTED,
            f"no values of the added arguments make the builds always agree; {said}",
            [],
        )
    if accusation and terms.recompiled and duel.rests_on_undefined(accusation) and not errors:
        return Agreement.UNTESTED, "the builds differ where the source leaves a value undefined", []
    # Another compiler may order accesses differently, and nothing in the source says which order is right.
    if accusation and terms.recompiled and accusation.has_unordered_accesses and not errors:
        return Agreement.UNTESTED, "the builds differ, but on a launch whose threads meet with no order", []
    shown = [
        sightings.accusation(contest, each)
        for each in (accusation, contest.refused)
        if each and not (errors and (each.ending is Ending.FAULTED or duel.matching.added))
    ]
    if shown:
        return Agreement.DIFFERENT, shown[0][0], [*{each.bug.rule: each for _, each in shown[::-1]}.values()]
    if errors:
        return Agreement.DIFFERENT, wording.fault_at(errors[0].bug), []
    found = list(sightings.on_launches(contest))
    if overread := sightings.overreading(contest):
        found.append(overread[1])
        # A head may rightly read more than the base needs, as into a cache. Not so where a bound has changed.
        if _ON_BOUNDS.intersection(terms.suspicions):
            return Agreement.DIFFERENT, overread[0], found
    if shortfall := _shortfall(contest, terms.recompiled):
        return Agreement.UNTESTED, shortfall, found
    launches = wording.plural(len(contest.counted), "launch", "es")
    launches += f", with {said}" if (said := wording.settings(duel)) else ""
    if any(each.ending is Ending.ROUNDED for each in contest.bouts):
        return Agreement.ROUNDING, f"floats differ only by rounding on {launches}", found
    return Agreement.SAME, f"bit-equal on {launches}", found


def _only_refuses(contest: Contest, found: list[Sighting]) -> bool:
    """Whether the head gives the base's results on every launch that it takes."""
    rules = {each.bug.rule for each in found if each.amount is None}
    return (
        rules == {PRECONDITION}
        and not contest.accusation
        and bool(contest.refused)
        and not _shortfall(contest, False)
    )


def _unmatched(contest: Contest, seed: Guess) -> Evidence:
    duel = contest.duel
    duel.head.search.explore()
    if errors := list(sightings.errors(contest)):
        return Evidence(Results(Agreement.DIFFERENT, wording.fault_at(errors[0].bug)), errors)
    if not duel.base.search.attempt(seed).clean:
        return Evidence.untested(_why_nothing_ran(contest))
    if added := wording.listed([each.name for each in duel.matching.added]):
        return Evidence.untested(f"no value of {added} was found with which the builds agree")
    return Evidence.untested("the parameters changed, and no matching was found with which the builds agree")


def _are_unrelated(duel: Duel, seed: Guess) -> bool:
    """A head that gives all of the base's results and writes more has lost a guard, whatever its parameters."""
    own, bout = [*duel.matching.added, *duel.matching.removed], duel.bout(seed)
    writes_more = bout.ending is Ending.DIFFERENT and not any(each.by_base.any() for each in bout.mismatches)
    return not writes_more and (len(own) > _FEW_ARGUMENTS or any(each.role is Role.POINTER for each in own))


def _cannot_run(base: Subject, head: Subject, assumption: Assumption) -> Evidence | None:
    if cannot_launch(base, assumption):
        return Evidence.untested("the base cannot be launched")
    if impossible := cannot_launch(head, assumption):
        return Evidence(Results(Agreement.DIFFERENT, "the head cannot be launched"), [Sighting(impossible)])
    if base.clustered or head.clustered:
        return Evidence.untested("it needs a cluster of blocks, which the emulator does not launch")
    if assumption.block and not (base.allows(assumption.block) and head.allows(assumption.block)):
        return Evidence.untested("the assumed block is one that its attributes forbid")
    return None


def examine(base: Subject, head: Subject, named: tuple[bool, bool], terms: Terms) -> Evidence:
    """`named` says of each whether its parameters have the names of its own source."""
    if refusal := _cannot_run(base, head, terms.assumption):
        return refusal
    wirings = Wiring(base), Wiring(head)
    old, new = (
        Signature(each, retyped(roles_of(each.subject), each), known)
        for each, known in zip(wirings, named, strict=True)
    )
    contest, seed, matched = _matched(old, new, terms)
    if not matched:
        return replace(_unmatched(contest, seed), unrelated=_are_unrelated(contest.duel, seed))
    contest.run(seed, "guard-removed" in terms.suspicions, terms.brief)
    if not terms.recompiled:
        contest.try_negatives(seed)
    duel, found = contest.duel, list(sightings.errors(contest))
    outcome, reason, more = _outcome(contest, terms, found)
    found += [*more, *sightings.on_costs(contest)]
    remarks = {}
    in_vain = outcome is Agreement.SAME and contest.changes[0].is_patch
    suspected = _NARROWED in terms.suspicions or (
        not (terms.recompiled or terms.brief) and (in_vain or far.may_have_narrowed(duel))
    )
    wrap = far.wrap_between(duel, seed, in_vain) if suspected else None
    if wrap and (_NARROWED in terms.suspicions or not wrap.in_base_too):
        said = wording.wrapping(duel, wrap)
        remarks[_NARROWED] = f"{said} ({wording.launch(duel.base, wrap.guess)})"
        if _NARROWED not in terms.suspicions:
            message = f"an index now wraps at 32 bits: {remarks[_NARROWED]}"
            found.append(Sighting(wording.bug_at(head, _NARROWED, message, "wrap", [wrap.site])))
        if outcome is not Agreement.DIFFERENT:
            outcome, reason = Agreement.DIFFERENT, said
    if outcome.holds and not terms.brief and (name := contest.only_if_negative(seed)):
        remarks["comparison-changed"] = said = f"the builds differ if {name} is negative"
        reason += f"; {said}"
    disputed = any(each.accuses or each.doubt for each in contest.bouts)
    agreed = outcome.holds or (outcome is Agreement.UNTESTED and not disputed)
    clean = [each for each in contest.counted if not each.base.trial.faults]
    if contest.accusation and "atomic-lost" in terms.suspicions:
        clean += contest.crowd(seed)
    idle, start = (
        hazards.unexercised(duel.base, clean, contest.one_sided(0), contest.aimed[0]),
        base.program.loaded.addresses[base.section],
    )
    return Evidence(
        Results(outcome, reason, len(contest.counted), round(contest.coverage, 4)),
        found,
        list(hazards.harmless(duel, clean, agreed)),
        [site - start for site in idle],
        sorted({(line.file, line.line) for line in map(base.source, idle) if line}),
        remarks,
        outcome.holds or _only_refuses(contest, found),
    )
