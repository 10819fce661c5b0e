"""Finds launches that the base runs cleanly and that reach the change, for other launches to be varied from."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from cuwarden.differential import variations
from cuwarden.differential.build import Build, left_by, observed
from cuwarden.differential.changes import Changes
from cuwarden.emulator.memory import LANES, Cause
from cuwarden.sanitizer.guess import ZEROS, Guess
from cuwarden.sanitizer.judging import Attempt
from cuwarden.sanitizer.roles import Role

_MOST_HUNTED = 40
_ENOUGH_WRITTEN = 128
"""Bytes. A launch that writes fewer may leave most threads idle."""
_FAR = 1 << 18
"""An offset that keeps two parts of one buffer apart."""


def usefulness(attempt: Attempt, changes: Changes) -> tuple[int, ...]:
    trial = attempt.trial
    reached = sum(1 for site in changes.sites if trial.executed.get(site))
    return (
        trial.finished and trial.stored,
        not attempt.faults,
        not (attempt.guess.diverged or observed(attempt).divides_by_zero),
        reached > 0,
        round(2 * reached / max(len(changes.sites), 1)),
        not attempt.odd,
        left_by(attempt).size >= _ENOUGH_WRITTEN,
        not trial.faults,
        len(trial.executed),
    )


def _shapes(build: Build, start: Guess) -> Iterator[Guess]:
    """A few rows of whole vectors, with each size in turn as the long one: what most kernels are written for."""
    sizes = [each for each in build.roles.fields if each.role in (Role.EXTENT, Role.COUNT) and each.size > 1]
    threads = max(math.prod(start.block), 128)
    start = Guess(start.block, start.grid, margins=start.margins, links=start.links)
    for long, short in ((2 * threads, 2), (16 * threads, 1)):
        for chosen in reversed(sizes[-6:]):
            yield start.with_numbers({each.name: long if each is chosen else short for each in sizes})
    for size in (2, 16, 64):
        yield start.with_numbers({each.name: size for each in sizes})


def _apart(build: Build, start: Guess) -> Iterator[Guess]:
    """Launches in which the base's own threads may not meet."""
    offsets = (each for each in build.roles.fields if each.role is Role.OFFSET and each.size >= 4)
    yield (far := start.with_numbers({each.name: _FAR * (at + 1) for at, each in enumerate(offsets)}))
    yield from variations.nested(build, start)
    yield from itertools.islice(variations.nested(build, far), 2)


def enlivened(build: Build, attempt: Attempt) -> Guess:
    """With ordinary data in every buffer that need not be zero for the launch to get as far."""
    guess = attempt.guess
    for name in [
        name
        for name, fill in guess.fills.items()
        if fill == ZEROS or "float" in build.roles.targets[name].dtype
    ]:
        fills = {other: fill for other, fill in guess.fills.items() if other != name}
        other = build.search.attempt(replace(guess, fills=fills), 2 * attempt.trial.sweeps)
        if other.clean and len(other.trial.executed) >= len(attempt.trial.executed):
            guess = other.guess
    return guess


def seed_of(build: Build, changes: Changes, budget: float) -> Guess:
    """The launch of the base that reaches the most of the change, if possible with no race between its rows."""
    search = build.search
    # A kernel that does not ask for the size of its block may have it as a template's argument.
    sides = () if build.reads_block_size else build.template_numbers
    named = [(side, 1, 1) for side in sides if side >= LANES and (side, 1, 1) in build.guesser.blocks]

    def best() -> Attempt:
        def rank(attempt: Attempt) -> tuple[int, ...]:
            return attempt.clean and attempt.trial.stored and attempt.guess.block in named, *usefulness(
                attempt, changes
            )

        return max(search.attempts, key=rank)

    def is_good(attempt: Attempt) -> bool:
        ran = {site for site, lanes in attempt.trial.executed.items() if lanes}
        return attempt.clean and attempt.trial.stored and 2 * len(changes.missed(ran)) <= len(changes.sites)

    search.explore([build.subject.entry])
    # The search gets past an assertion on indices most easily with one element, on which little can go wrong.
    if any(each.trial.stop and each.trial.stop.cause is Cause.TRAP for each in search.attempts):
        build.attempt(variations.with_low_indices(build, build.guesser.first()))
    for block in named[:1]:
        build.attempt(replace(best().guess, block=block))
    end = build.cost + budget
    for guess in itertools.islice(_shapes(build, best().guess), _MOST_HUNTED):
        if is_good(best()) or (build.cost > end and best().clean) or build.cost > end + 3 * budget:
            break
        build.attempt(guess)
    if not is_good(best()):
        search.explore(changes.missed(best().trial.executed) if best().clean and best().trial.stored else ())
    end = build.cost + budget
    for guess in _apart(build, best().guess):
        if not best().trial.faults or best().faults or build.cost > end:
            break
        build.attempt(guess)
    seed = enlivened(build, best()) if best().clean else best().guess
    return replace(seed, fills={name: fill for name, fill in seed.fills.items() if not fill.is_extreme})
