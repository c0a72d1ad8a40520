// Divides a grouped call among blocks, and gives each thread its Place and its block's work.
//
// The sorted steps are cut into parts of about the same length, whatever the groups' sizes. A block
// takes one part of a few slices, a tile at a time. The block is one team: a thread for each of its
// slices, and the other threads along the steps.
//
// The kernels check offsets and the order while they use them. They clamp whatever they read there,
// so that a bad value takes no access out of bounds before its assertion ends the launch.
#pragma once

#include "core/group.h"
#include "cuda/collectives.h"
#include "cuda/memory/tile.h"
#include "cuda/votes.h"

namespace dimwise::DIMWISE_TARGET::segmented {

// `size` positions from `begin` on, which lie in groups `first` to `last`. Positions before all
// groups count as group -1, and those after all groups as group `count`.
//
// Only the first group can reach into other parts. It is then cut into `pieces`, which are in
// consecutive parts, and this part has number `piece`. All but the last piece fill their parts.
struct Part {
  int64_t begin, first, last;
  int size, piece, pieces;
};

// What a block works on. It stays in shared memory, where it takes no thread's registers.
struct BlockWork {
  Offsets corner;  // of the block's first slice, at step 0
  int64_t first_slice;
  int columns, lines;
  int number;  // of its part
  Part part;
};

// A thread's slice, among those of its block.
struct Place {
  const BlockWork& block;
  int column, line;
  bool exists;  // false for a thread that only joins in copies, shuffles and barriers
};

// How a launch comes by its parts.
enum class PartSource : uint8_t {
  Search,   // It searches the offsets, and leaves what it finds for later launches.
  Earlier,  // An earlier launch found them, unless there is only one.
  None,     // It has no use for them.
  Steps,    // There are no offsets, so the steps are cut evenly.
};

// What a kernel's tiling has to leave room for, in bytes.
struct Footprint {
  int64_t element;            // of shared memory, for an element of all the tiles together
  int64_t piece = 0;          // of scratch memory, for each part of each slice
  int64_t checkpoint = 0;     // of scratch memory, for each tile of each slice
  bool folds_pieces = false;  // Each block merges all earlier pieces of its group by itself.
};

__device__ __forceinline__ void check_offsets(const int64_t* offsets, int64_t count,
                                              int64_t steps) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  DIMWISE_NO_UNROLL
  for (int64_t g = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; g <= count; g += threads) {
    const int64_t start = offsets[g], next = offsets[min(g + 1, count)];
    if (start < 0 || start > steps) fail("groupby(): offsets must lie within the length");
    if (next < start) fail("groupby(): offsets must never decrease");
  }
}
__device__ __forceinline__ void refuse_order() {
  fail("groupby(): order must hold steps of the input");
}
__device__ __forceinline__ void refuse_label() {
  fail("groupby(): every label must be less than num_groups");
}

__device__ __forceinline__ int64_t label_at(const Operand& labels, int64_t step) {
  if (labels.dtype == DType::Int32) return static_cast<const int32_t*>(labels.data)[step];
  return read_element<int64_t>(labels, step);
}

struct GroupTiling {
  // A block that folds pieces takes `depth` of them in each round.
  static constexpr int kMostRounds = 64;
  // Positions within a part, which has less than twice this length, fit an int.
  static constexpr int kMostLengthBits = 29;
  // A tile may start up to this many elements into its shared memory. See Tile::origin.
  static constexpr int kMostShift = kPackBytes / 2;

  Groups groups;
  int64_t first_step, slices;
  Slot lead;
  // The low `column_bits` of a thread's place across the team are its column, and the others its
  // line. A block takes several lines only where they are too short to fill a tile.
  Teams teams;
  int column_bits, length_bits, search_bits;
  int rows;               // the steps in a tile
  int pitch, line_pitch;  // the elements from one row of a tile to the next, and between its lines
  int parts;
  // The last launch also goes through all the groups, in this many shares. It is at least `parts`.
  int shares;
  // For each operand: whether its tiles are one run of memory, and else how many adjacent columns
  // can always move in one aligned access.
  bool is_flat[kSlots]{};
  uint8_t aligned_columns[kSlots]{};
  Part* found_parts = nullptr;  // A first launch leaves its parts here for the later ones.
  int work_at = 0;              // the offset of the BlockWork in shared memory
  int kept_bounds = 0;          // how many of its part's bounds follow that. See bound().
  int shared_bytes = 0;
  Layout layout;

