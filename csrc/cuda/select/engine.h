// The GPU's select engine, on the search in search.h. A warp searches a group in its columns, and a
// thread a short group or a stretch of windows. A few long slices are cut into parts, and each pass
// over those is a launch.
#pragma once

#include "cuda/group/job.h"
#include "cuda/select/search.h"

namespace dimwise::DIMWISE_TARGET {
namespace selection {

using grouped::Place;

template <class T>
struct Selecting : grouped::Job {
  Ranking ranking;

  __device__ __forceinline__ double fraction(int64_t layer) const {
    const void* const given = layout.operands[Ranking::kFractions].data;
    return given ? static_cast<const double*>(given)[layer] : ranking.fraction;
  }

  // The next pass of a search, over every `stride`-th position.
  __device__ __forceinline__ Census<T> census(const Place& place, int64_t begin, int64_t end,
                                              int stride, const Search<T>& search) const {
    using Key = typename KeysOf<T>::Key;
    constexpr int kBatch = 8;
    const KeysOf<T> keys(ranking);
    const Operand& input = layout.operands[kInput];
    Census<T> found;
    const auto take = [&]<int Count>(int64_t position, const T(&x)[Count]) {
      Census<T, int> own;
      if (search.stage == search.kLocates) {
        DIMWISE_UNROLL
        for (int i = Count - 1; i >= 0; --i) {
          const Key key = keys.key(bit_cast<Key>(x[i]));
          if (key == search.low) own.firsts[0] = position + i * stride;
          if (key == search.high) own.firsts[1] = position + i * stride;
        }
      } else {
        DIMWISE_UNROLL
        for (int i = 0; i < Count; ++i) own.add(search.probe, keys.key(bit_cast<Key>(x[i])));
      }
      found.merge(found, own);
    };

    int64_t position = search.is_done() ? end : begin;
    const T* const line = static_cast<const T*>(input.data) + place.at[kInput];
    const bool is_plain = layout.reduced_rank == 0 && is_native(input, dtype_of<T>);
    const int64_t last = is_plain ? end - (kBatch - 1) * stride : position;
    DIMWISE_NO_UNROLL
    for (; position < last; position += kBatch * stride) {
      T x[kBatch];
      DIMWISE_UNROLL
      for (int i = 0; i < kBatch; ++i)
        x[i] = line[groups.step_at(position + i * stride) * layout.axes[kSteps].stride[kInput]];
      take(position, x);
    }
    DIMWISE_NO_UNROLL
    for (; position < end; position += stride) {
      const T x[] = {read_element<T>(input, at_step(place, kInput, groups.step_at(position)))};
      take(position, x);
    }
    return found;
  }

  __device__ __forceinline__ void advance(Search<T>& search, int64_t layer, int64_t count,
                                          const Census<T>& census) const {
    if (search.is_done()) return;
    search.advance(ranking, fraction(layer), layout.operands[Ranking::kLowIndex].data != nullptr,
                   count, census);
  }

  // The whole team's, in each of its threads.
  __device__ __forceinline__ Census<T> shared(const Census<T>& own) const {
    return of_depth(0, merge_team(own, own, teams));
  }

