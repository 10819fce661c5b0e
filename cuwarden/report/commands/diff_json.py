"""`diff` as JSON."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict

from cuwarden.diff.results import DELTA_FIELDS, Agreement, Comparison, KernelDiff, Verdict
from cuwarden.gate.review.results import Review
from cuwarden.program.resources import Resources
from cuwarden.report.commands.finding_json import finding
from cuwarden.report.formats.documents import Document, document


def _figures(resources: Resources | None) -> Document | None:
    return {field: getattr(resources, field) for field in DELTA_FIELDS} if resources else None


def kernel_diff(kernel: KernelDiff) -> Document:
    return {
        "base_name": kernel.base_name,
        "head_name": kernel.head_name,
        "demangled": kernel.demangled,
        "base_image": kernel.base_image,
        "head_image": kernel.head_image,
        "paired_by": kernel.paired_by,
        "arch": kernel.arch,
        "isa": kernel.isa,
        "verdict": kernel.verdict,
        "reason": kernel.reason,
        "results": asdict(kernel.results) if kernel.results else None,
        "base": _figures(kernel.base),
        "head": _figures(kernel.head),
        "deltas": kernel.deltas,
        "findings": list(map(finding, kernel.findings)),
        **({"listing": list(map(asdict, kernel.listing))} if kernel.listing else {}),
    }


def _reviewed(result: Comparison) -> Document:
    if not isinstance(result, Review):
        return {}
    figures = {"compiled": result.compiled, "cached": result.cached}
    return {"commit": result.commit, "build_dir": result.build_dir, "units": list(result.units), **figures}


def comparison(result: Comparison) -> Document:
    counts = Counter(kernel.verdict for kernel in result.kernels)
    return document(
        "review" if isinstance(result, Review) else "diff",
        result.skipped,
        passed=result.passed,
        base=result.base,
        head=result.head,
        **_reviewed(result),
        fail_on=result.fail_on,
        effort=result.effort,
        config=result.config,
        notices=list(result.notices),
        summary={verdict.value: counts[verdict] for verdict in Verdict},
        results={outcome.value: result.outcomes[outcome] for outcome in Agreement},
        findings=list(map(finding, result.findings)),
        kernels=list(map(kernel_diff, result.kernels)),
    )
