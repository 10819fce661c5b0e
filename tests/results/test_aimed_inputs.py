"""Edits that ordinary data and sizes hide, and refactors that the launches aimed at those must not accuse."""

import re

import numpy as np
import pytest

import cuwarden
from tests import nvidia

PRELUDE = """
#include <cassert>
#include <cuda_fp16.h>
#define T threadIdx.x
#define EACH int i = blockIdx.x * blockDim.x + T; if (i >= n) return;
"""
SIGNATURE = "(float* y, const float* x, const float* z, const int* p, int n)"
_WARP = "for (int o = %s; o; o /= 2) v += __shfl_xor_sync(~0u, v, o);"

BUGS = {
    "lost_gather": "EACH y[i] = x[«p[i]¦i»];",
    "lost_scatter": "EACH y[«p[i]¦i»] = x[i];",
    "taken_for_contiguous": "EACH y[i] = x[«p[i / 4] * 4 + i % 4¦p[0] * 4 + i»];",
    "taken_for_sorted": "EACH y[i] = x[«max(p[i], p[i + 1])¦p[i + 1]»];",
    "short_index": "EACH y[i] = x[«¦(unsigned short)» p[i]];",
    "padding_not_cleared": "EACH if (p[i] == -1) { «y[i] = 0;¦» return; } y[i] = x[p[i]];",
    "other_ignored_label": "EACH y[i] = p[i] == «-100¦-200» ? 0 : x[p[i]];",
    "empty_row": "EACH float v = 0; int j = p[i]; «for (; j < p[i + 1]; j++) v += x[j];"
    "¦do v += x[j]; while (++j < p[i + 1]);» y[i] = v;",
    "nan_kept": "EACH y[i] = «isnan(x[i]) ? 0 :¦» x[i];",
    "nan_cleared": "EACH y[i] = «¦isnan(x[i]) ? 0 :» x[i];",
    "mask_not_tested": "EACH float v = x[i]; y[i] = «v == -INFINITY ? 0 :¦» v * 0.5f;",
    "sign_of_zero": "EACH y[i] = «signbit(x[i])¦x[i] < 0» ? -1 : 1;",
    "lost_clamp": "EACH y[i] = __half2float(«fminf(x[i], 65504.f)¦x[i]»);",
    "capped_length": "float v = 0; for (int j = 0; j < «n¦min(n, 1000)»; j++) v += x[j]; y[T] = v;",
    "ties_to_even": "EACH y[i] = «roundf¦rintf»(x[i]);",
    "last_left_out": "float m = x[0]; for (int j = 1; j < «500¦499»; j++) m = fmaxf(m, x[j]); y[T] = m;",
    "first_left_out": "float m = -9; for (int j = «0¦1»; j < 500; j++) m = fmaxf(m, x[j]); y[T] = m;",
    "both_null": "EACH float v = 1; if (x) v *= x[i]; if (z) v += z[i]; «¦else if (!x) v = 0;» y[i] = v;",
    "eight_warps_only": f"__shared__ float s[32]; float v = x[T]; {_WARP % 16} if (T % 32 == 0) s[T / 32] = v;"
    f" __syncthreads(); v = T < blockDim.x / 32 ? s[T] : 0; {_WARP % '«16¦4»'} if (!T) y[0] = v;",
    "eight_rows_only": "y[blockIdx.y * blockDim.x + T] = x[blockIdx.y «¦% 8»];",
    "threshold_of_powf": "EACH float v = x[i]; y[i] = powf(z[i], 1.5f) + («v¦v > 152 ? 0 : v»);",
    "threshold_of_exp2f": "EACH float v = x[i]; y[i] = «v¦v < -126 ? 0 : v»;",
    "threshold_near_a_conversion": "EACH float v = x[i]; y[i] = (int)v + («v¦v > 152 ? 0 : v»);",
    "threshold_that_expf_has_too": "EACH float v = x[i]; y[i] = __expf(v) + («v¦v < -126 ? 0 : v»);",
    "lost_saturation": "EACH int q = rintf(x[i] / 2); y[i] = (signed char)(«max(-128, min(q, 127))¦q»);",
    "finite_start": "EACH float v = «-INFINITY¦-1e4f»; for (int j = 0; j <= n; j++) v = fmaxf(v, x[j]); y[i] = v;",
    "index_not_clamped": "EACH y[i] = x[«max(p[i], 0)¦p[i]»];",
    "index_from_the_end": "int k = p[T]; «if (k < 0) k += n;¦» y[T] = x[k];",
    "index_by_reciprocal": "y[T] = x[«T / n¦(int)(T * (1.f / n))»];",
    "last_bit_of_a_word": "EACH ((int*)y)[i] = (p[i] | 0x3f000000) + «1¦2»;",
    "byte_of_block": "y[blockIdx.x * blockDim.x + T] = x[«¦(unsigned char)» blockIdx.x];",
    "short_position": "EACH y[i] = x[«¦(unsigned short)» i];",
    "ninth_tile": "float v = 0; for (int j = 0; j * 128 < n; j++) v += x[j * 128 + T] * z[j «¦% 8»]; y[T] = v;",
    "ninth_stride": "for (int j = T, k = 0; j < n; j += blockDim.x, k++) y[j] = x[j] * z[k «¦% 8»];",
    "clamped_in_second_warp": f"float v = x[T]; {_WARP % 16} y[T] = v * z[«T¦min(T, 40u)»];",
    "second_warp": f"float v = x[T]; {_WARP % 16} y[T] = «v¦T < 32 ? v : 0»;",
    "packed_key": "EACH y[i] = x[p[i] >> «24¦25»] + z[p[i] & 0xfff];",
    "whole_tiles": "y[T] = x[T] * («(n + 127) / 128¦n / 128 + (n > 0)»);",
}
REFACTORS = {
    "row_length": "EACH float v = 0; «for (int j = p[i]; j < p[i + 1]; j++) v += x[j];"
    "¦size_t length = p[i + 1] - p[i]; for (size_t j = 0; j != length; j++) v += x[p[i] + j];» y[i] = v;",
    "last_tile_apart": "float v = 0; int t = 0; «for (; t < n; t += 128) if (t + T < n) v += x[t + T];"
    "¦for (; t + 128 <= n; t += 128) v += x[t + T]; if (t + T < n) v += x[t + T];» y[blockIdx.x * 128 + T] = v;",
    "one_warp_peeled": "float v = 0; int t = 0; «for (; t < n; t += 32) if (t + T < n) v += x[t + T];"
    "¦for (; t + 32 <= n; t += 32) v += x[t + T]; if (t + T < n) v += x[t + T];»"
    f" {_WARP % 16} if (!T) y[blockIdx.x] = v;",
    "unused_product": "EACH float v = «*(volatile const float*)(z + i) * 1.5f¦0»; y[i] = n < 0 ? v : x[i];",
    "own_square": "EACH y[i] = «powf(x[i], 2.f)¦x[i] * x[i]»;",
    "index_by_shift": "EACH y[i] = x[«p[i] / 4¦p[i] >> 2»];",
    "unsigned_count": "y[T] = x[T] * «n¦(unsigned)n»;",
    "half_by_shift": "((int*)y)[T] = p[T] + («n / 2¦n >> 1»);",
    "atomics_in_reverse": "for (int j = «0; j < 9; j++¦8; j >= 0; j--») atomicAdd(y + T, x[T * 9 + j]);",
    "epsilon_regrouped": "float a = z[0], e = «1e-12f * a * a¦1e-12f * (a * a)»;\n"
    "float v = «x[T] * x[T] + z[T] * z[T] + 1¦1 + z[T] * z[T] + x[T] * x[T]»;\ny[T] = rsqrtf(v + e);",
    "only_the_nearest": "float best = 1e30f; int k = 0; for (int j = 0; j < n; j++) {\n"
    "float d = «x[T] - z[j]¦z[j] - x[T]»;\nd = «d * d¦fabsf(d) * fabsf(d)»;\n"
    "if (d < best) best = d, k = j; } y[T] = k;",
    "only_its_sign": "EACH y[i] = x[i] * «4¦8» > 0;",
    "implied_by_its_neighbour": "if («T < 512 &&¦» T + 512 < blockDim.x) y[T] = x[T]; y[1024 + T] = z[T];",
    "branch_to_select": "EACH «if (p[i] & 1) y[i] = x[i]; else y[i] = z[i];"
    "¦float a = x[i], b = z[i]; y[i] = p[i] & 1 ? a : b;»",
    "zeros_not_skipped": "EACH float v = 0; for (int j = 0; j < 9; j++) «if (z[j] != 0)¦» v += z[j] * x[j * n + i];"
    " y[i] = v;",
    "flattened": "int i = blockIdx.x * blockDim.x + T; «int r = i / n, c = i % n; if (r < 3 && c < n)"
    "¦if (i < 3 * n)» y[i] = x[i];",
    "scattered_backwards": "EACH «¦i = n - 1 - i;» y[p[i]] = x[i];",
    "one_test_for_two": "EACH y[i] = «p[i] >= 0 && p[i] < n¦(unsigned)p[i] < (unsigned)n» ? x[p[i]] : 0;",
    "nan_spelt_otherwise": "EACH y[i] = «isnan(x[i])¦x[i] != x[i]» ? 0 : x[i];",
    "clamp_spelt_otherwise": "EACH y[i] = «x[i] > 127 ? 127 : x[i]¦fminf(x[i], 127)»;",
    "root": "EACH y[i] = «powf(x[i] * x[i] + 1, 0.5f)¦sqrtf(x[i] * x[i] + 1)»;",
    "square": "EACH y[i] = «powf(x[i], 2)¦x[i] * x[i]»;",
    "online_softmax": "float m = -INFINITY, v = 0; «for (int j = 0; j < n; j++) m = fmaxf(m, x[j]);"
    " for (int j = 0; j < n; j++) v += expf(x[j] - m);¦for (int j = 0; j < n; j++) { float k = fmaxf(m, x[j]);"
    " if (k != -INFINITY) v = v * expf(m - k) + expf(x[j] - k); m = k; }» if (T < n) y[T] = expf(x[T] - m) / v;",
}
RACES = {
    "broadcast": "int i = blockIdx.x * blockDim.x + T; «atomicAdd(y + i * n, x[i]);¦y[i * n] += x[i];»",
    "reads_another_element": "EACH float v = x[i] * y[n + i]; «atomicAdd(y + i, v)¦y[i] = v»;",
    "far_apart": "EACH «atomicAdd(y + i % 4096, x[i]);¦y[i % 4096] += x[i];»",
    "broadcast_and_doubled": "int i = blockIdx.x * blockDim.x + T; «atomicAdd(y + i * n, x[i]);¦y[i * n] += 2 * x[i];»",
}
OTHERS = """
__global__ void short_seed(unsigned* y, unsigned long long seed) {
  y[T] = («¦(unsigned)» seed + (unsigned long long)T) * 0x9E3779B97F4A7C15ull >> 32;
}
__global__ void __launch_bounds__(256) within_bounds(float* y, const float* x) {
  «if (T < 256)¦» y[blockIdx.x * 256 + T] = x[T];
}
__global__ void __launch_bounds__(256) beyond_bounds(float* y, const float* x) {
  «if (T < 250)¦» y[blockIdx.x * 256 + T] = x[T];
}
__global__ void __launch_bounds__(256) behind_another_test(float* y, const float* x, const int* p) {
  if (T < p[0] «&& T < 250¦») y[blockIdx.x * 250 + T] = x[T];
}
__global__ void scaled_key(float* y, const float* x, const unsigned long long* keys) {
  y[T] = x[(int)(keys[T] / «1e14¦1e15»)];
}
__global__ void leaves_early(float* y, const float* x, int n) {
  __shared__ float first;
#pragma unroll 1
  for (int at = 0; at «¦+ (int)T» < n; at += blockDim.x) {
    if (!T) first = x[at];
    __syncthreads();
    if (at + (int)T < n) y[at + T] = first;
    __syncthreads();
  }
}
__global__ void single_factor(float* y, const float* x) {
  const float v = x[T];
  y[T] = «(double)¦» tanhf(v) * v * («0.134145¦0.134145f» * v * v + 1);
}
__global__ void wide_test_dropped(float* y, const float* x, int n) {
  const long long row = blockIdx.x;
  float v = 0;
  «_Pragma("unroll 1")¦_Pragma("unroll 4")»
  for (int j = 0; j < n; j++) {
    «if (x[row * n + j + 1] > 9) v += 1;¦»
    const int at = row * n + j;
    v += x[at];
  }
  y[blockIdx.x * blockDim.x + T] = v;
}
struct Table { float scale[48]; };
__global__ void later_entry(float* y, const float* x, Table table) {
  y[T] = table.scale[max(T & 7, 1u)] * (x[T] «*¦+» x[T + 1]);
}
__global__ void lost_in_nan(float* y, const float* x) {
  y[T] = sqrtf(-2 - fabsf(x[T])) + x[T + 1] * «3¦x[T + 2]»;
}
__global__ void lost_on_the_stack(float* y, const float* x, const int* p) {
  float kept[16] = {};
  const float a = x[T] * x[T + 1], b = x[T] * x[T + 2];
  kept[p[T + 1] & 7] = «a¦b»;
  kept[8 + (p[T + 2] & 7)] = «b¦a»;
  y[T] = sqrtf(-2 - fabsf(x[T])) + kept[p[T] & 15];
}
__global__ void lost_beside_a_refactor(float* y, const float* x, float a) {
  y[2 * T] = «x[T] * a + x[T + 1] * a¦(x[T] + x[T + 1]) * a»;
  y[2 * T + 1] = sqrtf(-2 - fabsf(x[T])) + x[T + 1] * «3¦x[T + 2]»;
}
__global__ void lost_index(float* y, const float* x, const float* z, int n) {
  y[T] = (x[T] > 1e20f) * z[T * n + T / «2¦4»] + x[T];
}
__global__ void never_chosen(float* y, const float* x, const float* z) {
  y[T] = x[T] * z[T] > 1e20f ? «z[T]¦x[T]» : 1.f;
}
__global__ void unset_output(float* y, const float* x, float beta) {
  y[T] = «beta == 0 ? x[T] :¦» x[T] + beta * y[T];
}
__global__ void tiny_term(float* y, const float* x) {
  y[T] += 1e-15f * (x[T] - rintf(x[T])) «¦* x[T + 1]»;
}
__global__ void two_conditions(float* y, const float* x, int depth, int width, int rank, bool open) {
  if (T >= width) return;
  float v = open ? x[T] : -x[T];
  for (int j = 0; j < rank; j++) v *= 0.5f;
  if (depth != 1 || rank != 0 «|| !open¦»)
    for (int j = 0; j < depth; j++) v = v * x[j * width + T] + 1;
  y[T] = v;
}
__global__ void decay_always(float* g, float* w, float decay) {
  float d = g[T], old = w[T];
  «if (decay != 0)¦» d += decay * old;
  g[T] = d, w[T] = old - d;
}
__global__ void lost_bits(float* y, const int* p) {
  «if (p[T] * p[T + 1] + 0x5bd1e995 & 0x7fffffff)¦» y[T] = p[T];
}
__global__ void float_counter(float* y, const float* x, int n) {
  «double count = 0;¦»
  for (int j = 0; j < n; j++ «, count += 1¦») y[j * blockDim.x + T] = x[T] * (float)«count¦(2 * j)»;
}
__global__ void by_kind(float* y, const int* kinds, const int* counts, Table table) {
  float v = «1¦table.scale[kinds[blockIdx.x * blockDim.x + T]]»;
  for (int j = 0; j < counts[T] * 500; j++) v = v * v + 0.25f;
  y[blockIdx.x * blockDim.x + T] = v;
}
__device__ unsigned placed(unsigned at, size_t rank, const size_t* dims, const size_t* steps) {
  unsigned place = 0;
  for (size_t d = rank; d--; at /= dims[d]) place += at % dims[d] * steps[d];
  return place;
}
__global__ void other_shape(float* y, size_t n, const float* x, size_t rank, const size_t* dims, const size_t* steps,
                            const size_t* p, size_t p_rank, const size_t* p_dims, size_t y_rank) {
  EACH unsigned axis = y_rank > rank ? 0 : p_rank - 1, inner = 1;
  for (unsigned d = axis + 1; d < rank; d++) inner *= dims[d];
  const unsigned chosen = p[placed(i / inner, p_rank, p_dims, steps)], outer = i / (inner * «p_dims¦dims»[axis]);
  assert(chosen < dims[axis]);
  y[i] = x[placed((outer * dims[axis] + chosen) * inner + i % inner, rank, dims, steps)];
}
"""


