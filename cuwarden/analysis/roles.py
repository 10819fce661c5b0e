"""What a kernel uses each parameter for, told from its code, and from its signature where that is known.

In `if (i < n) y[i * ld] = relu ? max(a * x[i], 0) : a * x[i]`, `x` and `y` are pointers to floats, `n` is an extent,
`ld` a stride, `relu` a flag and `a` a float. A struct is split into the members that its uses suggest.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

from cuwarden.analysis.dependence import Dependence, Read
from cuwarden.analysis.dividers import dividers
from cuwarden.analysis.uses import Uses, union
from cuwarden.ir.ops import Op, Parameter
from cuwarden.ir.types import BF16, F32, F64, I64, Type, integer

_ADDRESS_BYTES = 8


class Role(StrEnum):
    POINTER = auto()
    FLOAT = auto()
    EXTENT = auto()
    """It bounds an index of threads or blocks."""
    STRIDE = auto()
    """It scales an index in an address, and bounds nothing."""
    OFFSET = auto()
    SHIFT = auto()
    DIVIDER = auto()
    """A divisor, or the multiplier or the shift that the host has worked out from it."""
    FLAG = auto()
    """It is only tested for equality with constants."""
    COUNT = auto()
    """Any other integer that is used, such as a loop's bound."""
    UNUSED = auto()


class Stated(NamedTuple):
    """What a signature says of a parameter."""

    is_pointer: bool
    type: Type | None
    """None for a pointer, a struct, and what is not known."""


@dataclass(frozen=True, slots=True)
class Pointee:
    """The memory that a pointer leads to."""

    element: Type
    loaded: int
    """The inputs that come from it, as in `Dependence`."""
    indexes_global: bool
    indexes_shared: bool
    holds_pointers: bool
    counts: bool
    """Only atomics use it, and what they find matters, as with tickets that blocks draw."""
    holds_sizes: bool = False
    """All threads read the same entries, and multiply or divide indices by them, as with a tensor's shape."""


@dataclass(frozen=True, slots=True)
class Usage:
    role: Role
    type: Type
    bits: int
    """Of its low word, as in `Dependence`."""
    axis: int | None = None
    """Of the thread index that an extent bounds."""
    scales: bool = False
    pointee: Pointee | None = None
    fixed: int | None = None
    """For a divider: a value that agrees with those of its other parts."""
    factors: int = 1
    """For an extent: of how many it is one, where only their product bounds an index."""
    is_operand: bool = False
    """For a count: it reaches no address and no test, so it may have any value."""


