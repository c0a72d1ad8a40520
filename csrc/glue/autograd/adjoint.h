// An adjoint op is a private one that does a first derivative's work on the elements: it makes one
// gradient, and nothing else of the input's size. Each comes with an expansion, which is the same
// in other ops. That is its decomposition, and gives it derivatives of its own.
#pragma once

#include "glue/autograd/pieces.h"
#include "glue/autograd/tools.h"
#include "glue/call/map.h"
#include "glue/forms/library.h"

namespace dimwise {

// Hands a family's call to the device.
using Launch = std::function<void(const Plan&, Device&)>;

Launch launching(const auto& kernel_call) {
  return [kernel_call](const Plan& plan, Device& device) { device.run(kernel_call, plan); };
}

// Its other tensors broadcast to self, except for a scan's checkpoints.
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

  // Runs a reduction's kernel along the op's dims, through all parts. Its results keep those dims,
  // and have these dtypes. The last ones are the accumulator's `statistics`, by their numbers.
  Results reduce(const Tensor& x, const Launch& launch,
                 std::initializer_list<at::ScalarType> dtypes, const Tensor& weights = {},
                 std::initializer_list<int> statistics = {}) const;
  // Of a whole slice, in all of its parts.
  double length() const {
    return double(slice_length(self().sym_sizes(), dims_in(along, self().dim())).expect_int());
  }
  // Has a map write `result`. If the result is broadcast, a GPU's kernel sums the terms itself. The
  // CPU's writes them unrounded, a piece at a time, and each piece is then summed.
  void map_and_sum(const Tensor& result,
                   c10::function_ref<void(PartOf, const Tensor& to)> write) const;
  // For the rare arguments that have no kernel. The expansion must be a map, or a sum of one,
  // whose temporaries have so many `elements`.
  void expand_in_pieces(int64_t elements, const Tensor& result,
                        Tensor (*expand)(const Arguments&)) const;
  // The call's `dtype=`, for a GPU's map.
  Narrowing narrowing() const;
  // Makes sums along `dims` of this part those of the whole.
  static void add_other_parts(const Tensor& sums, at::IntArrayRef dims);

  const Arguments& call;
};

// An expansion's results, in the dtypes that the op gives them.
Results as_described(const Arguments& call, Results results);
inline Results as_described(const Arguments& call, const Tensor& result) {
  return as_described(call, Results{result});
}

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
