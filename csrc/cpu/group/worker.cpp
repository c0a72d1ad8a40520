// Implements Worker, which adds the rows of sorted steps to their groups' states and moves states
// to and from memory, and Parts, which totals the pieces of long groups.
#include "cpu/group/worker.h"

#include <span>

#include "simd/load_store.h"

namespace dimwise::DIMWISE_TARGET::grouped {
namespace {

View plane(const Planes& planes, int word, const Box& box) {
  return {{const_cast<int64_t*>(planes.word[word]), DType::Int64}, box.lanes(), box.inner.size, 1};
}

View advanced(View view, int64_t words) {
  view.operand.data = static_cast<int64_t*>(view.operand.data) + words;
  return view;
}

}  // namespace

void Worker::set_panel(const Box& next) {
  constexpr int64_t kBytesAhead = 16 << 10;
  // In bytes. The hardware prefetches longer rows with less waste.
  constexpr int64_t kLongRow = 2048;
  panel = next;
  // Sorted thin rows are gathered by a loop of their own, which keeps many more loads in flight.
  const bool gathers = panel.lanes() < kVectorLanes && groups.order;
  for (int k = 0; k < loops.inputs; ++k)
    inputs_[k].bind(plan, input_slot(k), panel, plan.along, loops.element, gathers);
  rows_ = rows_in_a_tile(panel.lanes());
  tile.lanes = panel.lanes();
  const int64_t row_bytes = tile.lanes * size_of(loops.element);
  tile.ahead = row_bytes >= kLongRow ? 0 : min(kBytesAhead / row_bytes, kMostAhead);
  tile.steps = numbers_;
  tile.runs = runs_;
}

Box Worker::box_of(int64_t first, int64_t count, int64_t layer) const {
  Box box = panel;
  box.steps = {count, groups.stride};
  box.corner.advance(groups.stride, first);
  box.corner.advance(groups.layer_stride, layer);
  return box;
}

void Worker::clear(Planes& planes, int64_t count) const {
  const int64_t lanes = round_up(count * panel.lanes(), kVectorLanes);
  for (int w = 0; w < loops.words; ++w) {
    const Vec<int64_t> word(loops.empty[w]);
    for (int64_t j = 0; j < lanes; j += kVectorLanes) store(planes.word[w] + j, word);
  }
}

void Worker::load(Planes& planes, const View& from, int64_t word_stride, int64_t count) const {
  Box box = panel;
  box.steps.size = count;
  const int64_t lanes = count * box.lanes();
  for (int w = 0; w < loops.words; ++w) {
    copy(plane(planes, w, box), advanced(from, w * word_stride), box);
    std::fill_n(planes.word[w] + lanes, kVectorLanes, loops.empty[w]);
  }
}

void Worker::save(const View& to, int64_t word_stride, int64_t count) const {
  Box box = panel;
  box.steps.size = count;
  for (int w = 0; w < loops.words; ++w)
    copy(advanced(to, w * word_stride), plane(states, w, box), box);
}

void Worker::merge_from(const View& from, int64_t word_stride, int64_t count) {
  load(others, from, word_stride, count);
  loops.merge(loops, states, others, count * panel.lanes());
}

void Worker::read(const RowIndices& next) {
  steps = next;
  tile.rows = steps.count;
  for (int k = 0; k < loops.inputs; ++k) tile.inputs[k] = inputs_[k].read(steps, tile.ahead);
  if (!loops.reads_steps) return;
  const int64_t first = plan.first_position;
  for (int64_t i = 0; i < next.count; ++i) numbers_[i] = first + next[i];
  if (loops.lane != DType::Double) return;
  for (int64_t i = 0; i < next.count; ++i) numbers_[i] = bit_cast<int64_t>(double(numbers_[i]));
}

// Adds a run of dense rows that are narrower than a vector. Every kVectorLanes rows are treated as
// one wide row, whose states are then merged by halving. On return, `run` has only the rows that
// were left over.
void Worker::fold(Run& run) {
  const int64_t lanes = tile.lanes, rows = run.count / kVectorLanes;
  const int64_t row_bytes = kVectorLanes * lanes * size_of(loops.element);
  int64_t at[kMostRows / kVectorLanes];
  for (int64_t i = 0; i < rows; ++i) at[i] = i * row_bytes;
  const Run whole{0, int(rows), 0};
  RowTile wide = tile;
  wide.lanes = kVectorLanes * lanes, wide.ahead = 0, wide.runs = &whole, wide.run_count = 1;
  for (int k = 0; k < loops.inputs; ++k)
    wide.inputs[k] = {tile.inputs[k].row<char>(run.first), at, row_bytes};

  // The extra states are the padding that the merge's last vector reads.
  clear(spare, kVectorLanes + ceil_div(kVectorLanes, lanes));
  for (int w = 0; w < loops.words; ++w)
    std::copy_n(states.word[w] + run.lane, lanes, spare.word[w]);
  loops.add(loops, spare, wide);
  for (int64_t half = wide.lanes / 2; half >= lanes; half /= 2) {
    for (int w = 0; w < loops.words; ++w) {
      for (int64_t j = 0; j < half; j += kVectorLanes)
        store(others.word[w] + j, load_vec<int64_t>(spare.word[w] + half + j));
    }
    loops.merge(loops, spare, others, half);
  }
  for (int w = 0; w < loops.words; ++w)
    std::copy_n(spare.word[w], lanes, states.word[w] + run.lane);
  run.first += int(rows * kVectorLanes), run.count -= int(rows * kVectorLanes);
}

// Cuts `count` positions into runs, one for each non-empty group. `from` is the group at which the
// search starts, and is advanced for the next tile.
void Worker::find_runs(int64_t first, int64_t& from, int64_t position, int64_t count) {
  const Groups own = groups;
  const int64_t lanes = tile.lanes;
  int64_t group = from, found = 0;
  for (int64_t row = 0; row < count;) {
    const int64_t end = own.start(group + 1) - position, stop = min(end, count);
    runs_[found] = {int(row), int(stop - row), (group - first) * lanes};
    found += stop > row;
    group += end <= count;
    row = stop;
  }
  from = group;
  tile.run_count = int(found);
}

void Worker::add(int64_t first, int64_t begin, int64_t end) {
  const auto is_dense = [&](const Rows& rows) {
    return rows.pitch == tile.lanes * size_of(loops.element);
  };
  for_tiles(first, begin, end, [&] {
    if (tile.lanes < kVectorLanes &&
        std::all_of(tile.inputs, tile.inputs + loops.inputs, is_dense)) {
      int left = 0;
      for (Run run : std::span(runs_, tile.run_count)) {
        if (run.count >= loops.min_rows_to_fold) fold(run);
        runs_[left] = run, left += run.count > 0;
      }
      tile.run_count = left;
    }
    loops.add(loops, states, tile);
  });
}

Parts::Parts(const Loops& loops, const Groups& groups, const Plan& plan, Context& context)
    : tiling(loops, groups, plan),
      loops_(loops),
      groups_(groups),
      plan_(plan),
      context_(context),
      parts_(static_cast<GroupPart*>(context.scratch(tiling.parts * (sizeof(GroupPart) + 8)))),
      chosen_(reinterpret_cast<int64_t*>(parts_ + tiling.parts)) {
  for (int64_t index = 0; index < tiling.parts; ++index)
    parts_[index] = groups.part(index, tiling.length);
  const auto is_piece = [](const GroupPart& part) { return part.is_piece(); };
  if (std::none_of(parts_, parts_ + tiling.parts, is_piece)) return;

  pieces_ = static_cast<int64_t*>(
      context.scratch(tiling.panels.count() * tiling.parts * loops.words * word_stride() * 8));
  share<Worker>(is_piece, [&](Worker& worker, int64_t panel, int64_t index) {
    const GroupPart& part = parts_[index];
    worker.clear(worker.states, 1);
    worker.add(part.first, part.begin, part.end);
    worker.save(piece(panel, index, worker.panel), word_stride(), 1);
  });
}

View Parts::piece(int64_t panel, int64_t index, const Box& box) const {
  int64_t* const words = pieces_ + (panel * tiling.parts + index) * loops_.words * word_stride();
  return {{words, DType::Int64}, 0, box.inner.size, 1};
}

}  // namespace dimwise::DIMWISE_TARGET::grouped
