// Maps the huge pages of a new result ahead of the threads that write it. If several threads fault
// on one unmapped huge page together, the kernel clears a page for each, and discards all but one.
// So where threads move through a result side by side, one of them maps the next page in advance.
#pragma once

#include "core/plan.h"

namespace dimwise::DIMWISE_TARGET {

// The threads of a call share one PageMapper. It never reads or writes the result's elements.
class PageMapper {
 public:
  PageMapper(const Plan& plan, Slot slot);

  // A thread calls this before it writes at `address`. If the next unclaimed page is at most two
  // pages ahead, the thread claims and maps it.
  void reach(const void* address);

 private:
  char* next_ = nullptr;  // The first page that no thread has claimed.
  char* last_ = nullptr;
};

}  // namespace dimwise::DIMWISE_TARGET
