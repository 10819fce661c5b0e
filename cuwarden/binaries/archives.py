"""The members of static libraries and wheels."""

from __future__ import annotations

import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cuwarden.binaries.image import Buffer
from cuwarden.errors import InputError

MAX_MEMBER_BYTES = 4 << 30
"""The most that one member of a wheel may unpack to."""
_MAX_RATIO, _RATIO_FROM = 500, 64 << 20  # libraries deflate by 2 to 10; a run of zeros by 1,000

_AR_MAGIC_SIZE, _AR_HEADER_SIZE = 8, 60
_AR_INDEXES = ("/", "/SYM64/", "/<ECSYMBOLS>/")


class Member(NamedTuple):
    name: str
    read: Callable[[], Buffer]


def ar_members(data: Buffer, where: str, read_beside: Callable[[str], Buffer] | None) -> Iterator[Member]:
    """GNU, BSD and Windows archives. A thin one names files, which `read_beside` fetches."""
    view, thin = memoryview(data), data[:7] == b"!<thin>"
    at, long_names = _AR_MAGIC_SIZE, b""
    while at < len(view):
        header = bytes(view[at : at + _AR_HEADER_SIZE])
        if header[58:] != b"`\n" or not header[48:58].strip().isdigit():
            raise InputError(where, f"damaged: no archive member starts at {at:#x}")
        name, size = header[:16].decode(errors="replace").rstrip(), int(header[48:58])
        at += _AR_HEADER_SIZE
        inline = not thin or name in (*_AR_INDEXES, "//")
        body = view[at : at + size * inline]
        if inline and len(body) < size:
            raise InputError(where, f"truncated: member {name} runs past the end of the archive")
        at += len(body) + len(body) % 2
        if name == "//":
            long_names = bytes(body).replace(b"\0", b"\n") + b"\n"
            continue
        if name in _AR_INDEXES:
            continue
        if name[:1] == "/" and name[1:].isdecimal():
            start = int(name[1:])
            name = long_names[start : long_names.find(b"\n", start)].decode(errors="replace")
        elif name[:3] == "#1/" and name[3:].isdecimal():
            length = int(name[3:])
            name, body = bytes(body[:length]).rstrip(b"\0").decode(errors="replace"), body[length:]
        name = name.removesuffix("/")
        if inline:
            yield Member(name, body.toreadonly)
        elif read_beside is None:
            raise InputError(where, "a thin archive holds only names, so it must be given by its path")
        else:
            yield Member(name, partial(read_beside, name))


_UNPACKING_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)
_ZIP_ERRORS = (*_UNPACKING_ERRORS, OSError, RuntimeError, ValueError, OverflowError)


@contextmanager
def zip_members(source: Buffer | Path, where: str) -> Iterator[list[Member]]:
    try:
        archive = zipfile.ZipFile(source if isinstance(source, Path) else io.BytesIO(source))
    except _ZIP_ERRORS as error:
        raise InputError(where, f"damaged or truncated zip archive ({error})") from None

    def read(info: zipfile.ZipInfo) -> bytes:
        place = f"{where}!{info.filename}"
        if info.file_size > min(MAX_MEMBER_BYTES, max(_RATIO_FROM, info.compress_size * _MAX_RATIO)):
            raise InputError(place, f"{info.compress_size:,} bytes claim to unpack to {info.file_size:,}")
        try:
            with archive.open(info) as member:
                return member.read(info.file_size + 1)
        except _ZIP_ERRORS as error:
            raise InputError(place, f"cannot be unpacked ({error})") from None

    with archive:
        infos = sorted(archive.infolist(), key=lambda info: info.filename)
        yield [Member(info.filename, partial(read, info)) for info in infos if info.filename[-1:] != "/"]
