// Each element as a share of the sum of all.
__global__ void grid_shares(float* total, float* y, const float* x, int rows, int cols) {
  const int top = blockIdx.y * blockDim.y + threadIdx.y, left = blockIdx.x * blockDim.x + threadIdx.x;
  for (int r = top; r < rows; r += gridDim.y * blockDim.y) {
    float v = 0;
    for (int c = left; c < cols; c += gridDim.x * blockDim.x) v += x[r * cols + c];
    for (int step = 16; step; step /= 2) v += __shfl_down_sync(~0u, v, step);
    if (threadIdx.x % 32 == 0) atomicAdd(total, v);
  }
  __syncthreads();
  for (int r = top; r < rows; r += gridDim.y * blockDim.y)
    for (int c = left; c < cols; c += gridDim.x * blockDim.x) y[r * cols + c] = x[r * cols + c] / *total;
}
