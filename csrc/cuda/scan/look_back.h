// A deterministic look-back. Each tile of a scan passes in its own total, and gets the total of the
// tiles before it in its line, within one launch.
//
// The usual look-back (Merrill and Garland, "Single-pass parallel prefix scan with decoupled
// look-back", 2016) adds up whatever has been published when it looks, so its rounding depends on
// timing. Here the order of the merges depends only on the tile's number, in one of two shapes:
//
//   a chain   for many lines: each tile waits for the previous tile's running total, merges its
//             own total into that, and posts the result
//   a tree    for few lines: tiles are the leaves of a tree with 2^digit_bits children to a node.
//             Digit k of a tile's number counts the earlier siblings of its ancestor at level k.
//             Those siblings, over all levels, cover exactly the earlier tiles. The last tile
//             under a node posts the node's total
//
// A node's total depends only on lower levels, so a sequence of waits is no longer than the tree is
// deep. In both shapes, one tile's `after` is the next tile's `before`, bit for bit, and both are
// made by left folds. So sums of non-negative totals never decrease from tile to tile.
#pragma once

#include "core/accumulator.h"
#include "cuda/atomics.h"
#include "cuda/collectives.h"

namespace dimwise::DIMWISE_TARGET {

// Passes states between blocks. Each 32 bits of a state share a 64-bit atomic word with a stamp. So
// one load tells whether that piece has arrived and what it is, and no fence is needed.
template <class State>
struct Mailboxes {
  static constexpr int kWords = sizeof(State) / 4;
  static constexpr int64_t kBytes = kWords * sizeof(uint64_t);  // the size of one mailbox
  struct Halves {
    uint32_t of[kWords];
  };

  uint64_t* words;  // indexed by box, word and slice; all 0 before the launch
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

// The shape of a look-back, which depends on no accumulator. The team must be the whole block.
struct LookBackShape {
  // One thread folds a node's siblings, so they must be few.
  static constexpr int kMostSiblingBits = 5;

  int parts = 0;
  int digit_bits = 0;  // 0 for a chain

  static LookBackShape chain(int64_t parts) { return {int(parts), 0}; }
  static LookBackShape tree(int64_t parts, const Teams& teams) {
    return {int(parts), min(teams.depth_bits, kMostSiblingBits + 0)};
  }

  // The number of mailboxes for each slice.
  int64_t boxes() const {
    if (digit_bits == 0) return 1;
    int64_t count = 0;
    for (int last = parts - 1; last > 0; last >>= digit_bits) count += last + 1;
    return count;
  }
  // The number of states for which the kernel must reserve the start of its shared memory.
  int exchanged_states(const Teams& teams) const { return teams.width() << max(digit_bits, 1); }
};

template <class State>
struct LookBack {
  LookBackShape shape;
  // a counter that is 0 before the launch; null if there is no look-back
  uint32_t* tickets = nullptr;
  Mailboxes<State> mail{};

  // Allocates the ticket counter and the mailboxes in scratch memory, and clears them.
  void prepare(const LookBackShape& chosen, int64_t slices, Context& context) {
    constexpr int64_t kTicketBytes = 128;  // The counter has a cache line to itself.
    const int64_t bytes = kTicketBytes + chosen.boxes() * slices * Mailboxes<State>::kBytes;
    char* const memory = static_cast<char*>(context.scratch(bytes));
    // The clear is in the stream, so a CUDA graph repeats it at each replay.
    clear(memory, bytes, context.stream());
    shape = chosen, tickets = reinterpret_cast<uint32_t*>(memory);
    mail = {reinterpret_cast<uint64_t*>(memory + kTicketBytes), slices};
  }

  // Returns the number that the block uses in place of blockIdx.x. Blocks may start in any order,
  // but with tickets a tile waits only for tiles that have started, which rules out a deadlock.
  __device__ __forceinline__ uint32_t take_ticket() const {
    uint32_t& shared = *reinterpret_cast<uint32_t*>(shared_memory());
    if (threadIdx.x == 0) shared = fetch_add_relaxed(tickets, 1);
    __syncthreads();
    const uint32_t ticket = shared;
    __syncthreads();  // before states overwrite the ticket
    return ticket;
  }

  // Returns the totals up to the start and to the end of a tile, whose own total is `own`. Every
  // thread of the block must call this function.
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
      // The stamp is the number of the only tile that reads it, so one box serves the whole chain.
      if (leads && part > 0) {
        totals.before = mail.await(0, slice, part);
        totals.after = merged(accumulator, totals.before, own);
      }
      if (leads) mail.post(0, slice, part + 1, totals.after);
    } else {
      const int last_digit = (1 << shape.digit_bits) - 1;
      bool ends_node = true;
      int level = 0;  // the first box of the current level
      DIMWISE_NO_UNROLL
      for (int node = part, last = shape.parts - 1; last > 0;) {
        DIMWISE_PATH("look back through a tree");
        const int earlier_siblings = node & last_digit;
        if (leads && ends_node) mail.post(level + node, slice, 1, totals.after);
        if (exists && along < earlier_siblings) {
          const State sibling = mail.await(level + node - earlier_siblings + along, slice, 1);
          shared[along << teams.width_bits] = sibling;
        }
        __syncthreads();
        if (leads && earlier_siblings > 0) {
          State earlier = shared[0];
          in_batches<Slow<A> || sizeof(State) >= 32 ? 1 : 4>(earlier_siblings - 1, [&](int i) {
            accumulator.merge(earlier, shared[(i + 1) << teams.width_bits]);
          });
          totals.before = merged(accumulator, earlier, totals.before);
          totals.after = merged(accumulator, earlier, totals.after);
        }
        __syncthreads();  // before the next level overwrites the siblings' totals
        ends_node &= earlier_siblings == last_digit;
        level += last + 1, node >>= shape.digit_bits, last >>= shape.digit_bits;
      }
    }

    if (along == 0) shared[0] = totals.before, shared[teams.width()] = totals.after;
    __syncthreads();
    return {shared[0], shared[teams.width()]};
  }
};

}  // namespace dimwise::DIMWISE_TARGET
