// Reductions. The one loop walks down columns, with a state in each lane:
//   wide columns    are walked where they lie;
//   long rows       (and a few narrow columns) are folded into vector-wide columns, which are
//                   merged at the end;
//   short rows      are transposed, a panel of them at a time.
// With too few panels to share out, each is cut into parts whose states are merged in order.
#include "core/entry_points.h"
#include "cpu/bank.h"
#include "cpu/panels.h"
#include "cpu/stage.h"
#include "math/reducers.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

constexpr int64_t kStagedLanes = 1024;  // in a panel that needs staging, at most
constexpr int64_t kShortestFoldedRow = 192;
constexpr int64_t kFoldedPanelLanes = 64;
constexpr int64_t kColumnRun = 8;    // rows read at once; more would evict one another from L1
constexpr int64_t kRunBytes = 4096;  // a run and the one being fetched leave L1 room to spare
constexpr int64_t kEnoughTasks = 64;
constexpr int64_t kSmallestPart = 1 << 16;

// Memory is fastest a whole row at a time, so a panel is as wide as its states can be in L2.
constexpr int64_t most_lanes(int64_t state_bytes) {
  return state_bytes <= 32 ? 4096 : state_bytes <= 64 ? 2048 : kStagedLanes;
}

struct Tiling {
  Panels panels;
  Axes lines;  // the reduced axes other than the steps
  bool folded = false;
  int64_t length;  // elements in a slice
  int64_t run;     // steps absorbed at a time
  int64_t parts;

  Tiling(const Plan& plan, DType element, int64_t state_bytes, Context& context)
      : panels(plan), lines(plan.along), length(plan.along.count()) {
    panels.steps = lines.take(0);
    const Axis columns = panels.rest.take(panels.rest.faster_than(panels.steps, kInput));
    const bool wide = columns.size >= kWideColumns;
    if (!wide) prefer_long_steps(columns.size);
    const int64_t row = panels.steps.size * columns.size;

    if (wide) {
      panels.inner = columns;
      const bool direct = is_native(plan.operands[kInput], element) && columns.stride[kInput] == 1;
      panels.inner_block = min(columns.size, direct ? most_lanes(state_bytes) : kStagedLanes);
    } else if (row >= kShortestFoldedRow) {
      folded = true;
      panels.inner = columns;
      panels.inner_block = columns.size;
      panels.outer = panels.take_rows();
      panels.outer_block = clamp(kElementsPerThread / (length * columns.size), int64_t{1},
                                 kFoldedPanelLanes / columns.size);
    } else {
      panels.outer = columns;
      panels.outer_block = columns.size;
      panels.inner = panels.take_rows();
      const int64_t rows = min(kStageElements / 2 / max(row, int64_t{1}), 256 / columns.size);
      panels.inner_block = max(rows / 8 * 8, int64_t{8});
    }

    const int64_t lanes = folded ? width_of<Doubles> * columns.size : panel_lanes();
    const int64_t tile = min(kStageElements, kRunBytes / size_of(plan.operands[kInput].dtype));
    run = clamp(tile / lanes / kColumnRun * kColumnRun, kColumnRun, int64_t{kLongestRun});

    // A part is long enough for its states to weigh under 2% of the elements that they stand for.
    const int64_t shortest =
        max(kSmallestPart / panel_lanes(), 64 * state_bytes / size_of(plan.operands[kInput].dtype));
    parts = clamp(length / shortest, int64_t{1}, ceil_div(kEnoughTasks, panels.count()));
    if (wide) {
      panels.inner_block =
          strip_width(columns.size, panels.rest.count() * parts, panels.inner_block, context);
    }
  }

  int64_t panel_lanes() const {
    return min(panels.outer_block, panels.outer.size) * min(panels.inner_block, panels.inner.size);
  }

  int64_t part_begin(int64_t part) const {
    return part == parts ? length : length / parts / 64 * 64 * part;
  }

 private:
  // A few short rows of a few elements make a box too small to be worth setting up.
  void prefer_long_steps(int64_t columns) {
    if (panels.steps.size * columns * panels.rest.count() >= 32) return;
    for (int i = 0; i < lines.rank(); ++i) {
      if (lines[i].size <= panels.steps.size) continue;
      const Axis shorter = panels.steps;
      panels.steps = lines[i];
      lines[i] = shorter;
    }
  }
};

