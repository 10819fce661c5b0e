"""Walks any input down to its images."""

from __future__ import annotations

import io
import itertools
import mmap
import os
import posixpath
import select
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, TypeAlias

from cuwarden.binaries import archives, elf, fatbin, host, snapshot
from cuwarden.binaries.allowance import Allowance, OverdrawnError
from cuwarden.binaries.cubin import read_cubin
from cuwarden.binaries.image import Buffer, Image, ImageKind, Payload, Skipped
from cuwarden.binaries.sniff import Format, decode, sniff
from cuwarden.binaries.triton import TritonMetadata, read_metadata
from cuwarden.errors import InputError
from cuwarden.isa.arch import Arch

MAX_NESTING = 8
"""Archives inside archives."""
MAX_PIPED_BYTES = 512 << 20
"""What comes through a pipe is held in memory, and may have no end."""
_WRITER_WAIT = 2.0  # seconds for a named pipe's writer to open it
_MAP_FROM = 1 << 20  # a mapping holds a file descriptor, and a cache folder has thousands of small files
_DEVICE_SUFFIXES = (".cubin", ".fatbin", ".ptx", snapshot.SUFFIX)
_HOST_SUFFIXES = (".o", ".a", ".so", ".whl")


@dataclass(frozen=True, slots=True)
class Text:
    """PTX, a listing or CUDA source. It takes a parser or a compiler to find its images."""

    id: str
    format: Format
    text: str
    triton: TritonMetadata | None = None


@dataclass(frozen=True, slots=True)
class Source:
    """CUDA C++ that the user named. `path` is None for bytes."""

    id: str
    path: Path | None
    data: bytes


@dataclass(frozen=True, slots=True, eq=False)
class Fatbin:
    id: str
    data: Buffer


Found: TypeAlias = Image | Text | Source | Fatbin | Skipped


@dataclass(frozen=True, slots=True)
class _File:
    id: str
    allowance: Allowance
    path: Path | None = None
    named: bool = False
    """Given by the user, as opposed to met in a folder or an archive."""
    metadata: Callable[[], TritonMetadata | None] = lambda: None
    depth: int = 0


def discover(source: Path | bytes, name: str) -> Iterator[Found]:
    """Damage is yielded, not raised, so that what is sound around it is still found."""
    allowance = Allowance()
    files: Iterable[tuple[str, Iterable[Found]]]
    if isinstance(source, bytes):
        allowance.stored = len(source)
        files = [(name, _guarded(lambda: source, _File(name, allowance, named=True)))]
    elif os.path.isdir(source):  # noqa: PTH112 - Path.is_dir raises where this answers False
        files = _folder(source, name, allowance)
    else:
        files = [(name, _path(source, name, allowance, named=True))]
    for where, contents in files:
        try:
            yield from [_counted(each, allowance) for each in contents]
        except OverdrawnError as error:
            yield Skipped(where, f"{error}; reading stopped here", damaged=True)
            return


def _counted(found: Found, allowance: Allowance) -> Found:
    if isinstance(found, Image):
        allowance.spend_on(found)
    else:
        allowance.spend(len(found.text) if isinstance(found, Text) else 0, is_text=True)
    return found


