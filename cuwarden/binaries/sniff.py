"""Tells what a file is from its content."""

from __future__ import annotations

import re
from enum import Enum, auto

from cuwarden.binaries import elf, fatbin, snapshot
from cuwarden.binaries.image import Buffer

HEAD_BYTES = 1 << 18


class Format(Enum):
    CUBIN = auto()
    FATBIN = auto()
    HOST_ELF = auto()
    ARCHIVE = auto()
    ZIP = auto()
    PTX = auto()
    LISTING = auto()
    DUMP = auto()
    """`cuobjdump`'s output, which may hold both PTX and listings."""
    LTO = auto()
    SNAPSHOT = auto()
    OTHER_TEXT = auto()
    OTHER_BINARY = auto()
    EMPTY = auto()


_MAGICS = (
    (elf.MAGIC, Format.HOST_ELF),
    (fatbin.MAGIC, Format.FATBIN),
    (b"!<arch>\n", Format.ARCHIVE),
    (b"!<thin>\n", Format.ARCHIVE),
    (b"PK\x03\x04", Format.ZIP),
    (b"PK\x05\x06", Format.ZIP),
    (b"\xed\x43\x4e\x7f", Format.LTO),
    (snapshot.MAGIC, Format.SNAPSHOT),
)
# Comments, preprocessor lines and the warnings that NVIDIA's tools print before their output.
_PREAMBLE = re.compile(
    r"(?:\s+|//[^\n]*|#[^\n]*|member [^\n]*:|(?:nvdisasm|cuobjdump) (?:warning|info)[^\n]*"
    r"|/\*(?![0-9a-f]{4,}\*/).*?\*/)*+",
    re.DOTALL,
)
_OPENINGS = (
    (re.compile(r"\.version\b"), Format.PTX),
    (re.compile(r"Fatbin \w+ code:"), Format.DUMP),
    (
        re.compile(
            r"code for sm_|Function :|\.headerflags\b|\.elftype\b|\.section\s+\.text\.|\.text\.\S+:"
            r"|(?:\.target\s+sm_\w+\s+)?(?:[\w.$]+:\s+)*/\*[0-9a-f]{4,}\*/"
            r"|\.target\s+sm_\w+\s+(?:\.elftype|\.headerflags|\.section|//-----)"
        ),
        Format.LISTING,
    ),
)


# With no byte-order mark, UTF-16 shows in the NUL beside the first character, which is ASCII in every format here.
_ENCODINGS = (
    (re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff"), "utf-32"),
    (re.compile(rb"\xff\xfe|\xfe\xff"), "utf-16"),
    (re.compile(rb"[\t\n\r -~]\0(?!\0\0)"), "utf-16-le"),
    (re.compile(rb"\0[\t\n\r -~](?!\0\0)"), "utf-16-be"),
)


def decode(data: Buffer) -> str:
    """Text as editors and shells save it: UTF-8 or UTF-16, with byte-order marks, CRLF, CR or trailing NULs."""
    encoding = next((name for opening, name in _ENCODINGS if opening.match(data)), "utf-8-sig")
    text = str(data, encoding, "replace").rstrip("\0")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n\ufeff", "\n")  # files joined end to end each bring their mark


def sniff(data: Buffer) -> Format:
    head = bytes(data[:HEAD_BYTES])
    if not head:
        return Format.EMPTY
    if elf.is_cubin(head):
        return Format.CUBIN
    for magic, found in _MAGICS:
        if head.startswith(magic):
            return found
    text = decode(head)
    preamble = _PREAMBLE.match(text)
    start = preamble.end() if preamble else 0
    for opening, found in _OPENINGS:
        if opening.match(text, start):
            return found
    return Format.OTHER_BINARY if "\0" in text or not text else Format.OTHER_TEXT
