// Whether tensors share memory. The exact question is NP-hard; these answer "may" when unsure.
#pragma once

#include <ATen/core/Tensor.h>

namespace dimwise {

bool may_overlap_itself(const at::Tensor& tensor);
bool may_overlap(const at::Tensor& a, const at::Tensor& b);
// The same elements in the same places. The two must have the same sizes.
bool is_same_view(const at::Tensor& a, const at::Tensor& b);

}  // namespace dimwise
