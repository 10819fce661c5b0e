"""Takes a file apart into the images to harden and those to drop, and puts it together again."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeAlias

from cuwarden.binaries import archives, discovery, elf, fatbin, fatbin_writer, host, host_writer, wheel_writer
from cuwarden.binaries.allowance import Allowance, OverdrawnError
from cuwarden.binaries.cubin import read_cubin
from cuwarden.binaries.image import Buffer, Codec, Image, ImageKind, Payload, Skipped
from cuwarden.binaries.sniff import Format, sniff
from cuwarden.errors import InputError, UsageError
from cuwarden.guard.audit import audit
from cuwarden.program.artifact import Artifact, Input
from cuwarden.program.opening import kernel_names
from cuwarden.program.settings import Selection

FIRST_EXPERIMENTAL = 100
_NOT_SASS = {
    ImageKind.PTX: "the driver could compile it into code without checks",
    ImageKind.LTO: "it could be compiled into code without checks",
}
_WRONG_KIND = (
    "harden takes one cubin or one fatbin, a Linux shared library or executable, or a wheel; `cuwarden extract` "
    "writes out the images inside anything else, and `nvcc -cubin` or `nvcc -fatbin` makes one from source"
)
_WINDOWS = "Windows files cannot be hardened; `cuwarden extract` writes out the images inside, which can"
_UNLINKED = (
    "an unlinked object cannot be hardened, since other objects add callers and targets; "
    "link it first, with nvlink or nvcc -dlink"
)
_COPY = "an unlinked copy, from which the driver could link code without checks"
_UNKNOWN = "what the driver makes of this kind of image is not known"
_BARE = "it lies among the host's data outside any fatbin, where it can neither grow nor be dropped"
_NO_SASS = (
    "its kernels have no SASS for the architectures that are kept, so dropping its PTX would break them"
)

Hardened: TypeAlias = Mapping[Image, bytes]


@dataclass(frozen=True, slots=True)
class Dropped:
    """An image that the driver could have picked in place of a hardened one."""

    image: str
    kind: str
    arch: str
    reason: str


@dataclass(frozen=True, slots=True)
class Part:
    """A file, or a fatbin inside one."""

    entries: Sequence[Image | Dropped] = ()
    rebuilt: Callable[[Hardened], bytes | None] = lambda _: None
    """Gives None if nothing remains of it."""
    left: Sequence[Skipped] = ()
    """Code that can be neither hardened nor dropped, and why."""


@dataclass(frozen=True)
class Container:
    name: str
    path: Path | None
    data: bytes
    whole: Part

    @cached_property
    def images(self) -> list[Image]:
        return [each for each in self.whole.entries if isinstance(each, Image)]

    @property
    def dropped(self) -> tuple[Dropped, ...]:
        return tuple(each for each in self.whole.entries if isinstance(each, Dropped))

    def rebuilt(self, images: Hardened) -> bytes:
        return self.whole.rebuilt(images) or b""


def _of_artifact(artifact: Artifact) -> bytes:
    if damaged := [each for each in artifact.unread if each.damaged]:
        raise artifact.nothing_found(damaged)
    if len(artifact.fatbins) == 1:
        return bytes(artifact.fatbins[0].data)
    if artifact.fatbins or len(artifact.images) > 1:
        raise InputError(artifact.name, _WRONG_KIND)
    if not artifact.images:
        raise artifact.nothing_found(artifact.unread)
    return artifact.images[0].read()


def _read(source: Artifact | Input) -> tuple[str, Path | None, bytes]:
    if isinstance(source, Artifact):
        return (
            _read(source.name) if Path(source.name).is_file() else (source.name, None, _of_artifact(source))
        )
    if isinstance(source, bytes | bytearray | memoryview):
        return "<bytes>", None, bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"expected a path or bytes, and got {type(source).__name__}")
    try:
        return os.fspath(source), Path(source), Path(source).read_bytes()
    except OSError as error:
        raise InputError(os.fspath(source), f"cannot be read: {error.strerror}") from None


def _is_unlinked(image: Image | Dropped) -> bool:
    return isinstance(image, Image) and elf.read_header(image.read(), image.id).type == elf.ET_REL


def _held(entries: Sequence[Image | Dropped], images: Hardened) -> list[bytes | None]:
    return [images[each] if isinstance(each, Image) else None for each in entries]


class _Opener:
    def __init__(self, selection: Selection, profile: str) -> None:
        self._selection, self._profile = Selection(archs=selection.archs), profile

    def _sorted_out(self, image: Image) -> Image | Dropped:
        if image.is_copy:
            reason = _COPY
        elif image.kind in _NOT_SASS:
            reason = _NOT_SASS[image.kind]
        elif not self._selection.takes_image(image):
            reason = "--arch leaves it out, so it is not hardened"
        elif not image.arch.analysed:
            reason = "SASS outside sm_75 to sm_121 cannot be hardened"
        else:
            return image
        return Dropped(image.id, image.kind, str(image.arch), reason)

    def file(self, data: bytes, name: str) -> Part | None:
        """None for a kind of file that is not rewritten."""
        kind = sniff(data)
        if kind is Format.CUBIN:
            entries = [
                self._sorted_out(Image(name, ImageKind.SASS, read_cubin(data, name).arch, Payload(data)))
            ]
            part = Part(entries, lambda images: _held(entries, images)[0])
        elif kind is Format.FATBIN and not any(data[fatbin.extent(data, 0, name) :]):
            entries = [
                self._sorted_out(Image(f"{name}#{number}", each.kind, each.arch, each.payload))
                if each.kind
                else Dropped(f"{name}#{number}", f"kind {each.raw_kind}", str(each.arch), _UNKNOWN)
                for number, each in enumerate(fatbin.entries(data, 0, name), 1)
            ]
            part = Part(entries, lambda images: fatbin_writer.rebuild(data, _held(entries, images), name))
        else:
            return self._host(data, name) if kind is Format.HOST_ELF and host.is_linked(data) else None
        unlinked = next(filter(_is_unlinked, entries), None)
        return Part(left=[Skipped(unlinked.id, _UNLINKED)]) if isinstance(unlinked, Image) else part

    def _bare(self, data: Buffer, name: str) -> Image | Skipped:
        """A cubin that needs no check can stay as it is."""
        if elf.is_cubin(data):
            image = Image(name, ImageKind.SASS, read_cubin(bytes(data), name).arch, Payload(data))
            is_kept = self._sorted_out(image) is image and not _is_unlinked(image)
            if is_kept and not audit(bytes(data), profile=self._profile, advisories=False).unprotected:
                return image
        return Skipped(name, _BARE)

    def _host(self, data: bytes, name: str) -> Part:
        fatbins, bare, left = dict[host.Span, tuple[str, list[Image]]](), list[Image](), list[Skipped]()
        for number, span in enumerate(host.device_code(data, name), 1):
            if isinstance(span, InputError):
                raise span
            where, part = f"{name}#{number}", memoryview(data)[span.start : span.end]
            found = (
                list(discovery.fatbin_images(part, where, span.is_copy))
                if span.format is Format.FATBIN
                else [self._bare(part, where)]
            )
            images = [each for each in found if isinstance(each, Image)]
            if len(images) < len(found):
                left += (each for each in found if isinstance(each, Skipped))
            elif span.format is not Format.FATBIN:
                bare += images
            elif any(map(_is_unlinked, map(self._sorted_out, images))):
                left.append(Skipped(where, _UNLINKED))
            else:
                fatbins[span] = where, images
        for span in list(self._needing_their_ptx(fatbins)):
            left.append(Skipped(fatbins.pop(span)[0], _NO_SASS))
        entries = {span: list(map(self._sorted_out, images)) for span, (_, images) in fatbins.items()}
        has_zstd = any(each.payload.codec is Codec.ZSTD for _, images in fatbins.values() for each in images)

        def rebuilt(images: Hardened) -> bytes:
            replacements = {}
            for span, (where, _) in fatbins.items():
                old, held = memoryview(data)[span.start : span.end], _held(entries[span], images)
                replacements[span] = host_writer.Replacement(
                    where, partial(fatbin_writer.rebuild, old, held, where)
                )
            return host_writer.rebuild(data, replacements, name, has_zstd)

        return Part([*(each for group in entries.values() for each in group), *bare], rebuilt, left)

    def _needing_their_ptx(self, fatbins: Mapping[host.Span, tuple[str, list[Image]]]) -> Iterator[host.Span]:
        """Fatbins that keep no SASS, and whose PTX is no mere fallback for kernels that have SASS in another."""
        kept = {
            span: [each for each in images if self._sorted_out(each) is each]
            for span, (_, images) in fatbins.items()
        }
        numbers = {each.arch.number for group in kept.values() for each in group}
        native: set[str] | None = None
        for span, (_, images) in fatbins.items():
            usable = [
                each
                for each in images
                if each.kind is ImageKind.PTX and (not numbers or any(map(each.arch.ptx_runs_on, numbers)))
            ]
            if usable and not kept[span] and not (span.is_copy and numbers):
                if native is None:
                    native = {
                        name for group in kept.values() for each in group for name in kernel_names(each)[0]
                    }
                if not native.issuperset(kernel_names(usable[0])[0]):
                    yield span

    def wheel(self, data: bytes, name: str) -> Part:
        parts, left, allowance = dict[str, tuple[Buffer, Part]](), list[Skipped](), Allowance(len(data))
        with archives.zip_members(data, None, name, allowance) as members:
            if len({each.name for each in members}) < len(members):
                raise InputError(name, "damaged: two of its members have the same name")
            for member in members:
                contents, where = bytes(member.read()), f"{name}!{member.name}"
                part = self.file(contents, where)
                if part is None:
                    part = Part(left=list(_other_code(contents, where, allowance)))
                if part.entries:
                    parts[member.name] = contents, part
                left += part.left

        def rebuilt(images: Hardened) -> bytes:
            new = {member: part.rebuilt(images) for member, (_, part) in parts.items()}
            return wheel_writer.rebuild(
                data, {key: each for key, each in new.items() if each != parts[key][0]}, name
            )

        return Part([each for _, part in parts.values() for each in part.entries], rebuilt, left)


def _other_code(data: bytes, where: str, allowance: Allowance) -> Iterator[Skipped]:
    """Of a wheel's member that is not rewritten."""
    found = list(discovery.discover_member(data, where, allowance))
    if any(not isinstance(each, Skipped) for each in found):
        is_object = sniff(data) in (Format.HOST_ELF, Format.ARCHIVE)
        other = (
            _UNLINKED if is_object else "only cubins, fatbins, shared libraries and executables are rewritten"
        )
        yield Skipped(where, _WINDOWS if data.startswith(b"MZ") else other)
    yield from (each for each in found if isinstance(each, Skipped) and not each.harmless)


