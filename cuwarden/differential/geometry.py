"""Whether two builds that disagree on a launch only need another grid or block."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from cuwarden.differential.build import left_by
from cuwarden.differential.duel import Bout, Duel, Ending
from cuwarden.emulator.memory import LANES
from cuwarden.emulator.threads import padded
from cuwarden.isa.abi import driver_words
from cuwarden.isa.sass_groups import BARRIERS, GLOBAL_ATOMICS, SHUFFLES
from cuwarden.launch.launch_file import Shape
from cuwarden.sanitizer.faults import Problem

_MOST_LANES, _MOST_TRIES, _MOST_STEPS = 1 << 15, 24, 40_000
_SAME = (1, 1, 1)


class Reshaping(NamedTuple):
    """From a launch to one for each build."""

    block: Shape | None = None
    """The head's."""
    order: tuple[int, ...] = (0, 1, 2)
    """For each axis of the head's grid, the base's. Empty for all of them in one."""
    base_scale: Shape = _SAME
    head_scale: Shape = _SAME
    base_block: Shape | None = None


def _scaled(grid: Shape, scale: Shape) -> Shape:
    return grid[0] * scale[0], grid[1] * scale[1], grid[2] * scale[2]


def _along(axis: int, factor: int) -> Shape:
    x, y, z = (factor if each == axis else 1 for each in range(3))
    return x, y, z


