// The gradient of a windowed statistic whose result is one of its elements, such as a maximum. The
// accumulator's finish() takes a result's gradient and position. It gives the gradient to pass on,
// and the pick, which is the element's index plus 1, or 0 for none.
//
// The results that pick one element are adjacent, and make a run. The thread in whose chunk a run
// ends sums it and stores the sum, so no atomics are needed and the order of additions is fixed.
//
// A block clears the gradient of its own elements, and computes all the results that cover them.
// If those are too many, it takes a tile of results instead, whose runs may begin in earlier tiles.
// An earlier launch then clears the gradient, and writes the last run of every tile.
#pragma once

#include "cuda/window/adjoint.h"

namespace dimwise::DIMWISE_TARGET {

struct PickRun {
  double pick, sum;
};

template <Slides A>
struct PickJob {
  WindowCall call;
  A accumulator;
  TermPass inner{};
  int halo = 0;           // the results beyond a block's own steps that it computes
  SharedLayers tails{};   // the part of each chunk's last run that lies in the chunk
  PickRun* tile_tails{};  // the same for each tile, by tile and then slice, if there is no halo
};

template <Slides A, bool MayHaveGap>
DIMWISE_KERNEL(2)
scatter_tiles(const __grid_constant__ PickJob<A> job) {
  using T = ElementOf<A>;
  constexpr int kChunk = kLongestStretch;
  const WindowBlock block{job.call};
  const Teams& teams = block.teams;
  const Operand& gradient = job.call.layout.operands[kResult];
  TermSteps<A, MayHaveGap, true> source{job.accumulator, job.inner, block};
  if (MayHaveGap && job.inner.launch == WindowLaunch::InputTotals) return source.total_inputs();
  const bool only_tails = MayHaveGap && job.inner.launch == WindowLaunch::TermTotals;

  // The last result that covers step t is t - split.first.
  const int64_t first = block.first - (job.halo > 0 ? job.inner.split.first + job.halo : 0);
  const int count = block.count + job.halo;
  source.stage(first, count, 0);
  if (block.slice.exists && (only_tails || !job.tile_tails)) {
    write_results(gradient, block.own_offset(kResult, block.first + teams.along()),
                  block.stride(kResult) * teams.depth(), teams.share_of(block.count),
                  [](int /*i*/) { return T(0); });
  }

  const int chunks = block.slice.exists ? (count + kChunk - 1) / kChunk : 0;
  const SharedSpan<double> grads = job.inner.terms.span(block.slice, 0);
  const SharedSpan<double> picks = job.inner.terms.span(block.slice, 1);
  const SharedSpan<double> tails = job.tails.span(block.slice, 0);
  const auto last_of = [&](int chunk) { return min((chunk + 1) * kChunk, count) - 1; };
  DIMWISE_NO_UNROLL
  for (int chunk = teams.along(); chunk < chunks; chunk += teams.depth()) {
    const int last = last_of(chunk);
    const double pick = picks[last];
    double sum = 0;
    in_batches<5>(last + 1 - chunk * kChunk, [&](int k) {
      if (picks[last - k] == pick) sum += grads[last - k];
    });
    tails[chunk] = sum;
  }
  __syncthreads();

  // The part of a run that lies in the tile, before this chunk.
  const auto sum_before = [&](int chunk, double pick) {
    double sum = 0;
    for (int k = chunk - 1; k >= 0 && picks[last_of(k)] == pick; --k) sum += tails[k];
    return sum;
  };
  const auto tail_of = [&](int tile) -> PickRun& {
    return job.tile_tails[tile * job.call.slices + block.slice_number()];
  };
  if (only_tails) {
    if (chunks > 0 && teams.along() == 0)
      tail_of(block.mine.part) = {picks[count - 1], sum_before(chunks, picks[count - 1])};
    return;
  }

  // A block with a halo stores only the runs of its own elements, which it has whole.
  const double least = job.tile_tails ? 0 : double(block.first);
  const double most = double(job.tile_tails ? job.call.length() : block.first + block.count);
  const bool ends_runs = !job.tile_tails || block.first + count == job.call.length();
  const int earlier_tiles = job.tile_tails ? block.mine.part : 0;
  const int64_t before_line = block.own_offset(kResult, -1);
  DIMWISE_NO_UNROLL
  for (int chunk = teams.along(); chunk < chunks; chunk += teams.depth()) {
    const int begin = chunk * kChunk, last = last_of(chunk);
    const bool is_last = ends_runs && last == count - 1;
    PickRun run{chunk > 0           ? picks[begin - 1]
                : earlier_tiles > 0 ? tail_of(earlier_tiles - 1).pick
                                    : 0,
                0};
    if (run.pick > least && (is_last || picks[last] != run.pick)) {
      run.sum = sum_before(chunk, run.pick);
      for (int tile = earlier_tiles - 1; tile >= 0 && tail_of(tile).pick == run.pick; --tile) {
        DIMWISE_PATH("a run across tiles");
        run.sum += tail_of(tile).sum;
      }
    }
    DIMWISE_NO_UNROLL
    for (int k = begin; k <= last + is_last; ++k) {
      const PickRun next = k <= last ? PickRun{picks[k], grads[k]} : PickRun{};
      if (next.pick != run.pick && least < run.pick && run.pick <= most)
        write_element<T>(gradient, before_line + int64_t(run.pick) * block.stride(kResult),
                         run.sum);
      run = {next.pick, keep_if(next.pick == run.pick, run.sum) + next.sum};
    }
  }
}

template <Slides A>
void scatter_picks(const A& accumulator, const WindowBounds& window, const Plan& plan,
                   Context& context) {
  constexpr int kStateBytes = sizeof(StateOf<A>);
  PickJob<A> job{WindowCall(plan), accumulator};
  WindowCall& call = job.call;
  WindowSplit& split = job.inner.split;
  const int64_t scratch_bytes = call.scratch_bytes() / 2;
  const int64_t tail_bytes = call.slices * int64_t{sizeof(PickRun)};
  WindowNeeds needs = TermPass::needs<A>(window.size(), stretch_for<A>(window.size()));
  needs.fewest_results = 2 * tail_bytes * call.length() / scratch_bytes;
  const int shared_bytes = fit_shared_memory(2, [&](int64_t bytes) {
    call.tiling = WindowTiling(call.layout, needs, bytes);
    job.halo = call.tiling.has_gaps ? 0 : int(window.size() - 1);
    const int results = call.tiling.tile[kSteps] + job.halo;
    SharedBytes shared = shared_for_merges(call.tiling, kStateBytes);
    job.inner.template reserve<A>(call, window, results, results, shared);
    SharedBytes reused{split.states.start};
    job.tails = SharedLayers(call.tiling.tile, int(ceil_div(results, kLongestStretch)), 1, reused);
    return max(shared.used, reused.used);
  });

  const int64_t tiles = call.tiling.parts;
  split.allocate_totals(call.length(), call.slices * kStateBytes, scratch_bytes, context);
  if (call.tiling.has_gaps && tiles > 1)
    job.tile_tails = static_cast<PickRun*>(context.scratch(tiles * tail_bytes));
  const auto start = [&](WindowLaunch which, int64_t parts) {
    job.inner.launch = which;
    const int64_t blocks = call.blocks_for(parts);
    launch(call.tiling.has_gaps ? scatter_tiles<A, true> : scatter_tiles<A, !HasDensePath<A>>,
           blocks, shared_bytes, job, context.stream());
  };
  if (split.totals) start(WindowLaunch::InputTotals, split.segments);
  if (job.tile_tails) start(WindowLaunch::TermTotals, tiles);
  start(WindowLaunch::Gradient, tiles);
}

}  // namespace dimwise::DIMWISE_TARGET
