"""Inputs that fuzzing found to raise a stray exception, each made again from a sound one."""

import contextlib
import subprocess
import sys
import zipfile

import pytest

import cuwarden
from fuzz.targets import CALLS
from tests import nvidia, samples
from tests.isa.oracle import listing


def verdicts(good, bad):
    results = cuwarden.compare(good, bad, listings=True), cuwarden.compare(bad, good, listings=True)
    return [kernel.verdict for result in results for kernel in result.kernels]


@pytest.mark.parametrize("name", [b"_Z1kPi", b"first"])
def test_a_symbol_with_no_name(name):
    good = nvidia.cubin("__device__ int first; __global__ void k(int* p) { *p = first; }").read_bytes()
    assert verdicts(good, good.replace(b"\0" + name, bytes(len(name) + 1)))


def test_a_call_through_something_that_is_no_register():
    good = listing("cuobjdump", "-sass", nvidia.cubin(CALLS, "sm_90", "-lineinfo"))
    bad = good.replace("CALL.REL.NOINC R2 0x0", "CALL.REL.NOINC true 0x0")
    assert bad != good
    assert not any(each.same for each in verdicts(good.encode(), bad.encode()))


def test_a_load_into_an_empty_list():
    good, bad = (
        samples.ptx(f"ld.global.u32 {to}, [%rd0];\nst.global.u32 [%rd0], %r0;\nret;") for to in ("%r0", "()")
    )
    with contextlib.suppress(cuwarden.ParseError):
        assert not any(each.same for each in verdicts(good, bad))


def test_an_lzma_member_that_asks_for_a_huge_dictionary(tmp_path):
    data = bytearray(samples.zipped({"k.ptx": samples.ptx()}, zipfile.ZIP_LZMA))
    at = data.index(b"k.ptx") + len("k.ptx") + 5
    data[at : at + 4] = b"\xff" * 4
    (path := tmp_path / "k.zip").write_bytes(data)
    limited = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh", sys.executable, "-m", "cuwarden"]
    ran = subprocess.run([*limited, "inspect", path], capture_output=True, text=True)
    assert (ran.returncode, f"{path}!k.ptx: cannot be unpacked" in ran.stderr) == (2, True)
