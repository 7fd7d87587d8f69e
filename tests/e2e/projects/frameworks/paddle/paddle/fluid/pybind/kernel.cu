#include "ops.h"
#include "paddle/phi/api.h"

__global__ void fill(int* out) { *out = FIRST_OP; }

extern "C" int first_op() { return FIRST_OP; }
