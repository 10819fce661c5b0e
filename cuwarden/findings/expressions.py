"""Values, conditions and accesses as a finding shows them: short, and free of registers and node numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import Enum, IntFlag, auto

from cuwarden.analysis.operations import Name
from cuwarden.analysis.provenance import Source
from cuwarden.ir.ops import Op
from cuwarden.isa.effects import Space


@dataclass(frozen=True, slots=True)
class Number:
    value: int | float | str
    """A string is the text of a literal whose bits are not known, or of a NaN."""
    digits: int = field(default=17, compare=False)
    """The most that a float can need."""

    def stands_for(self, other: Number) -> bool:
        """Whether they are one number, if need be at two widths, as 0.1 and 0.1f are."""
        if isinstance(self.value, float) and isinstance(other.value, float) and self.digits != other.digits:
            return math.isclose(self.value, other.value, rel_tol=2**-24)
        return self == other

    @property
    def magnitude(self) -> Number:
        return Number(
            self.value.removeprefix("-") if isinstance(self.value, str) else abs(self.value), self.digits
        )


@dataclass(frozen=True, slots=True)
class Named:
    source: Source


@dataclass(frozen=True, slots=True)
class Unnamed:
    """A shared or local variable."""

    space: str
    key: int | str


@dataclass(frozen=True, slots=True)
class Element:
    """Something that is loaded, with its pointer if it has just one."""

    pointer: Source | None


class Vague(Enum):
    INDEX = auto()
    """Some function of the thread's position or of a loop's counter."""
    VALUE = auto()


@dataclass(frozen=True, slots=True)
class Formula:
    operation: Name
    operands: tuple[Expression, ...]


Expression = Number | Named | Unnamed | Element | Vague | Formula


class Relation(IntFlag):
    """The outcomes of a comparison on which a condition holds."""

    LESS = 1
    EQUAL = 2
    GREATER = 4
    UNORDERED = 8

    @property
    def mirrored(self) -> Relation:
        kept = self & (Relation.EQUAL | Relation.UNORDERED)
        return Relation(kept | (self & Relation.LESS) << 2 | (self & Relation.GREATER) >> 2)

    @property
    def ordered(self) -> Relation:
        return Relation(self & 7)


@dataclass(frozen=True, slots=True)
class Comparison:
    left: Expression
    relation: Relation
    right: Expression
    read_as: str | None = None
    """The type, where that is what changed."""
    shows_nan: bool = False


@dataclass(frozen=True, slots=True)
class Test:
    """A condition that is no comparison."""

    sources: tuple[Source, ...]


Condition = Comparison | Test


@dataclass(frozen=True, slots=True)
class Access:
    op: Op
    memory: Space
    pointers: tuple[Source, ...]
