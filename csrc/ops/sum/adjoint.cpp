// The adjoint ops of means, and of sums and running sums that skip NaN. Some give the gradient of
// the input, and others a statistic of each slice that a formula needs.
#include "glue/autograd/adjoint.h"

#include <ATen/ops/ones.h>

#include "glue/autograd/sweep.h"

namespace dimwise {
namespace {

// self is the gradient of each slice's mean. This op divides it by `count`, or by `length` if there
// is no count.
class MeanAdjoint final : public Adjoint {
 public:
  explicit MeanAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    meta.add_result_like_self(floating_dtype(arguments.dtype().value_or(at::kDouble)));
  }

  static Tensor expand(const Arguments& call) {
    const Tensor grad = wide(call.self()), &count = call.tensor("count");
    return count.defined() ? times_or_zero(grad, count.reciprocal())
                           : grad / call["length"].toScalar();
  }

  void run(at::TensorList results) const override {
    const Tensor& count = call.tensor("count");
    MapPlan(self(), {}, {MapParameter(count, call.real("length"))}, results[0])
        .run<MapCall>(count.defined() ? MapCall::Share : MapCall::Quotient);
  }
};

// Gives grad times the weights, and 0 where self is NaN.
class NansumAdjoint final : public InputAdjoint {
 public:
  using InputAdjoint::InputAdjoint;

  static Tensor expand(const Arguments& call) {
    return affine(
        call.self(),
        {.offset = call.tensor("grad"), .weights = call.tensor("weights"), .skips_nan = true});
  }

  void run(at::TensorList results) const override {
    MapPlan(self(), call.tensor("weights"), parameters({kZero, kZero, kOne, kZero, "grad"}),
            results[0])
        .run<MapCall>(MapCall::Affine, true, true);
  }
};

// Gives each slice's count of elements that are not NaN, or the sum of their weights.
class Numbers final : public Adjoint {
 public:
  explicit Numbers(const Arguments& arguments) : Adjoint(arguments) {
    meta.resize_reduction(along, true, at::kDouble);
  }

  static Tensor expand(const Arguments& call) {
    const Tensor &x = call.self(), &weights = call.tensor("weights");
    const Tensor counts =
        weights.defined() ? wide(weights) : at::ones({}, x.options().dtype(at::kDouble));
    return dimwise::sum(replaced(counts, x.isnan(), 0), dims_of(call), true);
  }

  void run(at::TensorList results) const override {
    const Tensor& weights = call.tensor("weights");
    const SumCall mean{element_for({self(), weights}), true, weights.defined(), true};
    results[0].copy_(reduce(self(), launching(mean),
                            {floating_dtype(self().scalar_type()), at::kDouble}, weights)[1]);
  }
};

// Gives each slice's sum of (self - centre) / count * weights * scale, with self first rounded to
// `dtype`. With no centre that is the weighted mean, and with the mean as the centre it is the
// mean's rounding error.
class Distances final : public Adjoint {
 public:
  explicit Distances(const Arguments& arguments) : Adjoint(arguments) {
    meta.resize_reduction(along, true, widest_dtype(self().scalar_type()));
  }

  static Tensor expand(const Arguments& call) {
    const Tensor x = wide(as_narrowed(call, call.self())), &count = call.tensor("count");
    const Tensor terms =
        affine(x, {.centre = call.tensor("centre"),
                   .slope = count.defined() ? count.reciprocal()
                                            : at::ones({}, x.options().dtype(at::kDouble)),
                   .weights = call.tensor("weights"),
                   .skips_nan = call.skips_nan(),
                   .factors = call.tensor("scale")});
    return dimwise::sum(terms, dims_of(call), true);
  }

  void run(at::TensorList results) const override {
    if (self().is_cpu() || self().numel() == 0) {
      expand_in_pieces(self().numel(), results[0], expand);
    } else {
      // The map for a standard deviation's gradient gives these terms, if the deviation and its
      // gradient are 1 and the count is passed as the freedom.
      const MapParameters given =
          parameters({"centre", kZero, kOne, kOne, kZero, kOne, {"count", 1}, {"scale", 1}});
      MapPlan(self(), call.tensor("weights"), given, results[0])
          .run<MapCall>(MapCall::CountedAffine, call.skips_nan(), false, SpreadOptions{true, true},
                        narrowing());
    }
    add_other_parts(results[0], dims_of(call));
  }
};

// Gives the gradient of a running sum, which is the running sum of `grad` in the opposite
// direction. With skip_nan it is 0 where self is NaN. Otherwise self gives only its shape and
// dtype.
class NancumsumAdjoint final : public LineAdjoint {
 public:
  using LineAdjoint::LineAdjoint;

  static Tensor expand(const Arguments& call) {
    const Line back = Line(call, call.self().dim()).opposite();
    const Tensor grad = wide(call.tensor("grad")).expand_symint(call.self().sym_sizes());
    return without_skipped(
        call, dimwise::cumsum(grad, back.dim, {}, back.reverse, call.flag("exclusive")));
  }

  void run(at::TensorList results) const override {
    const Tensor grad = call.tensor("grad").expand(self().sizes()), &result = results[0];
    const Line back = Line(call, self().dim()).opposite();
    const DType element = element_for({grad, result});
    const bool exclusive = call.flag("exclusive");
    if (call.skips_nan() && !self().is_cpu()) {
      return scan_lines(call, back,
                        {launching(NancumsumGradientCall{element, exclusive}), {grad, self()}},
                        result);
    }
    scan_lines(call, back, {launching(CumsumCall{element, {exclusive}}), {grad}}, result);
    if (!call.skips_nan()) return;
    // This zeroes the sums where self is NaN, by mapping self to a constant 1 with the sums as
    // weights.
    MapPlan(self(), result, parameters({kZero, kZero, kOne, kZero, kOne}), result)
        .run<MapCall>(MapCall::Affine, true);
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<MeanAdjoint>(library, "_mean_adjoint",
                              "Tensor self, Tensor? count, Scalar length, ScalarType dtype");
  define_adjoint<NansumAdjoint>(library, "_nansum_adjoint",
                                "Tensor self, Tensor grad, Tensor? weights");
  define_adjoint<Numbers>(library, "_numbers", "Tensor self, int[1] dim, Tensor? weights");
  define_adjoint<Distances>(
      library, "_distances",
      "Tensor self, Tensor? centre, Tensor weights, int[1] dim, bool skip_nan, ScalarType? dtype, "
      "Tensor? count=None, Tensor? scale=None");
  define_adjoint<NancumsumAdjoint>(
      library, "_nancumsum_adjoint",
      "Tensor self, Tensor grad, int dim, bool reverse, bool exclusive, bool skip_nan=True");
}

}  // namespace dimwise
