// Takes a Ranking and a plan, and writes the order statistics of each group. A whole slice counts
// as one group. Groups that fit a thread's buffer are handled here, and longer ones in passes.h.
#include "cpu/select/engine.h"
#include "cpu/select/passes.h"
#include "cpu/select/sorting.h"

namespace dimwise::DIMWISE_TARGET {
namespace selection {
namespace {

// Rows up to this length are transposed, to lie side by side in a panel.
constexpr int64_t kLongestJoined = 512;
// A layer is one of the quantiles that a call asks for. From kManyLayers on, sorting a slice once
// is cheaper than selecting each. Slices up to kLongestNetwork can use a sorting network for that.
constexpr int64_t kManyLayers = 24, kLongestNetwork = 512;

// One thread's worker for groups whose keys fit its buffer.
template <class T>
class InCacheSelector : public SliceReader<T> {
 public:
  using SliceReader<T>::SliceReader;

  void select(int64_t group, const Box& following) {
    group_ = group, count_ = call.size(group), start_ = call.start(group);
    // by_columns() takes as long for a few lanes as for kColumns of them, so it needs enough lanes.
    const int64_t lanes = panel.lanes();
    const bool fit = round_up(lanes, kColumns) * count_ * int64_t{sizeof(Key)} <= kHeldBytes;
    const bool is_for_radix = has_many_layers() && count_ > kLongestNetwork;
    fit && !is_for_radix && 4 * lanes > min(count_, int64_t{2} * kColumns - 1)
        ? by_columns()
        : by_lines(following);
  }

 private:
  using Key = typename KeysOf<T>::Key;
  using V = Vec<Key>;
  using SliceReader<T>::call, SliceReader<T>::panel, SliceReader<T>::found, SliceReader<T>::held,
      SliceReader<T>::room;

  bool has_many_layers() const {
    return call.ranking.layers >= kManyLayers && !found.wants_indices;
  }

  // Sets each lane's rank and interpolation weight for one layer. Returns whether any lane needs
  // the following rank too.
  bool set_ranks(int64_t layer) {
    const double fraction = call.fraction(layer);
    const Target usual = call.ranking.target(count_, 0, fraction);
    bool wants_next = false;
    for (int64_t lane = 0; lane < panel.lanes(); ++lane) {
      const Target target =
          missing_[lane] ? call.ranking.target(count_, missing_[lane], fraction) : usual;
      ranks_[lane] = Key(max(target.rank, int64_t{0})),
      weights_[lane] = target.rank < 0 ? -1 : target.weight;
      wants_next |= target.weight > 0;
    }
    return wants_next;
  }

  void write(int64_t layer) {
    const auto step_of = [&](Key row) { return call.groups.step_at(start_ + row); };
    for (int64_t lane = 0; lane < panel.lanes(); ++lane) {
      const double weight = weights_[lane];
      if (weight < 0) {
        found.set_gap(lane, call.ranking.in_a_gap(count_, missing_[lane]));
        continue;
      }
      const int next = weight > 0;
      found.set(lane, {keys_[0][lane], keys_[next][lane]}, weight);
      if (found.wants_indices)
        found.set_indices(lane, step_of(rows_[0][lane]), step_of(rows_[next][lane]));
    }
    SliceReader<T>::write(group_, layer);
  }

  // Holds each lane's keys contiguously, and selects in one lane at a time.
  void by_lines(const Box& following) {
    const int64_t pitch = pitch_for<Key>(count_), lanes = panel.lanes();
    std::fill_n(missing_, lanes, 0);
    if (count_ > 0) this->read_lines(start_, count_, pitch, missing_);
    Prefetcher ahead =
        lanes == 1 && !call.groups.offsets ? this->ahead_of(following, 0, count_) : Prefetcher();
    const bool sorts = has_many_layers();
    for (int64_t lane = 0; sorts && lane < lanes; ++lane) {
      Key *const line = held + lane * pitch, *const spare = reinterpret_cast<Key*>(room);
      if (radix_sort<int32_t>(line, spare, count_, [](Key key) { return key; }) == spare)
        std::copy_n(spare, count_, line);
    }
    for (int64_t layer = 0; layer < call.ranking.layers; ++layer, ahead = {}) {
      set_ranks(layer);
      for (int64_t lane = 0; lane < lanes; ++lane) {
        if (weights_[lane] < 0) continue;
        const Key *const line = held + lane * pitch, nan = found.keys.kHighest;
        const bool wants_next = weights_[lane] > 0;
        const auto [low, high] =
            sorts ? Range<Key>{line[ranks_[lane]], line[ranks_[lane] + wants_next]}
            : ranks_[lane] < count_ - missing_[lane]
                ? select_from(line, count_, ranks_[lane], wants_next, room, ahead)
                : Range<Key>{nan, nan};
        keys_[0][lane] = low, keys_[1][lane] = high;
        for (int k = 0; found.wants_indices && k <= wants_next; ++k)
          rows_[k][lane] = Key(find_key(line, count_, keys_[k][lane]));
      }
      write(layer);
    }
  }

