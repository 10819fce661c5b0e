"""Source lines from a cubin's `.debug_line`, the DWARF 2 table that `-lineinfo` and `-G` add."""

from __future__ import annotations

import functools
import posixpath
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cuwarden.binaries import relocations
from cuwarden.binaries.cubin import Cubin
from cuwarden.errors import InputError
from cuwarden.isa.model import SourceLine

_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_INLINED_CALL = 0x90  # NVIDIA's extension: the row, counted from 1 in its sequence, of the call
_LONGEST_NAME = 4096
_MAX_INLINING = 100  # comparing a `SourceLine` recurses along its chain

Rows = list[tuple[int, SourceLine | None]]


@dataclass(slots=True)
class _Reader:
    data: bytes
    at: int = 0

    def unpack(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(layout, self.data, self.at)
        self.at += struct.calcsize(layout)
        return values

    def byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def leb(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (1 << shift + 7) if signed and byte & 0x40 else value
        raise ValueError("a number of more than 64 bits")

    def string(self) -> str:
        start, self.at = self.at, self.data.index(0, self.at) + 1
        return self.data[start : min(self.at - 1, start + _LONGEST_NAME)].decode(errors="replace")


def read_lines(cubin: Cubin) -> Mapping[int, Rows]:
    """For each code section, the offsets from which a source line holds, in order."""
    index = cubin.by_name.get(".debug_line", 0)
    data, places = bytes(cubin.contents(index)), {}
    for relocation in cubin.relocations(index):
        symbol = cubin.symbols[relocation.symbol]
        places[relocation.offset] = symbol.section, symbol.value + relocations.addend(relocation, data)
    try:
        return _table(data, tuple(places.items()))
    except (IndexError, ValueError, ZeroDivisionError, struct.error):
        raise InputError(cubin.where, "damaged: the line table cannot be read") from None


@functools.lru_cache(2)  # a pair of builds is opened anew for its declarations, its verdicts and its runs
def _table(data: bytes, relocated: tuple[tuple[int, tuple[int, int]], ...]) -> Mapping[int, Rows]:
    reader, places, rows = _Reader(data), dict(relocated), defaultdict[int, Rows](list)
    while reader.at < len(data):
        _read_unit(reader, places, rows)
    for section in rows.values():
        # An end of sequence sorts before a row that starts at the same offset.
        section.sort(key=lambda row: (row[0], row[1] is not None))
    return dict(rows)


def file_names(cubin: Cubin) -> Iterator[str]:
    """Those in the line table, from its headers alone."""
    reader = _Reader(cubin.named(".debug_line"))
    try:
        while reader.at < len(reader.data):
            (length,) = reader.unpack("<I")
            end = reader.at + length
            if length and reader.unpack("<HI")[0] in (2, 3):
                first_special = reader.unpack("<BBbBB")[-1]
                reader.at += first_special - 1
                yield from _read_files(reader)[1:]
            reader.at = end
    except (IndexError, ValueError, struct.error):
        raise InputError(cubin.where, "damaged: the line table cannot be read") from None


def _read_files(reader: _Reader) -> list[str]:
    folders = ["", *iter(reader.string, "")]
    files = [""]
    for name in iter(reader.string, ""):
        folder, _time, _size = reader.leb(), reader.leb(), reader.leb()
        files.append(posixpath.join(folders[folder], name))
    return files


def _read_unit(reader: _Reader, places: dict[int, tuple[int, int]], rows: dict[int, Rows]) -> None:
    (length,) = reader.unpack("<I")
    end = reader.at + length
    if not length:  # padding between the units of a linked cubin
        return
    version, header_length = reader.unpack("<HI")
    program = reader.at + header_length
    if version not in (2, 3):
        reader.at = end
        return
    step, _is_statement, line_base, line_range, first_special = reader.unpack("<BBbBB")
    argument_counts = [0, *(reader.byte() for _ in range(first_special - 1))]
    files = _read_files(reader)
    if not reader.at <= program <= end:
        raise ValueError("the header runs past its length")
    reader.at = program

    section, address, file, line, context = 0, 0, 1, 1, 0
    sequence: list[tuple[SourceLine, int]] = []  # each with the length of its chain
    while reader.at < end:
        code = reader.byte()
        if code >= first_special:
            advance, lines = divmod(code - first_special, line_range)
            address, line = address + advance * step, line + line_base + lines
        if code >= first_special or code == _COPY:
            caller, depth = sequence[context - 1] if 0 < context <= len(sequence) else (None, 0)
            if depth == _MAX_INLINING:
                caller, depth = None, 0
            sequence.append((SourceLine(files[file], line, caller), depth + 1))
            rows[section].append((address, sequence[-1][0]))
        elif code == _ADVANCE_PC:
            address += reader.leb() * step
        elif code == _ADVANCE_LINE:
            line += reader.leb(signed=True)
        elif code == _SET_FILE:
            file = reader.leb()
        elif code == _CONST_ADD_PC:
            address += (255 - first_special) // line_range * step
        elif code == _FIXED_ADVANCE_PC:
            address += reader.unpack("<H")[0]
        elif code:
            for _ in range(argument_counts[code]):
                reader.leb()
        else:
            size = reader.leb()
            following, extended = reader.at + size, reader.byte()
            if extended == _END_SEQUENCE:
                rows[section].append((address, None))
                address, file, line, context, sequence = 0, 1, 1, 0, []
            elif extended == _SET_ADDRESS:
                section, address = places.get(reader.at, (0, 0))
            elif extended == _INLINED_CALL:
                context = reader.leb()
            reader.at = following
