// Shares a varying ewm among the CPU's threads. A task takes some whole groups of a panel of lines,
// and goes through them a tile of steps at a time. No group is cut, so no state is ever merged.
#pragma once

#include "cpu/memory/workspace.h"
#include "cpu/threads.h"
#include "ops/varying_ewm/loops.h"

namespace dimwise::DIMWISE_TARGET::varying {

// The lines of one task: a few vectors, or one line.
struct Panel {
  static constexpr int kMostVectors = 8;

  Line lines[kMostVectors];
  int count;
  int64_t first, last;     // It takes the groups that begin among these steps.
  double* rate_gradients;  // its own part of them, with one for each line of the call
};

template <template <class> class Sums, class V>
class PanelLoops {
 public:
  static void run(const VaryingEwmCall& call, const Panel& panel) {
    V rate_gradients[Panel::kMostVectors]{};
    for_spans_of(call.segments, panel.first, panel.last, [&](const GroupSpan& span) {
      if (span.begin < panel.first) return;
      if (!span.is_group) {
        for (int v = 0; v < panel.count; ++v) fill(call, panel.lines[v], span);
      } else if (panel.lines[0].grad.data) {
        give_gradients(call, panel, span, rate_gradients);
      } else {
        give_results(call, panel, span);
      }
    });
    for (int v = 0; panel.rate_gradients && v < panel.count; ++v) {
      const Line& line = panel.lines[v];
      scatter_lanes(panel.rate_gradients + line.number, line.next_lane, rate_gradients[v]);
    }
  }

 private:
  using Own = Loops<Sums, V>;
  using Cursor = typename Own::Cursor;
  using Record = typename Own::Record;
  using Trail = typename Own::Trail;
  static constexpr int kTile = Own::kTile;

  DIMWISE_HOT_LOOP static void fill(const VaryingEwmCall& call, const Line& line,
                                    const GroupSpan& span) {
    Own(call, line).give_nothing(span.begin, span.end);
  }

  DIMWISE_HOT_LOOP static void give_results(const VaryingEwmCall& call, const Panel& panel,
                                            const GroupSpan span) {
    Cursor cursors[Panel::kMostVectors];
    // Several vectors take turns, so that they share the cache lines of a row.
    const int64_t turn = panel.count > 1 ? kTile : span.end - span.begin;
    for (int64_t begin = span.begin; begin < span.end; begin += turn) {
      const int64_t end = min(begin + turn, span.end);
      for (int v = 0; v < panel.count; ++v) {
        const Own loops(call, panel.lines[v]);
        Cursor cursor = begin == span.begin ? loops.first_cursor() : cursors[v];
        for (int64_t k = begin; k < end; k += kTile)
          loops.give_results(cursor, k, min(k + kTile, end));
        end == span.end ? loops.leave(cursor) : void(cursors[v] = cursor);
      }
    }
  }

  DIMWISE_HOT_LOOP static void give_gradients(const VaryingEwmCall& call, const Panel& panel,
                                              const GroupSpan span, V* rate_gradients) {
    const int64_t tiles = ceil_div(span.end - span.begin, kTile);
    auto* const records = static_cast<Record*>(
        workspace((kTile + 1) * sizeof(Record) + tiles * panel.count * sizeof(Cursor)));
    auto* const firsts = reinterpret_cast<Cursor*>(records + kTile + 1);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t begin = span.begin + tile * kTile;
      for (int v = 0; v < panel.count; ++v) {
        const Own loops(call, panel.lines[v]);
        Cursor cursor = tile == 0 ? loops.first_cursor() : firsts[(tile - 1) * panel.count + v];
        if (tile > 0) loops.skip(cursor, begin - kTile, begin);
        firsts[tile * panel.count + v] = cursor;
      }
    }
    Trail trails[Panel::kMostVectors];
    for (int64_t tile = tiles - 1; tile >= 0; --tile) {
      const int64_t begin = span.begin + tile * kTile, end = min(begin + kTile, span.end);
      for (int v = 0; v < panel.count; ++v) {
        Trail trail = trails[v];
        Own(call, panel.lines[v], -kTile)
            .go_back(trail, firsts[tile * panel.count + v], begin, end, records, true);
        trails[v] = trail;
      }
    }
    for (int v = 0; v < panel.count; ++v)
      rate_gradients[v] = rate_gradients[v] + trails[v].rate_gradient;
  }
};

using PanelFunction = void (*)(const VaryingEwmCall&, const Panel&);

inline void walk(const VaryingEwmCall& call, const Plan& plan, Context& context,
                 PanelFunction of_a_line, PanelFunction of_vectors) {
  constexpr int64_t kWidth = width_of<Doubles>, kStepsOfAPart = 1 << 13, kCost = 8;
  Axes rest = plan.kept;
  int wide = 0;
  while (wide < rest.rank() && rest[wide].size < kWidth) ++wide;
  const Axis lanes = rest.take(wide < rest.rank() ? wide : -1);
  const int64_t vectors = lanes.size / kWidth, length = call.segments.length;
  const bool are_columns = spacing(lanes, kInput) < spacing(plan.along[0], kInput) || length == 1;
  // Even a few columns are cut into several panels, for the threads.
  const int64_t width = are_columns ? clamp<int64_t>(vectors / 4, 1, Panel::kMostVectors) : 1;
  const int64_t full = ceil_div(vectors, width), panels = full + lanes.size % kWidth;
  const int64_t steps = call.segments.offsets ? kStepsOfAPart : length;
  const int64_t parts = ceil_div(length, steps);
  const int64_t bytes = parts * call.lines * int64_t{sizeof(double)};
  double* const partials =
      call.rate_gradients ? static_cast<double*>(context.scratch(bytes)) : nullptr;

  const int64_t cost = kCost * min(steps, length) * min(lanes.size, width * kWidth);
  parallel_for(context, panels * parts * rest.count(), cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t index = task % panels, part = task / panels % parts;
      Panel panel;
      panel.count = index < full ? int(min(width, vectors - index * width)) : 1;
      panel.first = part * steps, panel.last = min(panel.first + steps, length);
      panel.rate_gradients = partials ? partials + part * call.lines : nullptr;
      Offsets start = rest.offsets(task / panels / parts);
      start.advance(lanes.stride,
                    index < full ? index * width * kWidth : vectors * kWidth + index - full);
      for (int v = 0; v < panel.count; ++v, start.advance(lanes.stride, kWidth))
        panel.lines[v] = Line::at(call, plan.operands, start, plan.along[0].stride, lanes.stride);
      (index < full ? of_vectors : of_a_line)(call, panel);
    }
    trim_workspace();
  });
  for (int64_t line = 0; partials && line < call.lines; ++line) {
    call.rate_gradients[line] = 0;
    for (int64_t part = 0; part < parts; ++part)
      call.rate_gradients[line] += partials[part * call.lines + line];
  }
}

template <template <class> class Sums>
void walk(const VaryingEwmCall& call, const Plan& plan, Context& context) {
  walk(call, plan, context, PanelLoops<Sums, double>::run, PanelLoops<Sums, Doubles>::run);
}

}  // namespace dimwise::DIMWISE_TARGET::varying
