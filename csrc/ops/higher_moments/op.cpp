// Defines skew, kurtosis, nanskew and nankurtosis, and the private ops that also give what their
// derivatives need: checks the arguments, describes the results, and launches a HigherMomentCall.
#include "glue/call/reduction.h"
#include "glue/forms/library.h"
#include "ops/higher_moments/decomposition.h"

namespace dimwise::higher_moments {
namespace {

class Statistic : public Reduction {
 public:
  Statistic(const Arguments& arguments, int order)
      : Reduction(arguments), order_(order), bias_(arguments.flag("bias")) {
    check_real(meta);
    const at::ScalarType dtype = floating_dtype(self().scalar_type());
    widen_for(self().scalar_type());
    widen_for(dtype);
    add_result(dtype);
  }

  void take_outs(at::TensorList outs) override { widen_for_outs(outs); }

 private:
  void launch(Plan& plan, Device& device) const override {
    device.run(HigherMomentCall{element(), order_, bias_, skips_nan_}, plan);
  }

  int order_;
  bool bias_;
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

const std::string kArguments = kReductionArguments + ", *, bool bias=False";

template <int Order>
void define_statistic(torch::Library& library, const char* name, bool skips_nan) {
  define_op(library,
            {.name = name,
             .arguments = kArguments,
             .extent = Extent::Reduce,
             .skips_nan = skips_nan,
             .decomposition = statistic_in_aten<Order>},
            describe_as<Statistic>(Order));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_statistic<3>(library, "skew", false);
  define_statistic<4>(library, "kurtosis", false);
  define_statistic<3>(library, "nanskew", true);
  define_statistic<4>(library, "nankurtosis", true);
  define_op(library,
            {.name = "_higher_moments",
             .arguments = kArguments + ", int order=3, bool skip_nan=False",
             .extent = Extent::Reduce,
             .results = {"statistic", "mean", "residual", "deviation", "skewness", "count"},
             .is_private = true,
             .decomposition = unrounded_in_aten},
            describe_as<WithMoments>(Precision::Unrounded));
  define_op(
      library,
      {.name = "_saving_higher_moments",
       .arguments = kArguments + ", int order=3, bool skip_nan=False",
       .extent = Extent::Reduce,
       .results = {"rounded", "statistic", "mean", "residual", "deviation", "skewness", "count"},
       .is_private = true,
       .decomposition = saving_in_aten},
      describe_as<WithMoments>(Precision::Saving));
}

}  // namespace dimwise::higher_moments
