// Registers count_nonzero, any and all as having no derivative, since they give integers or bools.
#include "glue/autograd/autograd.h"

namespace dimwise {

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate(library, {"count_nonzero", "any", "all"}, {});
}

}  // namespace dimwise
