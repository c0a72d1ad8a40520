// Maps each element by the parameters of its group, in one launch.
//
// Sorted steps are walked in runs, so a group's parameters are read once for many rows. Otherwise
// the steps keep their own order, and each looks its parameters up by its label.
#pragma once

#include "cuda/group/walk.h"

namespace dimwise::DIMWISE_TARGET::segmented {

template <MapsGroups M>
struct MapJob {
  using Lane = typename M::Lane;
  using Result = typename M::Result;
  static constexpr int kTiles = std::max(M::kInputs, 1);
  static constexpr int kBatch = M::kParameters <= 3 ? 4 : 2;
  static_assert(M::kInputs == 0 || std::is_same_v<typename M::Element, Result>);

  M map;
  Result filler;
  GroupTiling tiling;
  int tiles[kTiles]{};  // offsets in shared memory. The results overwrite the first input.

  struct Parameters {
    Lane of[M::kParameters];
  };
  // What the map reads of one step.
  struct Row {
    Result x[kTiles];
    int64_t step;
  };

  __device__ __forceinline__ Parameters parameters_of(const Place& place, int64_t group) const {
    constexpr Slot kSlot = Groups::kPerGroup;
    const Operand& operand = tiling.layout.operands[kSlot];
    const int64_t at = tiling.at(place, kSlot, group), apart = tiling.groups.layer_stride[kSlot];
    Parameters parameters;
    DIMWISE_UNROLL
    for (int k = 0; k < M::kParameters; ++k)
      parameters.of[k] = read_element<Lane>(operand, at + k * apart);
    return parameters;
  }

  // element(tile) is the step's element in a tile.
  template <class F>
  __device__ __forceinline__ Row read(const F& element, int64_t step) const {
    Row row{{}, step};
    DIMWISE_UNROLL
    for (int k = 0; k < M::kInputs; ++k) row.x[k] = element(tiles[k]);
    return row;
  }
  __device__ __forceinline__ Result apply(const Parameters& parameters, const Row& row) const {
    const auto of = [&](const auto&... x) {
      return convert<Result>(map.apply(parameters.of, convert<Lane>(x)...));
    };
    if constexpr (ReadsSteps<M>) {
      return of(row.step);
    } else if constexpr (M::kInputs == 0) {
      return of();
    } else if constexpr (M::kInputs == 1) {
      return of(row.x[0]);
    } else {
      return of(row.x[0], row.x[1]);
    }
  }

  __device__ __forceinline__ void map_runs(const Walk& walk) const {
    walk.for_runs([&](const Run& run) {
      const int64_t group = walk.group_of(run);
      const auto results = walk.span<Result>(tiles[0], run);
      if (!tiling.is_group(group)) {
        DIMWISE_NO_UNROLL
        for (int i = 0; i < run.length(); ++i) results[i] = filler;
        return;
      }
      const Parameters parameters = parameters_of(walk.place, group);
      const auto step_at = walk.steps_of(run);
      const auto row_at = [&](int i) {
        return read([&](int tile) { return walk.span<Result>(tile, run)[i]; },
                    ReadsSteps<M> ? step_at(i) : 0);
      };
      read_ahead<kBatch>(0, run.length(), row_at,
                         [&](int i, const Row& row) { results[i] = apply(parameters, row); });
    });
  }

  // The team's depth takes the rows in turn, so that a warp reads adjacent labels. A batch loads
  // all its labels, and then all its parameters.
  __device__ __forceinline__ void map_by_labels(const Walk& walk, const Tile& tile) const {
    DIMWISE_PATH("look groups up by label");
    const int depth = tiling.teams.depth(), rows = walk.place.exists ? tile.rows : 0;
    const int64_t first_step = walk.part.begin + tile.offset;
    bool is_bad = false;
    DIMWISE_NO_UNROLL
    for (int first = tiling.teams.along(); first < rows; first += kBatch * depth) {
      int64_t labels[kBatch];
      Parameters parameters[kBatch]{};
      DIMWISE_UNROLL
      for (int k = 0, row = first; k < kBatch; ++k, row += depth)
        labels[k] = row < rows ? label_at(tiling.groups.labels, first_step + row) : -1;
      DIMWISE_UNROLL
      for (int k = 0; k < kBatch; ++k) {
        is_bad |= labels[k] >= tiling.groups.count;
        if (tiling.is_group(labels[k])) parameters[k] = parameters_of(walk.place, labels[k]);
      }
      DIMWISE_UNROLL
      for (int k = 0, row = first; k < kBatch; ++k, row += depth) {
        if (row >= rows) break;
        const auto element = [&](int shared) -> Result& {
          return in_shared<Result>(shared + walk.element_of(tile, row) * int{sizeof(Result)});
        };
        const Row own = read(element, tiling.first_step + first_step + row);
        element(tiles[0]) = tiling.is_group(labels[k]) ? apply(parameters[k], own) : filler;
      }
    }
    if (is_bad) refuse_label();
  }
};

template <MapsGroups M>
DIMWISE_KERNEL(M::kParameters == 1 ? kResidentBlocks : 2)
map_parts(const __grid_constant__ MapJob<M> job) {
  using Result = typename M::Result;
  const GroupTiling& tiling = job.tiling;
  const Groups& groups = tiling.groups;
  if (groups.offsets) check_offsets(groups.offsets, groups.count, groups.steps);
  const Place place = tiling.find_work(groups.offsets ? PartSource::Search : PartSource::Steps);
  const Part& part = place.block.part;
  Walk walk{tiling, place, false};
  DIMWISE_NO_UNROLL
  for (int first = 0; first < part.size; first += tiling.rows) {
    if (first > 0) __syncthreads();  // before this tile overwrites the previous one
    const Tile tile = walk.tile_at(first);
    DIMWISE_UNROLL
    for (int k = 0; k < M::kInputs; ++k) fetch<Result>(tiling, tile, input_slot(k), job.tiles[k]);
    if (groups.offsets) walk.enter(tile);
    if constexpr (M::kInputs > 0) wait_for_tiles();
    groups.offsets ? job.map_runs(walk) : job.map_by_labels(walk, tile);
    __syncthreads();
    store<Result>(tiling, tile, kResult, job.tiles[0]);
  }
}

// Whether a call that has both labels and their sort should use the sort. Gathering costs nothing
// once a row fills a few sectors.
inline bool has_wide_rows(const Plan& plan) {
  constexpr int64_t kWideRowBytes = 64;
  const int columns = plan.kept.faster_than(plan.along[0], kResult);
  return columns >= 0 &&
         plan.kept[columns].size * size_of(plan.operands[kResult].dtype) >= kWideRowBytes;
}

template <MapsGroups M>
void apply_map(const M& map, const Filler& filler, Groups groups, const Plan& plan,
               Context& context) {
  using Job = MapJob<M>;
  using Result = typename M::Result;
  if (groups.labels.data && !has_wide_rows(plan)) groups.offsets = groups.order = nullptr;
  Job job{map,
          is_real<Result> ? convert<Result>(filler.real) : convert<Result>(filler.whole),
          {groups, plan, kResult, {Job::kTiles * sizeof(Result)}}};
  GroupTiling& tiling = job.tiling;
  tiling.reserve_states(0);
  for (int& tile : job.tiles) tile = tiling.reserve_tile(sizeof(Result));
  launch(map_parts<M>, tiling.blocks(groups.offsets ? tiling.shares : tiling.parts),
         tiling.shared_bytes, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