class Usages:
    def __init__(self, dependence: Dependence, stated: Mapping[int, Stated]) -> None:
        self._dependence, self._uses, self._stated = dependence, Uses(dependence), stated
        self._sizes = dependence.flow.kernel.parameter_sizes
        self._dividers = dividers(dependence)
        self.bases = self._bases()
        """By the node of a global access, the inputs that its address starts from."""
        self._pointers = union(self.bases.values()) | self._lost_pointers()
        for (
            first,
            words,
        ) in dependence.indexed.items():  # an array of pointers, whose others no instruction names
            if self._pointers & dependence.of_parameter(first):
                self._pointers |= words & self._uses.aligned & ~self._uses.read
        self.parameters = dict(each for number in self._sizes for each in self._members(number))
        """Every byte of every parameter is in one of them."""
        self.loaded_pointers = {
            each: self._pointee(dependence.bits[each])
            for each in dependence.named(self._pointers & dependence.loaded)
            if isinstance(each, Read)
        }

    def _firsts(self, numbers: list[int]) -> int:
        return union(self._dependence.of_parameter(Parameter(each, 0)) for each in numbers)

    def _bases(self) -> dict[int, int]:
        """In `bytes + offset`, either could be the pointer."""
        uses, stated = self._uses, self._stated.items()
        # Where no parameter can hold a pointer, they are passed as `intptr_t`.
        only_numbers = len(stated) == len(self._sizes) and all(each.type for _, each in stated)
        never = self._firsts([number for number, each in stated if each.type and not only_numbers])
        never |= (
            uses.factors
            & self._dependence.parameters
            & ~self._firsts([n for n, each in stated if each.is_pointer])
        )
        candidates = {node: pairs & ~never for node, pairs in uses.pairs.items() if pairs & ~never}
        sure = self._firsts([number for number, each in stated if each.is_pointer])
        sure |= union(each for each in candidates.values() if each.bit_count() == 1)
        chosen = {}
        for node, bits in candidates.items():
            likely = bits & ~(uses.factors | uses.compared_terms) or bits
            chosen[node] = bits & sure or likely & self._dependence.parameters or likely & -likely
        pointers, possible = union(chosen.values()), union(candidates.values()) & ~uses.scaled
        for arms in uses.alternatives:  # in `p ? p[i] : q`, both are pointers if one is
            others = union(each & possible for each in arms if not each & pointers)
            if others and any(each & pointers for each in arms):
                chosen = {node: bits | candidates[node] & others for node, bits in chosen.items()}
        return chosen

    def _lost_pointers(self) -> int:
        """Where an address was lost track of, as in -G code, 8 bytes that are not used as a number are a pointer."""
        uses = self._uses
        if all(uses.pairs.values()):
            return 0
        untyped = [each for each, size in self._sizes.items() if size == 8 and each not in self._stated]
        numbers = uses.factors | uses.compared_terms | union(uses.floats.values())
        return self._firsts(untyped) & uses.read & ~numbers

    def _members(self, number: int) -> Iterator[tuple[Parameter, Usage]]:
        uses, size, stated, at = self._uses, self._sizes[number], self._stated.get(number), 0
        array: Type | None = None  # of floats at a run-time index, of which instructions name only the first
        reach = 0
        while at < size:
            low = self._dependence.of_parameter(Parameter(number, at), 1)
            paired = size - at >= _ADDRESS_BYTES and not at % _ADDRESS_BYTES and not size % _ADDRESS_BYTES
            type_ = stated.type if stated else None
            if type_ is None and not uses.as_integer & low:
                type_ = uses.float_type(
                    low | low << 1 & uses.floats.get(F64, 0) & ~uses.as_integer if paired else low
                )
                type_ = (
                    type_
                    if type_ and type_.bits <= 8 * (size - at) and (paired or type_ is not F64)
                    else None
                )
            if Parameter(number, at) in self._dependence.indexed:
                array, reach = (
                    type_ if type_ and type_.is_float else None,
                    self._dependence.indexed[Parameter(number, at)],
                )
            elif array and low & reach and not uses.read & low and array.bits <= 8 * (size - at):
                type_ = array
            elif type_ is not array:
                array = None
            if paired and (self._pointers & low or (stated and stated.is_pointer)):
                usage = Usage(Role.POINTER, I64, low, pointee=self._pointee(low))
            elif type_ and type_.is_float:
                usage = Usage(Role.FLOAT, type_, low)
            else:
                whole = size == _ADDRESS_BYTES and not uses.compared_terms & low << 1
                wide = paired and (whole or uses.high_words & low << 1)
                width = 8 if wide and not uses.narrow & low << 1 else 1 if size % 2 else 2 if size % 4 else 4
                usage = self._integer(type_ or integer(8 * width), low)
            yield Parameter(number, at), usage
            at += usage.type.bits // 8

    def _integer(self, type_: Type, bits: int) -> Usage:
        uses = self._uses
        if bits in self._dividers:
            return Usage(Role.DIVIDER, type_, bits, fixed=self._dividers[bits])
        axis = next((axis for axis in (2, 1, 0) if uses.bounding_axis[axis] & bits), None)
        scales, alone = bool(uses.factors & bits), bool(uses.alone & bits)
        only_in_address = (uses.in_global | uses.in_shared) & bits and not uses.compared & bits
        if not uses.read & bits:
            role = (
                Role.UNUSED if type_.bits >= 32 else Role.COUNT
            )  # a small one may be read with its neighbour
        elif uses.beside_data & bits and not alone and (uses.compared | uses.in_global) & bits:
            role = Role.OFFSET
        elif uses.bounding & bits and (alone or not uses.beside_index & bits):
            role = Role.EXTENT
        elif uses.shifts & bits:
            role = Role.SHIFT
        elif scales and uses.in_global & bits and not (uses.compared_terms | uses.in_shared) & bits:
            role = Role.STRIDE
        elif not scales and not alone and (uses.beside_index & bits or only_in_address):
            role = Role.OFFSET
        elif uses.compared & bits and not (scales or (uses.ranged | uses.in_global | uses.in_shared) & bits):
            role = Role.FLAG
        else:
            role = Role.COUNT
        products = (each for each in uses.bounding_products if each & bits & ~uses.bounding_alone)
        factors = max(
            ((each & ~uses.high_words | each & uses.aligned).bit_count() for each in products), default=1
        )
        is_operand = role is Role.COUNT and not (uses.compared | uses.in_global | uses.in_shared) & bits
        return Usage(role, type_, bits, axis, scales, factors=factors, is_operand=is_operand)

    def _pointee(self, pointer: int) -> Pointee:
        uses, dependence = self._uses, self._dependence
        events = [each for each in uses.global_accesses if self.bases.get(each.node, 0) & pointer]
        loaded = union(dependence.of_read(each.node) for each in events)
        numbers, element = loaded & ~(self._pointers | self._pointers << 1), uses.float_type(loaded)
        in_global = bool(uses.in_global & numbers or (uses.with_indices & numbers and not element))
        size = min((each.effect.width or 4 for each in events), default=4)
        is_tallied = bool(events) and all(
            each.op is Op.ATOMIC and not each.effect.sum_bits for each in events
        )
        is_table = not any(dependence.of[each.address or 0] & dependence.varying for each in events)
        element = BF16 if element is F32 and size == 2 else element
        if element and not (uses.compared_terms | uses.scaled) & loaded:
            in_global = False
        elif in_global or numbers != loaded:
            wide = numbers == loaded and loaded & ~uses.aligned & uses.high_words & ~uses.narrow
            element = I64 if wide else None
        elif element is None and size >= 4 and not ((uses.compared | uses.in_shared) & loaded or is_tallied):
            element = uses.usual_float  # it is copied, or only written
            stored = (dependence.flow.inputs[each.node][1:2] for each in events if each.op is Op.STORE)
            element = next(filter(None, (uses.made_as(node) for each in stored for node in each)), element)
        return Pointee(
            element or integer(8 * min(size, 4)),
            loaded,
            in_global,
            bool(uses.in_shared & numbers),
            numbers != loaded,
            bool(loaded & (uses.compared | uses.in_global)) and all(each.op is Op.ATOMIC for each in events),
            in_global and is_table and bool(uses.factors & numbers),
        )
