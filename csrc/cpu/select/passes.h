// Takes one group of a panel whose keys are too many for a thread's buffer, and writes its order
// statistics. All threads make passes over the input. Each wanted rank has a bracket, which is a
// range of keys that contains it.
//
// For a few ranks, a sample gives brackets so narrow that one pass can collect their keys, as in
// Floyd and Rivest's selection ("Expected time bounds for selection", 1975). If a bracket misses
// its rank, or there are many ranks, each pass instead makes a histogram of every bracket. The bin
// that holds the rank becomes the next bracket, until few enough keys remain to be collected.
#pragma once

#include <functional>
#include <memory>
#include <numeric>
#include <span>

#include "cpu/memory/workspace.h"
#include "cpu/select/slices.h"

namespace dimwise::DIMWISE_TARGET::selection {

// Adds keys, which must all be in the range, to a histogram. The four quarters of the array are
// read in turn, so that in sorted input consecutive increments do not wait for the same bin.
template <class Key>
DIMWISE_HOT_LOOP void count_bins(const Key* keys, int64_t count, Range<Key> range, int shift,
                                 int64_t* bins) {
  const int64_t quarter = count / 4;
  for (int64_t i = 0; i < quarter; ++i) {
    DIMWISE_UNROLL
    for (int k = 0; k < 4; ++k) ++bins[range.bin_of(keys[i + k * quarter], shift)];
  }
  for (int64_t i = 4 * quarter; i < count; ++i) ++bins[range.bin_of(keys[i], shift)];
}

// Returns the bin that holds `rank`, and changes `rank` to the rank within that bin.
inline int64_t find_bin(const int64_t* bins, int64_t& rank) {
  int64_t bin = 0;
  for (; bins[bin] <= rank; ++bin) rank -= bins[bin];
  return bin;
}

// Returns the key of a rank, among any number of keys. `room` is a SliceReader's scratch. If the
// keys are too many for select_from(), histograms narrow their range first.
template <class Key>
Key select_among(const Key* keys, int64_t count, int64_t rank, Digits* room) {
  if (count <= kLongestHeld) return select_from(keys, count, rank, false, room).low;
  constexpr int64_t kFew = kLongestHeld / 4, kBits = 10;
  Key* const kept = reinterpret_cast<Key*>(room + vectors_to_narrow<Key>(kFew));
  Range<Key> range = range_of<true>(keys, count, kEveryKey<Key>);
  for (int64_t filled = count; filled > kFew;) {
    if (range.width() == 0) return range.low;
    const int shift = range.shift_for(kBits);
    int64_t bins[1 << kBits] = {};
    if (filled == count) count_bins(keys, count, range, shift, bins);
    for (int64_t i = 0; filled < count && i < count; i += kFew)
      count_bins(kept,
                 copy_in_range(keys + i, min(kFew, count - i), range, kept, 3 * filled < count),
                 range, shift, bins);
    const int64_t bin = find_bin(bins, rank);
    range = range.bin(bin, shift), filled = bins[bin];
  }
  return select_from(kept, copy_in_range(keys, count, range, kept, true), rank, false, room).low;
}

template <class T>
class MultiPassSelector {
 public:
  MultiPassSelector(const Selection& call, Context& context, const Box& panel, int64_t group)
      : call_(call),
        context_(context),
        panel_(panel),
        group_(group),
        count_(call.size(group)),
        lanes_(panel.lanes()),
        missing_(lanes_) {}

  void run() {
    if (!by_sample()) by_bins();
    if (call_.plan.has(Ranking::kLowIndex)) find_positions();
    write();
  }

 private:
  using Key = typename KeysOf<T>::Key;
  static constexpr int64_t kTile = 4096;
  // A normal variable is this many standard deviations from its mean once in a thousand times,
  // which is how often a guess misses.
  static constexpr double kDeviations = 3.3;
  static constexpr int64_t kMostBins = 1 << 15;  // The bins of all brackets together.

  struct Bracket {
    int64_t lane;
    Range<Key> range;
    // How many of the lane's keys are in the range.
    int64_t filled;

    auto operator<=>(const Bracket& other) const {
      return std::pair(lane, range.low) <=> std::pair(other.lane, other.range.low);
    }
    bool operator==(const Bracket&) const = default;
  };
  // A rank that is being searched for, with its current bracket. wanted_ has two for each result,
  // the rank and the one to interpolate towards, ordered by lane and then by layer.
  struct WantedRank : Bracket {
    int64_t rank;  // The rank among the keys in the bracket.
    int64_t position = INT64_MAX;

