"""`audit`: an outcome for every control transfer."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

from cuwarden.binaries import elf, lines
from cuwarden.binaries.image import Image, ImageKind, Skipped
from cuwarden.cfg.paths import Paths
from cuwarden.cfg.walks import reachable
from cuwarden.errors import InputError
from cuwarden.guard.advisories import advisories
from cuwarden.guard.bounds.stores import Seen, stack_stores
from cuwarden.guard.bounds.tables import bounded, table_reads
from cuwarden.guard.outcomes import Check, Verified, outcome, require_profile
from cuwarden.guard.results import Audit, ImageAudit, Site
from cuwarden.guard.verify.candidates import candidates
from cuwarden.isa import word as words
from cuwarden.isa.abi import DRIVER_FUNCTIONS
from cuwarden.isa.model import Immediate, Label, SourceLine
from cuwarden.program import names, survey, workers
from cuwarden.program.artifact import Artifact, Input, as_artifact
from cuwarden.program.opening import open_image
from cuwarden.program.sass_code import WordCode, prefetch
from cuwarden.program.sass_module import SassModule
from cuwarden.program.settings import Selection, Settings
from cuwarden.program.targets.model import Hazard, Place, Precision, Recovered
from cuwarden.program.targets.program import Program
from cuwarden.program.targets.recovery import Recovery, from_words, recover
from cuwarden.program.targets.sites import site_offsets
from cuwarden.program.targets.words import count

_IMAGE_BYTES = 512 << 10
"""Opening an image takes as long as reading so much more of it."""
_BATCH_BYTES = 16 << 20
_TEXT_BATCH_BYTES = 64 << 20
_PROVIDED = ("__cuda_syscall", "cnp", "__U", ".nv.")
"""What the driver gives the device runtime, and the loader's own symbols."""
_NOT_AUDITED = {
    ImageKind.PTX: "PTX is not audited: the driver compiles it later; --assemble audits what ptxas makes of it",
    ImageKind.LTO: "LTO-IR is not audited: it is compiled later; give the linked binary",
    ImageKind.SASS: "SASS outside sm_75 to sm_121 is not audited",
}


@dataclass(frozen=True, slots=True)
class _Job:
    selection: Selection
    settings: Settings
    profile: str
    advises: bool
    seen: Seen = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Scope:
    """The part of an image that the filters take."""

    module: SassModule
    kernels: Mapping[int, Sequence[int]]
    """Each kernel's sections."""
    sections: Sequence[int]
    places: Sequence[Place]
    """Its dynamic transfers."""

    @classmethod
    def of(cls, module: SassModule, selection: Selection) -> Scope:
        taken = (index for index, name in enumerate(module.names) if selection.takes_kernel(name))
        self_contained = len(module.cubin.functions) == len(module.names)
        kernels = {
            each: [module.section(each)] if self_contained else module.sections(each) for each in taken
        }
        reached = {section for group in kernels.values() for section in group}
        return cls._over(
            module, kernels, sorted(reached if selection.filters_kernels else module.cubin.functions)
        )

    @classmethod
    def of_kernel(cls, module: SassModule, kernel: int) -> Scope:
        return cls._over(module, {kernel: module.sections(kernel)}, sorted(module.sections(kernel)))

    @classmethod
    def _over(
        cls, module: SassModule, kernels: Mapping[int, Sequence[int]], sections: Sequence[int]
    ) -> Scope:
        places = [Place(section, offset) for section in sections for offset in site_offsets(module, section)]
        return cls(module, kernels, sections, places)

    def reaching(self) -> Mapping[int, Sequence[str]]:
        """The kernels that reach each section."""
        found = defaultdict(list)
        for kernel, sections in self.kernels.items():
            for section in sections:
                found[section].append(self.module.names[kernel])
        return found


def _transfers(module: SassModule, section: int) -> int:
    code = module.code(section)
    found = (
        len(code.flow.transfers)
        if not isinstance(code, WordCode)
        else count(module.cubin, section, words.TRANSFERS)
    )
    return found - (code.padding is not None)


def _imports(module: SassModule, section: int) -> Iterator[str]:
    cubin = module.cubin
    if not module.complete:
        calls = (
            each for each in module.code(section).instructions.values() if each.opcode in ("CALL", "JMP")
        )
        for call in calls:
            match call.operands[-1:]:
                case [Immediate() | Label()] if "REL" not in call.modifiers and len(call.operands) == 1:
                    yield "a function that the listing does not name"
    for index in (section, *cubin.owned[section].values()) if cubin.has_linked_code else ():
        for symbol in (cubin.symbols[each.symbol] for each in cubin.relocations(index)):
            is_function = symbol.type == elf.STT_FUNC or (module.image.is_listing and cubin.relocatable)
            is_provided = symbol.name in DRIVER_FUNCTIONS or symbol.name.startswith(_PROVIDED)
            if is_function and not symbol.section and not is_provided:
                yield symbol.name


