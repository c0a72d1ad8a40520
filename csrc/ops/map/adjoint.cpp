// The adjoint ops that sums, variances and the 2-norm share. See maps.h.
#include "glue/autograd/adjoint.h"

#include <ATen/ExpandUtils.h>

#include "glue/autograd/pieces.h"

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

// Where a weight of 0, or the op's rule for NaN, hides an element that is not finite.
Tensor is_hidden(const Arguments& call) {
  const Tensor &x = call.self(), &weights = call.tensor("weights");
  Tensor is_skipped = call.skips_nan() ? x.isnan() : Tensor();
  if (!weights.defined()) return is_skipped;
  const Tensor is_weightless = wide(weights).eq(0).logical_and(is_wild(x));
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
    MapPlan(self(), {}, {call.tensor("slope")}, results[0])
        .run<MapCall>(self().scalar_type() == at::kBool ? MapCall::MultipleOfMask
                                                        : MapCall::Multiple);
  }
};

class AffineAdjoint final : public Adjoint {
 public:
  explicit AffineAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    add_gradient_of_self();
  }

  static Tensor expand(const Arguments& call) {
    const Tensor &slope = call.tensor("slope"), &weights = call.tensor("weights");
    const Tensor hidden = is_hidden(call);
    Tensor x = hidden.defined() ? replaced(wide(call.self()), hidden, 0) : wide(call.self());
    x = per_unit(call, distance_from_centre(call, x));
    x = replaced(x, slope.eq(0).logical_and(is_wild(x)), 0);
    Tensor value = plus(x * slope, call.tensor("offset"));
    if (weights.defined()) value = times_or_zero(value, wide(weights));
    return without_skipped(call, value);
  }

  void run(at::TensorList results) const override {
    MapPlan(self(), call.tensor("weights"),
            {call.tensor("centre"),
             call.tensor("residual"),
             {call.tensor("unit"), 1},
             call.tensor("slope"),
             call.tensor("offset")},
            results[0])
        .run<MapCall>(MapCall::Affine, call.skips_nan());
  }
};

// Summed to the shape of the weights.
class QuadraticAdjoint final : public Adjoint {
 public:
  explicit QuadraticAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    add_gradient_of(arguments.tensor("weights"));
  }

  static Tensor expand(const Arguments& call) {
    const Tensor hidden = is_hidden(call);
    const Tensor distance = distance_from_centre(call, replaced(wide(call.self()), hidden, 0));
    Tensor terms = call.tensor("c0");
    if (const Tensor& c1 = call.tensor("c1"); c1.defined())
      terms = plus(terms, times_or_zero(distance.conj(), c1));
    if (const Tensor& c2 = call.tensor("c2"); c2.defined()) {
      const Tensor z = per_unit(call, distance);
      terms = plus(terms, times_or_zero(real_part(z * z.conj()), c2));
    }
    const Tensor weights = with_rank(call.tensor("weights"), call.self().dim());
    if (const Tensor& by_weight = call.tensor("by_weight"); by_weight.defined())
      terms = plus(terms, times_or_zero(wide(weights), by_weight));
    return at::sum_to(replaced(terms.defined() ? terms : distance * 0, hidden, 0),
                      weights.sym_sizes());
  }

  void run(at::TensorList results) const override {
    if (self().numel() == 0) return void(results[0].zero_());
    const bool is_linear = call["c0"].isNone() && call["c2"].isNone() && call["by_weight"].isNone();
    const auto write = [&](const auto& part_of, const Tensor& to) {
      const auto parameter = [&](const char* name) { return part_of(call.tensor(name)); };
      const Tensor &x = part_of(self()), &weights = parameter("weights");
      MapPlan plan(x, weights,
                   {parameter("centre"),
                    parameter("residual"),
                    {parameter("unit"), 1},
                    parameter("c0"),
                    parameter("c1"),
                    parameter("c2"),
                    parameter("by_weight")},
                   to);
      plan.element = element_for({x, weights});
      plan.run<MapCall>(MapCall::Quadratic, call.skips_nan(), is_linear);
    };
    const at::ScalarType widest = widest_dtype(results[0].scalar_type());
    const GradientInPieces gradient(results[0], self(), widest);
    if (!gradient.is_summed()) return write(std::identity(), results[0]);
    if (is_linear && as_weighted_sum(results[0])) return;

    const Pieces pieces(self());
    const Tensor buffer = pieces.buffer(widest);
    pieces.for_runs([&](c10::ArrayRef<Piece> run) {
      const Tensor terms = room_for(run[0], buffer);
      write([&](const Tensor& whole) { return run[0].of(whole); }, terms);
      gradient.add(run[0], terms);
    });
    gradient.finish();
  }

 private:
  // What a plain sum needs, unless a weight of 0 hides an element that is not finite. That shows in
  // the result, which only a CPU can look at without waiting.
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
      "Tensor? weights=None, bool skip_nan=False");
  define_adjoint<QuadraticAdjoint>(
      library, "_quadratic",
      "Tensor self, Tensor weights, Tensor? centre, Tensor? residual, Tensor? unit, Tensor? c0, "
      "Tensor? c1, Tensor? c2, bool skip_nan, Tensor? by_weight=None");
}

}  // namespace dimwise
