// What the client and the server say to each other. Both sides lay these structs out alike.
//
// A request is followed by its spans and then by their bytes. The reply is the bytes again.
#pragma once

#include <unistd.h>

#include "core/context.h"

namespace dimwise::remote {

enum class Family : uint8_t { Reduce, Scan, Diff, Gradient, Map };

struct Request {
  Family family;
  int threads;
  size_t spans;
  Plan plan;  // with the client's addresses
  ReduceCall reduce;
  ScanCall scan;
  DiffCall diff;
  GradientCall gradient;
  MapCall map;
};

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
