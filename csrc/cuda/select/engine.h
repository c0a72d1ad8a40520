// The GPU's select engine. It takes a Ranking, and writes the values and indices at those ranks for
// each group or window. The number of steps decides the method:
//
//   up to 64               network.h       a thread sorts them in its registers
//   what fits a block      on_chip.h       a warp or a block narrows histograms in shared memory
//   more                   passes.h        a radix selection, with a pass for each digit
//   windows of up to 64    short_windows.h a thread slides a sorted window in its registers
//   longer windows         long_windows.h  a block partitions a tile by each bit
//   ranks in short windows short_ranks.h   a thread compares a step with its neighbours
#pragma once

#include "cuda/select/long_windows.h"
#include "cuda/select/on_chip.h"
#include "cuda/select/passes.h"
#include "cuda/select/short_ranks.h"

namespace dimwise::DIMWISE_TARGET {
namespace selection {

// The host knows only the groups' mean size. So it launches the method that suits that size, and
// then each method for larger groups, which may find none.
template <class Key>
void select_by_size(const Job<Key>& job, Context& context) {
  const Groups& groups = job.groups;
  const int64_t capacity = capacity_on_chip<Key>(), mean = ceil_div(groups.steps, groups.count);
  const int64_t usual = min(2 * mean, groups.steps);
  int64_t done = -1;  // Groups of up to this size have been launched.
  if (mean <= kLargestNetwork) {
    done = min(int64_t{max(1 << ceil_log2(usual), 8)}, min(groups.steps, int64_t{kLargestNetwork}));
    select_short(job, done, context);
  }
  if (!groups.offsets && groups.steps > capacity) return select_long(job, capacity, context);
  for (const int64_t wanted : {max(usual, 4 * tuning().block_threads), capacity}) {
    const int64_t most = std::min({wanted, capacity, groups.steps});
    if (most <= done) continue;
    select_medium(job, {groups, done, most}, /*is_rare=*/done >= usual, context);
    done = most;
  }
  if (groups.steps > done) select_long(job, done, context);
}

// Calls f.template operator()<Key>() with the type of a ranking's keys.
template <class F>
void with_key_width(DType dtype, const F& f) {
  dtype == DType::Float ? f.template operator()<int32_t>() : f.template operator()<int64_t>();
}

}  // namespace selection

inline void select_groups(const Ranking& ranking, const Groups& groups, const Plan& plan,
                          Context& context) {
  selection::with_key_width(ranking.dtype, [&]<class Key>() {
    const int64_t mean = groups.steps / groups.count;
    selection::select_by_size(selection::Job<Key>(ranking, groups, plan, mean), context);
  });
}

inline void select_windows(const Ranking& ranking, const WindowBounds& window, const Plan& plan,
                           Context& context) {
  selection::with_key_width(ranking.dtype, [&]<class Key>() {
    const selection::WindowJob<Key> job{{ranking, {.steps = plan.length}, plan, window.size()},
                                        window};
    window.size() <= selection::kLargestNetwork ? selection::slide_short(job, context)
                                                : selection::slide_long(job, context);
  });
}

inline void select_windows(const Ranking& ranking, const StepRanges& ranges, const Plan& plan,
                           Context& context) {
  selection::with_key_width(ranking.dtype, [&]<class Key>() {
    const WindowBounds whole{1 - ranges.length, 0, ranges.length};
    selection::slide_long<Key>({{ranking, {.steps = plan.length}, plan, whole.size()}, whole},
                               context, ranges);
  });
}

// If `ranges` has any, they take the place of the window.
inline void rank_in_windows(const RankRule& rule, const WindowBounds& given,
                            const StepRanges& ranges, const Plan& plan, Context& context) {
  selection::with_key_width(rule.keys.dtype, [&]<class Key>() {
    const WindowBounds window =
        ranges.starts ? WindowBounds{1 - ranges.length, 0, ranges.length} : given;
    const selection::WindowJob<Key> job{{rule.keys, {.steps = plan.length}, plan, window.size()},
                                        window};
    !ranges.starts&& window.size() <= selection::kLongestCompared
        ? selection::rank_short<Key>({job, rule}, context)
        : selection::slide_long<Key, true>(job, context, ranges, rule);
  });
}

}  // namespace dimwise::DIMWISE_TARGET
