__global__ void normalise(float* y, const float* x, const float* stats) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float mean = stats[2 * blockIdx.x];
  float variance = stats[2 * blockIdx.x + 1];
  y[i] = (x[i] - mean) * rsqrtf(variance + 1e-5f);
}
