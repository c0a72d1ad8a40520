// The entry point of the CPU's reduce engine. An accumulator and a plan go in, and each slice's
// results are written to the plan's outputs. This file has the loops over one tile, which are
// compiled for each accumulator. tiling.h explains the method.
#pragma once

#include "core/saved_state.h"
#include "cpu/memory/state_array.h"
#include "cpu/reduce/tile.h"
#include "simd/complex_vec.h"

namespace dimwise::DIMWISE_TARGET {

// On x86 without AVX2, arithmetic dominates the time, so loops for special tiles would only slow
// the build.
#if defined(__x86_64__) && !defined(__AVX2__)
inline constexpr bool kWorthUnrolling = false;
#else
inline constexpr bool kWorthUnrolling = true;
#endif

// Implements TileLoops for the accumulator A.
template <Reducible A>
class LoopsFor final : public TileLoops {
  using Element = ElementOf<A>;
  using Lane = typename A::Lane;
  using Vector =
      std::conditional_t<kWorthUnrolling && TakesComplexVectors<A>, Complexes, VectorOf<Lane>>;
  template <class V>
  using State = StateOf<A, V>;
  using States = StateArray<State, Lane, Vector>;
  // An accumulator of one-byte elements in 8-byte lanes must have add_words(state, block), which
  // takes eight elements packed into each lane.
  static constexpr bool kWords = sizeof(Element) == 1 && sizeof(Lane) == 8;
  // With more bytes of state than this for each byte of an element, arithmetic is the bottleneck.
  static constexpr size_t kLightStateBytes = 8;
  // A light accumulator runs so close to the speed of memory that loop overhead matters, so it gets
  // add_wide().
  static constexpr bool kIsLight =
      kWorthUnrolling && is_real<Element> && !Weighted<A> && !Slow<A> &&
      (std::is_same_v<Element, float> || sizeof(State<Lane>) <= kLightStateBytes * sizeof(Element));
  // A single sum or extreme over slices of 2 to 4 elements, such as points or pixels, would be
  // mostly loop overhead. It gets a loop for each of those lengths.
  static constexpr bool kUnrollsShortSlices =
      kWorthUnrolling && sizeof(State<Lane>) <= sizeof(double) && !Weighted<A>;
  static_assert(sizeof(State<Lane>) <= kMostStateBytes);

 public:
  explicit LoopsFor(const A& accumulator) : accumulator_(accumulator) {
    element = dtype_of<Element>;
    output_count = DIMWISE_TARGET::output_count<A>;
    for_statistics<A>([&]<int K, class T>() { outputs[K] = dtype_of<T>; });
    if constexpr (HasSliceInput<A>) slice_input = dtype_of<typename A::SliceInput>;
    width = States::kWidth;
    state_bytes = sizeof(State<Lane>);
    saved_bytes = DIMWISE_TARGET::saved_bytes(accumulator);
    takes_weights = Weighted<A>, takes_positions = Positional<A>;
    takes_slice_input = HasSliceInput<A>, takes_words = kWords, is_slow = Slow<A>;
    if constexpr (Settles<A>) can_settle = accumulator.can_settle();
  }

  DIMWISE_HOT_LOOP void clear(void* states, int64_t lanes) const override {
    array_at(states).fill(lanes, accumulator_.template empty<Vector>());
  }

  // Each loop is a function of its own, so that their constants do not compete for registers.
  void add(void* states, const ReduceTile& tile) const override {
    if constexpr (kUnrollsShortSlices) {
      if (tile.is_first && tile.rows.size == 1 && 2 <= tile.steps && tile.steps <= 4)
        return add_short(states, tile);
    }
    int64_t done = 0;
    if constexpr (kIsLight) {
      if (tile.is_wide) done = add_wide(accumulator_, array_at(states), tile);
    }
    if (done < tile.steps) add_blocks(states, tile, done);
  }

  DIMWISE_HOT_LOOP void add_words([[maybe_unused]] void* states, [[maybe_unused]] const void* bytes,
                                  [[maybe_unused]] int64_t vectors) const override {
    if constexpr (kWords) {
      constexpr int64_t kWordsInBlock = 128;  // A one-byte counter cannot overflow in such a block.
      State<Vector>& state = *static_cast<State<Vector>*>(states);
      for (int64_t first = 0; first < vectors; first += kWordsInBlock) {
        const auto word = [&](int i) {
          const char* const at = static_cast<const char*>(bytes) + (first + i) * kVecBytes;
          fetch(at, kBlockBytes);
          return load<Vector>(reinterpret_cast<const uint64_t*>(at));
        };
        const int length = int(min(kWordsInBlock, vectors - first));
        accumulator_.add_words(state, block_of(length, word, None{}, NoPrefetch{}, {}));
      }
    }
  }

