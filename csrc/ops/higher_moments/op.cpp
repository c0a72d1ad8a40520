// skew, kurtosis, nanskew and nankurtosis, and the private ops of their derivatives.
#include <ATen/ops/broadcast_tensors.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "glue/call/reduction.h"
#include "glue/forms/library.h"
#include "ops/higher_moments/decomposition.h"

namespace dimwise::higher_moments {
namespace {

void check_real(const Meta& meta) {
  TORCH_CHECK(!meta.self().is_complex(), meta.op, "(): input must be real, but has dtype ",
              meta.self().scalar_type());
}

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

const std::vector<const char*> kCubicParameters{"centre", "residual", "scale", "c0",
                                                "c1",     "c2",       "c3"};

class Cubic final : public Call {
 public:
  explicit Cubic(const Arguments& arguments)
      : Call(arguments.name(), arguments.self()), skips_nan_(arguments.skips_nan()) {
    check_real(meta);
    for (const char* name : kCubicParameters) {
      meta.add_broadcast_input(name, arguments.tensor(name), meta.self().sym_sizes(),
                               "input's shape");
    }
    meta.add_result_in_order_of_self(floating_dtype(meta.self().scalar_type()));
  }

  void run(at::TensorList results) const override {
    const Tensor& self = meta.self();
    std::vector<Tensor> parameters;
    for (const Tensor* given : c10::ArrayRef<const Tensor*>(meta.inputs).slice(1))
      parameters.push_back(with_rank(given->to(at::kDouble), self.dim()));
    const Tensor stacked = at::stack(at::broadcast_tensors(parameters));
    Planner planner(self, DimSet());
    planner.write(results);
    planner.read_stacked(kMapParameters, stacked);
    Device(self).run(CubicCall{to_dtype(results[0].scalar_type()), skips_nan_}, planner.finish());
  }

 private:
  bool skips_nan_;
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
  define_op(library,
            {.name = "_cubic",
             .arguments = "Tensor self, Tensor centre, Tensor residual, Tensor scale, Tensor c0, "
                          "Tensor c1, Tensor c2, Tensor c3, bool skip_nan=False",
             .extent = Extent::Elementwise,
             .is_private = true,
             .broadcasts = kCubicParameters,
             .decomposition = cubic_in_aten},
            describe_as<Cubic>());
}

}  // namespace dimwise::higher_moments
