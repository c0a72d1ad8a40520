// What the loops of the window engine share: reading the steps of a vector of lanes, and its
// pivots.
#pragma once

#include "cpu/memory/state_array.h"
#include "cpu/window/walk.h"
#include "simd/twice.h"

namespace dimwise::DIMWISE_TARGET {

// The pivots of one block, for one vector of lanes. They are 0 unless the accumulator takes
// distances.
template <class A, class V>
struct Pivots {
  static constexpr int kInputs = count_of<typename A::Inputs>;

  V of[kInputs];

  // `newest` is the block's first entering step.
  DIMWISE_INLINE Pivots([[maybe_unused]] const Batch& batch, [[maybe_unused]] int64_t newest,
                        [[maybe_unused]] int64_t lane) {
    if constexpr (TakesDistances<A>) {
      DIMWISE_UNROLL
      for (int i = 0; i < kInputs; ++i) {
        const auto at = [&](int64_t back) {
          return load<V>(batch.entering[i].template at<ElementOf<A>>(newest - back, lane));
        };
        of[i] = batch.later ? load<V>(batch.pivots[i] + lane) : at(0);
        if (batch.later || batch.shared == 1) continue;
        V distances(0);
        for (int64_t back = 1; back < batch.shared; ++back)
          distances = distances + (at(back) - of[i]);
        of[i] = pivot_from(of[i], distances, batch.shared);
      }
    }
  }
};

// Steps of one vector of lanes, counted from `first`. It holds copies of the strips' fields, since
// a store may alias anything that is in memory.
template <class A, class V>
class StepReader {
  using Element = ElementOf<A>;
  static constexpr int kInputs = count_of<typename A::Inputs>;

 public:
  DIMWISE_INLINE StepReader(const Strip (&strips)[2], int64_t first, int64_t lane,
                            const Pivots<A, V>& pivots)
      : pivots_(pivots) {
    DIMWISE_UNROLL
    for (int i = 0; i < kInputs; ++i)
      data_[i] = strips[i].template at<Element>(first, lane), pitch_[i] = strips[i].pitch;
  }

  // Returns f of step k's inputs.
  template <class F>
  DIMWISE_INLINE auto operator()(int64_t k, const F& f) const {
    if constexpr (kInputs == 2) {
      return f(input(0, k), input(1, k));
    } else {
      return f(input(0, k));
    }
  }

 private:
  DIMWISE_INLINE V input(int i, int64_t k) const {
    const V x = load<V>(data_[i] + k * pitch_[i]);
    if constexpr (TakesDistances<A>) return x - pivots_.of[i];
    return x;
  }

  const Pivots<A, V>& pivots_;
  const Element* data_[kInputs];
  int64_t pitch_[kInputs];
};

// How many steps of a window a pivot has to be the mean of. Sums about the mean of a k-th of the
// window cancel at most a factor of k. A float64 window has room in its error bound for a factor of
// 4, and a very long one for 8. Narrow elements leave float64 the digits for a factor of a few
// thousand, so in a window up to that size a single step can be the pivot.
template <class A>
int64_t steps_in_a_pivot(int64_t size) {
  if (!TakesDistances<A>) return 0;
  if (size > 4 * kLongestBlockInATile) return size / 8;
  return is_double_precision<ElementOf<A>> ? size / 4 + 1 : 1;
}

// Calls f.template operator()<V>() with the vector for a dense loop.
template <class A, class F>
auto with_dense_vector([[maybe_unused]] const Plan& plan, const F& f) {
  using V = Vec<typename A::Lane>;
  if constexpr (std::is_same_v<V, Doubles> && suits_twice<ElementOf<A>, StateOf<A, V>>) {
    if (plan.kept.count() >= width_of<Twice<Doubles>>)
      return f.template operator()<Twice<Doubles>>();
  }
  return f.template operator()<V>();
}

}  // namespace dimwise::DIMWISE_TARGET
