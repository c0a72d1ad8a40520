#include "glue/autograd/adjoint.h"

#include "glue/forms/variants.h"

namespace dimwise {

Adjoint::Adjoint(const Arguments& arguments)
    : Call(arguments.name(), arguments.self()), call(arguments) {
  const std::vector<c10::Argument>& formals = arguments.op().schema().arguments();
  for (size_t i = 1; i < formals.size(); ++i) {
    if (const c10::IValue& value = arguments.values()[i];
        value.isTensor() && value.toTensor().defined()) {
      meta.add_broadcast_input(formals[i].name().c_str(), value.toTensor(), self().sym_sizes(),
                               "input's shape");
    }
  }
  if (arguments.position("dim") >= 0) along = arguments.reduced_dims(self().dim());
}

void Adjoint::add_gradient_of(const Tensor& other) {
  at::SymDimVector sizes(other.sym_sizes());
  sizes.insert(sizes.begin(), self().dim() - other.dim(), 1);
  meta.results.push_back({sizes, floating_dtype(other.scalar_type())});
}

Results Adjoint::one_for_each_slice(std::initializer_list<at::ScalarType> dtypes) const {
  Results results;
  for (const at::ScalarType dtype : dtypes)
    results.push_back(allocate({reduced_sizes(self().sym_sizes(), along, true), dtype}, self()));
  return results;
}

Results as_described(const Arguments& call, const Tensor& result) {
  const at::ScalarType dtype = meta_function_of(call.op())(call)->meta.results[0].dtype;
  return {(at::isComplexType(dtype) ? result : real_part(result)).to(dtype)};
}

void define_adjoint(torch::Library& library, Traits traits, const Describe& describe) {
  const std::string name = traits.name;
  const Expansion expansion = traits.decomposition;
  define_op(library, std::move(traits), describe);
  expand_to_differentiate(library, {name.c_str()}, expansion);
}

}  // namespace dimwise
