// The differentials of logsumexp, prod, skew and kurtosis. Each needs moving sums of the direction
// with weights that depend on the result, which come from the running states of runs.h.
//
// These formulas are differentiated in turn, so they clear whatever is not finite before they
// multiply by it. A long formula takes several statements, since each frees its temporaries.
#include <ATen/ops/maximum.h>

#include "glue/call/device.h"
#include "ops/moving/differential.h"
#include "ops/moving/runs.h"

namespace dimwise::moving {
namespace {

// The greatest power of two up to `size`, or 1 for a size of 0. Dividing by it rounds nothing.
Tensor unit_for(const Tensor& size) {
  return replaced(size, size.eq(0), 1).log2().floor().clamp_max(1023).exp2();
}

// A run's part of the moving sums of w z^k, where z = (x - mean) / deviation.
//
// The run sums the powers of d = (x - pivot) / unit, and a result has  z = d stretch + shift.  The
// pivot is the run's first value, which lies in every window that reads it, so an offset costs no
// digits. Only float64 values need a unit, which follows their greatest distance from the pivot.
class Powers {
 public:
  // The mean and deviation must be finite. So must x, except in the `gaps`.
  Powers(const Run& run, const Tensor& elements, const Tensor& gaps, const Tensor& mean,
         const Tensor& deviation)
      : run_(run), stretch_(deviation.reciprocal()) {
    const Tensor is_absent = run.steps(gaps, 1), x = replaced(run.steps(elements, 0), is_absent, 0);
    const Tensor is_first = run.sum(wide(~is_absent)).eq(1);
    const Tensor is_empty = run.read(run.sum(wide(is_first)), 0).eq(0);
    const Tensor pivot = run.sum(wide(replaced(x.detach(), ~is_first, 0)));
    // The halves cannot overflow when they are subtracted.
    shift_ = run.read(pivot / 2, 0);
    shift_ = replaced(shift_.sub(mean, 0.5), is_empty, 0);
    shift_ = shift_ / deviation * 2;
    distance_ = replaced(x - pivot, is_absent, 0);
    if (x.scalar_type() != at::kDouble) return;

    // While the values are equal, the least distance that could come next serves as the unit.
    const Tensor unit = unit_for(run.highest(at::maximum(distance_.abs(), pivot.abs() * 0x1p-53)));
    distance_ = replaced(x / unit - pivot / unit, is_absent, 0);
    shrinkage_ = run.delayed(unit, 0) / unit;
    stretch_ = run.read(unit, 0).minimum(deviation * kMostRatio) / deviation;
  }

  // Adds to sums[k] for each k, by the binomial theorem. The weights must be 0 in the gaps.
  void add_to(std::vector<Tensor>& sums, Tensor weights) const {
    weights = wide(run_.steps(weights, 0));
    for (int k = 0; k < std::ssize(sums); ++k) {
      if (k > 0) weights = weights * distance_;
      Tensor term = k > 0 && shrinkage_.defined()
                        ? run_.recur(shrinkage_.pow(k).clamp_max(kMostRatio), weights)
                        : run_.sum(weights);
      term = run_.read(term, 0);
      for (int power = 0; power < k; ++power) term = term * stretch_;
      for (int power = k, ways = 1; power < std::ssize(sums); ++power) {
        if (power > k) term = term * shift_, ways = ways * power / (power - k);
        sums[power] = sums[power].defined() ? sums[power].add(term, ways) : term;
      }
    }
  }

 private:
  // Only a run of zeros, whose unit is 1, has such ratios, and they multiply sums of 0.
  static constexpr double kMostRatio = 0x1p1000;

  const Run& run_;
  Tensor distance_, shrinkage_, stretch_, shift_;
};

// Returns the moving sums of u z^k, for each k below `order`. Its arguments are as for Powers.
std::vector<Tensor> standardised_sums(const Arguments& call, const Tensor& x, const Tensor& u,
                                      const Tensor& gaps, const Tensor& mean,
                                      const Tensor& deviation, int order) {
  // The rounding of the mean can be as large as the deviation of float64 values, so their z is
  // centred once more.
  const bool recentres = x.scalar_type() == at::kDouble;
  std::vector<Tensor> sums(order), unweighted(2);
  for (const Run& run : Run::covering(call, x)) {
    const Powers powers(run, x, gaps, mean, deviation);
    powers.add_to(sums, replaced(u, gaps, 0));
    if (recentres) powers.add_to(unweighted, ~gaps);
  }
  if (!recentres) return sums;
  const Tensor error = unweighted[1] / unweighted[0].clamp_min(1);
  for (int first = 1; first < order; ++first) {
    for (int k = order - 1; k >= first; --k) sums[k] = sums[k].addcmul(error, sums[k - 1], -1);
  }
  return sums;
}

// The factor of the biased statistic in the corrected one. See stats/shape.h.
Tensor gain_of(Statistic statistic, const Tensor& count) {
  if (statistic == Statistic::Skew) {
    const Tensor n = count.clamp_min(3);
    return replaced((n * (n - 1)).sqrt() / (n - 2), count < 3, 0);
  }
  const Tensor n = count.clamp_min(4);
  return replaced((n + 1) * (n - 1) / ((n - 2) * (n - 3)), count < 4, 0);
}

// See the end of differential_of_shape().
constexpr int kClassBits = 1400;

// The product of a run's factors so far, and its change. 0 times an infinity counts as 0.
struct RunningProduct {
  RunningProduct(const Run& run, const Tensor& x, const Tensor& u)
      : value(run.recur(x, replaced(x, ~run.starts(), 0))),
        change(run.recur(x, times_or_zero(run.delayed(value, 1), u))) {}

