__global__ void brighten(float* image, float gain, int width, int height) {
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  if (x < width && y < height) image[y * width + x] *= gain;
}
