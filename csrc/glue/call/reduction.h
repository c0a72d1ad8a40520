// What the meta functions and implementations of all reductions share.
#pragma once

#include "core/context.h"
#include "glue/call/call.h"

namespace dimwise {

// The arguments that most reductions start with.
inline constexpr char kReductionArguments[] = "Tensor self, int[1]? dim=None, bool keepdim=False";

class ReductionCall : public Call {
 public:
  // An op whose name starts with "nan" skips NaN.
  ReductionCall(const Arguments& arguments, Reduction op);

  void run(at::TensorList results) const override;

 protected:
  const Tensor& self() const { return meta.self(); }
  void add_result(at::ScalarType dtype) { meta.add_reduced_result(along, keepdim_, dtype); }

  // The dtype that self times its weights has.
  at::ScalarType weighted_dtype() const;
  // Makes `element_` wide enough to hold this dtype's values, short of int64's.
  void widen_for(at::ScalarType dtype);
  // For an `out` that may be of any floating dtype, and is held to that dtype's error bound.
  void widen_for_outs(at::TensorList outs);

  Reduction op_;
  at::ScalarType element_;  // what the input is cast to
  double parameter_ = 0;
  bool skips_nan_, keepdim_;
  bool analytic_ = false;
  Tensor weights_;
  const Tensor& centre_;
};

}  // namespace dimwise
