"""The PTX opcode table. `ptxas` says that each sample is legal, and libcu++ which operands are written."""

import re

import pytest

from cuwarden.isa.effects import Action, Space
from cuwarden.isa.ptx import category, effects
from cuwarden.isa.ptx_special import SPECIAL
from cuwarden.parsers.ptx import parse_ptx
from tests import nvidia
from tests.parsers.ptx_samples import legal, ptxas, read, wrap

DECLARED = ".reg .b32 a, b, c, e; .reg .b64 x, y; .reg .pred p, q; .reg .v2 .b32 v; .reg .b16 h;\n"

# instruction | action | category | written | read | space and width
TABLE = """
@!p add.s32 a, b, 1                               | pure     | integer | a     | p b
fma.rn.f32 a, b, c, a                             | pure     | fp32    | a     | a b c
fma.rn.bf16x2 a, b, c, e                          | pure     | fp16    | a     | b c e
set.lt.u32.f64 a, x, y                            | pure     | fp64    | a     | x y
setp.lt.and.s32 p|q, a, b, !q                     | pure     | integer | p q   | a b q
add.cc.u32 a, b, c                                | pure     | integer | a %cc | b c
addc.u32 a, b, c                                  | pure     | integer | a     | b c %cc
madc.hi.cc.u32 a, b, c, e                         | pure     | integer | a %cc | b c e %cc
mov.b64 {a, _}, x                                 | pure     | move    | a     | x
mov.b32 v.x, a                                    | pure     | move    | v     | a v
mov.b32 a, v.y                                    | pure     | move    | a     | v
vadd.u32.u32.u32 a.h0, b, c, e                    | pure     | integer | a     | a b c e
mov.u32 a, %tid.x                                 | pure     | move    | a     |
mov.u64 x, %clock64                               | volatile | move    | x     |
mov.u32 a, %smid                                  | volatile | move    | a     |
cvt.u64.u32 x, %warpid                            | volatile | convert | x     |
cvta.to.global.u64 x, y                           | pure     | convert | x     | y
createpolicy.range.L2::evict_last.b64 x, [y], a, b | pure    | other   | x     | y a b
ld.global.nc.L2::128B.v2.f32 {a, b}, [x+8]        | load     | memory  | a b   | x     | global 8
ld.u8 h, [x]                                      | load     | memory  | h     | x     | generic 1
ld.param.u64 x, [out]                             | load     | memory  | x     |       | parameter 8
ld.acquire.gpu.global.b32 a, [x]                  | volatile | memory  | a     | x     | global 4
st.shared::cta.v2.b32 [a], v                      | store    | memory  |       | a v   | shared 8
st.volatile.global.b16 [x], h                     | volatile | memory  |       | x h   | global 2
atom.global.cas.b64 x, [y], x, 1                  | atomic   | memory  | x     | x y   | global 8
red.add.noftz.f16x2 [x], a                        | atomic   | memory  |       | x a   | generic 4
ldmatrix.sync.aligned.m8n8.x2.shared.b16 {a, b}, [c] | load  | memory  | a b   | c     | shared 8
tex.1d.v4.s32.s32 {a, b, c, e}|p, [x, {a}]        | load     | memory  | a b c e p | x a | texture 16
sust.b.1d.b32.trap [x, {a}], {b}                  | store    | memory  |       | x a b | texture 4
cp.async.ca.shared.global [a], [x], 8, b          | async    | memory  |       | a x b | shared 8
cp.async.bulk.wait_group 0                        | async    | sync    |       |
bar.sync a, b                                     | barrier  | sync    |       | a b
bar.warp.sync a                                   | barrier  | sync    |       | a
barrier.cta.red.popc.aligned.u32 a, b, p          | barrier  | sync    | a     | b p
mbarrier.init.shared.b64 [a], b                   | barrier  | sync    |       | a b   | shared
mbarrier.try_wait.parity.shared.b64 p, [a], b     | barrier  | sync    | p     | a b   | shared
membar.gl                                         | fence    | sync    |       |
shfl.sync.bfly.b32 a|p, b, 1, 31, c               | warp     | move    | a p   | b c
activemask.b32 a                                  | warp     | sync    | a     |
match.all.sync.b32 a|p, b, c                      | warp     | sync    | a p   | b c
mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {a, b}, {c, c}, {c}, {e, e} | warp | tensor | a b | c e
wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {a,b},x,y,p,1,1,0,0 | async | tensor | a b | a b x y p
nanosleep.u32 a                                   | volatile | other   |       | a
stackrestore.u64 x                                | volatile | other   |       | x
alloca.u64 x, y                                   | volatile | other   | x     | y
call (a), g, (b)                                  | control  | control | a     | b
P: .callprototype _ (.reg .b32 _); call x, (b), P | control  | control |       | x b
T: .branchtargets L; L: brx.idx a, T              | control  | control |       | a
@p exit                                           | control  | control |       | p
"""
ROWS = [[cell.strip() for cell in re.split(r" \|(?= |$)", line)] for line in TABLE.strip().splitlines()]


