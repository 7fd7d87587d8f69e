#include "onnxruntime_config.h"
#include "small.h"

int one(void) { return ONE; }
