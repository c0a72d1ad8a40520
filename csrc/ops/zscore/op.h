// What the z-scores of every extent share: their form in other ops, and their derivatives.
#pragma once

#include "ops/group/op.h"

namespace dimwise::zscore {

// Finds each group's parameters and maps the elements by them. Only the gradient has a `grad`.
void run_in_groups(const group::Grouping& grouping, const StatisticSpec& spec, const Tensor& x,
                   const Tensor& grad, const Filler& filler, const Tensor& result);

Results decomposition(const Arguments& call);
// The derivatives of the moving z-scores are those of this.
Results differentiable_form(const Arguments& call);

// These are for whole slices and for groups, whose Jacobian is symmetric.
Formula formula();
Tensor times_jacobian(const Arguments& call, const Tensor& vector);

}  // namespace dimwise::zscore
