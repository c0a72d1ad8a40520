// What all reductions share: `dim`, `keepdim`, `weights`, and the choice of a dtype to compute in.
#pragma once

#include "glue/call/accumulation.h"

namespace dimwise {

// The arguments that most reductions start with.
inline const std::string kReductionArguments = "Tensor self, int[1]? dim=None, bool keepdim=False";

// The same, for a reduction whose weights must be a mask.
inline const std::string kMaskedArguments = kReductionArguments + ", *, Tensor? weights=None";

// A public op rounds its results to their own dtype. Derivatives use private ops, which either
// leave them unrounded, or give the rounded results and then save the statistics that backward
// needs.
enum class Precision : uint8_t { Own, Unrounded, Saving };

class Reduction : public Accumulation {
 public:
  Tensor aligned(std::string_view argument, const Tensor& tensor) const override;

 protected:
  explicit Reduction(const Arguments& arguments) : Reduction(arguments, arguments.self()) {}
  Reduction(const Arguments& arguments, const Tensor& input);

  void add_result(at::ScalarType dtype) { meta.resize_reduction(along, keepdim_, dtype); }
  // A result that holds statistic k of the accumulator. These come after all others.
  void add_statistic(int k, at::ScalarType dtype = at::kDouble) {
    add_result(dtype);
    statistics_.push_back(k);
  }
  // A reduced dim that is known to be empty in the whole.
  std::optional<int64_t> empty_dim() const;

  void check_weights_are_a_mask() const;
  // The dtype that self times its weights has.
  at::ScalarType weighted_dtype() const;
  // Makes `element_` wide enough to hold this dtype's values. 64-bit integers get float64, which
  // may round them.
  void widen_for(at::ScalarType dtype);
  // For an `out` that may be of any floating dtype, and is held to that dtype's error bound.
  void widen_for_outs(at::TensorList outs);

  bool keepdim_;
};

}  // namespace dimwise
