// Scans. A team walks its part of a line a tile at a time, and each thread has a short stretch of
// the tile: it totals that, learns what comes before it from the team, and scans it.
//
// Lines that are cut into parts take three launches: the parts' totals, a scan of those, and the
// scan itself. That reads the input twice, but no block ever waits for another, so it cannot hang.
#pragma once

#include "cuda/access.h"
#include "cuda/collectives.h"
#include "math/scanners.h"

namespace dimwise::DIMWISE_TARGET {

template <class Scanner>
struct ScanJob {
  using Element = typename Scanner::Element;
  using Lane = typename Scanner::Lane;
  using Total = typename Scanner::template Total<Lane>;
  using State = typename Scanner::template State<Lane>;

  // A row's stretch fills 64 bytes of the widest result. Columns keep a carry each, so a thread
  // takes no more than four.
  static constexpr int kRowStretch = gives_indices<Scanner> ? 8
                                     : sizeof(Element) < 4  ? 16
                                                            : 64 / sizeof(Element);
  static constexpr int kColumns = sizeof(Element) < 4 ? 4 : kPackSize<Element>;
  static constexpr int kColumnStretch =
      gives_indices<Scanner> ? kPacksInFlight : 2 * kPacksInFlight;

  Layout layout;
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
    const bool continues = !only_totals && seat.part > 0 && has_column(seat, n);
    return continues ? total_of(seat, n, seat.part - 1) : Total::empty();
  }
  __device__ void leave_total(const Seat& seat, int n, const Total& carry) const {
    if (only_totals && has_column(seat, n) && grid.teams.along() == 0)
      total_of(seat, n, seat.part) = carry;
  }

  // Scans the `count` elements of a stretch of K, which get(k) reads and put(k, state) writes.
  template <int K, class Get, class Put>
  __device__ __forceinline__ void scan_stretch(const Seat& seat, int n, int count, Total& carry,
                                               const Get& get, const Put& put) const {
    Total total = Total::empty();
    DIMWISE_UNROLL
    for (int k = 0; k < K; ++k) {
      if (k < count) total.extend(convert<Lane>(get(k)));
    }
    const Prefixes<Total> prefixes = scan_team(total, carry, grid.teams);
    if (only_totals) return;

    State state = State::after(prefixes.before);
    state.end_at(prefixes.after);
    if (grid.parts > 1 && has_column(seat, n)) state.end_at(total_of(seat, n, seat.part));
    DIMWISE_UNROLL
    for (int k = 0; k < K; ++k) {
      if (k < count) state.step(convert<Lane>(get(k))), put(k, state);
    }
  }

  // How many of the K steps from `first` exist.
  __device__ int steps_from(const Seat& seat, int64_t first, int most) const {
    return seat.active ? int(clamp(layout.steps.size - first, int64_t{0}, int64_t{most})) : 0;
  }
};

// Moves a warp's stretches between memory and registers. In memory, neighbouring lanes take
// neighbouring packs, so that accesses coalesce; the packs change hands in shared memory.
template <class T, int K>
struct RowMover {
  static constexpr int N = kPackSize<T>, U = K / N;
  struct Room {
    Pack<T> of[kMaxBlockThreads / kWarp][kWarp * U + kWarp * U / 8];
  };

  Access<T> access;
  int64_t stride;
  Pack<T>* room;

  __device__ __forceinline__ RowMover(const Layout& layout, Slot slot)
      : access{layout.operands[slot]}, stride(layout.steps.stride[slot]) {
    DIMWISE_SHARED(Room, shared);
    room = shared.of[threadIdx.x / kWarp];
  }

  __device__ __forceinline__ void read(Pack<T> (&packs)[U], int64_t offset, int count) const {
    for_coalesced(offset, count, [&](int u, int64_t at, int left) {
      packs[u] = access.template read_pack<N>(at, stride, left);
    });
    exchange(
        packs, [](int lane, int u) { return u * kWarp + lane; },
        [](int lane, int u) { return lane * U + u; });
  }

  __device__ __forceinline__ void write(Pack<T> (&packs)[U], int64_t offset, int count) const {
    exchange(
        packs, [](int lane, int u) { return lane * U + u; },
        [](int lane, int u) { return u * kWarp + lane; });
    for_coalesced(offset, count, [&](int u, int64_t at, int left) {
      access.write_pack(at, stride, left, packs[u]);
    });
  }

