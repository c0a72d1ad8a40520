// The adjoint of logcumsumexp on a GPU, which takes the input and the results' gradient, and gives
// the input's gradient. See core/scan_adjoint.h.
#pragma once

#include "ops/logsumexp/running.h"
#include "ops/recurrence/transpose.h"

namespace dimwise::DIMWISE_TARGET {

// The transpose of the recurrence in linearised.h: going backwards, sum[t] = grad[t] + earlier[t+1]
// sum[t+1], and x[t] gets the gradient own[t] sum[t]. For a float32 T the exponentials have only
// float32 accuracy, but keep the range of float64.
template <class T>
struct LogcumsumexpGradient : Shares<T> {
  using Base = ExpSum<T, Exponents>;
  using Lane = ComputeType<T>;
  static constexpr int kCheckpointNumbers = RunningLogSumExp<T>::kCheckpointNumbers;

  // The two shares add up to 1. So a real record holds only the smaller, from which the larger
  // follows accurately. The record is negated if it holds `earlier`.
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
