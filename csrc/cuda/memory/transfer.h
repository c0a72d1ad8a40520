// Plans on the host how an operand's tile is staged. From a layout and a tile's shape come a
// Placement, which says where the tile lies in shared memory, and a Transfer, which says how a
// block's threads copy it.
//
// The tile keeps the operand's own order of axes. Padding lets each element keep its address modulo
// 16, and in a long run modulo 128. So a run of adjacent elements moves in 16-byte packs wherever
// it starts, and only its two ends move singly. The thread that copies an element need not be the
// one that computes with it.
#pragma once

#include "cuda/tiling.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kPackBytes = 16;    // the widest access that a thread can make
inline constexpr int kSectorBytes = 32;  // the least that moves between the caches
// A copy takes up to three times as many accesses if its source and destination have different
// offsets in a cache line.
inline constexpr int kCacheLineBytes = 128;

// A bump allocator for a block's shared memory.
struct SharedBytes {
  int used = 0;

  int reserve(int64_t bytes) {
    const int start = used;
    used += int(round_up(bytes, kPackBytes));
    return start;
  }
};

// The shape of an operand's largest tile.
struct TileShape {
  Box extent;
  bool is_whole[kTileAxes];  // whether the tile spans the axis, so that no tile is cut short on it
  int element_bytes;         // in shared memory
  int team_threads;

  TileShape(const Layout& layout, const Tiling& tiling, size_t bytes)
      : extent(tiling.tile),
        is_whole{},
        element_bytes(int(bytes)),
        team_threads(tiling.teams.threads()) {
    for (int axis = 0; axis < kTileAxes; ++axis)
      is_whole[axis] = extent[axis] >= layout.axes[axis].size;
  }
};

// The tile's axes in the order of the operand's strides, smallest first.
inline Box memory_order(const Layout& layout, Slot slot) {
  Box order{kColumns, kSteps, kLines};
  const auto settle = [&](int& a, int& b) {
    if (spacing(layout.axes[b], slot) < spacing(layout.axes[a], slot)) std::swap(a, b);
  };
  settle(order[0], order[1]), settle(order[1], order[2]), settle(order[0], order[1]);
  return order;
}

// Where a tile lies in shared memory, in bytes. Padding adds at most half of the dense size.
struct Placement {
  int start = 0, bytes = 0;
  int corner = 0;  // the first element's place, before Tile shifts it to match its global address
  Box stride{};

  Placement() = default;
  // A tile that is only read stores a broadcast element once, with a stride of 0.
  __attribute__((noinline)) Placement(const Layout& layout, Slot slot, const TileShape& shape,
                                      bool is_written, SharedBytes& shared) {
    const int size = shape.element_bytes;
    int span = size, dense = size;
    for (const int axis : memory_order(layout, slot).of) {
      const int64_t apart = layout.axes[axis].stride[slot];
      if (shape.extent[axis] <= 1 || (apart == 0 && !is_written)) continue;
      int pitch = span;
      if (span > size) {
        const auto pad = [&](int gap) {
          if (pitch + gap <= dense + dense / 2) pitch += gap;
        };
        // Pads the pitch to equal the global stride modulo `kept`. A longer run can afford more
        // padding, and so a larger modulus.
        const int kept =
            clamp(int(std::bit_floor(unsigned(span / 8))), kPackBytes + 0, kCacheLineBytes + 0);
        if (span >= kPackBytes) pad(int((std::abs(apart) * size - span) & (kept - 1)));
        // A warp reads the same step of several slices, so pad further to avoid bank conflicts.
        const int slice_threads = axis == kLines ? shape.team_threads : 1;
        const int banks = max(slice_threads * max(size, 4), kPackBytes + 0);
        if (axis != kSteps && slice_threads < kWarp && banks < kCacheLineBytes &&
            pitch % (2 * banks) == 0)
          pad(banks);
      }
      stride[axis] = apart < 0 ? -pitch : pitch;
      if (apart < 0) corner += (shape.extent[axis] - 1) * pitch;
      span = pitch * shape.extent[axis], dense *= shape.extent[axis];
    }
    bytes = span + kCacheLineBytes - size;
    start = shared.reserve(bytes);
    corner += start;
  }
};

// A displacement in global memory and the matching one in shared memory, in bytes.
struct Step {
  int64_t global;
  int shared;

