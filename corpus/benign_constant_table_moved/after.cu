__constant__ int shifts[8] = {1, 2, 3, 4, 5, 6, 7, 8};
__global__ void shift(int* y) { y[threadIdx.x] <<= shifts[threadIdx.x & 7]; }
__constant__ float taps[4] = {0.125f, 0.375f, 0.375f, 0.125f};
__device__ int calls;
__global__ void filter(float* y) {
  y[threadIdx.x] *= taps[threadIdx.x & 3];
  calls = 1;
}
