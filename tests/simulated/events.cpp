#include "simulated/events.h"

#include <c10/util/Type.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <atomic>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "emulator/simt.h"
#include "simulated/memory.h"

namespace simulated {
namespace {

void (*listener)(const Event*);
std::atomic<bool> counting = false;

std::string name_of(const void* code) {
  Dl_info found{};
  dladdr(code, &found);
  return found.dli_sname ? c10::demangle(found.dli_sname) : "a private function";
}

bool begin_kernel(const void* kernel, const simt::Grid& grid) {
  static thread_local std::map<const void*, std::string> names;
  const auto [known, is_new] = names.try_emplace(kernel);
  if (is_new) known->second = name_of(kernel);
  report({.kind = "kernel",
          .name = known->second.c_str(),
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

// The innermost functions of the product's library on this thread's stack, a line each.
extern "C" const char* callers_in_dimwise() {
  constexpr int kMostShown = 6, kLongestName = 120;
  static thread_local std::string callers;
  callers.clear();
  void* frames[256];
  int shown = 0;
  for (void* const code : std::span(frames, backtrace(frames, std::size(frames)))) {
    dl_find_object library{};  // much quicker than dladdr
    if (_dl_find_object(code, &library) != 0 ||
        !std::string_view(library.dlfo_link_map->l_name).ends_with("libdimwise.so")) {
      continue;
    }
    callers += "libdimwise: " + name_of(code).substr(0, kLongestName) + '\n';
    if (++shown == kMostShown) break;
  }
  return callers.c_str();
}

}  // namespace simulated
