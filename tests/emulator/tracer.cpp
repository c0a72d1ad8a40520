#include "emulator/tracer.h"

#include <algorithm>
#include <deque>
#include <vector>

#include "emulator/simt.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker and the compiler chose these names
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _end[];

namespace simt {
namespace {

constexpr size_t kWidestAccess = 16;

// What a frame pointer points at.
struct Frame {
  const Frame* caller;
  const char* resumes_at;
};

struct Call {
  const Frame* frame;
  uint32_t site;
};

std::vector<uint32_t> first_thread_of;  // by block
std::vector<std::vector<Call>> stacks;  // by thread
std::vector<Site> sites;
std::vector<std::vector<uint32_t>> sites_within;  // by site
std::deque<std::vector<uint32_t>> counters;
std::vector<Access> accesses;

uint32_t own_thread() { return first_thread_of[position.block.x] + position.thread.x; }

uint32_t site_at(uint32_t caller, const char* code) {
  const auto place = uint32_t(code - __ehdr_start);
  for (const uint32_t site : sites_within[caller]) {
    if (sites[site].place == place) return site;
  }
  sites.push_back({caller, place, nullptr});
  sites_within.emplace_back();
  return sites_within[caller].emplace_back(sites.size() - 1);
}

// Counts a visit to the site that called `hook`, and returns that site.
uint32_t visit(const void* hook) {
  const auto [frame, code] = *static_cast<const Frame*>(hook);
  // Every function starts with a hook, so the stack already has this one's caller.
  std::vector<Call>& stack = stacks[own_thread()];
  while (!stack.empty() && stack.back().frame <= frame) stack.pop_back();
  stack.push_back({frame, site_at(stack.empty() ? 0 : stack.back().site, frame->resumes_at)});

  const uint32_t site = site_at(stack.back().site, code);
  uint32_t*& visits = sites[site].visits;
  if (!visits) visits = counters.emplace_back(stacks.size()).data();
  ++visits[own_thread()];
  return site;
}

void record(const void* hook, const char* address, size_t bytes, bool is_store) {
  const bool is_constant = address >= __ehdr_start && address < _end;
  if (is_on_chip(address) || is_constant) return;
  for (size_t done = 0; done < bytes; done += kWidestAccess) {
    const uint32_t site = visit(hook), thread = own_thread();
    accesses.push_back({uintptr_t(address + done), site, thread, sites[site].visits[thread],
                        uint16_t(std::min(bytes - done, kWidestAccess)), is_store});
  }
}

}  // namespace

Trace trace(Runner runner, const void* job, unsigned blocks, unsigned threads,
            unsigned shared_bytes, const unsigned* sample, unsigned sample_size) {
  first_thread_of.resize(blocks);
  for (unsigned i = 0; i < sample_size; ++i) first_thread_of[sample[i]] = i * threads;
  stacks.assign(size_t{sample_size} * threads, {});
  sites.assign(1, {});
  sites_within.assign(1, {});
  counters.clear();
  accesses.clear();

  follow({});
  launch_sample({sample, sample_size}, {blocks, threads, shared_bytes}, [&] { runner(job); });
  return {sites.data(), accesses.data(), sites.size(), accesses.size()};
}

#define SIMT_HOOKS(suffix, bytes, ...)                                              \
  extern "C" void __asan_load##suffix(const char* at __VA_OPT__(, ) __VA_ARGS__) {  \
    record(__builtin_frame_address(0), at, bytes, false);                           \
  }                                                                                 \
  extern "C" void __asan_store##suffix(const char* at __VA_OPT__(, ) __VA_ARGS__) { \
    record(__builtin_frame_address(0), at, bytes, true);                            \
  }
SIMT_HOOKS(1_noabort, 1)
SIMT_HOOKS(2_noabort, 2)
SIMT_HOOKS(4_noabort, 4)
SIMT_HOOKS(8_noabort, 8)
SIMT_HOOKS(16_noabort, 16)
SIMT_HOOKS(N_noabort, bytes, size_t bytes)

extern "C" void __asan_handle_no_return() {}
extern "C" void __sanitizer_cov_trace_pc() { visit(__builtin_frame_address(0)); }

}  // namespace simt
// NOLINTEND(bugprone-reserved-identifier)
