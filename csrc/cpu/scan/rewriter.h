// Takes a staged input tile, and returns a copy in L1 that is prepared for a scan that skips NaN or
// is exclusive. The scan's own loop then needs no code for either option.
#pragma once

#include "core/accumulator.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET {

template <class A, int64_t Lanes, int64_t Capacity>
class TileRewriter {
  using Element = ElementOf<A>;
  using Lane =
      std::conditional_t<is_one_of<Element, Half, BFloat16, float>, float, ComputeType<Element>>;
  static Element identity() { return convert<Element>(A::kIdentity); }

 public:
  // Returns the tile with the accumulator's identity in place of each NaN.
  DIMWISE_HOT_LOOP Tile<const Element> without_nan(Tile<const Element> from, const Box& box) {
    const int64_t lanes = box.lanes(), steps = box.steps.size;
    const Lane neutral = convert<Lane>(identity());
    const auto clean = [&](Element* to, const Element* run, int64_t length) {
      for_lanes<Lane>(length, [&]<class V>(int64_t j) {
        const V x = load<V>(run + j);
        store(to + j, select(is_nan(x), V(neutral), x));
      });
    };
    if constexpr (std::is_integral_v<Element>) {
      return from;
    } else if (from.pitch == lanes) {
      clean(cleaned_, from.data, lanes * steps);
    } else {
      for (int64_t i = 0; i < steps; ++i)
        clean(cleaned_ + i * lanes, from.data + i * from.pitch, lanes);
    }
    return {cleaned_, lanes};
  }

  // Begins new lines for delayed(), whose first step will be the identity.
  void start(int64_t lanes) {
    held_ = 0;
    for (int64_t j = 0; j < lanes; ++j) delayed_[j] = identity();
  }

  // Returns the tile shifted one step later, which makes an inclusive scan exclusive. The tile's
  // last step is kept, and becomes the first step of the next tile.
  Tile<const Element> delayed(Tile<const Element> from, const Box& box) {
    const int64_t lanes = box.lanes(), bytes = lanes * sizeof(Element);
    memmove(delayed_, delayed_ + held_, bytes);
    held_ = box.steps.size * lanes;
    if (from.pitch == lanes) {
      memcpy(delayed_ + lanes, from.data, box.steps.size * bytes);
    } else {
      for (int64_t i = 0; i < box.steps.size; ++i) {
        memcpy(delayed_ + (i + 1) * lanes, from.data + i * from.pitch, bytes);
      }
    }
    return {delayed_, lanes};
  }

 private:
  int64_t held_ = 0;
  alignas(kCacheLine) Element cleaned_[Capacity];
  alignas(kCacheLine) Element delayed_[Capacity + Lanes];
};

}  // namespace dimwise::DIMWISE_TARGET
