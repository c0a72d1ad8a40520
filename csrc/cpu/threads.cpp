// Implements parallel_for() on top of torch's thread pool, with a simple form of work stealing.
#include "cpu/threads.h"

namespace dimwise::DIMWISE_TARGET {

void parallel_for(Context& context, int64_t count, int64_t elements, RangeFunction body) {
  // Shares are small enough to make up for a slow thread, and few enough for their flags to fit on
  // the stack.
  constexpr int64_t kSharesPerThread = 32, kMostShares = 1024;
  if (count == 1) return body(0, 1);
  const int64_t grain = ceil_div(kElementsPerThread, max(elements, int64_t{1}));
  if (count < 2 * grain || context.threads() == 1) return body(0, count);

  const int64_t shares = min(count / grain, min(kSharesPerThread * context.threads(), kMostShares));
  bool taken[kMostShares] = {};
  const auto try_share = [&](int64_t share) {
    if (__atomic_test_and_set(&taken[share], __ATOMIC_RELAXED)) return false;
    body(count * share / shares, count * (share + 1) / shares);
    return true;
  };
  auto work = [&](int64_t begin, int64_t end) {
    for (int64_t share = begin; share < end; ++share) try_share(share);
    // Steal backwards from the preceding thread's last share, until one is already taken.
    for (int64_t share = begin; try_share(share = (share + shares - 1) % shares);) {
    }
  };
  const auto call = [](int64_t begin, int64_t end, void* closure) {
    (*static_cast<decltype(work)*>(closure))(begin, end);
  };
  context.parallel_for(shares, 1, call, &work);
}

}  // namespace dimwise::DIMWISE_TARGET
