"""What nvdisasm says about instruction words: their text, and the registers that they read and write."""

import functools
import hashlib
import itertools
import random
import re
import struct
import tempfile
from pathlib import Path

from cuwarden.binaries.discovery import discover
from cuwarden.binaries.image import Image
from tests import nvidia

IDLE = 0x7000 | 0x000FC000_00000000 << 64
"""No guard, no stall and no scoreboard."""
UNIFORM_FORM = 1 << 91
REGISTERS = 8 << 16 | 16 << 24 | 24 << 32 | 32 << 64
TRUE_PREDICATES = 7 << 81 | 7 << 84 | 7 << 87
FILLS = (0, REGISTERS | TRUE_PREDICATES)
FRAGILE = (0x321, 0x322)
"""ALD and AST, for graphics. Some of their words match two patterns, which stops nvdisasm 13.5 altogether."""

NOT_STRAIGHT = re.compile(
    r"INVALID|\?|BRA|BRX|JM[PX]|CALL|RET|EXIT|BSSY|BSYNC|BREAK|WARPSYNC|KILL|BPT|LEPC|COLL|RTT|NANOTRAP|__HIR"
)
INSTRUCTION = re.compile(r"^\s*/\*([0-9a-f]{4,})\*/\s+([^.\s].*?)\s*;", re.MULTILINE)


def sections(cubin):
    """Each section's name, with its offset in the file and its size."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    count, names = struct.unpack_from("<HH", cubin, 0x3C)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + 64 * index) for index in range(count)]
    starts = [headers[names][1] + name for name, _, _ in headers]
    return {
        cubin[start : cubin.index(0, start)].decode(): (offset, size)
        for start, (_, offset, size) in zip(starts, headers, strict=True)
    }


def code_words(path):
    return words_of(path.read_bytes())


def words_of(cubin):
    return [
        int.from_bytes(cubin[at : at + 16], "little")
        for name, (offset, size) in sections(cubin).items()
        if name.startswith(".text.")
        for at in range(offset, offset + size, 16)
    ]


def random_fill(rng):
    """Sparse as often as dense, since most fields have illegal values."""
    bits = rng.getrandbits(105)
    for _ in range(rng.randrange(4)):
        bits &= rng.getrandbits(105)
    return (bits | rng.choice(FILLS)) & ~0xFFFF & ~UNIFORM_FORM


def safe(words):
    return [word for word in words if word & 0xFFF not in FRAGILE]


def varied(words):
    """One word for each opcode, set of modifier bits, and choice of registers that are RZ."""
    zeros = (16, 24, 32, 64)
    keys = ((w & 0xFFF, w >> 72 & 0x1FFFFFFFF, *(w >> at & 0xFF == 0xFF for at in zeros)) for w in words)
    return list(dict(zip(keys, words, strict=True)).values())


def library_cubins(name, number):
    return [path for path in nvidia.extracted(name, "elf") if re.search(rf"\.sm_{number}[af]?\.", path.name)]


def sampled_cubins(name, number, count=60):
    """A seeded sample of a library's cubins. cuobjdump finds none of cuFFT's, so our reader unpacks them."""
    found = discover(nvidia.library(name), name)
    images = [i for i in found if isinstance(i, Image) and i.kind == "sass" and i.arch.number == number]
    chosen = random.Random(number).sample(images, min(count, len(images)))
    return [image.payload.unpack(name) for image in chosen]


def library_words(name, number):
    return varied([word for path in library_cubins(name, number) for word in varied(code_words(path))])


def random_words(opcodes, seed, count):
    """Words with random modifiers, whose registers lie far enough apart to tell every operand's width."""
    rng = random.Random(seed)
    registers = 0xFFFFFF << 16 | 0xFF << 64
    return safe(
        opcode | form | IDLE | random_fill(rng) & ~registers | 8 << 16 | 24 << 24 | b << 32 | c << 64
        for opcode in opcodes
        for form in (0, UNIFORM_FORM)
        for _ in range(count)
        for b, c in [rng.choice([(40, 56), (40, 56), (40, 255), (255, 255)])]
    )


def mnemonic_of(text):
    return re.match(r"(?:@\S+\s+)?(\w+)", text)[1]


def pack(words):
    return b"".join(word.to_bytes(16, "little") for word in words)


