// Runs a scan and its transpose over the pieces of a tensor, passing a carry from each to the next.
#include "glue/autograd/sweep.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "glue/call/accumulation.h"
#include "glue/call/map.h"

namespace dimwise {
namespace {

class ScanOfPiece final : public Accumulation {
 public:
  ScanOfPiece(const Arguments& call, const Line& line, const PieceScan& piece, bool starts_line)
      : Accumulation(call, piece.inputs[0]), piece_(piece), starts_line_(starts_line) {
    along.set(line.dim);
    reverse_ = line.reverse;
  }

  void finish(const Tensor& carries, at::TensorList results) const override {
    take_in(Phase::Finish, results, carries);
  }

 private:
  void read_elements(Planner& planner) const override {
    for (size_t k = 1; k < piece_.inputs.size(); ++k)
      planner.read(input_slot(int(k) + (k >= kCarry)), piece_.inputs[k]);
  }
  void read_slices(Planner& planner) const override {
    if (starts_line_ && piece_.initial.defined())
      planner.read_per_slice(RecurrenceCall::kInitial, piece_.initial);
  }
  void launch(Plan& plan, Device& device) const override {
    plan.keeps_lines_whole = !piece_.is_whole && plan.kept.count() >= kFewestLines;
    if (const Part* const part = Part::current()) plan.length = part->length_along(along);
    piece_.launch(plan, device);
  }

  const PieceScan& piece_;
  bool starts_line_;
};

PieceScan transposed_recurrence(const Sweep::Transposed& operands) {
  const auto& [a, grad, scale, result] = operands;
  const DType element = element_for({grad, result, a.is_complex() ? a : Tensor()});
  return {launching(RecurrenceAdjointCall{element, element_for({a})}),
          {grad, a.conj(), scale.conj()}};
}

}  // namespace

void Carry::scan(const PieceScan& piece, at::TensorList results, const Carry* past) const {
  const ScanOfPiece scan(*call_, line_, piece, starts_line_);
  if (!state_.defined()) return scan.run(results);
  scan.finish(at::cat({state_, past ? past->state_ : state_}, -1), results);
}

void Carry::move_past(const PieceScan& piece) {
  const ScanOfPiece scan(*call_, line_, piece, starts_line_);
  const Tensor after = scan.state();
  if (state_.defined()) scan.merge(at::stack({state_, after}), after);
  state_ = after, launch_ = piece.launch, starts_line_ = false;
}

Carry Carry::of(const Piece& piece) const {
  Carry lines = *this;
  lines.state_ = piece.of(state_);
  return lines;
}

void Carry::take_over(const Carry& lines, const Piece& piece, at::IntArrayRef sizes) {
  if (!state_.defined()) {
    std::vector<int64_t> of_states = sizes.vec();
    of_states.push_back(lines.state_.size(-1));
    of_states[line_.dim] = 1;
    state_ = lines.state_.new_empty(of_states), launch_ = lines.launch_;
  }
  piece.of(state_).copy_(lines.state_);
}

std::pair<Carry, Carry> Carry::among_parts() const {
  const Part& part = *Part::current();
  Tensor states = part.gather({line_.dim}, state_);
  int64_t before = part.place[line_.dim];
  if (line_.reverse) states = states.flip(0), before = states.size(0) - 1 - before;
  const auto past_first = [&](int64_t parts) {
    Carry carry = *this;
    carry.starts_line_ = parts == 0;
    carry.state_ = parts == 0 ? Tensor() : state_.clone();
    if (parts > 0)
      ScanOfPiece(*call_, line_, {launch_, {state_}}, false)
          .merge(states.narrow(0, 0, parts), carry.state_);
    return carry;
  };
  return {past_first(before), past_first(before + 1)};
}

void scan_lines(const Arguments& call, const Line& line, const PieceScan& scan,
                at::TensorList results) {
  Carry own(call, line, with_rank(scan.inputs[0], 1).size(line.dim));
  if (!Part::current()) return own.scan(scan, results);
  own.move_past(scan);
  const auto [into, past] = own.among_parts();
  into.scan(scan, results, &past);
}

Tensor one_step_later(const Line& line, Piece piece, const Tensor& x, const Tensor& beyond) {
  const int64_t dim = line.dim, steps = piece.sizes[dim];
  const int64_t first = piece.origin[dim] + (line.reverse ? -1 : 1);
  piece.origin[dim] = 0, piece.sizes[dim] = x.size(dim);
  const Tensor lines = piece.of(x), end = piece.of(beyond);
  if (first < 0) return at::cat({end, lines.narrow(dim, 0, steps - 1)}, dim);
  if (first + steps > x.size(dim)) return at::cat({lines.narrow(dim, first, steps - 1), end}, dim);
  return lines.narrow(dim, first, steps);
}

void Sweep::run(const Arguments& call, const Line& line, const Tensor& whole,
                at::ScalarType widest) const {
  using Run = c10::ArrayRef<Piece>;
  const Pieces pieces(whole, line.dim);
  Results buffers;
  for (int k = 0; k < found_count; ++k) buffers.push_back(pieces.buffer(widest));
  const int64_t steps = whole.size(line.dim);
  Carry into_front(call, line, steps), into_back(call, line.opposite(), steps);

  const auto in_order = [&](Run run, size_t i) -> const Piece& {
    return run[line.reverse ? run.size() - 1 - i : i];
  };
  const auto total_forwards = [&](Run run) {
    Carry front = into_front;
    for (size_t i = 0; i < run.size(); ++i) front.move_past(forward(in_order(run, i)));
    return front;
  };
  // Runs both scans over one run of pieces, and returns the transposed scan's carry. Without
  // `writes` it writes no gradient, and only computes the carry past the whole run.
  const auto sweep = [&](Run run, bool writes) {
    std::vector<Carry> before(run.size(), into_front.of(run[0]));
    for (size_t i = 1; forward && i < run.size(); ++i) {
      before[i] = before[i - 1];
      before[i].move_past(forward(in_order(run, i - 1)));
    }
    Carry back = into_back.of(run[0]);
    for (size_t i = run.size(); i-- > 0;) {
      const Piece& piece = in_order(run, i);
      Results found;
      for (const Tensor& buffer : buffers) found.push_back(buffer_view(piece, buffer));
      if (forward) before[i].scan(forward(piece), found);
      const Transposed operands = transposed(piece, found);
      const PieceScan scan = transposed_recurrence(operands);
      if (writes) back.scan(scan, operands.result);
      if (i > 0 || !writes) back.move_past(scan);
      if (writes && finish) finish(piece, operands);
    }
    return back;
  };
  const auto from_other_parts = [&](Carry& carry, const auto& total) {
    Carry totals = carry;
    pieces.for_runs([&](Run run) { totals.take_over(total(run), run[0], whole.sizes()); });
    carry = totals.among_parts().first;
  };

  if (Part::current()) {
    if (forward) from_other_parts(into_front, total_forwards);
    from_other_parts(into_back, [&](Run run) { return sweep(run, false); });
  }
  pieces.for_runs([&](Run run) { sweep(run, true); });
}

}  // namespace dimwise
