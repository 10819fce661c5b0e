"""A cubin's kernels as `nvdisasm -plr` sees them: text, defs and uses, and each word's place in the file."""

import hashlib
import io
import re
from collections import defaultdict
from dataclasses import dataclass

from elftools.elf.elffile import ELFFile

from tests import nvidia
from tests.mutation.flow import Kernel, Line

_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]{4,})\*/\s+((?:@(!?\w+)\s+)?(\S+)\s*(.*?))\s*(?:\(\*.*\*\)\s*)?;")
_PREFIXES = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
_PURE = """IADD IADD3 VIADD IMAD IMNMX VIMNMX IABS ISETP LEA LOP3 SHF SEL PRMT SGXT FADD FMUL FFMA FMNMX FSEL FSETP"""
_ROLES = {
    **dict.fromkeys(_PURE.split(), "pure"),
    **dict.fromkeys(("LD", "LDG", "LDS", "LDL"), "load"),
    **dict.fromkeys(("ST", "STG", "STS", "STL"), "store"),
    **dict.fromkeys(("ATOM", "ATOMG", "ATOMS", "RED", "REDG"), "atomic"),
    **dict.fromkeys(("EXIT", "RET", "BRX", "BRXU", "BPT"), "exit"),
    **{"MOV": "copy", "BRA": "branch", "CALL": "call"},
}
_SPACES = {"LDG": "global", "STG": "global", "LDS": "shared", "STS": "shared"}
REGISTER_FIELDS = (16, 24, 32, 64)
PREDICATE_FIELDS = (12, 68, 77, 81, 84, 87)


@dataclass(frozen=True)
class Word:
    offset: int
    """In the file."""
    value: int

    def bits(self, low, count):
        return self.value >> low & (1 << count) - 1


@dataclass(frozen=True)
class Section:
    offset: int
    size: int
    header: int
    """The offset of its header in the file."""


@dataclass(frozen=True)
class Image:
    data: bytes
    arch: str
    sections: dict
    kernels: list
    """The `place` of each is this image."""
    fields: dict
    """By ("R" or "P", opcode bits), the fields that name such a register."""


def plain(text):
    """Without what only the scheduling bits or the listing's layout decide."""
    return " ".join(text.replace(".reuse", "").split())


def read(path):
    data = path.read_bytes()
    elf = ELFFile(io.BytesIO(data))
    sections = {
        each.name: Section(each["sh_offset"], each["sh_size"], elf["e_shoff"] + index * elf["e_shentsize"])
        for index, each in enumerate(elf.iter_sections())
    }

    def disassemble(to):
        (to / "listing").write_text(nvidia.run("nvdisasm", "-c", "-plr", "-lrm", "narrow", path).stdout)

    key = hashlib.sha256(data + str((nvidia.CUDA / "bin" / "nvdisasm").stat().st_size).encode()).hexdigest()[
        :20
    ]
    listing = (nvidia.made_once(f"liveness/{key}", disassemble) / "listing").read_text()
    image = Image(data, re.search(r"\.target\s+(sm_\w+)", listing)[1], sections, [], {})
    for part in re.split(r"\n\s*\.section\s+", listing)[1:]:
        name = part.partition(",")[0]
        if name.startswith(".text.") and "STO_CUDA_ENTRY" in part:
            image.kernels.append(_kernel(image, name, part))
    image.fields.update(_learn_fields(image.kernels))
    return image


def _kernel(image, section, listing):
    lines, labels, titles, columns = [], {}, [], {}
    for row in listing.splitlines():
        code, _, chart = row.partition("// |")
        if instruction := _INSTRUCTION.match(code):
            marks = [(columns.get(each.start()), each[0]) for each in re.finditer(r"[v^x]", chart)]
            offset = image.sections[section].offset + int(instruction[1], 16)
            word = Word(offset, int.from_bytes(image.data[offset : offset + 16], "little"))
            fresh = len(lines) in labels.values()
            lines.append(_line(instruction, [each for each in marks if each[0]], word, fresh))
        elif label := re.match(r"([\w.$]+):", code):
            labels[label[1]] = len(lines)
        elif re.search("GPR|PRED", chart):
            titles = [each.strip() for each in chart.split("|")]
        elif "#" in chart and not lines:
            for title, digits in zip(titles, re.finditer(r"# ?(\d*)", chart), strict=False):
                span = range(*digits.span(1))
                columns.update({at: f"{_PREFIXES[title]}{at - span.start}" for at in span})
    return Kernel(section.removeprefix(".text."), lines, labels, image)


def _line(instruction, marks, word, fresh):
    text, guard, opcode, rest = (plain(each or "") for each in instruction.group(2, 3, 4, 5))
    name, target = opcode.partition(".")[0], re.search(r"`\((.*)\)", rest)
    role = "barrier" if opcode.startswith("BAR.SYNC") else _ROLES.get(name, "other")
    if opcode.startswith("IMAD.MOV"):
        role = "copy"
    if guard == "!PT" or "32@" in rest:  # never runs; patched by the loader
        role = "other"
    if role in ("pure", "copy") and not set(re.findall(r"\bU?[RP]\d+", text)) <= dict(marks).keys():
        role = "other"  # the chart leaves out a register that it names
    return Line(
        text,
        opcode,
        tuple(rest.split(", ")),
        guard,
        frozenset(register for register, mark in marks if mark != "v"),
        frozenset(register for register, mark in marks if mark != "^"),
        role,
        "" if "CONSTANT" in opcode else _SPACES.get(name, ""),
        target[1] if target and role in ("branch", "call") else "",
        fresh,
        word,
    )


def _learn_fields(kernels):
    """A field names a register if, wherever its opcode occurs, the text has the register of that number."""
    held, refuted = defaultdict(set), defaultdict(set)
    for line in {each.place.value: each for kernel in kernels for each in kernel.lines}.values():
        for letter, fields, width in (("R", REGISTER_FIELDS, 8), ("P", PREDICATE_FIELDS, 3)):
            named = set(map(int, re.findall(rf"\b{letter}(\d+)", line.text)))
            key = letter, line.place.bits(0, 12)
            for low in fields:
                number = line.place.bits(low, width)
                if number in named and not re.search(rf"U{letter}{number}\b", line.text):
                    held[key].add(low)
                elif number not in named and number != (1 << width) - 1:
                    refuted[key].add(low)
    return {key: fields - refuted[key] for key, fields in held.items()}
