// Divides a Layout among blocks and threads. The host chooses a Tiling, from which each block finds
// its Assignment and each thread its Slice. Each engine derives its own tiling from this one.
//
// A block works on one tile at a time: a box of columns, steps and lines. Its threads form teams,
// each `width` threads across the columns and `depth` threads along the steps of one line:
//
//   many short rows   teams of one thread, each of which takes several rows in turn
//   longer rows       a width of 1, and a depth of up to the whole block
//   columns           a thread to a column, and more depth where columns are few
//   few long slices   any of these, cut along the steps into parts for different blocks
#pragma once

#include <bit>

#include "cuda/layout.h"

namespace dimwise::DIMWISE_TARGET {

// ceil(log2(count)), or 0 if count is at most 1.
inline int ceil_log2(int64_t count) {
  return count > 1 ? int(std::bit_width(uint64_t(count - 1))) : 0;
}
inline int block_bits() { return ceil_log2(tuning().block_threads); }

// The device memory that an engine may use between launches. A call may take 16 MiB plus 2% of its
// input, and 2 MiB of that is left for the allocator's rounding.
inline int64_t scratch_limit(int64_t input_bytes) { return (14 << 20) + input_bytes / 50; }

// The number of a tile's elements for each thread, if an element takes `bytes` of shared memory.
inline int elements_per_thread(int64_t bytes, int64_t tile_bytes = tuning().tile_bytes) {
  return int(max(tile_bytes / tuning().block_threads / bytes, int64_t{1}));
}

// Like elements_per_thread(), for kernels whose threads merge nothing. There a smaller tile costs
// little, and its block ends sooner. A thread still gets enough elements to pay for its setup.
inline int light_elements_per_thread(int64_t bytes) {
  constexpr int kWorthAPrologue = 16;
  return max(elements_per_thread(bytes, tuning().light_tile_bytes),
             min(elements_per_thread(bytes), kWorthAPrologue + 0));
}

// Calls f(i) for each i below `count`. A batch is unrolled and has no branch, so that all its loads
// can be in flight together.
template <int Batch, class F>
__device__ __forceinline__ void in_batches(int count, const F& f) {
  int i = 0;
  if constexpr (Batch > 1) {
    DIMWISE_NO_UNROLL
    for (; i + Batch <= count; i += Batch) {
      DIMWISE_UNROLL
      for (int k = 0; k < Batch; ++k) f(i + k);
    }
  }
  DIMWISE_NO_UNROLL
  for (; i < count; ++i) f(i);
}

// Calls use(i, read(i)) for each i from `first` up to `end`. A batch does all its reads first,
// since the compiler cannot move a read ahead of a write that may alias it.
template <int Batch = 4, class Read, class Use>
__device__ __forceinline__ void read_ahead(int first, int end, const Read& read, const Use& use) {
  int i = first;
  if constexpr (Batch > 1) {
    DIMWISE_NO_UNROLL
    for (; i + Batch <= end; i += Batch) {
      decltype(read(i)) held[Batch];
      DIMWISE_UNROLL
      for (int k = 0; k < Batch; ++k) held[k] = read(i + k);
      DIMWISE_UNROLL
      for (int k = 0; k < Batch; ++k) use(i + k, held[k]);
    }
  }
  DIMWISE_NO_UNROLL
  for (; i < end; ++i) use(i, read(i));
}

// The blocks that a kernel must fit on an SM. A large state needs more registers, so fewer blocks.
template <class State>
inline constexpr int kResidentBlocksFor = sizeof(State) <= 48 ? kResidentBlocks : 2;

// An int for each TileAxis: the sizes of a tile, a place in it, or its strides.
struct Box {
  int of[kTileAxes];

  DIMWISE_INLINE int operator[](int axis) const { return of[axis]; }
  DIMWISE_INLINE int& operator[](int axis) { return of[axis]; }
  DIMWISE_INLINE int count() const { return of[0] * of[1] * of[2]; }
  DIMWISE_INLINE int dot(const Box& other) const {
    return of[0] * other[0] + of[1] * other[1] + of[2] * other[2];
  }
};

// Divides numbers below 2^31 by a fixed divisor d, with a multiplication and a shift (Granlund and
// Montgomery, "Division by invariant integers using multiplication", 1994).
//
// Let s = ceil(log2(d)) and m = floor(2^(32+s) / d) + 1. Then n m / 2^(32+s) exceeds n / d by at
// most n / 2^(32+s), which is less than 1 / d, so both have the same floor. m has 33 bits, so
// `multiplier` holds m - 2^32 and n is added afterwards. That sum fits 32 bits because n < 2^31.
struct Divisor {
  uint32_t value = 1, multiplier = 1, shift = 0;

