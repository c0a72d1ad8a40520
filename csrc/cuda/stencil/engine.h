// The GPU's stencil engine. It takes a stencil (core/stencil.h) and a plan, and writes a result for
// each step. A block stages the taps of one tile of results. The threads of a team take a slice's
// results in turn, and write them straight to global memory.
//
// A piece of a stencil is a range of results that use one formula, with the same taps moved along.
// The longest piece is called the interior, and there each tap is at a fixed distance from its
// result. The other results are edges, which look up each tap separately. A stencil's sides are a
// second set of taps in another tensor, such as the coordinates of `gradient`, with a tile of their
// own.
#pragma once

#include "core/stencil.h"
#include "cuda/memory/tile.h"
#include "cuda/stencil/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// Where an interior result's taps, or its sides, lie relative to the result, and how their tile is
// staged. The host works this out once for all blocks.
template <int Count>
struct TapPattern {
  Staging staging;
  int64_t lowest = 0;     // the distance from a result's position to its lowest tap
  int reach = 0;          // the distance from the lowest tap to the highest
  int bytes_to[Count]{};  // each tap's distance from the lowest, in shared memory

  // Fills in the members, and reserves shared memory for a tile. The interior is [begin, end), and
  // taps(k) gives tap k of the result at `begin`.
  template <class T, class Taps>
  void plan(const Layout& layout, const Tiling& tiling, int64_t begin, int64_t end,
            const Taps& taps, SharedBytes& shared) {
    int64_t first = taps(0).position, last = first;
    for (int k = 1; k < Count; ++k)
      first = min(first, taps(k).position), last = max(last, taps(k).position);
    lowest = first - begin, reach = int(last - first);

    TileShape shape(layout, tiling, sizeof(T));
    shape.extent[kSteps] = int(min(end - begin, int64_t{tiling.tile[kSteps]})) + reach;
    staging = Staging::of<T>(layout, taps(0).slot, shape, false, shared);
    for (int k = 0; k < Count; ++k)
      bytes_to[k] = int(taps(k).position - first) * staging.placement.stride[kSteps];
  }
};

// Fetches and reads the taps of `results` interior results, from `position` on.
template <class T, int Count>
class TapTile {
 public:
  __device__ __forceinline__ TapTile(const TapPattern<Count>& pattern, const Layout& layout,
                                     Slot slot, const Assignment& mine, int64_t position,
                                     int results)
      : pattern_(pattern),
        slot_(slot),
        first_(position + pattern.lowest),
        steps_(results > 0 ? results + pattern.reach : 0),
        tile_(pattern.staging, layout.operands[slot],
              mine.corner[slot] + first_ * layout.axes[kSteps].stride[slot]) {
    tile_.fetch(layout.operands[slot], {mine.box[kColumns], steps_, mine.box[kLines]});
  }

  // Returns a view whose element i is the lowest tap of the result at `place` + i `move`.
  __device__ __forceinline__ SharedSpan<T> span(const Box& place, const Box& move) const {
    return {tile_.span({place[kColumns], place[kLines], true}, place[kSteps]).first,
            move.dot(pattern_.staging.placement.stride)};
  }
  // Reads all the taps of the span's result i.
  template <class Lane>
  __device__ __forceinline__ void read(const SharedSpan<T>& span, int i, Lane (&to)[Count]) const {
    DIMWISE_UNROLL
    for (int k = 0; k < Count; ++k)
      to[k] = convert<Lane>(SharedSpan<T>{span.first + pattern_.bytes_to[k], span.apart}[i]);
  }

  // Reads any tap of the slice whose offsets are `at`: from the tile, or else from global memory.
  __device__ __forceinline__ T look_up(const Layout& layout, const Slice& slice, const Offsets& at,
                                       const Tap& tap) const {
    if (tap.slot == slot_ && uint64_t(tap.position - first_) < uint64_t(steps_))
      return tile_.span(slice, int(tap.position - first_))[0];
    DIMWISE_PATH("stencil: a tap outside the tile");
    return read_converted<T>(
        layout.operands[tap.slot],
        at.pick(tap.slot) + tap.position * layout.axes[kSteps].stride[tap.slot]);
  }

 private:
  const TapPattern<Count>& pattern_;
  Slot slot_;
  int64_t first_;
  int steps_;
  Tile<T> tile_;
};

// The kernel's argument: all that the host has worked out for a call.
template <Stencil S>
struct StencilJob {
  using Element = typename S::Element;
  using Result = typename S::Result;
  using Lane = typename S::Lane;
  using Side = typename S::Side;
  using SideLane = ComputeType<Side>;
  static constexpr int kTaps = S::kTaps, kSides = side_count<S>();

  S stencil;
  StencilTiling tiling;
  int64_t begin, end;  // the interior
  TapPattern<kTaps> taps;
  TapPattern<kSides> sides;
  Layout layout;

  __device__ __forceinline__ Result result(int64_t position, Lane (&x)[kTaps],
                                           [[maybe_unused]] SideLane (&beside)[kSides]) const {
    if constexpr (has_sides<S>) {
      typename S::Factor factors[S::kFactors];
      stencil.prepare(position, beside, factors);
      return convert<Result>(stencil.apply(position, x, factors));
    } else {
      return convert<Result>(stencil.apply(position, x));
    }
  }
};

