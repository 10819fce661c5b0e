"""Launch files, and their arguments against a kernel's parameters."""

import io
import math
import struct

import numpy as np
import pytest

from cuwarden.errors import InputError, UsageError
from cuwarden.launch.launch_file import read_launch
from tests import nvidia
from tests.runtime.builds import build, emulate, outputs

SOURCE = """
#include <cuda_fp16.h>
namespace tuning { __device__ float gain = 1; }
__constant__ short offsets[4];
__device__ float *sink;
struct Mixed { char tag; double wide; float *where; short pair[2]; };
__global__ void scale(float *x, float a, int n) {
  if (threadIdx.x < n) x[threadIdx.x] = x[threadIdx.x] * a * tuning::gain + offsets[threadIdx.x & 3];
}
__global__ void __launch_bounds__(64) scale_all(Mixed m, __half h, double d, unsigned long long u, bool b, char c) {
  float found[] = {(float)m.tag, (float)m.wide, *m.where, (float)m.pair[1], h, (float)d, (float)u, (float)b,
                   (float)(signed char)c};
  for (int i = 0; i < 9; i++) sink[i] = found[i];
}
"""
GOOD = """\
seed = 0

[buffers.x]
dtype = "float32"
size = 4
fill = "arange"

[[launch]]
kernel = "scale"
grid = 1
block = 32
shared_bytes = 0
args = ["x", 0.5, 3]
"""


@pytest.fixture
def run(cli, tmp_path):
    (tmp_path / "k.cubin").write_bytes(build(SOURCE, "sm_80"))

    def run(text, *options, source=tmp_path / "k.cubin"):
        (tmp_path / "launch.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("run", source, "--launch", tmp_path / "launch.toml", "--device", "cpu", *options)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_way_to_save_it_reads_the_same(run, encoding, newline):
    ran = run(GOOD.replace("\n", newline).encode(encoding), "--format", "json")
    assert (ran.code, ran.json["command"], ran.json["status"]) == (0, "run", "ok")
    assert (ran.json["buffers"], ran.json["violations"]) == ({"x": [0, 0.5, 1, 3]}, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed", "sead", "unknown key 'sead'; did you mean 'seed'?"),
        ("fill", "fil", "buffers.x: unknown key 'fil'; did you mean 'fill'?"),
        ("shared_bytes", "shared", "launch 1: unknown key 'shared'; did you mean 'shared_bytes'?"),
        ("[[launch]]", "[launch]", "two pairs of brackets"),
        ("seed = 0", "seed = ", "not valid TOML: Invalid value (at line 1"),
        ("seed = 0", "seed = true", "seed is True"),
        ('"float32"', '"float"', "unknown dtype 'float'; did you mean"),
        ('"float32"', "[]", "unknown dtype []"),
        ('"arange"', '"ones"', "unknown fill 'ones'"),
        ("size = 4", "size = 0", "size is 0"),
        ('fill = "arange"', "among = [1]", "among needs a fill"),
        ('"arange"', '"arange"\namong = 1', "among must be a list of numbers"),
        ('"arange"', '"arange"\namong = ["nan"]', "'nan' is not a value of type float32"),
        ('"arange"', '"arange"\nstep = nan', "step is nan"),
        ("size = 4", "values = [1]", "both fill and values"),
        ('fill = "arange"', "values = [1, 2]", "it has 2 values; expected 4"),
        ('fill = "arange"', 'values = [1, 2, 3, "4"]', "'4' is not a value of type float32"),
        ('fill = "arange"', 'fill = "random"\nlow = 2', "low is 2 and high is 1.0"),
        ('fill = "arange"', 'file = "absent.npy"', "absent.npy cannot be read"),
        ('fill = "arange"', 'file = "k.cubin"', "k.cubin is not a .npy file"),
        ("grid = 1", "grid = [1, 70000]", "grid is 70000"),
        ("grid = 1", "grid = []", "grid has 0 sides"),
        ("block = 32", "block = [64, 32]", "block has 2,048 threads"),
        ("block = 32", "", "it needs a block"),
        ("shared_bytes = 0", "shared_bytes = 200000", "one block needs more shared memory than sm_80 has"),
        ('"scale"', '"scal"', "matches 'scal'; it has"),
        ('"scale"', '"scale*"', "'scale*' matches 2 kernels"),
        ('"scale"\ngrid = 1\nblock = 32', '"scale_all"\nblock = 65', "launch bounds allow 64"),
        ('["x",', '["y",', "argument 1: unknown buffer 'y'"),
        (", 3]", "]", "it has 2 arguments, and the kernel takes 3, of sizes (8, 4, 4)"),
        (", 3]", ", 3, 4]", "it has 4 arguments"),
        (", 3]", ', "x"]', "argument 3: the address of buffer 'x' has 8 bytes, and the binary expects 4"),
        (", 3]", ", 4294967296]", "4294967296 does not fit in uint32"),
        ("0.5", "1e39", "1e+39 does not fit in float32"),
        ("0.5", "{f64 = 0.5}", "has 8 bytes, and the binary expects 4"),
        ("0.5", "{f33 = 0.5}", "unknown key 'f33'"),
        ("0.5", "[0.5]", "[0.5] is not a value"),
        ("0.5", '{load = "x", index = 4}', "index is 4; expected a whole number from 0 to 3"),
        ("seed = 0", "globals.gane = 1.0", "globals.gane: unknown device variable 'gane'"),
        ("seed = 0", "globals.offsets = [1, 2, 3]", "3 values cannot fill 8 bytes"),
    ],
)
def test_a_mistake_is_named_with_its_file(run, old, new, message):
    assert old in GOOD
    ran = run(GOOD.replace(old, new))
    assert (ran.code, ran.out) == (2, "")
    assert "launch.toml: " in ran.err
    assert message in ran.err


