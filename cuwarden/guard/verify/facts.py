"""What is known of a site's target, as a disjunction of cases. An operation may lose knowledge, never invent it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

_MOST_PAIRS = 1 << 20


class Claim(Enum):
    LOW = auto()
    """The target's low word equals a number, or half of an address."""
    HIGH = auto()
    COPY = auto()
    """The low word equals what a register holds at some offset."""
    TAG = auto()
    """A register equals a computed value."""
    RECORDED = auto()
    """The path has counted a violation."""


Case: TypeAlias = frozenset[tuple[Claim, Hashable]]
"""Claims that all hold."""
Fact: TypeAlias = frozenset[Case]
"""At least one of these cases holds."""

NOTHING_KNOWN: Fact = frozenset({frozenset()})
IMPOSSIBLE: Fact = frozenset()


def fact(claim: Claim, subject: Hashable = None) -> Fact:
    return frozenset({frozenset({(claim, subject)})})


def either(*facts: Fact) -> Fact:
    cases = IMPOSSIBLE.union(*facts)
    return NOTHING_KNOWN if frozenset() in cases else cases


def _is_possible(case: Case) -> bool:
    """A word has one value. Two halves of addresses may happen to be equal, so only numbers can clash."""
    numbers = [claim for claim, subject in case if isinstance(subject, int)]
    return len(numbers) == len(set(numbers))


def both(first: Fact, second: Fact) -> Fact:
    if first == NOTHING_KNOWN or second == NOTHING_KNOWN:
        return second if first == NOTHING_KNOWN else first
    if len(first) * len(second) > _MOST_PAIRS:
        return second
    return frozenset(filter(_is_possible, (one | other for one in first for other in second)))


class Condition(NamedTuple):
    """What follows from each value of a predicate."""

    if_true: Fact = NOTHING_KNOWN
    if_false: Fact = NOTHING_KNOWN

    def negated(self) -> Condition:
        return Condition(self.if_false, self.if_true)

    def given(self, value: bool) -> Fact:
        return self.if_true if value else self.if_false


UNKNOWN = Condition()
TRUE = Condition(NOTHING_KNOWN, IMPOSSIBLE)


def conjunction(first: Condition, second: Condition) -> Condition:
    return Condition(both(first.if_true, second.if_true), either(first.if_false, second.if_false))


def disjunction(first: Condition, second: Condition) -> Condition:
    return conjunction(first.negated(), second.negated()).negated()


def tabled(table: int, inputs: Iterable[Condition]) -> Condition:
    """By a truth table whose index has the first input in its highest bit, as `PLOP3` takes it."""
    rows = [NOTHING_KNOWN]
    for each in inputs:
        rows = [both(row, each.given(value)) for row in rows for value in (False, True)]
    return Condition(
        *(either(*(row for at, row in enumerate(rows) if table >> at & 1 == bit)) for bit in (1, 0))
    )


def difference(first: Condition, second: Condition) -> Condition:
    return tabled(0b0110, (first, second))
