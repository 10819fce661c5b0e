"""What a launch left in global memory, and where two launches disagree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cuwarden.emulator.memory import Region, Space
from cuwarden.emulator.trace import Access, Touch
from cuwarden.launch.values import POINTER_BYTES, Array, readable, storage
from cuwarden.program import names
from cuwarden.sanitizer.subject import Subject
from cuwarden.sanitizer.trial import Run

WRITES = (Touch.WRITE, Touch.ATOMIC, Touch.SWAP)
_VECTOR = 16
_LARGEST_OFFSET, _SITES = 1 << 32, 1 << 30
_SMALL_WORDS = {2: 1 << 15, 4: 1 << 22, 8: 1 << 18}
"""By the size of a float. No infinity, and no NaN that a GPU makes, is made of words below this."""


class Written(NamedTuple):
    """An element for each byte."""

    places: Array
    values: Array
    writers: Array
    """Sites, counted from the kernel's entry."""


_NOTHING = Written(np.zeros(0, np.int32), np.zeros(0, np.uint8), np.zeros(0, np.int32))


@dataclass(frozen=True, slots=True)
class Footprint:
    """Keys are the names of buffers and of device variables."""

    written: Mapping[str, Written]
    initial: Mapping[str, bytes]
    """Of the variables that were written."""
    furthest: Mapping[str, tuple[int, int]]
    """By buffer, the end of the furthest access, and its site."""
    addresses: Mapping[str, int]
    shared_read: tuple[int, int]
    """The start of the furthest read of shared memory, and its site."""
    shared_written: int
    """The end of the furthest write there."""
    words_read: int
    printed: tuple[str, ...]

    @property
    def is_blank(self) -> bool:
        """Whether it stores, and stores only zeros, although it reads."""
        return bool(self.written and self.words_read) and not any(
            each.values.any() for each in self.written.values()
        )

    @property
    def variety(self) -> int:
        """How many different bytes it stores. Zeros, NaNs and one value in every element make few."""
        return sum(len(np.bincount(each.values).nonzero()[0]) for each in self.written.values())

    @property
    def size(self) -> int:
        return sum(len(each.places) for each in self.written.values())


@dataclass(frozen=True, slots=True)
class Mismatch:
    """Elements of one type, in one buffer or variable, in which two launches left other values."""

    name: str
    dtype: str
    indices: Array
    old: Array
    new: Array
    by_base: Array
    """Whether the base wrote each."""
    by_head: Array
    typical: float
    """The median magnitude of what the base wrote there."""

    @property
    def in_both(self) -> Array:
        both: Array = self.by_base & self.by_head
        return both

    def where(self, chosen: Array) -> Mismatch:
        arrays = (each[chosen] for each in (self.indices, self.old, self.new, self.by_base, self.by_head))
        indices, old, new, by_base, by_head = arrays
        return Mismatch(self.name, self.dtype, indices, old, new, by_base, by_head, self.typical)


def buffer_name(region: Region) -> str:
    return region.name.removeprefix("buffer ")


