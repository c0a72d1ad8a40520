// What the ops on groups share with their derivatives: the base of their meta functions, and the
// reading of their options.
#pragma once

#include "ops/group/grouping.h"
#include "ops/moving/op.h"

namespace dimwise::group {

StatisticSpec settings_of(const Arguments& call);
// Returns `fill_value`, which must fit this dtype, or `usual` if none is given.
Filler filler_of(const Arguments& call, at::ScalarType dtype, const Filler& usual);
// What `dtype=` still has to do to elements that a kernel reads as `element`.
Recast recast_of(const Arguments& call, DType element);

class GroupedCall : protected ExpandedInput, public Call {
 public:
  void take_outs(at::TensorList outs) override;
  Tensor aligned(std::string_view argument, const Tensor& tensor) const override;

 protected:
  explicit GroupedCall(const Arguments& arguments);

  // Adds an input that must broadcast to the shape of a reduction's result.
  void add_per_group(const char* argument);

  const Arguments& call;
  const Grouping grouping;

 private:
  std::string_view per_group_;
};

Formula reduction_formula();
Formula scan_formula();
PartialFormula formula_of_adjoint();
// The ops and their adjoints, made of other ops. See composed.h.
Results decomposition(const Arguments& call);
Tensor expanded_gradient(const Arguments& adjoint);
Tensor expanded_scan_gradient(const Arguments& adjoint);

}  // namespace dimwise::group
