"""Launches for what the code singles out, and ordinary data and sizes never meet: a constant, a NaN, a tie."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cuwarden.analysis.uses import union
from cuwarden.differential.build import Build
from cuwarden.differential.changes import Changes
from cuwarden.differential.variations import (
    is_data,
    usual_blocks,
    with_floats,
    with_grid,
    with_indices,
    with_random,
    with_roles,
)
from cuwarden.ir.graph import Graph, signed
from cuwarden.ir.ops import Op
from cuwarden.isa.sass_groups import BARRIERS, GLOBAL_ATOMICS, SHUFFLES, TO_WHOLE_NUMBERS
from cuwarden.sanitizer.guess import Fill, Guess
from cuwarden.sanitizer.roles import Role

_RANKING = (Op.FLOAT_MIN, Op.FLOAT_MAX, Op.MIN, Op.MAX, Op.LESS, Op.AT_MOST)
_RAMP = 2.0**-10
_WIDE = ("float16", "bfloat16", "float32", "float64", "int32", "int64")
"""The types that hold a long run of rising or falling numbers."""
_KEYS = ("int32", "uint32", "int64", "uint64")
_KEY_WIDTHS = (0.6, 0.8, 0.95)
"""As shares of their type. The base runs only those that leave its index within reach."""
_FAR_INDICES = Fill("random", 0, 1 << 18)
_MANY_BLOCKS, _WHOLE_TILES = 19, 256
_PATIENCE = 4
_NARROW = range(3, 17)
"""Bits. The usual launches pass fewer, and more take a far block."""
_MOST_BLOCKS, _MOST_TRIPS = 300, 300
_CROWD = 1 << 14  # threads


def _around(build: Build, seed: Guess, thresholds: Iterable[float]) -> Iterator[Guess]:
    """With arguments, then data, at the constants that a changed comparison tests."""
    for value in dict.fromkeys(thresholds):
        is_float = isinstance(value, float)
        fills = {}
        for name, target in build.roles.targets.items():
            if is_float and "float" in target.dtype and (abs(value) < 3e4 or "16" not in target.dtype):
                fills[name] = (
                    Fill("whole", value - 2, value + 3)
                    if abs(value) > 4 and not value % 1
                    else Fill("random", -2 * abs(value), 2 * abs(value))
                )
            elif not is_float and "int" in target.dtype:
                limits = np.iinfo(target.dtype)
                if limits.min <= value - 2 and value + 3 <= limits.max:
                    fills[name] = Fill("random", value - 2, value + 3)
        yield seed.with_fills(fills)
        for each in build.roles.fields:
            if (each.role is Role.FLOAT and each.size > 2) if is_float else each.is_integer and each.size > 1:
                steps = (value, value * 1.5) if is_float else (value + 1, value)
                yield from (seed.with_numbers({each.name: step}) for step in steps)


def _beyond(build: Build, seed: Guess, clamps: Iterable[float]) -> Iterator[Guess]:
    """With data, then arguments, that a new or lost minimum or maximum cuts off. One may limit a long loop."""
    limits = (2 * each if isinstance(each, float) else each for each in clamps)
    return _around(build, replace(seed, patience=_PATIENCE), limits)


def _with_non_finite(build: Build, seed: Guess, values: Iterable[float]) -> Iterator[Guess]:
    for value in values:
        yield with_floats(build, seed, Fill("random", -1.0, 1.0, among=(value,)))


def _sentinels(build: Build) -> Iterator[tuple[str, float]]:
    """Each buffer with a negative number that a test of integers looks for in it.

    For `index[i] < 0` that is -1. For `signbit(x[i])` it is -0.0, which no test of floats tells from 0.
    """
    sites = build.subject.sites
    graph = sites.graph

    def is_loaded(node: int) -> bool:
        while graph.ops[node] in (Op.EXTRACT, Op.EXTEND, Op.RESULT):
            node = graph.operands[node][0]
        return graph.ops[node] is Op.LOAD

    for node in sites.facts.flow.nodes_of(Op.EQUAL, Op.LESS):
        for tested, constant in itertools.permutations(graph.operands[node]):
            if (bits := graph.value(constant)) is None or not is_loaded(tested):
                continue
            value = signed(bits, graph.bits(constant))
            if graph.ops[node] is Op.LESS and graph.details[node].signed:
                value = value or -1
            for name, target in build.roles.targets.items():
                if value < 0 and target.loaded & sites.dependence.of[tested]:
                    yield name, -0.0 if "float" in target.dtype else value


def _with_sentinels(build: Build, seed: Guess, sentinels: Iterable[tuple[str, float]]) -> Iterator[Guess]:
    """With a number such as -1 among the indices, where it stands for padding or for a token to skip."""
    for name, value in sentinels:
        dtype = build.roles.targets[name].dtype if name in build.roles.targets else ""
        if (
            "float" in dtype
            if isinstance(value, float)
            else dtype[:3] == "int" and value >= np.iinfo(dtype).min
        ):
            yield with_grid(build, seed).with_fills(
                {name: build.guesser.fill(name, seed)._replace(among=(value,))}
            )


def _with_halves(build: Build, seed: Guess) -> Iterator[Guess]:
    """`roundf` and `rintf` differ only halfway between two whole numbers."""
    unscaled = with_roles(build, seed, lambda *_: 1.0, Role.FLOAT)
    yield with_floats(build, unscaled, Fill("whole", -3, 4, among=(-2.5, -0.5, 0.5, 1.5, 2.5)))


def _sorted_data(build: Build, seed: Guess) -> Iterator[Guess]:
    """For a kernel that ranks its data. Among random ones, the first or the last is seldom the largest."""
    sites, ranked = build.subject.sites, 0
    for node in sites.facts.flow.nodes_of(*_RANKING):
        if all(sites.dependence.of[each] & sites.dependence.loaded for each in sites.graph.operands[node]):
            ranked = sites.dependence.loaded  # it may have passed through shared memory
    data = [each for each in build.roles.targets.values() if is_data(each) and each.loaded & ranked]
    for sign in (1, -1):
        steps = {
            each.name: sign * _RAMP if "float" in each.dtype else sign for each in data if each.dtype in _WIDE
        }
        yield seed.with_fills({name: Fill("arange", step=step) for name, step in steps.items()})


def _with_packed_keys(build: Build, seed: Guess) -> Iterator[Guess]:
    """For a table whose entries are shifted or scaled down to an index, as sort keys are. Small ones all give 0."""
    sites = build.subject.sites
    cut = union(sites.dependence.of[each] for each in sites.facts.flow.nodes_of(Op.SHIFT_RIGHT, Op.CONVERT))
    tables = [
        each
        for each in build.roles.targets.values()
        if (each.indexes_global or each.indexes_shared) and each.dtype in _KEYS and each.loaded & cut
    ]
    for share in _KEY_WIDTHS:
        for table in tables:
            key = 3 << int(share * np.iinfo(table.dtype).bits) - 1
            yield seed.with_fills(
                {table.name: build.guesser.fill(table.name, seed)._replace(among=(key, key - key // 3))}
            )


def _wider(build: Build, seed: Guess, blocks: int) -> Iterator[Guess]:
    """With so many blocks along each axis in turn, and work for them."""
    roles, number = build.roles, build.guesser.number
    for axis in () if build.guesser.assumption.grid else itertools.compress(range(3), roles.block_axes):
        x, y, z = (blocks if each == axis else 1 for each in range(3))
        bounds = (each for each in roles.fields if each.role is Role.EXTENT and each.axis == axis)
        sizes = {each.name: number(each, seed) * blocks // 2 for each in bounds if each.factors == 1}
        yield replace(seed.with_numbers(sizes), grid=(x, y, z))


def _width(graph: Graph, node: int) -> int:
    """How many bits of its operand a mask, a sign fill or a product keeps. A mask may be shifted left."""
    if graph.ops[node] is Op.AND:
        return next(filter(None, map(graph.value, graph.operands[node])), 0).bit_count()
    detail: int = graph.details[node]
    return (
        detail if graph.ops[node] is Op.SIGN_FILL else graph.bits(node) + 1 - (detail & -detail).bit_length()
    )


def _kept_bits(build: Build) -> set[tuple[int, bool]]:
    """To how many bits it cuts positions and counters, as `(short) i` and `trip % 8` do; with True for a counter."""
    sites, found = build.subject.sites, set[tuple[int, bool]]()
    graph, flow, dependence = sites.graph, sites.facts.flow, sites.dependence
    counted = set(flow.recurrences)
    for node in flow.live if counted else ():
        if not counted.isdisjoint(flow.inputs[node]):
            counted.add(node)
    for node in flow.nodes_of(Op.AND, Op.SIGN_FILL, Op.SCALE):
        grows = node in counted or dependence.of[node] & dependence.blocks
        if grows and not dependence.of[node] & dependence.loaded and _width(graph, node) in _NARROW:
            found.add((_width(graph, node), node in counted))
    return found


def _past_wraps(base: Build, head: Build, seed: Guess) -> Iterator[Guess]:
    """With more threads, or more trips, than fit in the bits that only one build keeps."""
    threads = math.prod(seed.block)
    for bits, is_counter in sorted(_kept_bits(base) ^ _kept_bits(head)):
        count = (1 << bits) + (1 << bits) // 8
        if not is_counter:
            yield from _wider(base, seed, count if count <= _MOST_BLOCKS else count // threads + 2)
            continue
        for size in (count, count * threads) if count <= _MOST_TRIPS else ():
            sizes = (each.name for each in base.roles.fields if each.role in (Role.EXTENT, Role.COUNT))
            yield from (replace(seed, patience=_PATIENCE).with_numbers({name: size}) for name in sizes)


def _with_long_operands(build: Build, seed: Guess) -> Guess:
    """A 64-bit seed or mask needs its high word. One that becomes a float is more likely a count."""
    sites = build.subject.sites
    counts = union(sites.dependence.of[each] for each in sites.facts.flow.nodes_of(Op.CONVERT))
    long = (
        each for each in build.roles.fields if each.is_operand and each.size == 8 and not each.bits & counts
    )
    return with_random(seed, long, 63)


def _larger(build: Build, seed: Guess) -> Iterator[Guess]:
    """With more warps in a reduction, more blocks along each axis, wider numbers, and whole tiles."""
    roles, wiring = build.roles, build.wiring
    if wiring.sites_of(SHUFFLES) and wiring.sites_of(BARRIERS) and (blocks := usual_blocks(build)):
        yield replace(seed, block=max(blocks, key=math.prod))
    yield from _wider(build, seed, _MANY_BLOCKS)
    yield with_indices(build, seed, _FAR_INDICES)
    yield _with_long_operands(build, seed)
    for each in roles.fields:
        if each.role in (Role.EXTENT, Role.COUNT) and each.size > 1:
            yield seed.with_numbers({each.name: _WHOLE_TILES})


def crowded(build: Build, seed: Guess) -> Iterator[Guess]:
    """In which more threads may meet at one element: with a stride of 0, as for a broadcast, and with many blocks."""
    yield from (seed.with_numbers({each.name: 0}) for each in build.roles.fields if each.role is Role.STRIDE)
    yield from _wider(build, seed, _CROWD // math.prod(seed.block))


def aimed(base: Build, head: Build, changes: Sequence[Changes], seed: Guess) -> Iterator[Iterator[Guess]]:
    """Launches of the base, in groups that each deserve a share of the effort."""
    for each in changes:
        yield _around(base, seed, each.thresholds.values())
        yield _beyond(base, seed, each.clamps)
        yield _with_non_finite(base, seed, each.non_finite)
    yield _with_sentinels(base, seed, itertools.chain(_sentinels(base), _sentinels(head)))
    if any(each.sites.intersection(each.wiring.sites_of(TO_WHOLE_NUMBERS)) for each in changes):
        yield _with_halves(base, seed)
    if len(base.wiring.sites_of(GLOBAL_ATOMICS)) > len(head.wiring.sites_of(GLOBAL_ATOMICS)):
        yield crowded(base, seed)
    yield _past_wraps(base, head, seed)
    yield _with_packed_keys(base, seed)
    yield _sorted_data(base, seed)
    yield _larger(base, seed)
