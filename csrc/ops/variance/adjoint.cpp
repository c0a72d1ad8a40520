// The adjoint ops of a variance, which a weighted mean shares: the gradients of the elements and of
// the weights, from the incoming gradients and the saved statistics, and the divisor for aweights.
#include "glue/autograd/adjoint.h"

#include "ops/variance/aweights.h"
#include "ops/variance/coefficients.h"

namespace dimwise {
namespace {

// The base of the adjoint ops that work from saved statistics. The spread is the variance or its
// root, and `grad` is its gradient. `count` is the sum of the weights and `freedom` is the divisor,
// both multiplied by `scale`. If `counts` is given, `weights` holds aweights, and `counts` says how
// many times each element occurs.
class FromStatistics : public Adjoint {
 protected:
  explicit FromStatistics(const Arguments& arguments) : Adjoint(arguments) {
    const bool has_grad = !call["grad"].isNone(), has_count = !call["count"].isNone();
    TORCH_CHECK(!has_grad || (!call["spread"].isNone() && has_count != call["freedom"].isNone()),
                meta.op, "(): grad needs spread, and both or neither of count and freedom");
    for (const char* name : {"scale", "counts"}) {
      TORCH_CHECK(call[name].isNone() || (has_count && !call["weights"].isNone()), meta.op,
                  "(): ", name, " needs weights and count");
    }
  }

  // Runs a map of map/maps.h on a part of the tensors. `has_unit` makes the spread its unit.
  void run_map(MapCall::Kind kind, PartOf part_of, bool has_unit, const Tensor& to) const {
    const bool has_grad = !call["grad"].isNone();
    const Source unit{has_grad && has_unit ? "spread" : nullptr, 1}, count{"count", 1},
        freedom{has_grad ? "freedom" : nullptr, 1}, scale{"scale", 1};
    const MapParameters given = parameters(
        {"centre", "residual", unit, "grad", "mean_grad", count, freedom, scale}, part_of);
    MapPlan plan(part_of(self()), part_of(call.tensor("weights")), given, to,
                 part_of(call.tensor("counts")));
    if (kind == MapCall::Quadratic)
      plan.element = element_for({self(), call.tensor("weights"), call.tensor("counts")});
    if (!call["scale"].isNone() && !has_imaginary_part(plan.element)) plan.element = DType::Double;
    const double correction = call.real("correction");
    const SpreadOptions options{
        .is_spread = true,
        .takes_root = call.takes_root(),
        .count = kind == MapCall::Affine ? length() : 1,
        .freedom = kind == MapCall::Affine && has_grad ? std::max(length() - correction, 0.0) : 1,
        .correction = correction,
        .is_analytic = call.flag("analytic"),
        .of_counts = call.flag("of_counts")};
    plan.run<MapCall>(kind, call.skips_nan(), !has_grad, options, narrowing());
  }

  // The CPU's maps read no third operand, and round to no narrower dtype.
  bool has_kernel() const {
    return !self().is_cpu() || (call["counts"].isNone() && !narrowing_dtype(call));
  }
};

// Gives the gradient of the elements. Without `count`, every element counts once.
class VarianceAdjoint final : public FromStatistics {
 public:
  explicit VarianceAdjoint(const Arguments& arguments) : FromStatistics(arguments) {
    add_gradient_of_self();
  }

  static Tensor expand(const Arguments& call) {
    const auto [unit, slope, offset] = Coefficients(call);
    Tensor weights = call.tensor("weights"), factors = call.tensor("scale");
    if (const Tensor& counts = call.tensor("counts"); counts.defined())
      weights = joint_weights(weights, std::exchange(factors, counts));
    return affine(call.self(), {call.tensor("centre"), call.tensor("residual"), unit, slope, offset,
                                weights, call.skips_nan(), factors});
  }

  void run(at::TensorList results) const override {
    if (!has_kernel()) return void(results[0].copy_(expand(call)));
    run_map(call["count"].isNone() ? MapCall::Affine : MapCall::CountedAffine, all_of,
            call.takes_root(), results[0]);
  }
};

// The gradient of the weights, or of the counts, summed to their shape.
//
// A weight moves the mean by (x - mean) / count, and the sum of squares by |x - centre|^2. It also
// adds to the freedom, so it moves the variance by (|x - centre|^2 - variance) / freedom. With
// aweights the freedom is W - correction sum(a^2) / W, where W is the count, and its derivative by
// an aweight a is not 1 but 2 - (freedom + 2 correction a) / W.
class WeightsAdjoint final : public FromStatistics {
 public:
  explicit WeightsAdjoint(const Arguments& arguments) : FromStatistics(arguments) {
    TORCH_CHECK(!call.flag("of_counts") || !call["counts"].isNone(), meta.op,
                "(): of_counts needs counts");
    add_gradient_of(call.tensor(call.flag("of_counts") ? "counts" : "weights"));
  }

