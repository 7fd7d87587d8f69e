#include <patchlevel.h>
#include <small_nccl.h>

const char* version(void) { return PADDLE_VERSION; }

int nccl_version(void) { return NCCL_VERSION_CODE; }

int python_minor(void) { return PY_MINOR_VERSION; }
