"""One side of a pair as it is run: its launch search, and what each launch left."""

from __future__ import annotations

import contextlib
import functools
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cuwarden.analysis import concrete
from cuwarden.analysis.dependence import Read
from cuwarden.analysis.provenance import bits_of
from cuwarden.analysis.uses import union
from cuwarden.cfg.walks import reachable
from cuwarden.differential.footprint import Footprint, Mismatch, footprint_of, mismatches
from cuwarden.differential.wiring import Wiring, written_by
from cuwarden.emulator.memory import Cause
from cuwarden.emulator.threads import Action, Threads
from cuwarden.emulator.trace import Trace
from cuwarden.ir.ops import LANE, THREAD_AXES, Op
from cuwarden.isa.abi import driver_words
from cuwarden.isa.sass_groups import (
    BARRIERS,
    GLOBAL_ATOMICS,
    SHARED_ACCESSES,
    SHUFFLES,
    joined_with,
    starts_division,
)
from cuwarden.launch.values import Array, BadValueError, storage
from cuwarden.program import names
from cuwarden.sanitizer.assumption import Assumption
from cuwarden.sanitizer.guess import MARGIN, Guess
from cuwarden.sanitizer.judging import Attempt
from cuwarden.sanitizer.roles import Role, Roles
from cuwarden.sanitizer.search import Effort, Search
from cuwarden.sanitizer.trial import Run

_MOST_LINKINGS, _LONGEST_ROW = 8, 256
_SUMMING = (Op.ADD, Op.EXTRACT, Op.PACK)
_LINEAR = frozenset((*_SUMMING, Op.SPECIAL, Op.SCALE, Op.EXTEND, Op.CARRY, Op.PHI, Op.NOT))
"""Anything else that is done with a thread's index alone may treat one warp unlike another."""
_TEMPLATE_NUMBER = re.compile(r"(?<=[<,])\s*(?:\([\w: ]+\))?(-?\d+|true|false)[ul]*(?=\s*[,>])")


@dataclass(frozen=True, slots=True)
class Observed:
    footprint: Footprint
    outcomes: frozenset[tuple[int, bool]]
    """Each watched comparison, with each way in which it came out."""
    divides_by_zero: bool
    leaves_early: bool
    """Some threads exit while others of their block wait at a barrier."""


def observed(attempt: Attempt) -> Observed:
    assert isinstance(attempt.trial.observed, Observed)
    return attempt.trial.observed


def left_by(attempt: Attempt) -> Footprint:
    return observed(attempt).footprint


