"""Launches near a clean one, on which a bug has less room to hide than on friendly inputs."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from cuwarden.differential.build import Build
from cuwarden.emulator.memory import LANES
from cuwarden.ir.ops import Op
from cuwarden.isa.sass_groups import COMPARISONS, FETCHING_ATOMICS
from cuwarden.launch.launch_file import Shape
from cuwarden.launch.values import storage
from cuwarden.sanitizer.guess import SIZES, ZEROS, Fill, Guess
from cuwarden.sanitizer.roles import Field, Role, Target

_SMALL = (2, 3, 5, 4, 7, 6)
_SIZES = (2, 3, 1, 4, 2, 3, 5, 8, 12, 17)
_FLOATS = (0.375, -1.75, 2.5, 0.0625, 1.125, -0.625)
FLOAT_FILLS = (
    Fill("random", -0.001, 0.001),
    Fill("random", -100.0, 100.0),
    Fill("random", -4.0, -0.5),
    Fill("whole", -2, 3),
    Fill("random", 0.25, 8.0),
)
_LARGEST_STRIDE = 1 << 19
_SPACED, _UNORDERED = Fill("arange", step=3), Fill("random", 0, 256)


def with_roles(build: Build, guess: Guess, value: Callable[[Field, int], float], *roles: Role) -> Guess:
    """`value` is given each field with its place among them."""
    fields = (each for each in build.roles.fields if each.role in roles and each.size > 1)
    return guess.with_numbers({each.name: value(each, order) for order, each in enumerate(fields)})


def is_data(target: Target) -> bool:
    return not (target.indexes_global or target.indexes_shared or target.holds_pointers)


def with_floats(build: Build, guess: Guess, fill: Fill) -> Guess:
    """A buffer that must be zero for the launch to get so far stays so."""
    floats = (name for name, each in build.roles.targets.items() if "float" in each.dtype)
    return guess.with_fills({name: fill for name in floats if guess.fills.get(name) != ZEROS})


def whole_range(target: Target) -> Fill:
    limits = np.iinfo(target.dtype)
    return Fill("random", int(limits.min), min(int(limits.max), (1 << 63) - 1))


def _with_integers(build: Build, guess: Guess, wide: bool) -> Guess:
    """Over the whole of their type, or with many ties."""
    fills = {}
    for name, target in build.roles.targets.items():
        if "int" in target.dtype and is_data(target) and name not in guess.fills:
            every = whole_range(target)
            fills[name] = every if wide else Fill("random", max(every.low, -2), 3)
    return guess.with_fills(fills)


def with_indices(build: Build, guess: Guess, unordered: Fill = _SPACED) -> Guess:
    """With 0, 1, 2 and so on in `index`, `x[index[i]]` passes for `x[i]`.

    A table that is compared with anything may hold the starts of rows, or be sorted, so it stays in order.
    """
    tested, fills = build.subject.sites.inputs_to(Op.LESS, Op.EQUAL), {}
    for name, target in build.roles.targets.items():
        if build.guesser.fill(name, guess) == Fill("arange"):
            fills[name] = _SPACED if target.loaded & tested else unordered
    return guess.with_fills(fills)


def with_low_indices(build: Build, guess: Guess) -> Guess:
    """They lie within any table of sizes."""
    indices = (
        name for name, each in build.roles.targets.items() if each.indexes_global and not each.holds_sizes
    )
    return guess.with_fills(dict.fromkeys(indices, Fill("random", 0, SIZES[0].low)))


def _of_low_rank(build: Build, seed: Guess) -> Iterator[Guess]:
    """For tensors whose shapes are in memory. With many dimensions, the outer indices never leave 0."""
    if any(each.holds_sizes for each in build.roles.targets.values()):
        within = with_low_indices(build, seed)
        yield from (with_roles(build, within, lambda *_, rank=rank: rank, Role.COUNT) for rank in (2, 3))


def with_random(guess: Guess, fields: Iterable[Field], bits: int) -> Guess:
    """Each of the arguments gets up to so many random bits."""
    pick = random.Random(bits)
    return guess.with_numbers({each.name: pick.getrandbits(min(bits, 8 * each.size - 1)) for each in fields})


def _small(build: Build, guess: Guess, turn: int = 0, *, every: bool = True) -> Guess:
    """Unequal and small, so that the outer indices of a flattened one move too."""

    def size(field: Field, order: int) -> float:
        if field.role is Role.EXTENT and field.axis is not None and not every:
            return build.guesser.number(field, guess)
        return _SMALL[(order + turn) % (3 if order > 5 else len(_SMALL))]

    return with_roles(build, guess, size, Role.EXTENT, Role.COUNT)


def _apart(build: Build, guess: Guess, unit: int) -> Guess:
    return with_roles(
        build, guess, lambda each, order: build.guesser.number(each, guess) + unit * (order + 1), Role.STRIDE
    )


def nested(build: Build, guess: Guess) -> Iterator[Guess]:
    """With strides such that the rows of one dimension are less likely to meet those of another."""
    small = _small(build, guess)
    count = sum(each.role is Role.STRIDE for each in build.roles.fields)
    for start, unit in ((guess, max(guess.block[0] * 8, 256)), (small, 32)):
        for period in dict.fromkeys((min(count, 4), 3, 2)):
            for factor in (8, 3):

                def stride(
                    _: Field, order: int, unit: int = unit, period: int = period, factor: int = factor
                ) -> float:
                    return min(unit * factor ** (order % max(period, 1)), _LARGEST_STRIDE) + unit * (
                        order // max(period, 1)
                    )

                yield with_roles(build, start, stride, Role.STRIDE)
    yield with_roles(
        build, _small(build, guess), lambda _, order: 16 * (2 * order + 1) * (3 * order + 7), Role.STRIDE
    )


def unequal(build: Build, guess: Guess) -> Guess:
    """No two arguments are equal, and none is 0, so that one cannot pass for another."""
    taken: set[float] = set()

    def unlike(field: Field, _: int) -> float:
        value = build.guesser.number(field, guess) or 1
        while value in taken:
            value += 16 if value % 16 == 0 else 1
        taken.add(value)
        return value

    guess = with_roles(build, guess, unlike, Role.EXTENT, Role.COUNT, Role.STRIDE, Role.OFFSET, Role.SHIFT)
    return with_roles(build, guess, lambda _, order: _FLOATS[order % len(_FLOATS)] + order // 6, Role.FLOAT)


def aligned(build: Build, guess: Guess, seed: Guess) -> Guess:
    """With each number a multiple of the power of two, up to 16, that divides it in a launch with no misalignment."""

    def multiple(field: Field, _: int) -> float:
        old, new = (int(build.guesser.number(field, each)) for each in (seed, guess))
        unit = math.gcd(old, 16)
        return new if unit < 4 else new * unit if new % unit and new < 16 else new + -new % unit

    return with_roles(build, guess, multiple, Role.EXTENT, Role.COUNT, Role.STRIDE, Role.OFFSET)


def briefly(build: Build, seed: Guess) -> Iterator[Guess]:
    """For a launch that reaches some more of the change."""
    yield _apart(build, unequal(build, seed), 1)
    yield with_indices(build, seed)
    yield _with_integers(build, with_floats(build, seed, FLOAT_FILLS[1]), wide=True)
    yield _with_integers(build, with_floats(build, seed, FLOAT_FILLS[3]), wide=False)
    yield with_floats(build, seed, FLOAT_FILLS[0])


def each_changed(build: Build, seed: Guess) -> Iterator[Guess]:
    """One count at a time gets the values that a mode or a flag has."""
    counts = [each for each in build.roles.fields if each.role is Role.COUNT]
    for value in (1, 2, 0):
        yield from (seed.with_numbers({each.name: value}) for each in reversed(counts))


def resized(build: Build, seed: Guess) -> Iterator[Guess]:
    """One size at a time is much smaller or larger, so that a quotient of two is no longer zero."""
    sizes = [each for each in build.roles.fields if each.role in (Role.EXTENT, Role.COUNT, Role.STRIDE)]
    numbers = {each.name: build.guesser.number(each, seed) for each in sizes}
    yield from (seed.with_numbers({name: 4}) for name, number in numbers.items() if number > 8)
    yield from (seed.with_numbers({name: 2 * max(8, *numbers.values())}) for name in numbers)


def with_nulls(build: Build, seed: Guess) -> Iterator[Guess]:
    """Each pointer that the kernel compares with something as null, and then all of them."""
    optional = []
    for each in build.roles.fields:
        uses = (
            build.wiring.uses_of(build.subject.parameters[each.parameter][0] + each.offset)
            if each.role is Role.POINTER
            else ()
        )
        if any(distance == 0 and opcode in COMPARISONS for distance, opcode in uses):
            optional.append(each.name)
    for names in (*zip(optional), optional):
        yield seed.with_numbers(dict.fromkeys(names, 0))


def with_negative_offsets(build: Build, seed: Guess) -> Iterator[Guess]:
    """As for a shift to the left. With no margins, a base that then reads before a pointer does not end."""
    for each in build.roles.fields:
        if each.role is Role.OFFSET and each.is_signed:
            yield replace(seed, margins={}).with_numbers({each.name: -3})


def with_grid(build: Build, guess: Guess) -> Guess:
    """Blocks may take their numbers from a counter, and read no index."""
    x, y, z = (side if read else 1 for side, read in zip((5, 3, 2), build.roles.block_axes, strict=True))
    x = 5 if build.wiring.sites_of(FETCHING_ATOMICS) else x
    return replace(guess, grid=build.guesser.assumption.grid or (x, y, z))


def usual_blocks(build: Build) -> list[Shape]:
    """For a kernel that asks for the size of its block. A reduction needs a power of two, and most need a warp."""
    blocks = build.guesser.blocks if build.reads_block_size else ()
    return [each for each in blocks if each[0] >= LANES and math.prod(each).bit_count() == 1]


def usual(build: Build, seed: Guess) -> Iterator[Guess]:
    """The most telling first."""
    number, fields = build.guesser.number, build.roles.fields
    flags = [each for each in fields if each.size == 1 and each.is_integer]
    flipped = seed.with_numbers({each.name: not number(each, seed) for each in flags})
    small = with_grid(build, _small(build, flipped))
    yield unequal(build, seed)
    yield _with_integers(build, with_floats(build, flipped, FLOAT_FILLS[0]), wide=True)
    yield with_indices(build, seed)
    yield seed.with_fills(dict.fromkeys(build.updated_floats, ZEROS))  # or a tiny term is lost in the sum
    yield small
    yield with_indices(build, small)
    yield from _of_low_rank(build, seed)
    yield with_indices(build, seed, _UNORDERED)
    yield _with_integers(build, with_floats(build, seed, FLOAT_FILLS[3]), wide=False)
    operands = [each for each in fields if each.is_operand or (each.is_integer and each.dtype == "uint8")]
    yield from (with_random(seed, operands, bits) for bits in (31, 14))
    yield with_roles(build, seed, lambda each, _: 4 * number(each, seed) + 3, Role.EXTENT)
    yield replace(with_floats(build, seed, FLOAT_FILLS[1]), margins={})  # so that addresses cross 4 GiB
    yield with_floats(build, seed, FLOAT_FILLS[1])
    yield with_floats(build, _small(build, seed, 1, every=False), FLOAT_FILLS[2])
    yield _apart(build, unequal(build, with_grid(build, _small(build, seed, 2))), 16)
    yield with_roles(
        build, seed, lambda each, _: number(each, seed) + -number(each, seed) % 32, Role.EXTENT, Role.COUNT
    )
    yield with_roles(build, seed, lambda *_: 1, Role.EXTENT, Role.COUNT)
    yield with_floats(build, unequal(build, flipped), FLOAT_FILLS[4])
    yield _apart(build, seed, 1)
    for block in [each for each in build.guesser.blocks if each != seed.block][: build.reads_block_size]:
        yield replace(seed, block=block)
    yield with_floats(build, seed, ZEROS)
    yield from (seed.with_numbers({each.name: not number(each, seed)}) for each in flags)
    tables = [name for name, each in build.roles.targets.items() if each.holds_sizes]
    for start in [small.with_fills(dict.fromkeys(tables, each)) for each in SIZES[: 3 if tables else 1]]:
        for each in fields:
            if each.role in (Role.EXTENT, Role.COUNT) and each.size > 1:
                yield start.with_numbers({each.name: 2 * math.prod(seed.block) + 5})


def scattered(build: Build, seed: Guess) -> Iterator[Guess]:
    """Without end. Small sizes in any relation, with the strides in turn small too, kept, and mixed."""
    pick, number = random.Random(0), build.guesser.number

    def drawn(field: Field, kept: float) -> float:
        if field.role is Role.FLOAT:
            return pick.choice(_FLOATS)
        if field.size == 1:
            return pick.randrange(2)
        if pick.random() < (kept if field.role is Role.STRIDE else kept / 4):
            return number(field, seed)
        if field.role in (Role.OFFSET, Role.SHIFT):
            return pick.randrange(4)
        return pick.choice(_SIZES[: 5 if field.role is Role.STRIDE else None])

    fields = [each for each in build.roles.fields if each.role not in (Role.POINTER, Role.UNUSED)]
    for kept in itertools.cycle((0, 1, 0.5)) if fields else ():
        guess = seed.with_numbers({each.name: drawn(each, kept) for each in fields})
        yield with_grid(build, guess) if pick.random() < 0.5 else guess


def _largest_block(build: Build, seed: Guess) -> Shape:
    """With `blockIdx.x * 128 + threadIdx.x`, larger blocks than 128 collide, which a lone one would hide."""
    blocks = sorted(build.guesser.blocks, key=math.prod, reverse=True)
    if build.reads_block_size or build.attempt(seed).trial.faults:
        return blocks[0]
    spread = (replace(seed, block=each, grid=build.guesser.first().grid) for each in blocks)
    fitting = (
        each.block
        for each in spread
        if not any(fault.is_collision for fault in build.attempt(each).trial.faults)
    )
    return next(fitting, seed.block)


def at_limits(build: Build, seed: Guess, *, wider: bool, shared: bool) -> Iterator[Guess]:
    """Launches that a head with `wider` accesses, or other `shared` memory, may no longer take."""
    if shared:
        yield replace(
            seed,
            block=_largest_block(build, seed),
            grid=build.guesser.assumption.grid or (1, 1, 1),
        )
    if wider:
        yield seed.with_numbers(
            {name: storage(each.dtype).itemsize for name, each in build.roles.targets.items()}
        )
