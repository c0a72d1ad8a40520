#include "simulated/memory.h"

#include <c10/util/Backtrace.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <csignal>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace simulated {
namespace {

constexpr size_t kArenaBytes = size_t{1} << 40;
constexpr size_t kAlignment = 512;  // as in torch's CUDA allocator
// The time that mprotect takes grows with the number of pages in use. So small blocks lie in huge
// pages, in the lower half of the arena, and large blocks give their pages back when freed.
constexpr size_t kLargeBlock = 32 << 20, kHalf = kArenaBytes / 2;

char* const arena = [] {
  void* const start =
      mmap(nullptr, kArenaBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  TORCH_CHECK(start != MAP_FAILED, "could not reserve addresses for the simulated device");
  madvise(start, kHalf, MADV_HUGEPAGE);
  return static_cast<char*>(start);
}();

std::recursive_mutex opening;
int open_depth = 0;

void protect(int access) {
  TORCH_CHECK(mprotect(arena, kArenaBytes, access) == 0, "could not protect the device's memory");
}

std::string touch;
struct sigaction earlier_handler;

// Notes who touched the memory and lets the access go on, so that one test fails and not the run.
// The next launch closes the memory again.
void on_fault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (!is_device_memory(info->si_addr)) return void(sigaction(SIGSEGV, &earlier_handler, nullptr));
  const std::scoped_lock lock(opening);
  if (touch.empty()) touch = c10::get_backtrace(2, 10);
  protect(PROT_READ | PROT_WRITE);
}

// Python's faulthandler can replace the handler at any time, so each allocation puts it back.
void catch_faults() {
  struct sigaction wanted{}, found{};
  wanted.sa_sigaction = on_fault;
  wanted.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &wanted, &found);
  if (found.sa_sigaction != on_fault) earlier_handler = found;
}

struct Allocation {
  void* start;
  size_t bytes;
};

// Blocks have sizes that are powers of two. A freed block is reused with its old contents.
class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    const c10::Device device(kType, 0);
    if (bytes == 0) return {nullptr, device};
    TORCH_CHECK_WITH(OutOfMemoryError, bytes < kArenaBytes, "the simulated device is full");
    const std::scoped_lock lock(mutex_);
    catch_faults();
    const size_t size =
        std::bit_ceil(std::max(bytes, zeroes_ ? size_t(getpagesize()) : kAlignment));
    std::vector<void*>& spare = spare_[size];
    if (spare.empty()) spare.push_back(new_block(size));
    void* const block = spare.back();
    spare.pop_back();
    requested_[block] = bytes;
    return {block, block, [](void* freed) { instance().release(freed); }, device};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    const OpenMemory open;
    default_copy_data(to, from, bytes);
  }

  // From now on each block is whole pages, which it gives back when it is freed.
  void zero_new_blocks() {
    const std::scoped_lock lock(mutex_);
    zeroes_ = true;
    spare_.clear();
  }

  // The last allocation that starts at or before `address`, or an empty one.
  Allocation find(void* address) {
    const std::scoped_lock lock(mutex_);
    const auto after = requested_.upper_bound(address);
    if (after == requested_.begin()) return {};
    return {std::prev(after)->first, std::prev(after)->second};
  }

  static Allocator& instance() {
    static auto& kept = *new Allocator;  // tensors may outlive static objects
    return kept;
  }

 private:
  bool gives_pages_back(size_t size) const { return zeroes_ || size >= kLargeBlock; }

  void* new_block(size_t size) {
    size_t& used = used_[gives_pages_back(size)];
    TORCH_CHECK_WITH(OutOfMemoryError, used + size <= kHalf, "the simulated device is full");
    void* const block = arena + gives_pages_back(size) * kHalf + std::exchange(used, used + size);
    sizes_[block] = size;
    return block;
  }

  void release(void* block) {
    const std::scoped_lock lock(mutex_);
    const size_t size = sizes_.at(block);
    if (gives_pages_back(size)) madvise(block, size, MADV_DONTNEED);
    spare_[size].push_back(block);
  }

  std::mutex mutex_;
  size_t used_[2]{};  // of each half
  bool zeroes_ = false;
  std::map<void*, size_t> sizes_, requested_;
  std::map<size_t, std::vector<void*>> spare_;
};

}  // namespace

c10::Allocator* allocator() { return &Allocator::instance(); }

bool is_device_memory(const void* address) {
  return uintptr_t(address) - uintptr_t(arena) < kArenaBytes;
}

void open_memory() {
  opening.lock();
  if (open_depth++ == 0) protect(PROT_READ | PROT_WRITE);
}

void close_memory() {
  if (--open_depth == 0) protect(PROT_NONE);
  opening.unlock();
}

extern "C" void hold_open(bool wanted) { wanted ? open_memory() : close_memory(); }
extern "C" void zero_new_memory() { Allocator::instance().zero_new_blocks(); }
extern "C" Allocation allocation_at(void* address) { return Allocator::instance().find(address); }

// The stack of the first touch by the host since the last call, or an empty string.
extern "C" const char* take_touch() {
  static std::string taken;
  const std::scoped_lock lock(opening);
  taken = std::exchange(touch, {});
  if (!taken.empty()) protect(PROT_NONE);
  return taken.c_str();
}

}  // namespace simulated