def _written(region: Region, accesses: list[Access], entry: int) -> Written:
    unit = min(each.size for each in accesses)
    writers = np.zeros(region.reached // unit + 1, np.int32)
    for access in accesses:
        writers[access.places[:, None] // unit + np.arange(access.size // unit)] = (
            access.site - entry
        ) % _SITES + 1
    units = np.flatnonzero(writers != 0)  # several times as fast on truth values
    places = (units[:, None] * unit + np.arange(unit)).ravel().astype(np.int32)
    return Written(places, region.data[places], writers[units].repeat(unit) - 1)


def _variables(subject: Subject, region: Region, written: Written) -> Iterator[tuple[str, Written, bytes]]:
    """A variable may lie elsewhere in the other build's section."""
    cubin = subject.cubin
    section = cubin.by_name[region.name]
    for symbol in (cubin.symbols[each] for each in cubin.variables.get(section, ())):
        start, end = np.searchsorted(written.places, (symbol.value, symbol.value + symbol.size))
        if start < end:
            places, values, writers = (each[start:end] for each in written)
            initial = bytes(cubin.contents(section)[symbol.value : symbol.value + symbol.size])
            yield names.normalise(symbol.name), Written(places - symbol.value, values, writers), initial


def footprint_of(subject: Subject, run: Run) -> Footprint:
    stores: dict[Region, list[Access]] = defaultdict(list)
    furthest, addresses, words = dict[str, tuple[int, int]](), dict[str, int](), 0
    shared_read, shared_written = (0, 0), 0
    for access in run.trace.accesses:
        region = access.region
        if region.space is Space.SHARED:
            last = int((access.places % region.stride).max())
            if access.touch is Touch.READ:
                shared_read = max(shared_read, (last, access.site))
            else:
                shared_written = max(shared_written, last + access.size)
        if region.space not in (Space.BUFFER, Space.DEVICE):
            continue
        if access.touch in WRITES:
            stores[region].append(access)
        else:
            words += len(access.places) * (access.size + 3 >> 2)
        name = buffer_name(region)
        if name not in furthest and int(access.places.max()) + access.size == region.reached:
            furthest[name], addresses[name] = (region.reached, access.site), region.base
    written, initial = dict[str, Written](), dict[str, bytes]()
    for region, accesses in stores.items():
        whole = _written(region, accesses, subject.entry)
        if region.space is Space.BUFFER:
            written[buffer_name(region)] = whole
        else:
            furthest.pop(region.name, None)
            for name, own, contents in _variables(subject, region, whole):
                written[name], initial[name] = own, contents
    return Footprint(
        written,
        initial,
        furthest,
        addresses,
        shared_read,
        shared_written,
        words,
        tuple(sorted(run.emulator.printed)),
    )


def contested(run: Run) -> dict[str, Array]:
    """By buffer, whether several threads write each byte. Empty if such a buffer is read too."""
    owners, found, read = dict[str, Array](), dict[str, Array](), set[str]()
    for access in (each for each in run.trace.accesses if each.region.space is Space.BUFFER):
        name = buffer_name(access.region)
        if access.touch is not Touch.WRITE:
            read.add(name)
            continue
        if name not in owners:
            size = access.region.reached + 2 * _VECTOR
            owners[name], found[name] = np.full(size, -1, np.int32), np.zeros(size, bool)
        places, lanes = (
            access.places[:, None] + np.arange(access.size),
            access.lanes[:, None] + access.first_lane,
        )
        before = owners[name][places]
        owners[name][places] = lanes
        found[name][places[((before >= 0) & (before != lanes)) | (owners[name][places] != lanes)]] = True
    return {} if any(found[name].any() for name in read & found.keys()) else found


def _laid_over(initial: Array, rows: Array, written: Written) -> tuple[Array, Array]:
    """The contents and the writers of some rows of 16 bytes, which include all that were written."""
    data, writers = np.zeros((len(rows), _VECTOR), np.uint8), np.full(len(rows) * _VECTOR, -1, np.int32)
    known = initial[: len(initial) - len(initial) % _VECTOR].reshape(-1, _VECTOR)
    data[rows < len(known)] = known[rows[rows < len(known)]]
    places = np.searchsorted(rows, written.places // _VECTOR) * _VECTOR + written.places % _VECTOR
    data.reshape(-1)[places], writers[places] = written.values, written.writers
    return data.reshape(-1), writers


def _rebase(old: Array, new: Array, shift: int, start: int) -> None:
    """Makes equal the pointers that point to the same place, since buffers may lie elsewhere in each build."""
    before, after = old.view(f"i{POINTER_BYTES}"), new.view(f"i{POINTER_BYTES}")
    same = (after - before == shift) & (before >= start)
    after[same] = before[same]


def _are_integers(words: Array, guessed: str) -> bool:
    """Read as floats, counts and indices are subnormal or NaN, so any change in them would pass for rounding."""
    if "float" not in guessed or not words.any():
        return False
    return bool((np.abs(words.astype(np.int64)) < _SMALL_WORDS[storage(guessed).itemsize]).all())


def mismatches(
    base: Footprint,
    head: Footprint,
    initial: Callable[[str, int], Array | None],
    type_at: Callable[[str, int | None], str],
) -> list[Mismatch]:
    """`initial` gives so many bytes of a buffer, or None for one that only the head is given.

    `type_at` gives the type that the base writes to a buffer from a site. All NaNs count as equal.
    """
    found = []
    for name in {**base.written, **head.written}:
        ours, theirs = (each.written.get(name, _NOTHING) for each in (base, head))
        if np.array_equal(ours.places, theirs.places) and np.array_equal(ours.values, theirs.values):
            continue
        rows = np.union1d(
            *(
                each.places[np.diff(each.places // _VECTOR, prepend=-1) > 0] // _VECTOR
                for each in (ours, theirs)
            )
        )
        stated = base.initial.get(name, head.initial.get(name))
        contents = (
            initial(name, (int(rows[-1]) + 1) * _VECTOR)
            if stated is None
            else np.frombuffer(stated + bytes(_VECTOR), np.uint8)
        )
        if contents is None:
            continue
        (old, by_base), (new, by_head) = (_laid_over(contents, rows, each) for each in (ours, theirs))
        shared = next((each for each in base.addresses if each in head.addresses), None)
        if shared and (shift := head.addresses[shared] - base.addresses[shared]):
            _rebase(old, new, shift, _LARGEST_OFFSET)
        differing = np.flatnonzero(old != new)
        by_type: dict[str, list[int]] = defaultdict(list)
        for writer in np.unique(by_base[differing]).tolist():
            by_type[type_at(name, writer if writer >= 0 else None)].append(writer)
        for guessed, writers in by_type.items():
            words = old.view(np.int32)[np.isin(by_base[::4], writers) & (by_base[::4] >= 0)]
            dtype = "int32" if _are_integers(words, guessed) else guessed
            size = storage(dtype).itemsize
            indices = np.unique(differing[np.isin(by_base[differing], writers)] // size)
            before, after = (readable(each.tobytes(), dtype) for each in (old, new))
            wrote: list[Any] = [(each.reshape(-1, size) >= 0).any(axis=1) for each in (by_base, by_head)]
            with np.errstate(all="ignore"):
                sizes = np.abs(before[np.isin(by_base[::size], writers) & wrote[0]].astype(np.float64))
                sizes = sizes[np.isfinite(sizes)]
                indices = indices[(before[indices] == before[indices]) | (after[indices] == after[indices])]
            if len(indices):
                typical = float(np.median(sizes)) if len(sizes) else 0.0
                arrays = before[indices], after[indices], wrote[0][indices], wrote[1][indices]
                row, column = np.divmod(indices, _VECTOR // size)
                found.append(
                    Mismatch(
                        name, dtype, rows[row].astype(np.int64) * (_VECTOR // size) + column, *arrays, typical
                    )
                )
    return found