    bool is_found() const { return this->range.width() == 0; }
  };

  // A bracket that was estimated from the sample, and the counts that a pass finds for it.
  struct Guess {
    Range<Key> range;
    Tally tally{};
  };

  void by_bins() {
    std::ranges::fill(missing_, 0), wanted_.clear();
    for (int64_t lane = 0; lane < lanes_; ++lane)
      brackets_.push_back({lane, kEveryKey<Key>, count_});
    count_brackets(/*is_first=*/true);
    list_wanted_ranks();
    for (narrow(); gather_brackets(); narrow()) {
      if (collect()) break;
      count_brackets(/*is_first=*/false);
    }
  }

  // The scratch that the threads may share. A call is allowed 2% of its input and 1 MiB for each
  // thread, and 48 KiB of that MiB is not taken by the worker.
  int64_t shared_bytes() const {
    static_assert(sizeof(SliceReader<T>) <= (1 << 20) - (56 << 10));
    const Plan& plan = call_.plan;
    return (48 << 10) + plan.kept.count() * plan.length * size_of(plan.operands[kInput].dtype) / 50;
  }

  // Returns the fraction of the keys that lie below a layer's rank.
  double share_of(int64_t layer) const {
    const int64_t rank = call_.ranking.rank;
    return rank < 0 ? call_.fraction(layer) : double(rank) / double(count_);
  }
  // Returns how far from n p the wanted key may rank in a sample of n = `numbers`, where p is
  // share_of(layer). The count of sampled keys below it is binomial, with variance n p (1 - p).
  double margin_of(int64_t layer, double numbers) const {
    return kDeviations * (sqrt(numbers * share_of(layer) * (1 - share_of(layer))) + 1);
  }
  // Returns how many keys to reserve for a bracket from a sample of this size. The bracket spans
  // `width` sampled keys, each of which stands for count_ / size keys of the input. The estimate
  // has a standard deviation of about sqrt(width) sampled keys, and four of those are added.
  int64_t room_for(int64_t size) const {
    double width = 0;
    for (int64_t layer = 0; layer < call_.ranking.layers; ++layer)
      width = max(2 * margin_of(layer, double(size)), width);
    return int64_t((width + 4 * sqrt(width)) * double(count_) / double(size));
  }

  // Draws a sample of `size` steps, and returns a bracket for each lane and layer.
  List<Guess> guess(int64_t size) const {
    const int64_t first = call_.start(group_), gap = count_ / size, pitch = pitch_for<Key>(size);
    const InWorkspace<SliceReader<T>> worker(call_);
    worker->set_panel(panel_);
    auto* const steps = reinterpret_cast<int64_t*>(worker->room);
    for (int64_t done = 0; done < size; done += kLongestHeld) {
      const int64_t count = min(kLongestHeld, size - done);
      // The sample has one step from each of `size` equal strata. A multiplicative hash of i^2
      // places it within its stratum, so that the sample does not follow any period in the data.
      for (int64_t i = done; i < done + count; ++i) {
        const uint64_t mixed = uint64_t(i * i) * 0x9e37'79b9'7f4a'7c15 >> 32;
        const int64_t stratum = i * gap + i * (count_ % size) / size;
        steps[i - done] = call_.groups.step_at(first + stratum +
                                               int64_t(mixed * min(gap, int64_t{1} << 31) >> 32));
      }
      worker->gather_lines({.first = 0, .count = count, .table = steps}, pitch, done);
    }
    List<Guess> guesses;
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      Key* const line = worker->held + lane * pitch;
      const int64_t missing = make_keys(worker->found.keys, line, line, size);
      const Ranking& given = call_.ranking;
      const auto numbers = double(given.nan_rule == NanRule::IsHighest ? size : size - missing);
      for (int64_t layer = 0; layer < given.layers; ++layer) {
        const double share = share_of(layer), margin = margin_of(layer, numbers);
        const auto at = [&](double rank, Key beyond) {
          return 0 <= rank && rank < numbers ? select_among(line, size, int64_t(rank), worker->room)
                                             : beyond;
        };
        guesses.push_back({{at(numbers * share - margin, kEveryKey<Key>.low),
                            at(numbers * share + margin, kEveryKey<Key>.high)}});
      }
    }
    return guesses;
  }

