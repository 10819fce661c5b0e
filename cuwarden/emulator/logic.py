"""Moves, shifts, and operations on bits and predicates."""

from __future__ import annotations

import functools

import numpy as np

from cuwarden.emulator.form import (
    U32,
    U64,
    Form,
    Function,
    Table,
    assign,
    assign_all,
    fixed,
    mapped,
    require,
    viewed,
)
from cuwarden.emulator.integers import integer_type
from cuwarden.emulator.memory import LOCAL_WINDOW, SHARED_WINDOW
from cuwarden.emulator.threads import FIRST_UNIFORM_PREDICATE, PREDICATES, Action, Source, Threads
from cuwarden.isa.model import Immediate, Keyword, Register
from cuwarden.launch.values import Array

# The selectors that PTX's `prmt` gives for each mode.
_PERMUTATIONS = {
    "F4E": (0x3210, 0x4321, 0x5432, 0x6543),
    "B4E": (0x5670, 0x6701, 0x7012, 0x0123),
    "RC8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ECL": (0x3210, 0x3211, 0x3222, 0x3333),
    "ECR": (0x0000, 0x1110, 0x2210, 0x3210),
    "RC16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _axis(index: int) -> dict[str, Source]:
    return {
        f"SR_TID.{'XYZ'[index]}": lambda threads: threads.layout.thread[index],
        f"SR_CTAID.{'XYZ'[index]}": lambda threads: threads.block_index[index],
    }


def _of_lane(function: Function) -> Source:
    return lambda threads: function(threads.layout.lane).astype(U32)


_ZEROS = ("SRZ", "SR_GLOBALTIMERLO", "SR_GLOBALTIMERHI")
"""Time stands still. `cuda::barrier` and `cuda::pipeline` read it, but only to choose how long to sleep."""
# Cycle counters and the numbers of SMs are left out: they would be made up.
_SPECIAL: dict[str, Source] = {
    **_axis(0),
    **_axis(1),
    **_axis(2),
    "SR_LANEID": _of_lane(lambda lane: lane),
    "SR_EQMASK": _of_lane(lambda lane: 1 << lane),
    "SR_LTMASK": _of_lane(lambda lane: (1 << lane) - 1),
    "SR_LEMASK": _of_lane(lambda lane: (2 << lane) - 1),
    "SR_GTMASK": _of_lane(lambda lane: -(2 << lane)),
    "SR_GEMASK": _of_lane(lambda lane: -(1 << lane)),
    "SR_CgaCtaId": fixed(0, U32),
    "SR_SWINHI": fixed(SHARED_WINDOW >> 32, U32),
    "SR_LMEMHIOFF": lambda threads: np.full(threads.count, threads.local.base, U32),  # -G code checks it
    "SR_LWINHI": fixed(LOCAL_WINDOW >> 32, U32),
    **dict.fromkeys(_ZEROS, fixed(0, U32)),
}


def _same(value: Array) -> Array:
    return value


def _move(form: Form) -> Action:
    form.ignore("SPILL")  # a uniform register that is kept in a general one
    size = 8 if form.flag("64") else 4
    return assign(form.out(size), _same, form.integer(size))


def _to_uniform(form: Form) -> Action:
    """Its predicate says which lanes hold another value than the one that was taken."""
    form.ignore("FILL", "BROADCAST")
    flags, out, source = form.predicates_out(), form.out(), form.integer()

    def action(threads: Threads) -> None:
        values = source(threads)
        out(threads, values)
        for flag in flags:
            flag(threads, values != threads.from_leader(values))

    return action


def _special(form: Form) -> Action:
    out, name = form.out(), str(form.take(Register))
    require(name in _SPECIAL, name)
    return assign(out, _same, _SPECIAL[name])


def _clear(form: Form) -> Action:
    size = 4 if form.flag("32") else 8
    out, name = form.out(size), str(form.take(Register))
    require(name in _ZEROS, name)
    return assign(out, _same, fixed(0, U32 if size == 4 else U64))


def _select(form: Form) -> Action:
    size = 8 if form.flag("64") else 4
    out, a, b = form.out(size), form.integer(size), form.integer(size)
    return assign(out, np.where, form.predicate(), a, b)


@functools.cache
def _truth_table(table: int, inputs: int = 3) -> Function:
    """Splits on one input after another, leaving out those that do not matter."""
    rows = 1 << inputs
    if table in (0, (1 << rows) - 1):
        return (
            (lambda *values: ~np.zeros_like(values[0]))
            if table
            else (lambda *values: np.zeros_like(values[0]))
        )
    half = (1 << rows // 2) - 1
    low, high, at = table & half, table >> rows // 2, 3 - inputs
    if low == high:
        return _truth_table(low, inputs - 1)
    if (low, high) in ((0, half), (half, 0)):
        return (lambda *values: values[at]) if high else (lambda *values: ~values[at])
    clear, chosen = _truth_table(low, inputs - 1), _truth_table(high, inputs - 1)
    if low == 0:
        return lambda *values: values[at] & chosen(*values)
    if high == half:
        return lambda *values: values[at] | clear(*values)
    if high == low ^ half:
        return lambda *values: values[at] ^ clear(*values)
    return lambda *values: values[at] & chosen(*values) | ~values[at] & clear(*values)


def _logic(form: Form) -> Action:
    form.needed("LUT")
    flags, out = form.predicates_out(), form.out()
    sources = form.integer(), form.integer(), form.integer()
    function, other = _truth_table(form.number() & 0xFF), form.predicate()
    combine: Function = np.logical_and if form.flag("PAND") else np.logical_or
    if not flags:
        return assign(out, function, *sources)

    def tested(a: Array, b: Array, c: Array, other: Array) -> tuple[Array, Array]:
        result = function(a, b, c)
        return result, combine(result != 0, other)

    return assign_all([out, *flags], tested, *sources, other)


def _predicate_logic(form: Form) -> Action:
    form.needed("LUT")
    outs = [form.predicate_out(), form.predicate_out()]
    sources = form.predicate(), form.predicate(), form.predicate()
    first, second = _truth_table(form.number() & 0xFF), _truth_table(form.number() & 0xFF)
    return assign_all(outs, lambda *values: (first(*values), second(*values)), *sources)


def _funnel_shift(form: Form) -> Action:
    left, wrap, high = form.needed("L", "R") == "L", form.flag("W"), form.flag("HI")
    size, signed = integer_type(form)
    out, low, given = form.out(), form.integer(), form.peek()
    distance, upper = form.integer(), form.integer()
    if isinstance(given, Immediate) and 0 < given.value < 32 and left != high:  # one word decides
        if left:
            return assign(out, np.left_shift, low, distance)
        kind = np.dtype("i4" if signed else "u4")
        return assign(out, np.right_shift, viewed(upper, kind), viewed(distance, kind))

    def shift(low: Array, distance: Array, upper: Array) -> Array:
        pair = upper.astype(U64) << U64(32) | low
        by = (distance & U32(8 * size - 1) if wrap else np.minimum(distance, U32(8 * size))).astype(U64)
        moved = pair << by if left else pair.view(np.int64) >> by.view(np.int64) if signed else pair >> by
        result: Array = moved.view(U32)[high::2]
        return result

    return assign(out, shift, low, distance, upper)


def _permutation(form: Form) -> Action:
    mode = form.choice(*_PERMUTATIONS)
    out, a, given = form.out(), form.integer(), form.peek()
    selector, b = form.integer(), form.integer()
    if isinstance(given, Immediate) and not mode and not int(given.value) & 0x8888:
        picked = [int(given.value) >> shift & 7 for shift in range(0, 16, 4)]
        return assign(out, lambda a, b: _bytes(a, b).take(picked, axis=1).view(U32).ravel(), a, b)
    if mode:
        selector = mapped(lambda value: np.array(_PERMUTATIONS[mode], U32)[value & U32(3)], selector)
    return assign(out, _permute, a, selector, b)


def _bytes(a: Array, b: Array) -> Array:
    both = np.empty((len(a), 2), U32)
    both[:, 0], both[:, 1] = a, b
    return both.view(np.uint8)


def _permute(a: Array, selector: Array, b: Array) -> Array:
    choices = _bytes(a, b)
    nibbles = selector[:, None] >> np.arange(0, 16, 4, dtype=U32)
    chosen = np.take_along_axis(choices, nibbles & U32(7), axis=1)
    signs = (chosen.view(np.int8) >> 7).view(np.uint8)
    return np.ascontiguousarray(np.where(nibbles & U32(8), signs, chosen)).view(U32).ravel()


def _population(value: Array) -> Array:
    counts: Array = np.unpackbits(value.view(np.uint8)).reshape(-1, 32).sum(axis=1, dtype=U32)
    return counts


def _reversed(value: Array) -> Array:
    return np.packbits(np.unpackbits(value.byteswap().view(np.uint8)), bitorder="little").view(U32)


def _leading_one(form: Form) -> Action:
    signed, as_shift = not form.flag("U32"), form.flag("SH")

    def find(value: Array) -> Array:
        position = np.frexp(np.where(value < 0, ~value, value).astype(np.float64))[1] - 1
        return np.where(as_shift & (position >= 0), 31 - position, position).astype(U32)

    return assign(form.out(), find, form.integer(signed=signed, marks="~"))


def _field_width(form: Form) -> Function:
    wrap = form.flag("W")
    return lambda count: (count & U32(31) if wrap else np.minimum(count, U32(32))).astype(np.int64)


def _bit_mask(form: Form) -> Action:
    limited = _field_width(form)
    return assign(
        form.out(),
        lambda start, width: ((1 << limited(width)) - 1 << limited(start)).astype(U32),
        form.integer(),
        form.integer(),
    )


def _extend(form: Form) -> Action:
    limited, signed = _field_width(form), not form.flag("U32")

    def extend(value: Array, width: Array) -> Array:
        span = 1 << limited(width)
        kept, sign = value & span - 1, span >> 1
        result: Array = ((kept ^ sign) - sign if signed else kept).astype(U32)
        return result

    return assign(form.out(), extend, form.integer(), form.integer())


def _predicate_file(form: Form) -> int:
    """The first row of `PR` or `UPR`."""
    name = str(form.take(Keyword))
    require(name in ("PR", "UPR"), f"the operand {name}")
    return FIRST_UNIFORM_PREDICATE * (name == "UPR")


def _predicates_to_register(form: Form) -> Action:
    shift = U32(8 * int((form.choice("B0", "B1", "B2", "B3") or "B0")[1]))
    out, first = form.out(), _predicate_file(form)
    base, chosen = form.integer(), form.integer()

    def action(threads: Threads) -> None:
        packed = np.packbits(
            np.array(threads.predicates[first : first + PREDICATES]), axis=0, bitorder="little"
        )[0]
        mask = (chosen(threads) & U32(0xFF)) << shift
        out(threads, base(threads) & ~mask | packed.astype(U32) << shift & mask)

    return action


def _register_to_predicates(form: Form) -> Action:
    first, register = _predicate_file(form), form.take(Register)
    given = form.peek()
    for bit in range(PREDICATES):
        if not isinstance(given, Immediate) or int(given.value) >> bit & 1:
            form.note("P", first + bit, written=True)
    form.marks(register, ".")
    require(register.suffixes in ((), ("B0",), ("B1",), ("B2",), ("B3",)), f"the operand {register}")
    shift = 8 * int(register.suffixes[0][1]) if register.suffixes else 0
    source, chosen = form.bits(register), form.integer() if form.left else fixed(0xFF, U32)

    def action(threads: Threads) -> None:
        wanted, values = chosen(threads), source(threads)
        merged = threads.merged_by_warp if first else threads.merged
        for bit in range(PREDICATES):
            if wanted[threads.first] >> bit & 1:
                value = values & U32(1 << bit + shift) != 0
                threads.predicates[first + bit] = merged(value, threads.predicates[first + bit])

    return action


TABLE: Table = {
    "MOV": _move,
    "R2UR": _to_uniform,
    "S2R": _special,
    "S2UR": _special,
    "CS2R": _clear,
    "CS2UR": _clear,
    "SEL": _select,
    "LOP3": _logic,
    "PLOP3": _predicate_logic,
    "SHF": _funnel_shift,
    "PRMT": _permutation,
    "POPC": lambda form: assign(form.out(), _population, form.integer(marks="~")),
    "BREV": lambda form: assign(form.out(), _reversed, form.integer()),
    "FLO": _leading_one,
    "BMSK": _bit_mask,
    "SGXT": _extend,
    "P2R": _predicates_to_register,
    "UP2UR": _predicates_to_register,
    "R2P": _register_to_predicates,
    "UR2UP": _register_to_predicates,
}
