// Reductions: shares a call's panels and parts among the threads, and writes their results.
#include "cpu/reduce/rows.h"
#include "cpu/memory/workspace.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

class Worker {
 public:
  Worker(const TileReducer& reducer, const Plan& plan, const ReduceTiling& tiling)
      : reducer_(reducer), plan_(plan), tiling_(tiling), feeder_(reducer, plan, tiling) {}

  void reduce_whole(const Box& panel) {
    summarise(panel, 0, &states_);
    finish(panel, &states_);
  }

  void summarise(const Box& panel, int64_t part, void* states) {
    const int64_t begin = tiling_.part_begin(part), end = tiling_.part_begin(part + 1);
    if (tiling_.folded) return folder_.summarise(panel, begin, end, states);
    // The first tile starts whole vectors of states, but not the lanes that pad the last one.
    const int64_t lanes = tiling_.states_for(panel.lanes());
    feeder_.is_first = lanes % reducer_.width == 0 && begin < end;
    if (!feeder_.is_first) reducer_.clear(states, panel.lanes());
    feeder_.for_lines(panel, begin, end, [&](const Box& line) {
      return feeder_.absorb(line, line.inner, states, lanes);
    });
  }

  void finish(Box panel, const void* states) {
    panel.steps = kUnitAxis;
    const void* centres = nullptr;
    if (plan_.has(kThirdInput)) {
      // Always in the buffer, where a whole vector can be read at the end.
      copy({{&feeder_.weights, reducer_.centre}, 0, panel.inner.size, 1},
           View::of(plan_, kThirdInput, panel), panel);
      centres = &feeder_.weights;
    }
    for (int k = 0; k < 3 && plan_.has(kResultSlots[k]); ++k) {
      const Stager stager{reducer_.results[k], &feeder_.values};
      const View view = View::of(plan_, kResultSlots[k], panel);
      reducer_.finish(k, stager.target(view, panel).data, states, centres, panel.lanes(),
                      tiling_.overlaps(panel.lanes()));
      stager.commit(view, panel);
    }
  }

 private:
  const TileReducer& reducer_;
  const Plan& plan_;
  const ReduceTiling& tiling_;
  TileFeeder feeder_;
  RowFolder folder_{feeder_};
  Buffer<kStagedLanes * kMostStateBytes> states_;
};

}  // namespace

void run_reducer(const TileReducer& reducer, const Plan& plan, Context& context) {
  const ReduceTiling tiling(plan, reducer, context);
  const int64_t panels = tiling.panels.count(), parts = tiling.parts;
  const int64_t lanes = tiling.panel_lanes();

  if (parts == 1) {
    const int64_t cost = reducer.width == 1 ? 4 : 1;  // of a complex number, against a real one
    return parallel_for(context, panels, cost * lanes * tiling.length * tiling.bundle.size,
                        [&](int64_t begin, int64_t end) {
                          const InWorkspace<Worker> worker(reducer, plan, tiling);
                          for (int64_t p = begin; p < end; ++p)
                            worker->reduce_whole(tiling.panels[p]);
                        });
  }

  const int64_t bytes = round_up(round_up(lanes, reducer.width) * reducer.state_bytes, kCacheLine);
  char* const scratch = static_cast<char*>(context.scratch(parts * panels * bytes));
  const auto partial = [&](int64_t part, int64_t p) {
    return scratch + (part * panels + p) * bytes;
  };
  // A part that settles its panel spares the others. There are parts only where panels are few.
  bool settled[kEnoughTasks] = {};
  parallel_for(context, parts * panels, kSmallestPart, [&](int64_t begin, int64_t end) {
    const InWorkspace<Worker> worker(reducer, plan, tiling);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t part = task / panels, p = task % panels;
      const Box panel = tiling.panels[p];
      bool* const is_settled = &settled[p % kEnoughTasks];
      if (__atomic_load_n(is_settled, __ATOMIC_RELAXED)) {
        reducer.clear(partial(part, p), panel.lanes());
        continue;
      }
      worker->summarise(panel, part, partial(part, p));
      const int64_t all = tiling.states_for(panel.lanes());
      if (reducer.can_settle && panels <= kEnoughTasks &&
          reducer.count_settled(partial(part, p), all) == all) {
        __atomic_store_n(is_settled, true, __ATOMIC_RELAXED);
      }
    }
  });
  parallel_for(context, panels, lanes * parts * 8, [&](int64_t begin, int64_t end) {
    const InWorkspace<Worker> worker(reducer, plan, tiling);
    for (int64_t p = begin; p < end; ++p) {
      const Box panel = tiling.panels[p];
      for (int64_t part = 1; part < parts; ++part) {
        reducer.merge(partial(0, p), partial(part, p), panel.lanes(), 0);
      }
      worker->finish(panel, partial(0, p));
    }
  });
}

}  // namespace dimwise::DIMWISE_TARGET
