// Reductions: the walk through a call, which hands a reducer tiles of columns.
#include "cpu/reduce_tiling.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

constexpr int64_t kMostWidth = width_of<Floats>;
constexpr int64_t kRunsBeforeSettling = 8;

template <int64_t Bytes>
struct alignas(kCacheLine) Room {
  char bytes[Bytes];
};

class Worker {
 public:
  Worker(const TileReducer& reducer, const Plan& plan, const ReduceTiling& tiling)
      : reducer_(reducer), plan_(plan), tiling_(tiling) {}

  void reduce_whole(const Box& panel) {
    summarise(panel, 0, &states_);
    finish(panel, &states_);
  }

  void summarise(const Box& panel, int64_t part, void* states) {
    const int64_t begin = tiling_.part_begin(part), end = tiling_.part_begin(part + 1);
    if (tiling_.folded) return summarise_folded(panel, begin, end, states);
    // The first tile starts whole vectors of states, but not the lanes that pad the last one.
    is_first_ = panel.lanes() % reducer_.width == 0 && begin < end;
    if (!is_first_) reducer_.clear(states, panel.lanes());
    for_lines(panel, begin, end, [&](const Box& line) { return absorb(line, states); });
  }

  void finish(Box panel, const void* states) {
    panel.steps = kUnitAxis;
    const void* centres = nullptr;
    if (plan_.has(kThirdInput)) {
      // Always in the buffer, where a whole vector can be read at the end.
      copy({{&weights_, reducer_.centre}, 0, panel.inner.size, 1},
           View::of(plan_, kThirdInput, panel), panel);
      centres = &weights_;
    }
    for (int k = 0; k < 3 && plan_.has(kResultSlots[k]); ++k) {
      const Stager stager{reducer_.results[k], &values_};
      const View view = View::of(plan_, kResultSlots[k], panel);
      reducer_.finish(k, stager.target(view, panel).data, states, centres, panel.lanes());
      stager.commit(view, panel);
    }
  }

 private:
  // Elements [begin, end) of each slice, as boxes that each lie along one line, while f says so.
  template <class F>
  void for_lines(const Box& panel, int64_t begin, int64_t end, const F& f) const {
    if (tiling_.lines.rank() == 0) return void(f(panel.slice(begin, end - begin)));
    while (begin < end) {
      Box line = panel.slice(begin % panel.steps.size, end - begin);
      line.corner.advance(tiling_.lines.offsets(begin / panel.steps.size), 1);
      if (!f(line)) return;
      begin += line.steps.size;
    }
  }

  void summarise_folded(const Box& panel, int64_t begin, int64_t end, void* states) {
    const int64_t columns = panel.inner.size, width = reducer_.width, lanes = panel.lanes();
    const int64_t fold_bytes = round_up(lanes, width) * reducer_.state_bytes;
    const auto fold = [&](int64_t f) {
      return f == 0 ? static_cast<char*>(states) : folds_.bytes + f * fold_bytes;
    };
    for (int64_t f = 0; f < width; ++f) reducer_.clear(fold(f), lanes);
    for (int64_t row = 0; row < panel.outer.size; ++row) {
      Box one = panel;
      one.corner.advance(panel.outer.stride, row);
      reducer_.clear(&row_, width * columns);
      for_lines(one, begin, end, [&](const Box& line) { return absorb_folded(line); });
      for (int64_t f = 0; f < width; ++f) {
        for (int64_t c = 0; c < columns; ++c)
          move_lane(fold(f), row * columns + c, f * columns + c);
      }
    }
    // With the rows side by side again, the merges are vectors too.
    for (int64_t half = width / 2; half > 0; half /= 2) {
      for (int64_t f = 0; f < half; ++f) {
        reducer_.merge(fold(f), fold(f + half), lanes, half * panel.steps.stride[kPosition]);
      }
    }
  }

  // From row_ to another bank.
  void move_lane(char* states, int64_t to, int64_t from) const {
    const int64_t bytes = reducer_.state_bytes;
    const auto move = [&]<int Word>() {
      constexpr uint64_t kWidth = kVecBytes / Word;
      const auto at = [&](uint64_t lane) {
        return lane / kWidth * kWidth * bytes + lane % kWidth * Word;
      };
      for (int64_t w = 0; w < bytes * int64_t{kWidth}; w += kVecBytes) {
        memcpy(states + at(to) + w, row_.bytes + at(from) + w, Word);
      }
    };
    if (reducer_.width == 1)
      return void(memcpy(states + to * bytes, row_.bytes + from * bytes, bytes));
    reducer_.width == kMostWidth ? move.operator()<4>() : move.operator()<8>();
  }

  // Like absorb(), these return false once there is no need to go on.
  bool absorb_folded(Box line) {
    if (reducer_.takes_words && !absorb_words(line)) return false;
    const int64_t width = reducer_.width;
    Box box{line.corner, {line.steps.size / width, {}}, {width, line.steps.stride}, line.inner};
    box.steps.stride.advance(line.steps.stride, width);
    if (!absorb(box, &row_)) return false;
    box.corner.advance(box.steps.stride, box.steps.size);
    box.steps.size = 1;
    box.outer.size = line.steps.size % width;
    return box.outer.size == 0 || absorb(box, &row_);
  }