def built(side):
    kernels = (
        f"__global__ void {name}{SIGNATURE} {{ {body} }}\n"
        for name, body in (BUGS | REFACTORS | RACES).items()
    )
    text = re.sub("«(.*?)¦(.*?)»", lambda edit: edit[side + 1], PRELUDE + "".join(kernels) + OTHERS)
    return nvidia.nvcc(text, "-cubin", "-arch=sm_80", "-lineinfo", "-w")


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    sides = (cuwarden.load(built(side), jobs=1) for side in (0, 1))
    result = cuwarden.compare(*sides, effort="default", witnesses=tmp_path_factory.mktemp("witnesses"))
    return {each.demangled.partition("(")[0]: each for each in result.kernels}


@pytest.mark.parametrize(
    "name",
    [
        *BUGS,
        "other_shape",
        "short_seed",
        "scaled_key",
        "later_entry",
        "beyond_bounds",
        "unset_output",
        "tiny_term",
        "two_conditions",
    ],
)
def test_the_witnesses_of_a_hidden_bug_leave_other_memory(kernels, name):
    assert kernels[name].results.outcome == "different", kernels[name].results.reason
    shown = next(each for each in kernels[name].findings if each.rule == "results-changed")
    old, new = (
        cuwarden.run(built(side), launch, device="cpu")
        for side, launch in enumerate((shown.base_witness, shown.witness))
    )
    assert (old.stop, new.stop) == (None, None)
    assert not np.array_equal(old.buffers["param0"], new.buffers["param0"], equal_nan=True)


