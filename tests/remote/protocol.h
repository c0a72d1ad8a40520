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
concept HasGroups = requires(Call call) { call.groups; };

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
