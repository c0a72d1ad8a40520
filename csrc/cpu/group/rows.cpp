// Moves selected rows of an operand between its tensor and a dense buffer, with a cast if one is
// needed. Rows that already have the loop's layout are handed over as offsets instead.
#include "cpu/group/rows.h"

#include "core/group.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET::grouped {
namespace {

// Gathers rows into `words`, or scatters them if `reads` is false. at(i) is row i's byte offset.
// The outer loop is over lanes, so that the inner loop stays within one line of the tensor.
template <class Word, class At>
DIMWISE_OUTLINE void move_lanes(const View& view, const Box& panel, At at, int64_t rows,
                                Word* words, bool reads) {
  const int64_t lanes = panel.lanes();
  for (int64_t o = 0; o < panel.outer.size; ++o) {
    for (int64_t j = 0; j < panel.inner.size; ++j, ++words) {
      char* const line = reinterpret_cast<char*>(static_cast<Word*>(view.operand.data) +
                                                 o * view.outer + j * view.inner);
      if (reads) {
        for (int64_t i = 0; i < rows; ++i) words[i * lanes] = read_packed<Word>(line + at(i));
      } else {
        for (int64_t i = 0; i < rows; ++i) write_packed(line + at(i), words[i * lanes]);
      }
    }
  }
}

}  // namespace

const int64_t* read_labels(const Groups& groups, int64_t first, int64_t count, int64_t* room) {
  Operand labels = groups.labels;
  labels.data = static_cast<char*>(labels.data) + first * size_of(labels.dtype);
  const Box box{{}, kUnitAxis, kUnitAxis, {count, {}}};
  return typed<const int64_t>(Stager{DType::Int64, room}.read({labels, count, 0, 1}, box)).data;
}

void RowStage::bind(const Plan& plan, Slot slot, const Box& panel, const Axes& axes, DType dtype,
                    bool is_dense, int64_t offset) {
  panel_ = panel, axes_ = &axes, slot_ = slot, dtype_ = dtype, is_dense_ = is_dense;
  panel_.corner.of[slot] += offset;
  panel_.steps = axes[0];
  view_ = View::of(plan, slot, panel_);
  has_rows_ = DIMWISE_TARGET::is_direct(dtype, view_, panel_);
}

bool RowStage::is_direct(const RowIndices& indices) const {
  if (!has_rows_ || !is_dense_) return has_rows_;
  return is_consecutive(indices) && view_.steps * indices.direction == panel_.lanes();
}

Rows RowStage::read(const RowIndices& indices, int64_t ahead) {
  if (recast_ == Recast::None && !pads_ && is_direct(indices)) return in_place(indices, ahead);
  recast_ == Recast::None ? move(indices, dense(buffer_, dtype_), true) : read_recast(indices);
  const int64_t pitch = panel_.lanes() * size_of(dtype_);
  if (pads_) memset(buffer_ + indices.count * pitch, 0, kVecBytes);
  return evenly_spaced(buffer_, pitch, indices.count + ahead);
}

// Reads the rows as float64, and applies the Recast. That can be done within the buffer, since no
// result is wider than a float64.
void RowStage::read_recast(const RowIndices& indices) {
  move(indices, dense(buffer_, DType::Double), true);
  const int64_t count = indices.count * panel_.lanes();
  const Recast recast = recast_;
  with_type(Types<float, double, int64_t>{}, dtype_, [&]<class T>() {
    for (int64_t i = 0; i < count; ++i)
      write_packed(
          buffer_ + i * sizeof(T),
          recast_as<T>(recast, read_packed<double>(buffer_ + i * 8), view_.operand.rounds_once));
  });
}

Rows RowStage::target(const RowIndices& indices) {
  if (is_direct(indices)) return in_place(indices, 0);
  return evenly_spaced(buffer_, panel_.lanes() * size_of(dtype_), indices.count);
}

void RowStage::commit(const RowIndices& indices) {
  if (!is_direct(indices)) move(indices, dense(buffer_, dtype_), false);
}

void RowStage::fill(const RowIndices& indices, const Filler& filler) {
  Filler own = filler;
  const Operand value = is_integral(view_.operand.dtype) ? Operand{&own.whole, DType::Int64}
                                                         : Operand{&own.real, DType::Double};
  move(indices, {value, 0, 0, 0}, false);
}

Rows RowStage::in_place(const RowIndices& indices, int64_t ahead) {
  char* const corner = static_cast<char*>(view_.operand.data);
  if (!is_consecutive(indices)) return locate(indices, ahead), Rows{corner, listed_, 0};
  const int64_t pitch = view_.steps * size_of(dtype_);
  return evenly_spaced(corner + indices.first * pitch, pitch * indices.direction,
                       indices.count + ahead);
}

