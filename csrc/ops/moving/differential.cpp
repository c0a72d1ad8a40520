// Composes the differentials of moving statistics from other moving statistics over the same
// extent, and from their adjoints. Each is a fixed number of passes, whatever the length or window.
// The kernels centre every series, so an offset costs no digits here either.
//
// These formulas are differentiated in turn. So they have to be smooth where a direction is
// constant, and they clear the NaN of an undefined result before they multiply by it.
#include "ops/moving/differential.h"

#include <ATen/ops/where.h>

namespace dimwise::moving {
namespace {

class SameWindows final : public SameExtent {
 public:
  SameWindows(const Arguments& call, const Perturbation& given)
      : SameExtent(given.sizes), call_(call), settings_(call) {
    // The formulas of a statistic that takes no correction are written in biased ones.
    if (settings_.row.option == Option::Correction) correction_ = settings_.spec.correction;
  }

  Tensor results(Statistic statistic, OptionalDtype dtype, const Tensor& x,
                 const Tensor& y) const override {
    const StatisticRow& row = row_of(statistic);
    NamedValues given{{"self", x}};
    if (row.takes_pairs()) given.push_back({"other", y});
    if (row.option == Option::Correction) given.push_back({"correction", correction_});
    if (row.option == Option::Bias) given.push_back({"bias", true});
    if (!row.gives_int64()) given.push_back({"dtype", dtype});
    if (settings_.kind != kRolling && call_["min_periods"].isNone())
      given.push_back({"min_periods", 0});
    return call_.pass_to((extents::name_of(settings_.kind) + "_" + row.name).c_str(), given)[0];
  }
  Tensor gradient(Statistic statistic, const Tensor& grad, const Tensor& x) const override {
    return adjoint("_moving_adjoint",
                   {grad, x, Tensor(), int64_t(statistic), call_["dim"], call_["window"],
                    call_["alpha"], call_["min_periods"], call_.flag("center"),
                    call_.flag("adjust"), call_.flag("ignore_na"), call_["skipna"], correction_,
                    /*bias=*/true, call_["bounds"]});
  }

 private:
  const Arguments& call_;
  Settings settings_;
  double correction_ = 0;
};

// A sum, a mean or an end is linear, so its change is the same statistic of the direction. One pass
// cannot tell an undefined result from one that covers a NaN and from one that covers an infinity.
// A second derivative gives NaN for both of the last two, and forward mode takes another pass.
Differential of_linear(const SameExtent& extent, Statistic statistic, const Perturbation& given) {
  if (!given.results_dtype) return {};
  const Tensor &u = given.directions[0], gaps = given.operands[0].isnan();
  // In both forms, NaN marks an undefined result and +inf one that is to be NaN.
  const auto settled = [](const Tensor& results) { return results.nan_to_num(0, NAN, -HUGE_VAL); };
  if (given.grad.defined())
    return {settled(extent.results(statistic, given.results_dtype, extent.direction(u, gaps)))};
  const Tensor marks =
      extent.results(statistic, {}, extent.with_gaps(at::where(u.isnan(), HUGE_VAL, 0.), gaps));
  const Tensor numbers = extent.with_gaps(u.nan_to_num(0, HUGE_VAL, -HUGE_VAL), gaps);
  return {at::where(marks == 0, extent.results(statistic, given.results_dtype, numbers),
                    settled(marks))};
}

// The change of an extreme is the direction at its index. The backward of gather() would add in any
// order on a GPU, so the gradient goes through the statistic itself instead, by way of a zero.
Differential of_extreme(const SameExtent& extent, Statistic statistic, int64_t dim,
                        const Perturbation& given) {
  if (!given.results_dtype) return {};
  const Tensor x = without_gradient(given.operands[0]).expand_symint(given.sizes);
  const Tensor u = given.directions[0].expand_symint(given.sizes);
  const Tensor index =
      extent.results(statistic == Statistic::Min ? Statistic::ArgMin : Statistic::ArgMax, {}, x);
  const Tensor picked = replaced(without_gradient(u).gather(dim, index.clamp_min(0)), index < 0, 0);
  const auto zero_of = [](const Tensor& each) {
    return (each - without_gradient(each)).nan_to_num(0);
  };
  return {picked + zero_of(extent.results(statistic, {}, x.nan_to_num(NAN) + zero_of(u)))};
}

// The change of var(x) along u is 2 cov(x, u), and its gradient is linear in x.
Differential of_variance(const SameExtent& extent, const Perturbation& given) {
  const Tensor x = given.operands[0].expand_symint(given.sizes);
  const Tensor u = extent.direction(given.directions[0], x.isnan());
  Differential found;
  if (given.results_dtype) {
    const Tensor is_undefined = extent.results(Statistic::Var, {}, x).isnan();
    found.results =
        replaced(extent.results(Statistic::Cov, given.results_dtype, x, u), is_undefined, 0) * 2;
  }
  if (given.wants_gradient[0]) found.gradients[0] = extent.gradient(Statistic::Var, given.grad, u);
  return found;
}

// The two operations of which the differentials of std, cov, corr and slope consist. Each takes
// series from for_gradients(), and divides by up to two units, which are standard deviations. The
// first unit is the one that is likelier to be of the first series' size.
//
// For float64 operands, a result can be in range where the covariance or the divided gradient is
// not. Such results are taken from a second form, which standardises the series first. That form
// cannot serve everywhere, because it has no derivative where a series is constant.
class Comoments {
 public:
  Comoments(const SameExtent& extent, Tensor is_undefined, const Perturbation& given)
      : extent_(extent),
        is_undefined_(std::move(is_undefined)),
        guards_range_(std::ranges::any_of(given.operands, [](const Tensor& each) {
          return each.defined() && each.scalar_type() == at::kDouble;
        })) {}

