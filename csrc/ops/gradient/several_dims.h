// `gradient` along two or three evenly spaced dims at once, which a GPU does from one read.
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

  // The derivatives of a real floating tensor, through the dispatcher.
  Results slopes(const Tensor& self) const;
  // The same, written to ordinary tensors of its dtype.
  void write_slopes(const Tensor& self, at::TensorList results) const;
};

}  // namespace dimwise
