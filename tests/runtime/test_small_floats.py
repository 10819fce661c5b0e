"""Conversions to and from floats of 8 and 4 bits. The oracle is CUDA's own integer code, which sm_80 gets instead."""

import numpy as np
import pytest

from tests import nvidia
from tests.runtime.builds import launch, outputs

SOURCE = """
#include <cuda_fp8.h>
#include <cuda_fp4.h>
template <class To, class From> __device__ unsigned as(From from) {
  const To to(from);
  unsigned bits = 0;
  memcpy(&bits, &to, sizeof to);
  return bits;
}
template <class Pair> __device__ unsigned widened(unsigned bits) {
  Pair pair;
  pair.__x = bits;
  const float2 both(pair);
  return isnan(both.x) || isnan(both.y) ? 1 : __float_as_uint(both.x) ^ __float_as_uint(both.y) >> 12;
}
extern "C" __global__ void convert(unsigned* out, const unsigned* in) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float x = __uint_as_float(in[i]), y = __uint_as_float(in[i ^ 77]);
  const float4 four = {x, y, -x, 3 * y};
  const unsigned both = i % 256 | (i * 37 + i / 256) % 256 << 8;
  const unsigned found[] = {
    as<__nv_fp8x4_e4m3>(four), as<__nv_fp8x4_e5m2>(four), as<__nv_fp4x4_e2m1>(four), as<__nv_fp8x4_e8m0>(four),
    as<__nv_fp8x2_e4m3>(__floats2half2_rn(x, y)), as<__nv_fp8x2_e5m2>(__floats2half2_rn(x, y)),
    __nv_cvt_float_to_e8m0(x, __NV_SATFINITE, cudaRoundZero), widened<__nv_fp8x2_e4m3>(both),
    widened<__nv_fp8x2_e5m2>(both), widened<__nv_fp4x2_e2m1>(both), widened<__nv_fp8x2_e8m0>(both)};
  for (int k = 0; k < 11; ++k) out[11 * i + k] = found[k];
}
"""


def converted(arch):
    """Of every tie of every format, with its neighbours."""
    grid = np.ldexp(1 + np.arange(16) / 16, np.arange(-19, 18)[:, None]).ravel()
    special = [0, np.inf, np.nan, 1e-42, 2.0**-127, 3e38, 1e10]
    bits = np.append(grid, special).astype(np.float32).view(np.uint32)
    values = np.resize(np.concatenate([bits, bits + 1, bits[:-7] - 1, bits | 1 << 31]), 2560)
    launches = launch("convert", "out", "x", grid=10, block=256, out=np.zeros(11 * 2560, np.uint32), x=values)
    return outputs(nvidia.cubin(SOURCE, arch), launches)["out"].reshape(-1, 11)


@pytest.mark.parametrize("arch", ["sm_90", "sm_120a"])
def test_the_instructions_agree_with_cudas_integer_code(arch):
    listing = nvidia.run("cuobjdump", "-sass", nvidia.cubin(SOURCE, arch)).stdout
    assert "E4M3.F32.PACK_AB_MERGE_C" in listing
    assert ("E2M1" in listing) == (arch == "sm_120a")
    np.testing.assert_array_equal(converted(arch), converted("sm_80"))
