"""`identical` must never be wrong, and must survive what does not matter."""

import pytest

import cuwarden
from tests import nvidia, samples
from tests.isa.oracle import listing

K = 'extern "C" __global__ void k(int* p)'
F = "__device__ __noinline__ int"
# Each source has the base's text, then the head's, between « and ». No edit may leave `k` identical.
EDITS = {
    "constant": f"__constant__ int t[2] = {{1, «2|3»}}; {K} {{ *p = t[*p]; }}",
    "initialised": f"__device__ int t[2] = {{1, «2|3»}}; {K} {{ *p = t[*p]; }}",
    "which-global": f"__device__ int a, b; {K} {{ *p = «a|b»; }}",
    "swapped-globals": f"__device__ int a, b; {K} {{ *p = «a - b|b - a»; }}",
    "alike-names": f"namespace n {{ namespace v1 {{ __device__ int g; }} namespace v2 {{ __device__ int g; }} "
    f"}} {K} {{ *p = n::«v1|v2»::g; }}",
    "pointer-target": f"__device__ int a[4]; __device__ int* q = a + «1|2»; {K} {{ *p = *q; }}",
    "behind-pointer": f"__device__ int a[2] = {{«1|2»}}; __device__ int* q = a; {K} {{ *p = *q; }}",
    "managed": f"«__device__|__managed__» int a; {K} {{ *p = a; }}",
    "format": f'#include <cstdio>\n{K} {{ printf("«%d|%x»", *p); }}',
    "callee": f"{F} f(int n) {{ return n + «1|2»; }} {K} {{ *p = f(*p); }}",
    "callee-global": f"__device__ int a, b; {F} f() {{ return «a|b»; }} {K} {{ *p = f(); }}",
    "table-order": f"{F} f(int n) {{ return n + 1; }} {F} g(int n) {{ return n * 3; }} "
    f"__device__ int (*t[])(int) = {{«f, g|g, f»}}; {K} {{ *p = t[*p](p[1]); }}",
    "passed-callee": f"__device__ int a, b; {F} f(int n) {{ return n + «a|b»; }} "
    f"__global__ void get(void** o) {{ *o = (void*)f; }} {K} {{ *p = (*(int (**)(int))p)(1); }}",
    "bounds": 'extern "C" __global__ void __launch_bounds__(«128|256») k(int* p) { *p = 1; }',
    "unused-parameter": 'extern "C" __global__ void k(int* p«|, int n») { *p = 1; }',
    "cluster": 'extern "C" __global__ void __cluster_dims__(«2|4», 1, 1) k(int* p) { *p = 1; }',
    "shared-size": f"__shared__ int s[«64|65»]; {K} {{ s[p[1]] = 1; *p = s[*p]; }}",
    "float-nan-bits": 'extern "C" __global__ void k(float* p) {'
    "*p = p[1] + __int_as_float(0x7fc0000«1|2»); p[3] = p[4] > 0 ? p[5] * p[6] : __int_as_float(0x7fc00001); }",
    "nan-bits": 'extern "C" __global__ void k(double* p) { *p = p[1] > 0 ? p[2] : '
    "__longlong_as_double(0x400000007fc0000«1|2»); }",
}
BUILDS = {
    "ptx": (["-ptx", "-arch=sm_90"], None),
    "sm_80": (["-cubin", "-arch=sm_80"], None),
    "sm_90": (["-cubin", "-arch=sm_90"], None),
    "sm_120": (["-cubin", "-arch=sm_120"], None),
    "unlinked-sm_80": (["-cubin", "-arch=sm_80", "-rdc=true"], None),
    "unlinked-sm_90": (["-cubin", "-arch=sm_90", "-rdc=true"], None),
    "debug": (["-cubin", "-arch=sm_90", "-G"], None),
    "listing": (["-cubin", "-arch=sm_90"], ["-hex"]),
    "plain-listing": (["-cubin", "-arch=sm_90"], []),
    "unlinked-listing": (["-cubin", "-arch=sm_90", "-rdc=true"], ["-hex"]),
}
DEFAULT_BUILDS = ("ptx", "sm_90")


def versions(text):
    before, _, rest = text.partition("«")
    choices, _, after = rest.partition("»")
    return [before + choice + after for choice in choices.split("|")]


def built(source, build):
    flags, shown = BUILDS[build]
    path = nvidia.nvcc(source, *flags)
    return path if shown is None else listing("nvdisasm", *shown, path).encode()


@pytest.mark.parametrize(
    ("edit", "build"),
    [
        pytest.param(
            edit,
            build,
            marks=[pytest.mark.large] * (build not in DEFAULT_BUILDS),
        )
        for edit in EDITS
        for build in BUILDS
        if edit != "cluster" or "sm_80" not in build
    ],
)
def test_a_change_is_never_identical(edit, build):
    result = cuwarden.compare(*(built(each, build) for each in versions(EDITS[edit])))
    (pair,) = (each for each in result.kernels if each.name == "k")
    assert not pair.verdict.same


