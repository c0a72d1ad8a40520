// The accumulators of moving z-scores. Each is that of a variance, but finishes with the element at
// the result's own step.
#pragma once

#include "core/plain_scan.h"
#include "ops/moving/plain_scans.h"

namespace dimwise::DIMWISE_TARGET {

// For windows. S is a summary of moments.
template <class S, class T, bool IsBrief>
struct ZScoreOf : SummaryAccumulator<S, T, IsBrief> {
  using Outputs = Types<T>;
  using StepInput = T;
  static constexpr bool kReadsOwnStep = true;

  template <int, class V>
  DIMWISE_INLINE V finish(const typename S::template State<V>& state, const V& x) const {
    return select(this->template has_enough<V>(state), state.standardiser(this->spec)(x), V(kNan));
  }
};

// Gives z-scores from `A`, which is a scan's accumulator of a variance.
template <class A>
struct ScanOfZScores : A {
  template <class V>
  struct Cursor {
    CursorOf<A, V> place;
    V x;
  };

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const StateOf<A, V>& before) const {
    return {DIMWISE_TARGET::resume<V>(variance(), before), V(0)};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& x) const {
    DIMWISE_TARGET::step(variance(), cursor.place, x);
    cursor.x = x;
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    const auto& place = cursor.place;
    if constexpr (kIsNarrow) {
      return select(MaskOf<V>(this->has_result(place) & is_number(cursor.x)),
                    place.moments.z_score(this->spec, A::kUnit), V(kNan));
    } else {
      return select(this->template has_enough<V>(place), z_score_in(place, cursor.x), V(kNan));
    }
  }

  template <class V>
    requires HasPlainPath<A>
  DIMWISE_INLINE MaskOf<V> is_plain(const Cursor<V>& cursor) const {
    return A::is_plain(cursor.place);
  }
  template <class V>
  DIMWISE_INLINE V step_plainly(Cursor<V>& cursor, const V& x) const {
    A::step_plainly(cursor.place, x);
    return z_score_in(cursor.place, x);
  }

 private:
  static constexpr bool kIsNarrow = !is_double_precision<ElementOf<A>>;

  DIMWISE_INLINE const A& variance() const { return *this; }

  template <class Place, class V>
  DIMWISE_INLINE V z_score_in(const Place& place, [[maybe_unused]] const V& x) const {
    if constexpr (kIsNarrow) {
      return place.moments.z_score(this->spec, 1);
    } else if constexpr (requires { place.all; }) {
      return place.all.standardiser(this->spec)(x);
    } else {
      return place.standardiser(this->spec)(x);
    }
  }
};

// Calls start() with `A`, or with its z-scores if the call asks for those.
template <class S, class A>
void as_is_or_standardised(const A& accumulator, const auto& start) {
  if constexpr (IsVariance<S>) {
    if (accumulator.spec.statistic == Statistic::ZScore)
      return start(ScanOfZScores<A>{accumulator});
  }
  start(accumulator);
}

}  // namespace dimwise::DIMWISE_TARGET
