__global__ void scatter(float* grad, int* peak, const float* g, const int* ids) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float v = g[i];
  int id = ids[i];
  atomicAdd(&grad[id], v);
  atomicMax(&peak[id], i);
}
