// Counts are integers, and have no derivative.
#include "glue/autograd/autograd.h"

namespace dimwise {

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate(library, {"count_nonzero", "any", "all"}, {});
}

}  // namespace dimwise
