#include "simulated/events.h"

#include <c10/util/Type.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <string_view>

#include "emulator/simt.h"
#include "simulated/memory.h"

namespace simulated {
namespace {

void (*listener)(const Event*);
std::atomic<bool> counting = false;

Dl_info find(const void* code) {
  Dl_info found{"", nullptr, nullptr, nullptr};
  dladdr(code, &found);
  return found;
}

bool begin_kernel(const void* kernel, const simt::Grid& grid) {
  const char* const symbol = find(kernel).dli_sname;
  report({.kind = "kernel",
          .name = symbol ? c10::demangle(symbol).c_str() : "",
          .blocks = grid.blocks,
          .shared_bytes = grid.shared_bytes});
  open_memory();
  return !counting;
}

bool begin_clear(size_t bytes) {
  report({.kind = "clear", .name = "memset", .bytes_written = int64_t(bytes)});
  open_memory();
  return !counting;
}

}  // namespace

void report(const Event& event) { listener(&event); }
bool only_counts() { return counting; }

extern "C" void set_listener(void (*receiver)(const Event*)) { listener = receiver; }
extern "C" bool set_only_counts(bool wanted) { return counting.exchange(wanted); }

extern "C" const simt::Monitor* device_monitor() {
  static constexpr simt::Monitor kMonitor{begin_kernel, begin_clear, close_memory,
                                          is_device_memory};
  return &kMonitor;
}

// Whether a function of the product's library is on this thread's stack.
extern "C" bool is_called_from_dimwise() {
  void* frames[256];
  return std::any_of(frames, frames + backtrace(frames, std::size(frames)), [](const void* code) {
    dl_find_object found{};
    return _dl_find_object(const_cast<void*>(code), &found) == 0 &&
           std::string_view(found.dlfo_link_map->l_name).ends_with("libdimwise.so");
  });
}

}  // namespace simulated
