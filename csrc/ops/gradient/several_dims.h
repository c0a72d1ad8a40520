// `gradient` along two or three evenly spaced dims at once. A GPU gives the derivatives along all
// of them from one read of the input.
#pragma once

#include "glue/call/meta.h"

namespace dimwise {

struct EvenDims {
  static constexpr size_t kMost = 3;

  std::vector<int64_t> dims;  // in rising order
  std::vector<double> spacings;
  int64_t edge_order = 1;
  int64_t periodic = 0;  // a bit for each of `dims`

  bool is_periodic(size_t k) const { return periodic >> k & 1; }
  void add(int64_t dim, double spacing, bool wraps) {
    periodic |= int64_t{wraps} << dims.size();
    dims.push_back(dim), spacings.push_back(spacing);
  }

  // Returns the derivatives of a real floating tensor along each dim, through the dispatcher.
  Results slopes(const Tensor& self) const;
  // Writes the same derivatives straight to `results`, which must be ordinary tensors of self's
  // dtype.
  void write_slopes(const Tensor& self, at::TensorList results) const;
};

}  // namespace dimwise
