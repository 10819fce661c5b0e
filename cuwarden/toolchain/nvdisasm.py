"""Disassembles raw words, so that one start of `nvdisasm` serves many images."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from cuwarden.errors import ToolError
from cuwarden.isa import word as words
from cuwarden.isa.arch import Arch
from cuwarden.toolchain import programs

_LINE = re.compile(r"^[ \t]*/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", re.MULTILINE)
_REJECTED = re.compile(r"at address 0x([0-9a-fA-F]+)")
_NOP = 0x000FC000000000000000000000007918
_RETRIES = 8
_START_SECONDS, _WORDS_PER_SECOND = 20, 1000  # it starts in under a second, and lists 40,000 words in one
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=8388608"}
"""A tenth of its start goes to faulting in small pages for its tables."""
_RENAMED = {101: 110}  # CUDA 13 knows Thor only by its new number


def disassemble(
    batch: Sequence[int], arch: Arch, meanwhile: Callable[[], object] = lambda: None
) -> list[str | None]:
    """Each word's text, or None for a word that `nvdisasm` calls illegal."""
    target = f"SM{_RENAMED.get(arch.number, arch.number)}{arch.suffix if arch.suffix == 'a' else ''}"
    rejected, tuned = set[int](), {**_HUGE_PAGES, **os.environ}
    limit = _START_SECONDS + len(batch) // _WORDS_PER_SECOND
    with tempfile.TemporaryDirectory(prefix="cuwarden-") as folder:
        path = Path(folder, "words.bin")
        # One illegal word suppresses the whole listing, so those are blanked and the rest tried again.
        for _ in range(_RETRIES):
            kept = (_NOP if index in rejected else word for index, word in enumerate(batch))
            path.write_bytes(b"".join(word.to_bytes(words.SIZE, "little") for word in kept))
            outcome = programs.run(
                "nvdisasm",
                ["-b", target, "-ndf", path],
                timeout=limit,
                meanwhile=meanwhile,
                environment=tuned,
            )
            named = {int(address, 16) // words.SIZE for address in _REJECTED.findall(outcome.stderr)}
            if outcome.code == 0 or named <= rejected:
                break
            rejected |= named
    if outcome.code and "is not defined for option" in outcome.stderr:
        raise ToolError(
            f"{programs.find('nvdisasm')} does not know {arch}; run `pip install --upgrade nvidia-cuda-nvdisasm`,"
            f" or set {programs.setting('nvdisasm')} to a release that does"
        )
    if outcome.code:
        raise ToolError(f"nvdisasm failed on {arch} code: {outcome.complaint}")
    texts = {int(offset, 16) // words.SIZE: text for offset, text in _LINE.findall(outcome.stdout)}
    if batch and not texts:
        raise ToolError(f"nvdisasm listed none of {len(batch)} {arch} instructions")
    return [None if index in rejected else texts.get(index) for index in range(len(batch))]