// One block's work on its tile of results. The constructor starts the copies of the taps into
// shared memory, and the kernel must wait for them before it writes any result.
template <Stencil S>
class StencilBlock {
  using Job = StencilJob<S>;
  using Result = typename Job::Result;
  using SideLane = typename Job::SideLane;

 public:
  __device__ __forceinline__ StencilBlock(const Job& job, const Assignment& mine)
      : job_(job),
        mine_(mine),
        first_(int64_t{mine.part} * job.tiling.tile[kSteps]),
        steps_(job.tiling.extent(job.layout, kSteps, first_)),
        before_(int(clamp(job.begin - first_, int64_t{0}, int64_t{steps_}))),
        interior_(int(clamp(job.end - first_, int64_t{before_}, int64_t{steps_})) - before_),
        taps_(job.taps, job.layout, kInput, mine, first_ + before_, interior_),
        sides_(job.sides, job.layout, kSideInput, mine, first_ + before_, interior_) {}

  __device__ __forceinline__ void write_interior() const {
    const StencilTiling& tiling = job_.tiling;
    const bool is_sideways = tiling.is_sideways;
    // A team normally runs along the steps. A sideways team runs across the columns of one step, so
    // that it can align its writes (see align_results() in tiling.h). for_slices() is then given a
    // box in which the tile's columns act as steps, and its steps as lines.
    const Box box = is_sideways ? Box{1, mine_.box[kColumns], interior_}
                                : Box{mine_.box[kColumns], interior_, mine_.box[kLines]};
    tiling.for_slices(box, [&](const Slice& slice) {
      if (!slice.exists) return;
      const Box start{slice.column, is_sideways ? slice.line : 0, is_sideways ? 0 : slice.line};
      write_series(start, {is_sideways, !is_sideways, 0}, box[kSteps]);
    });
  }

  // Each slice has few edges, so the whole block shares out the edges of the whole tile.
  __device__ __forceinline__ void write_edges() const {
    const Layout& layout = job_.layout;
    const unsigned edges = steps_ - interior_, columns = mine_.box[kColumns];
    DIMWISE_NO_UNROLL
    for (unsigned i = threadIdx.x; i < columns * edges * mine_.box[kLines]; i += blockDim.x) {
      DIMWISE_PATH("stencil: edges");
      const Slice slice{int(i % columns), int(i / columns / edges), true};
      const int edge = int(i / columns % edges);
      const int64_t position = first_ + (edge < before_ ? edge : edge + interior_);
      const Offsets at = offsets_of(layout, mine_.corner, slice);
      typename Job::Lane x[Job::kTaps];
      SideLane beside[Job::kSides]{};
      DIMWISE_UNROLL
      for (int k = 0; k < Job::kTaps; ++k) {
        x[k] = convert<typename Job::Lane>(
            taps_.look_up(layout, slice, at, job_.stencil.tap(position, k)));
      }
      if constexpr (has_sides<S>) {
        DIMWISE_UNROLL
        for (int k = 0; k < Job::kSides; ++k) {
          beside[k] =
              convert<SideLane>(sides_.look_up(layout, slice, at, job_.stencil.side(position, k)));
        }
      }
      write_element<Result>(layout.operands[kResult],
                            at[kResult] + position * layout.axes[kSteps].stride[kResult],
                            job_.result(position, x, beside));
    }
  }

