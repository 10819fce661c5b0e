__global__ void negate(int* y) { y[threadIdx.x] = -y[threadIdx.x]; }
__global__ void fill(float* y, float v) { y[threadIdx.x] = v; }
