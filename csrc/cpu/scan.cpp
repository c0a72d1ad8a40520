// Scans: one loop, which walks down columns with a state in each lane.
#include "core/entry_points.h"
#include "cpu/bank.h"
#include "cpu/scan_tiling.h"
#include "math/scanners.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

constexpr int64_t kSlowBatch = 32;
constexpr int64_t kColumnSteps = 4;  // rows read at once, however wide the panel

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
        // The mask tells the compiler which of the four steps have to fetch.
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
  Stage<Element, kScanLanes * kColumnSteps> input_, result_;
  Stage<int64_t, kIndices ? kScanLanes * kColumnSteps : 1> indices_;
  LocalBank<State, Lane, kScanLanes> states_;
  LocalBank<Total, Lane, kScanLanes / 2> totals_;
};

template <class Scanner>
void run_scanner(const Plan& plan, Context& context) {
  // An integer step takes a cycle or so, and is not worth a transposition.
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
