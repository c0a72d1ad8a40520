// Writes a varying ewm as linear recurrences on whole float64 tensors, by the formulas of loops.h
// and sums.h. This is its decomposition, and gives its tangents and higher derivatives.
#include <ATen/ops/cat.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

#include "ops/extents/extents.h"
#include "ops/moving/traced.h"
#include "ops/varying_ewm/op.h"

namespace dimwise::varying {
namespace {

using traced::exact_constant;

class Recurrences {
 public:
  explicit Recurrences(const Arguments& call)
      : call_(call),
        options_(options_of(call)),
        layout_(extents::statistic_of(call)),
        dim_(maybe_wrap_dim(call.name(), call.integer("dim"), call.self().dim())),
        order_(call.tensor("order")),
        after_(layout_.words()) {
    Tensor is_missing;
    for (const char* name : {"self", "other"}) {
      if (!call.tensor(name).defined()) continue;
      const Tensor x = wide(call.tensor(name)).expand_as(call.self());
      series_.push_back(order_.defined() ? x.index_select(dim_, order_) : x);
      is_missing =
          is_missing.defined() ? is_missing | series_.back().isnan() : series_.back().isnan();
    }
    at::SymDimVector one_step(call.self().sym_sizes());
    one_step[dim_] = 1;
    zeros_ = series_[0].new_zeros_symint(one_step);
    count_values(is_missing);
    weigh();
  }

  Results results() {
    const StateKind kind = row_of(options_.statistic).state;
    Tensor values = layout_.is_sum               ? sum()
                    : kind == StateKind::Totals  ? mean()
                    : kind == StateKind::Extreme ? extremes()
                                                 : central_moments();
    values = replaced(values, is_poisoned_, NAN);
    values = at::where(count_ < call_.integer("fewest"), constant(options_.fill), values);
    if (order_.defined()) values = values.scatter(dim_, along(order_).expand_as(values), values);
    if (!call_.flag("carries")) return {values, zeros_.narrow(dim_, 0, 0)};
    for (Tensor& word : after_) word = word.defined() ? word.narrow(dim_, -1, 1) + zeros_ : zeros_;
    return {values, at::cat(after_, dim_).detach()};
  }

 private:
  Tensor along(const Tensor& line) const { return lying_along(line, dim_, zeros_.dim()); }
  Tensor constant(double x) const { return traced::on_device_of(zeros_, exact_constant(x)); }
  static Tensor cleared(const Tensor& x, const Tensor& is_kept) { return replaced(x, ~is_kept, 0); }
  // ATen's `1 - x` works in place, which a functional graph cannot hold.
  static Tensor complement(const Tensor& x) { return -x + 1; }

  // A word of the carry that the call was given.
  Tensor before(int word, double otherwise = 0) const {
    const Tensor& carry = call_.tensor("carry");
    return carry.defined() ? carry.narrow(dim_, word, 1) + zeros_ : zeros_ + otherwise;
  }
  Tensor previous(const Tensor& steps, const Tensor& first) const {
    return at::cat({first, steps.expand_as(series_[0]).slice(dim_, 0, -1)}, dim_);
  }
  Tensor recur(const Tensor& factors, const Tensor& terms, const Tensor& first) const {
    return linear_recurrence(wide(factors), wide(terms).expand_as(series_[0]), dim_, first);
  }
  // The recurrence of a word of the carry.
  Tensor carried(int word, const Tensor& factors, const Tensor& terms) {
    return after_[word] = recur(factors, terms, before(word));
  }
  // Whether any step that still has a weight is marked. `first` is 0 or NaN.
  Tensor covers(int word, const Tensor& factors, const Tensor& marks) {
    const Tensor found = recur(factors > 0, marks, wide(before(word).isnan())) > 0;
    after_[word] = replaced(at::zeros_like(series_[0]), found, NAN);
    return found;
  }