template <class Reducer>
class Worker {
  using Element = typename Reducer::Element;
  using Lane = typename Reducer::Lane;
  template <class V>
  using State = typename Reducer::template State<V>;

 public:
  using States = Bank<State, Lane>;
  static constexpr int kWidth = States::kWidth;
  static constexpr int64_t kLanes = most_lanes(sizeof(State<Lane>));

  Worker(const Reducer& reducer, const Plan& plan, const Tiling& tiling)
      : reducer_(reducer), plan_(plan), tiling_(tiling) {}

  void reduce_whole(const Box& panel) {
    summarise(panel, 0, states_);
    finish(panel, states_);
  }

  void summarise(const Box& panel, int64_t part, const States& states) {
    const int64_t begin = tiling_.part_begin(part), end = tiling_.part_begin(part + 1);
    if (tiling_.folded) return summarise_folded(panel, begin, end, states);
    states.fill(panel.lanes(), States::Group::empty());
    for_lines(panel, begin, end, [&](const Box& line) { absorb(line, states); });
  }

  void merge(int64_t lanes, const States& into, const States& from) const {
    for_lanes<Lane>(round_up(lanes, kWidth), [&]<class V>(int64_t j) {
      State<V> state = into.template get<V>(j);
      state.merge(from.template get<V>(j));
      into.template set<V>(j, state);
    });
  }

  void finish(Box panel, const States& states) {
    panel.steps = kUnitAxis;
    const auto write = [&](Slot slot, auto& stage, const auto& result_of) {
      const View view = View::of(plan_, slot, panel);
      auto* const to = stage.target(view, panel).data;
      for_lanes<Lane>(panel.lanes(), [&]<class V>(int64_t j) {
        store(to + j, result_of.template operator()<V>(states.template get<V>(j)));
      });
      stage.commit(view, panel);
    };
    const Reducer reducer = reducer_;
    write(kResult, result_,
          [&]<class V>(const State<V>& state) { return reducer.template result<V>(state); });
    if (!plan_.operands[kSecondResult].data) return;
    write(kSecondResult, second_result_,
          [&]<class V>(const State<V>& state) { return reducer.template second_result<V>(state); });
  }

 private:
  // Elements [begin, end) of each slice, as boxes that each lie along one line.
  template <class F>
  void for_lines(const Box& panel, int64_t begin, int64_t end, const F& f) const {
    if (tiling_.lines.rank() == 0) return f(panel.slice(begin, end - begin));
    while (begin < end) {
      Box line = panel.slice(begin % panel.steps.size, end - begin);
      line.corner.advance(tiling_.lines.offsets(begin / panel.steps.size), 1);
      f(line);
      begin += line.steps.size;
    }
  }

  void summarise_folded(const Box& panel, int64_t begin, int64_t end, const States& states) {
    const int64_t columns = panel.inner.size;
    for (const States& fold : folds_) fold.fill(panel.lanes(), States::Group::empty());
    for (int64_t row = 0; row < panel.outer.size; ++row) {
      Box one = panel;
      one.corner.advance(panel.outer.stride, row);
      row_.fill(kWidth * columns, States::Group::empty());
      for_lines(one, begin, end, [&](const Box& line) { absorb_folded(line); });
      for (int fold = 0; fold < kWidth; ++fold) {
        for (int64_t c = 0; c < columns; ++c) {
          folds_[fold].template set<Lane>(row * columns + c,
                                          row_.template get<Lane>(fold * columns + c));
        }
      }
    }
    // With the rows side by side again, the merges are vectors too.
    for (int half = kWidth / 2; half > 0; half /= 2) {
      for (int fold = 0; fold < half; ++fold)
        merge(panel.lanes(), folds_[fold], folds_[fold + half]);
    }
    using V = Widest<Lane>;
    for (int64_t j = 0; j < panel.lanes(); j += kWidth) {
      states.template set<V>(j, folds_[0].template get<V>(j));
    }
  }

  void absorb_folded(const Box& line) {
    Box box{line.corner, {line.steps.size / kWidth, {}}, {kWidth, line.steps.stride}, line.inner};
    box.steps.stride.advance(line.steps.stride, kWidth);
    absorb(box, row_);
    box.corner.advance(box.steps.stride, box.steps.size);
    box.steps.size = 1;
    box.outer.size = line.steps.size % kWidth;
    if (box.outer.size > 0) absorb(box, row_);
  }

