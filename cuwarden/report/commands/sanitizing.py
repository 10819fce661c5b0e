"""The formats of `sanitize`. As text: the answer, what was not run, the bugs, then what the kernels need."""

from __future__ import annotations

import shlex
import statistics
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cuwarden.findings.finding import Severity
from cuwarden.gate.sanitizing import SanitizedKernel, Sanitizing
from cuwarden.report.commands import diff_text, policy_text
from cuwarden.report.commands.finding_json import finding
from cuwarden.report.commands.graphs import offset_text
from cuwarden.report.formats import grouping
from cuwarden.report.formats.ci import ci_formats
from cuwarden.report.formats.digest import Digest, Table
from cuwarden.report.formats.documents import Document, document
from cuwarden.report.formats.grouping import Group
from cuwarden.report.formats.terminal import Terminal, clipped, plural, printable, short_name
from cuwarden.report.view import Formats, View
from cuwarden.sanitizer.outcome import Health

_HEADERS = ("kernel", "arch", "outcome", "launches", "reached")
_MOST_GROUPS, _MOST_NOTES, _MOST_ROWS = 12, 3, 10


def headline(result: Sanitizing) -> str:
    untested = result.counts[Health.UNTESTED]
    if untested == len(result.kernels):
        return "no kernel could be run"
    required = f"; {plural(untested, 'kernel')} untested (--require-tested)"
    return diff_text.headline(result) + (required if untested and result.require_tested else "")


def tally(result: Sanitizing) -> str:
    counts = ", ".join(f"{result.counts[each]:,} {each}" for each in Health if result.counts[each])
    said = f"{plural(len(result.kernels), 'kernel')} on {diff_text.on_targets(result.kernels)}: {counts}"
    if not (
        ran := [each for each in result.kernels if each.outcome is not Health.UNTESTED and each.launches]
    ):
        return said
    launches, missed = sum(each.launches for each in ran), 1 - statistics.fmean(each.coverage for each in ran)
    share = (
        f"{missed:.0%} of the instructions"
        if len(ran) == 1
        else f"on average {missed:.0%} of a tested kernel"
    )
    return f"{said}. {launches:,} launch{'es' * (launches != 1)}; {share} not reached"


def _row(kernel: SanitizedKernel) -> list[str]:
    return [
        kernel.name,
        grouping.target(kernel),
        kernel.outcome,
        f"{kernel.launches:,}",
        f"{kernel.coverage:.0%}",
    ]


def _said(text: str, terminal: Terminal, indent: str = "  ") -> list[str]:
    """Each line starts with a mark of ours, so that wrapping cannot put an input's text first."""
    return textwrap.wrap(
        printable(text),
        terminal.width,
        initial_indent=f"{indent}> ",
        subsequent_indent=f"{indent}> ",
        break_on_hyphens=False,
    )


def _replay(result: Sanitizing, kernel: SanitizedKernel, witness: str) -> str:
    holder = max(
        (each for each in result.inputs if kernel.image.startswith(each)), key=len, default=result.source
    )
    chosen = (
        []
        if holder.endswith(".cubin")
        else ["--arch", kernel.arch, *["--isa", "ptx"] * (kernel.isa == "ptx")]
    )
    path = f"./{holder}" if holder.startswith("-") else holder
    return shlex.join(["cuwarden", "sanitize", path, *result.options, *chosen, "--launch", witness])


def _group(result: Sanitizing, group: Group, terminal: Terminal) -> Iterator[str]:
    bug, kernel = group.finding, group.kernels[0]
    assert isinstance(kernel, SanitizedKernel)
    label = terminal.styled("waived", "faint") if bug.waived else terminal.styled(bug.severity, bug.severity)
    where = diff_text.on_targets(group.kernels) + f"; and {plural(group.instances - 1, 'more instance')}" * (
        group.instances > 1
    )
    name = short_name(kernel.name, max(terminal.width - len(where) - len(bug.rule) - 16, 30))
    yield f"{label} {terminal.styled(bug.rule, 'strong')} in {name}  ({where})"
    yield from _said(bug.message, terminal)
    yield from _said(f"waived: {bug.waiver_reason}", terminal) if bug.waiver_reason else ()
    lines = [f"| {diff_text.place(each)}  {each.text or ''}".rstrip() for each in bug.lines]
    if not any(each.text for each in bug.lines):
        shown = zip(bug.head.offsets, bug.head.instructions, strict=True)
        lines += [f"| {offset_text(offset, 'sass')}  {instruction}" for offset, instruction in shown]
    yield from (clipped(printable(f"    {each}"), terminal.width) for each in lines)
    if bug.witness:
        yield printable(f"  replay: {_replay(result, kernel, bug.witness)}")


