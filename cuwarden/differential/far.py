"""Runs one block far out in a huge launch on both builds, to see whether the head's indices wrap at 32 bits.

No memory is allocated for it. Addresses are noted, and then folded into small buffers.
"""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cuwarden.differential.build import Build
from cuwarden.differential.duel import Duel
from cuwarden.emulator.machine import MAX_STEPS, Emulator
from cuwarden.emulator.memory import GlobalMemory, Part, Region
from cuwarden.emulator.program import NotModelledError
from cuwarden.emulator.trace import Trace
from cuwarden.isa.abi import driver_words
from cuwarden.isa.sass_groups import marks_of_64_bits
from cuwarden.launch.device import packed, set_up
from cuwarden.launch.launch_file import Shape
from cuwarden.launch.values import Array
from cuwarden.sanitizer.guess import Fill, Guess
from cuwarden.sanitizer.roles import Role

_WRAP, _HALF = 1 << 32, 1 << 31
_LARGEST = 1 << 36
"""Bytes of the largest buffer that a GPU may hold, and half the distance between two of the emulator's."""
_HALO = 1 << 24
"""Bytes before its pointer that a kernel may mean to read."""
_STEPS = 100
"""Beside one for each instruction: the first trip of a loop shows its addresses."""


@dataclass(frozen=True, slots=True)
class Wrap:
    guess: Guess
    block: Shape
    buffer: str
    site: int
    old: int
    """In bytes from the pointer."""
    new: int
    in_base_too: bool
    """The base has an index at both widths. A head that only got further with the narrow one then looks the same."""


class _Folded(GlobalMemory):
    def __init__(self, emulator: Emulator, buffers: Sequence[Region]) -> None:
        super().__init__()
        self._emulator, self._real, self._buffers = emulator, emulator.memory, buffers
        self.noted: list[tuple[int, Array]] = []
        """Each access's site, and its addresses less that of the first buffer."""

    def split(self, addresses: Array, lanes: Array) -> list[Part]:
        assert self._emulator.threads is not None
        offsets = addresses.astype(np.int64) - self._buffers[0].base
        number = (int(offsets[0]) + _LARGEST) // (2 * _LARGEST)
        if number < 0:
            return self._real.split(addresses, lanes)
        self.noted.append((self._emulator.threads.address, offsets))
        region = self._buffers[min(number, len(self._buffers) - 1)]
        inside = offsets & (1 << region.size.bit_length() - 1) - 1
        return [(region, (inside + region.base).astype(np.uint64), lanes)]


def _touched(build: Build, guess: Guess, block: Shape) -> tuple[Array, Array]:
    """The distinct addresses, and for each a site that accesses it."""
    plan = build.guesser.plan(guess)
    emulator, step = Emulator(plan, None, MAX_STEPS, build.subject.program), plan.steps[0]
    emulator.memory = memory = _Folded(emulator, [emulator.region(name) for name in plan.buffers])
    emulator.only_blocks, emulator.max_sweeps = [block], _STEPS + len(build.subject.code)
    emulator.trace = Trace(shared_slack=100 << 10)  # for dynamic shared memory
    set_up(plan, emulator)
    with contextlib.suppress(NotModelledError):
        emulator.launch(step, [packed(each, emulator) for each in step.arguments])
    sites, parts = zip((0, np.zeros(0, np.int64)), *memory.noted, strict=True)
    addresses, first = np.unique(np.concatenate(parts), return_index=True)
    return addresses, np.repeat(sites, list(map(len, parts)))[first]


