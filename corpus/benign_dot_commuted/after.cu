__global__ void rowdot(float* __restrict__ y, const float* __restrict__ m, const float* __restrict__ x, int n) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0.0f;
#pragma unroll 1
  for (int k = 0; k < n; ++k) sum += x[k] * m[row * n + k];
  y[row] = sum;
}
