// For tools/cuda_budget: runs some blocks of a launch, and records what each thread does. GCC must
// compile the kernels with frame pointers, and with a hook at each basic block and each access.
#pragma once

#include <cstdint>

namespace simt {

// A call, a basic block or an access, as reached through one chain of calls. Site 0 is the root.
struct Site {
  uint32_t caller;
  uint32_t place;    // in this library's code
  uint32_t* visits;  // by thread, numbered through the sample; null for a call
};

// To global memory, of at most 16 bytes. A warp's accesses with one site and turn are a request.
struct Access {
  uint64_t address;
  uint32_t site, thread, turn;
  uint16_t bytes, is_store;
};

// It lasts until the next launch.
struct Trace {
  const Site* sites;
  const Access* accesses;
  uint64_t site_count, access_count;
};

using Runner = void (*)(const void* job);

// A kernel's parameters are not in global memory, so their copying is not traced.
template <class Job>
[[gnu::no_sanitize_address]] void pass_job(void (*kernel)(Job), const void* job) {
  kernel(*static_cast<const Job*>(job));
}
template <auto Kernel>
void run(const void* job) {
  pass_job(Kernel, job);
}

extern "C" [[gnu::visibility("default")]] Trace trace(Runner runner, const void* job,
                                                      unsigned blocks, unsigned threads,
                                                      unsigned shared_bytes, const unsigned* sample,
                                                      unsigned sample_size);

}  // namespace simt
