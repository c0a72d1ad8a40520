// What a thread needs to read the slices of a panel as keys, and to write their results.
#pragma once

#include "cpu/group/tiling.h"
#include "cpu/select/bisection.h"
#include "cpu/select/results.h"

namespace dimwise::DIMWISE_TARGET::selection {

// A thread holds this much of keys, and more room to narrow them in, within 1 MiB.
inline constexpr int64_t kHeldBytes = 512 << 10;
inline constexpr int64_t kLongestHeld = kHeldBytes / 16, kWidestPanel = 256;

struct Selection {
  const Ranking& ranking;
  const Groups& groups;
  const Plan& plan;

  int64_t start(int64_t group) const { return groups.start_or_end(group); }
  int64_t size(int64_t group) const { return groups.size(group); }
  double fraction(int64_t layer) const { return ranking.fraction_of(plan.operands, layer); }
  // Of no more than so many lanes. If `joins_rows`, rows go side by side too.
  Panels panels(int64_t lanes, bool joins_rows) const {
    Panels found = grouped::panels_of(plan, kInput, joins_rows ? lanes : 0);
    found.inner_block = min(found.inner_block, lanes);
    found.outer_block = clamp(lanes / found.inner_block, int64_t{1}, found.outer_block);
    return found;
  }
};

template <class T>
class Slices {
 public:
  using Key = typename KeysOf<T>::Key;

  explicit Slices(const Selection& call) : call(call), found(call.ranking, call.plan) {}

  void turn_to(const Box& next) {
    panel = next;
    stage_.aim(call.plan, kInput, panel, call.plan.along, call.ranking.dtype);
  }

  // For the positions from there on, if they lie in a row.
  Lookahead ahead_of(const Box& box, int64_t position, int64_t count) const {
    if (call.groups.order || call.plan.along.rank() > 1) return {};
    return Lookahead::of(call.plan, kInput, along(box, position, count));
  }

  // `count` positions of each lane as a line, `pitch` from the last. Adds to each lane's `missing`.
  void read_lines(int64_t position, int64_t count, int64_t pitch, int64_t* missing) {
    const int64_t lanes = panel.lanes(), rows = grouped::rows_in_a_tile(lanes);
    if (!call.groups.order && call.plan.along.rank() == 1) {
      const Box box = along(panel, position, count);
      const View from = View::of(call.plan, kInput, box);
      if (lanes == 1 && from.steps == 1 && is_native(from.operand, call.ranking.dtype))
        return void(*missing += make_keys(found.keys, from.operand.data, held, count));
      for (int64_t done = 0; done < count; done += rows) {
        const Box tile = box.slice(done, rows);
        Lookahead ahead =
            Lookahead::of(call.plan, kInput, box.slice(min(done + rows, count - 1), rows));
        copy(as_lines(done, pitch), View::of(call.plan, kInput, tile), tile, &ahead);
      }
    } else {
      gather_lines(grouped::Picks::of(call.groups, position, count), pitch);
    }
    for (int64_t j = 0; j < lanes; ++j)
      missing[j] += make_keys(found.keys, held + j * pitch, held + j * pitch, count);
  }

  // The same for any steps, as elements that are not yet keys, from place `first` of each line on.
  DIMWISE_HOT_LOOP void gather_lines(const grouped::Picks& picks, int64_t pitch,
                                     int64_t first = 0) {
    const int64_t lanes = panel.lanes();
    for_rows(picks, [&](int64_t i, const Key* row) {
      for (int64_t j = 0; j < lanes; ++j) held[j * pitch + first + i] = row[j];
    });
  }

  // As blocks of kColumns lanes, each of which has `count` rows.
  DIMWISE_HOT_LOOP void read_columns(int64_t position, int64_t count) {
    const int64_t lanes = panel.lanes();
    const KeysOf<T> keys = found.keys;
    for_rows(grouped::Picks::of(call.groups, position, count), [&](int64_t i, const Key* row) {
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
  Findings<T, kWidestPanel> found;
  alignas(kCacheLine) Key held[(kHeldBytes + 2 * kWidestPanel * kCacheLine) / sizeof(Key)];
  Digits room[vectors_to_narrow<int64_t>(kLongestHeld)];

 private:
  Box along(Box box, int64_t position, int64_t count) const {
    box.steps = {count, call.plan.along[0].stride};
    box.corner.advance(box.steps.stride, position);
    return box;
  }

  // Calls f(i, the bits of row i).
  template <class F>
  DIMWISE_INLINE void for_rows(grouped::Picks picks, const F& f) {
    const int64_t lanes = panel.lanes(), count = picks.count, bytes = lanes * int64_t{sizeof(Key)};
    const int64_t tile = grouped::rows_in_a_tile(lanes),
                  ahead = clamp(2048 / bytes, int64_t{2}, int64_t{24});
    for (int64_t done = 0; done < count; done += tile, picks.first += tile, picks.known -= tile) {
      picks.count = min(tile, count - done);
      const grouped::Rows rows = stage_.read(picks, ahead);
      for (int64_t i = 0; i < picks.count; ++i) {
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

// Lines this far apart start in different sets of the cache.
template <class Key>
int64_t pitch_for(int64_t count) {
  constexpr int64_t kLine = kCacheLine / sizeof(Key);
  return (count / kLine | 1) * kLine +
         (count / kLine % 2 == 1 && count % kLine != 0 ? 2 * kLine : 0);
}

}  // namespace dimwise::DIMWISE_TARGET::selection
