"""A bounded store on disk. Whatever goes wrong with it costs time and nothing else."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cuwarden.program.module import digest

MAX_BYTES = 512 << 20
_CHECK = 20  # the length of a digest


def default_folder() -> Path:
    if chosen := os.environ.get("CUWARDEN_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("cuwarden")


@dataclass(frozen=True, slots=True)
class Cache:
    """Keys must cover the content and the tool versions that a value depends on."""

    folder: Path
    max_bytes: int = MAX_BYTES

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        path = self.folder / "cache-1.sqlite"
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(path, timeout=5)) as database, database:
                database.execute("PRAGMA synchronous = OFF")  # entries carry a checksum
                database.execute(
                    "CREATE TABLE IF NOT EXISTS entry (key BLOB PRIMARY KEY, made REAL, value BLOB)"
                )
                yield database
        except sqlite3.DatabaseError as error:
            if not isinstance(error, sqlite3.OperationalError):  # corrupt, as opposed to busy or read-only
                path.unlink(missing_ok=True)
            raise

    def get(self, keys: Collection[bytes]) -> dict[bytes, bytes]:
        found = {}
        with contextlib.suppress(OSError, sqlite3.Error), self._database() as database:
            for key in keys:
                for (stored,) in database.execute("SELECT value FROM entry WHERE key = ?", (key,)):
                    if isinstance(stored, bytes) and stored[:_CHECK] == digest(key, stored[_CHECK:]):
                        found[key] = zlib.decompress(stored[_CHECK:])
        return found

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        packed = {key: zlib.compress(value, 1) for key, value in entries.items()}
        rows = [(key, time.time(), digest(key, value) + value) for key, value in packed.items()]
        with contextlib.suppress(OSError, sqlite3.Error), self._database() as database:
            database.executemany("INSERT OR REPLACE INTO entry VALUES (?, ?, ?)", rows)
            pages, free, size = (
                database.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            if (pages - free) * size > self.max_bytes:
                older_half = (
                    "SELECT key FROM entry ORDER BY made LIMIT (SELECT (count(*) + 1) / 2 FROM entry)"
                )
                database.execute(f"DELETE FROM entry WHERE key IN ({older_half})")
