"""A snapshot stands in for its input, or is refused."""

import hashlib
import json
import shutil
import struct

import pytest
import zstandard

import cuwarden
from cuwarden.binaries import snapshot as file_format
from tests import nvidia, samples
from tests.binaries.test_inputs import triton_cache
from tests.samples import OTHER_SCALE, SCALE

FIXTURE = nvidia.CASES / "snapshots" / "format-1.cwsnap"
HEADER = 49
LTO = ("-dc", "-gencode=arch=compute_80,code=lto_80")


def saved(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def listing(program, *flags):
    return lambda source, to: saved(to / "k.sass", nvidia.run(program, *flags, nvidia.cubin(source)).stdout)


def dump(source, to):
    return saved(to / "k.txt", nvidia.run("cuobjdump", "-sass", "-ptx", samples.fatbin(source)).stdout)


KINDS = {
    "cubin": lambda source, _: nvidia.cubin(source),
    "ptx": lambda source, _: nvidia.nvcc(source, "-ptx"),
    "fatbin": lambda source, _: samples.fatbin(source, "-Xfatbin=-compress-all"),
    "archive": lambda source, to: samples.archived(to, [samples.host_object(), samples.host_object(source)]),
    "wheel": lambda source, to: saved(
        to / "k.whl", samples.zipped({"k/k.o": samples.host_object(source).read_bytes()})
    ),
    "lto": lambda source, _: nvidia.nvcc(source, *LTO, "-gencode=arch=compute_80,code=sm_80"),
    "listing": listing("nvdisasm", "-hex"),
    "bare listing": listing("cuobjdump", "-sass"),
    "dump": dump,
    "triton": lambda source, _: (
        triton_cache("1024-4", "1024-8", "4096-8")
        if source == SCALE
        else triton_cache("2048-8", "1024-8", "2048-4")
    ),
}


def report(base, head):
    """With the base's name taken out."""
    result = cuwarden.compare(base, head)
    names = base.roots if isinstance(base, cuwarden.Artifact) else [str(base)]
    document = json.loads(cuwarden.render(result, "json"))
    for kernel in document["kernels"]:
        kernel["base_image"] = kernel["base_image"] and kernel["base_image"].removeprefix(names[0])
    return (
        document["passed"],
        document["findings"],
        document["kernels"],
        {each.reason for each in result.skipped},
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_snapshot_gives_the_report_that_its_input_gives(kind, tmp_path):
    base, head = KINDS[kind](SCALE, tmp_path / "base"), KINDS[kind](OTHER_SCALE, tmp_path / "head")
    file = cuwarden.snapshot(base, tmp_path / "baseline").path
    changed = report(file, head)
    assert changed == report(base, head)
    assert any(kernel["verdict"] != "identical" for kernel in changed[2])
    assert report(file, base) == report(base, base)


def test_a_real_library_shrinks_and_pairs_as_before(tmp_path):
    libraries = [nvidia.library(name) for name in ("nvjpeg-previous", "nvjpeg")]
    base, head = (cuwarden.load(each, arch="sm_90") for each in libraries)
    result = cuwarden.snapshot(base, tmp_path / "baseline")
    assert result.size < sum(len(image.read()) for image in base.images) / 4
    assert [each.read() for each in cuwarden.load(result.path).images] == [
        each.read() for each in base.images
    ]
    options = {"arch": "sm_90", "kernel": ["*Huffman*", "*Empty*", "*ycbcr*"]}
    head = cuwarden.load(libraries[1], **options)
    assert report(cuwarden.load(result.path, **options), head) == report(
        cuwarden.load(libraries[0], **options), head
    )


def test_the_bytes_depend_on_neither_the_place_nor_the_time(tmp_path, cli):
    for folder in ("a", "b/deeper"):
        saved(tmp_path / folder / "lib/k.o", samples.host_object().read_bytes())
        assert cli("snapshot", tmp_path / folder, "-o", tmp_path / f"{folder[0]}.cwsnap").code == 0
    cli("snapshot", tmp_path / "a.cwsnap", "-o", tmp_path / "again.cwsnap")
    assert len({path.read_bytes() for path in tmp_path.glob("*.cwsnap")}) == 1


def test_the_first_format_is_still_read():
    """The registers are those of `cuobjdump -res-usage` on the inputs."""
    result = cuwarden.inspect(cuwarden.load(FIXTURE, isa="sass"))
    found = {(each.demangled.partition("(")[0], each.arch): each.resources for each in result.kernels}
    assert {key: each.registers for key, each in found.items()} == {
        **{("gain", arch): 8 for arch in ("sm_80", "sm_86", "sm_90")},
        **{("fir", arch): 62 for arch in ("sm_80", "sm_90")},
        ("scale", "sm_80"): 8,
    }
    assert (found["scale", "sm_80"].block_size, found["scale", "sm_80"].dynamic_shared_bytes) == (128, 0)
    assert "13.5.37" in {each.toolchain for each in result.images}
    spilling = nvidia.cubin(nvidia.ROOT / "examples/head/filter.cu")
    comparison = cuwarden.compare(cuwarden.load(FIXTURE, arch="sm_80", isa="sass"), spilling)
    assert "spill-increased" in {each.rule for each in comparison.all_findings()}


def test_it_is_read_by_content_in_folders_archives_and_bytes(tmp_path, cli):
    data, count = FIXTURE.read_bytes(), len(cuwarden.load(FIXTURE).kernels)
    saved(tmp_path / "folder/deep/unnamed", data)
    for source in (data, tmp_path / "folder", samples.zipped({"old.bin": data})):
        assert len(cuwarden.load(source).kernels) == count
    assert cli("cfg", FIXTURE, "-k", "fir", "--arch", "sm_90").code == 0
    assert cli("extract", FIXTURE, "-o", tmp_path / "out").code == 0


def test_inputs_of_one_name_stay_apart(tmp_path):
    inputs = [saved(tmp_path / side / "k.ptx", samples.ptx(name=side)) for side in "ab"]
    images = cuwarden.load(cuwarden.snapshot(inputs, tmp_path / "s").path).images
    assert [each.id.removeprefix(str(tmp_path)) for each in images] == ["/s/k.ptx", "/s/k.ptx(2)"]


def test_every_damaged_byte_and_every_cut_is_refused(tmp_path):
    data = cuwarden.snapshot(samples.ptx(), tmp_path / "s").path.read_bytes()
    flipped = (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data)))
    for damaged in (*flipped, *(data[:end] for end in range(len(data))), data + b"\n"):
        with pytest.raises(cuwarden.InputError):
            cuwarden.load(damaged)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda data: data[:13] + struct.pack("<I", 2) + data[17:],
            "format 2 is newer than this cuwarden reads",
        ),
        (lambda data: data.replace(b"\r\n", b"\n"), "treated as text"),
        (lambda data: data[:-1], "checksum"),
        (lambda data: b"version 1\noid sha256:00\nsize 9\n", "named like a .cwsnap file"),
    ],
)
def test_a_refusal_gives_the_cause_even_among_sound_files(change, cause, tmp_path, cli):
    saved(tmp_path / "b.cwsnap", change(FIXTURE.read_bytes()))
    sound = saved(tmp_path / "k.ptx", samples.ptx())
    ran = cli("diff", tmp_path, sound)
    assert ran.code == 2
    assert "b.cwsnap" in ran.err
    assert cause in ran.err


