// Worker holds one thread's states and buffers while it reduces or scans the groups of a panel.
// Parts cuts the sorted steps of a call into tasks, and shares them among the workers.
#pragma once

#include "cpu/group/tiling.h"
#include "cpu/memory/workspace.h"

namespace dimwise::DIMWISE_TARGET::grouped {

class Worker {
 public:
  Worker(const Loops& loops, const Groups& groups, const Plan& plan)
      : loops(loops), groups(groups), plan(plan) {
    inputs_[0].recast_on_reading(groups.recast);
  }

  void set_panel(const Box& next);

  // Sets the states of the first `count` groups to empty.
  void clear(Planes& planes, int64_t count) const;
  // load() reads the states of `count` groups from memory, and save() writes `states` there. In
  // memory the view's `steps` stride leads to the next group, and `word_stride` to a state's next
  // word.
  void load(Planes& planes, const View& from, int64_t word_stride, int64_t count) const;
  void save(const View& to, int64_t word_stride, int64_t count) const;
  // Loads states as load() does, and merges them into `states`.
  void merge_from(const View& from, int64_t word_stride, int64_t count);

  // Returns a view of a per-group operand that starts at group `first`.
  View per_group(Slot slot, int64_t first, int64_t layer = 0) const {
    return View::of(plan, slot, box_of(first, 1, layer));
  }
  // Calls f(first, count) on groups [first, last), in batches that fit `states`.
  template <class F>
  void for_batches(int64_t first, int64_t last, const F& f) {
    const int64_t batch = kMostLanes / panel.lanes();
    for (; first < last; first += batch) f(first, min(batch, last - first));
  }

  // Prepares `tile` and calls f() for each tile of positions [begin, end), which lie in the groups
  // from `first` on. Group `first` has its states at lane 0.
  template <class F>
  void for_tiles(int64_t first, int64_t begin, int64_t end, const F& f) {
    int64_t group = first;
    for (int64_t position = begin; position < end; position += rows_) {
      const int64_t count = min(rows_, end - position);
      find_runs(first, group, position, count);
      read(RowIndices::of(groups, position, count));
      f();
    }
  }
  void read(const RowIndices& next);
  // Adds positions [begin, end) to `states`, with groups numbered as for for_tiles().
  void add(int64_t first, int64_t begin, int64_t end);

  const Loops& loops;
  const Groups& groups;
  const Plan& plan;
  Box panel{};
  RowIndices steps{};
  ScanTile tile{};
  Planes states, others;

 protected:
  Box box_of(int64_t first, int64_t count, int64_t layer) const;
  void pad_rows(bool pads) {
    for (RowStage& input : inputs_) input.pad_on_reading(pads);
  }

  Planes spare;  // Scratch for fold(), and the storage of ScanTile::through.

 private:
  void find_runs(int64_t first, int64_t& group, int64_t position, int64_t count);
  void fold(Run& run);

  int64_t rows_ = 0;
  RowStage inputs_[3];
  Run runs_[kMostRows];
  int64_t numbers_[kMostRows];
};

// The parts of a call whose steps are sorted by group. A part is some whole groups, or one piece of
// a long group. This class holds the total of each such piece, for each panel.
class Parts {
 public:
  // Cuts the call into parts, and totals the pieces in parallel.
  Parts(const Loops& loops, const Groups& groups, const Plan& plan, Context& context);

  const GroupPart& operator[](int64_t index) const { return parts_[index]; }
  // Returns a view of a piece's total. The words of each state are word_stride() apart.
  View piece(int64_t panel, int64_t index, const Box& box) const;
  int64_t word_stride() const { return lanes_of(tiling.panels); }

  // Calls f(worker, panel, index) in parallel, for every panel and every part for which
  // wanted(part) is true. Each thread constructs its own worker, of type Kind.
  template <class Kind, class Wanted, class F>
  void share(const Wanted& wanted, const F& f) const {
    int64_t count = 0;
    for (int64_t index = 0; index < tiling.parts; ++index) {
      if (wanted(parts_[index])) chosen_[count++] = index;
    }
    const int64_t elements = min(tiling.length, groups_.work()) * lanes_of(tiling.panels);
    const int64_t panels = tiling.panels.count();
    if (count == 0) return;
    parallel_for(context_, count * panels, elements, [&](int64_t begin, int64_t end) {
      const InWorkspace<Kind> worker(loops_, groups_, plan_);
      for (int64_t task = begin; task < end; ++task) {
        worker->set_panel(tiling.panels[task % panels]);
        f(*worker, task % panels, chosen_[task / panels]);
      }
    });
  }

  const SortedTiling tiling;

 private:
  const Loops& loops_;
  const Groups& groups_;
  const Plan& plan_;
  Context& context_;
  GroupPart* parts_;
  int64_t *chosen_, *pieces_ = nullptr;
};

}  // namespace dimwise::DIMWISE_TARGET::grouped
