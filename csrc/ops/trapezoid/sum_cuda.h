// A whole integral on a GPU, as the sum of each value times the half widths on its two sides. The
// accumulator reads the coordinates itself, by position, so no launch has to prepare the widths.
// Where lines have coordinates of their own, a line's positions start at the offset of those times
// its length.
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
  int64_t stride, last;  // of the coordinates, and the last position
  double half_width;     // if there are none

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
  // A state holds no position.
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