 private:
  template <class F>
  __device__ __forceinline__ void for_coalesced(int64_t offset, int count, const F& f) const {
    const int lane = int(threadIdx.x) % kWarp, skipped = lane % U * N;
    DIMWISE_UNROLL
    for (int u = 0; u < U; ++u) {
      const int owner = (u * kWarp + lane) / U;
      const int64_t at = shuffle(offset, owner) + skipped * stride;
      f(u, at, shuffle(count, owner) - skipped);
    }
  }

  template <class From, class To>
  __device__ __forceinline__ void exchange(Pack<T> (&packs)[U], const From& from,
                                           const To& to) const {
    const int lane = int(threadIdx.x) % kWarp;
    const auto place = [&](int pack) -> Pack<T>& {
      return room[pack + pack / 8];
    };  // no bank conflicts
    DIMWISE_UNROLL
    for (int u = 0; u < U; ++u) place(from(lane, u)) = packs[u];
    __syncwarp();
    DIMWISE_UNROLL
    for (int u = 0; u < U; ++u) packs[u] = place(to(lane, u));
    __syncwarp();  // before the next exchange overwrites them
  }
};

template <class Scanner>
DIMWISE_KERNEL scan_rows(const __grid_constant__ ScanJob<Scanner> job) {
  DIMWISE_PATH("scan rows");
  using Job = ScanJob<Scanner>;
  using Element = typename Job::Element;
  constexpr int K = Job::kRowStretch, N = kPackSize<Element>;
  const Seat seat = job.grid.template seat<1>(job.layout);
  const Offsets& stride = job.layout.steps.stride;

  typename Job::Total carry = job.carry_into(seat, 0);
  for (int64_t tile = 0; tile < job.part_steps; tile += job.grid.teams.depth * K) {
    const int64_t first = seat.part * job.part_steps + tile + job.grid.teams.along() * K;
    const int count = job.steps_from(seat, first, K);
    const auto offset = [&](Slot slot) { return seat.corner[slot] + first * stride[slot]; };

    Pack<Element> values[K / N];
    [[maybe_unused]] Pack<int64_t> indices[K / 2]{};
    RowMover<Element, K>(job.layout, kInput).read(values, offset(kInput), count);
    job.template scan_stretch<K>(
        seat, 0, count, carry, [&](int k) { return values[k / N].at[k % N]; },
        [&](int k, const typename Job::State& state) {
          values[k / N].at[k % N] = convert<Element>(state.value());
          if constexpr (gives_indices<Scanner>) indices[k / 2].at[k % 2] = state.index;
        });
    if (job.only_totals) continue;
    RowMover<Element, K>(job.layout, kResult).write(values, offset(kResult), count);
    if constexpr (gives_indices<Scanner>) {
      RowMover<int64_t, K>(job.layout, kSecondResult).write(indices, offset(kSecondResult), count);
    }
  }
  job.leave_total(seat, 0, carry);
}

template <class Scanner>
DIMWISE_KERNEL scan_columns(const __grid_constant__ ScanJob<Scanner> job) {
  DIMWISE_PATH("scan columns");
  using Job = ScanJob<Scanner>;
  using Element = typename Job::Element;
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

    Pack<Element, N> values[K];
    [[maybe_unused]] Pack<int64_t, N> indices[K];
    Access<Element>{layout.operands[kInput]}.read_packs(
        values, count, offset(kInput, 0), pitch[kInput], stride[kInput], seat.columns);
    DIMWISE_UNROLL
    for (int n = 0; n < N; ++n) {
      job.template scan_stretch<K>(
          seat, n, count, carries[n], [&](int k) { return values[k].at[n]; },
          [&](int k, const typename Job::State& state) {
            values[k].at[n] = convert<Element>(state.value());
            if constexpr (gives_indices<Scanner>) indices[k].at[n] = state.index;
          });
    }
    DIMWISE_UNROLL
    for (int k = 0; k < K; ++k) {
      if (job.only_totals || k >= count) break;
      Access<Element>{layout.operands[kResult]}.write_pack(offset(kResult, k), stride[kResult],
                                                           seat.columns, values[k]);
      if constexpr (gives_indices<Scanner>) {
        Access<int64_t>{layout.operands[kSecondResult]}.write_pack(
            offset(kSecondResult, k), stride[kSecondResult], seat.columns, indices[k]);
      }
    }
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
void run_scanner(const Plan& plan, Context& context) {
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

  Grid grid{.lines = kept.count()};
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
  Job job{{plan, steps, columns, kept}, grid, part_steps, nullptr, {}, grid.parts > 1};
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
