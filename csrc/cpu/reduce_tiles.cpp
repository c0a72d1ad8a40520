#include "cpu/reduce_tiles.h"

#include "core/entry_points.h"
#include "cpu/bank.h"
#include "math/reducers.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

template <class Reducer>
class Loops final : public TileReducer {
  using Element = typename Reducer::Element;
  using Lane = typename Reducer::Lane;
  using Vector = Widest<Lane>;
  template <class V>
  using State = typename Reducer::template State<V>;
  using States = Bank<State, Lane>;
  static constexpr bool kWords = sizeof(Element) == 1;
  static constexpr bool kSettles = requires(Reducer reducer) { reducer.can_settle(); };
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

  void clear(void* states, int64_t lanes) const override {
    bank(states).fill(lanes, reducer_.template empty<Vector>());
  }

  DIMWISE_HOT_LOOP void absorb(void* memory, const ReduceTile& given) const override {
    const Reducer reducer = reducer_;
    const ReduceTile tile = given;
    const States states = bank(memory);
    const auto [values, pitch] = typed<const Element>(tile.values);
    const auto [weights, weight_pitch] = typed<const Element>(tile.weights);
    for (int64_t first = 0; first < tile.steps; first += tile.run) {
      const int length = int(min(tile.run, tile.steps - first));
      const Positions positions{tile.positions.first + first * tile.positions.step,
                                tile.positions.step};
      Lookahead ahead = tile.next.moved(first * pitch * int64_t{sizeof(Element)});
      const Tile<const Element> x{values + first * pitch, pitch};
      const Tile<const Element> w{weights + first * weight_pitch, weight_pitch};
      const bool starts = tile.is_first && first == 0;
      for_lanes<Lane>(tile.lanes, [&]<class V>(int64_t j) {
        State<V> state = starts ? reducer.template empty<V>() : states.template get<V>(j);
        reducer.absorb(
            state,
            run_of(
                length, [&](int i) { return load<V>(x.data + j + i * x.pitch); },
                [&](int i) { return load<V>(w.data + j + i * w.pitch); },
                [&] { ahead.keep_pace<kElementsPerTick * width_of<V> * sizeof(Element)>(0); },
                positions));
        states.template set<V>(j, state);
      });
    }
  }

  void absorb_words([[maybe_unused]] void* states, [[maybe_unused]] const void* bytes,
                    [[maybe_unused]] int64_t vectors) const override {
    if constexpr (kWords) {
      constexpr int64_t kRun = 128;
      State<Vector>& state = *static_cast<State<Vector>*>(states);
      for (int64_t first = 0; first < vectors; first += kRun) {
        const char* const words = static_cast<const char*>(bytes) + first * kVecBytes;
        const auto word = [&](int i) {
          __builtin_prefetch(words + (i + kRun / 2) * kVecBytes);
          return load<Vector>(reinterpret_cast<const uint64_t*>(words + i * kVecBytes));
        };
        reducer_.absorb_words(state,
                              run_of(int(min(kRun, vectors - first)), word, None{}, NoTick{}, {}));
      }
    }
  }

  void merge(void* into, const void* from, int64_t lanes, int64_t offset) const override {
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
                               [[maybe_unused]] const void* centres, int64_t lanes) const override {
    const Reducer reducer = reducer_;
    // Whole vectors: the lanes past the end have states, and are then left out.
    const auto write = [&]<class T>(T* results, const auto& result_of) {
      constexpr int kWidth = States::kWidth;
      for (int64_t j = 0; j < lanes; j += kWidth) {
        T spare[kWidth];
        const bool is_whole = j + kWidth <= lanes;
        store(is_whole ? results + j : spare, result_of(bank(states).template get<Vector>(j), j));
        if (!is_whole) memcpy(results + j, spare, (lanes - j) * sizeof(T));
      }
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
  static States bank(const void* states) {
    return States(static_cast<typename States::Group*>(const_cast<void*>(states)));
  }

  Reducer reducer_;
};

}  // namespace

void reduce(const ReduceCall& call, const Plan& plan, Context& context) {
  with_reducer(call, plan,
               [&](const auto& reducer) { run_reducer(Loops(reducer), plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
