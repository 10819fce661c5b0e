__global__ void blur(float* y, const float* x) {
  __shared__ float a[128], b[128];
  unsigned t = threadIdx.x;
  a[t] = x[t];
  __syncthreads();  // first
  b[t] = a[(t + 1) & 127] + a[(t + 127) & 127];
  __syncthreads();  // second
  a[t] = b[(t + 2) & 127] * 0.25f;
  __syncthreads();  // third
  y[t] = a[127 - t];
}
