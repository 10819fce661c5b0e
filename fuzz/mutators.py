"""Changes that keep most of an input valid, so that it gets past the first check."""

import re

_TOKEN = re.compile(rb'[\w%$]+|"[^"\n]*"|[^\w\s]')
_ODD_TOKENS = (
    b'0 1 -1 255 65536 4294967296 18446744073709551616 0x7fffffffffffffff 1e999 0f7FC00000 nan inf _ "" "*" "[" '
    b"[] {} () [[]] {1,2} [0] true null RZ PT URZ"
).split()
_EDGES = (
    0,
    1,
    2,
    3,
    4,
    8,
    16,
    0x7F,
    0x80,
    0xFF,
    0xFFFF,
    (1 << 31) - 1,
    (1 << 32) - 1,
    1 << 63,
    (1 << 64) - 1,
)


def in_place(data, rng, mutate, regions=None):
    """Keeps the length, and so every offset. `regions` are the ranges that may change."""
    data, size = bytearray(data), len(data)
    region = rng.choice(regions or [range(size), range(min(size, 256)), range(max(0, size - 2048), size)])
    width = rng.choice([1, 1, 2, 4, 8])
    at = region.start + rng.randrange(len(region)) // width * width
    old = bytes(data[at : min(at + width, region.stop)])
    if rng.random() < 0.4:
        new = mutate(old, len(old))
    else:
        near = int.from_bytes(old, "little") + rng.choice([-16, -1, 1, 16])
        new = (rng.choice([near, rng.choice(_EDGES), rng.randrange(40)]) % (1 << 64)).to_bytes(8, "little")
    data[at : at + len(old)] = (new + old[len(new) :])[: len(old)]
    return bytes(data)


def cut_or_in_place(data, rng, mutate):
    return data[: 1 + rng.randrange(len(data))] if rng.random() < 0.02 else in_place(data, rng, mutate)


def by_token(data, rng, mutate):
    lines = data.split(b"\n")
    at, other, choice = rng.randrange(len(lines)), rng.choice(lines), rng.random()
    line = lines[at]
    if choice < 0.1:
        lines[at] = b""
    elif choice < 0.2:
        lines.insert(at, other)
    elif choice < 0.3 or not (tokens := list(_TOKEN.finditer(line))):
        lines[at] = mutate(line or b" ", len(line) + 16)
    else:
        token = rng.choice(tokens)
        alike = [each for each in _TOKEN.findall(data) if each[:1].isalpha() == token[0][:1].isalpha()]
        new = rng.choice([rng.choice(alike), rng.choice(alike), rng.choice(_ODD_TOKENS), b""])
        # Dropping a token with its comma changes the number of operands and keeps the syntax.
        before = line[: token.start()] if new else line[: token.start()].rstrip(b", .")
        lines[at] = before + new + line[token.end() :]
    return b"\n".join(lines)
