// Extremes with their indices, for reductions and scans. Each looks for the largest key: a key is
// the element, or its opposite for a minimum. As in torch, NaN wins unless it is skipped, and a tie
// goes to the first element in a reduction and to the last in a scan.
#pragma once

#include "ops/extreme/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

// The largest key of some elements, and where it is.
template <class V>
struct Lead {
  // As wide as the lanes.
  using Position = Like<V, std::conditional_t<sizeof(LaneOf<V>) == 4, int32_t, int64_t>>;

  V key;
  Position position;

  DIMWISE_INLINE auto yields_to(const V& rival) const { return (rival >= key) | is_nan(rival); }

  template <class Mask>
  DIMWISE_INLINE void replace_if(const Mask& mask, const Lead& rival) {
    key = select(mask, rival.key, key);
    position = select(mask, rival.position, position);
  }
  // A tie goes to the rival.
  DIMWISE_INLINE void challenge(const Lead& rival) { replace_if(yields_to(rival.key), rival); }
};

// Turns an element into its key, and back.
template <class Lane>
class Keys {
 public:
  // `is_unsigned` is for int64 that stands in for uint64.
  Keys(bool is_max, [[maybe_unused]] bool is_unsigned) {
    if constexpr (is_real<Lane>) {
      turn_ = is_max ? 1 : -1;
    } else {
      turn_ = (is_max ? 0 : -1) ^ (is_unsigned ? INT64_MIN : 0);
    }
  }

  template <class V>
  DIMWISE_INLINE V operator()(const V& x) const {
    if constexpr (is_real<Lane>) {
      return x * turn_;
    } else {
      return x ^ V(turn_);
    }
  }

 private:
  Lane turn_;
};

// The same for real elements, where a GPU cannot spare the multiplications.
template <bool IsMax>
struct FixedKeys {
  DIMWISE_INLINE double operator()(double x) const { return IsMax ? x : -x; }
};

// Gives the index, or -1 if every element is skipped, and then the value.
template <class T, Weights W = Weights::Equal>
struct ArgExtreme {
  using Inputs = InputsWith<T, W>;
  using Lane = std::conditional_t<is_one_of<T, Half, BFloat16>, float, T>;
  using Index = typename Lead<Lane>::Position;
  using Outputs = Types<Index, T>;
  static constexpr bool kOrdered = false, kIsCommon = is_real<T>;
  template <class V>
  using State = Lead<V>;

  // A slice has to be shorter than this.
  static constexpr Index kNowhere = Index{1} << (8 * sizeof(Index) - 2);

  Keys<Lane> keys;
  bool skips_nan, gives_value;

  template <class V>
  DIMWISE_INLINE Lead<V> empty() const {
    return {lowest<T, V>(), Like<V, Index>(kNowhere)};
  }

  // Reading a held block again costs nothing, so it is searched for its largest key, and then for
  // the first place that has it.
  template <class Block>
    requires Block::kIsHeld
  DIMWISE_INLINE void add_block(Lead<Lane>& state, const Block& block) const {
    const auto key = block.map(keys);
    Lane top = lowest<T, Lane>();
    bool has_nan = false;
    key.for_each([&](int /*chain*/, int i) {
      top = max_of_numbers(key(i), top);
      has_nan |= is_nan(key(i));
    });
    int first = kLongestBlock;
    key.for_each([&](int /*chain*/, int i) { first = key(i) == top ? min(i, first) : first; });
    // A NaN equals nothing, and the maximum may have the sign of a later zero.
    if (!skips_nan && (has_nan || (gives_value && is_zero(top)))) {
      first = 0, top = key(0);
      key.for_each([&](int /*chain*/, int i) {
        if (!(key(i) <= top) && !is_nan(top)) first = i, top = key(i);
      });
    }
    if (first < kLongestBlock) merge(state, {top, Index(block.position(first))});
  }

