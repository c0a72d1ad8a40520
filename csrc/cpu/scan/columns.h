// One thread's worker for a scan down columns. It takes a panel or a chunk, stages it a tile at a
// time, and writes each element's running result, with one cursor in each lane.
//
// An accumulator may offer step_twice(state, x), which takes two steps at once in the two halves of
// a float32 vector. It returns an object whose value() has the results of both steps.
#pragma once

#include "core/plain_scan.h"
#include "core/saved_state.h"
#include "cpu/memory/page_mapper.h"
#include "cpu/memory/staged_lines.h"
#include "cpu/memory/state_array.h"
#include "cpu/scan/carry_chain.h"
#include "cpu/scan/plain_rows.h"
#include "cpu/scan/plain_tile.h"
#include "cpu/scan/rewriter.h"
#include "cpu/scan/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// A slow accumulator takes this many steps, and keeps their cursors in L1, before a second loop
// computes their outputs.
inline constexpr int64_t kSlowBatch = 32;
// A quick accumulator that adds blocks is given this many steps at a time.
inline constexpr int64_t kTotalledBlock = 64;
// The fewest steps in a tile, however wide the panel is.
inline constexpr int64_t kColumnSteps = 4;

template <Scannable A>
class ColumnWorker {
  using Element = ElementOf<A>;
  using Lane = typename A::Lane;
  using Vector = VectorOf<Lane>;
  using Second = OutputOf<A, 1>;
  using Paired = SecondInputOf<A>;
  using Third = ThirdInputOf<A>;
  using Extra = StepInputOf<A>;
  template <class V>
  using Cursor = CursorOf<A, V>;
  template <class V>
  using State = StateOf<A, V>;

  struct Tiles {
    Tile<const Element> from;
    Tile<const Paired> paired;
    Tile<const Third> third;
    Tile<const Extra> extra;
    Tile<Element> to;
    Tile<Second> second;
    void* line_buffer;  // See TileWriter.
  };

 public:
  ColumnWorker(const A& accumulator, ScanOptions options, const Plan& plan,
               PageMapper (&mappers)[2])
      : accumulator_(accumulator), options_(options), plan_(plan), mappers_(mappers) {}

  // Scans a panel's lines from start to end. In Phase::Summarise, it only saves their totals.
  void scan_whole(const Box& panel, const Box& following) {
    if (only_totals_) {
      totals_.fill(panel.lanes(), accumulator_.template empty<Vector>());
      for_starts(panel, [&](int64_t lane, const State<Lane>& before) {
        totals_.template set<Lane>(lane, before);
      });
      total(panel, following, false);
      for (int64_t lane = 0; lane < panel.lanes(); ++lane)
        save(panel, lane, totals_.template get<Lane>(lane));
      return;
    }
    cursors_.fill(panel.lanes(),
                  resume<Vector>(accumulator_, accumulator_.template empty<Vector>()));
    for_starts(panel, [&](int64_t lane, const State<Lane>& before) {
      cursors_.template set<Lane>(lane, cursor_in(panel, lane, before));
    });
    scan(panel, following);
  }

  // Scans one chunk, whose outer lanes are columns and whose inner lanes are consecutive stretches.
  // It totals the stretches, waits for the previous chunk's `carries`, derives each stretch's
  // cursor from them, and scans after passing the turn on.
  void scan_chunk(const Box& chunk, const Box& /*following*/, bool starts_line,
                  State<Lane>* carries, ChainMember& member) {
    const Box columns{chunk.corner, kUnitAxis, chunk.outer, kUnitAxis};
    totals_.fill(chunk.lanes(), accumulator_.template empty<Vector>());
    total(chunk, chunk, true);

    member.wait_for_turn();
    if (starts_line) {
      for (int64_t c = 0; c < columns.lanes(); ++c)
        carries[c] = accumulator_.template empty<Lane>();
      for_starts(columns,
                 [&](int64_t column, const State<Lane>& before) { carries[column] = before; });
    }
    for (int64_t column = 0, lane = 0; column < columns.lanes(); ++column) {
      State<Lane> carry = carries[column];
      for (int64_t s = 0; s < chunk.inner.size && chunk.steps.size > 0; ++s, ++lane) {
        Cursor<Lane> cursor = cursor_in(columns, column, carry);
        accumulator_.merge(carry, totals_.template get<Lane>(lane));
        stop_at(accumulator_, cursor, carry);
        cursors_.template set<Lane>(lane, cursor);
      }
      carries[column] = carry;
      if (only_totals_) save(columns, column, carry);
    }
    member.pass_turn();

    if (!only_totals_) scan(chunk, chunk);
  }

