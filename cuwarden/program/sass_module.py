"""The kernels of a cubin, or of a listing that has been put into a cubin's shape."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cuwarden.binaries import attributes, elf
from cuwarden.binaries.attributes import UNBOUNDED, Attribute
from cuwarden.binaries.cubin import Cubin
from cuwarden.binaries.image import Image
from cuwarden.cfg import blocks, chains
from cuwarden.cfg.calls import CallGraph
from cuwarden.errors import UsageError
from cuwarden.isa import word as words
from cuwarden.isa.model import SourceLine
from cuwarden.program import launch_attributes, spills
from cuwarden.program.cache import Cache
from cuwarden.program.linkage import Binding, Linkage, StoredValue
from cuwarden.program.module import Gaps, Identity, digest
from cuwarden.program.recursion import cannot_recurse
from cuwarden.program.resources import Resources
from cuwarden.program.sass_code import LocalAccess, TextCode, WordCode
from cuwarden.program.sass_image import LINKED_TRANSFERS, SassImage

if TYPE_CHECKING:
    from cuwarden.parsers.sass.model import ListedSection
    from cuwarden.program.targets.edges import Edges

RESERVED_SHARED = 1024


class SassModule(SassImage):
    def __init__(
        self,
        image: Image,
        cubin: Cubin,
        cache: Cache | None,
        listed: Mapping[int, ListedSection] | None = None,
    ) -> None:
        super().__init__(image, cubin, cache, listed)
        self._callees: dict[int, chains.Callees] = {}
        self._traffic: dict[int, list[int] | None] = {}
        self._mixes: dict[int, dict[str, int]] = {}
        self._attributes: dict[int, Mapping[str, str]] = {}
        self.names: Sequence[str] = [cubin.symbols[index].name for index in cubin.kernels]

    @property
    def toolchain(self) -> str | None:
        return self.cubin.toolchain

    @property
    def linkage(self) -> Linkage:
        return self.links.linkage()

    @property
    def stored_values(self) -> Mapping[str, StoredValue]:
        return self.links.stored_values()

    def section(self, kernel: int) -> int:
        return self.cubin.symbols[self.cubin.kernels[kernel]].section

    def sections(self, kernel: int) -> list[int]:
        """The kernel's code section, then those of the functions that it can reach."""
        return self.links.reach(self.section(kernel)).sections

    def codes(self, kernel: int) -> list[WordCode | TextCode]:
        """The code of the kernel and its callees. Empty for an architecture that is not decoded."""
        return [self.code(section) for section in self.sections(kernel)] if self.image.arch.analysed else []

    @cached_property
    def _edges(self) -> Edges:
        from cuwarden.program.targets.edges import Edges  # slow to import, and seldom needed

        return Edges(self)

    def call_graph(self, kernel: int) -> CallGraph:
        """The call graph, in which each indirect call has the functions that it may reach."""
        if not self.image.arch.analysed:
            raise UsageError(f"{self.image.id}: graphs need sm_75 to sm_121, and this is {self.image.arch}")
        root = self.links.name(self.cubin.kernels[kernel])
        pieces = [(self._edges.flow(section), self.code(section)) for section in self.sections(kernel)]
        return CallGraph(root, pieces, shared_registers=True)

    def mix(self, kernel: int) -> dict[str, int] | None:
        codes = self.codes(kernel)
        if len(codes) == 1:
            return codes[0].mix()
        total: Counter[str] = Counter()
        for section in self.sections(kernel) if codes else ():
            if section not in self._mixes:
                self._mixes[section] = self.code(section).mix()
            total.update(self._mixes[section])
        return dict(total.most_common()) if self.image.arch.analysed else None

    def spills(self, section: int) -> frozenset[int] | None:
        """The offsets of spill instructions; None if they cannot be told from other local accesses."""
        return self._spills(section, list(self.code(section).local_accesses()))

    def _spills(self, section: int, accesses: Sequence[LocalAccess]) -> frozenset[int] | None:
        marked = attributes.spill_offsets(self._record(section, Attribute.ANNOTATIONS))
        marked |= self._listed[section].spills if self._listed else frozenset()
        toolkit = attributes.number(self._record(section, Attribute.CUDA_API_VERSION))
        if not accesses:
            return marked
        if not marked and toolkit < spills.FIRST_MARKING_TOOLKIT:
            return None
        symbols = (self.cubin.symbols[index] for index in self.cubin.functions[section])
        callees = [symbol.value for symbol in symbols if not symbol.other & elf.STO_CUDA_ENTRY]
        return spills.spill_offsets(self.code(section), accesses, marked, callees)

    def _section_traffic(self, section: int) -> list[int] | None:
        accesses, totals = list(self.code(section).local_accesses()), [0] * 4
        spilled = self._spills(section, accesses) if accesses else frozenset()
        if spilled is None:
            return None
        for access in accesses:
            totals[2 * (access.offset not in spilled) + (not access.is_store)] += access.width
        return totals

    def _uses_local_memory(self, section: int) -> bool:
        traffic = self._traffic_of(section)
        return traffic is None or any(traffic)

    def _traffic_of(self, section: int) -> list[int] | None:
        if section not in self._traffic:
            self._traffic[section] = self._section_traffic(section)
        return self._traffic[section]

    def _local_traffic(self, kernel: int) -> Sequence[int | None]:
        """Bytes of spill stores, spill loads, other stores and other loads."""
        if not self.image.arch.analysed:
            return [None] * 4
        parts = []
        for section in self.sections(kernel):
            if (part := self._traffic_of(section)) is None:
                return [None] * 4
            parts.append(part)
        return parts[0] if len(parts) == 1 else list(map(sum, zip(*parts, strict=True)))

    def _has_no_local_memory(self, sections: Sequence[int], stack: int | None) -> bool:
        """If so, the search for local accesses is skipped, which saves a fifth of the time for its figures."""
        alone = len(sections) == len(self.cubin.functions[sections[0]]) == 1
        alone &= self._listed is None and not self.cubin.relocatable
        return (
            stack == 0 and alone and self.image.arch.analysed and "local" not in self.cubin.owned[sections[0]]
        )

    def _stack(self, kernel: int) -> tuple[int | None, bool]:
        cubin, sections = self.cubin, self.sections(kernel)
        stated = cubin.figures.get((Attribute.MIN_STACK_SIZE, cubin.kernels[kernel]))
        if UNBOUNDED in (stated, attributes.number(self._record(sections[0], Attribute.CRS_STACK_SIZE))):
            return None, True
        functions = [index for section in sections for index in cubin.functions[section]]
        if not self.image.arch.analysed:
            return stated, False
        # ptxas 13.0 states a size for a recursive kernel too, and 12.9 a frame of 0 for the function. But one that
        # recurses uses local memory.
        if stated is not None and (len(functions) == 1 or not any(map(self._uses_local_memory, sections))):
            return stated, False
        needs_depth = stated is None and self.complete and not self.imports(kernel)
        if not needs_depth and len(sections) == 1 and self._cannot_recurse(sections[0]):
            return stated, False
        calls = {name: callees for section in sections for name, callees in self._calls(section).items()}
        sizes = {
            self.links.name(each): cubin.figures.get((Attribute.FRAME_SIZE, each), 0) for each in functions
        }
        depth = chains.deepest(calls, self.links.name(cubin.kernels[kernel]), sizes)
        return depth if needs_depth or depth is None else stated, depth is None

    def _calls(self, section: int) -> chains.Callees:
        """Indirect calls stay unresolved: a superset of callees could show recursion where there is none."""
        if section not in self._callees:
            code, (own, *others) = self.code(section), self.cubin.functions[section]
            if others or not isinstance(code, WordCode):
                groups = {
                    name: [block.transfer for block in members if block.transfer]
                    for name, members, _ in blocks.build(self._edges.direct_flow(section))
                }
            else:
                groups = {self.links.name(own): list(self._calls_alone(section, code).transfers.values())}
            self._callees[section] = {
                name: {
                    callee for each in group for callee in ((None,) if each.callees is None else each.callees)
                }
                for name, group in groups.items()
            }
        return self._callees[section]

    def _cannot_recurse(self, section: int) -> bool:
        cubin, code = self.cubin, self.code(section)
        own = [cubin.symbols[index] for index in cubin.functions[section]]
        if not isinstance(code, WordCode) or any(each.name in self._externs(section) for each in own):
            return False
        relocated = (each for each in cubin.relocations(section) if cubin.symbols[each.symbol].section)
        if not {each.offset for each in relocated}.isdisjoint(dict(code.select(LINKED_TRANSFERS))):
            return False
        return cannot_recurse(code, [each.value for each in own])

    def _shared(self, section: int) -> int:
        cubin = self.cubin
        size = (
            cubin.sections[cubin.owned[section].get("shared", 0)].size
            if "shared" in cubin.owned[section]
            else 0
        )
        if cubin.relocatable:
            return size + self.links.unplaced_shared(section)
        return size - RESERVED_SHARED if cubin.arch.number >= 90 and size >= RESERVED_SHARED else size

    def _barriers(self, section: int) -> int:
        # Older toolkits keep the count in the section's flags.
        in_flags = self.cubin.sections[section].flags >> 20 & 0x1F
        return attributes.number(self._record(section, Attribute.NUM_BARRIERS)) or in_flags

    def _registers(self, kernel: int) -> int | None:
        cubin = self.cubin
        registers = cubin.registers(cubin.kernels[kernel])
        if cubin.relocatable and registers is not None:  # the linker raises a kernel's count to its callees'
            registers = max(
                registers, *(cubin.registers(cubin.functions[each][0]) or 0 for each in self.sections(kernel))
            )
        return registers

    def figures(self, kernel: int) -> Resources:
        sections = self.sections(kernel)
        record = self._last_records(sections[0])
        stack, unbounded = self._stack(kernel)
        traffic = [0] * 4 if self._has_no_local_memory(sections, stack) else self._local_traffic(kernel)
        spill_stores, spill_loads, local_stores, local_loads = traffic
        most, exactly = (record.get(ident) for ident in (Attribute.MAX_THREADS, Attribute.REQNTID))
        cap = attributes.number(record.get(Attribute.MAXREG_COUNT, b""))
        return Resources(
            instructions=sum(code.count for code in self.codes(kernel)) if self.image.arch.analysed else None,
            registers=self._registers(kernel),
            stack_bytes=stack,
            stack_unbounded=unbounded,
            shared_bytes=self._shared(sections[0]) if self.complete else None,
            spill_store_bytes=spill_stores,
            spill_load_bytes=spill_loads,
            local_store_bytes=local_stores,
            local_load_bytes=local_loads,
            barriers=max(map(self._barriers, sections)) if self.complete else None,
            max_threads=math.prod(attributes.numbers(most)) if most else None,
            required_threads=math.prod(attributes.numbers(exactly)) if exactly else None,
            max_registers=cap if 0 < cap < words.RZ else None,
            virtual_resources=attributes.number(record.get(Attribute.VRC_CTA_INIT_COUNT, b"")) or None,
        )

    def outline(self, kernel: int) -> tuple[int, int | None, bool]:
        """The words of its own code, its registers and whether it spills, in a third of the time of its figures."""
        cubin, section = self.cubin, self.section(kernel)
        has_stack = cubin.figures.get((Attribute.MIN_STACK_SIZE, cubin.kernels[kernel])) != 0
        is_marked = (
            has_stack
            and self.image.arch.analysed
            and attributes.spill_offsets(self._record(section, Attribute.ANNOTATIONS))
        )
        spills = bool(is_marked or (has_stack and self._local_traffic(kernel)[0]))
        return cubin.sections[section].size // words.SIZE, self._registers(kernel), spills

    def attributes(self, kernel: int) -> Mapping[str, str] | None:
        if self.complete and kernel not in self._attributes:
            section = self.section(kernel)
            self._attributes[kernel] = launch_attributes.describe(
                self.records(section), self._barriers(section)
            )
        return self._attributes.get(kernel)

    def source_lines(self, kernel: int) -> Sequence[tuple[int, SourceLine | None]]:
        if self._listed:
            return [(each.offset, each.source) for each in self._listed[self.section(kernel)].instructions]
        return self._lines.get(self.section(kernel), [])

    def imports(self, kernel: int) -> frozenset[str]:
        return self.links.reach(self.section(kernel)).imports

    def gaps(self, kernel: int) -> Gaps:
        """A bare listing does not say whether it was linked, nor what an absolute call leads to."""
        section, cubin = self.section(kernel), self.cubin
        if not self.complete:
            transfers = (each for code in self.codes(kernel) for each in code.flow.transfers.values())
            return Gaps(any(each.callees is None for each in transfers))
        if not cubin.relocatable:
            return Gaps()
        sized_import = any(
            not symbol.section and symbol.size and self.links.binding(each.symbol) is Binding.DYNAMIC
            for index in self.sections(kernel)
            for each in cubin.relocations(index)
            for symbol in [cubin.symbols[each.symbol]]
        )
        return Gaps(self.links.calls_pointer(section), sized_import or self.links.shares_unplaced(section))

    def identity(self, kernel: int) -> Identity:
        code, context = self.links.digests(self.section(kernel))
        return Identity(code, digest(context, self.attributes(kernel)) if self.complete else None)