  void count_values(const Tensor& is_missing) {
    Tensor continues = at::ones_like(zeros_), is_grouped = continues > 0;
    if (const Tensor& offsets = call_.tensor("offsets"); offsets.defined()) {
      const Tensor edges = offsets.to(at::kLong);
      const Tensor starts = edges.new_zeros_symint({series_[0].sym_size(dim_) + 1})
                                .scatter_add(0, edges, at::ones_like(edges))
                                .slice(0, 0, -1);
      const Tensor passed = starts.cumsum(0);
      continues = along(starts == 0);
      is_grouped = along((passed > 0) & (passed < at::ones_like(edges).sum()));
    }
    is_present_ = ~is_missing & is_grouped;
    count_ = carried(CarryLayout::kCount, continues, options_.skips_nan ? is_present_ : is_grouped);
    is_poisoned_ =
        options_.skips_nan ? zeros_ > 0 : covers(CarryLayout::kPoison, wide(continues), is_missing);
  }

  void weigh() {
    const Tensor& rates = call_.tensor("rates");
    const Tensor rate = rates.defined() ? rates : constant(call_["rate"].toDouble());
    Tensor least = constant(options_.min_decay());
    Tensor faded = complement(rate);
    if (options_.is_timed) {
      faded = (along(call_.tensor("intervals")) / -rate).clamp_min(-1000).exp2();
    } else {
      least = least * (rate < 1);
    }
    if (!options_.ignores_nan) {
      const Tensor restarts = previous(wide(is_present_), zeros_);
      faded =
          recur(faded * complement(restarts), faded * restarts, before(CarryLayout::kFading, 1));
    }
    faded = at::where(faded >= least, faded, least);  // clamp() would halve a derivative at 0.
    fading_ = options_.ignores_nan ? zeros_ + 1 : replaced(faded, is_present_, 1);
    after_[CarryLayout::kFading] = fading_;

    const Tensor follows = is_present_ & (count_ > 1);
    own_ = wide(is_present_);
    if (!options_.adjusts) {
      own_ =
          at::where(follows, options_.is_timed ? complement(faded) : rate / (faded + rate), own_);
      if (!options_.is_timed) faded = faded / (faded + rate);
    }
    factor_ = at::where(follows, faded, wide(~is_present_));
    takes_ = own_ > 0;
    const Tensor total =
        options_.adjusts ? recur(factor_, own_, before(CarryLayout::kWeight)) : wide(count_ > 0);
    after_[CarryLayout::kWeight] = total;
    earlier_ = factor_ * previous(total, before(CarryLayout::kWeight));
    total_ = replaced(total, total == 0, 1);
  }

  // No linear recurrence gives these, but a window that starts with its group does.
  Tensor extremes() const {
    const Tensor steps = zeros_.new_zeros({}, at::kLong).expand_symint(series_[0].sym_size(dim_));
    const Tensor bounds =
        invoke("_window_bounds", {steps, call_.tensor("offsets"), INT64_MAX, 0, true, true})[0];
    const char* const op = options_.statistic == Statistic::Min ? "rolling_min" : "rolling_max";
    return invoke(op, {series_[0], 1, dim_, 1, false, true, c10::IValue(), bounds})[0];
  }

  // The recurrence of a word whose terms may be infinite. An infinity would spoil the gradient of
  // the weights, even where its results are not used, so it runs apart.
  std::pair<Tensor, Tensor> finite_and_infinite(int word, const Tensor& factor, const Tensor& own,
                                                const Tensor& x) const {
    const Tensor first = before(word);
    return {recur(factor, own * cleared(x, is_finite(x)), cleared(first, is_finite(first))),
            recur(factor.detach(), own.detach() * replaced(x, is_finite(x), 0),
                  replaced(first, is_finite(first), 0))};
  }

