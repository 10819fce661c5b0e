"""Rewrites images, has the output audited, and rewrites again without whatever the audit did not confirm."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

from cuwarden.binaries.cubin import read_cubin
from cuwarden.binaries.image import Image, Payload
from cuwarden.errors import InputError
from cuwarden.guard.audit import audit
from cuwarden.guard.results import Authentication, ImageAudit, Outcome, Site
from cuwarden.guard.rewrite import patching, planning
from cuwarden.guard.rewrite.model import Options
from cuwarden.guard.rewrite.results import HardenedSite, KernelCost
from cuwarden.guard.rewrite.returns import through_memory
from cuwarden.guard.rewrite.scratch import Scratch
from cuwarden.guard.verify.schedule import schedule_faults
from cuwarden.program import survey, workers
from cuwarden.program.artifact import Artifact
from cuwarden.program.opening import open_image
from cuwarden.program.resources import at_launch
from cuwarden.program.sass_code import prefetch
from cuwarden.program.sass_module import SassModule
from cuwarden.program.settings import Selection, Settings
from cuwarden.program.targets.model import Place

_BATCH_BYTES = 8 << 20
_HARDENED = "the image has checks already, and is not rewritten again; harden the original"


@dataclass(frozen=True, slots=True)
class Job:
    profile: str
    options: Options
    settings: Settings


@dataclass(frozen=True, slots=True)
class Done:
    data: bytes
    audit: ImageAudit | None = None
    """Of `data`, but with `sites` in place of its own. None for an image without code."""
    sites: Sequence[HardenedSite] = ()
    costs: Sequence[KernelCost] = ()
    was_hardened: bool = False


def _audits(images: Sequence[Image], job: Job) -> dict[str, ImageAudit]:
    """By id. Together, since `nvdisasm` is slow to start."""
    if not images:
        return {}
    artifact = Artifact(images[0].id, tuple(images), (), (), (), Selection(), job.settings.for_worker(), ())
    result = audit(artifact, profile=job.profile, advisories=False)
    if result.skipped:
        raise InputError(result.skipped[0].where, result.skipped[0].reason)
    return {each.id: each for each in result.images}


def _unpatched(site: Site, reason: str | None) -> HardenedSite:
    found = HardenedSite(**{each.name: getattr(site, each.name) for each in fields(Site)})
    if reason and site.outcome is Outcome.PROTECTABLE:
        return replace(found, outcome=Outcome.UNSUPPORTED, reason=reason)
    return replace(found, reason=site.reason or reason) if site.outcome is Outcome.FALLBACK else found


class _Rewrite:
    """One image. Each `attempt` is followed by the audit of its output."""

    def __init__(self, module: SassModule, before: ImageAudit, job: Job) -> None:
        self.module, self._before, self._job, self._scratch = module, before, job, Scratch(module)
        self._rejected: dict[Place, str] = {}
        self._demoted: dict[tuple[Place, Authentication], str] = {}

    def sections(self) -> set[int]:
        """Those whose text is needed."""
        wanted = {site.section for site in self._before.sites if site.outcome is Outcome.PROTECTABLE}
        return {each for section in wanted for each in self._scratch.scope(section)}

    def attempt(self) -> Image:
        module, scratch, options = self.module, self._scratch, self._job.options
        self._plan = planning.plan(
            module, scratch, self._before.sites, options, self._rejected, self._demoted
        )
        self._patched = patching.apply(module, scratch, self._plan.patches, options)
        return replace(module.image, payload=Payload(self._patched.data))

    def _found(self, after: ImageAudit) -> dict[Place, Site]:
        """Each site of the output, by its place in the input."""
        homes = {Place(old.section, new): old for old, new in self._patched.moved.items()}
        places = (Place(each.section, each.offset) for each in after.sites)
        found = {homes.get(place, place): site for place, site in zip(places, after.sites, strict=True)}
        if found.keys() != {Place(each.section, each.offset) for each in self._before.sites}:
            raise self._discarded("its dynamic sites are not those of the input")
        return found

    def _discarded(self, fault: str) -> InputError:
        return InputError(self.module.image.id, f"the rewritten code failed verification: {fault}")

    def is_confirmed(self, after: ImageAudit) -> bool:
        found, confirmed = self._found(after), True
        expected = Outcome.FALLBACK if self._job.options.detect else Outcome.PROTECTED
        for patch in self._plan.patches:
            site = found[patch.place]
            if not site.checked or site.outcome not in (
                expected,
                Outcome.PROFILE_EXCLUDED,
                Outcome.UNREACHABLE,
            ):
                reason = "the audit of the output did not confirm its check" + f": {site.reason}" * bool(
                    site.reason
                )
                if patch.hook:
                    self._demoted[patch.hook.key] = reason
                else:
                    self._rejected[patch.place] = reason
            elif patch.hook and site.authentication is not patch.hook.kind:
                self._demoted[patch.hook.key] = (
                    f"the audit of the output did not confirm its {patch.hook.kind}"
                )
            else:
                continue
            confirmed = False
        return confirmed

    def _sites(self, found: Mapping[Place, Site]) -> Iterator[HardenedSite]:
        """What is claimed of a check is the output's audit. Its targets and exposure are the input's."""
        for site in self._before.sites:
            place = Place(site.section, site.offset)
            described, after = _unpatched(site, self._plan.refused.get(place)), found[place]
            if place in self._patched.moved:
                described = replace(
                    described,
                    outcome=after.outcome,
                    checked=after.checked,
                    authentication=after.authentication,
                    moved_to=after.offset,
                    limitation=self._plan.unauthenticated.get(place) if through_memory(site) else None,
                )
            yield described

    def _costs(self) -> Iterator[KernelCost]:
        module, image, block_size = self.module, self.module.image, self._job.settings.block_size
        output = read_cubin(self._patched.data, image.id)
        for kernel, name in enumerate(module.names):
            if added := sum(self._patched.added.get(each, 0) for each in module.sections(kernel)):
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

    def finish(self, after: ImageAudit) -> Done:
        data = self._patched.data
        if self._plan.patches and (faults := schedule_faults(data, self.module.cubin.data)):
            raise self._discarded(faults[0])
        sites = tuple(self._sites(self._found(after)))
        return Done(data, replace(after, sites=sites), sites, list(self._costs()))


def _harden_batch(images: Sequence[Image], job: Job) -> dict[Image, Done]:
    modules = [open_image(each, job.settings.cache) for each in images]
    with_code = [each for each in modules if isinstance(each, SassModule) and each.cubin.functions]
    done, pending = {each: Done(each.read()) for each in images}, []
    audits = _audits([each.image for each in with_code], job)
    for module in (each for each in with_code if each.image.id in audits):
        before = audits[module.image.id]
        was_hardened = any(each.checked for each in before.sites)
        if was_hardened or not any(each.outcome is Outcome.PROTECTABLE for each in before.sites):
            sites = tuple(_unpatched(each, _HARDENED if was_hardened else None) for each in before.sites)
            done[module.image] = Done(
                module.cubin.data, replace(before, sites=sites), sites, (), was_hardened
            )
        else:
            pending.append(_Rewrite(module, before, job))
    prefetch(each.module.code(section) for each in pending for section in each.sections())
    while pending:
        audits, tried, pending = _audits([each.attempt() for each in pending], job), pending, []
        for each in tried:
            after = audits[each.module.image.id]
            if each.is_confirmed(after):
                done[each.module.image] = each.finish(after)
            else:
                pending.append(each)
    return done


def _harden_in_order(job: Job, images: Sequence[Image]) -> list[Done]:
    done = _harden_batch(images, job)
    return [done[each] for each in images]


def harden_images(images: Sequence[Image], job: Job) -> dict[Image, Done]:
    """A batch has one architecture where it can, since each costs its own starts of `nvdisasm`."""
    ordered = sorted(images, key=lambda each: each.arch)
    work = partial(_harden_in_order, replace(job, settings=job.settings.for_worker()))
    tasks = workers.batches(ordered, survey.cost, _BATCH_BYTES)
    done = dict(zip(ordered, workers.run_all(work, tasks, job.settings, "Hardening"), strict=True))
    return {each: done[each] for each in images}
