__global__ void normalise(float* __restrict__ y, const float* __restrict__ x, const float* __restrict__ stats) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float mean = stats[2 * blockIdx.x];
  float variance = stats[2 * blockIdx.x + 1];
  y[i] = (x[i] - mean) * rsqrtf(variance + 1e-5f);
}