 private:
  static int64_t tile_steps(const Box& panel) {
    constexpr int64_t kBytes = sizeof(Element) + (exists<Second> ? sizeof(Second) : 0) +
                               (exists<Paired> ? 2 * sizeof(Paired) : 0);
    // Choosing the plain path has a cost for each tile.
    constexpr int64_t kElements = HasPlainPath<A> ? kLargestScanTile : kScanTileBytes / kBytes;
    const int64_t steps = clamp(kElements, kSmallestScanTile, kLargestScanTile) / panel.lanes();
    return steps >= kTileStepUnit ? steps & -kTileStepUnit
                                  : max(steps & -kColumnSteps, kColumnSteps);
  }

  View view(Slot slot, const Box& box) const { return View::of(plan_, slot, box); }
  Prefetcher ahead(Slot slot, const Box& next) const {
    return is_small_ ? Prefetcher() : Prefetcher::of(plan_, slot, next, HasPlainPath<A>);
  }

  bool is_transposed(Slot slot, const Box& box) const {
    return !is_direct(plan_.operands[slot].dtype, view(slot, box), box);
  }

  // Calls f(lane, state) with the state before each line, if the call has carries or initial
  // values.
  template <class F>
  void for_starts(Box lines, const F& f) {
    if (plan_.has(kCarry)) {
      for (int64_t j = 0; j < lines.lanes(); ++j)
        f(j, load_state(accumulator_, saved_state_of(plan_, kCarry, lines, j)));
    } else if constexpr (HasSliceInput<A>) {
      if (!plan_.has(kExtraInput)) return;
      lines.steps = kUnitAxis;
      const Lane* const initials = initials_.read(view(kExtraInput, lines), lines).data;
      for (int64_t j = 0; j < lines.lanes(); ++j) f(j, accumulator_.starting_at(initials[j]));
    }
  }

  // Returns the cursor that resumes from `before`. If the call has carries, the cursor is also told
  // the state after this part of the line: see Stops.
  Cursor<Lane> cursor_in([[maybe_unused]] const Box& lines, [[maybe_unused]] int64_t lane,
                         const State<Lane>& before) const {
    Cursor<Lane> cursor = resume<Lane>(accumulator_, before);
    if (Stops<A> && plan_.has(kCarry)) {
      const int64_t* const carry = saved_state_of(plan_, kCarry, lines, lane);
      stop_at(accumulator_, cursor, load_state(accumulator_, carry + saved_words(accumulator_)));
    }
    return cursor;
  }

  void save(const Box& lines, int64_t lane, const State<Lane>& state) const {
    save_state(accumulator_, state, saved_state_of(plan_, kResult, lines, lane));
  }

  // Adds all of a panel's steps to totals_. A plain total or a block rounds in its own way, so it
  // is only for a panel that `is_fixed`, whatever the number of threads.
  void total(const Box& panel, const Box& following, bool is_fixed) {
    panel.for_tiles(tile_steps(panel), following, [&](const Box& box, const Box& next) {
      if (is_fixed && take_rows<State<Lane>>(totals_, box)) return;
      Prefetcher input = ahead(kInput, next);
      Tiles tiles{};
      read(tiles, box, next, &input);
      if constexpr (HasIdentity<A>) {
        if (options_.skips_nan) tiles.from = rewriter_.without_nan(tiles.from, box);
      }
      total_tile(tiles, box, input, is_fixed);
    });
  }

