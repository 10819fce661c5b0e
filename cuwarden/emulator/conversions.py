"""Between integers and floats, and between floats of two sizes."""

from __future__ import annotations

import numpy as np

from cuwarden.emulator import floats, halves, rounding, small_floats
from cuwarden.emulator.form import U32, U64, Form, Table, assign, mapped, require
from cuwarden.emulator.threads import Action, Sink, Source
from cuwarden.isa.model import Constant, Register
from cuwarden.launch.values import Array

_FLOATS = ("F16", "BF16", "F32", "F64")
_INTEGERS = {
    f"{sign}{8 * size}": np.dtype(f"{code}{size}") for sign, code in ("Si", "Uu") for size in (1, 2, 4, 8)
}
_WHOLE = {"TRUNC": "RZ", "FLOOR": "RM", "CEIL": "RP", "": "RN"}
_PARTS = {1: ("B0", "B1", "B2", "B3"), 2: ("H0", "H1")}


def _float_in(form: Form, name: str, flush: bool) -> Source:
    """As doubles."""
    if name in ("F16", "BF16"):
        return halves.one_half(form, name)
    source = form.real(8) if name == "F64" else form.real(flush=flush)
    return mapped(lambda value: value.astype(np.float64), source)


def _float_out(form: Form, name: str, mode: str, flush: bool = False) -> Sink:
    if name == "F64":
        return form.out(8)
    if name == "F32":
        single = floats.single_out(form, flush=flush)
        return lambda threads, value: single(threads, rounding.narrowed(value, name, mode))
    out = form.out()
    return lambda threads, value: out(threads, halves.half_bits(value, name, mode).astype(U32))


