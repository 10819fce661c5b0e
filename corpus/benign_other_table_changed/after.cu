__device__ int version[2] = {3, 4};
__constant__ float taps[4] = {0.125f, 0.375f, 0.375f, 0.125f};
__device__ int calls;
__global__ void filter(float* y) {
  y[threadIdx.x] *= taps[threadIdx.x & 3];
  calls = 1;
}
