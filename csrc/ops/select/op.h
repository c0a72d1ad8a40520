// What the selection ops share with their derivatives: the order of the private ops' results, the
// reading of `q` and `interpolation`, and the type of the keys.
#pragma once

#include "glue/call/arguments.h"
#include "glue/call/planner.h"

namespace dimwise::selection {

// The results of _ranked, _group_ranked and _rolling_ranked: a quantile, the indices of the two
// elements that it lies between, and how far it is on the way to the second.
enum Ranked : uint8_t { kValue, kLow, kHigh, kWeight };

inline constexpr double kMiddle = 0.5;

// An interpolation that only the private ops take. It is linear, but never moves `q` to a rank.
inline constexpr std::string_view kUnsnapped = "unsnapped";

// Returns `q` if it is a number, and otherwise a median's.
inline double fraction_of(const Arguments& call) {
  return call["q"].isDouble() ? call["q"].toDouble() : kMiddle;
}
inline std::string_view interpolation_of(const Arguments& call) {
  return call["interpolation"].isNone() ? "linear" : call["interpolation"].toStringView();
}

// The narrowest kernel dtype that holds every value of this one exactly.
inline DType key_dtype(at::ScalarType dtype) {
  if (dtype == at::kLong || dtype == at::kUInt64) return to_dtype(dtype);
  return dtype == at::kFloat || c10::elementSize(dtype) <= 2 ? DType::Float : DType::Double;
}

// Calls the private op that gives the taps too, whose derivatives serve the public op.
Results as_ranked(const Arguments& call);

}  // namespace dimwise::selection
