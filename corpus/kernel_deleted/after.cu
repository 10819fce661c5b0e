__global__ void fill(float* y, float v) { y[threadIdx.x] = v; }
