// Walks a scan within groups: elements go in, and each one's running result within its group comes
// out. Most groups are read once. A long group is cut into pieces and read twice: once to total
// each piece, and again to scan each piece from the total of those before it.
#include "cpu/group/worker.h"

namespace dimwise::DIMWISE_TARGET::grouped {
namespace {

// A Worker that also has buffers for the results, and the cursors that pass from tile to tile.
class Scanner : public Worker {
 public:
  using Worker::Worker;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): Parts::share() knows the type
  void set_panel(const Box& next) {
    Worker::set_panel(next);
    for (int k = 0; k < loops.output_count; ++k)
      outputs_[k].bind(plan, output_slot(k), panel, plan.along, loops.outputs[k]);
  }

  // Scans one part of one panel. By now, the state stored for each piece covers its group from the
  // first piece up to and including that one.
  //
  // A group's scan starts from `tile.before`. `tile.through` is the state from which a later piece
  // or shard will go on. A sum of non-negative terms caps its results at that, so that rounding
  // cannot make it decrease across the cut.
  void scan(const Parts& parts, int64_t panel_index, int64_t index) {
    const GroupPart& part = parts[index];
    const auto piece = [&](int64_t number) { return parts.piece(panel_index, number, panel); };
    const int64_t word_stride = parts.word_stride();
    if (plan.phase == Phase::Whole) {
      // Only the part's first group can have begun in earlier parts, and only a piece goes on
      // later.
      tile.before = part.earlier > 0 ? &states : nullptr;
      tile.through = part.is_piece() ? &spare : nullptr;
      if (tile.before) load(states, piece(index - 1), word_stride, 1);
      if (tile.through) load(spare, piece(index), word_stride, 1);
      return scan(part.first, 1, part.begin, part.end);
    }
    // This is Phase::Finish: the tensor is one shard of a longer one, so every group starts from a
    // carry. kCarry holds a group's states in the `stacked` earlier shards, and then its state in
    // this shard. The state through a group that ends in this part includes all of this shard,
    // while that through a piece includes only the pieces so far. It is built first, and copied to
    // `spare`. `states` then gets the state before the part.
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

  // Writes the filler, and -1 as the index, for `count` steps that are in no group.
  void fill(int64_t position, int64_t count, const Filler& filler) {
    steps = RowIndices::of(groups, position, count);
    for (int k = 0; k < stored_outputs(); ++k) outputs_[k].fill(steps, k ? kNoIndex : filler);
  }

 private:
  // The number of outputs that the call has tensors for. The loop may compute indices that the call
  // does not want, and those are never committed.
  int stored_outputs() const { return 1 + plan.has(output_slot(1)); }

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
      // A run's `lane` says where its group's states lie, so equal lanes mean the same group.
      tile.continues_group = tile.runs[0].lane == last_lane;
      last_lane = tile.runs[tile.run_count - 1].lane;
      for (int k = 0; k < loops.output_count; ++k) tile.outputs[k] = outputs_[k].target(steps);
      tile.is_one_line = tile.lanes == 1 && tile.inputs[0].pitch == size_of(loops.element) &&
                         tile.outputs[0].pitch == size_of(loops.outputs[0]);
      loops.scan(loops, tile);
      for (int k = 0; k < stored_outputs(); ++k) outputs_[k].commit(steps);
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
  // The state of a whole shard is the same for a scan as for a reduction.
  if (plan.phase == Phase::Measure || plan.phase == Phase::Summarise)
    return reduce(loops, groups, plan, context);
  const Parts parts(loops, groups, plan, context);
  const int64_t word_stride = parts.word_stride();

  // Constructing `parts` has totalled each piece of a long group. Turn those totals into running
  // totals. The part that ends the group does this for all of its pieces, if there are several.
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

  // The steps that are in no group lie before the first group or after the last.
  const Panels& panels = parts.tiling.panels;
  fill_positions(loops, filler, groups, plan, context, panels, 0, groups.start(0));
  fill_positions(loops, filler, groups, plan, context, panels, groups.start(groups.count),
                 groups.steps);
}

}  // namespace dimwise::DIMWISE_TARGET::grouped
