// What the ops of groups share with their derivatives.
#pragma once

#include "ops/group/grouping.h"
#include "ops/moving/op.h"

namespace dimwise::group {

struct ScanName {
  const char* name;
  Statistic statistic;
};
inline constexpr ScanName kScans[] = {{"group_cumsum", Statistic::Sum},
                                      {"group_cumprod", Statistic::Prod},
                                      {"group_cummax", Statistic::Max},
                                      {"group_cummin", Statistic::Min},
                                      {"group_logcumsumexp", Statistic::LogSumExp}};

// Calls f(name, statistic) for each reduction.
void for_reductions(c10::function_ref<void(const std::string&, Statistic)> f);

// Of a reduction, a scan or an adjoint op.
Statistic statistic_of(const Arguments& call);
Moving settings_of(const Arguments& call);
// Whether `dtype=` casts each element first, as it does for a whole dim. The other statistics have
// no such argument there, and only round their result.
constexpr bool casts_elements(Statistic s) { return is_arithmetic(s) || s == Statistic::Mean; }
// `fill_value`, which has to fit a result of this dtype.
Filler filler_of(const Arguments& call, at::ScalarType dtype, const Filler& usual);
// For a kernel that takes elements as `element`.
Recast recast_of(const Arguments& call, DType element);

// Traits that every op on groups has.
Traits traits_of(std::string name, const std::string& tensors, const std::string& options);

// Broadcast with `other`, if there is one.
Tensor expanded_self(const Arguments& call);

class GroupedCall : protected ExpandedInput, public Call {
 public:
  void take_outs(at::TensorList outs) override;
  Tensor aligned(std::string_view argument, const Tensor& tensor) const override;

 protected:
  explicit GroupedCall(const Arguments& arguments);

  // One that broadcasts to the shape of a reduction's result.
  void add_per_group(const char* argument);

  const Arguments& call;
  const Grouping grouping;

 private:
  std::string_view per_group_;
};

// The statistics that are made of sums, and the gradients of all, in other ops. See composed.h.
Results decomposition(const Arguments& call);
Tensor expanded_gradient(const Arguments& adjoint);
Tensor expanded_scan_gradient(const Arguments& adjoint);

}  // namespace dimwise::group
