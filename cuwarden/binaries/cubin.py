"""A cubin's kernels, functions, data and attributes."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from cuwarden.binaries import attributes, elf
from cuwarden.binaries.attributes import Attribute
from cuwarden.binaries.elf import Relocation, Section, Symbol
from cuwarden.errors import InputError
from cuwarden.isa.arch import Arch

_OWNED = re.compile(r"\.nv\.(info|shared|local|constant\d+)\.(?=.)", re.DOTALL)
_RELEASE = re.compile(rb"release (\d+\.\d+)(?:, V(\d+\.\d+\.\d+))?")
_FIGURE = struct.Struct("<II")
_PER_FUNCTION = frozenset({Attribute.REGCOUNT, Attribute.FRAME_SIZE, Attribute.MIN_STACK_SIZE})


@dataclass(frozen=True, eq=False)
class Cubin:
    """Sections and symbols are referred to by their index."""

    where: str
    data: bytes
    arch: Arch
    relocatable: bool
    sections: list[Section]
    symbols: list[Symbol]
    header_toolkit: int | None = None
    """ELF ABI 7 keeps the CUDA version in the header: 124 is 12.4."""

    def contents(self, index: int) -> bytes:
        section = self.sections[index]
        return self.data[section.offset : section.offset + section.size] if section.has_bytes else b""

    @cached_property
    def by_name(self) -> dict[str, int]:
        return {section.name: index for index, section in enumerate(self.sections)}

    def named(self, name: str) -> bytes:
        """The contents of a section, empty if there is none."""
        return self.contents(self.by_name.get(name, 0))

    def is_code(self, index: int) -> bool:
        return index < len(self.sections) and bool(self.sections[index].flags & elf.SHF_EXECINSTR)

    @cached_property
    def functions(self) -> dict[int, list[int]]:
        """Each code section's function symbols, by offset: its own, then the clones of its callees."""
        found: dict[int, list[int]] = defaultdict(list)
        for index, symbol in enumerate(self.symbols):
            if symbol.type == elf.STT_FUNC and symbol.section:
                if not self.is_code(symbol.section) or symbol.value >= self.sections[symbol.section].size:
                    raise InputError(self.where, f"damaged: function {symbol.name} lies outside any code")
                found[symbol.section].append(index)
        for indices in found.values():
            indices.sort(key=lambda index: self.symbols[index].value)
        for index, section in enumerate(self.sections):
            if section.flags & elf.SHF_EXECINSTR and section.size and index not in found:
                raise InputError(self.where, f"damaged: no symbol names the code in {section.name}")
        return dict(found)

    @cached_property
    def kernels(self) -> list[int]:
        indices = (index for group in self.functions.values() for index in group)
        return sorted(index for index in indices if self.symbols[index].other & elf.STO_CUDA_ENTRY)

    @cached_property
    def owned(self) -> dict[int, dict[str, int]]:
        """For each code section, its own `info`, `shared`, `local` and `constantN` sections."""
        found: dict[int, dict[str, int]] = defaultdict(dict)
        for index, section in enumerate(self.sections):
            if match := _OWNED.match(section.name):
                owner: int | None = section.info
                if not self.is_code(section.info):
                    owner = self.by_name.get(f".text.{section.name[match.end() :]}")
                if owner is not None:
                    found[owner][match[1]] = index
        return found

    def attributes(self, code: int) -> list[tuple[int, bytes]]:
        """The attribute records of the function that owns a code section."""
        return attributes.records(self.contents(self.owned[code].get("info", 0)), self.where)

    @cached_property
    def figures(self) -> dict[tuple[int, int], int]:
        """Register counts and stack sizes, by attribute and function symbol."""
        found = {}
        for ident, payload in attributes.records(self.named(".nv.info"), self.where):
            if ident in _PER_FUNCTION and len(payload) == _FIGURE.size:
                symbol, value = _FIGURE.unpack(payload)
                found[ident, symbol] = value
        return found

    def registers(self, function: int) -> int | None:
        # Before sm_90 the count also stands in the top byte of the section's `info`.
        in_header = self.sections[self.symbols[function].section].info >> 24
        return self.figures.get((Attribute.REGCOUNT, function), in_header or None)

    @cached_property
    def _relocation_sections(self) -> dict[int, list[Section]]:
        found = defaultdict(list)
        for section in self.sections:
            if section.type in (elf.SHT_REL, elf.SHT_RELA) and section.size:
                found[section.info].append(section)
        return found

    @cached_property
    def has_linked_code(self) -> bool:
        """Whether a relocation applies to any code, or to a section that belongs to some."""
        return any(
            self.is_code(index) or (index < len(self.sections) and _OWNED.match(self.sections[index].name))
            for index in self._relocation_sections
        )

    @cached_property
    def _relocations(self) -> dict[int, list[Relocation]]:
        return {}

    def relocations(self, index: int) -> list[Relocation]:
        """Those that apply to a section, by offset."""
        if index not in self._relocation_sections:
            return []
        if index not in self._relocations:
            tables = self._relocation_sections[index]
            found = [each for table in tables for each in elf.read_relocations(self.data, table, self.where)]
            section = self.sections[index]
            if any(each.symbol >= len(self.symbols) or each.offset >= section.size for each in found):
                raise InputError(self.where, f"damaged: a relocation of {section.name} points outside it")
            self._relocations[index] = sorted(found, key=lambda each: each[:3])
        return self._relocations[index]

    @cached_property
    def variables(self) -> dict[int, list[int]]:
        """Each data section's variable symbols, by offset."""
        found: dict[int, list[int]] = defaultdict(list)
        for index, symbol in enumerate(self.symbols):
            if symbol.type in (elf.STT_OBJECT, elf.STT_CUDA_OBJECT) and symbol.section:
                found[symbol.section].append(index)
        for indices in found.values():
            indices.sort(key=lambda index: self.symbols[index].value)
        return found

    @cached_property
    def toolchain(self) -> str | None:
        """The CUDA release that made it, such as `13.5.37`."""
        if match := _RELEASE.search(self.named(".note.nv.tkinfo")):
            return (match[2] or match[1]).decode()
        return f"{self.header_toolkit // 10}.{self.header_toolkit % 10}" if self.header_toolkit else None


def read_cubin(data: bytes, where: str) -> Cubin:
    header = elf.read_header(data, where)
    sections = elf.read_sections(data, header, where)
    symbols = elf.read_symbols(data, sections, where)
    if header.abi < 8:
        number, specific = header.flags & 0xFF, bool(header.flags & 0x800)
        toolkit = header.version if header.version > 1 else None
    else:
        # CUDA 12.8 and 12.9 mark an `a` in the flags, CUDA 13 in `.nv.compat`. An `f` is in neither.
        number, specific, toolkit = header.flags >> 8 & 0xFF, bool(header.flags & 0x8), None
        for section in sections:
            if section.name == ".nv.compat":
                compat = dict(attributes.records(data[section.offset : section.offset + section.size], where))
                specific |= any(compat.get(attributes.COMPAT_ARCH_SPECIFIC, b""))
    arch = Arch(number, "a" if specific else "")
    return Cubin(where, data, arch, header.type == elf.ET_REL, sections, symbols, toolkit)
