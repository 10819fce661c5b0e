"""The words and files that the rewriter makes, against those of NVIDIA's compiler."""

import io

import pytest
from elftools.elf.elffile import ELFFile

from cuwarden.binaries import elf
from cuwarden.binaries.cubin import read_cubin
from cuwarden.binaries.cubin_writer import CubinWriter
from cuwarden.guard.rewrite import encoding
from cuwarden.isa import word as words
from cuwarden.isa.arch import Arch
from tests import nvidia
from tests.guard.rewrite.builds import assert_disassembles, harden_all
from tests.runtime.builds import build, outputs
from tests.runtime.cfi_cases import CASES

ACCESSES = """extern "C" __global__ void k(unsigned *p, unsigned long long *q) {
  p[threadIdx.x + 99] = atomicAdd(p + threadIdx.x, threadIdx.y);
  atomicAdd(q + threadIdx.x, q[0]);
}"""


def compiled_words(arch):
    cubin = read_cubin(build(ACCESSES, arch), arch)
    code = cubin.named(".text.k")
    return [
        int.from_bytes(code[at : at + 16], "little") & words.OPERATION_MASK for at in range(0, len(code), 16)
    ]


@pytest.mark.parametrize("number", [75, 80, 86, 89, 90, 100, 103, 110, 120, 121])
def test_global_accesses_are_encoded_as_ptxas_encodes_them(number):
    arch, found, made = Arch(number), compiled_words(f"sm_{number}"), set()
    for word in found:
        address, value, offset = words.register_a(word), words.register_b(word), words.bits(word, 40, 23)
        uniform = words.bits(word, 64, 6) * encoding.needs_descriptor(arch)
        candidates = {
            "store": encoding.store(address, offset, value, uniform, arch),
            "add": encoding.add_64(address, offset, value, uniform, arch),
            "fetch": encoding.with_bits(
                encoding.fetch_add(value, address, uniform, arch), 16, 8, words.register_d(word)
            ),
            "descriptor": encoding.load_descriptor(words.register_d(word), arch),
        }
        made |= {name for name, each in candidates.items() if each & words.OPERATION_MASK == word}
    assert made == {"store", "add", "fetch"} | ({"descriptor"} if number >= 80 else set())


def segments(data):
    """Each loaded segment's flags and sections, by pyelftools."""
    file = ELFFile(io.BytesIO(data))
    sections = [each for each in file.iter_sections() if each["sh_flags"] & 2 and each["sh_size"]]
    return [
        (segment["p_flags"], [each.name for each in sections if segment.section_in_segment(each)])
        for segment in file.iter_segments("PT_LOAD")
    ]


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_the_writer_lays_a_cubin_out_as_nvidias_tools_do(arch, linked):
    for name in ("nest", "dev0", "misc-odd", "const0"):
        data = CASES[name].cubin(arch, linked)
        cubin = read_cubin(data, name)
        tables = elf.read_header(data, name).sections_at  # ptxas aligns them to 4, and the writer to 8
        assert CubinWriter(cubin).finish()[64:tables] == data[64:tables]
        writer = CubinWriter(cubin)
        for section in cubin.functions:
            writer.replace_code(section, cubin.contents(section) + bytes(384), {})
        assert segments(writer.finish()) == segments(data)


@pytest.mark.large
@pytest.mark.parametrize("version", ["12.4", "12.9"])
def test_cubins_of_older_toolkits(version, tmp_path):
    ptx = nvidia.nvcc(nvidia.CASES / "cfi" / "rec.cu", "-ptx").read_text()
    (tmp_path / "k.ptx").write_text(
        ptx.replace(ptx[ptx.index(".version") :].partition("\n")[0], ".version 8.4")
    )
    for arch in ("sm_80", "sm_90"):
        nvidia.run(nvidia.old_ptxas(version), f"-arch={arch}", "k.ptx", "-o", "k.cubin", cwd=tmp_path)
        plain = (tmp_path / "k.cubin").read_bytes()
        hardened, sites = harden_all([plain], count=True)[1][plain]
        assert [site.authentication for site in sites] == ["keyed-tag"]
        assert_disassembles(
            plain, hardened, sites, tmp_path, nvidia.run("nvdisasm", tmp_path / "k.cubin").stderr
        )
        assert (outputs(hardened, CASES["rec"].launch)["o"] == CASES["rec"].expected["o"]).all()