  static Tensor expand(const Arguments& call) {
    const auto [unit, slope, offset] = Coefficients(call);
    const Tensor &count = call.tensor("count"), &freedom = call.tensor("freedom"),
                 &counts = call.tensor("counts"), &scale = call.tensor("scale");
    Tensor c0, c2, by_weight;
    if (slope.defined()) {
      c2 = unit.defined() ? times_or_zero(unit, slope / 2) : slope / 2;
      c0 = -(unit.defined() ? c2 : times_or_zero(call.tensor("spread"), c2));
    }
    if (const Tensor& grad = call.tensor("freedom_grad"); grad.defined())
      c0 = plus(c0, replaced(grad, freedom.eq(0), 0));
    if (call.flag("analytic") && c0.defined()) {
      by_weight = times_or_zero(c0, -2 * call.real("correction") / count);
      c0 = times_or_zero(c0, 2 - freedom / count);
    }
    c0 = plus(c0, call.tensor("count_grad"));

    const auto quadratic = [&](const Tensor& own, const Tensor& by_own, const Tensor& other,
                               const Tensor& by_other) {
      return adjoint("_quadratic", {call["self"], own, call["centre"], call["residual"], unit, c0,
                                    offset, c2, call.skips_nan(), by_own,
                                    other.defined() ? joint_weights(other, scale) : scale, by_other,
                                    call["dtype"]});
    };
    // An element's weight is count * aweight, so the derivative with respect to either has the
    // other as a factor. The divisor squares the aweight but not the count, which halves
    // `by_weight`.
    if (call.flag("of_counts"))
      return quadratic(counts, {}, call.tensor("weights"),
                       by_weight.defined() ? by_weight / 2 : by_weight);
    if (by_weight.defined() && scale.defined()) by_weight = by_weight * scale;
    return quadratic(call.tensor("weights"), by_weight, counts, {});
  }

  void run(at::TensorList results) const override {
    // Only a higher derivative has gradients of the count and the freedom.
    if (!has_kernel() || !call["count_grad"].isNone() || !call["freedom_grad"].isNone())
      return void(results[0].copy_(as_described(call, expand(call))[0]));
    map_and_sum(results[0], [&](PartOf part_of, const Tensor& to) {
      run_map(MapCall::Quadratic, part_of, true, to);
    });
  }
};

// Gives each slice's divisor for aweights, or 0 if it has no degrees of freedom.
class Freedom final : public Adjoint {
 public:
  explicit Freedom(const Arguments& arguments) : Adjoint(arguments) {
    meta.resize_reduction(along, true, at::kDouble);
  }

  static Tensor expand(const Arguments& call) {
    return divisor(call, AnalyticWeights::at_once(call)).clone();
  }

  void run(at::TensorList results) const override {
    const Tensor &weights = call.tensor("weights"), &aweights = call.tensor("aweights");
    if (weights.defined()) {
      results[0].copy_(divisor(call, AnalyticWeights::in_pieces(call, weights, aweights)));
      return;
    }
    const VarianceCall freedom{.dtype = element_for({self(), aweights}),
                               .correction = call.real("correction"),
                               .skips_nan = call.skips_nan(),
                               .weighted = true,
                               .analytic = true,
                               .rounding = rounding_of_weights(at::kDouble)};
    results[0].copy_(reduce(self(), launching(freedom), {at::kDouble, at::kDouble}, aweights,
                            {VarianceCall::kFreedom})[1]
                         .nan_to_num_());
  }

 private:
  static Tensor divisor(const Arguments& call, const AnalyticWeights& weights) {
    return replaced(weights.freedom, weights.has_none, 0)
        .expand_symint(shape_from_dim_mask(call.self().sym_sizes(),
                                           call.reduced_dims(call.self().dim()), true));
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const auto arguments = [](const char* weights, const char* count, const char* rest) {
    return c10::str(
        "Tensor self, Tensor? grad, Tensor? mean_grad, Tensor? centre, Tensor? residual, "
        "Tensor? spread, ",
        count, " count, Tensor? freedom, ", weights,
        " weights, Tensor? scale, Tensor? counts, float correction, bool root, bool skip_nan, ",
        rest);
  };
  define_adjoint<VarianceAdjoint>(library, "_variance_adjoint",
                                  arguments("Tensor?", "Tensor?", "int[1] dim"));
  define_adjoint<WeightsAdjoint>(
      library, "_weights_adjoint",
      arguments("Tensor", "Tensor",
                "bool analytic, bool of_counts, Tensor? count_grad, Tensor? freedom_grad, "
                "ScalarType? dtype=None"));
  define_adjoint<Freedom>(library, "_freedom",
                          "Tensor self, Tensor aweights, int[1] dim, float correction, bool "
                          "skip_nan, Tensor? weights=None");
}

}  // namespace dimwise
