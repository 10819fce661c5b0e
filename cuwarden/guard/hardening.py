"""`harden`: adds checks to a cubin or fatbin, and keeps only those that the verifier finds in the output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

from cuwarden.binaries.cubin import read_cubin
from cuwarden.binaries.image import Image, Payload
from cuwarden.errors import InputError, UsageError
from cuwarden.guard.audit import audit
from cuwarden.guard.outcomes import require_profile
from cuwarden.guard.results import ImageAudit, Outcome, Site, summarise
from cuwarden.guard.rewrite import containers, patching, planning, tags
from cuwarden.guard.rewrite.containers import Container, Dropped
from cuwarden.guard.rewrite.model import Options, Protection
from cuwarden.guard.rewrite.rekeying import rekey
from cuwarden.guard.rewrite.results import HardenedSite, Hardening, KernelCost
from cuwarden.guard.rewrite.returns import through_memory
from cuwarden.guard.rewrite.scratch import Scratch
from cuwarden.guard.verify.schedule import schedule_faults
from cuwarden.program.artifact import Artifact, Filter, Input
from cuwarden.program.cache import Cache, default_folder
from cuwarden.program.opening import open_image
from cuwarden.program.resources import at_launch
from cuwarden.program.sass_code import prefetch
from cuwarden.program.sass_module import SassModule
from cuwarden.program.settings import Selection, Settings, listed
from cuwarden.program.sites.model import Place

__all__ = ["MODES", "Hardening", "harden", "rekey"]

MODES = ("enforce", "detect")
_NOT_VERIFIED = "the audit of the output did not confirm its check"
_HARDENED = "the image has checks already, and is not rewritten again; harden the original"


@dataclass(frozen=True, slots=True)
class _Job:
    profile: str
    options: Options
    settings: Settings


@dataclass(frozen=True, slots=True)
class _Done:
    data: bytes
    audit: ImageAudit | None = None
    sites: Sequence[HardenedSite] = ()
    costs: Sequence[KernelCost] = field(default=())
    was_hardened: bool = False


def _audited(image: Image, job: _Job) -> ImageAudit:
    settings = job.settings.for_worker()
    artifact = Artifact(image.id, (image,), (), (), (image.id,), Selection(), settings, (str(image.arch),))
    return audit(artifact, profile=job.profile).images[0]


def _described(
    site: Site,
    moved_to: int | None = None,
    protection: Protection | None = None,
    limitation: str | None = None,
) -> HardenedSite:
    known = {each.name: getattr(site, each.name) for each in fields(Site)}
    return HardenedSite(**known, moved_to=moved_to, protection=protection, limitation=limitation)


def _refused(site: Site, reason: str | None) -> HardenedSite:
    if reason and site.outcome is Outcome.PROTECTABLE:
        return _described(replace(site, outcome=Outcome.UNSUPPORTED, reason=reason))
    return _described(
        replace(site, reason=site.reason or reason) if site.outcome is Outcome.FALLBACK else site
    )


def _costs(module: SassModule, patched: patching.Patched, block_size: int | None) -> Iterator[KernelCost]:
    image, output = module.image, read_cubin(patched.data, module.image.id)
    for kernel, name in enumerate(module.names):
        if added := sum(patched.added.get(each, 0) for each in module.sections(kernel)):
            before = at_launch(module.figures(kernel), image, block_size)
            registers = output.registers(module.cubin.kernels[kernel])
            after = at_launch(replace(before, registers=registers), image, block_size)
            yield KernelCost(
                name,
                image.id,
                str(image.arch),
                before.instructions,
                added,
                before.registers,
                (registers or 0) - (before.registers or 0),
                before.block_size,
                before.occupancy,
                after.occupancy,
            )


def _sites(
    before: ImageAudit, found: Mapping[Place, Site], plan: planning.Plan, moved: Mapping[Place, int]
) -> Iterator[HardenedSite]:
    """The outcome is the output's. The targets and exposure are the input's, which the checks were made from."""
    patches = {each.place: each for each in plan.patches}
    for site in before.sites:
        place = Place(site.section, site.offset)
        if place not in patches:
            yield _refused(site, plan.refused.get(place))
            continue
        after, hook = found[Place(site.section, moved[place])], patches[place].hook
        yield _described(
            replace(site, outcome=after.outcome, checked=after.checked),
            after.offset,
            hook.protection if hook else Protection.SET,
            plan.unauthenticated.get(place) if through_memory(site) else None,
        )


def _is_confirmed(site: Site | None, options: Options) -> bool:
    expected = Outcome.FALLBACK if options.detect else Outcome.PROTECTED
    return site is not None and site.checked and site.outcome in (expected, Outcome.PROFILE_EXCLUDED)


def _harden_image(image: Image, job: _Job) -> _Done:
    module = open_image(image, job.settings.cache)
    assert isinstance(module, SassModule)
    data = module.cubin.data
    if not module.cubin.functions:
        return _Done(data)
    before = _audited(image, job)
    if any(each.checked for each in before.sites):
        return _Done(data, before, [_refused(each, _HARDENED) for each in before.sites], was_hardened=True)
    scratch, rejected = Scratch(module), dict[Place, str]()
    wanted = {site.section for site in before.sites if site.outcome is Outcome.PROTECTABLE}
    prefetch(map(module.code, {each for section in wanted for each in scratch.scope(section)}))
    while True:
        plan = planning.plan(module, scratch, before.sites, job.options, rejected)
        patched = patching.apply(module, scratch, plan.patches, job.options)
        after = _audited(replace(image, payload=Payload(patched.data)), job) if plan.patches else before
        found = {Place(each.section, each.offset): each for each in after.sites}
        missed = [
            each.place
            for each in plan.patches
            if not _is_confirmed(found.get(Place(each.place.section, patched.moved[each.place])), job.options)
        ]
        if not missed:
            break
        rejected |= dict.fromkeys(missed, _NOT_VERIFIED)
    faults = schedule_faults(patched.data, data) if plan.patches else []
    if len(after.sites) != len(before.sites):
        faults.append(f"it has {len(after.sites)} dynamic sites where the input has {len(before.sites)}")
    if faults:
        raise InputError(image.id, f"the rewritten code failed verification, so it is discarded: {faults[0]}")
    sites = list(_sites(before, found, plan, patched.moved))
    return _Done(patched.data, after, sites, list(_costs(module, patched, job.settings.block_size)))


def _notices(container: Container, done: Mapping[Image, _Done]) -> Iterator[str]:
    if already := sum(each.was_hardened for each in done.values()):
        yield f"Images that have checks already stay as they are, with their mode and key: {already}."
    if any(isinstance(each, Dropped) for each in container.entries):
        kept = ", ".join(map(str, sorted({image.arch for image in done})))
        yield f"The output loads only on GPUs that run SASS for {kept}."
    if any(image.arch.number >= containers.FIRST_EXPERIMENTAL for image in done):
        yield (
            "sm_100 and later are experimental: rewritten images lose their Mercury sections, "
            "and are meant only for the exact GPU that they were compiled for."
        )
    yield "The output is checked by disassembly and emulation only. Hardened code has not been run on a GPU."


def harden(
    source: Artifact | Input,
    *,
    mode: str = "enforce",
    profile: str = "full",
    key: str | bytes | None = None,
    count: bool = False,
    allow_partial: bool = False,
    experimental: bool = False,
    arch: Filter = None,
    settings: Settings | None = None,
) -> Hardening:
    """Checks every dynamic transfer of a linked cubin or a fatbin before it happens. Writes no file.

    `enforce` traps on a miss; `detect` records it and goes on. `count` also counts the checks executed. `key` makes
    the tags of recursive returns reproducible. `arch` names the images of a fatbin to keep.
    """
    if mode not in MODES:
        raise UsageError(f"the mode is {mode!r}; expected enforce or detect")
    require_profile(profile)
    selection = source.selection if isinstance(source, Artifact) else Selection()
    settings = settings or (
        source.settings if isinstance(source, Artifact) else Settings(cache=Cache(default_folder()))
    )
    job = _Job(profile, Options(mode == "detect", count, tags.round_keys(key)), settings)
    container = containers.open_container(source, replace(selection, archs=listed(arch) or selection.archs))
    containers.require_supported(container, experimental)
    done = {}
    for image in container.images:
        done[image] = _harden_image(image, job)
        if settings.progress:
            settings.progress("Hardening", len(done), len(container.images))
    return Hardening(
        container.name,
        container.path,
        container.rebuilt({image: each.data for image, each in done.items()}),
        mode,
        profile,
        allow_partial,
        summarise(replace(each.audit, sites=tuple(each.sites)) for each in done.values() if each.audit),
        tuple(site for each in done.values() for site in each.sites),
        tuple(cost for each in done.values() for cost in each.costs),
        tuple(each for each in container.entries if isinstance(each, Dropped)),
        tuple(_notices(container, done)),
    )
