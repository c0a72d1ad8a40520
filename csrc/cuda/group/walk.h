// How a block's threads go through a tile. Each takes a stretch of adjacent rows of its slice, and
// splits that into runs, each of which lies in one group.
#pragma once

#include "cuda/group/tile.h"

namespace dimwise::DIMWISE_TARGET::segmented {

// Positions [begin, end) of a stretch that are in one group, which itself covers [enters, leaves).
// A group that began in another part enters at -1, and one that goes on leaves at its size plus 1.
struct Run {
  int64_t number;  // of the group, among those of the part
  int begin, end, enters, leaves;

  __device__ __forceinline__ int length() const { return end - begin; }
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
  Run last{};  // the stretch's last run

  __device__ __forceinline__ int64_t group_of(const Run& run) const {
    return part.first + run.number;
  }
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
    if (begin < end) last = run_at(end - 1, last.number);
  }

  __device__ __forceinline__ int element_of(const Tile& tile, int row) const {
    return tile.origin + place.line * tiling.line_pitch + row * tiling.pitch + place.column;
  }
  // A run's elements in the tile at offset `shared`.
  template <class T>
  __device__ __forceinline__ SharedSpan<T> span(int shared, const Run& run) const {
    constexpr int kSize = sizeof(T);
    return {shared + (origin + (run.begin - begin) * pitch) * kSize, pitch * kSize};
  }
  // Returns a function that gives the number of a run's i-th step in the whole tensor.
  __device__ __forceinline__ auto steps_of(const Run& run) const {
    const int64_t first = part.begin + (reverse ? part.size - 1 - run.begin : run.begin);
    return [this, first](int i) {
      const int64_t position = first + (reverse ? -i : i);
      return tiling.first_step + (tiling.groups.order ? tiling.groups.order[position] : position);
    };
  }

  // Calls f(run) for each run of the stretch, in order.
  template <class F>
  __device__ __forceinline__ void for_runs(const F& f) const {
    int64_t guess = last.number;
    DIMWISE_NO_UNROLL
    for (int position = begin; position < end;) {
      const Run run = position < last.begin ? run_at(position, guess) : last;
      f(run);
      position = run.end,
      guess = reverse ? max(run.number - 1, int64_t{0}) : min(run.number + 1, last.number);
    }
  }

 private:
  // Finds a position's run by bisection among the part's groups, trying `number` first.
  __device__ __forceinline__ Run run_at(int position, int64_t number) const {
    const int wanted = reverse ? part.size - 1 - position : position;
    int from = tiling.bound(number), to = tiling.bound(number + 1);
    if (wanted < from || to <= wanted) {
      int64_t high = wanted < from ? number - 1 : part.last - part.first;
      DIMWISE_NO_UNROLL
      for (number = wanted < from ? 0 : min(number + 1, high); number < high;) {
        const int64_t middle = (number + high + 1) >> 1;
        tiling.bound(middle) <= wanted ? number = middle : high = middle - 1;
      }
      from = tiling.bound(number), to = tiling.bound(number + 1);
    }
    const int enters = reverse ? part.size - to : from, leaves = reverse ? part.size - from : to;
    return {number, clamp(enters, begin, position), clamp(leaves, position + 1, end), enters,
            leaves};
  }
};

}  // namespace dimwise::DIMWISE_TARGET::segmented
