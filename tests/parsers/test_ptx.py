"""Syntax and meaning beyond the sample files, with `ptxas` as the judge of both."""

import dataclasses
import gc
import pickle
import random
import struct

import pytest

from cuwarden.isa.arch import Arch
from cuwarden.isa.model import Instruction, Label, Register, RegisterKind, SourceLine, Statement
from cuwarden.parsers.ptx import parse_ptx
from tests.parsers.ptx_samples import legal, listing, ptxas, read, wrap

SPELLINGS = {
    ".reg .b32 add, generic; add.u32 add, generic, 1;": "add.u32 add, generic, 1",
    ".reg .b32 a$b, _1, %1, WARP_SZx; mad.lo.u32 %1,a$b,_1,WARP_SZx;": "mad.lo.u32 %1, a$b, _1, WARP_SZx",
    "mov: bra mov;": "bra mov",
    "mov.u32 %r01, 0B11U;": "mov.u32 %r1, 3",
    "mov.u32%r1,\f\x1a1;": "mov.u32 %r1, 1",
    "ld/**/.global/*;}*/.u32 %r1 // é ;\n,[ %rd2 /* */ + - 4 ];": "ld.global.u32 %r1, [%rd2+-0x4]",
    'mov.u32 %r1,\n# 1 "f;{" 1 3\n#line 5 "g"\n1;': "mov.u32 %r1, 1",
    "ld.global.u32 %r1, [%rd1+1<<2].unified;": "ld.global.u32 %r1, [%rd1+0x4].unified",
    "ld.local.u32 %r1, [16];": "ld.local.u32 %r1, [0x10]",
    ".local .v2 .b32 a[4]; ld.local.u32 %r1, a[3];": "ld.local.u32 %r1, [a+0x18]",
    ".local .b32 a[4]; st.local.u32 a[%r2+1], %r1;": "st.local.u32 [a+%r2.X4+0x4], %r1",
    ".local .b32 a[4]; mov.u64 %rd1, a[3];": "mov.u64 %rd1, a+0xc",
    ".local .b32 a[4]; mov.u64 %rd1, a+12;": "mov.u64 %rd1, a+0xc",
    ".align 8 .local .b32 a<3>; ld.local.u32 %r1, [a2];": "ld.local.u32 %r1, [a2]",
    "add.u32 %r1, %r2+4, 1;": "add.u32 %r1, [%r2+0x4], 1",
    "mov.u32 %r1, %tid .g;": "mov.u32 %r1, %tid.y",
    ".reg .b32 %tid; mov.u32 %tid, 1;": "mov.u32 %tid#1, 1",
    "mov.u32 %r1, (.s64)3 ? 2 : 3 ? 4 : 5;": "mov.u32 %r1, 2",
    "mov.u64 %rd1, 0xFFFFFFFFFFFFFFFF;": "mov.u64 %rd1, -1",
    "mov.f32 f, (0f7fa00001);": "mov.f32 f, 0f7FA00001",
    "mov.f64 d, -0D7ff4000000000001;": "mov.f64 d, 0dFFF4000000000001",
    "mov.f64 d, -0.0;": "mov.f64 d, 0d8000000000000000",
    "mov.f64 d, 1.e+3 / 5e2;": "mov.f64 d, 0d4000000000000000",
    "setp.eq.u32 _|%p1, %r1, 1;": "setp.eq.u32 _|%p1, %r1, 1",
    "@%p1/**/mov.pred %p1, !1;": "@%p1 mov.pred %p1, 0",
    "vmad.s32.s32.s32 %r1, -%r2.h0, %r3.b1, %r4;": "vmad.s32.s32.s32 %r1, -%r2.h0, %r3.b1, %r4",
    "tex.2d.v4.s32.s32 {%r1,%r2,%r3,%r4}|%p1, [%rd1,{%r1,%r2}], {1,2};": (
        "tex.2d.v4.s32.s32 {%r1, %r2, %r3, %r4}|%p1, [%rd1, {%r1, %r2}], {1, 2}"
    ),
    "tex.1d.v4.s32.s32 {%r1,%r2,%r3,%r4}, [%rd1,%r1];": "tex.1d.v4.s32.s32 {%r1, %r2, %r3, %r4}, [%rd1, %r1]",
    "suld.b.1d.b32.trap %r1, [%rd1, %r2];": "suld.b.1d.b32.trap %r1, [%rd1, %r2]",
    "fence.proxy.alias;": "fence.proxy.alias",
    '.pragma "a;}", "b"; .target sm_80 ret;': "ret",
    "P: .callprototype _ () .noreturn; call %rd1, (), P;": "call %rd1",
    "P: .callprototype ()_ (.reg .b32 _); call (), %rd1, (4), P;": "call %rd1, (4)",
    ".extern .func g(); mov.u32 %r1, A7;": "mov.u32 %r1, A7",
}


