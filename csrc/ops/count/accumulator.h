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
    if constexpr (!kOnGpu && is_real<T> && sizeof(T) <= 4 && sizeof(V) > sizeof(double))
      return add_narrow(state, block);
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

 private:
  // Counts in float32, whose vectors hold two steps.
  template <class V, class Block>
  DIMWISE_INLINE void add_narrow(State<V>& state, const Block& block) const {
    using Narrow = decltype(block.narrow(0, 0));
    Narrow pairs(0);
    for (int i = 0; i + 2 <= block.length; i += 2) {
      if (i % kElementsPerPrefetch == 0) block.prefetch();
      pairs = pairs + keep_if(is_zero(block.narrow(i, i + 1)), Narrow(1));
    }
    V count = widened(pairs, 0) + widened(pairs, 1);
    if (block.length % 2 == 1) count = count + keep_if(is_zero(block(block.length - 1)), V(1));
    const V low_bits(0x1p52);  // Added to this number, a count becomes the low bits.
    const auto zeros = bit_cast<Counter<V>>(to_bits(count + low_bits) - to_bits(low_bits));
    merge(state, {zeros, block.length - zeros});
  }
};

}  // namespace dimwise::DIMWISE_TARGET
