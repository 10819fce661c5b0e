"""`audit` as a gate: its sites as findings, under the configuration's waivers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cuwarden.binaries.image import Image
from cuwarden.findings.finding import Finding
from cuwarden.gate.config import Config, policy_of
from cuwarden.gate.rules import sites
from cuwarden.gate.ruling import rule_on
from cuwarden.guard.audit import audit as find_sites
from cuwarden.guard.results import Audit, Outcome, Site
from cuwarden.program.artifact import Artifact, Input, as_artifact

_ALWAYS_ERRORS = (sites.UNPROTECTED.id, sites.UNAUDITED.id)


@dataclass(frozen=True, slots=True)
class _Owner:
    """A site that several kernels share, or none reaches, goes by its function: one kernel's waiver is not enough."""

    name: str
    image: Image


def audit(
    source: Artifact | Input | Sequence[Input],
    *,
    profile: str = "full",
    require_protected: bool = False,
    config: Config = None,
    advisories: bool = True,
) -> Audit:
    """Finds every control transfer in the SASS, and each dynamic one's targets and exposure.

    With `require_protected`, it passes only if every dynamic site in the profile is protected and no code went
    unread: PTX, LTO-IR, a callee in another object, or a file that may hold any of these. A waiver can accept either.
    No configuration is read unless `config` names a file, is its table, or is True. Without `advisories`, none
    are looked for, which is quicker and changes no exit code.
    """
    # Only `require_protected` makes this a gate, and only a waiver, which has a reason, makes an exception to it.
    policy = policy_of(config, "error" if require_protected else "never")
    fixed = [rule for rule in _ALWAYS_ERRORS if rule in policy.severities]
    policy = replace(
        policy.for_rules(_ALWAYS_ERRORS if require_protected else sites.IDS - {*_ALWAYS_ERRORS}),
        severities={rule: each for rule, each in policy.severities.items() if rule not in fixed},
    )
    artifact = as_artifact(source)
    result = find_sites(artifact, profile=profile, require_protected=require_protected, advisories=advisories)

    images = {each.id: each for each in artifact.images}
    owned: dict[_Owner, list[Site]] = defaultdict(list)
    for site in result.sites:
        if site.outcome is not Outcome.PROTECTED and result.needs_attention(site):
            owned[
                _Owner(site.kernels[0] if len(site.kernels) == 1 else site.function, images[site.image])
            ].append(site)
    raised: dict[_Owner | None, list[Finding]] = {
        owner: [sites.of_site(each, require_protected) for each in own] for owner, own in owned.items()
    }
    raised[None] = [sites.of_unread_code(result)] if require_protected and result.unaudited else []
    ruling = rule_on(policy, raised)

    # The ruling sorts findings and may drop some, and keeps each one's own evidence.
    found: dict[Site, Finding] = {}
    for owner, own in owned.items():
        ruled = {id(each.head): each for each in ruling.findings[owner]}
        pairs = zip(own, raised[owner], strict=True)
        found |= {site: ruled[id(each.head)] for site, each in pairs if id(each.head) in ruled}
    notices = (f"the severity of {rule} cannot be changed; a waiver accepts a finding" for rule in fixed)
    return replace(
        result,
        site_findings=found,
        findings=ruling.findings[None],
        notices=(*notices, *ruling.notices, *["advisories were not looked for"] * (not advisories)),
        config=policy.path,
    )
