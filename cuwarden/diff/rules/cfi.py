"""Rules on the dynamic control transfers of a pair."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from cuwarden.binaries.image import ImageKind
from cuwarden.cfg.components import cycles
from cuwarden.cfg.flow import TransferKind
from cuwarden.findings.finding import Evidence, Severity
from cuwarden.findings.observations import ProtectionLost, SiteExposed
from cuwarden.findings.registry import Hit, RuleSet
from cuwarden.findings.wording import hit
from cuwarden.program import names
from cuwarden.program.module import Module
from cuwarden.program.targets.model import Exposure, Hazard, Place, Precision, SiteKind
from cuwarden.program.targets.pointers import own_name

if TYPE_CHECKING:
    from cuwarden.cfg.block_graph import Code
    from cuwarden.guard.results import Site


@dataclass(frozen=True, slots=True)
class CfiPair:
    base: Module
    base_kernel: int
    head: Module
    head_kernel: int


class _Site(NamedTuple):
    kind: SiteKind
    function: str
    offset: int
    risk: tuple[int, bool]
    """Its exposure's rank, and whether it shares a frame with an indexed store."""
    exposure: Exposure | None
    code: Code


rules = RuleSet[CfiPair]()


def _sass_sites(module: Module, kernel: int) -> Iterator[_Site]:
    from cuwarden.program.sass_module import SassModule
    from cuwarden.program.targets.recovery import recover
    from cuwarden.program.targets.sites import site_offsets

    assert isinstance(module, SassModule)
    sections = module.sections(kernel) if module.image.arch.analysed else []
    places = [Place(section, offset) for section in sections for offset in site_offsets(module, section)]
    for site in recover([(module, places)])[0]:
        if site.precision is not Precision.FIXED and site.exposure is not Exposure.REGISTER:
            indexed = Hazard.INDEXED_FRAME in site.hazards
            risk, code = (site.exposure.rank, indexed), module.code(site.place.section)
            yield _Site(site.kind, site.function, site.place.offset, risk, site.exposure, code)


def _ptx_sites(module: Module, kernel: int) -> Iterator[_Site]:
    """Exposure is decided by `ptxas`. What PTX does show is indirection, and the recursion that saves a return."""
    from cuwarden.program.ptx_module import PtxKernels

    assert isinstance(module, PtxKernels)
    codes = module.codes(kernel)
    recursive = set[str]()
    if len(codes) > 1 and (graph := module.call_graph(kernel)).recursive:
        recursive = recursive.union(*cycles(list(graph.functions), graph.callees))
    for code in codes:
        name = code.flow.entries[0]
        for offset, transfer in code.flow.transfers.items():
            if transfer.dynamic and transfer.kind is not TransferKind.RETURN:
                kind = SiteKind.CALL if transfer.kind is TransferKind.CALL else SiteKind.BRANCH
                yield _Site(kind, name, offset, (1, False), None, code)
        if name in recursive:
            last = code.flow.offsets[-1]
            yield _Site(SiteKind.RETURN, name, last, (1, False), None, code)


def _sites(module: Module, kernel: int) -> list[_Site]:
    found = _ptx_sites if module.image.kind is ImageKind.PTX else _sass_sites
    return sorted(found(module, kernel), key=lambda site: site.risk, reverse=True)


def _own_name(site: _Site | Site) -> str:
    return names.normalise(own_name(site.function))


def _unmatched(base: Sequence[_Site], head: Sequence[_Site]) -> list[_Site]:
    """Each old site accounts for one new site of its kind that is no more exposed.

    They pair within a function first, and then across functions, since inlining and renaming move sites.
    """
    old, new = list(base), list(head)
    for key in (lambda site: (site.kind, site.risk, _own_name(site)), lambda site: site.kind):
        spare: dict[object, list[_Site]] = {}
        for site in sorted(old, key=lambda site: site.risk):
            spare.setdefault(key(site), []).append(site)
        left = []
        for site in new:
            group = spare.get(key(site))
            if group and group[-1].risk >= site.risk:
                group.pop()
            else:
                left.append(site)
        old, new = [site for group in spare.values() for site in group], left
    return new


def _shown(function: str) -> str:
    return names.without_parameters(names.demangle(own_name(function)))


