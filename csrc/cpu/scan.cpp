// Scans. The one loop walks down columns, with a state in each lane:
//   wide columns   are walked where they lie;
//   rows           (and narrow columns) are transposed, eight at a time.
// With too few lines for that, each is cut into chunks that fit L2, and a chunk into stretches that
// lie side by side. A chunk is totalled, takes its carry from the one before, and is then scanned,
// so memory is read once and every carry is folded in the same order whatever the threads do.
#include <sched.h>

#include "core/entry_points.h"
#include "cpu/bank.h"
#include "cpu/panels.h"
#include "cpu/stage.h"
#include "math/scanners.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

constexpr int64_t kRows = 8;  // as many streams as the prefetchers follow, in and out
constexpr int64_t kSlowBatch = 32;
constexpr int64_t kLanes = 2048;  // in a panel, at most
constexpr int64_t kColumnSteps = 4;
constexpr int64_t kChunkBytes = 128 << 10;
constexpr int64_t kEnoughPanels = 8;

// `rows` is how many lines it takes to hide the latency of a step.
Panels whole_lines(const Plan& plan, int64_t rows, Context& context) {
  Panels panels(plan);
  panels.steps = plan.along[0];
  const int in = panels.rest.faster_than(panels.steps, kInput);
  const int out = panels.rest.faster_than(panels.steps, kResult);
  if (in >= 0 && out >= 0 && in != out && panels.rest[out].size >= kRows) {
    panels.inner = panels.rest.take(out);
    panels.outer = panels.rest.take(in > out ? in - 1 : in);
    panels.outer_block = 16;
    panels.inner_block = 64;
    return panels;
  }
  const Axis columns = panels.rest.take(max(in, out));
  const int64_t row = panels.steps.size * columns.size;
  if (columns.size >= kWideColumns && (row > 256 || panels.rest.rank() == 0)) {
    panels.inner = columns;
    panels.inner_block =
        in == out ? strip_width(columns.size, panels.rest.count(), kLanes, context) : 64;
    return panels;
  }
  panels.outer = columns;
  panels.outer_block = kLanes / kRows;
  panels.inner = panels.take_rows();
  panels.inner_block = rows == 1 && row > 32 ? 1
                                             : min(max(kStageElements / row / kRows * kRows, kRows),
                                                   kLanes / min(columns.size, panels.outer_block));
  return panels;
}

// Lines cut into chunks. This decides the rounding, so it depends on the input's layout alone.
struct Chunks {
  Axes lines;
  Axis steps, columns;
  int64_t stretches;  // in a chunk
  int64_t stretch;    // steps in a stretch of a full chunk

  Chunks(const Plan& plan, int64_t rows) : lines(plan.kept), steps(plan.along[0]) {
    columns = lines.take(lines.faster_than(steps, kInput));
    stretches = columns.size < kWideColumns ? rows : 1;
    const int64_t step_bytes = stretches * columns.size * size_of(plan.operands[kInput].dtype);
    // An odd number of 64s, so that the stretches do not compete for the same cache sets.
    stretch = (kChunkBytes / step_bytes / 64 | 1) * 64;
  }

  bool worthwhile() const {
    if (stretches == 1) {
      return ceil_div(columns.size, 128) * lines.count() < kEnoughPanels &&
             steps.size >= 2 * stretch;
    }
    if (lines.count() < kRows) return steps.size >= 32 * kRows;
    return lines.count() < kRows * kEnoughPanels && steps.size >= kRows * stretch;
  }

  // Full chunks, one of shorter stretches, and the steps that even those leave over.
  int64_t per_line() const { return steps.size / (stretches * stretch) + 2; }

  Box operator[](int64_t index) const {
    const int64_t chunk = index % per_line(), full = per_line() - 2;
    const int64_t left = steps.size - full * stretches * stretch;
    int64_t first = chunk * stretches * stretch, count = stretches, length = stretch;
    if (chunk == full) length = left / stretches;
    if (chunk > full) count = 1, length = left % stretches, first = steps.size - length;

    Box box{lines.offsets(index / per_line()), {length, steps.stride}, columns, {count, {}}};
    box.corner.advance(steps.stride, first);
    box.inner.stride.advance(steps.stride, length);
    return box;
  }
};