def _by_text(
    title: str, found: Mapping[str, Sequence[SanitizedKernel]], terminal: Terminal, everything: bool
) -> Iterator[str]:
    shown = sorted(found.items(), key=lambda each: -len(each[1]))[: None if everything else _MOST_ROWS]
    yield from ("", terminal.styled(title, "strong")) if shown else ()
    last = None
    for text, kernels in shown:
        others = len({each.name for each in kernels}) - 1
        name = f"  {short_name(kernels[0].name, terminal.width - 24)}" + f" and {others:,} more" * bool(
            others
        )
        yield from [name] * (name != last)
        yield from _said(text, terminal, "    ")
        last = name
    if len(shown) < len(found):
        yield terminal.styled(f"  and {len(found) - len(shown):,} more (--all)", "faint")


def text(result: Sanitizing, terminal: Terminal, everything: bool, waivers: bool = True) -> Iterator[str]:
    word, style = diff_text.OUTCOMES[result.exit_code]
    yield f"{terminal.styled(word, style)}: {headline(result)}"
    yield tally(result)
    yield from policy_text.policy(result, terminal, everything)
    groups = grouping.groups(result)
    notes = [each for each in groups if each.finding.severity is Severity.NOTE]
    others = [each for each in groups if each.finding.severity is not Severity.NOTE]
    shown = groups if everything else others[:_MOST_GROUPS] + notes[:_MOST_NOTES]
    for group in shown:
        yield from ("", *_group(result, group, terminal))
    if len(shown) < len(groups):
        yield from (
            "",
            terminal.styled(f"and {plural(len(groups) - len(shown), 'more finding')} (--all)", "faint"),
        )
    if any(each.shown_by for each in result.kernels) and not any(
        each.witness for each in result.all_findings()
    ):
        yield from (
            "",
            terminal.styled("--witnesses DIR writes a launch file that replays each error.", "faint"),
        )
    reasons, needs = defaultdict(list), defaultdict(list)
    for kernel in result.kernels:
        if kernel.reason:
            reasons[kernel.reason].append(kernel)
        for each in kernel.preconditions:
            needs[each].append(kernel)
    yield from _by_text("Untested, in whole or in part", reasons, terminal, everything)
    yield from _by_text("Preconditions, which the host must meet", needs, terminal, everything)
    if len(result.kernels) > 1:
        rows = result.kernels[: None if everything else _MOST_ROWS]
        yield from ("", *terminal.kernel_table(_HEADERS, list(map(_row, rows)), left=3))
        if len(rows) < len(result.kernels):
            yield terminal.styled(f"and {len(result.kernels) - len(rows):,} more (--all)", "faint")
    yield from terminal.skipped(result.skipped)
    yield from policy_text.suggestions(result, terminal, everything) if waivers else ()


def _kernel(kernel: SanitizedKernel) -> Document:
    fields = (
        "name",
        "demangled",
        "image",
        "arch",
        "isa",
        "outcome",
        "reason",
        "launches",
        "coverage",
        "preconditions",
    )
    return {
        **{each: getattr(kernel, each) for each in fields},
        "findings": list(map(finding, kernel.findings)),
    }


def _json(result: Sanitizing, _: View) -> Document:
    return document(
        "sanitize",
        result.skipped,
        passed=result.passed,
        source=result.source,
        effort=result.effort,
        fail_on=result.fail_on,
        config=result.config,
        notices=list(result.notices),
        summary={str(each): result.counts[each] for each in Health},
        kernels=list(map(_kernel, result.kernels)),
    )


def _digest(result: Sanitizing) -> Digest:
    rows = [
        [*_row(each)[:3], "; ".join(filter(None, (each.reason, *each.preconditions))), *_row(each)[3:]]
        for each in result.kernels
    ]
    table = Table("Kernels", (*_HEADERS[:3], "notes", *_HEADERS[3:]), rows, left=4)
    return Digest(
        "sanitize", headline(result), tally(result), (result.source,), result, table, result.exit_code
    )


def _html(result: Sanitizing, _: View) -> list[str]:
    from cuwarden.report.formats.page import page

    return page("gate.html", digest=_digest(result))


FORMATS: Formats[Sanitizing] = {
    "text": lambda result, view: text(result, view.terminal, view.everything),
    "json": _json,
    **ci_formats(_digest),
    "html": _html,
}
