"""Writes a file whole or not at all."""

from __future__ import annotations

import os
from pathlib import Path

from cuwarden.binaries.image import Buffer
from cuwarden.errors import UsageError


def write_atomically(path: Path, data: Buffer) -> None:
    try:
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe, which must not be replaced
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".cuwarden-{os.urandom(6).hex()}")
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None
