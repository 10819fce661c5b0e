"""Every PTX opcode up to ISA 9.5: what it does, and which of its operands are destinations."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from enum import Enum, auto

from cuwarden.isa.effects import Action, Category, Space


class Outputs(Enum):
    NONE = auto()
    FIRST = auto()
    LEADING = auto()
    """All that stand before the first address."""
    UPDATED = auto()
    """The first, which is also read."""
    ALL = auto()
    """Any may be, so each is read and written."""
    RESULTS = auto()
    """The first, if it is a list."""


@dataclass(frozen=True, slots=True)
class Row:
    action: Action
    outputs: Outputs
    category: Category | None
    """None where the operand type decides."""
    space: Space | None = None
    """For a memory access, the space where no modifier names one."""


_A, _O, _C, _S = Action, Outputs, Category, Space

# `a.b.c` is opcode `a` with modifiers `b` and `c`, wherever they stand and whatever follows their `::`.
# The entry that names most modifiers wins. A family with no bare entry leaves its unlisted members unknown.
_TABLE = {
    """add sub mul mad fma div rem abs neg min max set setp slct testp copysign
       rcp sqrt rsqrt sin cos lg2 ex2 tanh""": Row(_A.PURE, _O.FIRST, None),
    """addc subc madc mul24 mad24 sad popc clz bfind fns brev bfe bfi szext bmsk dp4a dp2a clmad
       and or xor not cnot lop3 shf shl shr
       vadd vsub vabsdiff vmin vmax vshl vshr vmad vset
       vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2
       vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4""": Row(_A.PURE, _O.FIRST, _C.INTEGER),
    "mov selp prmt": Row(_A.PURE, _O.FIRST, _C.MOVE),
    "cvt cvta": Row(_A.PURE, _O.FIRST, _C.CONVERT),
    """isspacep mapa getctarank createpolicy istypep mbarrier.pending_count
       clusterlaunchcontrol.query_cancel""": Row(_A.PURE, _O.FIRST, _C.OTHER),
    # Memory
    "ld ldu ldmatrix wmma.load multimem.ld_reduce": Row(_A.LOAD, _O.LEADING, _C.MEMORY, _S.GENERIC),
    "st stmatrix wmma.store multimem.st tensormap.replace": Row(_A.STORE, _O.NONE, _C.MEMORY, _S.GENERIC),
    "atom": Row(_A.ATOMIC, _O.LEADING, _C.MEMORY, _S.GENERIC),
    "red multimem.red": Row(_A.ATOMIC, _O.NONE, _C.MEMORY, _S.GENERIC),
    "tex tld4 txq suld suq": Row(_A.LOAD, _O.FIRST, _C.MEMORY, _S.TEXTURE),
    "sust": Row(_A.STORE, _O.NONE, _C.MEMORY, _S.TEXTURE),
    "sured": Row(_A.ATOMIC, _O.NONE, _C.MEMORY, _S.TEXTURE),
    "prefetch prefetchu applypriority discard": Row(_A.VOLATILE, _O.NONE, _C.MEMORY, _S.GENERIC),
    "alloca stacksave": Row(_A.VOLATILE, _O.FIRST, _C.OTHER),
    # Work that ends later
    """cp.async st.async red.async multimem.st.async multimem.red.async multimem.cp.async
       applypriority.async""": Row(_A.ASYNC, _O.NONE, _C.MEMORY, _S.GENERIC),
    """fabric.try_get fabric.try_put fabric.try_red fabric.try_pullred fabric.try_atom
       tcgen05.st tcgen05.cp tcgen05.shift""": Row(_A.ASYNC, _O.NONE, _C.MEMORY),
    "tcgen05.ld": Row(_A.ASYNC, _O.LEADING, _C.MEMORY),
    """cp.async.commit_group cp.async.wait_group cp.async.wait_all cp.async.mbarrier.arrive
       wgmma.fence wgmma.commit_group wgmma.wait_group tcgen05.commit tcgen05.wait
       fabric.submit fabric.wait clusterlaunchcontrol.try_cancel""": Row(_A.ASYNC, _O.NONE, _C.SYNC),
    "wgmma.mma_async": Row(_A.ASYNC, _O.UPDATED, _C.TENSOR),
    "tcgen05.mma": Row(_A.ASYNC, _O.NONE, _C.TENSOR),
    # Across lanes and threads
    "mma wmma.mma": Row(_A.WARP, _O.FIRST, _C.TENSOR),
    "shfl movmatrix": Row(_A.WARP, _O.FIRST, _C.MOVE),
    "vote match redux activemask elect": Row(_A.WARP, _O.FIRST, _C.SYNC),
    "bar barrier griddepcontrol.wait": Row(_A.BARRIER, _O.NONE, _C.SYNC),
    "bar.red barrier.red": Row(_A.BARRIER, _O.FIRST, _C.SYNC),
    """mbarrier.init mbarrier.inval mbarrier.expect_tx mbarrier.complete_tx mbarrier.arrive
       mbarrier.arrive_drop mbarrier.test_wait mbarrier.try_wait
       mbarrier.check_layout""": Row(_A.BARRIER, _O.LEADING, _C.SYNC, _S.SHARED),
    "membar fence tcgen05.fence": Row(_A.FENCE, _O.NONE, _C.SYNC),
    "tensormap.cp_fenceproxy": Row(_A.VOLATILE, _O.NONE, _C.SYNC, _S.GENERIC),
    # Control, and the rest
    "bra brx ret exit trap": Row(_A.CONTROL, _O.NONE, _C.CONTROL),
    "call": Row(_A.CONTROL, _O.RESULTS, _C.CONTROL),
    """brkpt nanosleep pmevent setmaxnreg stackrestore griddepcontrol.launch_dependents
       tcgen05.dealloc tcgen05.relinquish_alloc_permit""": Row(_A.VOLATILE, _O.NONE, _C.OTHER),
    "tcgen05.alloc": Row(_A.VOLATILE, _O.NONE, _C.OTHER, _S.SHARED),
    "spcompress spdecompress": Row(_A.VOLATILE, _O.ALL, _C.TENSOR),
    "trace.mark": Row(_A.VOLATILE, _O.ALL, _C.OTHER),
}

UNKNOWN = Row(_A.UNKNOWN, _O.ALL, _C.OTHER)


@functools.cache
def _families() -> dict[str, list[tuple[frozenset[str], Row]]]:
    entries = [(name.split("."), found) for names, found in _TABLE.items() for name in names.split()]
    families: dict[str, list[tuple[frozenset[str], Row]]] = {}
    for (opcode, *words), found in sorted(entries, key=lambda entry: -len(entry[0])):
        families.setdefault(opcode, []).append((frozenset(words), found))
    return families


def opcodes() -> frozenset[str]:
    return frozenset(_families())


def row(opcode: str, modifiers: tuple[str, ...]) -> Row:
    present = {modifier.partition("::")[0] for modifier in modifiers}
    return next((found for words, found in _families().get(opcode, ()) if words <= present), UNKNOWN)
