// var, std, var_mean, std_mean, nanvar and nanstd.
#include <ATen/ops/result_type.h>

#include "glue/forms/library.h"
#include "ops/ops.h"
#include "glue/call/reduction.h"
#include "glue/call/weights.h"

namespace dimwise {
namespace {

enum class Statistics : uint8_t { Spread, AndMean, Unrounded };

class Variance final : public ReductionCall {
 public:
  Variance(const Arguments& arguments, Statistics wanted)
      : ReductionCall(arguments,
                      arguments.takes_root() ? Reduction::StandardDeviation : Reduction::Variance),
        arguments_(arguments) {
    parameter_ = arguments.real("correction", 1);
    at::ScalarType dtype = weighted_dtype();
    if (const Tensor& aweights = arguments.tensor("aweights"); aweights.defined()) {
      add_weights(meta, along, "aweights", aweights);
      dtype = at::promoteTypes(dtype, at::result_type(self(), aweights));
      analytic_ = true;
      has_both_weights_ = weights_.defined();
      weights_ = aweights;
    }
    dtype = floating_dtype(dtype);
    widen_for(self().scalar_type());
    widen_for(dtype);
    if (weights_.defined()) widen_for(weights_.scalar_type());

    const at::ScalarType mean = wanted == Statistics::Unrounded ? widest_dtype(dtype) : dtype;
    add_result(c10::toRealValueType(mean));
    if (wanted != Statistics::Spread) add_result(mean);
    if (wanted == Statistics::Unrounded) add_result(mean);
  }

  void run(at::TensorList results) const override {
    if (has_both_weights_) {  // a kernel reads one
      const Results moments = moments_with_aweights(arguments_);
      for (size_t i = 0; i < results.size(); ++i) results[i].copy_(moments[i]);
      return;
    }
    if (analytic_) check_aweights(meta.op, weights_);
    if (!weights_.defined() && !skips_nan_) warn_of_no_freedom();
    ReductionCall::run(results);
    if (weights_.defined() && !analytic_ && self().is_cpu()) warn_of_light_weights(results[0]);
  }

  Results with_aten(const Arguments& arguments) const override {
    return arguments.call_aten(meta.op, "correction");
  }

  void take_outs(at::TensorList outs) override { widen_for_outs(outs); }

 private:
  // Not a part of the meta function, where it would put a guard on a symbolic size.
  void warn_of_no_freedom() const {
    int64_t count = 1;
    for (int64_t d = 0; d < self().dim(); ++d) count *= along[d] ? self().size(d) : 1;
    if (double(count) > parameter_) return;
    TORCH_WARN(op_ == Reduction::Variance ? "var" : "std",
               "(): degrees of freedom is <= 0. Correction should be strictly less than the "
               "reduction factor, but correction is ",
               parameter_, " and each slice has ", count, " elements.");
  }

  // It takes a pass over the weights, so only if some result shows that it may be needed.
  void warn_of_light_weights(const Tensor& spread) const {
    if (parameter_ <= 0 || std::isfinite(*invoke("_norm", {spread, 1})[0].const_data_ptr<double>()))
      return;
    const Tensor sums = dimwise::sum(filling_slices(weights_, self(), along),
                                     dims_in(along, self().dim()), true, at::kDouble);
    const double least = parameter_ * (1 + rounding_of_weights(weights_.scalar_type()));
    for (const double sum : c10::ArrayRef(sums.const_data_ptr<double>(), sums.numel())) {
      if (!(0 < sum && sum <= least)) continue;
      TORCH_WARN(
          op_ == Reduction::Variance ? "var" : "std",
          "(): degrees of freedom is <= 0. weights count elements, and those of a slice add up to ",
          sum, " where correction is ", parameter_,
          ". For weights that say how much elements matter, such as areas, pass aweights= instead, "
          "or correction=0.");
      return;
    }
  }

  const Arguments& arguments_;
  bool has_both_weights_ = false;
};

// The older signature, with `unbiased` in place of `correction`.
void define_unbiased(torch::Library& library, const std::string& name, bool with_out,
                     const std::string& ending) {
  const auto kernel = [=](const c10::OperatorHandle& op, c10::DispatchKeySet, Stack& stack) {
    const Arguments given(op, stack);
    Stack arguments{given["self"], given["dim"], int64_t{given.flag("unbiased")}, given["keepdim"]};
    if (with_out) arguments.insert(arguments.end(), {{}, {}, {}, given["out"]});
    replace_arguments(op, stack, invoke(name.c_str(), std::move(arguments), with_out ? "out" : ""));
  };
  define_composite(library,
                   name + (with_out ? ".unbiased_out" : ".unbiased") +
                       "(Tensor self, int[1]? dim=None, bool unbiased=True, bool keepdim=False" +
                       ending,
                   [&] { return boxed(kernel); });
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::string weighted =
      "Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False, Tensor? "
      "weights=None";
  const std::string centred = weighted + ", Tensor? mean=None";
  const std::string analytic = ", Tensor? aweights=None";
  for (const std::string name : {"var", "std"}) {
    define_op(library, {name, centred + analytic}, describe_as<Variance>(Statistics::Spread));
    define_op(library, {"nan" + name, weighted + analytic},
              describe_as<Variance>(Statistics::Spread));
    define_op(library, {name + "_mean", weighted + analytic, {"out0", "out1"}},
              describe_as<Variance>(Statistics::AndMean));
    define_unbiased(library, name, false, ") -> Tensor");
    define_unbiased(library, name, true, ", *, Tensor(a!) out) -> Tensor(a!)");
    define_unbiased(library, name + "_mean", false, ") -> (Tensor, Tensor)");
  }
  // In float64, with what the rounding of the mean lost.
  define_op(library,
            {"_moments",
             centred + ", bool root=False, bool skip_nan=False",
             {"spread", "mean", "residual"}},
            describe_as<Variance>(Statistics::Unrounded));
}

}  // namespace dimwise
