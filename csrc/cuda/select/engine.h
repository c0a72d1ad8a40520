// The GPU's select engine, on the search in search.h. A thread searches a short group, and a warp a
// longer one in its columns. A crowded one is cut into parts, and each pass over those is a launch.
#pragma once

#include "cuda/select/job.h"
#include "cuda/select/windows.h"

namespace dimwise::DIMWISE_TARGET {
namespace selection {

template <class T>
struct Searching : Selecting<T> {
  int64_t crowded;  // the size from which a group is searched in passes
  // For each slice and part. A group's search is kept at its first part.
  Search<T>* searches;
  Census<T>* censuses;
  int64_t layer;
  bool is_first_pass;

  // The share that a part has of a crowded group, which is its first. False if it has none.
  __device__ __forceinline__ bool find_share(const Place& place, GroupPart& part) const {
    const Groups& groups = this->groups;
    const int64_t begin = place.part * this->length;
    part = groups.offsets ? groups.part(place.part, this->length)
                          : GroupPart{0, place.part + 1 == this->parts, begin, begin + this->length,
                                      place.part};
    if (!(part.is_piece() || part.earlier > 0) || groups.size(part.first) < crowded) return false;
    part.end = min(part.end, groups.start_or_end(part.first + 1));
    return true;
  }
  __device__ __forceinline__ int64_t at(const Place& place, int64_t back) const {
    return (place.part - back) * this->slices + place.slice;
  }
  __device__ __forceinline__ Search<T> search_of(const Place& place, const GroupPart& part) const {
    return is_first_pass ? Search<T>{} : searches[at(place, part.earlier)];
  }
};

template <class T>
__device__ __forceinline__ void search_group(const Selecting<T>& job, const Place& place,
                                             int64_t group, int64_t begin, int64_t end,
                                             bool is_shared) {
  const Teams& teams = job.teams;
  DIMWISE_NO_UNROLL
  for (int64_t layer = 0; layer < job.ranking.layers; ++layer) {
    Search<T> search;
    for (int is_busy = true; is_busy;) {
      Census<T> census = job.census(place, begin + (is_shared ? teams.along() : 0), end,
                                    is_shared ? teams.depth() : 1, search);
      if (is_shared) census = job.shared(census);
      job.advance(search, layer, end - begin, census);
      is_busy = !search.is_done();
      // Every column stays until the last is done, since a shuffle needs them all.
      for (int gap = 1; is_shared && gap < teams.width(); gap *= 2)
        is_busy |= shuffle(is_busy, int(threadIdx.x) % kWarp ^ gap);
    }
    if (!is_shared || teams.along() == 0) job.write(search, place, group, layer);
  }
}

template <class T>
DIMWISE_KERNEL(2)
select_part(const __grid_constant__ Searching<T> job) {
  const Groups& groups = job.groups;
  Place place;
  if (!job.find(place)) return;
  const GroupPart part =
      groups.offsets ? groups.part(place.part, job.length) : GroupPart{0, 1, 0, 0, 0};
  DIMWISE_NO_UNROLL
  for (int64_t first = part.first; first < part.last; first += job.teams.depth()) {
    // In the first turn each takes its own group, if that is short.
    DIMWISE_NO_UNROLL
    for (int turn = -1; turn < min(int64_t{job.teams.depth()}, part.last - first); ++turn) {
      const int64_t group = first + (turn < 0 ? job.teams.along() : turn);
      if (group >= part.last) continue;
      const int64_t begin = groups.start_or_end(group), end = groups.start_or_end(group + 1);
      if (end - begin >= job.crowded) continue;
      const bool is_shared = job.teams.depth() > 1 && end - begin > grouped::kLongGroup;
      if (is_shared == (turn >= 0)) search_group(job, place, group, begin, end, is_shared);
    }
  }
}

template <class T>
DIMWISE_KERNEL(kResidentBlocks)
count_part(const __grid_constant__ Searching<T> job) {
  Place place;
  GroupPart part;
  if (!job.find(place) || !job.find_share(place, part)) return;
  DIMWISE_PATH("a pass over a crowded group");
  const Census<T> own = job.census(place, part.begin + job.teams.along(), part.end,
                                   job.teams.depth(), job.search_of(place, part));
  const Census<T> census = merge_team(own, own, job.teams);
  if (place.writes && job.teams.along() == 0) job.censuses[job.at(place, 0)] = census;
}

// The warps of a group's last part move its searches on.
template <class T>
DIMWISE_KERNEL(kResidentBlocks)
advance_searches(const __grid_constant__ Searching<T> job) {
  Place place;
  GroupPart part;
  if (!job.find(place) || !job.find_share(place, part) || part.first == part.last) return;
  Search<T> search = job.search_of(place, part);
  Census<T> census;
  DIMWISE_NO_UNROLL
  for (int64_t back = job.teams.along(); back <= part.earlier && !search.is_done();
       back += job.teams.depth())
    census.merge(census, job.censuses[job.at(place, back)]);
  census = job.shared(census);
  if (search.is_done() || !place.writes || job.teams.along() > 0) return;
  job.advance(search, job.layer, job.groups.size(part.first), census);
  job.searches[job.at(place, part.earlier)] = search;
  if (search.is_done()) job.write(search, place, part.first, job.layer);
}

template <class T>
void search_in_passes(Searching<T> job, Context& context) {
  const int64_t count = job.slices * job.parts;
  job.searches = static_cast<Search<T>*>(context.scratch(count * sizeof(Search<T>)));
  job.censuses = static_cast<Census<T>*>(context.scratch(count * sizeof(Census<T>)));
  for (job.layer = 0; job.layer < job.ranking.layers; ++job.layer) {
    for (int pass = 0; pass < Search<T>::kMostPasses; ++pass) {
      job.is_first_pass = pass == 0;
      launch(count_part<T>, job.blocks(), 0, job, context.stream());
      launch(advance_searches<T>, job.blocks(), 0, job, context.stream());
    }
  }
}

template <class T>
void select_as(const Ranking& ranking, const Groups& groups, const Plan& plan, Context& context) {
  const Selecting<T> common{{groups, plan, kInput, sizeof(Census<T>) + sizeof(Search<T>)}, ranking};
  // With fewer parts than this, a launch for each pass costs more than it shares out.
  constexpr int64_t kWorthPasses = 8;
  const int64_t crowded =
      max(kWorthPasses * common.length, tuning().tile_bytes / 32 * common.teams.depth());
  Searching<T> job{common, crowded, nullptr, nullptr, 0, false};
  if (groups.steps >= crowded) search_in_passes(job, context);
  if (!groups.offsets) job.parts = 1;
  if (groups.offsets || groups.steps < crowded)
    launch(select_part<T>, job.blocks(), 0, job, context.stream());
}

}  // namespace selection

inline void select_groups(const Ranking& ranking, const Groups& groups, const Plan& plan,
                          Context& context) {
  with_key_type(ranking,
                [&]<class T>() { selection::select_as<T>(ranking, groups, plan, context); });
}

inline void select_windows(const Ranking& ranking, const WindowBounds& window, const Plan& plan,
                           Context& context) {
  with_type(Types<float, double>{}, ranking.dtype,
            [&]<class T>() { selection::slide_as<T>(ranking, window, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
