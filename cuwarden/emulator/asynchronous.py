"""`cp.async`, bulk copies and mbarriers. A copy lands as late as it may: when it is waited for.

The forms are those that ptxas 13.5 gives on sm_80 and sm_90.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from cuwarden.emulator import accesses
from cuwarden.emulator.accesses import addresses_of, gather, in_global, in_shared, located, scatter
from cuwarden.emulator.control import leave
from cuwarden.emulator.form import U32, U64, Form, Table, fixed, nothing, require
from cuwarden.emulator.lanes import as_bits, as_mask, by_value, whole_warps
from cuwarden.emulator.memory import Cause, FaultError, Region
from cuwarden.emulator.threads import Action, InFlight, Source, Threads
from cuwarden.emulator.trace import Order, Touch
from cuwarden.isa.model import Address
from cuwarden.launch.values import Array

COPIES = "SB0"
"""The scoreboard that counts groups of copies."""
_CHUNK = 16
_MOST_FAILED_WAITS = 200
"""With no change to any mbarrier in between. Each lets all other threads run as far as they can."""


def begin(threads: Threads, queue: Hashable, lanes: int, finish: Callable[[int], None]) -> None:
    threads.in_flight.append(InFlight(queue, lanes, threads.committed.get(queue, threads.zeros), finish))


def commit(threads: Threads, queue: Hashable) -> None:
    threads.committed[queue] = threads.committed.get(queue, threads.zeros) + threads.mask


def wait(threads: Threads, queue: Hashable, lanes: int, pending: int | None = None) -> None:
    """Until at most `pending` groups are in flight. None also takes what is in no group yet."""
    committed = threads.committed.get(queue, threads.zeros)
    for each in threads.in_flight:
        due = each.lanes & lanes if each.queue == queue else 0
        if due and pending is not None:
            due &= as_bits(each.groups + U32(pending) < committed)
        if due:
            each.lanes &= ~due
            each.finish(due)
    threads.in_flight = [each for each in threads.in_flight if each.lanes]


def _copy_to_shared(form: Form) -> Action:
    """A false predicate gives zeros. With `.ZFILL`, the source's low bits count the zeros at the end."""
    size, short = accesses.access_size(form)[0], form.flag("ZFILL")
    target = located(form, in_shared)
    form.needed("E")
    source, wanted = addresses_of(form, True), form.predicate() if form.left else fixed(True, np.bool_)

    def action(threads: Threads) -> None:
        addresses, reading = source(threads), np.flatnonzero(threads.mask & wanted(threads))
        zeros = addresses & U64(size - 1) if short else U64(0)
        words = [threads.zeros] * (size // 4)
        if len(reading):
            words = accesses.read(threads, in_global(threads, (addresses - zeros)[reading], reading), size)
        if short:
            kept = [np.clip(size - 4 * at - zeros.astype(np.int64), 0, 4) for at in range(len(words))]
            words = [
                word & ((1 << 8 * count) - 1).astype(U32) for word, count in zip(words, kept, strict=True)
            ]
        ((region, offsets, lanes),) = target(threads)
        places, values = region.locate(offsets, lanes, size, True), [word[lanes] for word in words]
        threads.touched(Touch.WRITE_BEGUN, region, size, places, lanes, values)

        def finish(due: int) -> None:
            now = as_mask(due, threads.count)[lanes]
            scatter(
                threads,
                region,
                size,
                places[now],
                lanes[now],
                [each[now] for each in values],
                site=form.address,
            )

        begin(threads, COPIES, threads.lanes, finish)

    return action


def _wait_for_results(form: Form) -> Action:
    """Other scoreboards count loads, which here end at once."""
    form.ignore("LE")
    board = str(form.operand()) if form.left else ""
    pending = form.number() if board == COPIES else 0
    while form.left:
        form.operand()
    return (lambda threads: wait(threads, COPIES, threads.lanes, pending)) if board == COPIES else nothing


@dataclass(slots=True)
class _Mbarrier:
    """As sm_90 keeps one: the counts are negated, so that they end at zero."""

    phase: int
    pending: int
    bytes_due: int
    expected: int

    @classmethod
    def unpacked(cls, bits: int) -> _Mbarrier:
        return cls(
            bits >> 63, -(bits >> 43) % (1 << 20), bits >> 21 & (1 << 21) - 1, -(bits >> 1) % (1 << 20)
        )

    def packed(self) -> int:
        counts = -self.pending % (1 << 20) << 43 | -self.expected % (1 << 20) << 1
        return self.phase << 63 | counts | self.bytes_due % (1 << 21) << 21


def _cell(threads: Threads, address: int, lane: int) -> int:
    """An mbarrier's index among the 64-bit words of shared memory, which is also its channel in the trace."""
    return int(threads.shared.locate(np.array([address], U64), np.array([lane]), 8, True)[0]) // 8


def _cells(threads: Threads, addresses: Source) -> Array:
    cells = np.zeros(threads.count, np.int64)
    cells[threads.indices] = (
        threads.shared.locate(threads.chosen(addresses(threads)), threads.indices, 8, True) // 8
    )
    return cells


def _update(threads: Threads, cell: int, arrivals: int = 0, bytes_due: int = 0, dropped: int = 0) -> int:
    """Returns the state before."""
    words = threads.shared.data.view(U64)
    before = int(words[cell])
    state = _Mbarrier.unpacked(before)
    state.pending -= arrivals
    state.bytes_due = (state.bytes_due + bytes_due) % (1 << 21)
    state.expected -= dropped
    if not state.pending and not state.bytes_due:
        state.phase, state.pending = state.phase ^ 1, state.expected
    words[cell], threads.failed_waits = state.packed(), 0
    return before


def _initialise(form: Form) -> Action:
    form.needed("64")
    require(form.rows(2) is None, "a result")
    addresses, value = addresses_of(form, False), form.integer(8)

    def action(threads: Threads) -> None:
        threads.shared.data.view(U64)[threads.chosen(_cells(threads, addresses))] = threads.chosen(
            value(threads)
        )

    return action


def _arrive(form: Form) -> Action:
    """`A` counts arrivals and `T` bytes: 0, 1, `R` for the register, and `X` for bytes that have come."""
    form.needed("TRANS64")
    form.ignore("RED")
    mode, drops = form.choice("A1T0", "A0T1", "A0TR", "A0TX", "ART0") or "A1TR", form.flag("OPTOUT")
    out, addresses, operand = form.out(8), addresses_of(form, False), form.integer()

    def action(threads: Threads) -> None:
        cells, given, before = _cells(threads, addresses), operand(threads), np.zeros(threads.count, U64)
        for lane in threads.indices.tolist():
            amounts = {"0": 0, "1": 1, "R": int(given[lane]), "X": -int(given[lane])}
            arrivals = amounts[mode[1]]
            before[lane] = _update(threads, int(cells[lane]), arrivals, amounts[mode[3]], arrivals * drops)
        for cell, lanes in by_value(cells, threads.mask):
            threads.ordered(Order.RELEASE, lanes, cell)
        out(threads, before)

    return action


def _test_phase(form: Form) -> Action:
    form.needed("TRANS64")
    form.ignore("TRYWAIT")
    out, addresses, parity = form.predicate_out(), addresses_of(form, False), form.integer()

    def action(threads: Threads) -> bool:
        cells, words, awaited = (
            _cells(threads, addresses),
            threads.shared.data.view(U64),
            parity(threads) >> U32(31),
        )
        for cell, _ in by_value(cells, threads.mask & (words[cells] >> U64(63) == awaited)):
            wait(threads, cell, -1)
        passed = words[cells] >> U64(63) != awaited
        out(threads, passed)
        for cell, lanes in by_value(cells, threads.mask & passed):
            threads.ordered(Order.ACQUIRE, lanes, cell)
        failed = whole_warps(threads.lanes & ~as_bits(passed), threads.count) & threads.active
        if not failed:
            return False
        threads.failed_waits += 1
        if threads.failed_waits > _MOST_FAILED_WAITS and not threads.ready:
            raise FaultError(
                "deadlock: threads wait for an mbarrier's phase that never ends", cause=Cause.DEADLOCK
            )
        threads.resting[form.following] = threads.resting.get(form.following, 0) | failed
        threads.origins[form.following] = form.address
        return leave(threads, form, failed)

    return action


def _mbarrier(form: Form) -> Action:
    kind = form.needed("EXCH", "ARRIVE", "PHASECHK", "CCTL")
    if kind != "CCTL":
        return {"EXCH": _initialise, "ARRIVE": _arrive, "PHASECHK": _test_phase}[kind](form)
    if form.needed("IV", "IVALL") == "IV":
        form.take(Address)
    return nothing


def _arrive_sm80(threads: Threads, addresses: Source) -> Array:
    """Here the high word counts up into the phase bit, and the low word has the count to start again from."""
    cells, words = _cells(threads, addresses), threads.shared.data.view(U64)
    before, places = np.zeros(threads.count, U64), threads.chosen(cells) * 8
    for lane in threads.indices.tolist():
        before[lane] = bits = int(words[cells[lane]])
        low, high = bits & 0xFFFFFFFF, (bits >> 32) + 1 & 0xFFFFFFFF
        if not high & 0x7FFFFFFF:
            high |= low + 0x40000000 & 0x7FFFFFFF
        words[cells[lane]] = high << 32 | low
    threads.ordered(Order.FENCE_BLOCK, threads.lanes)
    values = gather(threads.shared, places, 8)
    threads.touched(Touch.ATOMIC, threads.shared, 8, places, threads.indices, values, strong=True)
    if threads.trace is not None:
        threads.trace.arrivals.add(threads.address)
    return before


def arrive_in_memory(form: Form) -> Action:
    form.needed("64")
    out, addresses = form.out(8), addresses_of(form, False)
    return lambda threads: out(threads, _arrive_sm80(threads, addresses))


def _arrive_after_copies(form: Form) -> Action:
    """`cp.async.mbarrier.arrive`. The thread's copies land now, and only the mbarrier orders them for others."""
    form.needed("LDGSTSBAR")
    form.needed("64")
    mode, addresses = form.choice("TRANSCNT", "ARVCNT"), addresses_of(form, False)

    def action(threads: Threads) -> None:
        wait(threads, COPIES, threads.lanes)
        if not mode:
            _arrive_sm80(threads, addresses)
            return
        for cell, lanes in by_value(_cells(threads, addresses), threads.mask):
            for _ in range(lanes.bit_count()):
                _update(threads, cell, int(mode == "ARVCNT"), -int(mode == "TRANSCNT"))
            threads.ordered(Order.RELEASE, lanes, cell)

    return action


def _span(region: Region, address: int, chunks: int, lane: int, writing: bool) -> tuple[Array, Array]:
    lanes = np.full(chunks, lane)
    return region.locate(
        U64(address) + np.arange(chunks, dtype=U64) * U64(_CHUNK), lanes, _CHUNK, writing
    ), lanes


def _bulk_operand(form: Form) -> Source:
    """A pair: a global address, or a shared one and its mbarrier's."""
    address = form.take(Address)
    require(len(address.terms) == 1 and not address.offset, "the address ", address)
    return form.bits(address.terms[0], 8)


def _bulk_copy(form: Form) -> Action:
    """Each warp issues it once."""
    spaces = form.needed("S", "G"), form.needed("S", "G")
    require(spaces[0] != spaces[1], "a copy between the blocks of a cluster")
    target, source, length = _bulk_operand(form), _bulk_operand(form), form.integer()

    def issue(threads: Threads, lane: int) -> None:
        to, origin, chunks = (
            int(target(threads)[lane]),
            int(source(threads)[lane]),
            int(length(threads)[lane]) & 0xFFFF,
        )
        inward = spaces[0] == "S"
        if not chunks:
            return
        ((far, _, _),) = in_global(threads, np.array([origin if inward else to], U64), np.array([lane]))
        read, written = (far, threads.shared) if inward else (threads.shared, far)
        sources, lanes = _span(read, origin if inward else origin & 0xFFFFFFFF, chunks, lane, False)
        places, _ = _span(written, to & 0xFFFFFFFF if inward else to, chunks, lane, True)
        values = gather(read, sources, _CHUNK)
        if inward:
            cell = _cell(threads, to >> 32, lane)
            threads.touched(Touch.READ, read, _CHUNK, sources, lanes, values)
            threads.touched(Touch.WRITE_BEGUN, written, _CHUNK, places, lanes, values)
        else:  # global memory has it by the kernel's end, whether or not anything waits
            threads.touched(Touch.READ_BEGUN, read, _CHUNK, sources, lanes, values)
            scatter(threads, written, _CHUNK, places, lanes, values)

        def finish(_: int) -> None:
            if inward:
                scatter(threads, written, _CHUNK, places, lanes, values, site=form.address)
                threads.ordered(Order.RELEASE, 1 << lane, cell)
                _update(threads, cell, bytes_due=-chunks * _CHUNK)
            else:
                threads.touched(Touch.READ_ENDED, read, _CHUNK, sources, lanes, values, site=form.address)

        begin(threads, cell if inward else COPIES, 1 << lane, finish)

    def action(threads: Threads) -> None:
        for lane in threads.leaders().tolist():
            issue(threads, lane)

    return action


def _commit_copies(threads: Threads) -> None:
    commit(threads, COPIES)


TABLE: Table = {
    "LDGSTS": _copy_to_shared,
    "LDGDEPBAR": lambda _: _commit_copies,
    "UTMACMDFLUSH": lambda _: _commit_copies,
    "DEPBAR": _wait_for_results,
    "ARRIVES": _arrive_after_copies,
    "SYNCS": _mbarrier,
    "UBLKCP": _bulk_copy,
}
