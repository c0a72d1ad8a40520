// The derivative formulas and decompositions of rolling, expanding and ewm. Backward calls the
// adjoint op in adjoint.cpp. Everything else runs on whole tensors, as doubling.h describes.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/zeros_like.h>

#include "glue/autograd/adjoint.h"
#include "ops/moving/doubling.h"

namespace dimwise::moving {
namespace {

using traced::Lanes;

// A call's operands in float64, expanded to their joint shape, which is given at least one dim.
class Operands {
 public:
  Operands(const Arguments& call, const Tensor& first, at::SymIntArrayRef sizes)
      : sizes_(sizes),
        settings_(call),
        dim_(maybe_wrap_dim(call.name(), call.integer("dim"), std::ssize(sizes))) {
    const Tensor& other = call.tensor("other");
    x.value = spread(first), y.value = spread(other);
    const auto is_double = [](const Tensor& each) {
      return each.defined() && each.dtype() == at::kDouble;
    };
    settings_.spec.dtype = is_double(first) || is_double(other) ? DType::Double : DType::Float;
    if (settings_.compares_long_integers(first)) integers_ = with_rank(first, 1);
  }

  Tensor spread(const Tensor& tensor) const {
    return tensor.defined() ? with_rank(wide(tensor).expand_symint(sizes_), 1) : tensor;
  }
  Tensor shaped(const Tensor& tensor) const { return sizes_.empty() ? tensor.squeeze(0) : tensor; }
  Lanes results() const {
    const traced::Doubling doubling(settings_, x.value, dim_);
    return integers_.defined() ? doubling.indices(integers_) : doubling.results(x, y);
  }

  Lanes x, y;

 private:
  at::SymDimVector sizes_;
  Settings settings_;
  int64_t dim_;
  Tensor integers_;  // The input, if float64 would round it.
};

ByArgument backward(const Record& call, const Results& grads) {
  const StatisticRow& row = extents::statistic_of(call);
  return gradients_of_pair(call, [&](const Tensor& own, const Tensor& partner, bool is_other) {
    const Statistic statistic = is_other ? row.inputs.swapped : row.statistic;
    return adjoint(
        "_moving_adjoint",
        {grads[0], own, partner, int64_t(statistic), call["dim"], call["window"], call["alpha"],
         call["min_periods"], call.flag("center"), call.flag("adjust"), call.flag("ignore_na"),
         call["skipna"], call.real("correction"), call.flag("bias")});
  });
}

Results forward(const Record& call, const ByArgument& tangents) {
  Operands operands(call, call.self(), call.sizes());
  operands.x.tangent = operands.spread(tangents["self"]);
  operands.y.tangent = operands.spread(tangents["other"]);
  return {operands.shaped(operands.results().tangent)};
}

}  // namespace

Formula formula() { return {backward, forward, {{"self"}, {"other"}}}; }

Results decomposition(const Arguments& call) {
  const ResultSpec spec = meta_function_of(call.op())(call)->meta.results[0];
  const Operands operands(call, call.self(), spec.sizes);
  return {operands.shaped(operands.results().value).to(spec.dtype).contiguous()};
}

Tensor expanded_gradient(const Arguments& adjoint) {
  const Tensor &grad = adjoint.self(), own = with_rank(adjoint.tensor("own"), grad.dim());
  traced::Tape tape;
  Operands operands(adjoint, own, grad.sym_sizes());
  operands.x.tape = &tape;
  const Lanes results = operands.results();
  const Tensor terms = results.tape
                           ? operands.shaped(tape.gradient(results.place, operands.spread(grad)))
                           : at::zeros_like(grad);
  return at::sum_to(terms, own.sym_sizes());
}

}  // namespace dimwise::moving
