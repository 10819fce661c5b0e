"""Whether the floats that changed instructions give have any effect on a launch's results.

A changed product runs in vain where a factor is 0, where the sum that it goes into is NaN, or where a cut-off drops it.
So the launch is run again with those floats scaled, which leaves a zero or a NaN as it is.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable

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


class _Probe:
    """Gives each normal number another value. Signs are random, so that two never cancel and no ranking survives."""

    def __init__(self, loud: bool) -> None:
        """A `loud` one makes them large, so that an epsilon shows. Otherwise they grow by an eighth to a quarter."""
        self._loud, self._random = loud, np.random.default_rng(0)

    def __call__(self, threads: Threads, rows: list[int], dtype: str) -> None:
        """Of two halves, it takes the lower."""
        exponent = np.uint32(_EXPONENTS[dtype])
        unit, sign = exponent & ~(exponent << 1), exponent << 1 & ~exponent
        large = (exponent >> 1 & exponent) + (10 if dtype == "float16" else 40) * unit  # 2 to that power
        for row in rows[1::2] if dtype == "float64" else rows:
            field = (old := threads.registers[row]) & exponent
            new = old ^ field | large if self._loud else old + (unit >> 2)
            new ^= sign * self._random.integers(2, size=len(old), dtype=np.uint32)
            threads.registers[row] = np.where(threads.mask & (field != 0) & (field != exponent), new, old)


def _scaling(operation: Operation, dtype: str, probe: _Probe) -> Operation:
    statement = operation.statement
    assert statement is not None
    results = [row for file, row in written_by(operation) if file == "R"]
    data = [row for at, (file, row) in read_by(operation) if file == "R" and not is_address(statement, at)]

    def giving(threads: Threads) -> None:
        operation.action(threads)
        probe(threads, results, dtype)

    def storing(threads: Threads) -> None:
        kept = threads.registers.copy()
        probe(threads, data, dtype)
        operation.action(threads)
        threads.registers[:] = kept

    return operation._replace(action=storing if statement.opcode in PLAIN_STORES else giving)


def _propagates(build: Build, attempt: Attempt, floats: Floats, probe: _Probe) -> bool:
    operations = build.subject.program.operations
    plain = {site: operations[site] for site in floats}
    operations.update({site: _scaling(each, floats[site], probe) for site, each in plain.items()})
    try:
        run = build.search.run(attempt.guess, 2 * attempt.trial.sweeps + 256)
    finally:
        operations.update(plain)
    left, other = left_by(attempt), footprint_of(build.subject, run)
    stopped = run.emulator.fault or run.unknown
    return bool(stopped or left.printed != other.printed or build.mismatches(attempt.guess, left, other))


def _is_seen(contest: Contest, side: int, floats: Floats, loud: bool) -> bool:
    build = (contest.duel.base, contest.duel.head)[side]
    attempts = ((each.base, each.head)[side] for each in contest.bouts if each.agrees)
    reaching = [each for each in attempts if each and any(map(each.trial.executed.get, floats))]
    liveliest = heapq.nlargest(_MOST_LAUNCHES, reaching, key=lambda each: left_by(each).variety)
    return any(_propagates(build, each, floats, _Probe(loud)) for each in liveliest)


def _telling(wirings: list[Wiring], floats: list[Floats]) -> list[Floats]:
    """A sum shows in the results even where its changed term does not, so it counts only if nothing else changed."""
    others = [
        {site: dtype for site, dtype in own.items() if wiring.opcode(site) not in FLOAT_SUMS}
        for wiring, own in zip(wirings, floats, strict=True)
    ]
    return others if any(others) else floats


def _whole_change(contest: Contest, floats: list[Floats]) -> list[Floats]:
    """An edit that only takes instructions away may well take those that had no effect."""
    if floats[1]:
        return _telling([each.wiring for each in contest.changes], floats)
    return [{}, {} if floats[0] else _loaded_by(contest.changes[1], contest.executed(1))]


def _lines(wiring: Wiring, floats: Floats) -> list[Floats]:
    found = defaultdict[Hashable, Floats](dict)
    for site, dtype in floats.items():
        line = wiring.subject.own_line(site)
        found[line and (line.file, line.line)][site] = dtype
    return [_telling([wiring], [each])[0] for each in found.values()] if 1 < len(found) <= _MOST_LINES else []


def masked(contest: Contest) -> tuple[int, int] | None:
    """A side and an instruction of it, if no float of the change, or of some line of it, is seen to reach a result."""
    floats = [
        _floats(each.wiring, each.sites & contest.executed(side)) for side, each in enumerate(contest.changes)
    ]
    if not any(each.ending is Ending.ROUNDED for each in contest.bouts):  # which shows that one does
        whole = _whole_change(contest, floats)
        sides = [side for side in (1, 0) if whole[side]]
        if sides and not any(_is_seen(contest, side, whole[side], loud=False) for side in sides):
            return sides[0], min(whole[sides[0]])
    lines = _lines(contest.changes[1].wiring, floats[1])
    return next(((1, min(each)) for each in lines if not _is_seen(contest, 1, each, loud=True)), None)
