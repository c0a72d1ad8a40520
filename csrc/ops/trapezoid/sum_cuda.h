// The accumulator of a whole integral on a GPU. It sums each value times the half widths on its two
// sides, and reads the coordinates itself, so that no launch has to prepare the widths.
//
// The engine tells it only each element's position, so that has to locate the coordinates too. A
// position is offset * length + index, where `offset` is that of the line's first coordinate and
// `index` counts along the line.
#pragma once

#include "ops/gradient/differences_cuda.h"
#include "ops/sum/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct TrapezoidSum {
  using Inputs = Types<T>;
  using Outputs = Types<T>;
  using Lane = ComputeType<T>;
  static constexpr bool kOrdered = false;
  template <class V>
  using State = StateOf<Sum<T>, V>;

  Operand coordinates;
  int64_t stride, last;  // the coordinates' stride along the dim, and the last index
  double half_width;     // used if there are no coordinates

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {};
  }
  template <class Block>
  __device__ __forceinline__ void add_block(State<Lane>& state, const Block& block) const {
    const int64_t line = block.positions.first > last ? block.positions.first / (last + 1) : 0;
    const int64_t first = block.positions.first - line * (last + 1);
    block.for_each([&](int /*chain*/, int i) {
      const int64_t at = first + i * block.positions.step, offset = line + at * stride;
      const Lane before = at > 0 ? block(i) * half_width_after(offset - stride) : Lane{};
      Sum<T>{}.add(state, at < last ? before + block(i) * half_width_after(offset) : before);
    });
  }
  DIMWISE_INLINE void merge(State<Lane>& state, const State<Lane>& other) const {
    Sum<T>{}.merge(state, other);
  }
  // A state holds no position, so there is nothing to renumber.
  DIMWISE_INLINE void renumber(State<Lane>& /*state*/, int64_t /*offset*/) const {}
  template <int, class V>
  DIMWISE_INLINE V finish(const State<V>& state) const {
    return Sum<T>{}.template finish<0, V>(state);
  }

 private:
  __device__ __forceinline__ Lane half_width_after(int64_t offset) const {
    if (!coordinates.data) return constant<Lane>(half_width);
    return difference<Lane>(coordinates, offset + stride, offset) * 0.5;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
