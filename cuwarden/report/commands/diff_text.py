"""`diff` as text: the answer, then what to act on, then the figures."""

from __future__ import annotations

import posixpath
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from cuwarden.diff.results import Agreement, Comparison, KernelDiff, Verdict
from cuwarden.findings.finding import Evidence, Finding, QuotedLine, Severity
from cuwarden.gate.checking import Check
from cuwarden.gate.review.results import Review
from cuwarden.isa.model import SourceLine
from cuwarden.program.resources import Resources
from cuwarden.report.commands import diff_answers, listings, policy_text
from cuwarden.report.commands.graphs import offset_text
from cuwarden.report.formats import grouping
from cuwarden.report.formats.grouping import Group
from cuwarden.report.formats.short_names import ShortNames
from cuwarden.report.formats.terminal import Terminal, clipped, plural, printable, short_name

OUTCOMES = {0: ("PASSED", "good"), 1: ("FAILED", "error"), 2: ("COULD NOT CHECK", "error")}
HEADERS = (
    "kernel",
    "arch",
    "results",
    "verdict",
    "paired by",
    "regs",
    "instrs",
    "spill",
    "stack",
    "shared",
    "occupancy",
)
WORDS = 5
"""How many of those columns hold words."""
_GROUPS_PER_RULE = {Severity.ERROR: 4, Severity.WARNING: 2, Severity.NOTE: 1}
_ALL_GROUPS_UP_TO = 12
_ROWS = 15
_TARGETS = 4
_QUOTED = 4
_EDITS = 3
_REASONS = 3
_FORMER = 70


def headline(result: Comparison | Check) -> str:
    """What repeats over instances and architectures counts once."""
    worst_last = sorted(result.all_findings(), key=grouping.precedence, reverse=True)
    distinct = {each.group or -index: each for index, each in enumerate(worst_last, 1)}.values()
    counts = Counter(finding.severity for finding in distinct if not finding.waived)
    waived = sum(finding.waived for finding in distinct)
    tally = ", ".join(
        [plural(counts[severity], severity) for severity in Severity if counts[severity]]
        + [f"{waived:,} waived"] * bool(waived)
    )
    changed = (
        "results changed" if isinstance(result, Comparison) and result.outcomes[Agreement.DIFFERENT] else ""
    )
    said = "; ".join(filter(None, [tally, changed])) or "no findings"
    by_policy = (result.gate_failed and not counts[Severity.ERROR]) or result.fail_on == "never"
    return f"{said} (--fail-on {result.fail_on})" if by_policy else said


def on_targets(kernels: Iterable[grouping.Judged]) -> str:
    archs = grouping.targets({(kernel.arch, kernel.isa): kernel for kernel in kernels}.values())
    return ", ".join(archs) if len(archs) <= _TARGETS else plural(len(archs), "target")


def verdict_counts(result: Comparison) -> str:
    counts, where = Counter(kernel.verdict for kernel in result.kernels), on_targets(result.kernels)
    tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])
    if counts:
        return f"{plural(len(result.kernels), 'kernel')} on {where}: {tally}"
    if isinstance(result, Review) and not result.units and not result.findings:
        return "The change touches no device code, so nothing was compiled."
    return "No kernels were compared."


def _reviewed(result: Review) -> str:
    if not result.units:
        return f"Base: {result.base}"
    flags = f", with the flags in {result.build_dir}" if result.build_dir else ""
    return (
        f"Base: {result.base}. {plural(len(result.units), 'translation unit')}{flags}:"
        f" {plural(result.compiled, 'compilation')}, {result.cached:,} from the cache"
    )


def _change(old: int | None, new: int | None) -> str:
    if old is None or new is None:
        return "" if old is new else f"{'?' if old is None else old} -> {'?' if new is None else new}"
    return f"{new - old:+,}" if old != new else ""


def _total(*parts: int | None) -> int | None:
    return None if parts[0] is None else sum(part or 0 for part in parts)


def figures(side: Resources, isa: str) -> tuple[int | None, ...]:
    return (
        side.virtual_registers if isa == "ptx" else side.registers,
        side.instructions,
        _total(side.spill_store_bytes, side.spill_load_bytes),
        side.stack_bytes,
        _total(side.shared_bytes, side.dynamic_shared_bytes),
    )


