#include "glue/autograd/sweep.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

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
      planner.read(input_slot(int(k)), piece_.inputs[k]);
  }
  void read_slices(Planner& planner) const override {
    if (starts_line_ && piece_.initial.defined())
      planner.read_per_slice(RecurrenceCall::kInitial, piece_.initial);
  }
  void launch(Plan& plan, Device& device) const override {
    plan.keeps_lines_whole = plan.kept.count() >= kFewestLines;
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

void Carry::scan(const PieceScan& piece, at::TensorList results) const {
  const ScanOfPiece scan(*call_, line_, piece, !state_.defined());
  // None of these scans looks at the state after its piece.
  state_.defined() ? scan.finish(at::cat({state_, state_}, -1), results) : scan.run(results);
}

void Carry::move_past(const PieceScan& piece) {
  const ScanOfPiece scan(*call_, line_, piece, !state_.defined());
  at::DimVector sizes(piece.inputs[0].sizes());
  sizes[line_.dim] = 1;
  sizes.push_back(scan.words_in_a_state());
  const Tensor after = at::zeros(sizes, piece.inputs[0].options().dtype(at::kLong));
  scan.summarise(after);
  if (state_.defined()) scan.merge(at::stack({state_, after}), after);
  state_ = after;
}

void Sweep::run(const Arguments& call, const Line& line, const Pieces& pieces,
                at::ScalarType widest) const {
  Results buffers;
  for (int k = 0; k < found_count; ++k) buffers.push_back(pieces.buffer(widest));

  pieces.for_runs([&](c10::ArrayRef<Piece> run) {
    const auto in_order = [&](size_t i) -> const Piece& {
      return run[line.reverse ? run.size() - 1 - i : i];
    };
    std::vector<Carry> before(run.size(), Carry(call, line));
    for (size_t i = 1; forward && i < run.size(); ++i) {
      before[i] = before[i - 1];
      before[i].move_past(forward(in_order(i - 1)));
    }
    Carry back(call, line.opposite());
    for (size_t i = run.size(); i-- > 0;) {
      const Piece& piece = in_order(i);
      Results found;
      for (const Tensor& buffer : buffers) found.push_back(room_for(piece, buffer));
      if (forward) before[i].scan(forward(piece), found);
      const Transposed operands = transposed(piece, found);
      const PieceScan scan = transposed_recurrence(operands);
      back.scan(scan, operands.result);
      if (i > 0) back.move_past(scan);
      if (finish) finish(piece, operands);
    }
  });
}

}  // namespace dimwise
