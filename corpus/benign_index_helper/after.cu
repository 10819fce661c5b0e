__device__ inline int global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__global__ void gather(float* __restrict__ out, const float* __restrict__ table, const int* __restrict__ ids, int n) {
  int i = global_index();
  if (i >= n) return;
  int id = ids[i];
  float v = 0.0f;
  if (id >= 0) v = table[id];
  out[i] = v;
}