  Tensor defined_or(double filler, const Tensor& results) const {
    return replaced(results, is_undefined_, filler);
  }

  // cov(a, b) / units.
  Tensor covariance(const Tensor& a, const Tensor& b, const PerOperand& units) const {
    const Tensor plain = extent_.results(Statistic::Cov, at::kDouble, a, b);
    if (!guards_range_ || !units[0].defined()) return divided(defined_or(0, plain), units);
    const Tensor of_a = deviation(a), of_b = deviation(b);
    const Tensor is_far =
        (is_out_of_range(of_a) | is_out_of_range(of_a * of_b)) & (of_a > 0) & (of_b > 0);
    const auto if_far = [&](const Tensor& each) { return at::where(is_far, each, 0.); };
    return divided(replaced(plain, is_far | is_undefined_, 0), units) +
           if_far(extent_.results(Statistic::Corr, {}, a, b)) * (if_far(of_a) / units[0]) *
               divided(if_far(of_b), {units[1]});
  }

  // The transpose of covariance() in b: the gradient of b, given `grad` for cov(a, b) / units.
  Tensor transposed(const Tensor& a, const Tensor& grad, const PerOperand& units) const {
    const auto plainly = [&](const Tensor& part) {
      return extent_.gradient(Statistic::Var, divided(part, units) / 2, a);
    };
    if (!guards_range_ || !units[0].defined()) return plainly(grad);
    const Tensor is_far = is_out_of_range(divided(grad, units).abs()) & (grad != 0);
    const Tensor ratio = at::where(is_far, deviation(a), 0.) / units[0];
    return plainly(replaced(grad, is_far, 0)) +
           extent_.gradient(Statistic::Std, grad * ratio / units[1], a);
  }

 private:
  Tensor deviation(const Tensor& a) const {
    return defined_or(0, extent_.results(Statistic::Std, {}, a));
  }
  static Tensor is_out_of_range(const Tensor& size) { return (size < 0x1p-900) | (size > 0x1p900); }
  static Tensor divided(Tensor x, const PerOperand& units) {
    for (const Tensor& unit : units) x = unit.defined() ? x / unit : x;
    return x;
  }

