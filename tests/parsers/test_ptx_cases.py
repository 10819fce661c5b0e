"""The awkward modules of tests/cases/ptx."""

import re

import pytest

from cuwarden.isa.arch import Arch
from cuwarden.isa.model import Address, Group, GroupKind, Keyword, Label, Register, RegisterKind, Symbol
from cuwarden.parsers.ptx import parse_piecewise
from tests.parsers.ptx_samples import CASES, case, legal, listing

# Counted from the text: the instructions of kernel `k`.
LENGTHS = {
    "alloca_dynamic_stack": 10,
    "blackwell_family": 8,
    "brx_idx": 11,
    "crlf_tabs": 5,
    "double_colon_modifiers": 9,
    "exit_trap_noreturn": 13,
    "func_forms": 6,
    "hopper_cluster": 11,
    "indirect_calls": 14,
    "initializers": 5,
    "irreducible_cfg": 13,
    "literals": 17,
    "loc_inlined_at": 6,
    "multiline_call": 9,
    "no_functions": None,
    "one_line": 6,
    "parameterized_names": 8,
    "pragmas_and_tuning": 8,
    "predicate_pairs": 11,
    "ptr_align_params": 4,
    "scoped_duplicate_labels": 11,
    "spaced_modifiers": 6,
    "vector_braces": 12,
}
INDEX = dict(re.findall(r"\| (\w+)\.ptx \| (\w+) \|", (CASES / "INDEX.md").read_text()))


def kernel(name):
    return case(name).functions["k"]


@pytest.mark.parametrize("path", sorted(CASES.glob("*.ptx")), ids=lambda path: path.stem)
def test_case_is_legal_and_needs_no_fallback(path):
    text = path.read_bytes().decode()
    module = legal(text)
    assert module == parse_piecewise(text)
    assert module.arch == Arch.parse(INDEX[path.stem])
    if LENGTHS[path.stem] is None:
        assert not module.functions
    else:
        assert [i.offset for i in module.functions["k"].instructions] == list(range(LENGTHS[path.stem]))


def test_pointer_attributes_are_not_the_parameters_own():
    assert [
        (p.name, p.space, p.size, p.align, p.attributes) for p in kernel("ptr_align_params").parameters
    ] == [
        ("a", "param", 8, 8, ("ptr", "ptr.align 1")),
        ("b", "param", 8, 8, ("ptr", "ptr.global", "ptr.align 16")),
        ("c", "param", 8, 8, ("ptr", "ptr.global", "ptr.align 8")),
        ("blob", "param", 24, 8, ()),
    ]


def test_source_lines_chain_through_inlining():
    sources = [i.source for i in kernel("loc_inlined_at").instructions]
    assert sources[:2] == [None, None]
    inner = sources[4]
    chain = [inner, inner.inlined_at, inner.inlined_at.inlined_at]
    assert list(map(str, chain)) == ["x/*y.h:9", "/src/a b//c;{.cu:2", "/src/a b//c;{.cu:7"]
    assert chain[1:] == [sources[3], sources[2]]


def test_sibling_scopes_have_their_own_labels_and_registers():
    function = kernel("scoped_duplicate_labels")
    branches = [(str(i.guard), i.operands) for i in function.instructions if i.opcode == "bra"]
    assert branches == [("p", (Label(2),)), ("!p#1", (Label(9),)), ("None", (Label(5),))]
    assert function.registers == {"%rd1": "b64", "%r1": "b32", "%r2": "b32", "p": "pred", "p#1": "pred"}


def test_vectors():
    instructions = kernel("vector_braces").instructions
    lanes = (Register("%r2"), Keyword("_"), Register("%r4"), Register("%r5"))
    assert instructions[2].operands == (Group(GroupKind.VECTOR, lanes), Address((Register("%rd1"),), 16))
    assert instructions[7].operands[1] == Register("pair", suffixes=("x",))
    assert instructions[1].operands[1] == Register("%tid.x", RegisterKind.SPECIAL)


