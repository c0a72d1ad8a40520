// Scans within each group of sorted steps, in two launches. The first totals the pieces of the
// groups that are cut, and reads nothing else. In the second, a block merges the totals of the
// pieces before its own, and scans its part. No block waits for another.
#pragma once

#include "cuda/group/totals.h"

namespace dimwise::DIMWISE_TARGET::segmented {

// Totals with the places of its outputs' tiles. An output may overwrite an input.
template <Scannable A>
struct Scanner : Totals<A> {
  using Element = ElementOf<A>;
  using Lane = typename A::Lane;
  using State = StateOf<A>;
  static constexpr int kUnwanted = -1;

  int results = 0, indices = kUnwanted;
  Filler filler{};

  // Returns the totals of the part's first group up to the two ends of its piece, in the walk's
  // direction. One piece's `after` is the next one's `before`, bit for bit. The whole block must
  // call this function.
  __device__ __forceinline__ Prefixes<State> ends_of_piece(const Walk& walk) const {
    const Teams& teams = walk.tiling.teams;
    const int own = walk.piece();
    State carry = this->empty();
    Prefixes<State> ends{carry, carry};
    if (walk.part.pieces < 2) return ends;
    DIMWISE_NO_UNROLL
    for (int first = 0; first <= own; first += teams.depth()) {
      DIMWISE_PATH("scan of a group's pieces");
      const int piece = first + teams.along();
      const int part = walk.place.block.number + (walk.reverse ? own - piece : piece - own);
      const bool has_total = walk.place.exists && piece <= own && piece + 1 < walk.part.pieces;
      ends = scan_team(this->accumulator,
                       has_total ? this->piece(walk.tiling, walk.place, part) : this->empty(),
                       carry, teams);
    }
    if (teams.depth() == 1) return ends;
    auto& shared = in_shared<Prefixes<State>>(teams.across() * int{sizeof ends});
    if (teams.along() == (own & (teams.depth() - 1))) shared = ends;
    __syncthreads();
    ends = shared;
    __syncthreads();  // before scan_team() overwrites them
    return ends;
  }

  // Leaves the total of the walk's piece for the next launch.
  __device__ __forceinline__ void post(const Walk& walk, const State& total) const {
    if (walk.place.exists && walk.tiling.teams.along() == 0)
      this->piece(walk.tiling, walk.place, walk.place.block.number) = total;
  }

