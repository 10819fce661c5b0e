__global__ void rowmax(float* out, const float* x, int n) {
  float best = -1e30f;
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 32) best = fmaxf(best, x[i]);
#pragma unroll
  for (int lane = 16; lane > 0; lane >>= 1) best = fmaxf(best, __shfl_xor_sync(0xffffffffu, best, lane));
  out[threadIdx.x] = best;
}
