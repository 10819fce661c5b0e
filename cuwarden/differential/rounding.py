"""Whether floats differ by more than the base's own sensitivity to rounding.

The sensitivity is measured: the base is run again with the last bit of its float inputs flipped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from cuwarden.differential.build import Build, left_by
from cuwarden.differential.footprint import Mismatch, buffer_name, footprint_of
from cuwarden.emulator.memory import Space
from cuwarden.emulator.trace import Access, Touch, Trace
from cuwarden.isa.sass_groups import GLOBAL_LOADS
from cuwarden.launch.values import Array, storage
from cuwarden.sanitizer.judging import Attempt
from cuwarden.sanitizer.roles import Role

_EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
_SMALLEST = {"float16": 2.0**-24, "bfloat16": 2.0**-126, "float32": 2.0**-126, "float64": 2.0**-1022}
_SAMPLES = 3
_JUMP = 0.25
_MARGIN = 4
"""How many times the measured sensitivity is still rounding. Samples underrate it, and builds round often."""


def _disturbance(build: Build, site: int, sample: int) -> Callable[[Access], list[Array]]:
    by_use = build.wiring.loaded_type(site)

    def disturb(access: Access) -> list[Array]:
        target = build.roles.targets.get(buffer_name(access.region))
        dtype = target.dtype if target and target.dtype in _EPSILON else by_use
        if access.touch is not Touch.READ or access.region.space is not Space.BUFFER or dtype is None:
            return access.values
        size, values = storage(dtype).itemsize, list(access.values)
        for byte in range(0, access.size, size):
            word, shift = byte >> 2, 8 * (byte & 3)
            mixed = (access.places + byte).astype(np.uint32) * np.uint32(0x9E3779B1)
            flip = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B) >> 31 - sample & 1 | (sample == 0)
            top = access.values[min(word + (size == 8), len(values) - 1)]
            nonzero = top >> shift & (0x7FFF if size == 2 else 0x7FFF_FFFF) != 0
            values[word] = values[word] ^ (flip & nonzero) << shift
        return values

    return disturb


def _moved(build: Build, attempt: Attempt, sample: int) -> list[Mismatch]:
    guess, sites = attempt.guess, attempt.trial.executed
    loads = {
        site: _disturbance(build, site, sample) for site in sites if build.wiring.opcode(site) in GLOBAL_LOADS
    }
    scalars = {
        each.name: number * (1 + _EPSILON[each.dtype])
        for each in build.roles.fields
        if each.role is Role.FLOAT and sample == 1 and (number := build.guesser.number(each, guess)) % 1
    }
    run = build.search.run(guess.with_numbers(scalars), 2 * attempt.trial.sweeps + 256, Trace(disturb=loads))
    if run.emulator.fault or run.unknown:
        return []
    return build.mismatches(guess, left_by(attempt), footprint_of(build.subject, run))


def _distance(mismatch: Mismatch) -> Array:
    distance: Array = np.abs(mismatch.old.astype(np.float64) - mismatch.new.astype(np.float64))
    return distance


def _without_jumps(moved: Mismatch) -> Mismatch:
    """Where the last bit of an input turns a comparison, an output moves by as much as it is large."""
    sizes = np.abs(np.concatenate([moved.old, moved.new]).astype(np.float64))
    return moved.where(_distance(moved) < _JUMP * sizes[np.isfinite(sizes)].max(initial=0))


def _noise(mismatch: Mismatch, moved: Sequence[Mismatch]) -> Array:
    """An element that happened not to move gets the median of those that did."""
    noise = np.zeros(len(mismatch.indices))
    for other in moved:
        if (other.name, other.dtype) == (mismatch.name, mismatch.dtype):
            distance = np.nan_to_num(_distance(other), nan=0, posinf=0)
            at = np.searchsorted(other.indices, mismatch.indices).clip(max=len(distance) - 1)
            own = np.where(other.indices[at] == mismatch.indices, distance[at], 0)
            noise = np.maximum(noise, np.maximum(own, np.median(distance)))
    return noise


def _beyond(
    mismatch: Mismatch, moved: Sequence[Mismatch], terms: float, margin: float, strict: bool
) -> Mismatch:
    if mismatch.dtype not in _EPSILON:
        return mismatch
    old, dtype = np.abs(mismatch.old.astype(np.float64)), mismatch.dtype
    summing = min(_EPSILON[dtype], _EPSILON["float32"]) * (_MARGIN + math.sqrt(terms))
    allowed = _EPSILON[dtype] * old + _SMALLEST[dtype] + summing * np.maximum(old, mismatch.typical)
    close = _distance(mismatch) <= allowed + margin * _noise(mismatch, moved)
    # Where the base itself overflows, these inputs are outside what it is for, unless they were meant to do that.
    excused = close & np.isfinite(old) if strict else close | ~np.isfinite(old)
    return mismatch.where(~(mismatch.in_both & excused))


def beyond_rounding(
    build: Build, attempt: Attempt, found: Sequence[Mismatch], same_arithmetic: bool
) -> list[Mismatch]:
    """Those of the mismatches with the base's launch `attempt` that rounding does not explain.

    Builds with the `same_arithmetic` turn no comparison of equal inputs another way.
    """
    footprint, moved = left_by(attempt), list[Mismatch]()
    terms = 4 * footprint.words_read / max(footprint.size, 1)
    # The last bit of a 16-bit input is far coarser than the arithmetic that is usually done on it.
    coarse = any(
        each.loaded and each.dtype in ("float16", "bfloat16") for each in build.roles.targets.values()
    )
    margin = _MARGIN / 2 if coarse else _MARGIN
    strict = not all(math.isfinite(each) for fill in attempt.guess.fills.values() for each in fill.among)
    with np.errstate(all="ignore"):
        for sample in range(_SAMPLES + 1):
            left = [
                each
                for each in (_beyond(each, moved, terms, margin, strict) for each in found)
                if len(each.indices)
            ]
            if sample == _SAMPLES or not any(each.dtype in _EPSILON and each.in_both.any() for each in left):
                break
            if len(known := build.sensitivities.setdefault(attempt, [])) == sample:
                known.append(_moved(build, attempt, sample))
            more = known[sample]
            moved += (
                each for each in (map(_without_jumps, more) if same_arithmetic else more) if len(each.indices)
            )
    return left
