// From torch's tensors to a layout plan.
#pragma once

#include <optional>

#include "core/plan.h"
#include "ops/meta.h"

namespace dimwise {

// Empty for a dtype that has no kernels.
std::optional<DType> kernel_dtype(at::ScalarType dtype);
// For a dtype that is known to have them.
DType to_dtype(at::ScalarType dtype);

class Planner {
 public:
  // `along` holds the dims that are reduced, scanned or differenced.
  Planner(const Tensor& self, const DimSet& along);
  Planner(const Tensor& self, int64_t dim) : Planner(self, DimSet().set(dim)) {}

  // Each tensor has self's dims, or only those that are kept. A dim of size 1 broadcasts.
  void read(Slot slot, const Tensor& tensor);
  void write(at::TensorList results);
  // A 1-D tensor that runs along the dim.
  void read_along(Slot slot, const Tensor& tensor);

  // For a result that is not as long as self along the dim.
  void set_length(int64_t dim, int64_t length) { axes_[int(dim)].size = length; }

  // `along` has at least one axis.
  const Plan& finish();

 private:
  void place(Slot slot, const Tensor& tensor, const void* data);

  DimSet along_;
  Axes axes_;
  Plan plan_;
};

}  // namespace dimwise
