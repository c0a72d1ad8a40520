// Walks a call of windows with bounds: puts adjacent columns into vectors, builds their trees of
// totals, and shares spans of results among the threads. The spans decide the roundings, so they
// depend on the layout alone.
#include "cpu/bounded/walk.h"

#include "cpu/memory/workspace.h"
#include "cpu/threads.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

// The axis along which every operand is contiguous or constant, or -1.
int axis_of_columns(const Plan& plan, int width) {
  for (int i = 0; i < plan.kept.rank(); ++i) {
    const Axis& axis = plan.kept[i];
    bool is_adjacent = axis.size >= width;
    for (int slot = 0; slot < kSlots; ++slot)
      is_adjacent &= axis.stride[slot] == 0 || axis.stride[slot] == 1;
    if (is_adjacent) return i;
  }
  return -1;
}

class BoundedWalk {
 public:
  BoundedWalk(const BoundedLoop& loop, int columns, const StepRanges& ranges, const Plan& plan,
              Context& context)
      : tree(ranges, loop.tile), plan_(plan), context_(context), loop_(loop), rest_(plan.kept) {
    columns_ = rest_.take(loop.width > 1 ? columns : rest_.faster_than(plan.along[0], kInput));
    vectors_ = ceil_div(columns_.size, loop.width);
    if (const int64_t states = tree.nodes() * vectors_ * rest_.count(); states > 0)
      totals_ = static_cast<char*>(context.scratch(states * loop.state_bytes));
  }

  // Calls f(line, first, last) on spans of `count` items of each line, which have `steps` steps
  // each. A task takes one span of a strip of columns, which is short enough to stay in the cache.
  template <class F>
  void for_spans(int64_t count, int64_t steps, const F& f) const {
    constexpr int64_t kStripColumns = 64, kSpanElements = 1 << 13, kShortestSpan = 256, kCost = 8;
    const int64_t strips = max(columns_.size / kStripColumns, int64_t{1});
    const int64_t lanes = columns_.size / strips;
    const int64_t span = max(kSpanElements / lanes, kShortestSpan) / steps;
    const int64_t spans = ceil_div(count, span), cost = kCost * min(span, count) * steps * lanes;
    parallel_for(context_, strips * spans * rest_.count(), cost, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t strip = task % strips, first = task / strips % spans * span;
        // The last vector overlaps the one before it, and a strip has several, so one task has
        // both.
        for (int64_t v = vectors_ * strip / strips; v < vectors_ * (strip + 1) / strips; ++v)
          f(line_of(task / strips / spans, v), first, min(first + span, count));
      }
    });
  }

  const TotalsTree tree;

 private:
  BoundedLine line_of(int64_t index, int64_t vector) const {
    Offsets start = rest_.offsets(index);
    start.advance(columns_.stride, min(vector * loop_.width, columns_.size - loop_.width));
    char* const totals = totals_ + (index * vectors_ + vector) * tree.nodes() * loop_.state_bytes;
    return BoundedLine::at(plan_.operands, start, plan_.along[0].stride, columns_.stride, totals,
                           1);
  }

  const Plan& plan_;
  Context& context_;
  const BoundedLoop& loop_;
  Axes rest_;
  Axis columns_{};
  int64_t vectors_ = 0;
  char* totals_ = nullptr;
};

}  // namespace

void walk_bounded(const void* accumulator, const BoundedLoop& single,
                  const std::optional<BoundedLoop>& abreast, const StepRanges& ranges,
                  const Plan& plan, Context& context) {
  const int columns = abreast ? axis_of_columns(plan, abreast->width) : -1;
  const BoundedLoop& loop = abreast && columns >= 0 ? *abreast : single;
  const BoundedWalk walk(loop, columns, ranges, plan, context);
  for (int level = 0; level < walk.tree.levels; ++level) {
    walk.for_spans(walk.tree.nodes_in(level), TotalsTree::kFanOut,
                   [&](const BoundedLine& line, int64_t first, int64_t last) {
                     loop.total_nodes(accumulator, line, walk.tree, level, first, last);
                   });
  }
  walk.for_spans(ranges.length, 1, [&](const BoundedLine& line, int64_t first, int64_t last) {
    void* const suffixes = workspace((loop.tile + 1) * loop.state_bytes);
    loop.give_results(accumulator, line, walk.tree, ranges, first, last, suffixes);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
