// Walks a grouped reduction: elements go in, and each group's results, or its state, come out. A
// worker holds the states of one batch of groups at a time. It fills them from sorted steps, from
// the tables of tiling.h, or from the saved states of a tensor's parts, and then finishes them.
#include <atomic>

#include "cpu/group/buckets.h"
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

  // Takes a table for this many groups, and sets all its states to empty.
  void start_table(const TableTiling& tiling, int64_t* table, int64_t count) {
    table_ = table, table_groups_ = count;
    const int64_t width = tiling.width_for(panel.lanes()), state = loops.words * width;
    has_vectors_ = width > 1;
    pad_rows(width > panel.lanes());
    const int64_t words = count * round_up(panel.lanes(), width) * loops.words;
    const int64_t pattern = min(words, kMostLanes / state * state);
    for (int64_t w = 0; w < pattern; w += state) {
      for (int k = 0; k < loops.words; ++k)
        std::fill_n(table + w + k * width, width, loops.empty[k]);
    }
    for (int64_t w = pattern; w < words; w += pattern)
      std::copy_n(table, min(pattern, words - w), table + w);
  }

  // Adds steps [begin, end) to the table. Returns the highest label that is out of range, or -1.
  int64_t tally(int64_t begin, int64_t end) {
    int64_t highest = -1;
    const int64_t rows = rows_in_a_tile(panel.lanes());
    for (int64_t step = begin; step < end; step += rows) {
      const int64_t count = min(rows, end - step);
      highest = max(tally({step, count}, read_labels(groups, step, count, given_)), highest);
    }
    join_vectors();
    return highest;
  }

  // Adds the steps that chunks [first, last) have of a bucket.
  void tally(const Buckets& buckets, int64_t bucket, int64_t first, int64_t last) {
    const int64_t rows = rows_in_a_tile(panel.lanes());
    int64_t *const labels = given_, *const steps = results_, count = 0;
    for (int64_t chunk = first; chunk < last; ++chunk) {
      if (chunk + 1 < last) {
        const auto next = buckets.entries(bucket, chunk + 1);
        for (size_t line = 0; line < min(next.size_bytes(), size_t{1024}); line += kCacheLine)
          fetch(next.data(), int64_t(line));
      }
      for (auto rest = buckets.entries(bucket, chunk); !rest.empty();) {
        const int64_t taken = min(rows - count, std::ssize(rest));
        for (int64_t i = 0; i < taken; ++i) {
          steps[count + i] = Buckets::step_of(rest[i], chunk);
          labels[count + i] = Buckets::label_of(rest[i]);
        }
        rest = rest.subspan(taken), count += taken;
        if (count == rows) tally({0, std::exchange(count, 0), 1, steps}, labels);
      }
    }
    if (count > 0) tally({0, count, 1, steps}, labels);
    join_vectors();
  }

  // Returns a view of the states in a full table from group `first` on, and the stride of their
  // words.
  std::pair<View, int64_t> states_in(const TableTiling& tiling, int64_t* table,
                                     int64_t first) const {
    const int64_t width = tiling.width_for(panel.lanes()), lanes = round_up(panel.lanes(), width);
    const int64_t pitch = lanes * loops.words, next_lane = width == 1 ? loops.words : 1;
    return {{{table + first * pitch, DType::Int64}, pitch, panel.inner.size * next_lane, next_lane},
            width == 1 ? 1 : lanes};
  }

  // Merges `depth` states for each of groups [first, last), and writes their results.
  // stacked(first, k) must return a view of the k-th states of the groups from `first` on, and the
  // stride of their words.
  template <class Stacked>
  void finish_stacked(int64_t first, int64_t last, int64_t depth, const Stacked& stacked) {
    reduce(first, last, [&](int64_t group, int64_t count) {
      for (int64_t k = 0; k < depth; ++k) {
        const auto [from, word_stride] = stacked(group, k);
        k == 0 ? load(states, from, word_stride, count) : merge_from(from, word_stride, count);
      }
    });
  }

 private:
  int64_t tally(const RowIndices& rows, const int64_t* labels) {
    read(rows);
    const Loops::Tally add = has_vectors_ ? loops.tally_vectors : loops.tally;
    return add(loops, table_, table_groups_, labels, tile);
  }

  // Rearranges each group's vectors of states, so that each word has all its lanes together.
  void join_vectors() {
    const int64_t lanes = panel.lanes(), pitch = round_up(lanes, kVectorLanes);
    if (lanes <= kVectorLanes) return;
    const int64_t words = pitch * loops.words;
    for (int64_t* group = table_; group < table_ + table_groups_ * words; group += words) {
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
  int64_t* table_ = nullptr;
  int64_t table_groups_ = 0;
  bool has_vectors_ = false;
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

// Shares Reducer::finish_stacked() among the threads. Here it is stacked(worker, panel, first, k).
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
      worker->finish_stacked(
          from, min(from + batch, groups.count), depth,
          [&](int64_t first, int64_t k) { return stacked(*worker, panel, first, k); });
    }
  });
}

// Makes room for a table after the place in the thread's workspace that its Reducer will take.
int64_t* own_table(int64_t words) {
  return reinterpret_cast<int64_t*>(static_cast<Reducer*>(workspace(sizeof(Reducer) + words * 8)) +
                                    1);
}

