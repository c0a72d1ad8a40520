// Takes a tile of rows along each row, for an accumulator that can take its plain steps across the
// lanes of a vector (core/plain_scan.h). That spares the transposition, which costs more than such
// steps do. Any other tile of the same rows is still transposed.
#pragma once

#include "core/plain_scan.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

// In a shorter tile, the few steps at each row's ends that fill no vector would cost too much.
inline constexpr int64_t kFewestStepsAcross = 128;

// The same elements, with the rows as steps and each row's elements as lanes.
inline Box along_rows(const Box& tile) { return {tile.corner, tile.inner, kUnitAxis, tile.steps}; }

// Whether a row's elements are finite, and so small that a tile's sum cannot overflow.
template <class T>
DIMWISE_INLINE bool is_ordinary_row(const T* row, int64_t length) {
  using V = Vec<T>;
  constexpr int64_t kWidth = width_of<V>;
  V even = abs(load<V>(row + length - 2 * kWidth)), odd = abs(load<V>(row + length - kWidth));
  for (int64_t i = 0; i + 2 * kWidth <= length; i += 2 * kWidth)
    even = even + abs(load<V>(row + i)), odd = odd + abs(load<V>(row + i + kWidth));
  return all(even + odd < V(T(sizeof(T) == 8 ? 0x1p960 : kInfinity)));
}

// `Place` is the accumulator's cursor or its state. Only a cursor gives results.
template <class A, class Place>
struct PlainRows {
  using T = ElementOf<A>;
  static constexpr bool kGivesResults = std::is_same_v<Place, CursorOf<A>>;

  DIMWISE_INLINE static void advance(const A& accumulator, Place& place, double x) {
    if constexpr (kGivesResults) {
      step(accumulator, place, x);
    } else {
      accumulator.add(place, x);
    }
  }

  // Whether every row can go across from its second step at the latest.
  DIMWISE_HOT_LOOP static bool can_take(const A& accumulator, const auto& places,
                                        const Tile<const T> from, const Box& rows) {
    for (int64_t r = 0; r < rows.steps.size; ++r) {
      const T* const row = from.data + r * from.pitch;
      if (!is_ordinary_row(row, rows.inner.size)) return false;
      Place place = places.template get<double>(r);
      if (accumulator.can_step_across(place)) continue;
      advance(accumulator, place, *row);
      if (!accumulator.can_step_across(place)) return false;
    }
    return true;
  }

  DIMWISE_HOT_LOOP static void take(const A& given, const auto& places, const Tile<const T> from,
                                    [[maybe_unused]] const Tile<T> to, const Box& rows) {
    const A accumulator = given;
    const int64_t length = rows.inner.size, lead = length * int64_t{sizeof(T)};
    for (int64_t r = 0; r < rows.steps.size; ++r) {
      const T* const row = from.data + r * from.pitch;
      [[maybe_unused]] T* const results = to.data + r * to.pitch;
      Place place = places.template get<double>(r);
      int64_t i = 0;
      const auto step_alone = [&] {
        advance(accumulator, place, row[i]);
        if constexpr (kGivesResults) store(results + i, output_at<0, double>(accumulator, place));
        ++i;
      };
      if (!accumulator.can_step_across(place)) step_alone();
      accumulator.step_plainly_across(place, [&](const auto& step_vector) {
        const int64_t first = i;
        for (; i + width_of<Doubles> <= length; i += width_of<Doubles>) {
          fetch(row + i, lead);
          [[maybe_unused]] const Doubles found = step_vector(load<Doubles>(row + i));
          if constexpr (kGivesResults) fetch(results + i, lead), store(results + i, found);
        }
        return i - first;
      });
      while (i < length) step_alone();  // NOLINT(bugprone-infinite-loop): it advances i.
      places.template set<double>(r, place);
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
