// An allocator for large CPU results. It takes a size, and returns memory aligned to a huge page,
// from a small cache of freed blocks if one of them fits, and otherwise from mmap.
#include "glue/memory/large_results.h"

#include <c10/core/CPUAllocator.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <atomic>
#include <cstdlib>

#include "core/context.h"
#include "glue/memory/memory_limit.h"

namespace dimwise {
namespace {

// malloc recycles blocks below this size, but maps each larger one afresh.
constexpr size_t kAlwaysMapped = 32 << 20;
constexpr size_t kWorthHugePages = 2 * kHugePage;

// This counter is incremented before and after each fork. A fork makes every page copy-on-write,
// and writing to such a page costs many times more than a fresh one, so older blocks are not
// reused.
constinit std::atomic<uint64_t> forks = 0;

// The header of a mapping. It lies just before the data, which starts on a huge page. If the data
// were not aligned, its two ends would take 512 small pages, which cost as much as 16 huge ones.
struct Block {
  void* mapping;
  size_t capacity;
  uint64_t forks_before;

  static Block* map(size_t capacity) {
    const uint64_t forks_before = forks;
    void* const mapping = mmap(nullptr, capacity + kHugePage, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    const size_t lead = kHugePage - reinterpret_cast<uintptr_t>(mapping) % kHugePage;
    return new (static_cast<char*>(mapping) + lead - sizeof(Block))
        Block{mapping, capacity, forks_before};
  }
  void unmap() const { munmap(mapping, capacity + kHugePage); }
  bool has_seen_a_fork() const { return forks_before != forks; }
  void* data() { return this + 1; }
};

bool is_capped(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

const size_t kMostSpareBytes = memory_limit() / 16;

// Holds a few freed blocks for reuse. It uses no lock, so a child process cannot inherit one that
// is held.
class BlockCache {
 public:
  // Returns a cached block of exactly this capacity. If there is none, it unmaps all cached blocks
  // and returns null, so that they never add to the memory of the new block.
  Block* take(size_t capacity) {
    for (std::atomic<Block*>& slot : slots_) {
      Block* const block = slot.exchange(nullptr);
      if (block && block->capacity == capacity && !block->has_seen_a_fork()) return withdraw(block);
      if (Block* const displaced = block ? slot.exchange(block) : nullptr)
        withdraw(displaced)->unmap();
    }
    drop();
    return nullptr;
  }

  void drop() {
    for (std::atomic<Block*>& slot : slots_) {
      if (Block* const block = slot.exchange(nullptr)) withdraw(block)->unmap();
    }
  }

  // Caches a freed block, or unmaps it if it cannot be kept.
  void give(Block* block) {
    // Under a limit on address space, a cached block could make another allocation fail.
    const bool fits = (bytes_ += block->capacity) <= most_bytes();
    if (fits && !block->has_seen_a_fork() && !is_capped(RLIMIT_AS) && !is_capped(RLIMIT_DATA) &&
        madvise(block->data(), block->capacity, MADV_FREE) == 0) {
      for (std::atomic<Block*>& slot : slots_) {
        Block* none = nullptr;
        if (slot.compare_exchange_strong(none, block)) return;
      }
    }
    withdraw(block)->unmap();
  }

 private:
  static size_t most_bytes() {
    const char* const setting = std::getenv("DIMWISE_SPARE_MEMORY");
    return setting && std::string_view(setting) == "0" ? 0 : kMostSpareBytes;
  }

  Block* withdraw(Block* block) {
    bytes_ -= block->capacity;
    return block;
  }

  std::atomic<Block*> slots_[4];
  std::atomic<size_t> bytes_;
};

constinit BlockCache spares{};

void note_fork() { ++forks, spares.drop(); }
[[maybe_unused]] const int kDropsSparesAtForks = pthread_atfork(note_fork, note_fork, note_fork);

class LargeAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    Block* block = nullptr;
    if (bytes >= kAlwaysMapped && bytes < INT64_MAX / 2) {
      const size_t capacity = round_up(int64_t(bytes), kHugePage);
      block = spares.take(capacity);
      if (!block) block = Block::map(capacity);
    }
    // torch's allocator takes over if mmap has failed, and reports a failure in its usual way.
    if (!block) return c10::GetCPUAllocator()->allocate(bytes);
    c10::profiledCPUMemoryReporter().New(block->data(), bytes);
    return {block->data(), block->data(), release, at::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* data) {
    c10::profiledCPUMemoryReporter().Delete(data);
    spares.give(static_cast<Block*>(data) - 1);
  }
};

}  // namespace

c10::Allocator* result_allocator(size_t bytes) {
  // The allocator is never destroyed, because tensors may outlive static objects.
  static auto* const large = new LargeAllocator;
  c10::Allocator* const usual = c10::GetCPUAllocator();
  return bytes >= kAlwaysMapped && usual == c10::GetDefaultCPUAllocator() ? large : usual;
}

void drop_spare_pages() { spares.drop(); }

void advise_huge_pages(const at::Tensor& result) {
  if (result.is_cpu() && result.nbytes() >= kWorthHugePages)
    advise_huge_pages(result.mutable_data_ptr(), result.nbytes());
}

void advise_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < kWorthHugePages) return;
  std::align(kHugePage, kHugePage, start, bytes);
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // A refusal is harmless.
#endif
}

}  // namespace dimwise
