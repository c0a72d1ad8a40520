// The accumulator for a minimum or a maximum alone. Its state is one lane, where that of Extremes
// is three, so it spends far less on each short slice and on each merge.
#pragma once

#include "core/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

// A maximum is the minimum of the negated elements.
template <class T>
struct SingleExtreme {
  using Inputs = Types<T>;
  using Outputs = Types<T>;
  using Lane = T;
  static constexpr bool kOrdered = false;
  template <class V>
  using State = V;

  T sign;  // -0 for a maximum, and otherwise 0

  template <class V>
  DIMWISE_INLINE V empty() const {
    return V(T(kInfinity));
  }
  template <class V, class Block>
  DIMWISE_INLINE void add_block(V& state, const Block& block) const {
    V chains[] = {state, state};
    block.for_each([&](int chain, int i) { merge(chains[chain], flipped(block(i))); });
    merge(chains[0], chains[1]), state = chains[0];
  }
  // min() gives its second operand for a NaN or for two zeros. So the bits of both orders together
  // are a NaN if either is one, and -0 if either zero is negative.
  template <class V>
  DIMWISE_INLINE void merge(V& state, const V& other) const {
    state = from_bits(to_bits(min(state, other)) | to_bits(min(other, state)));
  }
  template <int, class V>
  DIMWISE_INLINE V finish(const V& state) const {
    return select(is_nan(state), V(T(kNan)), flipped(state));
  }

 private:
  template <class V>
  DIMWISE_INLINE V flipped(const V& x) const {
    return from_bits(to_bits(x) ^ to_bits(V(sign)));
  }
};

}  // namespace dimwise::DIMWISE_TARGET
