"""Definitions straight from instruction words, for the moves and loads that feed returns and jump tables.

The fields are as seen on sm_75 to sm_121 with CUDA 12.4 to 13.5. Any other instruction is only known to write
no more than certain registers; if one of those matters, the section is disassembled.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cuwarden.binaries import relocations
from cuwarden.binaries.cubin import Cubin
from cuwarden.isa import sass_opcodes
from cuwarden.isa import word as words
from cuwarden.isa.arch import Arch
from cuwarden.isa.effects import Space
from cuwarden.isa.model import Statement, Symbol
from cuwarden.isa.sass_decoding import decode
from cuwarden.isa.sass_table import ROWS
from cuwarden.isa.word import bits
from cuwarden.program.sass_code import TextCode, WordCode
from cuwarden.program.targets.definitions import (
    STACK_POINTER,
    Definition,
    Load,
    Source,
    choice,
    constant_load,
    copy,
    derived,
    linear,
    numbered,
    slot_offset,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

# How many registers an instruction may write, from the one in bits 16 to 23.
_SIZED, _ANY = 254, 255  # as bits 73 to 75 say; any register at all
_NO_RESULT = """ST STG STL STS STSM STAS RED REDG REDAS SUST SURED LDGSTS LDGDEPBAR DEPBAR BAR MEMBAR ERRBAR
    CGAERRBAR FENCE CCTL CCTLL CCTLT ARRIVES BRA BRX BRXU JMP JMX JMXU CALL RET EXIT BPT BSSY BSYNC BREAK WARPSYNC
    ENDCOLLECTIVE YIELD NANOSLEEP NOP ISETP FSETP DSETP HSETP2 PLOP3 FCHK R2P UISETP UFSETP UPLOP3 UR2UP PMTRIG
    ACQBULK PREEXIT UCGABAR_ARV UCGABAR_WAIT WARPGROUP ACQSHMINIT UBLKCP UBLKPF UBLKRED UTMACCTL UTMACMDFLUSH
    UTMALDG UTMAPF UTMAREDG UTMASTG USETMAXREG USETSHMSZ UTCBAR UTCHMMA UTCIMMA UTCCP UTCSHIFT STTM"""
_GENERAL = {
    1: """FADD FMUL FFMA FMNMX FMNMX3 FSEL FSET MUFU HADD2 HMUL2 HFMA2 HMNMX2 HSET2 IADD3 IABS LEA LOP3 SHF PRMT
        POPC FLO BREV BMSK SGXT IDP VIADD VIADDMNMX VIMNMX VIMNMX3 VABSDIFF VABSDIFF4 I2FP F2FP F2IP I2I I2IP S2R
        P2R VOTE SHFL MATCH BMOV B2R MOVM IMAD IMUL MOV SEL IMNMX F2F F2I I2F FRND VHMNMX FSWZADD""",
    2: "DADD DMUL DFMA CS2R LEPC IADD FADD2 FMUL2 FFMA2 QSPC MOV64IUR",
    4: "ATOM ATOMG ATOMS LDSM HMMA IMMA BMMA QMMA OMMA SULD",
    8: "DMMA LDGMC",
    128: "HGMMA IGMMA QGMMA BGMMA",
    _SIZED: "LD LDG LDL LDS LDC",
}
_UNIFORM = {
    1: """R2UR S2UR VOTEU REDUX CREDUX ULEA ULOP3 USHF UPRMT UPOPC UFLO UBREV UBMSK USGXT UIABS UVIADD UVIMNMX UP2UR
        UFADD UFMUL UFFMA UFMNMX UFSEL UFSET UI2FP UF2FP""",
    2: "UMOV USEL UIADD3 UIMAD UIMNMX UCLEA ULEPC CS2UR UF2F UF2I UI2F UFRND",
    _SIZED: "ULDC LDCU",
}
_SET_UNIFORM_PREDICATES = " ".join(["VOTEU", *(name for name in ROWS if name[0] == "U")])
_EITHER_FILE = {"SYNCS": 2, "ELECT": 1}
_WIDE = frozenset({0x025, 0x110, 0x111, 0x112, 0x113})  # of the low nine bits: IMAD.WIDE, 64-bit conversions
_CONVERSIONS = frozenset(form << 9 | low for form in (1, 4, 5, 6) for low in range(0x110, 0x114))
"""Their result has 64 bits if bits 75 and 76 are both set."""
_ADDITIONS = frozenset({0x235, 0x835, 0xC35})  # IADD, which bit 73 makes 64 bits wide
_WIDER = frozenset({0x97E})  # LDG of 256 bits, with a second destination
_SIZES = np.array([1, 1, 1, 1, 1, 2, 4, 4], np.uint8)
_PAIRED_FROM = 107  # MOV, SEL and IMNMX have 64-bit forms
_MOV_64_BIT = 80
_STORES = (words.STL, words.STL_UNIFORM)
_COMPARISONS = frozenset({0x20C, 0x80C, 0xA0C, 0xC0C, 0x28C, 0x88C})
_HOLD_NO_POINTER = words.TRANSFERS | words.PC_RELATIVE | _COMPARISONS
_ALWAYS = 7


@functools.cache
def _widths(arch: Arch, file: str) -> NDArray[np.uint8]:
    own, other = (_GENERAL, _UNIFORM) if file == "R" else (_UNIFORM, _GENERAL)
    by_name = dict.fromkeys(" ".join([_NO_RESULT, *other.values()]).split(), 0)
    by_name |= {name: width for width, names in own.items() for name in names.split()} | _EITHER_FILE
    if file == "R" and arch.number >= _PAIRED_FROM:
        by_name |= dict.fromkeys(("MOV", "SEL", "IMNMX"), 2)
    table = np.full(words.OPCODE_MASK + 1, _ANY, np.uint8)
    for opcode, name in sass_opcodes.opcode_names(arch).items():
        width = by_name.get(name, _ANY)
        is_wide = width == 1 and (opcode & 0x1FF in _WIDE or (name == "BMOV" and opcode != 0x355))
        table[opcode] = _ANY if width and opcode in _WIDER else 2 if is_wide else width
    return table


@functools.cache
def _predicate_setters(arch: Arch) -> NDArray[np.uint8]:
    """Indexed by opcode: how many predicates it may set, as named from bit 81 on, or `_ANY`."""
    table = np.full(words.OPCODE_MASK + 1, _ANY, np.uint8)
    for opcode, name in sass_opcodes.opcode_names(arch).items():
        if (row := ROWS.get(name)) and row.outputs != "k":
            table[opcode] = 2 if "pp" in row.outputs or "p*" in row.outputs else "p" in row.outputs
    return table


@functools.cache
def named(arch: Arch, names: str) -> NDArray[np.bool_]:
    """Indexed by opcode: whether it has one of these mnemonics."""
    table, chosen = np.zeros(words.OPCODE_MASK + 1, bool), set(names.split())
    table[[code for code, name in sass_opcodes.opcode_names(arch).items() if name in chosen]] = True
    return table


@functools.cache
def members(opcodes: frozenset[int]) -> NDArray[np.bool_]:
    """Indexed by a word's first 16 bits."""
    return np.resize(np.isin(np.arange(words.OPCODE_MASK + 1), list(opcodes)), 1 << 16)


