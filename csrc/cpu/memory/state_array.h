// Stores the accumulator states of many lanes between one box and the next. A loop can get and set
// them a vector at a time or a lane at a time.
#pragma once

#include "simd/vec.h"

namespace dimwise::DIMWISE_TARGET {

// Copies a state one register at a time, because GCC keeps a state that is copied as a whole in
// memory.
template <class State>
DIMWISE_INLINE void copy_state(State& to, const State& from) {
  using Register = Native<double>;
  [&]<size_t... R>(std::index_sequence<R...>) {
    ((reinterpret_cast<Register*>(&to)[R] = reinterpret_cast<const Register*>(&from)[R]), ...);
  }(std::make_index_sequence<sizeof(State) / sizeof(Register)>());
}

// The array holds whole State<Vector>s, called groups here. Every field of a state is a lane of the
// same size, so one lane's State<Lane> is made of the same element of each of its group's vectors.
template <template <class> class State, class Lane, class Vector = VectorOf<Lane>>
class StateArray {
 public:
  using Group = State<Vector>;
  static constexpr int kWidth = width_of<Vector>;

  explicit StateArray(Group* groups) : groups_(groups) {}

  // If V is a vector, `lane` must be a multiple of its width.
  template <class V>
  DIMWISE_INLINE State<V> get(int64_t lane) const {
    if constexpr (width_of<V> == kWidth) {
      return groups_[uint64_t(lane) / kWidth];
    } else {
      char words[kWords][kWord];
      DIMWISE_UNROLL
      for (int w = 0; w < kWords; ++w) memcpy(&words[w], word(lane, w), kWord);
      return bit_cast<State<V>>(words);
    }
  }

  template <class V>
  DIMWISE_INLINE void set(int64_t lane, const State<V>& state) const {
    if constexpr (width_of<V> == kWidth) {
      groups_[uint64_t(lane) / kWidth] = state;
    } else {
      DIMWISE_UNROLL
      for (int w = 0; w < kWords; ++w) {
        memcpy(word(lane, w), reinterpret_cast<const char*>(&state) + w * kWord, kWord);
      }
    }
  }

  // Returns a group that has `state` in every lane.
  DIMWISE_INLINE static Group repeated(const State<Lane>& state) {
    static_assert(kWord == 8);
    Vec<uint64_t> words[kWords];
    DIMWISE_UNROLL
    for (int w = 0; w < kWords; ++w) {
      words[w] = read_packed<uint64_t>(reinterpret_cast<const char*>(&state) + w * kWord);
    }
    return bit_cast<Group>(words);
  }

  // Returns the state in a group's first lane. Unlike get(), this lets the group stay in registers.
  DIMWISE_INLINE static State<Lane> first_of(const Group& group) {
    struct Words {
      Vec<uint64_t> of[kWords];
    };
    const auto words = bit_cast<Words>(group);
    uint64_t firsts[kWords];
    DIMWISE_UNROLL
    for (int w = 0; w < kWords; ++w) firsts[w] = words.of[w].part[0][0];
    return bit_cast<State<Lane>>(firsts);
  }

  void fill(int64_t lanes, const Group& state) const {
    for (int64_t g = 0; g * kWidth < lanes; ++g) groups_[g] = state;
  }

 private:
  static constexpr int kWord = kVecBytes / kWidth, kWords = sizeof(State<Lane>) / kWord;
  static_assert(sizeof(Group) == sizeof(State<Lane>) * kWidth);

  DIMWISE_INLINE char* word(uint64_t lane, int w) const {
    return reinterpret_cast<char*>(groups_ + lane / kWidth) + (w * kWidth + lane % kWidth) * kWord;
  }

  Group* groups_;
};

// A StateArray that owns the storage for `Lanes` lanes.
template <template <class> class State, class Lane, int64_t Lanes>
class LocalStateArray : public StateArray<State, Lane> {
  using Base = StateArray<State, Lane>;

 public:
  LocalStateArray() : Base(storage_) {}
  LocalStateArray(const LocalStateArray&) = delete;

 private:
  typename Base::Group storage_[Lanes / Base::kWidth];
};

}  // namespace dimwise::DIMWISE_TARGET
