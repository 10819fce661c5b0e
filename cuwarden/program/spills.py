"""Tells spills from other traffic to local memory, the way `ptxas -v` counts them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cuwarden.isa import word as words
from cuwarden.program.sass_code import LocalAccess, TextCode, WordCode

FIRST_MARKING_TOOLKIT = 129
"""From CUDA 12.9, an attribute marks spill instructions. Before it, they cannot be told from local arrays."""


def _callee_saves(code: WordCode | TextCode, accesses: Sequence[LocalAccess], start: int) -> Iterator[int]:
    """`ptxas -v` counts these as spills, and leaves them unmarked.

    A save is the only store to its stack slot, of a register that the calling convention preserves (R2, and R16
    up) and that the function has not yet written; its restores load that slot into the same register.
    """
    slots: dict[int | None, list[LocalAccess]] = defaultdict(list)
    for access in accesses:
        slots[access.slot].append(access)
    slots.pop(None, None)
    written: dict[int, int] = {}
    for offset in range(start, max((group[0].offset for group in slots.values()), default=0), words.SIZE):
        written.setdefault(code.first_destination(offset), offset)
    for save, *restores in slots.values():
        preserved = save.register == 2 or 16 <= save.register < words.RZ
        untouched = written.get(save.register, save.offset) >= save.offset
        restored = all(not each.is_store and each.register == save.register for each in restores)
        if save.is_store and preserved and untouched and restored:
            yield from (access.offset for access in (save, *restores))


def spill_offsets(
    code: WordCode | TextCode, accesses: Sequence[LocalAccess], marked: frozenset[int], callees: Sequence[int]
) -> frozenset[int]:
    """`callees` are the offsets at which the section's device functions start."""
    found = set(marked)
    for start, end in zip(callees, [*callees[1:], code.offsets.stop], strict=False):
        unmarked = [each for each in accesses if start <= each.offset < end and each.offset not in marked]
        found.update(_callee_saves(code, unmarked, start))
    return frozenset(found)
