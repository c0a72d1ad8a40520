// The gradient of an expanding min, max, first or last, each of whose results is one element. That
// element gets the gradients of all results from its own step up to the next step that makes a new
// pick. See cuda/scan/rescan.h for the members.
#pragma once

#include "cuda/scan/rescan.h"
#include "ops/moving/plain_scans.h"
#include "ops/moving_gradient/transpose.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct PickGradient {
  using Sum = typename CompensatedFor<T>::template Sum<double>;
  using Record = None;

  ExpandingExtreme<T> forward;        // Of its state, first and last need only the count.
  SlopesPassedBack<Sum> transpose{};  // A step that picks has a factor of 0.

  DIMWISE_INLINE bool needs_states() const { return true; }
  DIMWISE_INLINE int terms() const { return 1; }

  template <class PassBack>
  __device__ __forceinline__ void differentiate(
      const Maximum::State<double>& before, const RescanStretch<ExpandingExtreme<T>, None>& steps,
      const PassBack& pass_back) const {
    // A value is picked unless it is at most the `bar`, so a bar of NaN lets any value pass.
    const Statistic statistic = forward.spec.statistic;
    const bool is_extreme = statistic == Statistic::Min || statistic == Statistic::Max;
    const T sign = forward.sign(), end_bar = T(statistic == Statistic::First ? kInfinity : kNan);
    T bar = is_zero(before.weight) ? T(kNan) : is_extreme ? T(before.best) : end_bar;
    // The values that a result still lacks. Rounding cannot bring a large number down to 0 here.
    auto lacking = float(forward.spec.min_periods - before.weight);
    const float lacking_at_nan = forward.spec.skips_nan ? 0 : float(kInfinity);

    // This leaves a 1 in the place of each value that is picked, and a 0 in that of the others.
    auto total = transpose.template empty<double>();
    bool has_picked = false;
    struct Step {
      T value, grad;
    };
    const auto read = [&](int i) { return Step{steps.values[i], steps.grads[i]}; };
    read_ahead(0, steps.count, read, [&](int i, const Step& step) {
      const T key = step.value * sign;
      const bool is_present = is_number(key), picks = is_present && !(key <= bar);
      if (picks) bar = is_extreme ? key : end_bar;
      lacking += is_present ? -1 : lacking_at_nan;
      const T grad = keep_if(lacking <= 0, step.grad);
      has_picked |= picks;
      total.slopes.add(double(zero_if(has_picked, grad)));
      steps.values[i] = picks, steps.grads[i] = grad;
    });
    total.kept = !has_picked;

    Sum carried = pass_back(0, total).slopes;
    const int last = steps.count - 1;
    read_ahead(
        0, steps.count, [&](int k) { return read(last - k); },
        [&](int k, const Step& step) {
          carried.add(double(step.grad));
          steps.values[last - k] = keep_if(step.value != 0, T(carried.value()));
          if (step.value != 0) carried = Sum::of(0);
        });
  }
};

}  // namespace dimwise::DIMWISE_TARGET
