__device__ __forceinline__ void block_sync() { __syncthreads(); }
__global__ void smooth(float* y, const float* x, int steps) {
  __shared__ float t[128];
  float acc = 0.0f;
#pragma unroll 1
  for (int s = 0; s < steps; ++s) {
    t[threadIdx.x] = x[s * 128 + threadIdx.x];
    block_sync();
    acc += t[127 - threadIdx.x];
    block_sync();  // readers finish before the next write
  }
  y[threadIdx.x] = acc;
}
