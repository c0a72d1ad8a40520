// Walks a sliding-window call: shares its spans among the threads, stages each batch's operands for
// the accumulator's loop, and copies the results out.
#include "cpu/window/walk.h"

#include "core/accumulator.h"
#include "cpu/memory/page_mapper.h"
#include "cpu/memory/workspace.h"
#include "cpu/window/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// A tile is usually short, so that its suffixes stay in L1. For a huge window it grows with the
// square root of the size, or the ring of tile totals would outgrow the caches.
WindowCut::WindowCut(int64_t size, int fewest_tiles) {
  constexpr int64_t kUsualTile = 32;
  const int64_t longest =
      min(max(kUsualTile, int64_t(sqrt(double(size))) / 2), size / fewest_tiles);
  tile = longest;
  for (int64_t shorter = tile - 1; size > longest && shorter > longest / 2; --shorter) {
    // Each tile adds the size % tile leftover steps again, and its merges cost about as much as
    // kMerges more steps. Choose the length with the least such overhead for each result.
    constexpr int64_t kMerges = 8;
    if ((size % shorter + kMerges) * tile < (size % tile + kMerges) * shorter) tile = shorter;
  }
  whole = size / tile - 1;
  leaving = size - 1 - whole * tile;
}

void Batch::fetch_ahead(int64_t steps) const {
  for (int i = 0; i < upcoming_count; ++i) {
    Prefetcher memory = upcoming[i].memory;
    memory.fetch_for(steps * upcoming[i].bytes);
    upcoming[i].memory = memory;
  }
}

namespace {

constexpr int64_t kVector = width_of<Doubles>;
constexpr int64_t kBatchElements = 4096;
constexpr int64_t kMostHeldBytes = 256 << 10;  // A window up to this size stays staged, in L2.

Box steps_of(Box lines, int64_t begin, int64_t end) {
  lines.corner.advance(lines.steps.stride, begin);
  lines.steps.size = end - begin;
  return lines;
}

// Cuts a thread's workspace into buffers. If `memory` is null, it only adds up their sizes.
struct BumpAllocator {
  char* memory = nullptr;
  int64_t used = 0;

  char* take(int64_t bytes) {
    char* const piece = memory ? memory + used : nullptr;
    used += round_up(bytes, kCacheLine);
    return piece;
  }
};

// Gives the loop one operand as steps of whole vectors of lanes. Steps that had to be staged stay
// in the buffer for as long as later calls of read() still ask for them.
class StagedLines {
 public:
  StagedLines() = default;
  StagedLines(const Plan& plan, Slot slot, DType dtype, int64_t elements, BumpAllocator& allocator)
      : plan_(&plan),
        slot_(slot),
        dtype_(dtype),
        elements_(elements),
        buffer_(allocator.take(elements * size_of(dtype))) {}

  // Begins new lines. If `streams`, results are always staged, so that they can be written in whole
  // runs with non-temporal stores.
  void start(const Box& lines, bool streams = false) {
    lines_ = lines;
    pitch_ = round_up(lines.lanes(), kVector);
    is_direct_ = !streams && plan_->has(slot_) && pitch_ == lines.lanes() &&
                 is_direct(dtype_, view_of(lines), lines);
    begin_ = end_ = 0;
  }
  bool is_staged() const { return !is_direct_; }

  // Returns steps [begin, end). Neither bound may be lower than in the previous call.
  Strip read(int64_t begin, int64_t end) {
    if (is_direct_ || begin >= end) return in_place();
    if (begin >= end_) begin_ = end_ = begin;
    if ((end - begin_) * pitch_ > elements_) {
      memmove(buffer_, at(begin), at(end_) - at(begin));
      begin_ = begin;
    }
    if (end > end_) {
      const Box box = steps_of(lines_, end_, end);
      if (pitch_ > lines_.lanes()) memset(at(end_), 0, at(end) - at(end_));
      plan_->has(slot_) ? copy(staged(end_), view_of(box), box) : write_offsets(box);
      end_ = end;
    }
    return {buffer_, pitch_, begin_};
  }

  // Returns where the loop should write steps [begin, end). Call commit() once it has.
  Strip target(int64_t begin, int64_t end) {
    begin_ = begin, end_ = end;
    return is_direct_ ? in_place() : Strip{buffer_, pitch_, begin};
  }
  void commit(bool is_large, char (&room)[kMostStreamed]) const {
    if (is_direct_) return;
    const Box box = steps_of(lines_, begin_, end_);
    const View to = view_of(box);
    is_large&& can_stream(to, box) ? stream(to, staged(begin_), box, room, nullptr)
                                   : copy(to, staged(begin_), box);
  }

