// The `bounds` of a call of rolling, which give each step a window of its own: checks them,
// transposes them, and launches their kernel.
#pragma once

#include "glue/call/arguments.h"
#include "ops/moving/call.h"

namespace dimwise::moving {

// Adds the call's bounds, if it has any, to the inputs, and checks their shape and dtype.
void describe_bounds(const Arguments& call, Meta& meta, int64_t dim);

class Bounds {
 public:
  // Checks the values if the host can read them. Otherwise the kernels do.
  explicit Bounds(const Arguments& call);

  const StepRanges& ranges() const { return ranges_; }
  Tensor starts() const { return bounds_[0]; }
  // For each step, the range of the results whose windows cover it.
  Bounds transposed() const;

 private:
  Bounds(const char* op, const Tensor& bounds);

  const char* op_;
  Tensor bounds_;
  StepRanges ranges_{};
};

// As the slide() of op.h, for windows with bounds.
void slide(StatisticSpec spec, const Bounds& bounds, int64_t dim, at::TensorList inputs,
           Tensor extra, at::TensorList results);
void slide_gradient(const BoundedGradientCall& kernel, int64_t dim, at::TensorList inputs,
                    const Tensor& grad, const Tensor& result);

}  // namespace dimwise::moving