@pytest.mark.parametrize(("body", "expected"), SPELLINGS.items())
def test_spelling(body, expected):
    assert listing(legal(wrap(body)).functions["k"]) == [expected]


@pytest.mark.parametrize(
    ("top", "name", "expected"),
    [
        (
            ".global .texref t = {width=3, filter_mode=nearest};",
            "t",
            (None, ["width=3", "filter_mode=nearest"]),
        ),
        (".global .u32 g[2] = {};", "g", (8, [])),
        (".global .u32 g=1, h=2;", "h", (4, ["2"])),
        (".global .u32 g[][2] = {{1},{2,3}};", "g", (16, ["1", "0", "2", "3"])),
        (".global .v2 .u16 g[2] = {{1,2},{3,4}};", "g", (8, ["1", "2", "3", "4"])),
        (".global .u8 g[1] = {0xff00(1234+1)};", "g", (1, ["4"])),
        (".global .f32 g[9] = {0.5, 0f00000001};", "g", (36, ["0d3FE0000000000000", "0f00000001"])),
        (".extern .global .u32 g; .visible .global .u32 g = 1;", "g", (4, ["1"])),
        (".extern .func z() .global .u64 g = g+8;", "g", (8, ["g+0x8"])),
        (".global .u8 g[] = {" + "010, 7,\n" * 20 + "255};", "g", (41, ["8", "7"] * 20 + ["255"])),
    ],
)
def test_variable(top, name, expected):
    variable = legal(wrap(top=top)).variables[name]
    assert (variable.size, list(map(str, variable.initializer))) == expected


def test_short_row_differs_from_written_zeros_because_ptxas_packs_it():
    short, full = (wrap(top=f".global .u32 g[2][2] = {{{{{row}}}, {{7, 9}}}};") for row in ("5", "5, 0"))
    assert struct.pack("<3I", 5, 7, 9) in ptxas(short)[0]
    assert struct.pack("<4I", 5, 0, 7, 9) in ptxas(full)[0]
    assert read(short).variables != read(full).variables


def test_constant_expressions_agree_with_ptxas():
    rng = random.Random(1)
    atoms = ["0", "1", "3", "7U", "64", "70", "-5", "017", "0x8000000000000000", "0xFFFFFFFFFFFFFFFF"]
    signs = ["+", "-", "*", "&", "|", "^", "<<", ">>", "<", "<=", ">", ">=", "==", "!=", "&&", "||"]

    def expression(depth):
        if not depth:
            return rng.choice(atoms)
        a, b, c = (expression(rng.randrange(depth)) for _ in range(3))
        sign, prefix = rng.choice(signs), rng.choice(["-", "+", "!", "~", "(.s64)", "(.u64)"])
        divided = f"(({a}) {rng.choice('/%')} {rng.choice(['3', '-7', '5U'])})"
        forms = [f"{a} {sign} {b}", f"({a}) {sign} ({b})", f"{prefix}({a})", f"({a} ? {b} : {c})", divided]
        return rng.choice(forms)

    # The low bits alone would not show whether a result is signed.
    written = [form.format(expression(3)) for _ in range(1500) for form in ("{}", "(({}) | 0) * 0 - 1 < 0")]
    marker = 0x1122334455667788
    text = wrap(top=f".visible .global .u64 g[] = {{{marker}, {', '.join(written)}}};")
    cubin, message = ptxas(text)
    assert cubin, message
    theirs = struct.unpack_from(f"<{len(written)}q", cubin, cubin.index(struct.pack("<Q", marker)) + 8)
    ours = [value.value for value in read(text).variables["g"].initializer[1:]]
    wrong = [row for row in zip(written, ours, theirs, strict=True) if row[1] != row[2]]
    assert not sorted(wrong, key=lambda row: len(row[0]))[:12]


def test_a_name_means_the_outer_register_until_it_is_declared_again():
    step = "add.u32 %r1, %r1, 1;"
    innermost = f"{{ .reg .b32 %r<2>; {step} mov.u32 %r2, 0; }}"
    body = f"{step} {{ {step} .reg .b32 %r1; {step} {innermost} {step} }} {step}"
    instructions = legal(wrap(body)).functions["k"].instructions
    written = [i.operands[0].name for i in instructions]
    assert written == ["%r1", "%r1", "%r1#1", "%r1#2", "%r2", "%r1#1", "%r1"]
    assert instructions[0].statement == instructions[-1].statement


def test_one_text_can_mean_different_things_in_two_functions():
    top = ".global .u32 x; .func a() {.reg .b64 r, x; mov.b64 r, x;} .func b() {.reg .b64 r; mov.b64 r, x;}"
    functions = legal(wrap(top=top)).functions
    kinds = [type(functions[name].instructions[0].operands[1]).__name__ for name in "ab"]
    assert kinds == ["Register", "Symbol"]


