// Checks shapes and picks a backend: "cpu", "ir" (the IR, on the CPU), "cuda", or "auto".
#pragma once

#include <string>
#include <vector>

#include "tensorops/ops.h"

namespace tensorops {

using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;

void register_ops();

Vector elementwise(const Op& op, const Vector& x, const Vector& y, const std::string& backend);
Matrix matmul(const Matrix& a, const Matrix& b, const std::string& backend);
double total(const Vector& x, const std::string& backend);

}  // namespace tensorops
