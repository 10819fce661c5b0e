"""The next guesses: to get past what stopped a launch, to be rid of a fault, or to reach more code."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from cuwarden.analysis.uses import is_global, union
from cuwarden.cfg.walks import reachable
from cuwarden.emulator.memory import LANES, Cause, Space
from cuwarden.launch.launch_file import Shape
from cuwarden.sanitizer.faults import Fault, Problem, Span
from cuwarden.sanitizer.guess import LARGEST_BUFFER, MARGIN, ZEROS, Fill, Guess, Guesser, fills_for
from cuwarden.sanitizer.judging import Attempt
from cuwarden.sanitizer.roles import Field, Role, Target
from cuwarden.sanitizer.steering import Steering

_MOST_LINKS, _LINK_SPACING = 4096, 1024
_MOST_CASES = 8
_VECTOR = 16
_MOST_FIELDS = 8
_WIDE_STRIDE = 1 << 13
_OF_ABSENT_THREADS = (Problem.UNINITIALISED, Problem.SKIPPED_BARRIER, Problem.ABSENT_LANE)
"""What follows when the threads past an extent leave early."""


class Moves:
    def __init__(self, guesser: Guesser) -> None:
        self._guesser, self._roles, self._sites = guesser, guesser.roles, guesser.subject.sites

    @functools.cached_property
    def steering(self) -> Steering:
        return Steering(self._guesser)

    def _targets(self, value: int) -> list[Target]:
        """The buffers whose data a value may depend on. What went through shared memory may be from any."""
        targets = [each for each in self._roles.targets.values() if each.loaded]
        staged = value & self._sites.dependence.loaded & ~union(each.loaded for each in targets)
        return [each for each in targets if staged or each.loaded & value]

    def _all(self, guess: Guess, fields: Iterable[Field], value: float) -> Guess:
        return guess.with_numbers({each.name: value for each in fields})

    def _fills(self, guess: Guess, targets: Sequence[Target]) -> Iterator[Guess]:
        options = {each.name: fills_for(each) for each in targets}
        for turn in range(1, max(map(len, options.values()), default=0)):
            yield guess.with_fills({name: own[turn] for name, own in options.items() if turn < len(own)})

    def _reshaped(self, guess: Guess, block: Shape) -> Guess:
        """An extent that was moved for more trips of a loop keeps them."""
        scaled = {
            each.name: max(int(guess.numbers[each.name]) * block[each.axis] // guess.block[each.axis], 1)
            for each in self._roles.fields
            if each.axis is not None and guess.numbers.get(each.name, 0) > 2 * guess.block[each.axis]
        }
        return replace(guess.with_numbers(scaled), block=block)

    def _whole_blocks(self, guess: Guess) -> Guess:
        """With no thread past the end of an extent."""
        bounds = ((each, each.axis) for each in self._roles.fields if each.role is Role.EXTENT)
        return guess.with_numbers(
            {each.name: guess.block[axis] * guess.grid[axis] for each, axis in bounds if axis is not None}
        )

    def _row_for_each_block(self, guess: Guess, sizes: Sequence[Field]) -> Guess:
        """As for `x[blockIdx.x * n + threadIdx.x]`. All is small, so that a product of several sizes still fits."""
        alike = (each for each in self._guesser.blocks if each[1:] == guess.block[1:] and each[0] > LANES)
        block = min(alike, default=guess.block)
        others = (
            each for each in self._roles.fields if each.role in (Role.EXTENT, Role.COUNT) and each.size > 1
        )
        strides = (each for each in self._roles.fields if each.role is Role.STRIDE)
        rows = (*strides, *(each for each in sizes if each.role is not Role.OFFSET))
        return replace(self._all(self._all(guess, others, 4), rows, math.prod(block)), block=block)

    def linked(self, attempt: Attempt) -> Guess:
        """Puts a pointer wherever the kernel loaded one."""
        guess, links = attempt.guess, dict(attempt.guess.links)
        taken = Counter(to for to, _ in links.values())
        for site, holder, places in attempt.trial.pointer_reads:
            for origin, target in self._roles.chained.items():
                if origin.site == site:
                    for place in places:
                        at = place + 4 * origin.word - guess.margins.get(holder, 0)
                        if len(links) < _MOST_LINKS and (holder, at) not in links:
                            links[holder, at] = target, taken[target] * _LINK_SPACING
                            taken[target] += 1
        return replace(guess, links=links)

    def past_stop(self, attempt: Attempt) -> Iterator[Guess]:
        """For a launch that ended through no fault of the kernel's."""
        guess, stop, number = attempt.guess, attempt.trial.stop, self._guesser.number
        if stop is None:
            return
        if (name := stop.buffer) and -LARGEST_BUFFER // 8 < stop.offset < 0:
            margin = max(1 << (guess.margins.get(name, 0) - 2 * stop.offset).bit_length(), MARGIN)
            yield replace(guess, margins={**guess.margins, name: margin})
        if stop.cause is Cause.NO_ALLOCATION:
            yield self.linked(attempt)
        sites = self._sites
        if stop.cause is Cause.STEP_LIMIT:
            value = union(
                sites.guard_inputs(each)
                for each in sites.branches
                if sites.kernel.loop_depth(sites.blocks[each])
            )
        else:
            value = sites.address_inputs(stop.site)
        fields = self._roles.integers(value)
        if stop.cause is Cause.TRAP:
            ran = attempt.trial.executed
            yield from filter(None, [self.steering.further(attempt, ran, set(ran), (), 0)])
            last = max((each for each in sites.branches if each in ran and each < stop.site), default=-1)
            if sites.guard_inputs(last) & sites.dependence.block_sizes:
                yield from (replace(guess, block=block) for block in self._guesser.blocks)
        large = {each.name: int(now) for each in fields if (now := number(each, guess)) > 8}
        smaller = guess.with_numbers(
            {name: max(now // 32 * 8, 8) if now > 16 else 4 for name, now in large.items()}
        )
        if stop.cause is Cause.STEP_LIMIT:
            yield smaller
        else:  # the number of the first index may have passed for a count, and a high word for a stride
            yield self._all(
                guess, (each for each in fields if each.role is Role.COUNT and not each.scales), 0
            )
            yield smaller
            yield self._all(
                guess, (each for each in fields if each.role is Role.STRIDE and each.offset % 8 == 4), 0
            )
        targets = self._targets(value)
        few = {each.name: Fill("random", 1, 4) for each in targets if "int" in each.dtype}
        strides = [each for each in self._roles.fields if each.role is Role.STRIDE]
        narrow = self._all(guess, strides, 64)
        yield narrow.with_numbers({each.name: 2 for each in fields if each.role in (Role.EXTENT, Role.COUNT)})
        yield guess.with_fills(few)
        yield narrow.with_fills(few).with_numbers(
            {each.name: 1 for each in fields if each.role is not Role.STRIDE}
        )
        if stop.cause is Cause.STEP_LIMIT:  # it may be waiting for a flag that an earlier kernel sets
            flags = [each for each in targets if "int" in each.dtype and not each.indexes_global]
            for value in (1, 2, 101):
                yield guess.with_fills({each.name: Fill("random", value, value + 1) for each in flags})
            yield guess.with_numbers(
                {name: 8 * now for name, now in large.items()}
            )  # or be counting down past 0
        # Zeros hide races, since a write of them changes nothing.
        deciding = [each for each in targets if "int" in each.dtype or each.loaded & value]
        yield guess.with_fills({each.name: ZEROS for each in deciding})
        for each in fields[:_MOST_FIELDS]:
            yield self._all(guess, [each], 0)
        yield from (self._reshaped(guess, block) for block in self._guesser.blocks[:3])

    def without(self, attempt: Attempt, fault: Fault) -> Iterator[Guess]:
        """Launches like this one that may be free of a fault, the likeliest first."""
        guess, guesser, value = attempt.guess, self._guesser, 0
        for site in fault.sites:
            value |= self._sites.address_inputs(site) if fault.space else 0
        near, threads = self._roles.integers(value), math.prod(guess.block)
        every = [each for each in self._roles.fields if each.is_integer and each.role is not Role.STRIDE]
        if fault.problem is Problem.MISALIGNED:
            for fields in (near, every):
                yield guess.with_numbers(
                    {each.name: -(-guesser.number(each, guess) // 16) * 16 for each in fields}
                )
            wide = [each.name for each in self._targets(value) if each.dtype[-2:] in ("32", "64")]
            yield guess.with_fills(dict.fromkeys(wide, Fill("arange", step=16)))
            if described := [name for name in wide if self._roles.targets[name].holds_pointers]:
                yield guess.with_fills(dict.fromkeys(described, Fill("random", 16, 17)))  # their pitches
        if fault.problem in _OF_ABSENT_THREADS:
            yield self._whole_blocks(guess)
        strides = [each for each in near if each.role is Role.STRIDE]
        if strides and fault.space is Space.BUFFER:  # wide elements make rows run into each other
            yield self._all(guess, strides, _WIDE_STRIDE)
        for overlap in [each for each in attempt.faults if each.span is Span.GRID and each.is_overlap][:1]:
            rows = self._roles.integers(union(map(self._sites.address_inputs, overlap.sites)))
            if any(each.role in (Role.EXTENT, Role.COUNT) for each in rows):
                yield self._row_for_each_block(guess, rows)
        if fault.span is Span.GRID and not guesser.assumption.grid:
            yield from (
                replace(guess, grid=grid)
                for grid in ((2, 1, 1), (1, 2, 1), (1, 1, 2))
                if all(a <= b for a, b in zip(grid, guess.grid, strict=True))
            )
        shapes = [self._reshaped(guess, block) for block in guesser.blocks if block != guess.block]
        if fault.problem is Problem.OUT_OF_BOUNDS:
            shapes.sort(key=lambda each: math.prod(each.block) > threads)
        if fault.space is Space.SHARED and fault.problem is Problem.OUT_OF_BOUNDS:
            yield self._all(guess, (each for each in near if each.role is Role.COUNT and each.scales), 2)
            if threads == guesser.subject.bound:  # then a size is likelier to be wrong than the block
                large = [each for each in every if guesser.number(each, guess) > LANES]
                yield from (self._all(guess, large, size) for size in (threads // 3, LANES, 8))
        elif fault.space is Space.SHARED and fault.is_overlap and threads == guesser.subject.bound:
            for size in (8, 4, 2):  # each warp may have room for only so many
                yield self._all(guess, (each for each in every if guesser.number(each, guess) > size), size)
        yield from shapes[:3]
        capacities = (
            each for each in near[:_MOST_FIELDS] if each.role in (Role.COUNT, Role.EXTENT, Role.OFFSET)
        )
        yield from (
            self._all(guess, [each], 2 * threads) for each in capacities if fault.space is Space.SHARED
        )
        yield from shapes[3:6]
        yield from self._fills(guess, self._targets(value))
        sizes = dict.fromkeys(
            (2 * guess.block[0], guess.block[0], threads, 4, 2, 3, 1, 32, 16, 8, 0, 4 * threads)
        )
        counts = [each for each in every if each.role is Role.COUNT]
        yield from (self._all(guess, counts, size) for size in (2, 3))
        for size in list(sizes)[:6]:
            yield self._all(guess, near, size)
            yield self._all(guess, every, size)
        extents = [each for each in every if each.role is Role.EXTENT]
        for shape in (
            shapes[:7] if extents and fault.space is Space.SHARED else ()
        ):  # one block may hold it all
            yield from (self._all(shape, extents, times * shape.block[0]) for times in (2, 1))
        yield from shapes[6:]
        yield from (self._all(each, counts, 2) for each in shapes[:7])
        yield from self._fills(
            guess, [each for each in self._targets(self._sites.everything) if "int" in each.dtype]
        )
        for size in sizes:
            for each in dict.fromkeys((*near, *every)):
                yield self._all(guess, [each], size)

    def across(self, attempt: Attempt, test: int) -> Iterator[Guess]:
        """Launches in which a comparison that was made is a tie, or comes out either way."""
        yield from self.steering.across(attempt, test)
        yield from self._keyed(attempt.guess, self._sites.test_inputs(test))

    def _keyed(self, guess: Guess, value: int) -> Iterator[Guess]:
        """A launch in which the data that a value depends on often equal the arguments that it depends on."""
        bits = {each.name: Fill("random", 0, 2) for each in self._targets(value) if "int" in each.dtype}
        keys = [each for each in self._roles.integers(value) if each.role is Role.COUNT and not each.scales]
        if bits and keys:
            yield self._all(guess, keys, 0).with_fills(bits)

    def toward(self, attempt: Attempt, site: int) -> Iterator[Guess]:
        """Launches in which the guard of a site may come out the other way, where that cannot be foreseen."""
        guess, guesser, dependence = attempt.guess, self._guesser, self._sites.dependence
        if self._sites.asks_of_warp(site):
            yield replace(guess, diverged=True)
            return
        value = self._sites.guard_inputs(site)
        fields, targets = self._roles.integers(value), self._targets(value)
        if self._sites.is_switch(site):
            yield from (self._all(guess, fields, case) for case in range(_MOST_CASES))
        if value & (dependence.threads | dependence.block_sizes) and not (fields or targets):
            larger = [each for each in guesser.blocks if math.prod(each) > math.prod(guess.block)]
            yield from (self._reshaped(guess, block) for block in larger[:2])
        yield from self._keyed(guess, value)
        yield from self._fills(guess, [each for each in targets if each.indexes_global] or targets)
        sizes = [each for each in fields if each.role in (Role.EXTENT, Role.COUNT)] or fields
        for scale in (4, 20):
            yield guess.with_numbers(
                {each.name: scale * max(guesser.number(each, guess), 4) + 3 for each in sizes}
            )
        floats = [each for each in self._roles.fields if each.role is Role.FLOAT and each.bits & value]
        yield from (self._all(guess, floats, number) for number in (0.0, 1e30))
        if value & (dependence.blocks | dependence.grid_sizes) and not guesser.assumption.grid:
            yield replace(guess, grid=(guess.grid[0] + 1, *guess.grid[1:]))

    def frontier(self, executed: Mapping[int, int], repeated: set[int]) -> Iterator[tuple[int, int]]:
        """The sites whose guard has come out only one way, each with the instructions that the other way may gain."""
        sites, kernel, size = self._sites, self._sites.kernel, len(self._guesser.subject.code)

        def onward(block: int) -> list[int]:
            inner, region = kernel.places[block].block, kernel.regions[kernel.region_of[block]]
            following = [block - inner.id + each for each in inner.successors]
            following += region.callees if region.last == block else ()
            return [each for each in following if sites.of_block(each)[0] not in executed]

        gains: dict[int, dict[int, int]] = defaultdict(
            dict
        )  # guards with the same inputs often turn together
        for site, block in sites.blocks.items():
            if site not in executed:
                continue
            if site in sites.branches:
                gain = sum(len(sites.of_block(each)) for each in reachable(onward(block), onward))
                inner = kernel.places[block].block
                for header in sites.sharing_loops.intersection(
                    block - inner.id + each for each in inner.successors
                ):
                    first = sites.of_block(header)[0]  # a race between two trips shows only on the second
                    gain = size if first <= site and first not in repeated else gain
            else:
                gain = 0 if executed[site] else sites.worth(site)
            if gain:
                gains[sites.guard_inputs(site)][site] = gain
        for own in gains.values():
            first, *rest = sorted(own, key=own.__getitem__, reverse=True)
            yield first, min(sum(own.values()), size)
            yield from ((site, own[site]) for site in rest)

    def unfriendly(self, guess: Guess) -> Iterator[Guess]:
        """The largest block, where there are shared arrays to outgrow; and rows that break a vector's alignment."""
        guesser, subject = self._guesser, self._guesser.subject
        largest = max(guesser.blocks, key=math.prod)
        if subject.static_end > subject.reserved and largest != guess.block:
            yield replace(guess, block=largest, grid=guesser.assumption.grid or (1, 1, 1))
        vectors = (
            site
            for site, each in self._sites.events.items()
            if is_global(each) and each.effect.width == _VECTOR
        )
        scaling = [
            each
            for each in self._roles.integers(union(map(self._sites.address_inputs, vectors)))
            if each.scales
        ]
        strides = [each for each in scaling if each.role is Role.STRIDE] or scaling
        if strides and not subject.triton:  # whose caller checks what the compiler was promised
            yield guess.with_numbers({each.name: guesser.number(each, guess) + 1 for each in strides})

    def smaller(self, guess: Guess) -> Iterator[Guess]:
        """For a witness that is easy to follow."""
        if guess.margins:
            yield replace(guess, margins={})
        if not self._guesser.assumption.grid:
            yield from (
                replace(guess, grid=grid)
                for grid in ((1, 1, 1), (2, 1, 1))
                if math.prod(grid) < math.prod(guess.grid)
            )
        for each in self._roles.fields:
            now = int(self._guesser.number(each, guess)) if each.role in (Role.EXTENT, Role.COUNT) else 0
            side = guess.block[each.axis or 0]
            yield from (
                self._all(guess, [each], size)
                for size in sorted({1, 2, side, side + 1, now // 2})
                if 0 < size < now
            )