  void absorb(const Box& line, const States& states) {
    const int64_t run = tiling_.run;
    const View whole = View::of(plan_, kInput, line);
    if (line.steps.size > run && is_direct<Element>(whole, line)) {
      const Box next = line.slice(run, run);
      return absorb_tile(input_.read(whole, line), line, states,
                         Lookahead::of(View::of(plan_, kInput, next), next));
    }
    // What follows is a guess, which is right wherever the input is dense.
    Box following = line;
    const Axis& onward = tiling_.folded ? line.steps : line.inner;
    following.corner.advance(onward.stride, onward.size);
    line.for_tiles(run, following, [&](const Box& box, const Box& next) {
      Lookahead ahead = Lookahead::of(View::of(plan_, kInput, next), next);
      const Tile<const Element> tile = input_.read(View::of(plan_, kInput, box), box, &ahead);
      absorb_tile(tile, box, states, ahead);
    });
  }

  DIMWISE_HOT_LOOP void absorb_tile(Tile<const Element> tile, const Box& box, States states,
                                    const Lookahead& next) const {
    for (int64_t first = 0; first < box.steps.size; first += tiling_.run) {
      const int length = int(min(tiling_.run, box.steps.size - first));
      Lookahead ahead = next.moved(first * tile.pitch * int64_t{sizeof(Element)});
      const Element* const data = tile.data + first * tile.pitch;
      for_lanes<Lane>(box.lanes(), [&]<class V>(int64_t j) {
        State<V> state = states.template get<V>(j);
        state.absorb(
            length, [&](int i) { return load<V>(data + j + i * tile.pitch); },
            [&] { ahead.keep_pace<kElementsPerTick * width_of<V> * sizeof(Element)>(0); });
        states.template set<V>(j, state);
      });
    }
  }

  const Reducer& reducer_;
  const Plan& plan_;
  const Tiling& tiling_;
  Stage<Element, kStagedLanes * kColumnRun> input_;
  Stage<typename Reducer::Result, kLanes> result_;
  Stage<typename Reducer::SecondResult, kLanes> second_result_;
  LocalBank<State, Lane, kLanes> states_;
  LocalBank<State, Lane, kWidth * kWideColumns> row_;
  LocalBank<State, Lane, kFoldedPanelLanes> folds_[kWidth];
};

template <class Reducer>
void run_reducer(const Reducer& reducer, const Plan& plan, Context& context) {
  using States = typename Worker<Reducer>::States;
  using Group = typename States::Group;
  const Tiling tiling(plan, dtype_of<typename Reducer::Element>, sizeof(Group) / States::kWidth,
                      context);
  const int64_t panels = tiling.panels.count(), parts = tiling.parts;
  const int64_t lanes = tiling.panel_lanes();

  if (parts == 1) {
    return parallel_for(context, panels, lanes * tiling.length, [&](int64_t begin, int64_t end) {
      Worker<Reducer> worker(reducer, plan, tiling);
      for (int64_t p = begin; p < end; ++p) worker.reduce_whole(tiling.panels[p]);
    });
  }

  const int64_t groups = ceil_div(lanes, States::kWidth);
  auto* const scratch =
      static_cast<Group*>(context.scratch(parts * panels * groups * sizeof(Group)));
  const auto partial = [&](int64_t part, int64_t panel) {
    return States(scratch + (part * panels + panel) * groups);
  };
  parallel_for(context, parts * panels, kSmallestPart, [&](int64_t begin, int64_t end) {
    Worker<Reducer> worker(reducer, plan, tiling);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t part = task / panels, p = task % panels;
      worker.summarise(tiling.panels[p], part, partial(part, p));
    }
  });
  parallel_for(context, panels, lanes * parts * 8, [&](int64_t begin, int64_t end) {
    Worker<Reducer> worker(reducer, plan, tiling);
    for (int64_t p = begin; p < end; ++p) {
      const Box panel = tiling.panels[p];
      for (int64_t part = 1; part < parts; ++part) {
        worker.merge(panel.lanes(), partial(0, p), partial(part, p));
      }
      worker.finish(panel, partial(0, p));
    }
  });
}

}  // namespace

void reduce(const ReduceCall& call, const Plan& plan, Context& context) {
  with_reducer(call, plan, [&](const auto& reducer) { run_reducer(reducer, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