def _calls_elsewhere(image: ImageAudit) -> Skipped:
    more = f" and {len(image.imports) - 1:,} more" * (len(image.imports) > 1)
    callee = names.demangle(image.imports[0])
    return Skipped(
        image.id, f"it calls {callee}{more}, whose code is in another object; audit the linked binary"
    )


def _home(paths: Paths, end: int, offset: int) -> int:
    """Where a site that was moved past `end` stood before. Line tables know only that place."""
    earlier = reachable([offset], lambda at: sorted(paths.predecessors(paths.start(at))) if at >= end else ())
    return next((each for each in earlier if each < end), offset)


def _sources(module: SassModule, places: Sequence[Place]) -> Iterator[SourceLine | None]:
    tables = lines.read_lines(module.cubin) if places and not module.image.is_listing else {}
    for section, group in groupby(places, key=lambda place: place.section):
        code, rows, offsets = module.code(section), tables.get(section, []), [each.offset for each in group]
        if rows and max(offsets) > (end := code.flow.end_of_functions()):
            offsets = list(map(partial(_home, Paths(code.flow, tuple), end), offsets))
        for offset in offsets:
            if module.image.is_listing:
                yield code.instructions[offset].source
            else:
                at = bisect_right(rows, offset, key=lambda row: row[0])
                yield rows[at - 1][1] if at else None


def judge(
    scope: Scope, recovered: Sequence[Recovered], profile: str, checks: Mapping[Place, Verified] | None = None
) -> ImageAudit:
    """`checks` are those that the disassembly is shown to hold."""
    module, image, checks = scope.module, scope.module.image, checks or {}
    dynamic = [each for each in recovered if each.precision is not Precision.FIXED]
    reaching = scope.reaching()
    sites = tuple(
        Site(
            image=image.id,
            arch=str(image.arch),
            kernels=tuple(sorted(reaching[each.place.section])),
            function=each.function,
            section=each.place.section,
            offset=each.place.offset,
            kind=each.kind,
            register=each.register,
            outcome=outcome(each, profile, shown.check),
            checked=shown.check is not Check.NONE,
            exposure=each.exposure,
            hazards=each.hazards,
            targets=tuple(sorted((*each.targets, *shown.also_passes))) if shown.also_passes else each.targets,
            evidence=each.evidence,
            reason=each.reason or shown.flaw,
            source=source,
            authentication=shown.authentication,
        )
        for each, source in zip(dynamic, _sources(module, [each.place for each in dynamic]), strict=True)
        for shown in [checks.get(each.place, Verified())]
    )
    surface = {site.section for site in sites}
    counted = sum(site.offset in module.code(site.section).flow.transfers for site in sites)
    return ImageAudit(
        id=image.id,
        artifact=re.sub(r"#[^#!/]*$", "", image.id),
        arch=str(image.arch),
        kernels=len(scope.kernels),
        instructions=sum(module.code(section).count for section in scope.sections),
        fixed_edges=sum(_transfers(module, section) for section in scope.sections) - counted,
        no_surface=sum(surface.isdisjoint(sections) for sections in scope.kernels.values()),
        sites=sites,
        imports=tuple(sorted({name for section in scope.sections for name in _imports(module, section)})),
    )


def _recovered(scopes: Sequence[Scope]) -> list[list[Recovered]]:
    """Indices are bounded in the text, which shows more forms of instruction than the words do."""
    found = recover([(scope.module, scope.places) for scope in scopes])
    sections = [
        {place.section for site in sites for read, _ in table_reads(site) for place in (read, site.place)}
        for sites in found
    ]
    prefetch(scope.module.code(each) for scope, own in zip(scopes, sections, strict=True) for each in own)
    return [
        bounded(Program(scope.module, own), sites)
        for scope, own, sites in zip(scopes, sections, found, strict=True)
    ]


def _judge_all(scopes: Sequence[Scope], profile: str) -> list[ImageAudit]:
    from cuwarden.guard.verify.checks import verify

    found = _recovered(scopes)
    checks = verify([(scope.module, each) for scope, each in zip(scopes, found, strict=True)])
    return [
        judge(scope, sites, profile, shown) for scope, sites, shown in zip(scopes, found, checks, strict=True)
    ]


def _advised(job: _Job, scope: Scope, found: ImageAudit, program: Program | None = None) -> ImageAudit:
    if not job.advises:
        return found
    stores = list(stack_stores(program or Program(scope.module), scope.sections, job.seen))
    placed = list(zip(stores, _sources(scope.module, [each.place for each in stores]), strict=True))
    return replace(found, advisories=tuple(advisories(scope.module, scope.reaching(), placed)))


