// An adjoint op is a private one that does a first derivative's work on the elements: it makes one
// gradient, and nothing else of the input's size. Each comes with an expansion, which is the same
// in other ops. That is its decomposition, gives it derivatives of its own, and serves a Part.
#pragma once

#include "glue/autograd/tools.h"
#include "glue/call/map.h"
#include "glue/forms/library.h"

namespace dimwise {

// Its other tensors broadcast to self.
class Adjoint : public Call {
 public:
  Results with_aten(const Arguments& arguments) const override {
    return arguments.traits().decomposition(arguments);
  }

 protected:
  explicit Adjoint(const Arguments& arguments);

  const Tensor& self() const { return meta.self(); }
  void add_gradient_of_self() {
    meta.add_result_in_order_of_self(floating_dtype(self().scalar_type()));
  }
  // With self's rank.
  void add_gradient_of(const Tensor& other);

  // Runs a reduction's kernel along the op's dims. Its results keep them, and have these dtypes.
  Results reduce_self(const auto& kernel_call, std::initializer_list<at::ScalarType> dtypes,
                      const Tensor& weights = {}) const {
    Results results = one_for_each_slice(dtypes);
    Planner planner(self(), along);
    if (weights.defined()) planner.read(kMask, weights);
    planner.write(results);
    Device(self()).run(kernel_call, planner.finish());
    return results;
  }

  const Arguments& call;

 private:
  Results one_for_each_slice(std::initializer_list<at::ScalarType> dtypes) const;
};

// An expansion's one result, in the dtype that the op gives it.
Results as_described(const Arguments& call, const Tensor& result);

void define_adjoint(torch::Library& library, Traits traits, const Describe& describe);

// `Kind` has a static expand(arguments), and a constructor that takes the same.
template <class Kind>
void define_adjoint(torch::Library& library, const char* name, const char* arguments) {
  const auto decomposition = [](const Arguments& call) {
    return as_described(call, Kind::expand(call));
  };
  define_adjoint(library,
                 {.name = name,
                  .arguments = arguments,
                  .extent = Extent::Adjoint,
                  .is_private = true,
                  .decomposition = decomposition},
                 describe_as<Kind>());
}

}  // namespace dimwise