  // Finds every wanted key from a sample and one pass. Returns false if there are too many layers,
  // if the brackets would not fit the scratch, or if one of them misses its rank or overflows.
  bool by_sample() {
    constexpr int64_t kFewLayers = 3;
    const int64_t layers = call_.ranking.layers;
    if (layers > kFewLayers) return false;
    const int64_t most = min(count_ / 16, kHeldBytes / int64_t{sizeof(Key)} / lanes_);
    int64_t size = min(min(count_ / 64, kLongestHeld), most);
    while (lanes_ * layers * room_for(size) * int64_t{sizeof(Key)} > shared_bytes()) {
      if (size == most) return false;
      size = min(size + size / 4, most);
    }
    const int64_t room = room_for(size);
    List<Guess> guesses = guess(size);
    const auto kept = std::make_unique_for_overwrite<Key[]>(guesses.size() * room);
    pass(true, [&](SliceReader<T>& worker, const auto& for_lines) {
      Key* const inside = reinterpret_cast<Key*>(worker.room);
      for_lines([&](int64_t lane, const Key* keys, int64_t length, int64_t first) {
        Prefetcher ahead =
            lanes_ == 1 ? worker.ahead_of(panel_, first + length - 1, kTile) : Prefetcher();
        for (int64_t k = lane * layers; k < (lane + 1) * layers; ++k, ahead = {}) {
          const Tally own = tally(keys, length, guesses[k].range, inside, ahead);
          Tally& all = guesses[k].tally;
          add(all.below, own.below), add(all.at_low, own.at_low), add(all.at_high, own.at_high);
          if (const int64_t at = add(all.inside, own.inside); at + own.inside <= room)
            std::copy_n(inside, own.inside, kept.get() + k * room + at);
        }
      });
    });

    const InWorkspace<SliceReader<T>> worker(call_);
    for (int64_t k = 0; k < std::ssize(guesses); ++k) {
      const Range<Key> range = guesses[k].range;
      const auto [below, at_low, inside, at_high] = guesses[k].tally;
      const auto [first, weight] = target(k / layers, k % layers);
      for (const int64_t rank : {first, first + (weight > 0)}) {
        Range<Key>& own = wanted_.emplace_back(Bracket{k / layers, kEveryKey<Key>, 0}, rank).range;
        if (rank < 0 || rank >= count_ - missing_[k / layers]) {
          own.low = own.high;
        } else if (rank < below || rank >= below + at_low + inside + at_high || inside > room) {
          return false;
        } else if (const int64_t over = rank - below - at_low; 0 <= over && over < inside) {
          own.low = own.high = select_among(&kept[k * room], inside, over, worker->room);
        } else {
          own.low = own.high = over < 0 ? range.low : range.high;
        }
      }
    }
    return true;
  }

  // Makes one parallel pass over the group. It calls start(worker, for_lines) for each share of the
  // work, and for_lines(f) then calls f(lane, keys, count, first position) on each tile of that
  // share.
  template <class Start>
  void pass(bool counts_missing, const Start& start) {
    const int64_t pitch = pitch_for<Key>(kTile), first = call_.start(group_);
    const int64_t tiles = ceil_div(count_, kTile),
                  shares = min(int64_t{4} * context_.threads(), tiles);
    parallel_for(context_, shares, count_ * lanes_ / shares, [&](int64_t begin, int64_t end) {
      const InWorkspace<SliceReader<T>> worker(call_);
      worker->set_panel(panel_);
      int64_t missing[kWidestPanel] = {};
      start(*worker, [&](const auto& f) {
        for (int64_t tile = tiles * begin / shares; tile < tiles * end / shares; ++tile) {
          const int64_t count = min(kTile, count_ - tile * kTile);
          worker->read_lines(first + tile * kTile, count, pitch, missing);
          for (int64_t lane = 0; lane < lanes_; ++lane)
            f(lane, worker->held + lane * pitch, count, first + tile * kTile);
        }
      });
      for (int64_t lane = 0; counts_missing && lane < lanes_; ++lane)
        add(missing_[lane], missing[lane]);
    });
  }

  static int64_t add(int64_t& shared, int64_t more) {
    return __atomic_fetch_add(&shared, more, __ATOMIC_RELAXED);
  }

