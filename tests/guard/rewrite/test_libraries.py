"""NVIDIA's own cubins, hardened and read back by NVIDIA's tools."""

import pytest

from cuwarden.guard.audit import audit
from cuwarden.program.artifact import load
from tests import nvidia
from tests.guard.rewrite.builds import assert_disassembles, harden_all


def cubins(name):
    images = load(nvidia.library(name), isa="sass").images
    return [each.read() for each in images if 75 <= each.arch.number <= 90]


def check(originals, folder, **options):
    result, outputs = harden_all(originals, experimental=False, allow_partial=True, **options)
    assert all(site.reason for site in result.unchecked)
    assert len(result.unchecked) <= 0.05 * len(result.sites) > 0
    for plain, (hardened, sites) in outputs.items():
        if any(site.moved_to for site in sites):
            assert_disassembles(plain, hardened, sites, folder)
        else:
            assert hardened.rstrip(b"\0") == plain.rstrip(b"\0")
    assert audit(result.data).summary["protected"] == result.summary["protected"]
    costs = result.kernels
    print(
        f"{len(outputs)} cubins, {result.summary}; {len(costs)} kernels patched, "
        f"{sum(each.added_instructions for each in costs)} instructions added to "
        f"{sum(each.instructions for each in costs)}, {sum(each.added_registers > 0 for each in costs)} with more "
        f"registers, {sum(each.loses_occupancy for each in costs)} with less occupancy; "
        f"{ {site.reason for site in result.unchecked} }"
    )
    return result


def test_the_smallest_of_nvjpeg_with_returns_and_with_jump_tables(tmp_path):
    library = load(nvidia.library("nvjpeg"), isa="sass", arch="sm_75,sm_90")
    images, smallest = {each.id: each for each in library.images}, {}
    for site in sorted(audit(library).sites, key=lambda each: -images[each.image].payload.unpacked_size):
        smallest[site.arch, site.kind] = images[site.image]
    chosen = [smallest[each].read() for each in (("sm_75", "return"), ("sm_90", "branch"))]
    assert check(chosen, tmp_path).coverage == 1


@pytest.mark.large
@pytest.mark.parametrize("name", ["nvjpeg", "curand"])
def test_every_supported_cubin(name, tmp_path):
    assert check(cubins(name), tmp_path).coverage >= 0.95


@pytest.mark.large
def test_nvjpeg_has_room_to_detect_and_count(tmp_path):
    check(cubins("nvjpeg"), tmp_path, mode="detect", count=True)
