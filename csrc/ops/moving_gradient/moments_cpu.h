// The gradient of moments.h on the CPU. See cpu/scan/rescan.h for the members. A variance that it
// does not serve takes wide_spread_cpu.h, and the other statistics take the passes of stats/spec.h,
// a piece at a time.
#pragma once

#include "cpu/scan/rescan.h"
#include "ops/moving_gradient/moments.h"
#include "ops/moving_gradient/wide_spread_cpu.h"

namespace dimwise::DIMWISE_TARGET {

template <class Scan>
struct MomentGradient : MomentSlopes<Scan> {
  using Base = MomentSlopes<Scan>;
  using Base::forward;

  template <class V>
  struct Note {
    ResultSlope<V> own;
    V pivot;
    StepWeights<V> weights;  // A plain step does not keep these.
  };
  // `terms` is the sum of the later results' terms, for an element equal to `pivot`.
  template <class V>
  struct Carried {
    typename Base::template Sum<V> slopes;
    V terms, pivot;
    V kept;  // the product of the steps' factors
  };

  template <class V, class Cursor>
  DIMWISE_INLINE void advance_plainly(Cursor& cursor, const V& x) const {
    cursor.moments.add(forward.spec, V(forward.plain_factor()), V(1), x);
  }

  template <class V, class Cursor>
  DIMWISE_INLINE void note(Note<V>& to, Cursor& cursor, const V& x, const V& grad) const {
    const StepWeights<V> weights = forward.step(cursor, x);
    const MaskOf<V> counts = forward.has_result(cursor) & (grad != V(0));
    const auto own = this->slope_of(cursor.moments, grad * forward.fading(cursor), Scan::kUnit);
    write(to, {keep_if(counts, own.slope), keep_if(counts, own.term)},
          Base::finite_pivot(cursor.moments));
    to.weights.earlier = weights.earlier, to.weights.own = weights.own;
  }
  template <class V, class Cursor>
  DIMWISE_INLINE void note_plainly(Note<V>& to, Cursor& cursor, const V& x, const V& grad) const {
    advance_plainly(cursor, x);
    write(to, this->slope_of(cursor.moments, grad, 1), x);
  }

  template <class V>
  DIMWISE_INLINE Carried<V> none() const {
    return {Base::template Sum<V>::of(V(0)), V(0), V(0), V(1)};
  }
  template <class V>
  DIMWISE_INLINE V go_back(Carried<V>& carried, const Note<V>& note) const {
    const auto& [earlier, own] = note.weights;
    return keep_if(own > V(0), own * go_back(carried, note, earlier));
  }
  template <class V>
  DIMWISE_INLINE V go_back_plainly(Carried<V>& carried, const Note<V>& note) const {
    return go_back(carried, note, V(forward.plain_factor()));
  }

  // Takes in the steps that come just before those of `carried`.
  void merge(Carried<double>& carried, Carried<double> earlier) const {
    // A factor of 0 stops an infinity or a NaN too.
    if (earlier.kept != 0) {
      carried.slopes.scale(earlier.kept);
      earlier.terms += mul_add(earlier.pivot - carried.pivot, carried.slopes.value(),
                               carried.terms * earlier.kept);
      earlier.slopes.add(carried.slopes);
    }
    carried = earlier;
  }

 private:
  template <class V>
  DIMWISE_INLINE static void write(Note<V>& to, const ResultSlope<V>& own,
                                   [[maybe_unused]] const V& pivot) {
    to.own.slope = own.slope;
    if constexpr (Base::kHasTerms) to.own.term = own.term, to.pivot = pivot;
  }
  template <class V>
  DIMWISE_INLINE static V go_back(Carried<V>& carried, const Note<V>& note, const V& earlier) {
    V shift(0);
    if constexpr (Base::kHasTerms) shift = note.pivot - carried.pivot, carried.pivot = note.pivot;
    if constexpr (Base::kDecays) carried.kept = flushed(carried.kept * earlier);
    return Base::step_back(carried, note.own, shift, earlier);
  }
};

inline Coverage rescan_moving(const MovingGradientCall& call, const Plan& plan, Context& context) {
  bool is_done = false;
  with_state_kind(call.spec.statistic, [&]<class Kind>(Kind /*tag*/) {
    with_precision(call.spec, [&]<class T>() {
      is_done = with_moment_scan<Kind::kState, T>(call, plan, [&]<class Scan>(const Scan& scan) {
        rescan(MomentGradient<Scan>{{scan}}, plan, context);
      });
    });
  });
  if (is_done) return Coverage::All;
  if (row_of(call.spec.statistic).state != StateKind::Variance) return Coverage::None;
  call.decay ? rescan(WideSpreadGradient<true>{{call.spec, *call.decay}}, plan, context)
             : rescan(WideSpreadGradient<false>{{{call.spec}}}, plan, context);
  return Coverage::All;
}

}  // namespace dimwise::DIMWISE_TARGET
