"""The code sections of a cubin, or of a listing that has been put into a cubin's shape."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from cuwarden.binaries import attributes, lines
from cuwarden.binaries.attributes import Attribute
from cuwarden.binaries.cubin import Cubin
from cuwarden.binaries.image import Image
from cuwarden.cfg.flow import Flow
from cuwarden.cfg.sass_flow import SectionFacts, decode_words, sass_flow
from cuwarden.errors import InputError
from cuwarden.isa import word as words
from cuwarden.program.cache import Cache
from cuwarden.program.module import digest
from cuwarden.program.sass_code import TextCode, WordCode
from cuwarden.program.sass_links import SassLinks

if TYPE_CHECKING:
    from cuwarden.parsers.sass.model import ListedSection

LINKED_TRANSFERS = words.CALLS | words.JMP
"""The instructions whose target a relocation may fill in."""


class SassImage:
    """What target recovery reads. `SassModule` adds the kernels, whose graphs need that recovery."""

    def __init__(
        self,
        image: Image,
        cubin: Cubin,
        cache: Cache | None,
        listed: Mapping[int, ListedSection] | None = None,
    ) -> None:
        if cubin.arch.number != image.arch.number:
            raise InputError(image.id, f"damaged: an {cubin.arch} cubin is filed under {image.arch}")
        self.image, self.cubin = image, cubin
        self._cache, self._listed = cache, listed
        self._codes: dict[int, WordCode | TextCode] = {}
        self._records: dict[int, list[tuple[int, bytes]]] = {}
        self._by_ident: dict[int, dict[int, bytes]] = {}
        self.links = SassLinks(cubin, self._code_digest, self._has_dynamic_call)
        self.complete = listed is None or ".nv.info" in cubin.by_name
        """Whether it has the kernels' data and attributes."""

    def release(self) -> None:
        """Frees what has been read of the code. It refers back to the image, so it would wait for the collector."""
        self._codes.clear()

    def records(self, section: int) -> list[tuple[int, bytes]]:
        if section not in self._records:
            self._records[section] = self.cubin.attributes(section)
        return self._records[section]

    def _record(self, section: int, ident: int) -> bytes:
        """The bytes of an attribute. A long list is split over several records, which are joined."""
        if ident not in self._last_records(section):
            return b""
        return b"".join([data for each, data in self.records(section) if each == ident])

    def _last_records(self, section: int) -> dict[int, bytes]:
        if section not in self._by_ident:
            self._by_ident[section] = dict(self.records(section))
        return self._by_ident[section]

    def code(self, section: int) -> WordCode | TextCode:
        if section not in self._codes:
            facts, arch = partial(self._facts, section), self.image.arch
            if self._listed is None:
                self._codes[section] = WordCode(
                    self.cubin, section, arch, facts, lambda: self._lines, self._cache
                )
            else:
                named = self.complete or len(self.cubin.functions[section]) > 1
                self._codes[section] = TextCode(self._listed[section].instructions, arch, facts, named)
        return self._codes[section]

    @cached_property
    def _lines(self) -> Mapping[int, lines.Rows]:
        return lines.read_lines(self.cubin)

    def _facts(self, section: int) -> SectionFacts:
        cubin, code = self.cubin, self.code(section)
        entries = {
            cubin.symbols[index].value: self.links.name(index) for index in reversed(cubin.functions[section])
        }
        if any(offset not in code.offsets and offset for offset in entries):
            raise InputError(
                self.image.id, f"damaged: a function of {cubin.sections[section].name} has no code"
            )
        syscalls = attributes.numbers(self._record(section, Attribute.SYSCALL_OFFSETS))
        callees = dict.fromkeys(syscalls, self._externs(section)) if self._externs(section) else {}
        if isinstance(code, WordCode):
            # From sm_90, an unlinked call through a register is relocated too, against `__UFT_OFFSET`.
            decoded = decode_words(code.select(LINKED_TRANSFERS), cubin.arch)
            sites = {each.offset for each in decoded if not each.dynamic}
            for relocation in cubin.relocations(section):
                if relocation.offset in sites:
                    callees[relocation.offset] = (self.links.name(relocation.symbol),)
        tables = attributes.branch_targets(self._record(section, Attribute.INDIRECT_BRANCH_TARGETS))
        return SectionFacts(dict(sorted(entries.items())), tables, callees)

    def _externs(self, section: int) -> tuple[str, ...]:
        symbols, listed = self.cubin.symbols, attributes.numbers(self._record(section, Attribute.EXTERNS))
        return tuple(symbols[index].name for index in listed if index < len(symbols))

    def _has_dynamic_call(self, section: int) -> bool:
        if not self.image.arch.analysed:
            return True
        code = self.code(section)
        flow = self._calls_alone(section, code) if isinstance(code, WordCode) else code.flow
        return any(transfer.callees is None for transfer in flow.transfers.values())

    def _calls_alone(self, section: int, code: WordCode) -> Flow:
        """A flow of the calls alone. Leaving out the branches saves most of the time."""
        found = decode_words(code.select(LINKED_TRANSFERS), code.arch)
        return sass_flow(code.offsets, code.padding, found, self._facts(section))

    def _code_digest(self, section: int) -> bytes:
        """A digest of the section alone: what its relocations name is added by `SassLinks`."""
        tables = self._record(section, Attribute.INDIRECT_BRANCH_TARGETS)
        if self._listed is None:
            return digest(self.cubin.contents(section), tables)
        from cuwarden.program.listings import text_digest

        return digest(text_digest(self._listed[section]), tables)