  // Calls f(bracket's index, keys, count) on those of the keys that are in each of the lane's
  // brackets. A few brackets each filter all the keys. With many, each key finds its bracket by
  // binary search.
  template <class F>
  void split_by_bracket(int64_t lane, const Key* keys, int64_t count, Key* room, const F& f) const {
    constexpr int64_t kWorthASearch = 24;
    const auto own = std::ranges::equal_range(brackets_, lane, {}, &Bracket::lane);
    if (std::ssize(own) < kWorthASearch) {
      for (const Bracket& bracket : own)
        f(&bracket - brackets_.data(), room,
          copy_in_range(keys, count, bracket.range, room, 3 * bracket.filled < count_));
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      const Bracket* last = own.data();
      for (int64_t left = std::ssize(own); left > 1; left -= left / 2)
        last += last[left / 2].range.low <= keys[i] ? left / 2 : 0;
      if (last->range.bin_of(keys[i], 0) <= last->range.width())
        f(last - brackets_.data(), keys + i, 1);
    }
  }

  // Makes a pass that fills bins_ with a histogram of 2^bits_ bins for each bracket.
  void count_brackets(bool is_first) {
    const int64_t most = min(kMostBins, shared_bytes() / 8);
    bits_ = clamp(int(std::bit_width(uint64_t(most / std::ssize(brackets_)))) - 1, 4, 12);
    bins_.assign(brackets_.size() << bits_, 0);
    pass(is_first, [&](SliceReader<T>& worker, const auto& for_lines) {
      // A thread's own bins are in its scratch, after the room that split_by_bracket() uses. Only
      // with thousands of brackets are they too many for that.
      static_assert(sizeof worker.room >= (kTile + 1 + kMostBins) * 8);
      List<int64_t> more(std::ssize(bins_) > kMostBins ? bins_.size() : 0);
      const std::span own(
          more.empty() ? reinterpret_cast<int64_t*>(worker.room) + kTile + 1 : more.data(),
          bins_.size());
      std::ranges::fill(own, 0);
      const auto count = [&](int64_t number, const Key* keys, int64_t length) {
        const Range<Key> range = brackets_[number].range;
        const int shift = range.shift_for(bits_);
        int64_t* const bins = own.data() + (number << bits_);
        // Increments of a single bin would wait for each other, so a tile whose keys all fall in
        // one bin is counted at once.
        if (length > kTile / 4 &&
            range.bin_of(keys[0], shift) == range.bin_of(keys[length - 1], shift)) {
          const Range<Key> found = range_of<true>(keys, length, kEveryKey<Key>);
          const auto bin = range.bin_of(found.low, shift);
          if (bin == range.bin_of(found.high, shift)) return void(bins[bin] += length);
        }
        count_bins(keys, length, range, shift, bins);
      };
      for_lines([&](int64_t lane, const Key* keys, int64_t length, int64_t /*first*/) {
        is_first ? count(lane, keys, length)
                 : split_by_bracket(lane, keys, length, reinterpret_cast<Key*>(worker.room), count);
      });
      for (size_t bin = 0; bin < own.size(); ++bin) {
        if (own[bin] > 0) add(bins_[bin], own[bin]);
      }
    });
  }

  Target target(int64_t lane, int64_t layer) const {
    return call_.ranking.target(count_, missing_[lane], call_.fraction(layer));
  }

