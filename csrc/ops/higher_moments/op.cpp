// Defines skew, kurtosis, nanskew and nankurtosis, and the private ops that also give what their
// derivatives need: checks the arguments, describes the results, and launches a HigherMomentCall.
#include "glue/call/reduction.h"
#include "glue/forms/library.h"
#include "ops/higher_moments/decomposition.h"

namespace dimwise::higher_moments {
namespace {

class Statistic : public Reduction {
 public:
  Statistic(const Arguments& arguments, int order) : Reduction(arguments), order_(order) {
    check_real(meta);
    const at::ScalarType dtype = floating_dtype(self().scalar_type());
    widen_for(self().scalar_type());
    widen_for(dtype);
    add_result(dtype);
  }

  void take_outs(at::TensorList outs) override { widen_for_outs(outs); }

 private:
  void launch(Plan& plan, Device& device) const override {
    device.run(HigherMomentCall{element(), order_, arguments_.flag("bias"), skips_nan_}, plan);
  }

  int order_;
};

class WithMoments final : public Statistic {
 public:
  WithMoments(const Arguments& arguments, Precision precision)
      : Statistic(arguments, order_of(arguments)) {
    const bool is_saving = precision == Precision::Saving;
    if (!is_saving) meta.results[0].dtype = at::kDouble;
    for (int k = is_saving ? kStatistic : kMean; k < kResults; ++k) add_statistic(k);
  }
};

template <int Order>
Traits define_statistic(torch::Library& library, const char* name) {
  const Traits traits{.name = name,
                      .arguments = kReductionArguments + ", *, bool bias=False",
                      .extent = Extent::Reduce,
                      .decomposition = statistic_in_aten<Order>};
  define_op<Statistic>(library, traits, Order);
  define_op<Statistic>(library, skipping_nan(traits), Order);
  return traits;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const Traits skew = define_statistic<3>(library, "skew");
  define_statistic<4>(library, "kurtosis");

  const char* const more = ", int order=3, bool skip_nan=False";
  std::vector<const char*> results{"statistic", "mean",     "residual",
                                   "deviation", "skewness", "count"};
  define_op<WithMoments>(library,
                         private_form(skew, "_higher_moments", more, results, unrounded_in_aten),
                         Precision::Unrounded);
  results.insert(results.begin(), "rounded");
  define_op<WithMoments>(
      library, private_form(skew, "_saving_higher_moments", more, results, saving_in_aten),
      Precision::Saving);
}

}  // namespace dimwise::higher_moments
