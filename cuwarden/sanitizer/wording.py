"""Faults, launches and preconditions in words."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cuwarden.emulator.memory import LANES, Space
from cuwarden.emulator.threads import padded
from cuwarden.emulator.trace import Touch
from cuwarden.ir.ops import Op
from cuwarden.launch.launch_file import Shape
from cuwarden.launch.values import storage
from cuwarden.program import names
from cuwarden.sanitizer.faults import Fault, Party, Problem, Span
from cuwarden.sanitizer.guess import Fill, Guess, Guesser
from cuwarden.sanitizer.judging import Attempt, Judge
from cuwarden.sanitizer.outcome import Bug
from cuwarden.sanitizer.roles import Role
from cuwarden.sanitizer.subject import Subject

RULE_OF = {
    Problem.RACE: "data-race",
    Problem.OUT_OF_BOUNDS: "out-of-bounds",
    Problem.UNINITIALISED: "uninitialised-read",
    Problem.MISALIGNED: "misaligned-access",
    Problem.IN_FLIGHT: "async-hazard",
    Problem.BEFORE_GRID_WAIT: "async-hazard",
    **dict.fromkeys(
        (
            Problem.SPLIT_BARRIER,
            Problem.SKIPPED_BARRIER,
            Problem.ABSENT_LANE,
            Problem.OUTSIDE_MASK,
            Problem.DEADLOCK,
        ),
        "divergent-barrier",
    ),
}
_NOUNS = {
    "data-race": "a data race",
    "out-of-bounds": "an access out of bounds",
    "uninitialised-read": "a read of uninitialised memory",
    "misaligned-access": "a misaligned access",
    "async-hazard": "a use of data that is still in flight",
    "divergent-barrier": "a barrier or shuffle that some threads miss",
}
_VERBS = {Touch.READ: "reads", Touch.READ_BEGUN: "reads", Touch.READ_ENDED: "reads", Touch.WRITE: "writes"}
_VERBS |= {Touch.WRITE_BEGUN: "starts a copy into", Touch.ATOMIC: "updates", Touch.SWAP: "updates"}
_REMEDIES = {
    Span.WARP: "no __syncwarp() between them",
    Span.BLOCK: "no barrier between them",
    Span.GRID: "no atomic or fence to order them",
}
_MOST_ARGUMENTS = 8


def shape(sides: Shape) -> str:
    x, y, z = sides
    return f"{x}x{y}x{z}" if z > 1 else f"{x}x{y}" if y > 1 else str(x)


def _index(number: int, sides: Shape) -> str:
    x, y, z = number % sides[0], number // sides[0] % sides[1], number // (sides[0] * sides[1])
    return f"({x},{y},{z})" if sides[2] > 1 else f"({x},{y})" if sides[1] > 1 else str(x)


def place(subject: Subject, site: int) -> str:
    line = subject.own_line(site)
    return (
        f"{posixpath.basename(line.file)}:{line.line}" if line else f"{subject.program.describe(site)[1]:#x}"
    )


@dataclass(frozen=True, slots=True)
class Scene:
    """The launch in which a fault happened."""

    subject: Subject
    grid: Shape
    block: Shape
    buffers: Mapping[str, tuple[str, int]]
    """By name, the type of its elements and the byte at which the kernel's pointer points."""

    def _who(self, party: Party, with_block: bool = False) -> str:
        block, rank = divmod(party.lane, padded(self.block))
        return f"thread {_index(rank, self.block)}" + (
            f" of block {_index(block, self.grid)}" if with_block or block else ""
        )

    def _verb(self, party: Party) -> str:
        if party.touch is not None:
            return _VERBS[party.touch]
        op = self.subject.sites.op(party.site)
        return "writes" if op is Op.STORE else "updates" if op is Op.ATOMIC else "reads"

    def _memory(self, fault: Fault) -> str:
        offset, subject = fault.offset, self.subject
        if fault.space is Space.SHARED:
            offset -= (1 << 32) * (offset >= 1 << 31) + subject.reserved
            return f"byte {offset:,} of shared memory"
        if fault.space is Space.LOCAL:
            return "its stack"
        name = fault.region.removeprefix("buffer ")
        if name in self.buffers:
            dtype, start = self.buffers[name]
            return f"{name}[{(offset - start) // storage(dtype).itemsize}]"
        cubin = subject.cubin
        variables = [cubin.symbols[each] for each in cubin.variables.get(cubin.by_name.get(name, -1), ())]
        last = min(offset, fault.limit - 1) if fault.problem is Problem.OUT_OF_BOUNDS else offset
        if own := max(
            (each for each in variables if each.value <= last), key=lambda each: each.value, default=None
        ):
            return f"byte {offset - own.value:,} of {names.demangle(own.name)}"
        return f"byte {offset:,} of {name}" if name else f"address {offset:#x}"

    def _extent(self, fault: Fault) -> str:
        if fault.space is Space.SHARED:
            return f", and the block has only {fault.limit - self.subject.reserved:,} bytes"
        if fault.space is Space.BUFFER and (buffer := self.buffers.get(fault.region.removeprefix("buffer "))):
            return f", and the buffer has {fault.limit // storage(buffer[0]).itemsize:,} elements"
        return ", outside it" if fault.space else ", which is in no buffer"

    def message(self, fault: Fault) -> str:
        first, last = fault.parties[0], fault.parties[-1]
        one, other = (self._who(each, fault.span is Span.GRID) for each in (first, last))
        here, there = (place(self.subject, each.site) for each in (first, last))
        access = f"{one} {self._verb(first)} {self._memory(fault)}"
        match fault.problem:
            case Problem.RACE:
                return f"{access} at {here} and {other} {self._verb(last)} it at {there}, with {_REMEDIES[fault.span]}"
            case Problem.IN_FLIGHT if first.touch is Touch.WRITE_BEGUN:
                return (
                    f"{access} at {here}, and {other} {self._verb(last)} it at "
                    f"{there} before the copy has been waited for"
                )
            case Problem.IN_FLIGHT:
                return (
                    f"{access} at {here} while the asynchronous operation at {there} may still be reading it"
                )
            case Problem.BEFORE_GRID_WAIT:
                return (
                    f"{access} before the wait for the previous grid: the compiler has "
                    f"moved the load at {here} above the wait at {there}"
                )
            case Problem.OUT_OF_BOUNDS:
                return access + self._extent(fault)
            case Problem.UNINITIALISED:
                return f"{access}, which nothing has written, and the value changes the results"
            case Problem.MISALIGNED:
                return (
                    f"{access} as {fault.size} bytes, at an address that is "
                    f"{fault.offset % fault.size} past a multiple of {fault.size}"
                )
            case Problem.SPLIT_BARRIER:
                return f"{one} waits at the barrier at {here} while {other} waits at another, at {there}"
            case Problem.SKIPPED_BARRIER:
                return (
                    f"{one} waits at the barrier at {here}, which {other} "
                    f"never reaches: it works at {there} and exits"
                )
            case Problem.ABSENT_LANE:
                return (
                    f"{one} shuffles from lane {last.lane % LANES}, which takes "
                    "no part, and the value changes the results"
                )
            case Problem.OUTSIDE_MASK:
                return f"{one} takes part in a warp-wide operation whose mask leaves out its lane, {first.lane % LANES}"
            case Problem.DEADLOCK:
                return f"deadlock: {one} waits at {here} for ever" + (
                    f", and {other} at {there}" if last is not first else ""
                )

    def bug(
        self, fault: Fault, count: int = 1, launch: dict[str, Any] | None = None, circumstances: str = ""
    ) -> Bug:
        sites = list(dict.fromkeys(each.site for each in fault.parties))
        described = [self.subject.program.describe(site) for site in sites]
        return Bug(
            RULE_OF[fault.problem],
            self.message(fault) + f" (grid {shape(self.grid)}, block {shape(self.block)}{circumstances})",
            f"{fault.problem.name} {fault.space or ''}".lower(),
            described[0][0],
            [offset for _, offset, _ in described],
            [text for _, _, text in described],
            list(dict.fromkeys((line.file, line.line) for line in map(self.subject.own_line, sites) if line)),
            count,
            launch,
        )


