// Walks the gradient of a scan: lays its lines out as panels, and takes each forwards and then
// back.
//
// Lines that are too few to fill the vectors and threads, or too long for their checkpoints to stay
// small, are cut into stretches that count as lines of their own. That takes two more passes: one
// finds the state before each stretch, and one what is carried back into it.
#include "cpu/scan/rescan_walk.h"

#include "core/accumulator.h"
#include "cpu/scan/tiling.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

constexpr int64_t kLongestUncut = 1 << 14;

enum class Sweep : uint8_t { FindStates, FindCarried, WriteGradient };

// The totals of all stretches, line by line. The offsets of kCarry number them.
struct StretchTotals {
  double *states = nullptr, *carried = nullptr;
};

class RescanWorker {
 public:
  RescanWorker(const RescanJob& job, const Plan& plan, const StretchTotals& totals,
               int64_t most_lanes)
      : job_(job), plan_(plan), totals_(totals), lanes_(round_up(most_lanes, job.width)) {
    buffers_.lay_out([&](BumpAllocator& allocator) {
      // A whole panel that fits L2 is staged once for both directions.
      const int64_t held = holds_input_ ? length_ : batch_steps_;
      input_.reserve(plan, kInput, job.dtype, held, lanes_, job_.width, allocator);
      grad_.reserve(plan, kExtraInput, job.dtype, batch_steps_, lanes_, job_.width, allocator);
      gradient_.reserve(plan, kResult, job.dtype, batch_steps_, lanes_, job_.width, allocator);
      const auto take = [&](int64_t words) { return allocator.take(words * lanes_ * 8); };
      batch_.states = take(job.state_words), batch_.carried = take(job.carried_words);
      batch_.checkpoints = take(job.cursor_words * ceil_div(length_, kRescanTile));
      unwanted_ = take(1);
      line_buffer_ = allocator.take(kRescanTile * kLineBufferBytes);
      room_ =
          is_large_ ? reinterpret_cast<decltype(room_)>(allocator.take(kMostStreamed)) : nullptr;
    });
  }
  RescanWorker(const RescanWorker&) = delete;
  ~RescanWorker() {
    if (is_large_) finish_streaming();
  }

  void walk(Sweep sweep, const Box& panel, const Box& following) {
    input_.start(panel);
    batch_.lanes = max<int64_t>(panel.lanes(), job_.width);
    if (sweep == Sweep::FindStates) {
      go_forwards(job_.total, panel, following, length_);
      return exchange<true>(totals_.states, batch_.states, job_.state_words, panel);
    }
    if (totals_.states) exchange<false>(totals_.states, batch_.states, job_.state_words, panel);
    job_.start(job_.gradient, batch_, totals_.states != nullptr);
    go_forwards(job_.find_checkpoints, panel, panel, (length_ - 1) & -kRescanTile);
    const bool writes = sweep == Sweep::WriteGradient;
    if (writes && totals_.carried)
      exchange<false>(totals_.carried, batch_.carried, job_.carried_words, panel);
    go_back(panel, following, writes);
    if (!writes) exchange<true>(totals_.carried, batch_.carried, job_.carried_words, panel);
  }

 private:
  void read_input() {
    batch_.input = input_.read(holds_input_ ? 0 : batch_.begin, batch_.end);
    batch_.lookahead.clear();
  }
  void expect(Slot slot, const Box& lines, int64_t first) {
    if (!is_small_)
      batch_.lookahead.expect(plan_, slot, steps_of(lines, first, first + batch_steps_),
                              job_.width);
  }

  void go_forwards(RescanJob::Loop loop, const Box& panel, const Box& following, int64_t end) {
    for (batch_.begin = 0; batch_.begin < end; batch_.begin = batch_.end) {
      batch_.end = min(batch_.begin + batch_steps_, end);
      read_input();
      batch_.end < length_ ? expect(kInput, panel, batch_.end) : expect(kInput, following, 0);
      loop(job_.gradient, batch_);
    }
  }

  void go_back(const Box& panel, const Box& following, bool writes) {
    grad_.start(panel), gradient_.start(panel);
    const bool streams = is_large_ && is_whole_cache_lines(plan_, job_.dtype, panel, job_.width);
    batch_.line_buffer = writes && streams ? line_buffer_ : nullptr;
    for (batch_.end = length_; batch_.end > 0; batch_.end = batch_.begin) {
      batch_.begin = (batch_.end - 1) / batch_steps_ * batch_steps_;
      read_input();
      batch_.grad = grad_.read(batch_.begin, batch_.end);
      batch_.gradient = writes ? gradient_.target(batch_.begin) : Strip{unwanted_, 0, 0};
      if (const int64_t next = batch_.begin - batch_steps_; next >= 0) {
        expect(kExtraInput, panel, next);
        if (!holds_input_) expect(kInput, panel, next);
        if (writes && !streams && (!is_large_ || gradient_.is_direct()))
          expect(kResult, panel, next);
      } else {
        expect(kInput, following, 0);
        expect(kExtraInput, following, (length_ - 1) / batch_steps_ * batch_steps_);
      }
      job_.go_back(job_.gradient, batch_);
      if (writes) gradient_.commit(batch_.end, batch_.end, room_);
    }
  }

