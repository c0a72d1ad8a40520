// The GPU's scan engine. It takes an accumulator and a plan, and writes a result for each element.
// A block stages a tile. Each thread totals a stretch of it, the team scans those totals, and each
// thread then scans its stretch in place from the total before it. The block stores the tile.
//
// Lines that are too few to fill the card are cut into parts, which get their carries from a
// look-back (look_back.h). The alternative takes three launches: the parts' totals, a scan of the
// totals, and the scan itself. It reads the input twice, but no block waits for another.
#pragma once

#include "core/saved_state.h"
#include "core/scan_adjoint.h"
#include "cuda/scan/stretch.h"
#include "cuda/scan/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// Scans a stretch that starts at step `position`, one step at a time, and saves the checkpoints
// that fall in it. The line's checkpoints start at `to`, with a stride of `apart`. The function is
// out of line so that scans without checkpoints do not pay for it.
template <HasCheckpoints A>
__device__ __attribute__((noinline)) CursorOf<A> scan_and_save(A accumulator, Stretch<A> stretch,
                                                               CursorOf<A> cursor, bool exclusive,
                                                               int64_t position,
                                                               typename A::Lane* to,
                                                               int64_t apart) {
  DIMWISE_PATH("save checkpoints");
  const int count = stretch.count;
  int next = int(-position & (kCheckpointSteps - 1));
  to += (position + next) / kCheckpointSteps * A::kCheckpointNumbers * apart;
  stretch.count = 1;
  DIMWISE_NO_UNROLL
  for (int i = 0; i < count; ++i) {
    if (i == next) {
      DIMWISE_UNROLL
      for (int k = 0; k < A::kCheckpointNumbers; ++k, to += apart)
        *to = accumulator.checkpoint(cursor, k);
      next += kCheckpointSteps;
    }
    stretch.scan(accumulator, cursor, exclusive);
    stretch.values.first += stretch.values.apart, stretch.paired.first += stretch.paired.apart;
  }
  return cursor;
}

template <Scannable A>
struct ScanJob {
  using Element = ElementOf<A>;
  using Lane = typename A::Lane;
  using State = StateOf<A>;
  using Cursor = CursorOf<A>;
  using Paired = SecondInputOf<A>;
  using Third = ThirdInputOf<A>;
  using Extra = StepInputOf<A>;
  using Second = OutputOf<A, 1>;

  A accumulator;
  ScanOptions options;
  Phase phase;
  bool only_totals;
  bool needs_totals;  // false if one thread scans a whole line
  bool saves_checkpoints;
  ScanTiling tiling;
  Staging values, paired, third, extra, second;
  Transfer results;  // stores the tile of `values` to kResult
  LookBack<State> look_back;
  // Indexed by slice and then by part. The first launch writes each part's own total, and
  // scan_totals() replaces it by the total up to the end of the part.
  State* totals;
  Teams total_teams;  // the teams of scan_totals()
  int64_t slices;
  Layout layout;

  __device__ __forceinline__ State empty() const { return accumulator.template empty<Lane>(); }
  __device__ State& total_of(const Assignment& mine, const Slice& slice, int part) const {
    return totals[number_of(layout, mine, slice) * tiling.parts + part];
  }

  // Loads from kCarry the state before a slice's line, or with `after` the state at its end.
  __device__ __forceinline__ State given_state(const Assignment& mine, const Slice& slice,
                                               bool after) const {
    DIMWISE_PATH("resume from a saved state");
    const int64_t at = offsets_of(layout, mine.corner, slice)[kCarry];
    return load_state(accumulator, words_at(layout.operands[kCarry],
                                            at + (after ? saved_words(accumulator) : 0)));
  }

  // The state before the block's part. With a look-back, earlier parts are not yet included.
  __device__ __forceinline__ State carry_into(const Assignment& mine, const Slice& slice) const {
    if (!slice.exists) return empty();
    if (mine.part > 0)
      return totals && !only_totals ? total_of(mine, slice, mine.part - 1) : empty();
    if (layout.operands[kCarry].data) return given_state(mine, slice, false);
    if constexpr (HasSliceInput<A>) {
      if (const Operand& initials = layout.operands[kExtraInput]; initials.data) {
        const int64_t at = offsets_of(layout, mine.corner, slice)[kExtraInput];
        return accumulator.starting_at(read_element<Lane>(initials, at));
      }
    }
    return empty();
  }

  // Returns the cursor at the start of the thread's stretch, and advances `carry` to the tile's
  // end.
  __device__ __forceinline__ Cursor cursor_for(const Stretch<A>& stretch, State& carry,
                                               const Assignment& mine, const Slice& slice) const {
    Prefixes<State> own = scan_team(accumulator, stretch.total(accumulator), carry, tiling.teams);
    if (look_back.tickets) {
      const Prefixes<State> tile =
          look_back.prefixes(accumulator, carry, mine.part, number_of(layout, mine, slice),
                             slice.exists, tiling.teams);
      own = {merged(accumulator, tile.before, own.before),
             merged(accumulator, tile.before, own.after)};
      carry = tile.after;
    }
    Cursor cursor = resume<Lane>(accumulator, own.before);
    if constexpr (Stops<A>) {
      accumulator.stop_at(cursor, own.after);
      if (look_back.tickets) accumulator.stop_at(cursor, carry);
      if (slice.exists && totals && !only_totals)
        accumulator.stop_at(cursor, total_of(mine, slice, mine.part));
      if (slice.exists && layout.operands[kCarry].data)
        accumulator.stop_at(cursor, given_state(mine, slice, true));
    }
    return cursor;
  }
};

