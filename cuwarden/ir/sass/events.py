"""SASS instructions that do more than compute. The tables say nearly all of it, so they need no lifter each."""

from __future__ import annotations

from cuwarden.ir import modifier_words
from cuwarden.ir.lifted import Ordering
from cuwarden.ir.ops import Effect, Op, Purpose
from cuwarden.ir.sass.form import Form
from cuwarden.isa import sass
from cuwarden.isa.effects import Action, Category, Effects, Space
from cuwarden.isa.model import Immediate, Keyword, Statement

_PLAIN_ACCESSES = frozenset({"LD", "LDG", "LDS", "LDL", "ST", "STG", "STS", "STL"})
_FREELY_SCHEDULED = frozenset({"BSSY", "BMOV", "YIELD", "R2UR"})
"""ptxas moves these freely within a block."""
_STEERING = _FREELY_SCHEDULED | {
    *("BSYNC", "BREAK", "WARPSYNC", "ENDCOLLECTIVE", "RET", "B2R", "ERRBAR", "CGAERRBAR", "NOP")
}
_BY_ACTION = {
    Action.LOAD: Op.LOAD,
    Action.STORE: Op.STORE,
    Action.ATOMIC: Op.ATOMIC,
    Action.FENCE: Op.FENCE,
    Action.WARP: Op.WARP,
}
_NOT_IN_FAMILY = ("64", "128", "256", "CONSTANT")


def operation(statement: Statement, effects: Effects) -> Op:
    opcode = statement.opcode
    if opcode in _STEERING:
        return Op.STEERING
    if sass.category(opcode) is Category.TENSOR:
        return Op.TENSOR
    if opcode in ("BAR", "UCGABAR_WAIT"):
        return Op.BARRIER
    if opcode in ("DEPBAR", "ACQBULK") or not {"DEPBAR", "TRYWAIT", "PHASECHK"}.isdisjoint(
        statement.modifiers
    ):
        return Op.WAIT
    if effects.space and effects.action in (Action.VOLATILE, Action.ASYNC):
        return Op.COPY if effects.action is Action.ASYNC else Op.LOAD if effects.outputs else Op.STORE
    return _BY_ACTION.get(effects.action, Op.OTHER)


def ordering(statement: Statement, effects: Effects) -> Ordering:
    if effects.action in (Action.LOAD, Action.STORE):
        return Ordering.ACCESS
    if statement.opcode == "YIELD":
        return Ordering.FREE
    has_keyword = any(isinstance(each, Keyword) for each in statement.operands)
    if effects.action is Action.WARP or (statement.opcode in _FREELY_SCHEDULED and not has_keyword):
        return Ordering.AFTER_WARP
    return Ordering.SYNCHRONISING if effects.action is Action.NOP else Ordering.TOTAL


def _purpose(statement: Statement) -> Purpose:
    opcode, modifiers = statement.opcode, statement.modifiers
    if opcode == "WARPGROUP" or opcode.endswith("GMMA"):
        return Purpose.WARPGROUP
    if opcode in ("LDTM", "STTM"):
        return Purpose.TENSOR_MEMORY
    if opcode == "BAR" and modifiers[:1] == ("SYNC",) and statement.operands == (Immediate("0x0", 0),):
        return Purpose.BLOCK_BARRIER
    if opcode == "R2UR" and not modifiers and len(statement.operands) == 2:
        return Purpose.FORWARDING
    by_mnemonic = {
        "LDGDEPBAR": Purpose.COPY_COMMIT,
        "CCTL.IVALL": Purpose.CACHE_INVALIDATION,
        "ACQBULK": Purpose.GRID_WAIT,
        "NOP": Purpose.SCOREBOARD_WAIT,
    }
    return by_mnemonic.get(statement.mnemonic, Purpose.NONE)


def effect(form: Form) -> Effect:
    statement, effects = form.statement, form.effects
    modifiers = statement.modifiers
    words = [each.lower() for each in modifiers]
    order, scope = modifier_words.strength(words, effects.space is Space.SHARED)
    sum_bits, is_tf32 = modifier_words.sum_types(operation(statement, effects), words)
    return Effect(
        statement.mnemonic,
        form.spelling,
        ".".join((statement.opcode, *(each for each in modifiers if each not in _NOT_IN_FAMILY))),
        effects.space,
        effects.width,
        signed=not {"S8", "S16"}.isdisjoint(modifiers),
        plain=statement.opcode in _PLAIN_ACCESSES and effects.action in (Action.LOAD, Action.STORE),
        read_only=effects.action is Action.LOAD and "CONSTANT" in modifiers,
        order=order,
        scope=scope,
        purpose=_purpose(statement),
        commits=Keyword("gsb0") in statement.operands,
        sum_bits=sum_bits,
        is_tf32=is_tf32,
    )
