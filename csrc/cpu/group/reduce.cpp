// Walks a grouped reduction: elements go in, and each group's results, or its state, come out. A
// worker holds the states of one batch of groups at a time. It fills them from sorted steps, from
// the tables of tiling.h, or from the saved states of a tensor's parts, and then finishes them.
#include <atomic>

#include "cpu/group/worker.h"
#include "cpu/memory/stage.h"

namespace dimwise::DIMWISE_TARGET::grouped {
namespace {

class Reducer : public Worker {
 public:
  using Worker::Worker;

  // For each batch of groups [first, last), calls f(first, count) to fill the batch's states, and
  // then writes the results.
  template <class F>
  void reduce(int64_t first, int64_t last, const F& f) {
    for_batches(first, last,
                [&](int64_t from, int64_t count) { f(from, count), finish(from, count); });
  }

  // Sets every state in `table` to empty, and adds steps [begin, end) to it. Returns the highest
  // label that is out of range, or -1.
  int64_t tally(int64_t* table, int64_t begin, int64_t end) {
    const int64_t words = groups.count * panel.lanes() * loops.words;
    const int64_t pattern = min(words, kMostLanes / loops.words * loops.words);
    for (int64_t w = 0; w < pattern; ++w) table[w] = loops.empty[w % loops.words];
    for (int64_t w = pattern; w < words; w += pattern)
      std::copy_n(table, min(pattern, words - w), table + w);

    int64_t highest = -1;
    for (int64_t step = begin; step < end; step += kMostRows) {
      const int64_t count = min(kMostRows, end - step);
      read({step, count});
      const int64_t* const labels = read_labels(groups, step, count, given_);
      highest = max(loops.tally(loops, table, groups.count, labels, tile), highest);
    }
    return highest;
  }

 private:
  void finish(int64_t first, int64_t count) {
    if (plan.phase == Phase::Summarise)
      return save(per_group(kResult, first), groups.layer_stride[kResult], count);
    const Box box = box_of(first, count, 0);
    const auto staged = [&](int64_t* room) {
      return View{{room, loops.lane}, box.lanes(), box.inner.size, 1};
    };
    const int64_t lanes = count * box.lanes();
    if (plan.has(kGiven)) {
      copy(staged(given_), per_group(kGiven, first), box);
      std::fill_n(given_ + lanes, kVectorLanes, 0);
    }
    for (int layer = 0; layer < loops.layers; ++layer) {
      loops.finish(loops, states, layer, plan.has(kGiven) ? given_ : nullptr, results_, lanes);
      copy(per_group(kResult, first, layer), staged(results_), box);
    }
  }

  static constexpr Slot kGiven = Groups::kPerGroup;
  alignas(kCacheLine) int64_t given_[Planes::kPitch], results_[Planes::kPitch];
};

// Each part finishes the groups that end in it. If its first group began in earlier parts, the
// states of those pieces are merged in first.
void reduce_sorted(const Loops& loops, const Groups& groups, const Plan& plan, Context& context) {
  const Parts parts(loops, groups, plan, context);
  const auto ends_groups = [](const GroupPart& part) { return part.first < part.last; };
  parts.share<Reducer>(ends_groups, [&](Reducer& worker, int64_t panel, int64_t index) {
    const GroupPart& part = parts[index];
    worker.reduce(part.first, part.last, [&](int64_t first, int64_t count) {
      worker.clear(worker.states, count);
      for (int64_t back = first == part.first ? part.earlier : 0; back > 0; --back)
        worker.merge_from(parts.piece(panel, index - back, worker.panel), parts.word_stride(), 1);
      worker.add(first, max(groups.start(first), part.begin), groups.start(first + count));
    });
  });
}

// Merges `depth` states for each group, and finishes the group. stacked(worker, panel, first, k)
// must return a view of the k-th states of the groups from `first` on.
template <class Stacked>
void finish_stacked(const Loops& loops, const Groups& groups, const Plan& plan, Context& context,
                    const Panels& panels, int64_t depth, int64_t word_stride,
                    const Stacked& stacked) {
  const int64_t batch = kMostLanes / lanes_of(panels), batches = ceil_div(groups.count, batch);
  const int64_t elements = min(batch, groups.count) * lanes_of(panels) * depth * loops.words;
  parallel_for(context, panels.count() * batches, elements, [&](int64_t begin, int64_t end) {
    const InWorkspace<Reducer> worker(loops, groups, plan);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t panel = task / batches, from = task % batches * batch;
      worker->set_panel(panels[panel]);
      worker->reduce(from, min(from + batch, groups.count), [&](int64_t first, int64_t count) {
        worker->load(worker->states, stacked(*worker, panel, first, 0), word_stride, count);
        for (int64_t k = 1; k < depth; ++k)
          worker->merge_from(stacked(*worker, panel, first, k), word_stride, count);
      });
    }
  });
}

// Each chunk of steps fills a table of its own, and the tables are then merged in order.
void reduce_by_tables(const Loops& loops, const Groups& groups, const Plan& plan, Context& context,
                      const TableTiling& tiling) {
  const int64_t lanes = lanes_of(tiling.panels), chunks = tiling.chunks;
  const int64_t tasks = tiling.panels.count() * chunks, length = ceil_div(groups.steps, chunks);
  const int64_t words = round_up(groups.count * lanes * loops.words, kCacheLine / 8);
  auto* const tables = static_cast<int64_t*>(context.scratch(tasks * words * 8));

  std::atomic<bool> has_invalid_label = false;
  parallel_for(context, tasks, length * lanes, [&](int64_t begin, int64_t end) {
    const InWorkspace<Reducer> worker(loops, groups, plan);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % chunks * length, last = min(first + length, groups.steps);
      worker->set_panel(tiling.panels[task / chunks]);
      if (worker->tally(tables + task * words, first, last) >= groups.count)
        has_invalid_label = true;
    }
  });
  if (has_invalid_label) throw LabelTooLarge{};

  finish_stacked(loops, groups, plan, context, tiling.panels, chunks, 1,
                 [&](const Reducer& /*worker*/, int64_t panel, int64_t first, int64_t chunk) {
                   const int64_t pitch = lanes * loops.words;
                   int64_t* const table = tables + (panel * chunks + chunk) * words;
                   return View{{table + first * pitch, DType::Int64}, pitch, 0, loops.words};
                 });
}

}  // namespace

void reduce(const Loops& loops, const Groups& groups, const Plan& plan, Context& context) {
  const TableTiling tables(loops, groups, plan);
  if (plan.phase == Phase::Measure) {
    auto* const answers = static_cast<int64_t*>(plan.operands[kResult].data);
    answers[0] = loops.words, answers[1] = tables.chunks == 0;
  } else if (plan.phase == Phase::Finish) {
    finish_stacked(loops, groups, plan, context, panels_of(plan, kResult, kWideColumns),
                   groups.stacked, groups.layer_stride[Groups::kStates],
                   [&](const Reducer& worker, int64_t /*panel*/, int64_t first, int64_t k) {
                     return worker.per_group(Groups::kStates, first, k * loops.words);
                   });
  } else if (tables.chunks > 0) {
    reduce_by_tables(loops, groups, plan, context, tables);
  } else {
    reduce_sorted(loops, groups, plan, context);
  }
}

}  // namespace dimwise::DIMWISE_TARGET::grouped
