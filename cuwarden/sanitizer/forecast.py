"""Foresees how far many launches would get, from the IR alone and in far less time than one of them takes to run.

Only the conditions are computed, for a few threads, and for the first trip of each loop. A block gets a *chance* from
0 to 1 for each launch and thread. A test that fails leaves a little, so that passing more of them scores higher.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from cuwarden.analysis import concrete
from cuwarden.analysis.concrete import UNSIGNED, Function, Values
from cuwarden.analysis.uses import is_global
from cuwarden.cfg.walks import reachable
from cuwarden.ir.ops import COMPARISONS, Op, Purpose
from cuwarden.ir.types import PREDICATE
from cuwarden.sanitizer.sites import Sites

THREADS = 8
"""Of each launch."""
LIKELY = 0.15
"""A chance above this has no failed test in it."""
_FAILED, _UNKNOWN, _SEEN = np.float32(0.03), np.float32(0.6), np.float32(0.9)
_MISSED = np.float32(0.01)
"""An equality is harder to meet than another test, so meeting it is worth failing one."""
_LATER_TRIP = np.float32(0.7)
"""Of leaving a loop that does not end with its first trip, after which the values are no longer right."""
_ONE = np.float32(1)
_CERTAIN = np.ones((1, 1), np.float32)

Edge = tuple[int, int]
Chance = Callable[[], Values | np.float32]


class Inputs(Protocol):
    def source(self, node: int, start: int, bits: int) -> Function | None:
        """For a parameter or a special register, or for some bits of a load, which is then given its address."""


class Goal(NamedTuple):
    block: int
    condition: int | None = None
    holds: bool = True
    tied: bool = False
    """In place of the comparison's truth: that its two sides are equal."""


