// Applies a stencil along each of two or three axes in one launch. Either one input gives a result
// for each axis, or (with Sums) an input for each axis gives one result, their sum. A block stages
// a box of each input with a halo, so global memory is read about once.
//
// The stencil must be centred and have no sides. Unless is_near_edge(i), its taps are the elements
// around i, and interior(taps) makes the result from the two beside the centre. Near an edge, its
// taps must be among the kTaps nearest elements. Without Sums, only the first and the last position
// may be near an edge.
#pragma once

#include <array>

#include "core/stencil.h"
#include "cuda/memory/tile.h"

namespace dimwise::DIMWISE_TARGET {

template <Stencil S, bool Sums>
struct SeveralAxesJob {
  using Element = typename S::Element;
  using Lane = typename S::Lane;
  static constexpr int kReach = S::kTaps / 2, kInputs = Sums ? kTileAxes : 1;

  Layout layout;
  // For each axis of the tile: its stencil, and the number of its input or result, or -1 for none.
  S stencils[kTileAxes]{};
  int numbers[kTileAxes]{};
  bool is_periodic[kTileAxes]{};
  Element* results[kTileAxes]{};  // All results have the strides of kResult.
  Tiling tiling{};
  Staging inputs[kInputs]{};
  // The distance from one of a thread's steps to its next, in the results and in each input's tile.
  int64_t apart = 0;
  int staged_apart[kInputs]{};

  DIMWISE_INLINE bool has_input(int input) const { return !Sums || numbers[input] >= 0; }
  DIMWISE_INLINE bool has_halo(int input, int axis) const {
    return Sums ? axis == input : numbers[axis] >= 0;
  }
  DIMWISE_INLINE Slot slot_of(int input) const {
    return Sums ? input_slot(numbers[input]) : kInput;
  }

  // Starts to fetch an input, with its halo, for the results in `box`. Returns the offset in shared
  // memory of the element at the box's corner.
  __device__ __forceinline__ int fetch(int input, const Offsets& corner,
                                       const int64_t (&origin)[kTileAxes], Box box) const {
    const Slot slot = slot_of(input);
    int64_t offset = corner.pick(slot);
    Box before{};
    DIMWISE_UNROLL
    for (int axis = 0; axis < kTileAxes; ++axis) {
      if (!has_halo(input, axis)) continue;
      const int64_t size = layout.axes[axis].size;
      const int64_t first = max(min(origin[axis] - kReach, size - S::kTaps), int64_t{0});
      before[axis] = int(origin[axis] - first);
      box[axis] = int(min(origin[axis] + box[axis] + kReach, size) - first);
      offset -= before[axis] * layout.axes[axis].stride[slot];
    }
    const Tile<Element> tile(inputs[input], layout.operands[slot], offset);
    tile.fetch(layout.operands[slot], box);
    return tile.span({before[kColumns], before[kLines], true}, before[kSteps]).first;
  }

  __device__ __forceinline__ Lane interior(int axis, int own) const {
    Lane x[S::kTaps];
    read(axis, own, x, [](int k) { return k - kReach; });
    return stencils[axis].interior(x);
  }

  // A thread's `count` steps of one slice. The first step has the coordinates `first` in the
  // tensor, `offset` in the results, and own[input] in shared memory.
  struct Walk {
    int64_t first[kTileAxes], offset;
    int own[kInputs], count;
    int64_t bases[kInputs];  // the offset in each input of position 0 on all three axes
  };

  // Returns a function from i to the result at step i of a walk. It is valid for the steps that
  // have the same position along `axis` as step `like`, which is near an edge.
  __device__ __forceinline__ auto edge_at(int axis, const Walk& walk, int like) const {
    DIMWISE_PATH("several axes: an edge");
    const int input = Sums ? axis : 0;
    const int64_t at = position(walk, axis, like);
    std::array<int, S::kTaps> distances;
    DIMWISE_UNROLL
    for (int k = 0; k < S::kTaps; ++k) distances[k] = int(stencils[axis].tap(at, k).position - at);
    return [=, this, &walk](int i) {
      if (is_periodic[axis]) {
        return wrap_around(axis, walk.bases[input], walk.first[kColumns], position(walk, kSteps, i),
                           walk.first[kLines]);
      }
      Lane x[S::kTaps];
      read(axis, own(walk, input, i), x, [&](int k) { return distances[k]; });
      return stencils[axis].apply(at, x);
    };
  }

  __device__ __forceinline__ void write_sums(const Walk& walk) const {
    DIMWISE_NO_UNROLL
    for (int i = 0; i < walk.count; ++i) {
      Lane sum = -0.;
      DIMWISE_UNROLL
      for (int axis = 0; axis < kTileAxes; ++axis) {
        if (numbers[axis] < 0) continue;
        const int64_t at = position(walk, axis, i);
        sum += stencils[axis].is_near_edge(at) ? edge_at(axis, walk, i)(i)
                                               : interior(axis, own(walk, axis, i));
      }
      results[0][walk.offset + i * apart] = convert<Element>(sum);
    }
  }