// Each chunk of steps fills a table of its own, and the tables are then merged in order. If a panel
// has only one table, and that is a small one of vectors, the same thread fills and finishes it.
void reduce_by_tables(const Loops& loops, const Groups& groups, const Plan& plan, Context& context,
                      const TableTiling& tiling) {
  const int64_t lanes = lanes_of(tiling.panels), chunks = tiling.chunks;
  const int64_t tasks = tiling.panels.count() * chunks, length = ceil_div(groups.steps, chunks);
  const int64_t words = round_up(groups.count * tiling.group_words(loops), kCacheLine / 8);
  const bool finishes_at_once = chunks == 1 && lanes >= kVectorLanes;
  auto* const tables =
      finishes_at_once ? nullptr : static_cast<int64_t*>(context.scratch(tasks * words * 8));

  std::atomic<bool> has_invalid_label = false;
  parallel_for(context, tasks, length * lanes, [&](int64_t begin, int64_t end) {
    int64_t* const own = own_table(finishes_at_once * words);
    const InWorkspace<Reducer> worker(loops, groups, plan);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % chunks * length, last = min(first + length, groups.steps);
      worker->set_panel(tiling.panels[task / chunks]);
      worker->start_table(tiling, tables ? tables + task * words : own, groups.count);
      if (worker->tally(first, last) >= groups.count) has_invalid_label = true;
      if (!finishes_at_once) continue;
      worker->finish_stacked(0, groups.count, 1, [&](int64_t group, int64_t /*k*/) {
        return worker->states_in(tiling, own, group);
      });
    }
  });
  if (has_invalid_label) throw LabelTooLarge{};
  if (finishes_at_once) return;

  finish_stacked(loops, groups, plan, context, tiling.panels, chunks,
                 [&](const Reducer& worker, int64_t panel, int64_t first, int64_t chunk) {
                   return worker.states_in(tiling, tables + (panel * chunks + chunk) * words,
                                           first);
                 });
}

// One thread fills a bucket's table and finishes it. A crowded bucket would keep the others
// waiting, so ranges of its chunks are first tallied in parallel, each into a table of its own.
void reduce_by_buckets(const Loops& loops, const Groups& groups, const Plan& plan, Context& context,
                       const TableTiling& tiling) {
  constexpr int64_t kMostPieces = 32;
  const Buckets buckets(groups, tiling.bucket_bits, context);
  const int64_t size = int64_t{1} << tiling.bucket_bits, panels = tiling.panels.count();
  const int64_t words = size * tiling.group_words(loops), lanes = lanes_of(tiling.panels);
  // The tables of pieces take at most the 4 bytes a step that the buckets leave of a sort's 8.
  const int64_t piece_steps = max(ceil_div(groups.steps, kMostPieces), 2 * words * panels);

  struct Piece {
    int64_t bucket, first, last;
  } pieces[kMostPieces];
  int64_t count = 0;
  for (int64_t bucket = 0; bucket < buckets.count(); ++bucket) {
    int64_t steps = 0;
    for (int64_t chunk = 0; chunk < buckets.chunks(); ++chunk)
      steps += std::ssize(buckets.entries(bucket, chunk));
    const int64_t cuts = min(steps / piece_steps, buckets.chunks());
    for (int64_t k = 0; cuts > 1 && k < cuts; ++k)
      pieces[count++] = {bucket, buckets.chunks() * k / cuts, buckets.chunks() * (k + 1) / cuts};
  }
  auto* const tables = static_cast<int64_t*>(context.scratch(panels * count * words * 8));
  parallel_for(context, panels * count, piece_steps * lanes, [&](int64_t begin, int64_t end) {
    const InWorkspace<Reducer> worker(loops, groups, plan);
    for (int64_t task = begin; task < end; ++task) {
      const Piece& piece = pieces[task % count];
      worker->set_panel(tiling.panels[task / count]);
      worker->start_table(tiling, tables + task * words, size);
      worker->tally(buckets, piece.bucket, piece.first, piece.last);
    }
  });

  const int64_t elements = groups.work() / buckets.count() * lanes;
  parallel_for(context, panels * buckets.count(), elements, [&](int64_t begin, int64_t end) {
    int64_t* const own = own_table(words);
    const InWorkspace<Reducer> worker(loops, groups, plan);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t panel = task / buckets.count(), bucket = task % buckets.count();
      const int64_t first = bucket * size, last = min(first + size, groups.count);
      const auto done =
          std::ranges::equal_range(pieces, pieces + count, bucket, {}, &Piece::bucket);
      int64_t* const table =
          done.empty() ? own : tables + (panel * count + (done.begin() - pieces)) * words;
      worker->set_panel(tiling.panels[panel]);
      if (done.empty()) {
        worker->start_table(tiling, own, last - first);
        worker->tally(buckets, bucket, 0, buckets.chunks());
      }
      worker->finish_stacked(first, last, max(std::ssize(done), int64_t{1}),
                             [&](int64_t group, int64_t k) {
                               return worker->states_in(tiling, table + k * words, group - first);
                             });
    }
  });
}

}  // namespace

void reduce(const Loops& loops, const Groups& groups, const Plan& plan, Context& context) {
  const TableTiling tables(loops, groups, plan);
  if (plan.phase == Phase::Measure) {
    auto* const answers = static_cast<int64_t*>(plan.operands[kResult].data);
    answers[0] = loops.words, answers[1] = tables.chunks == 0 && tables.bucket_bits == 0;
  } else if (plan.phase == Phase::Finish) {
    finish_stacked(loops, groups, plan, context, panels_of(plan, kResult, kWideColumns),
                   groups.stacked,
                   [&](const Reducer& worker, int64_t /*panel*/, int64_t first, int64_t k) {
                     return std::pair(worker.per_group(Groups::kStates, first, k * loops.words),
                                      groups.layer_stride[Groups::kStates]);
                   });
  } else if (tables.bucket_bits > 0) {
    reduce_by_buckets(loops, groups, plan, context, tables);
  } else if (tables.chunks > 0) {
    reduce_by_tables(loops, groups, plan, context, tables);
  } else {
    reduce_sorted(loops, groups, plan, context);
  }
}

}  // namespace dimwise::DIMWISE_TARGET::grouped
