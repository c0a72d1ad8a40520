// Ranks an array of keys, with no branch that depends on a comparison of two.
//
// The keys are dealt into as many bins as there are keys, in their order, so most bins hold one or
// two. An element's rank is then its place, less the few neighbours before it that are greater,
// plus those after it that are less. A vector of elements counts those at once. A bin that holds
// more than those neighbours is ranked again by itself, and an array that outgrows the cache is
// first dealt into pieces that fit.
#pragma once

#include <memory>

#include "cpu/select/keys.h"
#include "cpu/threads.h"

namespace dimwise::DIMWISE_TARGET::ranks {

// Memory that grows on demand, and then loses what it held.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  ~Buffer() { delete[] own_; }

  // Huge pages spare a long line most of its page faults, and only `context` can give those.
  T* with_room(int64_t count, Context* context = nullptr) {
    if (count <= room_) return data_;
    room_ = max(count, 2 * room_);
    if (context) return data_ = static_cast<T*>(context->scratch(room_ * sizeof(T)));
    delete[] std::exchange(own_, nullptr);
    return data_ = own_ = new T[room_];
  }

 private:
  T *own_ = nullptr, *data_ = nullptr;
  int64_t room_ = 0;
};

// T is float, double or int64_t. The keys are none of them missing.
template <class T>
class Ranker {
 public:
  using Key = typename KeysOf<T>::Key;
  // Keys, and for each the index at which its code is wanted. Tied keys are in the order of those.
  struct Entries {
    Key *keys, *ids;

    Entries from(int64_t first) const { return {keys + first, ids + first}; }
  };

  // A code is twice the rank. Method::Dense gives that of Min.
  Ranker(const KeysOf<T>& keys, RankRule::Method method) : keys_(keys), method_(method) {}

  // Overwrites the entries. With a `context`, a long array is shared among the threads.
  void rank(Entries entries, int64_t count, Key* codes, Context* context = nullptr) {
    codes_ = codes;
    Key* const spare = count > kInCache ? spare_.with_room(2 * count, context) : nullptr;
    if (count > 0) rank({entries, {spare, spare ? spare + count : nullptr}, count, 0}, 0, context);
  }

 private:
  using V = Vec<Key>;
  using Range = selection::Range<Key>;
  static constexpr int64_t kWidth = width_of<V>, kInCache = 1 << 14;
  static constexpr int64_t kReach = 7, kFew = 32, kPadding = kFew + kWidth;
  // Each level but the first takes at least four bits off the range of its keys.
  static constexpr int kMostLevels = 2 + 8 * sizeof(Key) / 4;

  struct Piece {
    Entries entries, spare;  // Only a piece that outgrows the cache has spare room.
    int64_t count, below;    // `below` keys of other pieces are less than these.
  };

  // Gives each key its bin: by its value between two bounds, or else by its leading bits.
  struct Binning {
    int64_t bins;
    Range range{};
    int shift = -1;
    T low{}, scale{};
  };

  // The keys of floats are nearly logarithms, which would crowd ordinary data into a few bins. The
  // bounds come from a sample, so that an outlier cannot do the same.
  std::optional<Binning> by_value(const Piece& piece, int64_t bins) const {
    if constexpr (is_real<T>) {
      Key least[] = {keys_.kHighest, keys_.kHighest}, greatest[] = {keys_.kLowest, keys_.kLowest};
      for (int64_t i = 0; i < kFew; ++i) {
        const Key key = piece.entries.keys[i * piece.count / kFew];
        least[1] = min(max(key, least[0]), least[1]), least[0] = min(key, least[0]);
        greatest[1] = max(min(key, greatest[0]), greatest[1]), greatest[0] = max(key, greatest[0]);
      }
      const T low = keys_.value(least[1]), width = keys_.value(greatest[1]) - low;
      const Binning found{
          .bins = bins, .low = low - width * T(0.4), .scale = T(bins) / (width * T(1.8))};
      if (is_finite(found.low) && is_finite(found.scale) && found.scale > 0) return found;
    }
    return {};
  }

  DIMWISE_INLINE V bins_of(const Binning& binning, const V& keys) const {
    using Spans = Vec<typename Range::Span>;
    if constexpr (is_real<T>) {
      if (binning.shift < 0) {
        // Added to this number, a small integer becomes the low bits.
        const Vec<T> low_bits(sizeof(T) == 4 ? T(0x1p23) : T(0x1p52));
        const Vec<T> x = selection::as_lanes_of<T>(keys_.bits(keys));
        const Vec<T> bin = clamp((x - Vec<T>(binning.low)) * Vec<T>(binning.scale), Vec<T>(0),
                                 Vec<T>(T(binning.bins - 1)));
        return selection::as_lanes_of<Key>(bin + low_bits) - selection::as_lanes_of<Key>(low_bits);
      }
    }
    const Spans spans = selection::as_lanes_of<typename Range::Span>(keys);
    return selection::as_lanes_of<Key>((spans - Spans(binning.range.low)) >> binning.shift);
  }