  // Backwards, so that the last to reach the maximum is the first, and -inf is found too.
  template <class V, class Block>
    requires(!Block::kIsHeld)
  DIMWISE_INLINE void add_block(Lead<V>& state, const Block& block) const {
    const int last = block.length - 1;
    const Like<V, Index> end = Index(block.positions.first + last * block.positions.step);
    const Like<V, Index> stride = Index(block.positions.step);
    Lead<V> found = empty<V>();
    auto has_nan = is_nan(found.key);
    const auto for_rivals = [&](const auto& elements, const auto& f) {
      Like<V, Index> at = end;
      elements.for_each([&](int /*chain*/, int i) {
        if constexpr (are_given<W>) {  // where the mask says no, the leader meets itself
          const auto is_absent = is_zero(block.weight(last - i));
          f(select(is_absent, found.key, keys(block(last - i))),
            select(is_absent, found.position, at));
        } else {
          f(keys(block(last - i)), at);
        }
        at = at - stride;
      });
    };
    for_rivals(block, [&](const V& key, const auto& at) {
      found.position = select(key >= found.key, at, found.position);
      found.key = max(key, found.key);
      has_nan = has_nan | is_nan(key);
    });
    // That shortcut passes NaN by, and may have kept the sign of a later zero.
    if (!skips_nan && (any(has_nan) || (is_real<T> && gives_value && any(is_zero(found.key)))))
      for_rivals(block.again(), [&](const V& key, const auto& at) { found.challenge({key, at}); });
    merge(state, found);
  }

  template <class V>
  DIMWISE_INLINE void merge(Lead<V>& state, const Lead<V>& other) const {
    const auto beats = [](const V& a, const V& b) { return (a > b) | (is_nan(a) & (b == b)); };
    const auto position =
        select(beats(state.key, other.key), state.position, min(other.position, state.position));
    state.position = select(beats(other.key, state.key), other.position, position);
    state.key = select(state.position == other.position, other.key, state.key);
  }

  template <class V>
  DIMWISE_INLINE void renumber(Lead<V>& state, int64_t offset) const {
    state.position = state.position + Index(offset);
  }

  template <int K, class V>
  DIMWISE_INLINE auto finish(const Lead<V>& state) const {
    using Indices = Like<V, Index>;
    if constexpr (K == 0) {
      return select(state.position < Indices(kNowhere), state.position, Indices(-1));
    } else {
      return keys(state.key);
    }
  }
};

// Gives the value, and then the index. It counts the elements itself.
template <class T, class ToKeys = Keys<std::conditional_t<is_real<T>, double, int64_t>>>
struct RunningExtreme {
  using Inputs = Types<T>;
  using Outputs = Types<T, int64_t>;
  using Lane = std::conditional_t<is_real<T>, double, int64_t>;
  static constexpr bool kOrdered = true;
  static constexpr bool kSeldomChanges = true;

  template <class V>
  struct State {
    Lead<V> lead;
    Like<V, int64_t> count;
  };

  ToKeys keys;
  int64_t flip, shift;  // a reverse scan counts from the end of its line: (i ^ -1) + length

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {{lowest<T, V>(), 0}, 0};
  }

  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    const Lead<V> rival{keys(x), state.count};
    if constexpr (std::is_same_v<V, double>) {  // a select would wait for the comparison before it
      if (state.lead.yields_to(rival.key)) [[unlikely]] {
        state.lead = rival;
      }
    } else {
      state.lead.challenge(rival);
    }
    state.count = state.count + 1;
  }

  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    state.lead.replace_if(state.lead.yields_to(later.lead.key) & (later.count > 0),
                          {later.lead.key, state.count + later.lead.position});
    state.count = state.count + later.count;
  }

  template <int K, class V>
  DIMWISE_INLINE auto finish(const State<V>& state) const {
    if constexpr (K == 0) {
      return keys(state.lead.key);
    } else {
      return (state.lead.position ^ flip) + shift;
    }
  }

  // See cpu/scan/rows.h.
  template <class V>
  DIMWISE_INLINE State<V> step_across(State<V>& state, const V& x) const {
    Lead<V> own{keys(x), state.count + lane_numbers(x)};
    state.count = state.count + int64_t{sizeof(V) / sizeof(Lane)};
    if (!any(state.lead.yields_to(own.key))) return state;  // as is usual, far into a line
    auto always_rises = state.lead.yields_to(own.key);      // as sorted or constant data does
    for_halves(x, [&](auto half) {
      always_rises = always_rises & (own.key >= end_of_lower_half(own.key, half));
    });
    if (all(always_rises)) {
      state.lead = {last_lane(own.key), state.count - 1};
      return {own, state.count};
    }
    for_halves(x, [&](auto half) {
      Lead<V> earlier{end_of_lower_half(own.key, half), end_of_lower_half(own.position, half)};
      earlier.challenge(own);
      own = earlier;
    });
    State<V> there = state;
    there.lead.challenge(own);
    state.lead = {last_lane(there.lead.key), last_lane(there.lead.position)};
    return there;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