class Build:
    def __init__(self, wiring: Wiring, roles: Roles, effort: Effort, assumption: Assumption) -> None:
        self.wiring, self.subject, self.roles = wiring, wiring.subject, roles
        self.search = Search(self.subject, effort, assumption, roles)
        self.guesser = self.search.guesser
        self.search.examiner.observe = self._observe
        self.sensitivities: dict[Attempt, list[list[Mismatch]]] = {}
        """What each flip of the inputs' last bits did to a launch, which is held against many of the other build's."""
        self._divisions = {site for site in wiring.operations if starts_division(wiring.statement(site))}
        self._trace: Trace | None = None
        self._outcomes: set[tuple[int, bool]] = set()

    @property
    def cost(self) -> int:
        return self.search.examiner.cost

    @functools.cached_property
    def template_numbers(self) -> list[int]:
        found = _TEMPLATE_NUMBER.findall(names.without_parameters(names.demangle(self.subject.name)))
        return [int({"true": "1", "false": "0"}.get(each, each)) for each in found]

    @functools.cached_property
    def reads_block_size(self) -> bool:
        """If it does not, the code is for one size, although others may run cleanly."""
        return self.reads(driver_words(self.subject.cubin.arch).block_size, 0)

    @functools.cached_property
    def is_for_one_warp(self) -> bool:
        """Whether it reduces by shuffles, and has nothing with which to tell warps apart or to let them meet."""
        sites, subject = self.subject.sites, self.subject
        graph, flow, dependence = sites.graph, sites.facts.flow, sites.dependence
        is_told = self.reads_block_size or subject.bound or self.guesser.fixed_block or sites.tiling.tiles
        if is_told or any(self.roles.thread_axes[1:]) or not self.wiring.sites_of(SHUFFLES):
            return False
        threads = {node for node in flow.by_op[Op.SPECIAL] if dependence.of[node] & dependence.threads}
        splitting = (
            node
            for node in flow.live
            if graph.ops[node] not in _LINEAR
            and dependence.of[node] & dependence.threads
            and not dependence.of[node] & ~dependence.threads
        )
        return (
            not self.wiring.sites_of(BARRIERS | SHARED_ACCESSES | GLOBAL_ATOMICS)
            and all(graph.details[node] != LANE for node in threads)
            and all(graph.ops[each] is Op.EQUAL and graph.zero in flow.inputs[each] for each in splitting)
        )

    @functools.cached_property
    def updated_floats(self) -> list[str]:
        """The buffers of floats that it both reads and writes, as `y[i] += v` does."""
        writes = self.subject.sites.facts.flow.events_of(Op.STORE, Op.ATOMIC)
        written = union(self.roles.bases.get(each.node, 0) for each in writes)
        targets = (self.roles.targets.get(each.name) for each in self.roles.fields if each.bits & written)
        return [each.name for each in targets if each and each.loaded and "float" in each.dtype]

    @functools.cached_property
    def steps_by_grid(self) -> bool:
        """Whether a loop's counter goes up by a multiple of the grid's size, so that any grid should do."""
        dependence = self.subject.sites.dependence
        flow, graph, of = dependence.flow, dependence.graph, dependence.of
        later = (each for merge in flow.recurrences for each in flow.inputs[merge] if each >= merge)
        added = reachable(later, lambda node: flow.inputs[node] if graph.ops[node] in _SUMMING else ())
        return any(of[node] & dependence.grid_sizes and not of[node] & dependence.varying for node in added)

    @functools.cached_property
    def _row_starts(self) -> frozenset[str]:
        """The tables from one entry of which to another a loop runs, as over a sparse row. Hosts keep them in order."""
        sites = self.subject.sites
        inputs, operations = sites.dependence.inputs, self.wiring.operations.items()
        latches = [
            sites.guard_inputs(site) for site, each in operations if each.targets and each.targets[0] <= site
        ]

        def loads(bits: int) -> int:
            return len(
                {each.node for each in map(inputs.__getitem__, bits_of(bits)) if isinstance(each, Read)}
            )

        tables = (
            each
            for each in self.roles.targets.values()
            if each.indexes_global and not each.holds_sizes and storage(each.dtype).itemsize >= 4
        )
        return frozenset(
            each.name for each in tables if any(loads(each.loaded & bits) == 2 for bits in latches)
        )

    def in_order(self, guess: Guess) -> Guess:
        """With random lengths of rows in place of random starts, with which a row could end before it starts."""
        unordered = (
            (name, fill)
            for name, fill in guess.fills.items()
            if fill.fill == "random"
            and 0 <= fill.low < fill.high - 1 < _LONGEST_ROW
            and name in self._row_starts
        )
        return guess.with_fills({name: fill._replace(fill="rising") for name, fill in unordered})

    def follows_from_bounds(self, site: int) -> bool:
        """Whether a comparison of `threadIdx.x` comes out one way for all threads that `__launch_bounds__` allows."""
        sites, values = self.subject.sites, dict[int, concrete.Values]()
        graph, tests = sites.graph, sites.comparisons(site) if self.subject.bound else []
        for node in sorted(reachable(tests, lambda node: sites.facts.flow.inputs.get(node, ()))):
            if graph.ops[node] is Op.SPECIAL and graph.details[node] == THREAD_AXES[0]:
                values[node] = np.arange(self.subject.bound or 0, dtype=np.uint32)
            elif (value := graph.value(node)) is not None and graph.bits(node) in concrete.UNSIGNED:
                values[node] = np.array([value], concrete.UNSIGNED[graph.bits(node)])
            elif (apply := concrete.function_of(graph, node)) and values.keys() >= {*graph.operands[node]}:
                values[node] = apply(*(values[each] for each in graph.operands[node]))
            else:
                return False
        return bool(tests) and all(values[each].all() or not values[each].any() for each in tests)

    def tests_only_its_block(self, site: int) -> bool:
        """Whether a comparison is joined to another, and only a thread's place and the block's size decide both."""
        dependence, inputs = self.subject.sites.dependence, self.subject.sites.test_inputs(site)
        return bool(self._joined(site) and inputs) and not inputs & ~(
            dependence.threads | dependence.block_sizes
        )

    def reads(self, word: int, axis: int) -> bool:
        """Whether it reads a side of the block or the grid, which the driver keeps at `word`."""
        uses = (use for each in self.wiring.operations.values() for use in each.reads if use.file == "c0")
        return any(use.first <= word + 4 * axis < use.first + 4 * use.words for use in uses)

    def _observe(self, run: Run) -> Observed:
        outcomes = self._outcomes if self._trace is run.trace else set()
        tests = frozenset(each for each in outcomes if each[0] not in self._divisions)
        by_zero = any((site, False) in outcomes for site in self._divisions)
        leaves_early = any(each.exited for each in run.trace.splits)
        return Observed(footprint_of(self.subject, run), tests, by_zero, leaves_early)

    def _joined(self, site: int) -> tuple[int, bool] | None:
        """The predicate that a comparison is joined with, and the value at which that leaves it the say.

        Elsewhere the result of `a || b` shows nothing about `b`.
        """
        position, value = joined_with(self.wiring.statement(site)) or (None, False)
        reads = self.wiring.operations[site].reads
        return next(
            ((use.first, value) for use in reads if (use.position, use.file) == (position, "P")), None
        )

    def watch(self) -> None:
        """Notes from now on how each comparison comes out, and whether each divisor is other than zero."""

        def watching(site: int, action: Action, file: str, row: int) -> Action:
            both, joined = {(site, False), (site, True)}, self._joined(site)

            def watched(threads: Threads) -> None:
                lanes = (
                    threads.mask & (threads.predicates[joined[0]] == joined[1]) if joined else threads.mask
                )
                action(threads)
                if threads.trace is not self._trace:
                    self._trace, self._outcomes = threads.trace, set()
                if both <= self._outcomes:
                    return
                result = threads.predicates[row] if file == "P" else threads.registers[row] != 0
                made = np.count_nonzero(lanes) if joined else threads.lanes.bit_count()
                if made:
                    held = np.count_nonzero(result & lanes)
                    self._outcomes |= {(site, bool(held)), (site, held == made)}

            return watched

        for site in (*self.wiring.tests, *self._divisions):
            operation = self.wiring.operations[site]
            for file, row in list(written_by(operation))[:1]:
                action = watching(site, operation.action, file, row)
                self.subject.program.operations[site] = operation._replace(action=action)

    def attempt(self, guess: Guess, sweeps: int | None = None) -> Attempt:
        """With a pointer wherever the kernel loads one: other sizes reach other entries of a table."""
        attempt = self.search.attempt(guess, sweeps)
        for _ in range(_MOST_LINKINGS):
            stop = attempt.trial.stop
            if not stop or stop.cause is not Cause.NO_ALLOCATION or not self.roles.chained:
                break
            attempt = self.search.attempt(self.search.moves.linked(attempt), sweeps)
        return attempt

    def numbers(self, guess: Guess) -> dict[str, float]:
        """Of every argument that is not a pointer."""
        fields = (each for each in self.roles.fields if each.role is not Role.POINTER)
        return {each.name: self.guesser.number(each, guess) for each in fields}

    def misses_an_array(self, attempt: Attempt) -> bool:
        """Whether it indexes one in registers out of range. It then takes whatever a register held."""
        outcomes = observed(attempt).outcomes
        return any(
            all((site, False) in outcomes and (site, True) not in outcomes for site in ladder)
            for ladder in self.wiring.ladders
        )

    def has_empty_size(self, guess: Guess) -> bool:
        return not all(
            self.guesser.number(each, guess) for each in self.roles.fields if each.role is Role.EXTENT
        )

    def adopted(self, guess: Guess, source: Build) -> Guess:
        """The other build's launch, as one of this build."""
        own, targets = {each.name for each in self.roles.fields}, self.roles.targets
        numbers = {**guess.numbers, **source.numbers(guess)}
        return replace(
            guess,
            numbers={name: value for name, value in numbers.items() if name in own},
            fills={name: fill for name, fill in guess.fills.items() if name in targets},
            margins={name: guess.margins.get(name, MARGIN) for name in targets} if guess.margins else {},
            links={at: to for at, to in guess.links.items() if at[0] in targets and to[0] in targets},
        )

    def type_at(self, name: str, writer: int | None) -> str:
        stored = None if writer is None else self.wiring.stored_type(self.subject.entry + writer)
        return stored or (self.roles.targets[name].dtype if name in self.roles.targets else "int32")

    def mismatches(self, guess: Guess, ours: Footprint, theirs: Footprint) -> list[Mismatch]:
        def initial(name: str, size: int) -> Array | None:
            if name not in self.roles.targets:
                return None
            count = size // storage(self.roles.targets[name].dtype).itemsize
            with contextlib.suppress(BadValueError):  # a rising fill has outgrown its type
                return self.guesser.initial(name, guess, count).view(np.uint8)
            return np.zeros(0, np.uint8)

        return mismatches(ours, theirs, initial, self.type_at)

    def document(self, attempt: Attempt, *others: Attempt) -> dict[str, Any]:
        """Its launch file, with buffers that are large enough for the others too."""
        reached = {
            name: max(each.trial.reached.get(name, 0) for each in (attempt, *others))
            for name in self.roles.targets
        }
        return self.guesser.document(attempt.guess, reached, attempt.trial.dynamic_shared)
