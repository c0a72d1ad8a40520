// Describes the part of a distributed tensor that this process holds, so that the ordinary
// derivative formulas can serve such a tensor.
//
// Each process calls an op on its own part, and records the usual node. Below autograd, the code
// that owns the parts turns every reduction and scan into one over the whole tensor, including
// those inside a formula. So a formula needs to know about parts only where it counts, numbers or
// shifts elements. An adjoint op that runs a reduction's or a scan's kernel exchanges the states
// itself.
//
// Every process must call the same reductions and scans on the same dtypes, even if its part is
// empty. Their inputs must have the part's sizes along the op's dims, and must not rely on
// broadcasting there.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "glue/call/meta.h"

namespace dimwise {

struct Part : std::enable_shared_from_this<Part> {
  using Body = std::function<void()>;

  std::vector<int64_t> whole;   // the shape of the tensor
  std::vector<int64_t> origin;  // where this part starts in it
  std::vector<int64_t> place;   // along each dim, how many parts come before it
  // Whether the op's dims are cut so that some part is empty. No kernel would run on that part, so
  // it would miss an exchange of states.
  bool has_empty_parts = false;
  // Stacks `own` in order with the corresponding tensors of the other parts along `dims`.
  std::function<at::Tensor(std::vector<int64_t> dims, const at::Tensor& own)> gather;
  // Implements Line::delayed(), which needs one step from the neighbouring part.
  std::function<at::Tensor(const at::Tensor& x, int64_t dim, bool reverse)> delayed;
  // Calls a function so that its reductions and scans cover the whole tensor.
  std::function<void(const Body&)> collectively;

  // Returns the number of elements in a slice of the whole tensor.
  int64_t length_along(const DimMask& dims) const;
  // Calls `body` collectively, with this as the current part. A node that is made during the call
  // runs its backward in the same way.
  void run(const Body& body) const;
  // Returns null for a call on an ordinary tensor.
  static const Part* current();
};

}  // namespace dimwise
