// The CUDA backend of a build without WITH_GPU.
#include <stdexcept>

#include "tensorops/backends.h"

namespace tensorops::cuda {

[[noreturn]] static void refuse() { throw std::runtime_error("tensorops was built without WITH_GPU"); }

bool built() { return false; }
bool has_device() { return false; }

void interpret(const ir::Program&, const double*, const double*, double*, Size) { refuse(); }
void matmul(const double*, const double*, double*, Size, Size, Size) { refuse(); }
double total(const double*, Size) { refuse(); }

}  // namespace tensorops::cuda
