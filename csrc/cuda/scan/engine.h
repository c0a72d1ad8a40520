// Scans. A team walks its part of a line a tile at a time, and each thread has a short stretch of
// the tile: it totals that, learns what comes before it from the team, and scans it.
//
// Lines that are cut into parts take three launches: the parts' totals, a scan of those, and the
// scan itself. That reads the input twice, but no block ever waits for another, so it cannot hang.
#pragma once

#include <algorithm>

#include "cuda/access.h"
#include "cuda/collectives.h"
#include "cuda/scan/row_mover.h"
#include "math/scanners.h"

namespace dimwise::DIMWISE_TARGET {

template <class Scanner>
struct ScanJob {
  using Element = typename Scanner::Element;
  using Lane = typename Scanner::Lane;
  using Total = typename Scanner::template Total<Lane>;
  using State = typename Scanner::template State<Lane>;
  using Second = SecondResultOf<Scanner>;
  using Factor = FactorOf<Scanner>;
  using Scale = ScaleOf<Scanner>;

  // A row's stretch fills 64 bytes of the widest operand. Columns keep a carry each, so a thread
  // takes no more than four.
  static constexpr int kWidest =
      std::max({size_t{4}, sizeof(Element), sizeof(Second), sizeof(Factor), sizeof(Scale)});
  static constexpr int kRowStretch = 64 / kWidest;
  static constexpr int kColumns = sizeof(Element) < 4 ? 4 : kPackSize<Element>;
  static constexpr int kColumnStretch =
      exists<Second> || exists<Factor> ? kPacksInFlight : 2 * kPacksInFlight;

  // What a thread holds of each operand. Held<T> has operator()(k, n) for step k of column n.
  template <template <class> class Held>
  struct Registers {
    Held<Element> values;
    Held<Factor> factors;
    Held<Scale> scales;
    Held<Second> second;

