// Staging for an engine that moves along some lines, and reads a step more than once. It gives a
// loop one operand as steps of adjacent lanes, of which there are at least a vector. So a loop
// needs no scalar form: where the lanes are not whole vectors, its last vector overlaps the one
// before.
#pragma once

#include "cpu/memory/stage.h"
#include "cpu/memory/workspace.h"

namespace dimwise::DIMWISE_TARGET {

// Steps of adjacent lanes in memory. `data` points at step `first`.
struct Strip {
  void* data;
  int64_t pitch, first;

  template <class T>
  DIMWISE_INLINE T* at(int64_t step, int64_t lane) const {
    return static_cast<T*>(data) + (step - first) * pitch + lane;
  }
};

// Calls f(number, lane) with each vector that covers the lanes, and its first lane.
template <class V, class F>
DIMWISE_INLINE void for_vectors(int64_t lanes, const F& f) {
  constexpr int64_t kWidth = width_of<V>;
  for (int64_t v = 0; v * kWidth < lanes; ++v) f(v, min(v * kWidth, lanes - kWidth));
}

inline Box steps_of(Box lines, int64_t begin, int64_t end) {
  lines.corner.advance(lines.steps.stride, begin);
  lines.steps.size = end - begin;
  return lines;
}

class BumpAllocator;

class StagedLines {
 public:
  // The buffer holds `steps` steps of up to `lanes` lanes, for vectors of `width` lanes.
  void reserve(const Plan& plan, Slot slot, DType dtype, int64_t steps, int64_t lanes, int width,
               BumpAllocator& allocator);

  // Begins new lines. They are used in place if they have the loop's layout, and `may_be_direct`.
  void start(const Box& lines, bool may_be_direct = true);
  bool is_direct() const { return is_direct_; }

  // Returns steps [begin, end). Those that the previous call staged are not copied again.
  Strip read(int64_t begin, int64_t end);

  // Returns where the loop should write the steps from `begin` on. Call commit() once it has.
  Strip target(int64_t begin);
  // Writes the steps before `end`. Those from `shared_end` on belong only to the last inner lane.
  // With `room` for scratch, it uses non-temporal stores where it can.
  void commit(int64_t end, int64_t shared_end, char (*room)[kMostStreamed]) const;

 private:
  View view_of(const Box& box) const { return View::of(*plan_, slot_, box); }
  char* at(int64_t step) const { return buffer_ + (step - begin_) * pitch_ * size_of(dtype_); }
  View staged(int64_t step) const { return {{at(step), dtype_}, pitch_, lines_.inner.size, 1}; }

  const Plan* plan_;
  Slot slot_;
  DType dtype_;
  int width_;
  int64_t elements_;
  char* buffer_;
  Box lines_;
  bool is_direct_;
  int64_t pitch_, begin_, end_;
};

// Cuts a thread's workspace into buffers, which last as long as this does.
class BumpAllocator {
 public:
  BumpAllocator() = default;
  BumpAllocator(const BumpAllocator&) = delete;
  ~BumpAllocator() { trim_workspace(); }

  // Calls f(*this) twice: first to add up the sizes, and then to hand out the memory.
  template <class F>
  void lay_out(const F& f) {
    f(*this);
    memory_ = static_cast<char*>(workspace(std::exchange(used_, 0)));
    f(*this);
  }

  char* take(int64_t bytes) {
    char* const piece = memory_ ? memory_ + used_ : nullptr;
    used_ += (bytes + kCacheLine - 1) & -kCacheLine;
    return piece;
  }

 private:
  char* memory_ = nullptr;
  int64_t used_ = 0;
};

// Prefetches the operands of a loop's next batch of steps, at the rate at which it uses this one's.
class Lookahead {
 public:
  void clear() { count_ = 0; }
  // Adds an operand's elements in a box. The loop's vectors have `width` lanes.
  void expect(const Plan& plan, Slot slot, const Box& box, int width);
  // The loop calls this for every `steps` steps of one vector.
  DIMWISE_INLINE void advance(int64_t steps) {
    if (count_ > 0) fetch(steps);
  }

 private:
  void fetch(int64_t steps);

  struct Upcoming {
    Prefetcher memory;
    int64_t bytes;  // for each step of a vector
  };
  int count_ = 0;
  Upcoming upcoming_[kSlots + 2];  // A window reads each input at two places.
};

// Where a loop writes a few steps of one vector of lanes. If `line_buffer` is given, the results
// wait there until they fill a cache line for each step, and then leave by non-temporal stores. So
// writing overlaps with the arithmetic, which it would not if a whole batch were copied out.
template <class T, class V>
class TileWriter {
 public:
  static constexpr int64_t kWidth = width_of<V>, kGroup = kWidth * sizeof(T) < kCacheLine
                                                              ? kCacheLine / sizeof(T)
                                                              : kWidth;

  DIMWISE_INLINE TileWriter(const Strip& to, int64_t first, int64_t lane, void* line_buffer)
      : to_(to.at<T>(first, lane)),
        to_pitch_(to.pitch),
        place_(line_buffer ? lane & (kGroup - 1) : -1),
        data_(line_buffer ? static_cast<T*>(line_buffer) + place_ : to_),
        pitch_(line_buffer ? kGroup : to_pitch_) {}

  DIMWISE_INLINE T* at(int64_t k) const { return data_ + k * pitch_; }

  DIMWISE_INLINE void finish(int64_t steps) const {
    if (place_ != kGroup - kWidth) return;
    for (int64_t k = 0; k < steps; ++k) {
      DIMWISE_UNROLL
      for (int64_t i = -place_; i < kWidth; i += kRegisterBytes / sizeof(T))
        native::stream(to_ + k * to_pitch_ + i, read_packed<native::Floats>(at(k) + i));
    }
  }

 private:
  T* to_;
  int64_t to_pitch_, place_;
  T* data_;
  int64_t pitch_;
};

// The most bytes that a TileWriter's buffer takes for a step.
inline constexpr int64_t kLineBufferBytes = 2 * kCacheLine;

// Whether these lines of a result are whole cache lines of `dtype`, as a TileWriter streams them.
bool is_whole_cache_lines(const Plan& plan, DType dtype, const Box& lines, int width);

}  // namespace dimwise::DIMWISE_TARGET
