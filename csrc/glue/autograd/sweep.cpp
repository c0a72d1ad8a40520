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

void sweep_pieces(const Arguments& call, const Line& line, const Tensor& whole,
                  c10::ArrayRef<ForwardScan> forwards, size_t backward_count, VisitPiece visit) {
  using Run = c10::ArrayRef<Piece>;
  using Carries = c10::SmallVector<Carry, 2>;
  const Pieces pieces(whole, line.dim);
  Carries fronts(forwards.size(), Carry(call, line, whole.size(line.dim)));
  Carries backs(backward_count, Carry(call, line.opposite(), whole.size(line.dim)));

  const auto in_order = [&](Run run, size_t i) -> const Piece& {
    return run[line.reverse ? run.size() - 1 - i : i];
  };
  const auto for_lines = [](Carries carries, Run run) {
    for (Carry& carry : carries) carry = carry.of(run[0]);
    return carries;
  };
  // Returns the forward carries into a run, and then those after each of its first `count` pieces.
  const auto carries_into = [&](Run run, size_t count) {
    std::vector<Carries> before(count + 1, for_lines(fronts, run));
    for (size_t i = 0; i < count; ++i) {
      before[i + 1] = before[i];
      for (size_t k = 0; k < forwards.size(); ++k)
        before[i + 1][k].move_past(forwards[k](in_order(run, i)));
    }
    return before;
  };
  // Visits one run of pieces. Without `writes`, it returns the backward carries past the whole run.
  const auto sweep = [&](Run run, bool writes) {
    const std::vector<Carries> before = carries_into(run, run.size() - 1);
    Carries own = for_lines(backs, run);
    for (size_t i = run.size(); i-- > 0;) {
      const auto scan_back = [&](size_t k, const PieceScan& scan, const Tensor& result) {
        if (writes) own[k].scan(scan, result);
        if (i > 0 || !writes) own[k].move_past(scan);
      };
      visit(in_order(run, i), before[i], scan_back, writes);
    }
    return own;
  };
  const auto from_other_parts = [&](Carries& carries, const auto& total) {
    Carries totals = carries;
    pieces.for_runs([&](Run run) {
      const Carries own = total(run);
      for (size_t k = 0; k < own.size(); ++k) totals[k].take_over(own[k], run[0], whole.sizes());
    });
    for (size_t k = 0; k < totals.size(); ++k) carries[k] = totals[k].among_parts().first;
  };

  if (Part::current()) {
    from_other_parts(fronts, [&](Run run) { return carries_into(run, run.size()).back(); });
    from_other_parts(backs, [&](Run run) { return sweep(run, false); });
  }
  pieces.for_runs([&](Run run) { sweep(run, true); });
}

void Sweep::run(const Arguments& call, const Line& line, const Tensor& whole,
                at::ScalarType widest) const {
  Results buffers;
  for (int k = 0; k < found_count; ++k) buffers.push_back(Pieces(whole, line.dim).buffer(widest));
  const auto visit = [&](const Piece& piece, c10::ArrayRef<Carry> before, ScanBack scan_back,
                         bool writes) {
    Results found;
    for (const Tensor& buffer : buffers) found.push_back(buffer_view(piece, buffer));
    if (forward) before[0].scan(forward(piece), found);
    const Transposed operands = transposed(piece, found);
    scan_back(0, transposed_recurrence(operands), operands.result);
    if (writes && finish) finish(piece, operands);
  };
  sweep_pieces(call, line, whole, c10::ArrayRef(&forward, forward ? 1 : 0), 1, visit);
}

}  // namespace dimwise