def _integer_in(form: Form, kind: np.dtype[np.generic]) -> Source:
    """A narrow integer is the low part of its register, unless a suffix names another."""
    operand, size = form.operand(), kind.itemsize
    suffixes = operand.suffixes if isinstance(operand, Register | Constant) else ()
    parts: list[tuple[str, ...]] = [(name,) for name in _PARTS.get(size, ())]
    require(not suffixes or suffixes in parts, f"the operand {operand}")
    form.marks(operand, ".")
    part, bits = parts.index(suffixes) if suffixes else 0, form.bits(operand, max(size, 4))
    return mapped(lambda value: value.view(kind)[part :: max(4 // size, 1)], bits)


def _integer_to_float(form: Form) -> Action:
    name, mode = form.choice(*_FLOATS) or "F32", floats.rounding_mode(form)
    kind = _INTEGERS[form.choice(*_INTEGERS) or "S32"]

    def exact(value: Array) -> Array:
        if kind.itemsize < 8:
            return value.astype(np.float64)
        low = value & value.dtype.type(0xFFFFFFFF)
        parts = (value - low).astype(np.float64), low.astype(np.float64)
        return rounding.double_sum(*parts, mode) if name == "F64" else rounding.sticky_sum(*parts, "RN")

    return assign(_float_out(form, name, mode), exact, _integer_in(form, kind))


def _float_to_integer(form: Form) -> Action:
    """Saturates. NaN gives 0, or the top bit where either type has 64 bits, as PTX's `cvt` says."""
    form.ignore("NTZ")
    kind, name = _INTEGERS[form.choice(*_INTEGERS) or "S32"], form.choice(*_FLOATS) or "F32"
    whole = rounding.TO_INTEGER[_WHOLE[form.choice(*_WHOLE)]]
    size, limits = max(kind.itemsize, 4), np.iinfo(kind)
    word = U32 if size == 4 else U64
    undefined = 1 << limits.bits - 1 if name == "F64" or size == 8 else 0

    def convert(value: Array) -> Array:
        value = whole(value)
        over = value >= float(limits.max)
        inside = np.where(over | np.isnan(value), 0, np.maximum(value, float(limits.min))).astype(kind)
        result = np.where(over, kind.type(limits.max), inside).astype(word)
        return np.where(np.isnan(value), word(undefined), result)

    return assign(form.out(size), convert, _float_in(form, name, form.flag("FTZ")))


def _packed_bytes(out: Sink, high: Source, low: Source, rest: Source) -> Action:
    """PTX's `cvt.pack.sat.u8`: two saturated bytes, below sixteen bits of a third operand."""

    def pack(one: Array, other: Array, above: Array) -> Array:
        first, second = (np.clip(each, 0, 255).astype(U32) for each in (one, other))
        packed: Array = above.astype(U32) << U32(16) | first << U32(8) | second
        return packed

    return assign(out, pack, high, low, rest)


def _pack_floats(form: Form) -> Action:
    """Seen on sm_86 to sm_120, with CUDA 13.5."""
    form.ignore("NTZ")
    form.needed("U8")
    form.needed("F32")
    whole, out = rounding.TO_INTEGER[_WHOLE[form.choice(*_WHOLE)]], form.out()
    high, low = (
        mapped(lambda value: whole(np.nan_to_num(value)), _float_in(form, "F32", False)) for _ in range(2)
    )
    return _packed_bytes(out, high, low, form.float_bits(form.operand(), 4))


def _pack_integers(form: Form) -> Action:
    for modifier in ("U8", "S32", "SAT"):
        form.needed(modifier)
    out, high, low = form.out(), form.integer(signed=True), form.integer(signed=True)
    return _packed_bytes(out, high, low, _integer_in(form, _INTEGERS["U16"]))


def _narrow_integer(form: Form) -> Action:
    """`I2I`, seen only as a saturating conversion from 32 bits."""
    limits = np.iinfo(_INTEGERS[form.needed("U8", "S8", "U16", "S16")])
    form.needed("S32")
    form.needed("SAT")
    return assign(form.out(), lambda value: value.clip(limits.min, limits.max), form.integer(signed=True))


def _float_to_float(form: Form) -> Action:
    target, source, flush = form.needed(*_FLOATS), form.needed(*_FLOATS), form.flag("FTZ")
    out = _float_out(form, target, floats.rounding_mode(form), flush)
    return assign(out, lambda value: value, _float_in(form, source, flush))


def _round(form: Form) -> Action:
    name, whole = form.choice(*_FLOATS) or "F32", rounding.TO_INTEGER[_WHOLE[form.choice(*_WHOLE)]]
    return assign(_float_out(form, name, "RN"), whole, _float_in(form, name, form.flag("FTZ")))


def _unpack_small(form: Form) -> Action:
    """Two floats of 8 or 4 bits become two of 16."""
    target, name = form.needed("F16", "BF16"), form.needed(*small_floats.BITS)
    bits = small_floats.BITS[name]

    def widen(both: Array) -> Array:
        pairs = np.stack([both & (1 << bits) - 1, both >> bits], axis=1).ravel()
        return halves.half_bits(small_floats.widened(pairs, name), target).view(U32)

    return assign(form.out(), widen, _integer_in(form, _INTEGERS[f"U{2 * bits}"]))


def _pack_small(form: Form, from_halves: bool) -> Action:
    """Two floats are narrowed to 8 or 4 bits each, and go below the bits of a last operand."""
    form.needed("SATFINITE")
    form.needed("F16" if from_halves else "F32")
    name, floor, out = form.needed(*small_floats.BITS), form.flag("RELU"), form.out()
    mode, bits = form.needed("RZ", "RP") if name == "E8" else rounding.NEAREST, small_floats.BITS[name]

    def pack(high: Array, low: Array, rest: Array) -> Array:
        given = (np.where(each <= 0, 0.0, each) if floor else each for each in (high, low))
        first, second = (small_floats.narrowed(each, name, mode) for each in given)
        packed: Array = (rest << U32(bits) | first) << U32(bits) | second
        return packed

    if from_halves:
        both = halves.pair(form, "F16")
        return assign(out, lambda pairs, rest: pack(pairs[:, 1], pairs[:, 0], rest), both, form.integer())
    return assign(out, pack, _float_in(form, "F32", False), _float_in(form, "F32", False), form.integer())


def _pack(form: Form) -> Action:
    if form.flag("UNPACK_B"):
        return _unpack_small(form)
    if merging := form.choice("PACK_AB_MERGE_C", "UNPACK_B_MERGE_C"):
        return _pack_small(form, from_halves=merging == "UNPACK_B_MERGE_C")
    if form.flag("TF32"):
        form.needed("F32")
        form.needed("PACK_B")
        mode = floats.rounding_mode(form)
        return assign(
            form.out(), lambda value: rounding.narrowed(value, "TF32", mode), _float_in(form, "F32", False)
        )
    form.needed("PACK_AB")
    form.ignore("F32")
    name, mode, floor = form.choice("F16", "BF16") or "F16", floats.rounding_mode(form), form.flag("RELU")

    def bits(value: Array) -> Array:
        return halves.half_bits(np.where(value <= 0, 0.0, value) if floor else value, name, mode).astype(U32)

    out, sources = form.out(), [_float_in(form, "F32", False) for _ in range(2)]
    return assign(out, lambda high, low: bits(high) << U32(16) | bits(low), *sources)


TABLE: Table = {
    "I2F": _integer_to_float,
    "I2FP": _integer_to_float,
    "F2I": _float_to_integer,
    "F2IP": _pack_floats,
    "I2I": _narrow_integer,
    "I2IP": _pack_integers,
    "F2F": _float_to_float,
    "F2FP": _pack,
    "FRND": _round,
}
