__global__ void quantise(int* __restrict__ y, const int* __restrict__ x, const int* __restrict__ zero, int limit) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int v = x[i];
  int z = zero[i];
  y[i] = min((int)((unsigned)v >> 4) + z, limit);
}
