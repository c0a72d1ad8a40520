// Plans the passes of a window along rows, and walks the rows a piece at a time.
#include "cpu/window/row_walk.h"

#include "cpu/window/screen.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

constexpr int64_t kFewestRowResults = 128;  // A shorter row does not repay the setup of its passes.
constexpr int64_t kRowPieceBytes = 8 << 10;  // The states of two passes then stay in L1.
// In one pass, this many terms cost no more than they would in two.
constexpr int kMostTermsInAPass = 6;
// Transposing an element in and out costs about as much as this many terms of its own size.
constexpr int kTermsOfATransposition = 18;
constexpr int kLongestRowWindow = 256;  // Its halo is then a small part of a piece.

// The last pass for a window of this size has the radix that takes the fewest terms.
RowPass last_pass_for(int size) {
  if (size <= kMostTermsInAPass) return {0, 0, size};
  int radix = 4;
  for (const int other : {5, 3})
    radix = other + size % other < radix + size % radix ? other : radix;
  return {radix, size / radix, size % radix};
}

}  // namespace

bool RowWalker::suits(const RowJob& job, const WindowBounds& window, const Plan& plan) {
  if (window.size() > kLongestRowWindow || plan.kept.faster_than(plan.along[0], kInput) >= 0 ||
      complete_windows(window, plan.along[0].size).size() < max(kFewestRowResults, window.size()))
    return false;
  int terms = 0;
  for (RowPass pass{0, int(window.size()), 0}; pass.steps > 0; terms += pass.states + pass.elements)
    pass = last_pass_for(pass.steps);
  return terms * job.state_bytes <= kTermsOfATransposition * size_of(job.dtype);
}

RowWalker::RowWalker(const RowJob& job, const Screen& screen, const WindowBounds& window,
                     const Plan& plan)
    : job_(job),
      screen_(screen),
      window_(window),
      plan_(plan),
      most_results_(kRowPieceBytes / job.state_bytes) {
  RowPass* first = std::end(passes_);
  for (int size = int(window.size()); size > 0; size = first->steps) *--first = last_pass_for(size);
  piece_.passes = {first, std::end(passes_)};
  piece_.pitch = round_up(most_results_ + window.size(), width_of<Floats>);
}

void RowWalker::reserve(BumpAllocator& allocator) {
  const int64_t bytes = piece_.pitch * size_of(job_.dtype);
  piece_.states = allocator.take(2 * piece_.pitch * job_.state_bytes);
  input_ = {job_.dtype, allocator.take(bytes)}, result_ = {job_.dtype, allocator.take(bytes)};
}

bool RowWalker::walk(const WindowSpan& span, StepRange results, char (*room)[kMostStreamed]) {
  Axis rows = span.lines.inner;
  if (span.stretch > 0) results.end += (std::exchange(rows.size, 1) - 1) * span.stretch;
  const int64_t count = results.size(), pieces = ceil_div(count, most_results_);
  if (count < 2 * width_of<Floats>) return false;
  Offsets row = span.lines.corner;
  for (int64_t r = 0; r < rows.size; ++r, row.advance(rows.stride, 1)) {
    for (int64_t p = 0; p < pieces; ++p) {
      const auto edge = [&](int64_t k) { return results.begin + count * k / pieces; };
      if (!take(row, {edge(p), edge(p + 1)}, room)) return false;
    }
  }
  return true;
}

bool RowWalker::take(const Offsets& row, StepRange results, char (*room)[kMostStreamed]) {
  const auto as_lanes = [&](int64_t first, int64_t count) {
    Box box{row, kUnitAxis, kUnitAxis, {count, plan_.along[0].stride}};
    box.corner.advance(box.inner.stride, first);
    return box;
  };
  const Box covered = as_lanes(results.begin + window_.first, results.size() + window_.size() - 1);
  piece_.elements = input_.read(View::of(plan_, kInput, covered), covered).data;
  const Strip strip{const_cast<void*>(piece_.elements), covered.lanes(), 0};
  if (!passes(screen_, job_.dtype, strip, {0, 1}, covered.lanes())) return false;

  const Box box = as_lanes(results.begin, results.size());
  const View to = View::of(plan_, kResult, box);
  const bool streams = room && can_stream(to, box);
  piece_.results = streams ? result_.buffer : result_.target(to, box).data;
  piece_.count = results.size(), piece_.lead = covered.lanes() * size_of(job_.dtype);
  job_.run(job_.accumulator, piece_);
  streams ? stream(to, {{result_.buffer, job_.dtype}, 0, 0, 1}, box, *room, nullptr)
          : result_.commit(to, box);
  return true;
}

}  // namespace dimwise::DIMWISE_TARGET
