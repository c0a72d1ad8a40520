// The adjoint ops of linear_recurrence. They take the gradient of its result, and give the
// gradients of a, b and the initial value, each summed to its argument's shape.
//
// With g the incoming gradient, the gradient that reaches h[t] is s[t] = g[t] + a[t+1] s[t+1]. Then
// b[t] gets s[t], a[t] gets s[t] h[t-1], and the initial value gets s[0] a[0]. Complex factors are
// conjugated.
#include "glue/autograd/adjoint.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>

#include "glue/autograd/sweep.h"
#include "ops/recurrence/derivative.h"

namespace dimwise {
namespace {

// self is the gradient of the result, and the other tensors have its rank. Only the gradient of `a`
// reads the values of `b` and `initial`. This class serves two ops. _recurrence_gradient gives the
// one gradient that `of` names. _recurrence_gradients gives all three, with an empty tensor for
// each that is not wanted.
class RecurrenceGradient final : public Adjoint {
 public:
  explicit RecurrenceGradient(const Arguments& arguments) : Adjoint(arguments) {
    for (const int64_t of : gradients_of(arguments)) {
      if (!is_wanted(arguments, of)) {
        meta.results.push_back({no_sizes(arguments), self().scalar_type()});
        continue;
      }
      TORCH_CHECK(
          of == kOfA || of == kOfB || (of == kOfInitial && arguments.tensor("initial").defined()),
          meta.op, "(): of must be 0 for a, 1 for b, or 2 for a given initial, but is ", of);
      add_gradient_of(argument(arguments, of));
    }
  }

  static Results expand(const Arguments& call) {
    Results results;
    for (const int64_t of : gradients_of(call)) {
      results.push_back(is_wanted(call, of) ? expand_one(call, of)
                                            : call.self().new_zeros_symint(no_sizes(call)));
    }
    return results;
  }

  void run(at::TensorList results) const override {
    Tensor gradients[3];
    for (size_t i = 0; const int64_t of : gradients_of(call)) {
      const Tensor& result = results[i++];
      if (!is_wanted(call, of)) continue;
      if (self().numel() == 0) {
        result.zero_();
      } else if (has_fused_adjoint(self())) {
        gradients[of] = with_rank(result, 1);
      } else {
        run_in_pieces(of, result);
      }
    }
    if (std::ranges::any_of(gradients, &Tensor::defined))
      run_fused(gradients[kOfA], gradients[kOfB], gradients[kOfInitial]);
  }

 private:
  static at::DimVector gradients_of(const Arguments& call) {
    if (call["of"].isNone()) return {kOfA, kOfB, kOfInitial};
    return {call.integer("of")};
  }
  static bool is_wanted(const Arguments& call, int64_t of) {
    constexpr const char* kFlags[] = {"of_a", "of_b", "of_initial"};
    return !call["of"].isNone() || call.flag(kFlags[of]);
  }
  static const Tensor& argument(const Arguments& call, int64_t of) {
    return call.tensor(kRecurrenceArguments[of]);
  }
  // Returns the sizes of a gradient that is not wanted. It is empty along the dim, and keeps self's
  // other dims so that vmap can find its batch dim.
  static at::SymDimVector no_sizes(const Arguments& call) {
    at::SymDimVector sizes(with_rank(call.self(), 1).sym_sizes());
    sizes[Line(call, call.self().dim()).dim] = 0;
    return sizes;
  }

  static Tensor expand_one(const Arguments& call, int64_t of) {
    const Tensor grad = wide(call.self()), &a = call.tensor("a");
    const Line line(call, grad.dim());
    const Tensor scale = of == kOfA   ? previous_states(call, line)
                         : of == kOfB ? at::ones({}, grad.options())
                                      : at::where(line.is_first(grad), a, 0);
    Tensor terms = line.adjoint(a, grad, scale);
    if (of == kOfInitial) terms = dimwise::sum(terms, line.dim, true);
    return at::sum_to(terms, with_rank(argument(call, of), grad.dim()).sym_sizes());
  }

  // The kernel can sum only one broadcast gradient, so a call that needs two runs it twice.
  void run_fused(const Tensor& of_a, const Tensor& of_b, const Tensor& of_initial) const {
    const Tensor grad = with_rank(self(), 1), &a = call.tensor("a"), &b = call.tensor("b"),
                 &initial = call.tensor("initial");
    const Line line(call, grad.dim());
    const bool sums_b = of_b.defined() && of_b.numel() < grad.numel();
    if (sums_b && of_a.defined()) {
      run_fused(of_a, {}, of_initial);
      return run_fused({}, of_b, {});
    }
    FusedAdjoint fused{.values = of_a.defined()              ? b.expand(grad.sizes())
                                 : of_b.defined() && !sums_b ? of_b
                                                             : grad,
                       .paired = a,
                       .grad = grad,
                       .gradient = sums_b ? Tensor() : of_b,
                       .paired_gradient = sums_b ? of_b : of_a,
                       .initial_gradient = of_initial};
    if (of_a.defined()) {
      if (initial.defined()) fused.checkpoints = with_rank(initial, grad.dim());
      fused.find_checkpoints(call, line, "_saving_recurrence");
    }
    const bool is_complex = std::ranges::any_of(meta.inputs, &Tensor::is_complex);
    const at::ScalarType widest = is_complex ? at::kComplexDouble : at::kDouble;
    RecurrenceGradientsCall kernel{
        is_complex ? to_dtype(widest) : element_for({grad, fused.values, fused.gradient}),
        element_for({a}),
        of_a.defined(),
        {}};
    if (of_initial.defined()) {
      if (of_initial.numel() * grad.size(line.dim) < grad.numel())
        fused.initial_gradient = grad.new_empty(grad.narrow(line.dim, 0, 1).sizes(), widest);
      kernel.options.initial_gradient =
          operand_of(fused.initial_gradient, fused.initial_gradient.mutable_data_ptr());
    }
    fused.run(line, launching(kernel));
    if (fused.initial_gradient.is_same(of_initial)) return;
    DimMask summed;
    for (const int64_t d : dims_summed(fused.initial_gradient, of_initial)) summed.set(d);
    Planner planner(fused.initial_gradient, summed);
    planner.write(of_initial);
    Device(grad).run(SumCall{to_dtype(widest)}, planner.finish());
  }

  void run_in_pieces(int64_t of, const Tensor& result) const {
    const Tensor grad = with_rank(self(), 1), &a = call.tensor("a"), &b = call.tensor("b");
    const Line line(call, grad.dim());
    const bool is_complex = std::ranges::any_of(meta.inputs, &Tensor::is_complex);
    const at::ScalarType widest = is_complex ? at::kComplexDouble : at::kDouble;
    if (of == kOfInitial) result.zero_();
    const GradientInPieces gradient(result, grad, widest);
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
                               is_direct ? piece.of(result) : buffer_view(piece, terms)};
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
    if (of == kOfInitial) add_other_parts(result, line.dim);
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<RecurrenceGradient>(
      library, "_recurrence_gradient",
      "Tensor self, Tensor a, Tensor b, Tensor? initial, int dim, bool reverse, int of");
  define_adjoint<RecurrenceGradient>(
      library,
      {.name = "_recurrence_gradients",
       .arguments = "Tensor self, Tensor a, Tensor b, Tensor? initial, int dim, bool reverse, "
                    "bool of_a, bool of_b, bool of_initial, Tensor? checkpoints",
       .extent = Extent::Adjoint,
       .results = {"grad_a", "grad_b", "grad_initial"}});
}

}  // namespace dimwise
