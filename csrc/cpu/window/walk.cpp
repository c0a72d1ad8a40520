// Walks a sliding-window call: shares its spans among the threads, cuts them into blocks, chooses
// the dense or the general loop for each, stages the operands, and copies the results out.
#include "cpu/window/walk.h"

#include "cpu/memory/page_mapper.h"
#include "cpu/window/screen.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

constexpr int64_t kWindowColumns = 256, kBatchElements = 4096;
constexpr int64_t kMostHeldBytes = 256 << 10;  // A window up to this size stays staged, in L2.

template <class T>
DIMWISE_HOT_LOOP void add_distances(double* sums, const double* origins, const Strip strip,
                                    StepRange steps, int64_t lanes) {
  for_vectors<Doubles>(lanes, [&](int64_t v, int64_t lane) {
    const Doubles origin = load<Doubles>(origins + lane);
    Doubles sum = load<Doubles>(sums + v * width_of<Doubles>);
    for (int64_t step = steps.begin; step < steps.end; ++step)
      sum = sum + (load<Doubles>(strip.at<T>(step, lane)) - origin);
    store(sums + v * width_of<Doubles>, sum);
  });
}

class WindowWorker {
 public:
  WindowWorker(const WindowJob& job, const WindowBounds& window, const Plan& plan,
               int64_t most_lanes, PageMapper& mapper)
      : job_(job),
        operands_(job.operands),
        window_(window),
        plan_(plan),
        mapper_(mapper),
        lanes_(round_up(most_lanes, operands_.width)),
        general_(method_for(job.general, kGeneralTile)),
        dense_(job.dense ? method_for(*job.dense, kDenseTile) : general_),
        holds_window_(window.size() <= kLongestWalkInPlace ||
                      window.size() * lanes_ * size_of(operands_.input) <= kMostHeldBytes) {
    if (job.rows) rows_.emplace(*job.rows, job.screen, window, plan);
    buffers_.lay_out([&](BumpAllocator& allocator) { lay_out(allocator); });
  }
  WindowWorker(const WindowWorker&) = delete;
  ~WindowWorker() {
    if (is_large_) finish_streaming();
  }

  void walk(const WindowSpan& span) {
    if (span.steps.size() == 0) return;
    span_ = &span, is_started_ = false;
    const StepRange inside = complete_windows(window_, plan_.along[0].size).within(span.steps);
    walk_edge({span.steps.begin, inside.begin});
    if (!rows_ || !rows_->walk(span, inside, room_)) walk(inside, job_.dense.has_value());
    walk_edge({inside.end, span.steps.end});
  }

 private:
  // A general merge costs as much as several steps, so those tiles are longer. Short tiles read
  // wide columns in nearly the order of memory.
  static constexpr int64_t kGeneralTile = 32, kDenseTile = 16;

  // A loop, and how its results are cut.
  struct Method {
    const WindowLoop* loop;
    int64_t block, tile, batch;  // The most results in each.
    bool is_long;                // Whether a block has several tiles.
  };

  // The results in a tile. It is the window's size if a block can be one tile. For a huge window it
  // grows with the square root, or the tiles' totals would outgrow the caches.
  int64_t tile_for(const WindowLoop& loop, int64_t usual) const {
    constexpr int64_t kNarrowPanel = 32;
    const int64_t size = window_.size(), most = size / loop.fewest_tiles;
    const int64_t longest = lanes_ <= kNarrowPanel ? kLongestBlockInATile : kLongestWalkInPlace;
    if (size <= min<int64_t>(longest, loop.longest_tile) && most == size) return size;
    return min(max(usual, int64_t(sqrt(double(size))) / 2 & -usual), most);
  }

  Method method_for(const WindowLoop& loop, int64_t usual_tile) const {
    const int64_t size = window_.size(), block = size + 1 - max(loop.shared, int64_t{1});
    const int64_t tile = tile_for(loop, usual_tile), own = min(tile, block);
    return {&loop, block, own, max(kBatchElements / (lanes_ * own), int64_t{1}) * own, tile < size};
  }

