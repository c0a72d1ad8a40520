// Lets the CPU take the plain steps of an ewm sum or mean along a row, a vector of consecutive
// steps at a time. core/plain_scan.h has the hooks.
#pragma once

#include "ops/moving/plain_scans.h"
#include "simd/across.h"

namespace dimwise::DIMWISE_TARGET {

// The total weight and the weighted sum after each step of a vector. Every step multiplies the
// earlier weights by `factor`, and gives its element the weight `own`.
template <class T>
class DecayAcross {
 public:
  DIMWISE_INLINE DecayAcross(double factor, double own, double weight, double sum)
      : own_(own), weight_(weight), sum_(sum) {
    // The prefix products of the factor are its powers. Those of each round are what the lanes of
    // an upper half multiply the end of the lower one by.
    powers_ = Doubles(factor);
    int round = 0;
    for_halves(powers_, [&](auto half) {
      const Mask is_upper = is_in_upper_half(powers_, half);
      rounds_[round++] = keep_if(is_upper, powers_);
      powers_ = select(is_upper, powers_ * end_of_lower_half(powers_, half), powers_);
    });
    whole_ = last_lane(powers_), weights_ = decayed_sums(own_);
    double lost = 0;
    for (int k = 0; k < round; ++k, factor *= factor)
      lost = mul_add(factor, factor, -(factor * factor)) + 2 * factor * lost;
    lost_ = Doubles(lost);
  }

  // Each of these two takes a vector of steps.
  DIMWISE_INLINE Doubles sums(const Doubles& x) { return step(x).first; }
  DIMWISE_INLINE Doubles means(const Doubles& x) {
    const auto [sums, weights] = step(x);
    return sums / weights;
  }
  // The sums of a vector's elements alone.
  DIMWISE_INLINE Doubles decayed_sums(Doubles x) const {
    int round = 0;
    for_halves(x, [&](auto half) { x = mul_add(end_of_lower_half(x, half), rounds_[round++], x); });
    return x;
  }

  DIMWISE_INLINE double weight() const { return weight_.part[0][0]; }
  DIMWISE_INLINE double sum() const { return sum_.part[0][0]; }

 private:
  DIMWISE_INLINE std::pair<Doubles, Doubles> step(const Doubles& x) {
    return {advance(sum_, decayed_sums(x * own_)), advance(weight_, weights_)};
  }
  // Adds what came before to a vector's own sums, and moves that past the vector.
  DIMWISE_INLINE Doubles advance(Doubles& before, const Doubles& sums) const {
    const Doubles all = mul_add(before, powers_, sums);
    // The rounding of `whole_` is the same in every vector, so in float64 it would build up.
    before =
        mul_add(before, whole_,
                is_double_precision<T> ? mul_add(before, lost_, last_lane(sums)) : last_lane(sums));
    return all;
  }

  Doubles own_, weight_, sum_;  // These are the same in every lane, as `whole_` is.
  Doubles rounds_[3], powers_, weights_;
  Doubles whole_, lost_;  // The decay over a vector, and what its rounding lost.
};

// For float32 and narrower elements.
struct NarrowEwmRows : MomentResults<EwmMoments<float, 1>> {
  DIMWISE_INLINE bool can_step_across(const Cursor<double>& cursor) const {
    return is_plain(cursor);
  }
  DIMWISE_INLINE bool can_step_across(const State<double>& state) const {
    return state.end.count > 0 && state.end.pending == 1;
  }

  DIMWISE_INLINE int64_t step_plainly_across(Cursor<double>& cursor,
                                             const auto& for_vectors) const {
    DecayAcross<float> steps(plain_factor(), 1, cursor.moments.weight, cursor.moments.sum);
    const int64_t count = spec.statistic == Statistic::Sum
                              ? for_vectors([&](const Doubles& x) { return steps.sums(x); })
                              : for_vectors([&](const Doubles& x) { return steps.means(x); });
    cursor.count += double(count), cursor.moments = {steps.weight(), steps.sum()};
    return count;
  }
  DIMWISE_INLINE void step_plainly_across(State<double>& state, const auto& for_vectors) const {
    const int64_t count = step_plainly_across(state.end, for_vectors);
    state.kept = product(state.kept, std::pow(plain_factor(), double(count)));
  }
};

// For float64, which needs a fused multiply-add. `S` is Totals, or its BoundedMean.
template <class S>
struct WideEwmRows : PlainEwm<S> {
  using Summary = StateOf<S, double>;
  using Cursor = CursorOf<PlainEwm<S>>;
  using Total = StateOf<PlainEwm<S>>;

  static constexpr bool kIsMean = requires(Summary summary) { summary.least; };
  // Beyond this, a sum could overflow within a tile.
  static constexpr double kLargestSum = 0x1p1000;

  DIMWISE_INLINE bool can_step_across(const Cursor& cursor) const {
    return this->is_plain(cursor) && abs(cursor.all.sums[0].high) < kLargestSum;
  }
  DIMWISE_INLINE bool can_step_across(const Total& state) const {
    return state.count > 0 && state.pending == 1 && abs(state.rest.sums[0].high) < kLargestSum;
  }

  DIMWISE_INLINE void step_plainly_across(Cursor& cursor, const auto& for_vectors) const {
    double constant = 0;
    if constexpr (kIsMean) constant = cursor.all.least;
    cursor.count += double(add_across(cursor.all, constant, for_vectors));
  }
  DIMWISE_INLINE void step_plainly_across(Total& state, const auto& for_vectors) const {
    const int64_t count = add_across(state.rest, state.first[0], for_vectors);
    state.count += double(count);
    state.kept = flushed(state.kept * std::pow(this->earlier, double(count)));
  }

 private:
  // Returns the number of steps. If the values have not varied yet, they are all `constant`.
  DIMWISE_INLINE int64_t add_across(Summary& summary, [[maybe_unused]] double constant,
                                    const auto& for_vectors) const {
    DecayAcross<double> steps(this->earlier, this->own, summary.weight, summary.sums[0].high);
    int64_t count = 0;
    if constexpr (!kIsMean) {
      count = for_vectors([&](const Doubles& x) { return steps.sums(x); });
    } else if (summary.least < summary.greatest) {
      count = for_vectors([&](const Doubles& x) { return steps.means(x); });
      widen_fully(summary);
    } else {
      Doubles changes(0);  // It is above 0 from the first value that is not the constant.
      count = for_vectors([&](const Doubles& x) {
        const Doubles own = steps.decayed_sums(keep_if(x != Doubles(constant), Doubles(1)));
        changes = last_lane(changes) + own;
        return select(is_zero(changes), x, steps.means(x));
      });
      any(changes > Doubles(0)) ? widen_fully(summary) : summary.widen(constant);
    }
    summary.weight = steps.weight(), summary.sums[0].high = steps.sum();
    summary.sums[1].high = steps.sum() * (1 / kHugeUnit);
    return count;
  }
  // A mean's bounds only keep that of a constant exact, and so are not tracked once it has varied.
  DIMWISE_INLINE static void widen_fully(Summary& summary) {
    summary.least = -kInfinity, summary.greatest = kInfinity;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
