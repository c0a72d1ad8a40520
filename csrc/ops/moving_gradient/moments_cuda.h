// The gradient of moments.h on a GPU, where a thread keeps its stretch's slopes in shared memory.
// See cuda/scan/rescan.h for the members, and transpose.h for the sums that it carries back.
#pragma once

#include "cuda/scan/rescan.h"
#include "ops/moving_gradient/moments.h"
#include "ops/moving_gradient/transpose.h"

namespace dimwise::DIMWISE_TARGET {

template <class Scan>
struct MomentGradient : MomentSlopes<Scan> {
  using Base = MomentSlopes<Scan>;
  using T = ElementOf<Scan>;
  using Base::forward;
  static constexpr bool kHasTerms = Base::kHasTerms, kDecays = Base::kDecays;
  using Transpose = std::conditional_t<kHasTerms, TermsPassedBack,
                                       SlopesPassedBack<typename Base::template Sum<double>>>;

  // A step's result, as the way back needs it. The pivot has the elements' type.
  struct Note {
    double slope, term;
    T pivot;
  };
  // The part of a variance's Note that does not fit in the places of the step's x and gradient.
  struct Overflow {
    uint32_t slope_low, term[2];
  };
  using Record = std::conditional_t<kHasTerms, Overflow, None>;
  using Steps = RescanStretch<Scan, Record>;

  Transpose transpose{};

  // The slope of an expanding sum does not depend on earlier steps, unless they can leave it
  // undefined.
  DIMWISE_INLINE bool needs_states() const {
    const StatisticSpec& spec = forward.spec;
    return kDecays || spec.statistic != Statistic::Sum || spec.min_periods > 0 || !spec.skips_nan;
  }
  DIMWISE_INLINE int terms() const { return 1; }

  template <class PassBack>
  __device__ __forceinline__ void differentiate(const StateOf<Scan>& before, const Steps& steps,
                                                const PassBack& pass_back) const {
    const double factor = forward.plain_factor();
    auto cursor = forward.resume(before);
    const double first_pivot = Base::finite_pivot(cursor.moments);
    auto total = transpose.template empty<double>();
    const auto take = [&](int i, double earlier, const Note& note, double pivot) {
      double kept = 1;
      if constexpr (kDecays) kept = total.kept *= earlier;
      add_product(total.slopes, kept, note.slope);
      if constexpr (kHasTerms)
        total.terms =
            mul_add(kept, mul_add(first_pivot - pivot, note.slope, note.term), total.terms);
      write(steps, i, note);
    };

    // Few steps have other weights than a plain one, so theirs can go to local memory.
    uint64_t is_unusual = 0;
    [[maybe_unused]] StepWeights<double> unusual[RescanTiling::kMostStretch];
    const int head = steps.until_plain(forward, cursor, [&](int i) {
      const StepWeights<double> weights = forward.step(cursor, double(steps.values[i]));
      const bool differs = weights.earlier != factor || weights.own != 1;
      is_unusual = is_unusual << 1 | uint64_t{differs};
      if (kDecays && differs) unusual[i] = weights;
      const double grad = steps.grads[i], pivot = Base::finite_pivot(cursor.moments);
      Note note{0, 0, T(pivot)};
      if (forward.has_result(cursor) && grad != 0)
        note = note_of(cursor.moments, grad * forward.fading(cursor), T(pivot), Scan::kUnit);
      take(i, weights.earlier, note, pivot);
    });
    struct Pair {
      T x, grad;
    };
    read_ahead(
        head, steps.count, [&](int i) { return Pair{steps.values[i], steps.grads[i]}; },
        [&](int i, const Pair& step) {
          DIMWISE_PATH("rescan on the plain path");
          cursor.moments.add(forward.spec, factor, 1., double(step.x));
          take(i, factor, note_of(cursor.moments, step.grad, step.x, 1), step.x);
        });
    double pivot = Base::finite_pivot(cursor.moments);
    if constexpr (kHasTerms) total.drift = first_pivot - pivot;

    auto carried = pass_back(0, total);
    const auto go_back = [&](int i, const Note& note, const StepWeights<double>& weights) {
      const double gradient = Base::step_back(carried, ResultSlope<double>{note.slope, note.term},
                                              note.pivot - pivot, weights.earlier);
      pivot = note.pivot;
      steps.values[i] = T(keep_if(weights.own > 0, weights.own * gradient));
    };
    const int last = steps.count - 1;
    read_ahead(
        0, steps.count - head, [&](int k) { return read(steps, last - k); },
        [&](int k, const Note& note) { go_back(last - k, note, {factor, 1}); });
    DIMWISE_NO_UNROLL
    for (int i = head - 1; i >= 0; --i, is_unusual >>= 1) {
      // Without a decay, only a missing step is unusual.
      StepWeights<double> weights{factor, 1};
      if (is_unusual & 1) weights = kDecays ? unusual[i] : StepWeights<double>{1, 0};
      go_back(i, read(steps, i), weights);
    }
  }

 private:
  template <class Moments>
  __device__ __forceinline__ Note note_of(const Moments& moments, double grad, T pivot,
                                          double unit) const {
    const ResultSlope<double> own = this->slope_of(moments, grad, unit);
    return {own.slope, own.term, pivot};
  }

  // Shared memory limits how many steps are in flight, so a Note overwrites the step's operands.
  __device__ __forceinline__ static void write(const Steps& steps, int i, const Note& note) {
    if constexpr (is_double_precision<T>) {
      steps.grads[i] = note.slope;
    } else {
      const uint64_t slope = to_bits(note.slope);
      steps.grads[i] = from_bits(uint32_t(slope >> 32));
      if constexpr (kHasTerms) {
        const uint64_t term = to_bits(note.term);
        steps.records[i] = {uint32_t(slope), {uint32_t(term), uint32_t(term >> 32)}};
      }
      steps.values[i] = kHasTerms ? note.pivot : from_bits(uint32_t(slope));
    }
  }
  __device__ __forceinline__ static Note read(const Steps& steps, int i) {
    const auto joined = [](uint64_t high, uint32_t low) { return from_bits(high << 32 | low); };
    if constexpr (is_double_precision<T>) {
      return {steps.grads[i], 0, 0};
    } else if constexpr (kHasTerms) {
      const Overflow rest = steps.records[i];
      return {joined(to_bits(steps.grads[i]), rest.slope_low), joined(rest.term[1], rest.term[0]),
              steps.values[i]};
    } else {
      return {joined(to_bits(steps.grads[i]), to_bits(steps.values[i])), 0, 0};
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
