// How threads are laid over a plan.
//
// A team of threads works on one part of one line, or of some adjacent columns. It is `width`
// threads across the columns and `depth` threads along the dim, both powers of two:
//
//   many short rows      width 1, a small depth, and many teams in a block
//   a block per row      width 1, and a block's worth of depth
//   columns              a width of up to a warp, each thread with a pack of columns
//   few long lines       any of these, with each line cut into parts
#pragma once

#include "core/context.h"
#include "cuda/platform.h"

namespace dimwise::DIMWISE_TARGET {

inline int power_of_two_above(int64_t wanted, int most) {
  int power = 1;
  while (power < wanted && power < most) power *= 2;
  return power;
}

struct Teams {
  int width = 1, depth = 1;

  DIMWISE_INLINE int threads() const { return width * depth; }
  int64_t blocks_for(int64_t teams) const {
    return ceil_div(teams * threads(), tuning().block_threads);
  }

  __device__ int64_t index() const {
    return (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> log2(threads());
  }
  __device__ int across() const { return int(threadIdx.x) & (width - 1); }
  __device__ int along() const { return (int(threadIdx.x) & (threads() - 1)) >> log2(width); }

 private:
  __device__ static int log2(int power) { return __ffs(power) - 1; }
};

// A plan, in the form that fits a kernel's 4 KB of parameters.
struct Layout {
  Operand operands[kSlots];
  Axis steps;    // the fastest reduced axis, or the dim of a scan
  Axis columns;  // a unit axis for rows
  int kept_rank, reduced_rank = 0;
  Axis others[kMaxDims];  // the other kept axes, then the other reduced ones

  Layout(const Plan& plan, const Axis& steps, const Axis& columns, const Axes& kept)
      : steps(steps), columns(columns), kept_rank(kept.rank()), others{} {
    for (int slot = 0; slot < kSlots; ++slot) operands[slot] = plan.operands[slot];
    for (int i = 0; i < kept_rank; ++i) others[i] = kept[i];
  }

  void add_reduced(const Axes& reduced) {
    for (; reduced_rank < reduced.rank(); ++reduced_rank)
      others[kept_rank + reduced_rank] = reduced[reduced_rank];
  }

  __device__ Offsets kept_offsets(int64_t index) const { return offsets(0, kept_rank, index); }
  __device__ Offsets reduced_offsets(int64_t index) const {
    return offsets(kept_rank, kept_rank + reduced_rank, index);
  }

 private:
  __device__ __forceinline__ Offsets offsets(int first, int end, int64_t index) const {
    Offsets result{};
    DIMWISE_NO_UNROLL
    for (int i = first; i < end; ++i) {
      const int64_t above = i + 1 < end ? index / others[i].size : 0;
      result.advance(others[i].stride, index - above * others[i].size);
      index = above;
    }
    return result;
  }
};

// A thread's share of a reduction or a scan.
struct Assignment {
  bool active;  // false for a thread that only keeps its warp and block complete
  int64_t part;
  int64_t slice;    // numbers the thread's first column among all the slices
  int64_t columns;  // how many there are from that one on
  Offsets corner;
};

struct Grid {
  Teams teams{};
  int64_t lines;       // slices, not counting columns
  int64_t strips = 1;  // teams across the columns
  int64_t parts = 1;

  int64_t blocks() const { return teams.blocks_for(lines * strips * parts); }

  // Cuts `tiles` into parts until the card is full, and returns the tiles in a part.
  int64_t cut(int64_t tiles) {
    const int64_t wanted = min(tuning().enough_blocks / blocks(), tiles / tuning().shortest_part);
    const int64_t per_part = ceil_div(max(tiles, int64_t{1}), max(wanted, int64_t{1}));
    parts = ceil_div(max(tiles, int64_t{1}), per_part);
    return per_part;
  }

  // Each thread has N columns. Teams that are neighbours in memory are neighbours in the grid.
  template <int N>
  __device__ __forceinline__ Assignment assignment(const Layout& layout) const {
    const int64_t team = teams.index(), per_part = lines * strips;
    const int64_t part = team / per_part, line = (team - part * per_part) / strips;
    const int64_t column =
        ((team - part * per_part - line * strips) * teams.width + teams.across()) * N;
    Assignment mine{part < parts && column < layout.columns.size, part,
                    line * layout.columns.size + column, layout.columns.size - column,
                    layout.kept_offsets(line)};
    mine.corner.advance(layout.columns.stride, column);
    return mine;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
