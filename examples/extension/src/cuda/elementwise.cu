// One kernel runs every generated op, from its IR.
#include "buffer.cuh"
#include "tensorops/evaluate.h"

namespace tensorops::cuda {

bool built() { return true; }

bool has_device() {
  int devices = 0;
  return cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0;
}

__global__ void interpret_kernel(ir::Program program, const double* x, const double* y, double* out,
                                 Size count) {
  const Size i = thread_index();
  if (i < count) out[i] = ir::evaluate(program, x[i], y[i]);
}

void interpret(const ir::Program& program, const double* x, const double* y, double* out, Size count) {
  const Buffer xs(x, count), ys(y, count), result(count);
  interpret_kernel<<<blocks_for(count), kThreads>>>(program, xs.data(), ys.data(), result.data(), count);
  result.read(out);
}

}  // namespace tensorops::cuda