  DIMWISE_HOT_LOOP void merge(void* into, const void* from, int64_t lanes,
                              int64_t offset) const override {
    for (int64_t j = 0; j < lanes; j += States::kWidth) {
      State<Vector> state = array_at(into).template get<Vector>(j);
      State<Vector> other = array_at(from).template get<Vector>(j);
      if constexpr (Positional<A>) accumulator_.renumber(other, offset);
      accumulator_.merge(state, other);
      array_at(into).template set<Vector>(j, state);
    }
  }

  int64_t count_settled([[maybe_unused]] const void* states,
                        [[maybe_unused]] int64_t lanes) const override {
    int64_t count = 0;
    if constexpr (Settles<A>) {
      for (int64_t j = 0; j < lanes; ++j) {
        count += accumulator_.is_settled(array_at(states).template get<Lane>(j));
      }
    }
    return count;
  }

  DIMWISE_HOT_LOOP void finish(int output, void* to, const void* states,
                               [[maybe_unused]] const void* slice_inputs, int64_t lanes,
                               bool overlaps) const override {
    const A accumulator = accumulator_;
    // Results are computed in whole vectors, since the padding lanes have states too. A partial
    // last vector either overlaps the one before, or goes to `spare`, from which its valid lanes
    // are copied.
    const auto write = [&]<class T>(T* results, const auto& result_of) {
      constexpr int kWidth = States::kWidth;
      T spare[kWidth];
      const int64_t whole = overlaps ? lanes : lanes / kWidth * kWidth;
      const int64_t last = overlaps ? lanes - kWidth : lanes;
      for (int64_t j = 0; j < lanes; j += kWidth) {
        // If the results are dense, this prefetches those of the next panel.
        __builtin_prefetch(results + lanes + j, 1);
        const int64_t at = min(j, last);
        store(j < whole ? results + at : spare,
              result_of(array_at(states).template get<Vector>(j), at));
      }
      if (whole < lanes) memcpy(results + whole, spare, (lanes - whole) * sizeof(T));
    };
    if constexpr (HasSliceInput<A>) {
      if (output == 0 && slice_inputs) {
        return write(static_cast<OutputOf<A, 0>*>(to), [&](const auto& state, int64_t j) {
          const auto* const given = static_cast<const typename A::SliceInput*>(slice_inputs);
          return accumulator.template finish<0, Vector>(state, load<Vector>(given + j));
        });
      }
    }
    for_statistics<A>([&]<int K, class T>() {
      if (output != K) return;
      write(static_cast<T*>(to), [&](const auto& state, int64_t /*j*/) {
        return accumulator.template finish<K, Vector>(state);
      });
    });
  }

 private:
  // One operand's elements in a block, and the Prefetcher for its next block.
  struct Source {
    const Element* data;
    int64_t pitch;
    Prefetcher ahead;

    DIMWISE_INLINE Source(Tile<const void> tile, const Prefetcher& next, int64_t offset)
        : data(static_cast<const Element*>(tile.data) + offset),
          pitch(tile.pitch),
          ahead(next.moved(offset * int64_t{sizeof(Element)})) {}
  };

  // Loads step i of a block, for one vector of lanes or for one lane.
  template <class V>
  struct Steps {
    const Element* data;
    int64_t pitch;

    DIMWISE_INLINE V operator()(int i) const { return load<V>(data + i * pitch); }
    DIMWISE_INLINE auto narrow(int i, int later) const {
      if constexpr (width_of<V> == 1) {
        return convert<float>(data[i * pitch]);
      } else {
        return load_halves(data + i * pitch, data + later * pitch);
      }
    }
  };

  DIMWISE_HOT_LOOP void add_short(void* states, const ReduceTile& given) const {
    const A accumulator = accumulator_;
    const ReduceTile tile = given;
    if (tile.steps == 2) return add_steps(accumulator, array_at(states), tile, 0, 0, 2);
    if (tile.steps == 3) return add_steps(accumulator, array_at(states), tile, 0, 0, 3);
    add_steps(accumulator, array_at(states), tile, 0, 0, 4);
  }

