// Walks the gradient of a sliding window. A task owns some elements, and runs the loop of adjoint.h
// over the results that cover them. An element's gradient is complete when it leaves the window.
#include "cpu/memory/page_mapper.h"
#include "cpu/window/screen.h"
#include "cpu/window/walk.h"
#include "simd/twice.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

// The loop walks a whole block down one vector, so its notes grow with the window. This many still
// fit a core's share of L3.
constexpr int64_t kLongestWindow = 1 << 14;

template <class T, class V>
DIMWISE_HOT_LOOP void write_pending(const Batch& batch, int64_t leaving, int64_t skipped) {
  const Strip to = batch.results[0];
  for_vectors<V>(batch.lanes, [&](int64_t v, int64_t lane) {
    const V* const from = reinterpret_cast<V*>(batch.pending) + v * leaving + skipped;
    for (int64_t step = batch.begin; step < batch.end; ++step)
      store(to.at<T>(step, lane), from[step - batch.begin]);
  });
}

class WindowAdjointWorker {
 public:
  WindowAdjointWorker(const WindowAdjointJob& job, const WindowBounds& window, const Plan& plan,
                      int64_t most_lanes, PageMapper& mapper)
      : job_(job),
        window_(window),
        plan_(plan),
        mapper_(mapper),
        lanes_(round_up(most_lanes, job.width)) {
    constexpr int64_t kBatchElements = 4096;
    batch_.shared = job.shared, batch_.later = nullptr;
    batch_.tile = min(window.size() + 1 - job.shared, leaving_);
    batch_steps_ = max(kBatchElements / (lanes_ * batch_.tile), int64_t{1}) * batch_.tile;
    buffers_.lay_out([&](BumpAllocator& allocator) { lay_out(allocator); });
  }
  WindowAdjointWorker(const WindowAdjointWorker&) = delete;
  ~WindowAdjointWorker() {
    if (room_) finish_streaming();
  }

  bool walk(const WindowSpan& span) {
    if (span.steps.size() == 0) return true;
    span_ = &span;
    const Box& lines = span.lines;
    const bool is_short = leaving_ < kLongestWalkInPlace;
    for (int k = 0; k < job_.inputs; ++k) inputs_[k].start(lines, is_short);
    grad_.start(lines, is_short), gradient_.start(lines, is_short);
    screened_.clear();
    batch_.lanes = max<int64_t>(lines.lanes(), job_.width);
    streams_ = room_ && is_short && is_whole_cache_lines(plan_, job_.dtype, lines, job_.width);
    memset(batch_.pending, 0, lanes_ * leaving_ * sizeof(double));

    // An element leaves at the result that is -window.first steps later.
    const StepRange results =
        StepRange{span.steps.begin - window_.last, span.steps.end - window_.first}.within(
            complete_windows(window_, window_.length));
    const int64_t first_own = clamp(span.steps.begin - window_.first, results.begin, results.end);
    if (!take({results.begin, first_own}, false) || !take({first_own, results.end}, true))
      return false;
    const int64_t oldest = results.end + window_.first;
    write_rest(StepRange{oldest, window_.length}.within(span.steps), oldest);
    return true;
  }

 private:
  void lay_out(BumpAllocator& allocator) {
    const auto reserve = [&](StagedLines& lines, Slot slot, int64_t steps) {
      lines.reserve(plan_, slot, job_.dtype, steps, lanes_, job_.width, allocator);
    };
    const int64_t batch = min(batch_steps_, window_.length);
    for (int k = 0; k < job_.inputs; ++k)
      reserve(inputs_[k], input_slot(k), min(2 * (batch + leaving_), window_.length));
    reserve(grad_, kExtraInput, batch), reserve(gradient_, kResult, batch);
    batch_.suffixes = allocator.take(batch_.tile * job_.note_bytes);
    batch_.pending = reinterpret_cast<double*>(allocator.take(lanes_ * leaving_ * 8));
    unwanted_ = allocator.take(lanes_ * 8);
    line_buffer_ = allocator.take(kLongestWalkInPlace * kLineBufferBytes);
    room_ = outgrows_cache(plan_, kResult)
                ? reinterpret_cast<decltype(room_)>(allocator.take(kMostStreamed))
                : nullptr;
  }

