// Lowers counts, sums, means and variances to running sums along the last dim, in float64. The
// number of ops does not depend on the length or the window, and no result is the difference of two
// totals.
//
// A lowered program may be differentiated, where a discarded result still gets a gradient of 0. So
// an infinite or missing value is cleared before it is multiplied, and is carried by the counts.
#include "ops/moving/running_sums.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

#include "ops/moving/decaying_sums.h"

namespace dimwise::moving {
namespace lowering {
namespace {

using traced::exact_constant;
using traced::is_float;

// The weight of a value that makes every result that covers it NaN, by making its count negative.
constexpr double kSpoilingWeight = -0x1p60;

bool is_spread(Statistic statistic) { return row_of(statistic).state == StateKind::Variance; }

// Where float64 values could take a sum out of range, the statistic is computed at several scales,
// which lie along a new first dim. A result is taken from the shrunk values only if it has to be,
// and a deviation from the enlarged ones only if it is tiny.
class Scales {
 public:
  Scales(Statistic statistic, bool is_double, const Tensor& like)
      : is_root_(statistic == Statistic::Std) {
    // A variance has one smaller scale, which along_last_dim() applies in fewer ops.
    if (!is_double || statistic == Statistic::Var || statistic == Statistic::Count) return;
    const int first = is_root_ ? 600 : 0, step = is_root_ ? -600 : -64;
    at::DimVector shape(like.dim() + 1, 1);
    shape[0] = count();
    factors_ = at::arange(first, first + count() * step, step, like.options()).exp2().view(shape);
    limit_ = exact_constant(480).exp2();
  }

  Tensor apply(const Tensor& x) const { return factors_.defined() ? x * factors_ : x; }
  // Whether a scaled value may join a variance. One whose square could overflow spoils the results
  // at this scale, which leaves them to the next.
  Tensor can_square(const Tensor& magnitude) const {
    return limit_.defined() ? magnitude < limit_ : magnitude < HUGE_VAL;
  }
  Tensor is_too_large(const Tensor& magnitude) const {
    return limit_.defined() ? magnitude >= limit_ : magnitude == HUGE_VAL;
  }
  Tensor undo(const Tensor& results) const {
    if (!factors_.defined()) return results;
    const Tensor each = results / factors_;
    const Tensor unscaled = each[count() - 2], shrunk = each[count() - 1];
    if (!is_root_) return at::where(is_finite(unscaled), unscaled, shrunk);
    // A gradient is divided by both the factor and the scaled deviation, and would underflow if
    // both were large.
    return at::where(results[0] < 0x1p126, each[0], at::where(unscaled.isnan(), shrunk, unscaled));
  }

 private:
  int count() const { return is_root_ ? 3 : 2; }

  bool is_root_;
  Tensor factors_, limit_;
};

// The steps of some lines. A step is absent if it is missing, or if it spoils the results.
struct Samples {
  // Padding must be NaN in `given`. If `is_padding` is undefined, there is none.
  Samples(const StatisticSpec& spec, const Tensor& given, const Tensor& is_padding,
          const Scales& scales) {
    const Tensor scaled = scales.apply(given);
    const bool spreads = is_spread(spec.statistic);
    const Tensor magnitude = scaled.abs();
    is_present = spreads ? scales.can_square(magnitude) : magnitude <= HUGE_VAL;
    is_absent = is_present.logical_not();
    x = scaled.masked_fill(is_absent, 0);
    weight = is_present.to(at::kDouble);
    if (!spreads && spec.skips_nan) return;
    spoils = spec.skips_nan         ? scales.is_too_large(magnitude)
             : is_padding.defined() ? is_absent.logical_xor(is_padding)
                                    : is_absent;
    weight = weight.masked_fill(spoils, kSpoilingWeight);
  }

