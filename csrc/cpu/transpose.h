// Transposition of a small matrix, in registers.
#pragma once

#include <utility>

#include "cpu/box.h"
#include "cpu/vec.h"

namespace dimwise::DIMWISE_TARGET {

// Interleaves the low or the high halves of each 16 bytes: one instruction on x86 and Arm.
template <int High, int K, class Row, int... I>
DIMWISE_INLINE Row interleave(Row a, Row b, std::integer_sequence<int, I...>) {
  constexpr int kLanes = sizeof...(I);
  return __builtin_shufflevector(a, b, (I / K * K + High * K / 2 + I % K / 2 + I % 2 * kLanes)...);
}

// Transposes `Squares` K x K squares that lie one under another, where K elements fill 16 bytes.
// Each register holds the same row of every square, so no shuffle crosses a 16-byte boundary.
template <int Squares, class T>
DIMWISE_INLINE void transpose_squares(T* to, int64_t to_pitch, const T* from, int64_t from_pitch) {
  constexpr int K = 16 / sizeof(T);
  constexpr std::make_integer_sequence<int, Squares * K> kLanes;
  Native<T, Squares * K> rows[K], mixed[K];
  DIMWISE_UNROLL
  for (int i = 0; i < K; ++i) {
    const auto top = read_packed<Native<T, K>>(from + i * from_pitch);
    if constexpr (Squares == 1) {
      rows[i] = top;
    } else {
      rows[i] = concatenate(top, read_packed<Native<T, K>>(from + (i + K) * from_pitch), kLanes);
    }
  }
  DIMWISE_UNROLL
  for (int round = 1; round < K; round *= 2) {
    DIMWISE_UNROLL
    for (int i = 0; i < K / 2; ++i) {
      mixed[2 * i] = interleave<0, K>(rows[i], rows[i + K / 2], kLanes);
      mixed[2 * i + 1] = interleave<1, K>(rows[i], rows[i + K / 2], kLanes);
    }
    DIMWISE_UNROLL
    for (int i = 0; i < K; ++i) rows[i] = mixed[i];
  }
  DIMWISE_UNROLL
  for (int i = 0; i < K; ++i) write_packed(to + i * to_pitch, rows[i]);
}

// Dense rows of two or three columns, a register of each column at a time. Returns the rows done.
template <int Columns, class T, int... I>
DIMWISE_INLINE int64_t split_columns(T* to, int64_t to_pitch, const T* from, int64_t rows,
                                     Lookahead& ahead, std::integer_sequence<int, I...>) {
  constexpr int K = sizeof...(I);
  int64_t r = 0;
  for (; r + K <= rows; r += K) {
    ahead.keep_pace<Columns * K * sizeof(T)>(r / K);
    const auto part = [&](int k) { return read_packed<Native<T, K>>(from + r * Columns + k * K); };
    const auto split = [&]<int C>() {
      const auto two = __builtin_shufflevector(part(0), part(1), ((I * Columns + C) % (2 * K))...);
      write_packed(to + C * to_pitch + r,
                   __builtin_shufflevector(two, part(Columns - 1),
                                           (I * Columns + C < 2 * K ? I : I * Columns + C - K)...));
    };
    split.template operator()<0>(), split.template operator()<1>();
    if constexpr (Columns == 3) split.template operator()<2>();
  }
  return r;
}

// to[c][r] = from[r][c]. T is an unsigned integer of the elements' size.
// `lookahead` moves at half pace, since a tile is transposed once each way.
template <class T>
DIMWISE_HOT_LOOP void transpose(T* to, int64_t to_pitch, const T* from, int64_t from_pitch,
                                int64_t rows, int64_t columns, Lookahead& lookahead) {
  Lookahead ahead = lookahead;
  constexpr int K = 16 / sizeof(T);
  if (sizeof(T) >= 4 && from_pitch == columns && (columns == 2 || columns == 3)) {
    constexpr std::make_integer_sequence<int, (kRegisterBytes < 32 ? 16 : 32) /
                                                  (sizeof(T) < 4 ? 4 : sizeof(T))>
        kLanes;
    const int64_t done = columns == 2 ? split_columns<2>(to, to_pitch, from, rows, ahead, kLanes)
                                      : split_columns<3>(to, to_pitch, from, rows, ahead, kLanes);
    to += done, from += done * columns, rows -= done;
  }
  const int64_t square_columns = columns / K * K;
  int64_t r = 0;
  const auto bands = [&]<int Squares>() {
    constexpr int kHeight = Squares * K;
    const int64_t down = (rows - r) / kHeight, across = columns / K;
    const auto line = [&](int64_t row, int64_t column, int64_t count, int64_t row_step,
                          int64_t column_step) {
      T* target = to + column * to_pitch + row;
      const T* source = from + row * from_pitch + column;
      for (int64_t i = 0; i < count; ++i) {
        ahead.keep_pace<kHeight * 16 / 2>(i);
        transpose_squares<Squares>(target, to_pitch, source, from_pitch);
        target += column_step * to_pitch + row_step;
        source += row_step * from_pitch + column_step;
      }
    };
    // The longer side is the inner loop.
    if (across >= down) {
      for (int64_t i = 0; i < down; ++i) line(r + i * kHeight, 0, across, 0, K);
    } else {
      for (int64_t i = 0; i < across; ++i) line(r, i * K, down, kHeight, 0);
    }
    r += down * kHeight;
  };
  if constexpr (kRegisterBytes >= 32) bands.template operator()<2>();
  bands.template operator()<1>();

  lookahead = ahead;

  const auto move = [&](int64_t row, int64_t column) {
    memcpy(to + column * to_pitch + row, from + row * from_pitch + column, sizeof(T));
  };
  for (int64_t c = square_columns; c < columns; ++c) {
    for (int64_t row = 0; row < r; ++row) move(row, c);
  }
  for (; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) move(r, c);
  }
}

}  // namespace dimwise::DIMWISE_TARGET