  // The strides of `lead` decide which axis is the columns.
  __attribute__((noinline)) GroupTiling(const Groups& groups, const Plan& plan, Slot lead,
                                        const Footprint& needs)
      : groups(groups),
        first_step(plan.first_position),
        lead(lead),
        search_bits((ceil_log2(groups.count + 2) - 1) & ~3),
        layout(plan, plan.along[0], plan.kept, plan.kept.faster_than(plan.along[0], lead)) {
    Axes slower = plan.along;
    slower.take(0);
    layout.add_reduced(slower);
    slices = layout.slices();
    const int64_t scratch =
        scratch_limit(slices * groups.steps * size_of(plan.operands[lead].dtype)) /
        (needs.checkpoint > 0 ? 2 : 1);
    // An odd stretch puts the threads of a warp in different banks, with no padding.
    const int stretch = max(elements_per_thread(needs.element), 2) | 1;
    choose_team(stretch, needs, scratch);
    cut(needs, scratch);
    rows = int(std::min({int64_t{stretch} << teams.depth_bits, int64_t{2} << length_bits,
                         max(groups.steps, int64_t{1})}));
    pitch = int(min(layout.size(kColumns), int64_t{1} << column_bits));
    line_pitch = (rows | 1) * pitch;
    for (int slot = 0; slot < kSlots; ++slot) choose_access(Slot(slot));
  }

  int64_t blocks(int64_t for_each_slice) const {
    return int64_t{strips_.value} * bundles_.value * repeats_.value * for_each_slice;
  }
  int64_t checkpoints() const { return max(groups.steps - 1, int64_t{0}) / rows * slices; }

  // Reserves shared memory for the states that a team exchanges, which come first, and for the
  // BlockWork. Call it before reserve_tile().
  void reserve_states(int64_t state_bytes, int least_count = 0) {
    const int count = teams.depth() > 1 ? max(exchanged_states(teams), 2 * teams.width()) : 0;
    work_at = int(round_up(max(count, least_count) * state_bytes, kPackBytes));
    shared_bytes =
        work_at + int(round_up(int(sizeof(BlockWork) + kept_bounds * sizeof(int)), kPackBytes));
  }
  // Returns the offset of a new tile in shared memory.
  int reserve_tile(int64_t element_bytes) {
    const int64_t elements = (line_pitch << (teams.width_bits - column_bits)) + kMostShift;
    return std::exchange(shared_bytes,
                         shared_bytes + int(round_up(elements * element_bytes, kPackBytes)));
  }
  // Allocates a state for each part of each slice, or returns null if there is only one part.
  template <class State>
  State* allocate_pieces(Context& context) {
    if (parts == 1) return nullptr;
    if (!found_parts) found_parts = static_cast<Part*>(context.scratch(parts * sizeof(Part)));
    return static_cast<State*>(context.scratch(parts * slices * sizeof(State)));
  }

  // The first warp finds the block's work. The whole block must call this function.
  __device__ __forceinline__ Place find_work(PartSource source) const {
    if (threadIdx.x < kWarp) {
      const int line_bits = teams.width_bits - column_bits;
      uint32_t number = blockIdx.x;
      const int64_t column = int64_t{strips_.divide_in_place(number)} << column_bits;
      const int64_t line = int64_t{bundles_.divide_in_place(number)} << line_bits;
      const uint32_t repeat = repeats_.divide_in_place(number);
      const Part part = part_from(int(number) < parts ? source : PartSource::None, int(number));
      const int bounds =
          part.size > 0 ? int(min(part.last - part.first + 2, int64_t{kept_bounds})) : 0;
      DIMWISE_NO_UNROLL
      for (int i = int(threadIdx.x); i < bounds; i += kWarp) kept_bound(i) = read_bound(part, i);
      if (threadIdx.x == 0) {
        in_shared<BlockWork>(work_at) = {
            moved(moved(layout.kept_offsets(repeat), layout.axes[kLines], line),
                  layout.axes[kColumns], column),
            (repeat * layout.size(kLines) + line) * layout.size(kColumns) + column,
            int(min(layout.size(kColumns) - column, int64_t{1} << column_bits)),
            int(min(layout.size(kLines) - line, int64_t{1} << line_bits)),
            int(number),
            part};
      }
    }
    __syncthreads();
    return place_at(teams.across());
  }
  __device__ __forceinline__ const BlockWork& work() const { return in_shared<BlockWork>(work_at); }
  __device__ __forceinline__ Place place_at(int across) const {
    const int column = across & ((1 << column_bits) - 1), line = across >> column_bits;
    return {work(), column, line, column < work().columns && line < work().lines};
  }
  __device__ __forceinline__ int64_t slice_of(const Place& place) const {
    return place.block.first_slice + place.line * layout.size(kColumns) + place.column;
  }
  // The offset of the thread's slice in an operand.
  __device__ __forceinline__ int64_t at(const Place& place, Slot slot) const {
    return place.block.corner[slot] + place.column * layout.axes[kColumns].stride[slot] +
           place.line * layout.axes[kLines].stride[slot];
  }
  __device__ __forceinline__ int64_t at(const Place& place, Slot slot, int64_t group) const {
    return at(place, slot) + group * groups.stride[slot];
  }

