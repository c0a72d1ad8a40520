// The GPU's scan engine. A team walks its part of a line a tile at a time, and each thread has a
// short stretch of the tile, which it totals, and scans once the team has said what comes before.
//
// Lines that are cut into parts take three launches: the parts' totals, a scan of those, and the
// scan itself. That reads the input twice, but no block ever waits for another, so it cannot hang.
#pragma once

#include <algorithm>

#include "core/saved_state.h"
#include "cuda/access.h"
#include "cuda/collectives.h"
#include "cuda/scan/row_mover.h"

namespace dimwise::DIMWISE_TARGET {

template <Scannable A>
struct ScanJob {
  using Element = ElementOf<A>;
  using Lane = typename A::Lane;
  using State = StateOf<A>;
  using Cursor = CursorOf<A>;
  using Second = OutputOf<A, 1>;
  using Paired = SecondInputOf<A>;
  using Extra = StepInputOf<A>;

  // A row's stretch is this much of the widest operand: two whole sectors for each thread.
  static constexpr int kStretchBytes = 64;
  static constexpr int kWidestElement =
      std::max({sizeof(float), sizeof(Element), sizeof(Second), sizeof(Paired), sizeof(Extra)});
  static constexpr int kRowStretch = kStretchBytes / kWidestElement;
  // Columns keep a carry each in registers, so a thread takes no more than a pack of floats has.
  static constexpr int kColumns = std::min(kPackSize<float>, kPackSize<Element>);
  static constexpr int kColumnStretch =
      exists<Second> || exists<Paired> ? kPacksInFlight : 2 * kPacksInFlight;

  // What a thread holds of each operand. Held<T> has operator()(k, n) for step k of column n.
  template <template <class> class Held>
  struct Registers {
    Held<Element> values;
    Held<Paired> paired;
    Held<Extra> extra;
    Held<Second> second;

    template <class Read>
    __device__ __forceinline__ void read(bool only_totals, const Read& from) {
      from(kInput, values);
      if constexpr (exists<Paired>) from(kSecondInput, paired);
      if constexpr (exists<Extra>) {
        if (!only_totals) from(kExtraInput, extra);
      }
    }
    template <class Write>
    __device__ __forceinline__ void write(const Write& to) {
      to(kResult, values);
      if constexpr (exists<Second>) to(kSecondOutput, second);
    }
  };

  template <class T>
  struct RowStretch {
    static constexpr int N = exists<T> ? kPackSize<T> : kRowStretch;
    Pack<T, N> packs[kRowStretch / N];
    __device__ __forceinline__ T& operator()(int k, int /*n*/) { return packs[k / N].at[k % N]; }
  };
  template <class T>
  struct ColumnStretch {
    Pack<T, kColumns> rows[kColumnStretch];
    __device__ __forceinline__ T& operator()(int k, int n) { return rows[k].at[n]; }
  };

  Layout layout;
  A accumulator;
  ScanOptions options;
  Grid grid;
  int64_t part_steps;
  State* totals;  // by slice, then part: at first each part's own, then all up to its end
  Teams folders;
  Phase phase;
  bool only_totals;

  __device__ State& total_of(const Assignment& mine, int n, int64_t part) const {
    return totals[(mine.slice + n) * grid.parts + part];
  }
  __device__ bool has_column(const Assignment& mine, int n) const {
    return mine.active && n < mine.columns;
  }

  __device__ __forceinline__ State empty() const { return accumulator.template empty<Lane>(); }
  __device__ int64_t offset_of(Slot slot, const Assignment& mine, int n) const {
    return mine.corner[slot] + n * layout.columns.stride[slot];
  }

  // What kCarry has for column n: the state before the line, or else the one after it.
  __device__ __forceinline__ State given_state(const Assignment& mine, int n, bool after) const {
    DIMWISE_PATH("resume from a saved state");
    const int64_t at = offset_of(kCarry, mine, n) + (after ? saved_words(accumulator) : 0);
    return load_state(accumulator, words_at(layout.operands[kCarry], at));
  }

  __device__ __forceinline__ State carry_into(const Assignment& mine, int n) const {
    if (!has_column(mine, n)) return empty();
    if (mine.part > 0) return only_totals ? empty() : total_of(mine, n, mine.part - 1);
    if (layout.operands[kCarry].data) return given_state(mine, n, false);
    if constexpr (HasSliceInput<A>) {
      const Access<Lane> initials{layout.operands[kExtraInput]};
      if (initials.operand.data)
        return accumulator.starting_at(initials.read(offset_of(kExtraInput, mine, n)));
    }
    return empty();
  }
  __device__ void leave_total(const Assignment& mine, int n, const State& carry) const {
    if (only_totals && has_column(mine, n) && grid.teams.along() == 0)
      total_of(mine, n, mine.part) = carry;
  }

