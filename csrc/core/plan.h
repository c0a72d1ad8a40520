// The layout plan: a call's tensors as a few merged axes, the same for every device.
#pragma once

#include <cstdint>

#include "simd/dtype.h"

namespace dimwise {

inline constexpr int kMaxDims = 64;

// A call's tensors share this many slots in any mix: its inputs count up from the first, and its
// outputs down from the last. Each call says what its own are.
inline constexpr int kSlots = 6;
enum Slot : uint8_t {};
constexpr Slot input_slot(int k) { return Slot(k); }
constexpr Slot output_slot(int k) { return Slot(kSlots - 1 - k); }
inline constexpr Slot kInput = input_slot(0), kResult = output_slot(0);

struct Operand {
  void* data = nullptr;  // null in an unused slot
  DType dtype = DType::Bool;
  bool conjugated = false;
  bool negated = false;
  // Whether a cast of these float64 elements to a 16-bit float rounds once. Otherwise it rounds to
  // float32 first. torch's `.to()` has done both, and `dtype=` follows the installed release.
  bool rounds_once = false;
};

// Whether the operand's memory can be read or written directly as elements of `dtype`.
constexpr bool is_native(const Operand& operand, DType dtype) {
  return operand.dtype == dtype && !operand.conjugated && !operand.negated;
}

// One element of each operand, or the step from one to the next. In elements, not bytes.
struct Offsets {
  int64_t of[kSlots];

  constexpr int64_t operator[](int slot) const { return of[slot]; }
  // operator[] for a slot that is not a constant. On a GPU, a variable index would move `of` from
  // registers to memory.
  constexpr int64_t pick(Slot slot) const {
    if (slot == kInput) return of[kInput];
    if (slot == kResult) return of[kResult];
    return slot == input_slot(1) ? of[input_slot(1)] : of[input_slot(2)];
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

// An accumulator's slices can be cut into parts that separate calls take in, even on other
// machines. Its state then leaves the kernel as a few int64 words: an operand's offsets lead to the
// first, and the others follow in memory. Words that the state does not fill are left as they were.
// The engines of groups lay their states out as core/groups.h says.
enum class Phase : uint8_t {
  Whole,      // from elements to results
  Measure,    // writes how many words a state has to kResult, one int64 on the host; needs no axes
  Summarise,  // from elements, of which there are some, to a state in kResult
  Merge,      // from states in kInput, in order along one axis of any size, to one in kResult
  Finish,     // a reduction: from a state in kInput to results. A scan: from elements and kCarry
};

// For each line, the state before its first element, and next in memory the one after its last.
inline constexpr Slot kCarry = input_slot(3);

// A map's parameters share the strides of one slot, which has no memory of its own. A reduction's
// are the statistics that it writes for backward, and have the strides of kResult.
inline constexpr Slot kSecondOperand = input_slot(1), kParameters = input_slot(2),
                      kThirdOperand = input_slot(3);
inline constexpr int kMostParameters = 8;

struct Parameter {
  Operand operand;
  double otherwise = 0;    // The value to use if the operand has no data.
  bool is_single = false;  // it has one value for all slices
};

// Which elements count, for a reduction that takes no other weights.
inline constexpr Slot kMask = input_slot(1);
// An accumulator that gives indices finds them as the offsets of this slot, which has no memory.
inline constexpr Slot kPositions = input_slot(2);

struct Plan {
  Operand operands[kSlots];
  const Parameter* parameters = nullptr;  // null, or kMostParameters of them
  Slot parameter_strides = kParameters;
  Axes kept;   // independent slices
  Axes along;  // the reduced dims, or the one dim of a scan or stencil
  Phase phase = Phase::Whole;
  int64_t length = 0;  // the elements in a slice, counting all of its parts
  // Asks a CPU scan not to cut lines, which would take a second pass.
  bool keeps_lines_whole = false;
  int64_t first_position = 0;  // The position of this part's first element in its slice.

  bool has(Slot slot) const { return operands[slot].data != nullptr; }
  // Makes the one dim run from its end to its start.
  void reverse();
  // If every operand is natively of the complex `dtype`, makes the real and imaginary parts into
  // slices of their own, and `dtype` real. An op that only adds and subtracts gives the same
  // results.
  void split_complex(DType& dtype);
};

// Whether a reduction's kInput holds states.
inline bool reads_states(const Plan& plan) {
  return plan.phase == Phase::Merge || plan.phase == Phase::Finish;
}

// The first branch avoids a division: a small call plans with a dozen of these, and older
// processors divide slowly.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a <= b ? a > 0 : (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace dimwise
