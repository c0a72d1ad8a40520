// What the client and the server say to each other. Both sides lay these structs out alike.
//
// A request is followed by its spans and then by their bytes. The reply is the bytes again, and
// whether the kernel found a label too large.
#pragma once

#include <unistd.h>

#include "core/kernels.h"

namespace dimwise::remote {

struct Request {
  int kind;  // of the call: its place in Calls
  int threads;
  size_t spans;
  Plan plan;  // with the client's addresses
  Parameter parameters[kMostParameters];
  alignas(8) char call[320];
};

template <class Call>
concept HasGroups = requires(Call call) { call.groups.steps; };

// Calls f(pointer, bytes) for each array that a call points to by itself.
template <class Call, class F>
void for_arrays(Call& call, const F& f) {
  const auto bounds = [&](auto& owner) {
    f(owner.starts, owner.length * 8), f(owner.ends, owner.length * 8);
  };
  const auto offsets = [&](auto& segments) { f(segments.offsets, (segments.groups + 1) * 8); };
  if constexpr (HasGroups<Call>) {
    f(call.groups.labels.data, call.groups.steps * size_of(call.groups.labels.dtype));
    f(call.groups.offsets, (call.groups.count + 1) * 8);
    f(call.groups.order, call.groups.steps * 8);
  } else if constexpr (requires { call.coverage; }) {
    f(call.coverage, sizeof(Coverage));
  } else if constexpr (std::is_same_v<Call, BoundedCall>) {
    bounds(call.ranges);
  } else if constexpr (std::is_same_v<Call, SlidingSelectCall>) {
    if (call.ranges) bounds(*call.ranges);
  } else if constexpr (std::is_same_v<Call, TappedCall>) {
    bounds(call.ranges);
  } else if constexpr (std::is_same_v<Call, WindowBoundsCall>) {
    const int64_t bytes = call.segments.length * 8;
    f(call.starts, bytes), f(call.ends, bytes), f(call.intervals, bytes);
    f(call.times.data, bytes), offsets(call.segments);
  } else if constexpr (std::is_same_v<Call, VaryingEwmCall>) {
    const int64_t length = call.segments.length, words = call.words * call.lines;
    offsets(call.segments), f(call.order, length * 8), f(call.intervals, length * 8);
    f(call.carry, words * 8), f(call.next_carry, words * 8), f(call.rate_gradients, call.lines * 8);
    f(call.other_gradient.data, call.lines * length * size_of(call.other_gradient.dtype));
  } else if constexpr (std::is_same_v<Call, TickCall>) {
    const int64_t row = call.lines * size_of(call.spec.dtype);
    f(call.inputs, call.steps * row), f(call.results, call.steps * row);
    f(call.ring, call.window * row), f(call.states, call.state_bytes());
  }
}

// Memory that one or more operands reach.
struct Span {
  char* begin;
  char* end;
};

// These return false once the other side has gone.
inline bool write_all(int file, const void* bytes, size_t count) {
  for (size_t done = 0; done < count;) {
    const ssize_t more = write(file, static_cast<const char*>(bytes) + done, count - done);
    if (more <= 0) return false;
    done += more;
  }
  return true;
}

inline bool read_all(int file, void* bytes, size_t count) {
  for (size_t done = 0; done < count;) {
    const ssize_t more = read(file, static_cast<char*>(bytes) + done, count - done);
    if (more <= 0) return false;
    done += more;
  }
  return true;
}

}  // namespace dimwise::remote
