// The GPU's group engine. It takes steps that are sorted by group, and reduces, scans or maps each
// group. Nothing is added atomically. A long group is cut into pieces: a first launch writes their
// states, and a later launch merges those in a fixed order.
#pragma once

#include "core/saved_state.h"
#include "cuda/group/job.h"

namespace dimwise::DIMWISE_TARGET {
namespace grouped {

// Pieces totals each piece of a long group. Prefixes, which only a scan needs, turns those totals
// into running totals. Results writes the outputs.
enum class Launch : uint8_t { Pieces, Prefixes, Results };

template <class A>
struct AccumulateJob : Job {
  using State = StateOf<A>;

  A accumulator;
  State* pieces = nullptr;
  Launch stage = Launch::Results;
  Phase phase;
  ScanOptions options{};
  Filler filler{};

  AccumulateJob(const A& a, const Groups& groups, const Plan& plan)
      : Job(groups, plan, kInput, sizeof(State)), accumulator(a), phase(plan.phase) {}

  __device__ __forceinline__ bool only_totals() const {
    return stage == Launch::Pieces || phase == Phase::Summarise;
  }
  __device__ __forceinline__ State empty() const {
    return accumulator.template empty<typename A::Lane>();
  }
  // The state of the piece that is `back` parts before the thread's part.
  __device__ __forceinline__ State& piece(const Place& place, int64_t back) const {
    return pieces[(place.part - back) * slices + place.slice];
  }

  // Merges a group's saved states for the first `depth` parts of the tensor, which are in `slot`.
  __device__ __forceinline__ State stacked(const Place& place, Slot slot, int64_t group,
                                           int64_t depth) const {
    State state = empty();
    DIMWISE_NO_UNROLL
    for (int64_t k = 0; k < depth; ++k) {
      StateWords words(state);
      DIMWISE_UNROLL
      for (int w = 0; w < words.kCount; ++w)
        words.word[w] =
            *words_at(layout.operands[slot], at_group(place, slot, group, k * words.kCount + w));
      accumulator.merge(state, bit_cast<State>(words));
    }
    return state;
  }
  __device__ __forceinline__ void save(const Place& place, int64_t group,
                                       const State& state) const {
    const StateWords words(state);
    DIMWISE_UNROLL
    for (int w = 0; w < words.kCount; ++w)
      *words_at(layout.operands[kResult], at_group(place, kResult, group, w)) = words.word[w];
  }

