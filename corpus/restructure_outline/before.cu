__device__ __forceinline__ void deposit(float* sums, unsigned* count, float v, int i, int n) {
  if (i < n) {
    atomicAdd(&sums[i & 15], v);
    atomicAdd(count, 1u);
  }
}
__global__ void tally(float* sums, unsigned* count, const float* x, int n) {
  __shared__ float t[128];
  t[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  deposit(sums, count, t[127 - threadIdx.x], threadIdx.x, n);
}