  Tensor x;  // 0 where absent
  Tensor is_present, is_absent, spoils, weight;
};

// The state of each step's values. A statistic leaves undefined what it does not need.
struct Sums {
  Tensor count, total;
  Tensor pivot, distances;  // the first value, and the sum of the distances from it
  Tensor offset, squares;   // the mean of those distances, and the sum of squares about the mean
};

// Adds back what the rounding of each partial sum lost, in whichever order cumsum() has added.
Tensor compensated_cumsum(const Tensor& x) {
  const Tensor sums = x.cumsum(-1);
  const Tensor lost = x - (sums - at::constant_pad_nd(sums, {1, 0}).slice(-1, 0, -1));
  return sums + lost.masked_fill(is_finite(lost).logical_not(), 0).cumsum(-1);
}

// The states of each step and all before it.
Sums prefixes(const Samples& samples, Statistic statistic, bool is_wide, bool compensates) {
  const auto running = [&](const Tensor& terms) {
    return compensates ? compensated_cumsum(terms) : terms.cumsum(-1);
  };
  Sums sums;
  sums.count = samples.weight.cumsum(-1);
  if (statistic == Statistic::Sum || statistic == Statistic::Mean) sums.total = running(samples.x);
  // The mean of a float64 constant needs a pivot too, or it would not be exactly that constant.
  if (!is_spread(statistic) && !(statistic == Statistic::Mean && is_wide)) return sums;

  sums.pivot = samples.x.masked_fill(sums.count != 1, 0).cumsum(-1);
  const Tensor distance = (samples.x - sums.pivot).masked_fill(samples.is_absent, 0);
  sums.distances = running(distance);
  if (!is_spread(statistic)) return sums;

  // Welford's update: the n-th value adds (x - mean)^2 n / (n - 1), which is never negative.
  const Tensor n = sums.count.clamp_min(1);
  sums.offset = sums.distances / n;
  const Tensor deviation = (distance - sums.offset).masked_fill(samples.is_absent, 0);
  sums.squares = running(deviation * deviation * (n / (n - 1).clamp_min(1)));
  return sums;
}

// Joins the states of two runs of steps. It fills only the members that results_of() reads.
Sums joined(const Sums& a, const Sums& b) {
  Sums both;
  both.count = a.count + b.count;
  if (a.total.defined()) both.total = a.total + b.total;
  if (a.squares.defined()) {
    const Tensor gap = (a.pivot - b.pivot) + (a.offset - b.offset);
    const Tensor weight = a.count * b.count / both.count.clamp_min(1);
    both.squares = a.squares + b.squares + gap * weight * gap;
  } else if (a.pivot.defined()) {
    both.pivot = at::where(a.count > 0, a.pivot, b.pivot);
    both.distances = a.distances + b.distances + b.count * (b.pivot - both.pivot);
  }
  return both;
}

// Cuts a line into blocks that are one step shorter than the window. Each window is then a suffix
// of one block and a prefix of the next, and neither is empty. The two lie along a dim of their
// own, the first of them reversed, so that one running sum serves both.
class Blocks {
 public:
  Blocks(extents::WindowHalo halo, const Tensor& line) : length_(line.sym_size(-1)) {
    // A window is cut to the line. A symbolic length makes that costly, so it is then done only if
    // the padding would otherwise be large.
    const bool is_static = length_.maybe_as_int().has_value();
    const auto reach = [&](int64_t steps) {
      return is_static || steps > (1 << 16) ? (length_ + 1).min(steps) : c10::SymInt(steps);
    };
    const c10::SymInt before = reach(halo.before);
    size_ = before + reach(halo.after);
    // A spare block tells the tracer that their number is not 1, which it would have to guard on.
    count_ = length_ / size_ + (is_static ? 1 : 2);
    // These count the steps of the padded line, whose first and last are missing.
    const Tensor steps =
        at::arange(1 - before, 1 - before + count_ * size_, line.options().dtype(at::kLong))
            .view_symint({count_, size_});
    // The ONNX exporter cannot add a symbolic number to a tensor.
    const Tensor next = steps + at::scalar_tensor(size_, steps.options());
    index_ = at::stack({steps.flip(-1), next}).clamp(0, length_ + 1).view(-1);
  }

