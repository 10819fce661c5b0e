__global__ void scatter(float* grad, int* peak, const float* g, const int* ids) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int id = ids[i];
  atomicAdd(&grad[id], g[i]);
  atomicMax(&peak[id], i);
}
