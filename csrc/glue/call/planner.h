// From torch's tensors to a layout plan.
#pragma once

#include <optional>

#include "core/plan.h"
#include "glue/call/meta.h"

namespace dimwise {

// Empty for a dtype that has no kernels.
std::optional<DType> kernel_dtype(at::ScalarType dtype);
// For a dtype that is known to have them.
DType to_dtype(at::ScalarType dtype);
Operand operand_of(const Tensor& tensor, const void* data);

class Planner {
 public:
  // `along` holds the dims that are reduced, scanned or differenced.
  Planner(const Tensor& self, const DimMask& along);
  Planner(const Tensor& self, int64_t dim) : Planner(self, DimMask().set(dim)) {}

  // A tensor that broadcasts to self's shape, but for its length along the dim.
  void read(Slot slot, const Tensor& tensor);
  // One that has self's dims, or else broadcasts to those that are kept.
  void read_per_slice(Slot slot, const Tensor& tensor);
  // A 1-D tensor that runs along the dim.
  void read_along(Slot slot, const Tensor& tensor);
  // Each has self's dims, or only those that are kept.
  void write(at::TensorList results);
  // Numbers each slice's elements in row-major order, as they are in a tensor of these sizes.
  void number_elements(Slot slot, at::IntArrayRef sizes);

  // For a result that is not as long as self along the dim.
  void set_length(int64_t dim, int64_t length) { axes_[int(dim)].size = length; }

  // `along` has at least one axis, and `length` counts its elements. If it `keeps_order`, they are
  // walked in row-major order, and otherwise as they lie.
  Plan& finish(bool keeps_order = false);
  // The same for stencils along several dims: `along` has an axis for each, in their order.
  Plan& finish_apart();

 private:
  void place(Slot slot, const Tensor& tensor, const void* data, const DimMask& absent);

  DimMask along_;
  Axes axes_;
  Plan plan_;
};

}  // namespace dimwise
