// The CPU's map engine. It takes a map and a plan, and writes a result for each element. This file
// has the loops over one tile, which are compiled for each map; walk.cpp cuts the call into tiles.
#pragma once

#include "core/map.h"
#include "cpu/map/walk.h"

namespace dimwise::DIMWISE_TARGET {

template <Map M>
class MapLoopsFor final : public MapLoops {
  using Element = typename M::Element;
  using Result = typename M::Result;
  using Lane = typename M::Lane;
  using Vector = VectorOf<Lane>;
  static constexpr int kCount = M::kParameters, kWidth = width_of<Vector>;

 public:
  explicit MapLoopsFor(const M& map) : map_(map) {
    element = dtype_of<Element>, lane = dtype_of<Lane>, result = dtype_of<Result>;
    parameters = kCount, width = kWidth;
  }

  DIMWISE_HOT_LOOP void prepare(void* all, int64_t slices) const override {
    const M map = map_;
    for (int64_t j = 0; j < slices; j += kWidth) {
      Lane* const first = static_cast<Lane*>(all) + j;
      Vector own[kCount];
      read<Vector>(own, first);
      map.prepare(own);
      DIMWISE_UNROLL
      for (int k = 0; k < kCount; ++k) store(first + k * kParameterPitch, own[k]);
    }
  }

  // A row's last vector is moved back to end with the row, so some elements may be computed twice.
  // A result may therefore overwrite an operand only if applying the map again changes nothing.
  DIMWISE_HOT_LOOP void apply(const MapTile& given) const override {
    const M map = map_;
    MapTile tile = given;
    const auto* const all = static_cast<const Lane*>(tile.parameters);
    const auto x = typed<const Element>(tile.x), second = typed<const Element>(tile.second);
    const auto to = typed<Result>(tile.result);
    const auto write = [&]<class V>(const V(&own)[kCount], int64_t i, int64_t j, int64_t count) {
      constexpr int kBytes = width_of<V> * sizeof(Element);
      tile.next.prefetch_step<kBytes>(count);
      const V value = load<V>(x.data + i * x.pitch + j);
      if constexpr (TakesSecondOperand<M>) {
        if (second.data) {
          tile.next_second.prefetch_step<kBytes>(count);
          const V other = load<V>(second.data + i * second.pitch + j);
          return store(to.data + i * to.pitch + j, map.apply(own, value, other));
        }
      }
      store(to.data + i * to.pitch + j, map.apply(own, value));
    };

    int64_t count = 0;
    if (kWidth == 1 || tile.lanes < kWidth) {
      for (int64_t i = 0; i < tile.steps; ++i) {
        for (int64_t j = 0; j < tile.lanes; ++j) {
          Lane own[kCount];
          read<Lane>(own, all + (tile.slices_are_steps ? i : j));
          write(own, i, j, count++);
        }
      }
    } else if (const int64_t last = tile.lanes - kWidth; tile.slices_are_steps) {
      for (int64_t i = 0; i < tile.steps; ++i) {
        Vector own[kCount];
        read<Lane>(own, all + i);
        for (int64_t j = 0; j < tile.lanes; j += kWidth) write(own, i, min(j, last), count++);
      }
    } else {
      for (int64_t j = 0; j < tile.lanes; j += kWidth) {
        Vector own[kCount];
        read<Vector>(own, all + min(j, last));
        for (int64_t i = 0; i < tile.steps; ++i) write(own, i, min(j, last), count++);
      }
    }
  }

 private:
  template <class Stored, class V>
  DIMWISE_INLINE static void read(V (&own)[kCount], const Lane* first) {
    DIMWISE_UNROLL
    for (int k = 0; k < kCount; ++k) own[k] = load<Stored>(first + k * kParameterPitch);
  }

  M map_;
};

template <Map M>
void apply(const M& map, const Plan& plan, Context& context) {
  walk(MapLoopsFor<M>(map), plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
