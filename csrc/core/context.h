// What a kernel is given besides its plan: the threads and memory that it may use, and the options
// that several families' calls share.
//
// A kernel is `void run(const SomeCall&, const Plan&, Context&)`, in its family's kernel.cpp. The
// call is a plain struct in the family's call.h, whose `dtype` is the type that input elements are
// cast to before anything else. No plan that reaches a kernel has an empty result, and outputs
// after the first may be left out of a reduction's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/plan.h"
#include "simd/dtype.h"

namespace dimwise {

// For a scan whose accumulator has an identity.
struct ScanOptions {
  bool exclusive = false;
  bool skips_nan = false;
};

// Result t covers steps t + first to t + last, as far as they lie in an input of this `length`.
struct WindowBounds {
  int64_t first, last, length;

  constexpr int64_t size() const { return last - first + 1; }
  constexpr bool has(int64_t step) const { return uint64_t(step) < uint64_t(length); }
};

// Result t covers steps [starts[t], ends[t]) of an input that has as many steps as there are
// results.
struct StepRanges {
  static constexpr const char* kRule =
      "the bounds of windows must lie within the length, and never decrease";

  const int64_t *starts, *ends;
  int64_t length;
  int64_t longest;  // No window has more steps.

  constexpr bool is_valid(int64_t t) const {
    const bool follows = t == 0 || (starts[t - 1] <= starts[t] && ends[t - 1] <= ends[t]);
    return follows && 0 <= starts[t] && starts[t] <= ends[t] && ends[t] <= length;
  }
};

// The groups that a line is cut into. A step before the first offset, or from the last on, is in no
// group.
struct Segments {
  const int64_t* offsets;  // Null for one group of all steps.
  int64_t groups, length;
};

// A `dtype=` that loses digits of a map's input, to which each element is rounded first.
struct Narrowing {
  std::optional<DType> dtype{};
  bool keeps_nan = false;  // A complex NaN stays one, even if only its imaginary part was NaN.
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

}  // namespace dimwise
