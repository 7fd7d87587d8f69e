// What the IR means. The host and the device compile the same text.
#pragma once

#include <math.h>

#include "tensorops/ir.h"

namespace tensorops::ir {

#ifdef __CUDACC__
__host__ __device__
#endif
inline double evaluate(const Program& program, double x, double y) {
  double values[Program::kCapacity] = {};
  for (int i = 0; i < program.size; ++i) {
    const Instruction& instruction = program.instructions[i];
    const double a = values[instruction.a], b = values[instruction.b];
    double& out = values[i];
    switch (instruction.code) {
      case Code::X: out = x; break;
      case Code::Y: out = y; break;
      case Code::Constant: out = instruction.constant; break;
      case Code::Add: out = a + b; break;
      case Code::Sub: out = a - b; break;
      case Code::Mul: out = a * b; break;
      case Code::Div: out = a / b; break;
      case Code::Max: out = fmax(a, b); break;
      case Code::Min: out = fmin(a, b); break;
      case Code::Neg: out = -a; break;
      case Code::Abs: out = fabs(a); break;
      case Code::Cos: out = cos(a); break;
      case Code::Exp: out = exp(a); break;
      case Code::Log: out = log(a); break;
      case Code::Sin: out = sin(a); break;
      case Code::Sqrt: out = sqrt(a); break;
      case Code::Tanh: out = tanh(a); break;
    }
  }
  return values[program.result];
}

}  // namespace tensorops::ir
