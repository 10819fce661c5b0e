"""Target sets against execution: a set that is too tight makes a correct kernel trap once it is hardened."""

import re
from pathlib import Path

import numpy as np
import pytest

import cuwarden
from tests.runtime.builds import build, launch, outputs

SOURCE = Path(__file__).with_name("travelling.cu")
KERNELS = re.findall(r"^K (\w+)", SOURCE.read_text(), re.M)
USUAL = [("sm_80", False, 1), ("sm_90", True, 0)]
ALL = [
    (arch, linked, group)
    for arch in ("sm_75", "sm_80", "sm_90", "sm_120")
    for linked, groups in ((False, range(len(KERNELS) + 1)), (True, [0]))
    for group in groups
]


@pytest.mark.parametrize(
    ("arch", "linked", "group"),
    [pytest.param(*each, marks=() if each in USUAL else pytest.mark.large) for each in ALL],
)
def test_no_set_is_too_tight(arch, linked, group):
    plain = build(SOURCE, arch, linked, (f"-DGROUP={group}",))
    hardened = cuwarden.harden(plain, experimental=True).data
    assert cuwarden.audit(hardened, require_protected=True).passed
    for kernel in [KERNELS[group - 1]] if group else KERNELS[1:]:
        launches = launch(kernel, "o", o=np.arange(33, dtype=np.int32) % 32)
        np.testing.assert_array_equal(outputs(hardened, launches)["o"], outputs(plain, launches)["o"], kernel)
