// Threads that reach an unmapped huge page together each clear one, and all but one in vain. Where
// they move through a result abreast, they take turns to map the page ahead instead.
#pragma once

#include "core/plan.h"

namespace dimwise::DIMWISE_TARGET {

// Shared by the threads of a call. It never touches the result, which they are writing.
class PageMapper {
 public:
  PageMapper(const Plan& plan, Slot slot);

  // A thread is about to write there.
  void reach(const void* address);

 private:
  char* next_ = nullptr;  // the first page that no thread has claimed
  char* last_ = nullptr;
};

}  // namespace dimwise::DIMWISE_TARGET
