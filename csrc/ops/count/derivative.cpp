// Counts are integers, and have no derivative.
#include "glue/autograd/autograd.h"

namespace dimwise {

TORCH_LIBRARY_IMPL(dimwise, Autograd, library) {
  differentiate(library, {"count_nonzero", "any", "all"}, {});
}

}  // namespace dimwise