  // Writes a walk's results for one axis. Steps in [begin, end) are interior, and need no checks.
  __device__ __forceinline__ void write_results_of(int axis, const Walk& walk) const {
    const auto is_edge = [&](int i) {
      return stencils[axis].is_near_edge(position(walk, axis, i));
    };
    const int begin = !is_edge(0) ? 0 : axis == kSteps ? 1 : walk.count;
    const int end = max(walk.count - is_edge(walk.count - 1), begin);
    Element* to = results[axis] + walk.offset + begin * apart;
    in_batches<4>(end - begin, [&](int i) {
      *to = convert<Element>(interior(axis, own(walk, 0, begin + i)));
      to += apart;
    });
    DIMWISE_NO_UNROLL
    for (int side = 0; side < 2; ++side) {
      const int first = side == 0 ? 0 : end, last = side == 0 ? begin : walk.count;
      if (first == last) continue;
      const auto edge = edge_at(axis, walk, first);
      to = results[axis] + walk.offset + first * apart;
      DIMWISE_NO_UNROLL
      for (int i = first; i < last; ++i, to += apart) *to = convert<Element>(edge(i));
    }
  }

 private:
  // The result at an edge of a periodic axis. The other end of the axis is not in the tile, so the
  // taps come from global memory.
  __device__ __attribute__((noinline)) Lane wrap_around(int axis, int64_t offset, int64_t column,
                                                        int64_t step, int64_t line) const {
    DIMWISE_PATH("several axes: round the ends");
    const Slot slot = slot_of(Sums ? axis : 0);
    const auto stride = [&](int of) { return layout.axes[of].stride[slot]; };
    offset += column * stride(kColumns) + step * stride(kSteps) + line * stride(kLines);
    const int64_t at = axis == kColumns ? column : axis == kSteps ? step : line;
    const int64_t last = layout.axes[axis].size - 1;
    const auto tap = [&](int64_t distance) {
      return convert<Lane>(
          read_element<Element>(layout.operands[slot], offset + distance * stride(axis)));
    };
    Lane x[S::kTaps]{};
    x[kReach - 1] = tap(at > 0 ? -1 : last), x[kReach + 1] = tap(at < last ? 1 : -last);
    return stencils[axis].interior(x);
  }

