// The loops of windows that have a start and an end for each step, for both devices. They run the
// accumulators of core/window.h, and never subtract either.
//
// The end of one window serves as a pivot. The steps before it are totalled backwards, into a
// suffix for each start, and those after it forwards, into a prefix. Each of the following windows
// is then one suffix joined to the prefix, until a start passes the pivot and a new one is chosen:
//
//     suffixes          core         prefix
//   [. . x x x x][x x x x x x x x]|[x x . . .]
//
// There are at most `Tile` suffixes at a time. In a longer window they are built on top of a core,
// which comes from a tree of totals. So neither long nor uneven windows cost much more than two
// add()s and a join for each result.
#pragma once

#include "core/loop_tools.h"
#include "core/window.h"

namespace dimwise::DIMWISE_TARGET {

// The layout of a line's totals. Node i of level l covers steps [i, i + 1) times 16^(l + 1).
struct TotalsTree {
  static constexpr int kBits = 4, kFanOut = 1 << kBits, kMostLevels = 15;
  // A core of up to this many steps is added up without the tree.
  static constexpr int64_t kShortCore = 2 * kFanOut;

  int levels = 0;
  int64_t first_node[kMostLevels + 1]{};  // of each level, and then the number of nodes

  TotalsTree(const StepRanges& ranges, int64_t tile, int most_levels = kMostLevels) {
    const int64_t core = ranges.longest - tile;
    for (; levels < most_levels && core > kShortCore && steps_in(levels) <= core; ++levels)
      first_node[levels + 1] = first_node[levels] + ranges.length / steps_in(levels);
  }

  DIMWISE_INLINE static int64_t steps_in(int level) { return int64_t{kFanOut} << (kBits * level); }
  DIMWISE_INLINE int64_t nodes_in(int level) const {
    return first_node[level + 1] - first_node[level];
  }
  DIMWISE_INLINE int64_t nodes() const { return first_node[levels]; }
};

// One line, or a vector of adjacent ones. On the CPU, every operand has the accumulator's own
// dtype. On a GPU it may be float32, float64 or int64.
struct BoundedLine {
  struct Series {
    void* data;  // at step 0
    int64_t stride;
    bool is_shared;  // All lanes of a vector have the same element.
    DType dtype = DType::Double;
    int64_t origin = 0;  // On a GPU, `data` may be at this step instead.
  };

  Series inputs[2], extra, results[2];
  void* totals;        // the line's first node
  int64_t node_pitch;  // in states

  // `lanes` has the strides from one lane of a vector to the next.
  DIMWISE_INLINE static BoundedLine at(const Operand* operands, const Offsets& start,
                                       const Offsets& steps, const Offsets& lanes, void* totals,
                                       int64_t node_pitch) {
    const auto series = [&](Slot slot) -> Series {
      char* const data = static_cast<char*>(operands[slot].data);
      const int64_t bytes = operands[slot].dtype == DType::Float ? 4 : 8;
      return {data ? data + start[slot] * bytes : data, steps[slot], lanes[slot] == 0,
              operands[slot].dtype};
    };
    return {{series(kInput), series(kSecondInput)},
            series(kExtraInput),
            {series(kResult), series(kSecondOutput)},
            totals,
            node_pitch};
  }
};

// The CPU overloads these two for its vectors.
template <class T>
DIMWISE_INLINE void read_lanes(double& x, const T* from, bool /*is_shared*/) {
  x = double(*from);
}
template <class T>
DIMWISE_INLINE void write_lanes(T* to, double x) {
  *to = T(x);
}

// Calls f with the address of a step's element. The CPU knows that its type is T.
template <class T, class F>
DIMWISE_INLINE void at_step(const BoundedLine::Series& series, int64_t step, const F& f) {
  const auto as = [&]<class U>() {
    f(static_cast<U*>(series.data) + (kOnGpu ? step - series.origin : step) * series.stride);
  };
  if constexpr (!kOnGpu) {
    as.template operator()<T>();
  } else if (series.dtype == DType::Float) {
    as.template operator()<float>();
  } else {
    series.dtype == DType::Double ? as.template operator()<double>()
                                  : as.template operator()<int64_t>();
  }
}

template <Slides A, class V>
class BoundedLoops {
 public:
  using State = StateOf<A, V>;

  DIMWISE_INLINE BoundedLoops(const A& accumulator, const BoundedLine& line, const TotalsTree& tree)
      : accumulator_(accumulator), line_(line), tree_(tree) {}

  // Writes one node of the tree, once the level below it is complete.
  DIMWISE_INLINE void total_node(int level, int64_t index) const {
    const int64_t first = index * TotalsTree::kFanOut, end = first + TotalsTree::kFanOut;
    State state = accumulator_.template empty<V>();
    if (level == 0) add_steps(state, first, end);
    for (int64_t i = first; level > 0 && i < end; ++i) merge(state, node(level - 1, i));
    node(level, index) = state;
  }

