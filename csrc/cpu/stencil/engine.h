// The CPU's stencil engine. The result is written in memory order, a block at a time. Within a
// block, each piece of the dim is an elementwise map of shifted views of the input, whichever way
// the dim runs.
#pragma once

#include "core/stencil.h"
#include "cpu/memory/stage.h"
#include "cpu/memory/workspace.h"
#include "cpu/panels.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int64_t kBlockElements = 1 << 15;  // so that a tap is still in L2 for its next use
inline constexpr int64_t kTransposedRun = 64;       // a cache line of any dtype
inline constexpr int64_t kShortestStreamedRow = 256;  // or its two ends would be much of it

// Three axes, the result's fastest first, one of which is the dim. Any others are in `rest`.
struct StencilTiling {
  Axes rest;
  Axis axis[3];
  int64_t block[3];
  int dim = 0;

  explicit StencilTiling(const Plan& plan) : rest(plan.kept) {
    const auto take_fastest = [&](Slot slot) {
      return rest.take(max(rest.faster_than(kUnitAxis, slot), 0));
    };
    axis[0] = plan.along[0];
    axis[1] = take_fastest(kResult);
    axis[2] = take_fastest(kInput);
    for (; dim < 2 && spacing(axis[dim + 1], kResult) < spacing(axis[dim], kResult); ++dim) {
      exchange(dim, dim + 1);
    }
    // Where the input runs another way, blocks are near square so that both use whole cache lines.
    if (spacing(axis[2], kInput) < min(spacing(axis[0], kInput), spacing(axis[1], kInput))) {
      exchange(1, 2);
      if (dim > 0) dim = 3 - dim;
    }
    const bool crossed = spacing(axis[1], kInput) < spacing(axis[0], kInput) &&
                         axis[0].stride[kInput] != 0 && axis[1].size >= kFewestRows;
    block[0] = min(axis[0].size, crossed                           ? kTransposedRun
                                 : dim == 0 || axis[dim].size == 1 ? kBlockElements
                                                                   : kStageElements);
    block[1] = min(axis[1].size, kBlockElements / block[0]);
    block[2] = min(axis[2].size, kBlockElements / (block[0] * block[1]));
  }

  int64_t count() const {
    int64_t count = rest.count();
    for (int a = 0; a < 3; ++a) count *= ceil_div(axis[a].size, block[a]);
    return count;
  }

 private:
  void exchange(int a, int b) {
    const Axis held = axis[a];
    axis[a] = axis[b];
    axis[b] = held;
  }
};

template <Stencil S>
class StencilWorker {
  using Element = typename S::Element;
  using Result = typename S::Result;
  using Lane = typename S::Lane;
  using Side = typename S::Side;
  static constexpr int kTaps = S::kTaps, kSides = side_count<S>();

  static constexpr bool kCanStream = sizeof(Result) >= 4 && !is_complex<Result>;

  struct Tiles {
    Tile<const Element> taps[kTaps];
    Tile<const Side> sides[kSides];
    bool one_side_a_row;
    Tile<Result> result;
    bool streams;
  };

 public:
  StencilWorker(const S& stencil, const Plan& plan, const StencilTiling& tiling)
      : stencil_(stencil), plan_(plan), tiling_(tiling) {}

  void run_block(int64_t index) {
    Axis axis[3];
    Offsets corner{};
    int64_t begin = 0;
    for (int a = 0; a < 3; ++a) {
      axis[a] = tiling_.axis[a];
      const int64_t count = ceil_div(axis[a].size, tiling_.block[a]);
      const int64_t first = index % count * tiling_.block[a];
      index /= count;
      axis[a].size = min(tiling_.block[a], axis[a].size - first);
      if (a == tiling_.dim) {
        begin = first;
      } else {
        corner.advance(axis[a].stride, first);
      }
    }
    corner.advance(tiling_.rest.offsets(index), 1);

    Axis& dim = axis[tiling_.dim];
    for (const int64_t end = begin + dim.size; begin < end; begin += dim.size) {
      dim.size = min(stencil_.piece_end(begin), end) - begin;
      run_piece(begin, corner, axis);
    }
    if (is_large_) finish_streaming();
  }

 private:
  void run_piece(int64_t position, const Offsets& corner, const Axis (&axis)[3]) {
    // An edge is one position thick, and narrow columns continue from one position to the next.
    Axes axes;
    for (const Axis& a : axis) axes.push(a);
    axes.join();
    const Axis inner = axes.take(0), rows = axes.take(0), planes = axes.take(0);

    const int64_t width = min(inner.size, kStageElements), height = kStageElements / width;
    for (int64_t p = 0; p < planes.size; ++p) {
      for (int64_t r = 0; r < rows.size; r += height) {
        for (int64_t c = 0; c < inner.size; c += width) {
          Box box = Box{corner, rows, kUnitAxis, inner}.slice(r, height);
          box.corner.advance(planes.stride, p);
          box.corner.advance(inner.stride, c);
          box.inner.size = min(width, inner.size - c);
          run_box(position, box);
        }
      }
    }
  }

