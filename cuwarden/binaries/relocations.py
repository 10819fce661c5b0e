"""What a cubin's relocation types mean. Seen with CUDA 12.4 to 13.5 on sm_75 to sm_121."""

from __future__ import annotations

from typing import NamedTuple

from cuwarden.binaries.elf import Relocation


class Field(NamedTuple):
    """Where a relocation writes, counted in bits from its offset."""

    low: int
    width: int
    part: str = ""
    """As in `Symbol.part`."""
    unit: int = 1


R_CUDA_64 = 2
_FIELDS = {
    1: Field(0, 32),  # R_CUDA_32
    R_CUDA_64: Field(0, 64),
    3: Field(0, 32, "generic"),  # G32
    4: Field(0, 64, "generic"),  # G64
    35: Field(0, 64),  # FUNC_DESC_64
    55: Field(32, 32),  # ABS32_32
    56: Field(32, 32, "32@lo"),
    57: Field(32, 32, "32@hi"),
    58: Field(34, 47, unit=4),  # ABS47_34: CALL.ABS before sm_90
    59: Field(32, 16),  # ABS16_32
    60: Field(32, 24),  # ABS24_32
    61: Field(32, 32),  # FUNC_DESC32_32
    62: Field(32, 32, "32@lo"),  # FUNC_DESC32_LO_32
    63: Field(32, 32, "32@hi"),
    64: Field(40, 14, unit=4),  # CONST_FIELD19_40
    66: Field(38, 16),  # CONST_FIELD21_38
    74: Field(40, 24),  # ABS24_40
    75: Field(34, 47, unit=1024),  # ABS55_16_34: CALL.ABS from sm_90
    102: Field(0, 64),  # UNIFIED
    112: Field(32, 32, "32@lo"),  # UNIFIED32_LO_32
    113: Field(32, 32, "32@hi"),
    114: Field(34, 48, unit=1024),  # ABS56_16_34
    115: Field(37, 17),  # CONST_FIELD22_37
}
CONSTANT_FIELDS = frozenset({64, 66, 115})
"""These fill a constant operand's bank and offset."""
NO_OPERAND = frozenset({68, 69})
"""These let the linker turn a `YIELD` into a `NOP`, and name no symbol."""
ADDRESS_FIELDS = frozenset({74})
"""These fill a memory operand's offset."""


def field(relocation: Relocation) -> Field | None:
    """None for a type whose meaning is not known."""
    return _FIELDS.get(relocation.type)


def addend(relocation: Relocation, contents: bytes) -> int:
    """`contents` are the bytes of the section that it applies to."""
    if relocation.addend is not None:
        return relocation.addend
    place = field(relocation)
    if place is None:
        return 0
    stored = int.from_bytes(contents[relocation.offset : relocation.offset + 16], "little")
    return (stored >> place.low & ((1 << place.width) - 1)) * place.unit
