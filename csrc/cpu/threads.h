// Sharing work among torch's threads. Who does which part never changes a result.
#pragma once

#include "core/context.h"
#include "cpu/memory/box.h"

namespace dimwise::DIMWISE_TARGET {

// Less work than this does not pay for waking another thread.
inline constexpr int64_t kElementsPerThread = 1 << 15;

// Calls body(begin, end) on shares of [0, count), where each item is `elements` of work.
// Each thread walks its own stretch of memory, then helps a slower neighbour from that one's end.
template <class Body>
void parallel_for(Context& context, int64_t count, int64_t elements, const Body& body) {
  constexpr int64_t kMostShares = 1024;
  if (count == 1) return body(0, 1);
  const int64_t grain = ceil_div(kElementsPerThread, max(elements, int64_t{1}));
  if (count < 2 * grain || context.threads() == 1) return body(0, count);

  const int64_t shares = min(count / grain, min(int64_t{32} * context.threads(), kMostShares));
  bool taken[kMostShares] = {};
  const auto try_share = [&](int64_t share) {
    if (__atomic_test_and_set(&taken[share], __ATOMIC_RELAXED)) return false;
    body(count * share / shares, count * (share + 1) / shares);
    return true;
  };
  auto work = [&](int64_t begin, int64_t end) {
    for (int64_t share = begin; share < end; ++share) try_share(share);
    for (int64_t share = begin; try_share(share = (share + shares - 1) % shares);) {
    }
  };
  const auto call = [](int64_t begin, int64_t end, void* closure) {
    (*static_cast<decltype(work)*>(closure))(begin, end);
  };
  context.parallel_for(shares, 1, call, &work);
}

// Threads that reach an unmapped huge page together each clear one, and all but one in vain. Where
// they move through a result abreast, they take turns to map the page ahead instead.
class PageMapper {
 public:
  PageMapper(const Plan& plan, Slot slot) {
    const Operand& result = plan.operands[slot];
    if (!result.data || plan.kept.count() * plan.along[0].size < kElementsPerThread) return;
    Offsets last = plan.kept.offsets(plan.kept.count() - 1);
    last.advance(plan.along[0].stride, plan.along[0].size - 1);
    char* const first = static_cast<char*>(result.data);
    next_ = first + (kHugePage - reinterpret_cast<uintptr_t>(first) % kHugePage);
    last_ = first + last[slot] * size_of(result.dtype);
  }

  void reach(const void* address) {
    char* page = __atomic_load_n(&next_, __ATOMIC_RELAXED);
    const int64_t lead = page - static_cast<const char*>(address);
    if (lead <= 0 || lead > 2 * kHugePage || page > last_) return;
    if (__atomic_compare_exchange_n(&next_, &page, page + kHugePage, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED)) {
      __atomic_fetch_or(static_cast<volatile char*>(page), 0,
                        __ATOMIC_RELAXED);  // a write that changes nothing
    }
  }

 private:
  char* next_ = nullptr;
  char* last_ = nullptr;
};

}  // namespace dimwise::DIMWISE_TARGET
