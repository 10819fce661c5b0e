"""`check` as JSON."""

from __future__ import annotations

from cuwarden.diff.results import DELTA_FIELDS
from cuwarden.gate.checking import Check, KernelCheck
from cuwarden.report.commands.finding_json import finding
from cuwarden.report.formats.documents import Document, document

_NO_KERNEL = dict.fromkeys(("kernel", "demangled", "image", "arch", "isa"))


def _place(kernel: KernelCheck) -> Document:
    return {"demangled": kernel.demangled, "image": kernel.image, "arch": kernel.arch, "isa": kernel.isa}


def _kernel(kernel: KernelCheck) -> Document:
    figures = {field: getattr(kernel.resources, field) for field in DELTA_FIELDS}
    return {"name": kernel.name, **_place(kernel), **figures}


def document_of(result: Check) -> Document:
    findings: list[Document] = [{**_NO_KERNEL, **finding(each)} for each in result.findings]
    findings += (
        {"kernel": kernel.name, **_place(kernel), **finding(each)}
        for kernel in result.kernels
        for each in kernel.findings
    )
    return document(
        "check",
        result.skipped,
        passed=result.passed,
        source=result.source,
        fail_on=result.fail_on,
        config=result.config,
        notices=list(result.notices),
        unbudgeted=result.unbudgeted,
        findings=findings,
        kernels=list(map(_kernel, result.kernels)),
    )
