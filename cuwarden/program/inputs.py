"""Turns what was found in an input into images: cuts dumps apart, and compiles what needs compiling."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path

from cuwarden.binaries.cubin import read_cubin
from cuwarden.binaries.discovery import Fatbin, Source, Text, discover
from cuwarden.binaries.image import Image, ImageKind, Payload, Skipped
from cuwarden.binaries.sniff import Format, decode, decode_ptx
from cuwarden.errors import InputError
from cuwarden.isa.arch import Arch
from cuwarden.program.opening import vetted
from cuwarden.toolchain import compilers
from cuwarden.toolchain.compile_database import DEFAULT_ARCH

Compiler = Callable[[Source], Iterable[Image | Skipped]]

MAX_LISTED_ZEROS = 128 << 20
"""Bytes of initialised data that the `.zero` lines of one input may stand for."""

_DUMP_PART = re.compile(r"^(?:member .*:\s*)?Fatbin (\w+) code:", re.MULTILINE)
_LISTING_START = re.compile(
    r"^[ \t]*(?:code for sm_|(?:\.target[ \t].*+\s++)?(?:\.headerflags[ \t].*+\s++)?\.elftype\b)",
    re.MULTILINE,
)
_LISTING_ARCH = re.compile(r"(?:code for|\.target)\s+sm_(\d{2,3})([af]?)\b|EF_CUDA_SM(\d{2,3})\b")
_HAS_CODE = re.compile(r"/\*[0-9a-f]{4,}\*/|Function :")


def read_input(
    source: Path | bytes,
    name: str,
    assemble: Sequence[Arch],
    assumed: Sequence[Arch],
    compiler: Compiler | None = None,
) -> list[Image | Fatbin | Skipped]:
    """`assumed` stands in for an architecture that the input does not state. CUDA source goes to `compiler`."""
    found, zeros = list(_read_input(source, name, assemble, assumed, compiler)), 0
    for each in found:
        if isinstance(each, Image) and each.is_listing and (zeros := zeros + _zeros(each)) > MAX_LISTED_ZEROS:
            reason = f"its listings stand for over {MAX_LISTED_ZEROS >> 20} MiB of zeros; give the cubins"
            return [Skipped(name, reason, damaged=True)]
    return found


def _zeros(listing: Image) -> int:
    from cuwarden.parsers.sass.listing import zero_bytes

    try:
        return zero_bytes(decode(listing.read()))
    except InputError:  # reported when the image is opened
        return 0


def _read_input(
    source: Path | bytes,
    name: str,
    assemble: Sequence[Arch],
    assumed: Sequence[Arch],
    compiler: Compiler | None,
) -> Iterator[Image | Fatbin | Skipped]:
    everything = [vetted(each) if isinstance(each, Text) else each for each in discover(source, name)]
    saved = {each.id for each in everything if isinstance(each, Image) and each.snapshot}
    for found in everything:
        if isinstance(found, Source):
            yield from (
                compiler(found) if compiler else _compiled(found, assemble or assumed or [DEFAULT_ARCH])
            )
            continue
        for each in _text_images(found, assumed) if isinstance(found, Text) else [found]:
            yield each
            if isinstance(each, Image) and each.kind is ImageKind.PTX:
                yield from _not_yet_assembled(each, assemble, saved)


def _not_yet_assembled(image: Image, archs: Sequence[Arch], saved: Set[str]) -> Iterator[Image | Skipped]:
    """A snapshot holds what `ptxas` made when it was taken, which today's `ptxas` must not replace."""
    source = image.id.removesuffix(f"#{image.arch}.ptx")
    if source != image.id and image.id in saved:  # compiled from CUDA source, once for each architecture
        for arch in archs:
            if f"{source}#{arch}" not in saved:
                reason = f"the snapshot has no code for {arch}; take it again with --assemble {arch}"
                yield Skipped(source, reason, damaged=True)
    else:
        yield from (_assembled(image, arch) for arch in archs if f"{image.id}#{arch}" not in saved)


def _compiled(source: Source, archs: Sequence[Arch]) -> Iterator[Image | Skipped]:
    for arch in archs:
        try:
            text = compilers.compile_cuda(source.path or source.data, arch, source.id)
        except InputError as error:
            yield Skipped.of(error)
        else:
            image = Image(f"{source.id}#{arch}.ptx", ImageKind.PTX, arch, Payload(text))
            yield image
            yield _assembled(replace(image, id=source.id), arch)


def _assembled(image: Image, arch: Arch) -> Image | Skipped:
    name = f"{image.id}#{arch}"
    if not image.arch.ptx_runs_on(arch.number):
        return Skipped(name, f"PTX for {image.arch} cannot be assembled for {arch}", damaged=True)
    # Code for one chip or family is assembled as such, whether or not the suffix was asked for.
    target = Arch(arch.number, arch.suffix or image.arch.suffix)
    try:
        cubin = compilers.assemble_ptx(decode_ptx(image.read()).encode("ascii", "replace"), target, image.id)
        read_cubin(cubin, name)
    except InputError as error:
        return Skipped.of(error)
    return Image(name, ImageKind.SASS, target, Payload(cubin), triton=image.triton)


def _cut(text: str, pattern: re.Pattern[str], first_line: int = 1) -> Iterator[tuple[int, str]]:
    """Pieces that each start at a match, with their first line numbers."""
    starts = sorted({0, *(match.start() for match in pattern.finditer(text))})
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        yield first_line, text[start:end]
        first_line += text.count("\n", start, end)


def _pieces(found: Text) -> Iterator[tuple[Format, int, str]]:
    from cuwarden.parsers.ptx.outline import split_modules

    for line, part in _cut(found.text, _DUMP_PART) if found.format is Format.DUMP else [(1, found.text)]:
        banner = _DUMP_PART.match(part)
        if found.format is Format.PTX or (banner and banner[1] == "ptx" and ".version" in part):
            yield from ((Format.PTX, line + first - 1, text) for first, text in split_modules(part))
        else:
            listings = _cut(part, _LISTING_START, line)
            yield from ((Format.LISTING, first, text) for first, text in listings if _HAS_CODE.search(text))


def _text_images(found: Text, assumed: Sequence[Arch]) -> Iterator[Image | Skipped]:
    pieces = list(_pieces(found))
    if not pieces and found.format is Format.PTX:
        yield Skipped(found.id, "holds no PTX module", damaged=True)
    for number, (kind, line, text) in enumerate(pieces, 1):
        name = f"{found.id}#{number}" if len(pieces) > 1 else found.id
        is_listing = kind is Format.LISTING
        try:
            arch = _listing_arch(text, name, assumed) if is_listing else _ptx_arch(text, found.id, line)
        except InputError as error:
            yield Skipped.of(error)
        else:
            image_kind = ImageKind.SASS if is_listing else ImageKind.PTX
            yield Image(name, image_kind, arch, Payload(text.encode()), is_listing, found.triton, line)


def _ptx_arch(text: str, where: str, line: int) -> Arch:
    from cuwarden.parsers.ptx.outline import outline

    try:
        return outline(text, where, line).arch
    except InputError:
        from cuwarden.parsers.ptx import parse_ptx

        parse_ptx(text, where, line)  # the grammar says better where the fault is
        raise


def _listing_arch(text: str, where: str, assumed: Sequence[Arch]) -> Arch:
    head = text[:4096]
    if match := _LISTING_ARCH.search(head):
        return Arch(int(match[1] or match[3]), match[2] or "a" * ("EF_CUDA_ACCELERATORS" in head))
    if len(assumed) != 1:
        raise InputError(where, "the listing does not say its architecture; give it with --arch")
    return assumed[0]
