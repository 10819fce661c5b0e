"""Instructions and operands, the same for PTX and SASS."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from itertools import repeat
from typing import TypeAlias

from cuwarden.isa.arch import Arch
from cuwarden.isa.effects import Effects


class RegisterKind(StrEnum):
    GENERAL = "general"
    UNIFORM = "uniform"
    PREDICATE = "predicate"
    UNIFORM_PREDICATE = "uniform-predicate"
    BARRIER = "barrier"
    """A convergence barrier, `B0` to `B15`."""
    SPECIAL = "special"
    """`SR_TID.X`, `%tid.x`: state that the hardware provides."""


@dataclass(frozen=True, slots=True)
class Register:
    """A register as written. How many registers it stands for is in the instruction's `Effects`.

    PTX names are unique in their function: one declared again in an inner scope gets `#` and a number.
    """

    name: str
    kind: RegisterKind = RegisterKind.GENERAL
    negated: bool = False
    """`-R0`, or `!P0` on a predicate."""
    inverted: bool = False
    absolute: bool = False
    suffixes: tuple[str, ...] = ()
    """`64`, `H0_H0`, `X4`, a PTX vector's `x`. The scheduling hint `.reuse` is not kept."""

    def __str__(self) -> str:
        predicate = self.kind in (RegisterKind.PREDICATE, RegisterKind.UNIFORM_PREDICATE)
        return _decorate(self, self.name, "!" if predicate else "-")


@dataclass(frozen=True, slots=True)
class Immediate:
    """A literal. `text` is one spelling per value and decides equality, since 0.0 == -0.0 == 0 in Python."""

    text: str
    value: int | float = field(compare=False)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Symbol:
    """The address of a variable, parameter or function."""

    name: str
    addend: int = 0
    part: str = ""
    """What is taken of the address: `32@lo`, `32@hi`, `generic`; empty for all of it."""

    def __str__(self) -> str:
        text = f"{self.name}{self.addend:+#x}" if self.addend else self.name
        return f"{self.part}({text})" if self.part else text


@dataclass(frozen=True, slots=True)
class Label:
    """A place in the same code, as an `Instruction.offset`. Its spelling does not count for equality."""

    offset: int
    name: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.name or f"{self.offset:#x}"


@dataclass(frozen=True, slots=True)
class Constant:
    """A SASS constant-bank operand: `c[0x0][0x210]`, `c[0x4][R2+0x8]`, `cx[UR4][0x10]`."""

    bank: int | Register
    offset: int = 0
    index: Register | None = None
    symbol: Symbol | None = None
    """Set where a relocation supplies the offset."""
    negated: bool = False
    inverted: bool = False
    absolute: bool = False
    suffixes: tuple[str, ...] = ()

    def __str__(self) -> str:
        bank = f"c[{self.bank:#x}]" if isinstance(self.bank, int) else f"cx[{self.bank}]"
        terms = tuple(term for term in (self.index, self.symbol) if term is not None)
        return _decorate(self, f"{bank}[{_sum(terms, self.offset)}]", "-")


@dataclass(frozen=True, slots=True)
class Address:
    """A memory operand: the sum of `terms` and `offset`."""

    terms: tuple[Register | Symbol, ...]
    offset: int = 0
    descriptor: Register | None = None
    """The `UR4` of `desc[UR4][R2.64]`."""
    extra: tuple[Operand, ...] = ()
    """What follows a comma inside PTX brackets: a sampler, tensor or texture coordinates."""
    prefix: str = ""
    """A word before the bracket, as in `gdesc[UR4]` and `tmem[UR6]`."""
    suffixes: tuple[str, ...] = ()

    def __str__(self) -> str:
        head = f"desc[{self.descriptor}]" if self.descriptor else self.prefix
        inside = ", ".join([_sum(self.terms, self.offset), *map(str, self.extra)])
        return ".".join([f"{head}[{inside}]", *self.suffixes])


class GroupKind(StrEnum):
    VECTOR = "vector"
    """`{a, b}`"""
    PAIR = "pair"
    """`p|q`"""
    LIST = "list"
    """`(a, b)`: a call's arguments or results."""


@dataclass(frozen=True, slots=True)
class Group:
    kind: GroupKind
    items: tuple[Operand, ...]

    def __str__(self) -> str:
        if self.kind is GroupKind.PAIR:
            return "|".join(map(str, self.items))
        inside = ", ".join(map(str, self.items))
        return f"{{{inside}}}" if self.kind is GroupKind.VECTOR else f"({inside})"


@dataclass(frozen=True, slots=True)
class Keyword:
    """Any other operand: PTX's sink `_`, and SASS's `PR`, `SB0`, `gsb0`, `2D`."""

    text: str

    def __str__(self) -> str:
        return self.text


