// Scans. The one loop walks down columns, with a state in each lane:
//   wide columns   are walked where they lie;
//   rows           (and narrow columns) are transposed, eight at a time.
// With too few lines for that, each is cut into chunks that fit L2, and a chunk into stretches that
// lie side by side. A chunk is totalled, takes its carry from the one before, and is then scanned,
// so memory is read once and every carry is folded in the same order whatever the threads do.
#include <sched.h>

#include "cpu/bank.h"
#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "cpu/stage.h"
#include "math/scanners.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

constexpr int64_t kRows = 8;  // as many streams as the prefetchers follow, in and out
constexpr int64_t kRowTile = 512;
constexpr int64_t kColumnSteps = 4;
constexpr int64_t kChunkBytes = 128 << 10;
constexpr int64_t kEnoughPanels = 8;

Panels whole_lines(const Plan& plan, Context& context) {
  Panels panels(plan);
  panels.steps = plan.along[0];
  const int in = panels.rest.faster_than(panels.steps, kInput);
  const int out = panels.rest.faster_than(panels.steps, kResult);
  if (in >= 0 && out >= 0 && in != out && panels.rest[out].size >= kRows) {
    panels.inner = panels.rest.take(out);
    panels.outer = panels.rest.take(in > out ? in - 1 : in);
    panels.outer_block = 16;
    panels.inner_block = kMaxLanes / 16;
    return panels;
  }
  const Axis columns = panels.rest.take(max(in, out));
  const int64_t row = panels.steps.size * columns.size;
  if (columns.size >= kWideColumns && (row > kRowTile / 2 || panels.rest.rank() == 0)) {
    panels.inner = columns;
    panels.inner_block =
        in == out ? strip_width(columns.size, panels.rest.count(), kMaxLanes, context) : 64;
    return panels;
  }
  panels.outer = columns;
  panels.outer_block = kMaxLanes / kRows;
  panels.inner = panels.take_rows();
  panels.inner_block = max(kRowTile / row / kRows * kRows, kRows);
  return panels;
}

// Lines cut into chunks. This decides the rounding, so it depends on the input's layout alone.
struct Chunks {
  Axes lines;
  Axis steps, columns;
  int64_t stretches;  // in a chunk
  int64_t stretch;    // steps in a stretch of a full chunk

  explicit Chunks(const Plan& plan) : lines(plan.kept), steps(plan.along[0]) {
    columns = lines.take(lines.faster_than(steps, kInput));
    stretches = columns.size < kWideColumns ? kRows : 1;
    const int64_t step_bytes = stretches * columns.size * size_of(plan.operands[kInput].dtype);
    // An odd number of 64s, so that the stretches do not compete for the same cache sets.
    stretch = (kChunkBytes / step_bytes / 64 | 1) * 64;
  }