  // Unless `writes`, the steps that leave these results' windows belong to another task.
  bool take(StepRange results, bool writes) {
    batch_.line_buffer = writes && streams_ ? line_buffer_ : nullptr;
    for (int64_t first = results.begin; first < results.end; first += batch_steps_) {
      const int64_t next = min(first + batch_steps_, results.end);
      const StepRange steps{first + window_.first, next + window_.last};
      for (int k = 0; k < job_.inputs; ++k)
        batch_.entering[k] = inputs_[k].read(steps.begin, steps.end);
      batch_.extra = grad_.read(first, next);
      if (!screened_.admit(job_.screen, job_.dtype, batch_.entering, job_.inputs, steps,
                           batch_.lanes) ||
          !passes(job_.screen_of_grad, job_.dtype, batch_.extra, {first, next}, batch_.lanes))
        return false;
      batch_.results[0] = writes ? gradient_.target(steps.begin) : Strip{unwanted_, 0, 0};
      look_ahead(next);

      batch_.begin = first, batch_.end = next;
      if (!job_.run(job_.adjoint, window_, batch_)) return false;
      if (writes) gradient_.commit(next + window_.first, span_->shared_end, room_);
    }
    return true;
  }

  // Writes the gradients of steps that no complete window leaves. `oldest` is the first one
  // pending.
  void write_rest(StepRange steps, int64_t oldest) {
    for (batch_.begin = steps.begin; batch_.begin < steps.end; batch_.begin = batch_.end) {
      batch_.end = min(batch_.begin + batch_steps_, steps.end);
      batch_.results[0] = gradient_.target(batch_.begin);
      const auto write = job_.dtype == DType::Double       ? write_pending<double, Doubles>
                         : job_.width == width_of<Doubles> ? write_pending<float, Doubles>
                                                           : write_pending<float, Twice<Doubles>>;
      write(batch_, leaving_, batch_.begin - oldest);
      gradient_.commit(batch_.end, span_->shared_end, room_);
    }
  }

  void look_ahead(int64_t next) {
    const auto ahead = [&](int64_t first) {
      return steps_of(span_->lines, first, first + batch_steps_);
    };
    batch_.lookahead.clear();
    if (is_small_ || next + window_.last >= window_.length) return;
    mapper_.reach(View::of(plan_, kResult, ahead(next + window_.first)).operand.data);
    for (int k = 0; k < job_.inputs; ++k)
      batch_.lookahead.expect(plan_, input_slot(k), ahead(next + window_.last), job_.width);
    batch_.lookahead.expect(plan_, kExtraInput, ahead(next), job_.width);
    if (!streams_ && (!room_ || gradient_.is_direct()))
      batch_.lookahead.expect(plan_, kResult, ahead(next + window_.first), job_.width);
  }

  const WindowAdjointJob& job_;
  const WindowBounds& window_;
  const Plan& plan_;
  PageMapper& mapper_;
  const int64_t lanes_, leaving_ = window_.size() - 1;
  const bool is_small_ = plan_.kept.count() * window_.length <= 1 << 18;
  int64_t batch_steps_;
  BumpAllocator buffers_;
  StagedLines inputs_[2], grad_, gradient_;
  void *unwanted_, *line_buffer_;
  char (*room_)[kMostStreamed];  // It is null unless the gradient outgrows the cache.
  Batch batch_;

  const WindowSpan* span_ = nullptr;
  bool streams_ = false;
  ScreenedSteps screened_;
};

}  // namespace

bool walk_window_adjoint(const WindowAdjointJob& job, const WindowBounds& window, const Plan& plan,
                         Context& context) {
  const int64_t size = window.size(), length = window.length;
  if (size < 2 || size > min(length, kLongestWindow)) return false;
  // A panel's steps and pending gradients should fit L2, but memory is slow in shorter runs.
  constexpr int64_t kHeldElements = 8192, kFewestColumns = 64, kMostColumns = 256;
  const int64_t columns =
      clamp(kHeldElements / size & -kFewestColumns, kFewestColumns, kMostColumns);
  const WindowTiling tiling(plan, StepRange{size - 1, length - size + 1}.within({0, length}), size,
                            job.width, columns);
  PageMapper mapper(plan, kResult);
  bool is_refused = false;
  constexpr int64_t kCost = 6;  // The cost of an element, relative to one of a sum.
  const int64_t count = tiling.count(), elements = plan.kept.count() * length;
  parallel_for(context, count, kCost * elements / count, [&](int64_t begin, int64_t end) {
    WindowAdjointWorker worker(job, window, plan, tiling.most_lanes(), mapper);
    for (int64_t index = begin; index < end; ++index) {
      if (__atomic_load_n(&is_refused, __ATOMIC_RELAXED)) return;
      if (!worker.walk(tiling[index])) __atomic_store_n(&is_refused, true, __ATOMIC_RELAXED);
    }
  });
  return !is_refused;
}

}  // namespace dimwise::DIMWISE_TARGET
