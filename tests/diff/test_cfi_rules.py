import pytest

import cuwarden
from cuwarden.diff.rules.cfi import CfiPair, rules
from tests import nvidia

PAIRS = nvidia.CASES / "pairs"


def findings(base, head):
    old, new = (cuwarden.load(each).kernel() for each in (base, head))
    return list(rules.apply(CfiPair(old.module, old.index, new.module, new.index)))


def built(pair, isa):
    return [nvidia.nvcc(PAIRS / pair / f"{side}.cu", isa, "-arch=sm_80") for side in ("before", "after")]


@pytest.mark.parametrize("isa", ["-cubin", "-ptx"])
@pytest.mark.parametrize(("pair", "opcode"), [("cfi_indirect_call", "call"), ("cfi_return_on_stack", "ret")])
def test_fires_on_new_surface_only(pair, opcode, isa):
    before, after = built(pair, isa)
    (finding,) = findings(before, after)
    assert (finding.rule, finding.severity) == ("cfi-surface-added", "warning")
    assert finding.head.instructions[0].lower().startswith(opcode)
    assert not findings(after, before)
    assert not findings(after, after)


def test_a_return_that_stays_in_registers_is_no_surface():
    assert not findings(*built("int64_div_helper", "-cubin"))


def test_moved_and_renamed_sites_are_not_new():
    source = (PAIRS / "cfi_return_on_stack" / "after.cu").read_text()
    edited = source.replace("walk", "stroll").replace("y[threadIdx.x] =", "y[1] = d * 7; y[threadIdx.x] +=")
    assert not findings(nvidia.cubin(source), nvidia.cubin(edited))


def test_a_table_that_becomes_writable():
    source = (nvidia.CASES / "cfi" / "ops.h").read_text() + (
        "SPACE op_t tab[2] = {op_add, op_mul}; __global__ void k(int *o) { o[0] = tab[o[2] & 1](o[1], 9); }"
    )
    constant, writable = (
        nvidia.cubin(source.replace("SPACE", each)) for each in ("__constant__", "__device__")
    )
    (finding,) = findings(constant, writable)
    assert "writable memory" in finding.message
    assert not findings(writable, constant)
