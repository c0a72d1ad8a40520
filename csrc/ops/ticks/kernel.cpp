// Moves rolling windows on as call.h describes, with a GPU thread or a vector lane to a line.
#ifdef DIMWISE_GPU
#include "cuda/platform.h"
#else
#include "cpu/threads.h"
#include "simd/load_store.h"
#endif
#include "ops/moving/accumulator.h"
#include "ops/ticks/call.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

// Where one step finds its operands. All lines share it, which spares them its divisions.
struct TickRows {
  int64_t own, joining;          // the rows in the ring of the step, and of what the suffix gains
  int64_t loose, loose_count;    // those of the window's first steps, which no kept suffix has
  int64_t kept = -1, used = -1;  // the rows of the suffix to keep and to use, if there are any
  bool opens_block, has_suffix;

  DIMWISE_INLINE TickRows(const TickCall& call, int64_t t) {
    constexpr int kStride = TickCall::kStride;
    const int64_t size = call.block(), block = t / size, place = t % size;
    const auto suffix_row = [&](int64_t of_block, int64_t offset) {
      return 3 + of_block % 2 * call.suffixes() + offset / kStride;
    };
    opens_block = place == 0, has_suffix = block > 0;
    own = t % call.window, joining = (block * size - 1 - place) % call.window;
    if (has_suffix && (size - 1 - place) % kStride == 0)
      kept = suffix_row(block - 1, size - 1 - place);
    const int64_t start = t + 1 - call.window, offset = start - (block - 2) * size;
    const int64_t aligned = min(round_up(offset, kStride), size);
    loose = start % call.window, loose_count = block >= 2 ? aligned - offset : 0;
    if (block >= 2 && aligned < size) used = suffix_row(block, aligned);
  }
};

template <class V, class A>
DIMWISE_INLINE void tick(const A& accumulator, const TickCall& call, const TickRows& rows,
                         int64_t step, int64_t line, const auto& read, const auto& write) {
  using T = ElementOf<A>;
  using State = StateOf<A, V>;
  static_assert(sizeof(StateOf<A>) <= TickCall::kMostStateBytes);
  const auto state = [&](int64_t row) -> State& {
    return *reinterpret_cast<State*>(static_cast<StateOf<A>*>(call.states) + row * call.pitch() +
                                     line);
  };
  T* const ring = static_cast<T*>(call.ring) + line;
  const State none = accumulator.template empty<V>();
  if (rows.opens_block) state(1) = rows.has_suffix ? state(0) : none;

  const V x = read(static_cast<const T*>(call.inputs) + step * call.lines + line);
  State all = rows.opens_block ? none : state(0);
  accumulator.add(all, x);
  state(0) = all, write(ring + rows.own * call.lines, x);
  if (rows.has_suffix) {
    State suffix = rows.opens_block ? none : state(2);
    accumulator.add(suffix, read(ring + rows.joining * call.lines));
    state(2) = suffix;
    if (rows.kept >= 0) state(rows.kept) = suffix;
  }
  if (!call.results) return;

  DIMWISE_NO_UNROLL
  for (int64_t i = 0, row = rows.loose; i < rows.loose_count; ++i) {
    accumulator.add(all, read(ring + row * call.lines));
    if (++row == call.window) row = 0;
  }
  DIMWISE_NO_UNROLL
  for (int i = 0; i <= (rows.used >= 0); ++i) accumulator.merge(all, state(i ? rows.used : 1));
  write(static_cast<T*>(call.results) + step * call.lines + line,
        accumulator.template finish<0, V>(all));
}

#ifdef DIMWISE_GPU
template <class A>
struct TickJob {
  A accumulator;
  TickCall call;
};

template <class A>
DIMWISE_KERNEL(1)
tick_lines(const __grid_constant__ TickJob<A> job) {
  DIMWISE_PATH("the ticks of a window");
  using T = ElementOf<A>;
  const int64_t line = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  DIMWISE_NO_UNROLL
  for (int64_t step = 0; line < job.call.lines && step < job.call.steps; ++step) {
    tick<double>(
        job.accumulator, job.call, TickRows(job.call, job.call.seen + step), step, line,
        [](const T* from) { return double(*from); }, [](T* to, double x) { *to = T(x); });
  }
}

template <class A>
void tick_all(const A& accumulator, const TickCall& call, Context& context) {
  launch(tick_lines<A>, ceil_div(call.lines, tuning().block_threads), 0,
         TickJob<A>{accumulator, call}, context.stream());
}
#else
template <class A>
DIMWISE_HOT_LOOP void tick_lines(const A accumulator, const TickCall call, int64_t first,
                                 int64_t count) {
  using T = ElementOf<A>;
  for (int64_t step = 0; step < call.steps; ++step) {
    const TickRows rows(call, call.seen + step);
    for_lanes<double>(count, [&]<class V>(int64_t j) {
      tick<V>(
          accumulator, call, rows, step, first + j, [](const T* from) { return load<V>(from); },
          [](T* to, const V& x) { store(to, x); });
    });
  }
}

template <class A>
void tick_all(const A& accumulator, const TickCall& call, Context& context) {
  static_assert(width_of<Doubles> == TickCall::kLinesAbreast);
  constexpr int64_t kRun = 256, kCost = 12;
  parallel_for(context, ceil_div(call.lines, kRun), kCost * kRun * call.steps,
               [&](int64_t begin, int64_t end) {
                 tick_lines(accumulator, call, begin * kRun,
                            min(end * kRun, call.lines) - begin * kRun);
               });
}
#endif

}  // namespace

void run(const TickCall& call, const Plan& /*plan*/, Context& context) {
  const StatisticSpec& spec = call.spec;
  with_state_kind(spec.statistic, [&]<class Kind>(Kind /*tag*/) {
    if constexpr (BoundedCall::has_narrow_results(Kind::kState)) {
      with_precision(spec, [&]<class Element>() {
        Kind::template with_summary<kRolling, Pass::Results, Element>(
            spec,
            [&]<class S, class T>() { tick_all(StatisticOf<S, T, false>{{spec}}, call, context); });
      });
    } else {
      no_kernel();
    }
  });
}

}  // namespace dimwise::DIMWISE_TARGET
