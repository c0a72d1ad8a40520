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

  // The words in a table of `groups` groups and this many lanes.
  static int64_t table_words(const Loops& loops, int64_t groups, int64_t lanes) {
    return groups * padded(lanes) * loops.words;
  }

  // Sets every state in `table` to empty, and adds steps [begin, end) to it. Returns the highest
  // label that is out of range, or -1.
  int64_t tally(int64_t* table, int64_t begin, int64_t end) {
    const bool has_vectors = panel.lanes() >= kVectorLanes;
    const int64_t words = table_words(loops, groups.count, panel.lanes());
    const int64_t width = has_vectors ? kVectorLanes : 1, state = loops.words * width;
    const int64_t pattern = min(words, kMostLanes / state * state);
    for (int64_t w = 0; w < pattern; w += state) {
      for (int k = 0; k < loops.words; ++k)
        std::fill_n(table + w + k * width, width, loops.empty[k]);
    }
    for (int64_t w = pattern; w < words; w += pattern)
      std::copy_n(table, min(pattern, words - w), table + w);

    int64_t highest = -1;
    const int64_t rows = rows_in_a_tile(panel.lanes());
    for (int64_t step = begin; step < end; step += rows) {
      const int64_t count = min(rows, end - step);
      read({step, count});
      const int64_t* const labels = read_labels(groups, step, count, given_);
      const Loops::Tally add = has_vectors ? loops.tally_vectors : loops.tally;
      highest = max(add(loops, table, groups.count, labels, tile), highest);
    }
    if (panel.lanes() > kVectorLanes) join_vectors(table);
    return highest;
  }

  // Returns a view of the states in a full table from group `first` on, and the stride of their
  // words.
  std::pair<View, int64_t> states_in(int64_t* table, int64_t first) const {
    const int64_t lanes = padded(panel.lanes()), pitch = lanes * loops.words;
    const int64_t next_lane = lanes < kVectorLanes ? loops.words : 1;
    return {{{table + first * pitch, DType::Int64}, pitch, panel.inner.size * next_lane, next_lane},
            lanes < kVectorLanes ? 1 : lanes};
  }

 private:
  static int64_t padded(int64_t lanes) {
    return lanes < kVectorLanes ? lanes : round_up(lanes, kVectorLanes);
  }

  // Rearranges each group's vectors of states, so that each word has all its lanes together.
  void join_vectors(int64_t* table) {
    const int64_t lanes = panel.lanes(), pitch = padded(lanes), words = pitch * loops.words;
    for (int64_t* group = table; group < table + groups.count * words; group += words) {
      const int64_t* from = std::copy_n(group, words, results_) - words;
      for (int64_t lane = 0; lane < lanes; lane += kVectorLanes) {
        for (int w = 0; w < loops.words; ++w, from += kVectorLanes)
          memcpy(group + w * pitch + min(lane, lanes - kVectorLanes), from, 8 * kVectorLanes);
      }
    }
  }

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
// must return a view of the k-th states of the groups from `first` on, and the stride of their
// words.
template <class Stacked>
void finish_stacked(const Loops& loops, const Groups& groups, const Plan& plan, Context& context,
                    const Panels& panels, int64_t depth, const Stacked& stacked) {
  const int64_t batch = kMostLanes / lanes_of(panels), batches = ceil_div(groups.count, batch);
  const int64_t elements = min(batch, groups.count) * lanes_of(panels) * depth * loops.words;
  parallel_for(context, panels.count() * batches, elements, [&](int64_t begin, int64_t end) {
    const InWorkspace<Reducer> worker(loops, groups, plan);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t panel = task / batches, from = task % batches * batch;
      worker->set_panel(panels[panel]);
      worker->reduce(from, min(from + batch, groups.count), [&](int64_t first, int64_t count) {
        for (int64_t k = 0; k < depth; ++k) {
          const auto [from, word_stride] = stacked(*worker, panel, first, k);
          k == 0 ? worker->load(worker->states, from, word_stride, count)
                 : worker->merge_from(from, word_stride, count);
        }
      });
    }
  });
}

// Each chunk of steps fills a table of its own, and the tables are then merged in order. If a panel
// has only one table, and that is a small one of vectors, the same thread fills and finishes it.
void reduce_by_tables(const Loops& loops, const Groups& groups, const Plan& plan, Context& context,
                      const TableTiling& tiling) {
  const int64_t lanes = lanes_of(tiling.panels), chunks = tiling.chunks;
  const int64_t tasks = tiling.panels.count() * chunks, length = ceil_div(groups.steps, chunks);
  const int64_t words = round_up(Reducer::table_words(loops, groups.count, lanes), kCacheLine / 8);
  const bool finishes_at_once = chunks == 1 && lanes >= kVectorLanes;
  auto* const tables =
      finishes_at_once ? nullptr : static_cast<int64_t*>(context.scratch(tasks * words * 8));

  std::atomic<bool> has_invalid_label = false;
  parallel_for(context, tasks, length * lanes, [&](int64_t begin, int64_t end) {
    // The worker lies at the start of the workspace, and its own table after it.
    auto* const room =
        static_cast<Reducer*>(workspace(sizeof(Reducer) + finishes_at_once * words * 8));
    const InWorkspace<Reducer> worker(loops, groups, plan);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % chunks * length, last = min(first + length, groups.steps);
      int64_t* const table = tables ? tables + task * words : reinterpret_cast<int64_t*>(room + 1);
      worker->set_panel(tiling.panels[task / chunks]);
      if (worker->tally(table, first, last) >= groups.count) has_invalid_label = true;
      if (!finishes_at_once) continue;
      worker->reduce(0, groups.count, [&](int64_t group, int64_t count) {
        const auto [from, word_stride] = worker->states_in(table, group);
        worker->load(worker->states, from, word_stride, count);
      });
    }
  });
  if (has_invalid_label) throw LabelTooLarge{};
  if (finishes_at_once) return;

  finish_stacked(loops, groups, plan, context, tiling.panels, chunks,
                 [&](const Reducer& worker, int64_t panel, int64_t first, int64_t chunk) {
                   return worker.states_in(tables + (panel * chunks + chunk) * words, first);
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
                   groups.stacked,
                   [&](const Reducer& worker, int64_t /*panel*/, int64_t first, int64_t k) {
                     return std::pair(worker.per_group(Groups::kStates, first, k * loops.words),
                                      groups.layer_stride[Groups::kStates]);
                   });
  } else if (tables.chunks > 0) {
    reduce_by_tables(loops, groups, plan, context, tables);
  } else {
    reduce_sorted(loops, groups, plan, context);
  }
}

}  // namespace dimwise::DIMWISE_TARGET::grouped
