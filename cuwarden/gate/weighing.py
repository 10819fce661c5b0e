"""Lets what runs showed outrank what the static rules suspect."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from cuwarden.findings.finding import Finding, Severity
from cuwarden.program import names

if TYPE_CHECKING:
    from cuwarden.differential.evidence import Evidence
    from cuwarden.sanitizer.outcome import Bug

_NAMED_EDITS = frozenset(
    (
        "constant-changed",
        "comparison-changed",
        "operation-changed",
        "operation-removed",
        "operand-changed",
        "accumulation-lost",
    )
)
_LOSSES = frozenset(("guard-removed", "barrier-removed", "atomic-lost", "accumulation-lost"))
_RACES = frozenset(("data-race", "async-hazard", "divergent-barrier"))


def _exercised(finding: Finding, evidence: Evidence, is_ptx: bool) -> bool:
    place = finding.base
    if finding.rule.startswith("barrier-"):
        # Runs cannot show the loss of a wait for another grid, and `ptxas` drops what orders a converged warp.
        return finding.topic is None
    if finding.rule != "guard-removed":
        return True
    if is_ptx:
        return (
            place.source is not None
            and (place.source.file, place.source.line) not in evidence.unexercised_lines
        )
    # The first is the test. Some of the accesses after it may be copies that only long loops reach.
    test, *accesses = [each not in evidence.unexercised for each in place.offsets] or [False]
    return test and (evidence.results.outcome.holds or any(accesses))


def refuted(findings: Iterable[Finding], evidence: Evidence, is_ptx: bool) -> set[str]:
    """The rules whose findings are now notes."""
    shown = {each.bug.rule for each in evidence.sightings}
    doubted = {
        each.rule
        for each in findings
        if each.rule in evidence.harmless and not _exercised(each, evidence, is_ptx)
    }
    rules = set(evidence.harmless) - doubted
    if evidence.same_values:
        rules |= _NAMED_EDITS
    return rules | {"barrier-moved"} if shown & _RACES else rules


def of_strangers(findings: Iterable[Finding]) -> Iterator[Finding]:
    """For a pair that may be two kernels, of which one took the other's place. What the head lost is then no error."""
    for each in findings:
        is_loss = each.rule in _LOSSES and each.severity is Severity.ERROR
        yield replace(each, severity=Severity.WARNING) if is_loss else each


def unless_new(finding: Finding, bug: Bug, elders: Mapping[str, Iterable[Bug]]) -> Finding:
    """A new instance of a template is not to blame for a fault that the base's instances have at the same lines."""
    for name, bugs in elders.items() if bug.lines else ():
        if any((each.rule, set(each.lines)) == (bug.rule, set(bug.lines)) for each in bugs):
            elder = names.without_parameters(names.demangle(name))
            message = f"{finding.message}; it is not new, since the base's {elder} has it too"
            return replace(finding, severity=Severity.WARNING, message=message)
    return finding


def weighed(
    findings: Iterable[Finding], refuted: Collection[str], remarks: Mapping[str, str]
) -> Iterator[Finding]:
    unsaid = dict(remarks)
    for each in findings:
        finding = replace(each, severity=Severity.NOTE) if each.rule in refuted else each
        if remark := unsaid.pop(each.rule, None):
            finding = replace(finding, message=f"{each.message}; {remark}", gist=each.gist or each.message)
        yield finding
