// The entry points of the CPU's group engine. An accumulator or a map, the groups and a plan go in,
// and the results are written to the plan's outputs. This file has the loops over one tile, which
// are compiled for each accumulator and map. Each loop takes vectors of columns, and single
// lanes where there are too few. tiling.h explains the method.
#pragma once

#include "core/group.h"
#include "cpu/group/loops.h"
#include "cpu/memory/state_array.h"
#include "simd/load_store.h"

namespace dimwise::DIMWISE_TARGET {
namespace grouped {

// get() and set() copy a state one word at a time, because GCC keeps a state that is copied as a
// whole in memory rather than in registers.
template <class State, class V>
inline constexpr size_t kWordsIn = sizeof(State) / sizeof(V);  // NOLINT(bugprone-sizeof-expression)

template <class State, class V>
DIMWISE_INLINE State get(const Planes& planes, int64_t lane) {
  State state;
  DIMWISE_UNROLL
  for (size_t w = 0; w < kWordsIn<State, V>; ++w)
    reinterpret_cast<V*>(&state)[w] =
        load<V>(reinterpret_cast<const LaneOf<V>*>(planes.word[w]) + lane);
  return state;
}

template <class V, class State>
DIMWISE_INLINE void set(Planes& planes, int64_t lane, const State& state) {
  DIMWISE_UNROLL
  for (size_t w = 0; w < kWordsIn<State, V>; ++w)
    store(reinterpret_cast<LaneOf<V>*>(planes.word[w]) + lane,
          reinterpret_cast<const V*>(&state)[w]);
}

// Reads one input's elements for the lanes of one V, by row number.
template <class V, class T>
struct Column {
  Rows rows;

  DIMWISE_INLINE Column(const Rows& all, int64_t first, int64_t lane)
      : rows{all.base + lane * int64_t{sizeof(T)}, all.at + first, all.pitch} {}
  DIMWISE_INLINE V operator()(int64_t i) const { return load<V>(rows.row<const T>(i)); }
  DIMWISE_INLINE Floats narrow(int i, int later) const
    requires(width_of<V> > 1 && sizeof(T) <= 4)
  {
    return load_halves(rows.row<const T>(i), rows.row<const T>(later));
  }
};

// Reads all of an accumulator's operands for the lanes of one V. Rows are numbered from `first`.
template <class A, class V>
struct Columns {
  using T = ElementOf<A>;

  Column<V, T> inputs[3];
  const typename A::Lane* steps;

  DIMWISE_INLINE Columns(const RowTile& tile, int64_t first, int64_t lane)
      : inputs{column<0>(tile, first, lane), column<1>(tile, first, lane),
               column<2>(tile, first, lane)},
        steps(static_cast<const typename A::Lane*>(tile.steps) + first) {}

  template <class F>
  DIMWISE_INLINE void with_row(int64_t i, const ScanOptions& options, const F& f) const {
    const auto read = [&](int k) { return scanned<A>(options, inputs[k](i)); };
    with_operands<A, V>(read, ReadsSteps<A> ? steps[i] : 0, f);
  }

 private:
  template <int K>
  DIMWISE_INLINE static Column<V, T> column(const RowTile& tile, int64_t first, int64_t lane) {
    return {tile.inputs[K < count_of<typename A::Inputs> ? K : 0], first, lane};
  }
};

// Prefetches the rows that come tile.ahead rows after [first, first + count). It fetches them in
// memory order, a little for each vector of columns that the loop takes. The hardware's prefetchers
// can predict neither a walk down columns nor gathered rows.
template <class A>
class RowPrefetcher {
 public:
  DIMWISE_INLINE RowPrefetcher(const RowTile& tile, int64_t first, int64_t count)
      : tile_(tile),
        row_(first + tile.ahead),
        end_(tile.ahead > 0 ? row_ + count : 0),
        lines_((count * kVectorBytes + kCacheLine - 1) / kCacheLine) {}

  // The loop calls this before each vector of lanes.
  DIMWISE_INLINE void prefetch_step() {
    const int64_t row_bytes = tile_.lanes * int64_t{sizeof(ElementOf<A>)};
    for (int64_t line = 0; line < lines_ && row_ < end_; ++line) {
      for (int k = 0; k < count_of<typename A::Inputs>; ++k)
        fetch(tile_.inputs[k].template row<char>(row_), offset_);
      offset_ += kCacheLine;
      if (offset_ >= row_bytes) offset_ = 0, ++row_;
    }
  }

