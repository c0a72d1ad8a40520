// What a stencil prepares from its sides, kept for as long as the boxes that follow share them.
#pragma once

#include "core/stencil.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

template <Stencil S>
struct HeldFactors {
  using Tile = None;
};

template <Stencil S>
  requires has_sides<S>
struct HeldFactors<S> {
 private:
  using Side = typename S::Side;
  using Factor = typename S::Factor;
  // With a line of cache more, so that the factors of one element fall in different sets.
  static constexpr int64_t kPitch = kStageElements + kCacheLine / sizeof(Factor);

 public:
  // Those of a box's elements, some of which may be the same.
  struct Tile {
    const Factor* data;
    int64_t pitch;
    bool is_one_a_row;

    template <class V>
    DIMWISE_INLINE void read(int64_t row, int64_t j, V (&factors)[S::kFactors]) const {
      DIMWISE_UNROLL
      for (int k = 0; k < S::kFactors; ++k) {
        const Factor* const first = data + k * kPitch + row * pitch;
        factors[k] = is_one_a_row ? V(*first) : load<V>(first + j);
      }
    }
  };

  // view(tap) is one of the sides.
  Tile of(const S& stencil, int64_t position, Box box, const auto& view) {
    const int64_t down = box.steps.stride[kSideInput], along = box.inner.stride[kSideInput];
    if (down == 0) box.steps.size = 1;
    if (along == 0) box.inner.size = 1;
    const Key key{position, box.corner[kSideInput], box.steps.size, box.inner.size, down, along};
    if (std::exchange(held_, key) != key) {
      for (int k = 0; k < S::kSides; ++k) {
        copy({{sides_[k], dtype_of<Side>}, box.inner.size, 0, 1}, view(stencil.side(position, k)),
             box);
      }
      prepare(stencil, position, box.steps.size * box.inner.size);
    }
    return {factors_, down == 0 ? 0 : box.inner.size, along == 0};
  }

 private:
  DIMWISE_HOT_LOOP void prepare(const S stencil, int64_t position, int64_t count) {
    for_lanes<Factor>(count, [&]<class V>(int64_t j) {
      using Sides = std::conditional_t<is_complex<V>, V, Like<V, ComputeType<Side>>>;
      Sides sides[S::kSides];
      V factors[S::kFactors];
      DIMWISE_UNROLL
      for (int k = 0; k < S::kSides; ++k) sides[k] = load<Sides>(sides_[k] + j);
      stencil.prepare(position, sides, factors);
      DIMWISE_UNROLL
      for (int k = 0; k < S::kFactors; ++k) store(factors_ + k * kPitch + j, factors[k]);
    });
  }

  struct Key {
    int64_t position, offset, rows, width, down, along;
    bool operator==(const Key&) const = default;
  };

  Key held_{};
  alignas(kCacheLine) Side sides_[S::kSides][kStageElements];
  alignas(kCacheLine) Factor factors_[S::kFactors * kPitch];
};

}  // namespace dimwise::DIMWISE_TARGET
