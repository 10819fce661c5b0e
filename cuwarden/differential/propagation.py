"""Whether the floats that changed instructions give have any effect on a launch's results.

A changed product runs in vain where a factor is 0, where the sum that it goes into is NaN, or where a cut-off drops it.
So the launch is run again with those floats scaled, which leaves a zero or a NaN as it is.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from cuwarden.differential.build import Build, left_by
from cuwarden.differential.changes import Changes
from cuwarden.differential.contest import Contest
from cuwarden.differential.duel import Ending
from cuwarden.differential.footprint import footprint_of
from cuwarden.differential.wiring import Wiring, is_address, read_by, written_by
from cuwarden.emulator.semantics import Operation
from cuwarden.emulator.threads import Threads
from cuwarden.isa.sass_groups import (
    FLOAT_SUMS,
    GLOBAL_LOADS,
    PLAIN_STORES,
    SHARED_LOADS,
    access_bytes,
    float_result,
)
from cuwarden.launch.values import storage
from cuwarden.sanitizer.judging import Attempt

_MOST_LAUNCHES, _MOST_LINES, _TO_ADDRESS = 8, 8, 6
_EXPONENTS = {"float32": 0x7F80_0000, "float64": 0x7FF0_0000, "float16": 0x7C00, "bfloat16": 0x7F80}
"""Within a float's highest register."""

Floats = dict[int, str]
"""By instruction, the type of its float."""


def _type_at(wiring: Wiring, site: int) -> str | None:
    """Of the float that an instruction computes, loads or stores."""
    statement = wiring.statement(site)
    if statement.opcode not in PLAIN_STORES | GLOBAL_LOADS | SHARED_LOADS:
        return None if site in wiring.dividing else float_result(statement)
    dtype = wiring.stored_type(site) if statement.opcode in PLAIN_STORES else wiring.loaded_type(site)
    if dtype and access_bytes(statement) < storage(dtype).itemsize:  # it has another width in registers
        return "bfloat16" if access_bytes(statement) == 2 else None
    return dtype


def _floats(wiring: Wiring, sites: Iterable[int]) -> Floats:
    return {site: dtype for site in sites if site not in wiring.helpers and (dtype := _type_at(wiring, site))}


def _loaded_by(changes: Changes, executed: set[int]) -> Floats:
    """What is loaded from the addresses that the changed instructions compute."""
    wiring = changes.wiring
    near = {site for sites in wiring.onward(changes.sites & executed, _TO_ADDRESS) for site in sites}
    return _floats(wiring, near.intersection(wiring.sites_of(GLOBAL_LOADS | SHARED_LOADS), executed))


def _scale(threads: Threads, rows: list[int], dtype: str) -> None:
    """Negates each normal number, and makes it an eighth to a quarter larger. Of two halves, it takes the lower."""
    exponent = np.uint32(_EXPONENTS[dtype])
    step, sign = (exponent & ~(exponent << 1)) >> 2, exponent << 1 & ~exponent
    for row in rows[1::2] if dtype == "float64" else rows:
        field = (old := threads.registers[row]) & exponent
        threads.registers[row] = np.where(
            threads.mask & (field != 0) & (field != exponent), old + step ^ sign, old
        )


def _scaling(operation: Operation, dtype: str) -> Operation:
    statement = operation.statement
    assert statement is not None
    results = [row for file, row in written_by(operation) if file == "R"]
    data = [row for at, (file, row) in read_by(operation) if file == "R" and not is_address(statement, at)]

    def giving(threads: Threads) -> None:
        operation.action(threads)
        _scale(threads, results, dtype)

    def storing(threads: Threads) -> None:
        kept = threads.registers.copy()
        _scale(threads, data, dtype)
        operation.action(threads)
        threads.registers[:] = kept

    return operation._replace(action=storing if statement.opcode in PLAIN_STORES else giving)


def _propagates(build: Build, attempt: Attempt, floats: Floats) -> bool:
    operations = build.subject.program.operations
    plain = {site: operations[site] for site in floats}
    operations.update({site: _scaling(each, floats[site]) for site, each in plain.items()})
    try:
        run = build.search.run(attempt.guess, 2 * attempt.trial.sweeps + 256)
    finally:
        operations.update(plain)
    left, other = left_by(attempt), footprint_of(build.subject, run)
    stopped = run.emulator.fault or run.unknown
    return bool(stopped or left.printed != other.printed or build.mismatches(attempt.guess, left, other))


def _is_seen(contest: Contest, side: int, floats: Floats) -> bool:
    build = (contest.duel.base, contest.duel.head)[side]
    attempts = ((each.base, each.head)[side] for each in contest.bouts if each.agrees)
    reaching = [each for each in attempts if each and any(map(each.trial.executed.get, floats))]
    liveliest = heapq.nlargest(_MOST_LAUNCHES, reaching, key=lambda each: left_by(each).variety)
    return any(_propagates(build, each, floats) for each in liveliest)


def _telling(wirings: list[Wiring], floats: list[Floats]) -> list[Floats]:
    """A sum shows in the results even where its changed term does not, so it counts only if nothing else changed."""
    others = [
        {site: dtype for site, dtype in own.items() if wiring.opcode(site) not in FLOAT_SUMS}
        for wiring, own in zip(wirings, floats, strict=True)
    ]
    return others if any(others) else floats


def _edits(contest: Contest) -> Iterator[list[Floats]]:
    """Each has floats of the base and of the head, of which some must matter: the whole change, and each line of it.

    An edit that only takes instructions away may well take those that had no effect.
    """
    wirings, ran = [each.wiring for each in contest.changes], [contest.executed(side) for side in range(2)]
    floats = [_floats(each.wiring, each.sites & own) for each, own in zip(contest.changes, ran, strict=True)]
    if floats[1]:
        yield _telling(wirings, floats)
    elif not floats[0]:
        yield [{}, _loaded_by(contest.changes[1], ran[1])]
    by_line = defaultdict[Hashable, Floats](dict)
    for site, dtype in floats[1].items():
        line = wirings[1].subject.own_line(site)
        by_line[line and (line.file, line.line)][site] = dtype
    if 1 < len(by_line) <= _MOST_LINES:
        yield from (_telling(wirings, [{}, each]) for each in by_line.values())


def masked(contest: Contest) -> tuple[int, int] | None:
    """A side and an instruction of it, if no float that some edit gives is seen to reach a result."""
    rounded = any(each.ending is Ending.ROUNDED for each in contest.bouts)  # then one of them does
    for floats in itertools.islice(_edits(contest), rounded, None):
        sides = [side for side in (1, 0) if floats[side]]
        if sides and not any(_is_seen(contest, side, floats[side]) for side in sides):
            return sides[0], min(floats[sides[0]])
    return None
