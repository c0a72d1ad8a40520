// The gradient of logcumsumexp on a GPU. See core/scan_adjoint.h.
#pragma once

#include "ops/logsumexp/running.h"
#include "ops/recurrence/transpose.h"

namespace dimwise::DIMWISE_TARGET {

// Gradients mix by the shares that a term and the terms before it have in the running sum. For a
// float32 T the exponentials are only as accurate as a float32 can show, but still in float64.
template <class T>
struct LogcumsumexpGradient : Shares<T> {
  using Base = ExpSum<T, Exponents>;
  using Lane = ComputeType<T>;
  static constexpr int kCheckpointNumbers = RunningLogSumExp<T>::kCheckpointNumbers;

  // The two shares add up to 1, so a real record holds only the smaller, negated if it is
  // `earlier`.
  struct BothShares {
    Lane own, earlier;
  };
  using Record = std::conditional_t<is_complex<T>, BothShares, double>;

  TransposedRecurrence<T> transpose;

  explicit LogcumsumexpGradient(bool exclusive)
      : Shares<T>{{}, !is_double_precision<T>}, transpose{{}, exclusive} {}

  DIMWISE_INLINE bool needs_records() const { return true; }
  DIMWISE_INLINE StateOf<Base> restored(const Lane (&numbers)[2]) const {
    return {real(numbers[0]), SumOf<T, Lane>::of(numbers[1])};
  }
  template <class Elements>
  DIMWISE_INLINE auto total(int count, const Elements& x) const {
    auto state = this->template empty<Lane>();
    if (count > 0) Base::add_block(state, block_of(count, x, x, NoPrefetch{}, {}));
    return state;
  }
  DIMWISE_INLINE Record record(CursorOf<Shares<T>>& cursor, const Lane& x) const {
    this->step(cursor, x);
    if constexpr (is_complex<T>) {
      return {conjugate(cursor.own), conjugate(cursor.earlier)};
    } else {
      return cursor.own > 0.5 ? -cursor.earlier : cursor.own;
    }
  }

  DIMWISE_INLINE Lane factor(const Record& record, const Lane& /*x*/) const {
    if constexpr (is_complex<T>) {
      return record.earlier;
    } else {
      return (holds_earlier(record) ? 0 : 1) - record;
    }
  }
  DIMWISE_INLINE Lane gradient(const Lane& sum, const Record& record, const Lane& /*x*/) const {
    if constexpr (is_complex<T>) {
      return times_or_zero(sum, record.own);
    } else {
      return times_or_zero(sum, (holds_earlier(record) ? 1 : 0) + record);
    }
  }

 private:
  DIMWISE_INLINE static bool holds_earlier(double record) { return to_bits(record) >> 63; }
};

}  // namespace dimwise::DIMWISE_TARGET