  // Gives the shape (..., 2, blocks, steps), with NaN beyond the ends of the line.
  Tensor cut(const Tensor& line) const {
    return at::constant_pad_nd(line, {1, 1}, NAN)
        .index_select(-1, index_)
        .unflatten_symint(-1, {2, count_, size_});
  }
  // Takes the running states of the cut line, and gives those of the windows.
  static Sums windows(Sums sums) {
    if (sums.squares.defined()) sums.distances = Tensor();
    Sums suffixes;
    for (Tensor Sums::* const member : {&Sums::count, &Sums::total, &Sums::pivot, &Sums::distances,
                                        &Sums::offset, &Sums::squares}) {
      Tensor& both = sums.*member;
      if (both.defined())
        suffixes.*member = both.narrow(-3, 0, 1).flip(-1), both = both.narrow(-3, 1, 1);
    }
    return joined(suffixes, sums);
  }
  // narrow() would guard on the blocks being long enough.
  Tensor uncut(const Tensor& results) const {
    return results.flatten(-3).index_select(-1, at::arange(length_, index_.options()));
  }

 private:
  c10::SymInt length_, size_, count_;
  Tensor index_;
};

// Takes the root of a variance if that is wanted. relu() gives a constant a gradient of 0.
Tensor spread_from(const StatisticSpec& spec, const Tensor& variance) {
  return spec.statistic == Statistic::Std ? variance.relu().sqrt() : variance;
}

Tensor has_too_few(const StatisticSpec& spec, const Tensor& count) {
  const double least = std::max(spec.min_periods, spec.statistic == Statistic::Sum ? 0. : 1.);
  if (!count.is_floating_point()) return count < int64_t(std::min(least, 0x1p62));
  return is_float(least) ? count < least : count < exact_constant(least);
}

Tensor results_of(const StatisticSpec& spec, const Sums& sums) {
  if (spec.statistic == Statistic::Count) return sums.count;
  const Tensor is_undefined = has_too_few(spec, sums.count);
  Tensor results = sums.total;
  if (is_spread(spec.statistic)) {
    const Tensor freedom = sums.count - exact_constant(spec.correction);
    results = spread_from(spec, sums.squares / freedom.masked_fill(is_undefined, 1));
  } else if (spec.statistic == Statistic::Mean) {
    const Tensor n = sums.count.clamp_min(1);
    results = sums.total / n;
    if (sums.pivot.defined())
      results = at::where(sums.distances == 0, sums.pivot + sums.distances / n, results);
  }
  return results.masked_fill(is_undefined, NAN);
}

// Computes an ewm from decaying sums, whose units cancel in each ratio.
class LoweredEwm {
 public:
  LoweredEwm(const Settings& settings, const Samples& samples)
      : spec_(settings.spec),
        decay_(settings.decay),
        samples_(samples),
        sums_(settings.decay, samples.x, samples.is_present) {}

  Tensor results(bool is_wide) const {
    if (!is_spread(spec_.statistic)) return totals(is_wide).masked_fill(is_undefined(), NAN);
    const Tensor x = sums_.packed(samples_.x), changes = x - previous(x);
    const Tensor found = decay_.adjusts ? adjusted(changes) : unadjusted(changes);
    return spread_from(spec_, sums_.unpacked(found)).masked_fill(is_undefined(), NAN);
  }

 private:
  Tensor is_undefined() const {
    // The variance of fewer than two values is NaN already, which saves counting them.
    if (is_spread(spec_.statistic) && spec_.correction >= 1 && spec_.min_periods <= 2)
      return samples_.spoils.cumsum(-1) > 0;
    if (!samples_.spoils.defined()) return has_too_few(spec_, sums_.ranks());
    return has_too_few(spec_, sums_.ranks().sub(samples_.spoils.cumsum(-1), int64_t{1} << 31));
  }

