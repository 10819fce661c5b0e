"""Sanitizes the kernels of many images: chooses the code to run, shares out the work, and caches the outcomes."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cuwarden.binaries.cubin import read_cubin
from cuwarden.binaries.image import Image, ImageKind, Payload, Skipped
from cuwarden.binaries.sniff import decode_ptx
from cuwarden.emulator import listing
from cuwarden.emulator.program import Program
from cuwarden.errors import InputError, ToolError
from cuwarden.isa.arch import ANALYSED, Arch
from cuwarden.launch.launch_file import LaunchFile
from cuwarden.program import survey, workers
from cuwarden.program.artifact import Artifact
from cuwarden.program.cache import Cache
from cuwarden.program.kernel import Kernel
from cuwarden.program.module import digest
from cuwarden.program.opening import kernel_names
from cuwarden.runtime import planning
from cuwarden.sanitizer.assumption import Assumption
from cuwarden.sanitizer.kernels import sanitize_kernel, sanitize_launches
from cuwarden.sanitizer.masks import with_mask_checks
from cuwarden.sanitizer.outcome import Health, Outcome
from cuwarden.sanitizer.subject import SourceReader, Subject, forget_modules
from cuwarden.toolchain import compilers, programs

_FEW = 8
_LONG = 64 << 10
"""Bytes of code. What such a kernel leaves behind has reached the oldest generation."""
_MOST_IN_TASK = 48
"""Kernels that share one start of `nvdisasm`."""


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """A kernel to sanitize."""

    name: str
    image: Image


def _ptx(image: Image) -> str:
    return decode_ptx(image.read())


@functools.lru_cache(1)
def with_masks(image: Image) -> list[str]:
    """The kernels of a PTX module that have a mask which its SASS may not show."""
    parts = with_mask_checks(_ptx(image)).split(".entry ")[1:]
    return [each.partition("(")[0].strip() for each in parts if "%outside" in each]


def candidates(artifact: Artifact) -> tuple[list[Candidate], list[Skipped]]:
    """PTX is left out where its SASS is there too, unless it has masks that the SASS may not show."""
    found, skipped = list[Candidate](), list(artifact.unread)
    for image in artifact.images:
        try:
            names = () if image.kind is ImageKind.LTO else kernel_names(image)[0]
        except InputError as error:
            skipped.append(Skipped.of(error))
            continue
        skipped += survey.limits(image)
        found += (Candidate(name, image) for name in names if artifact.selection.takes_kernel(name))
    native = {
        (each.name, each.image.arch.number)
        for each in found
        if each.image.kind is ImageKind.SASS and not each.image.is_listing
    }
    return [
        each
        for each in found
        if each.image.kind is ImageKind.SASS
        or (each.name, each.image.arch.number) not in native
        or each.name in with_masks(each.image)
    ], skipped


def _runnable(image: Image) -> Image:
    if image.is_listing:
        raise InputError(image.id, "a listing cannot run; give the cubin that it was printed from")
    if image.kind is ImageKind.SASS:
        return image
    arch = max(image.arch, Arch(ANALYSED.start))
    data = compilers.assemble_ptx(with_mask_checks(_ptx(image)).encode("ascii", "replace"), arch, image.id)
    return replace(image, kind=ImageKind.SASS, arch=arch, payload=Payload(data))


@functools.lru_cache(2)
def program_of(image: Image, cache: Cache | None) -> Program:
    return Program(read_cubin(_runnable(image).read(), image.id), cache)


def _subject(candidate: Candidate, program: Program, read: SourceReader | None) -> Subject:
    return Subject(program, candidate.name, candidate.image.triton, read)


@functools.cache
def own_version() -> bytes:
    """Of the code that decides an outcome."""
    package = Path(__file__).parent.parent
    folders = (package / each for each in ("sanitizer", "emulator", "analysis", "ssa", "ir", "launch"))
    return digest(*(each.read_bytes() for folder in folders for each in sorted(folder.rglob("*.py"))))


@dataclass(frozen=True, slots=True)
class _Task:
    kernels: Sequence[tuple[Candidate, Assumption]]
    effort: str
    cache: Cache | None
    read: SourceReader | None

    def key(self, subject: Subject, assumption: Assumption) -> bytes:
        tools = own_version(), programs.identity("nvdisasm")
        return digest(
            "sanitize",
            *tools,
            _content(subject.program),
            subject.name,
            subject.names,
            subject.triton,
            self.effort,
            assumption,
        )


@functools.lru_cache(2)
def _content(program: Program) -> bytes:
    return digest(program.cubin.data)


def in_turn(subjects: list[Subject], cache: Cache | None) -> Iterator[Subject]:
    """Disassembles them all at once, then takes each out of the list, so that its code and its runs can be freed.

    Searches and open cubins are full of cycles, and the command seldom lets the collector run.
    """
    if len(subjects) > _FEW:
        gc.collect()
    for arch in {each.cubin.arch for each in subjects}:
        listing.listed(
            [code for each in subjects if each.cubin.arch == arch for code in each.sections()], arch, cache
        )
    while subjects:
        is_long = subjects[0].cubin.sections[subjects[0].section].size > _LONG
        program = subjects[0].program
        yield subjects.pop(0)
        # The last launch's buffers refer to their search, which would then last until a full collection.
        program.loaded.reset()
        if is_long or not subjects or subjects[0].program is not program:
            forget_modules()
        gc.collect(2 if is_long else 1)


def _work(task: _Task) -> list[Outcome]:
    outcomes, waiting = dict[int, Outcome](), list[tuple[int, Subject, bytes]]()
    for number, (candidate, assumption) in enumerate(task.kernels):
        try:
            subject = _subject(candidate, program_of(candidate.image, task.cache), task.read)
        except (InputError, ToolError) as error:
            outcomes[number] = Outcome(
                Health.UNTESTED, error.detail if isinstance(error, InputError) else str(error)
            )
        else:
            waiting.append((number, subject, task.key(subject, assumption)))
    stored = task.cache.get([key for _, _, key in waiting]) if task.cache else {}
    outcomes |= {number: Outcome.restored(stored[key]) for number, _, key in waiting if key in stored}
    waiting = [each for each in waiting if each[2] not in stored]
    places, fresh = [(number, key) for number, _, key in waiting], {}
    subjects = [waiting.pop(0)[1] for _ in places]
    for (number, key), subject in zip(places, in_turn(subjects, task.cache), strict=True):
        try:
            outcomes[number] = sanitize_kernel(subject, task.effort, task.kernels[number][1])
        except InputError as error:
            outcomes[number] = Outcome(Health.UNTESTED, error.detail)
        fresh[key] = outcomes[number].stored()
    if task.cache and fresh:
        task.cache.put(fresh)
    return [outcomes[number] for number in range(len(task.kernels))]


def sanitize_all(
    artifact: Artifact,
    kernels: Sequence[Candidate],
    effort: str,
    assumed: Callable[[Candidate], Assumption],
    read: SourceReader | None,
) -> list[Outcome]:
    settings = artifact.settings
    size = min(max(len(kernels) // (2 * settings.jobs), 4), _MOST_IN_TASK)
    groups = workers.batches([(each, assumed(each)) for each in kernels], lambda _: 1, size)
    return workers.run_all(
        _work, [_Task(each, effort, settings.cache, read) for each in groups], settings, "sanitizing"
    )


def sanitize_given(
    artifact: Artifact, kernels: Sequence[Candidate], launches: LaunchFile
) -> Iterator[tuple[Candidate, Outcome]]:
    """In each image that has all the kernels of the launch file."""
    by_image: dict[Image, list[Kernel]] = {}
    for each in kernels:
        by_image.setdefault(each.image, []).append(Kernel(each.name, each.image, 0, artifact.settings))
    for image in planning.images_for(artifact, by_image, launches):
        built = _runnable(image)
        program = Program(read_cubin(built.read(), image.id), artifact.settings.cache)
        own = [
            Kernel(program.cubin.symbols[each].name, built, at, artifact.settings)
            for at, each in enumerate(program.cubin.kernels)
        ]
        plan = planning.make_plan(planning.launched(own, launches), launches)
        for name in dict.fromkeys(step.kernel for step in plan.steps):
            candidate = Candidate(name, image)
            yield candidate, sanitize_launches(_subject(candidate, program, None), plan)
