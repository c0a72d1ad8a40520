// Stages an operand into the one layout that the group engine's loops know: rows of adjacent lanes,
// where each row may be anywhere in memory. Rows that already have this layout are used in place,
// in any order. Others are copied through a buffer.
#pragma once

#include "core/groups.h"
#include "cpu/memory/box.h"

namespace dimwise::DIMWISE_TARGET::grouped {

inline constexpr int64_t kTileElements = 8192;  // This is eight rows of the widest panel.
inline constexpr int64_t kMostLanes = 1024, kMostRows = 1024, kMostAhead = 128;

struct Rows {
  char* base;
  const int64_t* at;  // Each row's byte offset. Entries past the last row are for prefetching.
  int64_t pitch;      // The bytes from one row to the next if that is constant, and otherwise 0.

  template <class T>
  DIMWISE_INLINE T* row(int64_t i) const {
    return reinterpret_cast<T*>(base + at[i]);
  }
};

// A list of `count` row numbers: first, first + direction and so on, or the entries of `table` at
// those indices if there is a table. `known` of them are valid, which may be more than `count`, so
// that later rows can be prefetched.
struct RowIndices {
  int64_t first, count, direction = 1;
  const int64_t* table = nullptr;
  int64_t known = count;

  // Returns the steps at `count` positions of the order sorted by group.
  static RowIndices of(const Groups& groups, int64_t position, int64_t count) {
    return {groups.reverse ? groups.steps - 1 - position : position, count, groups.reverse ? -1 : 1,
            groups.order, groups.steps - position};
  }
  DIMWISE_INLINE int64_t operator[](int64_t i) const {
    return table ? table[first + i * direction] : first + i * direction;
  }
};

// Returns the int64 labels of steps [first, first + count). They are read in place if possible, and
// are otherwise converted into `room`.
const int64_t* read_labels(const Groups& groups, int64_t first, int64_t count, int64_t* room);

// Reads or writes one operand's rows in a panel.
class RowStage {
 public:
  RowStage() {}  // NOLINT(modernize-use-equals-default): the buffers need no clearing

  // Selects the operand and the panel. The rows are numbered along `axes`, and the loop takes their
  // elements as `dtype`. If `is_dense`, the loop also needs each row to follow the previous one in
  // memory. `offset` is added to the panel's corner, in elements.
  void bind(const Plan& plan, Slot slot, const Box& panel, const Axes& axes, DType dtype,
            bool is_dense = false, int64_t offset = 0);
  void recast_on_reading(Recast recast) { recast_ = recast; }
  // Makes it safe to read a whole vector from any row. The rows are then dense, and zeros follow.
  void pad_on_reading(bool pads) { pads_ = pads; }

  DIMWISE_OUTLINE Rows read(const RowIndices& indices, int64_t ahead = 0);
  // Returns where the loop should write the rows. Call commit() once it has.
  Rows target(const RowIndices& indices);
  void commit(const RowIndices& indices);
  void fill(const RowIndices& indices, const Filler& filler);

  char* buffer() { return buffer_; }

 private:
  bool is_consecutive(const RowIndices& indices) const {
    return !indices.table && axes_->rank() == 1;
  }
  bool is_direct(const RowIndices& indices) const;
  Rows in_place(const RowIndices& indices, int64_t ahead);
  Rows evenly_spaced(char* base, int64_t pitch, int64_t count);
  void read_recast(const RowIndices& indices);
  void locate(const RowIndices& indices, int64_t ahead);
  // Copies rows from the operand to `buffered` if `reads`, and otherwise the other way.
  void move(const RowIndices& indices, const View& buffered, bool reads);
  // Does the same for scattered rows and a dense buffer of the operand's own dtype.
  void move_words(const RowIndices& indices, char* words, bool reads);
  View dense(void* data, DType dtype) const;

  View view_{};
  Box panel_{};
  const Axes* axes_ = nullptr;
  Slot slot_{};
  DType dtype_{};
  Recast recast_ = Recast::None;
  bool has_rows_ = false, is_dense_ = false, pads_ = false;

  int64_t even_pitch_ = 0, even_count_ = 0;
  int64_t even_[kMostRows + kMostAhead], listed_[kMostRows + kMostAhead];
  alignas(kCacheLine) char buffer_[kTileElements * 8];
};

}  // namespace dimwise::DIMWISE_TARGET::grouped
