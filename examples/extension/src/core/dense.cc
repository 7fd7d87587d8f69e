#include "tensorops/backends.h"

namespace tensorops::cpu {

void matmul(const double* a, const double* b, double* out, Size rows, Size inner, Size columns) {
  for (Size row = 0; row < rows; ++row) {
    for (Size column = 0; column < columns; ++column) {
      double sum = 0;
      for (Size k = 0; k < inner; ++k) sum += a[row * inner + k] * b[k * columns + column];
      out[row * columns + column] = sum;
    }
  }
}

double total(const double* x, Size count) {
  double sum = 0;
  for (Size i = 0; i < count; ++i) sum += x[i];
  return sum;
}

}  // namespace tensorops::cpu
