// Defines _group_together, which stacks several statistics of groups that one pass can give. `agg`
// calls it.
#include <ATen/ops/stack.h>

#include "glue/call/map.h"
#include "glue/forms/library.h"
#include "ops/group/op.h"

namespace dimwise::group {
namespace {

class Together final : public GroupedCall {
 public:
  explicit Together(const Arguments& arguments) : GroupedCall(arguments) {
    using enum Statistic;
    constexpr std::array kOffered{Mean, Var, Std, Min, Max};
    for (const int64_t number : call["statistics"].toDimVector()) {
      const auto* const found =
          std::ranges::find(kOffered, number, [](Statistic s) { return int(s); });
      TORCH_CHECK_VALUE(found != kOffered.end() && statistics_.size() < kOffered.size(), meta.op,
                        "(): statistics must be some of mean, var, std, min and max");
      statistics_.push_back(*found);
    }
    TORCH_CHECK_TYPE(expanded.is_floating_point(), meta.op, "(): takes only real floats");
    filler_ = filler_of(call, expanded.scalar_type(), {NAN, 0});
    at::SymDimVector sizes = grouping.per_group;
    sizes.insert(sizes.begin(), std::ssize(statistics_));
    meta.leading_dims = 1;
    meta.results.push_back({sizes, expanded.scalar_type()});
  }

  void run(at::TensorList results) const override {
    const StatisticSpec spec{.statistic = Statistic::Var,
                             .dtype = element_for({expanded}),
                             .min_periods = 2,
                             .skips_nan = call.flag("skipna")};
    GroupPlan(grouping, expanded, expanded).reduce({{}, spec, filler_, statistics_}, results[0]);
  }

  static Results one_by_one(const Arguments& call) {
    Tensors found;
    for (const Statistic each : Together(call).statistics_)
      found.push_back(call.pass_to(c10::str("group_", row_of(each).name).c_str())[0]);
    return {at::stack(found)};
  }

 private:
  std::vector<Statistic> statistics_;
  Filler filler_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  Traits traits = extents::traits_of(kGroup, "_group_together", "Tensor self, int[] statistics",
                                     "bool skipna=True, *, Scalar? fill_value=None");
  traits.drops_dim = true, traits.decomposition = Together::one_by_one;
  define_op<Together>(library, std::move(traits));
  expand_to_differentiate(library, {"_group_together"}, Together::one_by_one);
}

}  // namespace dimwise::group