  __device__ __forceinline__ bool is_group(int64_t group) const {
    return uint64_t(group) < uint64_t(groups.count);
  }

  // Where the block's part has the start of its i-th group, for i up to one past its last. A start
  // outside the part is given as -1, or as the part's size plus 1.
  __device__ __forceinline__ int bound(int64_t i) const {
    return i < kept_bounds ? kept_bound(int(i)) : read_bound(work().part, i);
  }

  // Calls f(group, is_empty) for the block's share of all groups, which its depth takes in turn.
  template <class F>
  __device__ __forceinline__ void for_share_of_groups(const Place& place, const F& f) const {
    const int64_t first = place.block.number * groups_in_a_share_;
    const int64_t end = place.exists ? min(first + groups_in_a_share_, groups.count) : 0;
    DIMWISE_NO_UNROLL
    for (int64_t group = first + teams.along(); group < end; group += teams.depth())
      f(group, groups.offsets[group] == groups.offsets[group + 1]);
  }

 private:
  __device__ __forceinline__ int64_t start(int64_t group) const {
    if (uint64_t(group) > uint64_t(groups.count)) return group < 0 ? 0 : groups.steps;
    return int64_t(min(uint64_t(groups.offsets[group]), uint64_t(groups.steps)));
  }
  __device__ __forceinline__ int read_bound(const Part& part, int64_t i) const {
    return int(clamp(start(part.first + i) - part.begin, int64_t{-1}, int64_t{part.size} + 1));
  }
  __device__ __forceinline__ int& kept_bound(int i) const {
    return in_shared<int>(work_at + int{sizeof(BlockWork)} + i * int{sizeof(int)});
  }

  __device__ __forceinline__ Part part_from(PartSource source, int index) const {
    if (source == PartSource::None) return {};
    if (source == PartSource::Earlier && found_parts) return found_parts[index];
    if (source != PartSource::Steps) return search_part(index);
    const int64_t length = int64_t{1} << length_bits, begin = index * length;
    return {begin, 0, 0, int(min(length, groups.steps - begin)), 0, 1};
  }

  // Finds part `index`. The whole warp must call this function.
  //
  // Cut i starts at i times the length. It moves back to the start of its group, or to a multiple
  // of the length from there, so short groups stay whole. Each half of a warp finds one of the
  // part's two cuts, by probing 16 offsets at a time.
  __device__ __forceinline__ Part search_part(int index) const {
    const int lane = int(threadIdx.x), half = lane / 16;
    const int64_t target = int64_t{index + half} << length_bits;
    int64_t group = -1;
    DIMWISE_NO_UNROLL
    for (int bits = search_bits; bits >= 0; bits -= 4) {
      const int64_t probe = group + (int64_t{lane % 16} << bits);
      const uint32_t votes = ballot(probe <= groups.count && start(probe) <= target);
      group += int64_t{bit_width((votes >> 16 * half & 0xffff) | 1) - 1} << bits;
    }
    Part own{min(target, groups.steps), group, 0, 0, 0, 1};
    if (is_group(group)) {
      const auto cuts_before = [&](int64_t position) { return int(-(-position >> length_bits)); };
      const int64_t begin = start(group);
      own.piece = index + half - cuts_before(begin);
      own.pieces = cuts_before(start(group + 1)) - cuts_before(begin);
      own.begin = begin + (int64_t{own.piece} << length_bits);
    }
    Part part = shuffle(own, 0);
    part.last = max(shuffle(own.first, 16), part.first);
    part.size = int(shuffle(own.begin, 16) - part.begin);
    if (found_parts && threadIdx.x == 0 && blockIdx.x == index * blocks_in_a_part_)
      found_parts[index] = part;
    return part;
  }

