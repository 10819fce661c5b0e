"""Atomics. The lanes of one instruction take effect in order."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuwarden.emulator import asynchronous, halves
from cuwarden.emulator.accesses import Finder, anywhere, gather, in_global, in_shared, located
from cuwarden.emulator.form import U32, Form, Function, Table, fixed, flushed, nothing, require
from cuwarden.emulator.threads import Action, Threads
from cuwarden.emulator.trace import Touch
from cuwarden.isa.model import Register
from cuwarden.launch.values import Array

_TYPES = {"32": "u4", "U32": "u4", "S32": "i4", "64": "u8", "U64": "u8", "S64": "i8"}
_TYPES |= {"F32": "f4", "F64": "f8", "F16x2": "u4", "BF16x2": "u4"}
_FOLDS: dict[str, np.ufunc] = {
    "ADD": np.add,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
}
# These take Python's integers.
_STEPS: dict[str, Function] = {
    "EXCH": lambda _, value: value,
    "INC": lambda old, limit: 0 if old >= limit else old + 1,
    "DEC": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "CAS": lambda old, expected, value: value if old == expected else old,
}


def _in_turn(step: Function, cells: Array, at: Array, given: list[Array]) -> Array:
    """Returns what each lane found."""
    state, found = dict(zip(at.tolist(), cells[at].tolist(), strict=True)), []
    for place, *operands in zip(at.tolist(), *(each.tolist() for each in given), strict=True):
        found.append(state[place])
        state[place] = step(state[place], *operands)
    cells[list(state)] = np.array(list(state.values()), cells.dtype)
    return np.array(found, cells.dtype)


def _in_rounds(function: Function, cells: Array, at: Array, given: Array) -> Array:
    """In each round, the first of the remaining lanes at each place."""
    order = np.argsort(at, kind="stable")
    starts = np.flatnonzero(np.diff(at[order], prepend=-1))
    lengths, found = np.diff(starts, append=len(at)), np.empty_like(given)
    if isinstance(function, np.ufunc) and len(starts) < lengths.max():
        for lanes in np.split(order, starts[1:]):
            place = at[lanes[0]]
            running = function.accumulate(np.append(cells[place], given[lanes]), dtype=cells.dtype)
            found[lanes], cells[place] = running[:-1], running[-1]
        return found
    for turn in range(lengths.max()):
        lanes = order[starts[lengths > turn] + turn]
        found[lanes] = cells[at[lanes]]
        cells[at[lanes]] = function(found[lanes], given[lanes])
    return found


def _packed_sum(name: str) -> Function:
    def add(a: Array, b: Array) -> Array:
        total = halves.widened(a.view(np.uint16), name) + halves.widened(b.view(np.uint16), name)
        return halves.half_bits(total, name).view(U32)

    return add


def _atomic(form: Form, find: Finder, returns: bool = True) -> Action:
    """`CAST` is a `CAS` that returns whether it stored, and `POPC.INC` adds one for each lane."""
    if form.flag("ARRIVE"):
        return asynchronous.arrive_in_memory(form)
    counts, name = form.flag("POPC"), form.needed(*_FOLDS, *_STEPS, "CAST")
    type_name = form.choice(*_TYPES) or "32"
    kind: np.dtype[Any] = np.dtype(_TYPES[type_name])
    flush, size = form.flag("FTZ") and kind.kind == "f", kind.itemsize
    form.ignore("RN", "SPIN")
    require(not counts or name == "INC", ".POPC without .INC")
    require("F" not in type_name or name == "ADD", f".{name} on floats")
    flags = form.predicates_out() if returns else []
    require(
        name == "CAST" or find is anywhere or all(each is nothing for each in flags), "a predicate result"
    )
    out = form.out(size) if returns and isinstance(form.peek(), Register) else nothing
    where, swaps = located(form, find), name.startswith("CAS")
    values = [fixed(1, U32)] if counts else [form.integer(size) for _ in range(1 + swaps)]
    fold: Function | None = _FOLDS.get("ADD" if counts else name)
    if type_name.endswith("x2"):
        fold = _packed_sum(type_name.removesuffix("x2"))

    def apply(cells: Array, at: Array, given: list[Array]) -> Array:
        if fold is None:
            return _in_turn(_STEPS[name.removesuffix("T")], cells, at, given)
        if not flush:
            return _in_rounds(fold, cells, at, given[0])
        cells[at] = flushed(cells[at])
        found = _in_rounds(fold, cells, at, flushed(given[0]))
        cells[at] = flushed(cells[at])
        return found

    def action(threads: Threads) -> None:
        given = [source(threads).view(kind) for source in values]
        before = np.zeros_like(given[0])
        for region, addresses, lanes in where(threads):
            places = region.locate(addresses, lanes, size, True)
            old = gather(region, places, size)
            before[lanes] = apply(region.data.view(kind), places // size, [each[lanes] for each in given])
            touch = Touch.SWAP if swaps else Touch.ATOMIC
            threads.touched(
                touch, region, size, places, lanes, gather(region, places, size), old, strong=True
            )
        # A generic atomic says whether its memory supports it. If not, the code gets the same result from a loop.
        done = before == given[0] if name == "CAST" else threads.filled[b"\1", "?"]
        for flag in flags:
            flag(threads, done)
        out(threads, done.astype(kind) if name == "CAST" else before)

    return action


TABLE: Table = {
    "ATOM": lambda form: _atomic(form, anywhere),
    "ATOMG": lambda form: _atomic(form, in_global),
    "ATOMS": lambda form: _atomic(form, in_shared),
    "RED": lambda form: _atomic(form, anywhere, returns=False),
    "REDG": lambda form: _atomic(form, in_global, returns=False),
}
