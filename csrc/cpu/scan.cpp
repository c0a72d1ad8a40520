// Scans: shares a call's lines, or the chunks of a few long ones, among the threads.
#include "core/entry_points.h"
#include "cpu/scan_worker.h"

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

template <class Scanner>
void run_scanner(const Scanner& scanner, const ScanCall& call, const Plan& plan, Context& context) {
  using Lane = typename Scanner::Lane;
  const int64_t rows = is_better_one_by_one<Lane>(call, plan) ? 1 : kRows;
  Pager pagers[] = {{plan, kResult}, {plan, kSecondResult}};
  const Chunks chunks(plan, rows, sizeof(typename Scanner::Element));
  if (!chunks.worthwhile(is_slow<Scanner>)) {
    const Panels panels = whole_lines(plan, rows, context);
    const int64_t count = panels.count();
    const int64_t elements = plan.kept.count() * panels.steps.size / count;
    return parallel_for(context, count, elements, [&](int64_t begin, int64_t end) {
      ScanWorker<Scanner> worker(scanner, call, plan, pagers);
      panels.for_each(begin, end, [&](const Box& panel, const Box& following) {
        worker.scan_whole(panel, following);
      });
    });
  }

  using Carry = typename Scanner::template Total<Lane>;
  auto* const carries = static_cast<Carry*>(context.scratch(chunks.columns.size * sizeof(Carry)));
  const int64_t count = chunks.lines.count() * chunks.per_line();
  const int64_t elements = plan.kept.count() * chunks.steps.size / count;
  Relay relay;
  parallel_for(context, count, elements, [&](int64_t /*begin*/, int64_t /*end*/) {
    ScanWorker<Scanner> worker(scanner, call, plan, pagers);
    for (int64_t ticket; (ticket = relay.take_ticket()) < count;) {
      worker.scan_chunk(chunks[ticket], ticket % chunks.per_line() == 0, carries, relay, ticket);
    }
  });
}

}  // namespace

void scan(const ScanCall& given, const Plan& whole, Context& context) {
  ScanCall call = given;
  Plan plan = whole;
  if (call.op == Scan::Sum && !call.skips_nan) plan.split_complex(call.dtype);
  with_scanner(call, plan, [&](const auto& scanner) { run_scanner(scanner, call, plan, context); });
}

}  // namespace dimwise::DIMWISE_TARGET
