"""Launches for what the code singles out, and ordinary data and sizes never meet: a constant, a NaN, a tie."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cuwarden.analysis.uses import union
from cuwarden.differential import sizes
from cuwarden.differential.build import Build, left_by
from cuwarden.differential.changes import Changes
from cuwarden.differential.variations import (
    is_data,
    with_floats,
    with_grid,
    with_roles,
)
from cuwarden.ir.graph import signed
from cuwarden.ir.ops import Op
from cuwarden.isa.sass_groups import GLOBAL_ATOMICS, TO_WHOLE_NUMBERS
from cuwarden.launch.values import storage
from cuwarden.sanitizer.guess import Fill, Guess
from cuwarden.sanitizer.roles import Role

_RANKING = (Op.FLOAT_MIN, Op.FLOAT_MAX, Op.MIN, Op.MAX, Op.LESS, Op.AT_MOST)
_SOME_NAN = Fill("random", -1.0, 1.0, among=(math.nan,))
_SHIFT = 16
"""For an argument that is added to an index, as a length is to one that counts from the end."""
_JOINED = (2, 3)
_HALF_VECTOR = 8  # bytes
_RAMP = 2.0**-10
_WIDE = ("float16", "bfloat16", "float32", "float64", "int32", "int64")
"""The types that hold a long run of rising or falling numbers."""
_KEYS = ("int32", "uint32", "int64", "uint64")
_KEY_WIDTHS = (0.6, 0.8, 0.95)
"""As shares of their type. The base runs only those that leave its index within reach."""


def _unconverted(build: Build, constants: Collection[float]) -> list[float]:
    """With each integer as a float too, if what is held against it may have been one."""
    converts = build.wiring.sites_of(TO_WHOLE_NUMBERS)
    return [*constants, *(float(each) for each in constants if converts and isinstance(each, int))]


def _around(build: Build, seed: Guess, thresholds: Iterable[float]) -> Iterator[Guess]:
    """With data, then arguments, at the constants that a changed comparison tests."""
    for value, is_float in dict.fromkeys((each, isinstance(each, float)) for each in thresholds):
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
    return _around(build, replace(seed, patience=sizes.PATIENCE), limits)


def _with_non_finite(build: Build, seed: Guess, values: Iterable[float]) -> Iterator[Guess]:
    for value in values:
        yield with_floats(build, seed, _SOME_NAN._replace(among=(value,)))


def _with_unset_outputs(base: Build, head: Build, seed: Guess) -> Iterator[Guess]:
    """`beta == 0` tells a kernel not to read its output, which may then hold NaN. For a head that lost such a test."""

    def tested_for_zero(build: Build) -> set[str]:
        graph, flow = build.subject.sites.graph, build.subject.sites.facts.flow
        tested = union(
            build.subject.sites.dependence.of[each]
            for node in flow.nodes_of(Op.EQUAL, Op.UNEQUAL)
            for each, other in itertools.permutations(flow.inputs[node])
            if graph.ops[each] is Op.PARAMETER and graph.value(other) == 0
        )
        return {each.name for each in build.roles.fields if each.role is Role.FLOAT and each.bits & tested}

    for name in sorted(tested_for_zero(base) - tested_for_zero(head)):
        plain = base.attempt(seed.with_numbers({name: 0.0}))
        for buffer in base.updated_floats if plain.clean else ():
            unset = base.attempt(plain.guess.with_fills({buffer: _SOME_NAN}))
            if not base.mismatches(unset.guess, left_by(plain), left_by(unset)):  # or it is an input too
                yield unset.guess


def _with_odd_pointers(build: Build, seed: Guess) -> Iterator[Guess]:
    """Each pointer whose low bits are looked at, in turn half a vector and one element past an aligned address."""
    sites = build.subject.sites
    masks = (each for each in sites.facts.flow.by_op[Op.AND] if sites.graph.bits(each) > 1)
    masked = union(sites.dependence.of[each] for each in masks)
    tested = [each.name for each in build.roles.fields if each.role is Role.POINTER and each.bits & masked]
    yield from (seed.with_numbers({name: _HALF_VECTOR}) for name in tested)
    yield from (
        seed.with_numbers({name: storage(build.roles.targets[name].dtype).itemsize}) for name in tested
    )


def _joint_conditions(build: Build) -> set[tuple[str, ...]]:
    """For each guard that a few integer arguments decide together, their names."""
    sites = build.subject.sites
    uniform = {bits for bits in map(sites.guard_inputs, sites.guards) if not bits & sites.dependence.varying}
    found = (tuple(sorted(each.name for each in build.roles.integers(bits))) for bits in uniform)
    return {names for names in found if len(names) in _JOINED}


def _with_combinations(base: Build, head: Build, seed: Guess) -> Iterator[Guess]:
    """For a guard such as `depth != 1 || !open` that only one build has: its arguments as 0, as 1 and as they are."""
    usual = base.numbers(seed)
    for names in sorted(_joint_conditions(base) ^ _joint_conditions(head)):
        fields = [each for each in base.roles.fields if each.name in names]
        options = ((*range(each.role is Role.EXTENT, 2), usual[each.name]) for each in fields)
        for values in itertools.product(*options):
            yield seed.with_numbers({each.name: value for each, value in zip(fields, values, strict=True)})


def _sentinels(build: Build) -> Iterator[tuple[str, float]]:
    """Each buffer with a negative number that a test of integers looks for in it.

    For `index[i] < 0` and `max(index[i], 0)` that is -1.
    For `signbit(x[i])` it is -0.0, which no test of floats tells from 0.
    """
    sites = build.subject.sites
    graph, flow = sites.graph, sites.facts.flow

    def is_loaded(node: int) -> bool:
        while graph.ops[node] in (Op.EXTRACT, Op.EXTEND, Op.RESULT):
            node = graph.operands[node][0]
        return graph.ops[node] is Op.LOAD

    def looked_for() -> Iterator[tuple[int, int]]:
        for node in flow.nodes_of(Op.EQUAL, Op.LESS, Op.MAX):
            op, detail = graph.ops[node], graph.details[node]
            by_sign = detail.signed if op is Op.LESS else op is Op.MAX and detail
            for tested, constant in itertools.permutations(graph.operands[node], 2):
                if (bits := graph.value(constant)) is not None:
                    yield tested, signed(bits, graph.bits(constant)) or -by_sign
        # `k < 0 ? n : 0` is `k >> 31 & n`. With a constant for `n`, it may be a division.
        for operands in map(graph.operands.__getitem__, flow.by_op[Op.AND]):
            signs = (each for each in operands if graph.ops[each] is Op.SHIFT_RIGHT and graph.details[each])
            for tested, count in map(graph.operands.__getitem__, signs):
                if graph.value(count) == graph.bits(tested) - 1 and not any(map(graph.value, operands)):
                    yield tested, -1

    for tested, value in looked_for():
        for name, target in build.roles.targets.items() if value < 0 and is_loaded(tested) else ():
            if target.loaded & sites.dependence.of[tested]:
                yield name, -0.0 if "float" in target.dtype else value


def _with_sentinels(build: Build, seed: Guess, sentinels: Iterable[tuple[str, float]]) -> Iterator[Guess]:
    """With a number such as -1 among the indices, where it stands for padding or for a token to skip."""
    shifted = with_roles(build, with_grid(build, seed), lambda *_: _SHIFT, Role.OFFSET)
    for name, value in sentinels:
        dtype = build.roles.targets[name].dtype if name in build.roles.targets else ""
        if (
            "float" in dtype
            if isinstance(value, float)
            else dtype[:3] == "int" and value >= np.iinfo(dtype).min
        ):
            yield shifted.with_fills({name: build.guesser.fill(name, seed)._replace(among=(value,))})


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
    cut = build.subject.sites.inputs_to(Op.SHIFT_RIGHT, Op.CONVERT)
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


def aimed(base: Build, head: Build, changes: Sequence[Changes], seed: Guess) -> Iterator[Iterator[Guess]]:
    """Launches of the base, in groups that each deserve a share of the effort."""
    for each in changes:
        yield _around(base, seed, _unconverted(base, each.thresholds.values()))
        yield _beyond(base, seed, _unconverted(base, each.clamps))
        yield _with_non_finite(base, seed, each.non_finite)
    yield _with_sentinels(base, seed, itertools.chain(_sentinels(base), _sentinels(head)))
    if any(each.sites.intersection(each.wiring.sites_of(TO_WHOLE_NUMBERS)) for each in changes):
        yield _with_halves(base, seed)
        yield sizes.with_uneven_divisors(base, seed)
    yield _with_unset_outputs(base, head, seed)
    yield _with_odd_pointers(base, seed)
    yield _with_combinations(base, head, seed)
    if len(base.wiring.sites_of(GLOBAL_ATOMICS)) > len(head.wiring.sites_of(GLOBAL_ATOMICS)):
        yield sizes.crowded(base, seed)
    yield sizes.past_wraps(base, head, seed)
    yield _with_packed_keys(base, seed)
    yield _sorted_data(base, seed)
    yield sizes.larger(base, seed)