@pytest.mark.parametrize("build", [*DEFAULT_BUILDS, "unlinked-sm_90"])
def test_names_and_lines_do_not_matter(build):
    source = (
        f"__device__ int t[2] = {{1, 2}}; {F} helper(int n) {{ return t[n]; }} {K} {{ *p = helper(*p); }}"
    )
    renamed = "\n\n" + source.replace("helper", "aide").replace(" k(", " other(")
    (pair,) = cuwarden.compare(
        built(source, build), nvidia.nvcc(renamed, *BUILDS[build][0], "-lineinfo")
    ).kernels
    assert (pair.verdict, pair.paired_by) == ("identical", "body")


CALLER = f"extern __device__ int far(int); {K} {{ *p = far(*p); }}"
CALLEES = "__device__ int bias = «1|2»; __device__ int far(int n) { return n + bias; }"


def test_a_change_in_another_object_fails_the_gate_before_and_after_linking(tmp_path):
    archives, linked = [], []
    for number, callee in enumerate(versions(CALLEES)):
        objects = [nvidia.nvcc(each, "-dc", "-arch=sm_90") for each in (CALLER, callee)]
        archives.append(samples.archived(tmp_path / str(number), objects))
        linked.append(tmp_path / f"{number}.cubin")
        nvidia.run("nvlink", "-arch=sm_90", "0/k.o", "1/k.o", "-o", linked[-1], cwd=archives[-1].parent)
    unlinked = cuwarden.compare(*archives)
    assert (unlinked.exit_code, {each.verdict for each in unlinked.kernels}) == (1, {"unknown"})
    assert cuwarden.compare(archives[0], archives[0]).passed
    assert cuwarden.compare(*linked, fail_on="change").exit_code == 1


def test_attributes_do_not_depend_on_the_toolkit():
    old, new = (
        {
            (each.name, each.arch): each.attributes
            for each in cuwarden.load(nvidia.library(name), isa="sass").kernels
        }
        for name in ("nvjpeg-cu12", "nvjpeg")
    )
    shared = old.keys() & new.keys()
    assert len(shared) > 500
    assert all(old[each] == new[each] for each in shared)


LOAD = "ld.global.u32 %r0, [g];\nst.global.u32 [%rd0], %r0;"
CALL = "ld.global.u64 %rd1, [%rd0];\nt: .callprototype _ ();\ncall %rd1, (), t;"
STORES = (
    ".global .u32 g;\n.func f() { st.global.u32 [g], 1; ret; }\n.func h() { st.global.u32 [g], 2; ret; }\n"
)
# What stands before the kernel, after its parameters, and in its body.
PTX_EDITS = [
    "¦¦@«|!»%p0 ret;\ntrap;",
    "¦¦bra «A|B»;\nA: trap;\nB: ret;",
    "¦¦T: .branchtargets «A, B|B, A»;\nbrx.idx %r0, T;\nA: trap;\nB: ret;",
    "¦¦mov.u32 %r0, 1;\n{ «.reg .b32 %r0;|» mov.u32 %r0, 2; }\nst.global.u32 [%rd0], %r0;",
    "¦¦st.global.f32 [%rd0], «0f00000000|0f80000000»;",
    "¦¦st.global.f32 [%rd0], «0f7FC00001|0f7FC00002»;",
    "¦¦.local .align «4|8» .b8 a[8];\nmov.u64 %rd1, a;\nst.global.u64 [%rd0], %rd1;",
    "¦¦.shared .u32 a;\n.shared .u32 b;\nst.shared.u32 [a], 1;\nld.shared.u32 %r0, [«a|b»];\nst.shared.u32 [b], %r0;",
    '¦¦A: «.pragma "nounroll";|»\n@%p0 bra A;',
    "¦.maxnreg «32|64»¦",
    "¦.reqntid «32, 2|2, 32»¦",
    f".global .f32 g = «0f7FC00001|0f7FC00002»;¦¦{LOAD}",
    f".global .u32 g[2][2] = «{{{{1}}, {{2}}}}|{{{{1, 2}}}}»;¦¦{LOAD}",
    f"«.extern|.visible» .global .u32 g;¦¦{LOAD}",
    f".global .u32 a;\n.global .u64 g = «a|generic(a)»;¦¦{LOAD}",
    f".global .u32 a;\n.global .u8 g[4] = {{«0xFF|0xFF00»(a)}};¦¦{LOAD}",
    ".global .samplerref s = { filter_mode = «nearest|linear» };¦¦mov.u64 %rd1, s;\nst.global.u64 [%rd0], %rd1;",
    f"{STORES}.func a();\n.alias a, «f|h»;¦¦call a;",
    f"{STORES}.global .u64 table[1] = {{«f|h»}};¦¦{CALL}",
    ".extern .func f();\n.extern .func h();¦¦call «f|h»;",
    ".extern .func _ZN1n2v11fEv();\n.extern .func _ZN1n2v21fEv();¦¦call «_ZN1n2v11fEv|_ZN1n2v21fEv»;",
]


@pytest.mark.parametrize("edit", PTX_EDITS, ids=range(len(PTX_EDITS)))
def test_a_change_in_hand_written_ptx_is_never_identical(edit):
    parts = (text.split("¦") for text in versions(edit))
    base, head = (
        samples.ptx(f"{body}\nret;", before=before, header=header) for before, header, body in parts
    )
    (pair,) = cuwarden.compare(base, head).kernels
    assert not pair.verdict.same
