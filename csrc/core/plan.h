// The layout plan: a call's tensors as a few merged axes, the same for every device.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace dimwise {

inline constexpr int kMaxDims = 64;

// Where each of a call's tensors sits in a plan.
enum Slot : uint8_t {
  kInput,
  kResult,
  kSecondResult,
  kSecondInput,
  kThirdInput,
  kThirdResult,
  kSlots,
};

inline constexpr Slot kResultSlots[] = {kResult, kSecondResult, kThirdResult};
// A reduction that gives indices has no second input. That slot's strides number its elements.
inline constexpr Slot kPosition = kSecondInput;

struct Operand {
  void* data = nullptr;  // null in an unused slot
  DType dtype = DType::Bool;
  bool conjugated = false;
  bool negated = false;
};

// Whether its memory can be used as it is for elements of `dtype`.
constexpr bool is_native(const Operand& operand, DType dtype) {
  return operand.dtype == dtype && !operand.conjugated && !operand.negated;
}

// One element of each operand, or the step from one to the next. In elements, not bytes.
struct Offsets {
  int64_t of[kSlots];

  constexpr int64_t operator[](int slot) const { return of[slot]; }
  // For a variable input: on a GPU, indexing by one would move `of` to memory.
  constexpr int64_t pick(Slot slot) const {
    if (slot == kInput) return of[kInput];
    if (slot == kResult) return of[kResult];
    return slot == kSecondInput ? of[kSecondInput] : of[kThirdInput];
  }
  constexpr void advance(const Offsets& stride, int64_t steps) {
    for (int slot = 0; slot < kSlots; ++slot) of[slot] += steps * stride.of[slot];
  }
};

// A position along the dim, in one of the inputs.
struct Tap {
  Slot slot;
  int64_t position;
};

struct Axis {
  int64_t size;
  Offsets stride;
};

inline constexpr Axis kUnitAxis{1, {}};

// Axes that are walked together, the input's fastest first.
class Axes {
 public:
  // User-provided, so that the unused entries are never cleared or copied.
  Axes() {}  // NOLINT(modernize-use-equals-default)
  Axes(const Axes& other);
  Axes& operator=(const Axes& other);

  int rank() const { return rank_; }
  const Axis& operator[](int i) const { return axes_[i]; }
  Axis& operator[](int i) { return axes_[i]; }
  void push(const Axis& axis) { axes_[rank_++] = axis; }

  int64_t count() const;
  Offsets offsets(int64_t index) const;
  // Removes and returns axis i. There being no such axis, returns a unit axis.
  Axis take(int i);
  // The axis on which `slot` moves least, or -1 if it moves less on `rival`.
  int faster_than(const Axis& rival, Slot slot) const;
  // Puts the input's fastest axis first.
  void sort();
  // Drops unit axes, and joins neighbours that every operand walks as one.
  void join();

 private:
  int rank_ = 0;
  Axis axes_[kMaxDims];
};

// How far apart an operand's elements are along an axis. An axis that it does not move on counts
// as the farthest, since there is nothing to gain from walking it first.
int64_t spacing(const Axis& axis, Slot slot);

struct Plan {
  Operand operands[kSlots];
  Axes kept;   // independent slices
  Axes along;  // the reduced dims, or the one dim of a scan or stencil

  bool has(Slot slot) const { return operands[slot].data != nullptr; }
  // Makes the one dim run from its end to its start.
  void reverse();
  // Where every operand is plainly of the complex `dtype`, makes the two parts into slices of their
  // own, and `dtype` real. That is the same to an op that only adds and subtracts.
  void split_complex(DType& dtype);
};

// A small call plans with a dozen of these, and older processors divide slowly.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a <= b ? a > 0 : (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace dimwise
