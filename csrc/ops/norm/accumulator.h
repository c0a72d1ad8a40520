// The norms of orders 1 and 2, which need no powers.
#pragma once

#include "core/block.h"
#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

// The sum of |x|^Order, for elements of type T.
template <class T, class V, int Order>
struct PowerSum {
  using Real = Component<V>;
  SumOf<T, Real> sum;

  DIMWISE_INLINE static PowerSum empty() { return {}; }

  template <class Block>
  DIMWISE_INLINE void add_block(const Block& block) {
    block.template for_batches<T>([&](int first, int end) {
      Real powers[2]{};
      block.for_range(first, end, [&](int chain, int i) {
        const V x = block(i);
        if constexpr (Order == 1) {
          powers[chain] = add_on_multiplier(powers[chain], abs(x));
        } else if constexpr (is_complex<V>) {
          powers[chain] = powers[chain] + mul_add(x.re, x.re, x.im * x.im);
        } else {
          powers[chain] = mul_add(x, x, powers[chain]);
        }
      });
      sum.add(powers[0] + powers[1]);
    });
  }
  DIMWISE_INLINE void merge(const PowerSum& other) { sum.add(other.sum); }
  DIMWISE_INLINE void rescale(const Real& ratio) { sum.scale(ratio), sum.scale(ratio); }
};

template <class T, int Order>
struct Norm {
  using Element = T;
  using Lane = ComputeType<T>;
  using Result = double;
  template <class V>
  using State = std::conditional_t<Order == 1, Unscaled<PowerSum<T, V, 1>, Component<V>>,
                                   InRange<T, PowerSum<T, V, 2>, Component<V>>>;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return State<V>::empty();
  }
  template <class S, class Block>
  DIMWISE_INLINE void add_block(S& state, const Block& block) const {
    state.add_block(block);
  }
  template <class S>
  DIMWISE_INLINE void merge(S& state, const S& other) const {
    state.merge(other);
  }
  template <class V>
  DIMWISE_INLINE Component<V> result(const State<V>& state) const {
    const Component<V> sum = state.inner.sum.value();
    return Order == 1 ? sum : sqrt(sum) / state.scale();
  }
};

}  // namespace dimwise::DIMWISE_TARGET