  // Fills wanted_, once the missing values have been counted. A rank that is absent, or falls among
  // the NaNs, is marked as found, with the highest key.
  void list_wanted_ranks() {
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      for (int64_t layer = 0; layer < call_.ranking.layers; ++layer) {
        const auto [rank, weight] = target(lane, layer);
        for (const int64_t own : {rank, rank + (weight > 0)}) {
          wanted_.push_back({brackets_[lane], own});
          if (own < 0 || own >= count_ - missing_[lane])
            wanted_.back().range.low = kEveryKey<Key>.high;
        }
      }
    }
  }

  int64_t number_of(const WantedRank& wanted) const {
    return std::lower_bound(brackets_.begin(), brackets_.end(), Bracket(wanted)) -
           brackets_.begin();
  }

  // Replaces each wanted rank's bracket by the bin that holds the rank.
  void narrow() {
    for (WantedRank& wanted : wanted_) {
      if (wanted.is_found()) continue;
      const int64_t* const bins = bins_.data() + (number_of(wanted) << bits_);
      // The rank can be past the last bin only if the input was modified between passes.
      wanted.rank = min(wanted.rank, std::reduce(bins, bins + (1 << bits_)) - 1);
      const int64_t bin = find_bin(bins, wanted.rank);
      wanted.range = wanted.range.bin(bin, wanted.range.shift_for(bits_));
      wanted.filled = bins[bin];
      if (wanted.filled == 0) wanted.range.low = wanted.range.high;
    }
  }

  // Sets brackets_ to the distinct brackets of the ranks that are not found yet. Returns false if
  // there is none.
  bool gather_brackets() {
    brackets_.clear();
    std::ranges::copy_if(wanted_, std::back_inserter(brackets_),
                         std::not_fn(&WantedRank::is_found));
    std::sort(brackets_.begin(), brackets_.end());
    brackets_.erase(std::unique(brackets_.begin(), brackets_.end()), brackets_.end());
    return !brackets_.empty();
  }

  // Copies out the keys of every bracket in one pass, and selects the wanted ones among them.
  // Returns false, having done nothing, if they would not fit the scratch.
  bool collect() {
    List<int64_t> ends;
    int64_t total = 0;
    for (const Bracket& bracket : brackets_) ends.push_back(total), total += bracket.filled + 1;
    if (total * int64_t{sizeof(Key)} > shared_bytes()) return false;
    bins_ = List<int64_t>();
    List<Key> kept(total);
    const List<int64_t> starts = ends;
    pass(false, [&](SliceReader<T>& worker, const auto& for_lines) {
      for_lines([&](int64_t lane, const Key* keys, int64_t length, int64_t /*first*/) {
        split_by_bracket(lane, keys, length, reinterpret_cast<Key*>(worker.room),
                         [&](int64_t number, const Key* own, int64_t count) {
                           const int64_t at = add(ends[number], count);
                           // A bracket can overflow only if the input was modified between passes.
                           if (at + count <= starts[number] + brackets_[number].filled)
                             std::copy_n(own, count, kept.data() + at);
                         });
      });
    });
    const InWorkspace<SliceReader<T>> worker(call_);
    for (WantedRank& wanted : wanted_) {
      if (wanted.is_found()) continue;
      wanted.range.low = wanted.range.high = select_among(kept.data() + starts[number_of(wanted)],
                                                          wanted.filled, wanted.rank, worker->room);
    }
    return true;
  }

  // Makes a pass that finds the first position of each wanted key, by an atomic minimum.
  void find_positions() {
    const int64_t each = 2 * call_.ranking.layers;
    pass(false, [&](SliceReader<T>& /*worker*/, const auto& for_lines) {
      for_lines([&](int64_t lane, const Key* keys, int64_t count, int64_t first) {
        for (WantedRank& wanted : std::span(wanted_).subspan(lane * each, each)) {
          int64_t known = __atomic_load_n(&wanted.position, __ATOMIC_RELAXED);
          const int64_t at = known < first ? count : find_key(keys, count, wanted.range.low);
          while (at < count && first + at < known &&
                 !__atomic_compare_exchange_n(&wanted.position, &known, first + at, true,
                                              __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
          }
        }
      });
    });
  }

  void write() {
    const InWorkspace<SliceReader<T>> worker(call_);
    worker->set_panel(panel_);
    const auto step_of = [&](const WantedRank& wanted) {
      return call_.groups.step_at(min(wanted.position, call_.groups.steps - 1));
    };
    for (int64_t layer = 0; layer < call_.ranking.layers; ++layer) {
      for (int64_t lane = 0; lane < lanes_; ++lane) {
        const WantedRank* const pair = &wanted_[2 * (lane * call_.ranking.layers + layer)];
        const auto [rank, weight] = target(lane, layer);
        worker->found.set(lane, {pair[0].range.low, pair[1].range.low}, weight);
        worker->found.set_indices(lane, step_of(pair[0]), step_of(pair[1]));
        if (rank < 0) worker->found.set_gap(lane, call_.ranking.in_a_gap(count_, missing_[lane]));
      }
      worker->write(group_, layer);
    }
  }

  const Selection& call_;
  Context& context_;
  Box panel_;
  int64_t group_, count_, lanes_;
  int bits_ = 0;
  List<int64_t> missing_, bins_;
  List<Bracket> brackets_;  // They are sorted, and no two of one lane overlap.
  List<WantedRank> wanted_;
};

}  // namespace dimwise::DIMWISE_TARGET::selection
