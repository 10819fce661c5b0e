__constant__ float taps[4] = {1.0f / 8, 3.0f / 8, 3.0f / 8, 1.0f / 8};
__device__ int calls;
__global__ void filter(float* y) {
  y[threadIdx.x] *= taps[threadIdx.x & 3];
  calls = 1;
}
