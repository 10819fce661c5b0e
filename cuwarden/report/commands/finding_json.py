"""A finding as JSON, for every command that has them."""

from __future__ import annotations

from dataclasses import asdict

from cuwarden.findings.finding import Evidence, Finding
from cuwarden.report.formats.documents import Document, source_line


def _evidence(side: Evidence) -> Document:
    return {
        "function": side.function,
        "offsets": side.offsets,
        "instructions": side.instructions,
        "source": source_line(side.source),
    }


def finding(each: Finding) -> Document:
    return {
        "id": each.id,
        "group": each.group,
        "rule": each.rule,
        "severity": each.severity,
        "message": each.message,
        "waived": each.waived,
        "waiver_reason": each.waiver_reason,
        "suggested_waiver": each.suggested_waiver,
        "amount": each.amount,
        "topic": each.topic,
        "count": each.count,
        "source": source_line(each.source),
        "loop_depth": each.loop_depth,
        "base": _evidence(each.base),
        "head": _evidence(each.head),
        "lines": list(map(asdict, each.lines)),
        "witness": each.witness,
        "base_witness": each.base_witness,
    }
