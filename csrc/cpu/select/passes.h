// Selection from slices that no thread can hold. Each wanted rank has a bracket of keys.
//
// For a few ranks, a sample gives brackets so narrow that one pass can collect their keys. If that
// misses, or for many ranks, a pass counts the keys of every bracket in bins, and one bin becomes
// the next bracket, until few enough are left to be collected.
#pragma once

#include <functional>
#include <memory>
#include <numeric>
#include <span>

#include "cpu/memory/workspace.h"
#include "cpu/select/slices.h"

namespace dimwise::DIMWISE_TARGET::selection {

// All keys are in the range. Four places take turns, so that sorted ones do not queue for a bin.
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

// The bin that holds a rank, which becomes the rank within it.
inline int64_t find_bin(const int64_t* bins, int64_t& rank) {
  int64_t bin = 0;
  for (; bins[bin] <= rank; ++bin) rank -= bins[bin];
  return bin;
}

// The key of a rank, among any number. `room` is a worker's.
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
      count_bins(kept, keep(keys + i, min(kFew, count - i), range, kept, 3 * filled < count), range,
                 shift, bins);
    const int64_t bin = find_bin(bins, rank);
    range = range.bin(bin, shift), filled = bins[bin];
  }
  return select_from(kept, keep(keys, count, range, kept, true), rank, false, room).low;
}

template <class T>
class Passes {
 public:
  Passes(const Selection& call, Context& context, const Box& panel, int64_t group)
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
  static constexpr double kDeviations = 3.3;     // so that one guess in a thousand misses
  static constexpr int64_t kMostBins = 1 << 15;  // of all brackets together

  struct Bracket {
    int64_t lane;
    Range<Key> range;
    int64_t filled;

    auto operator<=>(const Bracket& other) const {
      return std::pair(lane, range.low) <=> std::pair(other.lane, other.range.low);
    }
    bool operator==(const Bracket&) const = default;
  };
  // Two for each result, in order of lane and then layer.
  struct Wanted : Bracket {
    int64_t rank;  // within the bracket
    int64_t position = INT64_MAX;

    bool is_found() const { return this->range.width() == 0; }
  };

  // What a pass finds out about a guess.
  struct Catch {
    Range<Key> range;
    Tally tally{};
  };

  void by_bins() {
    std::ranges::fill(missing_, 0), wanted_.clear();
    for (int64_t lane = 0; lane < lanes_; ++lane)
      brackets_.push_back({lane, kEveryKey<Key>, count_});
    count_brackets(/*is_first=*/true);
    aim();
    for (narrow(); gather_brackets(); narrow()) {
      if (collect()) break;
      count_brackets(/*is_first=*/false);
    }
  }

  // What the threads share: the contract's 2% of the input, and what a worker leaves of its MiB.
  int64_t shared_bytes() const {
    static_assert(sizeof(Slices<T>) <= (1 << 20) - (56 << 10));
    const Plan& plan = call_.plan;
    return (48 << 10) + plan.kept.count() * plan.length * size_of(plan.operands[kInput].dtype) / 50;
  }

  double share_of(int64_t layer) const {
    const int64_t rank = call_.ranking.rank;
    return rank < 0 ? call_.fraction(layer) : double(rank) / double(count_);
  }
  // How far from its share of a sample of `numbers` a rank may well lie.
  double margin_of(int64_t layer, double numbers) const {
    return kDeviations * (sqrt(numbers * share_of(layer) * (1 - share_of(layer))) + 1);
  }
  // For the keys inside any bracket that a sample of this size gives.
  int64_t room_for(int64_t size) const {
    double width = 0;
    for (int64_t layer = 0; layer < call_.ranking.layers; ++layer)
      width = max(2 * margin_of(layer, double(size)), width);
    return int64_t((width + 4 * sqrt(width)) * double(count_) / double(size));
  }

