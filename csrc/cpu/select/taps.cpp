// Adds the gradient of each selected value to the two elements that it lies between. A task owns
// some steps of a few lines, sums their terms in float64 in the order of the results, and rounds
// them once.
#include "core/ranking.h"
#include "cpu/memory/staged_lines.h"
#include "cpu/panels.h"
#include "cpu/select/engine.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

struct TapStrips {
  Strip low, high, weight, grad;
};

// `sums` has steps [begin, begin + steps) of each lane, and then a spare step for the terms of
// others.
DIMWISE_HOT_LOOP void add_terms(double* sums, int64_t begin, int64_t steps, int64_t lanes,
                                const TapStrips from, int64_t first, int64_t end) {
  const auto sum_at = [&](int64_t step, int64_t lane) -> double& {
    return sums[min(uint64_t(step) - uint64_t(begin), uint64_t(steps)) * lanes + lane];
  };
  for (int64_t i = first; i < end; ++i) {
    for (int64_t j = 0; j < lanes; ++j) {
      const int64_t low = *from.low.at<int64_t>(i, j), high = *from.high.at<int64_t>(i, j);
      const double grad = *from.grad.at<double>(i, j), weight = *from.weight.at<double>(i, j);
      sum_at(low, j) += low == high ? grad : grad * (1 - weight);
      if (low != high) sum_at(high, j) += grad * weight;
    }
  }
}

}  // namespace

void add_taps(int64_t length, int64_t reach, const Plan& plan, Context& context) {
  constexpr int64_t kBatch = 256, kShortestSpan = 4096;
  Panels panels(plan);
  panels.steps = plan.along[0];
  const int columns = panels.rest.faster_than(panels.steps, kResult);
  panels.inner = panels.rest.take(columns), panels.inner_block = kWideColumns;
  // A span also reads the results within reach of its two ends, so it is several times as long.
  const int64_t count = panels.steps.size, near = min(reach, count);
  const int64_t span = min(max(4 * near, kShortestSpan), length), spans = ceil_div(length, span);
  const int64_t most_lanes = min(panels.inner.size, panels.inner_block);

  const int64_t elements = (span + 2 * near) * most_lanes;
  parallel_for(
      context, panels.count() * spans, elements, [&](int64_t first_task, int64_t end_task) {
        StagedLines operands[4], results;
        constexpr DType kDTypes[] = {DType::Int64, DType::Int64, DType::Double, DType::Double};
        BumpAllocator buffers;
        buffers.lay_out([&](BumpAllocator& allocator) {
          for (int k = 0; k < 4; ++k)
            operands[k].reserve(plan, input_slot(k), kDTypes[k], kBatch, most_lanes, 1, allocator);
          results.reserve(plan, kResult, DType::Double, span + 1, most_lanes, 1, allocator);
        });
        for (int64_t task = first_task; task < end_task; ++task) {
          const Box lines = panels[task / spans];
          const int64_t begin = task % spans * span, steps = min(span, length - begin);
          for (StagedLines& each : operands) each.start(lines);
          results.start(lines, /*may_be_direct=*/false);
          auto* const sums = static_cast<double*>(results.target(begin).data);
          memset(sums, 0, (steps + 1) * lines.lanes() * sizeof(double));

          const int64_t last = min(begin + steps + near, count);
          for (int64_t first = max(begin - reach, int64_t{0}); first < last; first += kBatch) {
            const int64_t end = min(first + kBatch, last);
            const auto read = [&](Slot slot) { return operands[slot].read(first, end); };
            add_terms(sums, begin, steps, lines.lanes(),
                      {read(TapSlots::kLow), read(TapSlots::kHigh), read(TapSlots::kWeight),
                       read(TapSlots::kGrad)},
                      first, end);
          }
          results.commit(begin + steps, begin + steps, nullptr);
        }
      });
}

}  // namespace dimwise::DIMWISE_TARGET