// The table of offsets is kept between calls, and only extended while the pitch stays the same.
Rows RowStage::evenly_spaced(char* base, int64_t pitch, int64_t count) {
  if (pitch != even_pitch_) even_pitch_ = pitch, even_count_ = 0;
  for (int64_t i = even_count_; i < count; ++i) even_[i] = i * pitch;
  even_count_ = max(even_count_, count);
  return {base, even_, pitch};
}

// Fills listed_ with the rows' byte offsets. Rows to prefetch that lie past the known ones get 0.
void RowStage::locate(const RowIndices& given, int64_t ahead) {
  const RowIndices indices = given;
  const int64_t size = size_of(view_.operand.dtype), pitch = view_.steps * size;
  const int64_t known = min(indices.count + ahead, indices.known);
  if (axes_->rank() == 1) {
    for (int64_t i = 0; i < known; ++i) listed_[i] = indices[i] * pitch;
  } else {
    for (int64_t i = 0; i < known; ++i) listed_[i] = axes_->offsets(indices[i])[slot_] * size;
  }
  std::fill(listed_ + known, listed_ + indices.count + ahead, 0);
}

View RowStage::dense(void* data, DType dtype) const {
  return {{data, dtype}, panel_.lanes(), panel_.inner.size, 1};
}

void RowStage::move(const RowIndices& indices, const View& buffered, bool reads) {
  Box box = panel_;
  box.steps.size = indices.count;
  const auto exchange = [&](const View& own, const View& other) {
    reads ? copy(other, own, box) : copy(own, other, box);
  };
  if (is_consecutive(indices)) {
    View own = view_;
    own.operand.data = static_cast<char*>(own.operand.data) +
                       indices.first * own.steps * size_of(own.operand.dtype);
    own.steps *= indices.direction;
    return exchange(own, buffered);
  }
  if (is_native(view_.operand, buffered.operand.dtype) && buffered.steps != 0)
    return move_words(indices, static_cast<char*>(buffered.operand.data), reads);

  // Scattered rows that also need a cast go through a second buffer, so that the cast can run on
  // vectors.
  constexpr int64_t kBetween = 2048;
  alignas(kCacheLine) char room[kBetween * 8];
  View between = dense(room, view_.operand.dtype), rest = buffered;
  between.operand.negated = view_.operand.negated;
  between.operand.rounds_once = reads && view_.operand.rounds_once;
  const int64_t most = kBetween / panel_.lanes();
  for (int64_t done = 0; done < indices.count; done += most) {
    box.steps.size = min(most, indices.count - done);
    const RowIndices some{indices.first + done * indices.direction, box.steps.size,
                          indices.direction, indices.table};
    rest.operand.data = static_cast<char*>(buffered.operand.data) +
                        done * buffered.steps * size_of(buffered.operand.dtype);
    if (reads) move_words(some, room, true);
    exchange(between, rest);
    if (!reads) move_words(some, room, false);
  }
}

void RowStage::move_words(const RowIndices& indices, char* words, bool reads) {
  constexpr int64_t kWorthACall = 32;  // The bytes in a run from which a call of memcpy pays.
  const int64_t size = size_of(view_.operand.dtype), run = panel_.inner.size * size;
  if (view_.inner == 1 && run >= kWorthACall) {
    locate(indices, 0);
    for (int64_t i = 0; i < indices.count; ++i) {
      for (int64_t o = 0; o < panel_.outer.size; ++o, words += run) {
        char* const own =
            static_cast<char*>(view_.operand.data) + listed_[i] + o * view_.outer * size;
        reads ? memcpy(words, own, run) : memcpy(own, words, run);
      }
    }
    return;
  }
  const auto as = [&]<class Word>(Word /*tag*/) {
    const auto by = [&](auto at) {
      move_lanes(view_, panel_, at, indices.count, reinterpret_cast<Word*>(words), reads);
    };
    if (axes_->rank() > 1 || indices.direction < 0)
      return locate(indices, 0), by([at = listed_](int64_t i) { return at[i]; });
    by([steps = indices.table + indices.first, pitch = view_.steps * size](int64_t i) {
      return steps[i] * pitch;
    });
  };
  size == 1   ? as(uint8_t{})
  : size == 2 ? as(uint16_t{})
  : size == 4 ? as(uint32_t{})
              : as(uint64_t{});
}

}  // namespace dimwise::DIMWISE_TARGET::grouped