template <Scannable A>
DIMWISE_KERNEL(kResidentBlocksFor<StateOf<A>>)
scan_tiles(const __grid_constant__ ScanJob<A> job) {
  using Job = ScanJob<A>;
  const Layout& layout = job.layout;
  const ScanTiling& tiling = job.tiling;
  const auto& operands = layout.operands;
  const Assignment mine = tiling.template assignment<PartOrder::Last>(
      layout, job.look_back.tickets ? job.look_back.take_ticket() : blockIdx.x);
  const int64_t begin = mine.part * tiling.part_steps;
  const int64_t end = min(begin + tiling.part_steps, layout.size(kSteps));

  // One carry is enough, since a thread has several slices only if each fits in one tile.
  typename Job::State carry = job.empty();
  typename Job::Cursor cursor{};
  DIMWISE_NO_UNROLL
  for (int64_t first = begin; first < end; first += tiling.tile[kSteps]) {
    const Offsets at = moved(mine.corner, layout.axes[kSteps], first);
    Box box = mine.box;
    box[kSteps] = tiling.extent(layout, kSteps, first);
    const Tile<typename Job::Element> values(job.values, operands[kInput], at[kInput]);
    const Tile<typename Job::Paired> paired(job.paired, operands[kSecondInput], at[kSecondInput]);
    const Tile<typename Job::Third> third(job.third, operands[kThirdInput], at[kThirdInput]);
    const Tile<typename Job::Extra> extra(job.extra, operands[kExtraInput], at[kExtraInput]);
    const Tile<typename Job::Second> second(job.second, operands[kSecondOutput], at[kSecondOutput]);
    if (first > begin) __syncthreads();  // before this tile overwrites the previous one
    values.fetch(operands[kInput], box);
    paired.fetch(operands[kSecondInput], box);
    third.fetch(operands[kThirdInput], box);
    if (!job.only_totals) extra.fetch(operands[kExtraInput], box);
    wait_for_tiles();

    const int skipped = tiling.teams.along() * tiling.stretch;
    tiling.for_slices(box, [&](const Slice& slice) {
      const Stretch<A> stretch{values.span(slice, skipped),
                               paired.span(slice, skipped),
                               third.span(slice, skipped),
                               extra.span(slice, skipped),
                               second.span(slice, skipped),
                               slice.exists ? min(box[kSteps] - skipped, tiling.stretch) : 0};
      if (job.options.skips_nan) stretch.skip_nans();
      if (first == begin) carry = job.carry_into(mine, slice);
      if (job.needs_totals) {
        cursor = job.cursor_for(stretch, carry, mine, slice);
      } else if (first == begin) {
        DIMWISE_PATH("scan with no totals");
        cursor = resume<typename Job::Lane>(job.accumulator, carry);
      }
      if constexpr (HasCheckpoints<A>) {
        if (job.saves_checkpoints) {
          auto* const to = static_cast<typename Job::Lane*>(operands[kSavedCheckpoints].data);
          cursor = scan_and_save(job.accumulator, stretch, cursor, job.options.exclusive,
                                 first + skipped,
                                 to + offsets_of(layout, mine.corner, slice)[kSavedCheckpoints],
                                 layout.axes[kSteps].stride[kSavedCheckpoints]);
          return;
        }
      }
      if (!job.only_totals) {
        stretch.scan(job.accumulator, cursor, job.options.exclusive);
        if constexpr (Closes<A>) {
          if (stretch.count > 0 && first + skipped + stretch.count == layout.size(kSteps)) {
            const Offsets past = moved(mine.corner, layout.axes[kSteps], layout.size(kSteps));
            write_converted(operands[kResult], offsets_of(layout, past, slice)[kResult],
                            job.accumulator.closing(cursor));
          }
        }
      } else if (slice.exists && skipped == 0) {
        job.total_of(mine, slice, mine.part) = carry;
      }
    });
    if (job.only_totals || (HasCheckpoints<A> && !operands[kResult].data)) continue;
    __syncthreads();
    values.store(job.results, operands[kResult], at[kResult], box);
    if constexpr (exists<typename Job::Second>)
      second.store(job.second.transfer, operands[kSecondOutput], at[kSecondOutput], box);
  }
}

