"""Launches with more threads, more trips or wider numbers than the usual ones have."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from cuwarden.differential.build import Build
from cuwarden.differential.variations import (
    usual_blocks,
    with_indices,
    with_random,
)
from cuwarden.ir.graph import Graph
from cuwarden.ir.ops import Op
from cuwarden.isa.sass_groups import BARRIERS, SHUFFLES
from cuwarden.sanitizer.guess import Fill, Guess
from cuwarden.sanitizer.roles import Role

_FAR_INDICES = Fill("random", 0, 1 << 18)
_MANY_BLOCKS, _WHOLE_TILES = 19, 256
PATIENCE = 4
"""How many times the usual steps a launch may take."""
_NARROW = range(3, 17)
"""Bits. The usual launches pass fewer, and more take a far block."""
_MOST_BLOCKS, _MOST_TRIPS = 300, 300
_CROWD = 1 << 14  # threads
_UNEVEN = (41, 49)
"""The first whole numbers whose product with their reciprocal is below 1, as a float and as a double."""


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


def past_wraps(base: Build, head: Build, seed: Guess) -> Iterator[Guess]:
    """With more threads, or more trips, than fit in the bits that only one build keeps."""
    threads = math.prod(seed.block)
    for bits, is_counter in sorted(_kept_bits(base) ^ _kept_bits(head)):
        count = (1 << bits) + (1 << bits) // 8
        if not is_counter:
            yield from _wider(base, seed, count if count <= _MOST_BLOCKS else count // threads + 2)
            continue
        for size in (count, count * threads) if count <= _MOST_TRIPS else ():
            sizes = (each.name for each in base.roles.fields if each.role in (Role.EXTENT, Role.COUNT))
            yield from (replace(seed, patience=PATIENCE).with_numbers({name: size}) for name in sizes)


def _with_long_operands(build: Build, seed: Guess) -> Guess:
    """A 64-bit seed or mask needs its high word. One that becomes a float is more likely a count."""
    counts = build.subject.sites.inputs_to(Op.CONVERT)
    long = (
        each for each in build.roles.fields if each.is_operand and each.size == 8 and not each.bits & counts
    )
    return with_random(seed, long, 63)


def larger(build: Build, seed: Guess) -> Iterator[Guess]:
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


def with_uneven_divisors(build: Build, seed: Guess) -> Iterator[Guess]:
    """With which `(int) (i * (1.f / n))` falls short of `i / n`."""
    fields = build.roles.integers(build.subject.sites.inputs_to(Op.CONVERT))
    for size in _UNEVEN:
        yield from (seed.with_numbers({each.name: size}) for each in fields)


def crowded(build: Build, seed: Guess) -> Iterator[Guess]:
    """In which more threads may meet at one element: with a stride of 0, as for a broadcast, and with many blocks."""
    yield from (seed.with_numbers({each.name: 0}) for each in build.roles.fields if each.role is Role.STRIDE)
    yield from _wider(build, seed, _CROWD // math.prod(seed.block))
