// All that the ops ask of a device, and all that a device's kernels may ask in return.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "core/plan.h"

namespace dimwise {

// In every call, `dtype` is the type that input elements are cast to before anything else.

// What each gives is in the order of kResultSlots. Later results may be left out.
enum class Reduction : uint8_t {
  Variance,           // then the mean, and what its rounding lost; about kThirdInput, if present
  StandardDeviation,  // likewise
  Sum,
  Mean,
  Product,
  Min,  // then the maximum
  Max,
  ArgMin,  // then the value there
  ArgMax,
  CountNonzero,
  Any,
  All,
  Norm,
  LogSumExp,  // then one of the largest terms, and the result less that
};

// kSecondInput, if present, weights a sum, mean or variance.
struct ReduceCall {
  Reduction op;
  DType dtype;
  double parameter = 0;  // a variance's correction, or a norm's order
  bool skips_nan = false;
  bool analytic = false;  // a variance's weights say how reliable elements are, and not how many
  double rounding = 0;    // the relative error within which weights add up to the correction
};

enum class Scan : uint8_t {
  Sum,
  Product,
  Max,
  Min,
  LogSumExp,
  Shares,             // of each term, and of the terms before it, in a running sum of exponentials
  Recurrence,         // with factors in kSecondInput, starting from kThirdInput if present
  RecurrenceAdjoint,  // with factors in kSecondInput, and each result times kThirdInput
};

struct ScanCall {
  Scan op;
  DType dtype;
  bool exclusive = false;  // for Sum, Product and LogSumExp
  bool skips_nan = false;  // likewise
};

// Differences of kSecondInput, kInput and kThirdInput, laid end to end.
struct DiffCall {
  DType dtype;
  int64_t order;
  int64_t prepended;     // the length of kSecondInput
  int64_t length;        // the length of kInput
  bool negated = false;  // for an odd order
};

// With coordinates in kSecondInput, `spacing` is not used.
struct GradientCall {
  DType dtype;
  Complex<double> spacing;
  int edge_order;
  bool adjoint = false;  // applies the transpose of the op's matrix
};

// Elementwise, with parameters for each slice. They are stacked in kSecondInput, along a dim that
// has length 1 for the other operands.
enum class Map : uint8_t { Quotient, Affine, Softmax };

struct MapCall {
  Map op;
  DType dtype;
};

inline constexpr int64_t kHugePage = 2 << 20;

// Threads and memory, lent by torch for one call.
class Context {
 public:
  using Body = void (*)(int64_t begin, int64_t end, void* closure);

  // Shares [0, count) among the threads, at least `grain` to each. `body` may throw only
  // std::bad_alloc, and runs in the caller's floating-point mode.
  virtual void parallel_for(int64_t count, int64_t grain, Body body, void* closure) = 0;
  virtual int threads() = 0;
  // Device memory, aligned to 64 bytes, that lasts as long as the call. Not for use in a `Body`.
  virtual void* scratch(size_t bytes) = 0;
  // The cudaStream_t to launch on.
  virtual void* stream() = 0;

 protected:
  ~Context() = default;
};

// No plan that reaches a kernel has an empty result.
struct Kernels {
  void (*reduce)(const ReduceCall&, const Plan&, Context&);
  void (*scan)(const ScanCall&, const Plan&, Context&);
  void (*diff)(const DiffCall&, const Plan&, Context&);
  void (*gradient)(const GradientCall&, const Plan&, Context&);
  void (*map)(const MapCall&, const Plan&, Context&);
};

}  // namespace dimwise
