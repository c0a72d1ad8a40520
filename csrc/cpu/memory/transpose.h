// Transposes a small matrix from one buffer into another, by shuffles in vector registers.
#pragma once

#include <utility>

#include "cpu/memory/box.h"
#include "simd/vec.h"

namespace dimwise::DIMWISE_TARGET {

// Interleaves the low or the high halves of a and b, within each K elements. This is one
// instruction if they have 16 bytes, and with AVX-512 for any size.
template <int High, int K, class Row, int... I>
DIMWISE_INLINE Row interleave(Row a, Row b, std::integer_sequence<int, I...>) {
  constexpr int kLanes = sizeof...(I);
  return __builtin_shufflevector(a, b, (I / K * K + High * K / 2 + I % K / 2 + I % 2 * kLanes)...);
}

// Transposes `Squares` K x K squares that lie one under another, where K elements fill `Bytes`.
// Each register holds the same row of every square, so no shuffle crosses from one square to
// another. Only the first `wanted` columns are stored.
//
// Write an element's row and column as one binary number. A round that interleaves row i with row i
// + K / 2 rotates that number left by one bit, so log2(K) rounds exchange the row and the column.
template <int Squares, int Bytes, class T>
DIMWISE_INLINE void transpose_squares(T* to, int64_t to_pitch, const T* from, int64_t from_pitch,
                                      int64_t wanted = Bytes / sizeof(T)) {
  constexpr int K = Bytes / sizeof(T);
  constexpr std::make_integer_sequence<int, Squares * K> kLanes;
  Native<T, Squares * K> rows[K], mixed[K];
  DIMWISE_UNROLL
  for (int i = 0; i < K; ++i) {
    if constexpr (Squares == 1) {
      rows[i] = read_packed<Native<T, K>>(from + i * from_pitch);
    } else {
      rows[i] = read_two<Bytes>(from + i * from_pitch, from + (i + K) * from_pitch);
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
  for (int i = 0; i < K; ++i) {
    if (i < wanted) write_packed(to + i * to_pitch, rows[i]);
  }
}

// Transposes eight vectors of eight words.
DIMWISE_INLINE void transpose_vectors(uint64_t* to, int64_t to_pitch, const uint64_t* from,
                                      int64_t from_pitch) {
  constexpr int kDown = kRegisterBytes >= 32 ? 2 : 1;
  DIMWISE_UNROLL
  for (int r = 0; r < 8; r += 2 * kDown) {
    DIMWISE_UNROLL
    for (int c = 0; c < 8; c += 2)
      transpose_squares<kDown, 16>(to + c * to_pitch + r, to_pitch, from + r * from_pitch + c,
                                   from_pitch);
  }
}

// Transposes dense rows of two or three columns, K rows at a time, and returns how many rows it
// did. Those rows fill `Columns` registers, in which column C of row I is element I * Columns + C.
// One shuffle picks from the first two registers, and another fills in from the third.
template <int Columns, class T, int... I>
DIMWISE_INLINE int64_t split_columns(T* to, int64_t to_pitch, const T* from, int64_t rows,
                                     Prefetcher& ahead, std::integer_sequence<int, I...>) {
  constexpr int K = sizeof...(I);
  int64_t r = 0;
  for (; r + K <= rows; r += K) {
    ahead.prefetch_step<Columns * K * sizeof(T)>(r / K);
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

// The inverse of split_columns(): interleaves two or three columns into dense rows. Element e of
// the output is row e / Columns of column e % Columns.
template <int Columns, class T, int... I>
DIMWISE_INLINE int64_t join_columns(T* to, const T* from, int64_t from_pitch, int64_t rows,
                                    Prefetcher& ahead, std::integer_sequence<int, I...>) {
  constexpr int K = sizeof...(I);
  int64_t r = 0;
  for (; r + K <= rows; r += K) {
    ahead.prefetch_step<Columns * K * sizeof(T) / 2>(r / K);
    const auto column = [&](int c) { return read_packed<Native<T, K>>(from + c * from_pitch + r); };
    const auto join = [&]<int Part>() {
      const auto two = __builtin_shufflevector(
          column(0), column(1),
          ((Part * K + I) / Columns + ((Part * K + I) % Columns == 1) * K)...);
      write_packed(to + r * Columns + Part * K,
                   __builtin_shufflevector(
                       two, column(Columns - 1),
                       ((Part * K + I) % Columns < 2 ? I : (Part * K + I) / Columns + K)...));
    };
    join.template operator()<0>(), join.template operator()<1>();
    if constexpr (Columns == 3) join.template operator()<2>();
  }
  return r;
}

// Sets to[c][r] = from[r][c]. T is an unsigned integer of the elements' size. `prefetcher` advances
// by half of the bytes moved, because a tile is transposed twice, on its way in and on its way out.
template <class T>
DIMWISE_HOT_LOOP void transpose(T* to, int64_t to_pitch, const T* from, int64_t from_pitch,
                                int64_t rows, int64_t columns, Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  constexpr int K = 16 / sizeof(T);
  if constexpr (sizeof(T) >= 4) {
    constexpr std::make_integer_sequence<int, (kRegisterBytes < 32 ? 16 : 32) / sizeof(T)> kLanes;
    if (from_pitch == columns && (columns == 2 || columns == 3)) {
      const int64_t done = columns == 2 ? split_columns<2>(to, to_pitch, from, rows, ahead, kLanes)
                                        : split_columns<3>(to, to_pitch, from, rows, ahead, kLanes);
      to += done, from += done * columns, rows -= done;
    } else if (to_pitch == rows && (rows == 2 || rows == 3)) {
      const int64_t done = rows == 2
                               ? join_columns<2>(to, from, from_pitch, columns, ahead, kLanes)
                               : join_columns<3>(to, from, from_pitch, columns, ahead, kLanes);
      to += done * rows, from += done, columns -= done;
    }
  }
  // Rows that are narrower than a square are read with whatever follows them, for as long as that
  // lies before the end of the last row.
  if (constexpr int kDown = kRegisterBytes >= 32 ? 2 : 1;
      1 < columns && columns < K && from_pitch > 0) {  // NOLINT(misc-redundant-expression)
    const int64_t done = (rows - ceil_div(K - columns, from_pitch)) / (kDown * K) * (kDown * K);
    for (int64_t r = 0; r < done; r += kDown * K) {
      ahead.fetch_for(kDown * K * columns * sizeof(T));
      transpose_squares<kDown, 16>(to + r, to_pitch, from + r * from_pitch, from_pitch, columns);
    }
    if (done > 0) to += done, from += done * from_pitch, rows -= done;
  }
  // Covers the matrix with blocks of `Down` x `Across` squares. The last block in each direction
  // may overlap the one before, which is harmless because `to` and `from` do not overlap.
  const auto blocks = [&]<int Down, int Across>() {
    constexpr int kHeight = Down * K, kWidth = Across * K;
    const auto block = [&](T* target, const T* source) {
      if constexpr (Down == 4) {  // Twice as wide a square takes little over half the instructions.
        transpose_squares<2, 32>(target, to_pitch, source, from_pitch);
      } else {
        DIMWISE_UNROLL
        for (int c = 0; c < kWidth; c += K)
          transpose_squares<Down, 16>(target + c * to_pitch, to_pitch, source + c, from_pitch);
      }
    };
    const auto line = [&](int64_t row, int64_t column, int64_t length, int64_t side,
                          int64_t to_step, int64_t from_step) {
      T* target = to + column * to_pitch + row;
      const T* source = from + row * from_pitch + column;
      for (int64_t i = 0; i < length / side; ++i) {
        ahead.prefetch_step<kHeight * kWidth * sizeof(T) / 2>(i);
        block(target, source);
        target += side * to_step, source += side * from_step;
      }
      const int64_t back = -length & (side - 1);
      if (back > 0) block(target - back * to_step, source - back * from_step);
    };
    // The longer side is the inner loop.
    if (columns / kWidth >= rows / kHeight) {
      for (int64_t r = 0; r < rows; r += kHeight)
        line(min(r, rows - kHeight), 0, columns, kWidth, to_pitch, 1);
    } else {
      for (int64_t c = 0; c < columns; c += kWidth)
        line(0, min(c, columns - kWidth), rows, kHeight, 1, from_pitch);
    }
  };
  const auto move = [&](int64_t row, int64_t column) {
    memcpy(to + column * to_pitch + row, from + row * from_pitch + column, sizeof(T));
  };
  if (columns < K || rows < K) {
    for (int64_t i = 0; i < min(rows, columns); ++i) {
      if (rows < columns) {
        for (int64_t c = 0; c < columns; ++c) move(i, c);
      } else {
        for (int64_t r = 0; r < rows; ++r) move(r, i);
      }
    }
  } else if (constexpr int kDown = kRegisterBytes >= 32 ? 2 : 1; rows < kDown * K) {
    blocks.template operator()<1, 1>();
  } else if (constexpr int kAcross = sizeof(T) >= 4 ? 2 : 1; columns < kAcross * K) {
    blocks.template operator()<kDown, 1>();
  } else if (constexpr int kLarge = kRegisterBytes == 64 && kAcross == 2 ? 4 : kDown;
             rows >= kLarge * K) {
    blocks.template operator()<kLarge, kAcross>();
  } else {
    blocks.template operator()<kDown, kAcross>();
  }
  prefetcher = ahead;
}

}  // namespace dimwise::DIMWISE_TARGET
