// Finds the two intervals whose slopes `gradient` mixes at each point, and moves tensors between
// points and intervals. An inner point uses the intervals on its two sides, and an edge the nearest
// two.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include "glue/autograd/tools.h"

namespace dimwise {

class Intervals {
 public:
  Intervals(const Tensor& like, int64_t dim) : dim_(dim) {
    const c10::SymInt length = like.sym_size(dim);
    points_ = at::arange(length, like.options().dtype(at::kLong));
    lower_ = (points_ - 1).clamp_max(length - 3).clamp_min(0);
    upper_ = (lower_ + 1).clamp_max(length - 2);
  }

  // Integers are subtracted before they are rounded.
  static at::ScalarType exact_dtype(const Tensor& x) {
    return is_integral(x.scalar_type()) ? at::kLong : widest_dtype(x.scalar_type());
  }
  Tensor differences(const Tensor& x) const {
    return wide_distances(x.slice(dim_, 0, -1), x.slice(dim_, 1));
  }

  // These take a value for each interval, and give each point that of its lower or upper interval.
  Tensor lower(const Tensor& intervals) const { return intervals.index_select(dim_, lower_); }
  Tensor upper(const Tensor& intervals) const { return intervals.index_select(dim_, upper_); }

  // The transpose of lower() and upper(). The two, and the first point, are scattered separately.
  // No element then gets more than two terms from one index_add, so the order of atomic additions
  // cannot change the result.
  Tensor scattered(const Tensor& to_lower, const Tensor& to_upper) const {
    at::SymDimVector sizes(to_lower.sym_sizes());
    sizes[dim_] = sizes[dim_] - 1;
    const Tensor zeros = at::zeros_symint(sizes, to_lower.options());
    const auto scatter = [&](const Tensor& index, const Tensor& terms) {
      return zeros.index_add(dim_, index.slice(0, 1), terms.slice(dim_, 1))
          .index_add(dim_, index.slice(0, 0, 1), terms.slice(dim_, 0, 1));
    };
    return scatter(lower_, to_lower) + scatter(upper_, to_upper);
  }

 protected:
  int64_t dim_;
  Tensor points_;

 private:
  Tensor lower_, upper_;
};

}  // namespace dimwise