  // Takes what it can from the front of a dense row.
  bool absorb_words(Box& line) {
    const View view = View::of(plan_, kInput, line);
    if (line.inner.size > 1 || view.steps != 1 || !is_native(view.operand, reducer_.element)) {
      return true;
    }
    const int64_t most = reducer_.can_settle ? kRunsBeforeSettling * kRunBytes : line.steps.size;
    while (line.steps.size >= kVecBytes) {
      const int64_t vectors = min(most, line.steps.size) / kVecBytes;
      reducer_.absorb_words(&row_, View::of(plan_, kInput, line).operand.data, vectors);
      line = line.slice(vectors * kVecBytes, line.steps.size);
      if (is_settled({{}, kUnitAxis, {reducer_.width, {}}, kUnitAxis}, &row_)) return false;
    }
    return true;
  }

  // The folds of one row settle it together. Other lanes each have to settle.
  bool is_settled(const Box& box, const void* states) const {
    if (!reducer_.can_settle) return false;
    const int64_t enough = tiling_.folded && box.inner.size == 1 ? 1 : box.lanes();
    return reducer_.count_settled(states, box.lanes()) >= enough;
  }

  bool absorb(const Box& line, void* states) {
    const int64_t run = tiling_.run;
    const auto lies_ready = [&](Slot slot) {
      return !plan_.has(slot) || is_direct(reducer_.element, View::of(plan_, slot, line), line);
    };
    // What follows is a guess, which is right wherever the input is dense.
    Box following = line;
    const Axis& onward = tiling_.folded ? line.steps : line.inner;
    following.corner.advance(onward.stride, onward.size);

    // Memory that needs no staging goes in one tile, or in a few if the rest may not be needed.
    const bool direct = line.steps.size > run && lies_ready(kInput) && lies_ready(kSecondInput);
    const int64_t stint = reducer_.can_settle ? kRunsBeforeSettling * run : line.steps.size;
    const int64_t steps = direct ? stint : run;
    for (int64_t first = 0; first < line.steps.size; first += steps) {
      const bool ends = first + run >= line.steps.size;
      const Box next = ends ? following.slice(0, run) : line.slice(first + run, run);
      absorb_tile(line.slice(first, steps), Lookahead::of(plan_, kInput, next), states);
      if ((first + steps) % stint == 0 && is_settled(line, states)) return false;
    }
    return true;
  }

  void absorb_tile(const Box& box, Lookahead ahead, void* states) {
    ReduceTile tile{};
    tile.values =
        Stager{reducer_.element, &values_}.read(View::of(plan_, kInput, box), box, &ahead);
    if (plan_.has(kSecondInput)) {
      tile.weights =
          Stager{reducer_.element, &weights_}.read(View::of(plan_, kSecondInput, box), box);
    }
    tile.lanes = box.lanes(), tile.steps = box.steps.size, tile.run = tiling_.run;
    tile.positions = {box.corner[kPosition], box.steps.stride[kPosition]};
    tile.next = ahead;
    tile.is_first = std::exchange(is_first_, false);
    reducer_.absorb(states, tile);
  }

  const TileReducer& reducer_;
  const Plan& plan_;
  const ReduceTiling& tiling_;
  bool is_first_ = false;
  Room<kStagedLanes * kColumnRun * sizeof(Complex128)> values_, weights_;
  Room<kStagedLanes * kMostStateBytes> states_;
  Room<width_of<Doubles> * kWideColumns * kMostStateBytes> row_;
  Room<width_of<Doubles> * kFoldedPanelLanes * kMostStateBytes> folds_;
};

}  // namespace

void run_reducer(const TileReducer& reducer, const Plan& plan, Context& context) {
  const ReduceTiling tiling(plan, reducer, context);
  const int64_t panels = tiling.panels.count(), parts = tiling.parts;
  const int64_t lanes = tiling.panel_lanes();

  if (parts == 1) {
    return parallel_for(context, panels, lanes * tiling.length, [&](int64_t begin, int64_t end) {
      Worker worker(reducer, plan, tiling);
      for (int64_t p = begin; p < end; ++p) worker.reduce_whole(tiling.panels[p]);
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
    Worker worker(reducer, plan, tiling);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t part = task / panels, p = task % panels;
      const Box panel = tiling.panels[p];
      bool* const is_settled = &settled[p % kEnoughTasks];
      if (__atomic_load_n(is_settled, __ATOMIC_RELAXED)) {
        reducer.clear(partial(part, p), panel.lanes());
        continue;
      }
      worker.summarise(panel, part, partial(part, p));
      if (reducer.can_settle && panels <= kEnoughTasks &&
          reducer.count_settled(partial(part, p), panel.lanes()) == panel.lanes()) {
        __atomic_store_n(is_settled, true, __ATOMIC_RELAXED);
      }
    }
  });
  parallel_for(context, panels, lanes * parts * 8, [&](int64_t begin, int64_t end) {
    Worker worker(reducer, plan, tiling);
    for (int64_t p = begin; p < end; ++p) {
      const Box panel = tiling.panels[p];
      for (int64_t part = 1; part < parts; ++part) {
        reducer.merge(partial(0, p), partial(part, p), panel.lanes(), 0);
      }
      worker.finish(panel, partial(0, p));
    }
  });
}

}  // namespace dimwise::DIMWISE_TARGET
