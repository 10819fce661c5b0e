"""A guessed launch, and the launch file that it stands for."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from cuwarden.launch import launch_file, values
from cuwarden.launch.device import Plan, Step
from cuwarden.launch.launch_file import Shape
from cuwarden.launch.values import Array, Buffer
from cuwarden.sanitizer.assumption import Assumption, Bounds
from cuwarden.sanitizer.blocks import likely_blocks
from cuwarden.sanitizer.roles import Field, Role, Roles, Target
from cuwarden.sanitizer.subject import Subject

FIRST_ELEMENTS = 4096
MARGIN = 16 << 10
"""Bytes before each pointer, since a host may pass one into the middle of an image."""
LARGEST_BUFFER = 16 << 20
"""In bytes. A launch that reaches further has a wrong guess in it."""
_EXTREME = 1e9
_SHORT_NAMES = {dtype: name for name, dtype in values.DTYPES.items()}


class Fill(NamedTuple):
    """As in a launch file."""

    fill: str
    low: float = 0
    high: float = 0
    step: float = 1
    start: int = 0
    among: tuple[float, ...] = ()

    @property
    def is_extreme(self) -> bool:
        """Such data reach the code for overflows and denormals, and are unlike a host's."""
        return (
            isinstance(self.high, float) and self.high != 0 and not 1 / _EXTREME < abs(self.high) < _EXTREME
        )

    def table(self) -> dict[str, Any]:
        bounds = {"low": self.low, "high": self.high} if self.fill in ("random", "whole", "rising") else {}
        return {
            "fill": self.fill,
            **bounds,
            **({"step": self.step} if self.step != 1 else {}),
            **({"start": self.start} if self.start else {}),
            **({"among": list(self.among)} if self.among else {}),
        }


ZEROS = Fill("zeros")
SIZES = (Fill("random", 2, 6), Fill("random", 1, 2), Fill("random", 1, 4), Fill("random", 8, 40))
"""For a table of extents and strides. With ones, a tensor is contiguous."""


@dataclass(frozen=True, slots=True)
class Guess:
    """What is not given follows from the roles and the block, so a change of block keeps the sizes in step."""

    block: Shape
    grid: Shape
    numbers: Mapping[str, float] = field(default_factory=dict)
    """By field. For a pointer, 0 is null and another number is so many bytes past an aligned address."""
    fills: Mapping[str, Fill] = field(default_factory=dict)
    margins: Mapping[str, int] = field(default_factory=dict)
    """By buffer, the bytes before its pointer."""
    links: Mapping[tuple[str, int], tuple[str, int]] = field(default_factory=dict)
    """Pointers in memory: by buffer and offset from its pointer, the same of what they point to."""
    patience: int = 1
    """How many times the usual steps it may take."""
    diverged: bool = False
    """As in a trace. Replaying a launch file tries both."""

    def with_numbers(self, numbers: Mapping[str, float]) -> Guess:
        return replace(self, numbers={**self.numbers, **numbers})

    def with_fills(self, fills: Mapping[str, Fill]) -> Guess:
        return replace(self, fills={**self.fills, **fills})


def fills_for(target: Target) -> list[Fill]:
    """The friendliest first. NaN and infinity are left out: they would only give false alarms."""
    if "float" in target.dtype:
        scales = {"float32": (1e6, 1e-38, 1e30), "float64": (1e6, 1e-308, 1e300)}.get(target.dtype, ())
        extreme = [Fill("random", -scale, scale) for scale in scales]
        return [
            Fill("random", -1.0, 1.0),
            Fill("random", 0.0, 1.0),
            Fill("random", -100.0, 100.0),
            ZEROS,
            *extreme,
        ]
    if target.dtype == "bool":
        return [Fill("random", 0, 2), ZEROS]
    few, size = [Fill("random", 0, 4), ZEROS, Fill("random", 1, 2)], np.dtype(target.dtype).itemsize
    signed = [Fill("random", -100, 100)] if target.dtype[0] == "i" else []
    if target.counts:
        return [ZEROS, *few[::2]]
    if target.holds_pointers:
        return [Fill("random", 1, 8), Fill("random", 32, 64), *few]
    if target.holds_sizes:
        return [*SIZES, *few[:2]]
    if target.indexes_global and size >= 4:
        # Distinct and rising, as a permutation or the offsets of rows are.
        return [
            Fill("arange"),
            Fill("arange", step=5),
            Fill("arange", step=40),
            Fill("arange", step=700),
            Fill("random", 0, 32),
            *few,
            *signed,
        ]
    wide = Fill("random", 0, 256 if target.dtype in ("uint8", "uint16", "int16") else 100)
    return (
        [Fill("random", 0, 16), *few, wide] if target.indexes_shared and size > 1 else [wide, *few, *signed]
    )


def largest_float(dtype: str) -> float:
    return 65_504.0 if dtype == "float16" else math.inf


