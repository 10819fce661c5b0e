__global__ void brighten(float* image, float gain, int width, int height) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (y < height && x < width) image[y * width + x] *= gain;
}
