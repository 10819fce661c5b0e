"""Finds values with which the builds agree, for the arguments that only one of them has."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from cuwarden.differential.build import Build, left_by
from cuwarden.differential.duel import Bout, Duel, Ending, Setting
from cuwarden.launch.values import storage
from cuwarden.sanitizer.guess import ZEROS, Fill, Guess
from cuwarden.sanitizer.roles import Field, Role

_MOST_CONSTANTS, _PASSES = 8, 2
_LARGE = 1 << 30


def _options(
    field: Field, shared: Sequence[Field], other: Build, constants: Sequence[float]
) -> Iterator[Setting]:
    """The likeliest first. `constants` are those that the other build has in place of an argument."""
    if field.fixed is not None:
        yield Setting(field.fixed)
        return
    if field.role is Role.POINTER:
        yield from (Setting(0), Setting(None))
        yield from (Setting(None, fill=each) for each in (ZEROS, Fill("whole", 1, 2), Fill("random", 0, 4)))
        return
    if field.role is Role.FLOAT:
        literals = [each for each in constants if isinstance(each, float) and abs(each) < math.inf]
        largest = 6e4 if field.size == 2 else 3e38
        yield from map(Setting, (1.0, 0.0, *literals[:_MOST_CONSTANTS], largest, -largest, -1.0))
        yield from (Setting(1, (each.name,)) for each in shared if each.role is Role.FLOAT)
        yield from (Setting(-each) for each in literals[:_MOST_CONSTANTS])
        return
    if field.size == 1:
        yield from (Setting(0), Setting(1))
        return
    sizes = [each.name for each in shared if each.is_integer and each.size > 1]
    sides = [("gridDim.x",), ("blockDim.x",), ("gridDim.y",), ("gridDim.x", "blockDim.x"), ("gridDim.z",)]
    singles = [Setting(1, each) for each in (*((name,) for name in sizes), *sides)]
    plain = [Setting(each) for each in (0, 1, _LARGE, *other.template_numbers, -1)]
    yield from [Setting(1)] * (field.role is Role.STRIDE)
    yield from (*singles, *plain) if field.role in (Role.STRIDE, Role.EXTENT) else (*plain, *singles)
    for length in (2, 3):
        yield from (Setting(1, tuple(sizes[at : at + length])) for at in range(len(sizes) - length + 1))
    whole = [each for each in constants if isinstance(each, int) and 1 < each < 1 << 20]
    yield from map(Setting, (*whole[:_MOST_CONSTANTS], *(each + 1 for each in whole[:_MOST_CONSTANTS])))
    widths = {storage(each.dtype).itemsize for each in other.roles.targets.values()} - {1}
    for width in sorted(widths):
        yield from (Setting(width, factors) for factors in ((), *((name,) for name in sizes)))
    yield from (Setting(1, each) for each in itertools.combinations([*sizes, "gridDim.x"], 2))


def _closeness(bout: Bout) -> float:
    if bout.agrees:
        return math.inf
    if bout.ending is not Ending.DIFFERENT or bout.head is None:
        return -math.inf
    wrong = sum(len(each.indices) * storage(each.dtype).itemsize for each in bout.mismatches)
    missing = sum(int((~each.by_head).sum()) * storage(each.dtype).itemsize for each in bout.mismatches)
    return -(wrong + missing) / max(left_by(bout.base).size, 1)


def settle(
    duel: Duel, fields: Sequence[Field], probes: Sequence[Guess], constants: Sequence[float], budget: int
) -> bool:
    """Changes one argument at a time, toward agreement on every probe. The best settings stay in the duel."""
    is_added = {each.name: each in duel.matching.added for each in fields}
    own = {each.name for each in (*duel.matching.added, *duel.matching.removed)}
    shared = [each for each in duel.base.roles.fields if each.name not in own]
    options = {
        each.name: list(
            dict.fromkeys(_options(each, shared, duel.base if is_added[each.name] else duel.head, constants))
        )
        for each in fields
    }

    def scored(settings: dict[str, Setting]) -> tuple[int, float]:
        for name, setting in settings.items():
            (duel.added if is_added[name] else duel.removed)[name] = setting
        for count, probe in enumerate(reversed(probes)):  # the last is the one that wrong values fail on
            if (closeness := _closeness(duel.bout(probe))) < math.inf:
                return count, closeness
        return len(probes), 0

    end = duel.cost + budget
    best = {name: {**duel.added, **duel.removed}.get(name, own[0]) for name, own in options.items()}
    score = scored(best)

    def trials() -> Iterator[dict[str, Setting]]:
        for number in (0, 1) if len(fields) > 1 else ():
            yield {
                name: Setting(number) if Setting(number) in own else own[0] for name, own in options.items()
            }
        for _, name in itertools.product(range(_PASSES), options):
            yield from ({**best, name: option} for option in options[name])

    for settings in trials():
        if score[0] == len(probes) or duel.cost > end:
            break
        if (other := scored(settings)) > score:
            best, score = settings, other
    return scored(best)[0] == len(probes)
