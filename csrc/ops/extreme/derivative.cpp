// Derivatives of minima and maxima, and of running ones.
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "glue/autograd/scans.h"

namespace dimwise {
namespace {

// As in torch, elements that tie share the gradient.
Tensor shared_by(const Record& call, const Slices& slices, const Tensor& wins, const Tensor& grad) {
  return at::where(wins, rounded(call, wide(grad) / slices.total(wins).clamp_min(1)), 0);
}

ByArgument extremes_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  Tensor gradient;
  for (size_t i = 0; i < grads.size(); ++i) {
    if (!grads[i].defined()) continue;
    Tensor wins = call.self().eq(slices.spread(call.results[i]));
    if (!call.skips_nan()) wins = wins.logical_or(call.self().isnan());
    gradient = plus(gradient, shared_by(call, slices, wins, slices.spread(grads[i])));
  }
  return {{"self", gradient}};
}

// The input with the reduced dims last and flattened, which is what an index counts along.
struct Flattened {
  at::DimVector order, inverse;
  at::SymDimVector permuted, flat, one_each;

  explicit Flattened(const Record& call) : inverse(call.rank()) {
    const at::DimVector reduced = Slices(call).dims();
    for (int64_t d = 0; d < call.rank(); ++d) {
      if (std::ranges::count(reduced, d) > 0) continue;
      order.push_back(d);
      flat.push_back(call.sizes()[d]);
    }
    one_each = flat;
    one_each.emplace_back(1);
    flat.emplace_back(1);
    for (const int64_t d : reduced) flat.back() *= call.sizes()[d];
    order.append(reduced);
    for (int64_t i = 0; i < call.rank(); ++i) {
      permuted.push_back(call.sizes()[order[i]]);
      inverse[order[i]] = i;
    }
  }
};

// The index may lie in another part, where no scatter can reach. So each element looks for its own.
Tensor placed_in(const Part& part, const Record& call, const Tensor& grad) {
  const Slices slices(call);
  Tensor positions = at::zeros({}, call.results[1].options());
  for (const int64_t d : slices.dims()) {
    positions = positions * part.whole[d] +
                positions_along(d, call.sizes()[d], call.rank(), grad.options());
  }
  return at::where(positions.eq(slices.spread(call.results[1])), slices.spread(grad), 0);
}

ByArgument indexed_backward(const Record& call, const Results& grads) {
  if (const Part* part = Part::current()) return {{"self", placed_in(*part, call, grads[0])}};
  const Flattened view(call);
  const Tensor placed = at::zeros_symint(view.flat, grads[0].options())
                            .scatter(-1, call.results[1].reshape_symint(view.one_each),
                                     grads[0].reshape_symint(view.one_each));
  return {{"self", placed.reshape_symint(view.permuted).permute(view.inverse)}};
}

Results indexed_forward(const Record& call, const ByArgument& tangents) {
  const Flattened view(call);
  const Tensor flat = tangents["self"].permute(view.order).reshape_symint(view.flat);
  const Tensor& indices = call.results[1];
  return {
      flat.gather(-1, indices.reshape_symint(view.one_each)).reshape_symint(indices.sym_sizes())};
}

// The element that takes the lead replaces the earlier tangent by its own.
Linearised of_cumextreme(const Record& call, const Line& line) {
  const Tensor leads = call.results[1].eq(line.positions(call.results[1]));
  return {leads.logical_not(), leads};
}

}  // namespace

TORCH_LIBRARY_IMPL(dimwise, Autograd, library) {
  differentiate(library, {"argmax", "argmin", "nanargmax", "nanargmin"}, {});

  const std::vector<Formula::Saved> self{{"self"}};
  const auto extremes_forward = forward_by_transposing<extremes_backward>;
  differentiate(library, {"amax", "amin", "nanmax", "nanmin"},
                {extremes_backward, extremes_forward, self, {0}});
  differentiate(library, {"aminmax"}, {extremes_backward, extremes_forward, self, {0, 1}});
  differentiate(library, {"max.dim", "min.dim"}, {indexed_backward, indexed_forward, {}, {1}});
  differentiate(library, {"cummax", "cummin"},
                {scan_backward<of_cumextreme>, scan_forward<of_cumextreme>, {}, {1}});
}

}  // namespace dimwise
