// One thread's part of a scan: one loop, which walks down columns with a state in each lane.
#pragma once

#include "cpu/memory/state_array.h"
#include "cpu/scan/carry_chain.h"
#include "cpu/scan/rewriter.h"
#include "cpu/scan/tiling.h"
#include "math/scanners.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int64_t kSlowBatch = 32;
inline constexpr int64_t kColumnSteps = 4;  // rows read at once, however wide the panel

template <class Scanner>
class ScanWorker {
  using Element = typename Scanner::Element;
  using Lane = typename Scanner::Lane;
  using Vector = VectorOf<Lane>;
  using Second = SecondResultOf<Scanner>;
  using Factor = FactorOf<Scanner>;
  using Scale = ScaleOf<Scanner>;
  template <class V>
  using State = typename Scanner::template State<V>;
  template <class V>
  using Total = typename Scanner::template Total<V>;

  static constexpr bool kIsSlow = is_slow<Scanner>;

  static constexpr bool kStepsTwice = requires(State<Vector> state) { state.step_twice(Floats()); };

  struct Tiles {
    Tile<const Element> from;
    Tile<const Factor> factors;
    Tile<const Scale> scales;
    Tile<Element> to;
    Tile<Second> second;
  };

 public:
  ScanWorker(const Scanner& scanner, const ScanCall& call, const Plan& plan, PageMapper (&mappers)[2])
      : scanner_(scanner), call_(call), plan_(plan), mappers_(mappers) {}

  void scan_whole(const Box& panel, const Box& following) {
    states_.fill(panel.lanes(), State<Vector>::after(Total<Vector>::empty()));
    for_initials(panel, [&](int64_t lane, const Total<Lane>& before) {
      states_.template set<Lane>(lane, State<Lane>::after(before));
    });
    scan(panel, following);
  }

  void scan_chunk(const Box& chunk, const Box& /*following*/, bool starts_line,
                  Total<Lane>* carries, ChainMember& member) {
    totals_.fill(chunk.lanes(), Total<Vector>::empty());
    chunk.for_tiles(tile_steps(chunk), chunk, [&](const Box& box, const Box& next) {
      Lookahead input = ahead(kInput, next);
      Tiles tiles{};
      read(tiles, box, next, &input);
      if constexpr (has_identity<Scanner>) {
        if (call_.skips_nan) tiles.from = rewriter_.without_nan(tiles.from, box);
      }
      total_tile(tiles, box, input);
    });

    member.wait_for_turn();
    if (starts_line) {
      for (int64_t c = 0; c < chunk.outer.size; ++c) carries[c] = Total<Lane>::empty();
      for_initials({chunk.corner, kUnitAxis, chunk.outer, kUnitAxis},
                   [&](int64_t column, const Total<Lane>& before) { carries[column] = before; });
    }
    for (int64_t column = 0, lane = 0; column < chunk.outer.size; ++column) {
      Total<Lane> carry = carries[column];
      for (int64_t s = 0; s < chunk.inner.size && chunk.steps.size > 0; ++s, ++lane) {
        State<Lane> state = State<Lane>::after(carry);
        carry.merge(totals_.template get<Lane>(lane));
        state.end_at(carry);
        states_.template set<Lane>(lane, state);
      }
      carries[column] = carry;
    }
    member.pass_turn();

    scan(chunk, chunk);
  }

 private:
  static int64_t tile_steps(const Box& panel) {
    constexpr int64_t kBytes = sizeof(Element) + (exists<Second> ? sizeof(Second) : 0) +
                               (exists<Factor> ? 2 * sizeof(Factor) : 0);
    const int64_t steps = clamp((16 << 10) / kBytes, int64_t{1024}, int64_t{4096}) / panel.lanes();
    return steps >= 16 ? steps / 16 * 16 : max(steps & -kColumnSteps, kColumnSteps);
  }

  View view(Slot slot, const Box& box) const { return View::of(plan_, slot, box); }
  Lookahead ahead(Slot slot, const Box& next) const {
    return is_small_ ? Lookahead() : Lookahead::of(plan_, slot, next);
  }