  Tensor value, change;
};

}  // namespace

// An element's share of a result L is exp(x - L). So L changes by the mean of u with those shares
// as weights, and a share changes by the factor u - dL.
Differential differential_of_log_sum_exp(const SameExtent& extent, const Arguments& call,
                                         const Perturbation& given) {
  const Tensor x = wide(given.operands[0]).expand_symint(given.sizes);
  const Tensor u = given.directions[0].expand_symint(given.sizes);
  const Tensor highest = extent.results(Statistic::Max, {}, x.detach());
  Tensor total, weighted;
  for (const Run& run : Run::covering(call, x)) {
    const Tensor terms = run.steps(replaced(x, x.isnan(), -HUGE_VAL), -HUGE_VAL);
    const Tensor lead = run.highest(terms),
                 decay = exp_in_units(run.delayed(lead, -HUGE_VAL), lead);
    const Tensor own = exp_in_units(terms, lead);
    const Tensor share = exp_in_units(run.read(lead, -HUGE_VAL), highest, highest.isnan());
    const auto moving_sum = [&](const Tensor& each) {
      return times_or_zero(share, run.read(run.recur(decay, each), 0));
    };
    total = plus(total, moving_sum(own));
    weighted = plus(weighted, moving_sum(times_or_zero(own, run.steps(u, 0))));
  }
  Differential found{weighted / replaced(total, total.eq(0), 1)};
  if (given.wants_gradient[0]) {
    const Tensor grad = wide(given.grad);
    found.gradients[0] =
        replaced(u, is_not_finite(x), 0) * extent.gradient(Statistic::LogSumExp, grad, x) -
        extent.gradient(Statistic::LogSumExp, grad * found.results, x);
  }
  return found;
}

// The gradient by an element is the product P of the factors before it in its run, times a sum R
// over the results that read the run at or after it. R obeys a recurrence in the opposite
// direction. Nothing is divided, so a factor of 0 is like any other.
Differential differential_of_product(const SameExtent& extent, const Arguments& call,
                                     const Perturbation& given) {
  const Tensor elements = given.operands[0].expand_symint(given.sizes), gaps = elements.isnan();
  const Tensor is_undefined = extent.results(Statistic::Max, {}, elements.detach()).isnan();
  const std::vector<Run> runs = Run::covering(call, elements);
  const Tensor x = runs[0].steps(wide(replaced(elements, gaps, 1)), 1);
  const Tensor u = runs[0].steps(replaced(given.directions[0], gaps, 0), 0);
  std::vector<RunningProduct> products;
  products.reserve(runs.size());
  for (const Run& run : runs) products.emplace_back(run, x, u);

  Differential found;
  for (size_t k = 0; k < runs.size(); ++k) {
    const Run &run = runs[k], back = run.opposite();
    // These multiply by the rest of each window, which the other run has, and by its change.
    const auto times_rest = [&](const Tensor& each) {
      if (runs.size() == 1) return each;
      return times_or_zero(each, runs[1 - k].read(products[1 - k].value, 1));
    };
    const auto times_its_change = [&](const Tensor& each) {
      return times_or_zero(each, runs[1 - k].read(products[1 - k].change, 0));
    };
    found.results = plus(found.results, times_rest(run.read(products[k].change, 0)));
    if (!given.wants_gradient[0]) continue;

    const Tensor grad = replaced(given.grad, is_undefined, 0), next = back.delayed(x, 0);
    const Tensor later = back.recur(next, run.transposed_read(wide(times_rest(grad))));
    Tensor change = back.delayed(times_or_zero(u, later), 0);
    if (runs.size() == 2) change = change + run.transposed_read(times_its_change(grad));
    change = back.recur(next, change);
    change = times_or_zero(run.delayed(products[k].value, 1), change);
    change = change + times_or_zero(run.delayed(products[k].change, 0), later);
    found.gradients[0] = plus(found.gradients[0], replaced(run.elements(change), gaps, 0));
  }
  found.results = replaced(found.results, is_undefined, 0);
  return found;
}

// Let s be the biased deviation, z = (x - mean) / s, m_k = E[z^k] and A_k = E[u z^k]. The biased
// statistic is m_p, less a constant, with p = 3 or 4. Then
//
//   its change  = p (A_(p-1) - A_0 m_(p-1) - A_1 m_p) / s
//   gradient    = p Q_p / (n s),   where  Q_p = z^(p-1) - m_(p-1) - m_p z
//
// The change of that gradient is a polynomial in z, plus u times another. Written in 1, z, Q_3 and
// Q_4, these are the gradients of mean, std, skew and kurtosis, which have kernels.
Differential differential_of_shape(const SameExtent& extent, const Arguments& call,
                                   const Perturbation& given) {
  const Statistic statistic = extents::statistic_of(call).statistic;
  const int p = statistic == Statistic::Skew ? 3 : 4;
  const Tensor elements = given.operands[0].expand_symint(given.sizes);
  const Tensor gaps = is_not_finite(elements);
  const auto moment = [&](Statistic which) { return extent.results(which, at::kDouble, elements); };
  Tensor s = moment(Statistic::Std);
  const Tensor is_undefined = is_singular(s);
  const auto defined = [&](const Tensor& each) { return replaced(each, is_undefined, 0); };
  s = replaced(s, is_undefined, 1);

  std::vector<Tensor> a = standardised_sums(call, elements, given.directions[0], gaps,
                                            defined(moment(Statistic::Mean)), s, p);
  Tensor factor;  // p times the gain, or 0 where the result is undefined
  {
    const Tensor n = wide(extent.results(Statistic::Count, {}, elements)).clamp_min(1);
    factor = defined((call.flag("bias") ? n.new_ones({}) : gain_of(statistic, n)) * p);
    for (Tensor& each : a) each = replaced(each, factor.eq(0), 0) / n;
  }
  const Tensor skew = defined(moment(Statistic::Skew));
  const Tensor lower = p == 3 ? skew.new_ones({}) : skew;  // m_(p-1)
  const Tensor own = p == 3 ? skew : defined(moment(Statistic::Kurtosis)) + 3;
  Differential found{a[p - 1].addcmul(a[0], lower, -1).addcmul(a[1], own, -1)};
  found.results = found.results / s * factor;
  if (!given.wants_gradient[0]) return found;
  found.results = found.results.to(given.results_dtype.value_or(at::kDouble));

  // Adds one polynomial's term to `sum`, by running its statistic's backward on the coefficient.
  Tensor sum;
  const auto add = [&](Statistic polynomial, Tensor grad) {
    const bool is_shape = row_of(polynomial).state == StateKind::Shape;
    grad = grad * factor;
    grad = is_shape ? grad / (polynomial == Statistic::Skew ? 3 : 4) : grad / s;
    sum = plus(sum, extent.gradient(polynomial, grad, wide(elements)));
  };
  factor = factor * defined(given.grad);
  for (Tensor& each : a) each = each / s;
  // Each coefficient takes the place of a sum that no other one needs.
  a[p - 1] = (a[0] * lower).addcmul(a[1], own, 2).sub(a[p - 1], p);
  add(Statistic::Std, std::move(a[p - 1]));
  add(statistic, a[1] * -p);
  a[p - 2] = (a[0] * own).sub(a[p - 2], p - 1);
  add(Statistic::Mean, std::move(a[p - 2]));
  if (p == 4) add(Statistic::Skew, a[0] * -3);
  a.clear();
  found.gradients[0] = std::exchange(sum, {});

  // The rest is u times a gradient that has factor / s^2 in it. Given `each` for factor / s, this
  // returns that gradient.
  const auto rest = [&](Tensor each) {
    factor = std::move(each);
    add(Statistic::Std, lower * (p - 1));
    add(Statistic::Mean, p == 4 ? 3 - own : -own);
    if (p == 4) add(Statistic::Skew, s.new_full({}, 3));
    return std::exchange(sum, {});
  };
  const Tensor u = replaced(given.directions[0], gaps, 0);
  if (elements.scalar_type() != at::kDouble) {
    found.gradients[0] = found.gradients[0] + u * rest(factor / s);
    return found;
  }
  // In float64 that gradient can be out of range where its product with u is not. So the results
  // are taken in three classes by the size of their term, each in a unit of its own.
  const Tensor whole = factor,
               of_u = unit_for(without_gradient(u).nan_to_num(0).abs().to(at::kDouble));
  const Tensor bits = without_gradient(whole).abs().log2().sub(without_gradient(s).log2(), 2);
  const Tensor classes = (bits.nan_to_num(0, 0, 0) / kClassBits).round().clamp(-1, 1);
  for (const int k : {0, -1, 1}) {
    const Tensor is_outside = classes != k;
    if (k != 0 && is_readable(is_outside) && is_outside.all().item<bool>()) continue;
    const double half = std::ldexp(1, -k * kClassBits / 2);
    const Tensor term =
        rest(replaced(whole, is_outside, 0) * half / replaced(s, is_outside, 1) * half);
    // A huge unit on a term of 0 would overflow in the next derivative, and make that NaN.
    Tensor exponent = (of_u.log2() + k * kClassBits).clamp_max(2046);
    if (k > 0) exponent = replaced(exponent, term == 0, 0);
    const Tensor part = (exponent / 2).floor();
    found.gradients[0] =
        found.gradients[0] + u / of_u * term * part.exp2() * (exponent - part).exp2();
  }
  return found;
}

}  // namespace dimwise::moving