def arguments(guesser: Guesser, guess: Guess) -> str:
    fields = [each for each in guesser.roles.fields if each.is_integer]
    shown = "".join(
        f", {each.name} = {str(guesser.number(each, guess)).lower()}" for each in fields[:_MOST_ARGUMENTS]
    )
    return shown + ", ..." * (len(fields) > _MOST_ARGUMENTS)


def _filled(fill: Fill) -> str:
    if fill.fill in ("random", "whole"):
        return f"values from {fill.low:g} up to {fill.high:g}"
    if fill.fill == "rising":
        return "values that rise unevenly"
    return "zeros" if fill.fill == "zeros" else f"0, {fill.step}, {2 * fill.step} and so on"


def _block_needed(faulty: Sequence[Shape], clean: Sequence[Shape]) -> str:
    """As a bound where all the blocks that were tried agree with one."""
    if all(each[1:] == (1, 1) for each in (*faulty, *clean)):
        if max(clean) < min(faulty):
            return f"blockDim.x <= {max(clean)[0]}"
        if min(clean) > max(faulty):
            return f"blockDim.x >= {min(clean)[0]}"
    return f"a block such as {shape(max(clean, key=math.prod))}"


def precondition(guesser: Guesser, fault: Fault, faulty: Sequence[Guess], clean: Sequence[Guess]) -> str:
    """`faulty` are the launches that show the fault, and `clean` those that excuse it."""
    bad, good = faulty[0], clean[0]
    what = f"there is {_NOUNS[RULE_OF[fault.problem]]} at {place(guesser.subject, fault.parties[-1].site)}"
    if bad.block != good.block:
        needed = _block_needed([each.block for each in faulty], [each.block for each in clean])
        return f"needs {needed}: with {shape(min((each.block for each in faulty), key=math.prod))}, {what}"
    if bad.grid != good.grid:
        return f"needs a grid such as {shape(good.grid)}: with {shape(bad.grid)}, {what}"
    changes = []
    for each in guesser.roles.fields:
        if each.role is Role.POINTER:
            if (offset := bad.numbers.get(each.name)) != good.numbers.get(each.name):
                changes.append(
                    (
                        f"{each.name} to be a whole allocation",
                        f"{each.name} {f'{offset:g} bytes into one' if offset else 'null'}",
                    )
                )
        elif (old := guesser.number(each, bad)) != (new := guesser.number(each, good)):
            changes.append((f"{each.name} = {new}", f"{each.name} = {old}"))
    for name in guesser.roles.targets:
        if (before := guesser.fill(name, bad)) != (after := guesser.fill(name, good)):
            changes.append((f"{_filled(after)} in {name}", f"{_filled(before)} in {name}"))
    wanted, given = (", ".join(each[side] for each in changes[:4]) or "others" for side in range(2))
    return f"needs arguments such as {wanted}: with {given}, {what}"


def standing_precondition(subject: Subject, judge: Judge, fault: Fault, attempt: Attempt) -> str:
    where = place(subject, fault.parties[-1].site)
    if judge.wants_one_block(fault):
        return f"needs a grid of one block: with more, they overwrite each other's result at {where}"
    if judge.wants_one_row(fault, attempt.guess.block, attempt.trial):
        return f"needs blockDim.y = 1: with more rows, they use the same shared memory at {where}"
    if judge.rests_on_constants(fault):
        noun = _NOUNS[RULE_OF[fault.problem]]
        return f"needs the host's sizes in constant memory: with those guessed, there is {noun} at {where}"
    if judge.rests_on_table(fault):
        return f"needs the indices in memory to stay within the array among its parameters at {where}"
    if fault.in_lockstep:
        return (
            f"needs the lanes of a warp to run in lockstep at {where}, "
            "where one overwrites what another has just read"
        )
    name = fault.region.removeprefix("buffer ")
    return (
        f"needs indices and strides that keep the threads apart in {name}: "
        f"with those guessed, there is a data race at {where}"
    )
