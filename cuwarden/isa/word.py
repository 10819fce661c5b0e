"""Fields of the 128-bit SASS word, as measured on sm_75 to sm_121 with CUDA 13.

Bit 0 is the lowest bit of the first byte. The low 12 bits name the mnemonic; masking to 9 is not safe.
"""

from __future__ import annotations

from cuwarden.isa.arch import Arch

SIZE = 16
OPCODE_MASK = 0xFFF
SCHEDULE_SHIFT = 105
"""From here up: stall count, yield flag, scoreboards and reuse flags."""
OPERATION_MASK = (1 << SCHEDULE_SHIFT) - 1

RZ = 255
STACK_POINTER = 1
_ALWAYS = 7  # PT, not negated

BRA, BRA_UNIFORM = 0x947, 0x547
BRX, BRXU = 0x949, 0x958
JMP = frozenset({0x94A, 0x54A, 0x74A, 0xB4A})
JMX, JMXU = 0x94C, 0x959
CALL_REL, CALL_REL_REGISTER = 0x944, 0x344
CALL_ABS, CALL_ABS_REGISTER, CALL_ABS_CONSTANT = 0x943, 0x343, 0xB43
RET, EXIT, BPT = 0x950, 0x94D, 0x95C
BSSY, LEPC_RELATIVE = 0x945, 0x94E
WARPSYNC = frozenset({0x348, 0x948, 0xB48, 0xD48})
NOP, LDL, STL = 0x918, 0x983, 0x387
STL_UNIFORM = 0x987
MOV_IMMEDIATE = 0x802

CALLS = frozenset({CALL_REL, CALL_REL_REGISTER, CALL_ABS, CALL_ABS_REGISTER, CALL_ABS_CONSTANT})
TRANSFERS = CALLS | JMP | {BRA, BRA_UNIFORM, BRX, BRXU, JMX, JMXU, RET, EXIT, BPT}
_BRANCH_LAYOUT = frozenset({BRA, BRA_UNIFORM, BRX, BRXU, CALL_REL, CALL_REL_REGISTER})
PC_RELATIVE = _BRANCH_LAYOUT | WARPSYNC | {RET, BSSY, LEPC_RELATIVE}
"""Opcodes that may hold a distance from the next instruction. `displacement_fields` says if one does."""

_OPERANDS = ((12, 3), (15, 1), (16, 8), (24, 8), (32, 32), (64, 8))
"""The guard, its negation, the destination and three sources, as first bit and width."""
_MODIFIERS = 72
_ACCESS_BYTES = (1, 1, 2, 2, 4, 8, 16, 16)


def bits(word: int, low: int, count: int) -> int:
    return (word >> low) & ((1 << count) - 1)


def signed(value: int, count: int) -> int:
    return value - (1 << count) if value >> (count - 1) else value


def opcode(word: int) -> int:
    return word & OPCODE_MASK


def register_d(word: int) -> int:
    return bits(word, 16, 8)


def register_a(word: int) -> int:
    return bits(word, 24, 8)


def register_b(word: int) -> int:
    return bits(word, 32, 8)


def kind_of_change(old: int, new: int) -> tuple[int, ...]:
    """Both opcodes, the modifiers that turned, and which of the guard and the operands differ."""
    turned = old ^ new
    operands = (bool(bits(turned, *each)) for each in _OPERANDS)
    return opcode(old), opcode(new), bits(turned, _MODIFIERS, SCHEDULE_SHIFT - _MODIFIERS), *operands


def is_uniform_form(word: int) -> bool:
    """Turns `CALL target` into `CALL URn`, and `RET Rn` into `RET URn`."""
    return bool(bits(word, 91, 1))


def is_conditional(word: int) -> bool:
    """Whether control may go on past a transfer: it has a guard, a second predicate or a divergence test."""
    code = opcode(word)
    if bits(word, 12, 4) != _ALWAYS:
        return True
    if code == BPT:
        return False
    tests_divergence = code in (BRA, BRXU, JMXU, 0x94A) and bits(word, 33, 1)
    return bits(word, 87, 4) != _ALWAYS or code in (BRA_UNIFORM, 0x54A, 0x74A) or bool(tests_divergence)


def displacement_fields(word: int, arch: Arch) -> tuple[tuple[int, int], ...]:
    """The (first bit, width) pieces of a PC-relative distance, least significant first; none if absolute."""
    code = opcode(word)
    split = ((16, 8), (34, 48)) if arch.number >= 90 else ((34, 48),)
    if code in _BRANCH_LAYOUT or (code == RET and not bits(word, 85, 1)):
        return split
    if code == BSSY:
        return ((34, 30),)
    if arch.number >= 90 and code in WARPSYNC and bits(word, 86, 1):  # .COLLECTIVE
        return split
    if arch.number >= 90 and code == LEPC_RELATIVE:
        return ((24, 58),)
    return ()


def relative_target(word: int, offset: int, arch: Arch) -> int | None:
    """The section offset that a word at `offset` names. For a register form, the base it is added to."""
    value = width = 0
    for low, count in displacement_fields(word, arch):
        value |= bits(word, low, count) << width
        width += count
    if not width:
        return None
    unit = 1 if opcode(word) == LEPC_RELATIVE else 4
    return offset + SIZE + signed(value, width) * unit


def without_displacement(word: int, arch: Arch) -> int:
    for low, count in displacement_fields(word, arch):
        word &= ~(((1 << count) - 1) << low)
    return word


def waits(word: int) -> bool:
    """Whether it waits on any scoreboard."""
    return bool(bits(word, 116, 6))


def access_bytes(word: int) -> int:
    """Of an LDL or STL."""
    return _ACCESS_BYTES[bits(word, 73, 3)]


def access_offset(word: int) -> int:
    """Of an LDL or STL."""
    return signed(bits(word, 40, 24), 24)