def count(cubin: Cubin, section: int, opcodes: frozenset[int]) -> int:
    """How many instructions of a section have one of these opcodes."""
    return int(np.count_nonzero(members(opcodes).take(np.frombuffer(cubin.contents(section), "<u2")[::8])))


def comparisons(code: WordCode | TextCode) -> list[int]:
    """The offsets of a section's integer comparisons."""
    if isinstance(code, WordCode):
        return [offset for offset, _ in code.select(_COMPARISONS)]
    return [offset for offset, each in code.instructions.items() if each.opcode in ("ISETP", "UISETP")]


def register_at(word: int, low: int, file: str, arch: Arch, distance: int = 0) -> Source:
    number = bits(word, low, 8)
    is_zero = number == words.RZ or (file == "UR" and arch.number < 100 and number & 0x3F == 0x3F)
    return 0 if is_zero else f"{file}{number + distance}"


def _immediate(word: int) -> int:
    return bits(word, 32, 32)


def _flags(word: int) -> int:
    """Modifiers, signs and predicate operands."""
    return bits(word, 72, 20)


class _Decoder:
    """Each method takes a word and which register of its result is meant."""

    def __init__(self, arch: Arch) -> None:
        self._arch = arch

    def _at(self, word: int, low: int, file: str = "R") -> Source:
        return register_at(word, low, file, self._arch)

    def move(self, word: int, half: int) -> Definition | None:
        if _flags(word) != 0xF:
            return None
        return copy(_immediate(word) if words.opcode(word) == words.MOV_IMMEDIATE else self._at(word, 32))

    def multiply(self, word: int, half: int) -> Definition | None:
        if _flags(word) & ~2 != 0x78E00:  # signed or not, with no carry and no negation
            return None
        first, code = self._at(word, 24), words.opcode(word)
        if code == 0x824:
            return linear([(first, _immediate(word)), (self._at(word, 64), 1)])
        return None if first else copy(self._at(word, 64) if code == 0x224 else _immediate(word))

    def packed_halves(self, word: int, half: int) -> Definition | None:
        """`HFMA2 Rd, -RZ, RZ, a, b`"""
        is_move = self._at(word, 24) == self._at(word, 64) == 0 and _flags(word) == 1
        return copy(_immediate(word)) if is_move else None

    def shift(self, word: int, half: int) -> Definition | None:
        file = "R" if words.opcode(word) == 0x819 else "UR"
        first, last, form = self._at(word, 24, file), self._at(word, 64, file), bits(word, 72, 9)
        if form == 0x006 and _immediate(word) < 32:  # .L.U32
            return linear([(first, 1 << _immediate(word))])
        return derived([first, last]) if form == 0x114 else None  # .R.S32.HI

    def constant(self, word: int, half: int) -> Definition | None:
        is_general = words.opcode(word) == 0xB82
        if bits(word, 73, 3) < 4 or (is_general and bits(word, 78, 2)) or (is_general and bits(word, 91, 1)):
            return None
        offset = words.signed(bits(word, 38, 16), 16) if is_general else words.signed(bits(word, 37, 17), 17)
        index = self._at(word, 24, "R" if is_general else "UR")
        return copy(constant_load(bits(word, 54, 5), (index,) if index else (), offset + 4 * half))

    def local(self, word: int, half: int) -> Definition | None:
        if words.access_bytes(word) < 4 or words.is_uniform_form(word) or self._at(word, 24) != STACK_POINTER:
            return None
        return copy(Load(Space.LOCAL, (STACK_POINTER,), words.access_offset(word) + 4 * half))

    def select(self, word: int, half: int) -> Definition | None:
        """Between a uniform register and an immediate."""
        return None if bits(word, 72, 8) else choice((self._at(word, 24, "UR"), _immediate(word)))

    def clamp(self, word: int, half: int) -> Definition | None:
        """An unsigned 32-bit minimum with an immediate."""
        file = "UR" if words.opcode(word) == 0x84A else "R"
        if bits(word, 72, 8) or bits(word, 87, 4) != _ALWAYS:
            return None
        added = [self._at(word, 64)] if words.opcode(word) == 0x446 else []
        return derived([self._at(word, 24, file), *added], _immediate(word))


