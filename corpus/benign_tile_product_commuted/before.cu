__global__ void product(float* c, const float* a, const float* b, int n) {
  __shared__ float ta[8][8], tb[8][8];
  int tx = threadIdx.x, ty = threadIdx.y;
  int row = blockIdx.y * 8 + ty, col = blockIdx.x * 8 + tx;
  float sum = 0.0f;
#pragma unroll 1
  for (int k0 = 0; k0 < n; k0 += 8) {
    ta[ty][tx] = a[row * n + k0 + tx];
    tb[ty][tx] = b[(k0 + ty) * n + col];
    __syncthreads();  // the tiles are loaded
    float dot = 0.0f;
#pragma unroll
    for (int k = 0; k < 8; ++k) dot += ta[ty][k] * tb[k][tx];
    sum += dot;
    __syncthreads();  // the tiles are free
  }
  c[row * n + col] = sum;
}
