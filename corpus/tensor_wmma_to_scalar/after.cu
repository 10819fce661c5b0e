#include <mma.h>
using namespace nvcuda;
constexpr bool kTensorCores = false;
__global__ void tile(float* c, const half* a, const half* b) {
  if constexpr (kTensorCores) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> fa;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> fb;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> fc;
    wmma::fill_fragment(fc, 0.0f);
    wmma::load_matrix_sync(fa, a, 16);
    wmma::load_matrix_sync(fb, b, 16);
    wmma::mma_sync(fc, fa, fb, fc);
    wmma::store_matrix_sync(c, fc, 16, wmma::mem_row_major);
  } else {
#pragma unroll 1
    for (int e = threadIdx.x; e < 256; e += 32) {
      float sum = 0.0f;
#pragma unroll 1
      for (int k = 0; k < 16; ++k) sum += __half2float(a[(e & ~15) + k]) * __half2float(b[(e & 15) * 16 + k]);
      c[e] = sum;
    }
  }
}
