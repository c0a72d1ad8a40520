// The gradient of one of linear_recurrence's arguments, summed to its shape.
#include "glue/autograd/adjoint.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>

#include "glue/autograd/sweep.h"
#include "ops/recurrence/derivative.h"

namespace dimwise {
namespace {

// self is the gradient of the result, and the others have its rank. Only that of `a` reads the
// values of `b` and `initial`.
class RecurrenceGradient final : public Adjoint {
 public:
  explicit RecurrenceGradient(const Arguments& arguments) : Adjoint(arguments) {
    const int64_t of = arguments.integer("of");
    TORCH_CHECK(
        of == kOfA || of == kOfB || (of == kOfInitial && arguments.tensor("initial").defined()),
        meta.op, "(): of must be 0 for a, 1 for b, or 2 for a given initial, but is ", of);
    add_gradient_of(wanted(arguments));
  }

  static Tensor expand(const Arguments& call) {
    const Tensor grad = wide(call.self()), &a = call.tensor("a");
    const Line line(call, grad.dim());
    const int64_t of = call.integer("of");
    const Tensor scale = of == kOfA   ? previous_states(call, line)
                         : of == kOfB ? at::ones({}, grad.options())
                                      : at::where(line.is_first(grad), a, 0);
    Tensor terms = line.adjoint(a, grad, scale);
    if (of == kOfInitial) terms = dimwise::sum(terms, line.dim, true);
    return at::sum_to(terms, with_rank(wanted(call), grad.dim()).sym_sizes());
  }

  void run(at::TensorList results) const override {
    if (self().numel() == 0) return void(results[0].zero_());
    const Tensor grad = with_rank(self(), 1), &a = call.tensor("a"), &b = call.tensor("b");
    const Line line(call, grad.dim());
    const int64_t of = call.integer("of");
    const bool is_complex = std::ranges::any_of(meta.inputs, &Tensor::is_complex);
    const at::ScalarType widest = is_complex ? at::kComplexDouble : at::kDouble;
    if (of == kOfInitial) results[0].zero_();
    const GradientInPieces gradient(results[0], grad, widest);
    const bool is_direct = !gradient.is_summed() && of != kOfInitial;
    const Tensor terms = is_direct ? Tensor() : Pieces(grad, line.dim).buffer(widest);
    const Tensor one = at::ones({}, grad.options().dtype(widest));

    Sweep sweep;
    if (of == kOfA) {
      sweep.found_count = 1;
      sweep.forward = [&](const Piece& piece) {
        return PieceScan{launching(RecurrenceCall{to_dtype(widest), to_dtype(widest), true}),
                         {piece.of(b).expand(piece.sizes), piece.of(a)},
                         piece.of(call.tensor("initial"))};
      };
    }
    sweep.transposed = [&](const Piece& piece, const Results& found) {
      const Tensor scale = of == kOfA ? found[0] : of == kOfB ? one : piece.of(a);
      return Sweep::Transposed{piece.of(a), piece.of(grad), scale,
                               is_direct ? piece.of(results[0]) : room_for(piece, terms)};
    };
    sweep.finish = [&](const Piece& piece, const Sweep::Transposed& done) {
      if (is_direct) return;
      if (of != kOfInitial) return gradient.add(piece, done.result);
      const int64_t first = (line.reverse ? grad.size(line.dim) - 1 : 0) - piece.origin[line.dim];
      if (0 <= first && first < piece.sizes[line.dim] && line.starts_here(grad.size(line.dim)))
        gradient.add(piece, done.result.narrow(line.dim, first, 1));
    };
    sweep.run(call, line, grad, widest);
    gradient.finish();
    if (of == kOfInitial) add_other_parts(results[0], line.dim);
  }

 private:
  static const Tensor& wanted(const Arguments& call) {
    return call.tensor(kRecurrenceArguments[call.integer("of")]);
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<RecurrenceGradient>(
      library, "_recurrence_gradient",
      "Tensor self, Tensor a, Tensor b, Tensor? initial, int dim, bool reverse, int of");
}

}  // namespace dimwise
