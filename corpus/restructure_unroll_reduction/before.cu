__global__ void total(float* out, const float* in, int n) {
  __shared__ float part[256];
  int t = threadIdx.x;
  int i = blockIdx.x * 256 + t;
  part[t] = i < n ? in[i] : 0.0f;
  __syncthreads();
#pragma unroll 1
  for (int step = 128; step > 0; step >>= 1) {
    if (t < step) part[t] += part[t + step];
    __syncthreads();  // the level is complete
  }
  if (t == 0) out[blockIdx.x] = part[0];
}
