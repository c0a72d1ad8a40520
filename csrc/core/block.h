// A block is the few elements of a slice that the reduce engine hands to an accumulator at a time.
// This gives the loops by which an accumulator reads one, on either device.
#pragma once

#include <algorithm>

#include "simd/complex.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kLongestBlock = 256;
// On the CPU, a shorter slice that lies along one axis and has no weights is always one block.
inline constexpr int kNeverCut = 8;
inline constexpr int kElementsPerPrefetch = 4;

// Where a block's elements come in their slice, for an accumulator that gives indices.
struct Positions {
  int64_t first, step;
  int64_t pack_step = 0;  // from one pack of a held block to the next
};

struct NoPrefetch {
  DIMWISE_INLINE void operator()() const {}
};

// A block's elements are in memory, where a loop can index them, or else held in a GPU thread's
// registers, where it cannot. A held block has up to `Most` elements, in whole packs of `Pack`. Its
// loops unroll completely, and ask only whether each pack is there. Code that may be given one must
// index it by a constant, or by what those loops pass.
template <int Pack, int Most>
struct Held {
  static constexpr int kPack = Pack, kMost = Most;
};
using InMemory = Held<0, 0>;

template <class Load, class Weight, class Prefetch, class Form = InMemory>
struct Block {
  static constexpr bool kIsHeld = Form::kMost > 0;

  int length;
  Load load;
  Weight weight;      // weight(i), for an accumulator that takes weights
  Prefetch prefetch;  // lets the loop fetch ahead, once in every kElementsPerPrefetch
  Positions positions;

  DIMWISE_INLINE auto operator()(int i) const { return load(i); }

  DIMWISE_INLINE int64_t position(int i) const
    requires kIsHeld
  {
    return positions.first + i / Form::kPack * positions.pack_step +
           i % Form::kPack * positions.step;
  }

  // Reads elements of up to 32 bits as floats. A vector of floats has room for two steps, so it
  // holds step `later` too.
  DIMWISE_INLINE auto narrow(int i, [[maybe_unused]] int later) const {
    if constexpr (requires { load.narrow(i, later); }) {
      return load.narrow(i, later);
    } else {
      return float(load(i));
    }
  }

  // Calls f(chain, i) in order. Chains 0 and 1 take turns, so that two sums can run without waiting
  // for each other.
  template <class F>
  DIMWISE_INLINE void for_each(const F& f) const {
    for_range(0, length, f);
  }
  // The only range of a held block is all of it.
  template <class F>
    requires kIsHeld
  DIMWISE_INLINE void for_range(int /*first*/, int /*end*/, const F& f) const {
    for_held<0, Form::kMost>([&](int i) { f(i % 2, i); });
  }
  template <class F>
  DIMWISE_INLINE void for_range(int first, int end, const F& f) const {
    const int fours = end & ~3;
    DIMWISE_NO_UNROLL
    for (int i = first; i < fours; i += 4)
      prefetch(), f(0, i), f(1, i + 1), f(0, i + 2), f(1, i + 3);
    DIMWISE_NO_UNROLL
    for (int i = fours; i < end; ++i) f(0, i);
  }

  // Joins term(i) over a range. Neighbours are joined first, which halves the length of each
  // dependency chain.
  template <class T, class Term, class Join>
  DIMWISE_INLINE T fold(int first, int end, const T& identity, const Term& term,
                        const Join& join) const {
    T chains[] = {identity, identity};
    if constexpr (kIsHeld) {
      for_each([&](int chain, int i) { chains[chain] = join(chains[chain], term(i)); });
    } else {
      const int fours = end & ~3;
      DIMWISE_NO_UNROLL
      for (int i = first; i < fours; i += 4) {
        prefetch();
        chains[0] = join(chains[0], join(term(i), term(i + 1)));
        chains[1] = join(chains[1], join(term(i + 2), term(i + 3)));
      }
      DIMWISE_NO_UNROLL
      for (int i = fours; i < end; ++i) chains[0] = join(chains[0], term(i));
    }
    return join(chains[0], chains[1]);
  }