  int64_t strips() const { return ceil_div(layout.size(kColumns), int64_t{1} << column_bits); }
  int64_t bundles() const {
    return ceil_div(layout.size(kLines), int64_t{1} << (teams.width_bits - column_bits));
  }
  int64_t slice_blocks() const { return strips() * bundles() * layout.repeats(); }

  void choose_team(int stretch, const Footprint& needs, int64_t scratch) {
    const auto use_columns = [&](int bits) {
      column_bits = bits, teams = {bits, block_bits() - bits};
    };
    const int64_t columns = layout.size(kColumns), steps = groups.steps;
    use_columns(min(ceil_log2(min(columns, 2 * tuning().strip_columns)), block_bits()));
    // A narrower strip leaves fewer threads idle at the edge. Its deeper team can fold more pieces,
    // and has taller tiles, which need fewer checkpoints.
    const auto is_too_wide = [&] {
      const bool wastes_threads = 4 * (strips() << column_bits) > 5 * columns;
      const bool has_few_blocks =
          slice_blocks() * kMostRounds * teams.depth() < tuning().enough_blocks;
      return (column_bits > 5 && wastes_threads) ||
             (column_bits > 3 && needs.folds_pieces && has_few_blocks) ||
             (steps - 1) / (int64_t{stretch} << teams.depth_bits) * slices * needs.checkpoint >
                 scratch;
    };
    while (column_bits > 0 && is_too_wide()) use_columns(column_bits - 1);

    while (teams.depth() > 1 && bundles() > 1) {
      const bool fills_card = slice_blocks() >= 2 * tuning().enough_blocks;
      const int64_t share = fills_card ? stretch : min(int64_t{stretch}, tuning().least_share);
      if (2 * steps > share * teams.depth()) break;
      ++teams.width_bits, --teams.depth_bits;
    }
  }

  void cut(const Footprint& needs, int64_t scratch) {
    const int64_t wanted = ceil_div(tuning().row_blocks, slice_blocks());
    int64_t most = min(wanted, scratch / max(slices * needs.piece, int64_t{1}));
    if (needs.folds_pieces) most = min(most, int64_t{kMostRounds} * teams.depth());
    const int64_t least_length = tuning().least_share * teams.depth();
    length_bits = min(ceil_log2(max(least_length, ceil_div(groups.steps, max(most, int64_t{1})))),
                      kMostLengthBits + 0);
    parts = int(max(ceil_div(groups.steps, int64_t{1} << length_bits), int64_t{1}));
    shares = int(max(min(groups.count / least_length, wanted), int64_t{parts}));
    // There is room for twice the groups of an average part.
    const int64_t usual = groups.offsets ? 2 * ceil_div(groups.count, parts) + kWarp : 0;
    kept_bounds = int(min(usual, tuning().tile_bytes / 32));
    groups_in_a_share_ = ceil_div(groups.count, shares);
    if (slice_blocks() * shares > INT32_MAX)
      throw std::runtime_error("dimwise: too many blocks for one CUDA launch");
    strips_ = Divisor(strips()), bundles_ = Divisor(bundles());
    repeats_ = Divisor(layout.repeats());
    blocks_in_a_part_ = uint32_t(slice_blocks());
  }

  void choose_access(Slot slot) {
    const Operand& operand = layout.operands[slot];
    const int64_t columns = layout.size(kColumns), apart = layout.axes[kSteps].stride[slot];
    if (columns > 1 && layout.axes[kColumns].stride[slot] != 1) return;
    is_flat[slot] = !groups.order && layout.reduced_rank == 0 && teams.width_bits == column_bits &&
                    columns == pitch && apart == pitch;
    int64_t multiples = int64_t(uintptr_t(operand.data) / size_of(operand.dtype)) | kMostShift |
                        columns | pitch | apart | layout.axes[kLines].stride[slot];
    for (int i = 0; i < layout.kept_rank; ++i) multiples |= layout.others[i].stride[slot];
    aligned_columns[slot] = uint8_t(multiples & -multiples);
  }

  int64_t groups_in_a_share_;
  uint32_t blocks_in_a_part_;
  // A strip is a block's columns, and a bundle is its lines.
  Divisor strips_, bundles_, repeats_;
};

}  // namespace dimwise::DIMWISE_TARGET::segmented
