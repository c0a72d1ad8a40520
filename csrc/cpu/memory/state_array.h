// The states of many lanes, kept in memory between one box and the next.
#pragma once

#include "simd/vec.h"

namespace dimwise::DIMWISE_TARGET {

// State<V> is made only of lanes of one size, so one lane's State<Lane> is a column of State<Vec>.
template <template <class> class State, class Lane, class Vector = VectorOf<Lane>>
class StateArray {
 public:
  using Group = State<Vector>;
  static constexpr int kWidth = width_of<Vector>;

  explicit StateArray(Group* groups) : groups_(groups) {}

  // For a vector, `lane` is a multiple of its width.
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

  DIMWISE_INLINE static Group repeated(const State<Lane>& state) {
    static_assert(kWord == 8);
    Vec<uint64_t> words[kWords];
    DIMWISE_UNROLL
    for (int w = 0; w < kWords; ++w) {
      words[w] = read_packed<uint64_t>(reinterpret_cast<const char*>(&state) + w * kWord);
    }
    return bit_cast<Group>(words);
  }

  // Unlike get(), this lets the group stay in registers.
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

// An array with storage of its own.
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