  void lay_out(BumpAllocator& allocator) {
    const int64_t batch = max(general_.batch, dense_.batch);
    const auto reserve = [&](StagedLines& lines, Slot slot, DType dtype, int64_t steps) {
      lines.reserve(plan_, slot, dtype, steps, lanes_, operands_.width, allocator);
    };
    // With twice the room that is needed at once, a staged step is moved to the front at most once.
    const int64_t reach = holds_window_ ? window_.size() : 0;
    for (int k = 0; k < operands_.inputs; ++k) {
      reserve(entering_[k], input_slot(k), operands_.input, 2 * (batch + reach));
      reserve(leaving_[k], input_slot(k), operands_.input, holds_window_ ? 0 : batch);
      batch_.pivots[k] = pivots_[k] = reinterpret_cast<double*>(allocator.take(2 * lanes_ * 8));
    }
    for (int k = 0; k < operands_.outputs; ++k)
      reserve(results_[k], output_slot(k), operands_.output, batch);
    if (operands_.has_extra) reserve(extra_, kExtraInput, operands_.extra, batch);

    int64_t suffixes = 0, later = 0, recent = 0;
    for (const Method& method : {general_, dense_}) {
      const int64_t bytes = method.loop->state_bytes, vectors = lanes_ / method.loop->width;
      suffixes = max(suffixes, ((method.is_long ? method.tile : window_.size()) + 3) * bytes);
      if (!method.is_long) continue;
      const int64_t tiles = ceil_div(min(method.block, plan_.along[0].size), method.tile);
      later = max(later, tiles * vectors * bytes), recent = max(recent, vectors * bytes);
    }
    batch_.suffixes = allocator.take(suffixes), batch_.recent = allocator.take(recent);
    later_ = allocator.take(later);
    batch_.origins = origins_ = reinterpret_cast<double*>(allocator.take(lanes_ * 8));
    line_buffer_ = allocator.take(max(general_.tile, dense_.tile) * kLineBufferBytes);
    if (rows_) rows_->reserve(allocator);
    room_ = is_large_ ? reinterpret_cast<decltype(room_)>(allocator.take(kMostStreamed)) : nullptr;
  }

  void start_lines() {
    if (std::exchange(is_started_, true)) return;
    const Box& lines = span_->lines;
    for (int k = 0; k < operands_.inputs; ++k) {
      entering_[k].start(lines);
      if (!holds_window_) leaving_[k].start(lines);
    }
    for (int k = 0; k < operands_.outputs; ++k) results_[k].start(lines);
    if (operands_.has_extra) extra_.start(lines);
    screened_.clear();
    batch_.lanes = max<int64_t>(lines.lanes(), operands_.width);
    const bool streams =
        is_large_ && is_whole_cache_lines(plan_, operands_.output, lines, operands_.width);
    batch_.line_buffer = streams ? line_buffer_ : nullptr;
    for (int64_t j = 0; operands_.output == DType::Int64 && j < batch_.lanes; ++j)
      origins_[j] = span_->stretch > 0 ? double(j % lines.inner.size * span_->stretch) : 0;
  }

  // Gives the results of incomplete windows.
  void walk_edge(StepRange results) {
    if (results.size() == 0) return;
    if (!job_.filler) return walk(results, false);
    double filler = *job_.filler;
    const Box box = steps_of(span_->lines, results.begin, results.end);
    copy(View::of(plan_, kResult, box), {{&filler, DType::Double}, 0, 0, 0}, box);
  }

  // Where the dense loop is refused a step, the general one takes over for one of its own blocks or
  // batches.
  void walk(StepRange results, bool tries_dense) {
    if (results.size() > 0) start_lines();
    for (int64_t first = results.begin; first < results.end;) {
      if (tries_dense) {
        const StepRange next = next_of(dense_, {first, results.end});
        first = take(dense_, next, true);
        if (first == next.end) continue;
      }
      first = take(general_, next_of(general_, {first, results.end}), false);
    }
  }

