"""Shipped kernels whose guessed launches fault in ways that look like a missing barrier."""

import pytest

import cuwarden
from tests import nvidia

pytestmark = pytest.mark.large


def outcomes(path, kernel, arch):
    return [
        each.outcome
        for each in cuwarden.sanitize(cuwarden.load(path, kernel=kernel, arch=arch, isa="sass")).kernels
    ]


def test_a_lock_free_union_find_is_not_accused():
    (path,) = nvidia.unpacked("npp").rglob("libnppif.so*")
    assert outcomes(path, "_Z33labelMarkersUF8WayLocalMergeBlockIhE*", "sm_90") == ["clean"]


@pytest.mark.parametrize(
    ("kernel", "arch"),
    [
        ("_Z39bsrilu02_solve_leftLookingWholeRow_fastIfLi5ELi3ELb1E*", "sm_90"),
        ("_Z44bsrsv2_solve_lower_nontranspose_byLevel_fastIdLi5ELi3ELb1E*", "sm_80"),
    ],
)
def test_a_size_that_outgrows_a_warps_room_is_a_precondition(kernel, arch):
    assert outcomes(nvidia.library("cusparse"), kernel, arch) == ["clean"]
