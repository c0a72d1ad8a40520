// The kernels' own accumulators on whole tensors. Each step's state merges with the one 1, 2, 4,
// ... steps away, which takes log2 of the window in rounds. This is the decomposition of every op,
// and gives forward mode and the derivatives past the first.
#pragma once

#include <ATen/ops/arange.h>

#include "ops/moving/op.h"
#include "ops/moving/traced.h"
// After traced.h, which says what they are compiled as.
#include "ops/ewm/accumulator.h"

namespace dimwise::traced {

// Each derivative takes further powers of the values, so these lanes are scaled sooner. Their
// tangents and gradients are scaled too, and need some of the range left to them.
template <>
inline constexpr double kLargestSquare<Lanes> = 0x1p64;
template <>
inline constexpr double kLargestScale<Lanes> = 0x1p900;

// A variance or covariance is in range only where its terms are. Scaled, its gradient would be
// multiplied by the square of the scale on the way, which need not be.
constexpr bool gains_by_scaling(Statistic s) { return s != Statistic::Var && s != Statistic::Cov; }

// The kernels' summaries of these two work on the bits of their exponents.

struct PlainFactors {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false;

  template <class V>
  struct State {
    V weight, product, zeros, infinities;

    static State empty() { return {V(0), V(1), V(0), V(0)}; }
    void add(const Sample<V, 1>& sample) {
      const V x = select(sample.is_present, sample.x[0], V(1));
      merge({sample.weight, x, keep_if(is_zero(x), V(1)), zero_if(is_finite(x), V(1))});
    }
    void merge(const State& later) {
      *this = {weight + later.weight, times_factor(product, later.product), zeros + later.zeros,
               infinities + later.infinities};
    }
    V value(const Moving& /*moving*/) const {
      return product + keep_if((zeros > V(0)) & (infinities > V(0)), V(kNan));
    }
  };
};

struct PlainExponentials {
  static constexpr int kInputs = 1;
  static constexpr bool kOrdered = false;

  template <class V>
  struct State {
    V weight, lead, sum;  // in units of exp(lead), which is a constant

    static State empty() { return {V(0), V(-kInfinity), V(0)}; }
    void add(const Sample<V, 1>& sample) {
      const V x = select(sample.is_present, sample.x[0], V(-kInfinity));
      merge({sample.weight, detached(x),
             keep_if(x > V(-kInfinity), exp(keep_if(is_finite(x), x - detached(x))))});
    }
    void merge(const State& later) {
      const V top = max(lead, later.lead);
      *this = {weight + later.weight, top, in_units_of(top) + later.in_units_of(top)};
    }
    V value(const Moving& /*moving*/) const { return lead + log(sum); }
    V in_units_of(const V& top) const { return sum * exp(zero_if(lead == top, lead - top)); }
  };
};

class Doubling {
 public:
  Doubling(const moving::Settings& settings, const Tensor& like, int64_t dim)
      : settings_(settings),
        dim_(dim),
        rank_(like.dim()),
        length_(like.sym_size(dim)),
        steps_(at::arange(length_, like.options().dtype(at::kLong))) {}

  Lanes results(const Lanes& x, const Lanes& y) const {
    // Only the powers of float64 values can leave the range, and scaling them takes many more ops.
    const Moving& moving = settings_.moving;
    return moving.dtype == DType::Double && gains_by_scaling(moving.statistic)
               ? results_with<RangeOf<double>>(x, y)
               : results_with<RangeOf<float>>(x, y);
  }

  // The indices of extremes among 64-bit integers. A multiple of 2^12 is exact in float64.
  Lanes indices(const Tensor& integers) const {
    const Tensor wrapped = integers.to(at::kLong), low = wrapped.remainder(4096);
    Tensor high = (wrapped - low).to(at::kDouble);
    if (integers.scalar_type() == at::kUInt64) high = at::where(high < 0, high + 0x1p64, high);
    return unweighted<FirstHighestOf<2>>(Lanes(high), Lanes(low.to(at::kDouble)));
  }

 private:
  static constexpr int64_t kUnbounded = int64_t{1} << 32;  // for a length that an export leaves so

