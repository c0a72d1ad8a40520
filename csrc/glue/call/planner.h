// Takes a call's tensors, one slot at a time, and gives the Plan that its kernel walks.
#pragma once

#include <optional>

#include "core/plan.h"
#include "glue/call/meta.h"

namespace dimwise {

// Empty for a dtype that has no kernels.
std::optional<DType> kernel_dtype(at::ScalarType dtype);
// The same, but it raises for such a dtype.
DType to_dtype(at::ScalarType dtype);
Operand operand_of(const Tensor& tensor, const void* data);

class Planner {
 public:
  // `along` holds the dims that are reduced, scanned or differenced.
  Planner(const Tensor& self, const DimMask& along);
  Planner(const Tensor& self, int64_t dim) : Planner(self, DimMask().set(dim)) {}

  // Adds an input that broadcasts to self's shape. Its length along the dim may differ. An
  // undefined tensor leaves the slot unused.
  void read(Slot slot, const Tensor& tensor);
  // Adds an input that has self's rank, or else broadcasts to the kept dims.
  void read_per_slice(Slot slot, const Tensor& tensor);
  // Adds a 1-D input that runs along the dim.
  void read_along(Slot slot, const Tensor& tensor);
  // Adds the results. Each has self's rank, or only the kept dims.
  void write(at::TensorList results);
  // Numbers each slice's elements in row-major order, as they are in a tensor of these sizes.
  void number_elements(Slot slot, at::IntArrayRef sizes);
  // Numbers the slices in row-major order.
  void number_slices(Slot slot);

  // For a result that is not as long as self along the dim.
  void set_length(int64_t dim, int64_t length) { axes_[int(dim)].size = length; }

  // Returns the plan, whose `along` has at least one axis. With `keeps_order`, a slice's elements
  // are walked in row-major order, and otherwise in their order in memory.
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
