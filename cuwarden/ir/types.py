"""The types of values."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from functools import cache


class Kind(StrEnum):
    PREDICATE = "pred"
    INTEGER = "i"
    """Also plain bits. A sign belongs to an operation, and not to a value."""
    FLOAT = "f"
    BFLOAT = "bf"
    TOKEN = "token"
    """No bits: a place in the code, an order of events, or an aggregate that is only passed on."""


_FLOATS = (Kind.FLOAT, Kind.BFLOAT)


@dataclass(frozen=True, slots=True, eq=False)
class Type:
    """Each is made once, by the functions below, so types compare by identity.

    Registers are untyped, so any operation takes any operand of the right width.
    """

    kind: Kind
    bits: int
    """Of all lanes together."""
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return self.kind in _FLOATS

    @property
    def lane_bits(self) -> int:
        return self.bits // self.lanes

    def __str__(self) -> str:
        if self.bits < 2:
            return self.kind.value
        return f"{self.kind}{self.lane_bits}" + (f"x{self.lanes}" if self.lanes > 1 else "")


PREDICATE = Type(Kind.PREDICATE, 1)
TOKEN = Type(Kind.TOKEN, 0)


@cache
def integer(bits: int) -> Type:
    """Plain bits: one is a predicate, and none is a token."""
    return Type(Kind.INTEGER, bits) if bits > 1 else PREDICATE if bits else TOKEN


@cache
def _floating(kind: Kind, lane_bits: int, lanes: int) -> Type:
    return Type(kind, lane_bits * lanes, lanes)


def floating(lane_bits: int, lanes: int = 1, *, brain: bool = False) -> Type:
    return _floating(Kind.BFLOAT if brain else Kind.FLOAT, lane_bits, lanes)


I32, I64 = integer(32), integer(64)
F16, BF16 = floating(16), floating(16, brain=True)
F32, F64 = floating(32), floating(64)
