"""Finds the sites before which there may be a check, which is all that plain code needs of the verifier."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from cuwarden.guard.verify.regions import Region, Regions
from cuwarden.program.sass_module import SassModule
from cuwarden.program.targets.model import Place
from cuwarden.program.targets.sites import site_offsets


class Candidate(NamedTuple):
    regions: Regions
    region: Region


def candidates(module: SassModule, places: Iterable[Place], by_text: bool = False) -> dict[Place, Candidate]:
    """The sites that may be checked. Without `by_text` this takes no disassembler. Plain code has next to none."""
    found = {}
    for section, group in itertools.groupby(places, key=lambda place: place.section):
        regions = Regions(module.code(section), by_text)
        for place in group:
            if region := regions.before(place.offset):
                found[place] = Candidate(regions, region)
    return found


def may_be_checked(module: SassModule, kernel: int) -> bool:
    """Whether a kernel may reach a checked site. It takes no disassembler."""
    sections = sorted(module.sections(kernel))
    return bool(
        candidates(module, (Place(each, at) for each in sections for at in site_offsets(module, each)))
    )
