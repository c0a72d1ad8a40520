// How a tile learns, within one launch, the total of the tiles before it in its line.
//
// The usual look-back adds up whatever has been published by the time that it looks, so its bits
// depend on timing. Here what is added to what depends on the tile's number alone:
//
//   a chain   where lines are many: each tile waits for the one before, and passes the total on
//   a tree    where they are few: each digit of the tile's number counts its elder siblings at one
//             level, and the last tile under a node posts that node's total
//
// No node of a tree waits for another of its level, so a wait is never longer than the tree is
// deep. In both, one tile's `after` is the next one's `before`, bit for bit, and only left folds
// make them. So sums of non-negative totals never decrease from tile to tile.
#pragma once

#include "core/accumulator.h"
#include "cuda/atomics.h"
#include "cuda/collectives.h"

namespace dimwise::DIMWISE_TARGET {

// States on their way between blocks. Each 32 bits of one travel beside a stamp in an atomic word,
// so one trip to memory tells both whether the state is there and what it is, with no fence.
template <class State>
struct Mailboxes {
  static constexpr int kWords = sizeof(State) / 4;
  static constexpr int64_t kBytes = kWords * sizeof(uint64_t);  // of one box
  struct Halves {
    uint32_t of[kWords];
  };

  uint64_t* words;  // by box, then word, then slice; all 0 before the launch
  int64_t slices;

  __device__ __forceinline__ void post(int box, int64_t slice, uint32_t stamp,
                                       const State& state) const {
    const Halves halves = bit_cast<Halves>(state);
    DIMWISE_UNROLL
    for (int w = 0; w < kWords; ++w)
      store_relaxed(word(box, w, slice), uint64_t{stamp} << 32 | halves.of[w]);
  }

  __device__ __forceinline__ State await(int box, int64_t slice, uint32_t stamp) const {
    Halves halves;
    bool is_whole = false;
    DIMWISE_NO_UNROLL
    while (!is_whole) {
      is_whole = true;
      DIMWISE_UNROLL
      for (int w = 0; w < kWords; ++w) {
        const uint64_t found = load_relaxed(word(box, w, slice));
        halves.of[w] = uint32_t(found);
        is_whole &= found >> 32 == stamp;
      }
    }
    return bit_cast<State>(halves);
  }

 private:
  __device__ __forceinline__ uint64_t* word(int box, int w, int64_t slice) const {
    return words + (int64_t{box} * kWords + w) * slices + slice;
  }
};

// The same for every accumulator. A team is the whole block.
struct LookBackShape {
  static constexpr int kMostSiblingBits = 5;  // one thread folds them

  int parts = 0;
  int digit_bits = 0;  // 0 for a chain

  static LookBackShape chain(int64_t parts) { return {int(parts), 0}; }
  static LookBackShape tree(int64_t parts, const Teams& teams) {
    return {int(parts), min(teams.depth_bits, kMostSiblingBits + 0)};
  }

  // For each slice.
  int64_t boxes() const {
    if (digit_bits == 0) return 1;
    int64_t count = 0;
    for (int last = parts - 1; last > 0; last >>= digit_bits) count += last + 1;
    return count;
  }
  // That pass through the start of shared memory.
  int exchanged_states(const Teams& teams) const { return teams.width() << max(digit_bits, 1); }
};

template <class State>
struct LookBack {
  LookBackShape shape;
  uint32_t* tickets = nullptr;  // 0 before the launch
  Mailboxes<State> mail{};

  // Takes the tickets and mailboxes of so many slices from the scratch memory, and clears them.
  void prepare(const LookBackShape& chosen, int64_t slices, Context& context) {
    constexpr int64_t kTicketBytes = 128;  // a line of cache to itself
    const int64_t bytes = kTicketBytes + chosen.boxes() * slices * Mailboxes<State>::kBytes;
    char* const memory = static_cast<char*>(context.scratch(bytes));
    clear(memory, bytes, context.stream());  // so also each time that a graph is replayed
    shape = chosen, tickets = reinterpret_cast<uint32_t*>(memory);
    mail = {reinterpret_cast<uint64_t*>(memory + kTicketBytes), slices};
  }

  // Blocks may start in any order. By a ticket, a tile waits only for tiles that have started.
  __device__ __forceinline__ uint32_t take_ticket() const {
    uint32_t& shared = *reinterpret_cast<uint32_t*>(shared_memory());
    if (threadIdx.x == 0) shared = fetch_add_relaxed(tickets, 1);
    __syncthreads();
    const uint32_t ticket = shared;
    __syncthreads();  // before states overwrite it
    return ticket;
  }

  // The totals up to the two ends of a tile, from its `own`. Every thread of the block must call.
  template <class A>
  __device__ __forceinline__ Prefixes<State> prefixes(const A& accumulator, const State& own,
                                                      int part, int64_t slice, bool exists,
                                                      const Teams& teams) const {
    State* const shared = reinterpret_cast<State*>(shared_memory()) + teams.across();
    const int along = teams.along();
    const bool leads = exists && along == 0;
    Prefixes<State> totals{accumulator.template empty<typename A::Lane>(), own};

    if (shape.digit_bits == 0) {
      DIMWISE_PATH("look back along a chain");
      // Only this tile reads the box's stamp, so it may use the box again.
      if (leads && part > 0) {
        totals.before = mail.await(0, slice, part);
        totals.after = merged(accumulator, totals.before, own);
      }
      if (leads) mail.post(0, slice, part + 1, totals.after);
    } else {
      const int last_digit = (1 << shape.digit_bits) - 1;
      bool ends_node = true;
      int level = 0;  // its first box
      DIMWISE_NO_UNROLL
      for (int node = part, last = shape.parts - 1; last > 0;) {
        DIMWISE_PATH("look back through a tree");
        const int elders = node & last_digit;
        if (leads && ends_node) mail.post(level + node, slice, 1, totals.after);
        if (exists && along < elders) {
          const State elder = mail.await(level + node - elders + along, slice, 1);
          shared[along << teams.width_bits] = elder;
        }
        __syncthreads();
        if (leads && elders > 0) {
          State earlier = shared[0];
          in_batches<Slow<A> || sizeof(State) >= 32 ? 1 : 4>(elders - 1, [&](int i) {
            accumulator.merge(earlier, shared[(i + 1) << teams.width_bits]);
          });
          totals.before = merged(accumulator, earlier, totals.before);
          totals.after = merged(accumulator, earlier, totals.after);
        }
        __syncthreads();  // before the next level overwrites them
        ends_node &= elders == last_digit;
        level += last + 1, node >>= shape.digit_bits, last >>= shape.digit_bits;
      }
    }

    if (along == 0) shared[0] = totals.before, shared[teams.width()] = totals.after;
    __syncthreads();
    return {shared[0], shared[teams.width()]};
  }
};

}  // namespace dimwise::DIMWISE_TARGET
