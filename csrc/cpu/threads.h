// Takes a number of tasks and a function, and runs the tasks on torch's threads. Which thread runs
// which task never changes a result.
#pragma once

#include "core/context.h"
#include "cpu/memory/box.h"

namespace dimwise::DIMWISE_TARGET {

// Less work than this does not pay for waking another thread.
inline constexpr int64_t kElementsPerThread = 1 << 15;

// A non-owning reference to a function of (begin, end). It erases the function's type, so that
// parallel_for() is compiled only once.
class RangeFunction {
 public:
  template <class F>
  RangeFunction(const F& f)
      : closure_(&f), call_([](const void* closure, int64_t begin, int64_t end) {
          (*static_cast<const F*>(closure))(begin, end);
        }) {}

  void operator()(int64_t begin, int64_t end) const { call_(closure_, begin, end); }

 private:
  const void* closure_;
  void (*call_)(const void*, int64_t, int64_t);
};

// Calls body(begin, end) on shares of [0, count), where each task costs as much as `elements`
// elements. Each thread takes its own consecutive shares in order, and then helps a slower
// neighbour, starting from the end of that neighbour's shares.
void parallel_for(Context& context, int64_t count, int64_t elements, RangeFunction body);

}  // namespace dimwise::DIMWISE_TARGET