  Tensor sum() {
    const Tensor x = cleared(series_[0], takes_), unit = constant(options_.kLargeUnit);
    const Tensor is_small = x.abs() < constant(options_.kLargeTerm);
    const Tensor small = carried(CarryLayout::kOwn, factor_, cleared(x, is_small));
    const auto [large, infinite] =
        finite_and_infinite(CarryLayout::kOwn + 1, factor_, own_, cleared(x, ~is_small) / unit);
    after_[CarryLayout::kOwn + 1] = large + infinite;
    const Tensor infinities = cleared(infinite, fading_ > 0);
    return at::where(infinities == 0, small * fading_ + large * fading_ * unit, small + infinities);
  }

  Tensor mean() {
    const Tensor x = cleared(series_[0], takes_), first = before(CarryLayout::kOwn);
    const auto [finite, infinite] = finite_and_infinite(
        CarryLayout::kOwn, replaced(earlier_ / total_, ~takes_, 1), own_ / total_, x);
    // While the values have not changed, this makes their mean exact.
    const Tensor last = recur(~takes_, x.detach(), first);
    const Tensor changes = (last != previous(last, first)) & (earlier_ > 0);
    const Tensor is_constant = (recur(factor_ > 0, changes, zeros_) == 0) & is_finite(last);
    return after_[CarryLayout::kOwn] =
               finite + cleared(last - finite.detach(), is_constant) + infinite;
  }

  // One series' deviations from the mean before each step, multiplied by 2^exponent.
  struct Deviations {
    Tensor values, exponent, ratio;  // The ratio is that of a step's scale to the one before.
    Tensor last, lag;                // as in CentralSums, after the step
  };

  Deviations deviations_of(int k, const Tensor& moves) {
    const Tensor last = carried(layout_.last(k), ~moves, cleared(series_[k], moves));
    const Tensor from = at::where(count_ > 1, previous(last, before(layout_.last(k))), last);

    // The scale follows a rough size of the spread, which is a first power, and so stays in range.
    // It is 1 for ordinary sizes, since the range of gradients would narrow otherwise.
    constexpr double kShrink = 0x1p-40;
    const Tensor old_scale = before(layout_.scale(k), 1), old_lag = before(layout_.lag(k));
    const Tensor old_size = before(layout_.products(k, k)).sqrt() + old_lag.abs();
    const Tensor root = factor_.detach().sqrt();
    const Tensor change = (last * kShrink - from * kShrink).detach().abs();
    const Tensor size =
        recur(root, root.maximum(constant(0x1p-300)) * change, old_size * kShrink / old_scale);
    // The gradient of a z-score grows as the values shrink. So while those are equal, it takes the
    // scale of the least spread that could follow.
    const Tensor spread = options_.statistic == Statistic::ZScore
                              ? at::where(size == 0, last.detach().abs() * 0x1p-93, size)
                              : size;
    const Tensor bits = (replaced(spread, spread == 0, 1).log2() + 40).floor();
    const Tensor exponent = bits.clamp(-200, 200) - bits, scale = exponent.exp2();
    const Tensor ratio =
        (exponent - previous(exponent, old_scale.log2().round())).clamp_max(500).exp2();
    after_[layout_.scale(k)] = scale;

    const Tensor fits = is_finite(last - from);
    const Tensor scaled = at::where(fits, (last - from) * scale, last * scale - from * scale);
    const Tensor lag = carried(layout_.distances(k), factor_ * ratio, earlier_ * scaled) / total_;
    after_[layout_.lag(k)] = lag;
    return {scaled + previous(lag, old_lag) * cleared(ratio, count_ > 1), exponent, ratio, last,
            lag};
  }