  // Takes a tile along its rows if it can, and returns whether it did. See plain_rows.h.
  template <class Place>
  bool take_rows([[maybe_unused]] const auto& places, [[maybe_unused]] const Box& box) {
    if constexpr (StepsPlainlyAcross<A>) {
      if (!has_rows_ || box.steps.size < kFewestStepsAcross) return false;
      using Rows = PlainRows<A, Place>;
      const Box rows = along_rows(box);
      const Tile<const Element> from = input_.read(view(kInput, rows), rows);
      if (!Rows::can_take(accumulator_, places, from, rows)) return false;
      if constexpr (Rows::kGivesResults) {
        const View result = view(kResult, rows);
        mappers_[0].reach(result.operand.data);
        const Tile<Element> to = typed<Element>(writer_.open(result_.stager(), result, rows));
        Rows::take(accumulator_, places, from, to, rows);
        writer_.close(result_.stager(), result, rows);
      } else {
        Rows::take(accumulator_, places, from, {}, rows);
      }
    }
    return StepsPlainlyAcross<A>;
  }

  // A scalar loop can follow any strides, so its rows need not be transposed for it. This returns
  // false if the elements have to be staged for another reason.
  DIMWISE_HOT_LOOP bool scan_where_it_lies(const Box& box) {
    const View from = view(kInput, box), to = view(kResult, box);
    if (options_.skips_nan || options_.exclusive || !is_native(from.operand, dtype_of<Element>) ||
        !is_native(to.operand, dtype_of<Element>))
      return false;
    const A accumulator = accumulator_;
    const int64_t steps = box.steps.size, inner = box.inner.size, outer = box.outer.size;
    for (int64_t o = 0; o < outer; ++o) {
      for (int64_t j = 0; j < inner; ++j) {
        const Element* const x =
            static_cast<Element*>(from.operand.data) + o * from.outer + j * from.inner;
        Element* const results =
            static_cast<Element*>(to.operand.data) + o * to.outer + j * to.inner;
        Cursor<Lane> cursor = cursors_.template get<Lane>(o * inner + j);
        for (int64_t i = 0; i < steps; ++i) {
          step(accumulator, cursor, load<Lane>(x + i * from.steps));
          store(results + i * to.steps, output_at<0, Lane>(accumulator, cursor));
        }
        cursors_.template set<Lane>(o * inner + j, cursor);
      }
    }
    return true;
  }

  void read(Tiles& tiles, const Box& box, [[maybe_unused]] const Box& next, Prefetcher* input) {
    tiles.from = input_.read(view(kInput, box), box, input);
    if constexpr (exists<Paired>) {
      Prefetcher paired = ahead(kSecondInput, next);
      tiles.paired = paired_.read(view(kSecondInput, box), box, &paired);
    }
    if constexpr (exists<Third>) tiles.third = third_.read(view(kThirdInput, box), box);
  }

