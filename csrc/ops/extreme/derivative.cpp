// Derivatives of minima and maxima, and of running ones.
#include "ops/extreme/derivative.h"

#include "glue/autograd/scans.h"

namespace dimwise {
namespace {

// The results are the maximum, or else the minimum and perhaps the maximum.
template <bool IsMax>
ByArgument extremes_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const Tensor of_min = IsMax ? Tensor() : grads[0];
  const Tensor of_max = IsMax || grads.size() > 1 ? grads.back() : Tensor();
  return {{"self", adjoint("_ties_adjoint",
                           {self_for_gradient(call), slices.spread(of_min), slices.spread(of_max),
                            slices.dims(), call["weights"], call.skips_nan()})}};
}

template <bool IsMax>
Formula extremes_formula() {
  return {extremes_backward<IsMax>,
          forward_by_transposing<extremes_backward<IsMax>>,
          {{"self"}, {"weights"}}};
}

ByArgument indexed_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  return {{"self", adjoint("_placed", {slices.spread(grads[0]).expand_symint(call.sizes()),
                                       slices.spread(call.results[1]), slices.dims()})}};
}

// An index counts along the reduced dims, once they are last and flattened.
Results indexed_forward(const Record& call, const ByArgument& tangents) {
  const at::DimVector reduced(Slices(call).dims());
  at::DimVector order;
  at::SymDimVector flat;
  for (int64_t d = 0; d < call.rank(); ++d) {
    if (std::ranges::count(reduced, d) > 0) continue;
    order.push_back(d);
    flat.push_back(call.sizes()[d]);
  }
  order.append(reduced);
  flat.emplace_back(1);
  const Tensor &indices = call.results[1], one_each = indices.reshape_symint(flat);
  for (const int64_t d : reduced) flat.back() *= call.sizes()[d];
  const Tensor rows = tangents["self"].permute(order).reshape_symint(flat);
  return {rows.gather(-1, one_each).reshape_symint(indices.sym_sizes())};
}

ByArgument cumextreme_backward(const Record& call, const Results& grads) {
  return {{"self", adjoint("_cumextreme_adjoint",
                           {grads[0], call.results[1], call["dim"], call["reverse"]})}};
}

// The element that takes the lead replaces the earlier tangent by its own.
Results cumextreme_forward(const Record& call, const ByArgument& tangents) {
  const Tensor leads = call.results[1].eq(Line(call, call.rank()).positions(call.results[1]));
  return linearised_forward({leads.logical_not(), leads}, call, tangents);
}

}  // namespace

Formula indexed_formula() { return {indexed_backward, indexed_forward, {}, {1}}; }

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate(library, {"argmax", "argmin", "nanargmax", "nanargmin"}, {});

  differentiate(library, {"amax", "nanmax"}, extremes_formula<true>());
  differentiate(library, {"amin", "nanmin", "aminmax"}, extremes_formula<false>());
  differentiate(library, {"max.dim", "min.dim"}, indexed_formula());
  differentiate(library, {"cummax", "cummin"}, {cumextreme_backward, cumextreme_forward, {}, {1}});
}

}  // namespace dimwise
