#define DIMWISE_ALL_FLATTENED  // every loop here is a DIMWISE_HOT_LOOP

#include "cpu/reduce/tile.h"

#include "core/entry_points.h"
#include "cpu/memory/state_array.h"
#include "math/reducers.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

template <class Reducer>
class Loops final : public TileReducer {
  using Element = typename Reducer::Element;
  using Lane = typename Reducer::Lane;
  using Vector = VectorOf<Lane>;
  template <class V>
  using State = typename Reducer::template State<V>;
  using States = StateArray<State, Lane>;
  static constexpr bool kWords = sizeof(Element) == 1 && sizeof(Lane) == 8;
  static constexpr bool kSettles = requires(Reducer reducer) { reducer.can_settle(); };
  // Reducers that come close enough to the speed of memory for loop control to matter.
  static constexpr bool kIsLight =
      is_real<Element> && !takes_weights<Reducer> && !is_slow<Reducer> &&
      (std::is_same_v<Element, float> || sizeof(State<Lane>) <= 8 * sizeof(Element));
  static_assert(sizeof(State<Lane>) <= kMostStateBytes);

 public:
  explicit Loops(const Reducer& reducer) : reducer_(reducer) {
    element = dtype_of<Element>;
    results[0] = dtype_of<typename Reducer::Result>;
    if constexpr (exists<SecondResultOf<Reducer>>) results[1] = dtype_of<SecondResultOf<Reducer>>;
    if constexpr (exists<ThirdResultOf<Reducer>>) results[2] = dtype_of<ThirdResultOf<Reducer>>;
    if constexpr (exists<CentreOf<Reducer>>) centre = dtype_of<CentreOf<Reducer>>;
    width = States::kWidth;
    state_bytes = sizeof(State<Lane>);
    takes_words = kWords;
    if constexpr (kSettles) can_settle = reducer.can_settle();
  }

  DIMWISE_HOT_LOOP void clear(void* states, int64_t lanes) const override {
    bank(states).fill(lanes, reducer_.template empty<Vector>());
  }

  DIMWISE_HOT_LOOP void absorb(void* states, const ReduceTile& given) const override {
    const Reducer reducer = reducer_;
    const ReduceTile tile = given;
    // For pairs, points and pixels, a light reducer would spend most of its time on loop control.
    if constexpr (sizeof(State<Lane>) <= 8 && sizeof(Element) <= 4 && !takes_weights<Reducer>) {
      const int64_t whole = tile.is_first && tile.rows.size == 1 ? tile.steps : 0;
      if (whole == 2) return absorb_run(reducer, bank(states), tile, 0, 0, 2);
      if (whole == 3) return absorb_run(reducer, bank(states), tile, 0, 0, 3);
      if (whole == 4) return absorb_run(reducer, bank(states), tile, 0, 0, 4);
    }
    int64_t done = 0;
    if constexpr (kIsLight) {
      if (tile.is_wide) done = absorb_wide(reducer, bank(states), tile);
    }
    for (int64_t row = 0; row < tile.rows.size; ++row) {
      const States own = bank(static_cast<char*>(states) + row * tile.row_bytes);
      for (int64_t first = done; first < tile.steps; first += tile.run) {
        absorb_run(reducer, own, tile, row, first, int(min(tile.run, tile.steps - first)));
      }
    }
  }

  DIMWISE_HOT_LOOP void absorb_words([[maybe_unused]] void* states,
                                     [[maybe_unused]] const void* bytes,
                                     [[maybe_unused]] int64_t vectors) const override {
    if constexpr (kWords) {
      constexpr int64_t kRun = 128;
      State<Vector>& state = *static_cast<State<Vector>*>(states);
      for (int64_t first = 0; first < vectors; first += kRun) {
        const auto word = [&](int i) {
          const char* const at = static_cast<const char*>(bytes) + (first + i) * kVecBytes;
          fetch(at, kBlockBytes);
          return load<Vector>(reinterpret_cast<const uint64_t*>(at));
        };
        const int length = int(min(kRun, vectors - first));
        reducer_.absorb_words(state, block_of(length, word, None{}, NoPrefetch{}, {}));
      }
    }
  }

  DIMWISE_HOT_LOOP void merge(void* into, const void* from, int64_t lanes,
                              int64_t offset) const override {
    for (int64_t j = 0; j < lanes; j += States::kWidth) {
      State<Vector> state = bank(into).template get<Vector>(j);
      State<Vector> other = bank(from).template get<Vector>(j);
      if constexpr (requires { reducer_.renumber(other, offset); }) {
        reducer_.renumber(other, offset);
      }
      reducer_.merge(state, other);
      bank(into).template set<Vector>(j, state);
    }
  }

  int64_t count_settled([[maybe_unused]] const void* states,
                        [[maybe_unused]] int64_t lanes) const override {
    int64_t count = 0;
    if constexpr (kSettles) {
      for (int64_t j = 0; j < lanes; ++j) {
        count += reducer_.is_settled(bank(states).template get<Lane>(j));
      }
    }
    return count;
  }