def disassemble(words, target):
    """The text of each legal word, and the words whose operation nvdisasm does not recognise."""
    words, unrecognised = list(dict.fromkeys(words)), set()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "words"
        while words:
            path.write_bytes(pack(words))
            done = nvidia.run("nvdisasm", "-b", target, path, check=False)
            if done.returncode == 0:
                listed = INSTRUCTION.findall(done.stdout)
                return {words[int(at, 16) // 16]: text for at, text in listed}, unrecognised
            errors = re.findall(r"error\s*: (.*) at address 0x(\w+)", done.stderr)
            assert errors, done.stderr[-2000:]
            reasons = {words[int(at, 16) // 16]: reason for reason, at in errors}
            unrecognised |= {word for word, reason in reasons.items() if "Unrecognized operation" in reason}
            words = [word for word in words if word not in reasons]
    return {}, unrecognised


def life_ranges(listing):
    """(text, word, defs, uses) for each instruction in the output of `nvdisasm -c -hex -plr -lrm narrow`."""
    prefixes = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
    lines, header, columns, found = listing.splitlines(), None, {}, []
    for line, following in itertools.pairwise(lines):
        left, _, table = line.partition("// |")
        if re.search(r"GPR|PRED", table):
            header = [table]
        elif header:
            header.append(table)
            if "#" in table:
                columns, start = {}, 0
                for title in header[0].split("|"):
                    for at in range(start, start + len(title)):
                        if table[at].isdigit():
                            number = int("".join(row[at] for row in header[1:]).strip())
                            columns[at] = f"{prefixes[title.strip()]}{number}"
                    start += len(title) + 1
                header = None
        elif match := INSTRUCTION.match(left):
            low, high = (int(re.search(r"/\* 0x(\w{16}) \*/", half)[1], 16) for half in (line, following))
            marks = following.partition("// |")[2]
            defs, uses = (
                {columns[mark.start()] for mark in re.finditer(kind, marks)} for kind in (r"[\^x]", "[vx]")
            )
            found.append((match[2], high << 64 | low, defs, uses))
    return found


def listing(program, *arguments):
    """A program's output for the file that is its last argument, kept in `build/`."""
    key = hashlib.sha256(repr((program, arguments[:-1], _version())).encode() + arguments[-1].read_bytes())

    def fill(folder):
        (folder / "text").write_text(nvidia.run(program, *arguments).stdout)

    return (nvidia.made_once(f"listings/{key.hexdigest()[:20]}", fill) / "text").read_text()


@functools.cache
def _version():
    return sorted(path.name for path in nvidia.CUDA.parent.parent.glob("nvidia_cuda_*.dist-info"))


def life_ranges_of(path):
    return life_ranges(listing("nvdisasm", "-c", "-hex", "-plr", "-lrm", "narrow", path))


def life_ranges_of_forms(words, arch):
    """nvdisasm's life ranges for one word of each form. They replace a long kernel's instructions."""
    forms = {
        form_of(text): word
        for word, text in disassemble(words, arch.replace("sm_", "SM"))[0].items()
        if not NOT_STRAIGHT.search(text)
    }
    chosen, found = list(forms.values()), []
    body = 'for (int i = 0; i < 1024; i++) asm volatile("pmevent 1;");'
    host = nvidia.cubin(f'extern "C" __global__ void k() {{ _Pragma("unroll") {body} }}', arch).read_bytes()
    offset = sections(host)[".text.k"][0] + 32
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "words.cubin"
        for start in range(0, len(chosen), 1000):
            code = pack(chosen[start : start + 1000])
            path.write_bytes(host[:offset] + code + host[offset + len(code) :])
            found += life_ranges_of(path)[2 : 2 + len(code) // 16]
    assert [word for _, word, _, _ in found] == chosen
    return found


def form_of(text):
    """The text without its guard, numbers and signs: one form has one set of widths."""
    mnemonic, _, operands = re.sub(r"^@\S+\s+|\.reuse", "", text).partition(" ")
    operands = re.sub(r"\b(U?[RPB])\d+", r"\1", re.sub(r"[-~!|]", "", operands))
    return mnemonic, re.sub(r"(?<![\w.])(0x\w+|\d[\d.e+]*)\b", "0", operands)