def _without_waiting(path: str, flags: int) -> int:
    """Opening a named pipe would otherwise wait for ever for a writer."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _piped(file: BinaryIO, where: str) -> bytes:
    if os.name == "posix":
        waiting = select.poll()
        waiting.register(file, select.POLLIN)
        waiting.poll(_WRITER_WAIT * 1000)
        os.set_blocking(file.fileno(), True)
    data = io.BytesIO()
    while chunk := file.read(_MAP_FROM):
        if data.write(chunk) and data.tell() > MAX_PIPED_BYTES:
            raise InputError(where, f"the pipe gave over {MAX_PIPED_BYTES >> 20} MiB; save it to a file")
    if not data.tell():
        raise InputError(where, "nothing was written to the pipe")
    return data.getvalue()


def _read(path: Path, where: str, may_be_pipe: bool = False) -> Buffer:
    try:
        with open(path, "rb", opener=_without_waiting) as file:
            info = os.fstat(file.fileno())
            if stat.S_ISFIFO(info.st_mode) and may_be_pipe:
                return _piped(file, where)
            if not stat.S_ISREG(info.st_mode):
                raise InputError(where, "is a device or a pipe, not a file")
            if info.st_size < _MAP_FROM:
                return file.read(info.st_size + 1)
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError) as error:
        raise InputError(where, f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _path(path: Path, name: str, allowance: Allowance, named: bool = False) -> Iterator[Found]:
    def metadata() -> TritonMetadata | None:
        beside, where = path.with_suffix(".json"), f"{posixpath.splitext(name)[0]}.json"
        return read_metadata(bytes(_read(beside, where)), where) if os.path.isfile(beside) else None  # noqa: PTH113

    def read() -> Buffer:
        data = _read(path, name, may_be_pipe=named)
        allowance.stored += len(data)
        return data

    again = path if os.path.isfile(path) else None  # noqa: PTH113 - a pipe cannot be read twice
    return _guarded(read, _File(name, allowance, again, named, metadata))


def _folder(root: Path, name: str, allowance: Allowance) -> Iterator[tuple[str, Iterable[Found]]]:
    """Each file once, however many links lead to it: `libk.so` and `libk.so.1` are one library."""
    seen: set[tuple[int, int]] = set()
    pending, links = [(root, name.rstrip("/"))], list[tuple[Path, str]]()
    while pending or links:
        path, where = pending.pop() if pending else links.pop(0)
        try:
            info = path.stat()
            if (info.st_dev, info.st_ino) in seen:
                continue
            seen.add((info.st_dev, info.st_ino))
            children = sorted(path.iterdir()) if stat.S_ISDIR(info.st_mode) else []
        except OSError as error:
            # A dangling link is common in build folders, and hides nothing unless it is named like code.
            harmless = (
                isinstance(error, FileNotFoundError) and path.suffix not in _DEVICE_SUFFIXES + _HOST_SUFFIXES
            )
            yield where, [Skipped(where, f"cannot be read: {error.strerror}", damaged=not harmless)]
            continue
        links += [(child, f"{where}/{child.name}") for child in children if child.is_symlink()]
        pending += [
            (child, f"{where}/{child.name}") for child in reversed(children) if not child.is_symlink()
        ]
        if stat.S_ISREG(info.st_mode):
            yield where, _path(path, where, allowance)
        elif not stat.S_ISDIR(info.st_mode) and path.suffix in _DEVICE_SUFFIXES + _HOST_SUFFIXES:
            yield where, [Skipped(where, "is a device or a pipe, not a file", damaged=True)]


def _guarded(read: Callable[[], Buffer], file: _File) -> Iterator[Found]:
    try:
        yield from _contents(read(), file)
    except InputError as error:
        yield Skipped.of(error)


def _contents(data: Buffer, file: _File) -> Iterator[Found]:
    found = sniff(data)
    suffix = posixpath.splitext(file.id)[1]
    if found is Format.CUBIN:
        yield replace(_cubin(data, file.id), triton=file.metadata())
    elif found in (Format.PTX, Format.LISTING, Format.DUMP):
        yield Text(file.id, found, decode(data), file.metadata())
    elif found is Format.LTO:
        yield Image(file.id, ImageKind.LTO, Arch(0), Payload(data))
    elif found is Format.SNAPSHOT:
        yield from snapshot.unpack(data, file.id, file.allowance)
    elif found in (Format.ARCHIVE, Format.ZIP):
        yield from _members(data, found, file)
    elif found is Format.FATBIN:
        yield from _spans(data, host.fatbin_run(data, 0, len(data), file.id), file.id)
    elif found is Format.EMPTY:
        if file.named or suffix in _DEVICE_SUFFIXES + _HOST_SUFFIXES:
            raise InputError(file.id, "the file is empty")
    elif found is Format.OTHER_TEXT:
        yield from _other_text(data, file, suffix)
    elif suffix in _DEVICE_SUFFIXES and found is Format.OTHER_BINARY:
        raise InputError(file.id, f"damaged: it is named like a {suffix} file, and does not start like one")
    else:
        yield from _spans(data, host.device_code(data, found is Format.HOST_ELF, file.id), file.id)


def _other_text(data: Buffer, file: _File, suffix: str) -> Iterator[Found]:
    text = decode(data) if file.named or suffix in _DEVICE_SUFFIXES else ""
    if file.named and (suffix == ".cu" or ("__global__" in text and ".entry" not in text)):
        yield Source(file.id, file.path, bytes(data))
    elif suffix == ".ptx" or ".entry" in text:
        yield Text(file.id, Format.PTX, text)  # for the parser to say what is wrong with it
    elif suffix in _DEVICE_SUFFIXES:
        raise InputError(file.id, f"damaged: it is named like a {suffix} file, and holds text")
    elif suffix == ".cu":
        yield Skipped(file.id, "CUDA source is compiled only when it is named as an input")


def _cubin(data: Buffer, name: str) -> Image:
    return Image(name, ImageKind.SASS, read_cubin(bytes(data), name).arch, Payload(data))


def _members(data: Buffer, found: Format, file: _File) -> Iterator[Found]:
    if file.depth >= MAX_NESTING:
        raise InputError(file.id, f"archives are nested more than {MAX_NESTING} deep")
    if found is Format.ZIP:
        with archives.zip_members(data, file.path, file.id, file.allowance) as members:
            by_name = {member.name: member for member in members}
            yield from _each_member(iter(members), by_name, file)
    else:
        beside = _reader_beside(file.path.parent, file) if file.path else None
        yield from _each_member(archives.ar_members(data, file.id, beside), {}, file)


def _reader_beside(folder: Path, file: _File) -> Callable[[str], Buffer]:
    """For a thin archive. A file that it names many times is stored only once."""
    seen: set[str] = set()

    def read(name: str) -> Buffer:
        data = _read(folder / name, f"{file.id}!{name}")
        if (real := os.path.realpath(folder / name)) not in seen:
            seen.add(real)
            file.allowance.stored += len(data)
        file.allowance.spend(len(data))
        return data

    return read


def _each_member(
    members: Iterator[archives.Member], by_name: dict[str, archives.Member], file: _File
) -> Iterator[Found]:
    copies: dict[str, int] = {}
    for member in members:

        def metadata(name: str = member.name) -> TritonMetadata | None:
            beside = by_name.get(f"{posixpath.splitext(name)[0]}.json")
            return read_metadata(bytes(beside.read()), f"{file.id}!{beside.name}") if beside else None

        # `ar` keeps only the base name, so one archive can hold several `kernels.o`.
        copies[member.name] = copy = copies.get(member.name, 0) + 1
        name = f"{file.id}!{member.name}" + (f"({copy})" if copy > 1 else "")
        if archives.climbs(member.name):
            yield Skipped(name, "the member's name has `..`, which leads out of the archive", damaged=True)
            continue
        yield from _guarded(member.read, _File(name, file.allowance, metadata=metadata, depth=file.depth + 1))


def _spans(data: Buffer, spans: Iterator[host.Span | InputError], name: str) -> Iterator[Found]:
    """Fatbins and bare images are numbered through the file, so an id survives a change of architectures."""
    numbers = itertools.count(1)
    for span in spans:
        if isinstance(span, InputError):
            yield Skipped.of(span)
            continue
        where, part = f"{name}#{next(numbers)}", memoryview(data)[span.start : span.end]
        try:
            if span.format is Format.FATBIN:
                yield Fatbin(where, part)
                yield from _entries(part, where)
            elif elf.is_cubin(part):
                yield _cubin(part, where)
            else:
                yield Text(where, Format.PTX, decode(part))
        except InputError as error:
            yield Skipped.of(error)


def _entries(data: Buffer, where: str) -> Iterator[Found]:
    copies: dict[str, int] = {}
    for entry in fatbin.entries(data, 0, where):
        tag = f"{entry.arch}" if entry.kind is ImageKind.SASS else f"{entry.arch}.{entry.kind or 'other'}"
        copies[tag] = copy = copies.get(tag, 0) + 1
        name = f"{where}.{tag}" + (f"({copy})" if copy > 1 else "")
        if entry.kind is None:
            yield Skipped(name, f"a fatbin entry of the unknown kind {entry.raw_kind}", damaged=True)
        else:
            yield Image(name, entry.kind, entry.arch, entry.payload)
