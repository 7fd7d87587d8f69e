#include "onnxruntime_config.h"

const char* version(void) { return ORT_BUILD_INFO; }
