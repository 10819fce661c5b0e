"""Finds device code inside host objects, libraries and executables."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, cast

from cuwarden.binaries import elf, fatbin
from cuwarden.binaries.image import Buffer
from cuwarden.binaries.sniff import Format
from cuwarden.errors import InputError

_FATBIN_SECTIONS = (".nv_fatbin", "__nv_relfatbin")
_NOT_ZERO = re.compile(rb"[^\0]")
_NUL = re.compile(rb"\0")
# One pattern each: `re` searches far faster for a literal prefix than for alternatives.
_EMBEDDED = (
    (Format.FATBIN, re.compile(re.escape(fatbin.SIGNATURE))),
    (Format.CUBIN, re.compile(rb"\x7fELF[\x01\x02]\x01\x01[3A].{10}\xbe\0", re.DOTALL)),
    (Format.PTX, re.compile(rb"\.version[ \t]+\d+\.\d+\s+\.target[ \t]+sm_\d")),
)
_FORMAT_FIELD = re.compile(rb"%(?:l*[du]|s)\b|\$\{|(?<![=,{])(?<![=,{] )\{\d*\}")  # not `= {7}`


class Span(NamedTuple):
    start: int
    end: int
    format: Format


class _Stream(io.RawIOBase):
    """A buffer as a file, without the copy that `BytesIO` makes."""

    def __init__(self, data: Buffer) -> None:
        self._data, self._at = data, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._at = offset + (0, self._at, len(self._data))[whence]
        return self._at

    def read(self, size: int = -1, /) -> bytes:
        chunk = bytes(self._data[self._at : self._at + size if size >= 0 else None])
        self._at += len(chunk)
        return chunk


def _sections(data: Buffer, where: str) -> list[tuple[str, int, int]]:
    """The name, start and end of each section that has bytes."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        file = ELFFile(cast(BinaryIO, _Stream(data)))
        if file["e_shoff"] + file.num_sections() * file["e_shentsize"] > len(data):
            raise InputError(where, "truncated: the ELF section table lies past the end of the file")
        rows = [
            (each.name, each["sh_type"], each["sh_offset"], each["sh_size"]) for each in file.iter_sections()
        ]
    except (ELFError, ValueError, OverflowError, AssertionError, KeyError, AttributeError) as error:
        raise InputError(where, f"damaged or truncated ELF file ({error})") from None
    found = [(name, start, start + size) for name, kind, start, size in rows if kind != "SHT_NOBITS" and size]
    for name, _, end in found:
        if end > len(data):
            raise InputError(where, f"truncated: section {name} runs past the end of the file")
    return found


def fatbin_run(data: Buffer, start: int, end: int, where: str) -> Iterator[Span | InputError]:
    """Fatbins that follow each other with only zeros between. After damage, it finds the next one."""
    while found := _NOT_ZERO.search(data, start, end):
        try:
            start = min(fatbin.extent(data, found.start(), where), end)
            yield Span(found.start(), start, Format.FATBIN)
        except InputError as error:
            yield error
            following = _EMBEDDED[0][1].search(data, found.end(), end)
            start = following.start() if following else end


def _scan(data: Buffer, start: int, end: int, where: str) -> Iterator[Span | InputError]:
    """Images that no section announces: cuFFT keeps its fatbins in `.data`, and `bin2c` makes arrays."""
    found: list[Span] = []
    gaps = [(start, end)]
    for kind, pattern in _EMBEDDED:
        remaining = []
        for gap_start, gap_end in gaps:
            at = gap_start
            while match := pattern.search(data, at, gap_end):
                at = match.end()
                try:
                    stop = _embedded_end(data, kind, match.start(), gap_end, where)
                except InputError as error:
                    yield error
                    continue
                if stop is not None:
                    found.append(Span(match.start(), min(stop, gap_end), kind))
                    remaining.append((gap_start, match.start()))
                    at = gap_start = min(stop, gap_end)
            remaining.append((gap_start, gap_end))
        gaps = remaining
    yield from sorted(found, key=lambda span: span.start)


def _embedded_end(data: Buffer, kind: Format, start: int, limit: int, where: str) -> int | None:
    """None where the match is not an image after all."""
    if kind is Format.FATBIN:
        return fatbin.extent(data, start, where) if fatbin.plausible(data, start) else None
    if kind is Format.CUBIN:
        return start + elf.extent(memoryview(data)[start:limit], f"{where} at {start:#x}")
    nul = _NUL.search(data, start, limit)
    text = bytes(data[start : nul.start() if nul else limit])
    # Programs that generate PTX hold fragments and format strings, which are no modules.
    whole = b".entry" in text and 0 < text.count(b"{") == text.count(b"}") and not _FORMAT_FIELD.search(text)
    return start + len(text) if whole else None


def device_code(data: Buffer, is_elf: bool, where: str) -> Iterator[Span | InputError]:
    """In file order."""
    sections = _sections(data, where) if is_elf else []
    at = 0
    for start, end in sorted((start, end) for name, start, end in sections if name in _FATBIN_SECTIONS):
        yield from _scan(data, at, start, where)
        yield from fatbin_run(data, max(start, at), end, where)
        at = max(at, end)
    yield from _scan(data, at, len(data), where)
