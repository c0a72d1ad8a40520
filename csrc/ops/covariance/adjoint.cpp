// The adjoint ops of covariance, correlation and slope. Each gives the gradient of one of the two
// arguments, summed to that argument's shape. map.h and present_pairs.h have their kernels.
#include "glue/autograd/adjoint.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/scalar_tensor.h>

#include "glue/call/weights.h"
#include "ops/extents/extents.h"

namespace dimwise::covariance {
namespace {

// The result is the gradient of `own`. self is the other argument.
class AdjointOfPairs : public Adjoint {
 public:
  explicit AdjointOfPairs(const Arguments& arguments) : Adjoint(arguments) {
    TORCH_CHECK(std::ranges::none_of(meta.inputs, &Tensor::is_complex), meta.op,
                "(): takes no complex tensor");
    add_gradient_of(arguments.tensor("own"));
  }
};

// Applies the TwoSlopes map with coefficients that are given.
class TwoSlopesAdjoint final : public AdjointOfPairs {
 public:
  using AdjointOfPairs::AdjointOfPairs;

  static Tensor expand(const Arguments& call) {
    const auto term = [&](const Tensor& x, ArgumentName centre, ArgumentName unit,
                          ArgumentName slope) {
      return affine(
          wide(x).expand_symint(call.self().sym_sizes()),
          {.centre = call.tensor(centre), .unit = call.tensor(unit), .slope = call.tensor(slope)});
    };
    const Tensor own = with_rank(call.tensor("own"), call.self().dim());
    return at::sum_to(term(call.self(), "centre", "unit", "slope") +
                          term(own, "own_centre", "own_unit", "own_slope") + call.tensor("offset"),
                      own.sym_sizes());
  }

  void run(at::TensorList results) const override {
    map_and_sum(results[0], [&](PartOf part_of, const Tensor& to) {
      const MapParameters given = parameters(
          {"centre", "unit", "slope", "own_centre", "own_unit", "own_slope", "offset"}, part_of);
      MapPlan(part_of(self()), part_of(call.tensor("own")), given, to).run<TwoSlopesCall>();
    });
  }
};

// Applies the same map, with coefficients made from the result's gradient and the statistics of
// _saving_covariance.
class CovarianceAdjoint final : public AdjointOfPairs {
 public:
  using AdjointOfPairs::AdjointOfPairs;

  // The saved moments are not differentiable, so the expansion computes them again.
  static Tensor expand(const Arguments& call) {
    const at::SymIntArrayRef sizes = call.self().sym_sizes();
    const at::DimVector dims = dims_of(call);
    struct Marginal {
      Tensor deviation, mean, residual;
    };
    const auto marginal = [&](const Tensor& values) {
      const Tensor filled = filling_slices(values, sizes, call.reduced_dims(std::ssize(sizes)));
      const Results moments =
          invoke("_moments", {filled, at::IntArrayRef(dims), 0, true, {}, {}, true});
      return Marginal{moments[0], moments[1], moments[2]};
    };
    const Marginal x = marginal(call.tensor("own")), y = marginal(call.self());
    const Tensor grad = wide(call.tensor("grad"));
    const Tensor count = at::scalar_tensor(slice_length(sizes, dims), grad.options());

    Tensor x_unit = at::ones_like(count), y_unit = x_unit, x_slope = 0 * x_unit, y_slope;
    // The correlation with a constant has no derivative, and gets a gradient of 0.
    if (call.flag("correlates")) {
      const Tensor has_zero_gradient = x.deviation.eq(0) | y.deviation.eq(0) | grad.eq(0);
      const auto safe_unit = [&](const Tensor& value) {
        return replaced(value, has_zero_gradient & (is_not_finite(value) | value.eq(0)), 1);
      };
      x_unit = safe_unit(x.deviation), y_unit = safe_unit(y.deviation);
      y_slope = replaced(grad, x.deviation.eq(0) | y.deviation.eq(0), 0) / count / x_unit;
      x_slope = -times_or_zero(call.tensor("result"), y_slope);
    } else {
      y_slope = times_or_zero(grad, (count - call.real("correction")).clamp_min(0).reciprocal());
    }
    const Tensor offset =
        -times_or_zero(y.residual / y_unit, y_slope) - times_or_zero(x.residual / x_unit, x_slope);
    return adjoint("_two_slopes", {call["self"], call["own"], y.mean, y_unit, y_slope, x.mean,
                                   x_unit, x_slope, offset});
  }

