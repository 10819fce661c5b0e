"""Every kind of input, through the command line."""

import re
import sys
from pathlib import Path

import pytest

import cuwarden
from tests import nvidia, samples
from tests.isa.oracle import listing
from tests.samples import BOTH, BOTH_IMAGES, OTHER_SCALE, SCALE

MAIN = SCALE + "int main() { scale<<<1, 64>>>(nullptr, 0); }"


@pytest.fixture
def found(cli):
    def inspect(*arguments):
        ran = cli("inspect", "--format=json", *arguments)
        assert (ran.code, ran.err) == (0, "")
        return ran.json

    return inspect


def builds(document):
    return sorted((kernel["isa"], kernel["arch"]) for kernel in document["kernels"])


def figures(document):
    return [{**kernel, "image": None} for kernel in document["kernels"]]


@pytest.mark.parametrize(
    ("flags", "codec"),
    [
        (["--compress-mode=none"], "none"),
        (["--compress-mode=speed"], "lz4"),
        (["--compress-mode=size"], "zstd"),
    ],
)
def test_compression_changes_nothing(flags, codec, found):
    path = samples.fatbin(SCALE, "-Xfatbin=-compress-all", *flags)
    assert {image.payload.codec for image in cuwarden.load(path).images} == {codec}
    assert builds(found(path)) == BOTH_IMAGES
    assert figures(found(path)) == figures(found(samples.fatbin()))


def test_host_files(found, tmp_path):
    nvidia.host("g++", "-shared", samples.host_object(), "-s", "-o", tmp_path / "libk.so")
    paths = [samples.host_object(), samples.host_object(SCALE, "-rdc=true"), tmp_path / "libk.so"]
    for path in [*paths, nvidia.nvcc(MAIN, *BOTH)]:
        assert builds(found(path)) == BOTH_IMAGES, path


@pytest.mark.parametrize("mode", ["qc", "qcT"])
def test_an_archive_keeps_two_bodies_under_one_name(mode, found, cli, tmp_path):
    objects = [samples.host_object(), samples.host_object(OTHER_SCALE)]
    path = samples.archived(tmp_path / "a", objects, mode)
    kernels = found(path, "--arch=sm_90")["kernels"]
    assert (
        len({kernel["image"] for kernel in kernels})
        == len({kernel["instructions"] for kernel in kernels})
        == 2
    )
    swapped = samples.archived(tmp_path / "b", objects[::-1], mode)
    assert [each["verdict"] for each in cli("diff", path, swapped, "--format=json").json["kernels"]] == [
        "identical"
    ] * 6


def test_suffixes(found):
    targets = ["sm_90a", "sm_100f", "sm_120a"]
    flags = [f"-gencode=arch=compute_{each[3:]},code={each}" for each in targets]
    assert [kernel["arch"] for kernel in found(nvidia.nvcc(SCALE, "-fatbin", *flags))["kernels"]] == targets
    assert builds(found(nvidia.cubin(SCALE, "sm_90a"))) == [("sass", "sm_90a")]


def test_lto_is_listed_as_not_analysed(found, cli):
    base, head = (
        nvidia.nvcc(each, "-dc", "-gencode=arch=compute_80,code=lto_80") for each in (SCALE, OTHER_SCALE)
    )
    document = found(base)
    assert [image["kind"] for image in document["images"]] == ["lto"]
    assert "LTO-IR" in document["skipped"][0]["reason"]
    assert cli("diff", base, base).code == 2
    assert [each["rule"] for each in cli("diff", base, head, "--format=json").json["findings"]] == [
        "not-analysed"
    ]


def test_wheels_and_folders(found, tmp_path):
    inner = samples.zipped({"k.bin": samples.fatbin().read_bytes()})
    members = {"pkg/_k.so": samples.host_object().read_bytes(), "pkg/__init__.py": b"", "pkg/more.zip": inner}
    (tmp_path / "a b.whl").write_bytes(samples.zipped(members))
    (tmp_path / "link.whl").symlink_to("a b.whl")
    (tmp_path / "loop").symlink_to(".")
    (tmp_path / "notes.txt").write_text("nothing")
    document = found(tmp_path)
    assert builds(document) == sorted(BOTH_IMAGES * 2)
    assert f"{tmp_path}/a b.whl!pkg/more.zip!k.bin#1.sm_90" in {image["id"] for image in document["images"]}


def test_images_embedded_as_arrays(found, tmp_path):
    module = samples.ptx("ld.global.u32 %r0, [one];\nret;", before=".global .b8 one[4] = {7};")
    blobs = [samples.fatbin().read_bytes(), nvidia.cubin(SCALE, "sm_75").read_bytes(), module + b"\0"]
    arrays = (f"unsigned char blob{n}[] = {{{','.join(map(str, blob))}}};" for n, blob in enumerate(blobs))
    (tmp_path / "k.cpp").write_text("\n".join(arrays))
    nvidia.host("g++", "-c", "k.cpp", cwd=tmp_path)
    assert builds(found(tmp_path / "k.o")) == sorted([*BOTH_IMAGES, ("sass", "sm_75"), ("ptx", "sm_80")])


LISTINGS = [
    "nvdisasm",
    "nvdisasm -c",
    "nvdisasm -hex -g",
    "nvdisasm -plr",
    "nvdisasm -raw",
    "cuobjdump -sass",
]


@pytest.mark.parametrize("command", LISTINGS)
def test_listings(command, found, cli, tmp_path):
    cubin, path = nvidia.cubin(SCALE, "sm_90", "-lineinfo"), tmp_path / "listing"
    path.write_text(listing(*command.split(), cubin))
    (kernel,), (expected,) = found(path, "--arch=sm_90")["kernels"], found(cubin)["kernels"]
    assert (kernel["name"], kernel["mix"]) == ("scale", expected["mix"])
    has_data = ".nv.constant3" in path.read_text()
    (pair,) = cli("diff", path, path, "--arch=sm_90", "--format=json").json["kernels"]
    # The kernel's division has a NaN literal, whose bits only the encodings show.
    assert pair["verdict"] == ("identical" if has_data and "-hex" in command else "unknown")