  __device__ __forceinline__ int64_t position(const Walk& walk, int axis, int i) const {
    return walk.first[axis] + (axis == kSteps ? i << tiling.teams.depth_bits : 0);
  }
  __device__ __forceinline__ int own(const Walk& walk, int input, int i) const {
    return walk.own[input] + i * staged_apart[input];
  }
  template <class F>
  __device__ __forceinline__ void read(int axis, int own, Lane (&x)[S::kTaps],
                                       const F& distance) const {
    const SharedSpan<Element> line{own, inputs[Sums ? axis : 0].placement.stride[axis]};
    DIMWISE_UNROLL
    for (int k = 0; k < S::kTaps; ++k) x[k] = convert<Lane>(line[distance(k)]);
  }
};

template <Stencil S, bool Sums>
DIMWISE_KERNEL(kResidentBlocks)
apply_along_axes(const __grid_constant__ SeveralAxesJob<S, Sums> job) {
  using Job = SeveralAxesJob<S, Sums>;
  const Layout& layout = job.layout;
  const Teams& teams = job.tiling.teams;
  const Assignment mine = job.tiling.template assignment<PartOrder::Together>(layout, blockIdx.x);
  const int64_t origin[] = {mine.column, int64_t{mine.part} * job.tiling.tile[kSteps], mine.line};
  const Offsets corner = moved(mine.corner, layout.axes[kSteps], origin[kSteps]);
  Box box = mine.box;
  box[kSteps] = job.tiling.extent(layout, kSteps, origin[kSteps]);

  typename Job::Walk walk{};
  int staged[Job::kInputs]{};
  DIMWISE_UNROLL
  for (int input = 0; input < Job::kInputs; ++input) {
    if (!job.has_input(input)) continue;
    staged[input] = job.fetch(input, corner, origin, box);
    walk.bases[input] = layout.kept_offsets(mine.repeat).pick(job.slot_of(input));
  }
  wait_for_tiles();

  job.tiling.for_slices(box, [&](const Slice& slice) {
    const Box place{slice.column, teams.along(), slice.line};
    if (!slice.exists || place[kSteps] >= box[kSteps]) return;
    walk.offset = corner[kResult];
    walk.count = teams.share_of(box[kSteps]);
    DIMWISE_UNROLL
    for (int input = 0; input < Job::kInputs; ++input)
      walk.own[input] = staged[input] + place.dot(job.inputs[input].placement.stride);
    DIMWISE_UNROLL
    for (int axis = 0; axis < kTileAxes; ++axis) {
      walk.first[axis] = origin[axis] + place[axis];
      walk.offset += place[axis] * layout.axes[axis].stride[kResult];
    }
    if constexpr (Sums) {
      job.write_sums(walk);
    } else {
      DIMWISE_UNROLL
      for (int axis = 0; axis < kTileAxes; ++axis) {
        if (job.numbers[axis] >= 0) job.write_results_of(axis, walk);
      }
    }
  });
}

// Places each input's tile for the current tiling, and returns the bytes of shared memory needed.
template <Stencil S, bool Sums>
int stage_inputs(SeveralAxesJob<S, Sums>& job) {
  SharedBytes shared;
  for (int input = 0; input < job.kInputs; ++input) {
    if (!job.has_input(input)) continue;
    TileShape shape(job.layout, job.tiling, sizeof(typename S::Element));
    for (int axis = 0; axis < kTileAxes; ++axis) {
      if (!job.has_halo(input, axis)) continue;
      shape.extent[axis] =
          int(min(job.layout.axes[axis].size, int64_t{shape.extent[axis]} + 2 * job.kReach));
    }
    job.inputs[input] =
        Staging::of<typename S::Element>(job.layout, job.slot_of(input), shape, false, shared);
    job.staged_apart[input] = job.inputs[input].placement.stride[kSteps] * job.tiling.teams.depth();
  }
  return shared.used;
}

// Chooses a tile that is up to a block wide. It grows first to enough steps to pay for a thread's
// setup, and then to as many lines as fit, since a thin tile is mostly halo.
template <Stencil S, bool Sums>
void choose_tile(SeveralAxesJob<S, Sums>& job) {
  const Layout& layout = job.layout;
  Tiling& tiling = job.tiling;
  tiling.use_teams(layout, {min(ceil_log2(layout.size(kColumns)), block_bits()), 0});
  while (tiling.can_deepen() && tiling.teams.depth() < layout.size(kSteps)) tiling.deepen(layout);
  // A tile spans at least two results, which with their halo hold the three elements that a
  // second-order edge reads.
  tiling.tile[kSteps] = int(min(layout.size(kSteps), int64_t{max(tiling.teams.depth(), 2)}));
  tiling.next_slice[kLines] = int(tuning().block_threads >> tiling.teams.bits());
  tiling.tile[kLines] = int(min(layout.size(kLines), int64_t{max(tiling.next_slice[kLines], 2)}));

  const auto grow = [&](TileAxis axis, int64_t by) {
    const int before = tiling.tile[axis];
    if (before == layout.size(axis) ||
        tiling.groups(layout) * tiling.count_of(layout, kSteps) < 2 * tuning().enough_blocks)
      return false;
    tiling.tile[axis] = int(min(layout.size(axis), before + by));
    // At this limit, four blocks fit an H100's SM.
    if (stage_inputs(job) > tuning().tile_bytes * 7 / 4) tiling.tile[axis] = before;
    return tiling.tile[axis] > before;
  };
  constexpr int kWorthASetup = 16;
  while (tiling.tile[kSteps] < kWorthASetup * tiling.teams.depth() &&
         grow(kSteps, tiling.tile[kSteps])) {
  }
  while (grow(kLines, round_up(ceil_div(tiling.tile[kLines], 2), tiling.next_slice[kLines]))) {
  }
  while (grow(kSteps, tiling.tile[kSteps])) {
  }
  tiling.turns = int(ceil_div(tiling.tile[kLines], tiling.next_slice[kLines]));
  tiling.parts = tiling.count_of(layout, kSteps);
  tiling.settle(layout);
}

// stencil_for(k), input or result k, and bit k of `periodic` all belong to plan.along[k]. The
// results must have the stencil's own type, with no conversion. If plan.along has three axes, the
// results' fastest axis must be one of them.
template <bool Sums, class F>
void apply_along_each(const F& stencil_for, int periodic, const Plan& plan, Context& context) {
  using S = decltype(stencil_for(0));
  using Job = SeveralAxesJob<S, Sums>;
  Axes kept = plan.kept;
  std::pair<Axis, int> chosen[kTileAxes];
  for (int k = 0; k < kTileAxes; ++k) {
    const bool is_along = k < plan.along.rank();
    const int fastest = max(kept.faster_than(kUnitAxis, kResult), 0);
    chosen[k] = is_along ? std::pair(plan.along[k], k) : std::pair(kept.take(fastest), -1);
  }
  std::ranges::stable_sort(chosen, {}, [](const auto& one) { return spacing(one.first, kResult); });
  Axes others;
  others.push(chosen[kColumns].first), others.push(chosen[kLines].first);
  while (kept.rank() > 0) others.push(kept.take(0));

  Job job{Layout(plan, chosen[kSteps].first, others, 0)};
  for (int axis = 0; axis < kTileAxes; ++axis) {
    job.numbers[axis] = chosen[axis].second;
    if (job.numbers[axis] >= 0) job.stencils[axis] = stencil_for(job.numbers[axis]);
    job.is_periodic[axis] = periodic >> max(job.numbers[axis], 0) & 1;
    const Slot result = output_slot(Sums ? 0 : max(job.numbers[axis], 0));
    job.results[axis] = static_cast<typename S::Element*>(plan.operands[result].data);
  }
  choose_tile(job);
  job.apart = job.layout.axes[kSteps].stride[kResult] * job.tiling.teams.depth();
  const int shared_bytes = stage_inputs(job);
  launch(apply_along_axes<S, Sums>, job.tiling.blocks(), shared_bytes, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
