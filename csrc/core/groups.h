// Describes the groups of a call to its kernel, and cuts their sorted steps into the CPU's parts
// of equal work.
#pragma once

#include <algorithm>
#include <exception>

#include "core/plan.h"

namespace dimwise {

// An engine on the host throws this for a label that is out of range. It has touched nothing out of
// bounds.
struct LabelTooLarge : std::exception {};

// The value of a result that has too few elements, or is in no group. An integer result reads
// `whole`.
struct Filler {
  double real = 0;
  int64_t whole = 0;

  template <class Lane>
  constexpr Lane as() const {
    return std::is_integral_v<Lane> ? Lane(whole) : Lane(real);
  }
};

inline constexpr Filler kNoIndex{-1, -1};

// What `dtype=` does to an element, where the one cast to a kernel's type would not.
enum class Recast : uint8_t { None, ToHalf, ToBFloat16, ToFloat, NanToZero, NanToOne };

// A part covers positions [begin, end). These are either one piece of a long group, or else run to
// the end of groups [first, last). Group `first` has had `earlier` pieces, in the parts just before
// this one.
struct GroupPart {
  int64_t first, last, begin, end, earlier;

  constexpr bool is_piece() const { return first == last && begin < end; }
  // One past the last group that it touches.
  constexpr int64_t past() const { return last + is_piece(); }
};

// The steps are numbered along the plan's `along` axes, the first fastest. A position is a step's
// place once they are sorted by group.
struct Groups {
  // A plan's other slots have an element for each step. These and a reduction's kResult have one
  // for each group, in each of several layers: the words of a state, or the parameters of a map.
  static constexpr Slot kStates = input_slot(2), kPerGroup = input_slot(3);

  int64_t count = 0, steps = 0;
  Operand labels{};                  // Contiguous. A call has these, or offsets, or both.
  const int64_t* offsets = nullptr;  // count + 1 positions; a GPU checks them as it reads them
  const int64_t* order = nullptr;    // The step at each position, or null if they are the same.
  bool reverse = false;              // If set, groups and positions are numbered from the end.
  Recast recast = Recast::None;      // It applies to kInput.
  Offsets stride{}, layer_stride{};
  // For Phase::Finish, how many parts of the tensor come before a group's results. A reduction has
  // their states in kStates. A scan has them in kCarry, followed by that of its own part.
  int64_t stacked = 0;

  constexpr int64_t start(int64_t group) const {
    return reverse ? steps - offsets[count - group] : offsets[group];
  }
  // For selection, where a whole slice is one group, which has no offsets.
  constexpr int64_t start_or_end(int64_t group) const {
    return offsets ? start(group) : group * steps;
  }
  constexpr int64_t size(int64_t group) const {
    return start_or_end(group + 1) - start_or_end(group);
  }
  constexpr int64_t step_at(int64_t position) const {
    if (reverse) position = steps - 1 - position;
    return order ? order[position] : position;
  }

  // An empty group is as much work as a step.
  constexpr int64_t work() const { return steps + count + 1; }

  // The last group from `low` on with measure(group) <= target, or `low`.
  template <class F>
  constexpr int64_t search(int64_t low, int64_t target, const F& measure) const {
    for (int64_t high = count; low < high;) {
      const int64_t middle = high - (high - low) / 2;
      measure(middle) <= target ? low = middle : high = middle - 1;
    }
    return low;
  }

  // Part `index` of ceil_div(work(), length). Each has less than twice `length` of work. A cut
  // moves back to the start of its group, or to a multiple of `length` from there, so short groups
  // stay whole. This is always inlined, so that the linker cannot give one instruction set the copy
  // of another.
  [[gnu::always_inline]] constexpr GroupPart part(int64_t index, int64_t length) const {
    const auto work_before = [this](int64_t group) { return start(group) + group; };
    const int64_t from = index * length, first = search(0, from, work_before);
    const int64_t last = search(first, from + length, work_before);
    if (first == count || from + length <= work_before(0)) return {};
    const int64_t earlier = std::max<int64_t>(from - work_before(first), 0) / length;
    const int64_t begin = start(first) + earlier * length;
    if (first < last) return {first, last, begin, start(last), earlier};
    return {first, last, begin, from < work_before(0) ? begin : begin + length, earlier};
  }
};

}  // namespace dimwise
