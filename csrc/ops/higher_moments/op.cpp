// skew, kurtosis, nanskew and nankurtosis, and the private op that their derivatives start from.
#include <ATen/ops/zeros.h>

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

// It gives the count too, which backward could find again only by making a mask of the NaNs. That
// is one result more than a plan has slots for, so its one pass makes a state, finished twice.
class Unrounded final : public Statistic {
 public:
  explicit Unrounded(const Arguments& arguments)
      : Statistic(arguments, order_of(arguments)), count_(arguments, HigherMomentCall::kCount) {
    const int64_t order = arguments.integer("order");
    TORCH_CHECK(order == 3 || order == 4, meta.op, "(): order must be 3 or 4, but is ", order);
    meta.results.clear();
    for (int i = 0; i < kResults; ++i) add_result(at::kDouble);
  }

  void run(at::TensorList results) const override {
    at::SymDimVector sizes = reduced_sizes(self().sym_sizes(), along, true);
    sizes.emplace_back(words_in_a_state());
    const Tensor state = at::zeros_symint(sizes, self().options().dtype(at::kLong));
    summarise(state);
    finish(state, results);
  }

  void finish(const Tensor& state, at::TensorList results) const override {
    Statistic::finish(state, results.slice(0, kCount));
    count_.finish(state, results.slice(kCount));
  }

 private:
  Statistic count_;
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
            describe_as<Unrounded>());
}

}  // namespace dimwise::higher_moments
