// Defines sum and mean, which reduce each slice to one value, cumsum, which gives the running sums
// along a dim, their forms that skip NaN, the saving ops of mean, and trace.
#include "ops/count/op.h"

#include "glue/call/arithmetic.h"
#include "glue/call/functions.h"
#include "glue/call/weights.h"
#include "glue/forms/library.h"
#include "glue/routing/conditions.h"

namespace dimwise {
namespace {

class Sum final : public ArithmeticReduction {
 public:
  enum Kind : uint8_t { Total, Mean, MeanAndCount, MeanAndStatistics };

  Sum(const Arguments& arguments, Kind kind)
      : ArithmeticReduction(arguments, 0, kind == Total ? "dim_IntList" : "dim"),
        averages_(kind != Total),
        saves_statistics_(kind == MeanAndStatistics) {
    const at::ScalarType own = weighted_dtype();
    TORCH_CHECK_NOT_IMPLEMENTED(
        !averages_ || !is_integral(given_dtype_.value_or(at::kFloat)), meta.op,
        "(): could not infer output dtype. Optional dtype must be either a floating point "
        "or complex dtype. Got: ",
        given_dtype_.value_or(own));
    if (!averages_ && !given_dtype_) {
      check_holds_uint64(meta.op, own, {self(), weights_},
                         "pass dtype=torch.float64, or convert one of input and weights");
    }
    add_arithmetic_result(averages_ ? floating_dtype(own) : summed_dtype(own));
    if (saves_statistics_) {
      TORCH_CHECK(weights_.defined(), meta.op, "(): needs weights");
      add_result(widest_dtype(meta.results[0].dtype));
      add_result(at::kDouble), add_result(at::kDouble);
      if (!scales_count()) meta.results.back().sizes.emplace_back(0);
    }
    if (kind != MeanAndCount) return;
    TORCH_CHECK(weights_.defined() || meets_nan_to_skip(), meta.op,
                "(): needs weights, or floats whose NaN it skips");
    add_result(at::kDouble);
  }

  void take_outs(at::TensorList outs) override {
    if (averages_ && !given_dtype_) check_out_castable(meta.op, outs[0], meta.results[0].dtype);
    ArithmeticReduction::take_outs(outs);
  }

 private:
  bool scales_count() const { return saves_statistics_ && weights_.scalar_type() == at::kDouble; }

  // Autograd needs the unrounded mean right after the rounded one, but the kernel writes the count
  // second. So the two are exchanged.
  void write(Planner& planner, at::TensorList results) const override {
    if (!saves_statistics_) return planner.write(results);
    const std::array outputs{results[0], results[2], results[1], results[3]};
    planner.write(at::TensorList(outputs).slice(0, scales_count() ? 4 : 3));
  }

  void launch(Plan& plan, Device& device) const override {
    if (is_logical_) return launch_count(CountCall::Any, self(), plan, device);
    if (self().scalar_type() == at::kBool && !averages_ && !weights_.defined())
      return launch_count(CountCall::HowMany, self(), plan, device);
    const DType dtype =
        plan.phase == Phase::Whole && needs_no_float64(plan) ? DType::Float : element();
    device.run(SumCall{dtype, averages_, weights_.defined(), meets_nan_to_skip(), scales_count()},
               plan);
  }

  // Wide integer weights ask for the kernel of float64 elements, which a tokenizer's mask does not
  // need.
  bool needs_no_float64(const Plan& plan) const {
    const auto is_narrow = [](DType dtype) {
      return dtype == DType::Float || dtype == DType::Half || dtype == DType::BFloat16;
    };
    return weights_.defined() && is_narrow(plan.operands[kInput].dtype) &&
           is_narrow(plan.operands[kResult].dtype) && are_small_integers(weights_, self().numel());
  }

  bool averages_, saves_statistics_;
};

using Cumsum = Cumulative<CumsumCall, 0>;

Tensor diagonal_of(const Tensor& self) {
  TORCH_CHECK(self.dim() == 2, "trace(): expected a matrix, but got input with ", self.dim(),
              " dims");
  TORCH_CHECK_NOT_IMPLEMENTED(self.layout() == at::kStrided,
                              "trace(): there is no sparse form of it; use .to_dense()");
  check_storage("trace", "input", self);
  return self.diagonal();
}

Tensor trace(const Tensor& self) { return dimwise::sum(diagonal_of(self)); }

Tensor& trace_into(const Tensor& self, Tensor& out) {
  check_out_dtype("trace", out, summed_dtype(self.scalar_type()));
  invoke("sum", {diagonal_of(self), {}, false, {}, {}, out}, "out");
  return out;
}

bool if_real_floats(const Arguments& call) { return if_real(call) && if_inexact(call); }
// trace is a composite, so it has no meta function that could refuse a routed call.
bool if_a_matrix(const Arguments& call) { return if_not_bool(call) && call.self().dim() == 2; }

bool unless_an_integer_loop_is_faster(const Arguments& call) {
  return !(call.self().scalar_type() == at::kLong && is_plain_scan_faster(call, true));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::string weighted = kArithmeticArguments + ", Tensor? weights=None";
  const Traits sum{.name = "sum",
                   .arguments = weighted,
                   .extent = Extent::Reduce,
                   .out_sets_dtype = true,
                   .broadcasts = {"weights"},
                   .autocast = {c10::DispatchKey::AutocastCUDA},
                   .routes = {{"sum.dim_IntList sum.IntList_out"}}};
  define_op<Sum>(library, sum, Sum::Total);
  define_op<Sum>(library, skipping_nan(sum, {{"nansum nansum.out", if_real}}), Sum::Total);

  const Traits mean{.name = "mean",
                    .arguments = weighted,
                    .extent = Extent::Reduce,
                    .out_sets_dtype = true,
                    .broadcasts = {"weights"},
                    .routes = {{"mean.dim mean.out", if_inexact}}};
  define_op<Sum>(library, mean, Sum::Mean);
  define_op<Sum>(library, skipping_nan(mean, {{"nanmean nanmean.out", if_real_floats}}), Sum::Mean);
  // The count is the sum of the weights of the elements that were not skipped.
  define_op<Sum>(library,
                 private_form(mean, "_saving_mean", ", bool skip_nan=True", {"mean", "count"}),
                 Sum::MeanAndCount);
  // This op also saves the unrounded mean, which the gradient of the weights needs. The sum of
  // float64 weights can leave the range, so their count is the sum of the weights times `scale`.
  define_op<Sum>(library,
                 private_form(mean, "_saving_weighted_mean", ", bool skip_nan=True",
                              {"rounded", "mean", "count", "scale"}),
                 Sum::MeanAndStatistics);

  const Traits cumsum{.name = "cumsum",
                      .arguments = kArithmeticScanArguments,
                      .extent = Extent::Scan,
                      .out_sets_dtype = true,
                      .in_place = InPlace::Yes,
                      .autocast = {c10::DispatchKey::AutocastCUDA},
                      .routes = {{"cumsum cumsum.out cumsum_", unless_an_integer_loop_is_faster}}};
  define_op<Cumsum>(library, cumsum);
  define_op<Cumsum>(library, skipping_nan(cumsum));

  const Traits& of_trace = declare({.name = "trace",
                                    .extent = Extent::Reduce,
                                    .autocast = {c10::DispatchKey::AutocastCPU},
                                    .routes = {{"trace", if_a_matrix}}});
  define_composite<trace>(library, of_trace, "trace(Tensor self) -> Tensor");
  define_composite<trace_into>(library, of_trace,
                               "trace.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)");
}

}  // namespace dimwise
