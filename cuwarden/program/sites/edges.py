"""The callees of indirect calls, for graphs. They come from words alone, and assume nothing about casts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cuwarden.cfg.flow import Flow, Transfer, TransferKind
from cuwarden.program.sites.model import Place, Precision
from cuwarden.program.sites.recovery import Recovery

if TYPE_CHECKING:
    from cuwarden.program.sass_module import SassModule


def _resolved(recovery: Recovery, call: Place, transfer: Transfer) -> Transfer:
    site = recovery.site(call)
    if site.precision is Precision.FIXED:
        return replace(transfer, callees=(site.targets[0].function,))
    targets, _, complete = recovery.program.candidates(call)
    # `site.targets` is often tighter, but how much depends on which instructions the compiler happened to pick.
    if transfer.callees is None and complete and site.precision is Precision.OWN and targets:
        return replace(transfer, callees=tuple(sorted(each.function for each in {*targets, *site.targets})))
    return transfer


def resolved_flows(module: SassModule, sections: Sequence[int]) -> list[Flow]:
    """Each set of callees is a superset. Where none is known to be, as before linking, the call stays unknown."""
    recovery, flows = Recovery(module), []
    for section in sections:
        flow = module.code(section).flow
        changed = {
            offset: _resolved(recovery, Place(section, offset), transfer)
            for offset, transfer in flow.transfers.items()
            if transfer.kind is TransferKind.CALL and transfer.dynamic
        }
        flows.append(replace(flow, transfers={**flow.transfers, **changed}) if changed else flow)
    return flows
