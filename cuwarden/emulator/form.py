"""One instruction as its semantics read it: modifier by modifier, and operand by operand.

Whatever the semantics leave unread makes the form unknown, so that nothing in the text is ignored.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from cuwarden.emulator.listing import WORD
from cuwarden.emulator.memory import UnknownFormError
from cuwarden.emulator.threads import (
    FIRST_UNIFORM,
    FIRST_UNIFORM_PREDICATE,
    PREDICATES,
    Action,
    Sink,
    Source,
    Threads,
)
from cuwarden.isa.model import Constant, Immediate, Operand, Register, RegisterKind, Statement
from cuwarden.launch.values import Array

Kind = TypeVar("Kind")
U32, U64 = np.uint32, np.uint64
_SUBNORMAL = {
    size: (np.array(1, f"u{size}"), kind.tiny, (2 << kind.nmant) - 1)
    for size in (2, 4, 8)
    for kind in [np.finfo(f"f{size}")]
}
"""By a float's size: an unsigned one, the least normal number, and twice that number's bits less one."""
_PREDICATE_KINDS = (RegisterKind.PREDICATE, RegisterKind.UNIFORM_PREDICATE)
_NAN_BITS = re.compile(r"NAN\((0x[0-9a-f]+)\)")


class Use(NamedTuple):
    """An operand's place: registers, a predicate or words of a constant bank."""

    position: int
    """Among the operands."""
    file: str
    """`R`, `P`, or `c` and a bank's number."""
    first: int
    """A row, or a byte."""
    words: int = 1


def fixed(value: float, kind: type[np.generic]) -> Source:
    key = np.array(value, kind).tobytes(), np.dtype(kind).char
    return lambda threads: threads.filled[key]


def mapped(function: Callable[[Array], Array], source: Source) -> Source:
    return lambda threads: function(source(threads))


def viewed(source: Source, kind: np.dtype[Any]) -> Source:
    return lambda threads: source(threads).view(kind)


def assign(sink: Sink, function: Callable[..., Array], *sources: Source) -> Action:
    match sources:  # the usual counts are spelt out for speed
        case [a]:
            return lambda threads: sink(threads, function(a(threads)))
        case [a, b]:
            return lambda threads: sink(threads, function(a(threads), b(threads)))
        case [a, b, c]:
            return lambda threads: sink(threads, function(a(threads), b(threads), c(threads)))
    return lambda threads: sink(threads, function(*[source(threads) for source in sources]))


def assign_all(sinks: list[Sink], function: Callable[..., tuple[Array, ...]], *sources: Source) -> Action:
    """Results beyond the last sink are dropped."""

    def action(threads: Threads) -> None:
        for sink, value in zip(sinks, function(*[source(threads) for source in sources]), strict=False):
            sink(threads, value)

    return action


def nothing(*_: object) -> None:
    return None


def nan_bits(operand: Immediate) -> int | None:
    """The 32 immediate bits of an instruction, where its text says only that they are a NaN."""
    match = _NAN_BITS.search(operand.text)
    return int(match[1], 16) if match else None


def bank_offset(operand: Constant) -> int:
    """`nvdisasm` prints the upper half of a bank as negative. With an index, `ptxas` adds the difference to that."""
    direct = operand.index is None or operand.index.name.endswith("Z")
    return operand.offset % (1 << 16) if direct else operand.offset


def require(condition: object, what: str, operand: object = "") -> None:
    if not condition:
        raise UnknownFormError(f"{what}{operand} is not modelled")


