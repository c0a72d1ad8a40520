// Keeps track of the part of a distributed tensor that the current call works on. See part.h.
#include "glue/autograd/part.h"

#include <c10/util/ScopeExit.h>

#include <utility>

namespace dimwise {
namespace {

thread_local const Part* current_part = nullptr;

}  // namespace

int64_t Part::length_along(const DimMask& dims) const {
  int64_t length = 1;
  for (const int64_t d : dims_in(dims, std::ssize(whole))) length *= whole[d];
  return length;
}

void Part::run(const Body& body) const {
  const auto restore =
      c10::make_scope_exit([outer = std::exchange(current_part, this)] { current_part = outer; });
  collectively(body);
}

const Part* Part::current() { return current_part; }

}  // namespace dimwise
