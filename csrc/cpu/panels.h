// Cuts the independent slices of a plan into panels. A panel is a Box whose lanes one thread walks
// together, and each engine's tiling chooses the axes and the block sizes.
#pragma once

#include "cpu/memory/box.h"
#include "cpu/threads.h"

namespace dimwise::DIMWISE_TARGET {

// Fewer adjacent columns than this cannot keep the vectors busy by themselves.
inline constexpr int64_t kWideColumns = 16;
// This many rows side by side fill a vector of float64 lanes.
inline constexpr int64_t kFewestRows = 8;
// Strips of columns are a multiple of this wide, which is whole vectors for lanes of any size.
inline constexpr int64_t kStripUnit = 64;

// A panel has up to outer_block x inner_block lanes from the axes `outer` and `inner`, at one index
// of the axes in `rest`.
struct Panels {
  Axes rest;  // The kept axes that do not supply lanes.
  Axis steps = kUnitAxis, outer = kUnitAxis, inner = kUnitAxis;
  int64_t outer_block = 1, inner_block = 1;

  explicit Panels(const Plan& plan) : rest(plan.kept) {}

  int64_t count() const {
    return ceil_div(inner.size, inner_block) * ceil_div(outer.size, outer_block) * rest.count();
  }

  DIMWISE_OUTLINE Box operator[](int64_t index) const {
    Box box{{}, steps, outer, inner};
    const auto cut = [&](Axis& axis, int64_t block) {
      if (axis.size <= block) return;
      const int64_t blocks = ceil_div(axis.size, block), first = index % blocks * block;
      index /= blocks;
      box.corner.advance(axis.stride, first);
      axis.size = min(block, axis.size - first);
    };
    cut(box.inner, inner_block);
    cut(box.outer, outer_block);
    box.corner.advance(rest.offsets(index), 1);
    return box;
  }

  // Calls f(panel, following) on panels [begin, end). `following` is the next panel, for
  // prefetching.
  template <class F>
  void for_each(int64_t begin, int64_t end, const F& f) const {
    Box following = (*this)[begin];
    for (int64_t index = begin; index < end; ++index) {
      const Box panel = following;
      if (index + 1 < end) following = (*this)[index + 1];
      f(panel, following);
    }
  }

  // Halves the panels until there are at least `wanted` of them, or each has a single lane.
  void cut_into(int64_t wanted) {
    while (count() < wanted && outer_block * inner_block > 1) {
      int64_t& larger = outer_block > inner_block ? outer_block : inner_block;
      larger = ceil_div(larger, 2);
    }
  }

  // Removes from `rest`, and returns, the axis whose rows will lie side by side. That is the
  // fastest axis with `enough` rows, or the longest if none has enough.
  Axis take_rows(int64_t enough = kFewestRows) {
    int best = 0;
    for (int i = 1; i < rest.rank() && rest[best].size < enough; ++i) {
      if (rest[i].size > rest[best].size) best = i;
    }
    return rest.take(best);
  }
};

// Returns how many of the `columns` a panel should have, at most `most`. Memory is fastest in long
// runs, so the strips are as wide as giving each thread one allows. This may depend on the number
// of threads, because columns are independent and their grouping cannot change a result.
inline int64_t strip_width(int64_t columns, int64_t slices, int64_t most, int64_t threads,
                           int64_t unit = kStripUnit) {
  const int64_t wanted = ceil_div(threads, slices);
  const int64_t strips = round_up(ceil_div(columns, most), wanted);
  return min(round_up(ceil_div(columns, strips), unit), min(columns, most));
}

}  // namespace dimwise::DIMWISE_TARGET
