#include "one.h"

int one(void) { return blas_one(); }
