// Sums one term for each element into the gradient of a scan's broadcast input. A block adds up its
// own terms in a fixed order. If several blocks share a sum, each writes to its own float64 copy of
// the gradient, and a later launch adds the copies.
#pragma once

#include "cuda/memory/tile.h"
#include "cuda/scan/adjoint_tiling.h"
#include "simd/sums.h"

namespace dimwise::DIMWISE_TARGET {

template <class Lane>
struct CopiesJob {
  const Lane* sums;  // indexed by copy and then by element
  int64_t size, copies;
  Operand gradient;
  Teams teams;

  __device__ __forceinline__ void merge(CompensatedSum<Lane>& sum,
                                        const CompensatedSum<Lane>& other) const {
    sum.add(other);
  }
};

template <class Lane>
DIMWISE_KERNEL(kResidentBlocks)
add_copies(const __grid_constant__ CopiesJob<Lane> job) {
  DIMWISE_PATH("add the copies of a gradient");
  const Teams& teams = job.teams;
  const int64_t element = teams.index_in_grid() * teams.width() + teams.across();
  CompensatedSum<Lane> sum{};
  in_batches<8>(element < job.size ? teams.share_of(int(job.copies)) : 0, [&](int i) {
    sum.add(job.sums[(int64_t{i} * teams.depth() + teams.along()) * job.size + element]);
  });
  sum = merge_team(job, sum, teams);
  if (element < job.size && teams.along() == 0) write_converted(job.gradient, element, sum.value());
}

// The copies are small beside the input, so one launch is enough, with each sum in a single team.
template <class Lane>
void launch_add_copies(CopiesJob<Lane> job, void* stream) {
  const int width_bits = min(ceil_log2(job.size / tuning().enough_blocks), ceil_log2(kWarp));
  job.teams = {width_bits, min(ceil_log2(job.copies / 8), block_bits() - width_bits)};
  launch(add_copies<Lane>, job.teams.blocks_for(ceil_div(job.size, job.teams.width())),
         exchanged_states(job.teams) * int{sizeof(CompensatedSum<Lane>)}, job, stream);
}

struct PartialSums {
  int thread_mask = 0;      // the bits of threadIdx.x in which the threads that share a sum differ
  bool sums_steps = false;  // whether the gradient is also summed along the scan's dim
  int64_t copy_stride[kTileAxes]{};  // from one block's copy to the next, along each axis

  // Allocates the copies, and points the layout's second gradient, which must be dense, at them.
  // Returns the job that adds the copies, or nothing if blocks can write the gradient directly.
  template <class Lane>
  __attribute__((noinline)) std::optional<CopiesJob<Lane>> lay_out(Layout& layout,
                                                                   const AdjointTiling& tiling,
                                                                   Context& context) {
    const Teams& teams = tiling.teams;
    const int masks[] = {teams.width() - 1, teams.threads() - teams.width(),
                         int(tuning().block_threads) - teams.threads()};
    int64_t size = 1, copies = 1;
    for (const Axis& axis : layout.axes) size *= is_summed(layout, axis) ? 1 : axis.size;
    for (int i = 0; i < layout.kept_rank; ++i)
      size *= is_summed(layout, layout.others[i]) ? 1 : layout.others[i].size;
    for (const TileAxis axis : {kColumns, kSteps, kLines}) {
      if (!is_summed(layout, layout.axes[axis])) continue;
      thread_mask |= masks[axis], copy_stride[axis] = copies * size;
      copies *= axis == kSteps ? tiling.blocks.parts : tiling.blocks.count_of(layout, axis);
    }
    for (int i = 0; i < layout.kept_rank; ++i) {
      Axis& axis = layout.others[i];
      if (is_summed(layout, axis))
        axis.stride.of[kSecondOutput] = copies * size, copies *= axis.size;
    }
    const Axis& steps = layout.axes[kSteps];
    sums_steps = is_summed(layout, steps);
    if (copies == 1 && tiling.rounds == 1 && (!sums_steps || tiling.tiles_in_part == 1)) return {};

    // In a reversed plan, an operand's address is that of its last step.
    const int64_t first = max(int64_t{0}, (1 - steps.size) * steps.stride[kSecondOutput]);
    Operand& gradient = layout.operands[kSecondOutput];
    Lane* const sums = static_cast<Lane*>(context.scratch(copies * size * sizeof(Lane)));
    const Operand whole{static_cast<char*>(gradient.data) - first * size_of(gradient.dtype),
                        gradient.dtype};
    gradient = {sums + first, dtype_of<Lane>};
    return CopiesJob<Lane>{sums, size, copies, whole, {}};
  }

  // The offset of a block's copy.
  __device__ __forceinline__ int64_t copy_of(const Layout& layout, const Tiling& blocks,
                                             const Assignment& mine) const {
    const int64_t line = mine.first_slice / layout.size(kColumns);
    const int64_t column = mine.first_slice - line * layout.size(kColumns);
    return column / blocks.tile[kColumns] * copy_stride[kColumns] +
           mine.part * copy_stride[kSteps] +
           line % layout.size(kLines) / blocks.tile[kLines] * copy_stride[kLines];
  }

  // Adds up the terms of the threads that share sums, as a binary tree over the bits of
  // `thread_mask`. Each thread has `count` terms in a span with space for `room`, and the spans
  // of consecutive owners are adjacent. Returns the number of finished sums in the thread's span.
  // Every thread of the block must call this function.
  template <class Lane>
  __device__ __forceinline__ int add_up(const SharedSpan<Lane>& terms, int count, int room,
                                        int owner) const {
    DIMWISE_PATH("sum a broadcast gradient");
    if (sums_steps) {
      Lane sum{};
      in_batches<4>(count, [&](int i) { sum = sum + terms[i]; });
      terms[0] = sum;
      room = 1, count = min(count, 1);
    } else {
      DIMWISE_NO_UNROLL
      for (int i = count; i < room; ++i) terms[i] = Lane{};
    }
    DIMWISE_NO_UNROLL
    for (int left = thread_mask; left != 0; left &= left - 1) {
      const int bit = left & -left;
      const SharedSpan<Lane> others{terms.first + bit * int{sizeof(Lane)}, terms.apart};
      __syncthreads();
      if ((owner & thread_mask & (2 * bit - 1)) == 0)
        in_batches<4>(room, [&](int i) { terms[i] = terms[i] + others[i]; });
    }
    return owner & thread_mask ? 0 : count;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