def kernel_sites(module: SassModule, kernel: int) -> tuple[Site, ...]:
    """The dynamic sites that a kernel reaches."""
    return _judge_all([Scope.of_kernel(module, kernel)], "full")[0].sites


def _scope(job: _Job, image: Image) -> Scope:
    module = open_image(image, job.settings.cache)
    assert isinstance(module, SassModule)
    return Scope.of(module, job.selection)


def _judged_by_words(job: _Job, scope: Scope) -> ImageAudit | None:
    recovery = Recovery(scope.module)
    if candidates(scope.module, scope.places) or (sites := from_words(recovery, scope.places)) is None:
        return None
    sites = bounded(recovery.program, sites)
    if any(Hazard.UNBOUNDED_INDEX in each.hazards for each in sites):
        return None
    return _advised(job, scope, judge(scope, sites, job.profile), recovery.program)


def _from_words(job: _Job, image: Image) -> ImageAudit | Skipped | None:
    """None for an image that needs the disassembler."""
    try:
        scope = _scope(job, image)
        found = _judged_by_words(job, scope)
    except InputError as error:
        return Skipped.of(error)
    scope.module.release()
    return found


def _from_text(job: _Job, images: list[Image]) -> list[ImageAudit | Skipped]:
    try:
        scopes = [_scope(job, image) for image in images]
        return list(map(partial(_advised, job), scopes, _judge_all(scopes, job.profile)))
    except InputError as error:
        if len(images) == 1:
            return [Skipped.of(error)]
    return [result for image in images for result in _from_text(job, [image])]


def _by_words(job: _Job, images: list[Image]) -> list[ImageAudit | Skipped | None]:
    with workers.collected_once():
        return [_from_words(job, image) for image in images]


def _by_text(job: _Job, images: list[Image]) -> list[ImageAudit | Skipped]:
    with workers.collected_once():
        return _from_text(job, images)


def _audit_images(artifact: Artifact, images: list[Image], job: _Job) -> list[ImageAudit | Skipped]:
    settings = artifact.settings
    tasks = workers.even_batches(
        images, lambda each: survey.cost(each) + _IMAGE_BYTES, _BATCH_BYTES, settings
    )
    found = dict(
        zip(images, workers.run_all(partial(_by_words, job), tasks, settings, "Auditing"), strict=True)
    )
    by_arch = defaultdict(list)
    for image in (image for image, result in found.items() if result is None):
        by_arch[image.arch].append(image)
    tasks = [
        task for group in by_arch.values() for task in workers.batches(group, survey.cost, _TEXT_BATCH_BYTES)
    ]
    traced = workers.run_all(partial(_by_text, job), tasks, settings, "Tracing targets")
    found.update(zip((image for task in tasks for image in task), traced, strict=True))
    return [result for result in found.values() if result is not None]


def _is_selected(image: Image, artifact: Artifact) -> bool:
    """Of an image that is not audited. One whose kernels cannot be listed may hold any."""
    if not artifact.selection.filters_kernels or image.kind is ImageKind.LTO:
        return True
    try:
        return any(map(artifact.selection.takes_kernel, open_image(image, None).names))
    except InputError:
        return True


def audit(
    source: Artifact | Input | Sequence[Input],
    *,
    profile: str = "full",
    require_protected: bool = False,
    advisories: bool = True,
) -> Audit:
    """Finds every control transfer in the SASS, and each dynamic one's targets and exposure.

    With `require_protected`, it passes only if every dynamic site in the profile is protected and no code went
    unread: PTX, LTO-IR, a callee in another object, or a file that may hold any of these.
    """
    require_profile(profile)
    artifact = as_artifact(source)
    is_audited = {image: image.kind is ImageKind.SASS and image.arch.analysed for image in artifact.images}
    job = _Job(artifact.selection, artifact.settings.for_worker(), profile, advisories)
    results = _audit_images(artifact, [image for image in artifact.images if is_audited[image]], job)
    others = [image for image in artifact.images if not is_audited[image] and _is_selected(image, artifact)]
    found = [each for each in results if isinstance(each, ImageAudit)]
    skipped = (
        *artifact.unread,
        *(each for each in results if isinstance(each, Skipped)),
        *(_calls_elsewhere(each) for each in found if each.imports),
        *(Skipped(image.id, _NOT_AUDITED[image.kind]) for image in others),
    )
    images = tuple(each for each in found if each.instructions)
    if not images and not others:
        raise artifact.nothing_found(skipped)
    unaudited = sum(not (each.damaged or each.harmless) for each in skipped)
    return Audit(images, skipped, profile, require_protected, unaudited)