def _launches(build: Build, seed: Guess, high_words: bool) -> Iterator[tuple[Guess, Shape]]:
    """Each is large in another way: by two sizes, by three, by a stride, by an index in memory, or by its grid."""
    fields = [each for each in build.roles.fields if each.is_integer and each.size >= 4]
    axes = [axis for axis in range(3) if build.roles.block_axes[axis]]
    seed = replace(seed, margins={})

    def sized(size: int, *roles: Role) -> Guess:
        chosen = (each for each in fields if each.role in roles)
        return seed.with_numbers(
            {
                each.name: min(size + 32 * at, _HALF - 32 if each.size == 4 else _LARGEST)
                for at, each in enumerate(chosen)
            }
        )

    def along(axis: int, index: int) -> Shape:
        x, y, z = (index * (each == axis) for each in range(3))
        return x, y, z

    every = Role.EXTENT, Role.COUNT, Role.STRIDE
    for size, index in ((81_920, 60_000), (81_920, 80_000 // seed.block[0]), (2_048, 1_500)):
        yield from ((sized(size, *every), along(axis, index)) for axis in axes)
    yield from ((sized(1 << 30, Role.STRIDE), along(axis, 5)) for axis in axes or [0])
    yield sized((3 << 30) // max(seed.block[0], 2), Role.STRIDE), (0, 0, 0)  # for a stride between threads
    if high_words and (wide := [each.name for each in fields if each.role is Role.STRIDE and each.size == 8]):
        apart = seed.with_numbers(dict.fromkeys(wide, _WRAP + 1_024))
        yield from ((apart, each) for each in ((0, 0, 0), *(along(axis, 1) for axis in axes)))
    indices = {
        name: Fill("random", 60_000, 65_000)
        for name, each in build.roles.targets.items()
        if each.indexes_global and each.dtype[-2:] in ("32", "64") and "int" in each.dtype
    }
    if indices:
        yield sized(81_920, *every).with_fills(indices), (0, 0, 0)
    for threads in (math.prod(seed.block), 1_024) if 0 in axes and math.prod(seed.block) > 2 else ():
        index = _WRAP // threads + 1_000
        yield from (
            (each, along(0, index))
            for each in (sized(1 << 34, Role.EXTENT), sized(81_920, *every), sized(2_048, *every))
        )
        yield sized(1 << 34, Role.EXTENT), along(0, index // 2 + 1_000)


def may_have_narrowed(duel: Duel) -> bool:
    """Whether the head has fewer of some kind of instruction on 64 bits, or takes an integer in fewer bytes."""
    base, head = duel.base.wiring, duel.head.wiring
    sizes = {each.name: each.size for each in duel.base.roles.fields if each.is_integer}
    old, new = (
        Counter(filter(None, map(marks_of_64_bits, map(side.statement, side.operations))))
        for side in (base, head)
    )
    return bool(old - new) or any(each.size < sizes.get(each.name, 0) for each in duel.head.roles.fields)


def _wrap(duel: Duel, guess: Guess, block: Shape) -> Wrap | None:
    names, theirs = list(duel.base.roles.targets), duel.for_head(guess)
    if not duel.fits(guess, theirs):
        return None
    old, _ = _touched(duel.base, guess, block)
    numbers, offsets = np.divmod(old, 2 * _LARGEST)
    distant = old[(offsets >= _HALF) & (offsets < _LARGEST) & (numbers < len(names))]
    if (
        not len(distant) or ((offsets > _LARGEST) & (offsets < 2 * _LARGEST - _HALO)).any()
    ):  # an address before a buffer shows that the base wraps too
        return None
    new, sites = _touched(duel.head, theirs, block)
    lost, strange = np.setdiff1d(distant, new, True), ~np.isin(new, old)
    for turns in range(1, _LARGEST // _WRAP + 1) if len(lost) else ():
        for at in np.flatnonzero(strange & np.isin(new + turns * _WRAP, lost))[:1].tolist():
            number, offset = divmod(int(new[at]) + turns * _WRAP, 2 * _LARGEST)
            in_base_too = bool(np.isin(old + turns * _WRAP, distant).any())
            return Wrap(
                guess, block, names[number], int(sites[at]), offset, offset - turns * _WRAP, in_base_too
            )
    return None


def wrap_between(duel: Duel, seed: Guess, high_words: bool) -> Wrap | None:
    """An address of the base, past 2 GiB into a buffer, that the head has only in its low 32 bits.

    With `high_words`, strides of over 32 bits are tried too.
    """
    if not duel.base.roles.targets or duel.head.guesser.assumption.grid:
        return None
    # A kernel that knows its grid may count its blocks from the end.
    backwards = duel.base.reads(driver_words(duel.base.subject.cubin.arch).grid_size, 0)
    for launch, last in _launches(duel.base, seed, high_words):
        guess = duel.for_base(replace(launch, grid=(last[0] + 1, last[1] + 1, last[2] + 1)))
        for block in dict.fromkeys((last, (0, 0, 0) if backwards else last)):
            if wrap := _wrap(duel, guess, block):
                return wrap
    return None
