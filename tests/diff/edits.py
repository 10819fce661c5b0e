"""Source edits with what `diff` must and must not say of each. The labels are model-labelled from the edit.

`[[old|new]]` marks the edit. The kernels share their files, to keep the number of compiles down.
"""

import re
from typing import NamedTuple


class Edit(NamedTuple):
    body: str
    fires: str = ""
    """Rules that must be raised."""
    quiet: str = ""
    """Rules that must not be. A behaviour error that is not in `fires` never may."""
    says: str = ""


PRELUDE = """
#include <cassert>
#include <cstdio>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#define T threadIdx.x
#define SYNC __syncthreads();
#define ROLLED _Pragma("unroll 1")
#define BY(n) _Pragma(#n)
__constant__ double poly[4] = {1.0, 0.3, [[0.07|0.7]], 0.001};
__constant__ int steps[4] = {1, 2, 3, 4};
__device__ int limits[3] = {5, [[6|60]], 7};
__device__ float gain, bias;
__device__ __noinline__ float mac(float a, float b, float c) { return a * b + c; }
"""
SIGNATURE = """extern "C" __global__ void {name}(float* y, const float* x, int* q, int n, int m, float a) {{
  __shared__ float s[256]; int i = blockIdx.x * blockDim.x + T;
  {body}
}}"""

_TILE = "s[T] = x[k * 256 + T]; SYNC v += s[255 - T] * s[T ^ 1];"
_RUN = '_Pragma("[[unroll 1|unroll 4]]")'
_SHRINK = '_Pragma("[[unroll 8|unroll 1]]")'

