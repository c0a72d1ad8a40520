// What the ops of rolling, expanding and ewm share with their derivatives: the checked arguments of
// a call, and the way to launch the window engine.
#pragma once

#include "glue/call/device.h"
#include "ops/extents/extents.h"
#include "ops/moving/call.h"

namespace dimwise::moving {

// Returns `dtype=`, or else the floating dtype for these elements.
at::ScalarType dtype_of_results(const Arguments& call, at::ScalarType elements);

double checked_eps(const Arguments& call);
// The meta function of the ops of this extent.
Describe description_of(ExtentKind kind);

// The checked arguments of an op, or of its adjoint.
struct Settings {
  explicit Settings(const Arguments& call);

  const StatisticRow& row;
  ExtentKind kind;
  StatisticSpec spec{};
  Decay decay;
  extents::WindowHalo halo;
  bool has_bounds = false;  // If set, the halo means nothing.

  // Whether the call finds indices among integers that float64 could not tell apart.
  bool compares_long_integers(const Tensor& x) const {
    return row.result == ResultType::Index && is_integral(x.scalar_type()) && x.element_size() == 8;
  }

  // The windows of results that start at step `first` of an input of this length.
  WindowBounds window(int64_t length, int64_t first = 0) const {
    return {first - std::min(halo.before, length - 1), first + std::min(halo.after, length - 1),
            length};
  }
};

// Runs the window engine over `inputs`. `extra`, if defined, has a value for each result.
void slide(const StatisticSpec& spec, const WindowBounds& window, int64_t dim,
           at::TensorList inputs, const Tensor& extra, at::TensorList results);

// The derivatives of every op that has any.
Formula formula();
Formula formula_of_adjoint();
// An op and its adjoint, made of ATen's ops.
Results decomposition(const Arguments& call);
Tensor expanded_gradient(const Arguments& adjoint);

}  // namespace dimwise::moving