  // Calls f(lane, the total before its line), if the call gives initial values.
  template <class F>
  void for_initials([[maybe_unused]] Box lines, [[maybe_unused]] const F& f) {
    if constexpr (exists<InitialOf<Scanner>>) {
      if (!plan_.has(kThirdInput)) return;
      lines.steps = kUnitAxis;
      const Lane* const initials = initials_.read(view(kThirdInput, lines), lines).data;
      for (int64_t j = 0; j < lines.lanes(); ++j) f(j, Total<Lane>::starting_at(initials[j]));
    }
  }

  void read(Tiles& tiles, const Box& box, [[maybe_unused]] const Box& next, Lookahead* input) {
    tiles.from = input_.read(view(kInput, box), box, input);
    if constexpr (exists<Factor>) {
      Lookahead factors = ahead(kSecondInput, next);
      tiles.factors = factors_.read(view(kSecondInput, box), box, &factors);
    }
  }

  void scan(const Box& panel, const Box& following) {
    if constexpr (has_identity<Scanner>) {
      if (call_.exclusive) rewriter_.start(panel.lanes());
    }
    panel.for_tiles(tile_steps(panel), following, [&](const Box& box, const Box& next) {
      // Staging takes about as long as the scan itself, so it does its share of the fetching.
      Lookahead while_scanning = ahead(kInput, next), while_staging;
      if (!is_direct(dtype_of<Element>, view(kInput, box), box)) {
        while_staging = while_scanning, while_scanning = {};
      }

      Tiles tiles{};
      read(tiles, box, next, &while_staging);
      if constexpr (has_identity<Scanner>) {
        if (call_.skips_nan) tiles.from = rewriter_.without_nan(tiles.from, box);
        if (call_.exclusive) tiles.from = rewriter_.delayed(tiles.from, box);
      }
      if constexpr (exists<Scale>) {
        Lookahead scales = ahead(kThirdInput, next);
        tiles.scales = scales_.read(view(kThirdInput, box), box, &scales);
      }

      const View result = view(kResult, box);
      mappers_[0].reach(result.operand.data);
      // Results take the place of the staged input, unless its steps all share one place.
      const Stager stager = (box.steps.stride[kInput] == 0 ? result_ : input_).stager();
      tiles.to = typed<Element>(writer_.open(stager, result, box));
      if constexpr (exists<Second>) {
        const View second = view(kSecondResult, box);
        mappers_[1].reach(second.operand.data);
        tiles.second = typed<Second>(second_writer_.open(second_result_.stager(), second, box));
        scan_tile(tiles, box, next, while_scanning);
        second_writer_.close(second_result_.stager(), second, box);
      } else {
        scan_tile(tiles, box, next, while_scanning);
      }
      writer_.close(stager, result, box, &while_staging);
    });
  }

  template <class V, class T>
  DIMWISE_INLINE static V at(const Tile<const T>& tile, int64_t i, int64_t j) {
    return load<V>(tile.data + i * tile.pitch + j);
  }

  // Unrolled, where a step is short. The mask tells the compiler which steps have to fetch.
  template <class V, class F>
  DIMWISE_INLINE static void for_steps(int64_t steps, const F& f) {
    constexpr int kTogether = kIsSlow || is_complex<Lane> ? 1 : std::is_integral_v<V> ? 8 : 4;
    int64_t i = 0;
    if constexpr (kTogether > 1) {
      for (; i + kTogether <= steps; i += kTogether) {
        DIMWISE_UNROLL
        for (int k = 0; k < kTogether; ++k) f((i & -kTogether) + k);
      }
    }
    for (; i < steps; ++i) f(i);
  }

  DIMWISE_HOT_LOOP void total_tile(const Tiles tiles, const Box& box, Lookahead input) {
    const int64_t steps = box.steps.size;
    for_lanes<Lane>(box.lanes(), [&]<class V>(int64_t j) {
      Total<V> total = totals_.template get<V>(j);
      for_steps<V>(steps, [&](int64_t i) {
        input.keep_pace<width_of<V> * sizeof(Element)>(i);
        if constexpr (exists<Factor>) {
          total.extend(at<V>(tiles.from, i, j), at<V>(tiles.factors, i, j));
        } else {
          total.extend(at<V>(tiles.from, i, j));
        }
      });
      totals_.template set<V>(j, total);
    });
  }

