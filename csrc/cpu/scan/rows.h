// One thread's worker for a scan along rows. It takes a panel or a chunk, and writes each element's
// running result. It scans one vector of a row at a time, so it needs no transposition.
//
// The accumulator must have step_across(cursor, x). That takes a cursor that is the same in every
// lane, advances it past all the lanes of x, and returns the cursor after each lane of x. An
// accumulator may also offer step_narrow(cursor, x), which takes twice as many lanes as float32,
// and returns their results.
#pragma once

#include "core/accumulator.h"
#include "cpu/memory/page_mapper.h"
#include "cpu/memory/state_array.h"
#include "cpu/scan/carry_chain.h"
#include "cpu/scan/tiling.h"
#include "simd/across.h"

namespace dimwise::DIMWISE_TARGET {

template <class A>
concept ScansAcross = Scannable<A> && StepsAcross<A, VectorOf<typename A::Lane>>;

template <ScansAcross A>
class RowWorker {
  using Element = ElementOf<A>;
  using Lane = typename A::Lane;
  using Vector = Vec<Lane>;
  using Second = OutputOf<A, 1>;
  template <class V>
  using Cursor = CursorOf<A, V>;
  template <class V>
  using State = StateOf<A, V>;

  // The prefetch distance is one page, because the hardware does not prefetch across pages.
  static constexpr int64_t kLeadBytes = 4096;

 public:
  RowWorker(const A& accumulator, ScanOptions /*options*/, const Plan& plan,
            PageMapper (&mappers)[2])
      : accumulator_(accumulator), plan_(plan), mappers_(mappers) {}

  void scan_whole(const Box& panel, const Box& /*following*/) {
    for (int64_t r = 0; r < panel.inner.size; ++r) {
      cursors_[r] = resume<Lane>(accumulator_, accumulator_.template empty<Lane>());
    }
    scan(panel, kLeadBytes);
  }

  void scan_chunk(const Box& chunk, const Box& following, bool starts_line, State<Lane>* carry,
                  ChainMember& member) {
    State<Lane> total = accumulator_.template empty<Lane>();
    for_pieces(chunk, [&](const Box& box) {
      accumulator_.merge(total, total_of(input_.read(view(kInput, box), box).data, box.inner.size));
    });

    member.wait_for_turn();
    if (starts_line) *carry = accumulator_.template empty<Lane>();
    cursors_[0] = resume<Lane>(accumulator_, *carry);
    accumulator_.merge(*carry, total);
    stop_at(accumulator_, cursors_[0], *carry);
    member.pass_turn();

    // Totalling has brought this chunk into the cache, so the scan prefetches the thread's next
    // one.
    scan(chunk, (following.corner[kInput] - chunk.corner[kInput]) * int64_t{sizeof(Element)});
  }

 private:
  View view(Slot slot, const Box& box) const { return View::of(plan_, slot, box); }

  // Cuts the panel into boxes that fit a stage, and calls f on each. In those boxes, a step is one
  // of the panel's rows, and the lanes are consecutive elements of that row.
  template <class F>
  static void for_pieces(const Box& panel, const F& f) {
    const int64_t length = kStageElements / panel.inner.size & -width_of<Floats>;
    for (int64_t first = 0; first < panel.steps.size; first += length) {
      const Box piece = panel.slice(first, length);
      f(Box{piece.corner, piece.inner, kUnitAxis, piece.steps});
    }
  }

