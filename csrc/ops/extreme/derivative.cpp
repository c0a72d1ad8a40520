// The autograd formulas of minima and maxima, whole and running. Each takes a recorded call with
// gradients or tangents, and does its work through the ops in adjoint.cpp.
#include "ops/extreme/derivative.h"

#include "glue/autograd/scans.h"
#include "glue/autograd/stored.h"

namespace dimwise {
namespace {

template <bool IsMax>
Results saving_extreme(const Arguments& call) {
  return invoke("_saving_extreme", {call["self"], call["dim"], call["keepdim"], call["weights"],
                                    IsMax, call.skips_nan()});
}

Results saving_aminmax(const Arguments& call) {
  return invoke("_saving_aminmax", call.values().vec());
}

// The call's results are one extreme, or the minimum and the maximum. Two statistics follow for
// each: the extreme again, and its number of ties.
ByArgument extremes_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const size_t count = grads.size() / 3;
  Stack arguments{self_for_gradient(call),
                  {},
                  {},
                  slices.dims(),
                  call["weights"],
                  call.skips_nan(),
                  {},
                  {},
                  {},
                  {}};
  for (size_t k = 0; k < count; ++k) {
    const size_t side = call.flag("is_max") ? 1 : k;
    if (!grads[k].defined()) continue;
    arguments[1 + side] = slices.spread(grads[k]);
    if (is_being_traced()) continue;  // The adjoint op then finds the extreme again.
    for (const size_t j : {0, 1})
      arguments[6 + 2 * side + j] = slices.spread(call.results[count + 2 * k + j]);
  }
  return {{"self", adjoint("_ties_adjoint", std::move(arguments))}};
}

Formula extremes_formula(const std::vector<size_t>& statistics) {
  return {extremes_backward,
          forward_by_transposing<extremes_backward>,
          {{"self"}, {"weights"}},
          statistics,
          statistics};
}

ByArgument indexed_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  return {{"self", adjoint("_placed", {slices.spread(grads[0]).expand_symint(call.sizes()),
                                       slices.spread(call.results[1]), slices.dims()})}};
}

// Gathers the tangent at each index. An index counts through the reduced dims, so those are moved
// last and flattened.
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

// The tangent of a result is the element's own where that takes the lead, and otherwise the tangent
// of the previous result.
Results cumextreme_forward(const Record& call, const ByArgument& tangents) {
  const Tensor leads = call.results[1].eq(Line(call, call.rank()).positions(call.results[1]));
  return linearised_forward({leads.logical_not(), leads}, call, tangents);
}

}  // namespace

Formula indexed_formula() { return {indexed_backward, indexed_forward, {}, {1}}; }

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate(library, {"argmax", "argmin", "nanargmax", "nanargmin"}, {});

  save_to_differentiate(library, {"amax", "nanmax"}, saving_extreme<true>);
  save_to_differentiate(library, {"amin", "nanmin"}, saving_extreme<false>);
  save_to_differentiate(library, {"aminmax"}, saving_aminmax);
  differentiate(library, {"_saving_extreme"}, extremes_formula({1, 2}));
  differentiate(library, {"_saving_aminmax"}, extremes_formula({2, 3, 4, 5}));
  differentiate(library, {"max.dim", "min.dim"}, indexed_formula());
  differentiate(library, {"cummax", "cummin"}, {cumextreme_backward, cumextreme_forward, {}, {1}});
}

}  // namespace dimwise
