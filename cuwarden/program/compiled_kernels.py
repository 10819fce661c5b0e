"""Takes a Triton `CompiledKernel` as an input, without importing Triton."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any, Protocol, TypeGuard

from cuwarden.errors import InputError


class CompiledKernel(Protocol):
    @property
    def asm(self) -> Mapping[str, Any]: ...

    @property
    def metadata(self) -> Any: ...


def is_compiled_kernel(source: object) -> TypeGuard[CompiledKernel]:
    return isinstance(getattr(source, "asm", None), Mapping) and hasattr(source, "metadata")


def name_of(kernel: CompiledKernel) -> str:
    return f"<triton {getattr(kernel.metadata, 'name', 'kernel')}>"


def as_archive(kernel: CompiledKernel) -> bytes:
    """The files that Triton's cache holds for it, so that it reads exactly as its cache folder does."""
    if "cubin" not in kernel.asm:
        raise InputError(name_of(kernel), "it has no cubin; compile it for a CUDA target")
    metadata = kernel.metadata
    fields = metadata._asdict() if hasattr(metadata, "_asdict") else getattr(metadata, "__dict__", metadata)
    members = {suffix: kernel.asm[suffix] for suffix in ("cubin", "ptx") if suffix in kernel.asm}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for suffix, content in {**members, "json": json.dumps(fields, default=str)}.items():
            archive.writestr(f"kernel.{suffix}", content)
    return data.getvalue()
