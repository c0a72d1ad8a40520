// Takes a stencil's side inputs in a box, such as the coordinates of gradient(), and gives the
// factors that the stencil prepares from them. The factors are reused while the following boxes
// have the same sides.
#pragma once

#include "core/stencil.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

template <Stencil S>
struct FactorCache {
  using Tile = None;
};

template <Stencil S>
  requires has_sides<S>
struct FactorCache<S> {
 private:
  using Side = typename S::Side;
  using Factor = typename S::Factor;
  // The extra cache line puts the factors of one element in different cache sets.
  static constexpr int64_t kPitch = kStageElements + kCacheLine / sizeof(Factor);

 public:
  // The factors of a box's elements. The pitch is 0 if all rows have the same factors.
  struct Tile {
    const Factor* data;
    int64_t pitch;
    bool is_constant_in_row;

    template <class V>
    DIMWISE_INLINE void read(int64_t row, int64_t j, V (&factors)[S::kFactors]) const {
      DIMWISE_UNROLL
      for (int k = 0; k < S::kFactors; ++k) {
        const Factor* const first = data + k * kPitch + row * pitch;
        factors[k] = is_constant_in_row ? V(*first) : load<V>(first + j);
      }
    }
  };

  // Returns the factors for a box. view(tap) must return the box's view of one side.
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
