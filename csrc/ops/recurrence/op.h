#pragma once

#include "glue/call/meta.h"

namespace dimwise {

// A recurrence's `b`, expanded to the result's shape where `a` has more of it.
Tensor terms_of_recurrence(const Tensor& a, const Tensor& b);

}  // namespace dimwise