def test_every_form_of_argument_and_global_arrives():
    mixed = {"struct": [{"i8": -7}, {"f64": 2.5}, {"buffer": "x", "index": 2}, {"i16": [5, 6]}]}
    launches = {
        "buffers": {
            "x": {"dtype": "float32", "values": [1, 2, 3, 4]},
            "out": {"dtype": "float32", "size": 9},
        },
        "globals": {"tuning::gain": 2.0, "offsets": [10, 20, -30, 40], "sink": "out"},
        "launch": [
            {"kernel": "scale", "block": 4, "args": ["x", {"load": "x", "index": 3}, 4]},
            {"kernel": "scale_all", "block": 1, "args": [mixed, {"f16": 1.5}, 0.25, 2**40, True, -3]},
        ],
    }
    result = emulate(build(SOURCE, "sm_80"), launches)
    assert result.buffers["x"].tolist() == [18, 36, -6, 72]
    assert result.buffers["out"].tolist() == [-7, 2.5, -6, 6, 1.5, 0.25, 2**40, 1, -3]
    assert result.globals["_ZN6tuning4gainE"] == struct.pack("<f", 2)


def test_a_fill_can_fall_or_rise_unevenly_and_hold_odd_values():
    def filled(**table):
        document = {
            "buffers": {"x": {"dtype": "float32", "size": 9, **table}},
            "launch": [{"kernel": "k", "grid": 1}],
        }
        return read_launch(document).buffers["x"].initial

    assert filled(fill="arange", step=-0.5).tolist() == [-0.5 * each for each in range(9)]
    starts = filled(fill="rising", low=2, high=5, start=1, dtype="int32")
    assert starts[:2].tolist() == [0, 0]
    assert {2} < set((starts[2:] - starts[1:-1]).tolist()) <= {2, 3, 4}
    plain, mixed = filled(fill="random"), filled(fill="random", among=[math.inf, -7])
    assert mixed[mixed != plain].tolist() == [math.inf, -7, math.inf]


