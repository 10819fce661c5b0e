"""What the text of every gate says about its configuration: notices, and waivers to paste."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cuwarden.report.formats.terminal import Terminal, printable

if TYPE_CHECKING:
    from cuwarden.diff.results import Comparison
    from cuwarden.gate.checking import Check
    from cuwarden.guard.results import Audit

_FEW_WAIVERS, _SAMPLE_WAIVERS = 8, 2
_NOTICES = 10


def policy(result: Comparison | Check | Audit, terminal: Terminal, everything: bool) -> Iterator[str]:
    """Which configuration was used, and what in it had no effect."""
    if result.config:
        yield terminal.styled(f"Configuration: {printable(result.config)}", "faint")
    shown = result.notices if everything else result.notices[:_NOTICES]
    yield from (f"{terminal.styled('notice:', 'warning')} {printable(each)}" for each in shown)
    if len(shown) < len(result.notices):
        yield terminal.styled(f"and {len(result.notices) - len(shown):,} more (--all)", "faint")


def suggestions(result: Comparison | Check | Audit, terminal: Terminal, everything: bool) -> Iterator[str]:
    """Unindented and unwrapped, so that they paste as they are."""
    found = list(dict.fromkeys(filter(None, (each.suggested_waiver for each in result.all_findings()))))
    if not found:
        return
    shown = found if everything or len(found) <= _FEW_WAIVERS else found[:_SAMPLE_WAIVERS]
    yield ""
    yield f"To accept a finding, add its waiver to {printable(result.config or 'cuwarden.toml')}:"
    for each in shown:
        yield from ("", *each.splitlines())
    if len(shown) < len(found):
        yield from ("", terminal.styled(f"# and {len(found) - len(shown):,} more (--all)", "faint"))
