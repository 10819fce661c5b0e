"""Chooses the next launch: the variation of an earlier one that is foreseen to reach the most new code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from cuwarden.analysis.concrete import Values
from cuwarden.analysis.uses import union
from cuwarden.launch.values import storage
from cuwarden.sanitizer.batch import ALIGNED, Batch
from cuwarden.sanitizer.forecast import LIKELY, Forecast, Goal
from cuwarden.sanitizer.guess import Guess, Guesser, largest_float
from cuwarden.sanitizer.judging import Attempt
from cuwarden.sanitizer.roles import Field, Role

_LAUNCHES, _ROUNDS, _MOST_COMBINED, _MOST_GAPS = 192, 5, 6, 24
_LARGEST = 1 << 14
"""A comparison whose sides are further apart than this is not with a size."""
_SIZES: tuple[int, ...] = (
    0,
    1,
    2,
    3,
    4,
    7,
    8,
    12,
    15,
    16,
    24,
    31,
    32,
    48,
    64,
    100,
    128,
    200,
    256,
    400,
    512,
    1024,
    2048,
    4096,
)
_SIZES += (1 << 14, 1 << 17)
_FLOATS = (0.0, 1.0, -1.0, 0.5, 2.0, 0.01, 10.0, -10.0, 100.0, -100.0, 1000.0, -1000.0, 1e6)
_CHANGE, _BIT, _ODD = 0.01, 0.01, 1.0
"""The share of its score that a launch loses: for a changed input, for each doubling of a size, and if it is odd."""
_DISAPPOINTMENT = 0.2
"""What is left of a goal's worth after a launch that was to reach it did not."""


