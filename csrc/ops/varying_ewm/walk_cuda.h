// Runs a varying ewm on a GPU. A thread takes a stretch of one line, and adjacent threads take
// adjacent lines. Where lines are few, each is cut into up to the root of its length in stretches.
// A launch then summarises each stretch first, and a thread starts from the summaries of the
// stretches before its own, back to the start of its group. Backward passes Influences the other
// way in the same manner, which takes one more launch.
#pragma once

#include "cuda/layout.h"
#include "cuda/segments.h"
#include "ops/varying_ewm/loops.h"

namespace dimwise::DIMWISE_TARGET::varying {

template <template <class> class SumsOf>
struct Stretches : Loops<SumsOf, double> {
  using Base = Loops<SumsOf, double>;
  using Base::Base;
  using Base::kTile;
  using typename Base::Cursor;
  using typename Base::Record;
  using typename Base::Trail;

  // The steps of a stretch that are in its last group. Without `adjust` the weight of their first
  // value depends on the gap before it, so that value is taken in again by whoever knows the gap.
  struct Summary {
    double missing;       // the number of steps before the first value
    Sloped<double> lead;  // their decay
    int64_t first;        // the step of that value, or -1
    double kept;          // the decay after it
    Cursor rest;
  };
  // The steps of a stretch that are in its first group, for backward.
  struct Passage {
    typename Base::Sums before;
    Trail trail;
  };

  DIMWISE_OUTLINE void advance_far(Cursor& cursor, int64_t begin, int64_t end,
                                   Cursor* firsts = nullptr, int64_t pitch = 0) const {
    DIMWISE_NO_UNROLL
    for (int64_t k = begin; k < end; k += kTile) {
      if (firsts) firsts[(k - begin) / kTile * pitch] = cursor;
      this->skip(cursor, k, min(k + kTile, end));
    }
  }

  __device__ Summary summarise(int64_t begin, int64_t end) const {
    int64_t first = begin;
    for (double x[Base::N]; first < end; ++first) {
      for (int j = 0; j < Base::N; ++j) this->read_tile(this->line_.inputs[j], first, 1, x + j);
      if (Base::are_present(x)) break;
    }
    Cursor gap = Base::empty();
    advance_far(gap, begin, first);
    Summary summary{double(first - begin), gap.weights.fading, first < end ? first : -1, 1,
                    Base::empty()};
    summary.rest.count = 1;
    DIMWISE_NO_UNROLL
    for (int64_t k = first + 1; k < end; k += kTile) {
      this->template advance<true>(
          summary.rest, k, min(k + kTile, end),
          [&](int /*i*/, const Cursor& /*after*/, const typename Base::Move& move,
              bool /*is_ordinary*/) { summary.kept *= move.factor.value; });
    }
    return summary;
  }

  __device__ void absorb(Cursor& cursor, const Summary& summary) const {
    const VaryingEwmOptions& options = this->call_.options;
    Weights<double>& weights = cursor.weights;
    weights.fading = weights.fading * summary.lead;
    if (summary.missing > 0 && !options.ignores_nan)
      weights.fading.value = max(weights.fading.value, this->min_decay_);
    if (summary.missing > 0 && !options.skips_nan)
      cursor.count += summary.missing, cursor.poison = kNan;
    if (summary.first < 0) return;
    advance_far(cursor, summary.first, summary.first + 1);

    const Cursor& rest = summary.rest;
    cursor.count += rest.count - 1, cursor.poison += rest.poison;
    weights.fading = rest.weights.fading;
    if (rest.weights.total == 0) return;
    // A decay that has underflowed is still above 0, and so must not forget an infinity.
    double kept = keep_if(summary.kept > 0x1p-1000, summary.kept);
    if (kept == 0 && this->min_decay_ > 0 && !cursor.sums.is_ordinary()) kept = 0x1p-1000;
    const double earlier = kept * weights.total;
    weights.total = earlier + rest.weights.total;
    cursor.sums.append(options, {kept, earlier, rest.weights.total, 1 / weights.total, true, false},
                       rest.sums, cursor.lost);
  }

