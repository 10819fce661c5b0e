"""The numbers and buffers that a launch of a kernel needs, by name and with the types of a launch file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from cuwarden.analysis.roles import Pointee, Stated, Usages
from cuwarden.analysis.roles import Role as Role
from cuwarden.ir.ops import BLOCK_AXES, LANE, THREAD_AXES, Op
from cuwarden.ir.types import Kind, Type, floating, integer
from cuwarden.launch.values import storage
from cuwarden.sanitizer import signatures
from cuwarden.sanitizer.signatures import Declared
from cuwarden.sanitizer.subject import Subject


@dataclass(frozen=True, slots=True, eq=False)
class Field:
    """A parameter, or a member of one."""

    name: str
    parameter: int
    offset: int
    """Within the parameter."""
    dtype: str
    role: Role
    bits: int
    """Among the kernel's inputs."""
    axis: int | None = None
    """Of the thread index that an extent bounds."""
    scales: bool = False
    fixed: int | None = None
    """The value that a part of a divider must have."""
    factors: int = 1
    """Of how many extents it is one, where only their product bounds an index."""
    is_operand: bool = False
    """It reaches no address and no test."""

    @property
    def size(self) -> int:
        return storage(self.dtype).itemsize

    @property
    def is_integer(self) -> bool:
        return self.role not in (Role.POINTER, Role.FLOAT, Role.DIVIDER, Role.UNUSED)

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    """The memory that a pointer points to."""

    name: str
    dtype: str
    loaded: int
    """The inputs that come from it."""
    indexes_global: bool
    indexes_shared: bool
    holds_pointers: bool
    counts: bool = False
    holds_sizes: bool = False


class PointerLoad(NamedTuple):
    site: int
    word: int
    """The first of the pointer, in what the instruction loads."""


@dataclass(frozen=True, slots=True)
class Roles:
    fields: tuple[Field, ...]
    targets: dict[str, Target]
    chained: dict[PointerLoad, str]
    """Each with its target."""
    thread_axes: tuple[bool, ...]
    block_axes: tuple[bool, ...]
    """Which indices the kernel reads."""
    bases: dict[int, int]
    """By the node of a global access, the inputs that its address starts from."""

    def integers(self, inputs: int) -> list[Field]:
        return [each for each in self.fields if each.is_integer and each.bits & inputs]


def _stated(declared: Declared) -> Stated:
    if declared.is_pointer or declared.dtype is None:
        return Stated(declared.is_pointer, None)
    bits = 8 * storage(declared.dtype).itemsize
    is_float = "float" in declared.dtype
    return Stated(False, floating(bits, brain=declared.dtype == "bfloat16") if is_float else integer(bits))


def _dtype(type_: Type) -> str:
    return {Kind.FLOAT: "float", Kind.BFLOAT: "bfloat"}.get(type_.kind, "int") + str(type_.bits)


def _target(name: str, dtype: str | None, pointee: Pointee) -> Target:
    element = pointee.element
    if dtype in ("int8", "uint8") and element.is_float:  # a pointer to bytes, so that strides can be in bytes
        dtype = None
    dtype = dtype or ("u" if element.bits < 32 and not element.is_float else "") + _dtype(element)
    return Target(
        name,
        dtype,
        pointee.loaded,
        pointee.indexes_global,
        pointee.indexes_shared,
        pointee.holds_pointers,
        pointee.counts,
        pointee.holds_sizes,
    )


def roles_of(subject: Subject) -> Roles:
    sites, declared = subject.sites, signatures.declared_types(subject.name, len(subject.parameters))
    usages = Usages(sites.dependence, {number: _stated(each) for number, each in enumerate(declared) if each})
    fields, targets = list[Field](), dict[str, Target]()
    for (number, offset), usage in usages.parameters.items():
        (start, size), stated = subject.parameters[number], declared[number]
        name = subject.names[number] + ("" if usage.type.bits == 8 * size else f"+{offset}")
        dtype = stated.dtype if stated else None
        if usage.pointee:
            targets[name], dtype = (
                _target(name, dtype if stated and stated.is_pointer else None, usage.pointee),
                "uint64",
            )
        # Parameters smaller than a word are read together.
        word = subject.parameter_at(start + offset - (start + offset) % 4)
        bits = usage.bits | (sites.dependence.of_parameter(word, 1) if word else 0)
        role = Role.COUNT if usage.role is Role.FLAG else usage.role  # it may as well be a case of a switch
        fields.append(
            Field(
                name,
                number,
                offset,
                dtype or _dtype(usage.type),
                role,
                bits,
                usage.axis,
                usage.scales,
                usage.fixed,
                usage.factors,
                usage.is_operand,
            )
        )
    chained: dict[PointerLoad, str] = {}
    for count, (read, pointee) in enumerate(usages.loaded_pointers.items(), 1):
        name = f"pointed{count}"
        targets[name] = _target(name, None, pointee)
        chained |= {
            PointerLoad(site, read.word): name
            for site, each in sites.events.items()
            if each.node == read.node
        }
    read_specials = {sites.graph.details[node] for node in sites.facts.flow.by_op[Op.SPECIAL]}
    read_specials |= {THREAD_AXES[0]} if LANE in read_specials else set()
    threads, blocks = (tuple(axis in read_specials for axis in axes) for axes in (THREAD_AXES, BLOCK_AXES))
    return Roles(tuple(fields), targets, chained, threads, blocks, usages.bases)
