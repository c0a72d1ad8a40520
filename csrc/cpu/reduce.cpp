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
    const auto is_dense = [&](Slot slot) {
      return !plan_.has(slot) || (is_native(plan_.operands[slot], reducer_.element) &&
                                  panel.steps.stride[slot] == columns &&
                                  (columns == 1 || panel.inner.stride[slot] == 1));
    };
    // Rows that need no staging, and no decisions between them, go in one tile.
    const bool together =
        is_dense(kInput) && is_dense(kSecondInput) && !reducer_.takes_words && !reducer_.can_settle;
    rows_ = together ? panel.outer : kUnitAxis;
    row_bytes_ = width * columns * reducer_.state_bytes;
    reducer_.clear(&row_states_, width * lanes);
    for (int64_t row = 0; row < panel.outer.size; row += rows_.size) {
      Box first = panel;
      first.corner.advance(panel.outer.stride, row);
      char* const own = row_states_.bytes + row * row_bytes_;
      for_lines(first, begin, end, [&](const Box& line) { return absorb_folded(line, own); });
    }

    const int64_t fold_bytes = round_up(lanes, width) * reducer_.state_bytes;
    const auto fold = [&](int64_t f) { return folds_.bytes + f * fold_bytes; };
    if (lanes % width != 0) reducer_.clear(&folds_, width * round_up(lanes, width));
    unfold(panel.outer.size, columns, fold_bytes);
    // With the rows side by side again, the merges are vectors too.
    for (int64_t half = width / 2; half > 0; half /= 2) {
      for (int64_t f = 0; f < half; ++f) {
        reducer_.merge(fold(f), fold(f + half), lanes, half * panel.steps.stride[kPosition]);
      }
    }
    memcpy(states, &folds_, fold_bytes);
  }

  // From row_states_, where a row's folds lie side by side, to a bank for each fold in folds_.
  void unfold(int64_t rows, int64_t columns, int64_t fold_bytes) {
    const int64_t width = reducer_.width, bytes = reducer_.state_bytes;
    if (width == 1) return void(memcpy(&folds_, &row_states_, fold_bytes));
    const DType word = width == kMostWidth ? DType::Float : DType::Double;
    const int64_t word_bytes = size_of(word), words = bytes / word_bytes;
    if (columns == 1) {
      for (int64_t row = 0; row < rows; row += width) {
        copy({{folds_.bytes + row * bytes, word}, width, fold_bytes / word_bytes, 1},
             {{row_states_.bytes + row * row_bytes_, word}, width, 1, width * words},
             {{}, {words, {}}, {width, {}}, {min(width, rows - row), {}}});
      }
      return;
    }
    const auto at = [&](int64_t lane) {
      return (lane & -width) * bytes + (lane & (width - 1)) * word_bytes;
    };
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t f = 0; f < width; ++f) {
        for (int64_t c = 0; c < columns; ++c) {
          char* const to = folds_.bytes + f * fold_bytes + at(row * columns + c);
          const char* const from = row_states_.bytes + row * row_bytes_ + at(f * columns + c);
          for (int64_t w = 0; w < words * kVecBytes; w += kVecBytes) {
            word_bytes == 4 ? memcpy(to + w, from + w, 4) : memcpy(to + w, from + w, 8);
          }
        }
      }
    }
  }

  // Like absorb(), these return false once there is no need to go on.
  bool absorb_folded(Box line, void* states) {
    if (reducer_.takes_words && !absorb_words(line, states)) return false;
    const int64_t width = reducer_.width;
    Box box{line.corner, {line.steps.size / width, {}}, {width, line.steps.stride}, line.inner};
    box.steps.stride.advance(line.steps.stride, width);
    if (!absorb(box, states)) return false;
    box.corner.advance(box.steps.stride, box.steps.size);
    box.steps.size = 1;
    box.outer.size = line.steps.size % width;
    return box.outer.size == 0 || absorb(box, states);
  }

  // Takes what it can from the front of a dense row.
  bool absorb_words(Box& line, void* states) {
    const View view = View::of(plan_, kInput, line);
    if (line.inner.size > 1 || view.steps != 1 || !is_native(view.operand, reducer_.element)) {
      return true;
    }
    const int64_t most = reducer_.can_settle ? kRunsBeforeSettling * kRunBytes : line.steps.size;
    while (line.steps.size >= kVecBytes) {
      const int64_t vectors = min(most, line.steps.size) / kVecBytes;
      reducer_.absorb_words(states, View::of(plan_, kInput, line).operand.data, vectors);
      line = line.slice(vectors * kVecBytes, line.steps.size);
      if (is_settled({{}, kUnitAxis, {reducer_.width, {}}, kUnitAxis}, states)) return false;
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
      absorb_tile(line.slice(first, steps), next, states);
      if ((first + steps) % stint == 0 && is_settled(line, states)) return false;
    }
    return tiling_.lines.rank() == 0 || !is_settled(line, states);  // lines may be many and short
  }

  void absorb_tile(const Box& box, const Box& next, void* states) {
    ReduceTile tile{};
    const auto read = [&](Slot slot, void* buffer, Lookahead& ahead) {
      ahead = Lookahead::of(plan_, slot, next);
      return Stager{reducer_.element, buffer}.read(View::of(plan_, slot, box), box, &ahead);
    };
    tile.values = read(kInput, &values_, tile.next);
    if (plan_.has(kSecondInput)) tile.weights = read(kSecondInput, &weights_, tile.next_weights);
    tile.lanes = box.lanes(), tile.steps = box.steps.size, tile.run = tiling_.run;
    tile.positions = {box.corner[kPosition], box.steps.stride[kPosition]};
    tile.rows = rows_, tile.row_bytes = row_bytes_;
    tile.is_first = std::exchange(is_first_, false);
    reducer_.absorb(states, tile);
  }

  const TileReducer& reducer_;
  const Plan& plan_;
  const ReduceTiling& tiling_;
  bool is_first_ = false;
  Axis rows_ = kUnitAxis;
  int64_t row_bytes_ = 0;
  Room<kStagedLanes * kColumnRun * sizeof(Complex128)> values_, weights_;
  Room<kStagedLanes * kMostStateBytes> states_;
  Room<width_of<Doubles> * kFoldedPanelLanes * kMostStateBytes> row_states_, folds_;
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
