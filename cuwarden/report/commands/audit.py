"""The formats of `audit`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from cuwarden.gate.rules.sites import HAZARDS
from cuwarden.guard.results import (
    IN_PROFILE,
    Audit,
    Authentication,
    ImageAudit,
    Outcome,
    Site,
    coverage,
    summarise,
)
from cuwarden.isa.arch import Arch
from cuwarden.program.targets.model import SiteKind, Target
from cuwarden.program.targets.pointers import own_name
from cuwarden.report.commands import audit_advisories, finding_json, policy_text
from cuwarden.report.formats.ci import ci_formats
from cuwarden.report.formats.documents import Document, document, source_line
from cuwarden.report.formats.terminal import Terminal, cell, clipped, plural, printable, short_name
from cuwarden.report.view import Formats, View

if TYPE_CHECKING:
    from cuwarden.report.formats.digest import Digest

_SITES_SHOWN = 40
_TARGETS_SHOWN = 8
_NAME_WIDTH = 60
_HEADERS = (
    "arch",
    "kernels",
    "no-surface",
    "fixed-edge",
    "dynamic",
    "exposed",
    *IN_PROFILE,
    "unreachable",
    "excluded",
    "coverage",
)


def _row(arch: str, images: Sequence[ImageAudit]) -> list[str]:
    summary, sites = summarise(images), [site for image in images for site in image.sites]
    counts = [
        sum(image.kernels for image in images),
        summary[Outcome.NO_SURFACE],
        summary[Outcome.FIXED_EDGE],
        len(sites),
        sum(site.is_exposed for site in sites),
        *(summary[outcome] for outcome in (*IN_PROFILE, Outcome.UNREACHABLE, Outcome.PROFILE_EXCLUDED)),
    ]
    share = coverage(summary)
    # Rounded down, so that 100% means every site.
    return [arch, *(f"{count:,}" for count in counts), "-" if share is None else f"{int(share * 100)}%"]


def tables(result: Audit) -> Iterator[tuple[str, list[list[str]]]]:
    """For each file, the headers and then a row for each architecture."""
    groups: dict[str, dict[str, list[ImageAudit]]] = defaultdict(lambda: defaultdict(list))
    for image in result.images:
        groups[image.artifact][image.arch].append(image)
    is_hidden = {"excluded": result.profile == "full", "unreachable": not result.summary[Outcome.UNREACHABLE]}
    shown = [at for at, header in enumerate(_HEADERS) if not is_hidden.get(header)]
    for artifact, by_arch in groups.items():
        rows = [list(_HEADERS), *(_row(arch, by_arch[arch]) for arch in sorted(by_arch, key=Arch.parse))]
        yield artifact, [[row[at] for at in shown] for row in rows]


def _tables(result: Audit, terminal: Terminal) -> Iterator[str]:
    for artifact, rows in tables(result):
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield cell(artifact)
        for row in rows:
            cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
            yield (
                terminal.styled("  " + "  ".join(cells), "strong")
                if row is rows[0]
                else "  " + "  ".join(cells)
            )
        yield ""


def function_text(name: str) -> str:
    """A clone is shown without its kernel."""
    return short_name(own_name(name) or name, _NAME_WIDTH)


def target_text(target: Target, site: Site) -> str:
    if site.kind is SiteKind.CALL:
        return function_text(target.function)
    is_local = site.kind is SiteKind.BRANCH and target.function == site.function
    return f"{target.offset:#x}" if is_local else f"{function_text(target.function)} at {target.offset:#x}"


def _site(site: Site, terminal: Terminal, everything: bool) -> Iterator[str]:
    style = "good" if site.outcome is Outcome.PROTECTED else "warning" if site.is_exposed else "faint"
    source = f", {printable(str(site.source))}" if site.source else ""
    exposure = terminal.styled(site.exposure.ljust(9), style)
    yield f"{exposure} {site.kind} in {function_text(site.function)} at {site.offset:#x}{source}: {site.outcome}"
    others = f" and {len(site.kernels) - 1:,} more" * (len(site.kernels) > 1)
    kernel = f"kernel {short_name(site.kernel, _NAME_WIDTH)}{others}" if site.kernel else "no kernel"
    yield terminal.styled(
        f"    {kernel}, {site.arch}, {clipped(printable(site.image), _NAME_WIDTH)}", "faint"
    )
    shown = site.targets if everything else site.targets[:_TARGETS_SHOWN]
    if site.targets or site.outcome is not Outcome.UNSUPPORTED:
        listed = [target_text(each, site) for each in shown] or ["none"]
        listed += [f"and {len(site.targets) - len(shown):,} more"] * (len(shown) < len(site.targets))
        label = "known targets" if site.outcome is Outcome.UNSUPPORTED else "targets"
        yield f"    {label}: {', '.join(listed)} (from {', '.join(site.evidence)})"
    if site.authentication is Authentication.SET and site.is_exposed:
        yield "    not authenticated, so any of those targets would pass"
    elif site.authentication not in (None, Authentication.SET):
        yield f"    authenticated: {site.authentication}"
    yield from (f"    {terminal.styled('hazard:', 'error')} {HAZARDS[each]}" for each in site.hazards)
    if site.reason:
        yield f"    reason: {printable(site.reason)}"


def urgency(site: Site) -> tuple[int, ...]:
    """Sorts the worst first."""
    settled = site.outcome is Outcome.PROTECTED or site.outcome not in IN_PROFILE
    return settled, -site.exposure.rank, -len(site.hazards)


def exposure_line(result: Audit) -> str:
    sites = result.sites
    exposed = Counter(site.exposure for site in sites if site.is_exposed)
    if not result.images:
        return "Nothing was audited."
    if exposed:
        parts = ", ".join(
            f"{exposed[each]:,} {each}" for each in sorted(exposed, key=lambda each: -each.rank)
        )
        return f"{exposed.total():,} of {plural(len(sites), 'dynamic site')} exposed: {parts}."
    if sites:
        return f"No exposed site among {plural(len(sites), 'dynamic site')}: each is in registers or constant memory."
    return "No exposed site: there is no dynamic transfer."


def gate_line(result: Audit) -> str:
    """Why `--require-protected` passes or fails."""
    causes = [f"{plural(len(result.failing), 'site')} not protected"] * bool(result.failing)
    causes += [f"{plural(result.unaudited, 'image')} not audited"] * result.fails_as_unread
    causes += ["damaged input"] * any(each.damaged for each in result.skipped)
    if sites := len(result.unprotected) - len(result.failing):
        causes.append(f"{plural(sites, 'unprotected site')} waived")
    if result.unaudited and not result.fails_as_unread:
        causes.append(f"{plural(result.unaudited, 'unread image')} waived")
    return ", ".join(causes) or f"no site of the {result.profile} profile is unprotected"


def _verdict(result: Audit, terminal: Terminal) -> Iterator[str]:
    yield from filter(None, [audit_advisories.set_sizes_line(result), exposure_line(result)])
    if result.require_protected:
        word = terminal.styled("PASSED", "good") if result.passed else terminal.styled("FAILED", "error")
        yield f"{word}: {gate_line(result)}."


def text(result: Audit, terminal: Terminal, everything: bool) -> Iterator[str]:
    yield from _tables(result, terminal)
    listed = [site for site in result.sites if everything or result.needs_attention(site)]
    listed.sort(key=urgency)
    for site in listed if everything else listed[:_SITES_SHOWN]:
        yield from _site(site, terminal, everything)
        if (finding := result.site_findings.get(site)) and finding.waived:
            yield f"    waived: {printable(finding.waiver_reason or '')}"
    if not everything and len(listed) > _SITES_SHOWN:
        yield f"... and {len(listed) - _SITES_SHOWN:,} more; --all-sites lists them."
    yield from [""] * bool(listed)
    yield from audit_advisories.text(result, everything)
    yield from policy_text.policy(result, terminal, everything)
    yield from _verdict(result, terminal)
    yield from terminal.skipped(result.skipped)
    yield from policy_text.suggestions(result, terminal, everything)


def site_document(site: Site) -> Document:
    return {
        "image": site.image,
        "arch": site.arch,
        "kernel": site.kernel,
        "kernels": site.kernels,
        "function": site.function,
        "offset": site.offset,
        "kind": site.kind,
        "outcome": site.outcome,
        "checked": site.checked,
        "exposure": site.exposure,
        "hazards": site.hazards,
        "targets": [{"function": each.function, "offset": each.offset} for each in site.targets],
        "evidence": site.evidence,
        "reason": site.reason,
        "authentication": site.authentication,
        "source": source_line(site.source),
    }


def _finding(site: Site, result: Audit) -> Document | None:
    return finding_json.finding(result.site_findings[site]) if site in result.site_findings else None


def _document(result: Audit) -> Document:
    images = [
        {"id": each.id, "arch": each.arch, "kernels": each.kernels, "instructions": each.instructions}
        | {"summary": summarise([each])}
        for each in result.images
    ]
    return document(
        "audit",
        result.skipped,
        passed=result.passed,
        profile=result.profile,
        summary=result.summary,
        coverage=result.coverage,
        images=images,
        config=result.config,
        notices=list(result.notices),
        findings=list(map(finding_json.finding, result.findings)),
        sites=[site_document(site) | {"finding": _finding(site, result)} for site in result.sites],
        set_sizes=audit_advisories.set_sizes(result),
        advisories=list(map(audit_advisories.document, result.advisories)),
    )


def _digest(result: Audit) -> Digest:
    from cuwarden.report.commands import audit_digest

    return audit_digest.digest(result)


def _html(result: Audit, _: View) -> list[str]:
    from cuwarden.report.formats.page import page

    sites = sorted(result.sites, key=urgency)
    words = {"function_text": function_text, "target_text": target_text, "hazards": HAZARDS}
    return page(
        "audit.html",
        digest=_digest(result),
        sites=sites,
        findings=result.site_findings,
        advisories=list(audit_advisories.groups(result)),
        **words,
    )


FORMATS: Formats[Audit] = {
    "text": lambda result, view: text(result, view.terminal, view.everything),
    "json": lambda result, view: _document(result),
    **ci_formats(_digest),
    "html": _html,
}
