// One thread's part of a scan along rows, a vector of a row at a time, with no transposition.
#pragma once

#include "cpu/memory/state_array.h"
#include "cpu/scan/carry_chain.h"
#include "cpu/scan/lanes.h"
#include "cpu/scan/tiling.h"

namespace dimwise::DIMWISE_TARGET {

template <class Scanner>
class RowWorker {
  using Element = typename Scanner::Element;
  using Lane = typename Scanner::Lane;
  using Vector = Vec<Lane>;
  using Second = SecondResultOf<Scanner>;
  template <class V>
  using State = typename Scanner::template State<V>;
  template <class V>
  using Total = typename Scanner::template Total<V>;

  static constexpr int64_t kLeadBytes = 4096;

 public:
  RowWorker(const Scanner& scanner, const ScanCall& /*call*/, const Plan& plan, PageMapper (&mappers)[2])
      : scanner_(scanner), plan_(plan), mappers_(mappers) {}

  void scan_whole(const Box& panel, const Box& /*following*/) {
    for (int64_t r = 0; r < panel.inner.size; ++r) {
      states_[r] = State<Lane>::after(Total<Lane>::empty());
    }
    scan(panel, kLeadBytes);
  }

  void scan_chunk(const Box& chunk, const Box& following, bool starts_line, Total<Lane>* carry,
                  ChainMember& member) {
    Total<Lane> total = Total<Lane>::empty();
    for_pieces(chunk, [&](const Box& box) {
      total.merge(total_of(input_.read(view(kInput, box), box).data, box.inner.size));
    });

    member.wait_for_turn();
    if (starts_line) *carry = Total<Lane>::empty();
    states_[0] = State<Lane>::after(*carry);
    carry->merge(total);
    states_[0].end_at(*carry);
    member.pass_turn();

    // This chunk is in the cache by now, which leaves memory free to fetch another.
    scan(chunk, (following.corner[kInput] - chunk.corner[kInput]) * int64_t{sizeof(Element)});
  }

 private:
  View view(Slot slot, const Box& box) const { return View::of(plan_, slot, box); }

  // Calls f on boxes whose steps are the panel's rows, and whose lanes are a piece of each.
  template <class F>
  static void for_pieces(const Box& panel, const F& f) {
    const int64_t length = kStageElements / panel.inner.size & -kScanWidth;
    for (int64_t first = 0; first < panel.steps.size; first += length) {
      const Box piece = panel.slice(first, length);
      f(Box{piece.corner, piece.inner, kUnitAxis, piece.steps});
    }
  }

  void scan(const Box& panel, int64_t lead) {
    for_pieces(panel, [&](const Box& box) {
      const Tile<const Element> from = input_.read(view(kInput, box), box);
      const View result = view(kResult, box);
      mappers_[0].reach(result.operand.data);
      const Tile<Element> to = typed<Element>(writer_.open(result_.stager(), result, box));
      if constexpr (exists<Second>) {
        const View second = view(kSecondResult, box);
        mappers_[1].reach(second.operand.data);
        const Stager stager = second_result_.stager();
        scan_tile(from, to, typed<Second>(second_writer_.open(stager, second, box)), box, lead);
        second_writer_.close(stager, second, box);
      } else {
        scan_tile(from, to, {}, box, lead);
      }
      writer_.close(result_.stager(), result, box);
    });
  }

  DIMWISE_HOT_LOOP static Total<Lane> total_of(const Element* from, int64_t length) {
    Total<Vector> even = Total<Vector>::empty(), odd = even;
    int64_t i = 0;
    for (; i + 2 * kScanWidth <= length; i += 2 * kScanWidth) {
      const Vector x = load<Vector>(from + i), y = load<Vector>(from + i + kScanWidth);
      fetch(from + i, kLeadBytes);
      if constexpr (sizeof(Element) == 8) fetch(from + i + kScanWidth, kLeadBytes);
      if constexpr (Across<Scanner>::kKeepsOrder) {
        Across<Scanner>::step(even, x), Across<Scanner>::step(even, y);
      } else {
        even.extend(x), odd.extend(y);
      }
    }
    Total<Lane> total = StateArray<Total, Lane>::first_of(even);
    if constexpr (!Across<Scanner>::kKeepsOrder) {
      LocalStateArray<Total, Lane, 2 * kScanWidth> lanes;
      lanes.template set<Vector>(0, even), lanes.template set<Vector>(kScanWidth, odd);
      for (int j = 1; j < 2 * kScanWidth; ++j) total.merge(lanes.template get<Lane>(j));
    }
    for (; i < length; ++i) total.extend(load<Lane>(from + i));
    return total;
  }

  DIMWISE_HOT_LOOP void scan_tile(const Tile<const Element> from, const Tile<Element> to,
                                  [[maybe_unused]] const Tile<Second> second, const Box& box,
                                  int64_t lead) {
    [[maybe_unused]] const Scanner scanner = scanner_;
    const int64_t rows = box.steps.size, length = box.inner.size;
    for (int64_t r = 0; r < rows; ++r) {
      const Element* const row = from.data + r * from.pitch;
      Element* const values = to.data + r * to.pitch;
      const auto emit_second = [&]<class V>([[maybe_unused]] int64_t i,
                                            [[maybe_unused]] const State<V>& there) {
        if constexpr (exists<Second>) {
          Second* const at = second.data + r * second.pitch + i;
          fetch(at, kLeadBytes);
          store(at, scanner.template second_value<V>(there));
        }
      };
      State<Vector> across = StateArray<State, Lane>::repeated(states_[r]);
      const auto advance = [&](int64_t i) {
        const State<Vector> there = Across<Scanner>::step(across, load<Vector>(row + i));
        emit_second.template operator()<Vector>(i, there);
        return there.value();
      };
      int64_t i = 0;
      if constexpr (sizeof(Element) < sizeof(Lane)) {  // which are rounded a full vector at a time
        for (; i + 2 * kScanWidth <= length; i += 2 * kScanWidth) {
          fetch(row + i, lead), fetch(values + i, kLeadBytes / 2);
          const Vector first = advance(i);
          store(values + i, narrowed(first, advance(i + kScanWidth)));
        }
      }
      for (; i + kScanWidth <= length; i += kScanWidth) {
        fetch(row + i, lead), fetch(values + i, kLeadBytes / 2);
        store(values + i, advance(i));
      }
      State<Lane> state = StateArray<State, Lane>::first_of(across);
      for (; i < length; ++i) {
        state.step(load<Lane>(row + i));
        store(values + i, state.value());
        emit_second.template operator()<Lane>(i, state);
      }
      states_[r] = state;
    }
  }

  const Scanner& scanner_;
  const Plan& plan_;
  PageMapper (&mappers_)[2];
  Stage<Element> input_, result_;
  Stage<Second> second_result_;
  ResultWriter writer_{plan_, kResult}, second_writer_{plan_, kSecondResult};
  State<Lane> states_[kRowsTogether];
};

}  // namespace dimwise::DIMWISE_TARGET
