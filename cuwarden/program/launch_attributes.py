"""A cubin kernel's attribute records, sorted into those that govern a launch and those that do not."""

from __future__ import annotations

from collections.abc import Iterable

from cuwarden.binaries import attributes
from cuwarden.binaries.attributes import Attribute

PARAMETERS = "parameter sizes"
MAX_THREADS = "max threads per block"
REQUIRED_THREADS = "required threads per block"
REGISTER_CAP = "register cap"
CLUSTER_SHAPE = "blocks per cluster"
REQUIRED_SHAPES = (REQUIRED_THREADS, CLUSTER_SHAPE)

_NAMED = {
    Attribute.MAX_THREADS: MAX_THREADS,
    Attribute.REQNTID: REQUIRED_THREADS,
    Attribute.MAXREG_COUNT: REGISTER_CAP,
    Attribute.CTA_PER_CLUSTER: CLUSTER_SHAPE,
    Attribute.EXPLICIT_CLUSTER: "explicit cluster",
    Attribute.MAX_CLUSTER_RANK: "max blocks per cluster",
    Attribute.BLOCKS_ARE_CLUSTERS: "blocks are clusters",
    Attribute.NUM_BARRIERS: "barriers",
    Attribute.NUM_MBARRIERS: "memory barriers",
    Attribute.CTAIDZ_USED: "uses blockIdx.z",
    Attribute.CRS_STACK_SIZE: "call stack",
}
_PARAMETER_RECORDS = (Attribute.KPARAM_INFO, Attribute.KPARAM_INFO_V2)
_NO_CAP = 255

# These list offsets into the code, repeat what the code or other records say, or describe the compiler.
# A record that is not listed here counts as governing the launch, so that a new one is never overlooked.
_DERIVED = frozenset(
    {attribute for attribute in Attribute if attribute.name.endswith(("_OFFSETS", "_REG_MAP", "_WAR"))}
    | {
        Attribute.PARAM_CBANK,
        Attribute.CBANK_PARAM_SIZE,
        Attribute.EXTERNS,
        Attribute.COOP_GROUP_MASK_REGIDS,
        Attribute.INDIRECT_BRANCH_TARGETS,
        Attribute.UNUSED_LOAD_BYTE_OFFSET,
        Attribute.ANNOTATIONS,
        Attribute.CUDA_API_VERSION,
        Attribute.MERCURY_ISA_VERSION,
        Attribute.LANGUAGE,
        Attribute.PREEXIT_USED,
        0x6B,  # unnamed; 1 in every sm_90 and later kernel from ptxas 13.4 on, and absent before
    }
)
# Absent and zero mean the same; which of them is written depends on the version of ptxas.
_ZERO_IS_ABSENT = frozenset(
    {
        Attribute.CRS_STACK_SIZE,
        Attribute.SPARSE_MMA_MASK,
        Attribute.VRC_CTA_INIT_COUNT,
        Attribute.NUM_BARRIERS,
        0x67,
    }
)


def parameters(records: Iterable[tuple[int, bytes]]) -> list[tuple[int, int]]:
    """The offset and size of each parameter, in order."""
    found = sorted(
        attributes.parameter(ident, data) for ident, data in records if ident in _PARAMETER_RECORDS
    )
    return [(offset, size) for _, offset, size in found]


def _layout(places: list[tuple[int, int]]) -> str:
    """`(8, 4, 16 at 32)`: an offset is shown where it is not what the size alone implies."""
    shown, end = [], 0
    for offset, size in places:
        alignment = min(size & -size, 8) or 1
        shown.append(f"{size}" if offset == end + -end % alignment else f"{size} at {offset}")
        end = offset + size
    return f"({', '.join(shown)})"


def describe(records: list[tuple[int, bytes]], barriers: int) -> dict[str, str]:
    found = {PARAMETERS: _layout(parameters(records))}
    for ident, data in [*records, (Attribute.NUM_BARRIERS, barriers.to_bytes(2, "little"))]:
        if ident in _DERIVED or ident in _PARAMETER_RECORDS or (ident in _ZERO_IS_ABSENT and not any(data)):
            continue
        if ident == Attribute.MAXREG_COUNT and attributes.number(data) == _NO_CAP:
            continue
        if ident in _NAMED:
            values = attributes.numbers(data) or (attributes.number(data),)
            found[_NAMED[Attribute(ident)]] = " x ".join(map(str, values)) if any(values) else "yes"
        else:
            name = f"attribute {ident:#04x}"
            found[name] = f"{found.get(name, '')} {data.hex()}".strip()
    return found
