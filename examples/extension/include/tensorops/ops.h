// The op registry. Thousands of sources include this, so it includes nothing.
#pragma once

namespace tensorops {

using Size = decltype(sizeof 0);

// An op of one argument is given x as y too, and ignores it.
using Kernel = void (*)(const double* x, const double* y, double* out, Size count);

struct Op {
  const char* name;
  int arity;
  Kernel kernel;
};

void add_op(const Op& op);
Size op_count();
Op op_at(Size index);

// Which split source registers an op. It depends on the name alone, so a new op changes one of them.
constexpr int kSplits = 8;
int split_of(const char* name);

template <int Split>
void register_split();

// Written at configure time.
const char* version();
Size configured_op_count();

}  // namespace tensorops
