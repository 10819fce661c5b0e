__global__ void quantise(int* __restrict__ y, const int* __restrict__ x, const int* __restrict__ zero, int limit) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int z = zero[i];
  int v = x[i];
  y[i] = min((v >> 4) + z, limit);
}
