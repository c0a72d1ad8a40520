// The entry point of the CPU's stencil engine. A stencil and a plan go in, and each position's
// result is written to the plan's output. This file has the loop over one box, which is compiled
// for each stencil. walk.h explains the tiling.
#pragma once

#include "core/stencil.h"
#include "cpu/memory/stage.h"
#include "cpu/memory/workspace.h"
#include "cpu/stencil/factors.h"
#include "cpu/stencil/walk.h"

namespace dimwise::DIMWISE_TARGET {

// In a shorter row, the two ends that cannot be streamed would be much of the row.
inline constexpr int64_t kShortestStreamedRow = 256;
// A row of narrow lanes that does not fill a Vec is taken this many elements at a time, which
// the compiler turns into a smaller vector.
inline constexpr int kFewLanes = 8;

template <Stencil S>
class StencilWorker final : public StencilWalk {
  using Element = typename S::Element;
  using Result = typename S::Result;
  using Lane = typename S::Lane;
  static constexpr int kTaps = S::kTaps;

  // A box of narrow elements needs more of them to pay for its setup.
  static constexpr int64_t kCapacity =
      has_sides<S> ? kStageElements : kStageElements * std::max<int64_t>(4 / sizeof(Result), 1);
  static constexpr bool kCanStream = sizeof(Result) >= 4 && !is_complex<Result>;

  struct Tiles {
    Tile<const Element> taps[kTaps];
    typename FactorCache<S>::Tile factors;
    Tile<Result> result;
    bool streams;
  };

 public:
  StencilWorker(const S& stencil, const Plan& plan)
      : StencilWalk(kCapacity), stencil_(stencil), plan_(plan) {}
  StencilWorker(const StencilWorker&) = delete;
  ~StencilWorker() {
    if (is_large_) finish_streaming();
  }

 private:
  int64_t piece_end(int64_t position) const override { return stencil_.piece_end(position); }

  void run_box(int64_t position, const Box& box) override {
    const auto view = [&](Tap tap) {
      Box moved = box;
      moved.corner.of[tap.slot] += tap.position * plan_.along[0].stride[tap.slot];
      return View::of(plan_, tap.slot, moved);
    };
    Tiles tiles;
    if (!stage_together(position, box, view(stencil_.tap(position, 0)), tiles.taps)) {
      for (int k = 0; k < kTaps; ++k) {
        const Stager stager{dtype_of<Element>, taps_ + k * kCapacity};
        tiles.taps[k] = typed<const Element>(stager.read(view(stencil_.tap(position, k)), box));
      }
    }
    if constexpr (has_sides<S>) tiles.factors = factors_.of(stencil_, position, box, view);
    const View result = view({kResult, position});
    tiles.result = result_.target(result, box);
    tiles.streams = is_large_ && is_direct(dtype_of<Result>, result, box) &&
                    box.inner.size >= kShortestStreamedRow &&
                    reinterpret_cast<uintptr_t>(tiles.result.data) % sizeof(Result) == 0;
    write_rows(stencil_, position, tiles, box.steps.size, box.inner.size);
    result_.stager().commit(result, box);
  }

  // Taps that need staging are often one box, shifted along one of its own axes. In that case this
  // stages one larger box for all of them, and returns true.
  bool stage_together(int64_t position, const Box& box, const View& first,
                      Tile<const Element> (&taps)[kTaps]) {
    if (is_direct(dtype_of<Element>, first, box)) return false;
    const Tap lowest = stencil_.tap(position, 0);
    int64_t shifts[kTaps];
    for (int k = 0; k < kTaps; ++k) {
      const Tap tap = stencil_.tap(position, k);
      shifts[k] = tap.position - lowest.position;
      if (tap.slot != lowest.slot || shifts[k] < (k > 0 ? shifts[k - 1] : 0)) return false;
    }
    const int64_t stride = plan_.along[0].stride[lowest.slot];
    Box larger = box;
    const bool by_steps = first.steps == stride;
    (by_steps ? larger.steps : larger.inner).size += shifts[kTaps - 1];
    if (stride <= 0 || (!by_steps && first.inner != stride) ||
        larger.steps.size * larger.inner.size >= kTaps * box.steps.size * box.inner.size)
      return false;
    const auto all = typed<const Element>(Stager{dtype_of<Element>, taps_}.read(first, larger));
    for (int k = 0; k < kTaps; ++k)
      taps[k] = {all.data + shifts[k] * (by_steps ? all.pitch : 1), all.pitch};
    return true;
  }

  DIMWISE_HOT_LOOP static void write_rows(const S stencil, int64_t position, const Tiles tiles,
                                          int64_t rows, int64_t width) {
    // Only the last tap reads memory that is new to the cache. With just two taps, the hardware's
    // prefetchers are enough.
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
        std::conditional_t<is_complex<V>, typename S::Factor, Like<V, double>> factors[S::kFactors];
        tiles.factors.read(r, j, factors);
        return stencil.apply(position, x, factors);
      } else {
        return stencil.apply(position, x);
      }
    };
    constexpr int kWidth = width_of<VectorOf<Lane>>, kLine = kCacheLine / sizeof(Result);
    // With so few elements in a row, such as the parts of a complex number, rows are the inner
    // loop.
    if (width <= 4 && width < kWidth) {  // NOLINT(misc-redundant-expression): kWidth varies.
      for (int64_t j = 0; j < width; ++j) {
        for (int64_t r = 0; r < rows; ++r)
          store(tiles.result.data + r * tiles.result.pitch + j,
                point.template operator()<Lane>(r, j));
      }
      return;
    }
    for (int64_t r = 0; r < rows; ++r) {
      Result* const to = tiles.result.data + r * tiles.result.pitch;
      if constexpr (kWidth > kFewLanes) {
        if (kFewLanes <= width && width < kWidth) {
          for (int64_t j = 0; j < width; j += kFewLanes) {
            const int64_t at = min(j, width - kFewLanes);
            DIMWISE_INDEPENDENT
            for (int k = 0; k < kFewLanes; ++k)
              store(to + at + k, point.template operator()<Lane>(r, at + k));
          }
          continue;
        }
      }
      if (width < kWidth) {
        for (int64_t j = 0; j < width; ++j) store(to + j, point.template operator()<Lane>(r, j));
        continue;
      }
      // Elements [lead, rest) are whole cache lines, and are streamed. Each of the two ends is
      // empty or at least a cache line long, so that it can be written in whole vectors.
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
      // No result overlaps an input, so an end's last vector may repeat some of the one before.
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
  alignas(kCacheLine) Element taps_[kTaps * kCapacity];
  FactorCache<S> factors_;
  Stage<Result, kCapacity> result_;
  const bool is_large_ = kCanStream && outgrows_cache(plan_, kResult);
};

template <Stencil S>
void apply(const S& stencil, const Plan& plan, Context& context) {
  const StencilTiling tiling(plan, has_sides<S>);
  const int64_t elements = tiling.block[0] * tiling.block[1] * tiling.block[2];
  parallel_for(context, tiling.count(), elements, [&](int64_t begin, int64_t end) {
    const InWorkspace<StencilWorker<S>> worker(stencil, plan);
    for (int64_t index = begin; index < end; ++index) worker->run_block(tiling, index);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
