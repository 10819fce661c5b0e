"""A kernel as the sanitizer needs it: its code, and what its cubin says of a launch."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Mapping

from cuwarden.analysis.dependence import Dependence
from cuwarden.analysis.facts import Facts
from cuwarden.binaries import attributes, lines
from cuwarden.binaries.attributes import UNBOUNDED, Attribute
from cuwarden.binaries.image import Image, ImageKind, Payload
from cuwarden.binaries.triton import TritonMetadata
from cuwarden.emulator import listing, machine
from cuwarden.emulator.listing import WORD
from cuwarden.emulator.program import NotModelledError, Program
from cuwarden.emulator.semantics import Operation
from cuwarden.errors import InputError
from cuwarden.ir.ops import Parameter
from cuwarden.isa.model import SourceLine
from cuwarden.isa.occupancy import occupancy
from cuwarden.launch.launch_file import MAX_THREADS, Shape
from cuwarden.program import launch_attributes, repository
from cuwarden.program.sass_module import SassModule
from cuwarden.sanitizer import signatures
from cuwarden.sanitizer.sites import Sites

SourceReader = Callable[[str], str | None]
"""The text of a source file, by the path that the compiler recorded."""

TRITON_HIDDEN = 2
"""Triton 3.9 appends pointers to global and to profile scratch."""


@functools.lru_cache(2)
def _line_tables(program: Program) -> Mapping[int, lines.Rows]:
    try:
        return lines.read_lines(program.cubin)
    except InputError:  # the code can still be run
        return {}


@functools.lru_cache(4)
def _module(program: Program) -> SassModule:
    cubin = program.cubin
    return SassModule(
        Image(cubin.where, ImageKind.SASS, cubin.arch, Payload(cubin.data)), cubin, program.cache
    )


def forget_modules() -> None:
    """An open module keeps the instructions and graphs of every kernel that has been looked at."""
    _module.cache_clear()


def _shape(numbers: tuple[int, ...]) -> Shape | None:
    x, y, z = (*numbers, 1, 1, 1)[:3]
    return (x, y, z) if numbers and x * y * z else None


class Subject:
    def __init__(
        self,
        program: Program,
        name: str,
        triton: TritonMetadata | None = None,
        read: SourceReader | None = None,
    ) -> None:
        self.program, self.name, self.triton, self._read = program, name, triton, read
        self.cubin = cubin = program.cubin
        self.symbol = program.symbols[name]
        self.section = section = cubin.symbols[self.symbol].section
        self.entry = program.loaded.addresses[section] + cubin.symbols[self.symbol].value
        records = cubin.attributes(section)
        stated = dict(records)
        self.parameters = launch_attributes.parameters(records)
        """The offset and size of each."""
        self.parameter_base = machine.parameter_base(cubin, section)
        self.required_block = _shape(attributes.numbers(stated.get(Attribute.REQNTID, b"")))
        if triton and not self.required_block:
            self.required_block = triton.block_size, 1, 1
        bounds = _shape(attributes.numbers(stated.get(Attribute.MAX_THREADS, b"")))
        self.bound = math.prod(bounds) if bounds else None
        """From `__launch_bounds__`."""
        self.clustered = math.prod(attributes.numbers(stated.get(Attribute.CTA_PER_CLUSTER, b""))) > 1
        self.clustered |= Attribute.EXPLICIT_CLUSTER in stated or bool(triton and (triton.num_ctas or 1) > 1)
        self.reserved = machine.RESERVED_SHARED * (cubin.arch.number >= 90)
        self.static_end = machine.shared_bytes(cubin, section)
        """Where the kernel's own shared variables end."""
        # ptxas 12.4 to 13.5 align and pad every shared section of a module with an `extern __shared__` to 16.
        shared = cubin.sections[cubin.owned[section].get("shared", 0)]
        self.may_use_dynamic = self.static_end == self.reserved or (
            shared.align >= 16 and not shared.size % 16
        )
        stack = cubin.figures.get((Attribute.MIN_STACK_SIZE, self.symbol), 0)
        self.stack_bytes = None if stack == UNBOUNDED else stack + 256

    def lacks(self, threads: int) -> str | None:
        """What a multiprocessor has too little of for one such block."""
        shared = self.static_end - self.reserved + (self.triton.shared_bytes if self.triton else 0)
        resident = occupancy(self.cubin.arch, self.cubin.registers(self.symbol) or 1, shared, threads)
        return resident.limit if resident and not resident.blocks else None

    def allows(self, block: Shape) -> bool:
        threads = math.prod(block)
        if self.required_block:
            return block == self.required_block
        return 0 < threads <= (self.bound or MAX_THREADS) and block[2] <= 64 and not self.lacks(threads)

    @functools.cached_property
    def code(self) -> dict[int, Operation | None]:
        """The kernel's own section by address, less its padding. None is an instruction that is not modelled."""
        program, found = self.program, dict[int, Operation | None]()
        listing.listed(self.sections(), self.cubin.arch, program.cache)
        program.prepare([self.section])
        program.select(self.symbol)
        start = program.loaded.addresses[self.section]
        for address in range(start, start + _module(program).code(self.section).count * WORD, WORD):
            try:
                found[address] = program.operations[address] = program.fetch(address)
            except NotModelledError:
                found[address] = None
        return found

    @functools.cached_property
    def sites(self) -> Sites:
        module = _module(self.program)
        listing.listed(self.sections(), self.cubin.arch, self.program.cache)
        index = module.cubin.kernels.index(self.symbol)
        facts, addresses = Facts.of(module, index), self.program.loaded.addresses
        by_code = {id(module.code(each)): addresses[each] for each in module.sections(index)}
        starts = {name: by_code[id(cfg.code)] for name, cfg in facts.kernel.calls.functions.items()}
        dependence = Dependence(facts.flow, lambda offset: self.parameter_at(offset - self.parameter_base))
        module.release()  # or it would keep the code of every kernel that has had its turn
        return Sites(facts, dependence, starts)

    def parameter_at(self, offset: int) -> Parameter | None:
        """`offset` counts from the first."""
        places = enumerate(self.parameters)
        return next(
            (Parameter(at, offset - start) for at, (start, size) in places if 0 <= offset - start < size),
            None,
        )

    def sections(self) -> list[bytes]:
        """The code that it needs disassembled: as it is stored for the IR, and relocated for the emulator."""
        module, loaded = _module(self.program), self.program.loaded
        reached = module.sections(module.cubin.kernels.index(self.symbol))
        return [
            *{code: None for each in reached for code in (self.cubin.contents(each), loaded.code(each).data)}
        ]

    def source(self, site: int) -> SourceLine | None:
        code = self.program.loaded.code_at(site)
        rows = _line_tables(self.program).get(code.section, []) if code else []
        at = bisect.bisect_right(rows, site - code.address, key=lambda row: row[0]) if code else 0
        return rows[at - 1][1] if at else None

    def own_line(self, site: int) -> SourceLine | None:
        """The innermost line that is not in a toolkit's header."""
        return repository.own_line(self.source(site))

    def kernel_line(self, site: int) -> SourceLine | None:
        """The line of the kernel's own body."""
        source = self.source(site)
        while source and source.inlined_at:
            source = source.inlined_at
        return source

    @functools.cached_property
    def names(self) -> list[str]:
        """Of the parameters: as in the source where that can be read, else `param0` and so on."""
        count, first = len(self.parameters), self.kernel_line(self.entry) if self._read else None
        text = self._read(first.file) if first and self._read else None
        declared = count - TRITON_HIDDEN * bool(self.triton)
        found = signatures.declared_names(self.name, text, first.line, declared) if first and text else []
        return found + [f"param{index}" for index in range(len(found), count)]