 private:
  View view_of(const Box& box) const { return View::of(*plan_, slot_, box); }
  Strip in_place() const {
    return {is_direct_ ? view_of(lines_).operand.data : nullptr, lines_.steps.stride[slot_], 0};
  }
  char* at(int64_t step) const { return buffer_ + (step - begin_) * pitch_ * size_of(dtype_); }
  View staged(int64_t step) const { return {{at(step), dtype_}, pitch_, lines_.inner.size, 1}; }

  // A slot with no memory stands for its own offsets, which this writes to the buffer as float64.
  void write_offsets(const Box& box) const {
    auto* const first = reinterpret_cast<double*>(at(end_));
    for (int64_t lane = 0; lane < box.lanes(); ++lane) {
      const int64_t start = box.corner[slot_] + lane % box.inner.size * box.inner.stride[slot_];
      for (int64_t i = 0; i < box.steps.size; ++i)
        first[i * pitch_ + lane] = double(start + i * box.steps.stride[slot_]);
    }
  }

  const Plan* plan_ = nullptr;
  Slot slot_{};
  DType dtype_{};
  int64_t elements_ = 0;
  char* buffer_ = nullptr;
  Box lines_{};
  bool is_direct_ = false;
  int64_t pitch_ = 0, begin_ = 0, end_ = 0;
};

class WindowWorker {
 public:
  WindowWorker(const WindowLoop& loop, const WindowBounds& window, const WindowCut& cut,
               const Plan& plan, int64_t most_lanes, PageMapper& mapper)
      : loop_(loop),
        window_(window),
        cut_(cut),
        plan_(plan),
        mapper_(mapper),
        lanes_(round_up(most_lanes, kVector)),
        batch_steps_(max(kBatchElements / lanes_ / cut.tile, int64_t{1}) * cut.tile),
        holds_window_(window.size() * lanes_ * size_of(loop.input) <= kMostHeldBytes) {
    BumpAllocator sizes;
    lay_out(sizes);
    BumpAllocator allocator{static_cast<char*>(workspace(sizes.used))};
    lay_out(allocator);
  }
  WindowWorker(const WindowWorker&) = delete;
  ~WindowWorker() {
    if (is_large_) finish_streaming();
  }

  void walk(const Span& span) {
    if (span.begin == span.end) return;
    for (int k = 0; k < loop_.inputs; ++k)
      entering_[k].start(span.lines), leaving_[k].start(span.lines);
    const Box some = steps_of(span.lines, 0, batch_steps_);
    const bool streams = is_large_ && can_stream(View::of(plan_, kResult, some), some);
    for (int k = 0; k < loop_.outputs; ++k) results_[k].start(span.lines, streams);
    if (loop_.has_extra) extra_.start(span.lines);
    batch_.lanes = round_up(span.lines.lanes(), kVector);
    batch_.is_first = true;

    // First total the tiles that make up the first core, apart from any before the line's start.
    const int64_t earlier = min(cut_.whole, ceil_div(span.begin + window_.last, cut_.tile));
    batch_.ring_index = earlier > 0 ? cut_.whole - earlier : 0;
    first_wanted_ = span.begin + window_.first;
    walk(span.lines, span.begin - earlier * cut_.tile, span.begin, false);
    walk(span.lines, span.begin, span.end, true);
  }

 private:
  void lay_out(BumpAllocator& allocator) {
    const int64_t batch = batch_steps_ * lanes_;
    // With twice the room that is needed at once, a staged step is moved to the front at most once.
    const int64_t held = 2 * (batch + (holds_window_ ? window_.size() : cut_.leaving) * lanes_);
    for (int k = 0; k < loop_.inputs; ++k) {
      entering_[k] = {plan_, input_slot(k), loop_.input, holds_window_ ? held : batch, allocator};
      leaving_[k] = {plan_, input_slot(k), loop_.input, holds_window_ ? 0 : held, allocator};
    }
    for (int k = 0; k < loop_.outputs; ++k)
      results_[k] = {plan_, output_slot(k), loop_.output, batch, allocator};
    if (loop_.has_extra) extra_ = {plan_, kExtraInput, loop_.extra, batch, allocator};
    batch_.suffixes = allocator.take((cut_.leaving + 1) * loop_.state_bytes);
    batch_.rings = allocator.take(lanes_ / kVector * (cut_.whole + 1) * loop_.state_bytes);
    room_ = reinterpret_cast<char (*)[kMostStreamed]>(allocator.take(kMostStreamed));
  }

