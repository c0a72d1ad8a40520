// How a block's threads go through a tile. Each takes a stretch of adjacent rows of its slice, and
// splits that into runs, each of which lies in one group.
#pragma once

#include "cuda/group/tile.h"

namespace dimwise::DIMWISE_TARGET::segmented {

// Positions [begin, end) of a stretch that are in one group, which itself covers [enters, leaves).
// A group that began in another part enters at -1, and one that goes on leaves at its size plus 1.
struct Run {
  int64_t group;
  int begin, end, enters, leaves;

  __device__ __forceinline__ bool opens() const { return enters >= begin; }
  __device__ __forceinline__ bool closes() const { return leaves <= end; }
};

// A thread's way through its block's part, in either direction. Its positions count from the end of
// the part at which it starts.
struct Walk {
  const GroupTiling& tiling;
  Place place;
  bool reverse;
  const Part& part = place.block.part;

  // The stretch in the current tile. Position p has element origin + (p - begin) * pitch of a tile.
  int begin = 0, end = 0, origin = 0, pitch = 0;
  Run last{reverse ? part.last : part.first, 0, 0, 0, 0};  // the stretch's last run

  // The number of the part's piece, in the walk's direction.
  __device__ __forceinline__ int piece() const {
    return reverse ? part.pieces - 1 - part.piece : part.piece;
  }
  __device__ __forceinline__ bool has_later_piece() const { return piece() + 1 < part.pieces; }

  // The tile that starts at position `first`.
  __device__ __forceinline__ Tile tile_at(int first) const {
    const int rows = min(part.size - first, tiling.rows);
    return Tile::of(tiling, reverse ? part.size - first - rows : first, rows);
  }

  // Takes the thread's stretch of a tile. This reads only offsets, so it need not wait for the
  // tile.
  __device__ __forceinline__ void enter(const Tile& tile) {
    const Teams& teams = tiling.teams;
    const int share = ((tile.rows + teams.depth() - 1) >> teams.depth_bits) | 1;
    const int row = teams.along() * share;
    begin = (reverse ? part.size - tile.offset - tile.rows : tile.offset) + row;
    end = begin + (place.exists ? clamp(tile.rows - row, 0, share) : 0);
    origin = element_of(tile, reverse ? tile.rows - 1 - row : row);
    pitch = reverse ? -tiling.pitch : tiling.pitch;
    if (begin < end) last = run_at(end - 1, last.group);
  }

  __device__ __forceinline__ int element_of(const Tile& tile, int row) const {
    return tile.origin + place.line * tiling.line_pitch + row * tiling.pitch + place.column;
  }
  // The thread's element at a position, in the tile at offset `shared`.
  template <class T>
  __device__ __forceinline__ T& element(int shared, int position) const {
    return in_shared<T>(shared + (origin + (position - begin) * pitch) * int{sizeof(T)});
  }
  // The number of a position's step in the whole tensor.
  __device__ __forceinline__ int64_t step_at(int position) const {
    const int64_t sorted = part.begin + (reverse ? part.size - 1 - position : position);
    return tiling.first_step + (tiling.groups.order ? tiling.groups.order[sorted] : sorted);
  }

  // Calls f(run) for each run of the stretch, in order.
  template <class F>
  __device__ __forceinline__ void for_runs(const F& f) const {
    int64_t guess = last.group;
    DIMWISE_NO_UNROLL
    for (int position = begin; position < end;) {
      const Run run = position < last.begin ? run_at(position, guess) : last;
      f(run);
      position = run.end, guess = run.group + (reverse ? -1 : 1);
    }
  }

 private:
  // Finds a position's run by bisection among the part's groups, trying `group` first.
  __device__ __forceinline__ Run run_at(int position, int64_t group) const {
    const auto bound = [&](int64_t of) {
      return int(clamp(tiling.start(of) - part.begin, int64_t{-1}, int64_t{part.size} + 1));
    };
    const int wanted = reverse ? part.size - 1 - position : position;
    int from = 0, to = 0;
    DIMWISE_NO_UNROLL
    for (int64_t low = part.first, high = part.last;; group = (low + high) >> 1) {
      from = bound(group), to = bound(group + 1);
      if (from <= wanted && wanted < to) break;
      wanted < from ? high = group - 1 : low = group + 1;
      if (low > high) break;  // Only offsets that decrease come to this.
    }
    const int enters = reverse ? part.size - to : from, leaves = reverse ? part.size - from : to;
    return {group, clamp(enters, begin, position), clamp(leaves, position + 1, end), enters,
            leaves};
  }
};

// Calls f(position, x) for each position of a run, where x = read(position). A batch reads all its
// positions first, since the compiler cannot move a read ahead of a write that may alias it.
template <int Batch, class Read, class F>
__device__ __forceinline__ void for_positions(const Run& run, const Read& read, const F& f) {
  int position = run.begin;
  if constexpr (Batch > 1) {
    DIMWISE_NO_UNROLL
    for (; position + Batch <= run.end; position += Batch) {
      decltype(read(0)) x[Batch];
      DIMWISE_UNROLL
      for (int k = 0; k < Batch; ++k) x[k] = read(position + k);
      DIMWISE_UNROLL
      for (int k = 0; k < Batch; ++k) f(position + k, x[k]);
    }
  }
  DIMWISE_NO_UNROLL
  for (; position < run.end; ++position) f(position, read(position));
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
