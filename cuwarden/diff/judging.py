"""Gives a verdict and findings to each pair whose bytes differ. This is where the disassembler is needed."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from cuwarden.binaries.image import Image, ImageKind, Skipped
from cuwarden.diff.pairing import Side
from cuwarden.diff.results import FunctionListing, Verdict
from cuwarden.errors import CuwardenError, InputError
from cuwarden.findings.finding import Finding
from cuwarden.program import workers
from cuwarden.program.module import Module
from cuwarden.program.opening import opened
from cuwarden.program.settings import Settings

if TYPE_CHECKING:
    from cuwarden.diff.edits.twins import Twins
    from cuwarden.diff.proof.verdicts import Subject

Pair = tuple[Side, Side]
Matching = Mapping[int, int] | None
"""The head's position for each parameter of the base that it still has."""

_NEEDED_NEXT = ("cuwarden.diff.findings", "cuwarden.ssa.sass", "cuwarden.guard.verify.candidates")
_DOING = "Comparing kernels"
_MANY = 8
_LARGEST_TASK, _MOST_AT_ONCE = 200_000, 120_000
_SMALLEST_TASK = 15_000
"""In instructions. Each task starts the disassembler, which costs as much as analysing some 15,000."""
_VERY_LONG = 15_000  # instructions


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...] = ()
    attributes: tuple[Mapping[str, str], Mapping[str, str]] = ({}, {})
    listing: tuple[FunctionListing, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    notices: tuple[str, ...] = ()
    """What went wrong while the change was being explained."""


def _subjects(pair: Pair, modules: Mapping[Image, Module]) -> tuple[Subject, Subject]:
    from cuwarden.diff.proof.verdicts import Subject
    from cuwarden.ir.graph import Graph

    graph = Graph()
    old, new = (
        Subject(modules[side.image], side.summary.index, side.summary.resources, graph) for side in pair
    )
    return old, new


def _attributes(old: Subject, new: Subject) -> tuple[Mapping[str, str], Mapping[str, str]]:
    return (old.attributes, new.attributes) if old.attributes and new.attributes else ({}, {})


def _without_proof(
    pair: Pair, subjects: tuple[Subject, Subject], show: bool, disassembled: bool
) -> Judgement | None:
    """For code that cannot be read, and for code that need not be."""
    from cuwarden.diff.proof import unread_data, verdicts

    (base, head), (old, new) = pair, subjects
    is_decoded = head.image.kind is not ImageKind.SASS or head.image.arch.analysed
    if reason := (base.too_large or head.too_large) if is_decoded else f"{head.image.arch} is not decoded":
        return Judgement(
            Verdict.UNKNOWN, f"its bytes or its image's data differ, and {reason}", (), _attributes(old, new)
        )
    if not unread_data.reads_no_changed_data(base, head, old.module, new.module, disassembled):
        return None
    decision = verdicts.of_equal_bytes(old, new)
    if decision is None or (show and decision.verdict is not Verdict.IDENTICAL):
        return None
    return Judgement(decision.verdict, decision.reason, (), _attributes(old, new))


def _proved(old: Subject, new: Subject, show: bool, matching: Matching, twins: Twins) -> Judgement:
    """The verdict stands whatever becomes of its explanation."""
    from cuwarden.diff import findings, listing
    from cuwarden.diff.proof import verdicts

    decision = verdicts.decide(old, new)
    found = Judgement(decision.verdict, decision.reason, (), _attributes(old, new))
    if not decision.verdict.same:
        explanation = findings.explain(old, new, decision, matching, twins)
        found = replace(
            found, findings=explanation.findings, reason=explanation.reason, notices=explanation.failures
        )
    if show and decision.verdict is not Verdict.IDENTICAL:
        found = replace(found, listing=listing.aligned(old.kernel.calls, new.kernel.calls, found.findings))
    return found


def _judge(
    pair: Pair, subjects: tuple[Subject, Subject], show: bool, prove: Callable[[], Judgement] | None = None
) -> Judgement | None:
    """`prove` is given once the code is disassembled."""
    try:
        return _without_proof(pair, subjects, show, prove is not None) or (prove() if prove else None)
    except InputError as error:
        return Judgement(
            Verdict.UNKNOWN,
            error.reason,
            (),
            _attributes(*subjects),
            skipped=(Skipped.of(error),),
        )
    except (CuwardenError, MemoryError, OSError):
        raise
    except Exception as error:
        reason = f"it could not be analysed, which is a bug in cuwarden ({type(error).__name__}: {error})"
        return Judgement(Verdict.UNKNOWN, reason, notices=(reason,))


def _prepare(subjects: Iterable[Subject]) -> None:
    """What needs no disassembly is done while the disassembler starts. A fault here shows again when it is judged."""
    for name in _NEEDED_NEXT:
        importlib.import_module(name)
    for each in subjects:
        with contextlib.suppress(Exception):
            _ = each.attributes
            _ = [(cfg.order, cfg.dominators, cfg.post_dominators) for cfg in each.calls.functions.values()]


def _codes(sides: Iterable[Side], open_image: Callable[[Image], Module]) -> Iterator[object]:
    from cuwarden.program.sass_module import SassModule

    for side in sides:
        if side.image.kind is ImageKind.SASS and isinstance(module := open_image(side.image), SassModule):
            yield from module.codes(side.summary.index)


def _name_free(pair: Pair, matching: Matching) -> Hashable:
    """Equal for pairs that differ only in name, as instances of a template for `int` and `unsigned` may."""
    if not all(side.summary.identity and side.summary.identity.context for side in pair):
        return pair
    sides = ((side.image, side.summary.identity, side.summary.resources) for side in pair)
    return *sides, None if matching is None else tuple(matching.items())


def _judge_batch(settings: Settings, show: bool, tasks: list[tuple[Pair, Matching]]) -> list[Judgement]:
    from cuwarden.diff.edits.twins import Twins
    from cuwarden.program.sass_code import prefetch

    pairs = [pair for pair, _ in tasks]
    images = dict.fromkeys(side.image for pair in pairs for side in pair)
    modules = {image: opened(image, settings.cache) for image in images}
    early = [
        _judge(pair, _subjects(pair, modules), show)
        if pair[0].body == pair[1].body or any(side.too_large for side in pair)
        else None
        for pair in pairs
    ]
    waiting = {at: _subjects(pair, modules) for at, pair in enumerate(pairs) if not early[at]}
    changed = (each for at in waiting if pairs[at][0].body != pairs[at][1].body for each in waiting[at])
    codes = _codes((side for at in waiting for side in pairs[at]), modules.__getitem__)
    prefetch(codes, meanwhile=partial(_prepare, changed))
    found, nameless = [], dict[Hashable, Judgement]()
    twins = Twins()
    for at, (pair, matching) in enumerate(tasks):
        subjects, key = waiting.pop(at, None), _name_free(pair, matching)
        judgement = early[at]
        if subjects:
            prove = partial(_proved, *subjects, show, matching, twins)
            judgement = nameless.get(key) or _judge(pair, subjects, show, prove)
        assert judgement is not None
        found.append(judgement)
        if judgement.verdict is Verdict.STRUCTURAL and not (judgement.findings or show):
            nameless[key] = judgement
    return found


def _judge_task(settings: Settings, show: bool, tasks: list[tuple[Pair, Matching]]) -> list[Judgement]:
    """The garbage of a very long kernel is worth collecting as it goes."""
    longest = max(side.summary.resources.instructions or 0 for pair, _ in tasks for side in pair)
    with workers.collected_once() if longest < _VERY_LONG else contextlib.nullcontext():
        return _judge_batch(settings, show, tasks)


def _disassemble_once(
    pairs: Sequence[Pair], settings: Settings, match: Callable[[Side], Matching], also_needed: Sequence[str]
) -> None:
    """Workers then inherit the statements and the modules, which each would take a second to get for itself."""
    from cuwarden.program.sass_code import prefetch

    changed = [pair for pair in pairs if pair[0].body != pair[1].body]

    def meanwhile() -> None:
        for name in (*_NEEDED_NEXT, *also_needed):
            importlib.import_module(name)
        for _, head in changed:
            match(head)

    if settings.progress:
        settings.progress(_DOING, 0, 1)
    with contextlib.suppress(InputError):  # it shows again when the pair is judged
        sides = (side for pair in changed for side in pair)
        prefetch(_codes(sides, partial(opened, cache=settings.cache)), meanwhile)


def judge_all(
    pairs: Sequence[Pair],
    settings: Settings,
    show: bool,
    match: Callable[[Side], Matching],
    also_needed: Sequence[str] = (),
) -> list[Judgement]:
    """`pairs` come grouped by architecture, so a task seldom needs more than one start of the disassembler.

    `match` is asked with a pair's head, and should remember its answers. `also_needed` names modules to import
    while the disassembler starts.
    """
    seen: set[Image] = set()

    def weight(pair: Pair) -> int:
        """A task holds its images open, so a large one counts even if little of it changed."""
        fresh = {side.image for side in pair} - seen
        seen.update(fresh)
        if any(side.too_large for side in pair):
            return 0
        instructions = sum(side.summary.resources.instructions or 0 for side in pair)
        if pair[0].body == pair[1].body:  # seldom needs the prover
            instructions //= 4
        return instructions + sum(each.payload.unpacked_size for each in fresh) // 1000

    weights = {id(pair): weight(pair) for pair in pairs}
    # Many pairs divide evenly, and then one task for each job starts the disassembler least often.
    parts = settings.jobs if len(pairs) > _MANY * settings.jobs else 2 * settings.jobs
    share = sum(weights.values()) // parts + 1
    size = min(max(share, _SMALLEST_TASK), _LARGEST_TASK)
    is_whole = not any(side.too_large for pair in pairs for side in pair)
    if is_whole and workers.forks(settings) and _SMALLEST_TASK < sum(weights.values()) < _MOST_AT_ONCE:
        _disassemble_once(pairs, settings, match, also_needed)
        size //= 4
    tasks = workers.batches(
        [(pair, None if pair[0].body == pair[1].body else match(pair[1])) for pair in pairs],
        lambda task: weights[id(task[0])],
        size,
    )
    return workers.run_all(partial(_judge_task, settings.for_worker(), show), tasks, settings, _DOING)
