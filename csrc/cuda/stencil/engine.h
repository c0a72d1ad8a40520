// The GPU's stencil engine. A team writes one span of the result's fastest axis. The taps that
// neighbouring results share are served by the caches, so memory is read once and written once.
#pragma once

#include "core/stencil.h"
#include "cuda/access.h"
#include "cuda/geometry.h"

namespace dimwise::DIMWISE_TARGET {

// Here `columns` is the result's fastest axis, and `steps` the dim if that is another.
template <Stencil S>
struct StencilJob {
  using Element = typename S::Element;
  using Result = typename S::Result;
  using Lane = typename S::Lane;
  static constexpr int kTaps = S::kTaps;
  static constexpr int kPack = kPackSize<Element>;
  static constexpr int kShare = kPack < 4 ? 4 : kPack < 8 ? 8 : kPack;  // results for each thread

  Layout layout;
  S stencil;
  Offsets dim_stride;
  bool dim_is_fastest;
  bool native;  // no tap or result needs converting
  bool packed;  // and each is aligned for 16-byte accesses
  Teams teams;
  int64_t spans, team_count;

  // `corner` is at position 0 of the dim.
  __device__ int64_t offset(const Offsets& corner, Tap tap) const {
    return corner.pick(tap.slot) + tap.position * dim_stride[tap.slot];
  }

  // tap(k) gives the k-th tap. The sides are `shift` elements on from those of `position`.
  template <class Taps>
  __device__ __forceinline__ Result result_at(int64_t position, const Taps& tap,
                                              [[maybe_unused]] const Offsets& corner,
                                              [[maybe_unused]] int64_t shift) const {
    Lane x[kTaps];
    DIMWISE_UNROLL
    for (int k = 0; k < kTaps; ++k) x[k] = convert<Lane>(tap(k));
    if constexpr (has_sides<S>) {
      using Side = typename S::Side;
      ComputeType<Side> sides[S::kSides];
      DIMWISE_UNROLL
      for (int k = 0; k < S::kSides; ++k) {
        const Tap side = stencil.side(position, k);
        sides[k] = convert<ComputeType<Side>>(
            Access<Side>{layout.operands[side.slot]}.read(offset(corner, side) + shift));
      }
      return convert<Result>(stencil.apply(position, x, sides));
    } else {
      return convert<Result>(stencil.apply(position, x));
    }
  }

  // One result, whatever its piece and the operands' types.
  __device__ __forceinline__ void write_one(const Offsets& corner, int64_t position) const {
    const auto read = [&](int k) {
      const Tap tap = stencil.tap(position, k);
      return Access<Element>{layout.operands[tap.slot]}.read(offset(corner, tap));
    };
    Access<Result>{layout.operands[kResult]}.write(corner[kResult] + position * dim_stride[kResult],
                                                   result_at(position, read, corner, 0));
  }

