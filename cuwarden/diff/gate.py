"""What makes a comparison fail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cuwarden.diff.results import Finding, KernelDiff, Severity, Verdict
from cuwarden.errors import UsageError

_ERRORS = (Severity.ERROR,)
FAIL_ON: dict[str, tuple[tuple[Severity, ...], tuple[Verdict, ...]]] = {
    "never": ((), ()),
    "error": (_ERRORS, ()),
    "warning": ((Severity.ERROR, Severity.WARNING), ()),
    "structural": (_ERRORS, (Verdict.STRUCTURAL, Verdict.ADDED, Verdict.REMOVED)),
    "change": (_ERRORS, tuple(verdict for verdict in Verdict if not verdict.same)),
}


@dataclass(frozen=True, slots=True)
class Gate:
    fail_on: str = "error"
    max_register_increase: int | None = None
    max_instruction_increase_percent: float | None = None

    def __post_init__(self) -> None:
        if self.fail_on not in FAIL_ON:
            raise UsageError(f"fail_on is {self.fail_on!r}; expected one of {', '.join(FAIL_ON)}")
        for limit in (self.max_register_increase, self.max_instruction_increase_percent):
            if limit is not None and not limit >= 0:  # NaN would pass everything
                raise UsageError(f"a limit on an increase is {limit}; expected 0 or more")

    def fails(self, kernels: Sequence[KernelDiff], findings: Sequence[Finding]) -> bool:
        severities, verdicts = FAIL_ON[self.fail_on]
        raised = [*findings, *(finding for kernel in kernels for finding in kernel.findings)]
        return any(each.severity in severities and not each.waived for each in raised) or any(
            kernel.verdict in verdicts for kernel in kernels
        )