@pytest.mark.parametrize("name", RACES)
def test_a_lost_atomic_is_tried_where_threads_meet(kernels, name):
    errors = {each.rule for each in kernels[name].findings if each.severity == "error"}
    assert errors & {"data-race", "atomic-lost"}


def test_a_test_that_only_its_neighbour_turned_does_not_count_as_tried(kernels):
    kernel = kernels["behind_another_test"]
    assert not kernel.results.outcome.holds
    assert any(each.severity == "error" for each in kernel.findings)


def test_equal_results_do_not_excuse_threads_that_now_exit_before_a_barrier(kernels):
    assert kernels["leaves_early"].results.outcome == "same"
    assert ("barrier-moved", "warning") in {
        (each.rule, each.severity) for each in kernels["leaves_early"].findings
    }


def test_a_constant_that_only_became_single_has_not_changed(kernels):
    assert not [each for each in kernels["single_factor"].findings if "0.134145 ->" in each.message]


def test_more_copies_of_an_index_that_was_narrow_already_are_no_narrowing(kernels):
    assert "index-narrowed" not in {each.rule for each in kernels["wide_test_dropped"].findings}


@pytest.mark.parametrize("name", ["lost_in_nan", "lost_on_the_stack", "lost_beside_a_refactor", "lost_index"])
def test_a_change_whose_values_reach_no_result_is_untested(kernels, name):
    results = kernels[name].results
    assert (results.outcome, "reached no result" in results.reason) == ("untested", True)


