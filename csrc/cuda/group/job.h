// Divides a grouped call among warps, and gives each thread its Place and its access to elements.
//
// A warp is one team: a thread for each of up to 32 columns, and the rest of the warp along the
// steps. A team takes one part, as Groups::part() cuts them, so its work is about the same however
// the groups' sizes vary. Threads at different depths each take their own short group, and work
// together on a long one.
#pragma once

#include "core/group.h"
#include "cuda/collectives.h"
#include "cuda/memory/access.h"

namespace dimwise::DIMWISE_TARGET::grouped {

// A team shares a group that has more steps than this, since the merges then pay for themselves.
inline constexpr int kLongGroup = 16;

// The part and slice that a thread works on. A thread past the last column repeats that column's
// work, so that shuffles stay complete, but writes nothing.
struct Place {
  int64_t part, slice;
  Offsets at;
  bool writes;
};

// Positions [begin, end) of one group, which has `earlier` pieces in the preceding parts.
struct Stretch {
  int64_t begin, end, earlier;

  __device__ __forceinline__ bool is_long() const {
    return end - begin > kLongGroup || earlier > 0;
  }
};

struct Job {
  Groups groups;
  Teams teams;
  int64_t strips, slices, length, parts;
  int64_t first_step;
  Layout layout;

  // The strides of `lead` decide which axis is the columns. Each part may keep `state_bytes` of
  // scratch memory for each slice.
  __attribute__((noinline)) Job(const Groups& groups, const Plan& plan, Slot lead,
                                int64_t state_bytes)
      : groups(groups),
        first_step(plan.first_position),
        layout(plan, plan.along[0], plan.kept, plan.kept.faster_than(plan.along[0], lead)) {
    Axes slower = plan.along;
    slower.take(0);
    layout.add_reduced(slower);
    teams.width_bits = min(ceil_log2(layout.size(kColumns)), ceil_log2(kWarp));
    teams.depth_bits = ceil_log2(kWarp) - teams.width_bits;
    slices = layout.slices();
    strips = ceil_div(layout.size(kColumns), teams.width());

    // Aim at two waves of blocks, since one part can have twice the average work.
    const int64_t warps = 2 * tuning().enough_blocks * tuning().block_threads / kWarp;
    const int64_t input_bytes = slices * groups.steps * size_of(plan.operands[lead].dtype);
    const int64_t most = min(ceil_div(warps, teams_for_a_part()),
                             scratch_limit(input_bytes) / (slices * state_bytes));
    length =
        max(tuning().least_share * teams.depth(), ceil_div(groups.work(), max(most, int64_t{1})));
    parts = ceil_div(groups.work(), length);
  }

  int64_t teams_for_a_part() const { return slices / layout.size(kColumns) * strips; }
  int64_t blocks() const { return teams.blocks_for(teams_for_a_part() * parts); }

  // Finds the thread's place. Returns false for a warp that has no work.
  __device__ __forceinline__ bool find(Place& place) const {
    const int64_t team = teams.index_in_grid(), columns = layout.size(kColumns);
    const int64_t column = team % strips * teams.width() + teams.across();
    place.part = team / strips % parts;
    place.slice = team / strips / parts * columns + min(column, columns - 1);
    place.writes = column < columns;
    if (place.slice >= slices) return false;
    place.at = layout.slice_offsets(place.slice);
    return true;
  }

  __device__ __forceinline__ int64_t at_step(const Place& place, Slot slot, int64_t step) const {
    return place.at[slot] + (layout.reduced_rank == 0 ? step * layout.axes[kSteps].stride[slot]
                                                      : offset_across_dims(slot, step));
  }
  __device__ __forceinline__ int64_t at_group(const Place& place, Slot slot, int64_t group,
                                              int64_t layer) const {
    return place.at[slot] + group * groups.stride[slot] + layer * groups.layer_stride[slot];
  }