  void run_box(int64_t position, const Box& box) {
    const auto view = [&](Tap tap) {
      Box moved = box;
      moved.corner.of[tap.slot] += tap.position * plan_.along[0].stride[tap.slot];
      return View::of(plan_, tap.slot, moved);
    };
    Tiles tiles;
    for (int k = 0; k < kTaps; ++k) {
      tiles.taps[k] = taps_[k].read(view(stencil_.tap(position, k)), box);
    }
    if constexpr (has_sides<S>) {
      Box distinct = box;
      tiles.one_side_a_row = box.inner.stride[kSideInput] == 0;
      if (tiles.one_side_a_row) distinct.inner.size = 1;
      for (int k = 0; k < kSides; ++k) {
        tiles.sides[k] = sides_[k].read(view(stencil_.side(position, k)), distinct);
      }
    }
    const View result = view({kResult, position});
    tiles.result = result_.target(result, box);
    tiles.streams = is_large_ && is_direct(dtype_of<Result>, result, box) &&
                    box.inner.size >= kShortestStreamedRow &&
                    reinterpret_cast<uintptr_t>(tiles.result.data) % sizeof(Result) == 0;
    write_rows(stencil_, position, tiles, box.steps.size, box.inner.size);
    result_.stager().commit(result, box);
  }

  DIMWISE_HOT_LOOP static void write_rows(const S stencil, int64_t position, const Tiles tiles,
                                          int64_t rows, int64_t width) {
    // Only the last tap is new to the cache. With just two, the processor's own prefetch is enough.
    const Tile<const Element> last = tiles.taps[kTaps - 1];
    [[maybe_unused]] const int64_t onward =
        (last.pitch != 0 ? rows * last.pitch : width) * int64_t{sizeof(Element)};
    const auto point = [&]<class V>(int64_t r, int64_t j) {
      V x[kTaps];
      if constexpr (kTaps > 2 && width_of<V> > 1) fetch(last.data + r * last.pitch + j, onward);
      DIMWISE_UNROLL
      for (int k = 0; k < kTaps; ++k)
        x[k] = load<V>(tiles.taps[k].data + r * tiles.taps[k].pitch + j);
      if constexpr (has_sides<S>) {
        using Sides = Like<V, ComputeType<Side>>;
        Sides sides[kSides];
        DIMWISE_UNROLL
        for (int k = 0; k < kSides; ++k) {
          const Side* const row = tiles.sides[k].data + r * tiles.sides[k].pitch;
          sides[k] =
              tiles.one_side_a_row ? Sides(load<ComputeType<Side>>(row)) : load<Sides>(row + j);
        }
        return stencil.apply(position, x, sides);
      } else {
        return stencil.apply(position, x);
      }
    };
    constexpr int kWidth = width_of<VectorOf<Lane>>, kLine = kCacheLine / sizeof(Result);
    for (int64_t r = 0; r < rows; ++r) {
      Result* const to = tiles.result.data + r * tiles.result.pitch;
      if (width < kWidth) {
        for (int64_t j = 0; j < width; ++j) store(to + j, point.template operator()<Lane>(r, j));
        continue;
      }
      // Whole cache lines are streamed, between two ends that are each empty or at least a line
      // long.
      int64_t lead = width, rest = width;
      if constexpr (kCanStream) {
        if (tiles.streams) {
          lead = -reinterpret_cast<uintptr_t>(to) % kCacheLine / sizeof(Result);
          lead += lead > 0 ? kLine : 0;
          rest = width - (width - lead) % kLine;
          rest -= rest < width ? kLine : 0;
          for (int64_t j = lead; j < rest; j += kWidth)
            stream(to + j, point.template operator()<VectorOf<Lane>>(r, j));
        }
      }
      // No result overlaps an input, so the last vector may redo some of the one before.
      for (const auto& [begin, end] : {std::pair(int64_t{0}, lead), {rest, width}}) {
        for (int64_t j = begin; j < end; j += kWidth) {
          const int64_t at = min(j, end - kWidth);
          store(to + at, point.template operator()<VectorOf<Lane>>(r, at));
        }
      }
    }
  }

  const S& stencil_;
  const Plan& plan_;
  const StencilTiling& tiling_;
  Stage<Element> taps_[kTaps];
  Stage<Side> sides_[kSides];
  Stage<Result> result_;
  const bool is_large_ = kCanStream && outgrows_cache(plan_, kResult);
};

template <Stencil S>
void apply(const S& stencil, const Plan& plan, Context& context) {
  const StencilTiling tiling(plan);
  const int64_t elements = tiling.block[0] * tiling.block[1] * tiling.block[2];
  parallel_for(context, tiling.count(), elements, [&](int64_t begin, int64_t end) {
    const InWorkspace<StencilWorker<S>> worker(stencil, plan, tiling);
    for (int64_t index = begin; index < end; ++index) worker->run_block(index);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