  // Scans the first `count` of the K steps that the thread holds of column n.
  template <int K, class Held>
  __device__ __forceinline__ void scan_stretch(const Assignment& mine, int n, int count,
                                               State& carry, Held& held) const {
    const auto term = [&](int k) {
      const Lane x = convert<Lane>(held.values(k, n));
      if constexpr (HasIdentity<A>) {
        if (options.skips_nan && is_nan(x)) return identity();
      }
      return x;
    };
    State total = empty();
    DIMWISE_UNROLL
    for (int k = 0; k < K; ++k) {
      if (k >= count) continue;
      if constexpr (exists<Paired>) {
        accumulator.add(total, term(k), convert<Lane>(held.paired(k, n)));
      } else {
        accumulator.add(total, term(k));
      }
    }
    const Prefixes<State> prefixes = scan_team(accumulator, total, carry, grid.teams);
    if (only_totals) return;

    Cursor cursor = resume<Lane>(accumulator, prefixes.before);
    if constexpr (Stops<A>) {
      accumulator.stop_at(cursor, prefixes.after);
      if (grid.parts > 1 && has_column(mine, n))
        accumulator.stop_at(cursor, total_of(mine, n, mine.part));
      if (layout.operands[kCarry].data && has_column(mine, n))
        accumulator.stop_at(cursor, given_state(mine, n, true));
    }
    [[maybe_unused]] Lane previous = identity();
    DIMWISE_UNROLL
    for (int k = 0; k < K; ++k) {
      if (k >= count) continue;
      const Lane x = term(k);
      if constexpr (exists<Extra>) {
        step(accumulator, cursor, x, convert<Lane>(held.paired(k, n)), held.extra(k, n));
      } else if constexpr (exists<Paired>) {
        step(accumulator, cursor, x, convert<Lane>(held.paired(k, n)));
      } else {
        step(accumulator, cursor, HasIdentity<A> && options.exclusive ? previous : x);
        previous = x;
      }
      held.values(k, n) = convert<Element>(output_at<0, Lane>(accumulator, cursor));
      if constexpr (exists<Second>) held.second(k, n) = output_at<1, Lane>(accumulator, cursor);
    }
  }

  __device__ static Lane identity() {
    if constexpr (HasIdentity<A>) {
      return convert<Lane>(A::kIdentity);
    } else {
      return {};
    }
  }

