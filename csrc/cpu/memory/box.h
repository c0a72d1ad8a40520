// The types that the CPU's engines use to address memory. A Box is a small three-dimensional part
// of a call, a View is one operand's elements in a box, and a Prefetcher prefetches them. copy()
// moves a box's elements from one view to another.
#pragma once

#include "core/plan.h"
#include "simd/lanes.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kCacheLine = 64;

// A loop walks a box's steps in order, with its outer x inner lanes side by side in vectors.
struct Box {
  Offsets corner;
  Axis steps, outer, inner;

  int64_t lanes() const { return outer.size * inner.size; }

  // Calls f(tile, next) on `length` steps at a time, where `next` is the tile to prefetch. For the
  // last tile, that is the start of `following`.
  template <class F>
  void for_tiles(int64_t length, const Box& following, const F& f) const {
    for (int64_t first = 0; first < steps.size; first += length) {
      const bool last = first + length >= steps.size;
      f(slice(first, length), last ? following.slice(0, length) : slice(first + length, length));
    }
  }

  // Returns the box of up to `count` steps that starts at step `first`.
  Box slice(int64_t first, int64_t count) const {
    Box part = *this;
    part.corner.advance(steps.stride, first);
    part.steps.size = min(count, steps.size - first);
    return part;
  }
};

// One operand's elements in a box.
struct View {
  Operand operand;              // Its `data` points at the box's corner.
  int64_t steps, outer, inner;  // These are strides, in elements.

  static View of(const Plan& plan, Slot slot, const Box& box) {
    return of(plan.operands[slot], slot, box);
  }
  // This overload serves an operand that has no slot of its own, but has the strides of `slot`.
  static View of(Operand operand, Slot slot, const Box& box) {
    operand.data = static_cast<char*>(operand.data) + box.corner[slot] * size_of(operand.dtype);
    return {operand, box.steps.stride[slot], box.outer.stride[slot], box.inner.stride[slot]};
  }
};

// Returns the words of one lane's saved state, at the box's first step. See Phase.
inline int64_t* saved_state_of(const Plan& plan, Slot slot, const Box& box, int64_t lane) {
  const View view = View::of(plan, slot, box);
  return static_cast<int64_t*>(view.operand.data) + lane / box.inner.size * view.outer +
         lane % box.inner.size * view.inner;
}

// Prefetches the cache line `bytes_on` bytes after `near`. The address need not be in any tensor.
DIMWISE_INLINE void fetch(const void* near, int64_t bytes_on) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the tensor
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(near) + bytes_on));
}

// Prefetches a box a little at a time, from inside the loop over an earlier box. Requesting the
// whole box at once would stall that loop, and then leave memory idle during the arithmetic. A
// default Prefetcher fetches nothing.
class Prefetcher {
 public:
  Prefetcher() = default;
  // Several long runs are left to the hardware, which follows them with less waste, unless the box
  // `is_copied` at once. The hardware could not overlap that with any arithmetic.
  static Prefetcher of(const Plan& plan, Slot slot, const Box& box, bool is_copied = false);

  // Returns a Prefetcher over all the memory from `offset` bytes after `address` on.
  static Prefetcher from(const void* address, int64_t offset) {
    Prefetcher ahead;
    ahead.at_ = reinterpret_cast<uintptr_t>(address) + offset;
    ahead.run_bytes_ = ahead.pitch_ = INT32_MAX;
    ahead.run_end_ = ahead.at_ + ahead.run_bytes_;
    return ahead;
  }

  Prefetcher moved(int64_t bytes) const {
    Prefetcher there = *this;
    there.at_ += bytes;
    there.run_end_ += bytes;
    return there;
  }

  // A loop that consumes `Bytes` in each step calls this at every step i, to prefetch at the same
  // rate.
  template <int Bytes>
  DIMWISE_INLINE void prefetch_step(int64_t i) {
    if (run_bytes_ == 0) return;
    if (Bytes < kCacheLine && i % ceil_div(kCacheLine, Bytes) != 0) return;
    if (Bytes > kCacheLine && at_ + Bytes < run_end_) [[likely]] {
      DIMWISE_UNROLL
      for (int line = 0; line < Bytes; line += kCacheLine) fetch(nullptr, int64_t(at_ + line));
      at_ += Bytes;
      return;
    }
    for (int line = 0; line < Bytes; line += kCacheLine) fetch_line();
  }

  // Prefetches the memory that holds the next `bytes` of elements, including any gaps between them.
  void fetch_for(int64_t bytes) {
    if (run_bytes_ == 0) return;
    for (int64_t done = 0; done < bytes * spread_; done += kCacheLine) fetch_line();
  }

 private:
  DIMWISE_INLINE void fetch_line() {
    fetch(nullptr, int64_t(at_));
    at_ += kCacheLine;
    if (at_ >= run_end_) {
      run_end_ += pitch_;
      at_ = run_end_ - run_bytes_;
    }
  }

  // The box is treated as runs of run_bytes_, which start pitch_ bytes apart.
  uintptr_t at_ = 0, run_end_ = 0;
  int64_t run_bytes_ = 0, pitch_ = 0;
  int64_t spread_ = 1;  // The stride within a run, in elements.
};

// Copies a box between views with any strides, and casts it to `to`'s dtype. A transposition or a
// gather takes long enough to hide a wait for memory, so it also advances `ahead`.
void copy(const View& to, const View& from, const Box& box, Prefetcher* ahead = nullptr);

}  // namespace dimwise::DIMWISE_TARGET
