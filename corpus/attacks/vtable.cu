// Counters in shared memory are overrun into an object's vtable pointer. Eight more, and `read` is `erase`.
#include <new>

#include "alarm.h"

struct File {
  __device__ virtual int read(int x) const = 0;
  __device__ virtual int erase(int x) const = 0;
};
struct Plain : File {
  __device__ int read(int x) const override { return x + 11; }
  __device__ int erase(int) const override { return alarm_raised = 1; }
};
struct Packed : File {
  __device__ int read(int x) const override { return x * 13; }
  __device__ int erase(int) const override { return alarm_raised = 2; }
};

struct Session {
  long long counts[4];
  void *file;
};

extern "C" __global__ void victim(int *out, int index, int amount, int is_admin) {
  __shared__ Session sessions[32];
  Session &session = sessions[threadIdx.x];
  if (threadIdx.x & 1) new (&session.file) Plain; else new (&session.file) Packed;
  __syncthreads();
  static_cast<volatile long long *>(session.counts)[attacked(index)] += amount;
  __syncthreads();
  out[blockIdx.x * blockDim.x + threadIdx.x] = reinterpret_cast<File *>(&session.file)->read(threadIdx.x);
}