  Divisor() = default;
  explicit Divisor(int64_t by) : value(uint32_t(by)), shift(ceil_log2(by)) {
    multiplier = uint32_t((((uint64_t{1} << shift) - by) << 32) / by + 1);
  }
  // Leaves the quotient in `number`, and returns the remainder.
  __device__ __forceinline__ uint32_t divide_in_place(uint32_t& number) const {
    const uint32_t whole = number;
    number = (uint32_t(uint64_t{whole} * multiplier >> 32) + whole) >> shift;
    return whole - number * value;
  }
};

// The shape of a block's teams. From its low bits up, threadIdx.x holds a thread's place across its
// team, its place along the team, and the team's number.
struct Teams {
  int width_bits = 0, depth_bits = 0;

  DIMWISE_INLINE int width() const { return 1 << width_bits; }
  DIMWISE_INLINE int depth() const { return 1 << depth_bits; }
  DIMWISE_INLINE int bits() const { return width_bits + depth_bits; }
  DIMWISE_INLINE int threads() const { return 1 << bits(); }
  int64_t blocks_for(int64_t teams) const {
    return ceil_div(teams * threads(), tuning().block_threads);
  }

  __device__ int across() const { return int(threadIdx.x) & (width() - 1); }
  __device__ int along() const { return int(threadIdx.x) >> width_bits & (depth() - 1); }
  __device__ int index_in_block() const { return int(threadIdx.x) >> bits(); }
  __device__ int64_t index_in_grid() const {
    return (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> bits();
  }
  // The number of steps that the thread gets, if the team's threads take `count` steps in turn.
  __device__ int share_of(int count) const { return (count - along() + depth() - 1) >> depth_bits; }
};

// A thread's place in a tile.
struct Slice {
  int column, line;
  bool exists;  // false for a thread that has no slice, and only joins in shuffles and barriers

  __device__ __forceinline__ static Slice within(const Box& box, int column, int line) {
    return {column, line, column < box[kColumns] && line < box[kLines]};
  }
};

// The part of a call that one block works on.
struct Assignment {
  Offsets corner;  // of the block's first slice, at step 0
  Box box;         // smaller than a tile at the far edges; the engine sets box[kSteps]
  int part;
  int64_t first_slice;
  // The corner's coordinates in the layout.
  int64_t column = 0, line = 0;
  uint32_t repeat = 0;
};

// The order in which block numbers go through the parts.
enum class PartOrder : uint8_t {
  Together,  // A strip's parts run at about the same time, and find each other's halos in cache.
  Last,      // All first parts start before any second part, which then seldom has to wait.
};

// A group is all the tiles that have the same columns and lines. It is cut along the steps into
// `parts`, and each block takes one part of one group.
struct Tiling {
  Teams teams;
  Box tile{};
  int64_t parts = 1;
  int turns = 1;     // the number of a tile's slices that each thread takes
  Box next_slice{};  // the distance from one of those slices to the next

  int64_t groups(const Layout& layout) const {
    return count_of(layout, kColumns) * count_of(layout, kLines) * layout.repeats();
  }
  int64_t count_of(const Layout& layout, TileAxis axis) const {
    return ceil_div(layout.size(axis), tile[axis]);
  }
  int64_t blocks() const { return int64_t{groups_.value} * parts; }

  // Sets the teams, and a tile that has one slice for each column of each team.
  void use_teams(const Layout& layout, Teams chosen) {
    teams = chosen;
    tile[kColumns] = int(min(layout.size(kColumns), int64_t{teams.width()}));
    tile[kLines] = int(min(layout.size(kLines), tuning().block_threads >> teams.bits()));
  }
  bool can_deepen() const { return teams.bits() < block_bits(); }
  void deepen(const Layout& layout) { use_teams(layout, {teams.width_bits, teams.depth_bits + 1}); }
  // Whether at least half of the block's teams would have no line to work on.
  bool has_idle_teams(const Layout& layout) const {
    return 2 * layout.size(kLines) <= tuning().block_threads >> teams.bits();
  }