  Tensor totals(bool is_wide) const {
    // An infinity never fades, so it bypasses the sums, whose factors underflow.
    const Tensor is_infinite = samples_.x.abs() == HUGE_VAL;
    const Tensor finite = samples_.x.masked_fill(is_infinite, 0);
    const Tensor infinities = (samples_.x - finite).detach().cumsum(-1);
    const Tensor x = sums_.packed(finite), units = sums_.units;
    const Tensor own = decay_.adjusts ? units : times_exactly(units, decay_.alpha) / sums_.divisor;
    const Tensor total = sums_.running(sums_.placed(x * own));
    if (spec_.statistic == Statistic::Sum) return sums_.faded_at_steps(total) + infinities;

    Tensor means = sums_.at_values(total) / units;
    if (decay_.adjusts) {
      const Tensor weight = sums_.running(sums_.placed(units * sums_.presence));
      means = sums_.at_values(total / weight.masked_fill(weight == 0, 1));
    }
    if (is_wide) {  // While the values have not changed, this makes their mean exact.
      const Tensor varies = (x != previous(x)).mul(sums_.follows).cumsum(-1) > 0;
      means = means + (x - means).detach().masked_fill(varies, 0);
    }
    return sums_.unpacked(means) + infinities;
  }

  // Let a value have the weight u, and those before it E. The sum D of its weighted distances from
  // them follows from the differences of neighbouring values, so an offset never enters. The value
  // lies D / E from their mean, and adds (D / E)^2 E u / (E + u) to the sum of squares. `pairs` is
  // the sum of the products of two different weights. No sum cancels but D.
  Tensor adjusted(const Tensor& changes) const {
    const Tensor u = sums_.placed(sums_.units * sums_.presence);
    const Tensor earlier = sums_.running_before(u);
    const Tensor distances = sums_.running(earlier * sums_.placed(changes * sums_.presence));
    const Tensor divisor = earlier.masked_fill(earlier == 0, 1), weight = divisor + u;
    const Tensor squares = sums_.running(distances / divisor * (distances / weight * u));
    const Tensor pairs = sums_.running_products(earlier * u);
    // The first value's weight has had 1 added, which matters to no variance but its 0 or NaN.
    return sums_.at_values(variance(squares, pairs / weight * 2, weight, 1));
  }

  // The same formulas, where E + u is one unit. Here u, and so both sums, lack a factor of alpha.
  Tensor unadjusted(const Tensor& changes) const {
    const Tensor units = sums_.units, u = units / sums_.divisor, earlier = u * sums_.kept;
    const Tensor distances = sums_.running(sums_.placed(earlier * changes));
    const Tensor factors = sums_.placed(sums_.follows / (sums_.faded * units));
    const Tensor both = sums_.both_at_values(distances * factors * distances,
                                             sums_.placed(sums_.twice_the_product(earlier, u)));
    return variance(both[0], both[1] / units, units, 1 / decay_.alpha);
  }

  // The divisor is `unbiased` for a correction of 1, and `weight` times `factor` for one of 0. Each
  // constant that no float32 holds takes an op or two, so they are merged where they can be.
  Tensor variance(const Tensor& squares, const Tensor& unbiased, const Tensor& weight,
                  double factor) const {
    const double c = spec_.correction;
    const Tensor freedom =
        c == 1 ? unbiased
               : add_multiple(add_multiple(Tensor(), unbiased, c), weight, (1 - c) * factor);
    return (0 <= c && c < 1 ? squares : squares.masked_fill(freedom <= 0, NAN)) / freedom;
  }
  // Returns sum + x factor. An undefined sum is 0.
  Tensor add_multiple(const Tensor& sum, const Tensor& x, double factor) const {
    if (is_float(factor)) return sum.defined() ? sum.add(x, factor) : x * factor;
    const traced::Digits digits(factor);
    if (!is_float(digits.unit) || (!sum.defined() && decay_.adjusts))
      return plus(sum, times_exactly(x, factor));
    return (sum.defined() ? sum : sums_.zeros()).addcmul(x, digits.integer, digits.unit);
  }

