// Gives the group engine's loops the one layout that they know: rows of adjacent lanes, each
// anywhere in memory. Rows that are like that are used where they lie, in whatever order. Others go
// through a buffer.
#pragma once

#include "core/groups.h"
#include "cpu/memory/box.h"

namespace dimwise::DIMWISE_TARGET::grouped {

inline constexpr int64_t kTileElements = 8192;  // eight rows of the widest panel
inline constexpr int64_t kMostLanes = 1024, kMostRows = 1024, kMostAhead = 128;

struct Rows {
  char* base;
  const int64_t* at;  // in bytes, for kMostAhead rows past the last too
  int64_t pitch;      // if they are evenly spaced, or else 0

  template <class T>
  DIMWISE_INLINE T* row(int64_t i) const {
    return reinterpret_cast<T*>(base + at[i]);
  }
};

// Which rows: `count` in a row, or those that `table` has there. It has `known` from `first` on.
struct Picks {
  int64_t first, count, direction = 1;
  const int64_t* table = nullptr;
  int64_t known = count;

  // The steps at these positions.
  static Picks of(const Groups& groups, int64_t position, int64_t count) {
    return {groups.reverse ? groups.steps - 1 - position : position, count, groups.reverse ? -1 : 1,
            groups.order, groups.steps - position};
  }
  DIMWISE_INLINE int64_t operator[](int64_t i) const {
    return table ? table[first + i * direction] : first + i * direction;
  }
};

// The labels of some steps: where they lie, or else in `room`.
const int64_t* read_labels(const Groups& groups, int64_t first, int64_t count, int64_t* room);

// One operand's rows in a panel.
class RowStage {
 public:
  RowStage() {}  // NOLINT(modernize-use-equals-default): the buffers need no clearing

  // Rows lie along `axes`, and the loop takes them as `dtype`. If `is_dense`, it also wants each
  // to follow the last in memory.
  void aim(const Plan& plan, Slot slot, const Box& panel, const Axes& axes, DType dtype,
           bool is_dense = false, int64_t offset = 0);
  void recast_on_reading(Recast recast) { recast_ = recast; }

  DIMWISE_OUTLINE Rows read(const Picks& picks, int64_t ahead = 0);
  // Where to write. Follow with commit().
  Rows target(const Picks& picks);
  void commit(const Picks& picks);
  void fill(const Picks& picks, const Filler& filler);

  char* buffer() { return buffer_; }

 private:
  bool is_in_a_row(const Picks& picks) const { return !picks.table && axes_->rank() == 1; }
  bool is_direct(const Picks& picks) const;
  Rows in_place(const Picks& picks, int64_t ahead);
  Rows evenly(char* base, int64_t pitch, int64_t count);
  void read_recast(const Picks& picks);
  void locate(const Picks& picks, int64_t ahead);
  // Between the operand and a dense buffer.
  void move(const Picks& picks, const View& buffered, bool reads);
  void move_words(const Picks& picks, char* words, bool reads);
  View dense(void* data, DType dtype) const;

  View view_{};
  Box panel_{};
  const Axes* axes_ = nullptr;
  Slot slot_{};
  DType dtype_{};
  Recast recast_ = Recast::None;
  bool has_rows_ = false, is_dense_ = false;

  int64_t even_pitch_ = 0, even_count_ = 0;
  int64_t even_[kMostRows + kMostAhead], listed_[kMostRows + kMostAhead];
  alignas(kCacheLine) char buffer_[kTileElements * 8];
};

}  // namespace dimwise::DIMWISE_TARGET::grouped
