// Turns a Plan into a Layout, which fits in a kernel's 4 KB of parameters. A layout has three axes
// that tiles span. Any other axes are enumerated by a flat index.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "core/context.h"
#include "cuda/platform.h"

namespace dimwise::DIMWISE_TARGET {

enum TileAxis : uint8_t {
  kColumns,  // slices that are closer together in memory than their steps; size 1 for rows
  kSteps,    // the dim, or the fastest of the reduced axes
  kLines,    // the next axis of slices
};
inline constexpr int kTileAxes = 3;

DIMWISE_INLINE Offsets moved(Offsets start, const Axis& axis, int64_t steps) {
  start.advance(axis.stride, steps);
  return start;
}

struct Layout {
  // A plan has no axis of size 1, so a call that needs more axes has over 2^41 elements.
  static constexpr int kMostOthers = 39;

  Operand operands[kSlots];
  Axis axes[kTileAxes];
  int kept_rank = 0, reduced_rank = 0;
  Axis others[kMostOthers];  // the other kept axes, and then the other reduced axes

  // `columns` is the index in `kept` of the axis that becomes kColumns, or -1 for none.
  Layout(const Plan& plan, const Axis& steps, Axes kept, int columns)
      : axes{kept.take(columns), steps, kept.take(0)} {
    std::ranges::copy(plan.operands, operands);
    append(kept, kept_rank);
  }
  void add_reduced(const Axes& reduced) { append(reduced, reduced_rank); }

  DIMWISE_INLINE int64_t size(TileAxis axis) const { return axes[axis].size; }
  // The number of times that the three tile axes repeat along the other kept axes.
  int64_t repeats() const {
    int64_t count = 1;
    for (int i = 0; i < kept_rank; ++i) count *= others[i].size;
    return count;
  }
  int64_t slices() const { return size(kColumns) * size(kLines) * repeats(); }

  __device__ Offsets kept_offsets(uint32_t repeat) const { return offsets(0, kept_rank, repeat); }
  __device__ Offsets reduced_offsets(int64_t run) const {
    return offsets(kept_rank, kept_rank + reduced_rank, run);
  }
  // Slices are numbered by column, then line, then repeat.
  __device__ __forceinline__ Offsets slice_offsets(int64_t slice) const {
    const int64_t line = slice / size(kColumns), repeat = line / size(kLines);
    const Offsets start = moved(offsets(0, kept_rank, repeat), axes[kLines], line % size(kLines));
    return moved(start, axes[kColumns], slice % size(kColumns));
  }

 private:
  void append(const Axes& more, int& rank) {
    if (kept_rank + more.rank() > kMostOthers)
      throw std::runtime_error("dimwise: too many elements for one CUDA call");
    for (int i = 0; i < more.rank(); ++i) others[kept_rank + i] = more[i];
    rank = more.rank();
  }

  template <class Index>
  __device__ __forceinline__ Offsets offsets(int first, int end, Index index) const {
    Offsets result{};
    DIMWISE_NO_UNROLL
    for (int i = first; i < end; ++i) {
      const auto size = Index(others[i].size);
      const Index above = i + 1 < end ? index / size : 0;
      result.advance(others[i].stride, index - above * size);
      index = above;
    }
    return result;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
