// What the ops of rolling, expanding and ewm share with their derivatives.
#pragma once

#include "glue/autograd/autograd.h"
#include "glue/call/device.h"
#include "ops/moving/call.h"

namespace dimwise::moving {

// In the order of Statistic.
inline constexpr std::array kNames{"count", "sum",      "mean",   "var",  "std",
                                   "skew",  "kurtosis", "cov",    "corr", "min",
                                   "max",   "argmin",   "argmax", "prod", "logsumexp"};

enum class Reach : uint8_t { Rolling, Expanding, Ewm };

// From the end of an op's name, or from the argument of an adjoint.
Statistic statistic_of(const Arguments& call);

inline constexpr const char* kWindowArguments =
    "int window, int dim, int? min_periods=None, bool center=False";

// `dtype=`, or else the floating dtype for elements of this one.
at::ScalarType dtype_of_results(const Arguments& call, at::ScalarType elements);

// The checked arguments of an op, or of its adjoint.
struct Settings {
  explicit Settings(const Arguments& call) : Settings(call, statistic_of(call)) {}
  Settings(const Arguments& call, Statistic statistic);

  Reach reach = Reach::Expanding;
  Moving moving{};
  Decay decay;
  int64_t before = 0, after = 0;  // the steps of a window on either side of its result

  // Whether it finds indices among integers that float64 could not tell apart.
  bool compares_long_integers(const Tensor& x) const {
    return is_index(moving.statistic) && is_integral(x.scalar_type()) && x.element_size() == 8;
  }

  // For results from step `first` of an input that has `length`.
  WindowBounds window(int64_t length, int64_t first = 0) const {
    return {first - std::min(before, length - 1), first + std::min(after, length - 1), length};
  }
};

// Calls f(name, reach, statistic) for each op.
void for_ops(c10::function_ref<void(const std::string&, Reach, Statistic)> f);

// Runs the window engine. `extra` has the steps of the results, and `inputs` those of the window.
void slide(const RollingCall& call, int64_t dim, at::TensorList inputs, const Tensor& extra,
           at::TensorList results);

// The op, and its derivatives, in ATen's ops. See doubling.h.
Results decomposition(const Arguments& call);
Tensor expanded_gradient(const Arguments& adjoint);

}  // namespace dimwise::moving
