// What one thread holds while it reduces or scans the groups of a panel.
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

  void turn_to(const Box& next);

  // Empties the states of so many groups.
  void clear(Planes& planes, int64_t count) const;
  // The states of `count` groups, to or from memory. Those of a group follow at `from.steps`, and
  // the words of one at `apart`.
  void load(Planes& planes, const View& from, int64_t apart, int64_t count) const;
  void save(const View& to, int64_t apart, int64_t count) const;
  // Merges such states into `states`.
  void take_in(const View& from, int64_t apart, int64_t count);

  // Where `slot` has the groups from `first` on.
  View per_group(Slot slot, int64_t first, int64_t layer = 0) const {
    return View::of(plan, slot, box_of(first, 1, layer));
  }
  // Calls f(first, count) on as many of groups [first, last) at a time as `states` holds.
  template <class F>
  void for_batches(int64_t first, int64_t last, const F& f) {
    const int64_t batch = kMostLanes / panel.lanes();
    for (; first < last; first += batch) f(first, min(batch, last - first));
  }

  // Calls f() for each tile of positions [begin, end), which lie in groups from `first` on. Its
  // runs are numbered from that group.
  template <class F>
  void for_tiles(int64_t first, int64_t begin, int64_t end, const F& f) {
    int64_t group = first;
    for (int64_t position = begin; position < end; position += rows_) {
      const int64_t count = min(rows_, end - position);
      find_runs(first, group, position, count);
      read(Picks::of(groups, position, count));
      f();
    }
  }
  void read(const Picks& next);
  // Adds such positions to `states`.
  void add(int64_t first, int64_t begin, int64_t end);

  const Loops& loops;
  const Groups& groups;
  const Plan& plan;
  Box panel{};
  Picks steps{};
  ScanTile tile{};
  Planes states, others;

 protected:
  Box box_of(int64_t first, int64_t count, int64_t layer) const;

  Planes spare;  // add()'s scratch, and a scan's `through`

 private:
  void find_runs(int64_t first, int64_t& group, int64_t position, int64_t count);
  void fold(Run& run);

  int64_t rows_ = 0;
  RowStage inputs_[3];
  Run runs_[kMostRows];
  int64_t numbers_[kMostRows];
};

// The parts of a sorted call, with a state for each piece of a long group in each panel.
class Parts {
 public:
  // Adds up the pieces.
  Parts(const Loops& loops, const Groups& groups, const Plan& plan, Context& context);

  const GroupPart& operator[](int64_t index) const { return parts_[index]; }
  // Its words are words_apart().
  View piece(int64_t panel, int64_t index, const Box& box) const;
  int64_t words_apart() const { return lanes_of(tiling.panels); }

  // Shares the parts that are `wanted` among the threads, which each make a Kind of Worker, and
  // call f(worker, panel, index).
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
        worker->turn_to(tiling.panels[task % panels]);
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
