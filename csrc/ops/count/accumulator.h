// The accumulator of count_nonzero, any and all. It counts a slice's zero and nonzero elements, and
// gives the number of nonzero ones, or 0 or 1.
#pragma once

#include "core/accumulator.h"
#include "ops/count/call.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct Count {
  using Inputs = Types<T>;
  using Outputs = Types<int64_t>;
  using Lane = ComputeType<T>;
  static constexpr bool kOrdered = false, kHasComplexVectors = true;
  template <class V>
  using Counter = Like<V, int64_t>;

  template <class V>
  struct State {
    Counter<V> zeros, others;
  };

  CountCall::Question question;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {};
  }

  template <class V, class Block>
  DIMWISE_INLINE void add_block(State<V>& state, const Block& block) const {
    using Few = std::conditional_t<kOnGpu, int, Counter<V>>;
    Few zeros(0);
    block.for_each(
        [&](int /*chain*/, int i) { zeros = zeros + keep_if(is_zero(block(i)), Few(1)); });
    merge(state, {zeros, block.length - zeros});
  }

  // Counts a block of 64-bit words, each of which holds eight one-byte elements. Each byte of
  // `counts` is a separate counter, so a block may have at most 255 words.
  template <class V, class Block>
    requires(sizeof(T) == 1)
  DIMWISE_INLINE void add_words(State<V>& state, const Block& block) const {
    constexpr uint64_t kOnes = 0x0101'0101'0101'0101, kLowBits = 0x7f * kOnes;
    V counts(0);
    if (question == CountCall::Any) {  // any() needs no count, only whether some bit is set.
      block.for_each([&](int /*chain*/, int i) { counts = counts | block(i); });
      return merge(state, {Counter<V>(0), zero_if(is_zero(counts), Counter<V>(1))});
    }
    block.for_each([&](int /*chain*/, int i) {
      // Adding 0x7f to a byte's low seven bits carries into its top bit unless they are all 0. With
      // the byte's own top bit ORed in, that bit says whether the byte is nonzero.
      const V word = block(i);
      counts = counts + ((((word & kLowBits) + kLowBits) | word) >> 7 & kOnes);
    });
    // Adds up the eight counters in pairs, after widening them to 16 bits.
    constexpr uint64_t kEvenBytes = 0x00ff'00ff'00ff'00ff;
    counts = (counts & kEvenBytes) + (counts >> 8 & kEvenBytes);
    counts = counts + (counts >> 16);
    const auto others = bit_cast<Counter<V>>((counts + (counts >> 32)) & 0xffff);
    merge(state, {8 * block.length - others, others});
  }

  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& other) const {
    state = {state.zeros + other.zeros, state.others + other.others};
  }

  DIMWISE_INLINE bool can_settle() const { return question != CountCall::HowMany; }
  // Whether no further element can change the result.
  template <class V>
  DIMWISE_INLINE auto is_settled(const State<V>& state) const {
    return (question == CountCall::All ? state.zeros : state.others) > Counter<V>(0);
  }

  template <int, class V>
  DIMWISE_INLINE Counter<V> finish(const State<V>& state) const {
    if (!can_settle()) return state.others;
    return keep_if(is_settled(state), Counter<V>(1)) ^ int64_t { question == CountCall::All };
  }
};

}  // namespace dimwise::DIMWISE_TARGET
