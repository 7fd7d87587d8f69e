#include <vector>

#include "tensorops/ops.h"

namespace tensorops {

static std::vector<Op> ops;

void add_op(const Op& op) { ops.push_back(op); }
Size op_count() { return ops.size(); }
Op op_at(Size index) { return ops.at(index); }

int split_of(const char* name) {
  unsigned hash = 0;
  for (; *name; ++name) hash = (hash * 31 + static_cast<unsigned char>(*name)) % 65521;
  return hash % kSplits;
}

}  // namespace tensorops
