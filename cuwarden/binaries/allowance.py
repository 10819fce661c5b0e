"""How much one input may unpack to in all: many members, each within its own limit, can add up to a bomb."""

from __future__ import annotations

from dataclasses import dataclass

from cuwarden.binaries.image import Image, ImageKind

RATIO = 500
"""Bytes for each byte that was read. cuSPARSE unpacks to 12 times what it stores."""
FREE_BYTES = 256 << 20
FREE_TEXT_BYTES = 16 << 20
"""Less, since a parsed line takes far more memory than its text."""
_ITEM_BYTES = 4096  # what an empty member or image counts for


class OverdrawnError(Exception):
    """No `InputError`, which would pass over one member and go on to the next."""


@dataclass(slots=True)
class Allowance:
    stored: int = 0
    unpacked: int = 0
    text: int = 0

    def spend(self, size: int, is_text: bool = False) -> None:
        self.unpacked += size + _ITEM_BYTES
        self.text += size * is_text
        earned = self.stored * RATIO
        if self.unpacked > FREE_BYTES + earned or self.text > FREE_TEXT_BYTES + earned:
            claimed = f"{self.stored:,} bytes claim to unpack to {self.unpacked:,} or more"
            raise OverdrawnError(f"{claimed}, as a decompression bomb does")

    def spend_on(self, image: Image) -> None:
        """An image that claims too much by itself is refused when it is read, and its neighbours are kept."""
        size = 0 if image.payload.oversized else image.payload.unpacked_size
        self.spend(size, image.kind is ImageKind.PTX or image.is_listing)