EDITS = {
    # Guards
    "early_return": Edit("[[if (i >= n) return;|]] y[i] = a * x[i];", "guard-removed", says="i < param3"),
    "constant_bound": Edit("[[if (T < 100)|]] y[T] = x[T];", "guard-removed"),
    "lower_bound": Edit("if ([[i > 0 &&|]] i < n) y[i] = x[i] - x[i - 1];", "guard-removed"),
    "second_dimension": Edit(
        "int r = blockIdx.y * blockDim.y + threadIdx.y; if (i < n [[&& r < m|]]) y[r * n + i] = a;",
        "guard-removed",
    ),
    "tail_of_tile": Edit(
        "float v = 0; for (int k = 0; k < m; k++) { int j = k * 256 + T; v += [[j < n ? x[j] : 0.f|x[j] ]]; }"
        " y[i] = v;",
        "guard-removed",
    ),
    "one_of_two_stores": Edit("if (i < n) y[i] = a; [[if (i + 256 < n)|]] y[i + 256] = -a;", "guard-removed"),
    "both_of_two_stores": Edit(
        "[[if (i < n)|]] y[i] = a; [[if (i < m)|]] q[i] = 2;", "guard-removed", says="or by i < param4"
    ),
    "null_check": Edit("float v = x[i]; [[if (q)|]] v += q[i]; y[i] = v;", "guard-removed"),
    "shared_store": Edit("[[if (T < n)|]] s[T] = x[0]; SYNC y[i] = s[m];", "guard-removed"),
    "guarded_atomic": Edit("[[if (i < n)|]] atomicAdd(&q[i], 2);", "guard-removed"),
    "halves_to_integers": Edit(
        "if ([[((__half*)q)[i] >= (__half)a|((short*)q)[i] == 0]]) y[i] = x[i];", quiet="guard-removed"
    ),
    "other_bound": Edit("if (i < [[n|m]]) y[i] = a;", "operand-changed", says="param3 -> param4"),
    "clamped_index": Edit("y[i] = [[i < n ? x[i] : x[n - 1]|x[min(i, n - 1)] ]];"),
    "if_converted": Edit(
        "float v = x[i]; [[if (v > a) y[i] = v * v; else y[i] = a;|y[i] = v > a ? v * v : a;]]"
    ),
    "if_to_stride_loop": Edit("[[if (i < n)|for (; i < n; i += gridDim.x * blockDim.x)]] y[i] = a * x[i];"),
    "other_shared_layout": Edit(
        "[[if (T % 32 == 0) s[T / 32] = a;|s[T] = a;]] SYNC y[i] = s[m * [[1|32]] ];"
    ),
    "stores_merged": Edit(
        "float v = x[i]; [[if (q) { if (m) v = erff(v) * q[i]; y[i] = v * a; } else y[i] = v;"
        " for (int k = 0; k < n; k++) y[i] += x[k];"
        "|if (q) { if (m) v = erff(v) * q[i]; v *= a; } for (int k = 0; k < n; k++) v += x[k]; y[i] = v;]]"
    ),
    "loop_dropped": Edit(
        "[[ROLLED for (int k = 0; k < n; k++) y[k * m + i]|y[i] ]] = a;", "operation-removed"
    ),
    "guard_added": Edit("[[|if (i < n)]] y[i] = x[i];"),
    "guard_unrolled": Edit(
        f"{_RUN} for (int k = T; k < n; k += 64) if (q[k] > m) y[k] = x[k];", quiet="loop-work-increased"
    ),
    "guard_rolled": Edit(
        f"{_SHRINK} for (int k = T; k < n; k += 64) if (k != m) y[k] = x[k];", quiet="loop-work-increased"
    ),
    # Barriers
    "only_barrier": Edit("s[T] = x[i]; [[SYNC|]] y[i] = s[255 - T];", "barrier-removed", says="1 -> 0"),
    "closing_barrier": Edit(
        f"float v = 0; for (int k = 0; k < n; k++) {{ {_TILE} [[SYNC|]] }} y[i] = v;", "barrier-removed"
    ),
    "reduction_barrier": Edit(
        "s[T] = x[i]; SYNC for (int k = 128; k; k >>= 1) { if (T < k) s[T] += s[T + k]; [[SYNC|]] } if (!T) *y = s[0];",
        "barrier-removed",
    ),
    "scan_barrier": Edit(
        "s[T] = x[i]; SYNC for (int k = 1; k < n; k *= 2) { float v = T >= k ? s[T - k] : 0;"
        " [[SYNC|]] s[T] += v; SYNC } y[i] = s[T];",
        "barrier-removed",
    ),
    "copy_wait": Edit(
        "__pipeline_memcpy_async(&s[T], &x[i], 4); __pipeline_commit();"
        " [[__pipeline_wait_prior(0);|]] SYNC y[i] = s[255 - T];",
        "barrier-removed",
    ),
    "copy_commit": Edit(
        "__pipeline_memcpy_async(&s[T], &x[i], 4); [[__pipeline_commit();|]]"
        " __pipeline_wait_prior(0); SYNC y[i] = s[255 - T];",
        "barrier-removed",
    ),
    "barrier_too_late": Edit(
        "s[T] = x[i]; [[SYNC|]] float v = s[255 - T]; [[|SYNC]] y[i] = v;", "barrier-moved"
    ),
    "barrier_under_test": Edit("s[T] = x[i]; [[|if (T < n)]] SYNC y[i] = s[255 - T];", "barrier-moved"),
    "barrier_on_some_trips": Edit(
        "ROLLED for (int k = n; k; k /= 2) { float v = s[T ^ k]; if (v > a) s[T] = v + x[k]; [[|if (k > 16)]] SYNC }"
        " y[i] = s[T];",
        "barrier-moved",
    ),
    "barriers_unrolled": Edit(
        f"float v = 0; {_RUN} for (int k = 0; k < n; k++) {{ {_TILE} SYNC }} y[i] = v;",
        quiet="barrier-moved loop-work-increased",
    ),
    "barriers_rolled": Edit(
        f"float v = 0; {_SHRINK} for (int k = 0; k < 8; k++) {{ {_TILE} SYNC }} y[i] = v;",
        quiet="barrier-moved",
    ),
    "barriers_merged": Edit(
        "[[if (n) { s[T] = x[i]; SYNC } else { s[T] = a; SYNC }|s[T] = n ? x[i] : a; SYNC]] y[i] = s[255 - T];"
    ),
    # Fences and atomics
    "fence_dropped": Edit("y[i] = a; [[__threadfence();|]] atomicExch(q, 1);", "fence-weakened"),
    "fence_narrowed": Edit(
        "y[i] = a; [[__threadfence_system();|__threadfence();]] atomicExch(q, 1);", "fence-weakened"
    ),
    "volatile_dropped": Edit("y[i] = *([[volatile|]] int*)q + a;", "fence-weakened"),
    "atomic_scope": Edit("[[atomicAdd|atomicAdd_block]](&y[q[i] ], a);", "fence-weakened"),
    "fence_widened": Edit("y[i] = a; [[__threadfence_block();|__threadfence();]] atomicExch(q, 1);"),
    "fences_rolled": Edit(f"{_SHRINK} for (int k = 0; k < 8; k++) {{ y[k * n + i] = a; __threadfence(); }}"),
    "trap_before_barrier": Edit(
        "[[|if (T == n) __trap();]] s[T] = x[i]; SYNC y[i] = s[255 - T];", quiet="barrier-moved"
    ),
    "assertion_before_barrier": Edit(
        "[[|assert(T < n || x[T] > 0);]] y[i] = a; if (m) SYNC q[i] = 1;", quiet="barrier-moved"
    ),
    "trap_and_split_barrier": Edit(
        "[[|if (T == n) __trap();]] y[i] = a; [[|if (T < m)]] SYNC q[i] = 1;", "barrier-moved"
    ),
    "plain_update": Edit("[[atomicAdd(&y[q[i] ], x[i]);|y[q[i] ] += x[i];]]", "atomic-lost"),
    "one_of_two_atomics": Edit(
        "atomicAdd(&q[0], i); [[atomicMax(&q[1], i);|q[1] = max(q[1], i);]]", "atomic-lost"
    ),
    "atomics_rolled": Edit(f"{_SHRINK} for (int k = 0; k < 8; k++) atomicAdd(&y[k * n + T], a);"),
    "atomics_gathered": Edit(
        "[[for (int k = T; k < n; k += 32) atomicAdd(y, x[k]);"
        "|float v = 0; for (int k = T; k < n; k += 32) v += x[k]; atomicAdd(y, v);]]"
    ),
    # Accumulation
    "last_term": Edit(
        "float v = 0; for (int k = 0; k < n; k++) v [[+=|=]] x[k * m + i] * a; y[i] = v;", "accumulation-lost"
    ),
    "last_integer": Edit(
        "int v = 0; for (int k = T; k < n; k += 32) v [[+=|=]] q[k]; y[i] = v;", "accumulation-lost"
    ),
    "last_of_eight": Edit(
        "float v = 0; for (int k = 0; k < 8; k++) v [[+=|=]] x[k * m + i]; y[i] = v;", "accumulation-lost"
    ),
    "last_half": Edit(
        "__half2 v = {}; for (int k = 0; k < n; k++) v [[+=|=]] ((__half2*)x)[k * m + i]; ((__half2*)y)[i] = v;",
        "accumulation-lost",
    ),
    "overwritten": Edit("y[i] [[+=|=]] a * x[i];", "accumulation-lost"),
    "overwritten_in_loop": Edit("for (int k = T; k < n; k += 64) y[k] [[+=|=]] x[k];", "accumulation-lost"),
    "reset_each_tile": Edit(
        "float v = 0; for (int k = 0; k < n; k++) { [[|v = 0;]]"
        " for (int j = 0; j < 4; j++) v += x[(k * 4 + j) * m + i]; } y[i] = v;",
        "accumulation-lost",
    ),
    "shuffle_sum": Edit(
        "float v = x[i]; for (int k = 16; k; k /= 2) v [[+=|=]] __shfl_down_sync(~0u, v, k); y[i] = v;",
        "accumulation-lost",
    ),
    "sum_unrolled": Edit(
        'float v = 0; _Pragma("[[unroll 1|unroll]]") for (int k = 0; k < 8; k++) v += x[k * m + i]; y[i] = v;'
    ),
    "sum_rolled": Edit(f"float v = 0; {_SHRINK} for (int k = 0; k < 8; k++) v += x[k * m + i]; y[i] = v;"),
    "maximum_unrolled": Edit(
        'int v = 0; _Pragma("[[unroll 1|unroll]]") for (int k = 0; k < 6; k++) v = max(v, q[k * m + i]); y[i] = v;'
    ),
    "sum_to_register": Edit(
        "[[for (int k = 0; k < n; k++) y[i] += x[k];|float v = y[i]; for (int k = 0; k < n; k++) v += x[k]; y[i] = v;]]"
    ),
    "sparse_row_bound": Edit(
        "float v = 0; for (int k = q[i]; k [[<|<=]] q[i + 1]; k++) v += x[k] * x[q[k] ]; y[i] = v;"
    ),
    "sums_joined": Edit(
        "float v = 0; int k = T; [[float w = 0; for (; k + 256 < n; k += 512) { v += x[k]; w += x[k + 256]; }"
        " if (k < n) v += x[k]; v += w;|for (; k < n; k += 256) v += x[k];]] y[i] = v;"
    ),
    "sum_outlined": Edit("float v = 0; for (int k = 0; k < n; k++) v = [[fmaf|mac]](x[k], a, v); y[i] = v;"),
    "emptied": Edit("[[if (i < n) y[i] = x[i];|]]", "kernel-emptied"),
    "one_output_less": Edit("y[i] = a; [[q[i] = n;|]]", "operation-removed", says="store to param2"),
    # Cost
    "second_load": Edit(
        "ROLLED for (int k = T; k < n; k += 64) y[k] = x[k] * [[a|q[k] ]];", "loop-work-increased"
    ),
    "barrier_in_loop": Edit(
        "ROLLED for (int k = 0; k < n; k++) { y[k * 256 + T] = x[k]; [[|SYNC]] }", "loop-work-increased"
    ),
    "scalar_copies": Edit(
        "[[((float2*)y)[i] = ((float2*)x)[i];|y[2 * i] = x[2 * i]; y[2 * i + 1] = x[2 * i + 1];]]",
        "access-narrowed",
    ),
    "wider_copies": Edit(
        "[[((float2*)y)[i] = ((float2*)x)[i];|((float4*)y)[i] = ((float4*)x)[i];]]", quiet="access-narrowed"
    ),
    "ldg_dropped": Edit("y[i] = [[__ldg(&x[i])|x[i] ]]; q[i] = x[i + n];", "readonly-load-lost"),
    "ldg_added": Edit("y[i] = [[x[i]|__ldg(&x[i])]];", quiet="readonly-load-lost"),
    "either_memory": Edit("s[T] = a; SYNC y[i] = ([[x|n ? x : s]])[m];", "generic-access-added"),
    "double_literal": Edit("y[i] = x[i] * [[0.3f|0.3]] + a;", "fp64-introduced"),
    "double_function": Edit("y[i] = [[sqrtf(x[i])|1 / sqrt((double)x[i])]];", "fp64-introduced"),
    "accurate_cosine": Edit("y[i] = [[__cosf|cosf]](x[i]);", quiet="fp64-introduced"),
    "printed": Edit(
        'y[i] = a; [[|printf("%f", x[i]);]]', "runtime-call-added", "fp64-introduced", says="printf"
    ),
    "asserted": Edit("[[|assert(n > 0);]] y[i] = a;", "runtime-call-added", says="assert"),
    "printed_already": Edit('printf("%d", n); y[i] = [[a|-a]];', quiet="runtime-call-added"),
    "runtime_divisor": Edit("q[i] = i / [[7|m]];", "division-introduced"),
    "float_divisor": Edit("y[i] = x[i] [[*|/]] a;", "division-introduced"),
    "other_constant_divisor": Edit("q[i] = i / [[8|7]];", quiet="division-introduced"),
    # Edits
    "slope": Edit(
        "float v = x[i]; y[i] = v > 0 ? v : [[0.2f|0.02f]] * v;", "constant-changed", says="0.2 -> 0.02"
    ),
    "epsilon": Edit("y[i] = rsqrtf(x[i] + [[1e-5f|1e-6f]]);", "constant-changed", says="1e-05 -> 1e-06"),
    "double_constant": Edit("((double*)y)[i] *= [[0.123|0.321]];", "constant-changed", says="0.123 -> 0.321"),
    "fill": Edit(
        "y[i] = fmaxf(a, i < n ? x[i] : [[-INFINITY|0.f]]);", "constant-changed", says="-inf -> 0.0"
    ),
    "start": Edit(
        "float v = [[-1e30f|0.f]]; for (int k = 0; k < n; k++) v = fmaxf(v, x[k]); y[i] = v;",
        "constant-changed",
        says="-1e+30 -> 0.0",
    ),
    "neighbour": Edit("y[i] = x[i + [[1|2]] ];", "constant-changed"),
    "stride": Edit("y[i] = x[i * [[3|5]] ];", "constant-changed"),
    "mask": Edit("q[i] &= [[63|127]];", "constant-changed", says="63 -> 127"),
    "lane_mask": Edit("y[i] = __shfl_xor_sync(~0u, x[i], [[16|8]]);", "constant-changed", says="16 -> 8"),
    "unrolled_constant": Edit(
        "for (int k = 0; k < 8; k++) y[k * n + i] = x[k * n + i] * [[1.5f|2.5f]];",
        "constant-changed",
        says="1.5 -> 2.5",
    ),
    "loop_bound": Edit(
        "ROLLED for (int k = T; k [[<|<=]] n; k += 64) y[k] = a;", "comparison-changed", says="<="
    ),
    "constant_off_by_one": Edit("if (T [[<|<=]] 100) y[T] = a;", "comparison-changed"),
    "float_test": Edit("float v = x[i]; y[i] = v [[>|>=]] a ? v : 0;", "comparison-changed", says=">="),
    "inverted": Edit("if (q[i] [[==|!=]] m) y[i] = a;", "comparison-changed"),
    "signedness": Edit("if ([[i < n|(unsigned)i < (unsigned)n]]) y[i] = a;", "comparison-changed"),
    "plus_to_minus": Edit("y[i] = x[i] [[+|-]] a;", "operation-changed"),
    "plus_to_times": Edit("y[i] = x[i] [[+|*]] a;", "operation-changed", says="add -> multiply"),
    "and_to_or": Edit("q[i] = q[i] [[&|^]] m;", "operation-changed"),
    "integer_minus": Edit("q[i] = q[i] [[+|-]] m;", "operation-changed"),
    "rounding": Edit("q[i] = [[__float2int_rn|__float2int_rz]](x[i]);", "operation-changed"),
    "other_atomic": Edit("[[atomicMax|atomicMin]](&q[i], m);", "operation-changed"),
    "sine_to_cosine": Edit("y[i] = [[__sinf|__cosf]](x[i]);", "operation-changed", says="sin -> cos"),
    "factor_dropped": Edit(
        "for (int k = 0; k < 8; k++) y[k * n + i] = [[0.25f *|]] tanhf(x[k * n + i]);",
        "operation-removed",
        says="0.25",
    ),
    "parameter_dropped": Edit("y[i] = [[a *|]] x[i] + y[i];", "operation-removed", says="param5"),
    "root_dropped": Edit(
        "float v = x[i]; y[i] = [[sqrtf|]](v * v + a);", "operation-removed", says="square root"
    ),
    "absolute_dropped": Edit("y[i] = [[fabsf|]](x[i]) + a;", "operation-removed"),
    "shift_dropped": Edit("y[i] = __expf(x[i] [[- a|]]);", "operation-removed"),
    "offset_dropped": Edit("y[i] = x[i [[+ m|]] ];", "operation-removed"),
    "input_dropped": Edit(
        "for (int k = T; k < n; k += 32) y[k] = x[k] * a [[+ __int_as_float(q[k])|]];", "operation-removed"
    ),
    "gather_dropped": Edit(
        "float v = 0; for (int k = T; k < n; k++) v += x[ [[q[k]|k]] ]; y[i] = v;",
        "operation-removed",
        says="param2 is no longer used",
    ),
    "wait_to_test": Edit(
        "[[while|if]] (!*(volatile int*)q); y[i] = x[i];", "operation-removed", says="loop on"
    ),
    "stride_loop_to_test": Edit(
        "[[for (; i < n; i += gridDim.x * blockDim.x)|if (i < n)]] y[i] = a * x[i];",
        "operation-removed",
        says="loop on",
    ),
    "one_trip_less": Edit(
        "float v = 0; for (int k = 0; k < [[6|5]]; k++) v += x[k * m + i]; y[i] = v;", "operation-removed"
    ),
    "both_to_either": Edit(
        "if (i < n [[&&|||]] blockIdx.y < m) y[i] = a;", "comparison-changed", says=" or "
    ),
    "other_component": Edit(
        "float4 v = ((float4*)x)[i]; ((float4*)y)[i] = make_float4(v.x * v.z, v.y * a, v.[[z|y]] + a, v.w - a);",
        "operand-changed",
    ),
    "sample_variance": Edit("y[i] = __fdividef(x[i], [[n|n - 1]]);", "constant-changed", says="param3 - 1"),
    "bound_of_a_branch": Edit(
        "float v = x[i]; if (v > [[20.f|10.f]]) v = erff(v) * expm1f(v); y[i] = v;",
        "constant-changed",
        says="20.0 -> 10.0",
    ),
    "inverted_branch": Edit(
        "float v = x[i]; if (i [[<|>=]] n) v = erff(v) * expm1f(v); y[i] = v;", "comparison-changed"
    ),
    "hash_step_dropped": Edit(
        "unsigned v = q[i] * m; [[v ^= v >> 13;|]] v *= n; q[i] = v ^ v >> 16;",
        "operation-removed",
        says="xor",
    ),
    "narrower_sum": Edit(
        "[[float|__half]] v = 0; for (int k = 0; k < n; k++) v += (decltype(v))((__half*)x)[k * m + i]; y[i] = v;",
        "precision-lowered",
        says="32 bits -> 16 bits",
    ),
    "narrower_atomic": Edit(
        "atomicAdd(([[float|__half2]]*)y + q[i], (([[float|__half2]]*)x)[i]);",
        "precision-lowered",
        says="32 bits -> 16 bits",
    ),
    "fast_sine": Edit("y[i] = [[sinf|__sinf]](x[i]);", "precision-lowered", says="sin and cos"),
    "fast_exponential": Edit("y[i] = [[expf|__expf]](x[i]);", "precision-lowered", says="exp"),
    "fast_quotient": Edit("y[i] = [[x[i] / a|__fdividef(x[i], a)]];", "precision-lowered", says="division"),
    "base_two": Edit("y[i] = [[expf|exp2f]](x[i] * a);", quiet="precision-lowered"),
    "accurate_sine": Edit("y[i] = [[__sinf|sinf]](x[i]);", quiet="precision-lowered"),
    "quotient_dropped": Edit("y[i / m] = x[i] [[/ a|]];", quiet="precision-lowered"),
    "previous_element": Edit("y[i] = x[i [[+|-]] 1];", "constant-changed"),
    "previous_address": Edit("y[i] = (x + i)[ [[1|-1]] ];", "constant-changed", says="4 -> -4"),
    "double_factor": Edit("y[i] = x[i] * [[0.344|0.344f]];", quiet="constant-changed"),
    "either_store": Edit(
        "ROLLED for (int k = T; k < n; k += 64) { [[|if (q[k] < 0) { y[k] = 0; continue; }]] y[k] = x[q[k] % m]; }",
        quiet="loop-work-increased",
    ),
    "packed_sum": Edit(
        "uint2 w = ((uint2*)q)[i]; float v = x[i] [[+ __uint_as_float(w.x << 16)|]],"
        " u = x[i + n] [[+ __uint_as_float(w.y & ~0xffffu)|]];"
        " ((uint2*)q)[i] = make_uint2(__float_as_uint(v), __float_as_uint(u));",
        "accumulation-lost",
    ),
    # Indices
    "row_offset": Edit("y[ [[(size_t)|]] q[i] * m + T] = a;", "index-narrowed", says="param4"),
    "thread_index": Edit(
        "y[ [[(size_t)|]] blockIdx.x * blockDim.x + T] = a;", "index-narrowed", says="blockDim.x"
    ),
    "constant_row": Edit("y[ [[(size_t)|]] blockIdx.x * 768 + T] = a;", "index-narrowed", says="* 768"),
    "row_tested_elsewhere": Edit(
        "[[long|int]] r = ([[long|int]])blockIdx.x * 768 + T; y[r] = a; if (r < n) q[T] = 1;",
        "index-narrowed",
    ),
    "row_tested_from_below": Edit(
        "[[long|int]] r = ([[long|int]])blockIdx.x * 768 + T; if (r >= n) y[r] = a;", "index-narrowed"
    ),
    "maximum_spelled_out": Edit(
        "double u = ((double*)y)[i], v = ((double*)q)[i]; ((double*)y)[i] = [[fmax(u, v)|u > v ? u : v]];",
        quiet="fp64-introduced",
    ),
    "bounded_tile": Edit("[[size_t|int]] r = [[(size_t)|]] blockIdx.x * 128 + T; if (r < n) y[r] = a;"),
    "assert_in_a_loop": Edit(
        "ROLLED for (int k = 0; k < n; k++) { [[|assert(k != m);]] y[k * 256 + T] = a; }",
        "runtime-call-added",
        "loop-work-increased",
    ),
    "entry_within_reach": Edit(
        "int last = q[7], v = 0; [[if (last > n)|]] v = ((volatile int*)q)[2]; y[i] = last > n ? v : 0;"
    ),
    "entry_reached_under_another_test": Edit(
        "int v = 0; if (m > 7) y[i + 1] = ((volatile int*)q)[7];"
        " [[if (n > 2)|]] v = ((volatile int*)q)[2]; y[i] = n > 2 ? v : 0;",
        "guard-removed",
    ),
    "entry_out_of_reach": Edit(
        "int last = q[1], v = 0; [[if (last > n)|]] v = ((volatile int*)q)[2]; y[i] = last > n ? v : 0;",
        "guard-removed",
    ),
    "row_in_a_loop": Edit(
        "float* row = y + [[(size_t)|]] blockIdx.x * m; for (int k = 0; k < n; k++) row[k] = a;",
        "index-narrowed",
    ),
    "one_of_two_rows": Edit(
        "[[long|int]] r = gridDim.x - blockIdx.x - 1; float v = y[(int)r * m + T]; SYNC y[r * m + n] = v;",
        "index-narrowed",
    ),
    "buffers_merged": Edit(
        "for (int k = 0; k < 4; k++) { if (blockIdx.y * 4 + k >= n) break; float* t = s [[+ k % 2 * 128|]];"
        " t[T] = x[k * m + T]; SYNC y[k * m + T] = t[127 - T]; }"
    ),
    "row_widened": Edit("y[ [[|(size_t)]] q[i] * m + T] = a;"),
    "small_product": Edit("y[ [[(size_t)|]] threadIdx.y * blockDim.x + T] = a;"),
    "rows_rolled": Edit(f"{_SHRINK} for (int k = 0; k < n; k++) y[blockIdx.x * m + k * 256 + T] = a;"),
    "moved_above_acquire": Edit(
        "[[|float v = y[i]; y[i + n] = 0;]] while (!atomicAdd(q, 0)); __threadfence();"
        " [[float v = y[i]; y[i + n] = 0;|]] q[i + 1] = v;",
        "fence-weakened",
        says="before the acquire",
    ),
    "pointer_stays": Edit(
        "ROLLED for (int k = 0; k < n; k++) { y[k * 256 + T] = *(volatile float*)x; [[x += m;|]] }",
        "operation-removed",
        says="no longer depends on the loop counter",
    ),
    "clamp_added": Edit("y[i] = [[x[i]|fminf(x[i], 6.f)]];", "operation-added", "operation-removed"),
    "other_axis": Edit("y[i] = x[threadIdx.[[x|y]] ];", "operand-changed", says="threadIdx.x -> threadIdx.y"),
    "other_array": Edit("q[i] = [[x|y]][i];", "operand-changed", says="param1 -> param0"),
    "other_leading_size": Edit("y[i] = x[blockIdx.y * [[n|m]] + i];", "operand-changed"),
    "other_variable": Edit("y[i] = [[gain|bias]] * a;", "operand-changed", says="gain -> bias"),
    "quotient_inverted": Edit("y[i] = [[__fdividef(x[i], a)|__fdividef(a, x[i])]];", "operand-changed"),
    "arms_swapped": Edit("y[i] = q[i] > m ? [[a : 1.f|1.f : a]];", "comparison-changed"),
    "table_of_doubles": Edit("((double*)y)[i] = poly[T & 3];", "data-changed", says="poly[2]: 0.07 -> 0.7"),
    "initial_value": Edit("q[i] = limits[m];", "data-changed", says="6 -> 60"),
    "other_table": Edit("q[i] = steps[T & 3];", quiet="data-changed"),
    # Tests that an access may lose, and their near misses
    "fewer_alternatives": Edit("if (i < n [[or m > 7|]]) y[i] = a;", quiet="guard-removed"),
    "all_alternatives": Edit("if (i < n) [[if (q[i] or m > 7)|]] y[i] = x[i + 1];", "guard-removed"),
    "part_of_an_alternative": Edit("if (m > 7 or (i > 2 [[&& i < n|]])) y[i] = a;", "guard-removed"),
    "alternative_inverted": Edit("if ([[m or i < n|!m]]) y[i] = x[i];", "guard-removed"),
    "empty_range": Edit(
        "y[T + 32] = *(float*)q; [[if (x == (float*)q) return;|]] y[T] = x[T];", "guard-removed"
    ),
    "alignment": Edit(
        "[[if ((size_t)x == ((size_t)x & ~15ull))|]] ((float4*)y)[i] = ((float4*)x)[i];", "guard-removed"
    ),
    "in_place_apart": Edit(
        "[[if (y == x) ROLLED for (; i < n; i += m) y[i] = sqrtf(x[i]); else|]]"
        " ROLLED for (; i < n; i += m) y[i] += sqrtf(x[i]);",
        "guard-removed",
    ),
    "pointer_chosen_by_words": Edit(
        "auto start = (const float4*)x"
        " + (((size_t)blockIdx.z * m + blockIdx.y) * (size_t)n + (int)blockIdx.x * 64) * 10;"
        " for (int j = 0; j < 4; j++) { const int at = T + j * 128, ok = at / 16 < (int)a && at % 16 < 10;"
        ' asm volatile("{.reg .pred p; setp.ne.s32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16;}"'
        ' :: "r"(at * 16), "l"([[|!ok ? start :]] start + (at / 16 * 10 + at % 16)), "r"(ok)); }',
        quiet="index-narrowed",
    ),
}


def sources(side):
    """0 for before the edits, 1 for after. In two files, since ptxas 13.5 crashes on the whole for sm_80."""
    kernels = [SIGNATURE.format(name=name, body=edit.body) for name, edit in EDITS.items()]
    halves = ("\n".join([PRELUDE, *half]) for half in (kernels[:55], kernels[55:]))
    return [re.sub(r"\[\[(.*?)\|(.*?)\]\]", lambda match: match[1 + side], half) for half in halves]
