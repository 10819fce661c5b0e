"""Findings in the user's terms: renamed kernels, names, their own lines, and one finding for one edit."""

import pytest

import cuwarden
from cuwarden.diff.parameters import Parameter, match_parameters
from cuwarden.report.formats.short_names import ShortNames
from cuwarden.sanitizer.signatures import declared_names
from tests import nvidia

BEFORE = """\
#include <cuda_bf16.h>
__device__ void put(float* to, int at, int count, float value) {
  if (at < count) to[at] = value;
}
__global__ void ones(float* out, int n) { put(out, threadIdx.x, n, 1.f); }
template <class T> __global__ void halve(T* v, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) v[i] = v[i] / 2;
}
template __global__ void halve<float>(float*, int);
template __global__ void halve<int>(int*, int);
template __global__ void halve<short>(short*, int);
__global__ void twos(float* dst, int size) { put(dst, threadIdx.x, size, 2.f); }
__global__ void first_try(float* x, const float* y) { x[threadIdx.x] = y[threadIdx.x] * 3.f; }
__global__ void mirror(__nv_bfloat16* x) {
  __shared__ __nv_bfloat16 tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = __hadd(tile[63 - threadIdx.x], tile[0]);
}
__global__ void relu_f32(float* x, float top) { x[threadIdx.x] = fminf(fmaxf(x[threadIdx.x], 0.f), top); }
#define RAMP(T, NAME) extern "C" __global__ void NAME(T* v, int n, float bias) { \\
  if (threadIdx.x < n) v[threadIdx.x] += bias; }
RAMP(float, up)
RAMP(double, wide)
"""
EDITS = {
    "if (at < count) ": "",
    "<class T>": "<bool Odd, class T>",
    "if (i < n) ": "",
    "halve<short>(short*": "halve<long>(long*",
    "halve<": "halve<false, ",
    "first_try": "triple",
    "* 3.f": "* 5.f",
    "  __syncthreads();\n": "",
    "__global__ void relu_f32(float* x, float top) {": "template <class T> __global__ void relu_kernel(T* x, T top) {",
    "0.f), top); }": "1.f), top); }\ntemplate __global__ void relu_kernel<float>(float*, float);",
    "int n, float bias": "int n, int limit, float bias",
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder, after = tmp_path_factory.mktemp("terms"), BEFORE
    for old, new in EDITS.items():
        assert old in after
        after = after.replace(old, new)
    for side, text in {"before": BEFORE, "after": after}.items():
        (folder / side).mkdir()
        (folder / side / "k.cu").write_text(text)
        nvidia.run("nvcc", "-cubin", "-arch=sm_80", "-lineinfo", "k.cu", "-o", "k.cubin", cwd=folder / side)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return cuwarden.compare("before/k.cubin", "after/k.cubin", config={"effort": "none"})


def found(result, rule):
    return {
        kernel.demangled.partition("(")[0].removeprefix("void "): each
        for kernel in result.kernels
        for each in kernel.findings
        if each.rule == rule
    }


def test_what_was_renamed_and_edited_still_pairs(result):
    pairs = {each.demangled.partition("(")[0]: each.paired_by for each in result.kernels}
    assert {name.removeprefix("void "): by for name, by in pairs.items() if by != "name"} == {
        "halve<false, float>": "template",
        "halve<false, int>": "template",
        "triple": "position",
        "relu_kernel<float>": "likeness",
        "halve<false, long>": "leftover",  # another type makes it another kernel
    }


def test_parameters_have_each_kernels_own_names(result):
    lost = found(result, "guard-removed")
    assert "store to out" in lost["ones"].message and "< n" in lost["ones"].message
    assert "store to dst" in lost["twos"].message and "< size" in lost["twos"].message


def test_one_edit_is_one_finding_with_one_waiver(result):
    lost = found(result, "guard-removed")
    assert lost["ones"].group == lost["twos"].group != lost["halve<false, int>"].group
    assert lost["halve<false, int>"].group == lost["halve<false, float>"].group
    assert len({each.suggested_waiver for each in lost.values()}) == 2
    assert lost["ones"].lines[0].text == "to[at] = value;"


def test_a_macros_kernels_share_a_finding_that_shows_only_what_changed(result):
    changed = found(result, "signature-changed")
    assert {(changed[name].group, changed[name].message) for name in ("up", "wide")} == {
        (changed["up"].group, "parameters: added limit (4 bytes)")
    }


def test_no_finding_lies_in_a_toolkits_header(result):
    assert found(result, "barrier-removed")
    places = [place for each in result.all_findings() for place in (each.source, *each.lines) if place]
    assert {place.file.rpartition("/")[2] for place in places} == {"k.cu"}


def parameters(text):
    pieces = (each.strip().partition(":") for each in text.split(","))
    return [Parameter(name or None, type_) for type_, _, name in pieces]


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        ("int:rows, int:cols", "int:cols, int:rows", {0: 1, 1: 0}),
        ("float*:x, int:n, float:eps", "float*:x, int:count, float:eps", {0: 0, 1: 1, 2: 2}),
        ("int:old, float*:x", "float*:x, int:new", {1: 0}),
        ("float*, int, float", "float*, bool, int, float", {0: 0, 1: 2, 2: 3}),
        ("float*, int", "float const*, long", {0: 0, 1: 1}),
        ("float, int*, int", "int*, int, float", {0: 2, 1: 0, 2: 1}),
    ],
)
def test_parameters_match_by_name_then_by_type(base, head, expected):
    assert match_parameters(parameters(base), parameters(head)) == expected