  void run(void (*kernel)(AccumulateJob), std::initializer_list<Launch> stages, Context& context) {
    if (parts > 1 && stages.size() > 1)
      pieces = static_cast<State*>(context.scratch(parts * slices * sizeof(State)));
    for (const Launch each : stages) {
      stage = each;
      if (pieces || stage == Launch::Results) launch(kernel, blocks(), 0, *this, context.stream());
    }
  }
};

// Returns the state of every `stride`-th position of a stretch, from its `first` on, merged with
// the same share of the group's earlier pieces.
template <ReducesGroups A>
__device__ __forceinline__ StateOf<A> partial_state(const AccumulateJob<A>& job, const Place& place,
                                                    const Stretch& stretch, int first, int stride) {
  StateOf<A> state = job.empty();
  job.template for_positions<A, 8>(
      place, stretch.begin + first, stretch.end, stride, {},
      [&](int64_t /*step*/, const auto&... x) { add_briefly(job.accumulator, state, x...); });
  DIMWISE_NO_UNROLL
  for (int64_t back = stretch.earlier - first; back > 0; back -= stride) {
    DIMWISE_PATH("pieces of a group");
    job.accumulator.merge(state, job.piece(place, back));
  }
  return state;
}

// Returns to each thread the state of its own stretch. The whole team works on each long stretch.
template <ReducesGroups A>
__device__ __forceinline__ StateOf<A> states_of(const AccumulateJob<A>& job, const Place& place,
                                                const Stretch& own) {
  const Teams& teams = job.teams;
  const bool needs_team = teams.depth() > 1 && own.is_long();
  StateOf<A> state;
  // In turn -1 each thread works alone. In turn k the team shares the stretch of the thread at
  // depth k. One loop does both, so that its body is compiled once.
  DIMWISE_NO_UNROLL
  for (int turn = -1; turn < teams.depth(); ++turn) {
    const bool is_shared = turn >= 0;
    if (is_shared && !job.from_depth(turn, int{needs_team})) continue;
    const Stretch stretch = is_shared ? job.from_depth(turn, own) : needs_team ? Stretch{} : own;
    StateOf<A> found = partial_state(job, place, stretch, is_shared ? teams.along() : 0,
                                     is_shared ? teams.depth() : 1);
    if (is_shared) {
      DIMWISE_PATH("a team shares a group");
      found = job.from_depth(0, merge_team(job.accumulator, found, teams));
    }
    if (!is_shared || turn == teams.along()) state = found;
  }
  return state;
}

template <ReducesGroups A>
__device__ __forceinline__ void finish_group(const AccumulateJob<A>& job, const Place& place,
                                             int64_t group, const StateOf<A>& state) {
  using Lane = typename A::Lane;
  const Operand &results = job.layout.operands[kResult],
                &given = job.layout.operands[Groups::kPerGroup];
  if (job.phase == Phase::Summarise) return job.save(place, group, state);
  Lane own{};
  if (given.data)
    own = read_converted<Lane>(given, job.at_group(place, Groups::kPerGroup, group, 0));
  DIMWISE_NO_UNROLL
  for (int layer = 0; layer < job.accumulator.layers(); ++layer) {
    write_element<ElementOf<A>>(results, job.at_group(place, kResult, group, layer),
                                job.accumulator.result(state, layer, own));
  }
}

template <ReducesGroups A>
DIMWISE_KERNEL(kResidentBlocksFor<StateOf<A>>)
reduce_part(const __grid_constant__ AccumulateJob<A> job) {
  Place place;
  if (!job.find(place)) return;
  const GroupPart part = job.groups.part(place.part, job.length);
  const bool is_piece = part.is_piece();
  if (is_piece != (job.stage == Launch::Pieces)) return;

  DIMWISE_NO_UNROLL
  for (int64_t first = part.first; first < part.past(); first += job.teams.depth()) {
    const int64_t group = first + job.teams.along();
    const bool writes = place.writes && group < part.past();
    StateOf<A> state;
    if (job.phase != Phase::Finish) {
      state = states_of(job, place, job.stretch_of(part, group));
    } else if (writes) {
      state = job.stacked(place, Groups::kStates, group, job.groups.stacked);
    }
    if (writes)
      is_piece ? void(job.piece(place, 0) = state) : finish_group(job, place, group, state);
  }
}

// Scans a stretch from `carry`. With `is_shared` the team does so together, and advances `carry` to
// the stretch's end. `limit`, if not null, is the state that the group's next piece or part resumes
// from.
template <Scannable A>
__device__ __forceinline__ void scan_stretch(const AccumulateJob<A>& job, const Place& place,
                                             const Stretch& stretch, bool is_shared,
                                             StateOf<A>& carry, const StateOf<A>* limit) {
  using Lane = typename A::Lane;
  constexpr int kShare = 8;  // the floats in a 32-byte sector
  const A& a = job.accumulator;
  const int64_t share = is_shared ? kShare : stretch.end - stretch.begin;
  DIMWISE_NO_UNROLL
  for (int64_t tile = stretch.begin; tile < stretch.end; tile += share * job.teams.depth()) {
    const int64_t begin = tile + (is_shared ? job.teams.along() * kShare : 0);
    const int64_t end = min(begin + share, stretch.end);
    Prefixes<StateOf<A>> totals{carry, carry};
    if (is_shared) {
      DIMWISE_PATH("a team scans a group");
      StateOf<A> own = job.empty();
      job.template for_positions<A, 4>(
          place, begin, end, 1, job.options,
          [&](int64_t /*step*/, const auto&... x) { a.add(own, x...); });
      totals = scan_team(a, own, carry, job.teams);
    }
    if (job.only_totals() || !place.writes) continue;

    CursorOf<A> cursor = resume<Lane>(a, totals.before);
    if (is_shared) stop_at(a, cursor, totals.after);
    if (limit) stop_at(a, cursor, *limit);
    job.template for_positions<A, 4>(
        place, begin, end, 1, job.options, [&](int64_t at, const auto&... x) {
          const CursorOf<A> earlier = cursor;
          step(a, cursor, x...);
          const CursorOf<A> shown = HasIdentity<A> && job.options.exclusive ? earlier : cursor;
          for_outputs<A>([&]<int K>() {
            const Operand& results = job.layout.operands[output_slot(K)];
            using Usual = std::conditional_t<K == 0, OutputOf<A, 0>, int64_t>;
            if (results.data)
              write_element<Usual>(results, job.at_step(place, output_slot(K), at),
                                   Lane(output_at<K, Lane>(a, shown)));
          });
        });
  }
}

// Replaces the totals of a group's `count` pieces by their running totals.
template <Scannable A>
__device__ __forceinline__ void scan_pieces(const AccumulateJob<A>& job, const Place& place,
                                            int64_t count) {
  StateOf<A> carry = job.empty();
  DIMWISE_NO_UNROLL
  for (int64_t most = count; most > 0; most -= job.teams.depth()) {
    DIMWISE_PATH("scan of a group's pieces");
    const int64_t back = most - job.teams.along();
    const bool exists = back > 0 && place.writes;
    const auto totals =
        scan_team(job.accumulator, exists ? job.piece(place, back) : job.empty(), carry, job.teams);
    if (exists) job.piece(place, back) = totals.after;
  }
}

// Writes the filler at the positions that are in no group. Each part checks an equal share.
__device__ __forceinline__ void fill_ungrouped(const Job& job, const Place& place,
                                               const Filler& filler) {
  const Groups& groups = job.groups;
  const int64_t begin = place.part * job.length, end = min(begin + job.length, groups.steps);
  const int64_t first = groups.start(0), last = groups.start(groups.count);
  if (!place.writes || (first <= begin && end <= last)) return;
  DIMWISE_NO_UNROLL
  for (int64_t position = begin + job.teams.along(); position < end;
       position += job.teams.depth()) {
    if (first <= position && position < last) continue;
    const int64_t step = groups.step_at(position);
    job.fill(kResult, job.at_step(place, kResult, step), filler);
    if (job.layout.operands[kSecondOutput].data)
      job.fill(kSecondOutput, job.at_step(place, kSecondOutput, step), Filler{kNoIndex});
  }
}

// For a tensor that is itself in parts: adds the earlier parts' states to those at the two ends of
// a stretch. The function is out of line, since few calls need it.
template <Scannable A>
__device__ __attribute__((noinline)) void follow_other_parts(const AccumulateJob<A>& job,
                                                             Place place, int64_t group,
                                                             bool is_piece,
                                                             Prefixes<StateOf<A>>& ends) {
  const A& a = job.accumulator;
  const StateOf<A> earlier = job.stacked(place, kCarry, group, job.groups.stacked);
  ends = {merged(a, earlier, ends.before),
          is_piece ? merged(a, earlier, job.piece(place, 0))
                   : job.stacked(place, kCarry, group, job.groups.stacked + 1)};
}

template <Scannable A>
DIMWISE_KERNEL(kResidentBlocksFor<StateOf<A>>)
scan_part(const __grid_constant__ AccumulateJob<A> job) {
  const Teams& teams = job.teams;
  Place place;
  if (!job.find(place)) return;
  const GroupPart part = job.groups.part(place.part, job.length);
  const bool is_piece = part.is_piece(), only_totals = job.only_totals();
  if (job.stage == Launch::Prefixes) return scan_pieces(job, place, is_piece ? 0 : part.earlier);
  if (only_totals && is_piece != (job.stage == Launch::Pieces)) return;
  if (!only_totals) fill_ungrouped(job, place, job.filler);

  const int64_t last = part.past();
  const StateOf<A>* limit = is_piece && !only_totals ? &job.piece(place, 0) : nullptr;
  Prefixes<StateOf<A>> ends;
  DIMWISE_NO_UNROLL
  for (int64_t first = part.first; first < last; first += teams.depth()) {
    const Stretch own = job.stretch_of(part, first + teams.along());
    const bool needs_team = only_totals ? first + teams.along() < last
                                        : own.begin < own.end && teams.depth() > 1 && own.is_long();
    DIMWISE_NO_UNROLL
    for (int turn = -1; turn < teams.depth(); ++turn) {  // The turns are as in states_of().
      const bool is_shared = turn >= 0;
      if (is_shared && !job.from_depth(turn, int{needs_team})) continue;
      const Stretch stretch = is_shared ? job.from_depth(turn, own) : needs_team ? Stretch{} : own;
      const int64_t group = first + (is_shared ? turn : teams.along());
      const bool continues_group =
          job.stage == Launch::Results && part.earlier > 0 && group == part.first;
      StateOf<A> carry = continues_group ? job.piece(place, 1) : job.empty();
      if (job.phase == Phase::Finish && !only_totals && stretch.begin < stretch.end) {
        ends.before = carry;
        follow_other_parts(job, place, group, is_piece, ends);
        carry = ends.before, limit = &ends.after;
      }
      scan_stretch(job, place, stretch, is_shared, carry, limit);
      if (only_totals && is_shared && place.writes && teams.along() == 0)
        is_piece ? void(job.piece(place, 0) = carry) : job.save(place, group, carry);
    }
  }
}

template <MapsGroups M>
struct GroupMapJob : Job {
  M map;
  Filler filler;

