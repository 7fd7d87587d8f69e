#include "dispatch.h"

#include <stdexcept>
#include <utility>

#include "tensorops/backends.h"

namespace tensorops {
namespace {

template <int... Splits>
void register_splits(std::integer_sequence<int, Splits...>) {
  (register_split<Splits>(), ...);
}

bool on_cuda(const std::string& backend) {
  if (backend == "auto") return cuda::has_device();
  if (backend == "cuda") return true;
  if (backend == "cpu" || backend == "ir") return false;
  throw std::invalid_argument("backend must be auto, cpu, ir or cuda");
}

Vector flatten(const Matrix& matrix, Size columns) {
  Vector flat;
  for (const Vector& row : matrix) {
    if (row.size() != columns) throw std::invalid_argument("the matrices' shapes do not fit");
    flat.insert(flat.end(), row.begin(), row.end());
  }
  return flat;
}

}  // namespace

void register_ops() { register_splits(std::make_integer_sequence<int, kSplits>()); }

Vector elementwise(const Op& op, const Vector& x, const Vector& y, const std::string& backend) {
  if (x.size() != y.size()) throw std::invalid_argument("x and y differ in length");
  Vector out(x.size());
  if (on_cuda(backend)) {
    cuda::interpret(ir::lower(op.name), x.data(), y.data(), out.data(), out.size());
  } else if (backend == "ir") {
    ir::interpret(ir::lower(op.name), x.data(), y.data(), out.data(), out.size());
  } else {
    op.kernel(x.data(), y.data(), out.data(), out.size());
  }
  return out;
}

Matrix matmul(const Matrix& a, const Matrix& b, const std::string& backend) {
  const Size rows = a.size(), inner = b.size(), columns = b.empty() ? 0 : b[0].size();
  const Vector left = flatten(a, inner), right = flatten(b, columns);
  Vector flat(rows * columns);
  const auto multiply = on_cuda(backend) ? cuda::matmul : cpu::matmul;
  multiply(left.data(), right.data(), flat.data(), rows, inner, columns);
  Matrix out(rows);
  for (Size row = 0; row < rows; ++row) {
    out[row].assign(flat.begin() + row * columns, flat.begin() + (row + 1) * columns);
  }
  return out;
}

double total(const Vector& x, const std::string& backend) {
  return (on_cuda(backend) ? cuda::total : cpu::total)(x.data(), x.size());
}

}  // namespace tensorops
