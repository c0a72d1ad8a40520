// All that the ops ask of a device, and all that a device's kernels may ask in return.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "core/plan.h"

namespace dimwise {

// In every call, `dtype` is the type that input elements are cast to before anything else.

enum class Reduction : uint8_t { Variance, StandardDeviation };

struct ReduceCall {
  Reduction op;
  DType dtype;
  double correction;
};

enum class Scan : uint8_t { Sum, Product, Max, Min, LogSumExp };

struct ScanCall {
  Scan op;
  DType dtype;
};

// Differences of kSecondInput, kInput and kThirdInput, laid end to end.
struct DiffCall {
  DType dtype;
  int64_t order;
  int64_t prepended;  // the length of kSecondInput
  int64_t length;     // the length of kInput
};

// With coordinates in kSecondInput, `spacing` is not used.
struct GradientCall {
  DType dtype;
  Complex<double> spacing;
  int edge_order;
};

// Threads and memory, lent by torch for one call.
class Context {
 public:
  using Body = void (*)(int64_t begin, int64_t end, void* closure);

  // Shares [0, count) among the threads, at least `grain` to each. `body` must not throw.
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
};

}  // namespace dimwise