  const StatisticSpec& spec_;
  const Decay& decay_;
  const Samples& samples_;
  DecayingSums sums_;
};

// With an alpha of 1, a result covers only the latest value.
Tensor of_latest_values(const Settings& settings, const Tensor& line) {
  const StatisticSpec& spec = settings.spec;
  const Tensor is_missing = line.isnan(), x = line.masked_fill(is_missing, 0);
  const Tensor count = is_missing.logical_not().cumsum(-1);
  const Tensor values = at::constant_pad_nd(at::zeros_like(x), {0, 1}).scatter_add(-1, count, x);
  const bool is_forgotten = spec.statistic == Statistic::Sum && !settings.decay.ignores_nan;
  Tensor found = is_forgotten ? x : values.gather(-1, count);
  Tensor is_undefined = count < int64_t(std::max(spec.min_periods, 1.));
  if (is_spread(spec.statistic)) {
    is_undefined = is_undefined | (found.abs() >= (spec.correction < 1 ? HUGE_VAL : 0));
    found = found.masked_fill(is_undefined, 0) * 0;
  }
  if (!spec.skips_nan) is_undefined = is_undefined | (is_missing.cumsum(-1) > 0);
  return found.masked_fill(is_undefined, NAN);
}

// `is_wide` says that the results need float64's accuracy, even if the elements are narrower.
Tensor along_last_dim(const Settings& settings, const Tensor& elements, bool is_wide) {
  const Tensor line = wide(elements);
  const StatisticSpec& spec = settings.spec;
  if (settings.kind == kEwm && settings.decay.alpha == 1) return of_latest_values(settings, line);
  const bool rolls = settings.kind == kRolling;
  // A window of one step is the only prefix of a line of its own.
  const bool is_alone = rolls && settings.halo.before == 0;
  std::optional<Blocks> blocks;
  if (rolls && !is_alone) blocks.emplace(settings.halo, line);
  const auto laid_out = [&](const Tensor& each) {
    return blocks ? blocks->cut(each) : is_alone ? each.unsqueeze(-1) : each;
  };
  // A sum of squares can be far larger than its variance. So where it overflows, a float64 variance
  // is taken from a second copy of the line, which is scaled down.
  const bool has_copy = spec.statistic == Statistic::Var && elements.dtype() == at::kDouble;
  const auto in_range = [&](const Tensor& found) {
    if (!has_copy) return found;
    const Tensor unscaled = found[0];
    return at::where(unscaled < HUGE_VAL, unscaled, found[1] * 0x1p80);
  };
  const Tensor x = laid_out(has_copy ? at::stack({line, line * 0x1p-40}) : line);
  const Scales scales(spec.statistic, elements.dtype() == at::kDouble, x);
  const Tensor is_padding = blocks ? blocks->cut(at::zeros_like(line)).isnan() : Tensor();
  const Samples samples(spec, x, is_padding, scales);
  if (settings.kind == kEwm)
    return in_range(scales.undo(LoweredEwm(settings, samples).results(is_wide)));

  // The error bound of a window grows with its length, so only expanding has to compensate.
  const Sums sums = prefixes(samples, spec.statistic, is_wide, is_wide && !rolls);
  const Tensor results = scales.undo(results_of(spec, blocks ? Blocks::windows(sums) : sums));
  return in_range(blocks ? blocks->uncut(results) : is_alone ? results.squeeze(-1) : results);
}

}  // namespace
}  // namespace lowering

Tensor by_running_sums(const Arguments& call, at::ScalarType dtype) {
  const Settings settings(call);
  const Tensor& self = call.self();
  const bool is_wide = self.scalar_type() == at::kDouble || dtype == at::kDouble;
  if (settings.has_bounds) return {};
  if (settings.row.state != StateKind::Totals && settings.row.state != StateKind::Variance)
    return {};
  // A weighted deviation forgets a value that is too large for its scale, so for float64 values it
  // needs a scale that follows the line.
  const bool needs_scale = settings.row.statistic == Statistic::Std && self.dtype() == at::kDouble;
  if (settings.kind == kEwm && needs_scale) return {};

  const int64_t dim = maybe_wrap_dim(call.name(), call.integer("dim"), self.dim());
  const Tensor line = with_rank(self, 1).movedim(dim, -1);
  const Tensor results = lowering::along_last_dim(settings, line, is_wide).movedim(-1, dim);
  return (self.dim() == 0 ? results.squeeze(0) : results).to(dtype).contiguous();
}

}  // namespace dimwise::moving
