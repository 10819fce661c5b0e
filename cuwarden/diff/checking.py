"""`check`: one build against its budgets, with no baseline."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from cuwarden.binaries.image import Skipped
from cuwarden.diff.results import Finding
from cuwarden.program import names
from cuwarden.program.resources import Resources


@dataclass(frozen=True, slots=True)
class KernelCheck:
    name: str
    image: str
    arch: str
    isa: str
    resources: Resources
    findings: tuple[Finding, ...]
    """Their evidence is in `head`."""

    @property
    def demangled(self) -> str:
        return names.demangle(self.name)


@dataclass(frozen=True, slots=True)
class Check:
    source: str
    kernels: tuple[KernelCheck, ...]
    """Those that a budget was applied to, worst first."""
    findings: tuple[Finding, ...]
    """Those about the whole artifact."""
    skipped: tuple[Skipped, ...]
    fail_on: str = "error"
    gate_failed: bool = False
    notices: tuple[str, ...] = ()
    """Waivers that accepted nothing, and budgets that match no kernel."""
    config: str | None = None
    """The configuration file that was used."""
    unbudgeted: int = 0
    """How many kernels no budget was applied to."""

    @property
    def exit_code(self) -> int:
        return 2 if any(each.damaged for each in self.skipped) else int(self.gate_failed)

    @property
    def passed(self) -> bool:
        return self.exit_code == 0

    def all_findings(self) -> Iterator[Finding]:
        yield from self.findings
        for kernel in self.kernels:
            yield from kernel.findings
