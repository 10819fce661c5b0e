"""Writes a fatbin back with some of its images replaced and others left out."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from cuwarden.binaries import fatbin

_HEADER_SIZE_AT, _SIZE_AT = 6, 8  # in the fatbin's header
_SIZES_AT, _FLAGS_AT, _UNPACKED_AT = 4, 40, 56  # in an entry's
_COMPRESSED = 0x2000 | 0x8000


def rebuild(data: bytes, images: Sequence[bytes | None], where: str) -> bytes:
    """`images` has, for each entry, what it is to hold, or None to leave it out.

    An image that is unchanged stays as stored. Others are not compressed, which every driver reads.
    """
    at: int = struct.unpack_from("<H", data, _HEADER_SIZE_AT)[0]
    out, start = bytearray(data[:at]), at
    for entry, image in zip(fatbin.entries(data, 0, where), images, strict=True):
        header_size, padded = struct.unpack_from("<IQ", data, at + _SIZES_AT)
        if image is not None and image == entry.payload.unpack(where):
            out += data[at : at + header_size + padded]
        elif image is not None:
            header, body = bytearray(data[at : at + header_size]), image + bytes(-len(image) % 8)
            flags = struct.unpack_from("<Q", header, _FLAGS_AT)[0]
            struct.pack_into("<IQI", header, _SIZES_AT, header_size, len(body), 0)
            struct.pack_into("<Q", header, _FLAGS_AT, flags & ~_COMPRESSED)
            struct.pack_into("<Q", header, _UNPACKED_AT, 0)
            out += header + body
        at += header_size + padded
    struct.pack_into("<Q", out, _SIZE_AT, len(out) - start)
    return bytes(out)