  // Holds the keys in blocks of kColumns lanes, and selects in all lanes of a block at once.
  void by_columns() {
    // A sorting network's time for each key grows with the count, but one sort serves every layer.
    constexpr int64_t kTiny = 12;
    const int64_t lanes = round_up(panel.lanes(), kColumns), size = lanes * count_;
    const int64_t layers = min(call.ranking.layers, kLongestNetwork);
    const bool sorts = count_ <= min(kTiny * layers * layers, kLongestNetwork) &&
                       size * sizeof(Key) <= sizeof room;
    Key* const sorted = reinterpret_cast<Key*>(room);
    this->read_columns(start_, count_);
    count_missing(lanes);
    if (sorts) std::copy_n(held, size, sorted);
    for (int64_t j = 0; sorts && j < lanes; j += kColumns)
      sort_columns<kColumns>(sorted + j * count_, count_);

    std::fill(ranks_ + panel.lanes(), ranks_ + lanes, 0);
    for (int64_t layer = 0; layer < call.ranking.layers; ++layer) {
      const bool wants_next = set_ranks(layer);
      for (int64_t lane = 0; sorts && lane < panel.lanes(); ++lane) {
        const Key* const own = sorted + (lane & -kColumns) * count_ + ranks_[lane] * kColumns +
                               (lane & (kColumns - 1));
        keys_[0][lane] = own[0], keys_[1][lane] = own[weights_[lane] > 0 ? kColumns : 0];
      }
      for (int64_t j = 0; j < lanes; j += kColumns) {
        const Key* const block = held + j * count_;
        if (!sorts)
          select_in_columns(block, count_, ranks_ + j, wants_next, keys_[0] + j, keys_[1] + j,
                            room);
        for (int k = 0; found.wants_indices && k <= wants_next; ++k)
          find_rows(block, keys_[k] + j, rows_[k] + j);
      }
      write(layer);
    }
  }

  DIMWISE_HOT_LOOP void count_missing(int64_t lanes) {
    for (int64_t j = 0; j < lanes; j += width_of<V>) {
      const Key* const column = held + (j & -kColumns) * count_ + (j & (kColumns - 1));
      V missing(0);
      for (int64_t i = 0; is_real<T> && i < count_; ++i)
        missing = missing - (load<V>(column + i * kColumns) == V(found.keys.kHighest));
      Key each[width_of<V>];
      store(each, missing);
      std::ranges::copy(each, missing_ + j);
    }
  }

  // Finds, for each column of a block, the first row that has the sought key.
  DIMWISE_HOT_LOOP void find_rows(const Key* block, const Key* sought, Key* rows) const {
    for (int j = 0; j < kColumns; j += width_of<V>) {
      const V key = load<V>(sought + j);
      V first(0), row{Key(count_)};
      for (int64_t i = count_ - 1; i >= 0; --i) {
        row = row - V(1);
        first = DIMWISE_TARGET::select(load<V>(block + i * kColumns + j) == key, row, first);
      }
      store(rows + j, first);
    }
  }

  int64_t group_ = 0, count_ = 0, start_ = 0;
  // These arrays have an entry for each lane. A negative weight marks a lane with too few values
  // for a result. In keys_ and rows_, index 0 is for the rank, and index 1 for the following rank.
  int64_t missing_[kWidestPanel];
  double weights_[kWidestPanel];
  Key ranks_[kWidestPanel], keys_[2][kWidestPanel], rows_[2][kWidestPanel];
};

template <class T>
void select_as(const Selection& call, Context& context) {
  const Groups& groups = call.groups;
  int64_t longest = -1;  // The longest of the groups that fit a thread's buffer.
  for (int64_t group = 0; group < groups.count; ++group) {
    if (call.size(group) <= kLongestHeld) {
      longest = max(call.size(group), longest);
      continue;
    }
    constexpr int64_t kLanes = 16;
    const Panels panels = call.panels(kLanes * 4 / sizeof(T), false);
    for (int64_t panel = 0; panel < panels.count(); ++panel)
      MultiPassSelector<T>(call, context, panels[panel], group).run();
  }
  if (longest < 0) return;

  // Memory is read fastest in wide panels, but a panel's keys should leave room in L2.
  const auto fit =
      int64_t(std::bit_floor(uint64_t(kHeldBytes / sizeof(T) / max(longest, int64_t{1}))));
  const int64_t wanted = min(fit, clamp(fit / 4, int64_t{kColumns}, kWidestPanel));
  const Panels panels = call.panels(wanted, longest <= kLongestJoined);
  const int64_t lanes = grouped::lanes_of(panels), length = kElementsPerThread / lanes;
  const int64_t parts = groups.offsets ? ceil_div(groups.work(), length) : 1,
                count = panels.count();
  parallel_for(
      context, parts * count, groups.work() / parts * lanes * 4, [&](int64_t begin, int64_t end) {
        const InWorkspace<InCacheSelector<T>> worker(call);
        Box following = panels[begin % count];
        for (int64_t task = begin; task < end; ++task) {
          const GroupPart part =
              groups.offsets ? groups.part(task / count, length) : GroupPart{0, 1, 0, 0, 0};
          worker->set_panel(std::exchange(following, panels[(task + 1) % count]));
          for (int64_t group = part.first; group < part.last; ++group) {
            if (call.size(group) <= kLongestHeld) worker->select(group, following);
          }
        }
      });
}

}  // namespace
}  // namespace selection

void select_groups(const Ranking& ranking, const Groups& groups, const Plan& plan,
                   Context& context) {
  with_key_type(ranking,
                [&]<class T>() { selection::select_as<T>({ranking, groups, plan}, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