  bool worthwhile() const {
    if (stretches == 1) {
      return columns.size * lines.count() < 128 * kEnoughPanels && steps.size >= 2 * stretch;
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
  explicit Worker(const Plan& plan) : plan_(plan) {}

  void scan_whole(const Box& panel) {
    states_.fill(panel.lanes(), State<Vector>::start());
    scan(panel);
  }

  void scan_chunk(const Box& chunk, bool starts_line, Total<Lane>* carries, Relay& relay,
                  int64_t ticket) {
    totals_.fill(chunk.lanes(), Total<Vector>::empty());
    for_tiles(chunk, [&](const Box& box) {
      total_tile(input_.read(View::of(plan_, kInput, box), box), box.steps.size, box.lanes());
    });

    relay.wait_for(ticket);
    for (int64_t column = 0, lane = 0; column < chunk.outer.size; ++column) {
      Total<Lane> carry = starts_line ? Total<Lane>::empty() : carries[column];
      for (int64_t s = 0; s < chunk.inner.size && chunk.steps.size > 0; ++s, ++lane) {
        const Total<Lane> before = carry;
        carry.merge(totals_.template get<Lane>(lane));
        states_.template set<Lane>(lane, State<Lane>::between(before, carry));
      }
      carries[column] = carry;
    }
    relay.pass(ticket);

    scan(chunk);
  }

 private:
  template <class F>
  static void for_tiles(const Box& panel, const F& f) {
    const int64_t lanes = panel.lanes();
    const int64_t steps = lanes > kStageElements / kColumnSteps
                              ? kColumnSteps
                              : min(max(kRowTile / lanes / 16 * 16, int64_t{16}), kStageElements / lanes);
    for (int64_t first = 0; first < panel.steps.size; first += steps) f(panel.slice(first, steps));
  }

  void scan(const Box& panel) {
    for_tiles(panel, [&](const Box& box) {
      const View result = View::of(plan_, kResult, box);
      const Tile<const Element> from = input_.read(View::of(plan_, kInput, box), box);
      if constexpr (kIndices) {
        const View indices = View::of(plan_, kSecondResult, box);
        scan_tile(from, result_.target(result, box), indices_.target(indices, box), box);
        indices_.commit(indices, box);
      } else {
        scan_tile(from, result_.target(result, box), {}, box);
      }
      result_.commit(result, box);
    });
  }

  // Calls f.template operator()<V, N>(j) for N vectors at a time: each is a chain of dependent
  // steps, and two of them hide each other's latency.
  template <class F>
  DIMWISE_INLINE static void for_chains(int64_t lanes, const F& f) {
    constexpr int kPair = 2 * width_of<Vector>;
    int64_t j = 0;
    if constexpr (kPair > 2) {
      for (; j + kPair <= lanes; j += kPair) f.template operator()<Vector, 2>(j);
    }
    for_lanes<Lane>(lanes - j, [&]<class V>(int64_t k) { f.template operator()<V, 1>(j + k); });
  }

  __attribute__((noinline)) void total_tile(Tile<const Element> from, int64_t steps, int64_t lanes) {
    for_chains(lanes, [&]<class V, int N>(int64_t j) {
      constexpr int kWidth = width_of<V>;
      Total<V> total[N];
      for (int n = 0; n < N; ++n) total[n] = totals_.template get<V>(j + n * kWidth);
      for (int64_t i = 0; i < steps; ++i) {
        DIMWISE_UNROLL
        for (int n = 0; n < N; ++n) total[n].extend(load<V>(from.data + i * from.pitch + j + n * kWidth));
      }
      for (int n = 0; n < N; ++n) totals_.template set<V>(j + n * kWidth, total[n]);
    });
  }

  __attribute__((noinline)) void scan_tile(Tile<const Element> from, Tile<Element> to,
                                           Tile<int64_t> indices, const Box& box) {
    const int64_t steps = box.steps.size;
    for_chains(box.lanes(), [&]<class V, int N>(int64_t j) {
      constexpr int kWidth = width_of<V>;
      State<V> state[N];
      for (int n = 0; n < N; ++n) state[n] = states_.template get<V>(j + n * kWidth);
      for (int64_t i = 0; i < steps; ++i) {
        DIMWISE_UNROLL
        for (int n = 0; n < N; ++n) {
          const int64_t lane = j + n * kWidth;
          store(to.data + i * to.pitch + lane, state[n].step(load<V>(from.data + i * from.pitch + lane)));
          if constexpr (kIndices) store(indices.data + i * indices.pitch + lane, state[n].index);
        }
      }
      for (int n = 0; n < N; ++n) states_.template set<V>(j + n * kWidth, state[n]);
    });
  }

  const Plan& plan_;
  Stage<Element, kMaxLanes * kColumnSteps> input_, result_;
  Stage<int64_t, kIndices ? kMaxLanes * kColumnSteps : 1> indices_;
  LocalBank<State, Lane> states_;
  LocalBank<Total, Lane> totals_;
};

template <class Scanner>
void run_scanner(const Plan& plan, Context& context) {
  const Chunks chunks(plan);
  if (!chunks.worthwhile()) {
    const Panels panels = whole_lines(plan, context);
    const int64_t count = panels.count();
    const int64_t elements = plan.kept.count() * panels.steps.size / count;
    return parallel_for(context, count, elements, [&](int64_t begin, int64_t end) {
      Worker<Scanner> worker(plan);
      for (int64_t p = begin; p < end; ++p) worker.scan_whole(panels[p]);
    });
  }

  using Carry = typename Scanner::template Total<typename Scanner::Lane>;
  auto* const carries = static_cast<Carry*>(context.scratch(chunks.columns.size * sizeof(Carry)));
  const int64_t count = chunks.lines.count() * chunks.per_line();
  const int64_t elements = plan.kept.count() * chunks.steps.size / count;
  Relay relay;
  parallel_for(context, count, elements, [&](int64_t /*begin*/, int64_t /*end*/) {
    Worker<Scanner> worker(plan);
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