// Chunks are handed out in order and pass the carry on in order, so a wait always ends.
struct Relay {
  alignas(kCacheLine) int64_t next_ticket = 0;
  alignas(kCacheLine) int64_t turn = 0;

  int64_t take_ticket() { return __atomic_fetch_add(&next_ticket, 1, __ATOMIC_RELAXED); }
  void wait_for(int64_t ticket) const {
    for (int spins = 0; __atomic_load_n(&turn, __ATOMIC_ACQUIRE) != ticket; ++spins) {
      if (spins > 4096) spins = 0, sched_yield();
    }
  }
  void pass(int64_t ticket) { __atomic_store_n(&turn, ticket + 1, __ATOMIC_RELEASE); }
};

template <class Scanner>
class Worker {
  using Element = typename Scanner::Element;
  using Lane = typename Scanner::Lane;
  using Vector = Widest<Lane>;
  template <class V>
  using State = typename Scanner::template State<V>;
  template <class V>
  using Total = typename Scanner::template Total<V>;
  static constexpr bool kIndices = gives_indices<Scanner>;

 public:
  Worker(const Plan& plan, Pager (&pagers)[2]) : plan_(plan), pagers_(pagers) {}

  void scan_whole(const Box& panel, const Box& following) {
    states_.fill(panel.lanes(), State<Vector>::after(Total<Vector>::empty()));
    scan(panel, following);
  }

  void scan_chunk(const Box& chunk, bool starts_line, Total<Lane>* carries, Relay& relay,
                  int64_t ticket) {
    totals_.fill(chunk.lanes(), Total<Vector>::empty());
    chunk.for_tiles(tile_steps(chunk), chunk, [&](const Box& box, const Box& next) {
      Lookahead input = ahead(kInput, next);
      const Tile<const Element> tile = input_.read(View::of(plan_, kInput, box), box, &input);
      total_tile(tile, box, input);
    });

    relay.wait_for(ticket);
    for (int64_t column = 0, lane = 0; column < chunk.outer.size; ++column) {
      Total<Lane> carry = starts_line ? Total<Lane>::empty() : carries[column];
      for (int64_t s = 0; s < chunk.inner.size && chunk.steps.size > 0; ++s, ++lane) {
        State<Lane> state = State<Lane>::after(carry);
        carry.merge(totals_.template get<Lane>(lane));
        state.end_at(carry);
        states_.template set<Lane>(lane, state);
      }
      carries[column] = carry;
    }
    relay.pass(ticket);

    scan(chunk, chunk);
  }

 private:
  static int64_t tile_steps(const Box& panel) {
    const int64_t steps = kStageElements / panel.lanes();
    return steps >= 16 ? steps / 16 * 16 : max(steps, kColumnSteps);
  }

  Lookahead ahead(Slot slot, const Box& next) const {
    return Lookahead::of(View::of(plan_, slot, next), next);
  }

  void scan(const Box& panel, const Box& following) {
    panel.for_tiles(tile_steps(panel), following, [&](const Box& box, const Box& next) {
      const View input = View::of(plan_, kInput, box), result = View::of(plan_, kResult, box);
      // Staging takes about as long as the scan itself, so it does its share of the fetching.
      Lookahead while_scanning = ahead(kInput, next), while_staging;
      if (!is_direct<Element>(input, box)) while_staging = while_scanning, while_scanning = {};

      const Tile<const Element> from = input_.read(input, box, &while_staging);
      pagers_[0].reach(result.operand.data);
      const Tile<Element> to = result_.target(result, box);
      if constexpr (kIndices) {
        const View indices = View::of(plan_, kSecondResult, box);
        pagers_[1].reach(indices.operand.data);
        scan_tile(from, to, indices_.target(indices, box), box, next, while_scanning);
        indices_.commit(indices, box);
      } else {
        scan_tile(from, to, {}, box, next, while_scanning);
      }
      result_.commit(result, box, &while_staging);
    });
  }

  DIMWISE_HOT_LOOP void total_tile(Tile<const Element> from, const Box& box, Lookahead input) {
    const int64_t steps = box.steps.size;
    for_lanes<Lane>(box.lanes(), [&]<class V>(int64_t j) {
      Total<V> total = totals_.template get<V>(j);
      for (int64_t i = 0; i < steps; ++i) {
        input.keep_pace<width_of<V> * sizeof(Element)>(i);
        total.extend(load<V>(from.data + i * from.pitch + j));
      }
      totals_.template set<V>(j, total);
    });
  }