def _evidence(function: str, code: Code, offsets: Sequence[int]) -> Evidence:
    listed = [code.instructions[offset] for offset in offsets]
    return Evidence(function, tuple(offsets), tuple(map(str, listed)), listed[0].source)


@rules.rule("cfi-surface-added", Severity.WARNING)
def cfi_surface_added(pair: CfiPair) -> Iterator[Hit]:
    """There is a new return, indirect call or jump table whose target does not stay in registers, or an old one's
    target now passes through memory that is easier to corrupt. Recursion, function pointers and virtual calls are
    the usual causes. The table of a `switch` is only a note. `cuwarden audit` shows each site's targets."""
    head = _sites(pair.head, pair.head_kernel)
    groups: dict[tuple[str, SiteExposed], list[_Site]] = {}
    for site in _unmatched(_sites(pair.base, pair.base_kernel), head) if head else ():
        found = SiteExposed(site.kind, _shown(site.function), site.exposure, site.risk[1])
        groups.setdefault((site.function, found), []).append(site)
    for (function, found), sites in groups.items():
        evidence = _evidence(function, sites[0].code, [site.offset for site in sites])
        is_switch = found.kind is SiteKind.BRANCH and found.exposure in (None, Exposure.CONSTANT)
        raised = hit(found, head=evidence, count=len(sites))
        yield replace(raised, severity=Severity.NOTE) if is_switch else raised


def _lost(base: Sequence[Site], head: Sequence[Site]) -> Iterator[tuple[Site, str | None]]:
    """An old site that was not protected excuses one new one: in its function, or else in any that had no check."""
    from cuwarden.guard.results import Authentication, Outcome

    def key(site: Site) -> tuple[SiteKind, str]:
        return site.kind, _own_name(site)

    base, head = ([site for site in side if site.outcome is not Outcome.UNREACHABLE] for side in (base, head))
    protected = [site for site in base if site.outcome is Outcome.PROTECTED]
    spare = Counter(key(site) for site in base if site.outcome is not Outcome.PROTECTED)
    # A profile may have left a whole kind of site out, and then a new one of that kind is no loss.
    kinds = {site.kind for site in protected} if spare else set(SiteKind)
    had_check = set(map(key, protected))
    authenticated = {key(site) for site in protected if site.authentication not in (None, Authentication.SET)}
    unmatched = []
    for site in head:
        if site.outcome is Outcome.PROTECTED:
            if site.is_exposed and site.authentication is Authentication.SET and key(site) in authenticated:
                yield site, None
        elif spare[key(site)]:
            spare[key(site)] -= 1
        elif site.kind in kinds:
            unmatched.append(site)
    moved = Counter(kind for kind, _ in spare.elements())
    for site in unmatched:
        if moved[site.kind] and key(site) not in had_check:
            moved[site.kind] -= 1
        else:
            yield site, site.reason or ("its check only records" if site.checked else "nothing checks it")


@rules.rule("cfi-protection-lost", Severity.ERROR)
def cfi_protection_lost(pair: CfiPair) -> Iterator[Hit]:
    """The base was hardened, and the head has a return, indirect call or jump table that is not protected, or a
    saved return address that is no longer authenticated. Usually the build skipped `cuwarden harden`, or ran it
    with `--mode detect` or a narrower profile."""
    if ImageKind.PTX in (pair.base.image.kind, pair.head.image.kind):
        return
    from cuwarden.guard.verify.candidates import may_be_checked
    from cuwarden.program.sass_module import SassModule

    assert isinstance(pair.base, SassModule) and isinstance(pair.head, SassModule)
    if not (pair.base.image.arch.analysed and pair.head.image.arch.analysed):
        return
    if not may_be_checked(pair.base, pair.base_kernel):
        return
    from cuwarden.guard.audit import kernel_sites
    from cuwarden.guard.results import Outcome

    base = kernel_sites(pair.base, pair.base_kernel)
    if all(site.outcome is not Outcome.PROTECTED for site in base):
        return
    groups: dict[tuple[SiteKind, str, str | None], list[Site]] = {}
    for site, what in _lost(base, kernel_sites(pair.head, pair.head_kernel)):
        groups.setdefault((site.kind, site.function, what), []).append(site)
    for (kind, function, what), sites in groups.items():
        evidence = _evidence(function, pair.head.code(sites[0].section), [site.offset for site in sites])
        yield hit(ProtectionLost(kind, _shown(function), what), head=evidence, count=len(sites))
