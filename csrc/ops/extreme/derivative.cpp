// The autograd formulas of minima and maxima, whole and running. Each takes a recorded call with
// gradients or tangents, and does its work through the ops in adjoint.cpp.
#include "ops/extreme/derivative.h"

#include "glue/autograd/scans.h"
#include "glue/autograd/stored.h"

namespace dimwise {
namespace {

// The call's results are one extreme, or the minimum and the maximum. Two statistics follow for
// each: the extreme again, and its number of ties.
ByArgument extremes_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const size_t count = grads.size() / 3;
  NamedValues given{{"self", self_for_gradient(call)}, {"dim", slices.dims()}};
  constexpr const char* kNames[][3] = {{"of_min", "low", "low_ties"},
                                       {"of_max", "high", "high_ties"}};
  for (size_t k = 0; k < count; ++k) {
    if (!grads[k].defined()) continue;
    const auto& [grad, extreme, ties] = kNames[call.flag("is_max") ? 1 : k];
    given.push_back({grad, slices.spread(grads[k])});
    if (is_being_traced()) continue;  // The adjoint op then finds the extreme again.
    given.push_back({extreme, slices.spread(call.results[count + 2 * k])});
    given.push_back({ties, slices.spread(call.results[count + 2 * k + 1])});
  }
  return {{"self", adjoint_of(call, "_ties_adjoint", given)}};
}

Formula extremes_formula(const std::vector<size_t>& statistics) {
  return {
      extremes_backward, forward_by_transposing, {{"self"}, {"weights"}}, statistics, statistics};
}

ByArgument indexed_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  return {{"self", adjoint("_placed", {slices.spread(grads[0]).expand_symint(call.sizes()),
                                       slices.spread(call.results[1]), slices.dims()})}};
}

// Gathers the tangent at each index. An index counts through the reduced dims, so those are moved
// last and flattened.
Results indexed_forward(const Record& call, const ByArgument& tangents) {
  const DimMask along = call.reduced_dims(call.rank());
  const at::DimVector reduced = dims_in(along, call.rank());
  at::DimVector order = dims_in(~along, call.rank());
  order.append(reduced);
  at::SymDimVector flat = shape_from_dim_mask(call.sizes(), along, false);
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

  save_to_differentiate(library, {"amax", "nanmax"},
                        passing_to("_saving_extreme", {{"is_max", true}}));
  save_to_differentiate(library, {"amin", "nanmin"}, passing_to("_saving_extreme"));
  save_to_differentiate(library, {"aminmax"}, passing_to("_saving_aminmax"));
  differentiate(library, {"_saving_extreme"}, extremes_formula({1, 2}));
  differentiate(library, {"_saving_aminmax"}, extremes_formula({2, 3, 4, 5}));
  differentiate(library, {"max.dim", "min.dim"}, indexed_formula());
  differentiate(library, {"cummax", "cummin"}, {cumextreme_backward, cumextreme_forward, {}, {1}});
}

}  // namespace dimwise
