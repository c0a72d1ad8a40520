// Copies a box between two views by the fastest method that their strides and dtypes allow, and
// works out what a Prefetcher should prefetch for a box.
#include "cpu/memory/box.h"

#include <array>
#include <bit>

#include "cpu/memory/cast.h"
#include "cpu/memory/transpose.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

template <class T>
void transpose_planes(void* to, const void* from, const CopyLoops& loops, Prefetcher& ahead) {
  const auto& [rows, columns, planes] = loops.loop;
  for (int64_t p = 0; p < planes.size; ++p) {
    transpose(static_cast<T*>(to) + p * planes.to, columns.to,
              static_cast<const T*>(from) + p * planes.from, rows.from, rows.size, columns.size,
              ahead);
  }
}

void transpose_loops(void* to, const void* from, int64_t element_size, const CopyLoops& loops,
                     Prefetcher& ahead) {
  if (element_size == 1) return transpose_planes<uint8_t>(to, from, loops, ahead);
  if (element_size == 2) return transpose_planes<uint16_t>(to, from, loops, ahead);
  if (element_size == 4) return transpose_planes<uint32_t>(to, from, loops, ahead);
  transpose_planes<uint64_t>(to, from, loops, ahead);
}

// Copies dense runs of `Bytes` to twice that, each by two moves that overlap. A call of memcpy for
// each would take several times as long.
template <int Bytes>
DIMWISE_HOT_LOOP void move_runs(char* to, const char* from, int64_t size, const CopyLoops loops) {
  const auto& [run, rows, planes] = loops.loop;
  const int64_t rest = run.size * size - Bytes;
  for (int64_t p = 0; p < planes.size; ++p) {
    char* target = to + p * planes.to * size;
    const char* source = from + p * planes.from * size;
    for (int64_t r = 0; r < rows.size; ++r) {
      memcpy(target, source, Bytes), memcpy(target + rest, source + rest, Bytes);
      target += rows.to * size, source += rows.from * size;
    }
  }
}

// Fills dense runs of at least 16 bytes with one element each, as the weights of rows need.
template <class T>
DIMWISE_HOT_LOOP void fill_runs(char* to, const char* from, const CopyLoops loops) {
  constexpr int64_t kLanes = 16 / sizeof(T);
  const auto& [run, rows, planes] = loops.loop;
  for (int64_t p = 0; p < planes.size; ++p) {
    for (int64_t r = 0; r < rows.size; ++r) {
      T* const target = reinterpret_cast<T*>(to) + p * planes.to + r * rows.to;
      const auto copies =
          Native<T, kLanes>{} +
          read_packed<T>(from + (p * planes.from + r * rows.from) * int64_t{sizeof(T)});
      for (int64_t i = 0; i < run.size; i += kLanes)
        write_packed(target + min(i, run.size - kLanes), copies);
    }
  }
}

// Returns false if the runs are not dense and short, or of one repeated element.
bool move_short_runs(char* to, const char* from, int64_t size, CopyLoops loops) {
  constexpr std::array kByWidth{move_runs<2>,  move_runs<4>,  move_runs<8>,  move_runs<16>,
                                move_runs<32>, move_runs<64>, move_runs<128>};
  const auto& [run, rows, planes] = loops.loop;
  const auto width = size_t(std::bit_width(uint64_t(run.size * size)) - 2);
  if (run.to == 1 && run.from == 0 && 16 <= run.size * size && run.size * size <= 256 &&
      (size == 4 || size == 8))
    return (size == 4 ? fill_runs<uint32_t> : fill_runs<uint64_t>)(to, from, loops), true;
  if (run.to != 1 || run.from != 1 || width >= kByWidth.size()) return false;
  if (rows.size < min(planes.size, int64_t{4})) loops.exchange(1, 2);
  return kByWidth[width](to, from, size, loops), true;
}

constexpr int64_t kMostInTwoSteps = 4096;  // In elements. The intermediate buffer then stays in L1.

// Casts and transposes in two steps, so that each can run on vectors. The transposition is done in
// the narrower type, unless that is a single byte, for which it would need 16 rows at a time.
void cast_and_transpose(const Operand& to, const Operand& from, const CopyLoops& loops,
                        Prefetcher* ahead) {
  const auto& [a, b, c] = loops.loop;
  const Box box{{}, {c.size, {}}, {b.size, {}}, {a.size, {}}};
  const int64_t to_size = size_of(to.dtype), from_size = size_of(from.dtype);
  const bool cast_first = from_size == 1 || (to_size < from_size && to_size > 1);
  alignas(kCacheLine) char room[kMostInTwoSteps * 8];
  Operand held = cast_first ? to : from;
  held.data = room;
  const View between{held, a.size * b.size, cast_first ? 1 : a.size, cast_first ? b.size : 1};
  copy(between, {from, c.from, b.from, a.from}, box, ahead);
  copy({to, c.to, b.to, a.to}, between, box, ahead);
}

}  // namespace

