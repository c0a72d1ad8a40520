// The gradients of the trapezoid rule on a GPU, where lines share the values or the coordinates.
//
// An interval's share is the gradient of its area times its factor: half its width for a gradient
// of the values, and its mean height for one of the coordinates. A value gets the sum of the shares
// on its two sides, and a coordinate their difference.
#pragma once

#include "cuda/reduce/strided.h"
#include "ops/gradient/differences_cuda.h"
#include "ops/trapezoid/intervals.h"

namespace dimwise::DIMWISE_TARGET {

// The reducer of a PointSharesCall.
template <class T>
struct PointShares : SumOfTerms<T> {
  using Lane = ComputeType<T>;
  static constexpr Slot kAreas = PointSharesCall::kAreas,
                        kCoordinates = PointSharesCall::kCoordinates;
  static constexpr int kResults = 1;

  PointSharesCall call;
  Operand values, areas, coordinates;
  Axis dim;

  __device__ __forceinline__ None prepare(const Offsets& /*at*/) const { return {}; }

  __device__ __forceinline__ void add(SumOf<T, Lane>& sum, None /*prepared*/,
                                      const Offsets& at) const {
    const Lane before = at[kPositions] > 0 ? share(moved(at, dim, -1)) : Lane{};
    const Lane after = at[kPositions] < dim.size - 1 ? share(at) : Lane{};
    sum.add(call.of_coordinates ? before - after : before + after);
  }

 private:
  // Returns the share of the interval that starts at `at`.
  __device__ __forceinline__ Lane share(const Offsets& at) const {
    const auto read = [](const Operand& operand, int64_t offset) {
      return convert<Lane>(read_element<T>(operand, offset));
    };
    const Lane area = read(areas, at[kAreas]);
    if (call.has_shares) return area;
    const Offsets end = moved(at, dim, 1);
    const Lane twice = call.of_coordinates ? read(values, at[kInput]) + read(values, end[kInput])
                       : coordinates.data
                           ? difference<Lane>(coordinates, end[kCoordinates], at[kCoordinates])
                           : constant<Lane>(call.width);
    return times_or_zero(area, conjugate(twice * 0.5));
  }
};

// The transposed scan of IntervalShares. It sums the incoming gradient of a running integral from
// each interval to the end of the line, which gives the gradient of that interval's area.
template <class T>
struct SuffixSums {
  using Lane = ComputeType<T>;
  template <class V>
  using State = SumOf<T, Lane>;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {};
  }
  DIMWISE_INLINE void merge(State<Lane>& sum, const State<Lane>& other) const { sum.add(other); }
  template <class Grad, class Factor>
  DIMWISE_INLINE State<Lane> total(int count, const Grad& grad, const Factor& /*factor*/) const {
    State<Lane> sum{};
    DIMWISE_NO_UNROLL
    for (int i = 0; i < count; ++i) sum.add(grad(i));
    return sum;
  }
  template <class V>
  DIMWISE_INLINE Lane resume(const State<V>& before) const {
    return before.value();
  }
  DIMWISE_INLINE Lane step(Lane& sum, const Lane& grad, const Lane& /*factor*/) const {
    return sum = sum + grad;
  }
};

// A scan's adjoint (core/scan_adjoint.h) whose second gradient is each interval's share, which the
// engine sums over the lines. Its inputs are the points at an interval's end and start, and its
// record is their factor. The forward states play no part.
template <class T>
struct IntervalShares : SuffixSums<T> {
  using Lane = ComputeType<T>;
  using Inputs = Types<T, T>;
  using Record = Lane;
  static constexpr int kCheckpointNumbers = 1;

  SuffixSums<T> transpose;
  IntervalScanCall call;

  DIMWISE_INLINE bool needs_records() const { return true; }
  DIMWISE_INLINE SumOf<T, Lane> restored(const Lane (& /*numbers*/)[1]) const { return {}; }
  DIMWISE_INLINE Record record(Lane& /*cursor*/, const Lane& end, const Lane& start) const {
    return conjugate(interval_factor(call, start, end));
  }
  DIMWISE_INLINE Lane factor(const Record& /*record*/, const Lane& /*end*/,
                             const Lane& /*start*/) const {
    return constant<Lane>(1);
  }
  DIMWISE_INLINE Lane gradient(const Lane& sum, const Record& /*record*/, const Lane& /*end*/,
                               const Lane& /*start*/) const {
    return sum;
  }
  DIMWISE_INLINE Lane second_gradient(const Lane& sum, const Record& record) const {
    return times_or_zero(sum, record);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
