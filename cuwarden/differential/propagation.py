"""Whether the floats that changed instructions give have any effect on a launch's results.

A changed product runs in vain where a factor is 0, where the sum that it goes into is NaN, or where a cut-off drops it.
So the launch is run again with those floats scaled, which leaves a zero or a NaN as it is.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Mapping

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
    starts_division,
)
from cuwarden.launch.values import storage
from cuwarden.sanitizer.judging import Attempt

_MOST_LAUNCHES = 8
_EXPONENTS = {"float32": 0x7F80_0000, "float64": 0x7FF0_0000, "float16": 0x7C00, "bfloat16": 0x7F80}
"""Within a float's highest register."""


def _type_at(wiring: Wiring, site: int) -> str | None:
    """Of the float that an instruction computes, loads or stores."""
    statement = wiring.statement(site)
    if statement.opcode not in PLAIN_STORES | GLOBAL_LOADS | SHARED_LOADS:
        return None if starts_division(statement) else float_result(statement)
    dtype = wiring.stored_type(site) if statement.opcode in PLAIN_STORES else wiring.loaded_type(site)
    if dtype and access_bytes(statement) < storage(dtype).itemsize:  # it has another width in registers
        return "bfloat16" if access_bytes(statement) == 2 else None
    return dtype


def _changed_floats(changes: Changes, executed: Collection[int], sums: bool) -> dict[int, str]:
    """By changed instruction, its type. Either the `sums`, or the others."""
    wiring = changes.wiring
    sites = changes.sites.intersection(executed) - wiring.helpers
    chosen = (site for site in sites if (wiring.opcode(site) in FLOAT_SUMS) == sums)
    return {site: dtype for site in chosen if (dtype := _type_at(wiring, site))}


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


def _propagates(build: Build, attempt: Attempt, floats: Mapping[int, str]) -> bool:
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


def _is_seen(contest: Contest, side: int, floats: Mapping[int, str]) -> bool:
    build = (contest.duel.base, contest.duel.head)[side]
    attempts = ((each.base, each.head)[side] for each in contest.bouts if each.agrees)
    reaching = [each for each in attempts if each and any(map(each.trial.executed.get, floats))]
    liveliest = heapq.nlargest(_MOST_LAUNCHES, reaching, key=lambda each: left_by(each).variety)
    return any(_propagates(build, each, floats) for each in liveliest)


def masked(contest: Contest) -> tuple[int, int] | None:
    """A side and a changed instruction of it, if no float that the change gives is seen to reach a result.

    An edit that only takes instructions away may well take those that had no effect.
    """
    others, sums = (
        [_changed_floats(each, contest.executed(side), chosen) for side, each in enumerate(contest.changes)]
        for chosen in (False, True)
    )
    if not (others[1] or sums[1]) or any(each.ending is Ending.ROUNDED for each in contest.bouts):
        return None
    floats = (
        others if any(others) else sums
    )  # a sum shows in the results even where its changed term does not
    sides = [side for side in (1, 0) if floats[side]]
    is_seen = any(_is_seen(contest, side, floats[side]) for side in sides)
    return None if is_seen else (sides[0], min(floats[sides[0]]))
