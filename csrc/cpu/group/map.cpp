// Walks a grouped map, such as a broadcast or a gradient. Each step's elements and its group's
// parameters go in, and one result for each element comes out. The steps are taken in their
// original order, so the labels need no sorting.
#include <atomic>

#include "cpu/group/tiling.h"
#include "cpu/memory/workspace.h"

namespace dimwise::DIMWISE_TARGET::grouped {
namespace {

constexpr int64_t kMapElements = 4096;  // The elements in a tile.
// A row is one step of a panel. Rows with fewer lanes than this are joined end to end, so that one
// call of the loop maps a whole tile. Each row then needs its own copy of its group's parameters.
constexpr int64_t kLongRow = 32;

// One thread's buffers for mapping tiles. A tile needs set_panel() and find_groups(), in either
// order, and then map(). Either setting holds until it is made again.
class Mapper {
 public:
  Mapper(const MapLoop& loop, const Filler& filler, const Groups& groups, const Plan& plan)
      : loop_(loop), filler_(filler), groups_(groups), plan_(plan) {
    // operands_ holds the parameters and then the inputs. The rows of a parameter are numbered by
    // group, and those of an input by step. Only the first input is recast for `dtype=`.
    by_group_.push({groups.count, groups.stride});
    operands_[loop.parameters].recast_on_reading(groups.recast);
  }

  void set_panel(const Box& panel) {
    lanes_ = panel.lanes();
    const bool joins = lanes_ < kLongRow;
    for (int k = 0; k < loop_.parameters; ++k) {
      operands_[k].bind(plan_, Groups::kPerGroup, panel, by_group_, loop_.lane, joins,
                        k * groups_.layer_stride[Groups::kPerGroup]);
    }
    for (int k = 0; k < loop_.inputs; ++k)
      operands_[loop_.parameters + k].bind(plan_, input_slot(k), panel, plan_.along, loop_.element,
                                           joins);
    results_.bind(plan_, kResult, panel, plan_.along, loop_.result, joins);
  }

  // Finds the group of each of the steps that map() will be given next. A negative label puts its
  // step in no group. So does a label that is too large, but the function then returns false.
  bool find_groups(int64_t first, int64_t count) {
    ungrouped_count_ = 0;
    if (!groups_.labels.data) return find_in_offsets(first, count), true;
    labels_ = read_labels(groups_, first, count, found_);
    const auto limit = uint64_t(groups_.count);
    // A label is outside [0, limit) exactly when it or limit - 1 - label is negative, so one sign
    // bit checks all the labels without a branch.
    uint64_t any_outside = 0;
    for (int64_t i = 0; i < count; ++i) any_outside |= labels_[i] | (limit - 1 - labels_[i]);
    if (int64_t(any_outside) >= 0) return true;
    bool are_valid = true;
    for (int64_t i = 0; i < count; ++i) {
      are_valid &= labels_[i] < groups_.count;
      found_[i] = uint64_t(labels_[i]) < limit ? labels_[i] : mark_ungrouped(first + i);
    }
    labels_ = found_;
    return are_valid;
  }

  // Writes the results of `count` steps from `first` on, for the current panel.
  void map(int64_t first, int64_t count) {
    const RowIndices steps{first, count}, groups{0, count, 1, labels_};
    if (groups_.count == 0) return results_.fill(steps, filler_);
    const int total = loop_.parameters + loop_.inputs;
    Rows rows[kOperands];
    for (int k = 0; k < total; ++k)
      rows[k] = operands_[k].read(k < loop_.parameters ? groups : steps);
    const Rows results = results_.target(steps);

    // Each call of the loop takes `joined` rows. Labels visit the parameters in no order that the
    // processor could predict, so with long rows and many groups they are prefetched.
    const int64_t joined = lanes_ < kLongRow ? count : 1;
    const bool fetches = joined == 1 && groups_.labels.data && groups_.count > kMostRows;
    for (int64_t i = 0; i < count; i += joined) {
      char* operands[kOperands];
      for (int k = 0; k < total; ++k) operands[k] = rows[k].row<char>(i);
      if (fetches && i + kRowsAhead < count) fetch_parameters(rows, i + kRowsAhead);
      if (loop_.reads_steps) operands[total] = number_steps(first + i, joined);
      loop_.apply(loop_.map, operands, results.row<char>(i), joined * lanes_);
    }
    results_.commit(steps);
    if (ungrouped_count_ > 0) results_.fill({0, ungrouped_count_, 1, ungrouped_steps_}, filler_);
  }