  // `at` gives the offset in a slot.
  template <class At>
  __device__ __forceinline__ void write(const Search<T>& search, const At& at) const {
    const auto put = [&](Slot slot, auto value) {
      if (layout.operands[slot].data) write_converted(layout.operands[slot], at(slot), value);
    };
    const KeysOf<T> keys(ranking);
    if (!is_real<T> && is_integral(layout.operands[Ranking::kValue].dtype)) {
      put(Ranking::kValue, int64_t(keys.value(search.low)));
    } else {
      put(Ranking::kValue,
          search.is_gap ? search.weight : keys.between(search.low, search.high, search.weight));
    }
    // The bound matters only if the input has changed meanwhile.
    const auto step = [&](int k) {
      return search.is_gap ? -1 : groups.step_at(min(search.firsts[k], groups.steps - 1));
    };
    put(Ranking::kLowIndex, step(0)), put(Ranking::kHighIndex, step(1));
    put(Ranking::kWeight, search.is_gap ? 0 : search.weight);
  }
  __device__ __forceinline__ void write(const Search<T>& search, const Place& place, int64_t group,
                                        int64_t layer) const {
    if (place.writes) write(search, [&](Slot slot) { return at_group(place, slot, group, layer); });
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
select_part(const __grid_constant__ Selecting<T> job) {
  const Groups& groups = job.groups;
  Place place;
  if (!job.find(place)) return;
  const GroupPart part =
      groups.offsets ? groups.part(place.part, job.length) : GroupPart{0, 1, 0, 0, 0};
  const auto start = [&](int64_t group) {
    return groups.offsets ? groups.start(group) : group * groups.steps;
  };
  DIMWISE_NO_UNROLL
  for (int64_t first = part.first; first < part.last; first += job.teams.depth()) {
    // In the first turn each takes its own group, if that is short.
    DIMWISE_NO_UNROLL
    for (int turn = -1; turn < min(int64_t{job.teams.depth()}, part.last - first); ++turn) {
      const int64_t group = first + (turn < 0 ? job.teams.along() : turn);
      if (group >= part.last) continue;
      const int64_t begin = start(group), end = start(group + 1);
      const bool is_shared = job.teams.depth() > 1 && end - begin > grouped::kLongGroup;
      if (is_shared == (turn >= 0)) search_group(job, place, group, begin, end, is_shared);
    }
  }
}

template <class T>
struct Passing : Selecting<T> {
  Search<T>* searches;  // for each slice
  Census<T>* censuses;  // and each of its parts
  int64_t layer;
  bool is_first;
};

template <class T>
DIMWISE_KERNEL(kResidentBlocks)
count_part(const __grid_constant__ Passing<T> job) {
  DIMWISE_PATH("a pass over a long slice");
  Place place;
  if (!job.find(place)) return;
  const Search<T> search = job.is_first ? Search<T>{} : job.searches[place.slice];
  const int64_t begin = place.part * job.length, end = min(begin + job.length, job.groups.steps);
  const Census<T> own =
      job.census(place, begin + job.teams.along(), end, job.teams.depth(), search);
  const Census<T> census = merge_team(own, own, job.teams);
  if (place.writes && job.teams.along() == 0)
    job.censuses[place.part * job.slices + place.slice] = census;
}

// The warps of the first part move the searches on.
template <class T>
DIMWISE_KERNEL(kResidentBlocks)
advance_searches(const __grid_constant__ Passing<T> job) {
  Place place;
  if (!job.find(place) || place.part > 0) return;
  Search<T> search = job.is_first ? Search<T>{} : job.searches[place.slice];
  Census<T> census;
  DIMWISE_NO_UNROLL
  for (int64_t part = job.teams.along(); part < job.parts && !search.is_done();
       part += job.teams.depth())
    census.merge(census, job.censuses[part * job.slices + place.slice]);
  census = job.shared(census);
  if (search.is_done() || !place.writes || job.teams.along() > 0) return;
  job.advance(search, job.layer, job.groups.steps, census);
  job.searches[place.slice] = search;
  if (search.is_done()) job.write(search, place, 0, job.layer);
}

template <class T>
struct Sliding : Selecting<T> {
  WindowBounds window;
};

// Each result is the first guess for the next.
template <class T>
DIMWISE_KERNEL(2)
select_stretch(const __grid_constant__ Sliding<T> job) {
  Place place;
  if (!job.find(place) || !place.writes) return;
  const int64_t share = ceil_div(job.length, job.teams.depth());
  const int64_t first = place.part * job.length + job.teams.along() * share;
  const int64_t last = min(first + share, min((place.part + 1) * job.length, job.groups.steps));
  typename KeysOf<T>::Key guess = 0;
  DIMWISE_NO_UNROLL
  for (int64_t step = first; step < last; ++step) {
    const int64_t begin = max(step + job.window.first, int64_t{0}),
                  end = min(step + job.window.last + 1, job.window.length);
    Search<T> search{.probe = guess};
    while (!search.is_done())
      job.advance(search, 0, end - begin, job.census(place, begin, end, 1, search));
    guess = search.low;
    job.write(search, [&](Slot slot) { return job.at_step(place, slot, step); });
  }
}

template <class T>
void select_as(const Ranking& ranking, const Groups& groups, const Plan& plan, Context& context) {
  Selecting<T> job{{groups, plan, kInput, sizeof(Census<T>)}, ranking};
  // With fewer parts than this, a launch for each pass costs more than it shares out.
  constexpr int64_t kWorthPasses = 8;
  const int64_t longest = tuning().tile_bytes / 32 * job.teams.depth();
  if (!groups.offsets && job.parts >= kWorthPasses && groups.steps > longest) {
    auto* const searches = static_cast<Search<T>*>(context.scratch(job.slices * sizeof(Search<T>)));
    auto* const censuses =
        static_cast<Census<T>*>(context.scratch(job.slices * job.parts * sizeof(Census<T>)));
    for (int64_t layer = 0; layer < ranking.layers; ++layer) {
      for (int pass = 0; pass < Search<T>::kMostPasses; ++pass) {
        const Passing<T> passing{job, searches, censuses, layer, pass == 0};
        launch(count_part<T>, job.blocks(), 0, passing, context.stream());
        launch(advance_searches<T>, job.blocks(), 0, passing, context.stream());
      }
    }
    return;
  }
  if (!groups.offsets) job.parts = 1;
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
  with_type(Types<float, double>{}, ranking.dtype, [&]<class T>() {
    const selection::Sliding<T> job{{{{.steps = plan.length}, plan, kInput, 1}, ranking}, window};
    launch(selection::select_stretch<T>, job.blocks(), 0, job, context.stream());
  });
}

}  // namespace dimwise::DIMWISE_TARGET
