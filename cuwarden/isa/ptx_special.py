"""PTX's special registers, as `ptxas` 13.5 (ISA 9.5) has them."""

from __future__ import annotations

NEWEST_VERSION = (9, 5)
"""A module of a later ISA may use special registers that are not listed here."""

_FIXED = """
    tid ntid ctaid nctaid laneid nwarpid nsmid gridid
    lanemask_eq lanemask_le lanemask_lt lanemask_ge lanemask_gt
    is_explicit_cluster clusterid nclusterid cluster_ctaid cluster_nctaid cluster_ctarank cluster_nctarank
    total_smem_size aggr_smem_size dynamic_smem_size current_graph_exec
    reserved_smem_offset_begin reserved_smem_offset_end reserved_smem_offset_cap
    reserved_smem_offset_0 reserved_smem_offset_1
"""
# A thread can move to another warp slot or multiprocessor. Registers with no stated promise are here too.
_CHANGING = """
    warpid smid clock clock_hi clock64 globaltimer globaltimer_lo globaltimer_hi
    locality_domain_id locality_domain_supplemental_sm
    perctamemoryoffset perctamemorysize
"""

FIXED = frozenset(f"%{name}" for name in _FIXED.split()) | {f"%envreg{n}" for n in range(32)}
"""Those that keep one value for the life of a thread."""

SPECIAL = FIXED.union(
    (f"%{name}" for name in _CHANGING.split()),
    (f"%pm{n}{width}" for n in range(8) for width in ("", "_64")),
)
