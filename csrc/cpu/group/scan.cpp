// Walks a scan within groups: elements go in, and each one's running result within its group comes
// out. Most groups are read once. A long group is cut into pieces and read twice: once to total
// each piece, and again to scan each piece from the total of those before it.
#include "cpu/group/worker.h"

namespace dimwise::DIMWISE_TARGET::grouped {
namespace {

class Scanner : public Worker {
 public:
  using Worker::Worker;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): Parts::share() knows the type
  void set_panel(const Box& next) {
    Worker::set_panel(next);
    for (int k = 0; k < loops.output_count; ++k)
      outputs_[k].bind(plan, output_slot(k), panel, plan.along, loops.outputs[k]);
  }

  // Scans one part of one panel.
  void scan(const Parts& parts, int64_t panel_index, int64_t index) {
    const GroupPart& part = parts[index];
    const auto piece = [&](int64_t number) { return parts.piece(panel_index, number, panel); };
    const int64_t word_stride = parts.word_stride();
    if (plan.phase == Phase::Whole) {
      tile.before = part.earlier > 0 ? &states : nullptr;
      tile.through = part.is_piece() ? &spare : nullptr;
      if (tile.before) load(states, piece(index - 1), word_stride, 1);
      if (tile.through) load(spare, piece(index), word_stride, 1);
      return scan(part.first, 1, part.begin, part.end);
    }
    // The tensor is one of several, such as a DTensor's shard, so every group starts from a carry.
    // `spare` gets the states after this part, and `states` those before it.
    tile.before = &states, tile.through = &spare;
    for_batches(part.first, part.past(), [&](int64_t first, int64_t count) {
      merge_stacked(first, count, groups.stacked + !part.is_piece());
      if (part.is_piece()) merge_from(piece(index), word_stride, 1);
      for (int w = 0; w < loops.words; ++w)
        std::copy_n(states.word[w], count * panel.lanes(), spare.word[w]);
      merge_stacked(first, count, groups.stacked);
      if (first == part.first && part.earlier > 0) merge_from(piece(index - 1), word_stride, 1);
      scan(first, count, max(groups.start(first), part.begin),
           min(groups.start(first + count), part.end));
    });
  }

  void fill(int64_t position, int64_t count, const Filler& filler) {
    steps = RowIndices::of(groups, position, count);
    for (int k = 0; k < wanted(); ++k) outputs_[k].fill(steps, k ? kNoIndex : filler);
  }

 private:
  int wanted() const { return 1 + plan.has(output_slot(1)); }

  // Sets `states` to the merge of the first `depth` states that kCarry holds for each group.
  void merge_stacked(int64_t first, int64_t count, int64_t depth) {
    clear(states, count);
    for (int64_t k = 0; k < depth; ++k)
      merge_from(per_group(kCarry, first, k * loops.words), groups.layer_stride[kCarry], count);
  }

  // Scans positions [begin, end), which lie in the groups from `first` on. tile.before and
  // tile.through have states for the first `carried` of those groups.
  void scan(int64_t first, int64_t carried, int64_t begin, int64_t end) {
    tile.cursors = &cursors_, tile.carried_lanes = carried * panel.lanes();
    int64_t last_lane = -1;
    for_tiles(first, begin, end, [&] {
      tile.continues_group = tile.runs[0].lane == last_lane;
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

// Writes the filler to positions [first, last), whose steps are in no group.
void fill_positions(const Loops& loops, const Filler& filler, const Groups& groups,
                    const Plan& plan, Context& context, const Panels& panels, int64_t first,
                    int64_t last) {
  const int64_t rows = rows_in_a_tile(lanes_of(panels)), tiles = ceil_div(last - first, rows);
  if (tiles == 0) return;
  parallel_for(context, tiles * panels.count(), kTileElements, [&](int64_t begin, int64_t end) {
    const InWorkspace<Scanner> worker(loops, groups, plan);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t position = first + task % tiles * rows;
      worker->set_panel(panels[task / tiles]);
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
  const int64_t word_stride = parts.word_stride();

  // Turn the totals of each long group's pieces into running totals. The part that ends the group
  // does this for all of its pieces.
  const auto ends_pieces = [](const GroupPart& part) {
    return !part.is_piece() && part.earlier > 1;
  };
  parts.share<Worker>(ends_pieces, [&](Worker& worker, int64_t panel, int64_t index) {
    const int64_t first = index - parts[index].earlier;
    worker.load(worker.states, parts.piece(panel, first, worker.panel), word_stride, 1);
    for (int64_t piece = first + 1; piece < index; ++piece) {
      worker.merge_from(parts.piece(panel, piece, worker.panel), word_stride, 1);
      worker.save(parts.piece(panel, piece, worker.panel), word_stride, 1);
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
