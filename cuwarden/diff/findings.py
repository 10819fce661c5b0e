"""Runs the rules on code over a changed pair."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from cuwarden.analysis.provenance import Sources
from cuwarden.diff.change import CodeChange
from cuwarden.diff.edits.alignment import MOST_DIFFERENCES
from cuwarden.diff.edits.causes import Causes
from cuwarden.diff.edits.side import Side, Tables
from cuwarden.diff.edits.twins import Twins
from cuwarden.diff.proof.verdicts import Decision, Subject
from cuwarden.diff.results import Verdict
from cuwarden.diff.rules import barriers, cfi, cost, edits, guards, indices, ordering, precision, results
from cuwarden.errors import CuwardenError
from cuwarden.findings.finding import Finding
from cuwarden.ir.graph import Graph
from cuwarden.program.module import Module
from cuwarden.program.sass_module import SassModule

_ON_CODE = {
    "lost guards": guards.rules,
    "lost barriers": barriers.rules,
    "lost fences and atomics": ordering.rules,
    "lost results": results.rules,
    "narrowed indices": indices.rules,
    "lost precision": precision.rules,
    "new costs": cost.rules,
}


def toolchain_of(module: Module) -> tuple[str, bytes] | None:
    """The release, and the level of optimisation where a cubin records it."""
    note = module.cubin.named(".note.nv.tkinfo") if isinstance(module, SassModule) else b""
    level = re.search(rb"-O ?[0-2]|-g\b", note)
    return (module.toolchain, level[0] if level else b"") if module.toolchain else None


class Explanation(NamedTuple):
    findings: tuple[Finding, ...]
    reason: str
    """The verdict's, with what the search for findings adds to it."""
    failures: tuple[str, ...]


class _Search:
    """A fault in one set of rules costs only their findings."""

    def __init__(self) -> None:
        self.found: list[Finding] = []
        self.failures: list[str] = []

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except (CuwardenError, MemoryError, OSError):
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            self.failures.append(
                f"the search for {what} failed, so findings may be missing. This is a bug in cuwarden ({cause})"
            )

    def run(self, base: Subject, head: Subject, decision: Decision, twins: Twins) -> str:
        """Gives what it adds to the reason."""
        sources, tables, toolchains = (
            Sources(),
            Tables(),
            {toolchain_of(base.module), toolchain_of(head.module)},
        )
        change = CodeChange(
            Side(base.shape, sources, tables),
            Side(head.shape, sources, tables),
            same_toolchain=len(toolchains - {None}) < 2,
            same_work=decision.verdict is Verdict.SEMANTIC,
            reordered=decision.reordered or decision.same_code,
        )
        with self.attempt("changes to dynamic transfers"):
            self.found += cfi.rules.apply(cfi.CfiPair(base.module, base.index, head.module, head.index))
        if change.emptied:  # all else follows from it
            self.found += (each for each in results.rules.apply(change) if each.rule == "kernel-emptied")
            return ""
        for what, rules in () if decision.same_code else _ON_CODE.items():
            with self.attempt(what):
                self.found += rules.apply(change)
        explained = frozenset(each.rule for each in self.found)
        causes = Causes(change, explained)
        if not twins.has(change, explained):
            before = len(self.found)
            self.found += edits.rules.apply(causes)
            if len(self.found) == before:
                twins.add(change, explained)
        counts = (
            causes.totals.summary() if decision.verdict is Verdict.STRUCTURAL and not change.reordered else ""
        )
        cut = (
            f"; the search for edits stopped after {MOST_DIFFERENCES:,} differences" if change.gave_up else ""
        )
        return (f" ({counts})" if counts else "") + cut


def explain(
    base: Subject, head: Subject, decision: Decision, matching: Mapping[int, int] | None, twins: Twins
) -> Explanation:
    """A parameter goes by the head's number for it, which `matching` gives."""
    search, more = _Search(), ""
    with search.attempt("edits"):
        if matching and any(matching.get(each) != each for each in base.kernel.parameter_sizes):
            graph = Graph()
            base, head = replace(base, graph=graph, renumbered=matching), replace(head, graph=graph)
        more = search.run(base, head, decision, twins)
    more += "; the search for findings failed in part" if search.failures else ""
    return Explanation(tuple(search.found), decision.reason + more, tuple(search.failures))