class Steering:
    def __init__(self, guesser: Guesser) -> None:
        self._guesser, self._sites = guesser, guesser.subject.sites
        self._batch = Batch(guesser)
        self._forecast = Forecast(self._sites, self._batch)
        self._random = np.random.default_rng(0)
        self._promised: Counter[Goal] = Counter()

    def _goals(
        self, executed: Mapping[int, int], repeated: set[int], aims: Collection[int]
    ) -> dict[Goal, float]:
        """Each with the instructions that it would add. An aim is worth as much as the whole kernel."""
        sites, kernel, size = self._sites, self._sites.kernel, len(self._guesser.subject.code)
        found = Counter[Goal]()
        for block in self._forecast.rank:
            own = sites.of_block(block)
            if sites.stops(block) and not any(each in aims for each in own):
                continue
            for site in (each for each in own if not executed.get(each)):
                guard = sites.guards.get(site) if site not in sites.branches else None
                if guard is not None or site not in executed:
                    found[Goal(block, guard)] += size if site in aims else sites.worth(site)
            for callee in kernel.regions[kernel.region_of[block]].callees if own[0] not in executed else ():
                if (
                    kernel.regions[kernel.region_of[block]].last == block
                    and sites.of_block(callee)[0] not in executed
                ):
                    found[Goal(block)] += (
                        sum(len(each.offsets) for each in kernel.places[callee].cfg.blocks) // 2
                    )
            inner = kernel.places[block].block
            for header in (block - inner.id + each for each in inner.successors):
                first = sites.of_block(header)[0]
                again = (
                    header in sites.sharing_loops
                    and self._forecast.rank[header] <= self._forecast.rank[block]
                )
                if again and block in kernel.conditions and first not in repeated:
                    found[Goal(block, kernel.conditions[block][0], first != own.stop)] += size // 2
        return {goal: worth * _DISAPPOINTMENT ** self._promised[goal] for goal, worth in found.items()}

    def further(
        self,
        base: Attempt,
        executed: Mapping[int, int],
        repeated: set[int],
        aims: Collection[int],
        least: float,
    ) -> Guess | None:
        """A launch that should gain at least so many instructions."""
        goals = self._goals(executed, repeated, aims)
        return self._best(base, goals, executed, least) if sum(goals.values()) >= max(least, 1) else None

    def across(self, base: Attempt, site: int) -> Iterator[Guess]:
        """Launches in which the comparison at a site has equal sides, holds, and does not hold."""
        block = next((each for each in self._forecast.rank if site in self._sites.of_block(each)), None)
        for node in self._sites.comparisons(site)[:1] if block is not None else ():
            assert block is not None
            for goal in (Goal(block, node, tied=True), Goal(block, node), Goal(block, node, False)):
                if guess := self._best(base, {goal: 1}, base.trial.executed, 0):
                    yield guess

    def _best(
        self, base: Attempt, goals: dict[Goal, float], executed: Mapping[int, int], least: float
    ) -> Guess | None:
        batch, forecast = self._batch, self._forecast
        forecast.plan(goals, base.trial.executed, executed)
        origin, worth = batch.row_of(base.guess), np.array(list(goals.values()), np.float32)
        tests, of = forecast.comparisons(), self._sites.dependence.of
        inputs = [union(of[each] for each in self._sites.graph.operands[test]) for test in tests]
        masks = [
            *(each.bits * (each.role is not Role.DIVIDER) for each in batch.fields),
            *(each.loaded for each in batch.targets),
        ]
        deciding = {
            column: own
            for column, mask in enumerate(masks)
            if (own := [test for test, given in zip(tests, inputs, strict=True) if given & mask])
        }
        if not deciding:
            return None
        batch.hold(origin[None])
        reached = forecast.chances(1)[:, 0]
        best, score, chosen, leaders = origin, float(worth @ reached), 0, origin[None]
        for _ in range(_ROUNDS):
            table = self._variations(origin, best, leaders, deciding, chosen)
            batch.hold(table)
            chances = forecast.chances(len(table))
            scores = worth @ chances * self._appeal(origin, table, list(deciding))
            order = np.argsort(-scores, kind="stable")[:_MOST_COMBINED]
            if scores[chosen := int(order[0])] <= score * (1 + _CHANGE / 2):
                break
            best, score, reached, leaders = (
                table[chosen],
                float(scores[chosen]),
                chances[:, chosen],
                table[order],
            )
            if reached.min() > LIKELY:
                break
        likely = reached > LIKELY
        if best is origin or not likely.any() or worth[likely].sum() < least:
            return None
        self._promised.update(goal for goal, chosen in zip(goals, likely.tolist(), strict=True) if chosen)
        return batch.guess_of(best)

    def _variations(
        self, origin: Values, best: Values, leaders: Values, deciding: Mapping[int, list[int]], launch: int
    ) -> Values:
        """Single changes to the best so far, pairs of them, and mixtures of the leaders. Row 0 is the origin."""
        options = {
            column: self._options(column, origin, best, tests, launch) for column, tests in deciding.items()
        }
        columns = np.repeat(list(options), [len(each) for each in options.values()])
        numbers, random = np.concatenate(list(options.values())), self._random
        picked, rows = np.resize(random.permutation(len(columns)), _LAUNCHES), np.arange(_LAUNCHES)
        table = np.tile(best, (_LAUNCHES, 1))
        table[rows, columns[picked]] = numbers[picked]
        paired = rows[min(len(columns), _LAUNCHES * 3 // 4) :]
        second = random.integers(len(columns), size=len(paired))
        table[paired, columns[second]] = numbers[second]
        for leader in leaders[1:]:
            mixed = random.integers(_LAUNCHES, size=_LAUNCHES // 24)
            table[mixed] = np.where(leader != best, leader, table[mixed])
        table[0] = origin
        return table

    def _options(self, column: int, origin: Values, best: Values, tests: list[int], launch: int) -> Values:
        batch, now = self._batch, best[column]
        if column >= len(batch.fields):
            return np.arange(float(len(batch.fills(column))))
        field = batch.fields[column]
        if field.role is Role.POINTER:
            size = storage(self._guesser.roles.targets[field.name].dtype).itemsize
            return np.array([0, ALIGNED, ALIGNED + size, ALIGNED + 2 * size])
        if field.dtype == "bool":
            return np.array([0.0, 1.0])
        some = tests if len(tests) <= _MOST_GAPS else self._random.choice(tests, _MOST_GAPS, False).tolist()
        gaps = np.concatenate([self._forecast.gaps(test, launch)[::4] for test in some])
        gaps = gaps[np.abs(gaps) < _LARGEST]
        moved = (now + np.concatenate([gaps, -gaps])[:, None] + (-1, 0, 1)).ravel()
        if field.role is Role.FLOAT:
            found = np.concatenate([moved, _FLOATS, [origin[column], now + 64, now - 64]])
            found = found.clip(-largest_float(field.dtype), largest_float(field.dtype))
        else:
            others = [origin[column], now + 1, 2 * now, 4 * now + 3, now + -now % 16, -1]
            found = np.floor(np.concatenate([moved[moved >= 0], _SIZES, others]))
        return np.unique(self._allowed(field, found))

    def _allowed(self, field: Field, numbers: Values) -> Values:
        bounds = self._guesser.bounds.get(field.name)
        kind = float if field.role is Role.FLOAT else int
        return (
            np.array([bounds.nearest(kind(each)) for each in numbers.tolist()], float) if bounds else numbers
        )

    def _appeal(self, origin: Values, table: Values, columns: list[int]) -> Values:
        """Less for launches that are slower, or less like a host's."""
        batch, loss = self._batch, np.zeros(len(table))
        for column in columns:
            numbers, now = table[:, column], origin[column]
            if column >= len(batch.fields):
                sizes = np.array([max(each.high, each.step) for each in batch.fills(column)])[
                    numbers.astype(int)
                ]
                cost = _BIT * np.log2(1 + np.minimum(sizes, _LARGEST))
            elif batch.fields[column].role is Role.POINTER:
                cost = _ODD * (numbers != ALIGNED)
            elif batch.fields[column].role is Role.FLOAT:
                cost = 0
            else:
                cost = np.where(
                    numbers < 0, _ODD, _BIT * np.abs(np.log2((1 + np.abs(numbers)) / (1 + abs(now))))
                )
            loss += (numbers != now) * (_CHANGE + cost)
        return 1 / (1 + loss)
