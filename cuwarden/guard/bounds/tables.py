"""The reads that may leave a table of targets. Whoever controls such an index chooses the target."""

from __future__ import annotations

from collections.abc import Sequence

from cuwarden.guard.bounds.guards import Guards
from cuwarden.guard.bounds.indices import Indices, Solved, bases
from cuwarden.guard.bounds.slices import Slice
from cuwarden.isa.effects import Space
from cuwarden.program.targets import jump_tables
from cuwarden.program.targets.definitions import STACK_POINTER, Load
from cuwarden.program.targets.model import Exposure, Hazard, Place, Precision, Reach, Recovered, worst
from cuwarden.program.targets.pointers import HANDLE_BANK
from cuwarden.program.targets.program import Program

_LARGEST_TABLE = 1 << 24  # bytes, of one whose size is not known


def table_reads(site: Recovered) -> list[tuple[Place, Load]]:
    if site.precision is Precision.FIXED or site.reach is not Reach.CALLED:
        return []
    return [
        (place, load)
        for place, load in site.reads
        if load.space is not Space.LOCAL or load.terms != (STACK_POINTER,)
    ]


def _extent(code: Slice, site: Place, read: Place, load: Load, address: int, first: int) -> range | None:
    """The offsets at which the table can be read, if its size is known. `first` is the lowest that is read."""
    program, cubin = code.program, code.program.cubin
    symbols = [code.leaves.symbols.get(each) for each in bases(code, address)]
    if symbols and None not in symbols:
        return range(min(cubin.symbols[each or 0].size for each in symbols)) or None
    if load.bank == HANDLE_BANK:
        entries = program.paths(site.section).flow.transfers[site.offset].targets or ()
        return range(first, first + jump_tables.ENTRY * len(entries)) or None
    if load.bank:
        section = program.pointers.bank(read.section, load.bank)
        variable = program.module.links.variable_at(section, first)
        if variable is None:
            return range(cubin.sections[section].size)
        return range(
            cubin.symbols[variable].value, cubin.symbols[variable].value + cubin.symbols[variable].size
        )
    return None


def _overrun(code: Slice, site: Place, read: Place, load: Load) -> Exposure | None:
    """None if a load stays in its table. Otherwise, how exposed its index is."""
    address = code.address(read)
    if address is None:
        return Exposure.PARAMETER
    # The compiler may load ahead of the test, so what guards the transfer counts too, if no loop lies between.
    guards = Guards(code)
    places = [read, *[site] * guards.comes_first(read, site)]
    for guarding in (
        guards.nearest,
        guards.required,
    ):  # the first is quick, and enough for most of a `switch`
        known = [each for place in places for each in guarding(place)]
        solved = Solved(code, [address, *(test for test, _ in known)], guards.on_ways)
        found = solved.given(known).range(address).read(code.graph.bits(address), True)
        table = _extent(code, site, read, load, address, found.low)
        if table and table.start <= found.low and found.high < table.stop:
            return None
    leaves = Indices(solved, known, len(table) if table else _LARGEST_TABLE).unlimited(
        address, trusts_relations=False
    )
    if table is None and not leaves:
        return None
    return worst(Exposure.PARAMETER, *(code.leaves.inputs.get(each, Exposure.PARAMETER) for each in leaves))


def bounded(program: Program, sites: Sequence[Recovered]) -> list[Recovered]:
    """The sites, with the hazard and the exposure of each index that can leave its table."""
    slices, found = dict[int, Slice](), []
    for site in sites:
        overruns = []
        for read, load in table_reads(site):
            if site.place.section not in slices:
                slices = {site.place.section: Slice(program)}
            overruns.append(_overrun(slices[site.place.section], site.place, read, load))
        if exposures := list(filter(None, overruns)):
            site = site._replace(
                exposure=worst(site.exposure, *exposures),
                hazards=(*site.hazards, Hazard.UNBOUNDED_INDEX),
            )
        found.append(site)
    return found
