#include "cpu/group/rows.h"

#include "core/group.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET::grouped {
namespace {

// Lane by lane, since each then stays within one line of the tensor.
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

void RowStage::aim(const Plan& plan, Slot slot, const Box& panel, const Axes& axes, DType dtype,
                   bool is_dense, int64_t offset) {
  panel_ = panel, axes_ = &axes, slot_ = slot, dtype_ = dtype, is_dense_ = is_dense;
  panel_.corner.of[slot] += offset;
  panel_.steps = axes[0];
  view_ = View::of(plan, slot, panel_);
  has_rows_ = DIMWISE_TARGET::is_direct(dtype, view_, panel_);
}

bool RowStage::is_direct(const Picks& picks) const {
  if (!has_rows_ || !is_dense_) return has_rows_;
  return is_in_a_row(picks) && view_.steps * picks.direction == panel_.lanes();
}

Rows RowStage::read(const Picks& picks, int64_t ahead) {
  if (recast_ == Recast::None && is_direct(picks)) return in_place(picks, ahead);
  recast_ == Recast::None ? move(picks, dense(buffer_, dtype_), true) : read_recast(picks);
  return evenly(buffer_, panel_.lanes() * size_of(dtype_), picks.count + ahead);
}

// In place, since no element grows.
void RowStage::read_recast(const Picks& picks) {
  move(picks, dense(buffer_, DType::Double), true);
  const int64_t count = picks.count * panel_.lanes();
  const Recast recast = recast_;
  with_type(Types<float, double, int64_t>{}, dtype_, [&]<class T>() {
    for (int64_t i = 0; i < count; ++i)
      write_packed(
          buffer_ + i * sizeof(T),
          recast_as<T>(recast, read_packed<double>(buffer_ + i * 8), view_.operand.rounds_once));
  });
}

Rows RowStage::target(const Picks& picks) {
  if (is_direct(picks)) return in_place(picks, 0);
  return evenly(buffer_, panel_.lanes() * size_of(dtype_), picks.count);
}

void RowStage::commit(const Picks& picks) {
  if (!is_direct(picks)) move(picks, dense(buffer_, dtype_), false);
}

void RowStage::fill(const Picks& picks, const Filler& filler) {
  Filler own = filler;
  const Operand value = is_integral(view_.operand.dtype) ? Operand{&own.whole, DType::Int64}
                                                         : Operand{&own.real, DType::Double};
  move(picks, {value, 0, 0, 0}, false);
}

Rows RowStage::in_place(const Picks& picks, int64_t ahead) {
  char* const corner = static_cast<char*>(view_.operand.data);
  if (!is_in_a_row(picks)) return locate(picks, ahead), Rows{corner, listed_, 0};
  const int64_t pitch = view_.steps * size_of(dtype_);
  return evenly(corner + picks.first * pitch, pitch * picks.direction, picks.count + ahead);
}

Rows RowStage::evenly(char* base, int64_t pitch, int64_t count) {
  if (pitch != even_pitch_) even_pitch_ = pitch, even_count_ = 0;
  for (int64_t i = even_count_; i < count; ++i) even_[i] = i * pitch;
  even_count_ = max(even_count_, count);
  return {base, even_, pitch};
}

void RowStage::locate(const Picks& given, int64_t ahead) {
  const Picks picks = given;
  const int64_t size = size_of(view_.operand.dtype), pitch = view_.steps * size;
  const int64_t known = min(picks.count + ahead, picks.known);
  if (axes_->rank() == 1) {
    for (int64_t i = 0; i < known; ++i) listed_[i] = picks[i] * pitch;
  } else {
    for (int64_t i = 0; i < known; ++i) listed_[i] = axes_->offsets(picks[i])[slot_] * size;
  }
  std::fill(listed_ + known, listed_ + picks.count + ahead, 0);
}

View RowStage::dense(void* data, DType dtype) const {
  return {{data, dtype}, panel_.lanes(), panel_.inner.size, 1};
}

void RowStage::move(const Picks& picks, const View& buffered, bool reads) {
  Box box = panel_;
  box.steps.size = picks.count;
  const auto exchange = [&](const View& own, const View& other) {
    reads ? copy(other, own, box) : copy(own, other, box);
  };
  if (is_in_a_row(picks)) {
    View own = view_;
    own.operand.data =
        static_cast<char*>(own.operand.data) + picks.first * own.steps * size_of(own.operand.dtype);
    own.steps *= picks.direction;
    return exchange(own, buffered);
  }
  if (is_native(view_.operand, buffered.operand.dtype) && buffered.steps != 0)
    return move_words(picks, static_cast<char*>(buffered.operand.data), reads);

  // In two moves, so that the cast runs on vectors.
  constexpr int64_t kBetween = 2048;
  alignas(kCacheLine) char room[kBetween * 8];
  View between = dense(room, view_.operand.dtype), rest = buffered;
  between.operand.negated = view_.operand.negated;
  between.operand.rounds_once = reads && view_.operand.rounds_once;
  const int64_t most = kBetween / panel_.lanes();
  for (int64_t done = 0; done < picks.count; done += most) {
    box.steps.size = min(most, picks.count - done);
    const Picks some{picks.first + done * picks.direction, box.steps.size, picks.direction,
                     picks.table};
    rest.operand.data = static_cast<char*>(buffered.operand.data) +
                        done * buffered.steps * size_of(buffered.operand.dtype);
    if (reads) move_words(some, room, true);
    exchange(between, rest);
    if (!reads) move_words(some, room, false);
  }
}

void RowStage::move_words(const Picks& picks, char* words, bool reads) {
  constexpr int64_t kWorthACall = 32;  // bytes, of memcpy
  const int64_t size = size_of(view_.operand.dtype), run = panel_.inner.size * size;
  if (view_.inner == 1 && run >= kWorthACall) {
    locate(picks, 0);
    for (int64_t i = 0; i < picks.count; ++i) {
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
      move_lanes(view_, panel_, at, picks.count, reinterpret_cast<Word*>(words), reads);
    };
    if (axes_->rank() > 1 || picks.direction < 0)
      return locate(picks, 0), by([at = listed_](int64_t i) { return at[i]; });
    by([steps = picks.table + picks.first, pitch = view_.steps * size](int64_t i) {
      return steps[i] * pitch;
    });
  };
  size == 1   ? as(uint8_t{})
  : size == 2 ? as(uint16_t{})
  : size == 4 ? as(uint32_t{})
              : as(uint64_t{});
}

}  // namespace dimwise::DIMWISE_TARGET::grouped