  // Writes the results of the thread's stretch to their tiles. `ends` is from scan_stretches(), and
  // `limit` is the state that the next piece resumes from. With `has_carries`, earlier parts of the
  // tensor have their states in kCarry.
  __device__ __forceinline__ void scan(const Walk& walk, const Prefixes<State>& ends,
                                       const State& limit, bool has_carries) const {
    const A& a = this->accumulator;
    const GroupTiling& tiling = walk.tiling;
    walk.for_runs([&](const Run& run) {
      const int64_t group = walk.group_of(run);
      const auto result = walk.span<Element>(results, run);
      const auto index = walk.span<int64_t>(indices, run);
      const bool has_indices = output_count<A> == 2 && indices != kUnwanted;
      if (!tiling.is_group(group)) {
        DIMWISE_NO_UNROLL
        for (int i = 0; i < run.length(); ++i) {
          result[i] = filler.as<Element>();
          if (has_indices) index[i] = kNoIndex.whole;
        }
        return;
      }
      const auto carried = [&](const State& state, int more = 0) {
        if (!has_carries) return state;
        return this->after_saved(tiling, kCarry, tiling.at(walk.place, kCarry, group),
                                 tiling.groups.stacked + more, state);
      };
      CursorOf<A> cursor = resume<Lane>(a, carried(run.opens() ? this->empty() : ends.before));
      if constexpr (Stops<A>) {
        if (!run.closes()) a.stop_at(cursor, carried(ends.after));
        if (run.leaves > walk.part.size) a.stop_at(cursor, carried(limit));
        if (has_carries) a.stop_at(cursor, carried(this->empty(), 1));
      }
      this->for_rows(walk, run, [&](int i, const auto&... x) {
        const CursorOf<A> earlier = cursor;
        step(a, cursor, x...);
        const CursorOf<A> shown = HasIdentity<A> && this->options.exclusive ? earlier : cursor;
        result[i] = convert<Element>(output_at<0, Lane>(a, shown));
        if constexpr (output_count<A> == 2) {
          if (has_indices) index[i] = int64_t(output_at<1, Lane>(a, shown));
        }
      });
    });
  }
};

template <Scannable A>
struct ScanJob : Scanner<A> {
  Phase phase;
  GroupTiling tiling;
  bool totals_pieces = false;  // true in the first launch
};

template <Scannable A>
DIMWISE_KERNEL(kResidentGroupBlocks<A>)
scan_parts(const __grid_constant__ ScanJob<A> job) {
  using State = StateOf<A>;
  const GroupTiling& tiling = job.tiling;
  const Groups& groups = tiling.groups;
  const bool is_last_launch = !job.totals_pieces, summarises = job.phase == Phase::Summarise;
  if (is_last_launch) check_offsets(groups.offsets, groups.count, groups.steps);
  const Place place = tiling.find_work(is_last_launch ? PartSource::Earlier : PartSource::Search);
  const Part& part = place.block.part;
  const auto save = [&](int64_t group, const State& state) {
    job.save(tiling, tiling.at(place, kResult, group), state);
  };
  if (is_last_launch && summarises) {
    tiling.for_share_of_groups(place, [&](int64_t group, bool is_empty) {
      if (is_empty) save(group, job.empty());
    });
  }

  Walk walk{tiling, place, groups.reverse};
  if (!is_last_launch && !walk.has_later_piece()) return;
  auto [carry, limit] =
      is_last_launch ? job.ends_of_piece(walk) : Prefixes<State>{job.empty(), job.empty()};
  DIMWISE_NO_UNROLL
  for (int first = 0; first < part.size; first += tiling.rows) {
    if (first > 0) __syncthreads();  // before this tile overwrites the previous one
    const Tile tile = walk.tile_at(first);
    job.load(walk, tile);
    const Prefixes<State> ends = job.scan_stretches(walk, carry);
    if (!is_last_launch) continue;
    if (summarises) {
      job.for_totals(walk, ends, part.size + 1, save);
      continue;
    }
    job.scan(walk, ends, limit, job.phase == Phase::Finish);
    __syncthreads();
    store<ElementOf<A>>(tiling, tile, kResult, job.results);
    if (output_count<A> == 2 && job.indices != job.kUnwanted)
      store<int64_t>(tiling, tile, kSecondOutput, job.indices);
  }
  if (!is_last_launch) job.post(walk, carry);
}

template <Scannable A>
void scan(const A& a, const ScanOptions& options, const Filler& filler, const Groups& groups,
          const Plan& plan, Context& context) {
  using Job = ScanJob<A>;
  constexpr int64_t kElementBytes = sizeof(ElementOf<A>);
  if (plan.phase == Phase::Measure) return describe_states<A>(plan, true);
  const int64_t index_bytes = output_count<A> == 2 && plan.has(kSecondOutput) ? sizeof(int64_t) : 0;
  const Footprint needs{.element = Job::kInputs * kElementBytes + index_bytes,
                        .piece = sizeof(StateOf<A>),
                        .folds_pieces = true};
  Job job{{{a, options}}, plan.phase, {groups, plan, kInput, needs}};
  GroupTiling& tiling = job.tiling;
  tiling.reserve_states(sizeof(Segment<StateOf<A>>));
  for (int& input : job.inputs) input = tiling.reserve_tile(kElementBytes);
  job.results = job.inputs[0], job.filler = filler;
  if (index_bytes > 0) job.indices = tiling.reserve_tile(index_bytes);
  job.pieces = tiling.allocate_pieces<StateOf<A>>(context);
  for (const bool totals_pieces : {true, false}) {
    job.totals_pieces = totals_pieces;
    if (totals_pieces && !job.pieces) continue;
    launch(scan_parts<A>, tiling.blocks(totals_pieces ? tiling.parts : tiling.shares),
           tiling.shared_bytes, job, context.stream());
  }
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
