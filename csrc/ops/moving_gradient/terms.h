// The gradient of any statistic of expanding or ewm, over the whole range of float64. For each term
// it runs the two passes that stats/spec.h describes, with their own accumulators, on a stretch in
// shared memory. See cuda/scan/rescan.h for the members.
#pragma once

#include "cuda/scan/rescan.h"
#include "ops/moving/ewm.h"

namespace dimwise::DIMWISE_TARGET {

// `Slopes` is the accumulator of Pass::Slopes, and `Sums` that of Pass::Gradient.
template <class Slopes, class Sums>
struct TermwiseGradient {
  static constexpr bool kDecays = exists<ThirdInputOf<Sums>>;

  struct Record {
    double slope, centre;
    double gradient;  // the sum of the terms so far
    double weights;   // only for ewm: the packed StepWeights

    // Calls f with the inputs of `Sums`.
    template <class F>
    DIMWISE_INLINE void unpack(const F& f) const {
      if constexpr (kDecays) {
        f(slope, centre, weights);
      } else {
        f(slope, centre);
      }
    }
  };

  Slopes forward;
  Sums transpose;
  MovingGradientCall call;

  DIMWISE_INLINE bool needs_states() const { return true; }
  DIMWISE_INLINE int terms() const { return call.term_count; }

  template <class PassBack>
  __device__ __forceinline__ void differentiate(const StateOf<Slopes>& before,
                                                const RescanStretch<Slopes, Record>& steps,
                                                const PassBack& pass_back) const {
    const int last = steps.count - 1;
    DIMWISE_NO_UNROLL
    for (int k = 0; k < terms(); ++k) {
      DIMWISE_PATH("rescan for a term");
      Slopes slopes = forward;
      Sums sums = transpose;
      slopes.spec.term = sums.spec.term = call.terms[k];

      auto cursor = slopes.template resume<double>(before);
      in_batches<1>(steps.count, [&](int i) {
        steps.with_elements(i,
                            [&](const auto&... x) { slopes.step(cursor, x..., steps.grads[i]); });
        const double slope = slopes.template read<0, double>(cursor);
        const double centre = slopes.template read<1, double>(cursor);
        Record& record = steps.records[i];
        record.slope = slope, record.centre = centre;
        if constexpr (kDecays) record.weights = cursor.weights;
      });

      auto total = sums.template empty<double>();
      in_batches<1>(steps.count, [&](int i) {
        steps.records[last - i].unpack([&](const auto&... given) { sums.add(total, given...); });
      });
      auto back = sums.template resume<double>(pass_back(k, total));
      in_batches<1>(steps.count, [&](int i) {
        Record& record = steps.records[last - i];
        const double x = value_for(call.terms[k], steps, last - i);
        record.unpack([&](const auto&... given) { sums.step(back, given..., x); });
        const double term = sums.template read<0, double>(back);
        record.gradient = k == 0 ? term : record.gradient + term;
      });
    }
    in_batches<1>(steps.count, [&](int i) { steps.values[i] = steps.records[i].gradient; });
  }

 private:
  // The x that a term reads. For pairs it is NaN where either value is.
  __device__ __forceinline__ static double value_for([[maybe_unused]] const Term& term,
                                                     const GeneralInputs<Slopes>& steps, int i) {
    const double x = steps.values[i];
    if constexpr (exists<SecondInputOf<Slopes>>) {
      const double y = steps.paired[i];
      return is_nan(x) || is_nan(y) ? kNan : term.reads_other ? y : x;
    }
    return x;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