  // Copies the lanes' totals to the table or from it. A lane beyond the panel gets the last one's.
  template <bool Saves>
  void exchange(double* table, void* vectors, int64_t words, const Box& panel) const {
    for (int64_t v = 0; v * job_.width < batch_.lanes; ++v) {
      const int64_t first = min(v * job_.width, batch_.lanes - job_.width);
      for (int64_t i = 0; i < (Saves ? min<int64_t>(job_.width, panel.lanes()) : job_.width); ++i) {
        const int64_t lane = min(first + i, panel.lanes() - 1), inner = panel.inner.size;
        double* const entry =
            table + words * (panel.corner[kCarry] + lane / inner * panel.outer.stride[kCarry] +
                             lane % inner * panel.inner.stride[kCarry]);
        double* const own = static_cast<double*>(vectors) + v * words * job_.width + i;
        for (int64_t w = 0; w < words; ++w)
          Saves ? entry[w] = own[w * job_.width] : own[w * job_.width] = entry[w];
      }
    }
  }

  static constexpr int64_t kBatchElements = 4096, kMostHeldBytes = 512 << 10;

  const RescanJob& job_;
  const Plan& plan_;
  const StretchTotals& totals_;
  const int64_t lanes_, length_ = plan_.along[0].size;
  const int64_t batch_steps_ = max(kBatchElements / lanes_ & -kRescanTile, kRescanTile);
  const bool holds_input_ = length_ * lanes_ * size_of(job_.dtype) <= kMostHeldBytes;
  const bool is_large_ = outgrows_cache(plan_, kResult);
  const bool is_small_ = plan_.kept.count() * length_ <= 1 << 18;
  BumpAllocator buffers_;
  StagedLines input_, grad_, gradient_;
  void *unwanted_, *line_buffer_;
  char (*room_)[kMostStreamed];
  RescanBatch batch_;
};

// `first` is the corner of the plan's lines.
void sweep_lines(Sweep sweep, const RescanJob& job, const Plan& plan, const Offsets& first,
                 const StretchTotals& totals, Context& context) {
  if (plan.along[0].size == 0) return;
  // The panels decide how a stretch's total rounds, so they must not depend on the threads.
  Panels panels = whole_lines(plan, kFewestRows, kEnoughPanels, true);
  const int64_t outer = min(panels.outer.size, panels.outer_block);
  const int64_t most = max<int64_t>(kPlainScanLanes / outer & -job.width, job.width);
  panels.inner_block = min(round_up(panels.inner_block, job.width), most);
  const int64_t count = panels.count(), lanes = outer * min(panels.inner.size, panels.inner_block);
  constexpr int64_t kCost = 4;  // The cost of an element, relative to one of a sum.
  const int64_t elements = kCost * plan.kept.count() * plan.along[0].size;
  parallel_for(context, count, elements / count, [&](int64_t begin, int64_t end) {
    RescanWorker worker(job, plan, totals, lanes);
    panels.for_each(begin, end, [&](Box panel, Box following) {
      panel.corner.advance(first, 1), following.corner.advance(first, 1);
      worker.walk(sweep, panel, following);
    });
  });
}

// The steps in a stretch, or 0 if the lines stay whole. That decides the roundings, so it depends
// on the layout alone.
int64_t stretch_for(const Plan& plan, int width) {
  const int64_t steps = plan.along[0].size, lines = plan.kept.count();
  // The length is an odd multiple of a tile, or the stretches would compete for a few cache sets.
  constexpr int64_t kUsualStretch = 127 * kRescanTile;
  if (steps > kLongestUncut) return kUsualStretch;
  return lines <= 2 && steps >= 2 * kLongLine ? steps / width : 0;
}

}  // namespace

void walk_rescan(const RescanJob& job, const Plan& plan, Context& context) {
  const int64_t stretch = stretch_for(plan, job.width);
  if (stretch == 0) return sweep_lines(Sweep::WriteGradient, job, plan, {}, {}, context);

  // A line has some full stretches, and perhaps a shorter one.
  const Axis& steps = plan.along[0];
  const int64_t full = steps.size / stretch, per_line = ceil_div(steps.size, stretch);
  Plan rest = plan;
  int64_t count = per_line;
  for (int i = 0; i < rest.kept.rank(); ++i)
    rest.kept[i].stride.of[kCarry] = std::exchange(count, count * rest.kept[i].size);
  Axis stretches{full, {}};
  stretches.stride.advance(steps.stride, stretch), stretches.stride.of[kCarry] = 1;
  Offsets first_of_rest{};
  first_of_rest.advance(stretches.stride, full);
  Plan cut = rest;
  cut.kept.push(stretches), cut.kept.sort();
  cut.along[0].size = stretch, rest.along[0].size = steps.size % stretch;

  const auto table = [&](int64_t words) {
    return static_cast<double*>(context.scratch(count * words * sizeof(double)));
  };
  const StretchTotals totals{table(job.state_words), table(job.carried_words)};
  const auto sweep = [&](Sweep which) {
    sweep_lines(which, job, cut, {}, totals, context);
    sweep_lines(which, job, rest, first_of_rest, totals, context);
  };
  const auto chain = [&](RescanJob::Chain loop, double* all, int64_t words) {
    for (int64_t first = 0; first < count; first += per_line)
      loop(job.gradient, all + first * words, per_line);
  };
  sweep(Sweep::FindStates), chain(job.chain_states, totals.states, job.state_words);
  sweep(Sweep::FindCarried), chain(job.chain_carried, totals.carried, job.carried_words);
  sweep(Sweep::WriteGradient);
}

}  // namespace dimwise::DIMWISE_TARGET