  // A long window's blocks are equal, since a short one has to total as many steps as a full one.
  static StepRange next_of(const Method& method, StepRange results) {
    const int64_t most = method.is_long ? method.block : method.batch, left = results.size();
    const int64_t count = method.is_long ? ceil_div(left, ceil_div(left, most)) : min(left, most);
    return {results.begin, results.begin + count};
  }

  // Gives the results of one long block, or of a batch of short ones. Returns how far it got.
  int64_t take(const Method& method, StepRange results, bool screens) {
    width_ = method.loop->width, screens_ = screens, oldest_ = results.begin + window_.first;
    batch_.tile = method.tile, batch_.shared = method.loop->shared;
    batch_.later = method.is_long ? later_ : nullptr;
    if (method.is_long && !start_block(method, results)) return results.begin;

    for (int64_t first = results.begin; first < results.end; first += method.batch) {
      const int64_t next = min(first + method.batch, results.end);
      oldest_ = first + window_.first;
      const int64_t newest = first + window_.last, entered = next + window_.last;
      if (method.is_long) {
        const int64_t left = min(oldest_ + method.batch, results.begin + window_.last);
        if (!read(batch_.entering, entering_, {newest, entered}) ||
            !read(batch_.leaving, leaving_, {oldest_, left}))
          return first;
      } else {
        if (!read(batch_.entering, entering_, {oldest_, entered})) return first;
        for (int k = 0; k < operands_.inputs; ++k) batch_.leaving[k] = batch_.entering[k];
      }
      if (operands_.has_extra) batch_.extra = extra_.read(first, next);
      for (int k = 0; k < operands_.outputs; ++k) batch_.results[k] = results_[k].target(first);
      look_ahead(next, method);

      batch_.begin = first, batch_.end = next;
      method.loop->give_results(method.loop->accumulator, window_, batch_);
      for (int k = 0; k < operands_.outputs; ++k)
        results_[k].commit(next, span_->shared_end, room_);
    }
    return results.end;
  }

  // Finds a long block's pivots, and the totals of its leaving steps.
  bool start_block(const Method& method, StepRange results) {
    const int64_t newest = results.begin + window_.last;
    batch_.block = results.begin, batch_.tiles = ceil_div(results.size(), method.tile);
    if (batch_.shared > 0 && !find_pivots({newest + 1 - batch_.shared, newest + 1}, method.batch))
      return false;
    const int64_t first = oldest_ + method.tile;
    for (int64_t k = ceil_div(newest - first, method.batch) - 1; k >= 0; --k) {
      batch_.begin = first + k * method.batch,
      batch_.end = min(batch_.begin + method.batch, newest);
      if (!read(batch_.leaving, leaving_, {batch_.begin, batch_.end})) return false;
      batch_.lookahead.clear();
      if (!holds_window_) expect_inputs(batch_.begin - method.batch, method.batch);
      method.loop->total_tiles(method.loop->accumulator, window_, batch_);
    }
    return true;
  }

  bool find_pivots(StepRange steps, int64_t batch) {
    const int64_t lanes = batch_.lanes;
    for (int64_t first = steps.begin; first < steps.end; first += batch) {
      const StepRange some{first, min(first + batch, steps.end)};
      if (!read(batch_.leaving, leaving_, some)) return false;
      for (int k = 0; k < operands_.inputs; ++k) {
        with_wide_type(Types<float, double>{}, operands_.input, [&]<class T>() {
          double *const pivots = pivots_[k], *const sums = pivots + lanes_;
          if (first == steps.begin) {
            for (int64_t j = 0; j < lanes; ++j) pivots[j] = *batch_.leaving[k].at<T>(first, j);
            memset(sums, 0, lanes_ * sizeof(double));
          }
          add_distances<T>(sums, pivots, batch_.leaving[k], some, lanes);
        });
      }
    }
    for (int k = 0; k < operands_.inputs; ++k) {
      // The lanes that the last vector shares with the one before lie twice among the sums.
      const int64_t whole = lanes & -width_of<Doubles>, overlap = -lanes & (width_of<Doubles> - 1);
      for (int64_t j = 0; j < lanes; ++j) {
        const double sum = pivots_[k][lanes_ + j + (j < whole ? 0 : overlap)];
        pivots_[k][j] = pivot_from(pivots_[k][j], sum, steps.size());
      }
    }
    return true;
  }