def test_the_innermost_label_wins_even_when_it_comes_later():
    body = "L: ret; { @%p0 bra L; ret; L: ret; } @%p0 bra L; bra END; END:"
    branches = [i.operands for i in legal(wrap(body)).functions["k"].instructions if i.opcode == "bra"]
    assert branches == [(Label(3),), (Label(0),), (Label(6),)]


def test_branch_targets_take_a_range():
    body = "T: .branchtargets N<2>; brx.idx %r1, T; N1: ret; N0: ret;"
    assert legal(wrap(body)).functions["k"].instructions[0].targets == (2, 1)


def test_isa_1_declares_parameters_in_the_body():
    module = legal(
        ".version 1.3\n.target sm_10, map_f64_to_f32\n.tex .u32 t;\n.reg .u32 g;\n"
        '@@DWARF .section .debug_info, "",@progbits\n@@DWARF .byte 0x1\n'
        ".entry k { .param .u32 a; ld.param.u32 g, [a]; exit; }"
    )
    function = module.functions["k"]
    assert (module.arch, module.target_options, module.address_size) == (Arch(10), ("map_f64_to_f32",), 32)
    assert ([p.name for p in function.parameters], function.variables) == (["a"], ())
    assert function.instructions[0].operands[0] == Register("g")
    assert module.variables["t"].space == "tex"


def test_isa_2_has_constant_banks():
    kernel = ".entry k { .reg .u32 r; ld.const[2].u32 r, [t]; }"
    module = legal(f".version 2.1 .target sm_20 .extern .const[2] .u32 t[]; {kernel}")
    assert (module.variables["t"].space, module.variables["t"].attributes) == ("const", ("bank 2",))
    assert listing(module.functions["k"]) == ["ld.const[2].u32 r, [t]"]


def test_newest_directives():
    top = """
        .file 1 "a.py" .file 2 "b.ir"
        .global .attribute(.unified(19, 0x5F)) .f32 g;
        .func .attribute(.unified(1, 2)) f1() .abi_preserve 8 .language "cuda c++", 3 { ret; }
        .entry z() .reqntid 32 .reqnctapercluster 2 .blocksareclusters { ret; }
        .metadata_section { .metadata 0 { "a}", "b" } }
        .nv_intermediate_source_section { .code_block { .ir_name: "tile" .sourceFileName: 2
        .source_begin
        # } " /* .version 1.0 .entry ghost() {
        .source_end
        } }"""
    module = legal(wrap(".loc 1 4 2\n.loc_intermediate 2 9 9\nret;", top, "sm_100a", "9.5"), "-c")
    assert list(module.functions) == ["f1", "z", "k"]
    assert module.variables["g"].attributes == ("unified 19 95",)
    assert module.functions["f1"].directives == {
        "unified": (1, 2),
        "abi_preserve": (8,),
        'language "cuda c++"': (3,),
    }
    assert "blocksareclusters" in module.functions["z"].directives
    assert module.functions["k"].instructions[0].source == SourceLine("a.py", 4)


def test_a_later_isa_may_bring_opcodes_and_special_registers():
    module = read(wrap("frob.x::y.3d {%r1, _}, %new_thing, [%rd1, 4];", version="12.0"))
    (instruction,) = module.functions["k"].instructions
    assert (instruction.opcode, instruction.modifiers) == ("frob", ("x::y", "3d"))
    assert instruction.operands[1] == Register("%new_thing", RegisterKind.SPECIAL)


def test_records_are_ordinary_frozen_ones_and_repeats_are_shared():
    (module,) = parse_ptx(wrap("\nneg.s32 %r1, %r2;" * 3), "test.ptx")
    _, second, third = module.functions["k"].instructions
    assert second == Instruction(1, Statement("neg", ("s32",), (Register("%r1"), Register("%r2"))))
    assert second.statement is third.statement
    assert pickle.loads(pickle.dumps(module)) == module
    with pytest.raises(dataclasses.FrozenInstanceError):
        second.offset = 7
    assert gc.isenabled()


def test_depth_is_not_limited_by_the_stack():
    depth = 3000
    nested = "{ .reg .b32 t; L: " * depth + f"mov.u32 t, {'(' * depth}1{')' * depth}; bra L;" + "}" * depth
    assert listing(read(wrap(nested)).functions["k"]) == [f"mov.u32 t#{depth - 1}, 1", "bra L"]
    chain = ".loc 1 1 1\n" + ".loc 1 1 1, function_name f, inlined_at 1 1 1\n" * depth
    assert read(wrap(chain + "ret;")).functions["k"].instructions[0].source.line == 1


def test_a_huge_register_range_costs_nothing():
    function = read(wrap(".reg .b32 x<2000000000>; mov.u32 x1999999999, 0;")).functions["k"]
    assert function.registers == {"x1999999999": "b32"}
