// The base class and the registration of adjoint ops. An adjoint op is a private op that does a
// first derivative's work on the elements: it writes one gradient, and allocates nothing else of
// the input's size.
//
// Each has an expansion, which computes the same result with other ops. The expansion serves as the
// op's decomposition, and gives it derivatives of its own.
#pragma once

#include "glue/autograd/pieces.h"
#include "glue/autograd/tools.h"
#include "glue/call/map.h"
#include "glue/forms/library.h"

namespace dimwise {

// A function that runs one family's kernel on a plan.
using Launch = std::function<void(const Plan&, Device&)>;

Launch launching(const auto& kernel_call) {
  return [kernel_call](const Plan& plan, Device& device) { device.run(kernel_call, plan); };
}

// The meta function that adjoint ops share. Every tensor argument must broadcast to self, except
// for a scan's checkpoints and the bounds of windows.
class Adjoint : public Call {
 protected:
  explicit Adjoint(const Arguments& arguments);

  const Tensor& self() const { return meta.self(); }
  void add_gradient_of_self() {
    meta.add_result_in_order_of_self(floating_dtype(self().scalar_type()));
  }
  // Adds a result of the shape of `other`, with leading dims of size 1 up to self's rank.
  void add_gradient_of(const Tensor& other);

  // Runs a reduction's kernel on x along the op's dims, and merges the states of all parts if the
  // tensor is distributed. The results have the given `dtypes`, and keep the reduced dims. The last
  // results are those of the accumulator's Statistics that `statistics` lists.
  Results reduce(const Tensor& x, const Launch& launch,
                 std::initializer_list<at::ScalarType> dtypes, const Tensor& weights = {},
                 std::initializer_list<int> statistics = {}) const;
  // Returns the number of elements in a slice, counting all of its parts.
  double length() const {
    return double(slice_length(self().sym_sizes(), dims_in(along, self().dim())).expect_int());
  }

  // The argument that is a parameter of a map, and the constant to use if it is None or unnamed.
  struct Source {
    Source(const char* argument, double otherwise = 0) : argument(argument), otherwise(otherwise) {}

    const char* argument;
    double otherwise;
  };

  inline static const Source kZero{nullptr, 0}, kOne{nullptr, 1};

  // Returns the parameters of a map, for a part of the tensors.
  MapParameters parameters(std::initializer_list<Source> sources, PartOf part_of = all_of) const;

  // Has a map write `result`. If the result is broadcast, a GPU's kernel sums the terms itself. The
  // CPU's writes them unrounded, a piece at a time, and each piece is then summed.
  void map_and_sum(const Tensor& result,
                   c10::function_ref<void(PartOf, const Tensor& to)> write) const;
  // Computes `result` by the op's expansion, a piece at a time, for the rare arguments that have no
  // kernel. The expansion must be a map or a sum of one. `elements` is the size that its
  // temporaries would have for the whole tensor.
  void expand_in_pieces(int64_t elements, const Tensor& result,
                        Tensor (*expand)(const Arguments&)) const;
  // Returns the call's `dtype=` in the form that a GPU's map takes.
  Narrowing narrowing() const;
  // Adds the other processes' sums along `dims` to `sums`, if the tensor is distributed.
  static void add_other_parts(const Tensor& sums, at::IntArrayRef dims);

  const Arguments& call;
};

// An adjoint op whose one result is the gradient of self.
class InputAdjoint : public Adjoint {
 public:
  explicit InputAdjoint(const Arguments& arguments) : Adjoint(arguments) { add_gradient_of_self(); }
};

// Casts an expansion's results to the dtypes that the op's meta function describes.
Results as_described(const Arguments& call, Results results);
inline Results as_described(const Arguments& call, const Tensor& result) {
  return as_described(call, Results{result});
}

// Defines an adjoint op. The constructor of `Kind` and the expansion both take the call's
// Arguments. If `for_derivatives` is given, it is differentiated in the expansion's place. Neither
// is differentiated in the calls that `preferred` serves.
template <class Kind, auto Expand = &Kind::expand>
void define_adjoint(torch::Library& library, Traits traits, Expansion for_derivatives = nullptr,
                    const PartialFormula& preferred = {}) {
  traits.decomposition = [](const Arguments& call) { return as_described(call, Expand(call)); };
  define_op<Kind>(library, traits);
  expand_to_differentiate(library, {traits.name.c_str()},
                          for_derivatives ? for_derivatives : traits.decomposition, preferred);
}

// The same, for the usual op with one result.
template <class Kind>
void define_adjoint(torch::Library& library, const char* name, const std::string& arguments,
                    Expansion for_derivatives = nullptr) {
  define_adjoint<Kind>(library, {.name = name, .arguments = arguments, .extent = Extent::Adjoint},
                       for_derivatives);
}

}  // namespace dimwise