@pytest.mark.parametrize(
    "change",
    [
        lambda index: index.clear(),
        lambda index: index["images"][0].update(payload=-1),
        lambda index: index["images"][0].update(arch="80"),
        lambda index: index["images"][0].update(triton={"num_warps": "4", "shared_bytes": 0}),
        lambda index: index["payloads"][0].update(length=1),
    ],
)
def test_a_malformed_index_under_a_good_checksum_is_refused(change):
    data = FIXTURE.read_bytes()
    front, _, stored = struct.unpack_from("<QQQ", data, HEADER)
    index = json.loads(zstandard.decompress(data[HEADER + 24 :][:front]))
    change(index)
    text = json.dumps(index).encode()
    packed = zstandard.compress(text)
    body = struct.pack("<QQQ", len(packed), len(text), stored) + packed + data[HEADER + 24 + front :]
    with pytest.raises(cuwarden.InputError, match="index is malformed"):
        file_format.unpack(data[:17] + hashlib.sha256(body).digest() + body, "s")


@pytest.mark.parametrize("name", ["cut.cubin", "unparsable.ptx"])
def test_damaged_input_leaves_the_old_baseline_alone(name, tmp_path, cli):
    bad = {
        "cut.cubin": nvidia.cubin(SCALE).read_bytes()[:900],
        "unparsable.ptx": samples.ptx("add.s32 %r1, ,;"),
    }
    saved(tmp_path / "in/good.ptx", samples.ptx())
    saved(tmp_path / "in" / name, bad[name])
    old = saved(tmp_path / "baseline", b"old")
    ran = cli("snapshot", tmp_path / "in", "-o", old)
    assert (ran.code, old.read_bytes()) == (2, b"old")
    assert name in ran.err
    assert "no snapshot was written" in ran.err


def test_it_overwrites_no_input_and_saves_no_emptiness(tmp_path, cli):
    source = saved(tmp_path / "k.ptx", samples.ptx())
    assert (cli("snapshot", source, "-o", source).code, source.read_bytes()) == (2, samples.ptx())
    assert cli("snapshot", source, "-k", "absent", "-o", tmp_path / "s").code == 2
    assert not (tmp_path / "s").exists()


def test_a_baseline_inside_the_build_folder_hides_nothing(tmp_path, cli):
    shutil.copy(nvidia.cubin(SCALE), tmp_path / "k.cubin")
    file = tmp_path / "baseline.cwsnap"
    first, second = (cli("snapshot", tmp_path, "-o", file).code or file.read_bytes() for _ in range(2))
    assert first == second != 2
    shutil.copy(nvidia.cubin(OTHER_SCALE), tmp_path / "k.cubin")
    result = cuwarden.compare(file, tmp_path)
    assert [kernel.verdict for kernel in result.kernels] == ["structural"]
    assert [each.where for each in result.skipped] == [str(file)]
    assert {kernel.verdict for kernel in cuwarden.compare(tmp_path, tmp_path).kernels} == {"identical"}


@pytest.mark.parametrize("suffix", [".ptx", ".cu"])
def test_what_was_assembled_is_not_assembled_again(suffix, tmp_path, cli):
    source = saved(tmp_path / f"k{suffix}", SCALE if suffix == ".cu" else samples.ptx())
    cli("snapshot", source, "--assemble=sm_80", "-o", tmp_path / "s")
    kernels = cli("diff", tmp_path / "s", source, "--assemble=sm_80", "--format=json").json["kernels"]
    assert sorted((each["isa"], each["verdict"]) for each in kernels) == [
        ("ptx", "identical"),
        ("sass", "identical"),
    ]
    # PTX is the input itself and can be assembled later; what nvcc would have made for another chip is not known.
    assert cli("inspect", tmp_path / "s", "--assemble=sm_90").code == (2 if suffix == ".cu" else 0)
