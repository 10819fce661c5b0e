"""Defs and uses against `nvdisasm -plr`, and what it cannot tell: actions, spaces and widths."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cuwarden.isa.arch import Arch
from cuwarden.isa.effects import Action, Category, Space
from cuwarden.isa.sass import category, effects, hides_descriptor
from cuwarden.isa.sass_opcodes import opcode_names
from cuwarden.isa.sass_table import ROWS
from cuwarden.parsers.sass import parse_statement
from tests import nvidia
from tests.isa import oracle

HERE = Path(__file__).parent
large = pytest.mark.large

# Statements, what we list and nvdisasm does not, what it lists and we do not, and why.
DISAGREEMENTS = [
    ("", r"(def|use) B\d+", "", "-plr has no column for convergence barriers"),
    (
        "",
        r"(def|use) UR([0-3]|6[3-9]|[7-9]\d|\d\d\d)",
        "",
        "-plr omits UR0 to UR3, and most beyond UR62",
    ),
    (r"(P2R|R2P|UP2UR|UR2UP)\b", r"(def|use) U?P\d", "", "-plr does not look inside PR"),
    (r"(CALL|RET)\b", "", ".*", "-plr adds the registers of the calling convention"),
    (r"LD.*, !?P\d$", "", r"def P\d", "-plr marks the predicate that asks for zeros as written"),
    (r"LDGSTS.*\.U32\+", "", r"use R\d+", "-plr reads a pair for a 32-bit offset, here and on no other load"),
    (r"T(EX|LD4?|XD)\b.*[A-Z]$", r"def R\d+", "", "from sm_100, -plr drops the last of four components"),
    (r"TLD\b", r"use UR\d+", "", "on sm_120 -plr reads half of the handle; we read both, as on the others"),
]


def disagreements(rows, arch):
    """The differences that the table does not explain, and the statements whose effects we do not know."""
    found, unknown = [], []
    for text, word, defs, uses in rows:
        statement = parse_statement(text)
        result = effects(statement, arch, word)
        if result.action is Action.UNKNOWN:
            unknown.append(text)
            continue
        ours, theirs = (
            {f"def {name}" for name in written} | {f"use {name}" for name in read}
            for written, read in [(result.defs, result.uses), (defs, uses)]
        )
        extra, missing = ours - theirs, theirs - ours
        for pattern, only_ours, only_theirs, _ in DISAGREEMENTS:
            if re.match(pattern, re.sub(r"^@\S+\s+", "", text)):
                extra = {mark for mark in extra if not re.fullmatch(only_ours, mark)}
                missing = {mark for mark in missing if not re.fullmatch(only_theirs, mark)}
        if extra or missing:
            found.append((text, sorted(extra), sorted(missing)))
    return found, unknown


def assert_exact(rows, arch, at_least):
    assert len(rows) >= at_least
    assert disagreements(rows, Arch.parse(arch)) == ([], [])


@pytest.mark.parametrize(
    ("library", "number"),
    [("nvjpeg", n) for n in (75, 80, 86, 89, 90, 100, 103, 107, 120, 121)]
    + [pytest.param("curand", n, marks=large) for n in (75, 80, 86, 87, 89, 90, 100, 110, 120)],
)
def test_every_form_in_a_library(library, number):
    arch = f"sm_{number}"
    assert_exact(oracle.life_ranges_of_forms(oracle.library_words(library, number), arch), arch, 200)


@large
@pytest.mark.parametrize("number", [75, 80, 90, 100, 120])
@pytest.mark.parametrize("library", ["cusparse", "cufft"])
def test_every_form_in_a_sample_of_a_large_library(library, number):
    words = oracle.varied(
        [word for cubin in oracle.sampled_cubins(library, number) for word in oracle.words_of(cubin)]
    )
    assert_exact(oracle.life_ranges_of_forms(words, f"sm_{number}"), f"sm_{number}", 100)


@pytest.mark.parametrize(
    "arch",
    [
        "sm_80",
        "sm_100a",
        *(pytest.param(a, marks=large) for a in ["sm_75", "sm_89", "sm_90a", "sm_110a", "sm_120a"]),
    ],
)
def test_textures_atomics_matrices_and_copies(arch):
    assert_exact(oracle.life_ranges_of(nvidia.cubin((HERE / "features.cu").read_text(), arch)), arch, 700)


@large
@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize("name", ["brx", "fp_dev", "rec", "div"])
def test_control_flow(name, arch):
    assert_exact(oracle.life_ranges_of(nvidia.cubin(nvidia.CASES / "cfi" / f"{name}.cu", arch)), arch, 16)


@large
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a", "sm_120a"])
def test_triton_matmul_and_attention(arch, tmp_path):
    command = [sys.executable, HERE / "triton_kernels.py", str(Arch.parse(arch).number), tmp_path]
    subprocess.run(command, check=True, env={**os.environ, "TRITON_CACHE_DIR": str(tmp_path / "cache")})
    words = [word for path in tmp_path.glob("*.cubin") for word in oracle.code_words(path)]
    rows = oracle.life_ranges_of_forms(words, arch)
    assert any("MMA" in text for text, *_ in rows)
    assert_exact(rows, arch, 50)


@pytest.mark.parametrize(
    "arch",
    [
        "sm_90a",
        *(
            pytest.param(f"sm_{a}", marks=large)
            for a in ["75", "80", "86", "87", "89", "100a", "103a", "107a", "110a", "120a", "121a"]
        ),
    ],
)
def test_no_register_is_missed_in_random_words(arch):
    """Many of these are forms that no compiler writes. They may be unknown, and we may list too much."""
    words = oracle.random_words(opcode_names(Arch.parse(arch)), seed=1, count=6 if arch == "sm_90a" else 40)
    rows = oracle.life_ranges_of_forms(words, arch)
    found, unknown = disagreements(rows, Arch.parse(arch))
    assert [row for row in found if row[2]] == []
    assert len(found) < len(rows) / 100 and len(unknown) < len(rows) / 4


def of(text, arch=90, word=None):
    return effects(parse_statement(text), Arch(arch), word)


@pytest.mark.parametrize(
    ("text", "action", "space", "width"),
    [
        ("LDG.E.128.CONSTANT R4, desc[UR4][R2.64]", Action.LOAD, Space.GLOBAL, 16),
        ("LDG.E.STRONG.SYS R4, desc[UR4][R2.64]", Action.VOLATILE, Space.GLOBAL, 4),
        ("STS.U8 [R0], R1", Action.STORE, Space.SHARED, 1),
        ("LDL.LU.64 R2, [R1+0x8]", Action.LOAD, Space.LOCAL, 8),
        ("LDSM.16.M88.4 R4, [R0]", Action.LOAD, Space.SHARED, 16),
        ("ULDC.64 UR4, c[0x0][0x208]", Action.LOAD, Space.CONSTANT, 8),
        ("ULDC UR4, [UR6]", Action.LOAD, Space.GLOBAL, 4),
        ("REDG.E.ADD.F64.RN.STRONG.GPU desc[UR4][R2.64], R4", Action.ATOMIC, Space.GLOBAL, 8),
        ("LDGSTS.E.BYPASS.128 [R3], desc[UR4][R4.64]", Action.ASYNC, Space.GLOBAL, 16),
        ("S2R R0, SR_TID.X", Action.PURE, None, None),
        ("CS2R R2, SRZ", Action.PURE, None, None),
        ("CS2R R2, SR_CLOCKLO", Action.VOLATILE, None, None),
        ("S2R R0, SR_VIRTUALSMID", Action.VOLATILE, None, None),
        ("S2R R0, __HIR0X000", Action.VOLATILE, None, None),
        ("SHFL.BFLY PT, R0, R1, 0x1, 0x1f", Action.WARP, None, None),
        ("R2UR UR4, R0", Action.WARP, None, None),
        ("BAR.SYNC.DEFER_BLOCKING 0x0", Action.BARRIER, None, None),
        ("MEMBAR.SC.GPU", Action.FENCE, None, None),
        ("DEPBAR.LE SB0, 0x1", Action.ASYNC, None, None),
        ("NEWOP R0, R1", Action.UNKNOWN, None, None),
        ("FADD.64 R0, R2, R4", Action.UNKNOWN, None, None),
        ("MUFU.INVALID12 R0, R2", Action.UNKNOWN, None, None),
        ("HMMA.F32 R0, R4, R8, R0", Action.UNKNOWN, None, None),
    ],
)
def test_action_space_and_width(text, action, space, width):
    result = of(text)
    assert (result.action, result.space, result.width) == (action, space, width)


@pytest.mark.parametrize(
    ("text", "defs", "uses"),
    [
        ("P2R R0, PR, RZ, 0x41", "R0", "P0 P6"),
        ("R2P PR, R0.B1, 0x6", "P1 P2", "R0"),
        ("R2P PR, R0", "P0 P1 P2 P3 P4 P5 P6", "R0"),
        ("R2P PR, R0, R1", "P0 P1 P2 P3 P4 P5 P6", "R0 R1 P0 P1 P2 P3 P4 P5 P6"),
        ("BSSY B1, 0x80", "B1", ""),
        ("BSSY P0, B1, 0x80", "B1", "P0 B1"),
        ("BSYNC B1", "", "B1"),
        ("@P0 BREAK !P1, B2", "B2", "P0 P1 B2"),
        ("BMOV.32.CLEAR R4, B6", "R4 B6", "B6"),
        ("BMOV.32 B6, R4", "B6", "R4"),
        ("RET.REL.NODEC R20 0x0", "", "R20 R21"),
        ("CALL.ABS.NOINC R2", "", "R2 R3"),
        ("ULDC.64 UR0, c[0x0][UR2]", "UR0 UR1", "UR2"),
    ],
)
def test_registers_that_nvdisasm_does_not_show(text, defs, uses):
    assert (of(text).defs, of(text).uses) == (set(defs.split()), set(uses.split()))


def test_registers_are_listed_by_operand():
    result = of("@!P2 IMAD.WIDE.U32 R4, PT, R0, UR6, R8")
    assert result.writes == (("R4", "R5"), (), (), (), ())
    assert result.reads == ((), (), ("R0",), ("UR6",), ("R8", "R9"))
    assert (result.outputs, result.hidden_reads) == ({0, 1}, ("P2",))


def test_the_hidden_descriptor_needs_the_word():
    text, word = "LDG.E R3, [R6.64]", 0x000EA4000C1E1900_0000002406037981
    assert hides_descriptor(parse_statement(text), Arch(86))
    assert not hides_descriptor(parse_statement(text), Arch(75))
    assert of(text, 86, word).hidden_reads == ("UR36", "UR37")
    assert of(text, 86).hidden_reads == ()


def test_other_architectures_are_unknown():
    assert of("FADD R0, R1, R2", 70).action is of("FADD R0, R1, R2", 130).action is Action.UNKNOWN


def test_odd_operands_raise_nothing():
    operands = [
        "",
        "R0",
        "P0",
        "[R0]",
        "0x1",
        "+INF",
        "2D",
        "RZ, R0, R1, 2D, +QNAN",
        "R0, R1, R2, R3, R4, R5",
    ]
    modifiers = ["", ".256", ".ARRIVE", ".2D", ".64x8x16", ".16816"]
    for text in (f"{name}{m} {o}" for name in ROWS for m in modifiers for o in operands):
        statement = parse_statement(text)
        result = effects(statement, Arch(80), 0)
        assert len(result.reads) == len(result.writes) == len(statement.operands)


def test_categories():
    names = ["IMAD", "HFMA2", "FFMA", "DFMA", "HGMMA", "F2I", "MOV", "LDG", "BAR", "BRA", "NEWOP"]
    assert [category(name) for name in names] == list(Category)