def test_a_random_fill_depends_on_the_seed_and_the_name_alone():
    def filled(seed, *names):
        buffers = {
            name: {"dtype": "int8", "size": 99, "fill": "random", "low": -5, "high": 5} for name in names
        }
        found = read_launch({"seed": seed, "buffers": buffers, "launch": [{"kernel": "k"}]}).buffers
        return found[names[-1]].initial.tolist()

    assert filled(1, "x") == filled(1, "other", "x")
    assert filled(2, "x") != filled(1, "x") != filled(1, "y")
    assert set(filled(1, "x")) == set(range(-5, 5))


def test_json_is_cut_and_the_saved_file_is_whole(run, tmp_path):
    values = np.asfortranarray(np.arange(5000, dtype=">f4").reshape(50, 100))
    values[0, :3] = np.nan, np.inf, -np.inf
    np.save(tmp_path / "x.npy", values)
    text = GOOD.replace('size = 4\nfill = "arange"', 'file = "x.npy"')
    text += '[buffers.file]\ndtype = "bfloat16"\nvalues = [1.00390625, 1.01171875]'
    ran = run(text, "--format", "json", "--save", tmp_path / "all.npz")
    assert ran.json["buffers"]["x"] == ["nan", "inf", "-inf", *range(3, 4096)]
    saved = np.load(io.BytesIO((tmp_path / "all.npz").read_bytes()))
    np.testing.assert_array_equal(saved["x"], values.ravel())
    assert saved["file"].tolist() == [1, 1.015625]  # both are ties, and go to the even neighbour
    assert run(GOOD, "--save", tmp_path / "k.cubin").code == 2


def test_a_fault_names_its_place_and_thread(run):
    ran = run(GOOD.replace(", 3]", ", 6]"))
    lines = ran.out.splitlines()
    assert (ran.code, lines[0]) == (1, "fault: scale(float*, float, int) (sm_80) in the emulator")
    assert lines[1].endswith("out-of-bounds 4-byte read at byte 16 of buffer x, which has 16")
    assert lines[3] == "  thread (4, 0, 0) of block (0, 0, 0)"
    offset = lines[2].split()[1]
    listed = nvidia.run("nvdisasm", "-c", nvidia.cubin(SOURCE)).stdout.partition("_Z5scalePffi:")[2]
    assert lines[2].partition(": ")[2] in listed.partition(f"/*{offset[2:]}*/")[2].partition(";")[0]


def test_ptx_is_assembled_and_a_fatbin_needs_a_choice(run):
    fatbin = nvidia.nvcc(SOURCE, "-fatbin", "-gencode=arch=compute_80,code=[sm_80,sm_86,compute_80]")
    ran = run(GOOD, source=fatbin)
    assert (ran.code, "--arch sm_86" in ran.err) == (2, True)
    for options, arch in ((("--arch", "sm_86"), "sm_86"), (("--isa", "ptx"), "sm_80")):
        found = run(GOOD, *options, "--format", "json", source=fatbin).json
        assert (found["arch"], found["buffers"]["x"]) == (arch, [0, 0.5, 1, 3])


def test_what_cannot_run_is_refused(run, tmp_path):
    unlinked = nvidia.cubin(nvidia.CASES / "cfi" / "rdc_a.cu", "sm_80", "-rdc=true")
    assert "an unlinked object cannot run" in run(GOOD.replace("scale", "k_rdc"), source=unlinked).err
    (tmp_path / "listing").write_text(nvidia.run("nvdisasm", tmp_path / "k.cubin").stdout)
    assert "a listing cannot run" in run(GOOD, source=tmp_path / "listing").err
    with pytest.raises(InputError, match=r"absent\.toml: the launch file cannot be read"):
        outputs(tmp_path / "k.cubin", tmp_path / "absent.toml")
    with pytest.raises(UsageError, match="expected at least 1"):
        outputs(tmp_path / "k.cubin", tmp_path / "launch.toml", max_steps=0)
