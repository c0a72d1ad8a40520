// Describes a selection to its kernel. From the number of values and of NaN, it gives the rank that
// is wanted and the weight of the next one. NaN sorts last.
#pragma once

#include "core/plan.h"

namespace dimwise {

enum class Interpolation : uint8_t { Linear, Lower, Higher, Midpoint, Nearest };

// What a NaN does: it makes the result NaN, is left out, or counts as the highest value.
enum class NanRule : uint8_t { Wins, IsSkipped, IsHighest };

// A result lies `weight` of the way from one rank's value to that of the next.
struct Target {
  int64_t rank;  // or -1, if there are too few values
  double weight;
};

struct Ranking {
  // Each output may be left out. An index is of the first element that has the value.
  static constexpr Slot kValue = kResult, kLowIndex = output_slot(1), kHighIndex = output_slot(2),
                        kWeight = output_slot(3);
  // If `q` is a tensor, this has one for each layer of the outputs. The CPU takes only float64.
  static constexpr Slot kFractions = input_slot(1);

  DType dtype = DType::Double;  // float, double, or an integer one of 64 bits
  NanRule nan_rule = NanRule::Wins;
  Interpolation interpolation = Interpolation::Lower;
  int64_t layers = 1;
  double fraction = 0.5;
  // Bound on the relative error of a position: the rounding of `q`, and of its product by a count.
  double rounding = 0;
  int64_t rank = -1;   // If this is not negative, it takes the place of the fraction.
  int64_t fewest = 1;  // The fewest values that give a result.
  // The result where there are no values. The indices are then -1.
  double filler = __builtin_nan("");
  // Whether a result may be missing. If not, a slice that has only NaN gives its first.
  bool has_gaps = false;

  constexpr double fraction_of(const Operand (&operands)[kSlots], int64_t layer) const {
    const void* const given = operands[kFractions].data;
    return given ? static_cast<const double*>(given)[layer] : fraction;
  }

  // This is always inlined, so that the linker cannot give one instruction set the copy of another.
  [[gnu::always_inline]] constexpr Target target(int64_t count, int64_t nans, double q) const {
    const int64_t numbers = count - nans;
    const bool gives_nan = nan_rule == NanRule::Wins ? nans > 0 : numbers == 0;
    if (has_gaps && (gives_nan || numbers < fewest)) return {-1, 0};
    if (rank >= 0) return {rank, 0};
    if (gives_nan) return {count - 1, 0};

    // A GPU's assertion on `q` does not stop the other threads at once.
    double position = (q > 0 ? (q < 1 ? q : 1) : 0) * double(numbers - 1);
    if (rounding > 0) position = snapped(position);
    const auto low = int64_t(position);
    const double over = position - double(low);
    switch (interpolation) {
      case Interpolation::Linear:
        return {low, over};
      case Interpolation::Midpoint:
        return {low, over > 0 ? 0.5 : 0};
      case Interpolation::Higher:
        return {low + (over > 0), 0};
      case Interpolation::Nearest:
        return {low + (over > 0.5 || (over == 0.5 && low % 2 == 1)), 0};
      default:
        return {low, 0};
    }
  }

  // A position that is within its rounding error of exactly one rank is that rank. If it is near
  // no rank, it may still be the half-way point at which Nearest breaks a tie. A `q` too coarse to
  // tell two ranks apart is taken as exact.
  [[gnu::always_inline]] constexpr double snapped(double position) const {
    const auto low = double(int64_t(position));
    const double error = position * rounding, over = position - low;
    const bool may_be_low = over <= error, may_be_high = 1 - over <= error;
    if (may_be_low != may_be_high) return may_be_low ? low : low + 1;
    const bool is_a_tie = interpolation == Interpolation::Nearest && !may_be_low &&
                          over - 0.5 <= error && 0.5 - over <= error;
    return is_a_tie ? low + 0.5 : position;
  }

  // The value of a result whose target has no rank.
  constexpr double in_a_gap(int64_t count, int64_t nans) const {
    const bool is_empty = count == 0 || (nan_rule == NanRule::IsSkipped && nans == count);
    return is_empty ? filler : __builtin_nan("");
  }
};

// The inverse of a selection: how an element's place among others becomes its rank.
struct RankRule {
  enum Method : uint8_t { Average, Min, Max, First, Dense };  // What tied elements get.

  Ranking keys;  // Only its dtype, nan_rule and fewest are read.
  Method method = Average;
  bool is_share = false, descends = false;

  // Twice the rank of an element whose ties have the ranks `low` to `high`, by the first three
  // methods.
  template <class Ranks>
  [[gnu::always_inline]] constexpr Ranks doubled(const Ranks& low, const Ranks& high) const {
    return (method == Max ? high : low) + (method == Min ? low : high);
  }

  // The rank of a step's value in its window, which has `numbers` values and `nans` NaN. `below` of
  // those values are less than the step's own, and `through` are no greater. A step that lies
  // outside its window is ranked as if it had joined it.
  [[gnu::always_inline]] constexpr double in_window(int64_t below, int64_t through, int64_t numbers,
                                                    int64_t nans, bool is_inside) const {
    if (numbers < keys.fewest || (nans > 0 && keys.nan_rule == NanRule::Wins))
      return __builtin_nan("");
    through += !is_inside, numbers += !is_inside;
    const int64_t low = (descends ? numbers - through : below) + 1;
    const int64_t high = descends ? numbers - below : through;
    const double rank = double(doubled(low, high)) * 0.5;
    return is_share ? rank / double(numbers) : rank;
  }
};

// The inputs from which a kernel makes a selection's gradient: the two int64 indices and the weight
// that the selection wrote, and the gradient of its value.
struct TapSlots {
  static constexpr Slot kLow = input_slot(0), kHigh = input_slot(1), kWeight = input_slot(2),
                        kGrad = input_slot(3);
};

}  // namespace dimwise