  const SameExtent& extent_;
  Tensor is_undefined_;
  bool guards_range_;
};

// With s = std(x), the change along u is ds = cov(x, u) / s. The gradient is that of cov(x, .) for
// grad / s, so it changes both with x and with s.
Differential of_deviation(const SameExtent& extent, const Perturbation& given) {
  const Tensor x = given.operands[0].expand_symint(given.sizes);
  const Tensor u = extent.direction(given.directions[0], x.isnan());
  Tensor s = extent.results(Statistic::Std, at::kDouble, x);
  const Comoments comoments(extent, is_singular(s), given);
  s = comoments.defined_or(1, s);
  Tensor change = comoments.covariance(x, u, {s, {}});
  if (!given.wants_gradient[0]) return {change};

  // Each float64 temporary is dropped at its last use, since mapping new memory is most of the
  // time.
  Tensor grad = comoments.defined_or(0, given.grad) / std::exchange(s, {});
  Differential found{given.results_dtype ? change.to(*given.results_dtype) : Tensor()};
  change = grad * change;
  change = extent.gradient(Statistic::Std, change, extent.for_gradients(x));
  grad = grad / 2;
  grad = extent.gradient(Statistic::Var, grad, extent.for_gradients(u));
  found.gradients[0] = grad - change;
  return found;
}

// cov, corr and the two slopes are all  f = cov(x, y) / U,  where  U = std(x)^p std(y)^q.  Let the
// directions be u and v, and let  a = cov(x, u) / var(x)  and  b = cov(y, v) / var(y)  be the
// relative changes of the two deviations. Write C(g; z) for the gradient of cov(z, .), given g for
// its results. Then
//
//   df         = (cov(y, u) + cov(x, v)) / U - f (p a + q b)
//   gradient   = C(g / U; y) - p C(g f / var(x); x)                                    by x
//   its change = C(g / U; v) - C(g (p a + q b) / U; y)
//                - p C(g f / var(x); u) - p C(g (df - 2 f a) / var(x); x)
//
// and the same holds by y, with the two operands exchanged.
Differential of_pairs(const SameExtent& extent, Statistic statistic, const Perturbation& given) {
  const bool is_corr = statistic == Statistic::Corr;
  const std::array<int, 2> powers{statistic == Statistic::SlopeOfOther ? 2 : is_corr,
                                  statistic == Statistic::Slope ? 2 : is_corr};
  const Tensor gaps = given.operands[0].isnan() | given.operands[1].isnan();
  PerOperand series, directions, deviations;
  for (const int k : {0, 1}) {
    series[k] = extent.with_gaps(wide(given.operands[k]), gaps);
    if (given.directions[k].defined())
      directions[k] = wide(extent.direction(given.directions[k], gaps));
    if (powers[k] > 0) deviations[k] = extent.results(Statistic::Std, {}, series[k]);
  }
  Tensor f = statistic == Statistic::SlopeOfOther
                 ? extent.results(Statistic::Slope, {}, series[1], series[0])
                 : extent.results(statistic, {}, series[0], series[1]);
  Tensor is_undefined = f.isnan();
  for (const Tensor& each : deviations) {
    if (each.defined()) is_undefined = is_undefined | is_singular(each);
  }
  const Comoments comoments(extent, is_undefined, given);
  f = comoments.defined_or(0, f);
  for (Tensor& each : deviations) {
    if (each.defined()) each = comoments.defined_or(1, each);
  }
  // The two factors of U, with that of operand k first if U has it.
  const auto units = [&](int k) -> PerOperand {
    return {deviations[powers[k] > 0 ? k : 1 - k], deviations[powers[1 - k] > 0 ? 1 - k : k]};
  };

  Differential found;
  PerOperand relative;  // a and b
  Tensor growth;        // p a + q b
  for (const int k : {0, 1}) {
    if (!directions[k].defined()) continue;
    found.results =
        plus(found.results, comoments.covariance(series[1 - k], directions[k], units(1 - k)));
    if (powers[k] == 0) continue;
    relative[k] = comoments.covariance(series[k], directions[k], {deviations[k], deviations[k]});
    growth = plus(growth, powers[k] == 1 ? relative[k] : relative[k] * powers[k]);
  }
  if (growth.defined()) found.results = found.results - f * growth;

  for (const int k : {0, 1}) {
    if (!given.wants_gradient[k]) continue;
    const Tensor grad = comoments.defined_or(0, wide(given.grad));
    Tensor& sum = found.gradients[k];
    if (directions[1 - k].defined())
      sum = comoments.transposed(directions[1 - k], grad, units(1 - k));
    if (growth.defined())
      sum = plus(sum, comoments.transposed(series[1 - k], -grad * growth, units(1 - k)));
    if (powers[k] > 0) {
      const Tensor& s = deviations[k];
      Tensor change = found.results;
      if (directions[k].defined()) {
        sum = plus(sum, comoments.transposed(directions[k], grad * -powers[k] * f, {s, s}));
        change = change.sub(f * relative[k], 2);
      }
      change = grad * -powers[k] * change / s;
      sum = plus(sum, extent.gradient(Statistic::Std, change, series[k]));
    }
  }
  return found;
}

}  // namespace

Differential differential_of_moments(const SameExtent& extent, Statistic statistic,
                                     const Perturbation& given) {
  if (statistic == Statistic::Var) return of_variance(extent, given);
  return statistic == Statistic::Std ? of_deviation(extent, given)
                                     : of_pairs(extent, statistic, given);
}

Differential differential(const Arguments& call, const Perturbation& given) {
  const StatisticRow& row = extents::statistic_of(call);
  const SameWindows extent(call, given);
  switch (row.state) {
    case StateKind::Totals:
    case StateKind::Ends:
      return of_linear(extent, row.statistic, given);
    case StateKind::Extreme:
      return of_extreme(extent, row.statistic, call.integer("dim"), given);
    case StateKind::Variance:
    case StateKind::Covariance:
      return differential_of_moments(extent, row.statistic, given);
    case StateKind::Exponentials:
      return differential_of_log_sum_exp(extent, call, given);
    case StateKind::Shape:
      return differential_of_shape(extent, call, given);
    case StateKind::Product:
      return differential_of_product(extent, call, given);
    case StateKind::None:
      break;
  }
  TORCH_INTERNAL_ASSERT(false, row.name, " has formulas of its own");
}

}  // namespace dimwise::moving
