__global__ void fill(float* y, float v) { y[threadIdx.x] = v; }
__global__ void negate(int* y) { y[threadIdx.x] = -y[threadIdx.x]; }
