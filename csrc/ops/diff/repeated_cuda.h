// Runs a DiffCall of any order on a GPU. A block copies a window of some lines to scratch memory,
// differences it from one buffer to the other once for each order, and writes the results.
#pragma once

#include "cuda/layout.h"
#include "cuda/memory/access.h"
#include "ops/diff/stencil.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct RepeatedDiffJob {
  Layout layout;
  JoinedLine line;
  int64_t order;
  bool negated;
  int64_t results, lanes;  // A window has `results` steps of results, and `lanes` columns.
  int64_t windows, strips, tasks;
  T* buffers;
};

template <class T>
DIMWISE_KERNEL(1)
repeat_diff(const __grid_constant__ RepeatedDiffJob<T> job) {
  DIMWISE_PATH("repeated diff");
  using Lane = typename Diff<T, 1>::Lane;
  const Layout& layout = job.layout;
  const Axis &columns = layout.axes[kColumns], &steps = layout.axes[kSteps];
  const int64_t capacity = (job.results + job.order) * job.lanes;
  T* from = job.buffers + 2 * capacity * blockIdx.x;
  T* to = from + capacity;

  for (int64_t task = blockIdx.x; task < job.tasks; task += gridDim.x) {
    const int64_t column = task % job.strips * job.lanes,
                  first = task / job.strips % job.windows * job.results;
    const int64_t lanes = min(job.lanes, columns.size - column);
    const Offsets corner = layout.slice_offsets(task / job.strips / job.windows * columns.size);
    const auto offset = [&](Tap tap, int64_t i) {
      return corner.pick(tap.slot) + tap.position * steps.stride[tap.slot] +
             (column + i % lanes) * columns.stride[tap.slot];
    };

    int64_t count = (min(job.results, steps.size - first) + job.order) * lanes;
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
      const Tap tap = job.line.locate(first + i / lanes);
      from[i] = read_element<T>(layout.operands[tap.slot], offset(tap, i));
    }
    for (int64_t pass = 0; pass < job.order; ++pass) {
      __syncthreads();
      count -= lanes;
      const int64_t later = job.negated && pass == 0 ? 0 : lanes, earlier = lanes - later;
      for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
        to[i] = convert<T>(
            subtract<T>(convert<Lane>(from[i + later]), convert<Lane>(from[i + earlier])));
      }
      T* const written = to;
      to = from;
      from = written;
    }
    // No barrier is needed here: until the next one, each thread touches only its own elements of
    // `from`.
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
      write_element<T>(layout.operands[kResult], offset({kResult, first + i / lanes}, i), from[i]);
    }
  }
}

template <class T>
void repeated_diff(const DiffCall& call, const Plan& plan, Context& context) {
  constexpr int64_t kScratchBytes = 8 << 20;  // half of the scratch memory that a call may take
  constexpr int64_t kThreadShare = 8;  // the elements for each thread that pay for a pass's barrier
  const int64_t window_elements = kThreadShare * tuning().block_threads;
  const Axis steps = plan.along[0];
  // Short rows are also treated as columns, so that a block has enough to do.
  const int faster = plan.kept.faster_than(steps, kInput);
  const Layout layout(plan, steps, plan.kept, max(faster, 0));
  const Axis& columns = layout.axes[kColumns];
  const int64_t results =
      min(steps.size, max(kWindowToOrder * call.order,
                          window_elements / (faster < 0 ? 1 : min(columns.size, int64_t{kWarp}))));
  const int64_t lanes = clamp(window_elements / (results + call.order), int64_t{1}, columns.size);
  const int64_t windows = ceil_div(steps.size, results), strips = ceil_div(columns.size, lanes);
  const int64_t tasks = windows * strips * (layout.slices() / columns.size);

  const int64_t block_bytes = 2 * (results + call.order) * lanes * int64_t{sizeof(T)};
  const int64_t blocks =
      clamp(kScratchBytes / block_bytes, int64_t{1}, min(tasks, tuning().enough_blocks));
  const RepeatedDiffJob<T> job{layout,     JoinedLine(call),
                               call.order, call.negated,
                               results,    lanes,
                               windows,    strips,
                               tasks,      static_cast<T*>(context.scratch(blocks * block_bytes))};
  launch(repeat_diff<T>, blocks, 0, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
