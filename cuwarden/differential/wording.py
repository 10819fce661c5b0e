"""What the runs of two builds showed, in words."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from cuwarden.differential.build import Build
from cuwarden.differential.costs import Dearer
from cuwarden.differential.duel import Bout, Duel
from cuwarden.differential.far import Wrap
from cuwarden.differential.footprint import Mismatch
from cuwarden.differential.hazards import Overread
from cuwarden.differential.rules.runs import BANK_CONFLICTS, COALESCING
from cuwarden.emulator.memory import Cause
from cuwarden.isa.sass_groups import is_constant
from cuwarden.launch.values import storage
from cuwarden.sanitizer.guess import Fill, Guess
from cuwarden.sanitizer.outcome import Bug
from cuwarden.sanitizer.roles import Role
from cuwarden.sanitizer.subject import Subject
from cuwarden.sanitizer.wording import Scene, shape

_MOST_ARGUMENTS, _MOST_LINES = 8, 4


def plural(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending if count != 1 else ''}"


def _starts_a_loop(subject: Subject, site: int) -> bool:
    """`nvcc` gives the starting value of a sum the line of its loop, and it is usually declared on the one before."""
    operation = subject.code.get(site)
    if (
        not operation
        or operation.reads
        or not operation.writes
        or not (operation.statement and is_constant(operation.statement))
    ):
        return False
    loops = (
        at for at, each in subject.code.items() if each and each.targets and site < each.targets[0] <= at
    )
    return subject.source(site) in map(subject.source, loops)


def _lines(subject: Subject, sites: Iterable[int]) -> Iterator[tuple[str, int]]:
    """For the first site, the lines that called its function too."""
    for number, site in enumerate(sites):
        line = subject.own_line(site)
        if line and number == 0 and _starts_a_loop(subject, site):
            yield line.file, line.line - 1
        while line:
            yield line.file, line.line
            line = line.inlined_at if number == 0 else None


def bug_at(
    subject: Subject,
    rule: str,
    message: str,
    gist: str,
    sites: Sequence[int],
    launch: dict[str, Any] | None = None,
) -> Bug:
    described = [subject.program.describe(site) for site in dict.fromkeys(sites)]
    return Bug(
        rule,
        message,
        gist,
        described[0][0] if described else None,
        [offset for _, offset, _ in described],
        [text for _, _, text in described],
        list(dict.fromkeys(_lines(subject, sites)))[:_MOST_LINES],
        launch=launch,
    )


def _data(fill: Fill) -> str:
    if fill.among:
        return "with some " + " and ".join(f"{each:g}" for each in fill.among)
    return {
        "random": f"from {fill.low:g} to {fill.high:g}",
        "whole": f"whole numbers from {fill.low:g} to {fill.high - 1:g}",
        "arange": f"{'rising' if fill.step > 0 else 'falling'} by {abs(fill.step):g}",
        "rising": f"rising by {fill.low:g} to {fill.high - 1:g}",
        "zeros": "zeros",
    }[fill.fill]


def _unusual_data(build: Build, guess: Guess) -> Iterator[str]:
    usual, groups = Guess(guess.block, guess.grid), dict[str, list[str]]()
    for name, target in build.roles.targets.items():
        if target.loaded and (fill := build.guesser.fill(name, guess)) != build.guesser.fill(name, usual):
            groups.setdefault(_data(fill), []).append(name)
    return (f"{' and '.join(names) if len(names) < 3 else 'data'} {kind}" for kind, names in groups.items())


def launch(build: Build, guess: Guess) -> str:
    pointers, numbers = [], []
    for each in build.roles.fields:
        if each.role is Role.POINTER:
            if (offset := guess.numbers.get(each.name)) is not None:
                pointers.append(
                    f"{each.name} {offset:g} bytes past an aligned address" if offset else f"{each.name} null"
                )
        elif each.role is not Role.UNUSED:
            number = build.guesser.number(each, guess)
            numbers.append(
                f"{each.name} = {f'{number:g}' if isinstance(number, float) else str(number).lower()}"
            )
    shown = [*numbers[:_MOST_ARGUMENTS], *["..."] * (len(numbers) > _MOST_ARGUMENTS)]
    parts = (
        f"grid {shape(guess.grid)}",
        f"block {shape(guess.block)}",
        *pointers,
        *shown,
        *_unusual_data(build, guess),
    )
    return ", ".join(parts)


def _number(value: Any, dtype: str) -> str:
    return f"{float(value):.4g}" if dtype == "bfloat16" else str(value)


def telling(mismatches: Sequence[Mismatch]) -> tuple[Mismatch, int]:
    """The first wrong element; among floats, the first that is off by half as much as the worst."""
    mismatch = max(mismatches, key=lambda each: bool(each.in_both.any()))
    if not mismatch.in_both.any():
        return mismatch, 0
    with np.errstate(all="ignore"):
        old, new = mismatch.old.astype(np.float64), mismatch.new.astype(np.float64)
        error = np.nan_to_num(np.abs(old - new) / (np.abs(old) + mismatch.typical), nan=1).clip(max=0.02)
    error = np.where(mismatch.in_both, error if "float" in mismatch.dtype else 1, -1)
    return mismatch, int((error >= error.max() / 2).argmax())


def difference(bout: Bout) -> str:
    if not bout.mismatches:
        return "it prints other text"
    mismatch, at = telling(bout.mismatches)
    start = bout.base.guess.margins.get(mismatch.name, 0) // storage(mismatch.dtype).itemsize
    element = f"{mismatch.name}[{int(mismatch.indices[at]) - start}]"
    old, new = (_number(each[at], mismatch.dtype) for each in (mismatch.old, mismatch.new))
    if not mismatch.by_head[at]:
        said = f"{element} is no longer written; it was {old}"
    elif not mismatch.by_base[at]:
        said = f"{element} is now written, with {new}; the base leaves it alone"
    else:
        said = f"{element} was {old} and is now {new}"
    others = sum(len(each.indices) for each in bout.mismatches) - 1
    return said + f", and {plural(others, 'more element')} {'differs' if others == 1 else 'differ'}" * bool(
        others
    )


def failure(duel: Duel, bout: Bout) -> tuple[str, list[int]]:
    """What the head does on a launch that the base runs cleanly, and where."""
    subject = duel.head.subject
    if bout.head is None:
        return f"the head refuses a block of {shape(bout.base.guess.block)}", [subject.entry]
    guess, stop = bout.head.guess, bout.head.trial.stop
    if faults := bout.head.trial.faults:
        buffers = {
            name: (each.dtype, guess.margins.get(name, 0)) for name, each in duel.head.roles.targets.items()
        }
        return Scene(subject, guess.grid, guess.block, buffers).message(faults[0]), [
            each.site for each in faults[0].parties
        ]
    assert stop is not None
    sites = [
        stop.site
        if stop.site in subject.code
        else max(
            bout.head.trial.executed.keys() & subject.code.keys(), key=list(bout.head.trial.executed).index
        )
    ]
    if stop.cause is Cause.STEP_LIMIT:
        return (
            f"the head hangs, where the base ends in {bout.base.trial.sweeps:,} steps",
            sites,
        )
    if stop.cause is Cause.TRAP:
        return f"the head stops itself: {stop.reason}", sites
    far = stop.cause in (Cause.NO_ALLOCATION, Cause.OUT_OF_BOUNDS)
    return (
        f"the head accesses memory far outside {stop.buffer or 'every buffer'}"
        if far
        else f"the head faults: {stop.reason}",
        sites,
    )


def fault_at(bug: Bug) -> str:
    where = f" at {posixpath.basename(bug.lines[0][0])}:{bug.lines[0][1]}" if bug.lines else ""
    return f"the head has a new {bug.rule}{where}"


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def overread(duel: Duel, bout: Bout, found: Overread) -> str:
    if found.buffer is None:
        return f"the head reads byte {found.new:,} of dynamic shared memory, of which the base needs {found.old + 1:,}"
    name, start = found.buffer, bout.base.guess.margins.get(found.buffer, 0)
    old, new = (
        (each - start) // storage(duel.base.roles.targets[name].dtype).itemsize
        for each in (found.old, found.new)
    )
    return f"the head reads {name}[{new}], and the base stops at {name}[{old}]"


def reshaping(bout: Bout) -> str:
    assert bout.head is not None
    ours, theirs = bout.base.guess, bout.head.guess
    changed = [word for word in ("grid", "block") if getattr(ours, word) != getattr(theirs, word)]
    old, new = (
        " and ".join(f"{word} {shape(getattr(each, word))}" for word in changed) for each in (ours, theirs)
    )
    return f"the head gives with {new} what the base gives with {old}"


def settings(duel: Duel) -> str:
    pointers = {
        each.name for each in duel.matching.added + duel.matching.removed if each.role is Role.POINTER
    }
    return ", ".join(
        f"{name} null" if name in pointers and each.number == 0 else f"{name} = {each}"
        for name, each in (duel.added | duel.removed).items()
    )


def wrapping(duel: Duel, wrap: Wrap) -> str:
    size = storage(duel.base.roles.targets[wrap.buffer].dtype).itemsize
    block = wrap.block[0] if wrap.block[1:] == (0, 0) else str(wrap.block).replace(" ", "")
    old, new = (f"{wrap.buffer}[{each // size:,}]" for each in (wrap.old, wrap.new))
    return f"block {block} accesses {new} where the base accesses {old}"


def cost(dearer: Dearer) -> tuple[str, str]:
    """The rule, and what was found."""
    worst = dearer.worst
    if worst.space == "shared":
        before = f"{dearer.before}-way at worst" if dearer.before > 1 else "none"
        return BANK_CONFLICTS, (
            f"a {worst.per_request}-way bank conflict, where the base has {before}; "
            f"shared memory takes {dearer.ratio:.2g} times the passes"
        )
    return COALESCING, (
        f"a warp's access touches {worst.per_request} sectors where {worst.least_per_request} would do; "
        f"global memory takes {dearer.ratio:.2g} times the sectors"
    )
