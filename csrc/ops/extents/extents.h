// Generates the ops of rolling, expanding, ewm and groupby. The table of statistics and the list of
// extents give each op its name, schema and traits; the family that calls in here gives the code.
#pragma once

#include "glue/autograd/autograd.h"
#include "glue/call/call.h"

namespace dimwise::extents {

// The ops of a whole dim take these too.
inline constexpr const char *kZScoreKeywords = ", Scalar? correction=None, float eps=0.",
                            *kRankKeywords =
                                ", str method=\"average\", bool pct=False, bool descending=False";

// What a family supplies for one op.
struct Implementation {
  Describe describe;
  Formula formula{};  // It is not used for a statistic that has no gradient.
  Expansion decomposition = nullptr;
  Expansion differentiable_form = nullptr;  // If set, this takes the place of a formula.
};
using Implement = c10::function_ref<Implementation(const StatisticRow&)>;

// Defines <extent>_<name> for every row of the table that has this extent and algorithm.
void define_statistics(torch::Library& library, ExtentKind kind, Algorithm algorithm,
                       Implement implement);
// Defines <extent>_<scan> for every row that has a running form.
void define_scans(torch::Library& library, ExtentKind kind, Implement implement);

// The traits of the op of one statistic.
Traits traits_of(ExtentKind kind, const StatisticRow& row);
// The traits of any other op of an extent, whose own arguments go between these two lists.
Traits traits_of(ExtentKind kind, std::string name, const std::string& tensors,
                 const std::string& options);

// "rolling", "expanding", "ewm" or "group".
const std::string& name_of(ExtentKind kind);

// The row of a call's statistic. An adjoint op, which serves several, gives its number instead.
const StatisticRow& statistic_of(const Arguments& call);

// How many steps a window covers before and after the step of its result.
struct WindowHalo {
  int64_t before = 0, after = 0;
};
// As in pandas, a centred window of even length has its extra step before the result.
inline WindowHalo window_halo(int64_t window, bool center) {
  const int64_t after = center ? (window - 1) / 2 : 0;
  return {window - 1 - after, after};
}

}  // namespace dimwise::extents