  DIMWISE_HOT_LOOP void add_blocks(void* states, const ReduceTile& given, int64_t done) const {
    const A accumulator = accumulator_;
    const ReduceTile tile = given;
    for (int64_t row = 0; row < tile.rows.size; ++row) {
      const States own = array_at(static_cast<char*>(states) + row * tile.row_bytes);
      for (int64_t first = done; first < tile.steps; first += tile.block) {
        add_steps(accumulator, own, tile, row, first, int(min(tile.block, tile.steps - first)));
      }
    }
  }

  // Adds `length` steps from step `first` on, as one block, to the states of every lane.
  DIMWISE_INLINE static void add_steps(const A& accumulator, const States& states,
                                       const ReduceTile& tile, int64_t row, int64_t first,
                                       int length) {
    const Positions positions{tile.positions.first + first * tile.positions.step,
                              tile.positions.step};
    Source x(tile.values, tile.next, row * tile.rows.stride[kInput] + first * tile.values.pitch);
    Source w = x;
    if constexpr (Weighted<A>) {
      w = {tile.weights, tile.next_weights,
           row * tile.rows.stride[kSecondInput] + first * tile.weights.pitch};
    }
    const bool starts = tile.is_first && first == 0;
    const int64_t padded = tile.overlaps ? round_up(tile.lanes, States::kWidth) : tile.lanes;
    for_lanes<Lane, Vector>(padded, [&]<class V>(int64_t j) {
      const int64_t at = min(j, tile.lanes - width_of<V>);
      const auto prefetch = [&] {
        constexpr int kBytes = kElementsPerPrefetch * width_of<V> * sizeof(Element);
        x.ahead.template prefetch_step<kBytes>(0);
        if constexpr (Weighted<A>) w.ahead.template prefetch_step<kBytes>(0);
      };
      State<V> state = starts ? accumulator.template empty<V>() : states.template get<V>(j);
      add_block(accumulator, state,
                block_of(length, Steps<V>{x.data + at, x.pitch},
                         Steps<V>{w.data + (tile.shares_weights ? 0 : at), w.pitch}, prefetch,
                         positions));
      states.template set<V>(j, state);
    });
  }

  // Like add_steps(), for all whole blocks of a wide tile. The constant block length lets the loop
  // unroll, and each row is prefetched a few cache lines ahead. Returns the number of steps added.
  DIMWISE_HOT_LOOP static int64_t add_wide(const A accumulator, const States states,
                                           const ReduceTile tile) {
    constexpr int kWidth = States::kWidth, kLine = kCacheLine / sizeof(Element);
    // Over all the rows of a block, this is about what memory delivers during one latency.
    constexpr int kLinesAhead = 6;
    const int64_t pitch = tile.values.pitch;
    int64_t first = 0;
    for (; first + kColumnBlock <= tile.steps; first += kColumnBlock) {
      const Element* const rows = static_cast<const Element*>(tile.values.data) + first * pitch;
      const Positions positions{tile.positions.first + first * tile.positions.step,
                                tile.positions.step};
      for (int64_t j = 0; j < tile.lanes; j += kWidth) {
        if (j % kLine == 0) {
          const int64_t later = j + kLinesAhead * kLine;
          const Element* const ahead = later < tile.lanes
                                           ? rows + later
                                           : rows + kColumnBlock * pitch + (later - tile.lanes);
          DIMWISE_UNROLL
          for (int i = 0; i < kColumnBlock; ++i) __builtin_prefetch(ahead + i * pitch);
        }
        State<Vector> state = tile.is_first && first == 0 ? accumulator.template empty<Vector>()
                                                          : states.template get<Vector>(j);
        const Steps<Vector> steps{rows + min(j, tile.lanes - kWidth), pitch};
        add_block(accumulator, state,
                  block_of(kColumnBlock, steps, steps, NoPrefetch{}, positions));
        states.template set<Vector>(j, state);
      }
    }
    return first;
  }

  static States array_at(const void* states) {
    return States(static_cast<typename States::Group*>(const_cast<void*>(states)));
  }

  A accumulator_;
};

template <Reducible A>
void reduce(const A& accumulator, const Plan& plan, Context& context) {
  if (plan.phase == Phase::Measure) return measure(accumulator, plan);
  walk(LoopsFor<A>(accumulator), plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
