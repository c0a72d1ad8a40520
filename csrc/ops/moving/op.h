// What the ops of rolling, expanding and ewm share with their derivatives.
#pragma once

#include "glue/call/device.h"
#include "ops/extents/extents.h"
#include "ops/moving/call.h"

namespace dimwise::moving {

// `dtype=`, or else the floating dtype for elements of this one.
at::ScalarType dtype_of_results(const Arguments& call, at::ScalarType elements);

// The checked arguments of an op, or of its adjoint.
struct Settings {
  explicit Settings(const Arguments& call);

  const StatisticRow& row;
  ExtentKind kind;
  Moving moving{};
  Decay decay;
  extents::WindowHalo halo;

  // Whether it finds indices among integers that float64 could not tell apart.
  bool compares_long_integers(const Tensor& x) const {
    return row.result == ResultType::Index && is_integral(x.scalar_type()) && x.element_size() == 8;
  }

  // For results from step `first` of an input that has `length`.
  WindowBounds window(int64_t length, int64_t first = 0) const {
    return {first - std::min(halo.before, length - 1), first + std::min(halo.after, length - 1),
            length};
  }
};

// Runs the window engine. `extra` has the steps of the results, and `inputs` those of the window.
void slide(const RollingCall& call, int64_t dim, at::TensorList inputs, const Tensor& extra,
           at::TensorList results);

// The op, and its derivatives, in ATen's ops. See doubling.h.
Formula formula();
Results decomposition(const Arguments& call);
Results expanded_gradient(const Arguments& adjoint);

}  // namespace dimwise::moving
