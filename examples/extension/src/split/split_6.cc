// Placeholder: generate_split overwrites this. As it stands it registers no op, and the selftest fails.
#include "tensorops/ops.h"

template <>
void tensorops::register_split<6>() {}
