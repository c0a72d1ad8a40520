// Sharing work among torch's threads. Who does which part never changes a result.
#pragma once

#include "core/context.h"
#include "cpu/memory/box.h"

namespace dimwise::DIMWISE_TARGET {

// Less work than this does not pay for waking another thread.
inline constexpr int64_t kElementsPerThread = 1 << 15;

// A reference to a function of (begin, end), so that the sharing is compiled once for them all.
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

// Calls body(begin, end) on shares of [0, count), where each item is `elements` of work.
// Each thread walks its own stretch of memory, then helps a slower neighbour from that one's end.
void parallel_for(Context& context, int64_t count, int64_t elements, RangeFunction body);

}  // namespace dimwise::DIMWISE_TARGET
