"""One row for each SASS mnemonic whose operands are understood."""

from __future__ import annotations

from dataclasses import dataclass

from cuwarden.isa import sass_widths as widths
from cuwarden.isa.effects import Action, Category, Space
from cuwarden.isa.sass_widths import Rule, fixed


@dataclass(frozen=True, slots=True)
class Row:
    category: Category
    action: Action
    outputs: str
    """A pattern for the leading operands that are written: `r` a register, `p` a predicate, `b` a barrier."""
    widths: Rule
    space: Space | None


def _rows(
    names: str,
    category: Category,
    outputs: str = "r",
    rule: Rule = widths.single,
    action: Action = Action.PURE,
    space: Space | None = None,
) -> dict[str, Row]:
    return dict.fromkeys(names.split(), Row(category, action, outputs, rule, space))


def _memory(
    names: str, action: Action, space: Space, outputs: str = "", rule: Rule = widths.access
) -> dict[str, Row]:
    return _rows(names, Category.MEMORY, outputs, rule, action, space)


_I, _H, _F, _D = Category.INTEGER, Category.FP16, Category.FP32, Category.FP64
_SYNC, _TENSOR, _CONTROL = Category.SYNC, Category.TENSOR, Category.CONTROL
_MOVE, _CONVERT, _OTHER = Category.MOVE, Category.CONVERT, Category.OTHER

