"""Reads the two builds of a comparison, and an image that both have only once."""

from __future__ import annotations

import math
import posixpath
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from cuwarden.binaries.image import Image, Skipped
from cuwarden.diff.pairing import UNPLACED, Side
from cuwarden.gate.assumptions import Assumed, assumed_of
from cuwarden.gate.policy import Budget
from cuwarden.gate.rules.inventory import Build, Inventory
from cuwarden.program.artifact import Artifact
from cuwarden.program.resources import at_launch
from cuwarden.program.settings import Settings
from cuwarden.program.survey import LARGE, Request, Summary, Survey, cost, survey

_MEMBER = re.compile(r"!(?:[^!]*/)?([^!/]+\.o)(?:\(\d+\))?$")
_Key = tuple[int, int | None]
"""The number of an image's content, and the block size."""


def _contents(artifacts: Sequence[Artifact]) -> list[list[int]]:
    """Images with the same bytes and metadata get the same number."""
    numbers: dict[Hashable, int] = {}
    return [
        [
            numbers.setdefault(
                (image.payload.digest(), image.kind, image.arch, image.triton, artifact.selection),
                len(numbers),
            )
            for image in artifact.images
        ]
        for artifact in artifacts
    ]


def _files(artifact: Artifact) -> dict[Image, str]:
    """The file of each image. Several inputs lie as in a folder, which is also how a snapshot keeps them."""
    found = {}
    for image in artifact.images:
        place = artifact.place(image.id)
        root = f"/{posixpath.basename(image.id.removesuffix(place))}" if len(artifact.roots) > 1 else ""
        found[image] = root + place.partition("#")[0]
    return _without_namesakes(found)


def _without_namesakes(files: Mapping[Image, str]) -> dict[Image, str]:
    """A static library knows an object by its base name. Those that share one have no place of their own."""
    bare = {file: _MEMBER.sub(r"!\1", file) for file in set(files.values())}
    counts = Counter(bare.values())
    return {image: UNPLACED if counts[bare[file]] > 1 else file for image, file in files.items()}


def _differing(sides: Sequence[tuple[Artifact, Sequence[int]]]) -> set[int]:
    """The contents that came or went, or that left or entered a file which both builds have."""
    files = [_files(artifact) for artifact, _ in sides]
    kept = set(files[0].values()) & set(files[1].values())
    old, new = (
        Counter(
            (content, where[image] if where[image] in kept else None)
            for image, content in zip(artifact.images, contents, strict=True)
        )
        for where, (artifact, contents) in zip(files, sides, strict=True)
    )
    return {content for content, _ in (old - new) + (new - old)}


def _surveys(requests: Mapping[_Key, Request], settings: Settings) -> dict[_Key, Survey]:
    found: dict[_Key, Survey] = {}
    for size in dict.fromkeys(size for _, size in requests):
        keys = [key for key in requests if key[1] == size]
        results = survey([requests[key] for key in keys], replace(settings, block_size=size))
        found.update(zip(keys, results, strict=True))
    return found


def as_assumed(kernel: Summary, image: Image, assumed: Sequence[Assumed]) -> Summary:
    """With its occupancy at the block that the configuration gives it."""
    block = assumed_of(assumed, kernel.name, image.arch, image.kind).block if assumed else None
    return (
        replace(kernel, resources=at_launch(kernel.resources, image, math.prod(block))) if block else kernel
    )


def _build(
    artifact: Artifact,
    contents: Sequence[int],
    requests: Mapping[_Key, Request],
    surveys: Mapping[_Key, Survey],
    assumed: Sequence[Assumed],
) -> tuple[Build, list[Skipped]]:
    found, sides, missed = [], list[Side](), list(artifact.unread)
    files = _files(artifact)
    for image, content in zip(artifact.images, contents, strict=True):
        key = content, artifact.settings.block_size
        result, read_as = surveys[key], requests[key].image.id
        skipped = (replace(each, where=each.where.replace(read_as, image.id, 1)) for each in result.skipped)
        result = replace(result, skipped=tuple(skipped))
        found.append((image, result))
        missed += result.skipped
        place, file = artifact.place(image.id), files[image]
        sides += [
            Side(image, place, content, as_assumed(each, image, assumed), file) for each in result.kernels
        ]
    return Build(found, sides, any(each.damaged for each in missed), files), missed


def _budgeted(image: Image, found: Survey, budgets: Sequence[Budget]) -> bool:
    return any(
        budget.scope.takes(each.name, image.arch, image.kind) for budget in budgets for each in found.kernels
    )


def read_builds(
    base: Artifact,
    head: Artifact,
    figures_for: Sequence[Budget] | None = None,
    assumed: Sequence[Assumed] = (),
) -> tuple[Inventory, list[Skipped]]:
    """The kernels of a shared image need no identity.

    Given `figures_for`, and many such images, those that none of these budgets matches give only their names.
    """
    contents = _contents((base, head))
    sides = list(zip((base, head), contents, strict=True))
    differing = _differing(sides)
    requests = {
        (each, artifact.settings.block_size): Request(image, artifact.selection, differs, differs)
        for artifact, numbers in sides
        for image, each in zip(artifact.images, numbers, strict=True)
        for differs in [each in differing]
    }
    shared = {key: each for key, each in requests.items() if not each.identity and not each.image.is_listing}
    if figures_for is None or sum(cost(each.image) for each in shared.values()) < LARGE:
        shared = {}
    brief = {key: replace(each, figures=False) for key, each in shared.items()}
    surveys = _surveys(requests | brief, head.settings)
    again = {
        key: each for key, each in shared.items() if _budgeted(each.image, surveys[key], figures_for or ())
    }
    surveys |= _surveys(again, head.settings)
    # Where an image that matters can be linked to others, so does what the rest import and define.
    if any(found.linkage.linkable or found.linkage.exports for found in surveys.values()):
        surveys |= _surveys({key: each for key, each in shared.items() if key not in again}, head.settings)
    (before, missed), (after, more) = (_build(*side, requests, surveys, assumed) for side in sides)
    return Inventory(before, after), missed + more
