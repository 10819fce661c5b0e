"""The table of relocation types, against the names that cuobjdump gives their numbers."""

import re
import struct

from cuwarden.binaries import elf, relocations
from cuwarden.binaries.cubin import read_cubin
from tests import nvidia

SOURCE = "".join(f"extern __device__ int v{n};" for n in range(130))
SOURCE += "__device__ int* table[] = {" + ",".join(f"&v{n}" for n in range(130)) + "};"


def test_fields_are_where_the_names_say(tmp_path):
    data = bytearray(nvidia.cubin(SOURCE, "sm_90", "-rdc=true").read_bytes())
    table = max(read_cubin(bytes(data), "").sections, key=lambda each: (each.type == elf.SHT_RELA, each.size))
    fields = {
        kind: field for kind in range(130) if (field := relocations.field(elf.Relocation(0, kind, 0, 0)))
    }
    for row, kind in enumerate([*fields, *sorted(relocations.NO_OPERAND)]):
        struct.pack_into("<QI", data, table.offset + 24 * row, 8 * kind, kind)
    (tmp_path / "k.cubin").write_bytes(data)
    listed = nvidia.run("cuobjdump", "-elf", tmp_path / "k.cubin").stdout
    rows = re.findall(r"^\s*(0x\w+)\s+v\d+\s+R_CUDA_(\w+)", listed, re.MULTILINE)
    names = {int(offset, 16) // 8: name for offset, name in reversed(rows)}
    assert all(names[kind].startswith("YIELD") for kind in relocations.NO_OPERAND)
    for kind, field in fields.items():
        name, numbers = names[kind], [int(each) for each in re.findall(r"\d+", names[kind])] or [64]
        part = "32@lo" if "_LO_" in name else "32@hi" if "_HI_" in name else "generic" * (name[0] == "G")
        width, low = numbers[0], numbers[-1] * (len(numbers) > 1)
        if "CONST_FIELD" in name:
            width -= 5  # the bank
        if len(numbers) == 3:
            width -= 8  # the low bits, which lie apart
        assert (field.low, field.width, field.part) == (low, width, part), (kind, name)
        assert ("CONST_FIELD" in name) == (kind in relocations.CONSTANT_FIELDS)