  DIMWISE_INLINE Step operator*(int times) const { return {global * times, shared * times}; }
  bool operator==(const Step&) const = default;
};

// A transfer sees a tile as three levels: sheets of rows, where each row is a run of evenly spaced
// elements. Axes that continue each other in both memories are joined into one level. The block's
// threads form a grid of 2^row_bits rows and 2^lane_bits lanes.
struct Transfer {
  enum Level : uint8_t { kRun, kRows, kSheets, kLevels };
  // The steps of a thread's two loops, over its rows and along a run. The longer loop is inside.
  struct Loops {
    Step inner, outer;
  };

  Step step[kLevels]{};
  Step backwards{};  // the step of a descending kSteps axis, which is copied from its far end
  Loops by_element{}, by_pack{};
  Step down{};  // from one of a thread's rows to its next
  // A level's size is box.dot(multiple[level]). Only its outermost axis can be cut short, so the
  // size is a fixed multiple of that axis's size.
  Box multiple[kLevels]{};
  int lane_bits = 0, row_bits = 0, stored_bytes = 0;
  bool is_native = false;
  bool has_packs = false;  // whether runs move in packs, provided the corner's alignment matches
  bool goes_down = false;  // whether the inner loop is over rows

  Transfer() = default;
  __attribute__((noinline)) Transfer(const Layout& layout, Slot slot, DType element,
                                     const TileShape& shape, const Placement& placement)
      : stored_bytes(int(size_of(layout.operands[slot].dtype))),
        is_native(dimwise::is_native(layout.operands[slot], element)) {
    const int size = shape.element_bytes, per_pack = kPackBytes / size;
    const Box count = join_axes(layout, slot, shape, placement);
    const auto is_matched = [](const Step& s) { return (s.global - s.shared) % kPackBytes == 0; };
    has_packs = is_native && step[kRun] == Step{size, size} && count[kRun] >= per_pack &&
                is_matched(step[kRows]) && is_matched(step[kSheets]);

    const int units = has_packs ? count[kRun] / per_pack : count[kRun];
    int rows = max(block_bits() - ceil_log2(units), 0);
    // All the rows of one thread must start at the same offset in a pack.
    while (has_packs && 1 << rows < count[kRows] && (step[kRows].shared << rows) % kPackBytes != 0)
      ++rows;
    row_bits = rows, lane_bits = block_bits() - rows;
    down = step[kRows] * (1 << row_bits);
    goes_down = ceil_div(count[kRows], 1 << row_bits) > ceil_div(units, 1 << lane_bits);
    const auto loops = [&](const Step& unit) {
      const Step along = unit * (1 << lane_bits);
      return goes_down ? Loops{down, along} : Loops{along, down};
    };
    by_element = loops(step[kRun]), by_pack = loops({kPackBytes, kPackBytes});
  }

  __device__ __forceinline__ int count(Level level, const Box& box) const {
    return max(box.dot(multiple[level]), 1);
  }

 private:
  // Joins the tile's axes into levels, and returns the size of each level.
  Box join_axes(const Layout& layout, Slot slot, const TileShape& shape,
                const Placement& placement) {
    Box count{1, 1, 1};
    int level = -1;
    bool is_open = false;
    for (const int axis : memory_order(layout, slot).of) {
      if (placement.stride[axis] == 0) continue;
      Step next{layout.axes[axis].stride[slot] * stored_bytes, placement.stride[axis]};
      if (axis == kSteps && next.global < 0) backwards = next, next = next * -1;
      if (!is_open || next != step[level] * count[level]) step[++level] = next;
      multiple[level] = {};
      multiple[level][axis] = count[level];
      count[level] *= shape.extent[axis];
      is_open = shape.is_whole[axis];
    }
    return count;
  }
};

// The plan for one operand's tile: its place in shared memory, and how it is copied.
struct Staging {
  Placement placement;
  Transfer transfer;

  template <class T>
  static Staging of(const Layout& layout, Slot slot, const TileShape& shape, bool is_written,
                    SharedBytes& shared) {
    const Placement placement(layout, slot, shape, is_written, shared);
    return {placement, {layout, slot, dtype_of<T>, shape, placement}};
  }
  template <class T>
  static Staging of(const Layout& layout, Slot slot, const Tiling& tiling, bool is_written,
                    SharedBytes& shared) {
    return of<T>(layout, slot, TileShape(layout, tiling, sizeof(T)), is_written, shared);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
