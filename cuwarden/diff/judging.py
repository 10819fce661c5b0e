"""Gives a verdict to each pair whose bytes differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cuwarden.binaries.image import Skipped
from cuwarden.diff.pairing import Side
from cuwarden.diff.results import Finding, Verdict
from cuwarden.program.opening import opened
from cuwarden.program.settings import Settings


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...] = ()
    attributes: tuple[Mapping[str, str], Mapping[str, str]] = ({}, {})
    skipped: tuple[Skipped, ...] = ()


def _judge(base: Side, head: Side, settings: Settings) -> Judgement:
    old, new = (opened(side.image, settings.cache).attributes(side.summary.index) for side in (base, head))
    attributes = (old, new) if old is not None and new is not None else ({}, {})
    if base.summary.mix is None or head.summary.mix is None:
        return Judgement(
            Verdict.UNKNOWN, f"the bytes differ, and {head.image.arch} is not decoded", (), attributes
        )
    if base.body == head.body and not all(attributes):
        return Judgement(
            Verdict.UNKNOWN, "the instructions are equal, but a listing lacks data and attributes"
        )
    if base.summary.mix != head.summary.mix or base.summary.resources != head.summary.resources:
        return Judgement(Verdict.STRUCTURAL, "its instructions or resources differ", (), attributes)
    return Judgement(Verdict.SEMANTIC, "operands, data or attributes differ", (), attributes)


def judge_all(pairs: Sequence[tuple[Side, Side]], settings: Settings) -> list[Judgement]:
    return [_judge(base, head, settings) for base, head in pairs]
