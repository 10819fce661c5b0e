"""One SASS code section, read as words where that is enough and as text where it is not."""

from __future__ import annotations

import re
import struct
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cuwarden.binaries import elf, relocations
from cuwarden.binaries.cubin import Cubin
from cuwarden.binaries.lines import Rows
from cuwarden.cfg import sass_flow
from cuwarden.cfg.flow import Flow
from cuwarden.errors import InputError, ToolError
from cuwarden.isa import sass_opcodes
from cuwarden.isa import word as words
from cuwarden.isa.arch import Arch
from cuwarden.isa.effects import Effects
from cuwarden.isa.model import (
    Address,
    Constant,
    Immediate,
    Instruction,
    Label,
    Operand,
    Register,
    Statement,
    Symbol,
    instructions_from,
)
from cuwarden.program.cache import Cache

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NOP = bytes.fromhex("1879")
_FUNCTION_TABLE = "__UFT_OFFSET"  # the base of an unlinked call through a register, from sm_90
_USER_BANK = 3  # the linker fills in the bank too; a listing reads the same
_ZEROS = ("RZ", "URZ")  # printed in an address only if it has nothing else
_LOCAL_ACCESSES = frozenset({words.LDL, words.STL, words.STL_UNIFORM})

_REGISTER = re.compile(r"(U?R)(1?\d?\d|2[0-4]\d|25[0-4]|Z)|U?P[0-6T]|B(\d|1[0-5])|SR_[\w.]+|SRZ")

_REMEMBERED = 100_000
_effects: dict[tuple[int, int, int], tuple[Statement, Effects]] = {}  # holds the statement, so its id lasts
_labelled: dict[tuple[int, int], tuple[Statement, Statement]] = {}  # likewise


class LocalAccess(NamedTuple):
    offset: int
    is_store: bool
    width: int
    register: int
    """The first register that it stores or loads."""
    slot: int | None
    """The offset from the stack pointer, if the address is just the stack pointer plus a constant."""


def _shared_effects(instruction: Instruction, arch: Arch, key: tuple[int, int]) -> Effects:
    """Equal words are one statement in every section, and two builds share most of their words."""
    wide = *key, arch.number
    if wide not in _effects:
        from cuwarden.isa import sass

        if len(_effects) > _REMEMBERED:
            _effects.clear()
        _effects[wide] = instruction.statement, sass.effects(instruction.statement, arch, instruction.word)
    return _effects[wide][1]


class SassCode:
    """What cubins and listings have in common."""

    results: frozenset[str] = frozenset()

    def __init__(self, arch: Arch, facts: Callable[[], sass_flow.SectionFacts]) -> None:
        self.arch = arch
        self._facts = facts
        self._effects: dict[tuple[int, int], Effects] = {}

    def has_register(self, name: str) -> bool:
        return bool(_REGISTER.fullmatch(name)) and not re.search(r"\D0\d", name)

    def effects(self, instruction: Instruction) -> Effects:
        key = id(instruction.statement), (instruction.word or 0) & words.OPERATION_MASK
        if (found := self._effects.get(key)) is None:
            found = self._effects[key] = _shared_effects(instruction, self.arch, key)
        return found


@lru_cache(maxsize=256)
def _is_idle_loop(word: int, arch: Arch) -> bool:
    is_jump = words.opcode(word) == words.BRA and not words.is_conditional(word)
    return is_jump and words.relative_target(word, 0, arch) == 0