  // Writes results [first, last). `suffixes` is room for Tile + 1 states.
  template <int Tile>
  DIMWISE_INLINE void give_results(const StepRanges ranges, int64_t first, int64_t last,
                                   State* suffixes) const {
    const BoundedLoops own = *this;
    find_windows<Tile>(ranges, first, last, suffixes,
                       [&](int64_t k, const State& suffix, const State& prefix) {
                         State all;
                         copy_words<V>(all, suffix);
                         own.accumulator_.join(all, prefix);
                         own.finish(all, k);
                       });
  }

  // Calls take(k, suffix, prefix) with the two parts of each of those windows.
  template <int Tile, class Take>
  DIMWISE_INLINE void find_windows(const StepRanges ranges, int64_t first, int64_t last,
                                   State* suffixes, const Take& take) const {
    // A store may alias anything that is in memory, so the loops read a copy that nothing points
    // to.
    const BoundedLoops own = *this;
    const A& accumulator = own.accumulator_;
    for (int64_t k = first; k < last;) {
      const int64_t oldest = ranges.starts[k], pivot = ranges.ends[k];
      const int64_t split = min(pivot, oldest + Tile);
      State suffix = accumulator.template empty<V>(), prefix = suffix;
      if (split < pivot) {
        total_core(suffixes[Tile], split, pivot);
        copy_words<V>(suffix, suffixes[Tile]);
      }
      copy_words<V>(suffixes[split - oldest], suffix);
      DIMWISE_NO_UNROLL
      for (int64_t step = split - 1; step >= oldest; --step) {
        own.with_step(step, [&](const auto&... x) { prepend(accumulator, suffix, x...); });
        copy_words<V>(suffixes[step - oldest], suffix);
      }

      DIMWISE_NO_UNROLL
      for (int64_t step = pivot, start = oldest, end = pivot;;) {
        DIMWISE_NO_UNROLL
        for (; step < end; ++step)
          own.with_step(step, [&](const auto&... x) { accumulator.add(prefix, x...); });
        take(k, suffixes[start - oldest], prefix);
        if (++k == last) break;
        start = ranges.starts[k], end = ranges.ends[k];
        if (start > split || end > pivot + Tile) break;
      }
    }
  }

 private:
  template <class T>
  DIMWISE_INLINE static V read(const BoundedLine::Series& series, int64_t step) {
    V x;
    at_step<T>(series, step, [&](const auto* from) { read_lanes(x, from, series.is_shared); });
    return x;
  }

  template <class F>
  DIMWISE_INLINE void with_step(int64_t step, const F& f) const {
    if constexpr (count_of<typename A::Inputs> == 2) {
      f(read<ElementOf<A>>(line_.inputs[0], step), read<ElementOf<A>>(line_.inputs[1], step));
    } else {
      f(read<ElementOf<A>>(line_.inputs[0], step));
    }
  }

  DIMWISE_INLINE void finish(const State& state, int64_t step) const {
    // All outputs are computed before any is stored, so that the compiler can share their work.
    V values[output_count<A>];
    for_outputs<A>([&]<int K>() {
      if constexpr (exists<StepInputOf<A>>) {
        const V extra = read<StepInputOf<A>>(line_.extra, step);
        values[K] = accumulator_.template finish<K, V>(state, extra);
      } else {
        values[K] = accumulator_.template finish<K, V>(state);
      }
    });
    for_outputs<A>([&]<int K>() {
      at_step<OutputOf<A, K>>(line_.results[K], step,
                              [&](auto* to) { write_lanes(to, values[K]); });
    });
  }

  DIMWISE_INLINE State& node(int level, int64_t index) const {
    return static_cast<State*>(line_.totals)[(tree_.first_node[level] + index) * line_.node_pitch];
  }

  // The tree and the cores share one copy of each of these two, which shortens the build.
  DIMWISE_CALLED_LOOP void add_steps(State& state, int64_t first, int64_t end) const {
    State own = state;
    DIMWISE_NO_UNROLL
    for (int64_t step = first; step < end; ++step)
      with_step(step, [&](const auto&... x) { accumulator_.add(own, x...); });
    state = own;
  }
  DIMWISE_CALLED_LOOP void merge(State& state, const State& later) const {
    accumulator_.merge(state, later);
  }

  // Takes the largest node that starts at each place and fits, and single steps at the two ends.
  DIMWISE_OUTLINE void total_core(State& state, int64_t at, int64_t end) const {
    state = accumulator_.template empty<V>();
    if (end - at > TotalsTree::kShortCore) {
      const auto fits = [&](int level) {
        const int64_t steps = TotalsTree::steps_in(level);
        return level < tree_.levels && (at & (steps - 1)) == 0 && at + steps <= end;
      };
      const int64_t aligned = (at + TotalsTree::kFanOut - 1) & -TotalsTree::kFanOut;
      add_steps(state, at, aligned);
      for (at = aligned; fits(0);) {
        int level = 0;
        while (fits(level + 1)) ++level;
        merge(state, node(level, at >> (TotalsTree::kBits * (level + 1))));
        at += TotalsTree::steps_in(level);
      }
    }
    add_steps(state, at, end);
  }

  A accumulator_;
  BoundedLine line_;
  const TotalsTree& tree_;
};

}  // namespace dimwise::DIMWISE_TARGET