    template <class Read>
    __device__ __forceinline__ void read(bool only_totals, const Read& from) {
      from(kInput, values);
      if constexpr (exists<Factor>) from(kSecondInput, factors);
      if constexpr (exists<Scale>) {
        if (!only_totals) from(kThirdInput, scales);
      }
    }
    template <class Write>
    __device__ __forceinline__ void write(const Write& to) {
      to(kResult, values);
      if constexpr (exists<Second>) to(kSecondResult, second);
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
  Scanner scanner;
  bool exclusive, skips_nan;
  Grid grid;
  int64_t part_steps;
  Total* totals;  // by slice, then part: at first each part's own, then all up to its end
  Teams folders;
  bool only_totals;

  __device__ Total& total_of(const Seat& seat, int n, int64_t part) const {
    return totals[(seat.slice + n) * grid.parts + part];
  }
  __device__ bool has_column(const Seat& seat, int n) const {
    return seat.active && n < seat.columns;
  }

  __device__ Total carry_into(const Seat& seat, int n) const {
    if constexpr (exists<InitialOf<Scanner>>) {
      const Operand& initials = layout.operands[kThirdInput];
      if (initials.data && seat.part == 0 && has_column(seat, n)) {
        const int64_t at = seat.corner[kThirdInput] + n * layout.columns.stride[kThirdInput];
        return Total::starting_at(Access<Lane>{initials}.read(at));
      }
    }
    const bool continues = !only_totals && seat.part > 0 && has_column(seat, n);
    return continues ? total_of(seat, n, seat.part - 1) : Total::empty();
  }
  __device__ void leave_total(const Seat& seat, int n, const Total& carry) const {
    if (only_totals && has_column(seat, n) && grid.teams.along() == 0)
      total_of(seat, n, seat.part) = carry;
  }

  // Scans the first `count` of the K steps that the thread holds of column n.
  template <int K, class Held>
  __device__ __forceinline__ void scan_stretch(const Seat& seat, int n, int count, Total& carry,
                                               Held& held) const {
    const auto term = [&](int k) {
      const Lane x = convert<Lane>(held.values(k, n));
      if constexpr (has_identity<Scanner>) {
        if (skips_nan && is_nan(x)) return identity();
      }
      return x;
    };
    Total total = Total::empty();
    DIMWISE_UNROLL
    for (int k = 0; k < K; ++k) {
      if (k >= count) continue;
      if constexpr (exists<Factor>) {
        total.extend(term(k), convert<Lane>(held.factors(k, n)));
      } else {
        total.extend(term(k));
      }
    }
    const Prefixes<Total> prefixes = scan_team(total, carry, grid.teams);
    if (only_totals) return;

    State state = State::after(prefixes.before);
    state.end_at(prefixes.after);
    if (grid.parts > 1 && has_column(seat, n)) state.end_at(total_of(seat, n, seat.part));
    [[maybe_unused]] Lane previous = identity();
    DIMWISE_UNROLL
    for (int k = 0; k < K; ++k) {
      if (k >= count) continue;
      const Lane x = term(k);
      if constexpr (exists<Scale>) {
        state.step(x, convert<Lane>(held.factors(k, n)), held.scales(k, n));
      } else if constexpr (exists<Factor>) {
        state.step(x, convert<Lane>(held.factors(k, n)));
      } else {
        state.step(has_identity<Scanner> && exclusive ? previous : x);
        previous = x;
      }
      held.values(k, n) = convert<Element>(state.value());
      if constexpr (exists<Second>) held.second(k, n) = scanner.template second_value<Lane>(state);
    }
  }

  __device__ static Lane identity() {
    if constexpr (has_identity<Scanner>) {
      return convert<Lane>(Scanner::kIdentity);
    } else {
      return {};
    }
  }

  // How many of the K steps from `first` exist.
  __device__ int steps_from(const Seat& seat, int64_t first, int most) const {
    return seat.active ? int(clamp(layout.steps.size - first, int64_t{0}, int64_t{most})) : 0;
  }
};

template <class Scanner>
DIMWISE_KERNEL scan_rows(const __grid_constant__ ScanJob<Scanner> job) {
  DIMWISE_PATH("scan rows");
  using Job = ScanJob<Scanner>;
  constexpr int K = Job::kRowStretch;
  const Seat seat = job.grid.template seat<1>(job.layout);
  const Offsets& stride = job.layout.steps.stride;

  typename Job::Total carry = job.carry_into(seat, 0);
  for (int64_t tile = 0; tile < job.part_steps; tile += job.grid.teams.depth * K) {
    const int64_t first = seat.part * job.part_steps + tile + job.grid.teams.along() * K;
    const int count = job.steps_from(seat, first, K);
    const auto offset = [&](Slot slot) { return seat.corner[slot] + first * stride[slot]; };

    typename Job::template Registers<Job::template RowStretch> held{};
    held.read(job.only_totals, [&](Slot slot, auto& stretch) {
      row_mover(job.layout, slot, stretch.packs).read(stretch.packs, offset(slot), count);
    });
    job.template scan_stretch<K>(seat, 0, count, carry, held);
    if (job.only_totals) continue;
    held.write([&](Slot slot, auto& stretch) {
      row_mover(job.layout, slot, stretch.packs).write(stretch.packs, offset(slot), count);
    });
  }
  job.leave_total(seat, 0, carry);
}

template <class Scanner>
DIMWISE_KERNEL scan_columns(const __grid_constant__ ScanJob<Scanner> job) {
  DIMWISE_PATH("scan columns");
  using Job = ScanJob<Scanner>;
  constexpr int K = Job::kColumnStretch, N = Job::kColumns;
  const Layout& layout = job.layout;
  const Seat seat = job.grid.template seat<N>(layout);
  const Offsets &pitch = layout.steps.stride, &stride = layout.columns.stride;

  typename Job::Total carries[N];
  DIMWISE_UNROLL
  for (int n = 0; n < N; ++n) carries[n] = job.carry_into(seat, n);
  for (int64_t tile = 0; tile < job.part_steps; tile += job.grid.teams.depth * K) {
    const int64_t first = seat.part * job.part_steps + tile + job.grid.teams.along() * K;
    const int count = job.steps_from(seat, first, K);
    const auto offset = [&](Slot slot, int k) {
      return seat.corner[slot] + (first + k) * pitch[slot];
    };

    typename Job::template Registers<Job::template ColumnStretch> held{};
    held.read(job.only_totals, [&](Slot slot, auto& stretch) {
      access_to(layout.operands[slot], stretch.rows[0])
          .read_packs(stretch.rows, count, offset(slot, 0), pitch[slot], stride[slot],
                      seat.columns);
    });
    DIMWISE_UNROLL
    for (int n = 0; n < N; ++n) job.template scan_stretch<K>(seat, n, count, carries[n], held);
    if (job.only_totals) continue;
    held.write([&](Slot slot, auto& stretch) {
      const auto access = access_to(layout.operands[slot], stretch.rows[0]);
      DIMWISE_UNROLL
      for (int k = 0; k < K; ++k) {
        if (k < count)
          access.write_pack(offset(slot, k), stride[slot], seat.columns, stretch.rows[k]);
      }
    });
  }
  DIMWISE_UNROLL
  for (int n = 0; n < N; ++n) job.leave_total(seat, n, carries[n]);
}

template <class Scanner>
DIMWISE_KERNEL scan_totals(const __grid_constant__ ScanJob<Scanner> job) {
  DIMWISE_PATH("scan totals");
  using Total = typename ScanJob<Scanner>::Total;
  const int64_t slice = job.folders.index(), parts = job.grid.parts;
  Total carry = Total::empty();
  for (int64_t first = 0; first < parts; first += job.folders.depth) {
    const int64_t part = first + job.folders.along();
    const bool active = slice < job.grid.lines * job.layout.columns.size && part < parts;
    const Total own = active ? job.totals[slice * parts + part] : Total::empty();
    const Total through = scan_team(own, carry, job.folders).after;
    if (active) job.totals[slice * parts + part] = through;
  }
}

template <class Scanner>
void run_scanner(const Scanner& scanner, const ScanCall& call, const Plan& plan, Context& context) {
  using Job = ScanJob<Scanner>;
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

  Grid grid{.teams = {}, .lines = kept.count()};
  // A second read costs more than some idle SMs, so a quarter of the blocks will do.
  const auto is_sparse = [&] { return grid.blocks() < tuned.enough_blocks / 4; };
  const auto shape = [&](int width) {
    grid.teams = {width, rows ? power_of_two_above(stretches, kWarp) : 1};
    grid.strips = ceil_div(packs, width);
    while (grid.teams.threads() < tuned.block_threads && grid.teams.depth < stretches &&
           grid.blocks() < tuned.enough_blocks) {
      grid.teams.depth *= 2;
    }
  };
  // Narrower teams, down to 64 bytes, where that fills the card without cutting the lines.
  const int widest = power_of_two_above(packs, kWarp);
  for (shape(widest); is_sparse() && grid.teams.width > 4;) shape(grid.teams.width / 2);
  const bool must_cut = is_sparse();
  if (must_cut) shape(widest);

  const int64_t tiles = ceil_div(stretches, grid.teams.depth);
  const int64_t part_steps = (must_cut ? grid.cut(tiles) : tiles) * grid.teams.depth * stretch;
  Job job{{plan, steps, columns, kept},
          scanner,
          call.exclusive,
          call.skips_nan,
          grid,
          part_steps,
          nullptr,
          {},
          grid.parts > 1};
  const auto kernel = rows ? scan_rows<Scanner> : scan_columns<Scanner>;
  if (grid.parts > 1) {
    const int64_t slices = plan.kept.count();
    job.totals = static_cast<typename Job::Total*>(
        context.scratch(slices * grid.parts * sizeof(*job.totals)));
    job.folders.depth = power_of_two_above(grid.parts, tuned.block_threads);
    launch(kernel, grid.blocks(), job, context.stream());
    launch(scan_totals<Scanner>, job.folders.blocks_for(slices), job, context.stream());
    job.only_totals = false;
  }
  launch(kernel, grid.blocks(), job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