@pytest.mark.parametrize(
    "flags", [["-ptx"], ["-sass"], ["-ptx", "-sass"], ["-all", "-sass", "-ptx", "-res-usage"]]
)
def test_dumps(flags, found, tmp_path):
    library = samples.archived(tmp_path, [samples.host_object(), samples.host_object(OTHER_SCALE)])
    (tmp_path / "dump").write_text(nvidia.run("cuobjdump", *flags, library).stdout)
    assert builds(found(tmp_path / "dump")) == sorted(
        each for each in BOTH_IMAGES * 2 if f"-{each[0]}" in flags
    )


def test_cuda_source_and_assembling(found, tmp_path):
    (source := tmp_path / "my $(kernel).cu").write_text(SCALE)
    assert builds(found(source)) == [("ptx", "sm_80"), ("sass", "sm_80")]
    assembled = found(nvidia.nvcc(SCALE, "-ptx", "-arch=sm_80"), "--assemble=sm_80,sm_90")
    assert builds(assembled) == BOTH_IMAGES
    assert figures(assembled)[1:] == figures(found(samples.fatbin(), "--isa=sass"))


def test_an_old_architecture_gets_resources_and_a_byte_comparison(found, cli, tmp_path):
    for name, value in (("a", 1), ("b", 1), ("c", 2)):
        (tmp_path / "k.ptx").write_bytes(samples.ptx(f"st.global.u32 [%rd0], {value};\nret;", target="sm_61"))
        nvidia.run(nvidia.old_ptxas("12.4"), "-arch=sm_61", "k.ptx", "-o", name, cwd=tmp_path)
    document = found(tmp_path / "a")
    assert (document["kernels"][0]["registers"] > 0, document["kernels"][0]["instructions"]) == (True, None)
    assert "sm_75 to sm_121" in document["skipped"][0]["reason"]
    assert [cli("diff", tmp_path / "a", tmp_path / each).code for each in "bc"] == [0, 1]
    assert cli("cfg", tmp_path / "a").code == 2


def triton_cache(*variants):
    script = Path(__file__).with_name("triton_cache.py")
    name = "triton/" + "_".join([str(len(script.read_text())), *variants])
    return nvidia.made_once(name, lambda to: nvidia.run(sys.executable, script, to, *variants))


def test_a_triton_cache_keeps_every_variant(found, cli):
    base, head = triton_cache("1024-4", "1024-8", "4096-8"), triton_cache("2048-8", "1024-8", "2048-4")
    kernels = found(base, "--isa=sass")["kernels"]
    assert sorted((each["block_size"], each["dynamic_shared_bytes"]) for each in kernels) == [
        (128, 16),
        (256, 32),
        (256, 32),
    ]
    pairs = cuwarden.compare(cuwarden.load(base, isa="sass"), cuwarden.load(head, isa="sass")).kernels
    assert [(pair.paired_by, pair.deltas["block_size"]) for pair in pairs] == [("name", 0)] * 3
    assert sum(pair.verdict == "identical" for pair in pairs) == 1


@pytest.mark.parametrize("path", sorted((nvidia.CASES / "ptx").glob("*.ptx")), ids=lambda path: path.stem)
def test_odd_ptx_gives_graphs_and_equals_itself(path):
    artifact = cuwarden.load(path)
    assert not artifact.skipped
    for kernel in artifact.kernels:
        assert all(
            kernel.name in cuwarden.render(kernel, each) or kernel.demangled != kernel.name
            for each in ("text", "json", "dot")
        )
        assert all(len(cfg.liveness.live_in) == len(cfg.blocks) for cfg in kernel.functions)
    if artifact.kernels:
        result = cuwarden.compare(
            path, b"// another file\n" + path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        )
        assert {each.verdict for each in result.kernels} == {"identical"}
    else:
        assert b".entry" not in path.read_bytes()


def test_extract_writes_what_cuobjdump_does(cli, tmp_path):
    ran = cli("extract", samples.host_object(), "-o", tmp_path / "ours", "--format=json")
    assert sorted(each["kind"] for each in ran.json["files"]) == ["fatbin", "ptx", "sass", "sass"]
    nvidia.run("cuobjdump", "-xelf", "all", samples.host_object(), cwd=tmp_path)
    ours, theirs = (
        {each.read_bytes() for each in folder.glob("*.cubin")} for folder in (tmp_path / "ours", tmp_path)
    )
    assert ours == theirs


def test_extract_stays_inside_its_folder(cli, tmp_path):
    members = dict.fromkeys(["../../k.ptx", "/k.ptx", "C:\\k.ptx"], samples.ptx())
    (tmp_path / "k.whl").write_bytes(samples.zipped(members))
    ran = cli("extract", tmp_path / "k.whl", "-o", tmp_path / "a/b/out", "--format=json")
    assert [Path(each["path"]).parent for each in ran.json["files"]] == [tmp_path / "a/b/out"] * 2
    assert (ran.code, "`..`" in ran.err) == (2, True)


def test_matrix(cli):
    row = cli("inspect", samples.fatbin(), "--matrix", "--format=json").json["matrix"][0]["archs"]
    assert [row[f"sm_{each}"] for each in (75, 80, 86, 90, 100)] == [
        "missing",
        "native",
        "compatible",
        "native",
        "jit",
    ]
    assert re.search(r"scale +- +native +compat", cli("inspect", samples.fatbin(), "--matrix").out)
