// The IR: a formula as a straight line of instructions, which the CPU and the GPU can both interpret.
#pragma once

#include "tensorops/ops.h"

namespace tensorops::ir {

enum class Code { X, Y, Constant, Add, Sub, Mul, Div, Max, Min, Neg, Abs, Cos, Exp, Log, Sin, Sqrt, Tanh };

// The position of the instruction that computes it.
using Value = int;

struct Instruction {
  Code code;
  Value a, b;
  double constant;
};

struct Program {
  static constexpr int kCapacity = 64;

  Value emit(Code code, Value a = 0, Value b = 0);
  Value constant(double value);

  Instruction instructions[kCapacity];
  int size;
  Value result;
};

using Lowering = Value (*)(Program& program, Value x, Value y);

struct Registration {
  Registration(const char* name, Lowering lowering);
};

Program lower(const char* name);
void interpret(const Program& program, const double* x, const double* y, double* out, Size count);

}  // namespace tensorops::ir
