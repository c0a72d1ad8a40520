#include "glue/routing/routes.h"

#include "ops/gradient/op.h"

namespace dimwise {
namespace {

bool if_inexact(const Arguments& call) { return !is_integral(call.self().scalar_type()); }
bool if_not_bool(const Arguments& call) { return call.self().scalar_type() != at::kBool; }
bool if_real(const Arguments& call) {
  return !call.self().is_complex() && !at::isComplexType(call.dtype().value_or(at::kFloat));
}
bool if_real_floats(const Arguments& call) { return if_real(call) && if_inexact(call); }
bool if_dims_are_given(const Arguments& call) {
  return !call.dims().value_or(at::DimVector()).empty();
}

// torch's derivative of these looks for the result among its own, differently rounded, moduli.
bool unless_a_complex_extreme(const Arguments& call) {
  return if_real(call) || !std::isinf(call.order());
}

// torch's results come out of `cat`, which keeps channels last.
bool if_channels_first(const Arguments& call) {
  return call.self().suggest_memory_format() == at::MemoryFormat::Contiguous;
}
bool if_plain_difference(const Arguments& call) {
  const int64_t n = call.integer("n"), dim = call.integer("dim");
  int64_t length = call.self().size(dim);
  for (const char* part : {"prepend", "append"}) {
    const Tensor& edge = call.tensor(part);
    if (!edge.defined()) continue;
    if (edge.dim() == 0 || !if_channels_first(call)) return false;
    length += edge.size(dim);
  }
  // With no differences to take, or none left, torch's result has the strides of a view.
  return 0 < n && n < length;
}

// These two are composites, with no meta function to refuse a call.
bool if_a_matrix(const Arguments& call) { return if_not_bool(call) && call.self().dim() == 2; }
bool if_a_valid_gradient(const Arguments& call) {
  check_gradient(call);
  return if_channels_first(call);
}

}  // namespace

const std::vector<Route>& routes() {
  static const std::vector<Route> table{
      {"var", "var", {"var.correction", "var.correction_out"}, if_inexact},
      {"std", "std", {"std.correction", "std.correction_out"}, if_inexact},
      {"var_mean", "var_mean", {"var_mean.correction"}, if_inexact},
      {"std_mean", "std_mean", {"std_mean.correction"}, if_inexact},
      {"sum", "sum", {"sum.dim_IntList", "sum.IntList_out"}},
      {"nansum", "nansum", {"nansum", "nansum.out"}, if_real},
      {"mean", "mean", {"mean.dim", "mean.out"}, if_inexact},
      {"nanmean", "nanmean", {"nanmean", "nanmean.out"}, if_real_floats},
      {"prod", "prod", {"prod", "prod.dim_int", "prod.int_out"}},
      {"count_nonzero", "count_nonzero", {"count_nonzero.dim_IntList"}},
      {"any", "any", {"any", "any.dim", "any.dims", "any.all_out", "any.out", "any.dims_out"}},
      {"all", "all", {"all", "all.dim", "all.dims", "all.all_out", "all.out", "all.dims_out"}},
      {"trace", "trace", {"trace"}, if_a_matrix},
      {"amax", "amax", {"amax", "amax.out"}},
      {"amin", "amin", {"amin", "amin.out"}},
      {"aminmax", "aminmax", {"aminmax", "aminmax.out"}},
      {"argmax", "argmax", {"argmax", "argmax.out"}, if_not_bool},
      {"argmin", "argmin", {"argmin", "argmin.out"}, if_not_bool},
      {"max", "amax", {"max", "max.unary_out"}},
      {"min", "amin", {"min", "min.unary_out"}},
      {"max", "max.dim", {"max.dim", "max.dim_max"}},
      {"min", "min.dim", {"min.dim", "min.dim_min"}},
      {"vector_norm",
       "vector_norm",
       {"linalg_vector_norm", "linalg_vector_norm.out"},
       unless_a_complex_extreme},
      {"logsumexp", "logsumexp", {"logsumexp", "logsumexp.out"}, if_dims_are_given},
      {"cumsum", "cumsum", {"cumsum", "cumsum.out", "cumsum_"}},
      {"cumprod", "cumprod", {"cumprod", "cumprod.out", "cumprod_"}},
      {"cummax", "cummax", {"cummax", "cummax.out"}},
      {"cummin", "cummin", {"cummin", "cummin.out"}},
      {"logcumsumexp", "logcumsumexp", {"logcumsumexp", "logcumsumexp.out"}, if_inexact},
      {"diff", "diff", {"diff", "diff.out"}, if_plain_difference},
      {"gradient",
       "gradient",
       {"gradient.scalarint", "gradient.scalararray", "gradient.array"},
       if_a_valid_gradient},
      {"gradient",
       "gradient.steps",
       {"gradient.scalarrayint", "gradient.scalarrayarray"},
       if_a_valid_gradient},
      {"gradient",
       "gradient.coordinates",
       {"gradient.tensorarrayint", "gradient.tensorarray"},
       if_a_valid_gradient},
  };
  return table;
}

}  // namespace dimwise