  // Takes the trail's Influence back through a stretch, from the start of the one after it.
  __device__ void cross(Trail& trail, const Passage& passage, const Passage& later) const {
    trail.influence.move_back(later.before, passage.before);
    trail.influence.decay(passage.trail.kept, passage.trail.own);
    trail.influence.add(passage.trail.influence);
  }

  // `firsts` is room for the cursor of each tile. The trail comes from the start of `later`, if
  // there is one, whose sums may have been merged at another scale.
  DIMWISE_OUTLINE void go_back_far(Trail& trail, const Passage* later, Cursor cursor, int64_t begin,
                                   int64_t end, Cursor* firsts, int64_t pitch, bool writes) const {
    advance_far(cursor, begin, end, firsts, pitch);
    if (later) trail.influence.move_back(later->before, cursor.sums);
    Record records[kTile + 1];
    DIMWISE_NO_UNROLL
    for (int64_t tile = (end - begin - 1) / kTile; tile >= 0; --tile) {
      const int64_t first = begin + tile * kTile;
      this->go_back(trail, firsts[tile * pitch], first, min(first + kTile, end), records, writes);
    }
  }
};

template <template <class> class SumsOf>
struct Job {
  using Own = Stretches<SumsOf>;
  using Cursor = typename Own::Cursor;

  VaryingEwmCall call;
  Layout layout;
  int64_t steps = 0, stretches = 0;  // in a stretch, and in a line
  // Each of these has an element for each thread. `firsts` has such a row for each of its tiles.
  typename Own::Summary* summaries = nullptr;
  typename Own::Passage* passages = nullptr;
  Cursor* firsts = nullptr;
  double* rate_gradients = nullptr;
  bool writes = true;  // If false, backward only finds the passages.