  // Stages the inputs' steps, and returns whether the present loop may take them. If a whole window
  // fits the buffer, each step is staged once, whether it enters or leaves.
  bool read(Strip (&strips)[2], StagedLines (&own)[2], StepRange steps) {
    const StepRange input{0, window_.length};
    const StepRange staged =
        StepRange{holds_window_ ? oldest_ : steps.begin, steps.end}.within(input);
    for (int k = 0; k < operands_.inputs; ++k)
      strips[k] = (holds_window_ ? entering_ : own)[k].read(staged.begin, staged.end);
    return !screens_ || screened_.admit(job_.screen, operands_.input, strips, operands_.inputs,
                                        steps, batch_.lanes);
  }

  void expect(Slot slot, int64_t first, int64_t count) {
    if (plan_.has(slot))
      batch_.lookahead.expect(plan_, slot, steps_of(span_->lines, first, first + count), width_);
  }
  void expect_inputs(int64_t first, int64_t count) {
    for (int k = 0; k < operands_.inputs; ++k) expect(input_slot(k), first, count);
  }

  // Sets up the prefetching for the following batch, which starts at result `next`.
  void look_ahead(int64_t next, const Method& method) {
    batch_.lookahead.clear();
    if (is_small_) return;
    mapper_.reach(View::of(plan_, kResult, steps_of(span_->lines, next - 1, next)).operand.data);
    expect_inputs(next + window_.last, method.batch);
    if (!holds_window_) expect_inputs(next + window_.first, method.batch);
    if (operands_.has_extra) expect(kExtraInput, next, method.batch);
    const bool streams = batch_.line_buffer || (is_large_ && !results_[0].is_direct());
    for (int k = streams; k < operands_.outputs; ++k) expect(output_slot(k), next, method.batch);
  }

  const WindowJob& job_;
  const WindowOperands& operands_;
  const WindowBounds& window_;
  const Plan& plan_;
  PageMapper& mapper_;
  const int64_t lanes_;
  const Method general_, dense_;
  const bool holds_window_, is_large_ = outgrows_cache(plan_, kResult);
  // A call that fits L2 gains nothing from prefetching.
  const bool is_small_ = plan_.kept.count() * plan_.along[0].size <= 1 << 19;
  BumpAllocator buffers_;
  StagedLines entering_[2], leaving_[2], extra_, results_[2];
  double *pivots_[2], *origins_;  // Each input's pivots are followed by as many sums.
  void *later_, *line_buffer_;
  char (*room_)[kMostStreamed];
  Batch batch_;
  std::optional<RowWalker> rows_;

  const WindowSpan* span_ = nullptr;
  bool is_started_ = false, screens_ = false;
  int width_ = 0;
  int64_t oldest_ = 0;  // No step before this one will be read again.
  ScreenedSteps screened_;
};

}  // namespace

void walk_windows(const WindowJob& job, const WindowBounds& window, const Plan& plan,
                  Context& context) {
  const int64_t steps = plan.along[0].size;
  const WindowTiling tiling(plan, complete_windows(window, steps), window.size(),
                            job.operands.width, kWindowColumns);
  PageMapper mapper(plan, kResult);
  constexpr int64_t kCost = 3;  // The cost of an element, relative to one of a sum.
  const int64_t count = tiling.count(), elements = plan.kept.count() * steps;
  parallel_for(context, count, kCost * elements / count, [&](int64_t begin, int64_t end) {
    WindowWorker worker(job, window, plan, tiling.most_lanes(), mapper);
    for (int64_t index = begin; index < end; ++index) worker.walk(tiling[index]);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