def delta_row(kernel: KernelDiff) -> list[str]:
    outcome = kernel.results.outcome if kernel.results else ""
    paired_by = "" if kernel.paired_by == "name" else kernel.paired_by or ""
    lead = [kernel.name, grouping.target(kernel), outcome, kernel.verdict, paired_by]
    base, head = kernel.base, kernel.head
    if not base or not head:
        return lead + [""] * (len(HEADERS) - len(lead))
    cells = map(_change, figures(base, kernel.isa), figures(head, kernel.isa))
    occupancy = f"{base.occupancy:.0%} -> {head.occupancy:.0%}" if kernel.deltas["occupancy"] else ""
    return [*lead, *cells, occupancy]


def _evidence(sign: str, side: Evidence, isa: str, width: int) -> Iterator[str]:
    for offset, instruction in list(zip(side.offsets, side.instructions, strict=True))[:1]:
        yield clipped(printable(f"      {sign} {offset_text(offset, isa)}  {instruction}"), width)


def place(line: QuotedLine | SourceLine) -> str:
    return f"{posixpath.basename(line.file)}:{line.line}"


def quotations(finding: Finding) -> Iterator[str]:
    """Its source lines, the base's after `-`. One that the change left alone is shown once."""
    kept = {line.text for line in finding.lines if line.side == "head"}
    for line in finding.lines[:_QUOTED]:
        if line.text and (line.side == "head" or line.text not in kept):
            yield f"{'-' if line.side == 'base' else '|'} {place(line)}  {line.text}"


def edits(group: Group, everything: bool = False) -> Iterator[str]:
    """The edits behind a finding that a run showed."""
    found, known = list(group.edits.values()), set(map(place, group.finding.lines))
    shown = found if everything else found[:_EDITS]
    for each in shown:
        elsewhere = [f" [{place(line)}]" for line in each.lines[:1] if place(line) not in known]
        yield f"{each.rule}: {each.message}{''.join(elsewhere)}"
    if len(shown) < len(found):
        yield f"and {plural(len(found) - len(shown), 'more edit')}"


def _group(group: Group, terminal: Terminal, everything: bool) -> Iterator[str]:
    finding = group.finding
    with_evidence = everything or finding.severity is not Severity.NOTE
    details = [
        *([f"{finding.count} times"] if finding.count > 1 else []),
        *([f"loop depth {finding.loop_depth}"] if finding.loop_depth else []),
        *map(place, finding.lines[:1] or filter(None, [finding.source])),
    ]
    message = printable(finding.message + f" [{', '.join(details)}]" * bool(details))
    indent = "    " if group.kernels else "  "
    if group.kernels:
        where = on_targets(group.kernels) + group.others
        yield f"  {group.name(max(terminal.width - len(where) - 6, 30))}  ({where})"
        if len(group.messages) > 1 and len(grouping.targets(group.kernels)) > 1:
            message = f"{grouping.target(group.kernels[0])}: {message}"
    # Each line starts with a mark of ours, so that wrapping cannot put an input's text first.
    reasons = [f"waived: {printable(finding.waiver_reason)}"] if finding.waiver_reason else []
    for each in (message, *reasons):
        yield from textwrap.wrap(
            each,
            terminal.width,
            initial_indent=f"{indent}> ",
            subsequent_indent=f"{indent}> ",
            break_on_hyphens=False,
        )
    quoted = list(quotations(finding)) if with_evidence else []
    yield from (clipped(printable(f"      {each}"), terminal.width) for each in quoted)
    yield from (clipped(printable(f"      {each}"), terminal.width) for each in edits(group, everything))
    if finding.witness:
        yield printable(f"      witness: {finding.witness}")
    if with_evidence and group.kernels and (everything or not quoted):
        yield from _evidence("-", finding.base, group.kernels[0].isa, terminal.width)
        yield from _evidence("+", finding.head, group.kernels[0].isa, terminal.width)