void copy(const View& to, const View& from, const Box& box, Prefetcher* ahead) {
  const int64_t to_size = size_of(to.operand.dtype), from_size = size_of(from.operand.dtype);
  const bool conjugated = to.operand.conjugated != from.operand.conjugated;
  const bool negated = to.operand.negated != from.operand.negated;
  CopyLoops loops(to, from, box);
  char* to_bytes = static_cast<char*>(to.operand.data) + loops.to_start * to_size;
  char* from_bytes = static_cast<char*>(from.operand.data) + loops.from_start * from_size;

  if (max(to_size, from_size) <= 8 && !conjugated && !negated && loops.transposes()) {
    if (to.operand.dtype == from.operand.dtype) {
      Prefetcher none;
      return transpose_loops(to_bytes, from_bytes, to_size, loops, ahead ? *ahead : none);
    }
    // cast_and_transpose() calls copy() twice, and each of those copies has to be a plain cast of
    // runs or a plain transposition.
    if (loops.loop[0].from != 1 && box.lanes() * box.steps.size <= kMostInTwoSteps) {
      return cast_and_transpose({to_bytes, to.operand.dtype},
                                {.data = from_bytes,
                                 .dtype = from.operand.dtype,
                                 .rounds_once = from.operand.rounds_once},
                                loops, ahead);
    }
  }
  const bool is_plain = to.operand.dtype == from.operand.dtype && !conjugated && !negated;
  if (is_plain && move_short_runs(to_bytes, from_bytes, to_size, loops)) return;
  // Each call of the copier costs about as much as moving this many elements one by one. If the
  // runs are shorter, a longer loop becomes the innermost.
  constexpr int64_t kDenseCall = 8, kStridedCall = 16;
  const int64_t shortest =
      loops.loop[0].to == 1 && loops.loop[0].from <= 1 ? kDenseCall : kStridedCall;
  for (int i = 1; i < 3; ++i) {
    if (loops.loop[0].size < min(loops.loop[i].size, shortest)) loops.exchange(0, i);
  }
  const RunCopier copier = run_copier(to.operand.dtype, from.operand);
  const auto& [run, rows, planes] = loops.loop;
  // A gather and a cast are each fast only by themselves.
  const bool gathers_first = to.operand.dtype != from.operand.dtype && run.to == 1 &&
                             run.from == 2 && run.size >= 4 * kStridedCall &&
                             run.size * from_size <= kMostInTwoSteps;
  alignas(kCacheLine) char gathered[kMostInTwoSteps];
  const RunCopier gatherer = gathers_first ? run_copier(from.operand.dtype, from.operand) : nullptr;
  // The hardware's prefetchers cannot predict a gather.
  const int64_t fetched = ahead && run.from > 1 ? run.size * from_size : 0;
  for (int64_t p = 0; p < planes.size; ++p) {
    for (int64_t r = 0; r < rows.size; ++r) {
      if (fetched > 0) ahead->fetch_for(fetched);
      const char* source = from_bytes + (p * planes.from + r * rows.from) * from_size;
      if (gatherer) gatherer(gathered, source, run, false, false), source = gathered;
      copier(to_bytes + (p * planes.to + r * rows.to) * to_size, source,
             gatherer ? Loop{run.size, 1, 1} : run, conjugated, negated);
    }
  }
}

Prefetcher Prefetcher::of(const Plan& plan, Slot slot, const Box& box, bool is_copied) {
  const View view = View::of(plan, slot, box);
  const CopyLoops loops(view, view, box);
  const auto& [run, rows, planes] = loops.loop;
  const int64_t size = size_of(view.operand.dtype);
  Prefetcher ahead;
  ahead.at_ = reinterpret_cast<uintptr_t>(view.operand.data) + loops.to_start * size;
  // Strided runs are prefetched if they use every cache line, and the
  // call has at least kBeyondL2 elements: a gather is too busy for that to pay on data in L2.
  constexpr int64_t kLongRun = 2048;
  constexpr int64_t kBeyondL2 = 1 << 20;
  const int64_t bytes = run.size * run.to * size;
  if (run.to == 1 ? bytes < kLongRun || rows.size == 1 || is_copied
                  : run.to > 1 && run.to * size < kCacheLine &&
                        plan.kept.count() * plan.along.count() >= kBeyondL2) {
    ahead.spread_ = run.to;
    ahead.run_bytes_ = bytes;
    ahead.pitch_ = rows.size > 1 ? rows.to * size : ahead.run_bytes_;
  }
  ahead.run_end_ = ahead.at_ + ahead.run_bytes_;
  return ahead;
}

}  // namespace dimwise::DIMWISE_TARGET
