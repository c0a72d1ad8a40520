// The GPU's select engine. It takes a Ranking, and writes the values and indices at those ranks for
// each group or window, using the search in search.h. One thread searches a short group, and a warp
// a longer one. A large group is cut into parts, and each pass over them takes two launches.
#pragma once

#include "cuda/select/job.h"
#include "cuda/select/windows.h"

namespace dimwise::DIMWISE_TARGET {
namespace selection {

template <class T>
struct SearchJob : SelectJob<T> {
  int64_t large_size;  // A group of at least this size is searched in passes over its parts.
  // Both arrays are indexed by part and then by slice. A group's search is kept at its first part.
  Search<T>* searches;
  ProbeCounts<T>* part_counts;
  int64_t layer;
  bool is_first_pass;

  // Sets `part` to the thread's share of a large group, which can only be the part's first group.
  // Returns false if the part has no such share.
  __device__ __forceinline__ bool find_share(const Place& place, GroupPart& part) const {
    const Groups& groups = this->groups;
    const int64_t begin = place.part * this->length;
    part = groups.offsets ? groups.part(place.part, this->length)
                          : GroupPart{0, place.part + 1 == this->parts, begin, begin + this->length,
                                      place.part};
    if (!(part.is_piece() || part.earlier > 0) || groups.size(part.first) < large_size)
      return false;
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
__device__ __forceinline__ void search_group(const SelectJob<T>& job, const Place& place,
                                             int64_t group, int64_t begin, int64_t end,
                                             bool is_shared) {
  const Teams& teams = job.teams;
  DIMWISE_NO_UNROLL
  for (int64_t layer = 0; layer < job.ranking.layers; ++layer) {
    Search<T> search;
    for (int is_busy = true; is_busy;) {
      ProbeCounts<T> counts = job.count_around_probe(place, begin + (is_shared ? teams.along() : 0),
                                                     end, is_shared ? teams.depth() : 1, search);
      if (is_shared) counts = job.shared(counts);
      job.advance(search, layer, end - begin, counts);
      is_busy = !search.is_done();
      // All columns keep looping until the last is done, since a shuffle needs the whole warp.
      for (int gap = 1; is_shared && gap < teams.width(); gap *= 2)
        is_busy |= shuffle(is_busy, int(threadIdx.x) % kWarp ^ gap);
    }
    if (!is_shared || teams.along() == 0) job.write(search, place, group, layer);
  }
}

template <class T>
DIMWISE_KERNEL(2)
select_part(const __grid_constant__ SearchJob<T> job) {
  const Groups& groups = job.groups;
  Place place;
  if (!job.find(place)) return;
  const GroupPart part =
      groups.offsets ? groups.part(place.part, job.length) : GroupPart{0, 1, 0, 0, 0};
  DIMWISE_NO_UNROLL
  for (int64_t first = part.first; first < part.last; first += job.teams.depth()) {
    // In turn -1 each thread searches its own group, if that is short. In turn k the team shares
    // group first + k, if that is long.
    DIMWISE_NO_UNROLL
    for (int turn = -1; turn < min(int64_t{job.teams.depth()}, part.last - first); ++turn) {
      const int64_t group = first + (turn < 0 ? job.teams.along() : turn);
      if (group >= part.last) continue;
      const int64_t begin = groups.start_or_end(group), end = groups.start_or_end(group + 1);
      if (end - begin >= job.large_size) continue;
      const bool is_shared = job.teams.depth() > 1 && end - begin > grouped::kLongGroup;
      if (is_shared == (turn >= 0)) search_group(job, place, group, begin, end, is_shared);
    }
  }
}

// One pass over the large groups: each warp counts its part's keys around the search's probe.
template <class T>
DIMWISE_KERNEL(kResidentBlocks)
count_part(const __grid_constant__ SearchJob<T> job) {
  Place place;
  GroupPart part;
  if (!job.find(place) || !job.find_share(place, part)) return;
  DIMWISE_PATH("a pass over a crowded group");
  const ProbeCounts<T> own = job.count_around_probe(place, part.begin + job.teams.along(), part.end,
                                                    job.teams.depth(), job.search_of(place, part));
  const ProbeCounts<T> counts = merge_team(own, own, job.teams);
  if (place.writes && job.teams.along() == 0) job.part_counts[job.at(place, 0)] = counts;
}

// The warps of a large group's last part merge all the parts' counts, and advance the search.
template <class T>
DIMWISE_KERNEL(kResidentBlocks)
advance_searches(const __grid_constant__ SearchJob<T> job) {
  Place place;
  GroupPart part;
  if (!job.find(place) || !job.find_share(place, part) || part.first == part.last) return;
  Search<T> search = job.search_of(place, part);
  ProbeCounts<T> counts;
  DIMWISE_NO_UNROLL
  for (int64_t back = job.teams.along(); back <= part.earlier && !search.is_done();
       back += job.teams.depth())
    counts.merge(counts, job.part_counts[job.at(place, back)]);
  counts = job.shared(counts);
  if (search.is_done() || !place.writes || job.teams.along() > 0) return;
  job.advance(search, job.layer, job.groups.size(part.first), counts);
  job.searches[job.at(place, part.earlier)] = search;
  if (search.is_done()) job.write(search, place, part.first, job.layer);
}

template <class T>
void search_in_passes(SearchJob<T> job, Context& context) {
  const int64_t count = job.slices * job.parts;
  job.searches = static_cast<Search<T>*>(context.scratch(count * sizeof(Search<T>)));
  job.part_counts = static_cast<ProbeCounts<T>*>(context.scratch(count * sizeof(ProbeCounts<T>)));
  // The host never waits for the card, so it launches as many passes as the worst case needs. A
  // finished search skips its work in the remaining ones.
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
  const SelectJob<T> common{{groups, plan, kInput, sizeof(ProbeCounts<T>) + sizeof(Search<T>)},
                            ranking};
  // With fewer parts than this, the launches cost more than sharing the work saves.
  constexpr int64_t kWorthPasses = 8;
  const int64_t large_size =
      max(kWorthPasses * common.length, tuning().tile_bytes / 32 * common.teams.depth());
  SearchJob<T> job{common, large_size, nullptr, nullptr, 0, false};
  if (groups.steps >= large_size) search_in_passes(job, context);
  if (!groups.offsets) job.parts = 1;
  if (groups.offsets || groups.steps < large_size)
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
