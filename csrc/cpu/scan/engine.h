// Scans: shares a call's lines, or the chunks of a few long ones, among the threads.
#include "core/entry_points.h"
#include "cpu/scan/rows.h"
#include "cpu/scan/columns.h"
#include "cpu/memory/workspace.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

// Whether lines are too cheap, or gain too little from vectors, to be worth a transposition.
template <class Lane>
bool is_better_one_by_one(const ScanCall& call, const Plan& plan) {
  const int64_t lines = plan.kept.count(), steps = plan.along[0].size;
  if (is_complex<Lane>) return true;
  if (std::is_integral_v<Lane>) return lines < kRows || steps > 256;
  // A branch guesses most steps of a running extreme.
  return (call.op == Scan::Max || call.op == Scan::Min) && lines < kRows &&
         steps < kElementsPerThread;
}

// Scans `chunks` if there are any, and otherwise the panels that whole() gives.
template <class Worker, class Scanner, class Whole>
void share(const Scanner& scanner, const ScanCall& call, const Plan& plan, Context& context,
           const Chunks* chunks, const Whole& whole) {
  PageMapper mappers[] = {{plan, kResult}, {plan, kSecondResult}};
  const int64_t elements = plan.kept.count() * plan.along[0].size;
  if (!chunks) {
    const Panels panels = whole();
    const int64_t count = panels.count();
    return parallel_for(context, count, elements / count, [&](int64_t begin, int64_t end) {
      const InWorkspace<Worker> worker(scanner, call, plan, mappers);
      panels.for_each(begin, end, [&](const Box& panel, const Box& following) {
        worker->scan_whole(panel, following);
      });
    });
  }

  using Carry = typename Scanner::template Total<typename Scanner::Lane>;
  auto* const carries = static_cast<Carry*>(context.scratch(chunks->columns.size * sizeof(Carry)));
  const int64_t count = chunks->lines.count() * chunks->per_line();
  CarryChain chain;
  const int64_t threads = min(count, int64_t{context.threads()});
  const int64_t members = clamp(elements / kElementsPerThread, int64_t{1}, threads);
  parallel_for(context, members, kElementsPerThread, [&](int64_t begin, int64_t /*end*/) {
    const InWorkspace<Worker> worker(scanner, call, plan, mappers);
    for (ChainMember member(chain, count, begin == 0); member.take_task();) {
      const int64_t task = member.task();
      const Box likely_next = (*chunks)[min(task + members, count - 1)];
      worker->scan_chunk((*chunks)[task], likely_next, task % chunks->per_line() == 0, carries,
                         member);
    }
  });
}

template <class Scanner>
void run_scanner(const Scanner& scanner, const ScanCall& call, const Plan& plan, Context& context) {
  constexpr int64_t kBytes = sizeof(typename Scanner::Element);
  if constexpr (Across<Scanner>::kExists) {
    if (suits_row_scan(call, plan)) {
      const Chunks chunks(plan, 1, kBytes);
      return share<RowWorker<Scanner>>(scanner, call, plan, context,
                                       chunks.worthwhile(false) ? &chunks : nullptr,
                                       [&] { return whole_rows(plan); });
    }
  }
  const int64_t rows = is_better_one_by_one<typename Scanner::Lane>(call, plan) ? 1 : kRows;
  const Chunks chunks(plan, rows, kBytes);
  share<ScanWorker<Scanner>>(scanner, call, plan, context,
                             chunks.worthwhile(is_slow<Scanner>) ? &chunks : nullptr,
                             [&] { return whole_lines(plan, rows, context); });
}

}  // namespace

void scan(const ScanCall& given, const Plan& whole, Context& context) {
  ScanCall call = given;
  Plan plan = whole;
  if (call.op == Scan::Sum && !call.skips_nan) plan.split_complex(call.dtype);
  with_scanner(call, plan, [&](const auto& scanner) { run_scanner(scanner, call, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
