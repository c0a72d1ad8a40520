// Reductions: one loop, which walks down columns with a state in each lane.
#include "core/entry_points.h"
#include "cpu/bank.h"
#include "cpu/reduce_tiling.h"
#include "math/reducers.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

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

  Worker(const Reducer& reducer, const Plan& plan, const ReduceTiling& tiling)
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
  const ReduceTiling& tiling_;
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
  const ReduceTiling tiling(plan, dtype_of<typename Reducer::Element>,
                            sizeof(Group) / States::kWidth, context);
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
