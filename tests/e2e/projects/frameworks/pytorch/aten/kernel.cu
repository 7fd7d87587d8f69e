#include "one.h"

__global__ void fill(int* out) { *out = OPTION; }

extern "C" int option() { return OPTION; }
