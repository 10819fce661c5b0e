"""`check` as text: the answer, then what to act on, then the figures."""

from __future__ import annotations

from collections.abc import Iterator

from cuwarden.gate.checking import Check, KernelCheck
from cuwarden.report.commands import diff_text, policy_text
from cuwarden.report.formats import grouping
from cuwarden.report.formats.terminal import Terminal, plural

HEADERS = ("kernel", "arch", "regs", "instrs", "spill", "stack", "shared", "occupancy")
_ROWS = 15


def headline(result: Check) -> str:
    return diff_text.headline(result)


def coverage(result: Check) -> str:
    rest = f"; {result.unbudgeted:,} more with no budget" * bool(result.unbudgeted)
    return f"{plural(len(result.kernels), 'kernel')} checked on {diff_text.on_targets(result.kernels)}{rest}"


def figure_row(kernel: KernelCheck) -> list[str]:
    figures = diff_text.figures(kernel.resources, kernel.isa)
    occupancy = kernel.resources.occupancy
    cells = ("" if each is None else f"{each:,}" for each in figures)
    return [kernel.name, grouping.target(kernel), *cells, "" if occupancy is None else f"{occupancy:.0%}"]


def text(result: Check, terminal: Terminal, everything: bool, waivers: bool = True) -> Iterator[str]:
    word, style = diff_text.OUTCOMES[result.exit_code]
    yield f"{terminal.styled(word, style)}: {headline(result)}"
    yield coverage(result)
    yield from policy_text.policy(result, terminal, everything)
    if found := grouping.groups(result):
        yield ""
        yield from diff_text.findings(found, terminal, everything)
    flagged = [kernel for kernel in result.kernels if kernel.findings]
    if shown := result.kernels if everything else flagged[:_ROWS]:
        yield ""
        yield from terminal.kernel_table(HEADERS, list(map(figure_row, shown)), left=2)
    if len(shown) < len(flagged):
        yield terminal.styled(f"and {len(flagged) - len(shown):,} more (--all)", "faint")
    yield from terminal.skipped(result.skipped)
    yield from policy_text.suggestions(result, terminal, everything) if waivers else ()