  // For a tile that holds whole slices: adds slices until each thread has up to `share` elements,
  // while enough blocks remain to fill the card. The tile grows along the columns or along the
  // lines, whichever makes it larger.
  void fill(const Layout& layout, int share) {
    Tiling by_lines = *this;
    by_lines.fill(layout, share, kLines);
    fill(layout, share, kColumns);
    if (by_lines.tile.count() > tile.count()) *this = by_lines;
  }
  void fill(const Layout& layout, int share, TileAxis axis) {
    next_slice = {};
    next_slice[axis] =
        axis == kColumns ? teams.width() : int(tuning().block_threads) >> teams.bits();
    while (tile[axis] < layout.size(axis) && groups(layout) >= 2 * tuning().enough_blocks) {
      const int64_t room = share * tuning().block_threads / (tile.count() / tile[axis]);
      const int64_t larger =
          std::min({layout.size(axis), int64_t{2} * tile[axis], room & -next_slice[axis]});
      if (larger <= tile[axis]) break;
      tile[axis] = int(larger);
    }
    turn_bits_ = ceil_log2(next_slice[axis]);
    turns = int(ceil_div(tile[axis], next_slice[axis]));
  }

  // Cuts each group's `tiles` into parts, aiming at `blocks` blocks in all. Returns the number of
  // tiles in a part.
  int64_t cut(const Layout& layout, int64_t tiles, int64_t blocks) {
    const int64_t wanted = clamp(blocks / groups(layout), int64_t{1}, tiles);
    const int64_t per_part = ceil_div(tiles, wanted);
    parts = ceil_div(tiles, per_part);
    return per_part;
  }

  // Prepares the divisors that assignment() uses. Call it once the tile and the parts are final.
  void settle(const Layout& layout) {
    if (groups(layout) * parts > INT32_MAX)
      throw std::runtime_error("dimwise: too many blocks for one CUDA launch");
    strips_ = Divisor(count_of(layout, kColumns));
    bundles_ = Divisor(count_of(layout, kLines));
    groups_ = Divisor(groups(layout));
    parts_ = Divisor(parts);
  }

  template <PartOrder Order>
  __device__ __forceinline__ Assignment assignment(const Layout& layout, uint32_t block) const {
    uint32_t part = block;
    if constexpr (Order == PartOrder::Last) block = groups_.divide_in_place(part);
    const int64_t column = int64_t{strips_.divide_in_place(block)} * tile[kColumns];
    if constexpr (Order == PartOrder::Together) part = parts_.divide_in_place(block);
    const int64_t line = int64_t{bundles_.divide_in_place(block)} * tile[kLines];
    return {moved(moved(layout.kept_offsets(block), layout.axes[kLines], line),
                  layout.axes[kColumns], column),
            {extent(layout, kColumns, column), 0, extent(layout, kLines, line)},
            int(part),
            (block * layout.size(kLines) + line) * layout.size(kColumns) + column,
            column,
            line,
            block};
  }
  // The size along `axis` of the tile that starts at `first`.
  __device__ __forceinline__ int extent(const Layout& layout, TileAxis axis, int64_t first) const {
    return int(min(layout.size(axis) - first, int64_t{tile[axis]}));
  }

  __device__ __forceinline__ Slice first_slice(const Box& box) const {
    return Slice::within(box, teams.across(), teams.index_in_block());
  }
  // The number of the thread's slices that lie inside `box`.
  __device__ __forceinline__ int slices_of(const Slice& first, const Box& box) const {
    const int left = next_slice[kColumns] ? box[kColumns] - first.column : box[kLines] - first.line;
    return first.exists ? ((left - 1) >> turn_bits_) + 1 : 0;
  }
  // Calls f(slice) for each of the thread's slices, whether or not it exists. Every thread of the
  // block makes the same number of calls, so f may contain a barrier.
  template <class F>
  __device__ __forceinline__ void for_slices(const Box& box, const F& f) const {
    Slice slice = first_slice(box);
    DIMWISE_NO_UNROLL
    for (int left = turns; left > 0; --left) {
      f(slice);
      slice =
          Slice::within(box, slice.column + next_slice[kColumns], slice.line + next_slice[kLines]);
    }
  }

 private:
  int turn_bits_ = 0;
  // A strip is a tile's columns, and a bundle is a tile's lines.
  Divisor strips_, bundles_, groups_, parts_;
};

DIMWISE_INLINE Offsets offsets_of(const Layout& layout, const Offsets& corner, const Slice& slice) {
  return moved(moved(corner, layout.axes[kLines], slice.line), layout.axes[kColumns], slice.column);
}
// The number of a slice in the whole call, as Layout::slice_offsets() counts slices.
__device__ __forceinline__ int64_t number_of(const Layout& layout, const Assignment& mine,
                                             const Slice& slice) {
  return mine.first_slice + slice.line * layout.size(kColumns) + slice.column;
}

}  // namespace dimwise::DIMWISE_TARGET