def test_call_over_several_lines():
    module = case("multiline_call")
    assert module.functions["vprintf"].instructions is None
    assert module.functions["vprintf"].linkage == "extern"
    assert module.functions["k"].line == 12
    assert module.functions["k"].instructions[5].operands == (
        Group(GroupKind.LIST, (Symbol("retval0"),)),
        Symbol("vprintf"),
        Group(GroupKind.LIST, (Symbol("param0"), Symbol("param1"))),
    )


def test_indirect_calls():
    function = kernel("indirect_calls")
    assert function.prototypes == {4: "(param b32 size 4 align 4) _ (param b32 size 4 align 4)"}
    assert function.call_targets == {7: ("inc", "dec"), 10: ("inc", "dec")}
    assert listing(function)[10] == "call (r#2), %rd2, (a#2)"
    assert [variable.name for variable in function.variables] == ["a", "r", "a#1", "r#1", "a#2", "r#2"]


def test_jump_table_keeps_order_and_repeats():
    switch = kernel("brx_idx").instructions[3]
    assert (switch.operands, switch.targets) == ((Register("%r2"),), (4, 6, 4, 8))


def test_literals():
    values = [i.operands[-1] for i in kernel("literals").instructions[2:13]]
    assert [v.value for v in values] == [255, 15, 5, 19, -7, 32, 1.0, 1.5e-3, 0.5, 3.141592653589793, -2.0]
    assert [v.text for v in values[6::2]] == ["0f3F800000", "0d3FE0000000000000", "0dC000000000000000"]


def test_initializers():
    variables = case("initializers").variables
    assert [value.value for value in variables["grid"].initializer] == [1, 2, 3, 4, 5, 0]
    assert variables["ptrs"].initializer == (Symbol("free", 0, "generic"), Symbol("free", 4, "generic"))
    assert variables["packed"].initializer[1] == Symbol("free", 0, "0xff00@generic")
    assert variables["shared_with_host"].attributes == ("managed",)
    assert {name: (v.size, v.linkage) for name, v in variables.items() if name in ("free", "w1", "dyn")} == {
        "free": (12, ""),
        "w1": (4, "weak"),
        "dyn": (None, "extern"),
    }


def test_predicates():
    function = kernel("predicate_pairs")
    assert listing(function)[3] == "setp.gt.and.u32 %p1|%p2, %r1, 3, !%p0"
    assert function.instructions[5].guard == Register("%p3", RegisterKind.PREDICATE, negated=True)


def test_modifiers():
    assert kernel("double_colon_modifiers").instructions[4].modifiers[2:] == (
        "shared::cta",
        "global",
        "L2::128B",
    )
    assert kernel("blackwell_family").instructions[2].modifiers[3] == "32x32b"
    assert listing(kernel("spaced_modifiers"))[2:4] == ["ld.global.u32 %r2, [%rd1]", "add.u32 %r1, %r1, %r2"]


def test_directives_and_pragmas():
    module = case("pragmas_and_tuning")
    assert module.pragmas == ("nounroll",)
    assert module.functions["k"].pragmas == ((-1, "nounroll"), (2, "nounroll"))
    assert module.functions["k"].directives == {"maxntid": (128, 1, 1), "minnctapersm": (2,)}
    assert case("exit_trap_noreturn").functions["die"].directives == {"noreturn": ()}
    assert kernel("hopper_cluster").directives["reqnctapercluster"] == (2, 1, 1)
    assert listing(kernel("hopper_cluster"))[5].endswith("[tile], [%rd1, {%r1, %r1}], [bar0]")


def test_function_forms():
    module = case("func_forms")
    twice = module.functions["twice"]
    assert (twice.linkage, twice.results[0].space) == ("weak", "reg")
    assert twice.instructions[0].operands == (Register("r"), Register("a"), Register("a"))
    assert module.aliases == {"other": "base"}
    assert [name for name, function in module.functions.items() if function.is_kernel] == ["k", "noargs"]


def test_only_mentioned_registers_count():
    assert set(kernel("parameterized_names").registers) == {"%rd1", "%r1", "%big49999", "lone", "%t1"}
