"""PTX instructions that do more than compute. The tables say nearly all of it, so they need no lifter each."""

from __future__ import annotations

from collections.abc import Hashable

from cuwarden.ir import modifier_words
from cuwarden.ir.lifted import Ordering
from cuwarden.ir.ops import Effect, Op, Order, Purpose
from cuwarden.ir.ptx import modifiers
from cuwarden.isa.effects import Action, Effects, Space
from cuwarden.isa.model import Statement

PLAIN_ACCESSES = ("ld", "st", "ldu")
LATE = ("wgmma", "tcgen05")
"""Their registers are in use until a later wait."""
_BY_ACTION = {
    Action.LOAD: Op.LOAD,
    Action.STORE: Op.STORE,
    Action.ATOMIC: Op.ATOMIC,
    Action.BARRIER: Op.BARRIER,
    Action.FENCE: Op.FENCE,
    Action.WARP: Op.WARP,
}
_WAITS = frozenset({"wait", "wait_group", "wait_all", "try_wait", "test_wait"})
_UNSTATED_ORDERS = {
    "membar": Order.SEQUENTIAL,
    "fence": Order.BOTH_WAYS,
    "atom": Order.RELAXED,
    "red": Order.RELAXED,
}


def _words(statement: Statement) -> set[str]:
    return {each.partition("::")[0] for each in statement.modifiers}


def operation(statement: Statement, effects: Effects) -> Op:
    opcode, words = statement.opcode, _words(statement)
    if opcode == "call":
        return Op.CALL
    if opcode in ("mma", "wmma", *LATE) and (opcode == "mma" or words & {"mma", "mma_async"}):
        return Op.TENSOR
    if words & _WAITS and opcode not in ("bar", "barrier"):
        return Op.WAIT
    if opcode == "mbarrier" or (effects.action is Action.BARRIER and "warp" in words):
        return Op.OTHER
    if effects.action is Action.VOLATILE and opcode in ("ld", "st"):
        return Op.LOAD if opcode == "ld" else Op.STORE
    if effects.action is Action.ASYNC and effects.space:
        return Op.COPY
    return Op.OTHER if effects.space is Space.PARAMETER else _BY_ACTION.get(effects.action, Op.OTHER)


def ordering(statement: Statement, effects: Effects) -> Ordering:
    if effects.action in (Action.LOAD, Action.STORE) and effects.space is not Space.PARAMETER:
        return Ordering.ACCESS
    if effects.action is Action.WARP:
        # Lanes in different branches pair their `.sync` operations up in order; `.aligned` ones cannot.
        return Ordering.AFTER_WARP if "aligned" in statement.modifiers else Ordering.WARP
    return Ordering.TOTAL


def _purpose(statement: Statement) -> Purpose:
    opcode, words = statement.opcode, _words(statement)
    if opcode in LATE:
        return Purpose.WARPGROUP if opcode == "wgmma" else Purpose.TENSOR_MEMORY
    if opcode == "cp" and words == {"async", "commit_group"}:
        return Purpose.COPY_COMMIT
    if opcode == "griddepcontrol" and "wait" in words:
        return Purpose.GRID_WAIT
    if opcode == "bar" and "warp" in words:
        return Purpose.WARP_BARRIER
    return Purpose.PROXY_FENCE if "proxy" in words else Purpose.NONE


def effect(statement: Statement, effects: Effects, spelling: Hashable, moves_bits: bool) -> Effect:
    """With `moves_bits` it is a load or store whose type makes no difference but for its width."""
    opcode, words = statement.opcode, statement.modifiers
    untyped = sorted(
        each for each in words if not modifiers.typed(each) and not modifiers.vector_length(each)
    )
    name = ".".join((opcode, *untyped, f"b{8 * (effects.width or 0)}")) if moves_bits else statement.mnemonic
    order, scope = modifier_words.strength(
        words, effects.space is Space.SHARED, _UNSTATED_ORDERS.get(opcode, Order.WEAK)
    )
    sum_bits, is_tf32 = modifier_words.sum_types(operation(statement, effects), words)
    return Effect(
        name,
        spelling,
        ".".join((opcode, *(each for each in untyped if each != "nc"))) if moves_bits else name,
        effects.space,
        effects.width,
        plain=opcode in PLAIN_ACCESSES and effects.action in (Action.LOAD, Action.STORE),
        read_only=effects.action is Action.LOAD and "nc" in words,
        order=order,
        scope=scope,
        purpose=_purpose(statement),
        commits=opcode == "wgmma",
        sum_bits=sum_bits,
        is_tf32=is_tf32,
    )
