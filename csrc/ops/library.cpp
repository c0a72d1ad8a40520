#include "ops/library.h"

#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

namespace dimwise {

void keep_lazy_views(torch::Library& library, const std::string& name) {
  for (const c10::DispatchKey key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    library.impl(name.c_str(), key, torch::CppFunction::makeFallthrough());
  }
}

void register_autograd(torch::Library& library, const std::string& name) {
  library.impl(name.c_str(), c10::DispatchKey::Autograd,
               torch::autograd::autogradNotImplementedFallback());
}

}  // namespace dimwise