@pytest.mark.parametrize(
    ("template", "telling"),
    [
        (
            "void k<Config<AVeryLongLayoutName, {}, AVeryLongEpilogueName>, AnotherLongArgument>(float*)",
            ("64", "96"),
        ),
        ("void k<&void copy<AVeryLongTypeName, {}>(char const*, char*), 32>(float*)", ("half", "bf16")),
        ("reduce(float const*, float const*, float const*, {}, int, int, int, int)", ("short", "char")),
    ],
)
def test_a_short_name_keeps_what_tells_it_apart(template, telling):
    names = [template.format(each) for each in telling]
    for name, word in zip(names, telling, strict=True):
        shown = ShortNames(names)(name, 32)
        assert word in shown and len(shown) <= 32


@pytest.mark.parametrize(
    ("floats", "config", "severity"),
    [
        (12000, {}, "warning"),
        (12000, {"assume": [{"block": 256}]}, "error"),
        (6000, {"assume": [{"block": 256}]}, "warning"),
        (6000, {"rules": {"occupancy-dropped": "error"}}, "error"),
        (12000, {"assume": [{"block": 256}], "rules": {"occupancy-dropped": "note"}}, "note"),
    ],
)
def test_occupancy_blocks_only_where_it_halves_at_a_known_block(floats, config, severity):
    source = "__global__ void k(float* x) {{ __shared__ float t[{}]; t[threadIdx.x] = x[0]; x[1] = t[3]; }}"
    builds = (nvidia.cubin(source.format(each)) for each in (1024, floats))
    compared = cuwarden.compare(*builds, config={"effort": "none", **config})
    assert [each.severity for each in found(compared, "occupancy-dropped").values()] == [severity]


def test_a_pack_is_counted_in_a_short_name_and_numbered_among_parameters():
    names = [f"void k<{', '.join(['float const*'] * count)}>(int)" for count in (4, 5)]
    assert [ShortNames(names)(each, 30) for each in names] == ["k<float const* x4>", "k<float const* x5>"]
    source = "template <class... T> __global__ void k(int n, T... rest) {}"
    assert [declared_names("k", source, 1, count) for count in (1, 3)] == [["n"], ["n", "rest_0", "rest_1"]]


@pytest.mark.parametrize(("fail_on", "count"), [("error", 1), ("warning", 2)])
def test_an_edit_and_the_result_that_it_changed_are_one_finding_unless_each_needs_a_waiver(fail_on, count):
    source = "__global__ void k(float* x) {{ x[threadIdx.x] *= {}; }}"
    builds = (nvidia.cubin(source.format(each), "sm_80", "-lineinfo") for each in ("3.f", "5.f"))
    compared = cuwarden.compare(*builds, effort="default", fail_on=fail_on)
    assert {each.rule for each in compared.all_findings()} == {"results-changed", "constant-changed"}
    assert len({each.group for each in compared.all_findings()}) == count
    assert "3.0 -> 5.0" in cuwarden.render(compared, "text")


def test_an_unrolled_loop_that_got_another_bound_has_lost_no_guard(tmp_path, monkeypatch):
    kernel = (
        "__global__ void twice(float* y, const float* x, %s) {\n"
        "  for (int i = threadIdx.x; i < %s) y[%s] = 2 * x[%s];\n}\n"
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.cu").write_text(kernel % ("int cols", "cols; i += 1024", "i", "i"))
    (tmp_path / "new.cu").write_text(
        kernel
        % (
            "int rows, int width, int pitch",
            "width; i += blockDim.x",
            "i * pitch + blockIdx.x % rows",
            "i * pitch",
        )
    )
    result = cuwarden.compare("old.cu", "new.cu", effort="none")
    assert "signature-changed" in {each.rule for each in result.all_findings()}
    assert result.passed


def test_parameters_with_no_name_or_type_that_only_shrank_keep_their_places():
    source = (
        'extern "C" __global__ void spread(float* y, const float* x, {0} step, {0} n, {0} gap) {{'
        " for (int i = threadIdx.x; i < n; i += 1024) y[i * gap] = x[i * step]; }}"
    )
    builds = (nvidia.cubin(source.format(each), "sm_80") for each in ("long long", "int"))
    said = {each.rule: each.message for each in cuwarden.compare(*builds, effort="default").all_findings()}
    assert "param2, param3, param4: 8 -> 4 bytes" in said["signature-changed"]
    assert "where the base accesses" in said["index-narrowed"]