  // Deals the entries into `to`, stably. Sets ends[b] to the end of bin b, and returns the size of
  // the fullest.
  DIMWISE_HOT_LOOP Key deal(const Piece piece, const Binning binning, Key* bins, Key* ends,
                            const Entries to) const {
    const Key *const keys = piece.entries.keys, *const ids = piece.entries.ids;
    for (int64_t next = 0; next < piece.count; next += kWidth) {
      const int64_t i = min(next, piece.count - kWidth);
      store(bins + i, bins_of(binning, load<V>(keys + i)));
    }
    memset(ends, 0, binning.bins * sizeof(Key));
    for (int64_t i = 0; i < piece.count; ++i) ++ends[bins[i]];
    Key start = 0, fullest = 0;
    for (int64_t b = 0; b < binning.bins; ++b)
      fullest = max(ends[b], fullest), start += std::exchange(ends[b], start);
    for (int64_t i = 0; i < piece.count; ++i) {
      const Key at = ends[bins[i]]++;
      to.keys[at] = keys[i], to.ids[at] = ids[i];
    }
    return fullest;
  }

  // Writes the codes of entries that are within `reach` of their place in the order, and of their
  // ties. There must be room for padding on both sides of the keys.
  DIMWISE_HOT_LOOP void count_neighbours(const Entries entries, int64_t count, int64_t below,
                                         int64_t reach) const {
    Key *const keys = entries.keys, *const codes = codes_;
    for (int64_t i = 0; i < kPadding; i += kWidth)
      store(keys - kWidth - i, V(keys_.kLowest)), store(keys + count + i, V(keys_.kHighest));
    Key found[kWidth];
    for (int j = 0; j < kWidth; ++j) found[j] = j;
    const V lanes = load<V>(found);

    for (int64_t i = 0; i < count; i += kWidth) {
      const V own = load<V>(keys + i);
      V place = lanes + V(Key(i)), ties_before(0), ties_after(0);
      for (int64_t j = 1; j <= reach; ++j) {
        // A comparison that holds gives -1.
        const V before = load<V>(keys + i - j), after = load<V>(keys + i + j);
        place = place + (before > own) - (own > after);
        ties_before = ties_before - (before == own), ties_after = ties_after - (after == own);
      }
      // The padding can tie with the lowest and the highest integer.
      const V first = max(place - ties_before, V(0)),
              last = min(place + ties_after, V(Key(count - 1)));
      store(found, code_of(first, place, last) + V(Key(2 * below)));
      for (int64_t j = 0; j < min(kWidth, count - i); ++j) codes[entries.ids[i + j]] = found[j];
    }
  }

  // The arguments count from 0: the places of an entry's first tie, of itself, and of its last tie.
  template <class U>
  DIMWISE_INLINE U code_of(const U& first, const U& place, const U& last) const {
    if (method_ == RankRule::First) return place + place + U(2);
    if (method_ == RankRule::Average) return first + last + U(2);
    return method_ == RankRule::Max ? last + last + U(2) : first + first + U(2);
  }

  DIMWISE_HOT_LOOP void rank(const Piece& piece, int level, Context* context = nullptr) {
    const auto [entries, spare, count, below] = piece;
    const bool fits = count <= kInCache;
    const int bits = fits ? int(std::bit_width(uint64_t(count)))
                          : clamp(int(std::bit_width(uint64_t(count))) - 11, 4, 11);
    // This level's room has the dealt keys with their padding, the ids, and the ends of the bins.
    const int64_t held = fits ? count : 0;
    Key* const room = levels_[level].with_room(2 * held + 2 * kPadding + (int64_t{1} << bits));
    const Entries dealt = fits ? Entries{room + kPadding, room + count + 2 * kPadding} : spare;
    if (count <= kFew) {
      memcpy(dealt.keys, entries.keys, count * sizeof(Key));
      return count_neighbours({dealt.keys, entries.ids}, count, below, count - 1);
    }

    std::optional<Binning> binning;
    if (level == 0) binning = by_value(piece, fits ? count : int64_t{1} << bits);
    if (!binning) {
      const Range range = selection::range_of<true>(entries.keys, count, selection::kEveryKey<Key>);
      if (range.low == range.high) {
        for (int64_t i = 0; i < count; ++i)
          codes_[entries.ids[i]] = Key(code_of(below, below + i, below + count - 1));
        return;
      }
      const int shift = range.shift_for(bits);
      binning = {int64_t(range.bin_of(range.high, shift)) + 1, range, shift};
    }
    Key* const ends = room + 2 * held + 2 * kPadding;
    const Key fullest = deal(piece, *binning, bins_.with_room(count, context), ends, dealt);
    if (fits) count_neighbours(dealt, count, below, kReach);
    if (fullest <= kReach + 1) return;

    const auto rank_bins = [&, fits](Ranker& ranker, int64_t begin, int64_t end) {
      for (int64_t b = begin, first = b > 0 ? ends[b - 1] : 0; b < end; first = ends[b++]) {
        if (ends[b] - first <= (fits ? kReach + 1 : 0)) continue;
        ranker.rank(
            {dealt.from(first), piece.entries.from(first), ends[b] - first, piece.below + first},
            level + 1);
      }
    };
    if (fits || !context) return rank_bins(*this, 0, binning->bins);
    parallel_for(*context, binning->bins, 8 * count / binning->bins,
                 [&](int64_t begin, int64_t end) {
                   Ranker ranker(keys_, method_);
                   ranker.codes_ = codes_;
                   rank_bins(ranker, begin, end);
                 });
  }

  KeysOf<T> keys_;
  RankRule::Method method_;
  Key* codes_ = nullptr;
  Buffer<Key> spare_, bins_, levels_[kMostLevels];
};

}  // namespace dimwise::DIMWISE_TARGET::ranks