_FORMS: dict[tuple[str, int], Callable[[_Decoder, int, int], Definition | None]] = {
    (name, opcode): decode
    for name, opcodes, decode in (
        ("MOV", (0x202, 0x802), _Decoder.move),
        ("IMAD", (0x224, 0x424, 0x824), _Decoder.multiply),
        ("HFMA2", (0x431, 0x435), _Decoder.packed_halves),
        ("SHF", (0x819,), _Decoder.shift),
        ("USHF", (0x899,), _Decoder.shift),
        ("USEL", (0x887,), _Decoder.select),
        ("LDC", (0xB82,), _Decoder.constant),
        ("LDCU", (0x7AC,), _Decoder.constant),
        ("LDL", (words.LDL,), _Decoder.local),
        ("IMNMX", (0x817,), _Decoder.clamp),
        ("VIMNMX", (0x848,), _Decoder.clamp),
        ("VIADDMNMX", (0x446,), _Decoder.clamp),
        ("UVIMNMX", (0x84A,), _Decoder.clamp),
    )
    for opcode in opcodes
}


def _definition(arch: Arch, word: int, register: str) -> Definition | None:
    if (place := slot_offset(register)) is not None:
        if words.access_bytes(word) < 4 or words.is_uniform_form(word):
            return None
        return copy(register_at(word, 32, "R", arch, (place - words.access_offset(word)) // 4))
    half = numbered(register)[1] - words.register_d(word)
    form = _FORMS.get((sass_opcodes.mnemonic(word, arch), words.opcode(word)))
    if not form or "P" in register or (half and form not in (_Decoder.constant, _Decoder.local)):
        return None
    return form(_Decoder(arch), word, half)


@functools.cache
def _definitions(arch: Arch) -> Callable[[int, str], Definition | None]:
    return functools.lru_cache(maxsize=1 << 15)(functools.partial(_definition, arch))


class WordReader:
    def __init__(self, cubin: Cubin, section: int, arch: Arch, offsets: range) -> None:
        self._cubin, self._section, self._arch = cubin, section, arch
        self._bytes = cubin.contents(section)
        self._quarters = np.frombuffer(self._bytes, "<u4")[: 4 * len(offsets)].reshape(-1, 4)
        self._low = np.ascontiguousarray(self._quarters[:, 0])
        self._opcodes = (self._low & words.OPCODE_MASK).astype(np.intp)
        self._definition = _definitions(arch)
        self._writers: dict[str, list[int]] = {}
        self._spans: dict[str, tuple[NDArray[np.int16], NDArray[np.int16]]] = {}
        self._relocated = {
            each.offset - each.offset % words.SIZE: each for each in cubin.relocations(section)
        }

    def word(self, offset: int) -> int:
        return int.from_bytes(self._bytes[offset : offset + words.SIZE], "little")

    def _widths(self, file: str) -> NDArray[np.int16]:
        return np.asarray(_widths(self._arch, file).take(self._opcodes), np.int16)

    def _span(self, file: str) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
        """For each instruction, the first register that it may write and the one past the last."""
        if file not in self._spans:
            first = (self._low >> 16 & 0xFF).astype(np.int16)
            flags, widths = self._quarters[:, 2], self._widths(file)
            sized = (widths == _SIZED).nonzero()[0]
            widths[sized] = _SIZES.take(flags[sized] >> 9 & 7)
            if self._arch.number >= _PAIRED_FROM and file == "R":
                plain_move = (self._opcodes & 0x1FF == 2) & (flags >> _MOV_64_BIT - 64 & 1 == 0)
                widths[members(_ADDITIONS)[self._opcodes] & (flags >> 9 & 1 == 0)] = 1
                widths[plain_move & (self._opcodes != 0x402)] = 1
            if file == "R":
                converting = members(_CONVERSIONS).take(self._opcodes).nonzero()[0]
                widths[converting[flags[converting] >> 11 & 3 != 3]] = 1
            widths[(widths == 2) & (first & 1 == 1)] = 1  # a pair is aligned
            first[widths == _ANY] = 0
            self._spans[file] = first, first + widths
        return self._spans[file]

    @cached_property
    def _stores(self) -> list[tuple[int, int]]:
        """The offset and word of each `STL` that is based on the stack pointer."""
        found = (self._opcodes == _STORES[0]) | (self._opcodes == _STORES[1])
        found &= self._low >> 24 == words.STACK_POINTER
        return [(offset, self.word(offset)) for offset in (found.nonzero()[0] * words.SIZE).tolist()]

    def writers(self, register: str) -> Sequence[int]:
        if register not in self._writers:
            if (place := slot_offset(register)) is not None:
                self._writers[register] = [
                    offset
                    for offset, word in self._stores
                    if -4 < place - words.access_offset(word) < words.access_bytes(word)
                ]
            else:
                self._writers[register] = (
                    self._writes(*numbered(register)).nonzero()[0] * words.SIZE
                ).tolist()
        return self._writers[register]

    @cached_property
    def _predicates_set(self) -> NDArray[np.uint8]:
        """For each instruction, a bit for each predicate that it may set, in either file."""
        counts, flags = _predicate_setters(self._arch).take(self._opcodes), self._quarters[:, 2]
        first, second = (np.uint8(1) << (flags >> low & 7).astype(np.uint8) for low in (17, 20))
        return np.where(counts == _ANY, np.uint8(0xFF), first * (counts > 0) | second * (counts > 1))

    def _writes(self, file: str, number: int) -> NDArray[np.bool_]:
        if file in ("P", "UP"):
            is_uniform = named(self._arch, _SET_UNIFORM_PREDICATES).take(self._opcodes)
            sets = self._predicates_set
            return np.asarray((sets >> number & 1 == 1) & ((is_uniform == (file == "UP")) | (sets == 0xFF)))
        first, stop = self._span(file)
        return (first <= number) & (number < stop)

    def statement(self, offset: int) -> Statement:
        found = decode(self.word(offset), self._arch)
        if relocation := self._relocated.get(offset):
            field, name = relocations.field(relocation), self._cubin.symbols[relocation.symbol].name
            if found.opcode not in ("MOV", "UMOV") or not found.operands or not field:
                return replace(found, operands=())
            symbol = Symbol(name, relocations.addend(relocation, self._bytes), field.part)
            return replace(found, operands=(found.operands[0], symbol))
        return found

    def definition(self, offset: int, register: str) -> Definition | None:
        word = self.word(offset)
        found = self._definition(word & words.OPERATION_MASK, register)
        if found and (relocation := self._relocated.get(offset)):
            field, name = relocations.field(relocation), self._cubin.symbols[relocation.symbol].name
            if words.opcode(word) != words.MOV_IMMEDIATE or not field or not field.part:
                return None
            return copy(Symbol(name, relocations.addend(relocation, self._bytes), field.part))
        return found

    def is_guarded(self, offset: int) -> bool:
        return self._bytes[offset + 1] >> 4 != _ALWAYS

    def target(self, offset: int) -> Source | None:
        word = self.word(offset)
        if words.opcode(word) in (words.CALL_ABS_CONSTANT, 0xB4A):
            return None
        return register_at(word, 24, "UR" if words.is_uniform_form(word) else "R", self._arch)

    def base(self, offset: int) -> int | None:
        return words.relative_target(self.word(offset), offset, self._arch)

    def readers(self, number: int, opcodes: NDArray[np.bool_]) -> list[int]:
        """The offsets of instructions with these opcodes that have a register's number where they may read one."""
        first, second, third = self._low, self._quarters[:, 1], self._quarters[:, 2]
        found = (
            (first >> 24 == number)
            | ((second & 0xFF == number) & (self._opcodes >> 9 == 1))
            | (third & 0xFF == number)
        )
        return list(((found & opcodes[self._opcodes]).nonzero()[0] * words.SIZE).tolist())

    def overwrites(self, offset: int, number: int) -> bool:
        """Whether one of a register's `writers` is sure to write it."""
        first, stop = (int(each[offset // words.SIZE]) for each in self._span("R"))
        return not self.is_guarded(offset) and first <= number < stop <= first + 4

    def named(self) -> set[int]:
        found = set(self._quarters[self._opcodes == words.MOV_IMMEDIATE, 1].tolist())
        found.update(relocations.addend(each, self._bytes) for each in self._relocated.values())
        for offset in ((self._opcodes == words.LEPC_RELATIVE).nonzero()[0] * words.SIZE).tolist():
            found.add(words.relative_target(self.word(offset), offset, self._arch))
        return found

    def immediates(self) -> set[int]:
        """And much that only looks like one."""
        held = self._quarters[~members(_HOLD_NO_POINTER)[self._opcodes], 1]
        wide = self._quarters[(self._opcodes == 0x402) | (self._opcodes == 0x482)]  # 64 bits, from bit 24
        return {*held.tolist(), *(wide[:, 0] >> 24 | wide[:, 1] << 8).tolist()}