// Scans the totals of each slice's parts in place. For Phase::Merge it merges saved states instead.
template <Scannable A>
DIMWISE_KERNEL(1)
scan_totals(const __grid_constant__ ScanJob<A> job) {
  DIMWISE_PATH("scan totals");
  using State = StateOf<A>;
  const Layout& layout = job.layout;
  const int64_t slice = job.total_teams.index_in_grid(), parts = job.tiling.parts;
  const bool has_slice = slice < job.slices;
  const Offsets at = layout.slice_offsets(slice);
  if (job.phase == Phase::Merge) {
    DIMWISE_PATH("merge saved totals");
    if (has_slice) merge_saved_line(job.accumulator, layout.operands, at, layout.axes[kSteps]);
    return;
  }

  State carry = job.empty();
  for (int64_t first = 0; first < parts; first += job.total_teams.depth()) {
    const int64_t part = first + job.total_teams.along();
    const bool active = has_slice && part < parts;
    const State own = active ? job.totals[slice * parts + part] : job.empty();
    const State through = scan_team(job.accumulator, own, carry, job.total_teams).after;
    if (!active) continue;
    job.totals[slice * parts + part] = through;
    if (job.phase == Phase::Summarise && part == parts - 1)
      save_state(job.accumulator, through, words_at(layout.operands[kResult], at[kResult]));
  }
}

// Places each operand's tile, and returns the bytes of shared memory that a block needs.
template <Scannable A>
int stage_operands(ScanJob<A>& job) {
  using Job = ScanJob<A>;
  const ScanTiling& tiling = job.tiling;
  int states = exchanged_states(tiling.teams);
  if (tiling.look_back.parts > 0)
    states = max(states, tiling.look_back.exchanged_states(tiling.teams));
  SharedBytes shared;
  shared.reserve(states * sizeof(typename Job::State));
  const auto stage = [&]<class T>(Staging& staging, Slot slot, bool is_written) {
    if constexpr (exists<T>) staging = Staging::of<T>(job.layout, slot, tiling, is_written, shared);
  };
  stage.template operator()<typename Job::Element>(job.values, kInput, true);
  stage.template operator()<typename Job::Paired>(job.paired, kSecondInput, false);
  stage.template operator()<typename Job::Third>(job.third, kThirdInput, false);
  stage.template operator()<typename Job::Extra>(job.extra, kExtraInput, false);
  stage.template operator()<typename Job::Second>(job.second, kSecondOutput, true);
  job.results = {job.layout, kResult, dtype_of<typename Job::Element>,
                 TileShape(job.layout, tiling, sizeof(typename Job::Element)),
                 job.values.placement};
  return shared.used;
}

template <Scannable A>
void scan(const A& accumulator, ScanOptions options, const Plan& plan, Context& context) {
  if (plan.phase == Phase::Measure) return measure(accumulator, plan);
  using Job = ScanJob<A>;
  using State = typename Job::State;
  const Axis& steps = plan.along[0];
  // If the input and the result have different fastest axes, a tile of columns suits both.
  int columns = plan.kept.faster_than(steps, kInput);
  if (columns < 0 && plan.phase != Phase::Summarise)
    columns = plan.kept.faster_than(steps, kResult);
  Job job{accumulator,
          options,
          plan.phase,
          false,
          true,
          false,
          {},
          {},
          {},
          {},
          {},
          {},
          {},
          {},
          nullptr,
          {},
          plan.kept.count(),
          Layout(plan, steps, plan.kept, columns)};
  void* const stream = context.stream();
  const auto fold = [&] {
    launch(scan_totals<A>, job.total_teams.blocks_for(job.slices),
           exchanged_states(job.total_teams) * int{sizeof(State)}, job, stream);
  };
  if (plan.phase == Phase::Merge) return fold();

  const int64_t input_bytes = job.slices * steps.size * size_of(plan.operands[kInput].dtype);
  const int64_t scratch = plan.phase == Phase::Summarise ? 0 : scratch_limit(input_bytes);
  job.tiling =
      ScanTiling(job.layout,
                 sizeof(typename Job::Element) + kBytesInTile<typename Job::Paired> +
                     kBytesInTile<typename Job::Third> + kBytesInTile<typename Job::Extra> +
                     kBytesInTile<typename Job::Second>,
                 Mailboxes<State>::kBytes, scratch);
  const ScanTiling& tiling = job.tiling;
  const int shared_bytes = stage_operands(job);

  if (tiling.look_back.parts > 0) {
    job.look_back.prepare(tiling.look_back, job.slices, context);
  } else if (tiling.parts > 1 || plan.phase == Phase::Summarise) {
    job.only_totals = true;
    job.totals = static_cast<State*>(context.scratch(job.slices * tiling.parts * sizeof(State)));
    job.total_teams.depth_bits = min(ceil_log2(tiling.parts), block_bits());
    launch(scan_tiles<A>, tiling.blocks(), shared_bytes, job, stream);
    fold();
    if (plan.phase == Phase::Summarise) return;
    job.only_totals = false;
  } else {
    job.needs_totals = tiling.teams.depth() > 1 || plan.has(kCarry) ||
                       (HasNarrowCursor<A> && tiling.stretch < steps.size);
  }
  job.saves_checkpoints = HasCheckpoints<A> && plan.has(kSavedCheckpoints);
  launch(scan_tiles<A>, tiling.blocks(), shared_bytes, job, stream);
}

}  // namespace dimwise::DIMWISE_TARGET
