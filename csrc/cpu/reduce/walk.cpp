// Walks a reduction: takes an accumulator's loops and a plan, shares the panels and parts among the
// threads, and writes each slice's results or saved state.
#include <bit>

#include "cpu/memory/workspace.h"
#include "cpu/reduce/rows.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

// Costs relative to adding one real element. Complex elements count as slow too.
constexpr int64_t kSlowCost = 4, kMergeCost = 8;

// The usual size is given as a constant, so that it takes one move and no call.
DIMWISE_INLINE void copy_word(char* to, const char* from, int64_t bytes) {
  bytes == 8 ? memcpy(to, from, 8) : memcpy(to, from, bytes);
}

// The axes of an expanded input on which no element changes. They are taken out of the plan, so
// that each element is read once.
struct Repeats {
  Axis slices = kUnitAxis;  // The results are copied along this one.
  int64_t steps = 1;        // A slice's state is merged with itself, to count this many times.

  explicit Repeats(Plan& plan) {
    if (plan.phase == Phase::Whole) slices = plan.kept.take(longest(plan.kept));
    const int along = longest(plan.along);
    if (along < 0 || reads_states(plan)) return;
    // It takes up to two merges for each doubling, which a few short steps would not repay.
    constexpr int64_t kEnough = 32;
    if (plan.along.count() < kEnough) return;
    steps = plan.along.take(along).size;
    if (plan.along.rank() == 0) plan.along.push(kUnitAxis);
  }

  static int longest(const Axes& axes) {
    int found = -1;
    for (int i = 0; i < axes.rank(); ++i) {
      const Offsets& stride = axes[i].stride;
      if (stride[kInput] == 0 && stride[kSecondInput] == 0 && stride[kExtraInput] == 0 &&
          axes[i].size > (found < 0 ? 1 : axes[found].size))
        found = i;
    }
    return found;
  }
};

class Worker {
 public:
  Worker(const TileLoops& loops, const Plan& plan, const ReduceTiling& tiling,
         const Repeats& repeats)
      : loops_(loops),
        plan_(plan),
        tiling_(tiling),
        repeats_(repeats),
        feeder_(loops, plan, tiling) {}

  void reduce_whole(const Box& panel) {
    reads_states(plan_) ? merge_saved(panel) : summarise(panel, 0, &states_);
    finish(panel, &states_);
  }

  void summarise(const Box& panel, int64_t part, void* states) {
    const int64_t begin = tiling_.part_begin(part), end = tiling_.part_begin(part + 1);
    if (tiling_.folded) return folder_.summarise(panel, begin, end, states);
    // A first tile initialises the states of the lanes that it has. If the last vector has padding
    // lanes, or there are no steps, the states have to be cleared beforehand.
    const int64_t lanes = tiling_.states_for(panel.lanes());
    feeder_.is_first = lanes % loops_.width == 0 && begin < end;
    if (!feeder_.is_first) loops_.clear(states, panel.lanes());
    feeder_.for_lines(panel, begin, end, [&](const Box& line) {
      return feeder_.add(line, line.inner, states, lanes);
    });
  }

  void finish(Box panel, void* states) {
    panel.steps = kUnitAxis;
    if (repeats_.steps > 1) repeat(states, panel.lanes());
    if (plan_.phase == Phase::Summarise || plan_.phase == Phase::Merge) {
      return for_saved_words(panel, kResult, states, [](char* held, char* saved, int64_t bytes) {
        copy_word(saved, held, bytes);
      });
    }
    const void* slice_inputs = nullptr;
    if (loops_.takes_slice_input && plan_.has(kExtraInput)) {
      // These are always copied to a buffer, where reading a whole last vector is safe.
      copy({{&feeder_.weights, loops_.slice_input}, 0, panel.inner.size, 1},
           View::of(plan_, kExtraInput, panel), panel);
      slice_inputs = &feeder_.weights;
    }
    Box copies = panel;
    copies.steps = repeats_.slices, copies = copies.slice(1, repeats_.slices.size);
    const auto write = [&](int k, const Operand& operand, Slot slot) {
      const Stager stager{loops_.outputs[k], &feeder_.values};
      const View view = View::of(operand, slot, panel);
      loops_.finish(k, stager.target(view, panel).data, states, slice_inputs, panel.lanes(),
                    tiling_.overlaps(panel.lanes()));
      stager.commit(view, panel);
      if (copies.steps.size > 0) copy(View::of(operand, slot, copies), view, copies);
    };
    for (int k = 0; k < loops_.output_count && plan_.has(output_slot(k)); ++k)
      write(k, plan_.operands[output_slot(k)], output_slot(k));
    for (int k = 0; plan_.parameters && k < kMostParameters; ++k) {
      if (const Operand& statistic = plan_.parameters[k].operand; statistic.data)
        write(k, statistic, kResult);
    }
  }

