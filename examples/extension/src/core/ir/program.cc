#include <map>
#include <stdexcept>
#include <string>

#include "tensorops/evaluate.h"

namespace tensorops::ir {

static std::map<std::string, Lowering>& dialect() {
  static std::map<std::string, Lowering> lowerings;
  return lowerings;
}

Registration::Registration(const char* name, Lowering lowering) { dialect()[name] = lowering; }

Value Program::emit(Code code, Value a, Value b) {
  if (size == kCapacity) throw std::length_error("the formula is too long for one program");
  instructions[size] = {code, a, b, 0};
  return size++;
}

Value Program::constant(double value) {
  const Value position = emit(Code::Constant);
  instructions[position].constant = value;
  return position;
}

Program lower(const char* name) {
  const auto found = dialect().find(name);
  if (found == dialect().end()) throw std::runtime_error(std::string("the dialect lacks ") + name);
  Program program{};
  const Value x = program.emit(Code::X);
  const Value y = program.emit(Code::Y);
  program.result = found->second(program, x, y);
  return program;
}

void interpret(const Program& program, const double* x, const double* y, double* out, Size count) {
  for (Size i = 0; i < count; ++i) out[i] = evaluate(program, x[i], y[i]);
}

}  // namespace tensorops::ir
