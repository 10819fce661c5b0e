"""Hardens many cubins at once, since each start of `nvdisasm` costs more than the rewriting."""

import re
import struct

from cuwarden.binaries.cubin import read_cubin
from cuwarden.guard.hardening import harden
from cuwarden.program.artifact import load
from tests import nvidia

SUPPORTED = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90")
_LINE = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", re.M)


def packed(cubins):
    """A fatbin with these entries, which `fatbinary` would refuse for sharing an architecture."""
    entries = b""
    for data in cubins:
        body, number = data + bytes(-len(data) % 8), read_cubin(data, "cubin").arch.number
        entries += struct.pack("<HHIQ12xI8xQ16x", 2, 0x101, 64, len(body), number, 0x11) + body
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def harden_all(cubins, **options):
    """The result for all, and for each input its output and its sites."""
    cubins = list(dict.fromkeys(cubins))
    result = harden(packed(cubins), **{"experimental": True, "key": "tests", **options})
    images = load(result.data).images
    sites = {number: [] for number in range(1, len(cubins) + 1)}
    for site in result.sites:
        sites[int(site.image.rpartition("#")[2])].append(site)
    return result, {
        data: (image.read(), found) for data, image, found in zip(cubins, images, sites.values(), strict=True)
    }


def listing(data, folder, warnings=""):
    """By `nvdisasm`, which must have no other complaint: each section's instructions, by offset."""
    path = folder / "listed.cubin"
    path.write_bytes(data)
    done = nvidia.run("nvdisasm", "-c", path)
    assert done.stderr == warnings
    parts = re.split(r"^\s*\.section\s+(\.text\.[^,]+),", done.stdout, flags=re.M)
    return {
        name: {int(offset, 16): " ".join(text.split()) for offset, text in _LINE.findall(body)}
        for name, body in zip(parts[1::2], parts[2::2], strict=True)
    }


def assert_disassembles(plain, hardened, sites, folder, warnings=""):
    """NVIDIA's tools read all of it, and the old code differs only by a branch for each site or function entry."""
    found, old, new = (
        listing(hardened, folder, warnings),
        read_cubin(plain, "plain"),
        read_cubin(hardened, "hardened"),
    )
    for section in old.functions:
        before, after, text = old.contents(section), new.contents(section), found[old.sections[section].name]
        assert len(text) * 16 == len(after)
        assert not new.sections[section].offset % 128
        changed = {at for at in range(0, len(before), 16) if before[at : at + 16] != after[at : at + 16]}
        own = [site for site in sites if site.section == section and site.moved_to]
        entries = {old.symbols[each].value for each in old.functions[section]}
        assert {site.offset for site in own} <= changed <= {site.offset for site in own} | entries
        assert all(re.match(r"(@!?P\d )?BRA ", text[at]) for at in changed)
        for site in own:
            expected = {"return": "RET", "call": "CALL", "branch": r"BRXU? .*BRANCH_TARGETS"}[site.kind]
            assert re.match(expected, text[site.moved_to])
    for option in ("-sass", "-elf", "-res-usage"):
        assert nvidia.run("cuobjdump", option, folder / "listed.cubin").stderr in warnings
