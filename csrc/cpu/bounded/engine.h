// The entry point of the CPU's engine for windows with bounds. core/bounded.h explains the method.
#pragma once

#include "cpu/bounded/walk.h"
#include "simd/load_store.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
DIMWISE_INLINE void read_lanes(Doubles& x, const T* from, bool is_shared) {
  x = is_shared ? Doubles(double(*from)) : load<Doubles>(from);
}
template <class T>
DIMWISE_INLINE void write_lanes(T* to, const Doubles& x) {
  store(to, x);
}

inline constexpr int kMostWordsAbreast = 7;

template <Slides A, class V, int Tile>
struct BoundedLoopOf {
  using Loops = BoundedLoops<A, V>;

  DIMWISE_HOT_LOOP static void total_nodes(const void* accumulator, const BoundedLine& line,
                                           const TotalsTree& tree, int level, int64_t first,
                                           int64_t last) {
    const Loops loops(*static_cast<const A*>(accumulator), line, tree);
    for (int64_t index = first; index < last; ++index) loops.total_node(level, index);
  }
  DIMWISE_HOT_LOOP static void give_results(const void* accumulator, const BoundedLine& line,
                                            const TotalsTree& tree, const StepRanges& ranges,
                                            int64_t first, int64_t last, void* suffixes) {
    const A& own = *static_cast<const A*>(accumulator);
    auto* const room = static_cast<StateOf<A, V>*>(suffixes);
    if constexpr (kFinishesAbreast) {
      finish_abreast(own, line, tree, ranges, first, last, room);
    } else {
      Loops(own, line, tree).template give_results<Tile>(ranges, first, last, room);
    }
  }

  // A single line's windows are found one by one. But a slow join and result take longer
  // than moving the states into lanes, so those are done a vector of windows at a time.
  static constexpr int kWords = sizeof(StateOf<A>) / sizeof(double);
  static constexpr bool kFinishesAbreast =
      width_of<V> == 1 && FinishesSlowly<A> && kWords <= kMostWordsAbreast;

  DIMWISE_INLINE static void finish_abreast(const A accumulator, const BoundedLine& line,
                                            const TotalsTree& tree, const StepRanges& ranges,
                                            int64_t first, int64_t last, StateOf<A>* suffixes) {
    constexpr int kWidth = width_of<Doubles>, kBatch = 8 * kWidth;
    using Result = OutputOf<A, 0>;
    double words[2][kWords][kBatch]{};
    const BoundedLine::Series to = line.results[0];
    const auto take = [&](int64_t k, const StateOf<A>& suffix, const StateOf<A>& prefix) {
      const int i = int(k - first) & (kBatch - 1);
      DIMWISE_UNROLL
      for (int w = 0; w < kWords; ++w) {
        words[0][w][i] = reinterpret_cast<const double*>(&suffix)[w];
        words[1][w][i] = reinterpret_cast<const double*>(&prefix)[w];
      }
      if (i + 1 < kBatch && k + 1 < last) [[likely]]
        return;
      finish_batch(accumulator, words, i + 1, static_cast<Result*>(to.data) + (k - i) * to.stride,
                   to.stride);
    };
    Loops(accumulator, line, tree).template find_windows<Tile>(ranges, first, last, suffixes, take);
  }

  template <int Batch, class Result>
  DIMWISE_HOT_LOOP static void finish_batch(const A& accumulator,
                                            const double (&words)[2][kWords][Batch], int count,
                                            Result* to, int64_t stride) {
    Result results[Batch];
    for (int i = 0; i < count; i += width_of<Doubles>) {
      StateOf<A, Doubles> parts[2];
      DIMWISE_UNROLL
      for (int w = 0; w < 2 * kWords; ++w)
        reinterpret_cast<Doubles*>(&parts[w / kWords])[w % kWords] =
            load<Doubles>(&words[w / kWords][w % kWords][i]);
      accumulator.join(parts[0], parts[1]);
      store(results + i, accumulator.template finish<0, Doubles>(parts[0]));
    }
    for (int i = 0; i < count; ++i) to[i * stride] = results[i];
  }

  static constexpr BoundedLoop kLoop{total_nodes, give_results, width_of<V>, Tile,
                                     sizeof(StateOf<A, V>)};
};

// Columns share their bounds, so they fill a vector, whose suffixes have to stay in L1. A single
// line has longer tiles, which need fewer cores. The large states of the rarer statistics get
// neither: vectors would lengthen the build, and higher powers would cancel too much in a long
// tile.
template <Slides A>
void slide(const A& accumulator, const StepRanges& ranges, const Plan& plan, Context& context) {
  constexpr int kShortTile = 64, kLongTile = 256;
  if constexpr (sizeof(StateOf<A>) <= kMostWordsAbreast * sizeof(double)) {
    walk_bounded(&accumulator, BoundedLoopOf<A, double, kLongTile>::kLoop,
                 BoundedLoopOf<A, Doubles, kShortTile>::kLoop, ranges, plan, context);
  } else {
    walk_bounded(&accumulator, BoundedLoopOf<A, double, kShortTile>::kLoop, {}, ranges, plan,
                 context);
  }
}

}  // namespace dimwise::DIMWISE_TARGET
