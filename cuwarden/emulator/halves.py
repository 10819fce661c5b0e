"""Pairs of 16-bit floats. They are computed as arrays of doubles, with a column for each half."""

from __future__ import annotations

import numpy as np

from cuwarden.emulator import floats, rounding
from cuwarden.emulator.form import U32, Form, Table, assign, assign_all, mapped, require
from cuwarden.emulator.integers import COMBINE
from cuwarden.emulator.threads import Action, Sink, Source
from cuwarden.isa.model import Constant, Immediate, Register
from cuwarden.launch.values import Array

U16 = np.uint16
# Which halves of the operand the result's low and high half are made from.
_SWIZZLES = {(): [0, 1], ("H0_H0",): [0, 0], ("H1_H1",): [1, 1], ("H0_NH1",): [0, 1]}
_ONE_HALF = {(): [0, 0], ("H0",): [0, 0], ("H1",): [1, 1]}


def widened(bits: Array, name: str) -> Array:
    wide = (bits.astype(U32) << U32(16)).view(np.float32) if name == "BF16" else bits.view(np.float16)
    return wide.astype(np.float64)


def half_bits(value: Array, name: str, mode: str = rounding.NEAREST) -> Array:
    direct = name == "F16" and mode == rounding.NEAREST  # NumPy rounds a double to a half once
    narrow = value if direct else rounding.narrowed(value, name, mode)
    bits = (
        (narrow.view(U32) >> U32(16)).astype(U16) if name == "BF16" else narrow.astype(np.float16).view(U16)
    )
    return np.where(np.isnan(value), U16(0x7FFF), bits)


def _format(form: Form) -> str:
    form.ignore("MMA")  # the pipe that it runs on
    return "BF16" if form.flag("BF16_V2") else "F16"


def pair(form: Form, name: str, swizzles: dict[tuple[str, ...], list[int]] = _SWIZZLES) -> Source:
    operand = form.operand()
    if isinstance(operand, Immediate):  # two numbers, the high half first
        both = form.take(Immediate), operand
        require(all(isinstance(each.value, float) for each in both), f"the operand {operand}")
        halves = widened(half_bits(np.array([each.value for each in both]), name), name)
        return lambda threads: np.tile(halves, (threads.count, 1))
    suffixes = operand.suffixes if isinstance(operand, Register | Constant) else ()
    require(suffixes in swizzles, f"the operand {operand}")
    marks, order = form.marks(operand, "-|."), swizzles[suffixes]

    def value(bits: Array) -> Array:
        halves = widened(np.ascontiguousarray(bits.view(U16).reshape(-1, 2)[:, order]), name)
        halves = np.abs(halves) if "|" in marks else halves
        halves = halves * [1, -1] if suffixes == ("H0_NH1",) else halves
        return -halves if "-" in marks else halves

    return mapped(value, form.bits(operand))


def one_half(form: Form, name: str) -> Source:
    return mapped(lambda halves: np.ascontiguousarray(halves[:, 0]), pair(form, name, _ONE_HALF))


def _pair_out(form: Form, name: str) -> Sink:
    """With `.F32` the low half is rounded as usual and then widened: sm_75 code relies on both."""
    saturate, floor, widen = form.flag("SAT"), form.flag("RELU"), form.flag("F32")
    out = floats.single_out(form) if widen else form.out()

    def packed(value: Array) -> Array:
        value = floats.saturated(value) if saturate else np.where(value <= 0, 0.0, value) if floor else value
        if widen:
            return rounding.narrowed(value[:, 0], name, rounding.NEAREST)
        return np.ascontiguousarray(half_bits(value, name)).view(U32).ravel()

    return lambda threads, value: out(threads, packed(value))


def _add(form: Form) -> Action:
    name = _format(form)
    out = _pair_out(form, name)
    return assign(out, lambda a, b: rounding.sticky_sum(a, b, "RN"), pair(form, name), pair(form, name))


def _multiply(form: Form) -> Action:
    name = _format(form)
    return assign(_pair_out(form, name), np.multiply, pair(form, name), pair(form, name))


def _multiply_add(form: Form) -> Action:
    name = _format(form)
    out, sources = _pair_out(form, name), [pair(form, name) for _ in range(3)]
    return assign(out, lambda a, b, c: rounding.sticky_sum(a * b, c, "RN"), *sources)


def _mixed(form: Form, count: int) -> Action:
    """`FHADD` and `FHFMA` (sm_100 and later): halves, and a single-precision addend and result."""
    name, mode = form.choice("F16", "BF16") or "F16", floats.rounding_mode(form)
    out = floats.single_out(form, saturate=form.flag("SAT"))

    def exact(*values: Array) -> Array:
        total = rounding.sticky_sum(np.prod(values[:-1], axis=0), values[-1].astype(np.float64), mode)
        return rounding.narrowed(total, "F32", mode)

    return assign(out, exact, *(one_half(form, name) for _ in range(count)), form.real())


def _extreme(form: Form) -> Action:
    name, keep_nan = _format(form), form.flag("NAN")
    return assign(
        _pair_out(form, name),
        lambda a, b, least: floats.extreme(a, b, least[:, None], keep_nan=keep_nan),
        pair(form, name),
        pair(form, name),
        form.predicate(),
    )


def _compare(form: Form) -> Action:
    name, compare = _format(form), floats.COMPARISONS[form.needed(*floats.COMPARISONS)]
    combine, outs = COMBINE[form.needed(*COMBINE)], [form.predicate_out(), form.predicate_out()]
    sources = pair(form, name), pair(form, name), form.predicate()
    return assign_all(outs, lambda a, b, other: tuple(combine(compare(a, b).T, other)), *sources)


def _set(form: Form) -> Action:
    name, compare = _format(form), floats.COMPARISONS[form.needed(*floats.COMPARISONS)]
    true = half_bits(np.ones(1), name)[0] if form.flag("BF") else U16(0xFFFF)
    combine = COMBINE[form.needed(*COMBINE)]

    def result(a: Array, b: Array, other: Array) -> Array:
        return (
            np.ascontiguousarray(np.where(combine(compare(a, b), other[:, None]), true, U16(0)))
            .view(U32)
            .ravel()
        )

    return assign(form.out(), result, pair(form, name), pair(form, name), form.predicate())


TABLE: Table = {
    "HADD2": _add,
    "HMUL2": _multiply,
    "HFMA2": _multiply_add,
    "FHADD": lambda form: _mixed(form, 1),
    "FHFMA": lambda form: _mixed(form, 2),
    "HMNMX2": _extreme,
    "HSETP2": _compare,
    "HSET2": _set,
}
