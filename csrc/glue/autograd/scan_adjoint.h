// The adjoint op of a scan whose tangent obeys a linear recurrence, as scans.h describes. It takes
// the scan's input and the gradient of its result, and gives the gradient of the input.
#pragma once

#include "glue/autograd/checkpoints.h"
#include "glue/autograd/sweep.h"

namespace dimwise {

// `Family` must have these members:
//
//   linearise(call, line)     the recurrence's coefficients, computed with other ops
//   kFound                    how many values the coefficients need from the forward scan
//   scan(x)                   the kernel that finds those values for a piece
//   linearised(x, found)      the recurrence's coefficients, from those values
//   kAdjoint                  the name of the adjoint op
//   GradientCall              the one kernel that a GPU runs instead
//   kCheckpointed, kNumbers   the op that saves checkpoints, and the number of values in each
template <class Family>
class ScanAdjoint final : public LineAdjoint {
 public:
  using LineAdjoint::LineAdjoint;

  static Tensor expand(const Arguments& call) {
    const Line line(call, call.self().dim());
    const auto [a, scale] = Family::linearise(call, line);
    const Tensor grad = wide(call.tensor("grad")).expand_symint(call.self().sym_sizes());
    return without_skipped(
        call,
        line.adjoint(a, call.flag("exclusive") ? line.opposite().delayed(grad) : grad, scale));
  }

  void run(at::TensorList results) const override {
    const Line line(call, self().dim());
    Tensor x = with_rank(self(), 1), result = with_rank(results[0], 1);
    Tensor grad = call.tensor("grad").expand(x.sizes()), beyond;
    if (has_fused_adjoint(x)) {
      FusedAdjoint fused{.values = x, .grad = grad, .gradient = result};
      fused.find_checkpoints(call, line, Family::kCheckpointed, Family::kNumbers);
      ScanAdjointOptions options{call.flag("exclusive"), call.skips_nan()};
      if (const OptionalDtype dtype = narrowing_dtype(call)) options.rounds_to = to_dtype(*dtype);
      return fused.run(line,
                       launching(typename Family::GradientCall{element_for({x, grad}), options}));
    }
    // An exclusive scan is an inclusive scan of all but the last element, shifted by one step.
    if (call.flag("exclusive") && Part::current()) {
      beyond = line.step_after(grad);
    } else if (call.flag("exclusive")) {
      const int64_t steps = x.size(line.dim) - 1, early = line.reverse ? 1 : 0;
      result.select(line.dim, line.reverse ? 0 : steps).zero_();
      if (steps == 0) return;
      x = x.narrow(line.dim, early, steps), result = result.narrow(line.dim, early, steps);
      grad = grad.narrow(line.dim, 1 - early, steps);
    }
    const auto grad_for = [&](const Piece& piece) {
      return beyond.defined() ? one_step_later(line, piece, grad, beyond) : piece.of(grad);
    };

    const auto elements = [&](const Piece& piece) {
      const Tensor own = as_narrowed(call, piece.of(x));
      return call.skips_nan() ? replaced(own, own.isnan(), 1) : own;
    };
    Sweep sweep{.forward = [&](const Piece& piece) { return Family::scan(elements(piece)); },
                .found_count = Family::kFound,
                .transposed =
                    [&](const Piece& piece, const Results& found) {
                      const auto [a, scale] = Family::linearised(elements(piece), found);
                      return Sweep::Transposed{a, grad_for(piece), scale, piece.of(result)};
                    }};
    if (call.skips_nan()) {
      sweep.finish = [&](const Piece& piece, const Sweep::Transposed& done) {
        done.result.masked_fill_(piece.of(x).isnan(), 0);
      };
    }
    sweep.run(call, line, x, widest_dtype(x.scalar_type()));
  }
};

// Defines the family's adjoint op, and gives derivatives to its scans and to their saving op.
template <class Family>
void differentiate_linearised(torch::Library& library, Names ops) {
  define_adjoint<ScanAdjoint<Family>>(
      library, Family::kAdjoint,
      "Tensor self, Tensor grad, int dim, bool reverse, bool exclusive, bool skip_nan, "
      "ScalarType? dtype=None, Tensor? checkpoints=None");
  const auto backward = [](const Record& call, const Results& grads) -> ByArgument {
    return {{"self",
             adjoint(Family::kAdjoint, {self_for_gradient(call), grads[0], call["dim"],
                                        call["reverse"], call.flag("exclusive"), call.skips_nan(),
                                        narrowing_dtype(call), checkpoints_of(call)})}};
  };
  const auto forward = [](const Record& call, const ByArgument& tangents) {
    return linearised_forward(Family::linearise(call, Line(call, call.rank())), call, tangents);
  };
  differentiate_scans(library, ops, {backward, forward, {{"self"}}}, Family::kCheckpointed);
}

}  // namespace dimwise