Operand: TypeAlias = Register | Immediate | Symbol | Label | Constant | Address | Group | Keyword


@dataclass(frozen=True, slots=True)
class SourceLine:
    file: str
    line: int
    inlined_at: SourceLine | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class Statement:
    """What an instruction says, apart from where it stands. Equal statements may be one shared object."""

    opcode: str
    """`LDG`, `ld`: the mnemonic up to its first dot."""
    modifiers: tuple[str, ...] = ()
    operands: tuple[Operand, ...] = ()
    guard: Register | None = None

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    def __str__(self) -> str:
        guard = f"@{self.guard} " if self.guard else ""
        return f"{guard}{self.mnemonic} {', '.join(map(str, self.operands))}".rstrip()

    def canonical(self, names: Mapping[str, str] | None = None) -> str:
        """Its text with labels as offsets, and symbols renamed."""
        operands = [str(_renamed(operand, names or {})) for operand in self.operands]
        return f"{self.guard or ''} {self.mnemonic} {', '.join(operands)}"


@dataclass(frozen=True, slots=True)
class Instruction:
    offset: int
    """Bytes from the start of the code section for SASS; the index in its function for PTX."""
    statement: Statement
    source: SourceLine | None = None
    word: int | None = None
    """The 128-bit encoding, where the input has it."""
    targets: tuple[int, ...] | None = None
    """The jump table of an indirect branch, in table order, where the input gives it."""
    arch: Arch | None = field(default=None, compare=False, repr=False)
    """None for PTX."""

    @property
    def opcode(self) -> str:
        return self.statement.opcode

    @property
    def modifiers(self) -> tuple[str, ...]:
        return self.statement.modifiers

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.statement.operands

    @property
    def guard(self) -> Register | None:
        return self.statement.guard

    @property
    def effects(self) -> Effects:
        """Not counting what a callee does."""
        from cuwarden.isa import ptx, sass  # which are written in terms of this model

        return (
            sass.effects(self.statement, self.arch, self.word) if self.arch else ptx.effects(self.statement)
        )

    @property
    def reads(self) -> tuple[str, ...]:
        """Each register by itself, `R2` and `R3` for `[R2.64]`: those of the operands in order, then the guard."""
        effects = self.effects
        return tuple(
            dict.fromkeys(name for names in (*effects.reads, effects.hidden_reads) for name in names)
        )

    @property
    def writes(self) -> tuple[str, ...]:
        """As `reads`. Under a guard, it writes them only where that holds."""
        effects = self.effects
        return tuple(
            dict.fromkeys(name for names in (*effects.writes, effects.hidden_writes) for name in names)
        )

    def __str__(self) -> str:
        return str(self.statement)


def instructions_from(count: int, *columns: Iterable[object]) -> list[Instruction]:
    """With a column for each field. A frozen class's own constructor takes four times as long."""
    made = list(map(object.__new__, repeat(Instruction, count)))
    for each, column in zip(fields(Instruction), columns, strict=True):
        deque(map(getattr(Instruction, each.name).__set__, made, column), 0)
    return made


def symbols_in(operands: Iterable[Operand]) -> Iterator[Symbol]:
    for operand in operands:
        if isinstance(operand, Symbol):
            yield operand
        elif isinstance(operand, Address):
            yield from symbols_in((*operand.terms, *operand.extra))
        elif isinstance(operand, Group):
            yield from symbols_in(operand.items)
        elif isinstance(operand, Constant) and operand.symbol:
            yield operand.symbol


def _renamed(operand: Operand, names: Mapping[str, str]) -> Operand:
    def symbol(each: Symbol) -> Symbol:
        return replace(each, name=f"<{names[each.name]}>") if each.name in names else each

    match operand:
        case Label():
            return Label(operand.offset)
        case Symbol():
            return symbol(operand)
        case Address() if operand.extra or any(isinstance(term, Symbol) for term in operand.terms):
            terms = tuple(symbol(term) if isinstance(term, Symbol) else term for term in operand.terms)
            return replace(operand, terms=terms, extra=tuple(_renamed(each, names) for each in operand.extra))
        case Group():
            return Group(operand.kind, tuple(_renamed(item, names) for item in operand.items))
    return operand


def _decorate(operand: Register | Constant, text: str, minus: str) -> str:
    if operand.absolute:
        text = f"|{text}|"
    return ".".join([minus * operand.negated + "~" * operand.inverted + text, *operand.suffixes])


def _sum(terms: tuple[Register | Symbol, ...], offset: int) -> str:
    parts = [str(term) for term in terms]
    if offset or not parts:
        parts.append(f"{offset:#x}")
    return "+".join(parts)