  int64_t inside(int64_t step) const { return clamp(step, int64_t{0}, window_.length); }

  void walk(const Box& lines, int64_t begin, int64_t end, bool gives_results) {
    batch_.gives_results = gives_results;
    for (int64_t first = begin; first < end; first += batch_steps_) {
      const int64_t next = min(first + batch_steps_, end);
      batch_.begin = first, batch_.end = next;
      read_inputs(first, next);
      look_ahead(lines, next);
      if (gives_results) {
        if (loop_.has_extra) batch_.extra = extra_.read(first, next);
        for (int k = 0; k < loop_.outputs; ++k) batch_.results[k] = results_[k].target(first, next);
        mapper_.reach(View::of(plan_, kResult, steps_of(lines, first, next)).operand.data);
      }
      loop_.run(loop_.accumulator, window_, cut_, batch_);
      for (int k = 0; gives_results && k < loop_.outputs; ++k)
        results_[k].commit(is_large_, *room_);

      batch_.is_first = false;
      if (cut_.whole > 0)
        batch_.ring_index = (batch_.ring_index + (next - first) / cut_.tile) % cut_.whole;
    }
  }

  // Sets up the batch's prefetching for the following batch, which starts at result `next`.
  void look_ahead(const Box& lines, int64_t next) {
    const auto ahead = [&](Slot slot, int64_t step) {
      if (is_small_ || !plan_.has(slot) || !window_.has(step)) return Prefetcher();
      return Prefetcher::of(plan_, slot, steps_of(lines, step, step + batch_steps_));
    };
    const auto expect = [&](Slot slot, int64_t step) {
      batch_.upcoming[batch_.upcoming_count++] = {ahead(slot, step),
                                                  kVector * size_of(plan_.operands[slot].dtype)};
    };
    batch_.upcoming_count = 0;
    batch_.next_input = ahead(kInput, next + window_.last);
    if (loop_.inputs > 1) expect(kSecondInput, next + window_.last);
    if (!batch_.gives_results) return;
    for (int k = 0; !holds_window_ && k < loop_.inputs; ++k)
      expect(input_slot(k), next + window_.first);
    if (loop_.has_extra) expect(kExtraInput, next);
    batch_.next_result = is_large_ && results_[0].is_staged() ? Prefetcher() : ahead(kResult, next);
    if (loop_.outputs > 1) expect(kSecondOutput, next);
  }

  // Stages the steps that enter and leave the windows of results [first, next). If a whole window
  // fits the buffer, each step is staged once and serves both.
  void read_inputs(int64_t first, int64_t next) {
    const int64_t oldest = inside(max(first + window_.first, first_wanted_));
    const int64_t last_tile = first + (next - 1 - first) / cut_.tile * cut_.tile;
    const int64_t left = inside(last_tile + window_.first + cut_.leaving);
    const int64_t entered = inside(next + window_.last);
    for (int k = 0; k < loop_.inputs; ++k) {
      if (holds_window_) {
        batch_.leaving[k] = batch_.entering[k] = entering_[k].read(oldest, entered);
        continue;
      }
      batch_.entering[k] = entering_[k].read(inside(first + window_.last), entered);
      if (batch_.gives_results) batch_.leaving[k] = leaving_[k].read(oldest, left);
    }
  }

  const WindowLoop& loop_;
  const WindowBounds& window_;
  const WindowCut& cut_;
  const Plan& plan_;
  PageMapper& mapper_;
  const int64_t lanes_, batch_steps_;
  const bool holds_window_, is_large_ = outgrows_cache(plan_, kResult);
  const bool is_small_ = plan_.kept.count() * plan_.along[0].size <= kBatchElements;
  StagedLines entering_[2], leaving_[2], extra_, results_[2];
  char (*room_)[kMostStreamed] = nullptr;
  Batch batch_{};
  int64_t first_wanted_ = 0;
};

}  // namespace

void walk_windows(const WindowLoop& loop, const WindowBounds& window, const Plan& plan,
                  Context& context) {
  const WindowCut cut(window.size(), loop.fewest_tiles);
  const WindowTiling tiling(window, plan, context);
  PageMapper mapper(plan, kResult);
  constexpr int64_t kCost = 4;  // The cost of an element, relative to one of a sum.
  const int64_t count = tiling.count(), elements = plan.kept.count() * plan.along[0].size;
  parallel_for(context, count, kCost * elements / count, [&](int64_t begin, int64_t end) {
    WindowWorker worker(loop, window, cut, plan, tiling.most_lanes(), mapper);
    for (int64_t index = begin; index < end; ++index) worker.walk(tiling[index]);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
