// How the formulas serve a tensor that is spread over several processes.
//
// Each process calls an op on its own part, and records the usual node. Below autograd, whoever
// holds the parts makes every reduction and scan one of the whole, also those inside a formula. So
// a formula has to know of parts only where it counts elements, numbers them or shifts them. An
// adjoint op that runs a reduction's or a scan's kernel exchanges the states itself.
//
// Every process must call the same reductions and scans on the same dtypes, even if its part is
// empty. What they are given must have the part's sizes along their dims, and not broadcast there.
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
  // Whether the op's dims are cut so that some part is empty. No kernel would run there.
  bool has_empty_parts = false;
  // A tensor, stacked in order with those of the other parts along `dims`.
  std::function<at::Tensor(std::vector<int64_t> dims, const at::Tensor& own)> gather;
  // Line::delayed(), which needs a step of a neighbour's.
  std::function<at::Tensor(const at::Tensor& x, int64_t dim, bool reverse)> delayed;
  // Calls a function, whose reductions and scans are then those of the whole.
  std::function<void(const Body&)> collectively;

  // The elements of a whole slice.
  int64_t length_along(const DimMask& dims) const;
  // Calls `body` collectively, with this as the current part. A node made in it does the same.
  void run(const Body& body) const;
  // Null for an ordinary call.
  static const Part* current();
};

}  // namespace dimwise
