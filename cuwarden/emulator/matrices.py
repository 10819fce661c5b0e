"""Tensor cores: `ldmatrix`, `stmatrix`, `mma.sync` and `wgmma`, with the layouts that the PTX manual gives.

Products are summed in double precision and rounded once. Hardware's order and width of summation are not
documented, so the last bits can differ from a GPU's.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import numpy as np

from cuwarden.emulator import asynchronous, halves, small_floats
from cuwarden.emulator.accesses import addresses_of, gather, scatter
from cuwarden.emulator.form import U32, U64, Form, Table, assign, nothing, put, require
from cuwarden.emulator.lanes import as_mask
from cuwarden.emulator.memory import LANES
from cuwarden.emulator.threads import Action, Threads
from cuwarden.emulator.trace import Touch
from cuwarden.isa.model import Address, Register
from cuwarden.launch.values import Array

_BYTES = {
    "F16": 2,
    "BF16": 2,
    "TF32": 4,
    "F32": 4,
    "S32": 4,
    "S8": 1,
    "U8": 1,
    "E4M3": 1,
    "E5M2": 1,
    "F64": 8,
}
_PLAIN = {"F16": "f2", "F32": "f4", "S32": "i4", "S8": "i1", "U8": "u1", "F64": "f8"}
_SHAPES = {
    **{f"168{k}": (16, 8, k) for k in (4, 8, 16, 32)},
    **{"8816": (8, 8, 16), "884": (8, 8, 4), "8x8x4": (8, 8, 4)},
    **{f"16x8x{k}": (16, 8, k) for k in (4, 8, 16)},
}
_ROW_BYTES = 16
_MULTIPLIES = "gsb0"
_WARPGROUP = 4 * LANES
_SWIZZLE_BYTES = (16, 128, 64, 32)


def _numbers(data: Array, name: str) -> Array:
    """The elements along the last axis of raw words, as doubles."""
    data = np.ascontiguousarray(data)
    if name == "BF16":
        return halves.widened(data.view(np.uint16), name)
    if name in ("E4M3", "E5M2"):
        return small_floats.widened(data.view(np.uint8), name)
    if name == "TF32":
        return (data & U32(0xFFFFE000)).view(np.float32).astype(np.float64)
    return data.view(_PLAIN[name]).astype(np.float64)


def _fragment(threads: Threads, row: int | None, count: int, name: str) -> Array:
    """By warp, the lane's group of four, its place in the group, and its elements."""
    rows = [threads.zeros] * count if row is None else threads.registers[row : row + count]
    return _numbers(np.stack(rows, axis=1), name).reshape(threads.count // LANES, 8, 4, -1)


def _matrix(fragment: Array, height: int, run: int) -> Array:
    """A lane holds `run` neighbours in a row; then those 8 rows down; then the same further right."""
    warps = len(fragment)
    tiles = fragment.reshape(warps, 8, 4, -1, height // 8, run)
    return tiles.transpose(0, 4, 1, 3, 2, 5).reshape(warps, height, -1)


def _put_accumulators(threads: Threads, row: int, total: Array, name: str, saturate: bool = False) -> None:
    warps, height, _ = total.shape
    fragment = (
        total.reshape(warps, height // 8, 8, -1, 4, 2).transpose(0, 2, 4, 3, 1, 5).reshape(threads.count, -1)
    )
    if name == "S32":
        fragment = (fragment.clip(-(2**31), 2**31 - 1) if saturate else fragment).astype(np.int64)
    words = np.ascontiguousarray(fragment.astype(_PLAIN[name], order="C").view(U32).T)
    for index, word in enumerate(words):
        put(threads, row + index, word)


def _types(form: Form) -> tuple[str, str, str]:
    """Of the accumulator and the two factors."""
    if form.opcode[0] == "D":
        return "F64", "F64", "F64"
    if form.opcode[0] == "I":
        return "S32", form.needed("S8", "U8"), form.needed("S8", "U8")
    total = form.needed("F32", "F16")
    if form.opcode[0] == "Q":
        return total, form.needed("E4M3", "E5M2"), form.needed("E4M3", "E5M2")
    factor = form.choice("BF16", "TF32") or "F16"
    return total, factor, factor


def _factor(form: Form, count: int) -> int | None:
    register = form.take(Register)
    form.marks(register, ".")
    require(register.suffixes in ((), ("ROW",), ("COL",)), "the operand ", register)
    return form.row(register, count)


def _run(name: str) -> int:
    return max(4 // _BYTES[name], 1)


def _multiply(form: Form) -> Action:
    m, n, k = _SHAPES[form.needed(*_SHAPES)]
    (total, left, right), saturate = _types(form), form.flag("SAT")
    counts = [
        size * _BYTES[name] // (4 * LANES) for size, name in ((m * n, total), (m * k, left), (n * k, right))
    ]
    require(all(counts), "this shape")
    d, a, b = form.rows(counts[0], written=True), _factor(form, counts[1]), _factor(form, counts[2])
    c = form.rows(counts[0])
    if form.left:
        require(str(form.take(Register)) == "!UPT", "a predicate")

    def action(threads: Threads) -> None:
        first = _matrix(_fragment(threads, a, counts[1], left), m, _run(left))
        second = _matrix(_fragment(threads, b, counts[2], right), n, _run(right))
        result = first @ second.transpose(0, 2, 1) + _matrix(_fragment(threads, c, counts[0], total), m, 2)
        if d is not None:
            _put_accumulators(threads, d, result, total, saturate)

    return action


def _transposed(word: Array) -> Array:
    """Of each warp's 8 by 8 matrix of 16-bit elements."""
    return np.ascontiguousarray(word.view(np.uint16).reshape(-1, 8, 8).transpose(0, 2, 1)).view(U32).ravel()


def _move_rows(form: Form, storing: bool) -> Action:
    """Lane `8 * i + r` gives the address of row `r` of matrix `i`, and each lane holds one word of each matrix."""
    form.needed("16")
    transpose, count = form.needed("M88", "MT88") == "MT88", int(form.choice("2", "4") or 1)
    row = None if storing else form.rows(count, written=True)
    addresses = addresses_of(form, False)
    row = form.rows(count) if storing else row

    def action(threads: Threads) -> None:
        threads.warps_met(threads.lanes)
        region, lanes = threads.shared, np.flatnonzero(threads.mask & (threads.layout.lane < 8 * count))
        places = region.locate(addresses(threads)[lanes], lanes, _ROW_BYTES, storing)
        if storing:
            words = [threads.zeros] * count if row is None else threads.registers[row : row + count]
            rows = np.zeros((threads.count // LANES, 4, 8, 4), U32)
            for index, word in enumerate(words):
                rows[:, index] = (_transposed(word) if transpose else word).reshape(-1, 8, 4)
            scatter(threads, region, _ROW_BYTES, places, lanes, list(rows.reshape(-1, 4)[lanes].T))
        else:
            values = threads.touched(
                Touch.READ, region, _ROW_BYTES, places, lanes, gather(region, places, _ROW_BYTES)
            )
            rows = np.zeros((threads.count // LANES, 4, 8, 4), U32)
            rows.reshape(-1, 4)[lanes] = np.stack(values, axis=1)
            for index in range(0 if row is None else count):
                word = rows[:, index].ravel()
                put(threads, (row or 0) + index, _transposed(word) if transpose else word)
        threads.warps_met(threads.lanes)

    return action


def _transpose(form: Form) -> Action:
    form.needed("16")
    form.needed("MT88")
    return assign(form.out(), _transposed, form.integer())


class _Tile(NamedTuple):
    """A factor of `wgmma` in shared memory: `height` rows along M or N, of `depth` elements along K."""

    name: str
    height: int
    depth: int
    transposed: bool


@functools.lru_cache(256)
def _chunk_addresses(tile: _Tile, descriptor: int) -> Array:
    """Of each 16 bytes: by row and place along K, or if transposed by K and place along the rows."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    width, size = _SWIZZLE_BYTES[descriptor >> 62], _BYTES[tile.name]
    outer, inner = (tile.depth, tile.height) if tile.transposed else (tile.height, tile.depth)
    line, byte = np.arange(outer)[:, None], np.arange(0, inner * size, _ROW_BYTES)
    if tile.transposed and width == _ROW_BYTES:
        leading, stride = stride, leading
    address = start + line // 8 * stride + line % 8 * width + byte // width * leading + byte % width
    swizzled: Array = address ^ (address >> 7 & width // _ROW_BYTES - 1) << 4
    return swizzled.astype(U64).ravel()


def _read_tile(threads: Threads, site: int, tile: _Tile, descriptor: int, first: int) -> Array:
    """For the warpgroup that starts at lane `first`. Its lanes go on reading until they wait."""
    region, addresses = threads.shared, _chunk_addresses(tile, descriptor)
    lanes = first + np.arange(len(addresses)) * _WARPGROUP // len(addresses)
    places = region.locate(addresses, np.full(1, first), _ROW_BYTES, False)
    values = threads.touched(
        Touch.READ_BEGUN, region, _ROW_BYTES, places, lanes, gather(region, places, _ROW_BYTES)
    )

    def finish(due: int) -> None:
        now = as_mask(due, threads.count)[lanes]
        if now.any():
            kept = [each[now] for each in values]
            threads.touched(Touch.READ_ENDED, region, _ROW_BYTES, places[now], lanes[now], kept, site=site)

    if threads.trace:
        asynchronous.begin(threads, _MULTIPLIES, threads.lanes & (1 << _WARPGROUP) - 1 << first, finish)
    numbers = _numbers(np.stack(values, axis=1), tile.name)
    return (
        numbers.reshape(tile.depth, tile.height).T
        if tile.transposed
        else numbers.reshape(tile.height, tile.depth)
    )


def _multiply_in_warpgroup(form: Form) -> Action:
    """The accumulators change at once: ptxas itself keeps code from using them before the wait."""
    shape = form.matching(re.compile(r"64x(\d+)x(\d+)"))
    n, k = int(shape[1]), int(shape[2])
    (total, left, right), saturate = _types(form), form.flag("SAT")
    count = n * _BYTES[total] // 8
    d, in_registers = form.rows(count, written=True), isinstance(form.peek(), Register)
    a = form.rows(4) if in_registers else None
    operand = form.take(Address)
    marks = set(operand.suffixes)
    require(
        operand.prefix == "gdesc" and marks <= {"negA", "negB", "tnspA", "tnspB"}, "the operand ", operand
    )
    (pairs,) = operand.terms
    descriptors = form.row(pairs, 4) if isinstance(pairs, Register) else None
    c = form.rows(count)
    accumulate = form.predicate() if form.at_predicate() else None
    commits = bool(form.left) and str(form.operand()) == _MULTIPLIES
    tiles = _Tile(left, 64, k, "tnspA" in marks), _Tile(right, n, k, "tnspB" in marks)
    sign = -1 if len(marks & {"negA", "negB"}) == 1 else 1
    require(d is not None and descriptors is not None, "a zero register here")

    def action(threads: Threads) -> None:
        assert d is not None and descriptors is not None
        result = _matrix(_fragment(threads, c, count, total), 16, 2).copy()
        if accumulate:
            result[~accumulate(threads)[::LANES]] = 0
        held = _matrix(_fragment(threads, a, 4, left), 16, _run(left)) if in_registers else None
        for lane in threads.leaders().tolist():
            warp, part = lane // LANES, lane % threads.width // LANES % 4
            if not part or not threads.mask[lane - LANES]:  # a warpgroup's warps may come here apart
                low, high, other_low, other_high = (
                    int(threads.registers[descriptors + at][lane]) for at in range(4)
                )
                first = (warp - part) * LANES
                second = _read_tile(threads, form.address, tiles[1], other_high << 32 | other_low, first)
                if held is None:
                    whole = _read_tile(threads, form.address, tiles[0], high << 32 | low, first)
            result[warp] += (
                sign * (whole[16 * part : 16 * part + 16] if held is None else held[warp]) @ second.T
            )
        _put_accumulators(threads, d, result, total, saturate)
        if commits:
            asynchronous.commit(threads, _MULTIPLIES)

    return action


def _warpgroup(form: Form) -> Action:
    if form.needed("ARRIVE", "DEPBAR") == "ARRIVE":
        return nothing
    form.needed("LE")
    require(str(form.operand()) == _MULTIPLIES, "this scoreboard")
    pending = form.number()

    def action(threads: Threads) -> None:
        asynchronous.wait(threads, _MULTIPLIES, threads.lanes, pending)

    return action


TABLE: Table = {
    "LDSM": lambda form: _move_rows(form, storing=False),
    "STSM": lambda form: _move_rows(form, storing=True),
    "MOVM": _transpose,
    **dict.fromkeys(("HMMA", "IMMA", "DMMA", "QMMA"), _multiply),
    **dict.fromkeys(("HGMMA", "IGMMA", "QGMMA"), _multiply_in_warpgroup),
    "WARPGROUP": _warpgroup,
}
