"""The table of nodes. Each is made once, so equal values have equal numbers."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterable
from typing import Any

from cuwarden.ir.ops import Op
from cuwarden.ir.types import I32, PREDICATE, Type, integer

Operands = tuple[int, ...]

_CONSTANT = Op.CONSTANT


class Graph:
    """A node is an index. Its operands are lower indices, except those of `MERGES`.

    `node` makes what it is told to. The functions of `simplify.BUILDERS` make the normal form.
    """

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.types: list[Type] = []
        self.details: list[Any] = []
        self.operands: list[Operands] = []
        self._known: dict[tuple[Op, Type, Hashable, Operands], int] = {}
        self._numbers: dict[tuple[int, int], int] = {}
        self._constants: dict[int, int] = {}
        self.value = self._constants.get
        """A constant's bits; None for any other node."""
        self.halves: dict[tuple[int, int], int] = {}
        """The low or high word of a 64-bit node, where it was asked for."""
        self.pairs: dict[Operands, int] = {}
        """Two words as one value, where that was asked for."""
        self.instances: dict[tuple[object, Operands], Operands] = {}
        """What a template gave for some inputs."""
        self.displacements: dict[tuple[int, int], int] = {}
        """An address plus a constant, where that was asked for."""
        self.false = self.constant(0, PREDICATE)
        self.true = self.constant(1, PREDICATE)
        self.zero = self.constant(0, I32)

    def __len__(self) -> int:
        return len(self.ops)

    def node(self, op: Op, type_: Type, detail: Hashable = None, operands: Operands = ()) -> int:
        fresh = len(self.ops)
        found = self._known.setdefault((op, type_, detail, operands), fresh)
        if found is fresh:
            self.ops.append(op)
            self.types.append(type_)
            self.details.append(detail)
            self.operands.append(operands)
        return found

    def unordered(self, op: Op, type_: Type, detail: Hashable, operands: Iterable[int]) -> int:
        """For the operations in `COMMUTATIVE`."""
        return self.node(op, type_, detail, tuple(sorted(operands)))

    def fresh(self, op: Op, type_: Type, operands: Operands = ()) -> int:
        """A node that equals no other: a merge, or what a register holds before it is written."""
        self.ops.append(op)
        self.types.append(type_)
        self.details.append(None)
        self.operands.append(operands)
        return len(self.ops) - 1

    def constant(self, value: int, type_: Type) -> int:
        bits = type_.bits
        value &= (1 << bits) - 1
        found = self._numbers.get((value, bits))
        if found is None:
            found = self._numbers[value, bits] = self.node(_CONSTANT, integer(bits), value)
            self._constants[found] = value
        return found

    def bits(self, node: int) -> int:
        return self.types[node].bits

    def forget(self) -> None:
        """Frees the indexes, which take more memory than the nodes. A node made after this equals no earlier one."""
        for index in (
            self._known,
            self._numbers,
            self.halves,
            self.pairs,
            self.instances,
            self.displacements,
        ):
            index.clear()


def signed(value: int, bits: int) -> int:
    value &= (1 << bits) - 1
    return value - (value >> bits - 1 << bits)


def float_value(bits: int, width: int) -> float:
    return float(
        struct.unpack("<d" if width == 64 else "<f", (bits % (1 << width)).to_bytes(width // 8, "little"))[0]
    )
