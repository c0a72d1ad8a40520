// The dispatcher registrations that every op needs.
#pragma once

#include <torch/library.h>

#include <string>

namespace dimwise {

// The name and overload that a schema declares.
inline std::string declared_name(const std::string& schema) {
  return schema.substr(0, schema.find('('));
}

// The kernels read conjugated and negated views in place, so torch must not copy them first.
void keep_lazy_views(torch::Library& library, const std::string& name);
void register_autograd(torch::Library& library, const std::string& name);

// An op with kernels: `Function` is its meta function and implementation for every device.
template <auto Function>
void define_primitive(torch::Library& library, const std::string& schema) {
  const std::string name = declared_name(schema);
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  library.impl(name.c_str(), c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(Function));
  keep_lazy_views(library, name);
  register_autograd(library, name);
}

// An op that every transform sees through, to the primitives that it calls.
template <auto Function>
void define_composite(torch::Library& library, const std::string& schema) {
  const std::string name = declared_name(schema);
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  for (const c10::DispatchKey key : {c10::DispatchKey::CompositeImplicitAutograd,
                                     c10::DispatchKey::FuncTorchBatchedDecomposition}) {
    library.impl(name.c_str(), key, TORCH_FN(Function));
  }
  keep_lazy_views(library, name);
}

}  // namespace dimwise
