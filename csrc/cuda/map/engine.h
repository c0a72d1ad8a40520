// The GPU's map engine. It takes a map and a plan, and writes a result for each element.
//
// A block stages a tile whose steps share their parameters. While the tile is being copied, one
// thread prepares each slice's parameters. The threads of a team then take a slice's elements in
// turn, and write the results straight to global memory.
#pragma once

#include "core/map.h"
#include "cuda/memory/tile.h"
#include "cuda/stencil/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// Reads the parameters of the slice at `offset` into `own`, and has the map prepare them.
template <Map M>
__device__ __forceinline__ void prepare_slice(const M& map,
                                              const Parameter (&parameters)[M::kParameters],
                                              int64_t offset,
                                              typename M::Lane (&own)[M::kParameters]) {
  using Lane = typename M::Lane;
  DIMWISE_UNROLL
  for (int k = 0; k < M::kParameters; ++k) {
    const Parameter& given = parameters[k];
    own[k] = given.operand.data ? read_element<Lane>(given.operand, given.is_single ? 0 : offset)
                                : constant<Lane>(given.otherwise);
  }
  map.prepare(own);
}

template <Map M>
struct MapJob {
  using Element = typename M::Element;
  using Second = std::conditional_t<TakesSecondOperand<M>, Element, None>;
  using Result = typename M::Result;
  using Lane = typename M::Lane;
  static constexpr int kCount = M::kParameters;

  M map;
  StencilTiling tiling;
  Staging values, second;
  Parameter parameters[kCount];
  Layout layout;
  int tile_slices = 0;
  Divisor tile_columns{};

  __device__ __forceinline__ bool has_second() const {
    return exists<Second> && layout.operands[kSecondOperand].data;
  }

  // Returns parameter k of one of the tile's slices, which is kept in shared memory.
  __device__ __forceinline__ Lane& prepared(int slice, int k) const {
    return in_shared<Lane>((k * tile_slices + slice) * int{sizeof(Lane)});
  }

  __device__ __forceinline__ void prepare(const Offsets& corner, const Box& box) const {
    DIMWISE_NO_UNROLL
    for (int number = int(threadIdx.x); number < tile_slices; number += int(blockDim.x)) {
      uint32_t line = number;
      const int column = int(tile_columns.divide_in_place(line));
      const Slice slice = Slice::within(box, column, int(line));
      if (!slice.exists) continue;
      const int64_t offset = offsets_of(layout, corner, slice)[kParameters];
      Lane own[kCount];
      prepare_slice(map, parameters, offset, own);
      DIMWISE_UNROLL
      for (int k = 0; k < kCount; ++k) prepared(number, k) = own[k];
    }
  }

  __device__ __forceinline__ Result result(const Lane (&own)[kCount], const SharedSpan<Element>& x,
                                           [[maybe_unused]] const SharedSpan<Second>& y,
                                           int i) const {
    if constexpr (exists<Second>) {
      if (has_second())
        return convert<Result>(map.apply(own, convert<Lane>(x[i]), convert<Lane>(y[i])));
    }
    return convert<Result>(map.apply(own, convert<Lane>(x[i])));
  }
};

template <Map M>
DIMWISE_KERNEL(is_complex<typename M::Lane> ? 2 : kResidentBlocks)
apply_map(const __grid_constant__ MapJob<M> job) {
  using Job = MapJob<M>;
  const Layout& layout = job.layout;
  const Teams& teams = job.tiling.teams;
  const auto& operands = layout.operands;
  const Assignment mine = job.tiling.template assignment<PartOrder::Together>(layout, blockIdx.x);
  const int64_t first = int64_t{mine.part} * job.tiling.tile[kSteps];
  const Offsets corner = moved(mine.corner, layout.axes[kSteps], first);
  Box box = mine.box;
  box[kSteps] = job.tiling.extent(layout, kSteps, first);

  const Tile<typename Job::Element> values(job.values, operands[kInput], corner[kInput]);
  const Tile<typename Job::Second> second(job.second, operands[kSecondOperand],
                                          corner[kSecondOperand]);
  values.fetch(operands[kInput], box);
  if (job.has_second()) second.fetch(operands[kSecondOperand], box);
  job.prepare(corner, box);
  wait_for_tiles();

  const int count = teams.share_of(box[kSteps]);
  const int64_t stride = layout.axes[kSteps].stride[kResult];
  job.tiling.for_slices(box, [&](const Slice& slice) {
    if (!slice.exists || count == 0) return;
    const Offsets at = offsets_of(layout, corner, slice);
    typename Job::Lane own[Job::kCount];
    DIMWISE_UNROLL
    for (int k = 0; k < Job::kCount; ++k)
      own[k] = job.prepared(slice.line * job.tiling.tile[kColumns] + slice.column, k);
    const auto x = values.span(slice, teams.along(), teams.depth());
    const auto y = second.span(slice, teams.along(), teams.depth());
    write_results(operands[kResult], at[kResult] + teams.along() * stride, stride * teams.depth(),
                  count, [&](int i) { return job.result(own, x, y, i); });
  });
}

template <Map M>
void apply(const M& map, const Plan& plan, Context& context) {
  using Element = typename M::Element;
  Axes kept = plan.kept;
  int shared_axis = 0;
  while (shared_axis < kept.rank() && kept[shared_axis].stride[kParameters] != 0) ++shared_axis;
  const Axis steps = kept.take(shared_axis);
  MapJob<M> job{map, {}, {}, {}, {}, Layout(plan, steps, kept, kept.faster_than(steps, kResult))};
  std::copy_n(plan.parameters, M::kParameters, job.parameters);

  const bool has_second = plan.has(kSecondOperand);
  constexpr int64_t kSliceBytes = M::kParameters * sizeof(typename M::Lane);
  job.tiling = {job.layout, int64_t{sizeof(Element)} << has_second, 0, kSliceBytes};
  job.tile_slices = job.tiling.tile[kColumns] * job.tiling.tile[kLines];
  job.tile_columns = Divisor(job.tiling.tile[kColumns]);
  SharedBytes shared;
  shared.reserve(job.tile_slices * kSliceBytes);
  job.values = Staging::of<Element>(job.layout, kInput, job.tiling, false, shared);
  if (has_second)
    job.second = Staging::of<Element>(job.layout, kSecondOperand, job.tiling, false, shared);
  launch(apply_map<M>, job.tiling.blocks(), shared.used, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
