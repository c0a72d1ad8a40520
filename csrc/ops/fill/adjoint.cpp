// The adjoint op of ffill and bfill. It takes the input and the results' gradient, and gives each
// value the sum of the gradients of the results that are copies of it.
#include "glue/autograd/sweep.h"
#include "ops/fill/op.h"

namespace dimwise::fill {
namespace {

class FillAdjoint final : public LineAdjoint {
 public:
  explicit FillAdjoint(const Arguments& arguments)
      : LineAdjoint(arguments), limit_(limit_of(arguments)) {}

  static Tensor expand(const Arguments& call) {
    const Line line(call, call.self().dim());
    const auto [a, scale] = linearise(call, line);
    return line.adjoint(a, wide(call.tensor("grad")).expand_symint(call.self().sym_sizes()), scale);
  }

  void run(at::TensorList results) const override {
    const Tensor x = with_rank(self(), 1), grad = call.tensor("grad").expand(x.sizes());
    const Line line(call, x.dim());
    if (has_fused_adjoint(x)) {
      FusedAdjoint fused{.values = x, .grad = grad, .gradient = results[0]};
      if (std::isfinite(limit_)) fused.find_checkpoints(call, line, "_saving_fill");
      return fused.run(line, launching(FillGradientCall{element_for({x, grad}), limit_}));
    }
    if (x.is_cpu() && !std::isfinite(limit_) && !Part::current() && !x.is_complex() &&
        !grad.is_complex()) {
      const FusedAdjoint scan{.values = x, .paired = grad, .gradient = results[0]};
      return scan.run(line.opposite(), launching(GapSumsCall{element_for({x, grad})}));
    }
    Sweep sweep;
    if (std::isfinite(limit_)) {
      sweep.found_count = 1;
      sweep.forward = [&](const Piece& piece) {
        return PieceScan{launching(FillCall{element_for({x}), limit_}), {piece.of(x)}};
      };
    }
    sweep.transposed = [&](const Piece& piece, const Results& filled) {
      const auto [a, scale] = linearised(piece.of(x), filled.empty() ? Tensor() : filled[0]);
      return Sweep::Transposed{a, piece.of(grad), scale, piece.of(results[0])};
    };
    sweep.run(call, line, x, results[0].scalar_type());
  }

 private:
  double limit_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<FillAdjoint>(
      library, "_fill_adjoint",
      "Tensor self, Tensor grad, int dim, bool reverse, int? limit, Tensor? checkpoints=None");
}

}  // namespace dimwise::fill
