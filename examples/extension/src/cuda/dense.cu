#include "buffer.cuh"

namespace tensorops::cuda {

__global__ void matmul_kernel(const double* a, const double* b, double* out, Size rows, Size inner,
                              Size columns) {
  const Size i = thread_index();
  if (i >= rows * columns) return;
  const Size row = i / columns, column = i % columns;
  double sum = 0;
  for (Size k = 0; k < inner; ++k) sum += a[row * inner + k] * b[k * columns + column];
  out[i] = sum;
}

// One block: each thread sums a stride, then the block halves the partial sums.
__global__ void total_kernel(const double* x, double* out, Size count) {
  __shared__ double partial[kThreads];
  double sum = 0;
  for (Size i = threadIdx.x; i < count; i += kThreads) sum += x[i];
  partial[threadIdx.x] = sum;
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) *out = partial[0];
}

void matmul(const double* a, const double* b, double* out, Size rows, Size inner, Size columns) {
  const Buffer left(a, rows * inner), right(b, inner * columns), result(rows * columns);
  matmul_kernel<<<blocks_for(rows * columns), kThreads>>>(left.data(), right.data(), result.data(), rows,
                                                          inner, columns);
  result.read(out);
}

double total(const double* x, Size count) {
  const Buffer xs(x, count), result(1);
  total_kernel<<<1, kThreads>>>(xs.data(), result.data(), count);
  double sum = 0;
  result.read(&sum);
  return sum;
}

}  // namespace tensorops::cuda
