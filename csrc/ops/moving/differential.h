// How a moving statistic and its gradient change when the operands move in some direction. The
// first is forward mode, and the second is the product of the Hessian with that direction. Together
// with _moving_adjoint they are all that a derivative of any order needs.
#pragma once

#include <array>

#include "ops/moving/op.h"

namespace dimwise::moving {

// One tensor for each operand. The second is undefined unless the statistic takes pairs.
using PerOperand = std::array<Tensor, 2>;

struct Perturbation {
  at::SymIntArrayRef sizes;  // of the results, to which all of these tensors broadcast
  PerOperand operands;
  PerOperand directions;  // One of them may be undefined, which stands for zero.

  // What is wanted: the change of the results, if this names their dtype, and the change of each
  // operand's gradient, given `grad` for the results.
  OptionalDtype results_dtype{};
  std::array<bool, 2> wants_gradient{};
  Tensor grad{};
};

// These have the results' shape, and may be wider than asked. Undefined stands for zero.
struct Differential {
  Tensor results;
  PerOperand gradients{};
};

// Runs other statistics, and their adjoints, with the extent and options of a call.
class SameExtent {
 public:
  // The results have `dtype`, if that is given.
  virtual Tensor results(Statistic statistic, OptionalDtype dtype, const Tensor& x,
                         const Tensor& y) const = 0;
  // The gradient of a statistic of x alone, in x's dtype.
  virtual Tensor gradient(Statistic statistic, const Tensor& grad, const Tensor& x) const = 0;
  // Returns x in the dtype in which two such gradients may be subtracted.
  virtual Tensor for_gradients(const Tensor& x) const { return wide(x); }

  Tensor results(Statistic statistic, OptionalDtype dtype, const Tensor& x) const {
    return results(statistic, dtype, x, {});
  }
  // A kernel would skip a NaN in a direction, so whatever is not finite becomes +inf.
  Tensor direction(const Tensor& given, const Tensor& gaps) const {
    return with_gaps(given.nan_to_num(HUGE_VAL, HUGE_VAL, HUGE_VAL), gaps);
  }
  Tensor with_gaps(const Tensor& x, const Tensor& gaps) const {
    return replaced(x, gaps, NAN).expand_symint(sizes_);
  }

 protected:
  explicit SameExtent(at::SymIntArrayRef sizes) : sizes_(sizes) {}
  ~SameExtent() = default;

 private:
  at::SymIntArrayRef sizes_;
};

// The differential of var, std, cov, corr or a slope, over any extent. For groups, `sizes` is the
// shape of the elements, while `grad` and the change of the results have that of the groups.
Differential differential_of_moments(const SameExtent& extent, Statistic statistic,
                                     const Perturbation& perturbation);

// The differentials that run_differentials.cpp has. `call` is as for differential().
Differential differential_of_log_sum_exp(const SameExtent& extent, const Arguments& call,
                                         const Perturbation& perturbation);
Differential differential_of_product(const SameExtent& extent, const Arguments& call,
                                     const Perturbation& perturbation);
Differential differential_of_shape(const SameExtent& extent, const Arguments& call,
                                   const Perturbation& perturbation);

// A standard deviation that is 0, or not finite, is given no derivative.
inline Tensor is_singular(const Tensor& deviation) {
  return ~((deviation > 0) & (deviation < HUGE_VAL));
}

// A copy of x that gets no gradient, but keeps its tangent. For a direction, detach() would not do,
// because the vmap behind vectorised Jacobians has no rule for it.
inline Tensor without_gradient(const Tensor& x) {
  const c10::NoGradGuard guard;
  return x.clone();
}

// Returns zeros in the place of a gradient that is wanted but undefined. torch.autograd.grad()
// would otherwise call its input unused, and the backward of a DTensor's redistribution would fail.
Tensor or_zeros(const Record& call, const Tensor& gradient, std::string_view argument);

// `call` is an op or its adjoint. Only its statistic, extent and options are read.
Differential differential(const Arguments& call, const Perturbation& perturbation);

}  // namespace dimwise::moving
