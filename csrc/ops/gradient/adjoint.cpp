// The adjoint ops that give the gradient of `gradient`'s coordinates, from the values and the
// incoming gradient. A GPU has one kernel for that. The CPU sums the differences of the values
// (their rises) over the lines, and does the rest on tensors of the coordinates' size.
#include "glue/autograd/adjoint.h"

#include <ATen/ExpandUtils.h>

#include "glue/autograd/pieces.h"
#include "ops/gradient/grid.h"

namespace dimwise {
namespace {

// For each point, multiplies `grad` by the conjugate of the rise of self over the point's lower or
// upper interval, and sums the products to the shape of `like`.
class Rises final : public Adjoint {
 public:
  explicit Rises(const Arguments& arguments) : Adjoint(arguments) {
    const int64_t dim = meta.maybe_wrap_dim(arguments.integer("dim"));
    add_gradient_of(arguments.tensor("like"));
    TORCH_CHECK(self().dim() > 0, meta.op, "(): input must have a dim");
    const c10::SymInt length = self().sym_size(dim);
    TORCH_SYM_CHECK(length.sym_ge(2) & length.sym_eq(meta.results[0].sizes[dim]), meta.op,
                    "(): input and like must have the same length along dim, of at least 2");
    const bool is_complex = self().is_complex() || arguments.tensor("grad").is_complex();
    meta.results[0].dtype = is_complex ? at::kComplexDouble : at::kDouble;
  }

  static Tensor expand(const Arguments& call) {
    const Tensor& x = call.self();
    const Intervals intervals(x, maybe_wrap_dim(call.name(), call.integer("dim"), x.dim()));
    const Tensor all = intervals.differences(x);
    const Tensor own = call.flag("upper") ? intervals.upper(all) : intervals.lower(all);
    return at::sum_to(times_or_zero(own.conj(), wide(call.tensor("grad"))),
                      with_rank(call.tensor("like"), x.dim()).sym_sizes());
  }

  void run(at::TensorList results) const override {
    const int64_t dim = meta.maybe_wrap_dim(call.integer("dim")), last = self().size(dim) - 1;
    const Tensor grad = call.tensor("grad").expand(self().sizes());
    results[0].zero_();
    // The first point, the inner points and the last point are taken separately. Within each range,
    // consecutive points have consecutive intervals.
    for (const auto& [first, count] :
         {std::pair<int64_t, int64_t>{0, 1}, {1, last - 1}, {last, 1}}) {
      const int64_t lower = std::max<int64_t>(std::min(first - 1, last - 2), 0);
      const int64_t start = call.flag("upper") ? std::min(lower + 1, last - 1) : lower;
      add_up(self().narrow(dim, start, count + 1), dim, grad.narrow(dim, first, count),
             results[0].narrow(dim, first, count));
    }
  }

 private:
  static void add_up(const Tensor& values, int64_t dim, const Tensor& grad, const Tensor& sums) {
    if (grad.numel() == 0) return;
    const Pieces pieces(values.narrow(dim, 0, grad.size(dim)));
    const Tensor buffer = pieces.buffer(Intervals::exact_dtype(values));
    pieces.for_runs([&](c10::ArrayRef<Piece> run) {
      Piece piece = run[0];
      const Tensor own = piece.of(sums), factors = piece.of(grad),
                   rises = buffer_view(piece, buffer);
      const DiffCall differences{to_dtype(rises.scalar_type()), 1, 0, ++piece.sizes[dim]};
      run_diff(differences, piece.of(values), dim, {}, {}, rises);
      const at::DimVector dims = dims_summed(rises, own);
      if (sums.is_complex() || dims.empty()) {
        own.add_(at::sum_to(times_or_zero(wide(rises).conj(), wide(factors)), own.sizes()));
      } else {
        own.add_(dimwise::sum(rises, dims, true, at::kDouble, factors));
      }
    });
  }
};

// self holds the values, and the coordinates broadcast to them.
class CoordinatesAdjoint final : public Adjoint {
 public:
  explicit CoordinatesAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    add_gradient_of(arguments.tensor("coordinates"));
    TORCH_CHECK(self().dim() > 0, meta.op, "(): input must have a dim");
    const int64_t dim = dims_of(call)[0], order = call.integer("edge_order");
    TORCH_CHECK(order == 1 || order == 2, meta.op, "(): edge_order must be 1 or 2");
    const c10::SymInt length = self().sym_size(dim);
    TORCH_SYM_CHECK(
        length.sym_gt(order) & length.sym_eq(meta.results[0].sizes[dim]), meta.op,
        "(): input and coordinates must have the same length along dim, above edge_order");
  }

  static Tensor expand(const Arguments& call) {
    return Grid(call, call.self()).coordinates_gradient(call.self(), call.tensor("grad"));
  }

  void run(at::TensorList results) const override {
    if (self().numel() == 0) return void(results[0].zero_());
    if (self().is_cpu()) return void(results[0].copy_(as_described(call, expand(call))[0]));
    const Tensor &grad = call.tensor("grad"), &coordinates = call.tensor("coordinates");
    Planner planner(self(), along);
    planner.read(CoordinatesGradientCall::kGrad, grad);
    planner.read(CoordinatesGradientCall::kCoordinates, coordinates);
    planner.number_elements(kPositions, self().sizes());
    planner.write(results);
    const CoordinatesGradientCall kernel{element_for({self(), grad, coordinates}),
                                         int(call.integer("edge_order"))};
    Device(self()).run(kernel, planner.finish());
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<Rises>(library, "_rises",
                        "Tensor self, Tensor grad, Tensor like, int dim, bool upper");
  define_adjoint<CoordinatesAdjoint>(
      library, "_coordinates_adjoint",
      "Tensor self, Tensor grad, Tensor coordinates, int dim, int edge_order");
}

}  // namespace dimwise