  DIMWISE_INLINE int64_t threads() const { return stretches * call.lines; }
  __device__ __forceinline__ static int64_t thread() {
    return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  }
  __device__ __forceinline__ int64_t stretch() const { return thread() / call.lines; }
  __device__ __forceinline__ int64_t thread_of(int64_t other_stretch) const {
    return other_stretch * call.lines + thread() % call.lines;
  }
  __device__ __forceinline__ Line line() const {
    return Line::at(call, layout.operands, layout.slice_offsets(thread() % call.lines),
                    layout.axes[kSteps].stride, {});
  }
  template <class F>
  __device__ __forceinline__ void for_own_spans(const F& f) const {
    const int64_t first = stretch() * steps;
    for_spans_of(call.segments, first, min(first + steps, call.segments.length), f);
  }
  __device__ __forceinline__ Cursor cursor_before(const Own& loops, const GroupSpan& span) const {
    Cursor cursor = loops.first_cursor();
    DIMWISE_NO_UNROLL
    for (int64_t s = span.begin / steps; s < stretch(); ++s)
      loops.absorb(cursor, summaries[thread_of(s)]);
    return cursor;
  }
};

template <template <class> class SumsOf>
DIMWISE_KERNEL(1)
summarise_stretches(const __grid_constant__ Job<SumsOf> job) {
  DIMWISE_PATH("the summaries of a varying ewm");
  if (job.thread() >= job.threads()) return;
  GroupSpan last{};
  job.for_own_spans([&](const GroupSpan& span) { last = span; });
  job.summaries[job.thread()] =
      Stretches<SumsOf>(job.call, job.line()).summarise(last.first, last.last);
}

template <template <class> class SumsOf>
DIMWISE_KERNEL(1)
give_varying_results(const __grid_constant__ Job<SumsOf> job) {
  DIMWISE_PATH("the results of a varying ewm");
  if (job.thread() >= job.threads()) return;
  assert_offsets(job.call.segments, job.thread(), job.threads());
  const Stretches<SumsOf> loops(job.call, job.line());
  job.for_own_spans([&](const GroupSpan& span) {
    if (!span.is_group) return loops.give_nothing(span.first, span.last);
    auto cursor = job.cursor_before(loops, span);
    DIMWISE_NO_UNROLL
    for (int64_t k = span.first; k < span.last; k += loops.kTile)
      loops.give_results(cursor, k, min(k + loops.kTile, span.last));
    if (span.last == job.call.segments.length) loops.leave(cursor);
  });
}

template <template <class> class SumsOf>
DIMWISE_KERNEL(1)
give_varying_gradients(const __grid_constant__ Job<SumsOf> job) {
  DIMWISE_PATH("the gradients of a varying ewm");
  if (job.thread() >= job.threads()) return;
  const Stretches<SumsOf> loops(job.call, job.line());
  double rate_gradient = 0;
  job.for_own_spans([&](const GroupSpan& span) {
    if (!job.writes && span.begin == span.first) return;
    if (!span.is_group) return loops.give_nothing(span.first, span.last);
    typename Stretches<SumsOf>::Trail trail;
    const typename Stretches<SumsOf>::Passage* later = nullptr;
    DIMWISE_NO_UNROLL
    for (int64_t s = (span.end - 1) / job.steps; job.writes && s > job.stretch(); --s) {
      const auto& passage = job.passages[job.thread_of(s)];
      loops.cross(trail, passage, later ? *later : passage), later = &passage;
    }
    const auto before = job.cursor_before(loops, span);
    loops.go_back_far(trail, later, before, span.first, span.last, job.firsts + job.thread(),
                      job.threads(), job.writes);
    if (!job.writes) job.passages[job.thread()] = {before.sums, trail};
    rate_gradient += trail.rate_gradient;
  });
  if (job.writes && job.rate_gradients)
    job.rate_gradients[job.stretch() * job.call.lines + job.line().number] = rate_gradient;
}

struct RateTotals {
  const double* parts;
  double* totals;
  int64_t lines, stretches;
};

static DIMWISE_KERNEL(1) total_rate_gradients(const __grid_constant__ RateTotals job) {
  const int64_t line = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (line >= job.lines) return;
  double total = 0;
  for (int64_t s = 0; s < job.stretches; ++s) total += job.parts[s * job.lines + line];
  job.totals[line] = total;
}

template <template <class> class SumsOf>
void walk(const VaryingEwmCall& call, const Plan& plan, Context& context) {
  constexpr int64_t kEnoughThreads = 1 << 15, kTile = Stretches<SumsOf>::kTile;
  const Axis& along = plan.along[0];
  Job<SumsOf> job{call, Layout(plan, along, plan.kept, plan.kept.faster_than(along, kInput))};
  const int64_t shortest = max(int64_t(sqrt(double(along.size))), kTile);
  job.steps = max(shortest, ceil_div(along.size, ceil_div(kEnoughThreads, call.lines)));
  job.stretches = ceil_div(along.size, job.steps);

  const auto start = [&](auto kernel) {
    launch(kernel, ceil_div(job.threads(), tuning().block_threads), 0, job, context.stream());
  };
  const auto reserve = [&]<class T>(T*& array, int64_t rows = 1) {
    array = static_cast<T*>(context.scratch(rows * job.threads() * sizeof(T)));
  };
  const bool is_cut = job.stretches > 1;
  if (is_cut) reserve(job.summaries), start(summarise_stretches<SumsOf>);
  if (!plan.has(call.kGrad)) return start(give_varying_results<SumsOf>);

  reserve(job.firsts, ceil_div(job.steps, kTile));
  job.rate_gradients = call.rate_gradients;
  if (is_cut) {
    reserve(job.passages);
    if (call.rate_gradients) reserve(job.rate_gradients);
    job.writes = false, start(give_varying_gradients<SumsOf>), job.writes = true;
  }
  start(give_varying_gradients<SumsOf>);
  if (!is_cut || !call.rate_gradients) return;
  launch(total_rate_gradients, ceil_div(call.lines, tuning().block_threads), 0,
         RateTotals{job.rate_gradients, call.rate_gradients, call.lines, job.stretches},
         context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET::varying
