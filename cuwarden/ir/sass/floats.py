"""Floating point, and the conversions."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

from cuwarden.ir.ops import Compared, Intrinsic, Mode, Op, Operation, Stage
from cuwarden.ir.sass import bits, integers
from cuwarden.ir.sass.form import Form
from cuwarden.ir.types import BF16, F16, F32, F64, Type, floating
from cuwarden.ir.value import require
from cuwarden.isa.model import Immediate, Register

_SCALES = {"D2": 0.5, "D4": 0.25, "D8": 0.125, "M2": 2.0, "M4": 4.0, "M8": 8.0}
_ROUNDINGS = ("RN", "RZ", "RM", "RP")
_FUNCTIONS = {
    **dict.fromkeys(("SQRT", "RSQ", "RSQ64H"), Operation.SQUARE_ROOT),
    **dict.fromkeys(("RCP", "RCP64H"), Operation.DIVISION),
    "EX2": Operation.EXPONENTIAL,
    "LG2": Operation.LOGARITHM,
    "SIN": Operation.SINE,
    "COS": Operation.COSINE,
    "TANH": Operation.TANH,
}
_TYPES = {"F16": F16, "BF16": BF16, "F32": F32, "F64": F64}
HALVES = floating(16, 2)


def declare(
    form: Form,
    op: Op,
    operation: Operation | None,
    floats: Type | None,
    ends: tuple[Type | None, Type | None] = (None, None),
) -> None:
    """Each result that is not written yet becomes a function of all the operands, known only by its name."""
    statement, inputs = form.statement, form.inputs(form.read)
    name = ".".join((form.opcode, *statement.modifiers))
    rounding = next((each.lower() for each in statement.modifiers if each in _ROUNDINGS), "")
    form.rest()
    for at in range(len(form.operands)):
        if form.is_kept(at) and at not in form.written:
            detail = Intrinsic(name, (form.spelling, at), operation, floats, rounding, ends)
            form.written[at] = form.leaf(op, form.type_of(at), detail, inputs)


def intrinsic(operation: Operation | None = None, floats: Type | None = None) -> Callable[[Form], None]:
    return lambda form: declare(form, Op.INTRINSIC, operation, floats)


def _type(form: Form) -> Type:
    return F64 if form.opcode[0] == "D" else F32


def _mode(form: Form) -> Mode:
    return Mode(form.choice(*_ROUNDINGS).lower(), form.rest())


def add(form: Form) -> None:
    left, right = (form.float(at, form.words) for at in form.expect(2))
    form.give(left.deferred(Op.FLOAT_ADD, _type(form), _mode(form), right))


def multiply(form: Form) -> None:
    left, right = (form.float(at, form.words) for at in form.expect(2))
    if _type(form) is F32 and (scale := form.choice(*_SCALES)):
        factor = left.number(int.from_bytes(struct.pack("<f", _SCALES[scale]), "little"))
        left = left.deferred(Op.FLOAT_MULTIPLY, F32, Mode(stage=Stage.EXACT), factor)
    form.give(left.deferred(Op.FLOAT_MULTIPLY, _type(form), _mode(form), right))


def multiply_add(form: Form) -> None:
    left, right, addend = (form.float(at, form.words) for at in form.expect(3))
    form.give(left.multiply_add(_type(form), _mode(form), right, addend))


def extreme(form: Form) -> None:
    (left, right), mode = map(form.float, form.expect(2, 1)), _mode(form)
    smallest = form.predicate(form.tests[0]).constant
    require(smallest is not None)
    form.give(left.deferred(Op.FLOAT_MIN if smallest else Op.FLOAT_MAX, F32, mode, right))


def compare(form: Form) -> None:
    type_, relation, flush = _type(form), integers.relation(form), form.flag("FTZ")
    left, right = (form.float(at, type_.bits // 32) for at in form.expect(2, 1))
    integers.set_predicates(
        form, left.compare_floats(relation, right, Compared(type_, False, ("ftz",) * flush))
    )


def select(form: Form) -> None:
    bits.choose(form, *map(form.float, form.expect(2, 1)))


def function(form: Form) -> None:
    name = form.choice(*_FUNCTIONS)
    require(name)
    halves = any("F16" in each for each in form.statement.modifiers)
    declare(form, Op.MATH, _FUNCTIONS[name], floating(16) if halves else F32)


def convert(form: Form) -> None:
    """The result's type is named first. A float that is not named has 32 bits."""
    named = [_TYPES[each] for each in form.statement.modifiers if each in _TYPES]
    if form.opcode.startswith("F2F"):
        ends: tuple[Type | None, Type | None] = (named[1:] or [F32])[0], (named or [F32])[0]
    else:
        type_ = (named or [F32])[0]
        ends = (
            None if form.opcode.startswith("I2F") else type_,
            None if form.opcode.startswith("F2I") else type_,
        )
    declare(form, Op.CONVERT, Operation.CONVERSION, max(filter(None, ends), key=lambda each: each.bits), ends)


def add_halves(form: Form) -> None:
    """`HADD2.F32` is how a half becomes a float."""
    if "F32" in form.statement.modifiers:
        declare(form, Op.CONVERT, Operation.CONVERSION, F32, (floating(16), F32))
    else:
        declare(form, Op.INTRINSIC, Operation.ADD, HALVES)


def multiply_add_halves(form: Form) -> None:
    """`HFMA2 R0, -RZ, RZ, a, b` moves a constant through the half-precision pipe."""
    halves = [
        each.value for each in form.operands[3:] if isinstance(each, Immediate) and not math.isnan(each.value)
    ]
    zeros = form.operands[1:3] == (Register("RZ", negated=True), Register("RZ"))
    form.flag("MMA")
    fits = all(abs(each) < 65520 or math.isinf(each) for each in halves)
    if zeros and len(form.operands) == 5 and len(halves) == 2 and fits and not form.unused:
        form.give(form.constant(int.from_bytes(struct.pack(">ee", *halves), "big")))
    else:
        declare(form, Op.INTRINSIC, Operation.MULTIPLY_ADD, HALVES)
