// Takes two views of a box, and gives the three nested loops that copy between them fastest.
#pragma once

#include "cpu/memory/box.h"

namespace dimwise::DIMWISE_TARGET {

// A loop's length, and its strides in the destination and the source, in elements.
struct Loop {
  int64_t size, to, from;
};

// The loops are sorted by the destination's stride, the smallest first. Neighbouring loops that are
// contiguous on both sides are joined.
struct CopyLoops {
  Loop loop[3];
  // The offsets at which the loops start. They are not 0 if a loop ran backwards on both sides, and
  // has been reversed.
  int64_t to_start = 0, from_start = 0;

  CopyLoops(const View& to, const View& from, const Box& box) {
    const Loop all[] = {{box.inner.size, to.inner, from.inner},
                        {box.outer.size, to.outer, from.outer},
                        {box.steps.size, to.steps, from.steps}};
    int rank = 0;
    for (Loop next : all) {
      if (next.size == 1) continue;
      if (next.to < 0 && next.from < 0) {
        to_start += (next.size - 1) * next.to;
        from_start += (next.size - 1) * next.from;
        next = {next.size, -next.to, -next.from};
      }
      int i = rank++;
      for (; i > 0 && distance(next.to) < distance(loop[i - 1].to); --i) loop[i] = loop[i - 1];
      loop[i] = next;
    }
    for (int i = rank; i < 3; ++i) loop[i] = {1, 1, 1};
    for (int i = rank - 1; i > 0; --i) {
      Loop& fast = loop[i - 1];
      if (loop[i].to != fast.to * fast.size || loop[i].from != fast.from * fast.size) continue;
      fast.size *= loop[i].size;
      loop[i] = loop[2];
      loop[2] = {1, 1, 1};
    }
  }

  // Returns whether loops 0 and 1 form a transposition. It first moves the loop that is contiguous
  // in the source to place 1, if that was last.
  bool transposes() {
    if (loop[2].size > 1 && loop[2].from == 1) exchange(1, 2);
    return loop[0].to == 1 && loop[0].from != 0 && loop[1].from == 1 && loop[1].size > 1;
  }

  static int64_t distance(int64_t stride) { return max(stride, -stride); }

  void exchange(int i, int j) {
    const Loop held = loop[i];
    loop[i] = loop[j];
    loop[j] = held;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
