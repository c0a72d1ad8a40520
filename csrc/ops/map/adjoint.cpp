// The adjoint ops that sums, variances and the 2-norm share. Each takes elements and coefficients
// for each slice, and applies one of the maps in maps.h.
#include "glue/autograd/adjoint.h"

#include <ATen/ExpandUtils.h>

#include "glue/call/weights.h"

namespace dimwise {
namespace {

Tensor distance_from_centre(const Arguments& call, Tensor x) {
  for (const char* part : {"centre", "residual"}) {
    if (call.tensor(part).defined()) x = x - call.tensor(part);
  }
  return x;
}

Tensor per_unit(const Arguments& call, const Tensor& distance) {
  return call.tensor("unit").defined() ? distance / call.tensor("unit") : distance;
}

// Marks the elements that are not finite but had no effect, because their weight is 0 or the op
// skips NaN. The result is undefined if there can be none.
Tensor is_hidden(const Arguments& call, const Tensor& weights) {
  const Tensor& x = call.self();
  Tensor is_skipped = call.skips_nan() ? x.isnan() : Tensor();
  if (!weights.defined()) return is_skipped;
  const Tensor is_weightless = wide(weights).eq(0).logical_and(is_not_finite(x));
  return is_skipped.defined() ? is_weightless.logical_or(is_skipped) : is_weightless;
}

class MultipleAdjoint final : public Adjoint {
 public:
  explicit MultipleAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    meta.add_result_in_order_of_self(floating_dtype(arguments.dtype().value_or(at::kDouble)));
  }

  static Tensor expand(const Arguments& call) {
    return times_or_zero(wide(call.self()), call.tensor("slope"));
  }

  void run(at::TensorList results) const override {
    const Tensor& slope = call.tensor("slope");
    const bool is_narrow = slope.is_floating_point() && slope.element_size() <= 4;
    // The CPU would have to copy out an element that repeats along a row, but not a parameter.
    const bool swaps = self().is_cpu() && slope.scalar_type() == self().scalar_type() &&
                       slope.dim() > 0 && slope.size(-1) > 1 && self().stride(-1) == 0 &&
                       results[0].is_contiguous();
    const Tensor x = swaps ? slope.expand_as(self()) : self();
    MapPlan plan(x, {}, {swaps ? without_repeats(self()) : slope}, results[0]);
    if (are_small_integers(x, x.numel())) plan.element = element_for({results[0]});
    const bool rounds_once = is_narrow && results[0].scalar_type() == at::kFloat;
    plan.run<MapCall>(x.scalar_type() == at::kBool || rounds_once ? MapCall::NarrowMultiple
                                                                  : MapCall::Multiple);
  }
};

class AffineAdjoint final : public InputAdjoint {
 public:
  explicit AffineAdjoint(const Arguments& arguments) : InputAdjoint(arguments) {
    TORCH_CHECK(call["factors"].isNone() || !call["weights"].isNone(), meta.op,
                "(): factors need weights");
  }

  static Tensor expand(const Arguments& call) {
    const Tensor& slope = call.tensor("slope");
    const Tensor weights = joint_weights(call.tensor("weights"), call.tensor("factors"));
    const Tensor hidden = is_hidden(call, weights);
    Tensor x = hidden.defined() ? replaced(wide(call.self()), hidden, 0) : wide(call.self());
    x = per_unit(call, distance_from_centre(call, x));
    x = replaced(x, slope.eq(0).logical_and(is_not_finite(x)), 0);
    Tensor value = plus(x * slope, call.tensor("offset"));
    if (weights.defined()) value = times_or_zero(value, wide(weights));
    return without_skipped(call, value);
  }

  void run(at::TensorList results) const override {
    const Tensor &weights = call.tensor("weights"), &factors = call.tensor("factors");
    for_pieces(self(), factors.defined() ? joint_size(weights, factors) : 0, [&](PartOf part_of) {
      MapPlan(part_of(self()), joint_weights(part_of(weights), part_of(factors)),
              parameters({"centre", "residual", {"unit", 1}, "slope", "offset"}, part_of),
              part_of(results[0]))
          .run<MapCall>(MapCall::Affine, call.skips_nan());
    });
  }
};

// Gives the Quadratic map of maps.h, summed to the shape of the weights. With `factors`, each term
// gains by_factor * factors, and is then multiplied by the factors.
class QuadraticAdjoint final : public Adjoint {
 public:
  explicit QuadraticAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    add_gradient_of(arguments.tensor("weights"));
  }