  DIMWISE_HOT_LOOP void scan_tile(Tile<const Element> from, Tile<Element> to, Tile<int64_t> indices,
                                  const Box& box, const Box& next, Lookahead input) {
    const int64_t steps = box.steps.size;
    Lookahead result = ahead(kResult, next);
    Lookahead second_result = kIndices ? ahead(kSecondResult, next) : Lookahead();
    for_lanes<Lane>(box.lanes(), [&]<class V>(int64_t j) {
      State<V> state = states_.template get<V>(j);
      const auto advance = [&](int64_t i) {
        input.keep_pace<width_of<V> * sizeof(Element)>(i);
        state.step(load<V>(from.data + i * from.pitch + j));
      };
      const auto emit = [&](int64_t i, const State<V>& there) {
        result.keep_pace<width_of<V> * sizeof(Element)>(i);
        store(to.data + i * to.pitch + j, there.value());
        if constexpr (kIndices) {
          second_result.keep_pace<width_of<V> * sizeof(int64_t)>(i);
          store(indices.data + i * indices.pitch + j, there.index);
        }
      };
      if constexpr (requires { Scanner::kSlowValue; }) {
        // In one loop, a step would be too long for the processor to overlap it with the next.
        State<V> passed[kSlowBatch];
        for (int64_t first = 0; first < steps; first += kSlowBatch) {
          const int64_t count = min(kSlowBatch, steps - first);
          for (int64_t k = 0; k < count; ++k) advance(first + k), passed[k] = state;
          for (int64_t k = 0; k < count; ++k) emit(first + k, passed[k]);
        }
      } else {
        int64_t i = 0;
        for (; i + 4 <= steps; i += 4) {
          DIMWISE_UNROLL
          for (int k = 0; k < 4; ++k) advance((i & ~3) + k), emit((i & ~3) + k, state);
        }
        for (; i < steps; ++i) advance(i), emit(i, state);
      }
      states_.template set<V>(j, state);
    });
  }

  const Plan& plan_;
  Pager (&pagers_)[2];
  Stage<Element, kLanes * kColumnSteps> input_, result_;
  Stage<int64_t, kIndices ? kLanes * kColumnSteps : 1> indices_;
  LocalBank<State, Lane, kLanes> states_;
  LocalBank<Total, Lane, kLanes / 2> totals_;
};

template <class Scanner>
void run_scanner(const Plan& plan, Context& context) {
  const int64_t rows = std::is_same_v<typename Scanner::Lane, uint64_t> ? 1 : kRows;
  Pager pagers[] = {{plan, kResult}, {plan, kSecondResult}};
  const Chunks chunks(plan, rows);
  if (!chunks.worthwhile()) {
    const Panels panels = whole_lines(plan, rows, context);
    const int64_t count = panels.count();
    const int64_t elements = plan.kept.count() * panels.steps.size / count;
    return parallel_for(context, count, elements, [&](int64_t begin, int64_t end) {
      Worker<Scanner> worker(plan, pagers);
      panels.for_each(begin, end, [&](const Box& panel, const Box& following) {
        worker.scan_whole(panel, following);
      });
    });
  }

  using Carry = typename Scanner::template Total<typename Scanner::Lane>;
  auto* const carries = static_cast<Carry*>(context.scratch(chunks.columns.size * sizeof(Carry)));
  const int64_t count = chunks.lines.count() * chunks.per_line();
  const int64_t elements = plan.kept.count() * chunks.steps.size / count;
  Relay relay;
  parallel_for(context, count, elements, [&](int64_t /*begin*/, int64_t /*end*/) {
    Worker<Scanner> worker(plan, pagers);
    for (int64_t ticket; (ticket = relay.take_ticket()) < count;) {
      worker.scan_chunk(chunks[ticket], ticket % chunks.per_line() == 0, carries, relay, ticket);
    }
  });
}

}  // namespace

void scan(const ScanCall& call, const Plan& plan, Context& context) {
  with_scanner(call, [&]<class Scanner>(Scanner) { run_scanner<Scanner>(plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
