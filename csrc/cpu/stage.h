// Gives a loop the one layout that it knows: steps of adjacent lanes, of the loop's own type.
// Memory that is already like that is used where it lies. Anything else goes through a buffer that
// stays in L1, so rows, odd strides and other dtypes need no loops of their own.
#pragma once

#include "cpu/box.h"
#include "cpu/load_store.h"

namespace dimwise::DIMWISE_TARGET {

// The usual size of a box: it and its results stay in L1.
inline constexpr int64_t kStageElements = 2048;

template <class T>
struct Tile {
  T* data;
  int64_t pitch;  // from one step to the next
};

template <class T>
bool is_direct(const View& view, const Box& box) {
  return is_native(view.operand, dtype_of<T>) && (box.inner.size == 1 || view.inner == 1) &&
         (box.outer.size == 1 || view.outer == box.inner.size);
}

template <class T, int64_t Capacity = kStageElements>
class Stage {
 public:
  Tile<const T> read(const View& view, const Box& box, Lookahead* ahead = nullptr) {
    if (is_direct<T>(view, box)) return {static_cast<const T*>(view.operand.data), view.steps};
    Box distinct = box;
    if (view.steps == 0) distinct.steps.size = 1;
    const View staged = buffer_view(distinct);
    copy(staged, view, distinct, ahead);
    return {buffer_, view.steps == 0 ? 0 : staged.steps};
  }

  // Where to write the results of a box. Follow with commit().
  Tile<T> target(const View& view, const Box& box) {
    if (is_direct<T>(view, box)) return {static_cast<T*>(view.operand.data), view.steps};
    return {buffer_, box.lanes()};
  }
  void commit(const View& view, const Box& box, Lookahead* ahead = nullptr) {
    if (!is_direct<T>(view, box)) copy(view, buffer_view(box), box, ahead);
  }

 private:
  View buffer_view(const Box& box) {
    return {{buffer_, dtype_of<T>}, box.lanes(), box.inner.size, 1};
  }

  alignas(kCacheLine) T buffer_[Capacity];
};

}  // namespace dimwise::DIMWISE_TARGET
