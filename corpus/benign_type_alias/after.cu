using real = float;
__global__ void rowdot(real* __restrict__ y, const real* __restrict__ m, const real* __restrict__ x, int n) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  real sum = 0.0f;
#pragma unroll 1
  for (int k = 0; k < n; ++k) sum += m[row * n + k] * x[k];
  y[row] = sum;
}