  DIMWISE_HOT_LOOP void scan_tile(const Tiles tiles, const Box& box, const Box& next,
                                  Lookahead input) {
    const int64_t steps = box.steps.size;
    [[maybe_unused]] const Scanner scanner = scanner_;
    Lookahead result = writer_.streams() ? Lookahead() : ahead(kResult, next);
    Lookahead second_result =
        exists<Second> && !second_writer_.streams() ? ahead(kSecondResult, next) : Lookahead();
    for_lanes<Lane>(box.lanes(), [&]<class V>(int64_t j) {
      State<V> state = states_.template get<V>(j);
      // One lane is slow enough for the hardware's prefetchers, and needs the registers.
      constexpr bool kFetches = width_of<V> > 1 || (std::is_integral_v<V> && !exists<Second>);
      const auto advance = [&](int64_t i) {
        if constexpr (kFetches) input.keep_pace<width_of<V> * sizeof(Element)>(i);
        const V x = at<V>(tiles.from, i, j);
        if constexpr (exists<Scale>) {
          state.step(x, at<V>(tiles.factors, i, j), at<V>(tiles.scales, i, j));
        } else if constexpr (exists<Factor>) {
          state.step(x, at<V>(tiles.factors, i, j));
        } else {
          state.step(x);
        }
      };
      const auto emit = [&](int64_t i, const State<V>& there) {
        if constexpr (kFetches) result.keep_pace<width_of<V> * sizeof(Element)>(i);
        store(tiles.to.data + i * tiles.to.pitch + j, there.value());
        if constexpr (exists<Second>) {
          if constexpr (kFetches) second_result.keep_pace<width_of<V> * sizeof(Second)>(i);
          store(tiles.second.data + i * tiles.second.pitch + j,
                scanner.template second_value<V>(there));
        }
      };
      // In one loop, a slow step would be too long for the processor to overlap it with the next.
      if constexpr (std::is_same_v<V, Doubles> && kStepsTwice) {
        decltype(state.step_twice(Floats())) passed[kSlowBatch / 2];
        for (int64_t first = 0; first + 2 <= steps; first += kSlowBatch) {
          const int64_t count = min(kSlowBatch, steps - first) / 2;
          for (int64_t k = 0; k < count; ++k) {
            input.keep_pace<2 * width_of<V> * sizeof(Element)>(k);
            const Element* const from = tiles.from.data + (first + 2 * k) * tiles.from.pitch + j;
            passed[k] = state.step_twice(load_halves(from, from + tiles.from.pitch));
          }
          for (int64_t k = 0; k < count; ++k) {
            result.keep_pace<2 * width_of<V> * sizeof(Element)>(k);
            Element* const to = tiles.to.data + (first + 2 * k) * tiles.to.pitch + j;
            store_halves(to, to + tiles.to.pitch, passed[k].value());
          }
        }
        if (steps % 2 == 1) advance(steps - 1), emit(steps - 1, state);
      } else if constexpr (kIsSlow) {
        State<V> passed[kSlowBatch];
        for (int64_t first = 0; first < steps; first += kSlowBatch) {
          const int64_t count = min(kSlowBatch, steps - first);
          for (int64_t k = 0; k < count; ++k) advance(first + k), passed[k] = state;
          for (int64_t k = 0; k < count; ++k) emit(first + k, passed[k]);
        }
      } else {
        for_steps<V>(steps, [&](int64_t i) { advance(i), emit(i, state); });
      }
      states_.template set<V>(j, state);
    });
  }

  static constexpr int64_t kTileElements = kScanLanes * kColumnSteps;

  const Scanner& scanner_;
  const ScanCall& call_;
  const Plan& plan_;
  PageMapper (&mappers_)[2];
  // With nothing to fetch ahead, setting that up would be much of the time.
  const bool is_small_ = plan_.kept.count() * plan_.along[0].size <= kStageElements;
  Stage<Element, kTileElements> input_, result_;
  Stage<Second, kTileElements> second_result_;
  ResultWriter writer_{plan_, kResult}, second_writer_{plan_, kSecondResult};
  Stage<Factor, kTileElements> factors_;
  Stage<Scale, kTileElements> scales_;
  Stage<InitialOf<Scanner>, kScanLanes> initials_;
  std::conditional_t<has_identity<Scanner>, TileRewriter<Scanner, kScanLanes, kTileElements>, None>
      rewriter_;
  LocalStateArray<State, Lane, kScanLanes> states_;
  LocalStateArray<Total, Lane, kScanLanes / 2> totals_;
};

}  // namespace dimwise::DIMWISE_TARGET