  // `lead` is the distance, in bytes, at which the input is prefetched.
  void scan(const Box& panel, int64_t lead) {
    for_pieces(panel, [&](const Box& box) {
      const Tile<const Element> from = input_.read(view(kInput, box), box);
      const View result = view(kResult, box);
      mappers_[0].reach(result.operand.data);
      const Tile<Element> to = typed<Element>(writer_.open(result_.stager(), result, box));
      if constexpr (exists<Second>) {
        const View second = view(kSecondOutput, box);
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

  // Returns the state of `length` adjacent elements. If their order does not matter, each lane of
  // two vectors keeps a state of its own, and those are merged at the end.
  DIMWISE_HOT_LOOP State<Lane> total_of(const Element* from, int64_t length) const {
    const A accumulator = accumulator_;
    State<Vector> even = accumulator.template empty<Vector>(), odd = even;
    int64_t i = 0;
    for (; i + 2 * kScanWidth <= length; i += 2 * kScanWidth) {
      const Vector x = load<Vector>(from + i), y = load<Vector>(from + i + kScanWidth);
      fetch(from + i, kLeadBytes);
      if constexpr (sizeof(Element) == 8) fetch(from + i + kScanWidth, kLeadBytes);
      if constexpr (A::kOrdered) {
        accumulator.step_across(even, x), accumulator.step_across(even, y);
      } else {
        accumulator.add(even, x), accumulator.add(odd, y);
      }
    }
    State<Lane> total = StateArray<State, Lane>::first_of(even);
    if constexpr (!A::kOrdered) {
      LocalStateArray<State, Lane, 2 * kScanWidth> lanes;
      lanes.template set<Vector>(0, even), lanes.template set<Vector>(kScanWidth, odd);
      for (int j = 1; j < 2 * kScanWidth; ++j)
        accumulator.merge(total, lanes.template get<Lane>(j));
    }
    for (; i < length; ++i) accumulator.add(total, load<Lane>(from + i));
    return total;
  }

  DIMWISE_HOT_LOOP void scan_tile(const Tile<const Element> from, const Tile<Element> to,
                                  [[maybe_unused]] const Tile<Second> second, const Box& box,
                                  int64_t lead) {
    const A accumulator = accumulator_;
    const int64_t rows = box.steps.size, length = box.inner.size;
    for (int64_t r = 0; r < rows; ++r) {
      const Element* const row = from.data + r * from.pitch;
      Element* const values = to.data + r * to.pitch;
      const auto emit_second = [&]<class V>([[maybe_unused]] int64_t i,
                                            [[maybe_unused]] const Cursor<V>& there) {
        if constexpr (exists<Second>) {
          Second* const at = second.data + r * second.pitch + i;
          fetch(at, kLeadBytes);
          store(at, output_at<1, V>(accumulator, there));
        }
      };
      int64_t i = 0;
      if constexpr (StepsNarrow<A, Floats>) {
        Cursor<Lane> cursor = cursors_[r];
        for (; i + width_of<Floats> <= length; i += width_of<Floats>) {
          fetch(row + i, lead), fetch(values + i, kLeadBytes / 2);
          store(values + i, accumulator.step_narrow(cursor, load<Floats>(row + i)));
        }
        cursors_[r] = cursor;
      }
      Cursor<Vector> across = StateArray<Cursor, Lane>::repeated(cursors_[r]);
      const auto advance = [&](int64_t i) {
        const Cursor<Vector> there = accumulator.step_across(across, load<Vector>(row + i));
        emit_second.template operator()<Vector>(i, there);
        return output_at<0, Vector>(accumulator, there);
      };
      // Results narrower than the lanes are computed two vectors at a time, so that they can be
      // rounded and stored as one full vector of floats.
      if constexpr (sizeof(Element) < sizeof(Lane) && !StepsNarrow<A, Floats>) {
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
      Cursor<Lane> cursor = StateArray<Cursor, Lane>::first_of(across);
      for (; i < length; ++i) {
        step(accumulator, cursor, load<Lane>(row + i));
        store(values + i, output_at<0, Lane>(accumulator, cursor));
        emit_second.template operator()<Lane>(i, cursor);
      }
      cursors_[r] = cursor;
    }
  }

  const A& accumulator_;
  const Plan& plan_;
  PageMapper (&mappers_)[2];
  Stage<Element> input_, result_;
  Stage<Second> second_result_;
  ResultWriter writer_{plan_, kResult}, second_writer_{plan_, kSecondOutput};
  Cursor<Lane> cursors_[kRowsTogether];
};

}  // namespace dimwise::DIMWISE_TARGET