  Tensor z_scores(const Deviations& x, const Tensor& variance, Tensor is_undefined) const {
    const Tensor scale = x.exponent.exp2(), is_value = is_finite(series_[0]);
    const Tensor floor = (constant(std::sqrt(options_.eps)) * scale).clamp_max(0x1p100).square();
    is_undefined = is_undefined | ~is_value | (variance + floor == 0);
    const Tensor distance = cleared(series_[0] - x.last, is_value & ~takes_) * scale + x.lag;
    // The floor has been clamped to keep its square in range. This is the rest of it.
    const Tensor rest = (constant(std::sqrt(options_.eps)) * scale / 0x1p100).clamp_min(1);
    const Tensor root = replaced(variance / rest / rest + floor, is_undefined, 1).sqrt() * rest;
    return replaced(distance / root, is_undefined, NAN);
  }

  Tensor central_moments() {
    const Tensor are_finite = is_finite(series_[0]) & is_finite(series_.back());
    const Tensor is_spoiled = covers(layout_.spoiled(), factor_, takes_ & ~are_finite);
    std::vector<Deviations> all;
    all.reserve(layout_.series);
    for (int k = 0; k < layout_.series; ++k) all.push_back(deviations_of(k, takes_ & are_finite));
    const Deviations &x = all[0], &y = all.back();
    const Tensor weight = own_ * earlier_ / total_;
    const auto products = [&](int k, int j) {
      return carried(layout_.products(k, j), factor_ * all[k].ratio * all[j].ratio,
                     weight * all[k].values * all[j].values);
    };
    const Tensor pairs = carried(layout_.pairs(), factor_ * factor_, 2 * own_ * earlier_);
    const Tensor cross = products(0, layout_.series - 1);
    const Tensor of_x = layout_.series == 2 ? products(0, 0) : cross;
    const Tensor of_y = layout_.series == 2 ? products(1, 1) : cross;
    const auto times_power = [](const Tensor& value, const Tensor& exponent) {
      const Tensor half = (exponent * 0.5).floor();
      return value * half.exp2() * (exponent - half).exp2();
    };

    const Statistic statistic = options_.statistic;
    if (statistic == Statistic::Corr || statistic == Statistic::Slope) {
      const Tensor is_defined = (of_y > 0) & ~is_spoiled;
      const Tensor b = replaced(of_y, ~is_defined, 1);
      if (statistic == Statistic::Slope)
        return replaced(times_power(cross / b, y.exponent - x.exponent), ~is_defined, NAN);
      const Tensor is_undefined = ~is_defined | (of_x == 0), a = replaced(of_x, is_undefined, 1);
      const Tensor smooth = cross / a.sqrt() / b.sqrt();
      const Tensor value = at::where(a == b, cross / a, smooth).clamp(-1, 1);
      return replaced(smooth + (value - smooth).detach(), is_undefined, NAN);
    }
    const Tensor c = constant(options_.correction);
    const Tensor freedom =
        options_.expands ? total_ - c : complement(c) * total_ + c * pairs / total_;
    const Tensor is_undefined = (freedom <= 0) | is_spoiled;
    const Tensor variance = cross / replaced(freedom, is_undefined, 1);
    if (statistic == Statistic::ZScore) return z_scores(x, variance, is_undefined);
    if (statistic != Statistic::Std)
      return replaced(times_power(variance, -x.exponent - y.exponent), is_undefined, NAN);
    // A constant's deviation has no derivative.
    const Tensor root = replaced(replaced(variance, variance == 0, 1).sqrt(), variance == 0, 0);
    return replaced(times_power(root, -x.exponent), is_undefined, NAN);
  }

  const Arguments& call_;
  VaryingEwmOptions options_;
  CarryLayout layout_;
  int64_t dim_;
  const Tensor& order_;
  Tensors series_;
  Tensors after_;  // Each word of the carry, at every step. One that stays undefined is 0.
  Tensor zeros_;   // of the shape of one step
  Tensor is_present_, count_, is_poisoned_;
  Tensor fading_, factor_, earlier_, own_, takes_;  // as in loops.h
  Tensor total_;                                    // the total weight, but 1 in the place of 0
};

}  // namespace

Results by_recurrences(const Arguments& call) { return Recurrences(call).results(); }

}  // namespace dimwise::varying
