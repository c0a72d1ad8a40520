// The accumulators that give an extreme together with its index, for reductions and for scans. Each
// looks for the largest key, where a key is the element, or its opposite for a minimum. As in
// torch, NaN wins unless it is skipped, and a tie goes to the first element in a reduction and to
// the last in a scan.
#pragma once

#include "ops/extreme/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

// The largest key of some elements, and its position.
template <class V>
struct Lead {
  // A position is as wide as a key, so that one mask can select both.
  using Position = Like<V, std::conditional_t<sizeof(LaneOf<V>) == 4, int32_t, int64_t>>;

  V key;
  Position position;

  DIMWISE_INLINE auto yields_to(const V& rival) const { return (rival >= key) | is_nan(rival); }

  template <class Mask>
  DIMWISE_INLINE void replace_if(const Mask& mask, const Lead& rival) {
    key = select(mask, rival.key, key);
    position = select(mask, rival.position, position);
  }
  // Replaces this lead by `rival` if the rival's key is greater, equal or NaN.
  DIMWISE_INLINE void challenge(const Lead& rival) { replace_if(yields_to(rival.key), rival); }
};

// Turns an element into its key, and back.
template <class Lane>
class Keys {
 public:
  // `is_unsigned` says that int64 lanes hold uint64 values.
  Keys(bool is_max, [[maybe_unused]] bool is_unsigned) {
    if constexpr (is_real<Lane>) {
      flip_ = is_max ? 1 : -1;
    } else {
      flip_ = (is_max ? 0 : -1) ^ (is_unsigned ? INT64_MIN : 0);
    }
  }

  template <class V>
  DIMWISE_INLINE V operator()(const V& x) const {
    if constexpr (is_real<Lane>) {
      return x * flip_;
    } else {
      return x ^ V(flip_);
    }
  }

 private:
  Lane flip_;
};

// Keys for real elements, with the direction fixed at compile time to save a GPU the
// multiplication.
template <bool IsMax>
struct FixedKeys {
  DIMWISE_INLINE double operator()(double x) const { return IsMax ? x : -x; }
};

// Gives two outputs: the index of the extreme, or -1 if every element is skipped, and its value.
template <class T, Weights W = Weights::Equal>
struct ArgExtreme {
  using Inputs = InputsWith<T, W>;
  using Lane = std::conditional_t<is_one_of<T, Half, BFloat16>, float, T>;
  using Index = typename Lead<Lane>::Position;
  using Outputs = Types<Index, T>;
  static constexpr bool kOrdered = false, kIsCommon = is_real<T>;
  template <class V>
  using State = Lead<V>;

  // The position in an empty state. A slice must be shorter than this.
  static constexpr Index kNoPosition = Index{1} << (8 * sizeof(Index) - 2);

  Keys<Lane> keys;
  bool skips_nan, gives_value;

  template <class V>
  DIMWISE_INLINE Lead<V> empty() const {
    return {lowest<T, V>(), Like<V, Index>(kNoPosition)};
  }

  // A held block is in registers, where a second pass is cheap. So one pass finds the largest key,
  // and another finds the first place that has it.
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
    // Search again, in order, if there is a NaN, which equals nothing, or if the maximum is a zero,
    // which may have the sign of a later element.
    if (!skips_nan && (has_nan || (gives_value && is_zero(top)))) {
      first = 0, top = key(0);
      key.for_each([&](int /*chain*/, int i) {
        if (!(key(i) <= top) && !is_nan(top)) first = i, top = key(i);
      });
    }
    if (first < kLongestBlock) merge(state, {top, Index(block.position(first))});
  }

  // Goes through the block backwards and compares with >=. So the first of several ties wins, and
  // an element of -inf still replaces the empty state.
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
        // A masked element is replaced by the current lead, which changes nothing.
        if constexpr (are_given<W>) {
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
    // The fast pass ignores NaN, and may have kept the sign of a later zero. Either case needs an
    // exact pass.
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
      return select(state.position < Indices(kNoPosition), state.position, Indices(-1));
    } else {
      return keys(state.key);
    }
  }
};

// Gives two outputs: the running extreme and its index. Positions come from the state's own count.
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
  // The index is (position ^ flip) + shift. A reverse scan passes -1 and the line's length, which
  // makes it length - 1 - position.
  int64_t flip, shift;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {{lowest<T, V>(), 0}, 0};
  }

  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    const Lead<V> rival{keys(x), state.count};
    // A scalar branches, since the lead seldom changes and a select would wait for each comparison.
    if constexpr (std::is_same_v<V, double>) {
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

  // Scans the lanes of x as consecutive steps. See cpu/scan/rows.h.
  template <class V>
  DIMWISE_INLINE State<V> step_across(State<V>& state, const V& x) const {
    Lead<V> own{keys(x), state.count + lane_numbers(x)};
    state.count = state.count + int64_t{sizeof(V) / sizeof(Lane)};
    // No lane takes the lead, which is the usual case far into a line.
    if (!any(state.lead.yields_to(own.key))) return state;
    // In sorted or constant data every lane takes the lead, and no scan is needed.
    auto always_rises = state.lead.yields_to(own.key);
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
