"""Takes a cubin or fatbin apart into the images to harden and those to drop, and puts it together again."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cuwarden.binaries import elf, fatbin, fatbin_writer
from cuwarden.binaries.cubin import read_cubin
from cuwarden.binaries.image import Image, ImageKind, Payload
from cuwarden.errors import InputError, UsageError
from cuwarden.program.artifact import Artifact, Input
from cuwarden.program.settings import Selection

FIRST_EXPERIMENTAL = 100
_NOT_SASS = {
    ImageKind.PTX: "the driver could compile it into code without checks",
    ImageKind.LTO: "it could be compiled into code without checks",
}
_WRONG_KIND = (
    "harden takes one cubin or one fatbin; `cuwarden extract` writes out those inside a library, "
    "and `nvcc -cubin` or `nvcc -fatbin` makes one from source"
)


@dataclass(frozen=True, slots=True)
class Dropped:
    """An image that the driver could have picked in place of a hardened one."""

    image: str
    kind: str
    arch: str
    reason: str


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    path: Path | None
    data: bytes
    entries: tuple[Image | Dropped, ...]

    @property
    def images(self) -> list[Image]:
        return [each for each in self.entries if isinstance(each, Image)]

    def rebuilt(self, images: Mapping[Image, bytes]) -> bytes:
        held = [images[each] if isinstance(each, Image) else None for each in self.entries]
        return (
            held[0] or b"" if elf.is_cubin(self.data) else fatbin_writer.rebuild(self.data, held, self.name)
        )


def _of_artifact(artifact: Artifact) -> bytes:
    if artifact.selection.kernels:
        raise UsageError("harden takes no kernel filter: the other kernels would be left without checks")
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
        path = Path(source.name) if Path(source.name).is_file() else None
        whole = path and _read(path)[2]
        if whole and not (elf.is_cubin(whole) or whole.startswith(fatbin.MAGIC)):
            raise InputError(source.name, _WRONG_KIND)
        return source.name, path, whole or _of_artifact(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return "<bytes>", None, bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"expected a path or bytes, and got {type(source).__name__}")
    try:
        return os.fspath(source), Path(source), Path(source).read_bytes()
    except OSError as error:
        raise InputError(os.fspath(source), f"cannot be read: {error.strerror}") from None


def _sorted_out(image: Image, selection: Selection) -> Image | Dropped:
    if image.kind in _NOT_SASS:
        reason = _NOT_SASS[image.kind]
    elif not Selection(archs=selection.archs).takes_image(image):
        reason = "--arch leaves it out, so it is not hardened"
    elif not image.arch.analysed:
        reason = "SASS outside sm_75 to sm_121 cannot be hardened"
    else:
        return image
    return Dropped(image.id, image.kind, str(image.arch), reason)


def open_container(source: Artifact | Input, selection: Selection) -> Container:
    if selection.kernels:
        raise UsageError("harden takes no kernel filter: the other kernels would be left without checks")
    name, path, data = _read(source)
    entries: list[Image | Dropped] = []
    if elf.is_cubin(data):
        arch = read_cubin(data, name).arch
        entries.append(_sorted_out(Image(name, ImageKind.SASS, arch, Payload(data)), selection))
    elif not data.startswith(fatbin.MAGIC):
        raise InputError(name, _WRONG_KIND)
    elif any(data[fatbin.extent(data, 0, name) :]):
        raise InputError(name, f"other data follows the fatbin: {_WRONG_KIND}")
    else:
        for number, each in enumerate(fatbin.entries(data, 0, name), 1):
            where, unknown = f"{name}#{number}", "what the driver makes of this kind of image is not known"
            entries.append(
                _sorted_out(Image(where, each.kind, each.arch, each.payload), selection)
                if each.kind
                else Dropped(where, f"kind {each.raw_kind}", str(each.arch), unknown)
            )
    if not any(isinstance(each, Image) for each in entries):
        has = ", ".join(dict.fromkeys(f"{each.kind} for {each.arch}" for each in entries)) or "no image"
        wanted = f"matches {selection}" if selection.archs else "is for sm_75 to sm_121"
        raise InputError(name, f"nothing to harden: no SASS {wanted}; it has {has}")
    return Container(name, path, data, tuple(entries))


def require_supported(container: Container, experimental: bool) -> None:
    newer = sorted({each.arch for each in container.images if each.arch.number >= FIRST_EXPERIMENTAL})
    if newer and not experimental:
        others = any(each.arch.number < FIRST_EXPERIMENTAL for each in container.images)
        raise UsageError(
            f"{container.name}: {', '.join(map(str, newer))} needs --experimental, because NVIDIA's finaliser can "
            f"undo a patch from sm_100 on{'; or leave those images out with --arch' * others}"
        )
    for image in container.images:
        if elf.read_header(image.read(), image.id).type == elf.ET_REL:
            raise InputError(
                image.id,
                "an unlinked object cannot be hardened, since other objects add callers and targets; "
                "link it first, with nvlink or nvcc -dlink",
            )
