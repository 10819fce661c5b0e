"""Builds that keep both the PTX and the cubin: one `nvcc -cubin` as a user would run it, or one Triton compile."""

from __future__ import annotations

import importlib.metadata
import json
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cuwarden.errors import InputError, ToolError
from cuwarden.isa.arch import Arch
from cuwarden.toolchain import programs


@dataclass(frozen=True, slots=True)
class Product:
    ptx: bytes
    cubin: bytes
    metadata: bytes = b""
    """Triton's `NAME.json`."""


def nvcc_identity() -> str:
    """Covers the programs that `nvcc` starts, which separate wheels supply, and the flags that it inherits."""
    home = programs.find("nvcc").resolve().parent
    parts = (
        home / "ptxas",
        home.parent / "nvvm" / "bin" / "cicc",
        home.parent / "include" / "cuda_runtime.h",
    )
    stamps = [(info.st_size, info.st_mtime_ns) for part in parts if part.exists() for info in [part.stat()]]
    inherited = sorted(item for item in os.environ.items() if item[0].startswith("NVCC_"))
    return repr((programs.identity("nvcc"), stamps, inherited))


def triton_identity() -> str:
    try:
        version = importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        raise ToolError("Triton was not found; install cuwarden's `triton` extra") from None
    return repr((version, sorted(item for item in os.environ.items() if item[0].startswith("TRITON_"))))


def build_with_nvcc(folder: Path, name: str, arch: Arch, flags: Sequence[str], where: str) -> Product:
    """`nvcc -cubin -arch=ARCH FLAGS NAME`, run in `folder`, for CUDA or PTX. The caller vouches for `name`."""
    with tempfile.TemporaryDirectory(prefix="cuwarden-") as scratch:
        output = Path(scratch, "out.cubin")
        arguments = ["-cubin", f"-arch={arch}", *flags, "--keep", "--keep-dir", scratch, name]
        outcome = programs.run("nvcc", [*arguments, "-o", output], cwd=folder)
        ptx = [folder / name] if name.endswith(".ptx") else list(Path(scratch).glob("*.ptx"))
        if outcome.code or not output.exists() or len(ptx) != 1:
            raise InputError(where, f"nvcc failed for {arch}: {outcome.complaint}")
        return Product(ptx[0].read_bytes(), output.read_bytes())


def build_from_ptx(ptx: bytes, arch: Arch, flags: Sequence[str], where: str) -> Product:
    """Through `nvcc`, which knows which of its flags are meant for `ptxas`."""
    with tempfile.TemporaryDirectory(prefix="cuwarden-") as scratch:
        Path(scratch, "kernel.ptx").write_bytes(ptx)
        return build_with_nvcc(Path(scratch), "kernel.ptx", arch, flags, where)


def build_with_triton(
    source: Path, archs: Sequence[Arch], settings: Mapping[str, object], where: str
) -> list[Product]:
    """Runs the file in a child process, and compiles the last `@triton.jit` function that it defines."""
    with tempfile.TemporaryDirectory(prefix="cuwarden-") as scratch:
        request = {**settings, "source": str(source.absolute()), "archs": [arch.number for arch in archs]}
        Path(scratch, "request.json").write_text(json.dumps(request, default=str))
        child = Path(__file__).with_name("triton_child.py")
        outcome = programs.run(Path(sys.executable), ["-P", "-B", child, scratch], cwd=Path(scratch))
        if outcome.code:
            last = [line.strip() for line in outcome.stderr.splitlines() if line.strip()][-1:]
            raise InputError(where, f"Triton failed: {last[0] if last else outcome.complaint}")
        try:
            return [
                Product(
                    *(
                        Path(scratch, f"{arch.number}.{kind}").read_bytes()
                        for kind in ("ptx", "cubin", "json")
                    )
                )
                for arch in archs
            ]
        except OSError:
            raise InputError(where, "the file ended its process before Triton compiled it") from None