class Form:
    def __init__(self, statement: Statement, address: int, shift: int) -> None:
        self.opcode = statement.opcode
        self.address = address
        self.following = address + WORD
        self.registers = 0
        """How many general registers the instruction needs the kernel to have."""
        self.reads: list[Use] = []
        self.writes: list[Use] = []
        self.targets: list[int] = []
        self._count = len(statement.operands)
        self._shift = shift
        self._modifiers = list(statement.modifiers)
        self._operands = list(statement.operands)

    def finish(self) -> None:
        if self._modifiers or self._operands:
            require(not self._modifiers, f"the modifier .{'.'.join(self._modifiers)}")
            require(not self._operands, f"the operand {', '.join(map(str, self._operands))}")

    # Modifiers

    def choice(self, *names: str) -> str:
        """The first modifier that is one of `names`; empty if there is none."""
        for each in self._modifiers:
            if each in names:
                self._modifiers.remove(each)
                return each
        return ""

    def needed(self, *names: str) -> str:
        found = self.choice(*names)
        require(found, "a form without one of .", found or ", .".join(names))
        return found

    def matching(self, pattern: re.Pattern[str]) -> re.Match[str]:
        match = next(filter(None, map(pattern.fullmatch, self._modifiers)), None)
        if match is None:
            raise UnknownFormError("a form without a shape is not modelled")
        self._modifiers.remove(match[0])
        return match

    def flag(self, name: str) -> bool:
        return bool(self.choice(name))

    def ignore(self, *names: str) -> None:
        """For those that change no result: hints to caches and schedulers."""
        self._modifiers = [each for each in self._modifiers if each not in names]

    # Operands, taken from the left

    @property
    def left(self) -> int:
        return len(self._operands)

    def peek(self, ahead: int = 0) -> Operand | None:
        return self._operands[ahead] if ahead < len(self._operands) else None

    def take(self, kind: type[Kind]) -> Kind:
        operand = self.peek()
        if not isinstance(operand, kind):
            raise UnknownFormError(
                f"the operand {operand} is not modelled" if operand else "an operand is missing"
            )
        del self._operands[0]
        return operand

    def operand(self) -> Operand:
        require(self._operands, "a form with so few operands")
        return self._operands.pop(0)

    def at_predicate(self) -> bool:
        operand = self.peek()
        return isinstance(operand, Register) and operand.kind in _PREDICATE_KINDS

    def number(self) -> int:
        value = self.take(Immediate).value
        require(isinstance(value, int), "the operand ", value)
        return int(value)

    def target(self) -> int:
        """A place in the code, as its real address."""
        self.targets.append((self.number() + self._shift) % (1 << 64))
        return self.targets[-1]

    def note(self, file: str, first: int, words: int = 1, *, written: bool = False) -> None:
        """Of the operand that was taken last."""
        (self.writes if written else self.reads).append(Use(self._count - self.left - 1, file, first, words))

    def row(self, register: Register, count: int = 1, *, written: bool = False) -> int | None:
        """None for a zero register."""
        require(register.kind in (RegisterKind.GENERAL, RegisterKind.UNIFORM), "the operand ", register)
        if register.name.endswith("Z"):
            return None
        number = int(register.name.lstrip("UR"))
        require(number + count <= FIRST_UNIFORM, "the operand ", register)
        if register.kind is RegisterKind.UNIFORM:
            number += FIRST_UNIFORM
        else:
            self.registers = max(self.registers, number + count)
        self.note("R", number, count, written=written)
        return number

    def bits(self, operand: Operand, size: int = 4) -> Source:
        """Unsigned, of 4 or 8 bytes. Its signs and suffixes are for the caller to apply."""
        kind = U32 if size == 4 else U64
        if isinstance(operand, Immediate):
            require(isinstance(operand.value, int), "the operand ", operand)
            return fixed(int(operand.value) % (1 << 8 * size), kind)
        if isinstance(operand, Constant):
            return self._constant(operand, size)
        if not isinstance(operand, Register):
            raise UnknownFormError(f"the operand {operand} is not modelled")
        row = self.row(operand, size // 4)
        if row is None:
            return fixed(0, kind)
        if size == 4:
            return lambda threads: threads.registers[row]

        def pair(threads: Threads) -> Array:
            both = np.empty(2 * threads.count, U32)
            both[0::2], both[1::2] = threads.registers[row], threads.registers[row + 1]
            return both.view(U64)

        return pair

    def _constant(self, operand: Constant, size: int) -> Source:
        bank = operand.bank
        if not isinstance(bank, int) or operand.symbol:
            raise UnknownFormError(f"the operand {operand} is not modelled")
        offset = bank_offset(operand)
        self.note(f"c{bank}", offset, size // 4)
        key, kind = (bank, offset, size), f"u{size}"

        def direct(threads: Threads) -> Array:
            """Constant memory cannot change during a launch."""
            if key not in threads.constants:
                threads.constants[key] = threads.filled[threads.grid.constant(*key), kind]
            return threads.constants[key]

        if operand.index is None:
            return direct
        require(operand.index.kind is RegisterKind.UNIFORM, "the operand ", operand)
        index = self.bits(operand.index)

        def indexed(threads: Threads) -> Array:
            indices, values = index(threads), np.zeros(threads.count, kind)
            for each in set(threads.chosen(indices).tolist()):
                data = threads.grid.constant(bank, (each + offset) % (1 << 32), size)
                values[indices == each] = int.from_bytes(data, "little")
            return values

        return indexed

    def marks(self, operand: Operand, allowed: str = "") -> str:
        """Which of `-`, `~` and `|` it has. `.` in `allowed` leaves its suffixes to the caller."""
        if not isinstance(operand, Register | Constant):
            return ""
        if not (operand.negated or operand.inverted or operand.absolute or operand.suffixes):
            return ""
        found = "-" * operand.negated + "~" * operand.inverted + "|" * operand.absolute
        require(set(found + "." * bool(operand.suffixes)) <= set(allowed), "the operand ", operand)
        return found

    def integer(self, size: int = 4, *, signed: bool = False, marks: str = "") -> Source:
        operand = self.operand()
        found, source = self.marks(operand, marks), self.bits(operand, size)
        if found:
            source = mapped(np.negative if found == "-" else np.invert, source)
        return viewed(source, np.dtype(f"i{size}")) if signed else source

    def float_bits(self, operand: Operand, size: int) -> Source:
        kind = U32 if size == 4 else U64
        if isinstance(operand, Immediate):
            require(isinstance(operand.value, float), "the operand ", operand)
            exact = nan_bits(operand)
            pattern = int(np.array(operand.value, f"f{size}").view(kind))
            return fixed(pattern if exact is None else exact << 8 * (size - 4), kind)
        found, source, sign = self.marks(operand, "-|"), self.bits(operand, size), kind(1 << 8 * size - 1)
        if "|" in found:
            source = mapped(lambda value: value & ~sign, source)
        return mapped(lambda value: value ^ sign, source) if "-" in found else source

    def real(self, size: int = 4, *, flush: bool = False) -> Source:
        bits, kind = self.float_bits(self.operand(), size), np.dtype(f"f{size}")
        source = viewed(bits, kind)
        return mapped(flushed, source) if flush else source

    def predicate(self, register: Register | None = None) -> Source:
        register = register or self.take(Register)
        if register.suffixes == ("SIGN",) and not self.marks(register, "."):
            return mapped(lambda value: value.view(np.int32) < 0, self.bits(register))
        negated, row = self.marks(register, "-"), self._predicate_row(register)
        if row is None:
            return fixed(not negated, np.bool_)
        return (
            (lambda threads: ~threads.predicates[row])
            if negated
            else (lambda threads: threads.predicates[row])
        )

    def predicates(self) -> list[Source]:
        return [self.predicate() for _ in iter(self.at_predicate, False)]

    def _predicate_row(self, register: Register, written: bool = False) -> int | None:
        require(register.kind in _PREDICATE_KINDS, "the operand ", register)
        if register.name.endswith("T"):
            return None
        number = int(register.name.lstrip("UP"))
        require(number < PREDICATES, "the operand ", register)
        number += FIRST_UNIFORM_PREDICATE * (register.kind is RegisterKind.UNIFORM_PREDICATE)
        self.note("P", number, written=written)
        return number

    def predicate_out(self) -> Sink:
        register = self.take(Register)
        self.marks(register)
        row = self._predicate_row(register, written=True)
        if row is None:
            return nothing

        def sink(threads: Threads, value: Array) -> None:
            threads.predicates[row] = threads.merged(value, threads.predicates[row])

        def uniform_sink(threads: Threads, value: Array) -> None:
            threads.predicates[row] = threads.merged_by_warp(value, threads.predicates[row])

        return sink if row < FIRST_UNIFORM_PREDICATE else self._from_leader(uniform_sink)

    def _from_leader(self, sink: Sink) -> Sink:
        """Only the uniform datapath's own instructions are sure to give every lane of a warp one value."""
        if self.opcode[0] == "U":
            return sink
        return lambda threads, value: sink(threads, threads.from_leader(value))

    def predicates_out(self) -> list[Sink]:
        return [self.predicate_out() for _ in iter(self.at_predicate, False)]

    def rows(self, count: int, *, written: bool = False) -> int | None:
        """The first of `count` registers in a row."""
        register = self.take(Register)
        self.marks(register)
        return self.row(register, count, written=written)

    def out(self, size: int = 4) -> Sink:
        """Takes any array whose elements have that size."""
        row = self.rows(size // 4, written=True)
        if row is None:
            return nothing

        def word(threads: Threads, value: Array) -> None:
            put(threads, row, np.ascontiguousarray(value).view(U32))

        def pair(threads: Threads, value: Array) -> None:
            halves = np.ascontiguousarray(value).view(U32)
            put(threads, row, halves[0::2].copy())
            put(threads, row + 1, halves[1::2].copy())

        sink = word if size == 4 else pair
        return sink if row < FIRST_UNIFORM else self._from_leader(sink)


def put(threads: Threads, row: int, value: Array) -> None:
    if threads.lanes == threads.alive:
        threads.registers[row] = value
    elif row < FIRST_UNIFORM:
        threads.registers[row] = np.where(threads.mask, value, threads.registers[row])
    else:
        threads.registers[row] = threads.merged_by_warp(value, threads.registers[row])


def flushed(value: Array) -> Array:
    """Subnormal numbers become zeros of the same sign."""
    one, tiny, least = _SUBNORMAL[value.itemsize]
    bits = value.view(one.dtype)
    sizes = bits + bits - one  # it drops the sign, and takes the zeros, which are common, to the top
    if sizes.item(sizes.argmin()) >= least:
        return value
    return np.where(np.abs(value) < tiny, value * value.dtype.type(0), value)


Semantics: TypeAlias = Callable[[Form], Action]
Table: TypeAlias = dict[str, Semantics]
Function: TypeAlias = Callable[..., Any]
