"""Tells what a file is from its content."""

from __future__ import annotations

import json
import re
from enum import Enum, auto

from cuwarden.binaries import compression, elf, fatbin, snapshot
from cuwarden.binaries.image import Buffer

HEAD_BYTES = 1 << 18


class Format(Enum):
    CUBIN = auto()
    FATBIN = auto()
    HOST_ELF = auto()
    ARCHIVE = auto()
    ZIP = auto()
    TAR = auto()
    COMPRESSED = auto()
    PTX = auto()
    LISTING = auto()
    TRITON_LISTING = auto()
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
_TAR = re.compile(rb".{148}[ 0-7]{6}[ 0-7\0][ \0].{101}(?:ustar|\0{255})", re.DOTALL)
_ZIP_AFTER_SCRIPT = re.compile(rb"#![^\n]*\nPK\x03\x04")  # as `zipapp` writes it
# Comments, preprocessor lines and the warnings that NVIDIA's tools print before their output.
_PREAMBLE = re.compile(
    r"(?:\s+|//[^\n]*|#[^\n]*|member [^\n]*:|(?:nvdisasm|cuobjdump) (?:warning|info)[^\n]*"
    r"|/\*(?![0-9a-f]{4,}\*/).*?\*/)*+",
    re.DOTALL,
)
_OPENINGS = (
    (re.compile(r"\.version\b"), Format.PTX),
    (re.compile(r"Fatbin \w+ code:"), Format.DUMP),
    (re.compile(r"Function:\S+\s+(?:LBB\d+:\s+)?[-\d]{2}:"), Format.TRITON_LISTING),
    (
        re.compile(
            r"code for sm_|Function :|\.headerflags\b|\.elftype\b|\.section\s+\.text\.|\.text\.\S+:"
            r"|(?:\.target\s+sm_\w+\s+)?(?:[\w.$]+:\s+)*/\*[0-9a-f]{4,}\*/"
            r"|\.target\s+sm_\w+\s+(?:\.elftype|\.headerflags|\.section|//-----)"
        ),
        Format.LISTING,
    ),
)
# What is pasted along with a tool's output: the command before it, and the prompt after it.
_COMMAND = re.compile(r"\s*+(?:[^\n]{,200}?[$>%] ?)?(?:\S*[/\\])?(?:cuobjdump|nvdisasm)(?:\.exe)? [^\n]*")
_PROMPT = re.compile(r"\n[^\n;]{,200}[$>%]\s*\Z")


def _text(data: Buffer) -> str:
    text = str(data, json.detect_encoding(bytes(data[:4])), "replace").rstrip("\0")
    text = text.replace("\r\n", "\n") if "\r" in text else text  # the test is ten times as fast
    return text.replace("\n\ufeff", "\n")  # files joined end to end each bring their mark


def decode(data: Buffer) -> str:
    """Text as editors and shells save it: UTF-8, -16 or -32, with byte-order marks, CRLF, CR or trailing NULs."""
    return _text(data).replace("\r", "\n").replace("\n\ufeff", "\n")


def decode_ptx(data: Buffer) -> str:
    """For `ptxas` a lone CR ends no comment, so it ends a line only in a file that has no other line ends."""
    text = _text(data)
    return text if "\n" in text.rstrip() else decode(data)


def without_prompt(text: str) -> str:
    """A listing that was copied from a terminal. Lines keep their numbers."""
    if not (command := _COMMAND.match(text)):
        return text
    prompt = _PROMPT.search(text, max(command.end(), len(text) - 256))
    return "\n" * command[0].count("\n") + text[command.end() : prompt.start() if prompt else None]


def sniff(data: Buffer) -> Format:
    head = bytes(data[:HEAD_BYTES])
    if not head:
        return Format.EMPTY
    if elf.is_cubin(head):
        return Format.CUBIN
    for magic, found in _MAGICS:
        if head.startswith(magic):
            return found
    if compression.is_compressed(head):
        return Format.COMPRESSED
    if _TAR.match(head):
        return Format.TAR
    if _ZIP_AFTER_SCRIPT.match(head):
        return Format.ZIP
    text = without_prompt(decode(head))
    preamble = _PREAMBLE.match(text)
    start = preamble.end() if preamble else 0
    for opening, found in _OPENINGS:
        if opening.match(text, start):
            return found
    return Format.OTHER_BINARY if "\0" in text or not text else Format.OTHER_TEXT
