// Staging takes a view with any strides and dtype, and gives a loop the one layout that it knows:
// steps of adjacent lanes, in the loop's own type. Memory that already has this layout is used in
// place. Anything else is copied through a buffer that stays in L1, so rows, odd strides and other
// dtypes need no loops of their own.
#pragma once

#include "cpu/memory/box.h"
#include "cpu/memory/streaming.h"
#include "simd/load_store.h"

namespace dimwise::DIMWISE_TARGET {

// The usual number of elements in a box, which lets the box and its results stay in L1.
inline constexpr int64_t kStageElements = 2048;

template <class T>
struct Tile {
  T* data;
  int64_t pitch;  // The elements from one step to the next.
};

// Whether a loop over elements of `dtype` can use the view in place, without staging.
inline bool is_direct(DType dtype, const View& view, const Box& box) {
  return is_native(view.operand, dtype) && (box.inner.size == 1 || view.inner == 1) &&
         (box.outer.size == 1 || view.outer == box.inner.size);
}

// Stages elements of `dtype` in a buffer that the caller owns.
struct Stager {
  DType dtype;
  void* buffer;

  Tile<const void> read(const View& view, const Box& box, Prefetcher* ahead = nullptr) const;
  // Returns where the loop should write a box's results. Call commit() once it has.
  Tile<void> target(const View& view, const Box& box) const;
  void commit(const View& view, const Box& box, Prefetcher* ahead = nullptr) const;
};

template <class T, class Untyped>
Tile<T> typed(Tile<Untyped> tile) {
  return {static_cast<T*>(tile.data), tile.pitch};
}

// A typed Stager that owns its buffer.
template <class T, int64_t Capacity = kStageElements>
class Stage {
 public:
  Tile<const T> read(const View& view, const Box& box, Prefetcher* ahead = nullptr) {
    return typed<const T>(stager().read(view, box, ahead));
  }
  Tile<T> target(const View& view, const Box& box) { return typed<T>(stager().target(view, box)); }
  Stager stager() { return {dtype_of<T>, buffer_}; }

 private:
  alignas(kCacheLine) T buffer_[Capacity];
};

// Writes one output, a box at a time. If the output is large, boxes that need staging are copied
// out with non-temporal stores.
class ResultWriter {
 public:
  ResultWriter(const Plan& plan, Slot slot) : is_large_(outgrows_cache(plan, slot)) {}
  ResultWriter(const ResultWriter&) = delete;
  ~ResultWriter() {
    if (is_large_) finish_streaming();
  }

  // Returns where the loop should write a box's results, which is the stager's buffer or the output
  // itself. Call close() once it has.
  Tile<void> open(const Stager& stager, const View& view, const Box& box);
  void close(const Stager& stager, const View& view, const Box& box, Prefetcher* ahead = nullptr);
  bool is_large() const { return is_large_; }
  bool streams() const { return streams_; }

 private:
  alignas(kCacheLine) char room_[kMostStreamed];
  bool is_large_, streams_ = false;
};

template <int64_t Capacity>
class Stage<None, Capacity> {};

}  // namespace dimwise::DIMWISE_TARGET
