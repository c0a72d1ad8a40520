// The walk of a scan within groups. Only a long group is read twice: once for the totals of its
// pieces, and then from the total before each.
#include "cpu/group/worker.h"

namespace dimwise::DIMWISE_TARGET::grouped {
namespace {

class Scanner : public Worker {
 public:
  using Worker::Worker;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): Parts::share() knows the type
  void turn_to(const Box& next) {
    Worker::turn_to(next);
    for (int k = 0; k < loops.output_count; ++k)
      outputs_[k].aim(plan, output_slot(k), panel, plan.along, loops.outputs[k]);
  }

  void scan(const Parts& parts, int64_t panel_index, int64_t index) {
    const GroupPart& part = parts[index];
    const auto piece = [&](int64_t number) { return parts.piece(panel_index, number, panel); };
    const int64_t apart = parts.words_apart();
    if (plan.phase == Phase::Whole) {
      tile.before = part.earlier > 0 ? &states : nullptr;
      tile.through = part.is_piece() ? &spare : nullptr;
      if (tile.before) load(states, piece(index - 1), apart, 1);
      if (tile.through) load(spare, piece(index), apart, 1);
      return scan(part.first, 1, part.begin, part.end);
    }
    tile.before = &states, tile.through = &spare;
    for_batches(part.first, part.past(), [&](int64_t first, int64_t count) {
      merge_stacked(first, count, groups.stacked + !part.is_piece());
      if (part.is_piece()) take_in(piece(index), apart, 1);
      for (int w = 0; w < loops.words; ++w)
        std::copy_n(states.word[w], count * panel.lanes(), spare.word[w]);
      merge_stacked(first, count, groups.stacked);
      if (first == part.first && part.earlier > 0) take_in(piece(index - 1), apart, 1);
      scan(first, count, max(groups.start(first), part.begin),
           min(groups.start(first + count), part.end));
    });
  }

  void fill(int64_t position, int64_t count, const Filler& filler) {
    steps = Picks::of(groups, position, count);
    for (int k = 0; k < wanted(); ++k) outputs_[k].fill(steps, k ? kNoIndex : filler);
  }

 private:
  int wanted() const { return 1 + plan.has(output_slot(1)); }

  // Makes `states` those of the first `depth` parts of the tensor.
  void merge_stacked(int64_t first, int64_t count, int64_t depth) {
    clear(states, count);
    for (int64_t k = 0; k < depth; ++k)
      take_in(per_group(kCarry, first, k * loops.words), groups.layer_stride[kCarry], count);
  }

  // Positions of the groups from `first` on, of which the tile has states for `carried`.
  void scan(int64_t first, int64_t carried, int64_t begin, int64_t end) {
    tile.cursors = &cursors_, tile.carried_lanes = carried * panel.lanes();
    int64_t last_lane = -1;
    for_tiles(first, begin, end, [&] {
      tile.goes_on = tile.runs[0].lane == last_lane;
      last_lane = tile.runs[tile.run_count - 1].lane;
      for (int k = 0; k < loops.output_count; ++k) tile.outputs[k] = outputs_[k].target(steps);
      tile.is_one_line = tile.lanes == 1 && tile.inputs[0].pitch == size_of(loops.element) &&
                         tile.outputs[0].pitch == size_of(loops.outputs[0]);
      loops.scan(loops, tile);
      for (int k = 0; k < wanted(); ++k) outputs_[k].commit(steps);
    });
  }

  RowStage outputs_[2];
  Planes cursors_;
};

void fill_positions(const Loops& loops, const Filler& filler, const Groups& groups,
                    const Plan& plan, Context& context, const Panels& panels, int64_t first,
                    int64_t last) {
  const int64_t rows = rows_in_a_tile(lanes_of(panels)), tiles = ceil_div(last - first, rows);
  if (tiles == 0) return;
  parallel_for(context, tiles * panels.count(), kTileElements, [&](int64_t begin, int64_t end) {
    const InWorkspace<Scanner> worker(loops, groups, plan);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t position = first + task % tiles * rows;
      worker->turn_to(panels[task / tiles]);
      worker->fill(position, min(rows, last - position), filler);
    }
  });
}

}  // namespace

void scan(const Loops& loops, const Filler& filler, const Groups& groups, const Plan& plan,
          Context& context) {
  if (plan.phase == Phase::Measure || plan.phase == Phase::Summarise)
    return reduce(loops, groups, plan, context);
  const Parts parts(loops, groups, plan, context);
  const int64_t apart = parts.words_apart();

  // Each piece's total becomes that of its group so far.
  const auto ends_pieces = [](const GroupPart& part) {
    return !part.is_piece() && part.earlier > 1;
  };
  parts.share<Worker>(ends_pieces, [&](Worker& worker, int64_t panel, int64_t index) {
    const int64_t first = index - parts[index].earlier;
    worker.load(worker.states, parts.piece(panel, first, worker.panel), apart, 1);
    for (int64_t piece = first + 1; piece < index; ++piece) {
      worker.take_in(parts.piece(panel, piece, worker.panel), apart, 1);
      worker.save(parts.piece(panel, piece, worker.panel), apart, 1);
    }
  });

  const auto has_steps = [](const GroupPart& part) { return part.begin < part.end; };
  parts.share<Scanner>(has_steps, [&](Scanner& worker, int64_t panel, int64_t index) {
    worker.scan(parts, panel, index);
  });

  const Panels& panels = parts.tiling.panels;
  fill_positions(loops, filler, groups, plan, context, panels, 0, groups.start(0));
  fill_positions(loops, filler, groups, plan, context, panels, groups.start(groups.count),
                 groups.steps);
}

}  // namespace dimwise::DIMWISE_TARGET::grouped