  // kShare results of one piece, in packs of N that are a team's width apart. `left` columns
  // remain.
  template <int N>
  __device__ __forceinline__ void write_piece(const Offsets& corner, int64_t position,
                                              int64_t left) const {
    constexpr int U = kShare / N;
    const auto step = [&](Slot slot) { return layout.columns.stride[slot] * teams.width * N; };

    Pack<Element, N> taps[kTaps][U];
    DIMWISE_UNROLL
    for (int k = 0; k < kTaps; ++k) {
      const Tap tap = stencil.tap(position, k);
      const Element* const first =
          static_cast<const Element*>(layout.operands[tap.slot].data) + offset(corner, tap);
      DIMWISE_UNROLL
      for (int u = 0; u < U; ++u) {
        if (u * teams.width * N < left)
          taps[k][u] = *reinterpret_cast<const Pack<Element, N>*>(first + u * step(tap.slot));
      }
    }

    Result* const to = static_cast<Result*>(layout.operands[kResult].data) + corner[kResult] +
                       position * dim_stride[kResult];
    DIMWISE_UNROLL
    for (int u = 0; u < U; ++u) {
      if (u * teams.width * N >= left) break;
      Pack<Result, N> results;
      DIMWISE_UNROLL
      for (int n = 0; n < N; ++n) {
        results.at[n] = result_at(
            position, [&](int k) { return taps[k][u].at[n]; }, corner,
            u * step(kSideInput) + n * layout.columns.stride[kSideInput]);
      }
      *reinterpret_cast<Pack<Result, N>*>(to + u * step(kResult)) = results;
    }
  }
};

template <Stencil S>
DIMWISE_KERNEL apply_stencil(const __grid_constant__ StencilJob<S> job) {
  using Job = StencilJob<S>;
  const Layout& layout = job.layout;
  const int64_t team = job.teams.index(), width = job.teams.width;
  if (team >= job.team_count) return;
  // The dim comes next after the fastest axis, so that a tap is used again while it is cached.
  const int64_t row = team / job.spans, line = row / layout.steps.size;
  const int64_t column = (team - row * job.spans) * width * Job::kShare +
                         job.teams.across() * (job.packed ? Job::kPack : 1);
  const int64_t left = layout.columns.size - column;
  if (left <= 0) return;

  Offsets corner = layout.kept_offsets(line);
  int64_t position = job.dim_is_fastest ? column : row - line * layout.steps.size;
  if (!job.dim_is_fastest) corner.advance(layout.columns.stride, column);

  const int64_t last = position + min((Job::kShare - 1) * width, (left - 1) & -width);
  if (job.packed) {
    DIMWISE_PATH("stencil: packs");
    job.template write_piece<Job::kPack>(corner, position, left);
  } else if (job.native && (!job.dim_is_fastest || last < job.stencil.piece_end(position))) {
    DIMWISE_PATH("stencil: elements of one piece");
    job.template write_piece<1>(corner, position, left);
  } else {
    DIMWISE_PATH("stencil: edges and conversions");
    for (int64_t done = 0; done < min(left, Job::kShare * width); done += width) {
      job.write_one(corner, position);
      if (job.dim_is_fastest) {
        position += width;
      } else {
        corner.advance(layout.columns.stride, width);
      }
    }
  }
}

// A stencil's bits do not depend on how it is tiled, so here the tiling may follow the alignment.
template <Stencil S>
void apply(const S& stencil, const Plan& plan, Context& context) {
  using Job = StencilJob<S>;
  Axes kept = plan.kept;
  const Axis dim = plan.along[0];
  const int faster = kept.faster_than(dim, kResult);
  const Axis columns = faster < 0 ? dim : kept.take(faster), steps = faster < 0 ? kUnitAxis : dim;

  bool native = true, packed = faster >= 0 && columns.size % Job::kPack == 0;
  for (const Slot slot : {kInput, kResult, input_slot(1), input_slot(2)}) {
    const Operand& operand = plan.operands[slot];
    if (!operand.data || (has_sides<S> && slot == kSideInput)) continue;
    const DType wanted =
        slot == kResult ? dtype_of<typename Job::Result> : dtype_of<typename Job::Element>;
    native &= is_native(operand, wanted);
    packed &= reinterpret_cast<uintptr_t>(operand.data) % kPackBytes == 0 &&
              columns.stride[slot] == 1 && dim.stride[slot] % Job::kPack == 0;
    for (int i = 0; i < kept.rank(); ++i) packed &= kept[i].stride[slot] % Job::kPack == 0;
  }

  const Teams teams{power_of_two_above(ceil_div(columns.size, Job::kShare), kWarp)};
  const int64_t spans = ceil_div(columns.size, int64_t{teams.width} * Job::kShare);
  const int64_t count = spans * steps.size * kept.count();
  const Job job{{plan, steps, columns, kept},
                stencil,
                dim.stride,
                faster < 0,
                native,
                native && packed,
                teams,
                spans,
                count};
  launch(apply_stencil<S>, teams.blocks_for(count), job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
