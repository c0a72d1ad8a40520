// The accumulator of cumprod, which gives the product of the elements so far, carried in float64. A
// product that has underflowed to 0 stays 0, as it does in a plain loop, however the line is cut
// up.
#pragma once

#include <functional>

#include "ops/product/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct RunningProduct {
  using Inputs = Types<T>;
  using Outputs = Types<T>;
  using Lane = ComputeType<T>;
  static constexpr bool kOrdered = true;
  static constexpr double kIdentity = 1;

  template <class V>
  struct State {
    StateOf<Product<T>, V> product;
    Component<V> lowest;  // the least exponent of any prefix; not kept for integers
  };
  template <class V>
  using Cursor = V;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {Product<T>{}.template empty<V>(), Component<V>(0)};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    Product<T>{}.add(state.product, x);
    if constexpr (kDecays) state.lowest = min(state.product.exponent, state.lowest);
  }
  // Takes a block's plain product and the least exponent of its prefixes. If a prefix came near the
  // ends of the range, and no factor is 0, the block is redone an element at a time.
  template <class Block>
    requires sums_runs_in_float<T>
  DIMWISE_INLINE void add_block(State<double>& state, const Block& block) const {
    // The upper word of a float64 has its exponent, and comparing it takes no float64 instruction.
    const auto size_of = [](double x) { return uint32_t(to_bits(x) >> 32) << 1; };
    double product = 1;
    uint32_t least = size_of(1);
    block.for_each([&](int /*chain*/, int i) {
      product *= block(i);
      least = min(size_of(product), least);
    });
    if (least > size_of(1 / kSafe) && size_of(product) < size_of(kSafe))
      return merge(state, {{product, 0}, exponent_of(from_bits(uint64_t{least} << 31))});
    const auto is_zero_factor = [&](int i) { return is_zero(block(i)); };
    if (is_zero(product) && block.fold(0, block.length, false, is_zero_factor, std::logical_or{}))
      return merge(state, {{product, 0}, 0});
    DIMWISE_NO_UNROLL
    for (int i = 0; i < block.length; ++i) add(state, block(i));
  }
  // The same on the CPU, where a block with a 0 is redone too.
  template <class V, class Block>
    requires(!kOnGpu && !std::is_integral_v<T>)
  DIMWISE_INLINE void add_block(State<V>& state, const Block& block) const {
    using Real = Component<V>;
    V product = constant<V>(1);
    Real least(1);
    block.for_each([&](int /*chain*/, int i) {
      product = product * block(i), least = min(magnitude(product), least);
    });
    if (all((least > Real(1 / kSafe)) & (magnitude(product) < Real(kSafe))))
      return merge(state, State<V>{{product, Real(0)}, exponent_of(least)});
    for (int i = 0; i < block.length; ++i) add(state, block(i));
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    if constexpr (kDecays) state.lowest = min(state.product.exponent + later.lowest, state.lowest);
    Product<T>{}.merge(state.product, later.product);
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const State<V>& before) const {
    if constexpr (kDecays) {
      using Real = Component<V>;
      return select(before.lowest < Real(kLeastExponent), before.product.mantissa * Real(0),
                    before.product.value());
    } else {
      return before.product;
    }
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& x) const {
    cursor = cursor * x;
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return cursor;
  }

  static constexpr int kCheckpointNumbers = 1;
  DIMWISE_INLINE Lane checkpoint(const Lane& cursor, int /*k*/) const
    requires(!std::is_integral_v<T>)
  {
    return cursor;
  }

 private:
  static constexpr bool kDecays = !std::is_integral_v<T>;
  // One more float32 factor cannot take a product below this out of range.
  static constexpr double kSafe = 0x1p800;
  static constexpr double kLeastExponent = -1075;  // anything smaller rounds to 0
};

}  // namespace dimwise::DIMWISE_TARGET