def open_container(source: Artifact | Input, selection: Selection, profile: str = "full") -> Container:
    if selection.filters_kernels:
        raise UsageError("harden takes no kernel filter: the other kernels would be left without checks")
    name, path, data = _read(source)
    opener = _Opener(selection, profile)
    try:
        whole = opener.wheel(data, name) if data.startswith(b"PK") else opener.file(data, name)
    except OverdrawnError as error:
        raise InputError(name, str(error)) from None
    if whole is None:
        reasons = {
            Format.HOST_ELF: _UNLINKED,
            Format.ARCHIVE: _UNLINKED,
            Format.FATBIN: f"other data follows the fatbin: {_WRONG_KIND}",
        }
        raise InputError(name, _WINDOWS if data.startswith(b"MZ") else reasons.get(sniff(data), _WRONG_KIND))
    container = Container(name, path, data, whole)
    for each in whole.left:
        if each.damaged or not container.images:
            raise InputError(each.where, each.reason)
    if not container.images:
        has = (
            ", ".join(dict.fromkeys(f"{each.kind} for {each.arch}" for each in container.dropped))
            or "no image"
        )
        wanted = f"matches {selection}" if selection.archs else "is for sm_75 to sm_121"
        raise InputError(name, f"nothing to harden: no SASS {wanted}; it has {has}")
    return container


def require_supported(container: Container, experimental: bool, allow_partial: bool) -> None:
    archs = sorted({each.arch for each in container.images})
    newer = [str(each) for each in archs if each.number >= FIRST_EXPERIMENTAL]
    if newer and not experimental:
        others = ",".join(str(each) for each in archs if each.number < FIRST_EXPERIMENTAL)
        raise UsageError(
            f"{container.name}: {', '.join(newer)} needs --experimental, because NVIDIA's finaliser can undo a "
            f"patch from sm_100 on{f'; or leave those images out with --arch {others}' if others else ''}"
        )
    if (left := container.whole.left) and not allow_partial:
        more = f" (and {len(left) - 1:,} more)" if len(left) > 1 else ""
        raise InputError(
            left[0].where, f"cannot be hardened: {left[0].reason}{more}; --allow-partial leaves it as it is"
        )