class WordCode(SassCode):
    """A section of a cubin."""

    def __init__(
        self,
        cubin: Cubin,
        section: int,
        arch: Arch,
        facts: Callable[[], sass_flow.SectionFacts],
        lines: Callable[[], Mapping[int, Rows]],
        cache: Cache | None,
    ) -> None:
        super().__init__(arch, facts)
        self._cubin, self._section, self._lines, self._cache = cubin, section, lines, cache
        self._bytes = cubin.contents(section)
        if len(self._bytes) % words.SIZE or not self._bytes:
            raise InputError(
                cubin.where, f"damaged: {cubin.sections[section].name} is not whole instructions"
            )
        self._statements: list[Statement] | None = None
        end = len(self._bytes)
        while end > words.SIZE and self._bytes.startswith(_NOP, end - words.SIZE):
            end -= words.SIZE
        last = self._word(end - words.SIZE)
        idles = _is_idle_loop(last, arch)
        self.offsets = range(0, end, words.SIZE)
        self.padding = end - words.SIZE if idles else None
        self.count = len(self.offsets) - idles

    def _word(self, offset: int) -> int:
        return int.from_bytes(self._bytes[offset : offset + words.SIZE], "little")

    @cached_property
    def _opcodes(self) -> NDArray[np.uint16]:
        first: NDArray[np.uint16] = np.frombuffer(self._bytes, "<u2")[: 8 * len(self.offsets) : 8]
        return first & np.uint16(words.OPCODE_MASK)

    def select(self, opcodes: frozenset[int], start: int = 0) -> Iterator[tuple[int, int]]:
        """The offset and word of each instruction with one of these opcodes, from an offset on."""
        data, size = self._bytes, words.SIZE
        for index in _opcode_filter(opcodes).take(self._opcodes[start // size :]).nonzero()[0].tolist():
            offset = start + index * size
            yield offset, int.from_bytes(data[offset : offset + size], "little")

    def mix(self) -> dict[str, int]:
        halves = np.frombuffer(self._bytes, "<u8", 2 * self.count)
        return sass_opcodes.census(halves[::2], halves[1::2], self.arch)

    @cached_property
    def flow(self) -> Flow:
        return sass_flow.word_flow(self._bytes, self.offsets, self.padding, self.arch, self._facts())

    def local_accesses(self) -> Iterator[LocalAccess]:
        for offset, word in self.select(_LOCAL_ACCESSES):
            is_store = words.opcode(word) != words.LDL
            register = words.register_b(word) if is_store else words.register_d(word)
            plain = words.register_a(word) == words.STACK_POINTER and not words.is_uniform_form(word)
            yield LocalAccess(
                offset,
                is_store,
                words.access_bytes(word),
                register,
                words.access_offset(word) if plain else None,
            )

    def first_destination(self, offset: int) -> int:
        """Bits 16 to 23 hold something else in instructions that have no destination, so this may be too many."""
        return words.register_d(self._word(offset))

    @cached_property
    def words(self) -> list[int]:
        halves = struct.iter_unpack("<QQ", self._bytes[: self.offsets.stop])
        return [high << 64 | low for low, high in halves]

    @property
    def statements(self) -> Sequence[Statement]:
        """The statements as the disassembler gives them, before labels and symbols are filled in."""
        prefetch([self])
        return self._statements or ()

    @cached_property
    def instructions(self) -> Mapping[int, Instruction]:
        statements = dict(zip(self.offsets, self.statements, strict=True))
        for offset, word in self.select(words.PC_RELATIVE):
            target = words.relative_target(word, offset, self.arch)
            if target is not None:
                statements[offset] = _with_label(statements[offset], target)
        for relocation in self._cubin.relocations(self._section):
            offset = relocation.offset - relocation.offset % words.SIZE
            if offset in statements and relocation.type not in relocations.NO_OPERAND:
                statements[offset] = self._relocated(statements[offset], relocation)
        rows, tables = self._lines().get(self._section, []), self._facts().tables
        offsets, lines = self.offsets, [None, *(line for _, line in rows)]
        places = map(partial(bisect_right, [start for start, _ in rows]), offsets) if rows else repeat(0)
        columns = statements.values(), map(lines.__getitem__, places), self.words, map(tables.get, offsets)
        made = instructions_from(len(offsets), offsets, *columns, repeat(self.arch))
        return dict(zip(offsets, made, strict=True))

    def _relocated(self, statement: Statement, relocation: elf.Relocation) -> Statement:
        """Puts the symbol in the operand that the relocation fills, or after the last if that is unclear."""
        field, name = relocations.field(relocation), self._cubin.symbols[relocation.symbol].name
        part = field.part if field else f"relocation{relocation.type}"
        symbol = Symbol(name, relocations.addend(relocation, self._bytes), part)
        kinds: tuple[type, ...] = (Immediate, Address, Constant) if field else ()
        if relocation.type in relocations.CONSTANT_FIELDS:
            kinds = (Constant,)
        elif relocation.type in relocations.ADDRESS_FIELDS:
            kinds = (Address,)
        operands = list(statement.operands)
        places = (
            index for kind in kinds for index, operand in enumerate(operands) if isinstance(operand, kind)
        )
        index = next(places, None)
        if index is None:
            operands.append(symbol)
        else:
            operands[index] = _with_symbol(operands[index], symbol)
        return replace(statement, operands=tuple(operands))


def _with_symbol(operand: Operand, symbol: Symbol) -> Operand:
    if isinstance(operand, Constant):
        index = None if str(operand.index) in _ZEROS else operand.index
        return replace(operand, bank=_USER_BANK, offset=0, index=index, symbol=symbol)
    if isinstance(operand, Address):
        return replace(
            operand, terms=(*(each for each in operand.terms if str(each) not in _ZEROS), symbol), offset=0
        )
    return symbol


def _with_label(statement: Statement, target: int) -> Statement:
    """Instances of a template branch to the same offsets, and a statement that they share is lifted once."""
    if (found := _labelled.get(key := (id(statement), target))) is None:
        if len(_labelled) > _REMEMBERED:
            _labelled.clear()
        operands = statement.operands
        kept = operands[:-1] if operands and isinstance(operands[-1], Immediate) else operands
        made = Statement(statement.opcode, statement.modifiers, (*kept, Label(target)), statement.guard)
        found = _labelled[key] = statement, made
    return found[1]


_filters: dict[frozenset[int], NDArray[np.bool_]] = {}


def _opcode_filter(opcodes: frozenset[int]) -> NDArray[np.bool_]:
    if opcodes not in _filters:
        _filters[opcodes] = np.isin(np.arange(words.OPCODE_MASK + 1), list(opcodes))
    return _filters[opcodes]


def prefetch(codes: Iterable[object], meanwhile: Callable[[], object] = lambda: None) -> None:
    """Disassembles the codes that are sections of cubins, with one start of `nvdisasm` per architecture."""
    from cuwarden.program.disassembly import disassemble

    batches: dict[tuple[Arch, Cache | None], list[WordCode]] = defaultdict(list)
    for code in codes:
        if isinstance(code, WordCode) and code._statements is None:
            batches[code.arch, code._cache].append(code)
    for (arch, cache), batch in batches.items():
        try:
            sections = disassemble((each.words for each in batch), arch, cache, meanwhile)
        except ToolError as error:
            raise ToolError(f"{batch[0]._cubin.where}: {error}") from None
        for code, statements in zip(batch, sections, strict=True):
            code._statements = statements


class TextCode(SassCode):
    """A section of a listing."""

    def __init__(
        self,
        listed: Sequence[Instruction],
        arch: Arch,
        facts: Callable[[], sass_flow.SectionFacts],
        named: bool,
    ) -> None:
        super().__init__(arch, facts)
        self._named = named
        end = len(listed)
        while end > 1 and listed[end - 1].opcode == "NOP":
            end -= 1
        self._listed, last = listed[:end], listed[end - 1]
        idles = last.statement == Statement("BRA", (), (Label(last.offset),))
        self.offsets = range(listed[0].offset, last.offset + words.SIZE, words.SIZE)
        self.padding = last.offset if idles else None
        self.count = end - idles
        self.instructions: Mapping[int, Instruction] = {each.offset: each for each in self._listed}

    def mix(self) -> dict[str, int]:
        return dict(Counter(each.opcode for each in self._listed[: self.count]).most_common())

    @cached_property
    def flow(self) -> Flow:
        facts = self._facts()
        tables = {each.offset: each.targets for each in self._listed if each.targets is not None}
        callees = {
            each.offset: (operand.name,)
            for each in self._listed
            if each.opcode in ("CALL", "JMP")
            for operand in each.operands
            if isinstance(operand, Symbol) and operand.name != _FUNCTION_TABLE
        }
        owner = next(iter(facts.entries.values()))

        def name_callee(call: int, target: int) -> str | None:
            is_call = not self._named and sass_flow.passes_return_address(self._listed, call)
            return f"${owner}$function_{target:x}" if is_call else None

        entries = {max(offset, self.offsets.start): name for offset, name in facts.entries.items()}
        facts = sass_flow.SectionFacts(entries, {**facts.tables, **tables}, {**facts.callees, **callees})
        decoded = sass_flow.decode_text(self._listed)
        return sass_flow.sass_flow(self.offsets, self.padding, decoded, facts, name_callee)

    def local_accesses(self) -> Iterator[LocalAccess]:
        for each in self._listed:
            if each.opcode in ("LDL", "STL"):
                address = next((operand for operand in each.operands if isinstance(operand, Address)), None)
                slot = address.offset if address and address.terms == (Register("R1"),) else None
                data = (
                    _number(each.operands[-1 if each.opcode == "STL" else 0]) if each.operands else words.RZ
                )
                yield LocalAccess(
                    each.offset, each.opcode == "STL", self.effects(each).width or 4, data, slot
                )

    def first_destination(self, offset: int) -> int:
        operands = self.instructions[offset].operands
        return _number(operands[0]) if operands else words.RZ


def _number(operand: Operand) -> int:
    is_numbered = isinstance(operand, Register) and operand.name[0] == "R" and operand.name[1:].isdecimal()
    return int(operand.name[1:]) if isinstance(operand, Register) and is_numbered else words.RZ