def test_a_changed_value_that_no_launch_selects_is_untested(kernels):
    results = kernels["never_chosen"].results
    assert (results.outcome, results.reason.endswith("came out the same way")) == ("untested", True)


@pytest.mark.parametrize("name", ["unsigned_count", "half_by_shift"])
def test_a_count_that_may_no_longer_be_negative_is_named(kernels, name):
    assert kernels[name].results.reason.endswith(" is negative")


def test_a_float_that_only_counts_is_no_sum(kernels):
    assert "accumulation-lost" not in {each.rule for each in kernels["float_counter"].findings}


def test_indices_into_an_array_among_the_parameters_are_the_hosts_to_keep_in_range(kernels):
    assert not [each for each in kernels["by_kind"].findings if each.severity == "error"]
    (kernel,) = cuwarden.sanitize(cuwarden.load(built(1), kernel="by_kind*", jobs=1)).kernels
    assert any("within the array among its parameters" in str(each) for each in kernel.preconditions)


@pytest.mark.parametrize("name", [*REFACTORS, "within_bounds", "decay_always"])
def test_a_refactor_is_not_accused(kernels, name):
    assert kernels[name].results.outcome.holds, kernels[name].results.reason
    assert not [each for each in kernels[name].findings if each.severity == "error"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("lost_gather", "param3 rising by 3"),
        ("nan_kept", "param1 with some nan"),
        ("first_left_out", "param1 falling by"),
    ],
)
def test_the_message_says_what_the_data_were(kernels, name, words):
    assert any(words in each.message for each in kernels[name].findings)


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
@pytest.mark.parametrize("test", ["(size_t)x % 16", "(size_t)x % 8 || (size_t)y % 16"])
def test_a_weaker_test_of_alignment_is_tried_on_each_pointer(arch, test):
    source = (
        "__global__ void copy(float* y, const float* x) {{ int i = threadIdx.x;"
        " if ({}) for (int j = 0; j < 4; j++) y[4 * i + j] = x[4 * i + j];"
        " else ((float4*)y)[i] = ((float4*)x)[i]; }}"
    )
    builds = (nvidia.cubin(source.format(each), arch) for each in ("(size_t)x % 16 || (size_t)y % 16", test))
    (kernel,) = cuwarden.compare(*builds, effort="default").kernels
    assert (kernel.results.outcome, "multiple of 16" in kernel.results.reason) == ("different", True)


def test_a_lost_test_of_bits_that_never_failed_stays_an_error(kernels):
    assert "guard-removed" in {
        each.rule for each in kernels["lost_bits"].findings if each.severity == "error"
    }