  static Tensor expand(const Arguments& call) {
    if (is_composite(call)) return by_plain_calls(call);
    const Tensor weights = with_rank(call.tensor("weights"), call.self().dim());
    const Tensor hidden = is_hidden(call, weights);
    const Tensor distance = distance_from_centre(call, replaced(wide(call.self()), hidden, 0));
    Tensor terms = call.tensor("c0");
    if (const Tensor& c1 = call.tensor("c1"); c1.defined())
      terms = plus(terms, times_or_zero(distance.conj(), c1));
    if (const Tensor& c2 = call.tensor("c2"); c2.defined()) {
      const Tensor z = per_unit(call, distance);
      terms = plus(terms, times_or_zero(real_part(z * z.conj()), c2));
    }
    if (const Tensor& by_weight = call.tensor("by_weight"); by_weight.defined())
      terms = plus(terms, times_or_zero(wide(weights), by_weight));
    return at::sum_to(replaced(terms.defined() ? terms : distance * 0, hidden, 0),
                      weights.sym_sizes());
  }

  void run(at::TensorList results) const override {
    if (self().is_cpu() ? is_composite(call) : !call["factors"].isNone()) {
      const int64_t elements = narrowing_dtype(call)
                                   ? self().numel()
                                   : joint_size(call.tensor("weights"), call.tensor("factors"));
      return expand_in_pieces(elements, results[0], expand);
    }
    const bool is_linear = call["c0"].isNone() && call["c2"].isNone() && call["by_weight"].isNone();
    if (is_linear && results[0].numel() < self().numel() && as_weighted_sum(results[0])) return;
    map_and_sum(results[0], [&](PartOf part_of, const Tensor& to) {
      const Tensor x = part_of(self()), weights = part_of(call.tensor("weights"));
      const MapParameters given = parameters(
          {"centre", "residual", {"unit", 1}, "c0", "c1", "c2", "by_weight", kOne}, part_of);
      MapPlan plan(x, weights, given, to);
      plan.element = element_for({x, weights});
      plan.run<MapCall>(MapCall::Quadratic, call.skips_nan(), is_linear, SpreadOptions{},
                        narrowing());
    });
  }

 private:
  static bool is_composite(const Arguments& call) {
    return !call["factors"].isNone() || narrowing_dtype(call);
  }

  // Computes a call that has factors or a narrowing dtype from calls that have neither.
  static Tensor by_plain_calls(const Arguments& call) {
    const Tensor x = as_narrowed(call, call.self());
    const Tensor weights = wide(with_rank(call.tensor("weights"), x.dim()));
    Tensor factors = call.tensor("factors");
    const Tensor joint = joint_weights(weights, factors);
    const auto plain = [&](const c10::IValue& c0, const c10::IValue& c1, const c10::IValue& c2) {
      return adjoint("_quadratic", {x, joint, call["centre"], call["residual"], call["unit"], c0,
                                    c1, c2, call.skips_nan()});
    };
    if (factors.defined()) factors = at::where(weights.eq(0) & is_not_finite(factors), 0, factors);
    Tensor terms = plain(call["c0"], call["c1"], call["c2"]);
    if (!call["by_weight"].isNone())
      terms = terms + joint_weights(plain(call["by_weight"], {}, {}), weights);
    if (!call["by_factor"].isNone())
      terms = terms + joint_weights(plain(call["by_factor"], {}, {}), factors);
    return at::sum_to(joint_weights(terms, factors), weights.sym_sizes());
  }

  // Tries to compute the result as a weighted sum of the elements, which is all that the gradient
  // of a plain sum's weights needs. That is wrong if a weight of 0 hides an element that is not
  // finite, so this returns false unless the result is finite. Only the CPU can check that without
  // waiting for a device.
  bool as_weighted_sum(const Tensor& result) const {
    const Tensor& slope = call.tensor("c1");
    if (!self().is_cpu() || !self().is_floating_point() || call.skips_nan() || !slope.defined() ||
        slope.is_complex() || !call["centre"].isNone() || !call["residual"].isNone())
      return false;
    const at::ScalarType dtype =
        promoted(promoted(self().scalar_type(), slope.scalar_type()), result.scalar_type());
    const Tensor sums = dimwise::sum(self(), dims_summed(self(), result), true, dtype,
                                     with_rank(slope, self().dim()));
    result.copy_(sums);
    return std::isfinite(*dimwise::sum(sums, {}, false, at::kDouble).const_data_ptr<double>());
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<MultipleAdjoint>(library, "_multiple",
                                  "Tensor self, Tensor slope, ScalarType dtype");
  define_adjoint<AffineAdjoint>(
      library, "_affine",
      "Tensor self, Tensor? centre, Tensor? residual, Tensor? unit, Tensor slope, Tensor? offset, "
      "Tensor? weights=None, bool skip_nan=False, Tensor? factors=None");
  define_adjoint<QuadraticAdjoint>(
      library, "_quadratic",
      "Tensor self, Tensor weights, Tensor? centre, Tensor? residual, Tensor? unit, Tensor? c0, "
      "Tensor? c1, Tensor? c2, bool skip_nan, Tensor? by_weight=None, Tensor? factors=None, "
      "Tensor? by_factor=None, ScalarType? dtype=None");
}

}  // namespace dimwise
