__global__ void smooth(float* y, const float* x, int steps) {
  __shared__ float t[128];
  float acc = 0.0f;
#pragma unroll 2
  for (int s = 0; s < steps; ++s) {
    t[threadIdx.x] = x[s * 128 + threadIdx.x];
    __syncthreads();
    acc += t[127 - threadIdx.x];
    __syncthreads();  // readers finish before the next write
  }
  y[threadIdx.x] = acc;
}