  DIMWISE_HOT_LOOP void finish(int result, void* to, const void* states,
                               [[maybe_unused]] const void* centres, int64_t lanes,
                               bool overlaps) const override {
    const Reducer reducer = reducer_;
    // Whole vectors: the lanes past the end have states, and are then left out.
    const auto write = [&]<class T>(T* results, const auto& result_of) {
      constexpr int kWidth = States::kWidth;
      T spare[kWidth];
      const int64_t whole = overlaps ? lanes : lanes / kWidth * kWidth;
      const int64_t last = overlaps ? lanes - kWidth : lanes;
      for (int64_t j = 0; j < lanes; j += kWidth) {
        __builtin_prefetch(results + lanes + j, 1);  // the next panel's, if they are dense
        const int64_t at = min(j, last);
        store(j < whole ? results + at : spare,
              result_of(bank(states).template get<Vector>(j), at));
      }
      if (whole < lanes) memcpy(results + whole, spare, (lanes - whole) * sizeof(T));
    };
    if constexpr (exists<CentreOf<Reducer>>) {
      if (result == 0 && centres) {
        return write(static_cast<typename Reducer::Result*>(to), [&](const auto& state, int64_t j) {
          const auto* const given = static_cast<const CentreOf<Reducer>*>(centres);
          return reducer.template result<Vector>(state, load<Vector>(given + j));
        });
      }
    }
    if (result == 0) {
      return write(static_cast<typename Reducer::Result*>(to), [&](const auto& state, int64_t) {
        return reducer.template result<Vector>(state);
      });
    }
    if constexpr (exists<SecondResultOf<Reducer>>) {
      if (result == 1) {
        return write(static_cast<SecondResultOf<Reducer>*>(to), [&](const auto& state, int64_t) {
          return reducer.template second_result<Vector>(state);
        });
      }
    }
    if constexpr (exists<ThirdResultOf<Reducer>>) {
      write(static_cast<ThirdResultOf<Reducer>*>(to), [&](const auto& state, int64_t) {
        return reducer.template third_result<Vector>(state);
      });
    }
  }

 private:
  // One operand's run, and the fetching of its next.
  struct Source {
    const Element* data;
    int64_t pitch;
    Lookahead ahead;

    DIMWISE_INLINE Source(Tile<const void> tile, const Lookahead& next, int64_t offset)
        : data(static_cast<const Element*>(tile.data) + offset),
          pitch(tile.pitch),
          ahead(next.moved(offset * int64_t{sizeof(Element)})) {}
  };

  // Steps of one vector of lanes, or of one lane.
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

  DIMWISE_INLINE static void absorb_run(const Reducer& reducer, const States& states,
                                        const ReduceTile& tile, int64_t row, int64_t first,
                                        int length) {
    const Positions positions{tile.positions.first + first * tile.positions.step,
                              tile.positions.step};
    Source x(tile.values, tile.next, row * tile.rows.stride[kInput] + first * tile.values.pitch);
    Source w = x;
    if constexpr (takes_weights<Reducer>) {
      w = {tile.weights, tile.next_weights,
           row * tile.rows.stride[kSecondInput] + first * tile.weights.pitch};
    }
    const bool starts = tile.is_first && first == 0;
    const int64_t padded = tile.overlaps ? round_up(tile.lanes, States::kWidth) : tile.lanes;
    for_lanes<Lane>(padded, [&]<class V>(int64_t j) {
      const int64_t at = min(j, tile.lanes - width_of<V>);
      const auto prefetch = [&] {
        constexpr int kBytes = kElementsPerPrefetch * width_of<V> * sizeof(Element);
        x.ahead.template keep_pace<kBytes>(0);
        if constexpr (takes_weights<Reducer>) w.ahead.template keep_pace<kBytes>(0);
      };
      State<V> state = starts ? reducer.template empty<V>() : states.template get<V>(j);
      reducer.absorb(state, block_of(length, Steps<V>{x.data + at, x.pitch},
                                   Steps<V>{w.data + at, w.pitch}, prefetch, positions));
      states.template set<V>(j, state);
    });
  }

  // The same for all the whole runs, with each row fetched a few lines ahead. Gives the steps done.
  DIMWISE_INLINE static int64_t absorb_wide(const Reducer& reducer, const States& states,
                                            const ReduceTile& tile) {
    constexpr int kWidth = States::kWidth, kLine = kCacheLine / sizeof(Element);
    const int64_t pitch = tile.values.pitch;
    int64_t first = 0;
    for (; first + kColumnBlock <= tile.steps; first += kColumnBlock) {
      const Element* const rows = static_cast<const Element*>(tile.values.data) + first * pitch;
      const Positions positions{tile.positions.first + first * tile.positions.step,
                                tile.positions.step};
      for (int64_t j = 0; j < tile.lanes; j += kWidth) {
        if (j % kLine == 0) {
          const int64_t later = j + 6 * kLine;
          const Element* const ahead =
              later < tile.lanes ? rows + later : rows + kColumnBlock * pitch + (later - tile.lanes);
          DIMWISE_UNROLL
          for (int i = 0; i < kColumnBlock; ++i) __builtin_prefetch(ahead + i * pitch);
        }
        State<Vector> state = tile.is_first && first == 0 ? reducer.template empty<Vector>()
                                                          : states.template get<Vector>(j);
        const Steps<Vector> steps{rows + min(j, tile.lanes - kWidth), pitch};
        reducer.absorb(state, block_of(kColumnBlock, steps, steps, NoPrefetch{}, positions));
        states.template set<Vector>(j, state);
      }
    }
    return first;
  }

  static States bank(const void* states) {
    return States(static_cast<typename States::Group*>(const_cast<void*>(states)));
  }

  Reducer reducer_;
};

}  // namespace

void reduce(const ReduceCall& given, const Plan& whole, Context& context) {
  ReduceCall call = given;
  Plan plan = whole;
  const bool adds = call.op == Reduction::Sum || call.op == Reduction::Mean;
  if (adds && !call.skips_nan && !plan.has(kSecondInput)) plan.split_complex(call.dtype);
  with_reducer<EveryOrderedType>(
      call, plan, [&](const auto& reducer) { run_reducer(Loops(reducer), plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
