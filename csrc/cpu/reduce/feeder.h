// Takes a box of columns and adds it to an array of states. It cuts the box into tiles, stages
// those that need it, and hands each to the accumulator's loops.
#pragma once

#include "cpu/reduce/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// A lane has settled if no further element can change its result, as for any() after a true one.
// Checking that costs about as much as one block, so it is done only once in this many.
inline constexpr int64_t kBlocksBeforeSettling = 8;
// A row with this many lanes is long enough for prefetching within the row.
inline constexpr int64_t kLongRow = 512;

template <int64_t Bytes>
struct alignas(kCacheLine) Buffer {
  char bytes[Bytes];
};

class TileFeeder {
 public:
  const TileLoops& loops;
  const Plan& plan;
  const ReduceTiling& tiling;
  bool is_first = false;  // Whether the next tile should start from empty states.
  Buffer<kStagedLanes * kColumnBlock * sizeof(Complex128)> values, weights;

  TileFeeder(const TileLoops& loops, const Plan& plan, const ReduceTiling& tiling)
      : loops(loops), plan(plan), tiling(tiling) {}

  // Calls f(line) on steps [begin, end) of the panel's slices, and stops early if f returns false.
  // A slice with several reduced axes is cut into boxes that each lie along the fastest one.
  template <class F>
  void for_lines(const Box& panel, int64_t begin, int64_t end, const F& f) const {
    if (tiling.lines.rank() == 0) return void(f(panel.slice(begin, end - begin)));
    while (begin < end) {
      Box line = panel.slice(begin % panel.steps.size, end - begin);
      line.corner.advance(tiling.lines.offsets(begin / panel.steps.size), 1);
      if (!f(line)) return;
      begin += line.steps.size;
    }
  }

  bool needs_no_staging(const Box& box) const {
    const auto is_ready = [&](Slot slot) {
      return is_direct(loops.element, View::of(plan, slot, box), box);
    };
    return is_ready(kInput) && (!loops.takes_weights || is_ready(kSecondInput));
  }

  // Whether at least `enough` of the lanes have settled, so that the remaining elements can be
  // skipped.
  bool is_settled(const void* states, int64_t lanes, int64_t enough) const {
    return loops.can_settle && loops.count_settled(states, lanes) >= enough;
  }

  // Adds a box to `states`. Returns false if `enough` lanes have settled, and the caller can stop.
  // Moving the whole length of `onward` leads to the box that is likely to be next, for
  // prefetching.
  bool add(const Box& line, const Axis& onward, void* states, int64_t enough) {
    const int64_t block = tiling.block, lanes = tiling.states_for(line.lanes());
    Box following = line;
    following.corner.advance(onward.stride, onward.size);

    // Memory that needs no staging is added as one tile, or as a few if the lanes may settle early.
    const int64_t steps_per_check =
        loops.can_settle ? kBlocksBeforeSettling * block : line.steps.size;
    const int64_t steps =
        line.steps.size > block && needs_no_staging(line) ? steps_per_check : block;
    for (int64_t first = 0; first < line.steps.size; first += steps) {
      const bool ends = first + block >= line.steps.size;
      const Box next = ends ? following.slice(0, block) : line.slice(first + block, block);
      add_tile(line.slice(first, steps), &next, states);
      if ((first + steps) % steps_per_check == 0 && is_settled(states, lanes, enough)) return false;
    }
    // A slice may be many lines that are each too short to reach the check above.
    return tiling.lines.rank() == 0 || !is_settled(states, lanes, enough);
  }

  void add_tile(const Box& box, const Box* next, void* states) {
    ReduceTile tile = tile_of(box.lanes(), box.steps.size);
    const auto read = [&](Slot slot, const Box& own, void* buffer, Prefetcher& ahead) {
      if (next && !tiling.is_small) ahead = Prefetcher::of(plan, slot, *next);
      return Stager{loops.element, buffer}.read(View::of(plan, slot, own), own, &ahead);
    };
    tile.values = read(kInput, box, &values, tile.next);
    if (loops.takes_weights) {
      tile.shares_weights =
          box.inner.stride[kSecondInput] == 0 && box.outer.stride[kSecondInput] == 0;
      const Box one_vector{box.corner, box.steps, kUnitAxis, {loops.width, {}}};
      tile.weights =
          read(kSecondInput, tile.shares_weights ? one_vector : box, &weights, tile.next_weights);
    }
    tile.positions = {plan.first_position + box.corner[kPositions], box.steps.stride[kPositions]};
    tile.overlaps = tiling.overlaps(tile.lanes);
    tile.is_wide = tile.block == kColumnBlock && tile.lanes >= kLongRow &&
                   (tile.overlaps || tile.lanes % loops.width == 0);
    tile.is_first = std::exchange(is_first, false);
    loops.add(states, tile);
  }

  ReduceTile tile_of(int64_t lanes, int64_t steps) const {
    ReduceTile tile{};
    tile.lanes = lanes, tile.steps = steps, tile.block = tiling.block, tile.rows.size = 1;
    return tile;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
