// Takes one or two strided tensors, and says whether their elements may share memory. The exact
// question is NP-hard, so the may_ functions return true whenever they are unsure.
#pragma once

#include <ATen/core/Tensor.h>

namespace dimwise {

bool may_overlap_itself(const at::Tensor& tensor);
bool may_overlap(const at::Tensor& a, const at::Tensor& b);
// Whether a and b have each element at the same address. They must have the same sizes.
bool is_same_view(const at::Tensor& a, const at::Tensor& b);

}  // namespace dimwise
