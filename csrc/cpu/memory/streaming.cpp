// Decides which results are written with non-temporal stores, and copies staged boxes to them.
#include "cpu/memory/streaming.h"

#include "cpu/memory/copy_loops.h"
#include "simd/vec.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

// This is the size of a large L3. It is a constant so that the choice is the same on every machine.
constexpr int64_t kLastLevelBytes = 32 << 20;
// In a run of fewer bytes than this, the two ends that cannot be streamed would be much of the run.
constexpr int64_t kShortestStream = 512;

// Streams the whole cache lines of a run. The partial lines at its two ends are shared with other
// runs, and get ordinary stores.
DIMWISE_HOT_LOOP void stream_run(char* to, const char* from, int64_t bytes) {
  int64_t i = min(int64_t(-reinterpret_cast<uintptr_t>(to) % kCacheLine), bytes);
  if (i > 0) memcpy(to, from, i);
  for (; i + kCacheLine <= bytes; i += kCacheLine) {
    DIMWISE_UNROLL
    for (int k = 0; k < kCacheLine; k += kRegisterBytes) {
      native::stream(to + i + k, read_packed<native::Floats>(from + i + k));
    }
  }
  if (i < bytes) memcpy(to + i, from + i, bytes - i);
}

}  // namespace

bool outgrows_cache(const Plan& plan, Slot slot) {
  const Operand& result = plan.operands[slot];
  // An in-place op has already read the result's cache lines, so streaming would save nothing.
  return native::kStreams && result.data && result.data != plan.operands[kInput].data &&
         plan.kept.count() * plan.along[0].size * size_of(result.dtype) >= kLastLevelBytes;
}

bool can_stream(const View& to, const Box& box) {
  const Loop run = CopyLoops(to, to, box).loop[0];
  const int64_t size = size_of(to.operand.dtype);
  return run.to == 1 && run.size * size >= kShortestStream &&
         box.lanes() * box.steps.size * size <= kMostStreamed &&
         is_native(to.operand, to.operand.dtype);
}

void stream(const View& to, const View& from, const Box& box, char (&room)[kMostStreamed],
            Prefetcher* ahead) {
  const int64_t size = size_of(to.operand.dtype);
  const CopyLoops loops(to, from, box);
  const auto& [run, rows, planes] = loops.loop;
  char* const target = static_cast<char*>(to.operand.data) + loops.to_start * size;
  const char* source =
      static_cast<char*>(from.operand.data) + loops.from_start * size_of(from.operand.dtype);
  int64_t row_pitch = rows.from, plane_pitch = planes.from;

  const bool rearranges = run.from != 1 || from.operand.dtype != to.operand.dtype;
  if (rearranges) {
    row_pitch = run.size, plane_pitch = run.size * rows.size;
    copy({{room, to.operand.dtype}, plane_pitch, row_pitch, 1},
         {{const_cast<char*>(source), from.operand.dtype}, planes.from, rows.from, run.from},
         {{}, {planes.size, {}}, {rows.size, {}}, {run.size, {}}}, ahead);
    source = room;
  }
  // Rows that are contiguous in both the target and the (perhaps rearranged) source form one run.
  const int64_t joined = rows.to == run.size && row_pitch == run.size ? rows.size : 1;
  for (int64_t p = 0; p < planes.size; ++p) {
    for (int64_t r = 0; r < rows.size; r += joined) {
      stream_run(target + (p * planes.to + r * rows.to) * size,
                 source + (p * plane_pitch + r * row_pitch) * size, joined * run.size * size);
    }
  }
}

void finish_streaming() { native::finish_streaming(); }

}  // namespace dimwise::DIMWISE_TARGET
