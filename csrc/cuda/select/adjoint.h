// The GPU's kernels for the gradients of selections: one that adds each result's gradient to the
// two elements that it taps, and one that counts the elements that equal a median.
//
// Several results can tap one element. Their terms are added in float64 and in a fixed order, so
// the gradient has the same bits in every run.
#pragma once

#include "core/segments.h"
#include "cuda/select/engine.h"

namespace dimwise::DIMWISE_TARGET::selection {

struct TapJob : Slices {
  int64_t length, results;  // the elements and the results of a line
  int64_t reach;            // No result taps an element that is farther from its own place.
  int64_t period;           // Results that tap the same element are a multiple of this apart.
  StepRanges ranges;        // If these have any, they say which results can tap an element.
  int tile = 0;             // the elements that a block of add_in_order() takes

  __device__ __forceinline__ int64_t index(const Offsets& line, Slot slot, int64_t result) const {
    return static_cast<const int64_t*>(
        layout.operands[slot].data)[line[slot] + result * step_stride(slot)];
  }
  __device__ __forceinline__ double read(const Offsets& line, Slot slot, int64_t result) const {
    const Operand& operand = layout.operands[slot];
    const int64_t offset = line[slot] + result * step_stride(slot);
    if (is_native(operand, DType::Float)) return static_cast<const float*>(operand.data)[offset];
    return read_element<double>(operand, offset);
  }
  __device__ __forceinline__ void write(const Offsets& line, int64_t element, double sum) const {
    const Operand& gradient = layout.operands[kResult];
    const int64_t offset = line[kResult] + element * step_stride(kResult);
    gradient.dtype == DType::Double ? write_element<double>(gradient, offset, sum)
                                    : write_element<float>(gradient, offset, sum);
  }

  // What a result gives its low and its high tap. If they are one element, the low tap gets it all.
  __device__ __forceinline__ void shares(const Offsets& line, int64_t result, bool is_one,
                                         double& of_low, double& of_high) const {
    const double grad = read(line, TapSlots::kGrad, result);
    const double weight = is_one ? 0 : read(line, TapSlots::kWeight, result);
    of_low = grad * (1 - weight), of_high = grad * weight;
  }

  // The results that may tap elements [begin, end).
  __device__ __forceinline__ int64_t first_near(int64_t begin) const {
    if (ranges.starts)
      return by_bisection(0, results, [&](int64_t t) { return ranges.ends[t] <= begin; });
    return max(begin - reach, int64_t{0});
  }
  __device__ __forceinline__ int64_t past_near(int64_t end) const {
    if (ranges.starts)
      return by_bisection(0, results, [&](int64_t t) { return ranges.starts[t] < end; });
    return min(end + reach, results);
  }

