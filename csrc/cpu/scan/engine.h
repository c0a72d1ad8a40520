// The entry point of the CPU's scan engine. An accumulator and a plan go in, and each element's
// running results are written to the plan's outputs. It shares the call's lines, or the chunks of a
// few long lines, among the threads. tiling.h explains the method.
#pragma once

#include "cpu/memory/workspace.h"
#include "cpu/scan/columns.h"
#include "cpu/scan/rows.h"

namespace dimwise::DIMWISE_TARGET {

// Whether to scan lines one at a time, because their steps are too cheap, or gain too little from
// vectors, to pay for transposing them.
template <Scannable A>
bool prefers_single_lines(const Plan& plan) {
  const int64_t lines = plan.kept.count(), steps = plan.along[0].size;
  if (is_complex<typename A::Lane>) return true;
  if (std::is_integral_v<typename A::Lane>) return lines < kFewestRows || steps > kLongLine;
  // If most steps leave the state unchanged, as in cummax, a scalar loop's branch predicts well.
  // A product would spend more on a second pass than the vectors gain.
  constexpr bool kIsOneOperation = sizeof(CursorOf<A>) == sizeof(double) && HasIdentity<A>;
  return (SeldomChanges<A> || kIsOneOperation) && lines < kFewestRows && steps < kElementsPerThread;
}

// Runs a scan in parallel. It scans `chunks` if that is not null, and otherwise the panels that
// whole() returns.
template <class Worker, Scannable A, class Whole>
void share(const A& accumulator, ScanOptions options, const Plan& plan, Context& context,
           const Chunks* chunks, const Whole& whole) {
  PageMapper mappers[] = {{plan, kResult}, {plan, kSecondOutput}};
  // The cost of an element, relative to one of a sum.
  constexpr int64_t kCost = (Slow<A> ? 8 : 2) * (is_complex<typename A::Lane> ? 4 : 1);
  const int64_t elements = kCost * plan.kept.count() * plan.along[0].size;
  if (!chunks) {
    const Panels panels = whole();
    const int64_t count = panels.count();
    return parallel_for(context, count, elements / count, [&](int64_t begin, int64_t end) {
      const InWorkspace<Worker> worker(accumulator, options, plan, mappers);
      panels.for_each(begin, end, [&](const Box& panel, const Box& following) {
        worker->scan_whole(panel, following);
      });
    });
  }

  using Carry = StateOf<A>;
  auto* const carries = static_cast<Carry*>(context.scratch(chunks->columns.size * sizeof(Carry)));
  const int64_t count = chunks->lines.count() * chunks->per_line();
  CarryChain chain;
  const int64_t threads = min(count, int64_t{context.threads()});
  const int64_t members = clamp(elements / kElementsPerThread, int64_t{1}, threads);
  parallel_for(context, members, kElementsPerThread, [&](int64_t begin, int64_t /*end*/) {
    const InWorkspace<Worker> worker(accumulator, options, plan, mappers);
    for (ChainMember member(chain, count, begin == 0); member.take_task();) {
      const int64_t task = member.task();
      const Box likely_next = (*chunks)[min(task + members, count - 1)];
      worker->scan_chunk((*chunks)[task], likely_next, task % chunks->per_line() == 0, carries,
                         member);
    }
  });
}

template <Scannable A>
void merge_saved(const A& accumulator, const Plan& plan, Context& context) {
  const Axis& parts = plan.along[0];
  parallel_for(context, plan.kept.count(), parts.size, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      merge_saved_line(accumulator, plan.operands, plan.kept.offsets(line), parts);
    }
  });
}

template <Scannable A>
void scan(const A& accumulator, ScanOptions options, const Plan& plan, Context& context) {
  if (plan.phase == Phase::Measure) return measure(accumulator, plan);
  if (plan.phase == Phase::Merge) return merge_saved(accumulator, plan, context);
  constexpr int64_t kBytes = sizeof(ElementOf<A>);
  if constexpr (ScansAcross<A>) {
    // An integer step is so cheap that even a short row is not worth transposing.
    if (suits_row_scan(options, plan,
                       std::is_integral_v<typename A::Lane> ? kWideColumns : kLongLine)) {
      const Chunks chunks(plan, 1, kBytes);
      return share<RowWorker<A>>(accumulator, options, plan, context,
                                 chunks.worthwhile(false) ? &chunks : nullptr,
                                 [&] { return whole_rows(plan); });
    }
  }
  const int64_t rows = prefers_single_lines<A>(plan) ? 1 : kFewestRows;
  const Chunks chunks(plan, rows, kBytes);
  // Slow complex steps take far longer than any wait for memory, so threads can share even a few
  // adjacent columns.
  constexpr bool kIsVerySlow = Slow<A> && is_complex<typename A::Lane>;
  const bool is_cut = !plan.keeps_lines_whole && chunks.worthwhile(Slow<A>) &&
                      !(kIsVerySlow && plan.kept.count() >= kEnoughPanels);
  share<ColumnWorker<A>>(accumulator, options, plan, context, is_cut ? &chunks : nullptr, [&] {
    Panels panels = whole_lines(plan, rows, context.threads(), HasPlainPath<A>);
    if (kIsVerySlow) panels.cut_into(kEnoughPanels);
    return panels;
  });
}

}  // namespace dimwise::DIMWISE_TARGET
