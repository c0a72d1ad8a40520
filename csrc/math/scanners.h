// Which scanner serves a call.
//
// A line is scanned in order, one element at a time. To share a long line out, it is cut into
// stretches: each is totalled, the totals are merged, and each is then scanned from its carry.
//
// A scanner has
//   Element, Lane   the type it reads and writes, and the type it computes in
//   Total<V>        a summary of a stretch, with empty(), extend(x) and merge(later)
//   State<V>        a place in a line, with
//     after(before)            the start of a stretch, from the total before it
//     end_at(through)          tells it the total that a later stretch will start from
//     step(x)                  moves past x
//     value()                  the result there
//     index                    a second result, if there is one
//   kSlowValue      present if value() is a long computation
// Totals and states are made only of 8-byte lanes.
#pragma once

#include "core/kernels.h"
#include "math/cumextreme.h"
#include "math/cumprod.h"
#include "math/cumsum.h"
#include "math/logcumsumexp.h"

namespace dimwise::DIMWISE_TARGET {

template <class Scanner>
inline constexpr bool gives_indices =
    requires(typename Scanner::template State<typename Scanner::Lane> state) { state.index; };

// Narrower integers go through int64, and wrap to the same values when they are stored.
using OrderedTypes = Types<Half, BFloat16, float, double, int64_t>;
using ArithmeticTypes =
    Types<Half, BFloat16, float, double, Complex<float>, Complex<double>, int64_t>;

template <class Run>
void with_scanner(const ScanCall& call, const Run& run) {
  switch (call.op) {
    case Scan::Sum:
      return with_type(ArithmeticTypes{}, call.dtype, [&]<class T>() { run(Cumsum<T>{}); });
    case Scan::Product:
      return with_type(ArithmeticTypes{}, call.dtype, [&]<class T>() { run(Cumprod<T>{}); });
    case Scan::Max:
      return with_type(OrderedTypes{}, call.dtype, [&]<class T>() { run(Cumextreme<T, true>{}); });
    case Scan::Min:
      return with_type(OrderedTypes{}, call.dtype, [&]<class T>() { run(Cumextreme<T, false>{}); });
    case Scan::LogSumExp:
      return with_type(FloatingTypes{}, call.dtype, [&]<class T>() { run(Logcumsumexp<T>{}); });
  }
}

}  // namespace dimwise::DIMWISE_TARGET
