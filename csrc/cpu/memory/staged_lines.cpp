// Copies steps of some lines into a sliding buffer, and results out of one.
#include "cpu/memory/staged_lines.h"

namespace dimwise::DIMWISE_TARGET {

void StagedLines::reserve(const Plan& plan, Slot slot, DType dtype, int64_t steps, int64_t lanes,
                          int width, BumpAllocator& allocator) {
  plan_ = &plan, slot_ = slot, dtype_ = dtype, width_ = width;
  elements_ = steps * ((lanes + width - 1) & -width);
  buffer_ = allocator.take(elements_ * size_of(dtype));
}

void StagedLines::start(const Box& lines, bool may_be_direct) {
  lines_ = lines;
  is_direct_ = may_be_direct && lines.lanes() >= width_ && plan_->has(slot_) &&
               DIMWISE_TARGET::is_direct(dtype_, view_of(lines), lines);
  pitch_ = is_direct_ ? lines.steps.stride[slot_] : (lines.lanes() + width_ - 1) & -width_;
  begin_ = end_ = 0;
}

Strip StagedLines::read(int64_t begin, int64_t end) {
  if (is_direct_) return {view_of(lines_).operand.data, pitch_, 0};
  if (begin < begin_ || begin >= end_) begin_ = end_ = begin;
  if (end > end_) {
    if ((end - begin_) * pitch_ > elements_) {
      memmove(buffer_, at(begin), at(end_) - at(begin));
      begin_ = begin;
    }
    if (lines_.lanes() < width_) memset(at(end_), 0, at(end) - at(end_));
    const Box box = steps_of(lines_, end_, end);
    copy(staged(end_), view_of(box), box);
    end_ = end;
  }
  return {buffer_, pitch_, begin_};
}

Strip StagedLines::target(int64_t begin) {
  if (is_direct_) return {view_of(lines_).operand.data, pitch_, 0};
  begin_ = begin;
  return {buffer_, pitch_, begin};
}

void StagedLines::commit(int64_t end, int64_t shared_end, char (*room)[kMostStreamed]) const {
  if (is_direct_ || !plan_->has(slot_)) return;
  const int64_t split = clamp(shared_end, begin_, end);
  const int64_t most =
      room ? max(kMostStreamed / (pitch_ * size_of(plan_->operands[slot_].dtype)), int64_t{1})
           : split - begin_;
  for (int64_t first = begin_; first < split; first += most) {
    const Box box = steps_of(lines_, first, min(first + most, split));
    const View to = view_of(box);
    room&& can_stream(to, box) ? stream(to, staged(first), box, *room, nullptr)
                               : copy(to, staged(first), box);
  }
  if (split == end) return;
  Box last = steps_of(lines_, split, end);
  View from = staged(split);
  from.operand.data = at(split) + (last.inner.size - 1) * size_of(dtype_);
  last.corner.advance(last.inner.stride, last.inner.size - 1), last.inner.size = 1;
  copy(view_of(last), from, last);
}

void Lookahead::expect(const Plan& plan, Slot slot, const Box& box, int width) {
  upcoming_[count_++] = {Prefetcher::of(plan, slot, box, true),
                         width * size_of(plan.operands[slot].dtype)};
}

void Lookahead::fetch(int64_t steps) {
  for (int i = 0; i < count_; ++i) {
    Prefetcher memory = upcoming_[i].memory;
    memory.fetch_for(steps * upcoming_[i].bytes);
    upcoming_[i].memory = memory;
  }
}

bool is_whole_cache_lines(const Plan& plan, DType dtype, const Box& lines, int width) {
  const View view = View::of(plan, kResult, lines);
  const auto offsets = reinterpret_cast<uintptr_t>(view.operand.data) |
                       uint64_t(view.steps | lines.lanes()) * size_of(dtype);
  return is_direct(dtype, view, lines) && offsets % kCacheLine == 0 && lines.lanes() % width == 0;
}

}  // namespace dimwise::DIMWISE_TARGET
