// Defines covariance, correlation, slope, and their NaN-skipping and private forms. Each takes two
// real tensors that broadcast together, and gives one value for each slice.
#include "glue/call/reduction.h"
#include "glue/forms/library.h"

namespace dimwise::covariance {
namespace {

class PairReduction : private ExpandedInput, public Reduction {
 public:
  PairReduction(const Arguments& arguments, bool correlates, Precision precision)
      : ExpandedInput{expand_with(arguments.self(), arguments.tensor("other"))},
        Reduction(arguments, expanded),
        other_(arguments.tensor("other")),
        correlates_(correlates || arguments.flag("correlates")),
        correction_(correlates_ ? 0 : arguments.real("correction")) {
    meta.add_broadcast_input("other", other_, self().sym_sizes(), "input's shape");
    TORCH_CHECK(!self().is_complex() && !other_.is_complex(), meta.op,
                "(): input and other must be real, but have dtypes ", self().scalar_type(), " and ",
                other_.scalar_type());
    const at::ScalarType dtype = floating_dtype(result_dtype(arguments.self(), other_));
    for (const at::ScalarType each : {self().scalar_type(), other_.scalar_type(), dtype})
      widen_for(each);
    add_result(precision == Precision::Unrounded ? at::kDouble : dtype);
    if (precision == Precision::Saving) {
      for (const int k : {0, 1, 2, 3, 4, 5, 6}) add_statistic(k);
    }
  }

  void take_outs(at::TensorList outs) override { widen_for_outs(outs); }

 private:
  void read_elements(Planner& planner) const override {
    planner.read(CovarianceCall::kOther, other_);
  }
  void launch(Plan& plan, Device& device) const override {
    device.run(CovarianceCall{element(), correlates_, correction_}, plan);
  }

  const Tensor& other_;
  bool correlates_;
  double correction_;
};

// A slope, covariance or correlation of the pairs that have no NaN.
class OfPresentPairs final : public PairReduction {
 public:
  OfPresentPairs(const Arguments& arguments, Statistic statistic)
      : PairReduction(arguments, false, Precision::Own), statistic_(statistic) {}

 private:
  void launch(Plan& plan, Device& device) const override {
    device.run(PresentPairsCall::of(statistic_, element(), arguments_.real("correction")), plan);
  }

  Statistic statistic_;
};

Traits traits_of(const char* name, const char* more = "") {
  return {.name = name,
          .arguments =
              c10::str("Tensor self, Tensor other, int[1]? dim=None, bool keepdim=False", more),
          .extent = Extent::Reduce,
          .defaults = {{"correction", 1}},
          .partner = "other",
          .broadcasts = {"self", "other"}};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op<PairReduction>(library, traits_of("covariance", ", *, Scalar? correction=None"), false,
                           Precision::Own);
  define_op<PairReduction>(library, traits_of("correlation"), true, Precision::Own);
  define_op<PairReduction>(library, traits_of("_correlation"), true, Precision::Unrounded);
  const auto define_skipping = [&](Traits traits, Statistic statistic) {
    traits.skips_nan = true;
    define_op<OfPresentPairs>(library, std::move(traits), statistic);
  };
  define_skipping(traits_of("slope"), Statistic::Slope);
  define_skipping(traits_of("nancovariance", ", *, Scalar? correction=None"), Statistic::Cov);
  define_skipping(traits_of("nancorrelation"), Statistic::Corr);
  Traits saving =
      traits_of("_saving_covariance", ", *, Scalar? correction=None, bool correlates=False");
  saving.results = {"rounded",   "result",     "mean",           "residual",
                    "deviation", "other_mean", "other_residual", "other_deviation"};
  define_op<PairReduction>(library, std::move(saving), false, Precision::Saving);
}

}  // namespace dimwise::covariance
