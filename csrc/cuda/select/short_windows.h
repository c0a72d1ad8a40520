// Selects from windows of up to 64 steps. A thread keeps its window sorted in registers, and slides
// it along a stretch of results: one key leaves and one enters at each step.
//
// A block stages its keys in shared memory, and the threads leave what they find there.
// They then write the results in the order of memory.
#pragma once

#include "cuda/select/network.h"

namespace dimwise::DIMWISE_TARGET::selection {

template <class Key>
struct WindowJob : Job<Key> {
  WindowBounds window;

  // The window of the result at `step` is the input's steps [begin_of(step), end_of(step)).
  __device__ __forceinline__ int64_t begin_of(int64_t step) const {
    return clamp(step + window.first, int64_t{0}, window.length);
  }
  __device__ __forceinline__ int64_t end_of(int64_t step) const {
    return clamp(step + window.last + 1, int64_t{0}, window.length);
  }

  // The next two are for ranks. `line` has the offsets of a line's first step.
  __device__ __forceinline__ Key key_at(const Offsets& line, int64_t step) const {
    Key words[4];
    this->load({line[kInput], step, 1}, 0, 1, words);
    return this->key(words[0]);
  }
  // The window has `size` keys, of which `highest` are kHighest. See RankRule::in_window().
  __device__ __forceinline__ void write_rank(const RankRule& rule, const Offsets& line,
                                             int64_t step, Key own, int64_t below, int64_t through,
                                             int64_t size, int64_t highest, bool is_inside) const {
    const bool has_nan = !this->has_integer_keys();
    const int64_t nans = has_nan ? highest : 0;
    const double rank = has_nan && own == Job<Key>::kHighest
                            ? kNan
                            : rule.in_window(below, through, size - nans, nans, is_inside);
    write_element<typename Job<Key>::Real>(this->layout.operands[kResult],
                                           line[kResult] + step * this->step_stride(kResult), rank);
  }
};

template <class Key>
struct SlidingJob : WindowJob<Key> {
  // A tile has `width` slices, and `depth` threads along each. In a strip of columns, adjacent
  // threads take different slices.
  Teams tile{};
  bool is_strip = false;
  // Whether a result waits in shared memory as its finished value, which must then fit a key's
  // place, rather than as two keys and a count of NaN.
  bool keeps_values = false;
  int stretch = 0;  // the results for each thread: an odd number, to spread them over the banks
  int pitch = 0, result_pitch = 0;
  int64_t strips = 0;
};

template <class Key, int N>
DIMWISE_KERNEL((kResidentNetworks<Key, N>))
slide_network(const __grid_constant__ SlidingJob<Key> job) {
  DIMWISE_PATH("a sliding network");
  using Real = typename Job<Key>::Real;
  constexpr Key kHighest = Job<Key>::kHighest;
  const int depth = job.tile.depth(), size = int(job.window.size());
  const int member = job.is_strip ? job.tile.across() : int(threadIdx.x) >> job.tile.depth_bits;
  const int along = job.is_strip ? job.tile.along() : int(threadIdx.x) & (depth - 1);
  const int64_t slice = int64_t{blockIdx.x % uint32_t(job.strips)} * job.tile.width() + member;
  const int64_t first = int64_t{blockIdx.x / uint32_t(job.strips)} * depth * job.stretch;
  const int count =
      slice < job.slices ? int(min(job.groups.steps - first, int64_t{depth} * job.stretch)) : 0;

  // Result i of the tile covers keys[i] to keys[i + size - 1]. Only [begin, end) are in the line.
  Key* const memory = reinterpret_cast<Key*>(shared_memory());
  const int width = job.tile.width();
  Key* const keys = memory + member * job.pitch;
  Key* const lows = memory + width * job.pitch + member * job.result_pitch;
  Key* const highs = lows + width * job.result_pitch;
  uint8_t* const highests =
      reinterpret_cast<uint8_t*>(memory + width * (job.pitch + 2 * job.result_pitch)) +
      member * job.result_pitch;
  const int64_t origin = first + job.window.first;
  const int begin = int(job.begin_of(first) - origin);
  const int end = count > 0 ? int(job.end_of(first + count - 1) - origin) : begin;
  const auto steps_in = [&](int i) { return min(i + size, end) - max(i, begin); };

  if (count > 0)
    job.stage({job.offsets_of(slice)[kInput], origin + begin, end - begin}, along, depth,
              keys + begin);
  for (int i = along; i < begin; i += depth) keys[i] = kHighest;
  for (int i = end + along; i < count + size; i += depth) keys[i] = kHighest;
  wait_for_copies();
  for (int i = begin + along; i < end; i += depth) keys[i] = job.key(keys[i]);
  __syncthreads();

  if (const int start = along * job.stretch; start < count) {
    SortedKeys<Key, N> sorted(size, [&](int i) { return keys[start + i]; });
    int highest = sorted.count_highest(size);
    DIMWISE_NO_UNROLL
    for (int i = start; i < min(start + job.stretch, count); ++i) {
      // A window with no kHighest has neither NaN nor padding.
      const int steps = highest == 0 ? size : steps_in(i), missing = highest - (size - steps);
      const Target target = highest == 0 ? job.usual_target : job.target(steps, missing, 0);
      const KeyPair<Key> found = sorted[target];
      if (!job.keeps_values) {
        lows[i] = found.low, highs[i] = found.high, highests[i] = uint8_t(missing);
      } else if (highest == 0 && target.rank >= 0 && target.weight == 0) {
        lows[i] = KeysOf<Real>(job.ranking).bits(found.low);
      } else {
        lows[i] = bit_cast<Key>(Real(job.value(target, found, steps, missing)));
      }
      const Key leaving = keys[i], entering = keys[i + size];
      sorted.replace(leaving, entering);
      highest += (entering == kHighest) - (leaving == kHighest);
    }
  }
  __syncthreads();

  if (along >= count) return;
  Offsets at = moved(job.offsets_of(slice), job.layout.axes[kSteps], first + along);
  if (job.keeps_values) {
    return write_results(job.layout.operands[Ranking::kValue], at[Ranking::kValue],
                         depth * job.step_stride(Ranking::kValue), share_of(count, along, depth),
                         [&](int turn) { return bit_cast<Real>(lows[along + turn * depth]); });
  }
  DIMWISE_NO_UNROLL
  for (int i = along; i < count; i += depth, at.advance(job.layout.axes[kSteps].stride, depth)) {
    const int steps = steps_in(i), inside = max(i, begin);
    job.write(
        true, at, job.target(steps, highests[i], 0), {lows[i], highs[i]}, steps, highests[i],
        [&](int, Key key) { return origin + inside + first_holder(keys + inside, steps, key); });
  }
}

template <class Key>
void slide_short(const WindowJob<Key>& common, Context& context) {
  SlidingJob<Key> job{common};
  const int64_t size = job.window.size(), steps = job.groups.steps;
  job.keeps_values = !job.wants(Ranking::kLowIndex) &&
                     size_of(job.layout.operands[Ranking::kValue].dtype) <= int64_t{sizeof(Key)};
  // A stretch has to pay for sorting its first window, which costs about as much as three steps.
  const int64_t most_stretch = job.keeps_values || size > 8 ? 15 : 7;
  const int bits = min(block_bits(), 7);
  job.is_strip = job.columns() > 1;
  const int strip_bits = min(ceil_log2(job.columns()), ceil_log2(64 / sizeof(Key)));
  // Short lines take fewer threads each, as far as the tile's halos leave room for more lines.
  const int least_depth_bits = max(ceil_log2(size * sizeof(Key)) - 6, 0);
  job.tile.depth_bits =
      clamp(ceil_log2(ceil_div(steps, most_stretch)), least_depth_bits, bits - strip_bits);
  job.tile.width_bits = bits - job.tile.depth_bits;
  const int depth = job.tile.depth(), width = job.tile.width();
  const int64_t tiles = ceil_div(steps, depth * most_stretch);
  job.stretch = int(ceil_div(steps, tiles * depth) | 1);

  const int lanes = job.is_strip ? max(kWarp / width, 1) : min(depth, int{kWarp});
  job.pitch = pitch_for(depth * job.stretch + size, lanes);
  job.result_pitch = pitch_for(depth * job.stretch, lanes);
  job.strips = ceil_div(job.slices, width);
  const int64_t slice_bytes =
      job.pitch * sizeof(Key) +
      job.result_pitch * (job.keeps_values ? sizeof(Key) : 2 * sizeof(Key) + 1);
  const Grid grid{job.strips * ceil_div(steps, depth * job.stretch), 1 << bits,
                  width * slice_bytes};
  with_network(size, [&]<int N>() { launch(slide_network<Key, N>, grid, job, context.stream()); });
}

}  // namespace dimwise::DIMWISE_TARGET::selection