  // The positions of `group` in a part, which are empty past the part's last group. A piece is
  // totalled on its own, so it counts no earlier pieces.
  __device__ __forceinline__ Stretch stretch_of(const GroupPart& part, int64_t group) const {
    if (group == part.first && part.is_piece()) return {part.begin, part.end, 0};
    if (group >= part.last) return {};
    if (group == part.first) return {part.begin, groups.start(group + 1), part.earlier};
    return {groups.start(group), groups.start(group + 1), 0};
  }
  // Returns the `own` of the thread at `depth` in the same column. The whole warp must call this.
  template <class T>
  __device__ __forceinline__ T from_depth(int depth, const T& own) const {
    return shuffle(own, depth * teams.width() + teams.across());
  }

  // The element of input k at `step`, after any cast that `dtype=` asks for.
  template <class T>
  __device__ __forceinline__ T read(const Place& place, int k, int64_t step) const {
    const int64_t offset = at_step(place, input_slot(k), step);
    if (k > 0 || groups.recast == Recast::None) return read_element<T>(layout.operands[k], offset);
    return recast_as<T>(groups.recast, read_converted<double>(layout.operands[k], offset),
                        layout.operands[k].rounds_once);
  }

  // Calls f(step, operands...) at every `stride`-th position. Where the input needs no conversion,
  // a batch of elements is loaded before any of them is used.
  template <class A, int Batch, class F>
  __device__ __forceinline__ void for_positions(const Place& place, int64_t begin, int64_t end,
                                                int stride, const ScanOptions& options,
                                                const F& f) const {
    using Lane = typename A::Lane;
    using T = ElementOf<A>;
    constexpr int kInputs = count_of<typename A::Inputs>;
    const auto take = [&](int64_t step, const T(&x)[kInputs]) {
      with_operands<A, Lane>([&](int k) { return scanned<A>(options, convert<Lane>(x[k])); },
                             Lane(first_step + step),
                             [&](const auto&... operands) { f(step, operands...); });
    };
    int64_t position = begin;
    if constexpr (!Lengthy<A> && kInputs == 1) {
      const Operand& input = layout.operands[kInput];
      const T* const line = static_cast<const T*>(input.data) + place.at[kInput];
      const bool is_plain = layout.reduced_rank == 0 && is_native(input, dtype_of<T>) &&
                            groups.recast == Recast::None;
      const int64_t last = is_plain ? end - (Batch - 1) * stride : begin;
      DIMWISE_NO_UNROLL
      for (; position < last; position += Batch * stride) {
        int64_t steps[Batch];
        T x[Batch][1];
        DIMWISE_UNROLL
        for (int i = 0; i < Batch; ++i) steps[i] = groups.step_at(position + i * stride);
        DIMWISE_UNROLL
        for (int i = 0; i < Batch; ++i)
          x[i][0] = line[steps[i] * layout.axes[kSteps].stride[kInput]];
        DIMWISE_UNROLL
        for (int i = 0; i < Batch; ++i) take(steps[i], x[i]);
      }
    }
    DIMWISE_NO_UNROLL
    for (; position < end; position += stride) {
      const int64_t step = groups.step_at(position);
      T x[kInputs];
      DIMWISE_UNROLL
      for (int k = 0; k < kInputs; ++k) x[k] = read<T>(place, k, step);
      take(step, x);
    }
  }

  __device__ __forceinline__ void fill(Slot slot, int64_t offset, const Filler& filler) const {
    const Operand& results = layout.operands[slot];
    is_integral(results.dtype) ? write_converted(results, offset, filler.whole)
                               : write_converted(results, offset, filler.real);
  }

 private:
  // The offset of a step that counts through several dims. Its divisions keep it out of line.
  __device__ __attribute__((noinline)) int64_t offset_across_dims(Slot slot, int64_t step) const {
    DIMWISE_PATH("steps of several dims");
    const Axis& fastest = layout.axes[kSteps];
    return moved(layout.reduced_offsets(step / fastest.size), fastest, step % fastest.size)[slot];
  }
};

}  // namespace dimwise::DIMWISE_TARGET::grouped
