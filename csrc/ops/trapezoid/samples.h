// Takes the values and coordinates of the trapezoid rule, and gives each interval's width and
// height as tensors.
#pragma once

#include <ATen/ops/scalar_tensor.h>

#include "glue/autograd/pieces.h"
#include "glue/autograd/tools.h"

namespace dimwise::trapezoid {

// Returns the coordinates as a view of y's rank. An undefined tensor is returned as it is.
inline Tensor aligned_coordinates(const Tensor& x, int64_t dim, int64_t rank) {
  if (!x.defined()) return x;
  return x.dim() == 1 ? lying_along(x, dim, rank) : with_rank(x, rank);
}

// The member functions give a value for each interval. `part_of` selects the intervals.
struct Samples {
  Tensor y, x;  // of the same rank; x may be undefined
  double dx;
  int64_t dim;

  Tensor starts(const Tensor& points) const { return points.slice(dim, 0, -1); }
  Tensor ends(const Tensor& points) const { return points.slice(dim, 1); }

  Tensor half_widths(PartOf part_of) const {
    if (!x.defined()) return at::scalar_tensor(dx / 2, y.options().dtype(at::kDouble));
    return wide_distances(part_of(starts(x)), part_of(ends(x))).div_(2);
  }
  Tensor heights(PartOf part_of) const {
    return (wide(part_of(starts(y))) + wide(part_of(ends(y)))) / 2;
  }
};

}  // namespace dimwise::trapezoid
