"""Mnemonics straight from instruction words, with no disassembler."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from types import MappingProxyType
from typing import TYPE_CHECKING

from cuwarden.isa.arch import Arch

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_OPCODE = 0xFFF
_HALF = (1 << 64) - 1


@dataclass(frozen=True, slots=True)
class _Family:
    """Mnemonics that share an opcode, by the value of the word's bits under `mask`. Seen from sm_100 on."""

    mask: int
    names: Mapping[int, str]


@dataclass(frozen=True, slots=True)
class _Table:
    names: Mapping[int, str]
    families: Mapping[int, _Family]


@functools.cache
def _rows() -> list[tuple[str, int, int, set[int]]]:
    """Each has a mnemonic, its opcode, its other bits, and the architectures on which that holds."""
    found = []
    for line in resources.files(__package__).joinpath("sass_opcodes.txt").read_text("ascii").splitlines()[1:]:
        name, spellings, numbers = line.split(": ")
        archs = set(map(int, numbers.split()))
        for opcode, *bits in (each.split("+") for each in spellings.split()):
            found.append((name, int(opcode, 16), sum(1 << int(bit) for bit in bits), archs))
    return found


@functools.cache
def _table(number: int) -> _Table:
    found: dict[int, dict[int, str]] = {}
    for name, opcode, bits, archs in _rows():
        if number in archs:
            found.setdefault(opcode, {})[bits] = name
    return _Table(
        MappingProxyType({opcode: names[min(names)] for opcode, names in found.items()}),
        {
            opcode: _Family(functools.reduce(int.__or__, names), names)
            for opcode, names in found.items()
            if len(names) > 1
        },
    )


def opcode_names(arch: Arch) -> Mapping[int, str]:
    """The low 12 bits of a word to its mnemonic; empty for an architecture that nvdisasm does not know.

    From sm_100 on, a few opcodes have further mnemonics (FADD's is also FHADD, UTCHMMA's also UTCQMMA), none
    of them control flow. This gives the plainest; `mnemonic` and `census` tell them apart.
    """
    return _table(arch.number).names


def mnemonic(word: int, arch: Arch) -> str:
    """The `Statement.opcode` of a 128-bit word, or its opcode as `0x123` where it has no name."""
    table, opcode = _table(arch.number), word & _OPCODE
    family = table.families.get(opcode)
    name = family.names.get(word & family.mask) if family else table.names.get(opcode)
    return name or f"{opcode:#05x}"


def census(low: NDArray[np.uint64], high: NDArray[np.uint64], arch: Arch) -> dict[str, int]:
    """How often each `mnemonic` occurs among words given as their low and high halves, commonest first."""
    import numpy as np

    families = _table(arch.number).families
    opcodes = (low & np.uint64(_OPCODE)).astype(np.intp)
    counts = np.bincount(opcodes)
    present = np.flatnonzero(counts)
    total: Counter[str] = Counter()
    for opcode, count in zip(present.tolist(), counts[present].tolist(), strict=True):
        if family := families.get(opcode):
            chosen = opcodes == opcode
            lows = low[chosen] & np.uint64(family.mask & _HALF)
            highs = high[chosen] & np.uint64(family.mask >> 64)
            for value in family.names if lows.any() or highs.any() else ():
                same = (lows == np.uint64(value & _HALF)) & (highs == np.uint64(value >> 64))
                if value and (matches := int(np.count_nonzero(same))):
                    total[family.names[value]] += matches
                    count -= matches
            plain = int(np.count_nonzero((lows | highs) == 0))
            total[f"{opcode:#05x}"] += count - plain
            count = plain
        total[mnemonic(opcode, arch)] += count
    return {name: count for name, count in total.most_common() if count}