  // How many of the K steps from `first` exist.
  __device__ int steps_from(const Assignment& mine, int64_t first, int most) const {
    return mine.active ? int(clamp(layout.steps.size - first, int64_t{0}, int64_t{most})) : 0;
  }
};

template <Scannable A>
DIMWISE_KERNEL scan_rows(const __grid_constant__ ScanJob<A> job) {
  DIMWISE_PATH("scan rows");
  using Job = ScanJob<A>;
  constexpr int K = Job::kRowStretch;
  const Assignment mine = job.grid.template assignment<1>(job.layout);
  const Offsets& stride = job.layout.steps.stride;

  typename Job::State carry = job.carry_into(mine, 0);
  for (int64_t tile = 0; tile < job.part_steps; tile += job.grid.teams.depth * K) {
    const int64_t first = mine.part * job.part_steps + tile + job.grid.teams.along() * K;
    const int count = job.steps_from(mine, first, K);
    const auto offset = [&](Slot slot) { return mine.corner[slot] + first * stride[slot]; };

    typename Job::template Registers<Job::template RowStretch> held{};
    held.read(job.only_totals, [&](Slot slot, auto& stretch) {
      row_mover(job.layout, slot, stretch.packs).read(stretch.packs, offset(slot), count);
    });
    job.template scan_stretch<K>(mine, 0, count, carry, held);
    if (job.only_totals) continue;
    held.write([&](Slot slot, auto& stretch) {
      row_mover(job.layout, slot, stretch.packs).write(stretch.packs, offset(slot), count);
    });
  }
  job.leave_total(mine, 0, carry);
}

template <Scannable A>
DIMWISE_KERNEL scan_columns(const __grid_constant__ ScanJob<A> job) {
  DIMWISE_PATH("scan columns");
  using Job = ScanJob<A>;
  constexpr int K = Job::kColumnStretch, N = Job::kColumns;
  const Layout& layout = job.layout;
  const Assignment mine = job.grid.template assignment<N>(layout);
  const Offsets &pitch = layout.steps.stride, &stride = layout.columns.stride;

  typename Job::State carries[N];
  DIMWISE_UNROLL
  for (int n = 0; n < N; ++n) carries[n] = job.carry_into(mine, n);
  for (int64_t tile = 0; tile < job.part_steps; tile += job.grid.teams.depth * K) {
    const int64_t first = mine.part * job.part_steps + tile + job.grid.teams.along() * K;
    const int count = job.steps_from(mine, first, K);
    const auto offset = [&](Slot slot, int k) {
      return mine.corner[slot] + (first + k) * pitch[slot];
    };

    typename Job::template Registers<Job::template ColumnStretch> held{};
    held.read(job.only_totals, [&](Slot slot, auto& stretch) {
      access_to(layout.operands[slot], stretch.rows[0])
          .read_packs(stretch.rows, count, offset(slot, 0), pitch[slot], stride[slot],
                      mine.columns);
    });
    DIMWISE_UNROLL
    for (int n = 0; n < N; ++n) job.template scan_stretch<K>(mine, n, count, carries[n], held);
    if (job.only_totals) continue;
    held.write([&](Slot slot, auto& stretch) {
      const auto access = access_to(layout.operands[slot], stretch.rows[0]);
      DIMWISE_UNROLL
      for (int k = 0; k < K; ++k) {
        if (k < count)
          access.write_pack(offset(slot, k), stride[slot], mine.columns, stretch.rows[k]);
      }
    });
  }
  DIMWISE_UNROLL
  for (int n = 0; n < N; ++n) job.leave_total(mine, n, carries[n]);
}

template <Scannable A>
DIMWISE_KERNEL scan_totals(const __grid_constant__ ScanJob<A> job) {
  DIMWISE_PATH("scan totals");
  using State = StateOf<A>;
  const Layout& layout = job.layout;
  const int64_t slice = job.folders.index(), parts = job.grid.parts, columns = layout.columns.size;
  const bool has_slice = slice < job.grid.lines * columns;
  Offsets at = layout.kept_offsets(slice / columns);
  at.advance(layout.columns.stride, slice % columns);
  if (job.phase == Phase::Merge) {
    DIMWISE_PATH("merge saved totals");
    if (has_slice) merge_saved_line(job.accumulator, layout.operands, at, layout.steps);
    return;
  }

  State carry = job.empty();
  for (int64_t first = 0; first < parts; first += job.folders.depth) {
    const int64_t part = first + job.folders.along();
    const bool active = has_slice && part < parts;
    const State own = active ? job.totals[slice * parts + part] : job.empty();
    const State through = scan_team(job.accumulator, own, carry, job.folders).after;
    if (!active) continue;
    job.totals[slice * parts + part] = through;
    if (job.phase == Phase::Summarise && part == parts - 1)
      save_state(job.accumulator, through, words_at(layout.operands[kResult], at[kResult]));
  }
}

template <Scannable A>
void scan(const A& accumulator, ScanOptions options, const Plan& plan, Context& context) {
  if (plan.phase == Phase::Measure) return measure(accumulator, plan);
  using Job = ScanJob<A>;
  const Tuning& tuned = tuning();
  Axes kept = plan.kept;
  const Axis steps = plan.along[0];
  // Columns too few for a pack are scanned as strided rows, by teams that run side by side.
  const int faster = kept.faster_than(steps, kInput);
  const bool rows = faster < 0 || kept[faster].size < Job::kColumns;
  const Axis columns = kept.take(rows ? -1 : faster);
  const int stretch = rows ? Job::kRowStretch : Job::kColumnStretch;
  const int64_t packs = ceil_div(columns.size, Job::kColumns),
                stretches = ceil_div(steps.size, stretch);

  Job job{{plan, steps, columns, kept},
          accumulator,
          options,
          {.teams = {}, .lines = kept.count()},
          0,
          nullptr,
          {},
          plan.phase,
          false};
  const int64_t slices = plan.kept.count();
  if (plan.phase == Phase::Merge)
    return launch(scan_totals<A>, job.folders.blocks_for(slices), job, context.stream());

  Grid& grid = job.grid;
  // A second read costs more than SMs that are a quarter full.
  constexpr int kIdleBeforeCutting = 4;
  constexpr int kNarrowestTeam = 4;  // of packs: two whole sectors of each row
  const auto is_sparse = [&] { return grid.blocks() < tuned.enough_blocks / kIdleBeforeCutting; };
  const auto shape = [&](int width) {
    grid.teams = {width, rows ? power_of_two_above(stretches, kWarp) : 1};
    grid.strips = ceil_div(packs, width);
    while (grid.teams.threads() < tuned.block_threads && grid.teams.depth < stretches &&
           grid.blocks() < tuned.enough_blocks) {
      grid.teams.depth *= 2;
    }
  };
  // Narrower teams, where that fills the card without cutting the lines.
  const int widest = power_of_two_above(packs, kWarp);
  for (shape(widest); is_sparse() && grid.teams.width > kNarrowestTeam;)
    shape(grid.teams.width / 2);
  const bool must_cut = is_sparse();
  if (must_cut) shape(widest);

  const int64_t tiles = ceil_div(stretches, grid.teams.depth);
  job.part_steps = (must_cut ? grid.cut(tiles) : tiles) * grid.teams.depth * stretch;
  const auto kernel = rows ? scan_rows<A> : scan_columns<A>;
  if (grid.parts > 1 || plan.phase == Phase::Summarise) {
    job.only_totals = true;
    job.totals = static_cast<typename Job::State*>(
        context.scratch(slices * grid.parts * sizeof(*job.totals)));
    job.folders.depth = power_of_two_above(grid.parts, tuned.block_threads);
    launch(kernel, grid.blocks(), job, context.stream());
    launch(scan_totals<A>, job.folders.blocks_for(slices), job, context.stream());
    if (plan.phase == Phase::Summarise) return;
    job.only_totals = false;
  }
  launch(kernel, grid.blocks(), job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
