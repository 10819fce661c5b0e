"""What a PTX instruction reads, writes and does."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from cuwarden.isa.effects import Action, Category, Effects, Space
from cuwarden.isa.model import Address, Group, GroupKind, Operand, Register, RegisterKind, Statement
from cuwarden.isa.ptx_opcodes import Outputs, row
from cuwarden.isa.ptx_special import FIXED

CARRY = "%cc"
"""The carry flag of `add.cc` and `addc`, which no operand names."""

_READS_CARRY = frozenset({"addc", "subc", "madc"})
_ORDERED = frozenset({"volatile", "relaxed", "acquire", "release", "mmio"})
_SPACES = {
    "global": Space.GLOBAL,
    "shared": Space.SHARED,
    "local": Space.LOCAL,
    "const": Space.CONSTANT,
    "param": Space.PARAMETER,
}
_TYPE = re.compile(r"([bsuf]|bf|tf)([0-9]{1,3})(?:x([0-9]))?")
_NARROW_FLOAT = re.compile(r"u?e[0-9]m[0-9].*")
_VECTOR = re.compile(r"v([0-9]{1,2})")
_FLOATS = {"16": Category.FP16, "32": Category.FP32, "64": Category.FP64}
_SIZED = frozenset({"ld", "ldu", "st", "atom", "red", "multimem", "tex", "tld4", "suld", "sust", "sured"})
_FRAGMENT = {"ldmatrix": 0, "stmatrix": 1}
"""The operand whose 32-bit registers are moved."""


@dataclass(frozen=True, slots=True)
class _Mnemonic:
    action: Action
    outputs: Outputs
    category: Category
    space: Space | None
    width: int | None


def effects(statement: Statement) -> Effects:
    """A load or store that is volatile or has a memory order is `VOLATILE`, and keeps its space and width.

    A guard does not make a destination count as read. `ret` does not name the function's results.
    """
    known = _mnemonic(statement.opcode, statement.modifiers)
    operands, guard = statement.operands, statement.guard
    outputs = _outputs(known.outputs, operands)
    also_read = known.outputs in (Outputs.UPDATED, Outputs.ALL)
    mentioned = [guard] if guard else []
    hidden_reads = list(_names(mentioned))
    reads: list[tuple[str, ...]] = []
    writes: list[tuple[str, ...]] = []
    for position, operand in enumerate(operands):
        registers = _registers(operand)
        mentioned += registers
        names = _names(registers)
        written = position in outputs and (known.outputs is Outputs.ALL or not isinstance(operand, Address))
        writes.append(names if written else ())
        reads.append(names if also_read or not written else ())
        if written:
            hidden_reads += _names([register for register in registers if register.suffixes])
    unknown = known.action is Action.UNKNOWN
    sets_carry = "cc" in statement.modifiers
    if statement.opcode in _READS_CARRY or (unknown and sets_carry):
        hidden_reads.append(CARRY)
    action = known.action
    if action in (Action.PURE, Action.LOAD, Action.WARP) and any(map(_changes, mentioned)):
        action = Action.VOLATILE
    return Effects(
        action,
        tuple(reads),
        tuple(writes),
        frozenset(outputs),
        tuple(hidden_reads),
        (CARRY,) if sets_carry else (),
        known.space,
        known.width or _width_in_operands(statement),
    )


def category(statement: Statement) -> Category:
    return _mnemonic(statement.opcode, statement.modifiers).category


@functools.lru_cache(maxsize=8192)
def _mnemonic(opcode: str, modifiers: tuple[str, ...]) -> _Mnemonic:
    found = row(opcode, modifiers)
    action = found.action
    if action in (Action.LOAD, Action.STORE) and not _ORDERED.isdisjoint(modifiers):
        action = Action.VOLATILE
    space = found.space
    if space is Space.GENERIC:
        # A copy names its destination first.
        named = (_SPACES.get(modifier.partition("::")[0].partition("[")[0]) for modifier in modifiers)
        space = next(filter(None, named), space)
    width = _width(modifiers) if opcode in _SIZED and found.space and "bulk" not in modifiers else None
    return _Mnemonic(action, found.outputs, found.category or _arithmetic(opcode, modifiers), space, width)


def _arithmetic(opcode: str, modifiers: tuple[str, ...]) -> Category:
    types = [match for match in map(_TYPE.fullmatch, modifiers) if match]
    if not types:
        return Category.FP16 if any(map(_NARROW_FLOAT.fullmatch, modifiers)) else Category.INTEGER
    # `set` and `slct` name the result first, and then what they compare.
    kind, bits, _ = types[-1 if opcode in ("set", "slct") else 0].groups()
    return _FLOATS.get(bits, Category.OTHER) if kind.endswith("f") else Category.INTEGER


def _width(modifiers: tuple[str, ...]) -> int | None:
    type_ = next(filter(None, map(_TYPE.fullmatch, modifiers)), None)
    vector = next(filter(None, map(_VECTOR.fullmatch, modifiers)), None)
    if not type_:
        return None
    return int(type_[2]) * int(type_[3] or 1) * int(vector[1] if vector else 1) // 8


def _width_in_operands(statement: Statement) -> int | None:
    operands = statement.operands
    if statement.opcode == "cp" and not {"ca", "cg"}.isdisjoint(statement.modifiers) and len(operands) > 2:
        size = getattr(operands[2], "value", None)
        return size if isinstance(size, int) else None
    position = _FRAGMENT.get(statement.opcode, len(operands))
    if position < len(operands) and isinstance(fragment := operands[position], Group):
        return 4 * len(fragment.items)
    return None


def _outputs(rule: Outputs, operands: tuple[Operand, ...]) -> range:
    if rule is Outputs.NONE or not operands:
        return range(0)
    if rule is Outputs.ALL:
        return range(len(operands))
    if rule is Outputs.LEADING:
        return range(next((i for i, operand in enumerate(operands) if isinstance(operand, Address)), 1))
    if rule is Outputs.RESULTS:
        return range(isinstance(operands[0], Group) and operands[0].kind is GroupKind.LIST)
    return range(1)


def _registers(operand: Operand) -> list[Register]:
    if isinstance(operand, Register):
        return [operand]
    if isinstance(operand, Address):
        return [register for item in (*operand.terms, *operand.extra) for register in _registers(item)]
    if isinstance(operand, Group):
        return [register for item in operand.items for register in _registers(item)]
    return []


def _names(registers: list[Register]) -> tuple[str, ...]:
    return tuple([register.name for register in registers if register.kind is not RegisterKind.SPECIAL])


def _changes(register: Register) -> bool:
    return register.kind is RegisterKind.SPECIAL and register.name.partition(".")[0] not in FIXED
