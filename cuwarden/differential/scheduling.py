"""Examines many pairs: prepares their code, shares out the work, and caches the evidence."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cuwarden.binaries.image import Image
from cuwarden.cost import requests
from cuwarden.differential.evidence import Evidence
from cuwarden.differential.examining import Terms, examine
from cuwarden.emulator import listing
from cuwarden.emulator.program import Program
from cuwarden.errors import InputError, ToolError
from cuwarden.program import workers
from cuwarden.program.cache import Cache
from cuwarden.program.module import digest
from cuwarden.program.settings import Settings
from cuwarden.sanitizer import images
from cuwarden.sanitizer.subject import Subject
from cuwarden.toolchain import programs

_MOST_IN_TASK = 24


@dataclass(frozen=True, slots=True)
class Entrant:
    """A kernel of one build."""

    name: str
    image: Image
    parameters: tuple[str | None, ...]
    """Their names, where its source could be read."""


@dataclass(frozen=True, slots=True)
class Fixture:
    base: Entrant
    head: Entrant
    terms: Terms


@functools.cache
def _own_version() -> bytes:
    files = (*sorted(Path(__file__).parent.glob("*.py")), Path(requests.__file__))
    return digest(images.own_version(), *(each.read_bytes() for each in files))


@functools.lru_cache(2)
def _content(program: Program) -> bytes:
    return digest(program.cubin.data)


def _subject(entrant: Entrant, program: Program) -> Subject:
    subject = Subject(program, entrant.name, entrant.image.triton)
    given = dict(enumerate(entrant.parameters))
    subject.names = [given.get(index) or f"param{index}" for index in range(len(subject.parameters))]
    return subject


def _work(cache: Cache | None, fixtures: Sequence[Fixture]) -> list[Evidence]:
    found, waiting = dict[int, Evidence](), list[tuple[int, bytes, Subject, Subject]]()
    for number, fixture in enumerate(fixtures):
        sides = fixture.base, fixture.head
        try:
            old, new = (images.program_of(each.image, cache) for each in sides)
            if old is new:  # one program serves one kernel at a time
                new = Program(new.cubin, cache)
            base, head = _subject(fixture.base, old), _subject(fixture.head, new)
        except (InputError, ToolError) as error:
            found[number] = Evidence.untested(error.detail if isinstance(error, InputError) else str(error))
            continue
        kernels = ((each.name, each.parameters, each.image.triton) for each in sides)
        key = digest(
            "results",
            _own_version(),
            programs.identity("nvdisasm"),
            _content(old),
            _content(new),
            *kernels,
            fixture.terms,
        )
        waiting.append((number, key, base, head))
    stored = cache.get([each[1] for each in waiting]) if cache else {}
    found |= {number: Evidence.restored(stored[key]) for number, key, _, _ in waiting if key in stored}
    waiting = [each for each in waiting if each[1] not in stored]
    subjects = [subject for each in waiting for subject in each[2:]]
    for arch in {each.cubin.arch for each in subjects}:
        codes = (each.program.loaded.code(each.section).data for each in subjects if each.cubin.arch == arch)
        listing.listed(codes, arch, cache)
    del subjects
    fresh = {}
    while waiting:  # a subject holds its decoded code, so each is let go of in turn
        number, key, base, head = waiting.pop(0)
        fixture = fixtures[number]
        named = any(fixture.base.parameters), any(fixture.head.parameters)
        try:
            found[number] = examine(base, head, named, fixture.terms)
        except (
            Exception
        ) as error:  # the static findings, and the other kernels' results, are still worth having
            found[number] = Evidence.untested(f"running it met a bug in cuwarden ({error!r:.200})")
        else:
            fresh[key] = found[number].stored()
    if cache and fresh:
        cache.put(fresh)
    return [found[number] for number in range(len(fixtures))]


def examine_all(fixtures: Sequence[Fixture], settings: Settings) -> list[Evidence]:
    size = min(max(len(fixtures) // (2 * settings.jobs), 1 if settings.cache else 2), _MOST_IN_TASK)
    # Full runs go first, so that no worker is left with one at the end.
    order = sorted(range(len(fixtures)), key=lambda at: fixtures[at].terms.brief)
    groups = workers.batches([fixtures[at] for at in order], lambda _: 1, size)
    found = workers.run_all(functools.partial(_work, settings.cache), groups, settings, "Running both builds")
    return [each for _, each in sorted(zip(order, found, strict=True), key=lambda pair: pair[0])]
