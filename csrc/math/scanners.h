// Which scanner serves a call.
//
// A line is scanned in order, one element at a time. To share a long line out, it is cut into
// stretches: each is totalled, the totals are merged, and each is then scanned from its carry.
// cpu/scan_lanes.h has a faster way for a few scanners.
//
// A scanner has
//   Element, Lane   the type it reads and writes, and the type it computes in
//   Total<V>        a summary of a stretch, with empty(), extend(x) and merge(later)
//   State<V>        a place in a line, with
//     after(before)            the start of a stretch, from the total before it
//     end_at(through)          tells it the total that a later stretch will start from
//     step(x)                  moves past x
//     value()                  the result there
// and may have
//   SecondResult, second_value<V>(state)
//   kIdentity       which stands in for a skipped NaN, and starts an exclusive scan
//   kIsSlow         if a step and its value() are a long computation
//   step_twice(x)   in State, for two steps in float32 lanes, giving something with a value()
//   Factor          the type of kSecondInput, which extend() and step() then take after x
//   Scale           the type of kThirdInput, which step() then takes after that
//   Initial         the type of kThirdInput, if present, for Total::starting_at()
// Totals and states are made only of 8-byte lanes.
#pragma once

#include "core/kernels.h"
#include "ops/extreme/running.h"
#include "ops/product/running.h"
#include "ops/sum/running.h"
#include "ops/logsumexp/running.h"
#include "ops/recurrence/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

template <class Scanner>
inline constexpr bool has_identity = requires { Scanner::kIdentity; };

template <template <class, class> class Scanner, class Run>
void with_recurrence(const ScanCall& call, const Plan& plan, const Run& run) {
  with_wide_type(WideTypes{}, call.dtype, [&]<class T>() {
    // Wider factors, a Python number among them, are not rounded to the terms' precision.
    const bool narrow = size_of(plan.operands[kSecondInput].dtype) <= 4;
    narrow ? run(Scanner<T, T>{}) : run(Scanner<T, ComputeType<T>>{});
  });
}

template <class Run>
void with_scanner(const ScanCall& call, const Plan& plan, const Run& run) {
  const bool reversed = plan.along[0].stride[kResult] < 0;
  const int64_t flip = reversed ? -1 : 0, shift = reversed ? plan.along[0].size : 0;
  switch (call.op) {
    case Scan::Sum:
      return with_type(ArithmeticTypes{}, call.dtype, [&]<class T>() { run(Cumsum<T>{}); });
    case Scan::Product:
      return with_type(ArithmeticTypes{}, call.dtype, [&]<class T>() { run(Cumprod<T>{}); });
    case Scan::Max:
      return with_type(OrderedTypes{}, call.dtype,
                       [&]<class T>() { run(Cumextreme<T, true>{flip, shift}); });
    case Scan::Min:
      return with_type(OrderedTypes{}, call.dtype,
                       [&]<class T>() { run(Cumextreme<T, false>{flip, shift}); });
    case Scan::LogSumExp:
      return with_type(FloatingTypes{}, call.dtype, [&]<class T>() { run(Logcumsumexp<T>{}); });
    case Scan::Shares:
      return with_type(Types<Complex128, double>{}, call.dtype,
                       [&]<class T>() { run(Shares<T>{}); });
    case Scan::Recurrence:
      return with_recurrence<Recurrence>(call, plan, run);
    case Scan::RecurrenceAdjoint:
      return with_recurrence<RecurrenceAdjoint>(call, plan, run);
  }
}

}  // namespace dimwise::DIMWISE_TARGET
