// What the derivatives of sums that skip NaN need to know of the input.
#include "glue/autograd/adjoint.h"

#include <ATen/ops/ones.h>

#include "glue/autograd/scans.h"

namespace dimwise {
namespace {

// How many numbers each slice has, or what their weights add up to.
class Numbers final : public Adjoint {
 public:
  explicit Numbers(const Arguments& arguments) : Adjoint(arguments) {
    meta.add_reduced_result(along, true, at::kDouble);
  }

  static Tensor expand(const Arguments& call) {
    const Tensor &x = call.self(), &weights = call.tensor("weights");
    const Tensor counts =
        weights.defined() ? wide(weights) : at::ones({}, x.options().dtype(at::kDouble));
    return dimwise::sum(replaced(counts, x.isnan(), 0), dims_of(call), true);
  }

  void run(at::TensorList results) const override {
    const Tensor& weights = call.tensor("weights");
    const SumCall mean{element_for({self(), weights}), true, weights.defined(), true};
    results[0].copy_(
        reduce_self(mean, {floating_dtype(self().scalar_type()), at::kDouble}, weights)[1]);
  }
};

class NancumsumAdjoint final : public Adjoint {
 public:
  explicit NancumsumAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    meta.add_result_like_self(floating_dtype(self().scalar_type()));
  }

  static Tensor expand(const Arguments& call) {
    const Line back = Line(call, call.self().dim()).opposite();
    const Tensor grad = wide(call.tensor("grad")).expand_symint(call.self().sym_sizes());
    return replaced(dimwise::cumsum(grad, back.dim, {}, back.reverse, call.flag("exclusive")),
                    call.self().isnan(), 0);
  }

  void run(at::TensorList results) const override {
    const Tensor &grad = call.tensor("grad"), &result = results[0];
    const Line line(call, self().dim());
    Planner planner(grad.expand(self().sizes()), line.dim);
    planner.write(result);
    Plan& plan = planner.finish();
    if (!line.reverse) plan.reverse();
    Device(self()).run(CumsumCall{element_for({grad, result}), {call.flag("exclusive")}}, plan);
    // The sums become the weights of a constant 1.
    const Tensor none;
    MapPlan(self(), result, {none, none, {none, 1}, none, {none, 1}}, result)
        .run<MapCall>(MapCall::Affine, true);
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<Numbers>(library, "_numbers", "Tensor self, int[1] dim, Tensor? weights");
  define_adjoint<NancumsumAdjoint>(
      library, "_nancumsum_adjoint",
      "Tensor self, Tensor grad, int dim, bool reverse, bool exclusive");
}

}  // namespace dimwise