ROWS: dict[str, Row] = {
    # Integers
    **_rows("IABS UIABS BMSK UBMSK BREV UBREV POPC UPOPC SGXT USGXT IDP VISET", _I),
    **_rows("VIADD UVIADD VIADDMNMX VIMNMX3 UVIMNMX", _I),
    **_rows("FLO UFLO LEA ULEA VABSDIFF VABSDIFF4 VIMNMX", _I, "rp*"),
    **_rows("IADD IADD3 UIADD3", _I, "rp*", widths.typed),
    **_rows("IMAD UIMAD IMUL", _I, "rp?", widths.multiply),
    **_rows("IMNMX UIMNMX", _I, "p*r", widths.typed),
    **_rows("ISETP UISETP", _I, "pp", widths.typed),
    **_rows("LOP3 ULOP3", _I, "p?r"),
    **_rows("PLOP3 UPLOP3", _I, "pp"),
    # A funnel shift's type is that of the value whose two halves are its operands.
    **_rows("SHF USHF", _I, "r", fixed()),
    **_rows("CLMAD", _I, "r", fixed(2, 2, 2, 2)),
    # Floating point
    **_rows("FADD FMUL FFMA FSET FMNMX3 MUFU FHADD FHFMA UFADD UFMUL UFFMA UFSET UFHADD UFHFMA", _F),
    **_rows("FMNMX UFMNMX", _F, "rp?"),
    **_rows("FSETP UFSETP", _F, "pp"),
    **_rows("FCHK", _F, "p"),
    **_rows("FADD2 FMUL2 FFMA2", _F, "r", widths.packed_fp32),
    **_rows("FSWZADD", _F, action=Action.WARP),
    **_rows("HADD2 HMUL2 HFMA2 HSET2 VHMNMX", _H),
    **_rows("HMNMX2", _H, "rp*"),
    **_rows("HSETP2", _H, "pp"),
    **_rows("DADD DMUL DFMA", _D, "r", fixed(2, 2, 2, 2)),
    **_rows("DSETP", _D, "pp", fixed(2, 2)),
    # Conversions
    **_rows("F2F UF2F", _CONVERT, "r", widths.float_to_float),
    **_rows("F2I UF2I", _CONVERT, "r", widths.float_to_integer),
    **_rows("I2F UI2F", _CONVERT, "r", widths.integer_to_float),
    **_rows("FRND UFRND", _CONVERT, "r", widths.typed),
    **_rows("F2FP UF2FP F2IP UF2IP I2FP UI2FP I2I UI2I I2IP UI2IP", _CONVERT),
    # Moves
    **_rows("MOV UMOV SEL USEL", _MOVE, "r", widths.typed),
    **_rows("MOV64IUR", _MOVE, "r", fixed(2, 2)),
    **_rows("FSEL UFSEL PRMT UPRMT P2R UP2UR S2R S2UR", _MOVE),
    **_rows("R2P UR2UP", _MOVE, "k"),
    **_rows("CS2R CS2UR", _MOVE, "r", widths.special_pair),
    **_rows("R2UR", _MOVE, "p?r", action=Action.WARP),
    **_rows("SHFL", _MOVE, "pr", action=Action.WARP),
    **_rows("MOVM", _MOVE, "r", widths.matrix_move, Action.WARP),
    # Memory
    **_memory("LD", Action.LOAD, Space.GENERIC, "p?r"),
    **_memory("LDG", Action.LOAD, Space.GLOBAL, "p?rr?"),
    **_memory("LDGMC", Action.LOAD, Space.GLOBAL, "r"),
    **_memory("LDS", Action.LOAD, Space.SHARED, "p?r"),
    **_memory("LDL", Action.LOAD, Space.LOCAL, "r"),
    **_memory("LDC ULDC LDCU", Action.LOAD, Space.CONSTANT, "rr?"),
    **_memory("ST", Action.STORE, Space.GENERIC),
    **_memory("STG", Action.STORE, Space.GLOBAL),
    **_memory("STS", Action.STORE, Space.SHARED),
    **_memory("STL", Action.STORE, Space.LOCAL),
    **_memory("ATOM", Action.ATOMIC, Space.GENERIC, "pr"),
    **_memory("ATOMG", Action.ATOMIC, Space.GLOBAL, "pr"),
    **_memory("ATOMS", Action.ATOMIC, Space.SHARED, "[pr]"),
    **_memory("RED", Action.ATOMIC, Space.GENERIC),
    **_memory("REDG", Action.ATOMIC, Space.GLOBAL),
    **_memory("LDSM", Action.LOAD, Space.SHARED, "r", widths.matrix_access),
    **_memory("STSM", Action.STORE, Space.SHARED, "", widths.matrix_access),
    **_memory("TEX TLD TLD4 TXD", Action.LOAD, Space.TEXTURE, "p?rr", widths.texture),
    **_memory("TXQ", Action.LOAD, Space.TEXTURE, "rr", widths.texture_query),
    **_memory("SULD", Action.LOAD, Space.TEXTURE, "p?r", widths.surface),
    **_memory("SUST", Action.STORE, Space.TEXTURE, "", widths.surface),
    **_memory("SUATOM", Action.ATOMIC, Space.TEXTURE, "p?r", widths.surface),
    **_memory("SURED", Action.ATOMIC, Space.TEXTURE, "", widths.surface),
    **_rows("QSPC", Category.MEMORY, "pr"),
    **_rows("CCTL CCTLL", Category.MEMORY, "p?", action=Action.VOLATILE),
    **_rows("UTMACCTL", Category.MEMORY, "", fixed(2), Action.VOLATILE),
    # Copies that end later
    **_memory("LDGSTS", Action.ASYNC, Space.GLOBAL),
    **_memory("STAS REDAS", Action.ASYNC, Space.SHARED),
    **_memory("UGETNEXTWORKID UMEMSETS", Action.ASYNC, Space.SHARED, "", fixed(1, 1, 1)),
    **_memory("UBLKCP UBLKRED", Action.ASYNC, Space.GLOBAL, "", widths.bulk_copy),
    **_memory("UBLKPF", Action.ASYNC, Space.GLOBAL, "", fixed(2, 1, 2)),
    **_memory("UTMALDG", Action.ASYNC, Space.GLOBAL, "", widths.tensor_copy(2)),
    **_memory("UTMASTG UTMAREDG", Action.ASYNC, Space.GLOBAL, "", widths.tensor_copy(1)),
    **_memory("UTMAPF", Action.ASYNC, Space.GLOBAL, "", widths.tensor_copy(0)),
    **_rows("LDGDEPBAR DEPBAR ARRIVES UTMACMDFLUSH WARPGROUP UTCBAR", _SYNC, "", fixed(), Action.ASYNC),
    # Tensor cores
    **_rows("HMMA IMMA BMMA DMMA QMMA OMMA", _TENSOR, "r", widths.warp_multiply, Action.WARP),
    **_rows("HGMMA IGMMA QGMMA BGMMA", _TENSOR, "r", widths.warpgroup_multiply, Action.ASYNC),
    **_rows("UTCHMMA UTCIMMA UTCQMMA UTCOMMA", _TENSOR, "", widths.tensor_multiply, Action.ASYNC),
    **_rows("LDTM STTM", Category.MEMORY, "r?", widths.tensor_memory, Action.ASYNC),
    **_rows("UTCCP UTCSHIFT", Category.MEMORY, "", fixed(1, 2), Action.ASYNC),
    **_rows("UTCATOMSWS", Category.MEMORY, "p?r", widths.tensor_allocate, Action.VOLATILE),
    # Other threads
    **_rows(
        "BAR WARPSYNC UCGABAR_ARV UCGABAR_WAIT ACQBULK ACQSHMINIT PREEXIT", _SYNC, "", action=Action.BARRIER
    ),
    **_rows("B2R", _SYNC, "rp?", action=Action.BARRIER),
    **_rows("SYNCS USYNCS SYNCSU", _SYNC, "[pr]?", widths.memory_barrier, Action.BARRIER, Space.SHARED),
    **_rows("MEMBAR FENCE ERRBAR CGAERRBAR", _SYNC, "", action=Action.FENCE),
    **_rows("VOTE VOTEU", _SYNC, "r?p", action=Action.WARP),
    **_rows("MATCH", _SYNC, "p?r", widths.match, Action.WARP),
    **_rows("REDUX CREDUX", _SYNC, "r", action=Action.WARP),
    **_rows("ELECT", _SYNC, "pr", action=Action.WARP),
    # Control
    **_rows("BRA JMP EXIT KILL BPT BSYNC BREAK ENDCOLLECTIVE", _CONTROL, "", action=Action.CONTROL),
    **_rows("BRX BRXU JMX JMXU CALL RET", _CONTROL, "", fixed(2), Action.CONTROL),
    **_rows("BSSY", _CONTROL, "p?b", action=Action.CONTROL),
    **_rows("BMOV", _CONTROL, "[rbk]", widths.typed, Action.VOLATILE),
    **_rows("LEPC ULEPC", _CONTROL, "r", fixed(2), Action.VOLATILE),
    **_rows("YIELD NANOSLEEP", _CONTROL, "", action=Action.VOLATILE),
    # The rest
    **_rows("NOP", _OTHER, "", action=Action.NOP),
    **_rows("PMTRIG USETSHMSZ UVIRTCOUNT", _OTHER, "", action=Action.VOLATILE),
    **_rows("USETMAXREG", _OTHER, "p?", action=Action.VOLATILE),
    **_rows("GETLMEMBASE", _OTHER, "r", fixed(2), Action.VOLATILE),
}

CATEGORIES: dict[str, Category] = {
    **{name: row.category for name, row in ROWS.items()},
    # These are counted in the mix, and their effects are unknown.
    **dict.fromkeys(("FHADD2", "FHMUL2", "FHFMA2", "QADD4", "QMUL4", "QFMA4"), _H),
    **dict.fromkeys(("TMML", "FOOTPRINT", "SUQUERY", "CCTLT", "UCCTL"), Category.MEMORY),
    **dict.fromkeys(("UBLKL2CCTL", "UTMAL2CCTL", "UREDGR", "USTGR"), Category.MEMORY),
    "WARPGROUPSET": _SYNC,
    "RPCMOV": _CONTROL,
    "UCLEA": _I,
}
