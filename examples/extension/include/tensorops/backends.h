// The ops that are not generated, for each backend. All pointers are to host memory.
#pragma once

#include "tensorops/ir.h"

namespace tensorops::cpu {

// Row-major: a is rows by inner, and b is inner by columns.
void matmul(const double* a, const double* b, double* out, Size rows, Size inner, Size columns);
double total(const double* x, Size count);

}  // namespace tensorops::cpu

namespace tensorops::cuda {

bool built();
bool has_device();

void interpret(const ir::Program& program, const double* x, const double* y, double* out, Size count);
void matmul(const double* a, const double* b, double* out, Size rows, Size inner, Size columns);
double total(const double* x, Size count);

}  // namespace tensorops::cuda
