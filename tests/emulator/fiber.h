// Switching between stacks with POSIX calls alone, and telling the sanitizers about it.
#pragma once

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstddef>
#include <cstdint>
#include <new>

#ifdef SIMT_ASAN
#include <sanitizer/common_interface_defs.h>
#elif defined(SIMT_TSAN)
#include <sanitizer/tsan_interface.h>
#endif

namespace simt {

class Fiber {
 public:
  // Stands for whichever thread switches away from it.
  Fiber() = default;

  // `main` must begin with arrive(), and never return.
  explicit Fiber(void (*main)()) : started_(false), stack_size_(kStackBytes) {
    void* const memory = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, kGuardBytes, PROT_NONE) != 0)
      throw std::bad_alloc();
    getcontext(&context_);
    stack_ = context_.uc_stack.ss_sp = static_cast<char*>(memory) + kGuardBytes;
    // Staggered, or the tops of all the stacks would share their cache sets.
    static size_t made = 0;
    context_.uc_stack.ss_size = kStackBytes - made++ % 64 * 64;
    makecontext(&context_, main, 0);
#ifdef SIMT_TSAN
    tsan_ = __tsan_create_fiber(0);
#endif
  }
  Fiber(const Fiber&) = delete;

  void switch_to(Fiber& next) {
#ifdef SIMT_ASAN
    void* fake_stack = nullptr;
    previous_ = this;
    __sanitizer_start_switch_fiber(&fake_stack, next.stack_, next.stack_size_);
    swapcontext(&context_, &next.context_);
    arrive(fake_stack);
#elif defined(SIMT_TSAN)
    tsan_ = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(next.tsan_, __tsan_switch_to_fiber_no_sync);
    swapcontext(&context_, &next.context_);
#else
    // swapcontext makes a system call, so it serves only to start a fiber. The sanitizers cannot
    // follow a long jump between stacks.
    if (_setjmp(resume_) != 0) return;
    if (next.started_) _longjmp(next.resume_, 1);
    next.started_ = true;
    setcontext(&next.context_);
#endif
  }

  bool has_on_stack(const void* address) const {
    return uintptr_t(address) - uintptr_t(stack_) < stack_size_;
  }

  static void arrive([[maybe_unused]] void* fake_stack = nullptr) {
#ifdef SIMT_ASAN
    __sanitizer_finish_switch_fiber(fake_stack, &previous_->stack_, &previous_->stack_size_);
#endif
  }

 private:
  static constexpr size_t kStackBytes = 128 << 10, kGuardBytes = 64 << 10;
  static inline Fiber* previous_ = nullptr;

  [[maybe_unused]] bool started_ = true;
  const void* stack_ = nullptr;
  size_t stack_size_ = 0;
  [[maybe_unused]] void* tsan_ = nullptr;
  [[maybe_unused]] jmp_buf resume_{};
  ucontext_t context_{};
};

}  // namespace simt