 private:
  // The team writes `length` interior results, at `start`, `start` + `move` and so on. In each turn
  // its threads write consecutive results, one each. `own` below is the number of the thread's
  // result in turn 0, and `count` is the number of turns.
  __device__ __forceinline__ void write_series(const Box& start, const Box& move,
                                               int length) const {
    const Layout& layout = job_.layout;
    const Teams& teams = job_.tiling.teams;
    const Operand& results = layout.operands[kResult];
    const int64_t apart = layout.axes[move[kSteps] ? kSteps : kColumns].stride[kResult];
    const Offsets slice = offsets_of(layout, mine_.corner, {start[kColumns], start[kLines], true});
    const int64_t first =
        moved(slice, layout.axes[kSteps], first_ + before_ + start[kSteps])[kResult];

    // The first result lies `early` results past the start of a sector. The threads are shifted
    // back by that many, so that each warp's writes start on a sector. Results wider than 4 bytes
    // lose too little from split sectors to be worth the extra code.
    const bool is_aligned = sizeof(Result) <= 4 && job_.tiling.aligns_results;
    const int early = is_aligned ? int((uintptr_t(results.data) / sizeof(Result) + first) %
                                       (kSectorBytes / sizeof(Result)))
                                 : 0;
    const int own = teams.along() - early;
    // With that shift, every thread has a result in each turn below `count`, except in turn 0 if
    // `early` is not 0. That turn and turn `count` are partial, and are written afterwards with a
    // bounds check.
    const int count = is_aligned ? (length + early) >> teams.depth_bits : teams.share_of(length);
    const Box place{start[kColumns] + own * move[kColumns], start[kSteps] + own * move[kSteps],
                    start[kLines]};
    const Box stride{move[kColumns] << teams.depth_bits, move[kSteps] << teams.depth_bits, 0};
    const auto taps = taps_.span(place, stride);
    [[maybe_unused]] const auto sides = sides_.span(place, stride);
    const auto write = [&](int skipped, int end, const auto& result) {
      write_results(results, first + (own + skipped * teams.depth()) * apart, apart * teams.depth(),
                    end - skipped, [&](int i) { return result(skipped + i); });
    };

    // A team that is one thread deep takes its line's results in order, so the stencil can reuse
    // what consecutive results share. The first kTaps - 1 elements only fill the trail.
    if constexpr (HasTrail<S>) {
      if (teams.depth() == 1 && job_.stencil.can_step() && count > 0) {
        DIMWISE_PATH("stencil: step with a trail");
        typename S::Trail trail{};
        const auto next = [&](int i) {
          return job_.stencil.step(trail, convert<typename Job::Lane>(taps[i]));
        };
        DIMWISE_UNROLL
        for (int i = 0; i < Job::kTaps - 1; ++i) next(i);
        return write(0, count, [&](int i) { return convert<Result>(next(i + Job::kTaps - 1)); });
      }
    }
    const auto result = [&](int i) {
      typename Job::Lane x[Job::kTaps];
      SideLane beside[Job::kSides]{};
      taps_.read(taps, i, x);
      if constexpr (has_sides<S>) sides_.read(sides, i, beside);
      // All interior results use one formula, so the first one's position stands for any of them.
      return job_.result(job_.begin, x, beside);
    };
    const auto write_if_there = [&](int i) {
      if (const int at = own + i * teams.depth(); 0 <= at && at < length)
        write_element<Result>(results, first + at * apart, result(i));
    };
    const int skipped = early > 0;
    write(skipped, count, result);
    // The loop visits turn 0 if it was skipped, and turn `count`, but only once if they are the
    // same.
    if (is_aligned) {
      DIMWISE_NO_UNROLL
      for (int i = skipped ? 0 : count; i <= count; i += max(count, 1)) write_if_there(i);
    }
  }

  const Job& job_;
  const Assignment& mine_;
  int64_t first_;
  // The tile has `steps_` results in each slice, from position `first_` on: `before_` edges, then
  // `interior_` interior results, and then the remaining edges.
  int steps_, before_, interior_;
  TapTile<typename Job::Element, Job::kTaps> taps_;
  TapTile<typename Job::Side, Job::kSides> sides_;
};

template <Stencil S>
DIMWISE_KERNEL(is_complex<typename S::Lane> ? 2 : kResidentBlocks)
apply_stencil(const __grid_constant__ StencilJob<S> job) {
  const Assignment mine =
      job.tiling.template assignment<PartOrder::Together>(job.layout, blockIdx.x);
  const StencilBlock<S> block(job, mine);
  wait_for_tiles();
  block.write_interior();
  block.write_edges();
}

// Sets the job's interior to the longest piece whose taps are all in kInput, if there is one.
template <Stencil S>
void find_interior(StencilJob<S>& job) {
  const int64_t steps = job.layout.size(kSteps);
  for (int64_t begin = 0, end = 0; begin < steps; begin = end) {
    end = min(job.stencil.piece_end(begin), steps);
    bool is_longest = end - begin > job.end - job.begin;
    for (int k = 0; k < S::kTaps; ++k) is_longest &= job.stencil.tap(begin, k).slot == kInput;
    if (is_longest) job.begin = begin, job.end = end;
  }
}

template <Stencil S>
void apply(const S& stencil, const Plan& plan, Context& context) {
  using Job = StencilJob<S>;
  const Axis& steps = plan.along[0];
  Job job{stencil,
          {},
          0,
          0,
          {},
          {},
          Layout(plan, steps, plan.kept, plan.kept.faster_than(steps, kResult))};
  // The sides count towards a tile's size only if there is one column. Columns usually share their
  // sides, and a tile stores a shared element once.
  const bool sides_fill_tiles = has_sides<S> && job.layout.size(kColumns) == 1;
  job.tiling = {
      job.layout,
      int64_t(sizeof(typename S::Element) + (sides_fill_tiles ? sizeof(typename S::Side) : 0)),
      S::kTaps - 1};
  job.tiling.align_results(job.layout, sizeof(typename S::Element) + kBytesInTile<typename S::Side>,
                           S::kTaps - 1);
  find_interior(job);

  SharedBytes shared;
  if (job.end > job.begin) {
    job.taps.template plan<typename S::Element>(
        job.layout, job.tiling, job.begin, job.end,
        [&](int k) { return stencil.tap(job.begin, k); }, shared);
    if constexpr (has_sides<S>) {
      job.sides.template plan<typename S::Side>(
          job.layout, job.tiling, job.begin, job.end,
          [&](int k) { return stencil.side(job.begin, k); }, shared);
    }
  }
  launch(apply_stencil<S>, job.tiling.blocks(), shared.used, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
