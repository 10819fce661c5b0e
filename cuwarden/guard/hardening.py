"""`harden`: adds checks to a cubin or fatbin, and keeps only those that the verifier finds in the output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from cuwarden.binaries.image import Image
from cuwarden.errors import UsageError
from cuwarden.guard.outcomes import require_profile
from cuwarden.guard.results import summarise
from cuwarden.guard.rewrite import containers, tags
from cuwarden.guard.rewrite.containers import Container, Dropped
from cuwarden.guard.rewrite.model import Options
from cuwarden.guard.rewrite.rekeying import rekey
from cuwarden.guard.rewrite.results import Hardening
from cuwarden.guard.rewrite.rounds import Done, Job, harden_images
from cuwarden.program.artifact import Artifact, Filter, Input
from cuwarden.program.cache import Cache, default_folder
from cuwarden.program.settings import Selection, Settings, listed

__all__ = ["MODES", "Hardening", "harden", "rekey"]

MODES = ("enforce", "detect")


def _notices(container: Container, done: Mapping[Image, Done]) -> Iterator[str]:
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
    job = Job(profile, Options(mode == "detect", count, tags.round_keys(key)), settings)
    container = containers.open_container(source, replace(selection, archs=listed(arch) or selection.archs))
    containers.require_supported(container, experimental)
    done = harden_images(container.images, job)
    return Hardening(
        container.name,
        container.path,
        container.rebuilt({image: each.data for image, each in done.items()}),
        mode,
        profile,
        allow_partial,
        summarise(each.audit for each in done.values() if each.audit),
        tuple(site for each in done.values() for site in each.sites),
        tuple(cost for each in done.values() for cost in each.costs),
        tuple(each for each in container.entries if isinstance(each, Dropped)),
        tuple(_notices(container, done)),
    )