  // The sum of what `count` results give an element, from result `first` on and `apart` apart. Sets
  // `earliest` to the first of them that taps it.
  __device__ __forceinline__ double gather(const Offsets& line, int64_t element, int64_t first,
                                           int64_t apart, int count, int64_t& earliest) const {
    double sum = 0;
    earliest = results;
    DIMWISE_NO_UNROLL
    for (; count > 0; count -= 32, first += 32 * apart) {
      // The indices of 32 results are compared first, so that their loads do not wait in turn.
      uint32_t as_low = 0, as_high = 0;
      in_batches<4>(min(count, 32), [&](int k) {
        as_low |= uint32_t{index(line, TapSlots::kLow, first + k * apart) == element} << k;
        as_high |= uint32_t{index(line, TapSlots::kHigh, first + k * apart) == element} << k;
      });
      for (uint32_t rest = as_low | as_high; rest != 0; rest &= rest - 1) {
        const int k = first_lane(rest);
        double of_low, of_high;
        shares(line, first + k * apart, (as_low & as_high) >> k & 1, of_low, of_high);
        sum += as_low >> k & 1 ? of_low : of_high;
        earliest = min(earliest, first + k * apart);
      }
    }
    return sum;
  }
};

// For short windows: a thread for each element looks through the results near it.
DIMWISE_KERNEL(4)
gather_taps(const __grid_constant__ TapJob job) {
  DIMWISE_PATH("taps gathered by each element");
  const auto [slice, element] =
      job.item(int64_t{blockIdx.x} * blockDim.x + threadIdx.x, job.length);
  if (slice >= job.slices) return;
  const Offsets line = job.offsets_of(slice);
  const int64_t first = job.first_near(element);
  const int count = int(max(job.past_near(element + 1) - first, int64_t{0}));
  int64_t earliest;
  job.write(line, element, job.gather(line, element, first, 1, count, earliest));
}

// For slices and groups, whose gradient has been cleared: a thread for each tap looks through the
// results of its group. The first result to tap an element writes the sum.
DIMWISE_KERNEL(4)
scatter_taps(const __grid_constant__ TapJob job) {
  DIMWISE_PATH("taps scattered by each result");
  const auto [slice, tap] =
      job.item(int64_t{blockIdx.x} * blockDim.x + threadIdx.x, 2 * job.results);
  if (slice >= job.slices) return;
  const Offsets line = job.offsets_of(slice);
  const int64_t result = tap / 2, low = job.index(line, TapSlots::kLow, result);
  const int64_t element = tap % 2 == 0 ? low : job.index(line, TapSlots::kHigh, result);
  if (element < 0 || element >= job.length || (tap % 2 == 1 && element == low)) return;
  int64_t earliest;
  const double sum = job.gather(line, element, result % job.period, job.period,
                                int(job.results / job.period), earliest);
  if (earliest == result) job.write(line, element, sum);
}

// Adds up the terms of the lanes that name the same element, in the order of the lanes. The first
// of those lanes keeps the sum, and the others give up their element.
__device__ __forceinline__ void combine_in_warp(int& element, double& term) {
  if (ballot(element >= 0) == 0) return;
  const uint32_t peers = match_any(element);
  if (first_lane(peers) != own_lane()) element = -1;
  const double own = term;
  for (uint32_t rest = element < 0 ? 0 : peers & (peers - 1); ballot(rest != 0); rest &= rest - 1) {
    const double other = shuffle(own, max(first_lane(rest), 0));
    if (rest != 0) term += other;
  }
}

// For long windows: a block keeps the sums of a tile of elements in shared memory, and goes through
// the results near it once. Its warps add their terms in turn.
DIMWISE_KERNEL(kResidentBlocks)
add_in_order(const __grid_constant__ TapJob job) {
  DIMWISE_PATH("taps added in order");
  const int thread = int(threadIdx.x), threads = int(blockDim.x);
  const auto [slice, tile] = job.item(blockIdx.x, ceil_div(job.length, job.tile));
  const Offsets line = job.offsets_of(slice);
  const int64_t begin = tile * job.tile, past = job.past_near(begin + job.tile);
  const int size = int(min(job.length - begin, int64_t{job.tile}));
  double* const sums = reinterpret_cast<double*>(shared_memory());
  for (int i = thread; i < size; i += threads) sums[i] = 0;
  __syncthreads();

  constexpr int kBatch = 4;  // the results that a thread loads before its warp's turn
  DIMWISE_NO_UNROLL
  for (int64_t first = job.first_near(begin); first < past; first += kBatch * threads) {
    int elements[kBatch][2];
    double terms[kBatch][2]{};
    DIMWISE_UNROLL
    for (int k = 0; k < kBatch; ++k) {
      const int64_t result = first + k * threads + thread;
      const int64_t low = job.index(line, TapSlots::kLow, min(result, past - 1));
      const int64_t high = job.index(line, TapSlots::kHigh, min(result, past - 1));
      const auto in_tile = [&](int64_t index) {
        return result < past && uint64_t(index - begin) < uint64_t(size) ? int(index - begin) : -1;
      };
      // A high tap of -2 marks a result whose taps are one element.
      elements[k][0] = in_tile(low), elements[k][1] = low == high ? -2 : in_tile(high);
    }
    DIMWISE_UNROLL
    for (int k = 0; k < kBatch; ++k) {
      if (max(elements[k][0], elements[k][1]) >= 0)
        job.shares(line, first + k * threads + thread, elements[k][1] == -2, terms[k][0],
                   terms[k][1]);
    }
    DIMWISE_UNROLL
    for (int k = 0; k < 2 * kBatch; ++k)
      combine_in_warp(elements[k / 2][k % 2], terms[k / 2][k % 2]);
    DIMWISE_NO_UNROLL
    for (int warp = 0; warp < threads / kWarp; ++warp) {
      if (warp == own_warp()) {
        DIMWISE_UNROLL
        for (int k = 0; k < 2 * kBatch; ++k) {
          if (const int i = elements[k / 2][k % 2]; i >= 0) sums[i] += terms[k / 2][k % 2];
          sync_warp();
        }
      }
      __syncthreads();
    }
  }
  for (int i = thread; i < size; i += threads) job.write(line, begin + i, sums[i]);
}

// Writes a dense gradient of `length` steps to kResult, from taps that lie along the plan's dim.
inline void add_taps(int64_t length, int64_t reach, int64_t period, const StepRanges& ranges,
                     const Plan& plan, Context& context) {
  TapJob job{Slices(plan, kResult),
             length,
             plan.length,
             min(reach, max(length, plan.length)),
             period,
             ranges};
  const int threads = int(tuning().block_threads);
  // The results that an element's thread would look through, and those that a tap's thread would.
  const int64_t near = min(2 * job.reach + 1, job.results), rivals = job.results / period;
  if (period > 1 || (rivals <= threads && 2 * rivals <= length)) {
    clear(plan.operands[kResult].data, job.slices * length * size_of(plan.operands[kResult].dtype),
          context.stream());
    return launch(scatter_taps, {ceil_div(job.slices * job.results * 2, threads), threads, 0}, job,
                  context.stream());
  }
  constexpr int64_t kMostGathered = 33;  // a window of 16
  if (near <= kMostGathered) {
    return launch(gather_taps, {ceil_div(job.slices * length, threads), threads, 0}, job,
                  context.stream());
  }
  // A tile of twice `near` elements has each result's indices read one and a half times. The tiles
  // decide the order of the additions, so their size must not depend on the card.
  const int64_t most = min(int64_t{kMostSharedBytes}, 4 * tuning().tile_bytes) / 8;
  const int64_t tiles = ceil_div(length, clamp(2 * near, most / 8, most));
  job.tile = int(ceil_div(length, tiles));
  const int warps = int(clamp(job.results / 256, int64_t{1}, int64_t{job.tile > most / 4 ? 8 : 4}));
  launch(add_in_order, {job.slices * tiles, warps * kWarp, job.tile * int64_t{8}}, job,
         context.stream());
}

inline constexpr int kEqualsInAPart = 64 * kWarp;

// A warp counts the keys of one part of a slice, and adds its count to the slice's.
template <class Key>
DIMWISE_KERNEL(4)
count_equal_keys(const __grid_constant__ Job<Key> job) {
  DIMWISE_PATH("equal keys counted");
  const int64_t steps = job.groups.steps;
  const auto [slice, part] = job.item((int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / kWarp,
                                      ceil_div(steps, kEqualsInAPart));
  if (slice >= job.slices) return;
  const Offsets at = job.offsets_of(slice);
  const Run run{at[kInput], part * kEqualsInAPart,
                min(steps - part * kEqualsInAPart, int64_t{kEqualsInAPart})};
  const auto value = read_element<double>(job.layout.operands[kSecondOperand], at[kSecondOperand]);
  const Key wanted = job.key(bit_cast<Key>(typename Job<Key>::Real(value)));

  constexpr int kBatch = 64 / sizeof(Key);
  int count = 0;
  DIMWISE_NO_UNROLL
  for (int first = own_lane(); first < run.size; first += kBatch * kWarp) {
    Key words[kBatch];
    job.load(run, first, kWarp, words);
    DIMWISE_UNROLL
    for (int k = 0; k < kBatch; ++k)
      count += job.key(words[k]) == wanted && first + k * kWarp < run.size;
  }
  count = fold_warp<Fold::Sum>(count);
  if (own_lane() == 0 && count > 0)
    atomic_add(static_cast<uint64_t*>(job.layout.operands[kResult].data) + at[kResult], count);
}

// Adds to each slice's int64 in kResult how many of its elements equal its value in kSecondOperand.
inline void count_equals(DType dtype, const Plan& plan, Context& context) {
  with_key_width(dtype, [&]<class Key>() {
    const Job<Key> job({.dtype = dtype}, {.count = 1, .steps = plan.length}, plan, 1);
    const int threads = int(tuning().block_threads);
    const int64_t warps = job.slices * ceil_div(plan.length, kEqualsInAPart);
    launch(count_equal_keys<Key>, {ceil_div(warps * kWarp, threads), threads, 0}, job,
           context.stream());
  });
}

}  // namespace dimwise::DIMWISE_TARGET::selection
