"""The keyed tag of a return address, and the replacement of its key in finished code.

The mixing is four rounds of multiply, rotate and key, in one register. It has had no cryptanalysis.
"""

from __future__ import annotations

import hashlib
import secrets
import struct
from typing import TypeAlias

from cuwarden.binaries.cubin import Cubin
from cuwarden.errors import UsageError
from cuwarden.guard.rewrite import encoding
from cuwarden.isa import word as words

Key: TypeAlias = tuple[int, ...]

LOW, HIGH = 20, 21
"""Recursive functions return through this pair."""
_FACTORS = (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F)
_ROTATION = 15
_KEY = struct.Struct(f"<{len(_FACTORS) + 1}I")
_FIRST_FACTOR_AT = 2 * words.SIZE + 4


def round_keys(key: str | bytes | None) -> Key:
    """Fresh ones for None."""
    if key is None:
        return _KEY.unpack(secrets.token_bytes(_KEY.size))
    if not isinstance(key, str | bytes) or not key:
        raise UsageError("the key must be text or bytes, and not empty")
    secret = key.encode(errors="surrogateescape") if isinstance(key, str) else key
    return _KEY.unpack(hashlib.blake2b(secret, digest_size=_KEY.size, person=b"cuwarden tag").digest())


def tag(to: int, key: Key, context: int) -> list[int]:
    """Of the return address, the thread's index and one more register."""
    code = [encoding.read_special(to, encoding.TID_X), encoding.xor_number(to, to, key[0], LOW)]
    for number, (factor, part) in enumerate(zip(_FACTORS, key[1:], strict=True)):
        code.append(encoding.multiply_add(to, to, factor, LOW if number % 2 else context))
        code += [encoding.rotate(to, _ROTATION), encoding.xor_number(to, to, part)]
    return code


def rekeyed(cubin: Cubin, key: Key) -> bytes:
    """Every run of instructions that is a tag under some key gets this key. Nothing else changes."""
    data, needle = bytearray(cubin.data), struct.pack("<I", _FACTORS[0])
    for index in cubin.functions:
        code, start = cubin.contents(index), cubin.sections[index].offset
        found = code.find(needle, _FIRST_FACTOR_AT)
        while found >= 0:
            at, found = found - _FIRST_FACTOR_AT, code.find(needle, found + 1)
            places = range(at, at + len(tag(0, key, 0)) * words.SIZE, words.SIZE)
            old = [int.from_bytes(code[place : place + words.SIZE], "little") for place in places]
            register, old_key = (
                words.register_d(old[0]),
                tuple(words.bits(each, 32, 32) for each in old[1::3]),
            )
            pairs = zip(old, tag(register, old_key, words.bits(old[2], 64, 8)), strict=True)
            if not at % words.SIZE and not any((one ^ other) & words.OPERATION_MASK for one, other in pairs):
                for place, part in zip(places[1::3], key, strict=True):
                    struct.pack_into("<I", data, start + place + 4, part)
    return bytes(data)