  void run(at::TensorList results) const override {
    map_and_sum(results[0], [&](PartOf part_of, const Tensor& to) {
      // A covariance's gradient does not depend on `own`, nor on the deviations.
      if (!call.flag("correlates")) {
        const MapParameters given =
            parameters({"centre", kOne, "grad", kZero, kOne, kZero, "residual", kZero}, part_of);
        return MapPlan(part_of(self()), {}, given, to)
            .run<TwoSlopesCall>(Slopes::OfCovariance,
                                std::max(length() - call.real("correction"), 0.0));
      }
      const MapParameters given = parameters({"centre", "unit", "grad", "own_centre", "own_unit",
                                              "result", "residual", "own_residual"},
                                             part_of);
      MapPlan(part_of(self()), part_of(call.tensor("own")), given, to)
          .run<TwoSlopesCall>(Slopes::OfCorrelation, length());
    });
  }
};

// The gradient of a statistic of the pairs that have no NaN. For a slope b of x on the regressor t,
// let d and e be their distances from their means, and S the sum of e^2. Then an x moves b by e /
// S, and a t by (d - 2 b e) / S. derivative.cpp has the formulas of the other two statistics.
class PresentPairsAdjoint final : public AdjointOfPairs {
 public:
  explicit PresentPairsAdjoint(const Arguments& arguments) : AdjointOfPairs(arguments) {
    TORCH_CHECK_VALUE(extents::statistic_of(call).takes_pairs(), meta.op,
                      "(): statistic must be one of pairs");
  }

  static Tensor expand(const Arguments& call) {
    const at::DimVector dims = dims_of(call);
    const auto total = [&](const Tensor& terms) { return dimwise::sum(terms, dims, true); };
    const Tensor own = with_rank(call.tensor("own"), call.self().dim());
    const Tensor is_missing = call.self().isnan() | own.isnan();
    const Tensor count = total(wide(is_missing.logical_not())).clamp_min(1);
    // A second pass takes out the rounding of the mean, so that a constant becomes exactly 0.
    const auto centred = [&](const Tensor& values) {
      Tensor distances = replaced(wide(values), is_missing, 0);
      for (int pass = 0; pass < 2; ++pass)
        distances = replaced(distances - total(distances) / count, is_missing, 0);
      return distances;
    };
    const auto summed = [&](const Tensor& partials) {
      return at::sum_to(times_or_zero(partials, wide(call.tensor("grad"))), own.sym_sizes());
    };
    const Statistic statistic = extents::statistic_of(call).statistic;
    if (statistic == Statistic::Cov) {
      const Tensor freedom = count - call.real("correction"), is_undefined = freedom <= 0;
      return summed(replaced(centred(call.self()), is_undefined, 0) /
                    replaced(freedom, is_undefined, 1));
    }
    const bool of_regressor = call.flag("of_regressor");
    // Here e is in units that keep its squares in range.
    Tensor e = centred(of_regressor ? own : call.self());
    const Tensor size = total(e.detach().abs()), is_constant = size.eq(0);
    const Tensor unit = replaced(size, is_constant, 1);
    e = e / unit;
    const Tensor squares = replaced(total(e * e), is_constant, 1);
    Tensor partials = e / squares;
    if (of_regressor) {
      const Tensor d = centred(call.self()) / unit;
      partials = d / squares - 2 * total(d * partials) * partials;
    }
    if (statistic != Statistic::Corr)
      return summed(replaced(partials / unit, is_missing | is_constant, 0));
    Tensor d = centred(own);
    const Tensor own_size = total(d.detach().abs()), is_undefined = is_constant | own_size.eq(0);
    const Tensor own_unit = replaced(own_size, is_undefined, 1);
    d = d / own_unit;
    const Tensor own_squares = replaced(total(d * d), is_undefined, 1);
    partials = (e - total(d * e) / own_squares * d) / (squares * own_squares).sqrt();
    return summed(replaced(partials / own_unit, is_missing | is_undefined, 0));
  }

  void run(at::TensorList results) const override {
    if (self().numel() == 0) return void(results[0].zero_());
    const Tensor own = call.tensor("own").expand(self().sizes());
    const StatisticRow& row = extents::statistic_of(call);
    const PresentPairsCall slopes =
        PresentPairsCall::of(call.flag("of_regressor") ? row.inputs.swapped : row.statistic,
                             element_for({own, self()}), call.real("correction"), Pass::Slopes);
    const Results found = reduce(own, launching(slopes),
                                 {at::kDouble, at::kDouble, at::kDouble, at::kDouble, at::kDouble},
                                 self(), {1, 2, 3, 4});
    map_and_sum(results[0], [&](PartOf part_of, const Tensor& to) {
      MapParameters given;
      for (const Tensor& each : found) given.emplace_back(part_of(each));
      given.emplace_back(part_of(call.tensor("grad")));
      MapPlan(part_of(own), part_of(self()), given, to).run<PresentPairsGradientCall>();
    });
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<CovarianceAdjoint>(library, "_covariance_adjoint",
                                    "Tensor self, Tensor own, Tensor grad, Tensor result, Tensor "
                                    "centre, Tensor residual, Tensor unit, "
                                    "Tensor own_centre, Tensor own_residual, Tensor own_unit, "
                                    "int[1] dim, float correction, bool correlates");
  define_adjoint<PresentPairsAdjoint>(
      library, "_slope_adjoint",
      c10::str(
          "Tensor self, Tensor own, Tensor grad, int[1] dim, bool of_regressor, int statistic=",
          int(Statistic::Slope), ", float correction=1."));
  define_adjoint<TwoSlopesAdjoint>(
      library, "_two_slopes",
      "Tensor self, Tensor own, Tensor centre, Tensor unit, Tensor slope, Tensor own_centre, "
      "Tensor own_unit, Tensor own_slope, Tensor offset");
}

}  // namespace dimwise::covariance