class Geometry:
    """Tries only what the code or the runs suggest: with a free choice, one warp would hide a lost barrier."""

    def __init__(self, duel: Duel) -> None:
        self._duel = duel
        self._known: list[Reshaping] = []
        self._words = driver_words(duel.head.subject.cubin.arch)
        self._fixed_grid = duel.head.guesser.assumption.grid is not None

    def strides_over_grid(self, axis: int) -> tuple[bool, bool]:
        base, head = (each.reads(self._words.grid_size, axis) for each in (self._duel.base, self._duel.head))
        return base, head

    def _run(self, bout: Bout, way: Reshaping) -> Bout | None:
        guess, duel = bout.base.guess, self._duel
        x, y, z = (guess.grid[each] for each in way.order) if way.order else (math.prod(guess.grid), 1, 1)
        ours = replace(guess, grid=_scaled(guess.grid, way.base_scale))
        block, grid = way.block or guess.block, _scaled((x, y, z), way.head_scale)
        if way.base_block:
            ours = replace(ours.with_numbers(duel.base.numbers(ours)), block=way.base_block)
        theirs = replace(duel.for_head(duel.for_base(ours)), grid=grid, block=block)
        if any(math.prod(each.grid) * padded(each.block) > _MOST_LANES for each in (ours, theirs)):
            return None
        return duel.bout(ours, theirs)

    def _both_take(self, bout: Bout, block: Shape) -> bool:
        """If so, the head has not moved to that block: it has stopped working with the other."""
        guess = bout.base.guess.with_numbers(self._duel.base.numbers(bout.base.guess))
        return self._duel.bout(replace(guess, block=block)).agrees

    def _blocks(self, bout: Bout) -> Iterator[Shape]:
        base, head, (x, y, z) = self._duel.base, self._duel.head, bout.base.guess.block
        if bout.head is None or base.guesser.blocks[0] != head.guesser.blocks[0]:
            yield head.guesser.blocks[0]
        if head.guesser.fixed_block:
            return
        if bout.head and bout.head.faults:
            fault = bout.head.faults[0]
            if fault.problem is not Problem.RACE or fault.is_overlap:
                head.search.settled(bout.head.guess, 0)
                if excuse := head.search.excuse(fault, bout.head):
                    yield excuse.guess.block
                yield from ((side, 1, 1) for side in head.template_numbers if side >= 32 and (y, z) == (1, 1))
        if y > 1 and not (bout.in_values and self._both_take(bout, (y, x, z))):
            yield y, x, z
        if not (base.reads_block_size or head.reads_block_size):
            yield from ((side, y, z) for side in (2 * x, x // 2, 4 * x, x // 4) if side * y >= 32)

    def _by_footprint(self, bout: Bout, way: Reshaping) -> Iterator[Reshaping]:
        """Where one build has done a part of the other's work, more blocks may do the rest."""
        duel = self._duel
        if bout.head is None or not bout.mismatches or self._fixed_grid:
            return
        if duel.base.steps_by_grid and duel.head.steps_by_grid:  # more blocks would hide a broken later trip
            return
        ours, theirs = (left_by(each).size for each in (bout.base, bout.head))
        axes = [
            axis for axis in range(3) if duel.base.roles.block_axes[axis] or duel.head.roles.block_axes[axis]
        ]
        if bout.in_values:
            adds = duel.base.wiring.sites_of(GLOBAL_ATOMICS)
            for axis, factor in itertools.product(axes[:1] if adds else (), (2, 4, 8)):
                yield way._replace(base_scale=_along(axis, factor))
                yield way._replace(head_scale=_along(axis, factor))
            return
        ratio = math.ceil(max(ours, theirs) / max(min(ours, theirs), 1))
        rounded = 1 << (ratio - 1).bit_length()
        scales = [
            _along(axis, factor) for factor in dict.fromkeys((rounded, ratio, 2 * rounded)) for axis in axes
        ]
        side = 1 << (math.isqrt(rounded - 1)).bit_length()
        scales += [(side, side, 1), (rounded, rounded, 1)] * (len(axes) > 1)
        if theirs < ours:
            yield from (way._replace(head_scale=each) for each in scales)
        else:
            yield from (way._replace(base_scale=each) for each in scales)
        # Builds that take the elements in another order do equal parts, which say nothing of how much is left.
        scales += [_along(axis, 8) for axis in axes] * (ours == theirs)
        yield from (way._replace(base_scale=each, head_scale=each) for each in scales)

    def _starts(self, bout: Bout) -> Iterator[Reshaping]:
        duel, guess = self._duel, bout.base.guess
        if not self._fixed_grid:
            orders = {
                tuple(guess.grid[axis] for axis in each): each for each in itertools.permutations(range(3))
            }
            read = duel.head.roles.block_axes
            for grid, order in orders.items():
                if grid != guess.grid and all(read[axis] or grid[axis] == 1 for axis in range(3)):
                    yield Reshaping(order=order)
            if read != duel.base.roles.block_axes:
                yield Reshaping(order=())
        for block in dict.fromkeys(self._blocks(bout)):
            if block != guess.block and duel.head.subject.allows(block):
                yield Reshaping(block)
                x, y, z = (max(new // old, 1) for old, new in zip(guess.block, block, strict=True))
                u, v, w = (max(old // new, 1) for old, new in zip(guess.block, block, strict=True))
                if not self._fixed_grid:
                    yield Reshaping(block, base_scale=(x, y, z), head_scale=(u, v, w))
                if not self._fixed_grid and block[:2] == guess.block[1::-1]:
                    yield Reshaping(block, (1, 0, 2))

    def _ways(self, bout: Bout) -> Iterator[Reshaping]:
        yield from self._known
        # A base that reduces by shuffles alone may be for one warp, and run a larger block cleanly but wrongly.
        wiring, free = self._duel.base.wiring, not self._duel.base.guesser.fixed_block
        if (
            free
            and wiring.sites_of(SHUFFLES)
            and not wiring.sites_of(BARRIERS)
            and self._duel.head.wiring.sites_of(BARRIERS)
        ):
            yield Reshaping(base_block=(LANES, 1, 1))
        yield from self._by_footprint(bout, Reshaping())
        starts = []
        for way in self._starts(bout):
            starts.append(way)
            yield way
        for way in starts:
            if other := self._run(bout, way):
                yield from self._by_footprint(other, way)

    def reconciled(self, bout: Bout) -> Bout:
        """A launch with the same arguments on which the builds agree; failing that, the one given."""
        end = self._duel.cost + _MOST_STEPS
        for way in itertools.islice(self._ways(bout), _MOST_TRIES):
            if self._duel.cost > end:
                break
            if bout.ending is Ending.FAULTED and way.block is None and not bout.mismatches:
                continue
            other = self._run(bout, way)
            if other and other.agrees and left_by(other.base).size >= left_by(bout.base).size:
                self._known = [way, *(each for each in self._known[:2] if each != way)]
                return other
        return bout