  // The group of `step`, or -1 for none. With offsets, the search starts at the group `known`,
  // which must not come after the step.
  __device__ __forceinline__ int64_t group_of(int64_t step, int64_t known) const {
    if (groups.labels.data) {
      const auto label = read_element<int64_t>(groups.labels, step);
      return label < groups.count ? max(label, int64_t{-1}) : -1;
    }
    if (known >= 0 && step < groups.offsets[known + 1]) return known;
    if (step < groups.offsets[0] || step >= groups.offsets[groups.count]) return -1;
    return groups.search(max(known, int64_t{0}), step,
                         [&](int64_t g) { return groups.offsets[g]; });
  }
};

template <MapsGroups M>
DIMWISE_KERNEL(kResidentBlocks)
map_part(const __grid_constant__ GroupMapJob<M> job) {
  using Lane = typename M::Lane;
  const auto& operands = job.layout.operands;
  Place place;
  if (!job.find(place) || !place.writes) return;
  const int64_t begin = place.part * job.length, end = min(begin + job.length, job.groups.steps);
  int64_t group = -1;
  Lane parameters[M::kParameters]{};
  DIMWISE_NO_UNROLL
  for (int64_t step = begin + job.teams.along(); step < end; step += job.teams.depth()) {
    const int64_t known = group;
    group = job.group_of(step, known);
    if (group < 0) {
      job.fill(kResult, job.at_step(place, kResult, step), job.filler);
      continue;
    }
    if (group != known) {
      DIMWISE_UNROLL
      for (int k = 0; k < M::kParameters; ++k) {
        parameters[k] = read_element<Lane>(operands[Groups::kPerGroup],
                                           job.at_group(place, Groups::kPerGroup, group, k));
      }
    }
    const auto input = [&](int k) {
      return convert<Lane>(job.template read<typename M::Element>(place, k, step));
    };
    const auto write = [&](const auto&... x) {
      write_element<typename M::Result>(operands[kResult], job.at_step(place, kResult, step),
                                        job.map.apply(parameters, x...));
    };
    if constexpr (ReadsSteps<M>) {
      write(Lane(job.first_step + step));
    } else if constexpr (M::kInputs == 0) {
      write();
    } else if constexpr (M::kInputs == 1) {
      write(input(0));
    } else {
      write(input(0), input(1));
    }
  }
}

// For Phase::Measure: writes the number of words in a state, and that the steps must be sorted.
template <class A>
void describe_states(const Plan& plan) {
  *words_at(plan.operands[kResult], 0) = StateWords<StateOf<A>>::kCount;
  *words_at(plan.operands[kResult], 1) = true;
}

}  // namespace grouped

template <ReducesGroups A>
void reduce_groups(const A& a, const Groups& groups, const Plan& plan, Context& context) {
  using grouped::Launch;
  if (plan.phase == Phase::Measure) return grouped::describe_states<A>(plan);
  grouped::AccumulateJob<A> job(a, groups, plan);
  if (plan.phase == Phase::Finish)
    return job.run(grouped::reduce_part<A>, {Launch::Results}, context);
  job.run(grouped::reduce_part<A>, {Launch::Pieces, Launch::Results}, context);
}

template <Scannable A>
void scan_groups(const A& a, const ScanOptions& options, const Filler& filler, const Groups& groups,
                 const Plan& plan, Context& context) {
  using grouped::Launch;
  if (plan.phase == Phase::Measure) return grouped::describe_states<A>(plan);
  grouped::AccumulateJob<A> job(a, groups, plan);
  job.options = options, job.filler = filler;
  job.run(grouped::scan_part<A>, {Launch::Pieces, Launch::Prefixes, Launch::Results}, context);
}

template <MapsGroups M>
void map_groups(const M& map, const Filler& filler, const Groups& groups, const Plan& plan,
                Context& context) {
  const grouped::GroupMapJob<M> job{{groups, plan, kResult, 1}, map, filler};
  launch(grouped::map_part<M>, job.blocks(), 0, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