  // For each lane and layer.
  List<Catch> guess(int64_t size) const {
    const int64_t first = call_.start(group_), gap = count_ / size, pitch = pitch_for<Key>(size);
    const InWorkspace<Slices<T>> worker(call_);
    worker->turn_to(panel_);
    auto* const steps = reinterpret_cast<int64_t*>(worker->room);
    for (int64_t done = 0; done < size; done += kLongestHeld) {
      const int64_t count = min(kLongestHeld, size - done);
      for (int64_t i = done; i < done + count; ++i) {  // out of step with any period in the data
        const uint64_t mixed = uint64_t(i * i) * 0x9e37'79b9'7f4a'7c15 >> 32;
        const int64_t stratum = i * gap + i * (count_ % size) / size;
        steps[i - done] = call_.groups.step_at(first + stratum +
                                               int64_t(mixed * min(gap, int64_t{1} << 31) >> 32));
      }
      worker->gather_lines({.first = 0, .count = count, .table = steps}, pitch, done);
    }
    List<Catch> guesses;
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

  // False if that would not pay, or has missed.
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
    List<Catch> catches = guess(size);
    const auto kept = std::make_unique_for_overwrite<Key[]>(catches.size() * room);
    pass(true, [&](Slices<T>& worker, const auto& for_lines) {
      Key* const inside = reinterpret_cast<Key*>(worker.room);
      for_lines([&](int64_t lane, const Key* keys, int64_t length, int64_t first) {
        Lookahead ahead =
            lanes_ == 1 ? worker.ahead_of(panel_, first + length - 1, kTile) : Lookahead();
        for (int64_t k = lane * layers; k < (lane + 1) * layers; ++k, ahead = {}) {
          const Tally own = tally(keys, length, catches[k].range, inside, ahead);
          Tally& all = catches[k].tally;
          add(all.below, own.below), add(all.at_low, own.at_low), add(all.at_high, own.at_high);
          if (const int64_t at = add(all.inside, own.inside); at + own.inside <= room)
            std::copy_n(inside, own.inside, kept.get() + k * room + at);
        }
      });
    });

    const InWorkspace<Slices<T>> worker(call_);
    for (int64_t k = 0; k < std::ssize(catches); ++k) {
      const Range<Key> range = catches[k].range;
      const auto [below, at_low, inside, at_high] = catches[k].tally;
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

  // Calls start(worker, for_lines) for each share of the work. for_lines(f) then calls
  // f(lane, keys, count, first position) on each of its tiles.
  template <class Start>
  void pass(bool counts_missing, const Start& start) {
    const int64_t pitch = pitch_for<Key>(kTile), first = call_.start(group_);
    const int64_t tiles = ceil_div(count_, kTile),
                  shares = min(int64_t{4} * context_.threads(), tiles);
    parallel_for(context_, shares, count_ * lanes_ / shares, [&](int64_t begin, int64_t end) {
      const InWorkspace<Slices<T>> worker(call_);
      worker->turn_to(panel_);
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

  // Calls f(bracket's number, keys, count) on the keys that are in each bracket of the lane.
  template <class F>
  void sift(int64_t lane, const Key* keys, int64_t count, Key* room, const F& f) const {
    constexpr int64_t kWorthASearch = 24;
    const auto own = std::ranges::equal_range(brackets_, lane, {}, &Bracket::lane);
    if (std::ssize(own) < kWorthASearch) {
      for (const Bracket& bracket : own)
        f(&bracket - brackets_.data(), room,
          keep(keys, count, bracket.range, room, 3 * bracket.filled < count_));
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

  void count_brackets(bool is_first) {
    const int64_t most = min(kMostBins, shared_bytes() / 8);
    bits_ = clamp(int(std::bit_width(uint64_t(most / std::ssize(brackets_)))) - 1, 4, 12);
    bins_.assign(brackets_.size() << bits_, 0);
    pass(is_first, [&](Slices<T>& worker, const auto& for_lines) {
      // They follow the keys that are sifted, unless there are thousands of brackets.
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
        // Keys that all want one bin would have to wait for each other.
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
                 : sift(lane, keys, length, reinterpret_cast<Key*>(worker.room), count);
      });
      for (size_t bin = 0; bin < own.size(); ++bin) {
        if (own[bin] > 0) add(bins_[bin], own[bin]);
      }
    });
  }

  Target target(int64_t lane, int64_t layer) const {
    return call_.ranking.target(count_, missing_[lane], call_.fraction(layer));
  }

  void aim() {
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

  int64_t number_of(const Wanted& wanted) const {
    return std::lower_bound(brackets_.begin(), brackets_.end(), Bracket(wanted)) -
           brackets_.begin();
  }

  void narrow() {
    for (Wanted& wanted : wanted_) {
      if (wanted.is_found()) continue;
      const int64_t* const bins = bins_.data() + (number_of(wanted) << bits_);
      // The rank is past them only if the input has changed meanwhile.
      wanted.rank = min(wanted.rank, std::reduce(bins, bins + (1 << bits_)) - 1);
      const int64_t bin = find_bin(bins, wanted.rank);
      wanted.range = wanted.range.bin(bin, wanted.range.shift_for(bits_));
      wanted.filled = bins[bin];
      if (wanted.filled == 0) wanted.range.low = wanted.range.high;
    }
  }

  // False if none is left.
  bool gather_brackets() {
    brackets_.clear();
    std::ranges::copy_if(wanted_, std::back_inserter(brackets_), std::not_fn(&Wanted::is_found));
    std::sort(brackets_.begin(), brackets_.end());
    brackets_.erase(std::unique(brackets_.begin(), brackets_.end()), brackets_.end());
    return !brackets_.empty();
  }

  // Finds every key, unless the brackets hold too many.
  bool collect() {
    List<int64_t> ends;
    int64_t total = 0;
    for (const Bracket& bracket : brackets_) ends.push_back(total), total += bracket.filled + 1;
    if (total * int64_t{sizeof(Key)} > shared_bytes()) return false;
    bins_ = List<int64_t>();
    List<Key> kept(total);
    const List<int64_t> starts = ends;
    pass(false, [&](Slices<T>& worker, const auto& for_lines) {
      for_lines([&](int64_t lane, const Key* keys, int64_t length, int64_t /*first*/) {
        sift(lane, keys, length, reinterpret_cast<Key*>(worker.room),
             [&](int64_t number, const Key* own, int64_t count) {
               const int64_t at = add(ends[number], count);
               // There are more only if the input has changed meanwhile.
               if (at + count <= starts[number] + brackets_[number].filled)
                 std::copy_n(own, count, kept.data() + at);
             });
      });
    });
    const InWorkspace<Slices<T>> worker(call_);
    for (Wanted& wanted : wanted_) {
      if (wanted.is_found()) continue;
      wanted.range.low = wanted.range.high = select_among(kept.data() + starts[number_of(wanted)],
                                                          wanted.filled, wanted.rank, worker->room);
    }
    return true;
  }

  void find_positions() {
    const int64_t each = 2 * call_.ranking.layers;
    pass(false, [&](Slices<T>& /*worker*/, const auto& for_lines) {
      for_lines([&](int64_t lane, const Key* keys, int64_t count, int64_t first) {
        for (Wanted& wanted : std::span(wanted_).subspan(lane * each, each)) {
          int64_t known = __atomic_load_n(&wanted.position, __ATOMIC_RELAXED);
          const int64_t at = known < first ? count : first_of(keys, count, wanted.range.low);
          while (at < count && first + at < known &&
                 !__atomic_compare_exchange_n(&wanted.position, &known, first + at, true,
                                              __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
          }
        }
      });
    });
  }

  void write() {
    const InWorkspace<Slices<T>> worker(call_);
    worker->turn_to(panel_);
    const auto step_of = [&](const Wanted& wanted) {
      return call_.groups.step_at(min(wanted.position, call_.groups.steps - 1));
    };
    for (int64_t layer = 0; layer < call_.ranking.layers; ++layer) {
      for (int64_t lane = 0; lane < lanes_; ++lane) {
        const Wanted* const pair = &wanted_[2 * (lane * call_.ranking.layers + layer)];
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
  List<Bracket> brackets_;  // sorted, and no two of a lane overlap
  List<Wanted> wanted_;
};

}  // namespace dimwise::DIMWISE_TARGET::selection
