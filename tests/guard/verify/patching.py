"""A small assembler, to write and to damage checks without the rewriter."""

import struct

from cuwarden.binaries.cubin import read_cubin
from cuwarden.isa import word as words

PT, RZ = 7, 255
NOT = 8
SLOW = 15 << 105 | 0x3F << 110
WAIT_ALL = 0x3F << 116
NOP = 0x7918 | SLOW
TRAP = 0x795C | 1 << 34 | 3 << 84 | SLOW
EXIT = 0x794D | PT << 87 | SLOW
ISETP, ISETP_REGISTER = 0x80C, 0x20C
EQ, NE, GT = 2, 5, 4


def field(word, low, count, value):
    mask = (1 << count) - 1
    return word & ~(mask << low) | (value & mask) << low


def guarded(word, predicate):
    return field(word, 12, 4, predicate)


def isetp(to, register, value, combined=PT, *, either=False, test=NE, form=ISETP):
    operands = register << 24 | value << 32 | PT << 68 | to << 81 | PT << 84 | combined << 87
    return form | PT << 12 | operands | either << 74 | test << 76 | SLOW


def mov(to, value):
    return 0x7802 | to << 16 | value << 32 | 0xF << 72 | SLOW


def copy(to, source):
    return 0x7202 | to << 16 | source << 32 | 0xF << 72 | SLOW


def from_uniform(to, source):
    return 0x7C02 | to << 16 | source << 32 | 0xF << 72 | 1 << 91 | SLOW


def p2r(to):
    return 0x7803 | to << 16 | RZ << 24 | 0x7F << 32 | SLOW


def r2p(source):
    return 0x7804 | source << 24 | 0x7F << 32 | SLOW


def branch(target, predicate=PT):
    """`target` is an offset, or a label of the same `append`."""
    return guarded(words.BRA | PT << 87 | SLOW, predicate), target


class Section:
    """One code section of a cubin, as a list of words that may grow."""

    def __init__(self, data, index):
        self.cubin, self.index = read_cubin(data, "patched"), index
        contents = self.cubin.contents(index)
        self.words = [int.from_bytes(contents[at : at + 16], "little") for at in range(0, len(contents), 16)]
        self._moved = {}

    def __getitem__(self, offset):
        return self.words[offset // 16]

    def __setitem__(self, offset, item):
        """An item is a word, or a word and the offset that it names."""
        word, target = item if isinstance(item, tuple) else (item, None)
        distance = 0 if target is None else (target - offset - 16) // 4
        for low, count in () if target is None else words.displacement_fields(word, self.cubin.arch):
            word, distance = field(word, low, count, distance), distance >> count
        self.words[offset // 16] = word

    def target(self, offset):
        return words.relative_target(self[offset], offset, self.cubin.arch)

    def detour(self, site, items):
        """Sends a site through `items`, in which a string is a label and `...` the site itself. Gives the labels."""
        start, labels, code = 16 * len(self.words), {}, []
        for item in items:
            if isinstance(item, str) or item is ...:
                labels[item] = start + 16 * len(code)
            if not isinstance(item, str):
                code.append((self[site], self.target(site)) if item is ... else item)
        code.append(branch(start + 16 * len(code)))
        self.words += [NOP] * len(code)
        for at, item in enumerate(code):
            self[start + 16 * at] = (
                (item[0], labels.get(item[1], item[1])) if isinstance(item, tuple) else item
            )
        self[site] = branch(start)
        self[site] |= WAIT_ALL
        self._moved[site] = labels[...]
        return labels

    def data(self):
        """The section goes to the end of the file, and the record of each jump table follows its branch."""
        data, cubin = bytearray(self.cubin.data), self.cubin
        info = cubin.sections[cubin.owned[self.index]["info"]]
        for old, new in self._moved.items():
            found = data.find(struct.pack("<II", old, 0), info.offset, info.offset + info.size)
            if found >= 0 and words.opcode(self[new]) in (words.BRX, words.BRXU):
                struct.pack_into("<I", data, found, new)
        data += bytes(-len(data) % 128)
        header = struct.unpack_from("<Q", data, 0x28)[0] + 64 * self.index
        struct.pack_into("<QQ", data, header + 24, len(data), 16 * len(self.words))
        return bytes(data + b"".join(word.to_bytes(16, "little") for word in self.words))
