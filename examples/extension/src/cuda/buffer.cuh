// Device memory, and the launch shape that the kernels share.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>

#include "tensorops/backends.h"

namespace tensorops::cuda {

constexpr unsigned kThreads = 256;

// At least one, since an empty grid is an error.
inline unsigned blocks_for(Size count) { return static_cast<unsigned>(count / kThreads + 1); }

__device__ inline Size thread_index() { return Size{blockIdx.x} * blockDim.x + threadIdx.x; }

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

class Buffer {
 public:
  explicit Buffer(Size count) : bytes_(count * sizeof(double)) { check(cudaMalloc(&data_, bytes_)); }
  Buffer(const double* host, Size count) : Buffer(count) {
    check(cudaMemcpy(data_, host, bytes_, cudaMemcpyHostToDevice));
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { cudaFree(data_); }

  double* data() const { return data_; }

  // Waits for the kernel before it, and reports a launch that failed.
  void read(double* host) const {
    check(cudaGetLastError());
    check(cudaMemcpy(host, data_, bytes_, cudaMemcpyDeviceToHost));
  }

 private:
  Size bytes_;
  double* data_ = nullptr;
};

}  // namespace tensorops::cuda