def _contents(name: str, dtype: str, fill: Fill, size: int) -> Array:
    return launch_file.filled(fill.table(), dtype, size, name)


_REMEMBERED = [
    (size, functools.lru_cache(count)(_contents))
    for size, count in ((1 << 14, 512), (1 << 18, 24), (math.inf, 4))
]
"""By the most elements that each keeps."""


def _sides(shape: Shape) -> int | list[int]:
    return shape[0] if shape[1:] == (1, 1) else list(shape)


class Guesser:
    """Makes the guesses for one kernel whole."""

    def __init__(self, subject: Subject, roles: Roles, assumption: Assumption) -> None:
        self.subject, self.roles, self.assumption = subject, roles, assumption
        self.variables: Mapping[str, Mapping[str, Any]] = {}
        """By symbol, the `[globals]` of every launch, each as the table of a buffer."""
        self.bounds: dict[str, Bounds] = {}
        counts = {role: itertools.count() for role in Role}
        self._order = {each: next(counts[each.role]) for each in roles.fields}
        """Among the fields of its role."""
        matched = set()
        for each in (each for each in roles.fields if each.role is not Role.POINTER):
            whole = each.size == subject.parameters[each.parameter][1]
            for key in (each.name, *[str(each.parameter)] * whole):
                if key in assumption.args:
                    matched.add(key)
                    self.bounds[each.name] = self.bounds.get(each.name, Bounds()) & assumption.args[key]
        self.unmatched = sorted(assumption.args.keys() - matched)
        self.fixed_block = assumption.block or subject.required_block
        self.blocks = (
            [self.fixed_block]
            if self.fixed_block
            else list(dict.fromkeys(filter(subject.allows, likely_blocks(subject, roles))))
        )

    def first(self) -> Guess:
        x, y, z = (2 if read else 1 for read in self.roles.block_axes)
        return Guess(
            self.blocks[0],
            self.assumption.grid or (x, y, z if x * y < 4 else 1),
            margins=dict.fromkeys(self.roles.targets, MARGIN),
        )

    def _usual(self, each: Field, guess: Guess) -> float:
        """Extents are unequal and end inside the second block, and strides are larger than extents."""
        order = self._order[each]
        if each.fixed is not None:
            return each.fixed
        if each.role is Role.FLOAT:
            return (0.75, 1.25, 0.5, 1.5)[order % 4]
        if each.size == 1:
            return int(each.role is not Role.UNUSED)
        if each.role is Role.STRIDE:
            return 16 * max(guess.block[0], 32) + 64 * (order % 4)
        if each.role is Role.EXTENT and each.axis is not None:
            side = max(guess.block[each.axis], 8)
            if each.factors > 1:
                return 4 * (math.ceil(math.pow(2 * side, 1 / each.factors) / 4) + order % 2)
            return 2 * side - (8 if side > 8 else 0) if each.scales else 2 * side - 3
        return 5 + order % 3 if each.role in (Role.EXTENT, Role.COUNT) else 0

    def number(self, each: Field, guess: Guess) -> float:
        value = guess.numbers.get(each.name)
        if value is None:
            value = self._usual(each, guess)
            if self.subject.triton and each.is_integer and each.size >= 4:  # it may have been promised that
                value += -value % 16
        if each.name in self.bounds:
            value = self.bounds[each.name].nearest(value)
        if each.dtype == "bool":
            return bool(value)
        if "float" in each.dtype:
            return max(min(value, largest_float(each.dtype)), -largest_float(each.dtype))
        half = 1 << 8 * each.size - 1
        return int(value) % (2 * half) if each.dtype[0] == "u" else (int(value) + half) % (2 * half) - half

    def fill(self, name: str, guess: Guess) -> Fill:
        return guess.fills.get(name) or fills_for(self.roles.targets[name])[0]

    def _shifted_fill(self, name: str, guess: Guess) -> Fill:
        """A rising fill starts at the kernel's pointer, and a step higher in each array: rows end after they start."""
        fill, size = self.fill(name, guess), values.storage(self.roles.targets[name].dtype).itemsize
        order = [
            each for each in self.roles.targets.values() if each.indexes_global or each.name == name
        ].index(self.roles.targets[name])
        start = guess.margins.get(name, 0) // size - order
        return fill._replace(start=start) if fill.fill in ("arange", "rising") else fill

    def key(self, guess: Guess) -> tuple[object, ...]:
        """Equal for guesses that are the same launch."""
        numbers = (
            guess.numbers.get(each.name) if each.role is Role.POINTER else self.number(each, guess)
            for each in self.roles.fields
        )
        fills = (self.fill(name, guess) for name in self.roles.targets)
        return (
            guess.block,
            guess.grid,
            *numbers,
            *fills,
            *guess.margins.items(),
            len(guess.links),
            guess.patience,
            guess.diverged,
        )

    def is_odd(self, guess: Guess) -> bool:
        """Whether a host is unlikely to make it. Such a launch adds coverage, and its faults accuse nobody."""
        for each in self.roles.fields:
            value = guess.numbers.get(each.name)
            if value is not None and (
                each.role is Role.POINTER or (each.is_integer and not 0 <= value < 1 << 31)
            ):
                return True
        return any(
            fill.is_extreme or (fill.low < 0 and "int" in self.roles.targets[name].dtype)
            for name, fill in guess.fills.items()
        )

    def _pointer(self, name: str, offset: int, guess: Guess) -> object:
        index = (guess.margins.get(name, 0) + offset) // values.storage(
            self.roles.targets[name].dtype
        ).itemsize
        return {"buffer": name, "index": index} if index else name

    def _value(self, each: Field, guess: Guess, bare: bool) -> object:
        if each.role is Role.POINTER:
            offset = guess.numbers.get(each.name)
            return {"u64": 0} if offset == 0 else self._pointer(each.name, int(offset or 0), guess)
        number = self.number(each, guess)
        return number if bare and each.dtype != "bfloat16" else {_SHORT_NAMES[each.dtype]: number}

    def arguments(self, guess: Guess) -> list[object]:
        members: list[list[Field]] = [[] for _ in self.subject.parameters]
        for each in self.roles.fields:
            members[each.parameter].append(each)
        found: list[object] = []
        for own, (_, size) in zip(members, self.subject.parameters, strict=True):
            if len(own) == 1:
                found.append(self._value(own[0], guess, True))
            elif any(
                each.offset % each.size or size % each.size for each in own
            ):  # packed more tightly than C does
                numbers = (values.converted([self.number(each, guess)], each.dtype) for each in own)
                found.append({"u8": list(b"".join(each.tobytes() for each in numbers))})
            else:
                found.append({"struct": [self._value(each, guess, False) for each in own]})
        return found

    def _placed(self, name: str, guess: Guess) -> dict[str, object]:
        margin = guess.margins.get(name, 0)
        return {
            str(margin + at): self._pointer(*to, guess)
            for (holder, at), to in guess.links.items()
            if holder == name
        }

    def _least_elements(self, name: str, guess: Guess) -> int:
        offsets = [at for pair in guess.links.items() for holder, at in pair if holder == name]
        size = values.storage(self.roles.targets[name].dtype).itemsize
        return (guess.margins.get(name, 0) + max(offsets, default=0) + 16) // size

    def initial(self, name: str, guess: Guess, least: int) -> Array:
        """At least so many elements."""
        size = max(FIRST_ELEMENTS, 1 << (least - 1).bit_length())
        contents = next(each for most, each in _REMEMBERED if size <= most)
        return contents(name, self.roles.targets[name].dtype, self._shifted_fill(name, guess), size)

    @property
    def stated_shared(self) -> int | None:
        return self.subject.triton.shared_bytes if self.subject.triton else self.assumption.shared_bytes

    def plan(self, guess: Guess) -> Plan:
        """Its buffers are to grow as the kernel reaches further."""
        subject, targets = self.subject, self.roles.targets
        buffers = {
            name: Buffer(each.dtype, self.initial(name, guess, self._least_elements(name, guess)))
            for name, each in targets.items()
        }
        for name in {holder for holder, _ in guess.links}:
            buffers[name] = launch_file.with_placed(buffers[name], self._placed(name, guess), buffers)
        arguments = zip(self.arguments(guess), subject.parameters, strict=True)
        encoded = tuple(values.encoded(value, size, buffers) for value, (_, size) in arguments)
        step = Step(subject.name, guess.grid, guess.block, self.stated_shared or 0, encoded)
        cubin = subject.cubin
        settings = {
            name: (launch_file.filled(each, each["dtype"], each["size"], name).tobytes(),)
            for name, each in self.variables.items()
        }
        return Plan(
            cubin.where,
            str(cubin.arch),
            None,
            cubin.data,
            buffers,
            {},
            settings,
            (step,),
            subject.stack_bytes,
        )

    def document(self, guess: Guess, reached: Mapping[str, int], dynamic_shared: int) -> dict[str, Any]:
        """The tables of a launch file, with buffers as large as a run showed that they must be."""
        buffers = {}
        for name, target in self.roles.targets.items():
            size = max(
                -(-reached.get(name, 0) // values.storage(target.dtype).itemsize),
                self._least_elements(name, guess),
            )
            placed = self._placed(name, guess)
            buffers[name] = {"dtype": target.dtype, "size": size, **self._shifted_fill(name, guess).table()}
            buffers[name] |= {"put": placed} if placed else {}
        launch = {"kernel": self.subject.name, "grid": _sides(guess.grid), "block": _sides(guess.block)}
        shared = dynamic_shared if self.stated_shared is None else self.stated_shared
        return {
            "buffers": buffers,
            **({"globals": dict(self.variables)} if self.variables else {}),
            "launch": [{**launch, "shared_bytes": shared, "args": self.arguments(guess)}],
        }
