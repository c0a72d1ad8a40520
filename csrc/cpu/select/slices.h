// One thread's buffers for selection. SliceReader reads the slices of a panel into memory as keys,
// and writes their results.
#pragma once

#include "cpu/group/tiling.h"
#include "cpu/select/bisection.h"
#include "cpu/select/results.h"

namespace dimwise::DIMWISE_TARGET::selection {

// A thread holds this many bytes of keys. With the scratch for selecting among them, it stays
// within 1 MiB.
inline constexpr int64_t kHeldBytes = 512 << 10;
inline constexpr int64_t kLongestHeld = kHeldBytes / 16, kWidestPanel = 256;

// The arguments of a call of select_groups().
struct Selection {
  const Ranking& ranking;
  const Groups& groups;
  const Plan& plan;

  int64_t start(int64_t group) const { return groups.start_or_end(group); }
  int64_t size(int64_t group) const { return groups.size(group); }
  double fraction(int64_t layer) const { return ranking.fraction_of(plan.operands, layer); }
  // Returns panels of at most `lanes` lanes. If `joins_rows`, rows are put side by side too, and
  // not only columns.
  Panels panels(int64_t lanes, bool joins_rows) const {
    Panels found = grouped::panels_of(plan, kInput, joins_rows ? lanes : 0);
    found.inner_block = min(found.inner_block, lanes);
    found.outer_block = clamp(lanes / found.inner_block, int64_t{1}, found.outer_block);
    return found;
  }
};

template <class T>
class SliceReader {
 public:
  using Key = typename KeysOf<T>::Key;

  explicit SliceReader(const Selection& call) : call(call), found(call.ranking, call.plan) {}

  void set_panel(const Box& next) {
    panel = next;
    stage_.bind(call.plan, kInput, panel, call.plan.along, call.ranking.dtype);
  }

  // Returns a Prefetcher for `count` positions from `position` on. It fetches nothing if they are
  // not evenly spaced in memory.
  Prefetcher ahead_of(const Box& box, int64_t position, int64_t count) const {
    if (call.groups.order || call.plan.along.rank() > 1) return {};
    return Prefetcher::of(call.plan, kInput, along(box, position, count));
  }

  // Reads `count` positions into `held` as keys, with each lane contiguous and `pitch` keys after
  // the previous lane. Adds the number of each lane's NaNs to `missing`.
  void read_lines(int64_t position, int64_t count, int64_t pitch, int64_t* missing) {
    const int64_t lanes = panel.lanes(), rows = grouped::rows_in_a_tile(lanes);
    if (!call.groups.order && call.plan.along.rank() == 1) {
      const Box box = along(panel, position, count);
      const View from = View::of(call.plan, kInput, box);
      if (lanes == 1 && from.steps == 1 && is_native(from.operand, call.ranking.dtype))
        return void(*missing += make_keys(found.keys, from.operand.data, held, count));
      for (int64_t done = 0; done < count; done += rows) {
        const Box tile = box.slice(done, rows);
        Prefetcher ahead =
            Prefetcher::of(call.plan, kInput, box.slice(min(done + rows, count - 1), rows));
        copy(as_lines(done, pitch), View::of(call.plan, kInput, tile), tile, &ahead);
      }
    } else {
      gather_lines(grouped::RowIndices::of(call.groups, position, count), pitch);
    }
    for (int64_t j = 0; j < lanes; ++j)
      missing[j] += make_keys(found.keys, held + j * pitch, held + j * pitch, count);
  }

  // Gathers any steps into the layout of read_lines(), starting at index `first` of each lane. It
  // leaves them as elements, and does not convert them to keys.
  DIMWISE_HOT_LOOP void gather_lines(const grouped::RowIndices& indices, int64_t pitch,
                                     int64_t first = 0) {
    const int64_t lanes = panel.lanes();
    for_rows(indices, [&](int64_t i, const Key* row) {
      for (int64_t j = 0; j < lanes; ++j) held[j * pitch + first + i] = row[j];
    });
  }

  // Reads `count` positions into `held` as keys, in blocks of `count` rows of kColumns lanes.
  DIMWISE_HOT_LOOP void read_columns(int64_t position, int64_t count) {
    const int64_t lanes = panel.lanes();
    const KeysOf<T> keys = found.keys;
    for_rows(grouped::RowIndices::of(call.groups, position, count), [&](int64_t i, const Key* row) {
      for_lanes<Key>(lanes, [&]<class V>(int64_t j) {
        store(held + ((j & -kColumns) * count + i * kColumns + (j & (kColumns - 1))),
              keys.key(load<V>(row + j)));
      });
    });
  }

  void write(int64_t group, int64_t layer) {
    Box box = panel;
    box.steps = kUnitAxis;
    box.corner.advance(call.groups.stride, group);
    box.corner.advance(call.groups.layer_stride, layer);
    found.write(box, {{}, 0, box.inner.size, 1});
  }

  const Selection& call;
  Box panel{};
  ResultBuffer<T, kWidestPanel> found;
  alignas(kCacheLine) Key held[(kHeldBytes + 2 * kWidestPanel * kCacheLine) / sizeof(Key)];
  Digits room[vectors_to_narrow<int64_t>(kLongestHeld)];

 private:
  Box along(Box box, int64_t position, int64_t count) const {
    box.steps = {count, call.plan.along[0].stride};
    box.corner.advance(box.steps.stride, position);
    return box;
  }

  // Calls f(i, row) for each of the rows, with the elements' bits typed as keys. It prefetches
  // later rows as it goes.
  template <class F>
  DIMWISE_INLINE void for_rows(grouped::RowIndices indices, const F& f) {
    const int64_t lanes = panel.lanes(), count = indices.count,
                  bytes = lanes * int64_t{sizeof(Key)};
    const int64_t tile = grouped::rows_in_a_tile(lanes),
                  ahead = clamp(2048 / bytes, int64_t{2}, int64_t{24});
    for (int64_t done = 0; done < count;
         done += tile, indices.first += tile, indices.known -= tile) {
      indices.count = min(tile, count - done);
      const grouped::Rows rows = stage_.read(indices, ahead);
      for (int64_t i = 0; i < indices.count; ++i) {
        for (int64_t line = 0; line < bytes; line += kCacheLine)
          fetch(rows.base, rows.at[i + ahead] + line);
        f(done + i, rows.row<const Key>(i));
      }
    }
  }

  View as_lines(int64_t first, int64_t pitch) {
    return {{held + first, call.ranking.dtype}, 1, panel.inner.size * pitch, pitch};
  }

  grouped::RowStage stage_;
};

// Returns room for `count` keys, rounded up to an odd number of cache lines. Lines of keys that are
// this far apart start in different cache sets.
template <class Key>
int64_t pitch_for(int64_t count) {
  constexpr int64_t kLine = kCacheLine / sizeof(Key);
  return (count / kLine | 1) * kLine +
         (count / kLine % 2 == 1 && count % kLine != 0 ? 2 * kLine : 0);
}

}  // namespace dimwise::DIMWISE_TARGET::selection