class Forecast:
    """Launch 0 of each batch is one that has been run, and corrects what the forecast gets wrong about it."""

    def __init__(self, sites: Sites, inputs: Inputs) -> None:
        self._sites, self._kernel, self._graph, self._inputs = sites, sites.kernel, sites.graph, inputs
        self._cfg = cfg = sites.kernel.calls.functions[sites.kernel.calls.root]
        self._first = first = sites.kernel.first_block[cfg.name]
        self.rank = {first + block: at for at, block in enumerate(cfg.order)}
        """Of the blocks of the kernel's own function."""
        self._ways_in = {
            block: [
                first + each
                for each in cfg.blocks[block - first].predecessors
                if self.rank.get(first + each, at) < at
            ]
            for block, at in self.rank.items()
        }
        self._forwarded = dict(_forwarded(sites))
        self._recipes: dict[int, tuple[Function, Sequence[int]] | None] = {}
        self._values: dict[int, Values] = {}
        self._edges: dict[Edge, Values] = {}
        self._reach: dict[int, Values] = {}
        self._steps: list[tuple[int, Function, Sequence[int]]] = []
        self._planned: set[int] = set()
        self._goals: list[tuple[int, Chance]] = []

    # Values

    def _needs(self, node: int) -> Sequence[int]:
        graph = self._graph
        op, operands = graph.ops[node], graph.operands[node]
        if op is Op.PHI:
            return [value for _, value in self._arriving(node)]
        if op is Op.EXTRACT and graph.ops[operands[0]] is Op.LOAD:
            return graph.operands[operands[0]][2:3]
        if node in self._forwarded:
            return (self._forwarded[node],)
        if op in (Op.LOAD, Op.ATOMIC) or (
            op is Op.STEERING and graph.details[node].purpose is Purpose.FORWARDING
        ):
            return operands[2:3]
        if (
            op is Op.RESULT or op is Op.WARP
        ):  # a shuffle or a vote is taken to find its neighbours like itself
            event = operands[0] if op is Op.RESULT else node
            given = graph.operands[event][2:3] if graph.ops[event] is Op.WARP else ()
            return [each for each in given if graph.bits(each) == graph.bits(node)]
        return operands if op is Op.SELECT or concrete.function_of(graph, node) else ()

    def _arriving(self, merge: int) -> Iterator[tuple[Edge, int]]:
        """The values that it has on the first trip."""
        sources = self._kernel.sources[merge]
        for (source, target), value in zip(
            sources, self._graph.operands[merge][-len(sources) :], strict=False
        ):
            if target is not None and source in self._ways_in.get(target, ()):
                yield (source, target), value

    def _recipe(self, node: int, needs: Sequence[int]) -> tuple[Function, Sequence[int]] | None:
        graph, known = self._graph, [each for each in needs if self._recipes.get(each)]
        op, bits = graph.ops[node], graph.bits(node)
        if bits not in UNSIGNED:
            return None
        if op is Op.CONSTANT:
            value = np.full((1, 1), graph.details[node], UNSIGNED[bits])
            return lambda: value, ()
        if op is Op.PHI:
            edges = [edge for edge, value in self._arriving(node) if self._recipes.get(value)]
            return (functools.partial(self._chosen, edges), known) if known else None
        if op is Op.SELECT and len(known) < len(needs):
            return (_same, known[-1:]) if known and known[-1] != needs[0] else None
        is_part = op is Op.EXTRACT and graph.ops[graph.operands[node][0]] is Op.LOAD
        if len(known) < len(needs):
            return None
        if node in self._forwarded:
            function: Function | None = _same
        elif is_part or op in (Op.ATOMIC, Op.LOAD, Op.PARAMETER, Op.SPECIAL):
            whole, start = (graph.operands[node][0], graph.details[node]) if is_part else (node, 0)
            function = self._inputs.source(whole, start, bits)
        elif op in (Op.RESULT, Op.WARP, Op.STEERING):
            function = _same if needs else None
        else:
            function = concrete.function_of(graph, node)
        return (function, needs) if function else None

    def _chosen(self, edges: Sequence[Edge], value: Values, *others: Values) -> Values:
        best = self._edges[edges[0]]
        for edge, other in zip(edges[1:], others, strict=True):
            value, best = (
                np.where(self._edges[edge] > best, other, value),
                np.maximum(best, self._edges[edge]),
            )
        return value

    def _is_known(self, root: int) -> bool:
        """Plans to compute it, if it is."""
        pending: list[tuple[int, Sequence[int] | None]] = [(root, None)]
        while pending:
            node, needs = pending.pop()
            if needs is not None:
                if node not in self._recipes:
                    self._recipes[node] = self._recipe(node, needs)
                if recipe := self._recipes[node]:
                    self._steps.append((node, *recipe))
            elif node not in self._planned:
                self._planned.add(node)
                recipe = self._recipes.get(node)
                needs = recipe[1] if recipe else () if node in self._recipes else self._needs(node)
                pending += [(node, needs), *((each, None) for each in needs)]
        return self._recipes.get(root) is not None

    # Chances

    def _chance(self, node: int, holds: bool, unknown: np.float32) -> Chance:
        graph = self._graph
        if graph.ops[node] is Op.NOT:
            return self._chance(graph.operands[node][0], not holds, unknown)
        if graph.ops[node] is Op.AND and graph.types[node] is PREDICATE:
            parts = [self._chance(each, holds, unknown) for each in graph.operands[node]]
            combine = np.multiply if holds else np.maximum
            return lambda: functools.reduce(combine, [each() for each in parts])
        if graph.types[node] is not PREDICATE or not self._is_known(node):
            return lambda: unknown
        missed = _MISSED if graph.ops[node] is Op.EQUAL else _FAILED
        values, (yes, no) = self._values, (_ONE, missed) if holds else (_FAILED, _ONE)
        return lambda: np.where(values[node], yes, no)

    def _tie(self, node: int) -> Chance:
        values, sides = self._values, self._graph.operands[node]
        if not self._is_known(node):
            return lambda: _FAILED
        return lambda: np.where(values[sides[0]] == values[sides[1]], _ONE, _FAILED)

    def _plan_edge(
        self, source: int, target: int, ran: Mapping[int, int], executed: Mapping[int, int]
    ) -> None:
        reach, edges, edge = self._reach, self._edges, (source, target)
        if source not in self._kernel.conditions:
            stops = self._sites.stops(source)
            self._then(lambda: edges.__setitem__(edge, reach[source] * _MISSED if stops else reach[source]))
            return
        own, following = self._sites.of_block(source), self._sites.of_block(target)[0]
        taken = following != own.stop

        def was_passed(sites: Mapping[int, int]) -> bool:
            return following in sites and (bool(sites.get(own[-1])) or not taken)

        unknown = _SEEN if was_passed(executed) else _FAILED if own[-1] in executed else _UNKNOWN
        chance = self._chance(self._kernel.conditions[source][0], taken, unknown)
        depths = [self._kernel.loop_depth(each) for each in edge]
        is_latch = any(
            self.rank[self._first + each] <= self.rank[source]
            for each in self._cfg.blocks[source - self._first].successors
        )
        leaves = is_latch or (depths[1] < depths[0] and following in executed)
        was_run, passed = own[-1] in ran, was_passed(ran)

        def step() -> None:
            odds = chance()
            found = reach[source] * odds
            if leaves:
                found = reach[source] * np.maximum(odds, _LATER_TRIP)
            elif was_run and passed != (found[0].max() > LIKELY * reach[source][0].max()):
                found = reach[source] * (np.maximum(odds, _LATER_TRIP) if passed else _FAILED)
            edges[edge] = found

        self._then(step)

    def _then(self, step: Callable[..., object]) -> None:
        self._steps.append((-1, step, ()))  # type: ignore[arg-type]

    def _arrive(self, block: int) -> None:
        ways = [self._edges[each, block] for each in self._ways_in[block]]
        self._reach[block] = functools.reduce(np.maximum, ways) if ways else _CERTAIN

    def plan(self, goals: Collection[Goal], ran: Mapping[int, int], executed: Mapping[int, int]) -> None:
        """`ran` is what launch 0 executed, and `executed` what any launch did."""
        self._steps, self._planned = [], set()
        blocks = reachable((each.block for each in goals), self._ways_in.__getitem__)
        for block in sorted(blocks, key=self.rank.__getitem__):
            for source in self._ways_in[block]:
                self._plan_edge(source, block, ran, executed)
            self._then(functools.partial(self._arrive, block))
        self._goals = [(goal.block, self._goal(goal, executed)) for goal in goals]

    def _goal(self, goal: Goal, executed: Mapping[int, int]) -> Chance:
        if goal.condition is None:
            return lambda: _ONE
        unknown = _FAILED if self._sites.of_block(goal.block)[0] in executed else _UNKNOWN
        return self._tie(goal.condition) if goal.tied else self._chance(goal.condition, goal.holds, unknown)

    def chances(self, count: int) -> Values:
        """For each goal and each of the `count` launches that the inputs now hold: its best chance in any thread."""
        values, found = self._values, np.empty((len(self._goals), count, THREADS), np.float32)
        with np.errstate(all="ignore"):
            for node, function, needs in self._steps:
                values[node] = function(*[values[each] for each in needs])
            for row, (block, chance) in enumerate(self._goals):
                found[row] = self._reach[block] * chance()
        best: Values = functools.reduce(
            np.maximum, found.transpose(2, 0, 1)
        )  # far faster than `max` on a short axis
        return best

    def comparisons(self) -> list[int]:
        """Those that the plan computes."""
        return [node for node, _, _ in self._steps if node >= 0 and self._graph.ops[node] in COMPARISONS]

    def gaps(self, comparison: int, launch: int) -> Values:
        """How far apart its sides were in the last batch, for each thread."""
        kind = concrete.compared_as(self._graph, comparison)
        assert kind is not None
        one, other = (self._values[each] for each in self._graph.operands[comparison])
        one, other = (
            each[launch % len(each)].view(kind if kind.kind == "f" else f"i{kind.itemsize}")
            for each in (one, other)
        )
        with np.errstate(invalid="ignore"):
            found: Values = other.astype(np.float64) - one
        return found


def _forwarded(sites: Sites) -> Iterator[tuple[int, int]]:
    """Each load of shared or local memory, with what was last stored at the same address."""
    graph, stored = sites.graph, dict[int | None, int]()
    for event in sites.facts.flow.events_of(Op.LOAD, Op.STORE):
        if is_global(event):
            continue
        if event.op is Op.STORE:
            stored[event.address] = graph.operands[event.node][3]
        elif (value := stored.get(event.address, event.node)) < event.node and graph.bits(
            value
        ) == graph.bits(event.node):
            yield event.node, value


def _same(value: Values) -> Values:
    return value