def statement(text, check=legal):
    top = ".func (.reg .b32 r) g(.reg .b32 s) { mov.b32 r, s; ret; }"
    (instruction,) = check(wrap(f"{DECLARED}{text};", top, "sm_90a")).functions["k"].instructions
    return instruction.statement


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_table(row):
    text, action, kind, written, used, access = [*row, ""][:6]
    found = statement(text)
    effect = effects(found)
    assert (effect.action, category(found)) == (action, kind)
    assert (effect.defs, effect.uses) == (set(written.split()), set(used.split()))
    assert " ".join(str(part) for part in (effect.space, effect.width) if part) == access
    assert len(effect.reads) == len(effect.writes) == len(found.operands)


def test_positions():
    effect = effects(statement("@p atom.global.add.u32 _, [x], a"))
    assert (effect.outputs, effect.reads, effect.writes) == ({0}, ((), ("x",), ("a",)), ((), (), ()))
    assert (effect.hidden_reads, effect.space) == (("p",), Space.GLOBAL)


@pytest.mark.parametrize("mnemonic", ["frobnicate.b32", "mbarrier.frobnicate", "tcgen05.frobnicate"])
def test_unknown_opcode_reads_and_writes_everything(mnemonic):
    effect = effects(statement(f"@p {mnemonic} a, {{b, c}}, [x], 4, %tid.x", read))
    assert effect.action is Action.UNKNOWN
    assert (effect.defs, effect.uses) == ({"a", "b", "c", "x"}, {"p", "a", "b", "c", "x"})


def test_ptxas_knows_every_special_register():
    body = "".join(f"mov.b32 %r1, {name};\n" for name in [*sorted(SPECIAL), "%not_special"])
    message = ptxas(wrap(body, arch="sm_107a", version="9.5"))[1]
    assert re.findall(r"Unknown symbol '(.*)'", message) == ["%not_special"]


def inline_assembly():
    """Each `asm` statement of `cuda::ptx` as a kernel body, with the names of its outputs and inputs."""
    strings = r'((?:"(?:[^"\\]|\\.)*"\s*)+)'
    for path in sorted((nvidia.CUDA / "include/cccl/cuda/__ptx/instructions/generated").glob("*.h")):
        for template, rest in re.findall(rf"\basm(?: volatile)?\(\s*{strings}(:[^;]*);", path.read_text()):
            code = re.sub(r"\\[nt]", "\n", "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', template)))
            code = re.sub(r"%(%|\d+)", lambda m: "%" if m[1] == "%" else f"operand{m[1]}", code)
            modes = re.findall(r'"([=+]?)&?[a-zA-Z]"\s*\(', rest)
            yield code, {f"operand{index}": mode for index, mode in enumerate(modes)}


def test_destinations_agree_with_libcudacxx():
    samples = dict(inline_assembly())
    assert len(samples) > 2000
    kernels = (f".entry k{n} {{ .reg .b32 operand<999>; {code}\n}}\n" for n, code in enumerate(samples))
    (module,) = parse_ptx(".version 9.5 .target sm_107a\n" + "".join(kernels), "libcu++")
    for (code, modes), function in zip(samples.items(), module.functions.values(), strict=True):
        found = [effects(instruction.statement) for instruction in function.instructions]
        assert all(effect.action is not Action.UNKNOWN for effect in found), code
        written = {name for effect in found for name in effect.defs if name in modes}
        used = {name for effect in found for name in effect.uses if name in modes}
        assert written == {name for name, mode in modes.items() if mode}, code
        assert used == {name for name, mode in modes.items() if mode != "=" and name in function.registers}, (
            code
        )
