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
    Loops(*static_cast<const A*>(accumulator), line, tree)
        .template give_results<Tile>(ranges, first, last, static_cast<StateOf<A, V>*>(suffixes));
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
  if constexpr (sizeof(StateOf<A>) <= 7 * sizeof(double)) {
    walk_bounded(&accumulator, BoundedLoopOf<A, double, kLongTile>::kLoop,
                 BoundedLoopOf<A, Doubles, kShortTile>::kLoop, ranges, plan, context);
  } else {
    walk_bounded(&accumulator, BoundedLoopOf<A, double, kShortTile>::kLoop, {}, ranges, plan,
                 context);
  }
}

}  // namespace dimwise::DIMWISE_TARGET
