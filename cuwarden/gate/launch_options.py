"""What travels beside a kernel's code and decides how it runs: options for the driver, and Triton's metadata."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator

from cuwarden.binaries.image import Image
from cuwarden.diff.pairing import Pair

# These change what `ptxas` says or records, and not the code. Any other option may.
_HARMLESS = re.compile(
    r"--?(v|verbose|w|disable-warnings|Werror|warning-as-error|warn-[\w-]+|suppress-[\w-]+|lineinfo|generate-line-info)"
)


@functools.lru_cache(16)  # it is asked for every kernel of an image
def _jit_options(options: str) -> str:
    return " ".join(each for each in options.split() if not _HARMLESS.fullmatch(each)) or "none"


def _fields(launch: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition(" = ") for line in launch.splitlines())}


def differences(base: Image, head: Image) -> Iterator[str]:
    """What one side does not tell, as a bare PTX file or an older snapshot does not, is no difference."""
    if base.jit_options is not None and head.jit_options is not None:
        old, new = _jit_options(base.jit_options), _jit_options(head.jit_options)
        if old != new:
            yield f"options for the driver's compiler: {old} -> {new}"
    if base.triton and head.triton and base.triton.launch is not None and head.triton.launch is not None:
        before, after = _fields(base.triton.launch), _fields(head.triton.launch)
        for key in before | after:
            if before.get(key) != after.get(key):
                yield f"Triton's {key}: {before.get(key, 'the default')} -> {after.get(key, 'the default')}"


def _has_any(image: Image) -> bool:
    return _jit_options(image.jit_options or "") != "none" or bool(image.triton and image.triton.launch)


def _tells(image: Image) -> bool:
    return image.jit_options is not None or bool(image.triton and image.triton.launch is not None)


def notices(pairs: Iterable[Pair]) -> list[str]:
    """Where one side has options that the other, a snapshot, has no record of."""
    images = {(pair.base.image, pair.head.image) for pair in pairs if pair.base and pair.head}
    silent = {
        one.snapshot
        for both in images
        for one, other in (both, both[::-1])
        if one.snapshot and not _tells(one) and _has_any(other)
    }
    return [
        f"{name} records no options for the driver's compiler or Triton's launcher, so those were not compared;"
        " take the snapshot again"
        for name in sorted(silent)
    ]