 private:
  static constexpr int64_t kVectorBytes = width_of<Doubles> * sizeof(ElementOf<A>);

  const RowTile& tile_;
  int64_t row_, end_, lines_, offset_ = 0;
};

// A loop works on a local copy of the accumulator. The compiler would otherwise have to reload its
// fields after every store, which might alias them.
template <class A>
DIMWISE_INLINE A local_copy(const Loops& loops) {
  return *static_cast<const A*>(loops.accumulator);
}

// Adds each run of a tile to its group's states.
template <class A>
DIMWISE_HOT_LOOP void add_runs(const Loops& loops, Planes& states, const RowTile& given) {
  using Lane = typename A::Lane;
  using Vector = Vec<Lane>;
  constexpr int64_t kWidth = width_of<Vector>;
  const A a = local_copy<A>(loops);
  const ScanOptions options = loops.options;
  const RowTile tile = given;
  for (int r = 0; r < tile.run_count; ++r) {
    const Run run = tile.runs[r];
    RowPrefetcher<A> ahead(tile, run.first, run.count);
    const auto add = [&]<class V>(int64_t lane, int64_t first_state) {
      const Columns<A, V> columns(tile, run.first, lane);
      if (width_of<V> > 1) ahead.prefetch_step();
      auto state = get<StateOf<A, V>, V>(states, first_state);
      const auto block =
          block_of(run.count, columns.inputs[0], columns.inputs[1], NoPrefetch{}, {});
      add_rows(a, state, block, [&] {
        for (int i = 0; i < run.count; ++i)
          columns.with_row(i, options, [&](const auto&... x) { a.add(state, x...); });
      });
      set<V>(states, run.lane + lane, state);
    };
    if (tile.lanes < kWidth) {
      for (int64_t lane = 0; lane < tile.lanes; ++lane)
        add.template operator()<Lane>(lane, run.lane + lane);
      continue;
    }
    // A last vector that overlaps the one before starts from a copy of its states, in the padding.
    const int64_t last = tile.lanes - kWidth;
    if (last % kWidth != 0)
      set<Vector>(states, kMostLanes, get<StateOf<A, Vector>, Vector>(states, run.lane + last));
    for (int64_t lane = 0; lane < tile.lanes; lane += kWidth) {
      add.template operator()<Vector>(min(lane, last), lane > last ? kMostLanes : run.lane + lane);
    }
  }
}

template <class A>
DIMWISE_HOT_LOOP void merge_planes(const Loops& loops, Planes& states, const Planes& later,
                                   int64_t lanes) {
  using V = Vec<typename A::Lane>;
  const A a = local_copy<A>(loops);
  for (int64_t lane = 0; lane < lanes; lane += width_of<V>) {
    auto state = get<StateOf<A, V>, V>(states, lane);
    a.merge(state, get<StateOf<A, V>, V>(later, lane));
    set<V>(states, lane, state);
  }
}

template <ReducesGroups A>
DIMWISE_HOT_LOOP void finish_planes(const Loops& loops, const Planes& states, int layer,
                                    const void* given, void* results, int64_t lanes) {
  using Lane = typename A::Lane;
  using V = Vec<Lane>;
  const A a = local_copy<A>(loops);
  for (int64_t lane = 0; lane < lanes; lane += width_of<V>) {
    const V own = given ? load<V>(static_cast<const Lane*>(given) + lane) : V(0);
    store(static_cast<Lane*>(results) + lane,
          a.result(get<StateOf<A, V>, V>(states, lane), layer, own));
  }
}

// Implements Loops::tally, with a state for each V of lanes. The last V may overlap the one before.
template <ReducesGroups A, class V>
DIMWISE_HOT_LOOP int64_t tally_rows(const Loops& loops, void* table, int64_t groups,
                                    const int64_t* labels, const RowTile& given) {
  using State = StateOf<A, V>;
  const A a = local_copy<A>(loops);
  const RowTile tile = given;
  constexpr int64_t kNearBytes = 256 << 10, kRowsAhead = 24, kWidth = width_of<V>;
  int64_t highest = -1;
  const int64_t count = ceil_div(tile.lanes, kWidth), pitch = count * int64_t{sizeof(State)};
  // If the table is too large to stay in the cache, or the rows are scattered, those of later steps
  // are prefetched.
  const bool is_scattered = tile.inputs[0].pitch == 0;
  const int64_t fetched = groups * pitch > kNearBytes || is_scattered ? tile.rows - kRowsAhead : 0;
  const auto take = [&](int64_t i, const auto& add_row) {
    if (i < fetched) {
      const auto ahead = int64_t(uint64_t(labels[i + kRowsAhead]) * pitch);
      for (int64_t line = 0; line < pitch; line += kCacheLine) fetch(table, ahead + line);
      for (int k = 0; is_scattered && k < count_of<typename A::Inputs>; ++k)
        fetch(tile.inputs[k].base, tile.inputs[k].at[i + kRowsAhead]);
    }
    const int64_t label = labels[i];
    if (uint64_t(label) >= uint64_t(groups)) [[unlikely]] {
      highest = max(label, highest);
    } else {
      add_row(reinterpret_cast<State*>(static_cast<char*>(table) + label * pitch));
    }
  };
  const auto add = [&](State& state, const Columns<A, V>& columns, int64_t i) {
    columns.with_row(i, {}, [&](const auto&... x) { tally(a, state, x...); });
  };
  if (count == 1) {
    const Columns<A, V> columns(tile, 0, 0);
    for (int64_t i = 0; i < tile.rows; ++i) take(i, [&](State* row) { add(*row, columns, i); });
    return highest;
  }
  for (int64_t i = 0; i < tile.rows; ++i) {
    take(i, [&](State* row) {
      for (int64_t v = 0; v < count; ++v)
        add(row[v], Columns<A, V>(tile, 0, min(v * kWidth, tile.lanes - kWidth)), i);
    });
  }
  return highest;
}

// Scans rows [first, end) of a single dense line across the lanes of a vector, as cpu/scan/rows.h
// does. It takes only whole vectors, and returns the first row that it has not scanned.
template <class A>
DIMWISE_INLINE int scan_across(const A& a, const ScanOptions& options, const RowTile& tile,
                               CursorOf<A>& cursor, int first, int end) {
  using V = Vec<typename A::Lane>;
  using Cursors = StateArray<A::template Cursor, typename A::Lane>;
  if (end - first < width_of<V>) return first;
  const auto* const from = tile.inputs[0].row<const ElementOf<A>>(0);
  auto* const to = tile.outputs[0].row<OutputOf<A, 0>>(0);
  auto wide = Cursors::repeated(cursor);
  for (; first + width_of<V> <= end; first += width_of<V>)
    store(to + first,
          output_at<0, V>(a, a.step_across(wide, scanned<A>(options, load<V>(from + first)))));
  cursor = Cursors::first_of(wide);
  return first;
}

template <Scannable A>
DIMWISE_HOT_LOOP void scan_runs(const Loops& loops, const ScanTile& given) {
  const A a = local_copy<A>(loops);
  const ScanOptions options = loops.options;
  const ScanTile tile = given;
  RowPrefetcher<A> ahead(tile, 0, tile.rows);
  for_lanes<typename A::Lane>(tile.lanes, [&]<class V>(int64_t lane) {
    using State = StateOf<A, V>;
    const Columns<A, V> columns(tile, 0, lane);
    if (width_of<V> > 1) ahead.prefetch_step();
    const CursorOf<A, V> start = resume<V>(a, a.template empty<V>());
    CursorOf<A, V> cursor = start;
    if (tile.continues_group) cursor = get<CursorOf<A, V>, V>(*tile.cursors, lane);
    const auto write = [&](int i) {
      for_outputs<A>([&]<int K>() {
        store(tile.outputs[K].template row<OutputOf<A, K>>(i) + lane, output_at<K, V>(a, cursor));
      });
    };
    for (int r = 0; r < tile.run_count; ++r) {
      const Run run = tile.runs[r];
      if (r > 0) cursor = start;
      if (run.lane < tile.carried_lanes && (r > 0 || !tile.continues_group)) [[unlikely]] {
        if (tile.before) cursor = resume<V>(a, get<State, V>(*tile.before, run.lane + lane));
        if constexpr (Stops<A>) {
          if (tile.through) a.stop_at(cursor, get<State, V>(*tile.through, run.lane + lane));
        }
      }
      const int end = run.first + run.count;
      int i = run.first;
      if constexpr (width_of<V> == 1 && StepsAcross<A, Vec<typename A::Lane>>) {
        if (tile.is_one_line && !options.exclusive)
          i = scan_across(a, options, tile, cursor, i, end);
      }
      for (; i < end; ++i) {
        columns.with_row(i, options, [&](const auto&... x) {
          if (HasIdentity<A> && options.exclusive) {
            write(i), step(a, cursor, x...);
          } else {
            step(a, cursor, x...), write(i);
          }
        });
      }
    }
    set<V>(*tile.cursors, lane, cursor);
  });
}

// Applies a map to `count` adjacent elements. A map that reads only its parameter is a copy.
template <MapsGroups M>
DIMWISE_HOT_LOOP void map_row(const void* given, char* const* operands, char* results,
                              int64_t count) {
  using Lane = typename M::Lane;
  constexpr int kCount = M::kParameters, kOthers = M::kInputs + ReadsSteps<M>;
  if constexpr (kOthers == 0) {
    memcpy(results, operands[0], count * sizeof(Lane));
  } else {
    const M map = *static_cast<const M*>(given);
    const char* rows[kCount + kOthers];
    std::copy_n(operands, kCount + kOthers, rows);
    for_lanes<Lane>(count, [&]<class V>(int64_t j) {
      V parameters[kCount];
      DIMWISE_UNROLL
      for (int k = 0; k < kCount; ++k)
        parameters[k] = load<V>(reinterpret_cast<const Lane*>(rows[k]) + j);
      const auto input = [&](int k) {
        return load<V>(reinterpret_cast<const typename M::Element*>(rows[kCount + k]) + j);
      };
      auto* const to = reinterpret_cast<typename M::Result*>(results) + j;
      if constexpr (kOthers == 1) {
        store(to, map.apply(parameters, input(0)));
      } else {
        store(to, map.apply(parameters, input(0), input(1)));
      }
    });
  }
}

template <class A>
Loops loops_of(const A& a, const ScanOptions& options) {
  using Lane = typename A::Lane;
  static_assert(sizeof(StateOf<A>) <= sizeof(Loops::empty));
  Loops loops{};
  loops.accumulator = &a, loops.options = options;
  loops.element = dtype_of<ElementOf<A>>;
  loops.lane = is_real<Lane> ? DType::Double : DType::Int64;
  loops.inputs = count_of<typename A::Inputs>, loops.words = sizeof(StateOf<A>) / 8;
  loops.reads_steps = ReadsSteps<A>;
  // Worker::fold() ends in three merges, which pay off only on a run with enough rows. It also
  // reorders the rows, which rules out an accumulator that is ordered or reads step numbers.
  loops.min_rows_to_fold = A::kOrdered || ReadsSteps<A> ? INT32_MAX : Slow<A> ? 24 : 192;
  const StateOf<A> empty = a.template empty<Lane>();
  memcpy(loops.empty, &empty, sizeof empty);
  loops.add = add_runs<A>, loops.merge = merge_planes<A>;
  return loops;
}

}  // namespace grouped

template <ReducesGroups A>
void reduce_groups(const A& a, const Groups& groups, const Plan& plan, Context& context) {
  grouped::Loops loops = grouped::loops_of(a, {});
  loops.layers = a.layers();
  using Lane = typename A::Lane;
  loops.finish = grouped::finish_planes<A>;
  loops.tally = grouped::tally_rows<A, Lane>,
  loops.tally_vectors = grouped::tally_rows<A, Vec<Lane>>;
  grouped::reduce(loops, groups, plan, context);
}

template <Scannable A>
void scan_groups(const A& a, const ScanOptions& options, const Filler& filler, const Groups& groups,
                 const Plan& plan, Context& context) {
  grouped::Loops loops = grouped::loops_of(a, options);
  loops.output_count = output_count<A>;
  for_outputs<A>([&]<int K>() { loops.outputs[K] = dtype_of<OutputOf<A, K>>; });
  loops.scan = grouped::scan_runs<A>;
  grouped::scan(loops, filler, groups, plan, context);
}

template <MapsGroups M>
void map_groups(const M& map, const Filler& filler, const Groups& groups, const Plan& plan,
                Context& context) {
  const grouped::MapLoop loop{&map,
                              dtype_of<typename M::Element>,
                              dtype_of<typename M::Lane>,
                              dtype_of<typename M::Result>,
                              M::kInputs,
                              M::kParameters,
                              ReadsSteps<M>,
                              grouped::map_row<M>};
  grouped::map(loop, filler, groups, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