 private:
  // Goes through the binary digits of the count, doubling for each and adding once for a 1.
  void repeat(void* states, int64_t lanes) {
    const auto count = uint64_t(repeats_.steps);
    memcpy(&loaded_, states, round_up(lanes, loops_.width) * loops_.state_bytes);
    for (uint64_t digit = std::bit_floor(count) / 2; digit > 0; digit /= 2) {
      loops_.merge(states, states, lanes, 0);
      if (count & digit) loops_.merge(states, &loaded_, lanes, 0);
    }
  }

  // Sets states_ to the merge of the saved states that the input has along the panel's steps.
  void merge_saved(const Box& panel) {
    const auto load = [&](int64_t step, void* states) {
      loops_.clear(states, panel.lanes());
      if (step >= panel.steps.size) return;
      for_saved_words(
          panel.slice(step, 1), kInput, states,
          [](char* held, char* saved, int64_t bytes) { copy_word(held, saved, bytes); });
    };
    load(0, &states_);
    for (int64_t step = 1; step < panel.steps.size; ++step) {
      load(step, &loaded_);
      loops_.merge(&states_, &loaded_, panel.lanes(), 0);
    }
  }

  // Calls f(address in the StateArray, address in the operand, bytes) for each word of each lane's
  // state.
  template <class F>
  void for_saved_words(const Box& panel, Slot slot, void* states, const F& f) const {
    const int64_t width = loops_.width, lanes = panel.lanes(), count = tiling_.states_for(lanes);
    const int64_t word = width == 1 ? loops_.saved_bytes : kVecBytes / width;
    for (int64_t s = 0; s < count; ++s) {
      // The states of an overlapping last vector belong to earlier lanes.
      const int64_t lane = s < (lanes & -width) ? s : s - (count - lanes);
      char* held =
          static_cast<char*>(states) + (s & -width) * loops_.state_bytes + s % width * word;
      char* const saved = reinterpret_cast<char*>(saved_state_of(plan_, slot, panel, lane));
      for (int64_t b = 0; b < loops_.saved_bytes; b += word, held += kVecBytes)
        f(held, saved + b, word);
    }
  }

  const TileLoops& loops_;
  const Plan& plan_;
  const ReduceTiling& tiling_;
  const Repeats& repeats_;
  TileFeeder feeder_;
  RowFolder folder_{feeder_};
  Buffer<kStagedLanes * kMostStateBytes> states_, loaded_;
};

}  // namespace

void walk(const TileLoops& loops, const Plan& given, Context& context) {
  Plan plan = given;
  const Repeats repeats(plan);
  const ReduceTiling tiling(plan, loops, context);
  const int64_t panels = tiling.panels.count(), parts = tiling.parts;
  const int64_t lanes = tiling.panel_lanes();

  if (parts == 1) {
    const int64_t cost =
        (has_imaginary_part(loops.element) ? kSlowCost : 1) * (loops.is_slow ? kSlowCost : 1);
    const int64_t work = tiling.length * tiling.bundle.size + repeats.slices.size - 1 +
                         kMergeCost * (int64_t(std::bit_width(uint64_t(repeats.steps))) - 1);
    return parallel_for(context, panels, cost * lanes * work, [&](int64_t begin, int64_t end) {
      const InWorkspace<Worker> worker(loops, plan, tiling, repeats);
      for (int64_t p = begin; p < end; ++p) worker->reduce_whole(tiling.panels[p]);
    });
  }

  const int64_t bytes = round_up(round_up(lanes, loops.width) * loops.state_bytes, kCacheLine);
  char* const scratch = static_cast<char*>(context.scratch(parts * panels * bytes));
  const auto partial = [&](int64_t part, int64_t p) {
    return scratch + (part * panels + p) * bytes;
  };
  // Once one part has settled every lane of a panel, its other parts are skipped. Slices are cut
  // into parts only if panels are few, so a small array of flags is enough.
  bool settled[kEnoughTasks] = {};
  parallel_for(context, parts * panels, kSmallestPart, [&](int64_t begin, int64_t end) {
    const InWorkspace<Worker> worker(loops, plan, tiling, repeats);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t part = task / panels, p = task % panels;
      const Box panel = tiling.panels[p];
      bool* const is_settled = &settled[p % kEnoughTasks];
      if (__atomic_load_n(is_settled, __ATOMIC_RELAXED)) {
        loops.clear(partial(part, p), panel.lanes());
        continue;
      }
      worker->summarise(panel, part, partial(part, p));
      const int64_t all = tiling.states_for(panel.lanes());
      if (loops.can_settle && panels <= kEnoughTasks &&
          loops.count_settled(partial(part, p), all) == all) {
        __atomic_store_n(is_settled, true, __ATOMIC_RELAXED);
      }
    }
  });
  parallel_for(context, panels, lanes * parts * kMergeCost, [&](int64_t begin, int64_t end) {
    const InWorkspace<Worker> worker(loops, plan, tiling, repeats);
    for (int64_t p = begin; p < end; ++p) {
      const Box panel = tiling.panels[p];
      for (int64_t part = 1; part < parts; ++part) {
        loops.merge(partial(0, p), partial(part, p), panel.lanes(), 0);
      }
      worker->finish(panel, partial(0, p));
    }
  });
}

}  // namespace dimwise::DIMWISE_TARGET
