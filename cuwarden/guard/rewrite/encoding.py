"""The instructions that patches are made of, as ptxas 13.5 encodes them for sm_75 to sm_121."""

from __future__ import annotations

from typing import NamedTuple

from cuwarden.isa import word as words
from cuwarden.isa.arch import Arch

PT = 7
ALL_SCOREBOARDS = 0x3F
TID_X, TID_Y, TID_Z, CTAID_X, CTAID_Y, CTAID_Z = 0x21, 0x22, 0x23, 0x25, 0x26, 0x27
_STALL, _WRITE_BARRIER, _READ_BARRIER, _WAIT, _REUSE = 105, 110, 113, 116, 122
_NO_BARRIER = 7
_LONGEST_STALL, _BRANCH_STALL, _YIELD = 15, 5, 0x10
_EVERY_PREDICATE = 0x7F
_XOR = 0x96


class _Memory(NamedTuple):
    """Global accesses, without their operands."""

    store: int
    fetch_add: int
    add_64: int
    descriptor: int | None
    """Where bank 0 has the descriptor that they take in a uniform pair."""


_AMPERE = _Memory(0x986 | 0x0C101900 << 64, 0x9A8 | 0x081EE1C0 << 64, 0x98E | 0x0C10E580 << 64, 0x118)
_MEMORY = {
    75: _Memory(0x386 | 0x0010E900 << 64, 0x3A8 | 0x001F41FF << 64, 0x98E | 0x00114500 << 64, None),
    80: _AMPERE,
    90: _AMPERE._replace(descriptor=0x208),
    100: _Memory(_AMPERE.store, 0x9A8 | 1 << 63 | 0x081EF100 << 64, 0x98E | 0x0C12E500 << 64, 0x358),
}


def _memory(arch: Arch) -> _Memory:
    return _MEMORY[max(first for first in _MEMORY if first <= arch.number)]


def with_bits(word: int, low: int, count: int, value: int) -> int:
    mask = (1 << count) - 1
    return word & ~(mask << low) | (value & mask) << low


def _word(operation: int, d: int = 0, a: int = 0, b: int = 0, high: int = 0) -> int:
    """Unguarded, with the longest stall and no scoreboard."""
    control = _LONGEST_STALL << _STALL | _NO_BARRIER << _WRITE_BARRIER | _NO_BARRIER << _READ_BARRIER
    return operation | PT << 12 | d << 16 | a << 24 | b << 32 | high << 64 | control


def _brief(word: int) -> int:
    return with_bits(word, _STALL, 5, _BRANCH_STALL | _YIELD)


def _writing_late(word: int) -> int:
    return with_bits(word, _WRITE_BARRIER, 3, 0)


def _reading_late(word: int) -> int:
    return with_bits(word, _READ_BARRIER, 3, 0)


def scoreboards_set(word: int) -> int:
    """As a wait mask."""
    barriers = {words.bits(word, low, 3) for low in (_WRITE_BARRIER, _READ_BARRIER)} - {_NO_BARRIER}
    return sum(1 << each for each in barriers)


def waiting(word: int, mask: int) -> int:
    return word | mask << _WAIT


def guarded(word: int, predicate: int, negated: bool = False) -> int:
    return with_bits(word, 12, 4, predicate | negated << 3)


def without_reuse(word: int) -> int:
    return with_bits(word, _REUSE, 4, 0)


def unconditional(transfer: int) -> int:
    return with_bits(guarded(transfer, PT), 87, 4, PT)


def aimed(word: int, offset: int, target: int, arch: Arch) -> int:
    """A branch, call, return or `BSSY` that names `target` when it stands at `offset`."""
    distance = (target - offset - words.SIZE) // 4
    for low, count in words.displacement_fields(word, arch):
        word, distance = with_bits(word, low, count, distance), distance >> count
    return word


def branch() -> int:
    return _brief(_word(words.BRA, high=PT << 23))


def detour(transfer: int | None = None) -> int:
    """The branch to a patch. It has the conditions and waits of the transfer whose place it takes."""
    word = _word(words.BRA, high=PT << 23)
    for low, count in ((12, 4), (87, 4), (_WAIT, 6)):
        word = word if transfer is None else with_bits(word, low, count, words.bits(transfer, low, count))
    return word


def idle() -> int:
    """The branch to itself that ends a section, once it is aimed."""
    return with_bits(branch(), _STALL, 5, 0)


def nop() -> int:
    return with_bits(_word(words.NOP), _STALL, 5, 0)


def trap() -> int:
    return _brief(_word(words.BPT, b=4, high=3 << 20))


def move(to: int, source: int) -> int:
    return _word(0x202, to, b=source, high=0xF00)


def move_number(to: int, value: int) -> int:
    return _word(words.MOV_IMMEDIATE, to, b=value, high=0xF00)


def move_uniform(to: int, source: int) -> int:
    return _word(0xC02, to, b=source, high=0xF00 | 1 << 27)


def read_special(to: int, special: int) -> int:
    return _writing_late(_word(0x919, to, high=special << 8))


def save_predicates(to: int) -> int:
    return _word(0x803, to, words.RZ, _EVERY_PREDICATE)


def restore_predicates(source: int) -> int:
    return _word(0x804, 0, source, _EVERY_PREDICATE)


def _differs(operation: int, to: int, a: int, b: int, combined: int, flags: int) -> int:
    return _word(operation, 0, a, b, flags | 5 << 12 | to << 17 | PT << 20 | combined << 23)


def differs_and(to: int, register: int, value: int, combined: int = PT) -> int:
    return _differs(0x80C, to, register, value, combined, PT << 4)


def differs_or(to: int, register: int, value: int, combined: int) -> int:
    return _differs(0x80C, to, register, value, combined, PT << 4 | 1 << 10)


def registers_differ_or(to: int, first: int, second: int, combined: int) -> int:
    return _differs(0x20C, to, first, second, combined, PT << 4 | 1 << 10)


def pair_differs_and(to: int, high: int, value: int, combined: int, low_differs: int) -> int:
    return _differs(0x80C, to, high, value, combined, low_differs << 4 | 1 << 8)


def xor(to: int, first: int, second: int) -> int:
    return _word(0x212, to, first, second, words.RZ | _XOR << 8 | 0x78E << 16)


def xor_number(to: int, first: int, value: int, second: int = words.RZ) -> int:
    return _word(0x812, to, first, value, second | _XOR << 8 | 0x78E << 16)


def multiply_add(to: int, first: int, factor: int, added: int) -> int:
    return _word(0x824, to, first, factor, added | 0x78E0200)


def rotate(register: int, distance: int) -> int:
    return _word(0x819, register, register, distance, register | 0x10E00)


def needs_descriptor(arch: Arch) -> bool:
    return _memory(arch).descriptor is not None


def load_descriptor(uniform: int, arch: Arch) -> int:
    offset = _memory(arch).descriptor or 0
    if arch.number < 100:
        return _word(0xAB9, uniform, b=offset << 6, high=0xA00)
    return _writing_late(_word(0x7AC, uniform, words.RZ, offset << 5, 0x8000A00))


def store(address: int, offset: int, source: int, descriptor: int, arch: Arch) -> int:
    return _reading_late(_word(_memory(arch).store, 0, address, source | offset << 8, descriptor))


def fetch_add(register: int, address: int, descriptor: int, arch: Arch) -> int:
    return _writing_late(_word(_memory(arch).fetch_add, register, address, register, descriptor))


def add_64(address: int, offset: int, pair: int, descriptor: int, arch: Arch) -> int:
    return _reading_late(_word(_memory(arch).add_64, 0, address, pair | offset << 8, descriptor))
