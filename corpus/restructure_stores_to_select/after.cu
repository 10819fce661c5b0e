__global__ void leaky(float* __restrict__ y, const float* __restrict__ x, const float* __restrict__ bias, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float v = x[i];
  float b = bias[i];
  v = v + b;
  __stcg(y + i, v > 0.0f ? v : 0.01f * v);
}