  // Calls f(chain, i) with up to four terms for each of two chains, and then flush(), over and
  // over. A float32 sum of so few is within 4 roundings of exact.
  template <class F, class Flush>
    requires(!kIsHeld)
  DIMWISE_INLINE void for_eights(const F& f, const Flush& flush) const {
    int i = 0;
    DIMWISE_NO_UNROLL
    for (; i + 8 <= length; i += 8) {
      DIMWISE_UNROLL
      for (int k = 0; k < 8; ++k) f(k % 2, i + k);
      flush();
    }
    if (i == length) return;
    if (length & 4) f(0, i), f(0, i + 1), f(0, i + 2), f(0, i + 3), i += 4;
    if (length & 2) f(1, i), f(1, i + 1), i += 2;
    if (length & 1) f(1, i);
    flush();
  }

  template <int First = 0, class F, class Flush>
    requires kIsHeld
  DIMWISE_INLINE void for_eights(const F& f, const Flush& flush) const {
    for_held<First, std::min(First + 8, Form::kMost)>([&](int i) { f(i % 2, i); });
    flush();
    if constexpr (First + 8 < Form::kMost) {
      if (length <= First + 8) return;
      for_eights<First + 8>(f, flush);
    }
  }

  // Calls f(first, end) on batches that elements of type T can be summed in without compensation.
  template <class T, class F>
  DIMWISE_INLINE void for_batches(const F& f) const {
    if constexpr (kIsHeld || (kOnGpu && !is_double_precision<T>)) return f(0, length);
    const int batch = is_double_precision<T> ? 32 : length;
    DIMWISE_NO_UNROLL
    for (int first = 0; first < length; first += batch) f(first, min(first + batch, length));
  }

  // The same block, for a pass other than the one that prefetches.
  DIMWISE_INLINE Block<Load, Weight, NoPrefetch, Form> again() const {
    return {length, load, weight, {}, positions};
  }
  template <class NewLoad, class NewWeight>
  DIMWISE_INLINE Block<NewLoad, NewWeight, Prefetch, Form> with(NewLoad loads,
                                                                NewWeight weights) const {
    return {length, loads, weights, prefetch, positions};
  }
  template <class F>
  DIMWISE_INLINE auto map(const F& f) const {
    return with([f, given = load](int i) { return f(given(i)); }, weight);
  }

 private:
  // Calls f(i) on the pack at `First`, which is known to be there, and on those up to `End`.
  template <int First, int End, class F>
  DIMWISE_INLINE void for_held(const F& f) const {
    DIMWISE_UNROLL
    for (int i = First; i < First + Form::kPack; ++i) f(i);
    if constexpr (First + Form::kPack < End) {
      if (length <= First + Form::kPack) return;
      for_held<First + Form::kPack, End>(f);
    }
  }
};

template <class Form = InMemory, class Load, class Weight, class Prefetch>
DIMWISE_INLINE Block<Load, Weight, Prefetch, Form> block_of(int length, Load load, Weight weight,
                                                            Prefetch prefetch,
                                                            Positions positions) {
  return {length, load, weight, prefetch, positions};
}

template <class V>
struct Repeated {
  V value;
  DIMWISE_INLINE V operator()(int /*i*/) const { return value; }
};
template <class V>
using BlockOfOne = Block<Repeated<V>, Repeated<V>, NoPrefetch>;

enum class Weights : uint8_t { Equal, NotNan, Given, GivenNotNan };

template <Weights W>
inline constexpr bool are_given = W == Weights::Given || W == Weights::GivenNotNan;
template <class T, Weights W>
using InputsWith = std::conditional_t<are_given<W>, Types<T, T>, Types<T>>;

// The block with real weights, and with 0 for each value that has no weight.
template <Weights W, class Block>
DIMWISE_INLINE auto masked_by_weight(const Block& block) {
  using Real = Component<decltype(block(0))>;
  if constexpr (W == Weights::NotNan) {
    return block.with([&block](int i) { return zero_if(is_nan(block(i)), block(i)); },
                      [&block](int i) { return zero_if(is_nan(block(i)), Real(1)); });
  } else if constexpr (W == Weights::Given) {
    return block.with([&block](int i) { return zero_if(is_zero(block.weight(i)), block(i)); },
                      [&block](int i) { return real(block.weight(i)); });
  } else if constexpr (W == Weights::GivenNotNan) {
    return block.with(
        [&block](int i) { return zero_if(is_nan(block(i)) | is_zero(block.weight(i)), block(i)); },
        [&block](int i) { return zero_if(is_nan(block(i)), real(block.weight(i))); });
  } else {
    return block;
  }
}

}  // namespace dimwise::DIMWISE_TARGET