  template <class Care>
  Lanes results_with(const Lanes& x, const Lanes& y) const {
    const Statistic statistic = settings_.moving.statistic;
    if (settings_.kind == kEwm) {
      if (is_linear(statistic)) return weighted<Totals<Care>>(x);
      if (takes_pairs(statistic)) return weighted<MomentsOf<Care, 2, 2, true>>(x, y);
      return weighted<MomentsOf<Care, 2, 1, true>>(x);
    }
    if (is_extreme(statistic)) return unweighted<FirstHighest>(x);
    if (takes_pairs(statistic)) return unweighted<MomentsOf<Care, 2, 2>>(x, y);
    switch (statistic) {
      case Statistic::Var:
      case Statistic::Std:
        return unweighted<MomentsOf<Care, 2>>(x);
      case Statistic::Skew:
      case Statistic::Kurtosis:
        return unweighted<MomentsOf<Care, 4>>(x);
      case Statistic::Prod:
        return unweighted<PlainFactors>(x);
      case Statistic::LogSumExp:
        return unweighted<PlainExponentials>(x);
      default:
        return unweighted<Totals<Care>>(x);
    }
  }

  template <class S, class... V>
  Lanes weighted(const V&... inputs) const {
    const Fading<S, double> accumulator{settings_.moving, settings_.decay};
    auto state = accumulator.template empty<Lanes>();
    accumulator.add(state, inputs...);
    return accumulator.template read<0>(
        accumulator.resume(total(accumulator, state, kUnbounded, 1)));
  }

  template <class S, class... V>
  Lanes unweighted(const V&... inputs) const {
    const StatisticOf<S, double, true> accumulator{{settings_.moving}};
    auto own = accumulator.template empty<Lanes>();
    accumulator.add(own, inputs...);
    const bool rolls = settings_.kind == kRolling;
    auto state = total(accumulator, own, rolls ? settings_.halo.before + 1 : kUnbounded, 1);
    if (settings_.halo.after > 0)
      accumulator.merge(
          state, delayed(total(accumulator, own, settings_.halo.after, -1), -1, accumulator));
    if constexpr (requires { S::kIsExtreme; }) {
      if (rolls && is_index(settings_.moving.statistic)) {
        const IndexInWindow<S> index{{{settings_.moving}}, -double(settings_.halo.before)};
        return index.template finish<0>(state,
                                        Lanes(lying_along(steps_, dim_, rank_).to(at::kDouble)));
      }
    }
    return accumulator.template finish<0, Lanes>(state);
  }

  bool fits_in(int64_t steps) const { return TORCH_STATICALLY_KNOWN_TRUE(length_.sym_le(steps)); }

  // Of `count` steps: each one's own and those before it, or with a `direction` of -1 those after.
  template <class A, class State>
  State total(const A& accumulator, State level, int64_t count, int direction) const {
    const auto extended = [&](State near, const State& by, int64_t distance) {
      State far = delayed(by, direction * distance, accumulator);
      direction > 0 ? accumulator.merge(far, near) : accumulator.merge(near, far);
      return direction > 0 ? far : near;
    };
    if (count > kUnbounded || fits_in(count)) count = kUnbounded;
    State sum;
    for (int64_t reach = 1, covered = 0;; reach *= 2) {
      if (fits_in(reach) && count == kUnbounded) return level;
      if (count & reach) {
        sum = covered > 0 ? extended(sum, level, covered) : level;
        covered += reach;
      }
      if (covered == count) return sum;
      level = extended(level, level, reach);
    }
  }

  // The state of so many steps earlier, or an empty one.
  template <class A, class State>
  State delayed(State state, int64_t steps, const A& accumulator) const {
    static_assert(sizeof(State) % sizeof(Lanes) == 0);
    const LinearMap map = delay(steps), transposed = delay(-steps);
    for (Lanes& word : std::span(reinterpret_cast<Lanes*>(&state), sizeof(State) / sizeof(Lanes))) {
      if (word.value.dim() > 0) word = Lanes(map(word.value)).from(word, map, transposed);
    }
    return select_state<Lanes>({has_step(steps_ - steps)}, state,
                               accumulator.template empty<Lanes>());
  }
  LinearMap delay(int64_t steps) const {
    const Tensor wanted = steps_ - steps, exists = has_step(wanted);
    const Tensor source = wanted * exists.view(-1);
    return [=, dim = dim_](const Tensor& x) {
      return at::where(exists, x.index_select(dim, source), 0.);
    };
  }
  Tensor has_step(const Tensor& steps) const {
    return lying_along((steps >= 0) & (steps < length_), dim_, rank_);
  }

  const moving::Settings& settings_;
  int64_t dim_, rank_;
  c10::SymInt length_;
  Tensor steps_;
};

}  // namespace dimwise::traced