  void scan(const Box& panel, const Box& following) {
    if constexpr (HasIdentity<A>) {
      if (options_.exclusive) rewriter_.start(panel.lanes());
    }
    panel.for_tiles(tile_steps(panel), following, [&](const Box& box, const Box& next) {
      if (take_rows<Cursor<Lane>>(cursors_, box)) return;
      if constexpr (kScansAnyLayout) {
        if (is_transposed(kInput, box) && scan_where_it_lies(box)) return;
      }
      // Transposing a tile takes about as long as scanning it, so the prefetching is done while the
      // tile is transposed in and out.
      Prefetcher while_scanning = ahead(kInput, next), while_staging;
      if (is_transposed(kInput, box)) {
        while_staging = while_scanning, while_scanning = {};
      }

      Tiles tiles{};
      read(tiles, box, next, &while_staging);
      if constexpr (HasIdentity<A>) {
        if (options_.skips_nan) tiles.from = rewriter_.without_nan(tiles.from, box);
        if (options_.exclusive) tiles.from = rewriter_.delayed(tiles.from, box);
      }
      if constexpr (exists<Extra>) {
        Prefetcher extra = ahead(kExtraInput, next);
        tiles.extra = extra_.read(view(kExtraInput, box), box, &extra);
      }

      const View result = view(kResult, box);
      mappers_[0].reach(result.operand.data);
      // The results overwrite the staged input, unless that is one broadcast row shared by all
      // steps.
      const Stager stager = (box.steps.stride[kInput] == 0 ? result_ : input_).stager();
      tiles.to = typed<Element>(writer_.open(stager, result, box));
      if (kCanStream && writer_.is_large() &&
          is_whole_cache_lines(plan_, dtype_of<Element>, box, width_of<Vector>))
        tiles.line_buffer = line_buffer_;
      if constexpr (exists<Second>) {
        const View second = view(kSecondOutput, box);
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

  // Calls f(i) for each step, unrolled if a step is cheap. Masking i changes nothing, but lets the
  // compiler see which of the unrolled steps have to prefetch.
  template <class V, class F>
  DIMWISE_INLINE static void for_steps(int64_t steps, const F& f) {
    constexpr int kShort = 4, kShortest = 8;  // Steps to unroll, so that loop overhead is small.
    constexpr int kTogether = Lengthy<A> ? 1 : std::is_integral_v<V> ? kShortest : kShort;
    int64_t i = 0;
    if constexpr (kTogether > 1) {
      for (; i + kTogether <= steps; i += kTogether) {
        DIMWISE_UNROLL
        for (int k = 0; k < kTogether; ++k) f((i & -kTogether) + k);
      }
    }
    for (; i < steps; ++i) f(i);
  }

  DIMWISE_HOT_LOOP void total_tile(const Tiles tiles, const Box& box, Prefetcher input,
                                   [[maybe_unused]] bool is_fixed) {
    const int64_t steps = box.steps.size;
    const A accumulator = accumulator_;
    for_lanes<Lane>(box.lanes(), [&]<class V>(int64_t j) {
      State<V> total = totals_.template get<V>(j);
      if constexpr (HasPlainPath<A>) {
        const auto x = [&](int64_t i) { return at<V>(tiles.from, i, j); };
        if (is_fixed && steps >= kFewestPlainSteps && are_finite(steps, x)) {
          input.fetch_for(steps * width_of<V> * sizeof(Element));
          accumulator.merge(total, accumulator.template plain_total<V>(int(steps), x));
          return totals_.template set<V>(j, total);
        }
      }
      if constexpr (AddsBlocks<A> && !Slow<A>) {
        if (is_fixed) {
          for (int64_t first = 0; first < steps; first += kTotalledBlock) {
            const int length = int(min(kTotalledBlock, steps - first));
            const auto x = [&](int i) { return at<V>(tiles.from, first + i, j); };
            input.fetch_for(length * width_of<V> * sizeof(Element));
            accumulator.add_block(total, block_of(length, x, x, NoPrefetch{}, {}));
          }
          return totals_.template set<V>(j, total);
        }
      }
      const auto add = [&](int64_t i) {
        input.prefetch_step<width_of<V> * sizeof(Element)>(i);
        if constexpr (exists<Third>) {
          accumulator.add(total, at<V>(tiles.from, i, j), at<V>(tiles.paired, i, j),
                          at<V>(tiles.third, i, j));
        } else if constexpr (exists<Paired>) {
          accumulator.add(total, at<V>(tiles.from, i, j), at<V>(tiles.paired, i, j));
        } else {
          accumulator.add(total, at<V>(tiles.from, i, j));
        }
      };
      if constexpr (std::is_same_v<V, Doubles> && StepsTwice<A, Vector, Floats>) {
        for (int64_t k = 0; k < steps / 2; ++k) {
          input.prefetch_step<2 * width_of<V> * sizeof(Element)>(k);
          const Element* const from = tiles.from.data + 2 * k * tiles.from.pitch + j;
          step_twice(accumulator, total, load_halves(from, from + tiles.from.pitch));
        }
        if (steps % 2 == 1) add(steps - 1);
      } else {
        for_steps<V>(steps, add);
      }
      totals_.template set<V>(j, total);
    });
  }

  // This wrapper is for Clang, which inside a lambda would look up A::step_twice even in a
  // discarded `if constexpr` branch.
  template <class C>
  static DIMWISE_INLINE auto step_twice(const A& accumulator, C& cursor, const Floats& x) {
    return accumulator.step_twice(cursor, x);
  }

  DIMWISE_HOT_LOOP void scan_tile(const Tiles tiles, const Box& box, const Box& next,
                                  Prefetcher input) {
    const int64_t steps = box.steps.size;
    const A accumulator = accumulator_;
    Prefetcher result =
        writer_.streams() || tiles.line_buffer ? Prefetcher() : ahead(kResult, next);
    Prefetcher second_result =
        exists<Second> && !second_writer_.streams() ? ahead(kSecondOutput, next) : Prefetcher();
    Prefetcher paired = exists<Paired> && !is_transposed(kSecondInput, box)
                            ? ahead(kSecondInput, next)
                            : Prefetcher();
    [[maybe_unused]] bool is_all_finite = false;
    if constexpr (HasPlainPath<A>)
      is_all_finite = is_finite_tile(tiles.from.data, tiles.from.pitch, steps, box.lanes());
    for_lanes<Lane>(box.lanes(), [&]<class V>(int64_t j) {
      Cursor<V> cursor = cursors_.template get<V>(j);
      // A scalar loop is usually slow enough for the hardware's prefetchers, and needs its
      // registers.
      constexpr bool kFetches = width_of<V> > 1 || (std::is_integral_v<V> && !exists<Second>);
      const auto advance = [&](int64_t i) {
        if constexpr (kFetches) input.prefetch_step<width_of<V> * sizeof(Element)>(i);
        if constexpr (kFetches && exists<Paired>)
          paired.prefetch_step<width_of<V> * sizeof(Paired)>(i);
        const V x = at<V>(tiles.from, i, j);
        const auto step_with = [&](const auto&... inputs) {
          if constexpr (exists<Extra>) {
            step(accumulator, cursor, inputs..., at<V>(tiles.extra, i, j));
          } else {
            step(accumulator, cursor, inputs...);
          }
        };
        if constexpr (exists<Third>) {
          step_with(x, at<V>(tiles.paired, i, j), at<V>(tiles.third, i, j));
        } else if constexpr (exists<Paired>) {
          step_with(x, at<V>(tiles.paired, i, j));
        } else {
          step_with(x);
        }
      };
      const TileWriter<Element, V> to({tiles.to.data, tiles.to.pitch, 0}, 0, j,
                                      kCanStream && width_of<V> > 1 ? tiles.line_buffer : nullptr);
      const auto emit = [&](int64_t i, const Cursor<V>& there) {
        if constexpr (kFetches) result.prefetch_step<width_of<V> * sizeof(Element)>(i);
        store(to.at(i), output_at<0, V>(accumulator, there));
        if constexpr (exists<Second>) {
          if constexpr (kFetches) second_result.prefetch_step<width_of<V> * sizeof(Second)>(i);
          store(tiles.second.data + i * tiles.second.pitch + j,
                output_at<1, V>(accumulator, there));
        }
      };
      if constexpr (HasPlainPath<A>) {
        const auto x = [&](int64_t i) { return at<V>(tiles.from, i, j); };
        const int64_t head = until_plain(accumulator, cursor, steps, x, is_all_finite,
                                         [&](int64_t i) { advance(i), emit(i, cursor); });
        const int64_t bytes = kFetches * (steps - head) * width_of<V> * sizeof(Element);
        input.fetch_for(bytes), result.fetch_for(bytes);
        with_plain_step(accumulator, cursor, [&](const auto& step_plainly) {
          for (int64_t i = head; i < steps; ++i) store(to.at(i), step_plainly(x(i)));
        });
      } else if constexpr (std::is_same_v<V, Doubles> && StepsTwice<A, Vector, Floats>) {
        decltype(step_twice(accumulator, cursor, Floats())) passed[kSlowBatch / 2];
        for (int64_t first = 0; first + 2 <= steps; first += kSlowBatch) {
          const int64_t count = min(kSlowBatch, steps - first) / 2;
          for (int64_t k = 0; k < count; ++k) {
            input.prefetch_step<2 * width_of<V> * sizeof(Element)>(k);
            const Element* const from = tiles.from.data + (first + 2 * k) * tiles.from.pitch + j;
            passed[k] = step_twice(accumulator, cursor, load_halves(from, from + tiles.from.pitch));
          }
          for (int64_t k = 0; k < count; ++k) {
            result.prefetch_step<2 * width_of<V> * sizeof(Element)>(k);
            store_halves(to.at(first + 2 * k), to.at(first + 2 * k + 1), passed[k].value());
          }
        }
        if (steps % 2 == 1) advance(steps - 1), emit(steps - 1, cursor);
      } else if constexpr (Slow<A>) {
        // A slow accumulator advances and emits in separate loops. One combined iteration would be
        // too long for the processor to overlap with the next.
        Cursor<V> passed[kSlowBatch];
        for (int64_t first = 0; first < steps; first += kSlowBatch) {
          const int64_t count = min(kSlowBatch, steps - first);
          for (int64_t k = 0; k < count; ++k) advance(first + k), passed[k] = cursor;
          for (int64_t k = 0; k < count; ++k) emit(first + k, passed[k]);
        }
      } else {
        for_steps<V>(steps, [&](int64_t i) { advance(i), emit(i, cursor); });
      }
      if constexpr (kCanStream && width_of<V> > 1) to.finish(steps);
      cursors_.template set<V>(j, cursor);
    });
  }

  static constexpr int64_t kTileElements = kScanLanes * kColumnSteps;
  static constexpr bool kScansAnyLayout = is_complex<Lane> && !exists<Paired> && !Slow<A>;
  static constexpr bool kCanStream = width_of<Vector> > 1 && sizeof(Element) >= 4;

  const A& accumulator_;
  const ScanOptions options_;
  const Plan& plan_;
  PageMapper (&mappers_)[2];
  const bool only_totals_ = plan_.phase == Phase::Summarise;
  const bool has_rows_ =
      StepsPlainlyAcross<A> && plan_.kept.faster_than(plan_.along[0], kInput) < 0;
  // In a small call, setting up the prefetching would be much of the time, and gain nothing.
  // A plain path reads each tile in order first, which is all that data in L2 needs.
  const bool is_small_ =
      plan_.kept.count() * plan_.along[0].size <= (HasPlainPath<A> ? 1 << 19 : kStageElements);
  Stage<Element, kTileElements> input_, result_;
  // A TileWriter needs a cache line for each step, which is no more than a streamed tile has.
  alignas(kCacheLine) char line_buffer_[kCanStream ? kLargestScanTile * sizeof(Element) : 1];
  Stage<Second, kTileElements> second_result_;
  ResultWriter writer_{plan_, kResult}, second_writer_{plan_, kSecondOutput};
  Stage<Paired, kTileElements> paired_;
  Stage<Third, kTileElements> third_;
  Stage<Extra, kTileElements> extra_;
  Stage<std::conditional_t<HasSliceInput<A>, Lane, None>, kScanLanes> initials_;
  std::conditional_t<HasIdentity<A>, TileRewriter<A, kScanLanes, kTileElements>, None> rewriter_;
  LocalStateArray<Cursor, Lane, kScanLanes> cursors_;
  LocalStateArray<State, Lane, kScanLanes> totals_;
};

}  // namespace dimwise::DIMWISE_TARGET
