// What the ops of groups share with their derivatives.
#pragma once

#include "ops/group/grouping.h"
#include "ops/moving/op.h"

namespace dimwise::group {

Moving settings_of(const Arguments& call);
// `fill_value`, which has to fit a result of this dtype.
Filler filler_of(const Arguments& call, at::ScalarType dtype, const Filler& usual);
// For a kernel that takes elements as `element`.
Recast recast_of(const Arguments& call, DType element);

// Broadcast with `other`, if there is one.
Tensor expanded_self(const Arguments& call);

class GroupedCall : protected ExpandedInput, public Call {
 public:
  void take_outs(at::TensorList outs) override;
  Tensor aligned(std::string_view argument, const Tensor& tensor) const override;

 protected:
  explicit GroupedCall(const Arguments& arguments);

  // One that broadcasts to the shape of a reduction's result.
  void add_per_group(const char* argument);

  const Arguments& call;
  const Grouping grouping;

 private:
  std::string_view per_group_;
};

// The statistics that are made of sums, and the gradients of all, in other ops. See composed.h.
Formula reduction_formula(), scan_formula();
Results decomposition(const Arguments& call);
Tensor expanded_gradient(const Arguments& adjoint);
Tensor expanded_scan_gradient(const Arguments& adjoint);

}  // namespace dimwise::group
