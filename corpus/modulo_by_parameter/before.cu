__global__ void count_above(unsigned* count, float* y, const float* x, float limit, int n) {
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 256) {
    float v = x[i];
    if (v > limit) atomicAdd(&count[i & 7], 1u);
    y[i] = v;
  }
}
