// Cuts a call's independent slices into panels: boxes of lanes that one thread walks together.
#pragma once

#include "core/kernels.h"
#include "cpu/box.h"

namespace dimwise::DIMWISE_TARGET {

// Fewer adjacent columns than this cannot keep the vectors busy by themselves.
inline constexpr int64_t kWideColumns = 16;

// Less work than this does not pay for waking another thread.
inline constexpr int64_t kElementsPerThread = 1 << 15;

struct Panels {
  Axes rest;  // kept axes that are not lanes
  Axis steps = kUnitAxis, outer = kUnitAxis, inner = kUnitAxis;
  int64_t outer_block = 1, inner_block = 1;

  explicit Panels(const Plan& plan) : rest(plan.kept) {}

  int64_t count() const {
    return ceil_div(inner.size, inner_block) * ceil_div(outer.size, outer_block) * rest.count();
  }

  Box operator[](int64_t index) const {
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

  // Takes the axis whose rows will lie side by side: the nearest in memory that has enough of them.
  Axis take_rows() {
    int best = 0;
    for (int i = 1; i < rest.rank() && rest[best].size < 8; ++i) {
      if (rest[i].size > rest[best].size) best = i;
    }
    return rest.take(best);
  }
};

// Columns are independent, so how they are shared among threads cannot change a result. Each thread
// gets a wide strip, since memory is fastest in long runs.
inline int64_t strip_width(int64_t columns, int64_t slices, int64_t most, Context& context) {
  const int64_t wanted = ceil_div(context.threads(), slices);
  const int64_t strips = round_up(ceil_div(columns, most), wanted);
  return min(round_up(ceil_div(columns, strips), 64), columns);
}

// Calls body(begin, end) on shares of [0, count), where each item is `elements` of work.
template <class Body>
void parallel_for(Context& context, int64_t count, int64_t elements, const Body& body) {
  const int64_t grain = ceil_div(kElementsPerThread, max(elements, int64_t{1}));
  if (count < 2 * grain) return body(0, count);
  const auto call = [](int64_t begin, int64_t end, void* closure) {
    (*static_cast<const Body*>(closure))(begin, end);
  };
  context.parallel_for(count, grain, call, const_cast<Body*>(&body));
}

}  // namespace dimwise::DIMWISE_TARGET
