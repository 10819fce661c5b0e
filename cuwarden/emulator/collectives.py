"""What the lanes of a warp compute together."""

from __future__ import annotations

import functools

import numpy as np

from cuwarden.emulator.form import U32, Form, Function, Table, nothing
from cuwarden.emulator.lanes import as_bits, lowest
from cuwarden.emulator.memory import LANES
from cuwarden.emulator.threads import Action, Threads
from cuwarden.launch.values import Array

_VOTES: dict[str, Function] = {
    "ANY": lambda ayes, _: ayes != 0,
    "ALL": lambda ayes, voters: ayes == voters,
    "EQ": lambda ayes, voters: (ayes == 0) | (ayes == voters),
}
_GARBAGE = U32(0x4B3C5A69)
_REDUCTIONS: dict[str, np.ufunc] = {
    "SUM": np.add,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
}


@functools.lru_cache(64)  # most shuffles have constant operands
def _partners(mode: str, operands: bytes, limits: bytes) -> tuple[Array, Array]:
    """The lane that each reads, as PTX defines `shfl.sync`, and whether that was in range."""
    b, c = (np.frombuffer(each, U32).astype(np.int64) for each in (operands, limits))
    number = np.arange(len(b))
    lane, b = number & 31, b & 31
    segment = c >> 8 & 31
    start = lane & segment
    bound = start | c & 31 & ~segment
    if mode == "IDX":
        other = start | b & ~segment
    else:
        other = lane - b if mode == "UP" else lane + b if mode == "DOWN" else lane ^ b
    valid = other >= bound if mode == "UP" else other <= bound
    return number + (other - lane) * valid, valid


def _shuffle(form: Form) -> Action:
    mode = form.needed("IDX", "UP", "DOWN", "BFLY")
    flag, out = form.predicate_out(), form.out()
    source, operand, limits = form.integer(), form.integer(), form.integer()

    def action(threads: Threads) -> None:
        chosen, valid = _partners(mode, operand(threads).tobytes(), limits(threads).tobytes())
        values = source(threads)[chosen]
        if threads.trace:
            threads.warps_met(threads.lanes)
            absent = threads.mask > threads.mask[chosen]
            if lanes := as_bits(absent):
                pair = threads.first_lane + lowest(lanes), threads.first_lane + int(chosen[lowest(lanes)])
                threads.trace.absent_sources.setdefault(threads.address, pair)
                values = np.where(absent, _GARBAGE if threads.trace.disturb_shuffles else U32(0), values)
        out(threads, values)
        flag(threads, valid)

    return action


def _vote(form: Form) -> Action:
    decide = _VOTES[form.needed(*_VOTES)]
    out = nothing if form.at_predicate() else form.out()
    flag, source = form.predicate_out(), form.predicate()

    def action(threads: Threads) -> None:
        ayes = threads.words(as_bits(source(threads)) & threads.lanes)
        out(threads, ayes)
        flag(threads, decide(ayes, threads.words(threads.lanes)))

    return action


def _match(form: Form) -> Action:
    everyone, size = form.needed("ANY", "ALL") == "ALL", 8 if form.flag("U64") else 4
    flags, out, source = form.predicates_out(), form.out(), form.integer(size)

    def action(threads: Threads) -> None:
        values = source(threads).reshape(-1, LANES)
        alike = (values[:, :, None] == values[:, None, :]) & threads.mask.reshape(-1, 1, LANES)
        groups = np.packbits(alike, axis=2, bitorder="little").view(U32).ravel()
        agreed = groups == threads.words(threads.lanes)
        out(threads, groups * agreed if everyone else groups)
        for flag in flags:
            flag(threads, agreed)

    return action


def _reduce(form: Form) -> Action:
    name = form.choice(*_REDUCTIONS) or "AND"
    function, out, source = _REDUCTIONS[name], form.out(), form.integer(signed=form.flag("S32"))

    def action(threads: Threads) -> None:
        values = source(threads)
        neutral = threads.from_leader(values) if name in ("MIN", "MAX", "AND") else values.dtype.type(0)
        rows = np.where(threads.mask, values, neutral).reshape(-1, LANES)
        out(threads, function.reduce(rows, axis=1, dtype=values.dtype).repeat(LANES))

    return action


def _elect(form: Form) -> Action:
    flag, out, _ = form.predicate_out(), form.out(), form.predicate()

    def action(threads: Threads) -> None:
        leader = threads.from_leader(threads.layout.lane)
        out(threads, leader.astype(U32))
        flag(threads, leader == threads.layout.lane)

    return action


TABLE: Table = {
    "SHFL": _shuffle,
    "VOTE": _vote,
    "VOTEU": _vote,
    "ELECT": _elect,
    "MATCH": _match,
    "REDUX": _reduce,
    "CREDUX": _reduce,
}