def findings(found: Sequence[Group], terminal: Terminal, everything: bool) -> Iterator[str]:
    by_rule: dict[tuple[str, Severity, bool], list[Group]] = {}
    for group in found:
        by_rule.setdefault((group.finding.rule, group.finding.severity, group.finding.waived), []).append(
            group
        )
    few = sum(each.finding.severity is not Severity.NOTE for each in found) <= _ALL_GROUPS_UP_TO
    for (rule, severity, waived), members in by_rule.items():
        kernels = len({id(kernel) for group in members for kernel in group.kernels})
        label = terminal.styled("waived", "faint") if waived else terminal.styled(severity, severity)
        yield f"{label} {terminal.styled(rule, 'strong')}" + f" in {plural(kernels, 'kernel')}" * (
            kernels > 1
        )
        is_minor = severity is Severity.NOTE and len(found) > _ALL_GROUPS_UP_TO
        most = _GROUPS_PER_RULE[Severity.ERROR if grouping.is_about_results(members[0].finding) else severity]
        shown = members if everything or (few and not is_minor) else members[:most]
        for group in shown:
            yield from _group(group, terminal, everything)
        if len(shown) < len(members):
            yield terminal.styled(f"  and {len(members) - len(shown):,} more (--all)", "faint")


def _reasons(
    title: str, kernels: Sequence[KernelDiff], among: ShortNames, terminal: Terminal, everything: bool
) -> Iterator[str]:
    found = list(diff_answers.by_reason(kernels).items())
    shown = found if everything else found[:_REASONS]
    yield from ("", terminal.styled(title, "strong")) if shown else ()
    for reason, (first, *rest) in shown:
        more = f" and {len(rest):,} more" if rest else ""
        yield f"  {short_name(first.name, terminal.width - 24, among)}{more}"
        yield from textwrap.wrap(
            printable(reason), terminal.width, initial_indent="    > ", subsequent_indent="    > "
        )
    if len(shown) < len(found):
        yield terminal.styled(f"  and {plural(len(found) - len(shown), 'more reason')} (--all)", "faint")


def text(result: Comparison, terminal: Terminal, everything: bool, waivers: bool = True) -> Iterator[str]:
    word, style = OUTCOMES[result.exit_code]
    style = "warning" if result.passed and result.outcomes[Agreement.DIFFERENT] else style
    yield f"{terminal.styled(word, style)}: {headline(result)}"
    for answer in diff_answers.answers(result):
        said = f"{answer.question}: {answer.text}"
        yield terminal.styled(said, "warning") if answer.is_alarming else said
    yield verdict_counts(result)
    if isinstance(result, Review):
        yield terminal.styled(printable(_reviewed(result)), "faint")
    yield from policy_text.policy(result, terminal, everything)
    if found := grouping.groups(result):
        yield ""
        yield from findings(found, terminal, everything)
    among = grouping.names_in(result)
    yield from _reasons("Results differ", diff_answers.unexplained(result), among, terminal, everything)
    if result.effort != "none":
        untested = diff_answers.with_outcome(result, Agreement.UNTESTED)
        yield from _reasons("Results untested", untested, among, terminal, everything)
    changed = [
        each
        for each in result.kernels
        if each.verdict is not Verdict.IDENTICAL or each.paired_by not in ("name", "normalised-name")
    ]
    shown = changed if everything else changed[:_ROWS]
    if shown:
        yield ""
        header, *lines = terminal.kernel_table(HEADERS, list(map(delta_row, shown)), WORDS, among=among)
        yield header
        for kernel, line in zip(shown, lines, strict=True):
            yield line
            renamed = kernel.paired_by not in (None, "name", "normalised-name", "signature")
            notes = (
                [f"was {short_name(kernel.base_name or '', min(terminal.width - 6, _FORMER))}"]
                if renamed
                else []
            )
            # With no finding to explain it, the reason is all that a reader has.
            is_open = kernel.results and not kernel.results.outcome.holds
            unexplained = is_open and not kernel.findings and not kernel.verdict.same
            notes += [f"why: {printable(kernel.reason)}"] * bool(unexplained)
            yield from (terminal.styled(f"  {note}", "faint") for note in notes)
    if len(shown) < len(changed):
        yield terminal.styled(f"and {len(changed) - len(shown):,} more (--all)", "faint")
    for kernel in shown:
        yield from listings.text(kernel, terminal, everything)
    yield from terminal.skipped(result.skipped)
    yield from policy_text.suggestions(result, terminal, everything) if waivers else ()
