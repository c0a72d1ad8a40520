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

// Whether differential() can give the change of this statistic's gradient.
bool has_hessian_product(const StatisticRow& row);

// `call` is an op or its adjoint. Only its statistic, extent and options are read.
Differential differential(const Arguments& call, const Perturbation& perturbation);

}  // namespace dimwise::moving
