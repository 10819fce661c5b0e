"""Regenerates cuwarden/isa/sass_opcodes.txt by asking nvdisasm what every opcode is called.

    python -m tools.sweep_opcodes

Each of the 4096 opcodes is tried on each architecture with several operand fills, and bit 91 both ways. Those
that nvdisasm recognises are tried again with random fills. The words of nvJPEG and cuRAND are added.
Then each bit of a legal word is flipped, to find the bits beside the opcode that change the mnemonic.

A few formats are legal with so few fills that a run can miss them, so rows already in the table are kept.
"""

import random
import re
import sys
from collections import defaultdict

from tests import nvidia
from tests.isa.oracle import (
    FILLS,
    IDLE,
    UNIFORM_FORM,
    disassemble,
    library_words,
    mnemonic_of,
    random_fill,
    safe,
)

TABLE = nvidia.ROOT / "cuwarden" / "isa" / "sass_opcodes.txt"
RANDOM_FILLS = 48
FIELDS = range(16, 105)


def targets():
    """The names that `nvdisasm -b` takes, by number. A chip's `a` variant has all its opcodes."""
    names = sorted(set(re.findall(r"'(SM\d+a?)'", nvidia.run("nvdisasm", "--help").stdout)))
    return dict(sorted({int(name[2:].rstrip("a")): name for name in names}.items()))


def real_words(number):
    return [word for name in ("nvjpeg", "curand") for word in library_words(name, number)]


def sweep(number, target):
    """The text of every legal word that was tried."""
    rng = random.Random(number)
    forms = [opcode | form | IDLE for opcode in range(4096) for form in (0, UNIFORM_FORM)]
    words = [form | fill for form in forms for fill in FILLS]
    words += safe(form | random_fill(rng) for form in forms for _ in range(6))
    texts, unrecognised = disassemble(words + real_words(number), target)
    known = {*words, *texts} - unrecognised
    # Some formats are unrecognised with most fills. An operation's formats differ in bits 9 to 11.
    operations = {form & 0x1FF for form in known}
    words = safe(
        form | random_fill(rng) for form in forms if form & 0x1FF in operations for _ in range(RANDOM_FILLS)
    )
    texts |= disassemble(words, target)[0]
    return texts


def examples(texts):
    """The first word for each opcode and mnemonic."""
    return {(word & 0xFFF, mnemonic_of(text)): word for word, text in reversed(texts.items())}.values()


def explore(texts, others, target):
    """Adds the words that were legal on other architectures, and each example's neighbours."""
    texts |= disassemble(safe(others), target)[0]
    for _ in range(2):
        texts |= disassemble(safe(word ^ 1 << bit for word in examples(texts) for bit in FIELDS), target)[0]
    return texts


def spellings(opcode, names):
    """The opcode's mnemonics: `221` is FADD, and `221+81` with bit 81 set is FHADD."""
    deciding = [
        bit for bit in FIELDS if any(names.get(word ^ 1 << bit, name) != name for word, name in names.items())
    ]
    # Where two bits must change together, flipping one gives no legal word. Then one of them is enough.
    for bits in (deciding, *(sorted({*deciding, bit}) for bit in (91, *range(72, 91)))):
        found = {
            (f"{opcode:03x}" + "".join(f"+{bit}" for bit in bits if word >> bit & 1), name)
            for word, name in names.items()
        }
        if len(dict(found)) == len(found):
            return found
    sys.exit(f"no bits found that tell these apart: {sorted(found)}")


def read(path):
    """(architecture, spelling) to mnemonic."""
    lines = (line.split(": ") for line in path.read_text().splitlines()[1:])
    return {
        (int(number), spelling): name
        for name, opcodes, numbers in lines
        for spelling in opcodes.split()
        for number in numbers.split()
    }


def main():
    table = read(TABLE)
    swept = {(number, target): sweep(number, target) for number, target in targets().items()}
    others = [word for texts in swept.values() for word in examples(texts)]
    for (number, target), texts in swept.items():
        names = defaultdict(dict)
        for word, text in explore(texts, others, target).items():
            names[word & 0xFFF][word] = mnemonic_of(text)
        for opcode, found in names.items():
            for spelling, name in spellings(opcode, found):
                table[number, spelling] = name
    write(table)


def write(table):
    rows = defaultdict(list)
    for (number, spelling), name in sorted(table.items()):
        rows[name, spelling].append(number)
    grouped = defaultdict(list)
    for (name, spelling), numbers in sorted(rows.items()):
        grouped[name, " ".join(map(str, numbers))].append(spelling)
    release = re.search(r"release [\d.]+", nvidia.run("nvdisasm", "--version").stdout)[0]
    lines = [
        f"# Mnemonic: opcodes: architectures. Written by tools/sweep_opcodes.py from nvdisasm {release}."
    ]
    lines += [f"{name}: {' '.join(opcodes)}: {numbers}" for (name, numbers), opcodes in grouped.items()]
    TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
