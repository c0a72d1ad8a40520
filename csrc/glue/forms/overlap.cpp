// Decides from addresses, sizes and strides whether tensors may share memory.
#include "glue/forms/overlap.h"

#include <c10/util/SmallVector.h>

#include <algorithm>

namespace dimwise {
namespace {

// A dim's stride in bytes, and its size.
struct Step {
  int64_t bytes, count;
};
using Steps = c10::SmallVector<Step, 8>;

Steps steps_of(const at::Tensor& tensor) {
  Steps steps;
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (tensor.size(d) > 1)
      steps.push_back({tensor.stride(d) * tensor.element_size(), tensor.size(d)});
  }
  return steps;
}

int64_t address_of(const at::Tensor& tensor) {
  return reinterpret_cast<intptr_t>(tensor.const_data_ptr());
}

// Returns the bytes from a tensor's first element to past its last, with each stride taken modulo
// `period`.
int64_t extent(const at::Tensor& tensor, const Steps& steps, int64_t period = INT64_MAX) {
  int64_t bytes = tensor.element_size();
  for (const Step& step : steps) bytes += step.bytes % period * (step.count - 1);
  return bytes;
}

}  // namespace

bool may_overlap_itself(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense() || tensor.numel() == 0) return false;
  // A tensor cannot overlap itself if each stride steps past all that the smaller strides cover.
  Steps steps = steps_of(tensor);
  std::ranges::sort(steps, {}, &Step::bytes);
  int64_t covered = tensor.element_size();
  for (const Step& step : steps) {
    if (step.bytes < covered) return true;
    covered += step.bytes * (step.count - 1);
  }
  return false;
}

bool may_overlap(const at::Tensor& a, const at::Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0) return false;
  const Steps a_steps = steps_of(a), b_steps = steps_of(b);
  const int64_t gap = address_of(b) - address_of(a);
  if (gap >= extent(a, a_steps) || -gap >= extent(b, b_steps)) return false;

  // Views can interleave without touching, like two ranges of a matrix's columns. They are disjoint
  // if, modulo one of a's strides, their addresses fall in separate intervals.
  return std::ranges::none_of(a_steps, [&](const Step& step) {
    const int64_t period = step.bytes;
    if (period == 0) return false;
    const int64_t phase = (gap % period + period) % period;
    return extent(a, a_steps, period) <= phase && phase + extent(b, b_steps, period) <= period;
  });
}

bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
  if (address_of(a) != address_of(b) || a.element_size() != b.element_size()) return false;
  for (int64_t d = 0; d < a.dim(); ++d) {
    if (a.size(d) > 1 && a.stride(d) != b.stride(d)) return false;
  }
  return true;
}

}  // namespace dimwise