 private:
  // MapsGroups allows up to five parameters and two inputs.
  static constexpr int kOperands = 7, kRowsAhead = 3;

  void fetch_parameters(const Rows* rows, int64_t i) const {
    for (int k = 0; k < loop_.parameters; ++k) {
      for (int64_t line = 0; line < lanes_ * size_of(loop_.lane); line += kCacheLine)
        fetch(rows[k].row<char>(i), line);
    }
  }

  // Records a step that is in no group, and returns group 0 as a placeholder. map() overwrites that
  // step's results with the filler.
  int64_t mark_ungrouped(int64_t step) { return ungrouped_steps_[ungrouped_count_++] = step, 0; }

  // Does the work of find_groups() for a call that has no labels, whose groups are consecutive
  // ranges of steps. The steps before the first offset and from the last one on are in no group.
  void find_in_offsets(int64_t first, int64_t count) {
    const int64_t *const offsets = groups_.offsets, last = groups_.count;
    int64_t group = groups_.search(0, first, [&](int64_t g) { return offsets[g]; }), i = 0;
    for (; i < count && first + i < offsets[0]; ++i) found_[i] = mark_ungrouped(first + i);
    for (; i < count && group < last; ++group) {
      for (const int64_t end = min(offsets[group + 1] - first, count); i < end;)
        found_[i++] = group;
    }
    for (; i < count; ++i) found_[i] = mark_ungrouped(first + i);
    labels_ = found_;
  }

  // Returns a buffer with each step's number in all of its lanes, for a map that reads those. Such
  // a map has no inputs, so the last operand's buffer is free to borrow.
  char* number_steps(int64_t first, int64_t count) {
    auto* const numbers = reinterpret_cast<double*>(operands_[kOperands - 1].buffer());
    for (int64_t i = 0; i < count; ++i)
      std::fill_n(numbers + i * lanes_, lanes_, double(plan_.first_position + first + i));
    return reinterpret_cast<char*>(numbers);
  }

  const MapLoop& loop_;
  const Filler& filler_;
  const Groups& groups_;
  const Plan& plan_;
  Axes by_group_;
  int64_t lanes_ = 0, ungrouped_count_ = 0;
  const int64_t* labels_ = nullptr;
  int64_t found_[kMostRows], ungrouped_steps_[kMostRows];
  RowStage operands_[kOperands], results_;
};

}  // namespace

void map(const MapLoop& loop, const Filler& filler, const Groups& groups, const Plan& plan,
         Context& context) {
  // The steps of a map are independent, so a long line fills vectors by itself. Only short lines
  // are put side by side.
  constexpr int64_t kLongLine = 128;
  const Panels panels = panels_of(plan, kResult, groups.steps < kLongLine ? kLongRow : 0);
  const int64_t lanes = lanes_of(panels), rows = rows_in_a_tile(lanes, kMapElements);
  const int64_t tiles = ceil_div(groups.steps, rows), count = panels.count();

  std::atomic<bool> has_invalid_label = false;
  const int64_t elements = min(rows, groups.steps) * lanes;
  parallel_for(context, tiles * count, elements, [&](int64_t begin, int64_t end) {
    const InWorkspace<Mapper> worker(loop, filler, groups, plan);
    // The panel varies fastest, so that each tile's labels are read once, and a wide row is read
    // from end to end.
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task / count * rows, steps = min(rows, groups.steps - first);
      if (task == begin || count > 1) worker->set_panel(panels[task % count]);
      if ((task == begin || task % count == 0) && !worker->find_groups(first, steps))
        has_invalid_label = true;
      worker->map(first, steps);
    }
  });
  if (has_invalid_label) throw LabelTooLarge{};
}

}  // namespace dimwise::DIMWISE_TARGET::grouped
